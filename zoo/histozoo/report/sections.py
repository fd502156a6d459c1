"""Results sorted into tables of comparable rows, as text that every format shares."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from histozoo.data.files import digest
from histozoo.report.results import Result

METRICS = {"accuracy": "accuracy", "balanced_accuracy": "balanced acc.", "macro_f1": "macro F1", "auc": "AUC"}


def flat(result: Result) -> dict[str, Any]:
    """One line of leaderboard.csv."""
    by_split, recipe = result["scores"][result["level"]], result["recipe"]
    test = by_split.get("test", {})
    line = {"row": result["row"], "suite": result["suite"]}
    line |= {
        part: recipe[part]
        for part in ("backbone", "transform", "strategy", "head", "corrector", "aggregator")
    }
    line |= {"fraction": result["fraction"], "precision": result["precision"], "n_test": test.get("n", 0)}
    line |= {metric: test.get(metric) for metric in METRICS}
    line["seconds"] = round(sum(result["seconds"].values()), 3)
    if external := by_split.get("external"):
        line |= {
            "n_external": external["n"],
            **{f"external_{metric}": external[metric] for metric in METRICS},
        }
    line |= {name: result[name] for name in ("level", "protocol", "seed")}
    line |= {"data": result["data"]["name"], "synthetic": result["data"]["synthetic"]}
    line |= {"split": result["split"]["description"], "table": table_id(result)}
    return line | {"hardware": machine(result), "finished": result["finished"]}


def table_id(result: Result) -> str:
    """Equal for rows that can be ranked together."""
    task = [result[name] for name in ("suite", "protocol", "level", "metric")]
    return digest([task, result["data"]["fingerprint"], result["split"]["fingerprint"]])[:8]


def machine(result: Result) -> str:
    return " + ".join(dict.fromkeys([*result["hardware"]["features"], result["hardware"]["cpu"]]))


def show(value: float | None) -> str:
    return "" if value is None else f"{round(value, 12):.3f}"


@dataclass(frozen=True)
class Section:
    """Rows of equal suite, protocol, data, split and level, best first."""

    results: list[Result]

    @property
    def metric(self) -> str:
        return self.results[0]["metric"]

    @property
    def title(self) -> str:
        first = self.results[0]
        marks = [" (synthetic)" * first["data"]["synthetic"], ", by slide" * (first["level"] == "slide")]
        return f"{first['suite']} on {first['data']['name']}{''.join(marks)}"

    @property
    def facts(self) -> list[str]:
        first = self.results[0]
        scored = f"{flat(first)['n_test']:,} test {'slides' if first['level'] == 'slide' else 'patches'}"
        seeds = ", ".join(map(str, sorted({result["seed"] for result in self.results})))
        latest = max(result["finished"] for result in self.results)
        return [
            f"Split: {first['split']['description']}.",
            f"Ranked by {self.metric.replace('_', ' ').replace('auc', 'AUC')} on {scored}.",
            f"Table {table_id(first)}, seed {seeds}, last run {latest[:10]} {latest[11:16]} UTC.",
        ]

    @property
    def notes(self) -> list[str]:
        synthetic = self.results[0]["data"]["synthetic"]
        notes = ["The data is synthetic: these scores say nothing about tissue."] if synthetic else []
        for result in self.results:
            notes += [*result["data"]["notes"], *result["split"]["notes"], *result["notes"]]
        alike: dict[str, list[Result]] = {}
        for result in sorted(self.results, key=lambda result: result["finished"]):
            alike.setdefault(digest([result[name] for name in ("recipe", "precision", "seed")]), []).append(
                result
            )
        for *older, newest in (rows for rows in alike.values() if rows[1:]):
            rows = ", ".join(result["row"] for result in older)
            notes.append(
                f"Row {newest['row']} repeats the recipe of {rows}, later and with other code or weights."
            )
        return list(dict.fromkeys(notes))

    @property
    def timing(self) -> str:
        machines = "; ".join(dict.fromkeys(map(machine, self.results)))
        return f"Seconds are what a row costs alone, with no features cached, on {machines}."

    def table(self) -> tuple[list[str], list[list[str]], list[bool]]:
        """The header, the cells, and which columns hold numbers."""
        lines = [flat(result) for result in self.results]
        parts = ["backbone", "transform", "strategy", "head", "corrector", "aggregator", "precision", "seed"]
        differ = {part for part in parts if len({line[part] for line in lines}) > 1}
        filled = {part for part in parts if any(line[part] for line in lines)} - {"strategy", "seed"}
        parts = [part for part in parts if part in differ | filled]
        scores = dict(METRICS)
        if "n_external" in lines[0]:
            scores[f"external_{self.metric}"] = f"external {METRICS[self.metric]}"
        keys = [line[self.metric] for line in lines]
        cells = [
            [str(keys.index(line[self.metric]) + 1)]  # equal scores share a rank
            + [str(line[part]) for part in parts]
            + [show(line.get(name)) for name in scores]
            + [f"{line['seconds']:.1f}", line["row"]]
            for line in lines
        ]
        header = ["#", *parts, *scores.values(), "seconds", "row"]
        return header, cells, [name not in (*parts, "row") for name in header]


def sections(results: Iterable[Result]) -> list[Section]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(table_id(result), []).append(result)

    def rank(result: Result) -> tuple[float, str]:
        return -(flat(result)[result["metric"]] or 0), result["row"]

    found = [Section(sorted(group, key=rank)) for group in groups.values()]
    return sorted(found, key=lambda section: (section.title, section.facts))

"""Results sorted into tables of comparable rows, as text that every format shares."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from histozoo.data.files import digest
from histozoo.data.order import describe_scale
from histozoo.report.curves import trainings
from histozoo.report.results import Result

METRICS = {"accuracy": "accuracy", "balanced_accuracy": "balanced acc.", "macro_f1": "macro F1", "auc": "AUC"}
ORDINAL = {"kappa": "kappa", "mae": "MAE"}
_LONGEST_OPTIONS = 32


@dataclass
class Footnotes:
    """Long options leave their cell for a note under the table."""

    marks: dict[str, int] = field(default_factory=dict)

    def shorten(self, text: str) -> str:
        name, _, options = text.partition(":")
        if len(options) <= _LONGEST_OPTIONS or "=" not in options:
            return text
        return f"{name} ({self.marks.setdefault(text, len(self.marks) + 1)})"

    @property
    def notes(self) -> list[str]:
        return [f"({mark}) {text}" for text, mark in self.marks.items()]


class Table(NamedTuple):
    header: list[str]
    cells: list[list[str]]
    numeric: list[bool]
    footnotes: list[str]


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
    line |= {metric: test[metric] for metric in ORDINAL if metric in test}
    line["seconds"] = round(sum(result["seconds"].values()), 3)
    line["fit_seconds"] = round(result["seconds"].get("fit", 0), 3)
    if external := by_split.get("external"):
        line |= {
            "n_external": external["n"],
            **{f"external_{metric}": external[metric] for metric in METRICS | ORDINAL if metric in external},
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
        marks.append(f", {first['protocol']} protocol" * (first["protocol"] != "default"))
        return f"{first['suite']} on {first['data']['name']}{''.join(marks)}"

    @property
    def facts(self) -> list[str]:
        first = self.results[0]
        scored = f"{flat(first)['n_test']:,} test {'slides' if first['level'] == 'slide' else 'patches'}"
        seeds = ", ".join(map(str, sorted({result["seed"] for result in self.results})))
        latest = max(result["finished"] for result in self.results)
        return [
            f"Split: {first['split']['description']}.",
            *([describe_scale(first["data"]["scale"])] if "scale" in first["data"] else []),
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
    def published(self) -> tuple[str, Table] | None:
        """The study's own table, under its caption."""
        if not (study := self.results[0].get("published")):
            return None
        caption = (
            f"Published, on the study's own data, and not comparable with the rows above: {study['source']}"
        )
        return caption, Table(
            study["header"], study["rows"], [at > 0 for at in range(len(study["header"]))], []
        )

    @property
    def timing(self) -> str:
        machines = "; ".join(dict.fromkeys(map(machine, self.results)))
        return f"Seconds are what a row costs alone, with no features cached, on {machines}."

    def table(self) -> Table:
        lines, marks = [flat(result) for result in self.results], Footnotes()
        parts = ["backbone", "transform", "strategy", "head", "corrector", "aggregator", "precision", "seed"]
        differ = {part for part in parts if len({line[part] for line in lines}) > 1}
        filled = {part for part in parts if any(line[part] for line in lines)} - {"strategy", "seed"}
        trained = any(map(trainings, self.results))
        parts = [part for part in parts if part in differ | filled or (part == "strategy" and trained)]
        scores = {name: title for name, title in (METRICS | ORDINAL).items() if name in lines[0]}
        if "n_external" in lines[0]:
            scores[f"external_{self.metric}"] = f"external {scores[self.metric]}"
        times = {"fit_seconds": "fitting"} if trained or self.published else {}
        times = {"seconds": "seconds", **times}
        keys = [line.get(self.metric) for line in lines]
        cells = [
            [str(keys.index(line.get(self.metric)) + 1)]  # equal scores share a rank
            + [marks.shorten(str(line[part])) for part in parts]
            + [show(line.get(name)) for name in scores]
            + [f"{line[name]:.1f}" for name in times]
            + [line["row"]]
            for line in lines
        ]
        header = ["#", *parts, *scores.values(), *times.values(), "row"]
        return Table(header, cells, [name not in (*parts, "row") for name in header], marks.notes)


def sections(results: Iterable[Result]) -> list[Section]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(table_id(result), []).append(result)

    def rank(result: Result) -> tuple[float, str]:
        return -(flat(result).get(result["metric"]) or 0), result["row"]

    found = [Section(sorted(group, key=rank)) for group in groups.values()]
    return sorted(found, key=lambda section: (section.title, section.facts))

"""Results sorted into tables of comparable rows, as text that every format shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from histozoo.api.recipe import PARTS
from histozoo.api.tiling import Tiling
from histozoo.data.order import describe_scale
from histozoo.report import breakdown, remarks
from histozoo.report.efficiency import Curves, curves
from histozoo.report.lines import BINARY, CHANGES, METRICS, ORDINAL, OTHERS, flat, machine, scored, table_id
from histozoo.report.results import Result, trainings
from histozoo.report.significance import Tested, find_significance
from histozoo.report.tables import Footnotes, Table, percent, show


@dataclass(frozen=True)
class Section:
    """Rows of equal suite, protocol, data, split and level: most training data first, then best first."""

    results: list[Result]
    tests: Mapping[str, Tested]

    @cached_property
    def lines(self) -> list[dict[str, Any]]:
        return [flat(result, self.tests.get(result["row"])) for result in self.results]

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
        metric = self.metric.replace("_", " ").replace("auc", "AUC").replace("f1", "F1")
        latest = max(result["finished"] for result in self.results)
        return [
            f"Split: {first['split']['description']}.",
            *([str(Tiling(**first["data"]["tiling"]))] if "tiling" in first["data"] else []),
            *([describe_scale(first["data"]["scale"])] if "scale" in first["data"] else []),
            f"Ranked by {metric} on {scored}.",
            f"Table {table_id(first)}, seed {seeds}, last run {latest[:10]} {latest[11:16]} UTC.",
        ]

    @property
    def notes(self) -> list[str]:
        return remarks.notes(self.results)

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

    @cached_property
    def _marks(self) -> Footnotes:
        return Footnotes(line[part] for line in self.lines for part in PARTS)

    def _differing(self) -> list[str]:
        return [
            part for part in (*PARTS, "precision", "seed") if len({line[part] for line in self.lines}) > 1
        ]

    @cached_property
    def table(self) -> Table:
        lines, trained = self.lines, any(map(trainings, self.results))
        filled = {part for part in (*PARTS, "precision") if any(line[part] for line in lines)}
        shown = {*self._differing(), *(filled if trained else filled - {"strategy"})}
        parts = [part for part in (*PARTS, "precision", "seed") if part in shown]
        sizes = ["fraction", self._group_word] if any(line["fraction"] < 1 for line in lines) else []
        sizes += ["draws"] * (len({line["draws"] for line in lines if line["fraction"] < 1}) > 1)
        scores, places = self._score_columns(), scored(self.results[0])
        times = {"seconds": "seconds"} | ({"fit_seconds": "fitting"} if trained or self.published else {})

        def score(line: dict[str, Any], prefix: str, name: str) -> str:
            mark = self.tests.get(line["row"], Tested()).mark(places[prefix]) if name == "auc" else ""
            value = line.get(prefix + name)
            return f"{value:,.0f}" if name in CHANGES and value is not None else show(value) + mark

        keys = [(line["fraction"], line.get(self.metric)) for line in lines]
        firsts = {size: at for at, (size, _) in reversed(list(enumerate(keys)))}
        cells = [
            [str(keys.index(key) - firsts[key[0]] + 1)]  # equal scores share a rank
            + [self._marks.shorten(str(line[part])) for part in parts]
            + [percent(line["fraction"]), f"{line.get('train_groups', 0):g}", str(line.get("draws", 1))][
                : len(sizes)
            ]
            + [score(line, *column) for column in scores]
            + [f"{line[name]:.1f}" for name in times]
            + [line["row"]]
            for line, key in zip(lines, keys, strict=True)
        ]
        header = ["#", *parts, *sizes, *scores.values(), *times.values(), "row"]
        return Table(header, cells, [name not in (*parts, "row") for name in header], self._marks.notes)

    def _score_columns(self) -> dict[tuple[str, str], str]:
        titles, first = METRICS | ORDINAL | BINARY | OTHERS, self.results[0]
        own = (
            ["accuracy", "macro_f1", "macro_f1_trained"]
            if self.metric == "macro_f1"
            else [*METRICS, *ORDINAL]
        )
        if "tests" in first and "sensitivity" in self.lines[0]:  # a study of detection
            own = ["auc"] if first["level"] == "slide" else ["auc", *BINARY, "accuracy"]
        patch = ["auc", *BINARY, "accuracy"] if "tests" in first else ["auc"]
        if any(line["corrector"] for line in self.lines):
            (patch if first["level"] == "slide" else own).extend(["calibration_error", *CHANGES])
        columns = [
            *(("", name) for name in own),
            ("external_", self.metric),
            *(("patch_", name) for name in patch),
        ]
        return {
            (prefix, name): prefix.replace("_", " ") + titles[name]
            for prefix, name in columns
            if any(prefix + name in line for line in self.lines)
        }

    @cached_property
    def _recipes(self) -> dict[str, dict[str, Result]]:
        _ = self.table  # its footnotes come first
        return breakdown.by_recipe(self.results, self._marks)

    @property
    def corrections(self) -> Table | None:
        return breakdown.corrections(self._recipes, (METRICS | ORDINAL)[self.metric])

    @property
    def by_class(self) -> Table | None:
        """Where rows are ranked by the mean of these."""
        return breakdown.f1_by_class(self._recipes) if self.metric == "macro_f1" else None

    @property
    def _group_word(self) -> str:
        return next((each["split"]["groups"] for each in self.results if "groups" in each["split"]), "groups")

    @cached_property
    def named(self) -> list[tuple[str, Result]]:
        """Each row under as much of its recipe as tells it from the others."""
        _ = self.table  # its footnotes come first

        def names(parts: list[str]) -> list[str]:
            words = (
                [f"seed {line[part]}" if part == "seed" else line[part] for part in parts]
                for line in self.lines
            )
            return [" / ".join(self._marks.shorten(word) for word in own if word) for own in words]

        parts = self._differing() or ["backbone"]
        for part in ("precision", "head", "transform"):
            fewer = [other for other in parts if other != part]
            parts = fewer if fewer and len(set(names(fewer))) == len(set(names(parts))) else parts
        return [
            (name or result["recipe"]["backbone"], result)
            for name, result in zip(names(parts), self.results, strict=True)
        ]

    @cached_property
    def efficiency(self) -> list[Curves]:
        if len({line["fraction"] for line in self.lines}) < 2:
            return []
        first, title = self.results[0], (METRICS | ORDINAL)[self.metric]
        found = (
            curves(
                f"{'external ' * (split == 'external')}{level} {title}",
                self.named,
                (level, split),
                self.metric,
                self.tests,
            )
            for level, split in scored(first).values()
        )
        return list(filter(None, found))

    @property
    def legend(self) -> list[str]:
        return (
            remarks.on_errors(self.results, self.efficiency)
            + remarks.on_tests(self.named, self.tests)
            + remarks.on_correction(self.results)
        )


def sections(results: Iterable[Result], folders: Mapping[str, Path]) -> list[Section]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(table_id(result), []).append(result)

    def rank(result: Result) -> tuple[float, float, str]:
        return -result["fraction"], -(flat(result).get(result["metric"]) or 0), result["row"]

    found = [Section(sorted(group, key=rank), find_significance(group, folders)) for group in groups.values()]
    return sorted(found, key=lambda section: (section.title, section.facts))

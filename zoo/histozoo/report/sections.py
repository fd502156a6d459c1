"""Results sorted into tables of comparable rows, as text that every format shares."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from histozoo.api.errors import InputError, some
from histozoo.api.tiling import Tiling
from histozoo.data.order import describe_scale
from histozoo.report import breakdown, remarks
from histozoo.report.efficiency import Curves, curves
from histozoo.report.evidence import Evidence, examine
from histozoo.report.lines import flat, machine, scored, table_id
from histozoo.report.ranking import Ranking
from histozoo.report.results import Result, fullest, is_leaky, ranking_score
from histozoo.report.significance import find_significance
from histozoo.report.standing import against_best
from histozoo.report.tables import Table


@dataclass(frozen=True)
class Section(Ranking):
    """A ranking, with the sentences and further tables around it."""

    on_leak: Sequence[str]

    @property
    def is_outdated(self) -> bool:
        return all(result["outdated"] == "data" for result in self.results)

    @property
    def title(self) -> str:
        return self.task + ", by slide" * (self.results[0]["level"] == "slide")

    @property
    def task(self) -> str:
        first = self.results[0]
        marks = [" (synthetic)" * first["data"]["synthetic"], " (earlier version)" * self.is_outdated]
        marks.append(f", {first['protocol']} protocol" * (first["protocol"] != "default"))
        marks.append(", stored features" * any("stored" in each for each in first["backbones"]))
        marks.append(", leaky split" * is_leaky(first))
        return f"{first['suite']} on {first['data']['name']}{''.join(marks)}"

    @property
    def described(self) -> str:
        """Apart from another table of the same data."""
        split = self.results[0]["split"]["description"]
        return f"{self.title}; {split[0].lower()}{split[1:]} (table {table_id(self.results[0])})"

    @property
    def facts(self) -> list[str]:
        first = self.results[0]
        scored = f"{flat(first)['n_test']:,} test {'slides' if first['level'] == 'slide' else 'patches'}"
        seeds = ", ".join(map(str, sorted({result["seed"] for result in self.results})))
        metric = self.metric.replace("_", " ").replace("auc", "AUC").replace("f1", "F1")
        metric = metric.replace("kappa", "quadratic-weighted kappa")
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
        return [*remarks.notes(self.results), *self.on_leak]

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
    def _recipes(self) -> dict[str, dict[str, Result]]:
        return breakdown.by_recipe(fullest(self.results), self._marks)

    @property
    def corrections(self) -> Table | None:
        return breakdown.corrections(self._recipes, self.metric_title)

    @property
    def by_site(self) -> Table | None:
        return breakdown.by_site(self.fullest, self.metric_title)

    @property
    def by_class(self) -> Table | None:
        """Where rows are ranked by the mean of these."""
        return breakdown.f1_by_class(self._recipes) if self.metric == "macro_f1" else None

    @cached_property
    def efficiency(self) -> list[Curves]:
        if len({line["fraction"] for line in self.lines}) < 2:
            return []
        titles = {
            (level, split): f"{'external ' * (split == 'external')}{level} {self.metric_title}"
            for level, split in scored(self.results[0]).values()
        }
        found = (curves(title, self.named, where, self.metric, self.tests) for where, title in titles.items())
        return list(filter(None, found))

    @property
    def key(self) -> list[str]:
        """What the tables' intervals, marks and columns mean."""
        return [
            *remarks.on_uncertainty(self.results, self.lines),
            *remarks.on_errors(self.results, self.efficiency),
            *remarks.on_tests(self.named, self.tests),
            *remarks.on_correction(self.results),
        ]

    @property
    def legend(self) -> list[str]:
        return [*self.key, *remarks.on_overlap(self.results, self.lines)]


def sections(results: Iterable[Result], folders: Mapping[str, Path]) -> list[Section]:
    """Every score is computed afresh. Results that do not bear that are all named."""

    def attempt(result: Result) -> Evidence | str:
        try:
            return examine(result, folders[result["row"]])
        except InputError as error:
            return str(error)

    with ThreadPoolExecutor(2) as pool:  # one reads while the other sorts
        examined = list(pool.map(attempt, results))
    if faults := [each for each in examined if isinstance(each, str)]:
        raise InputError(some(faults, 20, "\n"))
    groups: dict[str, list[Evidence]] = {}
    for each in (each for each in examined if isinstance(each, Evidence)):
        (group := groups.setdefault(table_id(each.result), [])).append(each)
        if (first := group[0]).cases != each.cases:
            both = " and ".join(str(folders[own.result["row"]]) for own in (first, each))
            raise InputError(
                f"{both} claim the same data and split, but their samples, labels or groups differ."
            )

    def rank(each: Evidence) -> tuple[float, bool, float, str]:
        own = each.result
        return -own["fraction"], own["outdated"] == "code", -(ranking_score(own) or 0), own["row"]

    found, everyone = [], [each.result for group in groups.values() for each in group]
    for ranked in (sorted(group, key=rank) for group in groups.values()):
        own = [each.result for each in ranked]
        tests, leak = find_significance(own, folders), remarks.on_leak(own, everyone)
        found.append(Section(own, tests, against_best(ranked), leak))
    return sorted(found, key=lambda section: (section.is_outdated, section.title, section.facts))

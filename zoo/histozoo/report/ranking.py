"""The main table of a board, and a name for each of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

from histozoo.api.recipe import PARTS
from histozoo.report.lines import BINARY, CHANGES, METRICS, ORDINAL, TITLES, flat, scored
from histozoo.report.results import Result, fullest, group_word, ranking_score, trainings
from histozoo.report.significance import Tested
from histozoo.report.standing import overlap
from histozoo.report.tables import Footnotes, Table, percent, show
from histozoo.scoring.uncertainty import LEVEL

_INTERVAL, _VERDICT = "95% interval", "vs. best"
_NAMING = (*PARTS, "precision", "seed")


@dataclass(frozen=True)
class Ranking:
    """Rows of equal suite, protocol, data, split and level: most training data first, then best first."""

    results: list[Result]
    tests: Mapping[str, Tested]
    against_best: Mapping[str, float]

    @cached_property
    def lines(self) -> list[dict[str, Any]]:
        origins, lines = {name for result in self.results for name in result["data"].get("origins", [])}, []
        for result in self.results:
            lines.append(line := flat(result, self.tests.get(result["row"])))
            if (p := self.against_best.get(result["row"])) is not None:
                line |= {"p_vs_best": p, "tied_with_best": p >= LEVEL}
            line["pretraining_overlap"] = overlap(result, origins)
        return lines

    @property
    def metric(self) -> str:
        return self.results[0]["metric"]

    @property
    def metric_title(self) -> str:
        return TITLES[self.metric]

    @cached_property
    def _marks(self) -> Footnotes:
        return Footnotes(str(line[part]) for part in self._parts for line in self.lines)

    def _differing(self) -> list[str]:
        return [part for part in _NAMING if len({line[part] for line in self.lines}) > 1]

    @cached_property
    def _parts(self) -> list[str]:
        """Those that get a column."""
        filled = {part for part in _NAMING if any(line[part] for line in self.lines)} - {"seed"}
        filled -= set() if any(map(trainings, self.results)) else {"strategy"}
        shown = {*self._differing(), *filled}
        return [part for part in _NAMING if part in shown]

    @cached_property
    def table(self) -> Table:
        lines, parts, trained = self.lines, self._parts, any(map(trainings, self.results))
        sizes = ["fraction", group_word(self.results)] if any(line["fraction"] < 1 for line in lines) else []
        sizes += ["draws"] * (len({line["draws"] for line in lines if line["fraction"] < 1}) > 1)
        scores, places = self._score_columns(), scored(self.results[0])
        times = {"seconds": "seconds"} | (
            {"fit_seconds": "fitting"} if trained or "published" in self.results[0] else {}
        )

        def score(line: dict[str, Any], prefix: str, name: str) -> str:
            mark = self.tests.get(line["row"], Tested()).mark(places[prefix]) if name == "auc" else ""
            value = line.get(prefix + name)
            return f"{value:,.0f}" if name in CHANGES and value is not None else show(value) + mark

        keys = [(result["fraction"], (result["outdated"], ranking_score(result))) for result in self.results]
        firsts = {size: at for at, (size, _) in reversed(list(enumerate(keys)))}
        ranks = [keys.index(key) - firsts[key[0]] + 1 for key in keys]  # equal scores share one
        columns = {"#": list(map(str, ranks))}
        columns["preset"] = [line.get("preset", "") for line in lines]
        columns |= {part: [self._marks.shorten(str(line[part])) for line in lines] for part in parts}
        columns["code"] = ["earlier" * (line.get("outdated") == "code") for line in lines]
        amounts = (
            (percent(own["fraction"]), f"{own.get('train_groups', 0):g}", str(own.get("draws", 1)))
            for own in lines
        )
        columns |= dict(zip(sizes, map(list, zip(*amounts, strict=True)), strict=False))
        for (prefix, name), title in sorted(scores.items(), key=lambda pair: pair[0] != ("", self.metric)):
            columns[title] = [score(line, prefix, name) for line in lines]
            if (prefix, name) == ("", self.metric):
                columns |= self._certainty(ranks)
        columns |= {"worst site": [show(line.get("worst_site_score")) for line in lines]}
        if any(line["pretraining_overlap"] == "seen" for line in lines):
            columns["pretraining"] = [line["pretraining_overlap"] for line in lines]
        columns |= {title: [f"{line[name]:.1f}" for line in lines] for name, title in times.items()}
        columns["row"] = [line["row"] for line in lines]
        header = [title for title, own in columns.items() if any(own) or title in scores.values()]
        cells = [list(row) for row in zip(*map(columns.__getitem__, header), strict=True)]
        texts = ("preset", *parts, "code", _INTERVAL, _VERDICT, "pretraining", "row")
        return Table(header, cells, [title not in texts for title in header], self._marks.notes)

    def _certainty(self, ranks: Sequence[int]) -> dict[str, list[str]]:
        bounds = (
            [line[key] for end in ("low", "high") if (key := f"{self.metric}_{end}") in line]
            for line in self.lines
        )
        words = {True: "unclear", False: "worse", None: ""}
        verdicts = [
            "best" if rank == 1 and "p_vs_best" in line else words[line.get("tied_with_best")]
            for line, rank in zip(self.lines, ranks, strict=True)
        ]
        return {_INTERVAL: [" to ".join(map(show, own)) for own in bounds], _VERDICT: verdicts}

    @cached_property
    def minor_columns(self) -> list[str]:
        """What a narrow page can do without."""
        header = self.table.header
        after = header[header.index(self.metric_title) + 1 :] if self.metric_title in header else []
        alike = set(PARTS[1:]) - set(self._differing())
        return [
            *alike,
            "precision",
            *(title for title in after if title not in (_INTERVAL, _VERDICT, "seconds")),
        ]

    @property
    def for_paper(self) -> Table:
        header, cells, numeric, footnotes = self.table
        dropped = {*self.minor_columns, "code"} - {"accuracy", "MAE"}
        kept = [title not in dropped for title in header]
        cells = list(compress(cells, (not result["outdated"] for result in self.results)))
        header, *cells = (list(compress(row, kept)) for row in (header, *cells))
        return Table(header, cells, list(compress(numeric, kept)), footnotes)

    def _score_columns(self) -> dict[tuple[str, str], str]:
        first = self.results[0]
        own = [*METRICS, *ORDINAL]
        if self.metric == "macro_f1":
            own = ["accuracy", "macro_f1", "macro_f1_trained"]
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
            (prefix, name): prefix.replace("_", " ") + TITLES[name]
            for prefix, name in columns
            if any(prefix + name in line for line in self.lines)
        }

    @cached_property
    def named(self) -> list[tuple[str, Result]]:
        """Each row under as much of its recipe as tells it from the others."""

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
            ((name or own["recipe"]["backbone"]) + ", earlier code" * (own["outdated"] == "code"), own)
            for name, own in zip(names(parts), self.results, strict=True)
        ]

    @property
    def fullest(self) -> list[tuple[str, Result]]:
        """Those of `named` with the most training data."""
        return self.named[: len(fullest(self.results))]

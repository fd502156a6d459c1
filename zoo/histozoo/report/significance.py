"""Each row's AUC against a reference row of its fraction, where the suite asks for that."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from histozoo.api.contracts import Array
from histozoo.api.recipe import PARTS
from histozoo.api.records import AucTest
from histozoo.report.evidence import Where
from histozoo.report.predictions import read_predictions
from histozoo.report.results import PREDICTIONS, Result

TESTS = {
    "delong": "DeLong's test",
    "hanley-mcneil": "Hanley and McNeil's test",
    "bootstrap": "a bootstrap over groups",
}
MARKS = {"**": 0.0005, "*": 0.05}


@dataclass(frozen=True)
class Tested:
    against: str = ""
    """A row's id. Empty for a reference itself."""
    p: dict[Where, float] = field(default_factory=dict)
    error: dict[Where, float] = field(default_factory=dict)
    """Standard errors of its own AUCs, where it has one draw of independent cases."""

    def mark(self, where: Where) -> str:
        return next((mark for mark, level in MARKS.items() if self.p.get(where, 1) < level), "")


@dataclass(frozen=True)
class _Cases:
    positive: Array
    scores: Array
    """(draws, cases)"""
    clusters: Array | None


def find_significance(results: Sequence[Result], folders: Mapping[str, Path]) -> dict[str, Tested]:
    """For the rows of one table. The references are its in-domain rows, or else its first recipe's."""
    if not (results := [result for result in results if "tests" in result]):
        return {}
    first = min(results, key=lambda result: result["listed"])["recipe"]
    references = [each for each in results if "start" in each] or [
        each for each in results if each["recipe"] == first
    ]
    found = {}
    for size in {(result["seed"], result["train_groups"]) for result in results}:
        own, theirs = (
            [each for each in rows if (each["seed"], each["train_groups"]) == size]
            for rows in (results, references)
        )
        known = {result["row"]: _read(result, folders[result["row"]]) for result in theirs}
        for result in own:
            cases = known.get(result["row"]) or _read(result, folders[result["row"]])
            against = _most_alike(result, theirs)
            found[result["row"]] = _test(result["tests"], cases, against, known.get(against, {}))
    return found


def _most_alike(result: Result, references: Sequence[Result]) -> str:
    """Empty if there is none, or if the row has a reference's own recipe."""

    def likeness(other: Result) -> tuple[object, ...]:
        same = (other[name] == result[name] for name in ("fraction", "draws"))
        return len(_words(other) & _words(result)), *same, other["finished"]

    is_one = any(other["recipe"] == result["recipe"] for other in references)
    return "" if is_one or not references else max(references, key=likeness)["row"]


def _test(
    tests: Mapping[str, AucTest], cases: dict[Where, _Cases], against: str, others: dict[Where, _Cases]
) -> Tested:
    from histozoo.scoring.paired import compare, standard_error

    tested = Tested(against)
    for where, own in cases.items():
        test, other = tests[where[0]], others.get(where)
        if test != "bootstrap" and len(own.scores) == 1 and 1 < own.positive.sum() < len(own.positive) - 1:
            form: Any = "delong" if test == "delong" else "exponential"
            tested.error[where] = standard_error(own.positive, own.scores[0], form)
        if other and (found := compare(test, own.positive, own.scores, other.scores, own.clusters)):
            tested.p[where] = found.p
    return tested


def _words(result: Result) -> set[str]:
    return set(re.split("[:,+ ]", " ".join(result["recipe"][part] for part in PARTS)))


def _read(result: Result, folder: Path) -> dict[Where, _Cases]:
    """Of two classes only."""
    found = {}
    for level, by_split in result["scores"].items():
        positive = next((scores.get("positive") for scores in by_split.values()), None)
        if not (positive and level in result["tests"]):
            continue
        table = read_predictions(folder / PREDICTIONS[level])
        for split, part in table[(table["label"] != "") & (table["split"] != "val")].groupby("split"):
            if f"p_{positive}" in part:
                first = part[part["draw"] == 0]
                clusters = next(
                    (first[name].to_numpy() for name in ("group", "slide") if name in first), None
                )
                scores = np.stack([own.to_numpy() for _, own in part.groupby("draw")[f"p_{positive}"]])
                found[level, split] = _Cases((first["label"] == positive).to_numpy(), scores, clusters)
    return found

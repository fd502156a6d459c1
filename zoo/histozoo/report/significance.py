"""Each row's AUC against a reference row of its fraction, where the suite asks for that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.data.files import digest
from histozoo.report.results import PREDICTIONS, Result
from histozoo.report.spreadsheet import escape

Where = tuple[str, str]
"""A level and a split."""
TESTS = {
    "delong": "DeLong's test",
    "hanley-mcneil": "Hanley and McNeil's test",
    "bootstrap": "a bootstrap over slides",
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


def find_significance(results: Mapping[str, Result], folders: Mapping[str, Path]) -> dict[str, Tested]:
    peers: dict[str, list[Result]] = {}
    for result in sorted(results.values(), key=lambda result: (result.get("listed", 0), result["finished"])):
        if "tests" in result:
            same = [
                result[name] for name in ("suite", "protocol", "level", "seed", "fraction", "train_groups")
            ]
            peers.setdefault(
                digest([same, result["data"]["fingerprint"], result["split"]["fingerprint"]]), []
            ).append(result)
    return {row: tested for group in peers.values() for row, tested in _among(group, folders).items()}


def _among(group: list[Result], folders: Mapping[str, Path]) -> dict[str, Tested]:
    from histozoo.scoring.paired import compare, standard_error

    references = [result for result in group if "start" in result] or group[:1]
    known = {result["row"]: _read(result, folders[result["row"]]) for result in references}
    found = {}
    for result in group:
        against = max(references, key=lambda other: (other is result, len(_words(other) & _words(result))))[
            "row"
        ]
        found[result["row"]] = tested = Tested("" if against == result["row"] else against)
        for where, own in (known.get(result["row"]) or _read(result, folders[result["row"]])).items():
            test, other = result["tests"][where[0]], known[against].get(where)
            if (
                test != "bootstrap"
                and len(own.scores) == 1
                and min(own.positive.sum(), (~own.positive).sum()) > 1
            ):
                tested.error[where] = standard_error(
                    own.positive, own.scores[0], "delong" if test == "delong" else "exponential"
                )
            if not (tested.against and other and np.array_equal(own.positive, other.positive)):
                continue
            if difference := compare(test, own.positive, own.scores, other.scores, own.clusters):
                tested.p[where] = difference.p
    return found


def _words(result: Result) -> set[str]:
    return set(re.split("[:,+ ]", " ".join(result["recipe"].values())))


def _read(result: Result, folder: Path) -> dict[Where, _Cases]:
    """Of two classes only. Each file lists its samples in the order of their ids."""
    found = {}
    for level, by_split in result["scores"].items():
        positive = next((scores.get("positive") for scores in by_split.values()), None)
        if not (positive and level in result["tests"] and (path := folder / PREDICTIONS[level]).exists()):
            continue
        kinds = dict.fromkeys(("split", "label", "group", "slide"), "category") | {
            "draw": "int",
            f"p_{positive}": "float",
        }
        table = pd.read_csv(path, usecols=kinds.__contains__, dtype=kinds, keep_default_na=False)
        for split, part in table[(table["label"] != "") & (table["split"] != "val")].groupby(
            "split", observed=True
        ):
            if f"p_{positive}" in part:
                first = part[part["draw"] == 0]
                clusters = next(
                    (first[name].to_numpy() for name in ("group", "slide") if name in first), None
                )
                scores = np.stack([own.to_numpy() for _, own in part.groupby("draw")[f"p_{positive}"]])
                found[level, split] = _Cases(
                    (first["label"] == escape(positive)).to_numpy(), scores, clusters
                )
    return found

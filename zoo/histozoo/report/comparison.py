"""`histozoo.compare`: is the difference between two rows real?"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import Recipe
from histozoo.report.evidence import Evidence, examine
from histozoo.report.lines import TITLES, table_id
from histozoo.report.remarks import left_out
from histozoo.report.results import RESULT, find_row, read_result
from histozoo.report.tables import aligned, percent, printable, show, show_p
from histozoo.scoring.uncertainty import LEVEL, gaps


@dataclass(frozen=True, repr=False)
class Comparison:
    first: dict[str, Any]
    second: dict[str, Any]
    lines: Sequence[dict[str, Any]]

    def to_pandas(self) -> pd.DataFrame:
        """A line for each level, split and score. `difference` is the first row less the second."""
        return pd.DataFrame(self.lines)

    def __repr__(self) -> str:
        cells = [["", "score", "A", "B", "A - B", "95% interval", "p"]]
        verdict, how = "There are too few groups to test the difference.", []
        for line in self.lines:
            title, p = TITLES[line["score"]], line["p"]
            test = ["", ""] if p is None else [f"{line['low']:+.3f} to {line['high']:+.3f}", show_p(p)]
            scores = [show(line["first"]), show(line["second"]), f"{line['difference']:+.3f}"]
            cells.append([f"{line['split']} {line['level']}", title, *scores, *test])
            if p is None:
                continue
            how = [f"From {left_out(self.first)}. The p-values are for this one pair, and are not corrected."]
            if (line["level"], line["split"], line["score"]) == (
                self.first["level"],
                "test",
                self.first["metric"],
            ):
                winner = f"{'A' if line['difference'] > 0 else 'B'} is better"
                verdict = (
                    f"By {title} on the test data, {winner if p < LEVEL else 'they cannot be told apart'}."
                )
        table = aligned(cells, [False, False] + [True] * 5, "  ")
        names = [f"A: {_named(self.first)}", f"B: {_named(self.second)}"]
        return "\n".join(map(printable, [*names, "", *table, "", verdict, *how]))


def compare(
    first: str | os.PathLike[str], second: str | os.PathLike[str], folds: str | int | Sequence[int | str] = ()
) -> Comparison:
    """Each is a row's folder or id. `folds` narrows the test data to those folds."""
    names = folds.split(",") if isinstance(folds, str) else np.ravel(folds)
    wanted = [str(name).strip() for name in names if name != ""]
    a, b = (_open(find_row(folder), wanted) for folder in (first, second))
    if table_id(a.result) != table_id(b.result) or a.cases != b.cases:
        raise InputError(
            f"{first} and {second} differ in suite, protocol, data, split or level, so no test pairs them."
        )
    lines = []
    for level, split in (where for where in a.estimates if where in b.estimates):
        ours, theirs = a.estimates[level, split], b.estimates[level, split]
        for name in (name for name in ours if name in theirs):
            gap = ours[name].value - theirs[name].value
            line: dict[str, Any] = {"level": level, "split": split, "score": name}
            line |= {"first": ours[name].value, "second": theirs[name].value, "difference": gap}
            line |= {"low": None, "high": None, "p": None}
            if found := gaps([ours[name], theirs[name]]):
                margin = found.margin[0, 1]
                line |= {"low": gap - margin, "high": gap + margin, "p": found.p[0, 1]}
            lines.append(line)
    return Comparison(a.result, b.result, lines)


def _named(result: dict[str, Any]) -> str:
    share = f", {percent(result['fraction'])}" * (result["fraction"] < 1)
    return f"{Recipe.from_tree(result['recipe'])}{share} ({result['row']})"


def _open(folder: Path, folds: Sequence[str]) -> Evidence:
    if not (folder / RESULT).is_file():
        raise InputError(
            f"{folder} is no row's folder. Pass one such as OUT/results/ROW, which holds {RESULT}."
        )
    result = read_result(folder / RESULT)
    known = list(dict.fromkeys(fit["fold"] for fit in result.get("fits", [])))
    for odd in (name for name in folds if name not in known):
        raise InputError(f"{folder} has no fold {odd!r}. Its folds are {some(known, 12)}.")
    return examine(result, folder, folds)

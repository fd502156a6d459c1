"""`histozoo.compare`: is the difference between two rows real?"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import Recipe
from histozoo.report.evidence import Evidence, examine
from histozoo.report.lines import BINARY, METRICS, ORDINAL, table_id
from histozoo.report.remarks import left_out
from histozoo.report.results import RESULT, read_result
from histozoo.report.tables import percent, show, show_p
from histozoo.report.text import aligned, printable
from histozoo.scoring.uncertainty import LEVEL, gaps

_TITLES = METRICS | ORDINAL | BINARY


@dataclass(frozen=True, repr=False)
class Comparison:
    first: dict[str, Any]
    second: dict[str, Any]
    lines: Sequence[dict[str, Any]]

    def to_pandas(self) -> pd.DataFrame:
        """A line for each level, split and score. `difference` is the first row less the second."""
        return pd.DataFrame(self.lines)

    def __repr__(self) -> str:
        names = [f"A: {_named(self.first)}", f"B: {_named(self.second)}"]
        cells = [["", "score", "A", "B", "A - B", "95% interval", "p"]]
        verdict = "There are too few groups to test the difference."
        for line in self.lines:
            is_tested = line["p"] is not None
            cells.append(
                [
                    f"{line['split']} {line['level']}",
                    _TITLES[line["score"]],
                    show(line["first"]),
                    show(line["second"]),
                ]
                + [f"{line['difference']:+.3f}"]
                + (
                    [f"{line['low']:+.3f} to {line['high']:+.3f}", show_p(line["p"])]
                    if is_tested
                    else ["", ""]
                )
            )
            if is_tested and (line["level"], line["split"], line["score"]) == (
                self.first["level"],
                "test",
                self.first["metric"],
            ):
                winner = f"{'A' if line['difference'] > 0 else 'B'} is better"
                outcome = winner if line["p"] < LEVEL else "they cannot be told apart"
                verdict = f"By {_TITLES[line['score']]} on the test data, {outcome}."
        table = aligned(cells, [False, False] + [True] * 5, "  ")
        how = f"From {left_out(self.first)}. The p-values are for this one pair, and are not corrected."
        return "\n".join(
            map(
                printable,
                [*names, "", *table, "", verdict, *[how] * any(line["p"] is not None for line in self.lines)],
            )
        )


def compare(
    first: str | os.PathLike[str], second: str | os.PathLike[str], folds: str | Sequence[object] = ()
) -> Comparison:
    """Each is a row's folder. `folds` narrows the test data to those folds."""
    wanted = [
        str(name).strip() for name in (folds.split(",") if isinstance(folds, str) else folds) if name != ""
    ]
    a, b = (_open(Path(folder).expanduser(), wanted) for folder in (first, second))
    if table_id(a.result) != table_id(b.result) or a.cases != b.cases:
        raise InputError(
            f"{first} and {second} differ in suite, protocol, data, split or level, so no test pairs them."
        )
    lines = []
    for level, split in (where for where in a.estimates if where in b.estimates):
        ours, theirs = a.estimates[level, split], b.estimates[level, split]
        for name in (name for name in ours if name in theirs):
            gap = ours[name].value - theirs[name].value
            line = {
                "level": level,
                "split": split,
                "score": name,
                "first": ours[name].value,
                "second": theirs[name].value,
            }
            line |= {"difference": gap, "low": None, "high": None, "p": None}
            if found := gaps([ours[name], theirs[name]]):
                line |= {
                    "low": gap - found.margin[0, 1],
                    "high": gap + found.margin[0, 1],
                    "p": found.p[0, 1],
                }
            lines.append(line)
    return Comparison(a.result, b.result, lines)


def _named(result: dict[str, Any]) -> str:
    share = f", {percent(result['fraction'])}" * (result["fraction"] < 1)
    return f"{Recipe.from_tree(result['recipe'])}{share} ({result['row']})"


def _open(path: Path, folds: Sequence[str]) -> Evidence:
    folder = path.parent if path.name == RESULT else path
    if not (folder / RESULT).is_file():
        raise InputError(
            f"{path} is no row's folder. Pass one such as OUT/results/ROW, which holds {RESULT}."
        )
    result = read_result(folder / RESULT)
    known = list(dict.fromkeys(fit["fold"] for fit in result.get("fits", [])))
    for odd in (name for name in folds if name not in known):
        raise InputError(f"{path} has no fold {odd!r}. Its folds are {some(known, 12)}.")
    return examine(result, folder, folds)

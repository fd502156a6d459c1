"""From a result folder to the arguments that train its recipe again."""

import logging
import shlex
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import PARTS
from histozoo.report.board import read_board
from histozoo.report.lines import table_id
from histozoo.report.results import Result, is_leaky, ranking_score

_NUMBERS = {"seed": int, "patch_px": int, "stride_px": int, "mpp": float, "slide_mpp": float}
# A result may be anyone's, so it cannot name code to run. Nor need this machine be the one that made it.
_NOT_TAKEN = (*PARTS, "recipe", "plugin", "device", "precision", "fractions", "train_groups", "draws")


def choose_result(folder: Path) -> tuple[Result, int]:
    """A row, or the best of a run; and among how many it was chosen."""
    results = list(read_board([folder]).results.values())
    if not results:
        raise InputError(f"{folder} is no suite, and holds no results. Data goes after a suite, as --data.")
    largest = max(each["fraction"] for each in results)
    results = [each for each in results if each["fraction"] == largest]
    results = [each for each in results if not is_leaky(each)] or results
    if len({table_id(each) for each in results}) > 1:
        raise InputError(
            f"{folder} has several tables, so no one row is the best. Name a row, such as "
            f"{some((folder / 'results' / each['row'] for each in results), 1)}."
        )
    best = max(results, key=lambda each: (ranking_score(each) or 0, -sum(each["seconds"].values())))
    logging.getLogger("histozoo").info("Fitting the recipe of row %s.", best["row"])
    return best, len(results)


def arguments_of(result: Result) -> dict[str, Any]:
    _, _, suite, *words = shlex.split(result["command"])
    flags = {flag[2:].replace("-", "_"): text for flag, text in zip(words[::2], words[1::2], strict=True)}
    flags = {name: text for name, text in flags.items() if name not in _NOT_TAKEN}
    numbers = {
        name: kind(flags[name]) for name, kind in _NUMBERS.items() if flags.get(name, "native") != "native"
    }
    return {"suite": suite, "recipes": [result["recipe"]]} | flags | numbers

"""From a result folder to the arguments that train its recipe again."""

import logging
from pathlib import Path
from typing import Any

from histozoo.api.errors import InputError, some
from histozoo.api.recipe import PARTS
from histozoo.api.records import BY_KIND
from histozoo.data.files import digest
from histozoo.harness.plan import Row
from histozoo.harness.record import plugins_of
from histozoo.harness.registry import Registry, how_to_get
from histozoo.report.board import Board, read_board
from histozoo.report.lines import table_id
from histozoo.report.results import Result, flags_of, fullest, is_leaky, ranking_score

_NUMBERS = {"seed": int, "patch_px": int, "stride_px": int, "mpp": float, "slide_mpp": float}


def choose_result(source: Path | Board) -> tuple[Result, int, Path]:
    """A row, or the best of a run; among how many it was chosen; and its folder."""
    board = source if isinstance(source, Board) else read_board([source])
    if not (results := [own for row, own in board.results.items() if row not in board.outdated]):
        raise InputError(f"{source} is no suite, and holds no results. Data goes after a suite, as --data.")
    results = fullest(results)
    results = [each for each in results if not is_leaky(each)] or results
    if len({table_id(each) for each in results}) > 1:
        raise InputError(
            "That board has several tables, so no one row is the best. Name a row, such as "
            f"{some((board.folders[each['row']] for each in results), 1)}."
        )
    best = max(results, key=lambda each: (ranking_score(each) or 0, -sum(each["seconds"].values())))
    log = logging.getLogger("histozoo")
    log.info("Fitting the recipe of row %s.", best["row"])
    if tied := [
        each["row"] for each in results if each is not best and ranking_score(each) == ranking_score(best)
    ]:
        log.warning(
            "Row %s is fitted, as it is quicker than others of its score: %s.", best["row"], some(tied)
        )
    return best, len(results), board.folders[best["row"]]


def check_plugins(result: Result, registry: Registry) -> None:
    for kind, uses in result["plugins"].items():
        for own in uses:
            if own.get("package") not in (None, "file") and not registry.named(BY_KIND[kind], own["name"]):
                raise InputError(f"Row {result['row']} needs the {kind} {own['name']}. {how_to_get(own)}.")


def is_of_data(result: Result, row: Row) -> bool:
    return result["data"]["fingerprint"] == row.task.fingerprints(result["level"])[0]


def is_alike(result: Result, row: Row) -> bool:
    """Whether the result's scores speak of this very code, weights and data."""
    now = [source.about for own in row.members or [row] for source in own.sources]
    then = result["backbones"]
    plugins = {kind: own for kind, own in result["plugins"].items() if kind != "suite"}
    return (
        all(result["recipe"][part] == row.recipe.recipe.parts[part] for part in PARTS)
        and digest(plugins) == digest(plugins_of(row))
        and all(
            [each.get(key) for each in then] == [each.get(key) for each in now]
            for key in ("stored", "weights")
        )
        and "int8" not in result["precision"]
        and is_of_data(result, row)
    )


def arguments_of(result: Result, folder: Path) -> dict[str, Any]:
    """A path is as it was typed, so it is also looked for from the folders above the result's."""
    flags = flags_of(result)  # a result may be anyone's, so it cannot name code to run
    if flags.get("precision") not in ("fp32", "int8"):
        flags.pop("precision", None)  # this machine may have other 16 bits, or none
    for name in flags.keys() & {"data", "pretrain_data"}:
        places = (base / Path(flags[name]).expanduser() for base in (Path(), *folder.absolute().parents))
        flags[name] = str(next(filter(Path.exists, places), flags[name]))
    numbers = {
        name: kind(flags[name]) for name, kind in _NUMBERS.items() if flags.get(name, "native") != "native"
    }
    return {"recipes": [result["recipe"]]} | flags | numbers

"""A row on disk: `results/<row id>/`. result.json is written last, and marks the row as finished."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError
from histozoo.api.recipe import PARTS
from histozoo.data.files import write_json
from histozoo.data.versioned import read_versioned
from histozoo.report.spreadsheet import write_csv

FORMAT = 2  # format 1 had no fractions, and reads as it stands
RESULT = "result.json"
PREDICTIONS = {"patch": "predictions.csv", "slide": "slide_predictions.csv"}
_SHAPE = {
    **dict.fromkeys(
        ("row", "suite", "protocol", "precision", "level", "metric", "finished", "command?"), str
    ),
    **dict.fromkeys(("fraction", "seed", "train_groups?", "draws?"), int | float),
    **dict.fromkeys(("notes", "backbones", "fits?"), list),
    "recipe": dict.fromkeys(PARTS, str),
    "data": {"name": str, "synthetic": bool, "fingerprint": str, "notes": list, "backgrounds?": dict},
    "split": {"description": str, "fingerprint": str, "notes": list},
    "scores": {"*": dict},
    "seconds": {"*": int | float},
    "hardware": {"cpu": str, "features": list},
}
_OF_ONE_ROW = (*PARTS, "recipe", "plugin", "device", "fractions", "train_groups", "draws")

Result = dict[str, Any]


def save_result(out: Path, result: Result, tables: Mapping[str, pd.DataFrame]) -> None:
    folder = out / "results" / result["row"]
    for level, table in tables.items():
        write_csv(folder / PREDICTIONS[level], table)
    write_json(folder / RESULT, {"format": FORMAT, **result})


def read_result(path: Path) -> Result:
    result = read_versioned(path, FORMAT, _SHAPE, way_out := "Delete its folder and run that row again.")
    if not re.fullmatch(r"\w{1,64}", result["row"], re.ASCII):  # it names the row's page
        raise InputError(f"{path} is damaged (its row id is no plain word). {way_out}")
    if not {result["level"]} <= result["scores"].keys() <= PREDICTIONS.keys():
        raise InputError(f"{path} is damaged (its scores are not by {result['level']}). {way_out}")
    return result


def is_finished(out: Path, row: str) -> bool:
    folder = out / "results" / row
    if not (folder / RESULT).exists():
        return False
    return all((folder / PREDICTIONS[level]).exists() for level in read_result(folder / RESULT)["scores"])


def find_results(folder: Path) -> Iterator[Path]:
    """In an output folder, in its `results`, or in one row's folder."""
    for pattern in (f"results/*/{RESULT}", f"*/{RESULT}", RESULT):
        yield from sorted(folder.glob(pattern))


def find_row(given: str | os.PathLike[str]) -> Path:
    """A row's folder, also from its result.json, or from its id if it lies just below the working folder."""
    path = Path(os.fspath(given).removesuffix(RESULT)).expanduser()
    if path.exists() or not re.fullmatch("[0-9a-f]{12}", str(path)):
        return path
    return next(chain(Path().glob(f"results/{path}"), sorted(Path().glob(f"*/results/{path}"))), path)


def flags_of(result: Result) -> dict[str, Any]:
    """Those of its command that hold for all rows of a run, on any machine."""
    words = ["--suite", *shlex.split(result["command"])[2:]] if "command" in result else []
    flags = {flag[2:].replace("-", "_"): text for flag, text in zip(words[::2], words[1::2], strict=False)}
    return {name: text for name, text in flags.items() if name not in _OF_ONE_ROW}


def ranking_score(result: Result) -> float | None:
    """Rounded, so that the last bits of a sum break no tie."""
    score = result["scores"][result["level"]].get("test", {}).get(result["metric"])
    return score and round(score, 12)


def fullest(results: Collection[Result]) -> list[Result]:
    """Those with the most training data."""
    most = max(each["fraction"] for each in results)
    return [each for each in results if each["fraction"] == most]


def group_word(results: Iterable[Result]) -> str:
    return next((each["split"]["groups"] for each in results if "groups" in each["split"]), "groups")


def is_leaky(result: Result) -> bool:
    """Whether its split has some group on both sides."""
    return result["split"]["description"].endswith((" ignored", " on both sides"))


def trainings(result: Result) -> list[Result]:
    return [each for fit in result.get("fits", []) for each in fit.get("training", [])]

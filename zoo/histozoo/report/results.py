"""A row on disk: `results/<row id>/`. result.json is written last, and marks the row as finished."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError, describe
from histozoo.data.files import write_json
from histozoo.report.spreadsheet import write_csv

FORMAT = 2  # format 1 had no fractions, and reads as it stands
RESULT = "result.json"
PREDICTIONS = {"patch": "predictions.csv", "slide": "slide_predictions.csv"}
_REQUIRED = {"row", "suite", "protocol", "recipe", "fraction", "seed", "precision", "level", "metric"}
_REQUIRED |= {"data", "split", "scores", "seconds", "hardware", "notes", "backbones", "finished"}
_TABLES = ("recipe", "data", "split", "scores", "seconds", "hardware")

Result = dict[str, Any]


def save_result(out: Path, result: Result, tables: Mapping[str, pd.DataFrame]) -> None:
    folder = out / "results" / result["row"]
    for level, table in tables.items():
        write_csv(folder / PREDICTIONS[level], table)
    write_json(folder / RESULT, {"format": FORMAT, **result})


def read_result(path: Path) -> Result:
    try:
        result = json.loads(path.read_bytes())
        if result["format"] > FORMAT:
            raise InputError(
                f"{path} has format {result['format']}, from a later histozoo. Upgrade to read it."
            )
        if missing := sorted(_REQUIRED - result.keys()):
            raise KeyError(missing[0])
        for key in (key for key in _TABLES if not isinstance(result[key], dict)):
            raise TypeError(f"{key} is no table")
        if not re.fullmatch(r"\w{1,64}", result["row"], re.ASCII):  # it names the row's page
            raise ValueError("its row id is no plain word")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({describe(error)}). Delete its folder and run that row again."
        ) from None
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


def ranking_score(result: Result) -> float | None:
    """Rounded, so that the last bits of a sum break no tie."""
    score = result["scores"][result["level"]].get("test", {}).get(result["metric"])
    return score and round(score, 12)


def is_leaky(result: Result) -> bool:
    """Whether its split has some group on both sides."""
    return result["split"]["description"].endswith((" ignored", " on both sides"))


def trainings(result: Result) -> list[Result]:
    return [each for fit in result.get("fits", []) for each in fit.get("training", [])]

"""The folder that `predict` writes. Each input has files of its own, so a stopped job goes on from there."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from histozoo.api.errors import InputError
from histozoo.data.files import atomic, digest, write_json
from histozoo.harness.inputs import Input
from histozoo.harness.outcomes import Outcome
from histozoo.report.predictions import read_predictions
from histozoo.report.results import PREDICTIONS

FORMAT = 1
ABOUT, INPUTS = "predicted.json", "inputs"
SUFFIXES = {"patch": ".csv", "slide": ".slide.csv"}


@dataclass(frozen=True, repr=False)
class Predicted:
    folder: Path
    outcomes: Sequence[Outcome]

    @property
    def failures(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.status == "failed"]

    def to_pandas(self, level: Literal["patch", "slide"] = "patch") -> pd.DataFrame:
        """predictions.csv, or slide_predictions.csv."""
        path = self.folder / PREDICTIONS[level]
        return read_predictions(path) if path.exists() else pd.DataFrame()

    def __repr__(self) -> str:
        files = [str(path) for name in PREDICTIONS.values() if (path := self.folder / name).exists()]
        lines = [str(each) for each in self.outcomes if each.status != "failed"]
        lines += [f"Predictions: {', '.join(files)}"] * bool(files)
        has_maps = any(each.file and each.file.with_suffix(".jpg").exists() for each in self.outcomes)
        return "\n".join(lines + [f"Maps and outlines: {self.folder / INPUTS}"] * has_maps)


def check_unused(out: Path, model: str) -> None:
    """No other model's predictions, and no files of the user's, are ever replaced."""
    if not (out / ABOUT).exists():
        for name in (name for name in (*PREDICTIONS.values(), INPUTS) if (out / name).exists()):
            raise InputError(f"{out / name} is there already. Choose another --out.")
    elif _read(out / ABOUT) != {"format": FORMAT, "model": model}:
        raise InputError(f"{out} holds the predictions of another model. Choose another --out.")


def claim(out: Path, model: str) -> None:
    if not (out / ABOUT).exists():
        write_json(out / ABOUT, {"format": FORMAT, "model": model})


def find_place(out: Path, given: Input) -> tuple[Path, dict[str, Any]]:
    """What its files' names begin with, and its record if it has one. A taken name makes it longer."""
    records = {stem: _read(record_of(out / INPUTS / stem)) for stem in given.stems()}
    own = [stem for stem, record in records.items() if record.get("place") == digest(given.path)]
    free = [stem for stem in given.stems()[given.depth :] if not records[stem]]
    stem = next(iter([*own, *free]), digest(given.path))
    return out / INPUTS / stem, records.get(stem, {})


def record_of(base: Path) -> Path:
    return base.with_name(f".{base.name}.json")


def file_of(base: Path, level: str) -> Path:
    return base.with_name(base.name + SUFFIXES[level])


def gather(out: Path, outcomes: Sequence[Outcome]) -> None:
    """The inputs' tables end to end, which all have the same columns."""
    for level, name in PREDICTIONS.items():
        parts = [file_of(each.file.with_suffix(""), level) for each in outcomes if each.file]
        if not (parts := list(filter(Path.exists, parts))):
            (out / name).unlink(missing_ok=True)
            continue
        with atomic(out / name) as whole:
            for at, part in enumerate(parts):
                with part.open("rb") as file:
                    header = file.readline()
                    whole.write(b"" if at else header)
                    shutil.copyfileobj(file, whole)


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}

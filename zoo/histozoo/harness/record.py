"""Score a finished row and write down all that is needed to run it again."""

import os
import platform
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.engine import hardware
from histozoo.harness.cell import Outcome
from histozoo.harness.plan import Row
from histozoo.report.predictions import class_columns
from histozoo.report.results import save_result
from histozoo.scoring.metrics import score

_LIBRARIES = (
    "histozoo",
    "numpy",
    "scipy",
    "scikit-learn",
    "pillow",
    "openvino",
    "torch",
    "timm",
    "transformers",
)


def record(row: Row, outcome: Outcome, out: Path) -> None:
    task, samples = row.task, row.task.samples
    parts = {"patch": outcome.patches, "slide": outcome.slides}
    tables = {
        level: pd.concat(each).sort_values("id", kind="stable") for level, each in parts.items() if each
    }
    result = {
        "row": row.id,
        "suite": task.settings["suite"],
        "protocol": "default",
        "recipe": vars(row.recipe.recipe),
        "fraction": 1.0,
        "seed": task.seed,
        "precision": row.precision,
        "level": "slide" if outcome.slides else "patch",
        "metric": task.suite.record.metric,
        "data": {
            "name": "phantom" if task.synthetic else Path(os.path.abspath(task.settings["data"])).name,
            "synthetic": task.synthetic,
            "fingerprint": task.fingerprint,
            "n_samples": len(samples.table),
            "classes": samples.classes,
            "notes": samples.notes,
        },
        "split": {
            "description": task.split.description,
            "fingerprint": task.split.fingerprint,
            "notes": task.split.notes,
        },
        "scores": {level: _scores(table) for level, table in tables.items()},
        "seconds": {phase: round(seconds, 4) for phase, seconds in outcome.seconds.items()},
        "hardware": {
            "cpu": hardware.cpu_summary(),
            "features": outcome.feature_hardware,
            "system": platform.system(),
        },
        "notes": [note for source in row.sources for note in source.notes],
        "backbones": [source.about for source in row.sources],
        "plugins": {"suite": [task.suite.identity], **row.recipe.plugins},
        "fits": outcome.fits,
        "versions": {"python": platform.python_version(), **hardware.versions(_LIBRARIES)},
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": _command(row),
    }
    save_result(out, result, tables)


def _scores(table: pd.DataFrame) -> dict[str, Any]:
    columns = class_columns(table)
    return {
        split: score(
            part["label"].to_numpy(),
            part["predicted"].to_numpy(),
            part[list(columns.values())].to_numpy(),
            list(columns),
        )
        for split, part in table[table["label"] != ""].groupby("split")
    }


def _command(row: Row) -> str:
    settings = {**row.task.settings, **vars(row.recipe.recipe)}
    if any("precision" in source.about for source in row.sources) and "+" not in row.precision:
        settings["precision"] = row.precision
    words = ["histozoo", "run", settings.pop("suite")]
    for name, value in settings.items():
        if value not in (None, "", "auto"):
            words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)

"""Score a finished row and write down all that is needed to run it again."""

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
from histozoo.scoring.metrics import over_draws, score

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
    "lightning",
    "peft",
)


def record(row: Row, outcome: Outcome, out: Path) -> None:
    task, samples, portion = row.task, row.task.samples, row.portion
    parts = {"patch": outcome.patches, "slide": outcome.slides}
    tables = {
        level: pd.concat(each).sort_values("id", kind="stable") for level, each in parts.items() if each
    }
    notes, asked = list(task.suite.record.notes), task.settings["split"]
    if task.settings["protocol"] != "default" and asked not in (None, task.suite.record.split):
        notes.append(f"Here --split {asked} replaces the protocol's own split.")
    result = {
        "row": row.id,
        "suite": task.settings["suite"],
        "protocol": task.settings["protocol"],
        "recipe": vars(row.recipe.recipe),
        "fraction": portion.fraction,
        "train_groups": portion.n_groups,
        "draws": 1 + max(fold.draw for fold in portion.folds),
        "seed": task.seed,
        "precision": "+".join(row.precisions) or "fp32",
        "level": "slide" if outcome.slides else "patch",
        "metric": task.suite.record.metric,
        "data": {
            "name": task.data_name,
            "synthetic": task.synthetic,
            "fingerprint": task.fingerprint,
            "n_samples": len(samples.table),
            "classes": samples.classes,
            **({"scale": samples.ranks} if samples.ranks else {}),
            **({"tiling": vars(samples.tiling)} if samples.tiling else {}),
            "backgrounds": samples.backgrounds,
            "notes": samples.notes,
        },
        "split": {
            "description": task.split.description,
            "fingerprint": task.split.fingerprint,
            "groups": task.group_word,
            "notes": task.split.notes,
        },
        "scores": {
            level: _scores(table, samples.ranks, samples.backgrounds[level])
            for level, table in tables.items()
        },
        "seconds": {phase: round(seconds, 4) for phase, seconds in outcome.seconds.items()},
        "hardware": {
            "cpu": hardware.cpu_summary(),
            "features": outcome.hardware,
            "system": platform.system(),
        },
        "notes": list(dict.fromkeys([*notes, *portion.notes, *outcome.notes])),
        "backbones": outcome.backbones,
        "plugins": {"suite": [task.suite.identity], **row.recipe.plugins},
        "fits": outcome.fits,
        "versions": {"python": platform.python_version(), **hardware.versions(_LIBRARIES)},
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": _command(row),
    }
    if row.start:
        result["start"] = row.start
    if row.views and row.views.chain.targets:
        result["stain_targets"] = row.views.chain.targets
    if tests := task.suite.record.tests:
        result |= {"tests": dict(tests), "listed": [task.began, row.listed]}
    if published := task.suite.record.published:
        result["published"] = vars(published)
    save_result(out, result, tables)


def _scores(table: pd.DataFrame, ranks: dict[str, float] | None, background: str | None) -> dict[str, Any]:
    columns = class_columns(table)

    def of_draw(part: pd.DataFrame) -> dict[str, Any]:
        labels, predicted = part["label"].to_numpy(), part["predicted"].to_numpy()
        return score(
            labels, predicted, part[list(columns.values())].to_numpy(), list(columns), ranks, background
        )

    return {
        split: over_draws([of_draw(own) for _, own in part.groupby("draw")])
        for split, part in table[table["label"] != ""].groupby("split")
    }


def _command(row: Row) -> str:
    settings = {**row.task.settings, **vars(row.recipe.recipe)}
    if not row.portion.is_whole or len(row.task.suite.record.fractions) > 1:
        settings |= row.portion.asked
    settings |= {} if row.start else {"pretrain_data": None}
    if len(row.precisions) == 1:
        settings["precision"] = row.precisions[0]
    for method in row.task.suite.record.methods:  # they would fill the parts that this recipe leaves out
        parts = ("transform", "corrector", "aggregator")
        settings |= {part: "none" for part in parts if vars(method)[part] and not settings[part]}
    words = ["histozoo", "run", settings.pop("suite")]
    for name, value in settings.items():
        if (value not in (None, "", "auto") or (name, value) == ("tissue", "auto")) and (name, value) != (
            "protocol",
            "default",
        ):
            words += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(words)

"""Score a finished row and write down all that is needed to run it again."""

import json
import platform
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.data.files import digest
from histozoo.engine import hardware
from histozoo.harness.cell import Outcome
from histozoo.harness.plan import Row
from histozoo.harness.resolve import identities
from histozoo.harness.suite_file import is_suite_file
from histozoo.report.evidence import score_table
from histozoo.report.results import RESULT, read_result, save_result

_LIBRARIES = ["histozoo", "numpy", "scipy", "scikit-learn", "pillow", "openvino"]
_LIBRARIES += ["torch", "timm", "transformers", "lightning", "peft"]


def record(row: Row, outcome: Outcome, out: Path) -> None:
    task, samples, portion = row.task, row.task.samples, row.portion
    parts = {"patch": outcome.patches, "slide": outcome.slides}
    tables = {
        level: pd.concat(each).sort_values("id", kind="stable") for level, each in parts.items() if each
    }
    untrained = [name for name in samples.classes if name not in task.trained]
    notes, asked = list(task.suite.record.notes), task.settings["split"]
    if task.settings["protocol"] != "default" and asked not in (None, task.suite.record.split):
        notes.append(f"Here --split {asked} replaces the protocol's own split.")
    typed = task.settings["suite"]
    of_data, of_split = task.fingerprints(level := "slide" if outcome.slides else "patch")
    result: dict[str, Any] = {
        "row": row.id,
        "suite": task.suite.identity["name"] if is_suite_file(typed) else typed,
        "protocol": task.settings["protocol"],
        "recipe": row.recipe.recipe.tree,
        "fraction": portion.fraction,
        "train_groups": portion.n_groups,
        "draws": 1 + max(fold.draw for fold in portion.folds),
        "seed": task.seed,
        "precision": "+".join(row.precisions) or "fp32",
        "level": level,
        "metric": task.suite.record.metric,
        "data": {
            "name": task.data_name,
            "synthetic": task.synthetic,
            "fingerprint": of_data,
            "place": _place(task.settings["data"]),
            "n_samples": len(samples.table),
            "classes": samples.classes,
            **({"scale": samples.ranks} if samples.ranks else {}),
            **({"tiling": vars(samples.tiling)} if samples.tiling else {}),
            **({"untrained": untrained} if untrained else {}),
            **({"origins": task.origins} if task.origins else {}),
            "backgrounds": samples.backgrounds,
            "notes": samples.notes,
        },
        "split": {
            "description": task.split.description,
            "fingerprint": of_split,
            "groups": task.group_word,
            "notes": task.split.notes,
        },
        "scores": {},
        "seconds": {phase: round(seconds, 4) for phase, seconds in outcome.seconds.items()},
        "hardware": {
            "cpu": hardware.cpu_summary(),
            "features": outcome.hardware,
            "system": platform.system(),
        },
        "notes": list(dict.fromkeys([*notes, *portion.notes, *outcome.notes])),
        "backbones": outcome.backbones,
        "plugins": {"suite": [task.suite.identity], **plugins_of(row)},
        "fits": outcome.fits,
        **made_now(),
        "command": _command(row),
    }
    result["scores"] = {level: score_table(table, result["data"], level) for level, table in tables.items()}
    if row.preset:
        result["preset"] = row.preset
    if outcome.maps:
        result["maps"] = outcome.maps
    if row.start:
        result["start"] = row.start
    if row.views and row.views.chain.targets:
        result["stain_targets"] = row.views.chain.targets
    if tests := task.suite.record.tests:
        result |= {"tests": dict(tests), "listed": [task.began, row.listed]}
    if published := task.suite.record.published:
        result["published"] = vars(published)
    save_result(out, result, tables)


def plugins_of(row: Row) -> dict[str, list[Any]]:
    return identities(use for own in (row, *row.members) for use in own.recipe.uses)


def made_now() -> dict[str, Any]:
    versions = {"python": platform.python_version(), **hardware.versions(_LIBRARIES)}
    return {"versions": versions, "finished": datetime.now(UTC).isoformat(timespec="milliseconds")}


def declare_origins(row: Row, out: Path) -> None:
    """To a finished row: they say something of its data, and change no prediction."""
    if not row.task.settings["data_origin"]:
        return
    result = read_result(out / "results" / row.id / RESULT)
    if result["data"].get("origins") != row.task.origins:
        save_result(out, result | {"data": result["data"] | {"origins": row.task.origins}}, {})


def ask_again(row: str, out: Path) -> None:
    """A finished row is the latest again once an edit is undone."""
    save_result(out, read_result(out / "results" / row / RESULT) | {"asked": made_now()["finished"]}, {})


def _place(data: str | None) -> str | None:
    """Equal for one file, however its path was typed."""
    return None if data == "DataFrame" else digest(data and Path(data).expanduser().resolve())[:12]


def _filled(tree: dict[str, Any]) -> dict[str, Any]:
    return {part: list(map(_filled, own)) if part == "members" else own for part, own in tree.items() if own}


def _command(row: Row) -> str:
    recipe = row.recipe.recipe
    settings = row.task.settings | (
        {"recipe": json.dumps(_filled(recipe.tree))} if row.members else recipe.parts
    )
    if not row.portion.is_whole or len(row.task.suite.record.fractions) > 1:
        settings |= row.portion.asked
    settings |= {} if any(each.start for each in (row, *row.members)) else {"pretrain_data": None}
    if len(row.precisions) == 1:
        settings["precision"] = row.precisions[0]
    # The suite's methods would fill the parts that this recipe leaves out.
    for method in () if row.members else row.task.suite.record.methods:
        parts = ("transform", "corrector", "aggregator")
        settings |= {part: "none" for part in parts if vars(method)[part] and not settings[part]}
    words = ["histozoo", "run", settings.pop("suite")]
    for name, value in settings.items():
        is_usual = value in (None, "", "auto") and (name, value) != ("tissue", "auto")
        if not is_usual and (name, value) != ("protocol", "default"):
            for each in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('_', '-')}", str(each)]
    return shlex.join(words)

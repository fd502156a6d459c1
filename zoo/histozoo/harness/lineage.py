"""A model that histozoo trained earlier must not be tested on what it learnt from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.data.images import is_blank, read_image
from histozoo.data.splits import Fold
from histozoo.harness.task import Task
from histozoo.training.saved import Saved, Seen, name_digests, read_saved


def seen_in(task: Task, rows: Array) -> Seen:
    return Seen(frozenset(task.scan.digests[rows].tolist()), name_digests(task.samples.column("group")[rows]))


def unexposed(models: Sequence[Saved], task: Task, fold: Fold, notes: list[str]) -> Saved:
    """Of the models that are new to this fold's test data, the one that has learnt most."""
    tested = np.concatenate([rows for split, rows in fold.held_out.items() if split != "val"])
    ids, paths, groups = (task.samples.column(name)[tested] for name in ("id", "path", "group"))
    pictures, cohort = task.scan.digests[tested].tolist(), set(task.scan.digests.tolist())
    for model in sorted(models, key=lambda model: -len(model.seen.pictures)):
        copies = (at for at, picture in enumerate(pictures) if picture in model.seen.pictures)
        copy = next((ids[at] for at in copies if not is_blank(read_image(paths[at]))), None)
        group = next((name for name in sorted(set(groups)) if name_digests([name]) & model.seen.groups), None)
        # Two cohorts can both number their patients from 1. Shared pictures show that they are one.
        if not copy and not (group and len(cohort & model.seen.pictures) > 1):
            if group:
                notes.append(
                    f"An earlier model learnt from a group named {group!r}, and one of that name is tested "
                    "here. If they are one patient, the rows that start from it are flattered."
                )
            return model
    raise InputError(
        f"{model.path} learnt from {copy or f'the group {group!r}'}, which this run tests on. "
        "Start from a model of other data, or use the split that it was trained with."
    )


def inherited(weights: Sequence[Path], task: Task, fold: Fold, notes: list[str]) -> Seen:
    """What the backbones' own weights files have seen."""
    seen = Seen()
    for model in filter(None, map(read_saved, weights)):
        seen |= unexposed([model], task, fold, notes).seen
    return seen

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


def unexposed(models: Sequence[Saved], task: Task, fold: Fold) -> Saved:
    """Of the models that are new to this fold's test data, the one that has learnt most."""
    tested = np.concatenate([rows for split, rows in fold.held_out.items() if split != "val"])
    ids, paths, groups = (task.samples.column(name)[tested] for name in ("id", "path", "group"))
    pictures = task.scan.digests[tested].tolist()
    # Where the split itself parts a group, the board already says so.
    unseen = sorted(set(groups) - set(task.samples.column("group")[fold.train]))
    for model in sorted(models, key=lambda model: -len(model.seen.pictures)):
        copies = (at for at, picture in enumerate(pictures) if picture in model.seen.pictures)
        copy = next((ids[at] for at in copies if not is_blank(read_image(paths[at]))), None)
        group = next((name for name in unseen if name_digests([name]) & model.seen.groups), None)
        if not (copy or group):
            return model
    raise InputError(
        f"{model.path} learnt from {copy or f'the group {group!r}'}, which this run tests on. "
        "Start from a model of other data, or use the split that it was trained with."
        + ("" if copy else " If these are other patients under the same names, rename them.")
    )


def inherited(weights: Sequence[Path], task: Task) -> list[Seen]:
    """For each fold, what the backbones' own weights files have seen."""
    models = list(filter(None, map(read_saved, weights)))
    return [
        sum((unexposed([model], task, fold).seen for model in models), Seen()) for fold in task.split.folds
    ]

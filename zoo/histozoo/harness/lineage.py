"""A model that histozoo trained earlier must not be tested on what it learnt from."""

from collections.abc import Sequence
from pathlib import Path

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.data.images import is_blank
from histozoo.data.splits import Fold
from histozoo.harness.task import Task
from histozoo.training.saved import Saved, Seen, name_digests, read_saved


def seen_in(task: Task, rows: Array) -> Seen:
    return Seen(frozenset(task.scan.digests[rows].tolist()), name_digests(task.samples.column("group")[rows]))


def known_picture(seen: Seen, task: Task, rows: Array) -> str | None:
    """The id of the first of these samples that is among the seen. Blank tiles are everywhere."""
    pictures = zip(rows.tolist(), task.scan.digests[rows].tolist(), strict=True)
    known = (at for at, picture in pictures if picture in seen.pictures)
    return next((task.samples.column("id")[at] for at in known if not is_blank(task.samples.image(at))), None)


def exposure(seen: Seen, task: Task, fold: Fold, rows: Array) -> str | None:
    """A picture or a group that is among the seen, of these rows that the fold holds out."""
    if picture := known_picture(seen, task, rows):
        return picture
    # Where the split itself parts a group, the board already says so.
    groups = task.samples.column("group")
    unseen = sorted(set(groups[rows]) - set(groups[fold.train]))
    return next((f"the group {name!r}" for name in unseen if name_digests([name]) & seen.groups), None)


def unexposed(models: Sequence[Saved], task: Task, fold: Fold) -> Saved:
    """Of the models that are new to this fold's test data, the one that has learnt most."""
    for model in sorted(models, key=lambda model: -len(model.seen.pictures)):
        if not (shared := exposure(model.seen, task, fold, fold.tested)):
            return model
    raise InputError(
        f"{model.path} learnt from {shared}, which this run tests on. "
        "Start from a model of other data, or use the split that it was trained with."
        + " If these are other patients under the same names, rename them."
        * str(shared).startswith("the group")
    )


def inherited(weights: Sequence[Path], task: Task) -> list[Seen]:
    """For each fold, what the backbones' own weights files have seen."""
    models = list(filter(None, map(read_saved, weights)))
    return [
        sum((unexposed([model], task, fold).seen for model in models), Seen()) for fold in task.split.folds
    ]

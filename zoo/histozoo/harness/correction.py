"""Whether a recipe's correctors suit the data, and applying one to predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from histozoo.api.contracts import Predictions, offer
from histozoo.api.errors import InputError, some
from histozoo.api.records import Corrector
from histozoo.harness.predictions import by_slide, checked, lacking, take
from histozoo.harness.resolve import Resolved, Use

if TYPE_CHECKING:
    from histozoo.harness.task import Task


def obstacle(recipe: Resolved, task: Task) -> tuple[str, str] | None:
    """The first corrector that cannot work on this task, and why."""
    classes = task.trained
    for use in recipe.correctors:
        name = use.record.name
        if missing := lacking(use.record, task.samples.table):
            unplaced = " Patches without positions can be classified, but not corrected." * ("x" in missing)
            return name, f"It needs {some(missing)} for every sample, which the data does not give.{unplaced}"
        if "slide" in use.record.needs and task.parted_slides:
            return name, f"It needs whole slides, but this split parts {some(task.parted_slides, 3)}."
        try:
            classes = prepare(use, use.make(), classes, task.samples.classes)
        except InputError as error:
            return name, str(error)
        except Exception:  # a broken plugin fails its own rows, later
            return None
    return None


def prepare(
    use: Use[Corrector], corrector: Any, classes: Sequence[str], scored: Sequence[str]
) -> tuple[str, ...]:
    """The classes, with those that the corrector adds."""
    classes = tuple(dict.fromkeys([*classes, *use.record.adds]))
    if not hasattr(corrector, "prepare"):
        return classes
    added = corrector.prepare(classes, **offer(corrector.prepare, scored=scored))
    return tuple(dict.fromkeys([*classes, *(added or ())]))


def widen(before: Predictions, classes: tuple[str, ...]) -> Predictions:
    """With a column of zeros for each new class."""
    probabilities = np.pad(before.probabilities, ((0, 0), (0, len(classes) - len(before.classes))))
    return replace(before, classes=classes, probabilities=probabilities)


def apply_corrector(corrector: Any, name: str, before: Predictions) -> Predictions:
    """Each changed patch gets the corrector's name, and its reason, after any earlier ones."""
    probabilities, predicted = before.probabilities.copy(), before.predicted.copy()
    blank = np.full(len(predicted), "", dtype=object)
    whole, why, ids = replace(before, reasons=blank), blank.copy(), before.table["id"].to_numpy(object)
    for rows in by_slide(before.table).values():
        after = corrector.correct(given := take(whole, rows))
        if not isinstance(after, Predictions) or after.table["id"].tolist() != ids[rows].tolist():
            raise InputError(f"{name} must return Predictions for the same patches, in the same order.")
        if unknown := (set(after.predicted) | set(after.classes)) - set(before.classes):
            listed = some(sorted(map(str, unknown)))
            raise InputError(f"{name} predicted {listed}. Give class names, and list new ones in `adds`.")
        probabilities[rows] = checked(after.probabilities, (len(rows), len(before.classes)), name)
        predicted[rows], why[rows] = after.predicted, after.reasons
        # One that moves the probabilities and leaves `predicted` alone means the new likeliest class.
        if after.predicted is given.predicted and (given.predicted == before.predicted[rows]).all():
            likeliest = probabilities[rows].argmax(axis=1)
            moved = likeliest != before.probabilities[rows].argmax(axis=1)
            predicted[rows[moved]] = np.array(before.classes, dtype=object)[likeliest[moved]]
    reasons = before.reasons.copy()
    for at in np.flatnonzero(predicted != before.predicted):
        reasons[at] = "; ".join(filter(None, [reasons[at], f"{name}: {why[at]}" if why[at] else name]))
    return replace(before, probabilities=probabilities, predicted=predicted, reasons=reasons)

"""Which samples train and which are scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.api.records import SplitRule
from histozoo.data.columns import natural_key
from histozoo.data.confounds import find_confounds
from histozoo.data.copies import Copies
from histozoo.data.files import digest
from histozoo.data.folds import deal, link
from histozoo.data.leaks import check_classes, check_copies, describe_groups, grouping, set_aside
from histozoo.data.samples import Samples, class_order, positions

N_FOLDS = 5
_MOST_CONFOUNDS = 5  # on a board. An audit lists them all


@dataclass(frozen=True)
class Fold:
    """Row numbers of the samples."""

    name: str
    train: Array
    held_out: dict[str, Array]
    """By split: `val`, `test` or `external`. No part is empty."""
    draw: int = 0
    """Of the subsets, where `train` is a share of the fold's training data."""

    @property
    def tested(self) -> Array:
        parts = [rows for name, rows in self.held_out.items() if name != "val"]
        return np.concatenate([self.train[:0], *parts])


@dataclass(frozen=True)
class Split:
    description: str
    folds: Sequence[Fold]
    sides: Array
    """Each row's fold or split, by name."""
    units: Array
    """Rows with one number are never parted by a fold of our making, inner folds included."""
    notes: Sequence[str]

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.sides, pd.factorize(self.units)[0]])


def make_split(
    samples: Samples, copies: Copies, rule: SplitRule = "auto", seed: int = 0, cross_validate: bool = True
) -> Split:
    table, notes = samples.table, list[str]()
    given, unused = samples.column("split"), np.zeros(len(table), bool)
    is_given = rule == "auto" and ("test" in given or ("val" in given and "fold" not in table))
    if is_given and samples.is_public:
        unused, copies = set_aside(samples, copies, notes)
    units = copies.near
    if (column := grouping(samples)) and rule == "auto":
        units = link(samples.column(column), units)
    inside = given != "external"
    labels = samples.column("label" if samples.classes[1:] else "slide_label")

    if is_given:
        sides = _given_split(samples, notes)
        folds, description = _one_fold(samples, np.where(unused, "", sides), "The data's own split")
    else:
        sides = np.full(len(table), "external", dtype=object)
        if rule == "auto" and "fold" in table:
            _refuse_empty(samples, "fold", inside)
            sides[inside], how = samples.column("fold")[inside], "The data's own {} folds"
        elif not inside.any():
            raise InputError(f"{samples.source}: every sample is external, so none is left to train on.")
        else:
            if samples.are_cut and not samples.are_fields and rule == "auto":
                dealt = _deal_slides(samples, labels, units, inside, seed)
            else:
                dealt = deal(units[inside], positions(labels[inside], class_order(labels)), N_FOLDS, seed)
            sides[inside] = dealt.astype(str).astype(object)
            how = "{} random stratified folds" if rule == "random" else "{} stratified folds"
        folds = _cross_validation(samples, sides, inside)
        description = how.format(len(set(sides[inside])))
        if not cross_validate:
            sides[inside] = np.where(sides[inside] == folds[0].name, "test", "train").astype(object)
            folds, description = _one_fold(samples, sides, f"One of {description.lower()}")

    check_copies(samples, copies, sides, notes)
    description += "; " + describe_groups(samples, sides, rule == "random", notes)
    check_classes(samples.source, labels, {fold.name: fold.train for fold in folds}, units, notes)
    notes += [confound.text for confound in find_confounds(samples)[:_MOST_CONFOUNDS]]
    return Split(description, folds, sides, units, notes)


def _deal_slides(samples: Samples, labels: Array, units: Array, among: Array, seed: int) -> Array:
    """Each counts once, whatever its size. One with lesion patches to learn from is a kind of its own."""
    slides, names = pd.factorize(samples.column("slide")[among])
    first = np.unique(slides, return_index=True)[1]
    has_lesion = np.bincount(slides, (labels[among] != "") & (labels[among] != samples.outside)) > 0
    has_lesion &= not samples.stored  # it differs between grids, which must get the same folds
    strata = 2 * positions([samples.slide_labels[name] for name in names], samples.slide_classes) + has_lesion
    return deal(units[among][first], strata, N_FOLDS, seed)[slides]


def without_test(split: Split) -> Split:
    """For a start that other data will test: what would be tested only chooses the epoch."""
    (fold,) = split.folds
    folds = [Fold(fold.name, fold.train, {"val": fold.held_out["test"]})]
    sides = np.where(split.sides == "test", "val", split.sides)
    return Split(split.description.replace(" test", " val"), folds, sides, split.units, [])


def _refuse_empty(samples: Samples, column: str, among: Array | bool = True) -> None:
    names = samples.column("slide" if samples.are_cut else "id")
    if len(ids := pd.unique(names[(samples.column(column) == "") & among])):
        raise InputError(f"{samples.source}: the {column} is empty for {some(ids, 3)}. Fill it in.")


def _given_split(samples: Samples, notes: list[str]) -> Array:
    _refuse_empty(samples, "split")
    sides = samples.column("split").copy()
    if "train" not in sides:
        raise InputError(f"{samples.source}: the split has no training samples. Add some, or --split random.")
    if "test" not in sides:
        sides[sides == "val"] = "test"
        notes.append("There is no test split, so the validation split is scored as the test.")
    if "fold" in samples.table:
        notes.append("The split column decides what is tested; the fold column is not used.")
    return sides


def _one_fold(samples: Samples, sides: Array, name: str) -> tuple[list[Fold], str]:
    parts = {side: np.flatnonzero(sides == side) for side in ("train", "val", "test", "external")}
    parts = {side: rows for side, rows in parts.items() if len(rows)}
    counted = samples.column("slide" if samples.are_cut else "id")
    sizes = ", ".join(f"{len(set(counted[rows])):,} {side}" for side, rows in parts.items())
    sizes += " fields" if samples.are_fields else " slides" * samples.are_cut
    return [Fold("0", parts.pop("train"), parts)], f"{name} ({sizes})"


def _cross_validation(samples: Samples, sides: Array, inside: Array) -> list[Fold]:
    names = sorted(set(sides[inside]), key=natural_key)
    if len(names) < 2:
        raise InputError(
            f"{samples.source}: all samples share one fold, group or slide, so none can be held out. "
            "Check that column, or ignore it with --split random."
        )
    folds = [
        Fold(name, np.flatnonzero((sides != name) & inside), {"test": np.flatnonzero(sides == name)})
        for name in names
    ]
    if not inside.all():  # one more model, so that each external sample is predicted once
        folds.append(Fold("all", np.flatnonzero(inside), {"external": np.flatnonzero(~inside)}))
    return folds

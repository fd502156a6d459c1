"""Which samples train and which are scored, with the checks that keep the two apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.api.records import SplitRule
from histozoo.data.columns import natural_key
from histozoo.data.files import digest
from histozoo.data.folds import deal, link
from histozoo.data.images import is_blank, read_image
from histozoo.data.samples import Samples, class_order

N_FOLDS = 5


@dataclass(frozen=True)
class Fold:
    """Row numbers of the samples."""

    name: str
    train: Array
    held_out: dict[str, Array]
    """By split: `val`, `test` or `external`. No part is empty."""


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


def make_split(samples: Samples, digests: Array, rule: SplitRule = "auto", seed: int = 0) -> Split:
    table, notes = samples.table, list[str]()
    pictures = _pictures(samples, digests)
    grouping = next((column for column in ("group", "slide") if column in table), None)
    units = pictures
    if grouping and rule == "auto":
        units = link(table[grouping].str.casefold().to_numpy(), pictures)
    given = samples.column("split")
    external = given == "external"
    labels = samples.column("label" if samples.classes else "slide_label")

    if rule == "auto" and ("test" in given or ("val" in given and "fold" not in table)):
        sides, description = _given_split(samples, notes)
        held_out = {side: np.flatnonzero(sides == side) for side in ("val", "test", "external")}
        folds = [Fold("0", np.flatnonzero(sides == "train"), {k: v for k, v in held_out.items() if len(v)})]
    else:
        sides = np.full(len(table), "external", dtype=object)
        if rule == "auto" and "fold" in table:
            _refuse_empty(samples, "fold", ~external)
            sides[~external], how = samples.column("fold")[~external], "The data's own {} folds"
        elif external.all():
            raise InputError(f"{samples.source}: every sample is external, so none is left to train on.")
        else:
            strata = pd.Index(class_order(labels)).get_indexer(labels[~external])
            sides[~external] = deal(units[~external], strata, N_FOLDS, seed).astype(str).astype(object)
            how = "{} random stratified folds" if rule == "random" else "{} stratified folds"
        folds = _cross_validation(samples, sides, external)
        description = how.format(len(set(sides[~external])))

    _refuse_shared_pictures(samples, pictures, sides, notes)
    description += _describe_groups(samples, grouping, sides, rule, notes)
    _check_classes(samples, labels, folds, units, notes)
    return Split(description, folds, sides, units, notes)


def _pictures(samples: Samples, digests: Array) -> Array:
    """Equal numbers for equal pictures. Blank tiles each get their own: they carry nothing to leak."""
    _, first, numbers, counts = np.unique(digests, return_index=True, return_inverse=True, return_counts=True)
    paths = samples.column("path")
    blank = [number for number in np.flatnonzero(counts > 1) if is_blank(read_image(paths[first[number]]))]
    return np.where(np.isin(numbers, blank), len(numbers) + np.arange(len(numbers)), numbers)


def _refuse_empty(samples: Samples, column: str, among: Array | bool = True) -> None:
    if len(ids := samples.column("id")[(samples.column(column) == "") & among]):
        raise InputError(f"{samples.source}: the {column} is empty for {some(ids, 3)}. Fill it in.")


def _given_split(samples: Samples, notes: list[str]) -> tuple[Array, str]:
    _refuse_empty(samples, "split")
    sides = samples.column("split").copy()
    if "train" not in sides:
        raise InputError(f"{samples.source}: the split has no training samples. Add some, or --split random.")
    if "test" not in sides:
        sides[sides == "val"] = "test"
        notes.append("There is no test split, so the validation split is scored as the test.")
    if "fold" in samples.table:
        notes.append("The split column decides what is tested; the fold column is not used.")
    counts = {side: int((sides == side).sum()) for side in ("train", "val", "test", "external")}
    return sides, f"The data's own split ({', '.join(f'{n:,} {side}' for side, n in counts.items() if n)})"


def _cross_validation(samples: Samples, sides: Array, external: Array) -> list[Fold]:
    names = sorted(set(sides[~external]), key=natural_key)
    if len(names) < 2:
        raise InputError(
            f"{samples.source}: all samples share one fold, group or slide, so none can be held out. "
            "Check that column, or ignore it with --split random."
        )
    folds = [
        Fold(name, np.flatnonzero((sides != name) & ~external), {"test": np.flatnonzero(sides == name)})
        for name in names
    ]
    if external.any():  # one more model, so that each external sample is predicted once
        folds.append(Fold("all", np.flatnonzero(~external), {"external": np.flatnonzero(external)}))
    return folds


def straddling(keys: Array, sides: Array) -> list[object]:
    """The keys that occur on more than one side."""
    pairs = pd.DataFrame({"key": keys, "side": sides}).drop_duplicates()
    return list(pairs.loc[pairs["key"].duplicated(), "key"].unique())


def _refuse_shared_pictures(samples: Samples, pictures: Array, sides: Array, notes: list[str]) -> None:
    if shared := straddling(pictures, sides):
        ids, lines = samples.column("id"), []
        for picture in shared[:20]:
            one_a_side = dict(zip(sides[pictures == picture], ids[pictures == picture], strict=True))
            lines.append(" and ".join(f"{name} ({side})" for side, name in one_a_side.items()))
        raise InputError(
            f"{samples.source}: the same picture lies on both sides of the split, {len(shared):,} times. "
            "Keep one copy of each:\n  " + "\n  ".join(lines)
        )
    if copies := len(pictures) - len(np.unique(pictures)):
        notes.append(f"{copies:,} images are exact copies of others. No copy is parted from its original.")


def _describe_groups(
    samples: Samples, word: str | None, sides: Array, rule: SplitRule, notes: list[str]
) -> str:
    if not word:
        notes.append(
            "No groups are known, so patches of one patient may lie on both sides and flatter the scores. "
            "Give a group column, or --group-from."
        )
        return "; no groups known"
    groups = samples.table[word].str.casefold().to_numpy()
    if not (parted := straddling(groups, sides)):
        return f"; {len(set(groups)):,} {word}s, each kept whole"
    notes.append(
        f"{len(parted):,} {word}s lie on both sides of the split ({some(parted, 3)}), "
        f"so these scores do not tell how unseen {word}s would fare."
    )
    return f"; {word}s ignored" if rule == "random" else f"; {len(parted):,} {word}s on both sides"


def _check_classes(
    samples: Samples, labels: Array, folds: list[Fold], units: Array, notes: list[str]
) -> None:
    classes, absent_from = class_order(labels), dict[str, list[str]]()
    for fold in folds:
        trained = class_order(labels[fold.train])
        if len(trained) < min(len(classes), 2):
            raise InputError(
                f"{samples.source}: fold {fold.name} would train on one class or none ({some(trained)}). "
                "Each class needs samples from two groups, or on both sides of a given split."
            )
        for name in classes:
            if name not in trained:
                absent_from.setdefault(name, []).append(fold.name)
    for name, absent in absent_from.items():
        why = "occurs in one group only, so it " if len(set(units[labels == name])) == 1 else ""
        notes.append(f"Class {name!r} {why}is missing from training in fold {some(absent)}.")

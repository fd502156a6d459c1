"""Nested shares of the training data, by whole groups. They depend on the data and the seed alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.data.files import digest
from histozoo.data.samples import Samples, class_order, positions
from histozoo.data.splits import Fold, Split


@dataclass(frozen=True)
class Portion:
    fraction: float
    n_groups: float
    """That train. Where folds differ, their mean."""
    folds: Sequence[Fold]
    """Each fold in each draw."""
    is_whole: bool
    asked: Mapping[str, float]
    """The flag that makes it again."""
    notes: Sequence[str] = ()

    @cached_property
    def fingerprint(self) -> str:
        return digest([fold.train for fold in self.folds])


def make_portions(
    samples: Samples,
    split: Split,
    seed: int,
    fractions: Sequence[float],
    counts: Sequence[int],
    draws: int,
    published: Mapping[float, int],
) -> list[Portion]:
    """Largest first. `published` has a study's own counts, for data with as many groups as its largest."""
    totals = {fold.name: len(np.unique(split.units[fold.train])) for fold in split.folds}
    total, word = float(np.mean(list(totals.values()))), group_word(samples, split)
    if counts and max(counts) > (most := max(totals.values())):
        raise InputError(f"--train-groups {max(counts)}: only {most:,} {word} are there to train on.")
    published = published if published and max(published.values()) == total else {}
    orders = cache(lambda: _orders(samples, split, seed, draws))

    def portion(fraction: float, number: int | None, asked: dict[str, float]) -> Portion:
        sizes = {name: min(own, number or int(fraction * own + 0.5)) for name, own in totals.items()}
        if sizes == totals:
            return Portion(float(fraction), round(total, 1), split.folds, True, asked)
        taken, folds = dict(sizes), []
        for fold, _, least in orders():
            taken[fold.name] = max(taken[fold.name], least)
        for fold, units, _ in orders():
            is_taken = np.isin(split.units[fold.train], units[: taken[fold.name]])
            folds.append(replace(fold, train=fold.train[is_taken]))
        n_groups = round(float(np.mean(list(taken.values()))), 1)
        raised = f"It takes {n_groups:g} {word} to hold every class, so no share is smaller."
        fraction = round(n_groups / total, 4) if "train_groups" in asked else fraction
        return Portion(fraction, n_groups, folds, False, asked, [raised] * (taken != sizes))

    made = [portion(1, n, {"train_groups": n}) for n in set(counts)]
    made += [portion(share, published.get(share), {"fractions": share}) for share in set(fractions)]
    return sorted(made, key=lambda each: -each.fraction)


def group_word(samples: Samples, split: Split) -> str:
    """What the units are."""
    n_units = len(np.unique(split.units))
    kinds = (name for name in ("slide", "group") if name in samples.table)
    fitting = [name for name in kinds if samples.table[name].nunique() >= n_units]
    if "group" in fitting and samples.table["group"].nunique() < len(set(samples.column(fitting[0]))):
        return "groups"
    return f"{fitting[0]}s" if fitting else "patches"


def _orders(samples: Samples, split: Split, seed: int, draws: int) -> list[tuple[Fold, Array, int]]:
    """Each fold in each draw, its units in order, and how many of the first it takes to hold every class."""
    has = np.zeros((split.units.max() + 1, 0), bool)
    for column in ("slide_label", "label"):
        names = class_order(labels := samples.column(column))
        own = np.zeros((len(has), len(names) + 1), bool)
        own[split.units, positions(labels, names)] = True
        has = np.c_[has, own[:, :-1]]  # the last column took the unlabelled
    orders = []
    for draw in range(draws):
        for at, fold in enumerate(split.folds):
            units, rng = np.unique(split.units[fold.train]), np.random.default_rng([seed, draw, at, 3])
            orders.append((replace(fold, draw=draw), *_order(units, has, rng)))
    return orders


def _order(units: Array, has: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """At random, but every class comes early, and after that in its due proportion."""
    units = rng.permutation(units)
    has = has[units][:, has[units].any(axis=0)]
    has = has[:, np.argsort(has.sum(axis=0), kind="stable")]  # the rarest class first
    first: list[int] = []
    for column in has.T:
        if not column[first].any():
            first.append(int(column.argmax()))
    strata = pd.Series(np.where(has.any(axis=1), has.argmax(axis=1), -1))
    rows = np.r_[first, np.setdiff1d(np.arange(len(units)), first)].astype(int)
    by_stratum = strata.iloc[rows].groupby(strata.iloc[rows])
    due = ((by_stratum.cumcount() + 0.5) / by_stratum.transform("size")).to_numpy(copy=True)
    due[: len(first)] = -1
    return units[rows[np.argsort(due, kind="stable")]], len(first)


def thin(samples: Samples, rows: Array, seed: int) -> Array:
    """Of labelled patches from slides, the random few that train. A larger share keeps the same ones."""
    if not (tiling := samples.stored.tiling if samples.stored else samples.tiling) or not len(rows):
        return rows
    rows = rows[np.argsort(np.random.default_rng([seed, 4]).random(len(samples.table))[rows])]
    table = samples.table.iloc[rows]
    rows = rows[(table.groupby(["slide", "label"]).cumcount() < tiling.per_slide).to_numpy()]
    is_background = samples.column("label")[rows] == samples.outside
    if tiling.background_ratio and not is_background.all():
        most = np.ceil(tiling.background_ratio * (~is_background).sum())
        rows = rows[~is_background | (is_background.cumsum() <= most)]
    return np.sort(rows)

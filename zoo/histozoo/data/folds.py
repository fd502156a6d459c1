"""Dealing whole units (patients, slides, single patches) into stratified folds."""

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, InnerFolds

INNER_FOLDS = 3
_HOLD_OUT_ROWS = 2000  # enough to choose an epoch by


def link(groups: Array, pictures: Array) -> Array:
    """Unit numbers: one a group, but groups that share a picture, even through others, share one."""
    units, copies = pd.factorize(groups)[0], pd.factorize(pictures)[0]
    if copies.max() + 1 == len(copies):
        return units
    nodes = len(units) + copies
    return connected(units, nodes, nodes.max() + 1)[units]


def connected(first: Array, second: Array, n_nodes: int) -> Array:
    """For each node, a number that it shares with all that pairs of `first` and `second` join it to."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first)), (first, second)), shape=(n_nodes, n_nodes))
    return csgraph.connected_components(graph, directed=False)[1]


def deal(units: Array, strata: Array, n_folds: int, seed: int) -> Array:
    """A fold number for each row. Strata count from 0; -1 marks a row with no label.

    Unlike scikit-learn's StratifiedGroupKFold, this keeps a class that occurs in two units out of
    any single fold, so that every training set has it. There are fewer folds if units are fewer.
    """
    units = np.unique(units, return_inverse=True)[1]
    n_folds = min(n_folds, int(units.max()) + 1)
    counts = np.zeros((units.max() + 1, max(strata.max(), 0) + 1), np.int32)
    np.add.at(counts, (units[strata >= 0], strata[strata >= 0]), 1)
    total, sizes = np.maximum(counts.sum(0), 1), counts.sum(1)
    order = np.random.default_rng(seed).permutation(len(counts))

    held = np.zeros((n_folds, counts.shape[1]))
    fold_of = np.zeros(len(counts), int)
    several = order[sizes[order] != 1]
    for unit in several[np.argsort(-(counts[several] / total).max(1), kind="stable")]:
        has = counts[unit]
        hoards = ((held + has == total) & (held > 0) & (has > 0)).sum(1)
        crowding = (held / total) @ (has / total)
        fold_of[unit] = np.lexsort((held.sum(1), crowding, hoards))[0]
        held[fold_of[unit]] += has

    # Units of one row may number a million, so each class's are poured at once into the lowest places.
    single = order[sizes[order] == 1]
    stratum_of = counts.argmax(1)[single]
    for stratum in np.unique(stratum_of):
        members = single[stratum_of == stratum]
        tie_break = held.sum(1).argsort(kind="stable").argsort() / n_folds
        places = (held[:, stratum] + tie_break)[:, None] + np.arange(len(members))
        fold_of[members] = np.argsort(places, axis=None)[: len(members)] // len(members)
        held[:, stratum] += np.bincount(fold_of[members], minlength=n_folds)
    return fold_of[units]


def inner_folds(units: Array, strata: Array, seed: int) -> InnerFolds:
    """Empty unless every part to fit on has two classes."""
    fold = deal(units, strata, INNER_FOLDS, seed)
    pairs = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    return pairs if all(len(set(strata[fit].tolist()) - {-1}) > 1 for fit, _ in pairs) else []


def hold_out(units: Array, strata: Array, seed: int) -> tuple[Array, Array] | None:
    """(fit, check) rows that both have every class. `check` is a sixth or less, or if need be a third."""
    n_classes = len(np.unique(strata))
    for n_folds in dict.fromkeys([max(6, len(units) // _HOLD_OUT_ROWS), 6, 4, 3]):
        fold = deal(units, strata, n_folds, seed)
        for k in np.unique(fold):
            fit, check = np.flatnonzero(fold != k), np.flatnonzero(fold == k)
            whole = len(np.unique(strata[fit])) == len(np.unique(strata[check])) == n_classes
            if whole and len(check) <= 0.4 * len(units):
                return fit, check
    return None

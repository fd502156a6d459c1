"""What the table alone shows: uneven classes, and labels that follow a group or a site."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import some
from histozoo.data.leaks import grouping, word_for
from histozoo.data.samples import Samples

_UNEVEN = 10  # the largest class over the smallest
_MOST, _LEAST_SAMPLES = 0.6, 10
_LEAST_GAP = 0.4  # between a source's share of one class and its share of the others
STANDARD_ERRORS = 3  # counted in groups, whose patches are no independent trials


class Confound(NamedTuple):
    check: str
    label: str
    text: str
    rows: Array
    """The class's samples that come from the group or sites."""


def find_confounds(samples: Samples) -> list[Confound]:
    patches = labelled(samples)
    counted = labelled(samples, by_slide=True)
    groups = _one_group(patches if samples.classes[1:] else counted, word_for(samples))
    return [*_uneven(counted), *groups, *(_by_site(counted) if "site" in counted else [])]


def labelled(samples: Samples, by_slide: bool = False) -> pd.DataFrame:
    """`label`, and where known `group` and `site`. `by_slide` counts each whole slide once."""
    table, is_whole = samples.table, by_slide and samples.are_cut and not samples.are_fields
    names = {"label": "label" if samples.classes[1:] and not is_whole else "slide_label"}
    names |= {"group": grouping(samples), "site": "site"}
    if is_whole or (by_slide and not samples.classes[1:]):
        table = table.drop_duplicates("slide")
    table = pd.DataFrame({name: table[column] for name, column in names.items() if column in table})
    return table[table["label"] != ""]


def _uneven(table: pd.DataFrame) -> list[Confound]:
    sizes = table["label"].value_counts()
    if sizes.max() < _UNEVEN * sizes.min():
        return []
    text = (
        f"The classes are uneven: {sizes.max():,} of {sizes.index[0]!r} to {sizes.min():,} of "
        f"{sizes.index[-1]!r}. Plain accuracy says little about the small ones."
    )
    return [Confound("balance", sizes.index[-1], text, np.empty(0, int))]


def _one_group(table: pd.DataFrame, word: str) -> list[Confound]:
    """Many small groups of one label each are no confound: none of them holds most of a class."""
    if not word:
        return []
    cells, found = table.groupby(["label", "group"]).size(), []
    sizes, held = table["label"].value_counts(), table["group"].value_counts()
    for label, group in cells.groupby("label").idxmax():
        own, size = cells[label, group], sizes[label]
        others = (held[group] - own) / max(len(table) - size, 1)
        if size >= _LEAST_SAMPLES and own / size >= max(_MOST, others + _LEAST_GAP):
            text = (
                f"Class {label!r} comes mostly from the {word} {group} ({own:,} of {size:,}), "
                f"so a model may learn the {word} and not the class."
            )
            rows = table.index[(table["label"] == label) & (table["group"] == group)]
            found.append(Confound("group-confound", label, text, rows.to_numpy()))
    return found


def _by_site(table: pd.DataFrame) -> list[Confound]:
    """Each group is judged by the others of its site, so that many small sites do not seem to predict."""
    table, found = table[table["site"] != ""], []
    sites, site_names = pd.factorize(table["site"])
    labels, classes = pd.factorize(table["label"], sort=True)
    groups = pd.factorize(table["group"])[0] if "group" in table else np.arange(len(table))
    cells = np.unique(groups * len(site_names) + sites, return_inverse=True)[1]

    def share_of_site(marked: Array) -> Array:
        at_site, in_cell, in_group = (np.bincount(keys, marked)[keys] for keys in (sites, cells, groups))
        return (at_site - in_cell) / np.maximum(marked.sum() - in_group, 1)

    for at, label in enumerate(classes if classes[1:].size else []):
        own = labels == at
        guessed = share_of_site(own) > share_of_site(~own)
        by_luck = np.clip(wrongly := guessed[~own].mean(), 0.1, 0.9)
        variance = by_luck * (1 - by_luck) * sum(1 / len(pd.unique(groups[rows])) for rows in (own, ~own))
        if guessed[own].mean() - wrongly >= max(_LEAST_GAP, STANDARD_ERRORS * np.sqrt(variance)):
            there = np.isin(sites, usual := np.unique(sites[guessed & own]))
            text = (
                f"Site alone predicts class {label!r}: {there[own].mean():.0%} of it comes from "
                f"{some(site_names[usual], 3)}, against {there[~own].mean():.0%} of the rest."
            )
            found.append(Confound("site-confound", label, text, table.index[own & there].to_numpy()))
    return found

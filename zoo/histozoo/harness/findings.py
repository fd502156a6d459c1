"""An audit's checks. Each gives its findings, and none stops at them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, count
from histozoo.data.columns import natural_key
from histozoo.data.confounds import find_confounds, labelled
from histozoo.data.copies import Copies
from histozoo.data.leaks import grouping, word_for
from histozoo.data.salvage import LeftOut
from histozoo.data.samples import Samples, class_order
from histozoo.data.splits import make_split
from histozoo.report.audit import Case, Finding, Level
from histozoo.report.tables import Table

_SIDES = ("split", "fold")
_EXAMPLES = 4


def of_files(left_out: LeftOut) -> Iterator[Finding]:
    if cases := [Case(name, detail=cause) for name, cause in left_out.unreadable.items()]:
        yield Finding("error", "unreadable", f"Cannot read {count(len(cases), 'file')}.", cases)
    if len(rows := left_out.repeated):
        sides = rows.filter([*_SIDES, "group", "patient"]).groupby(rows["id"]).nunique()
        places = rows.index.to_series().astype(str).groupby(rows["id"]).agg(" and ".join)
        cases = [Case(name, detail=f"{rows.index.name}s {place}") for name, place in places.items()]
        is_leak = (sides > 1).any(axis=None)
        text = f"The table lists {count(len(cases), 'file')} twice{', on different sides' * int(is_leak)}."
        yield Finding("leak" if is_leak else "error", "listed-twice", text, cases)


def of_copies(samples: Samples, copies: Copies) -> Iterator[Finding]:
    """A copy is listed under the gravest thing that parts it from its match, and again for its label."""
    ids, left = samples.column("id"), np.ones(len(samples.table), bool)

    def found(level: Level, check: str, text: str, pairs: Array, values: Array) -> Iterator[Finding]:
        cases = []
        for a, b in pairs:
            apart = f", {values[a]} and {values[b]}" if values[a] != values[b] else ""
            cases.append(Case(ids[a], ids[b], copies.relation(a, b) + apart))
        if cases:
            yield Finding(level, check, f"{text}: {len(cases):,}.", cases, pairs.tolist())

    for word, column in (("split", "split"), ("fold", "fold"), (word_for(samples), grouping(samples))):
        pairs = _parted(copies.near, values := _named(samples, column))
        pairs = pairs[left[pairs[:, 1]]]
        left[pairs[:, 1]] = False
        yield from found("leak", f"copies-across-{word}s", f"Copies in another {word}", pairs, values)
    known = np.flatnonzero((labels := samples.column("label")) != "")
    pairs = known[_parted(copies.near[known], labels[known])]
    yield from found("error", "copies-with-two-labels", "Copies with another label", pairs, labels)
    left[pairs[:, 1]] = False
    pairs = _parted(copies.near, np.arange(len(ids)))
    text = "Other copies, none parted from its original"
    yield from found("warning", "copies", text, pairs[left[pairs[:, 1]]], samples.column(""))


def of_groups(samples: Samples) -> Iterator[Finding]:
    if (word := word_for(samples)) != "group":
        text = "No groups are known, so one patient may lie on both sides."
        yield Finding("warning", "no-groups", f"{text} Give a group column, or --group-from.")
    groups = samples.column(grouping(samples))
    for column in _SIDES if word else ():
        pairs = _parted(groups, sides := _named(samples, column))
        pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
        if len(pairs):
            counts = pd.DataFrame({"group": groups, "side": sides}).groupby(["group", "side"]).size()
            cases = [
                Case(name, detail=", ".join(f"{n:,} in {side}" for side, n in counts[name].items()))
                for name in groups[pairs[:, 0]]
            ]
            text = f"{word.capitalize()}s in more than one {column}: {len(cases):,}."
            yield Finding("leak", f"groups-across-{column}s", text, cases, pairs.tolist())


def of_split(samples: Samples) -> Iterator[Finding]:
    """What a run would refuse, copies aside, and the classes that one side of its split would lack."""
    try:
        split = make_split(samples, Copies(*[np.arange(len(samples.table))] * 3))
    except InputError as error:
        why = str(error).removeprefix(f"{samples.source}: ")
        yield Finding("error", "split", f"A run would stop: {why}")
        return
    labels = labelled(samples)["label"].reindex(samples.table.index, fill_value="").to_numpy()
    tested = set(labels[np.concatenate([fold.tested for fold in split.folds])])
    trained = [set(labels[fold.train]) for fold in split.folds]
    for name in class_order(labels):
        if name not in tested:
            yield Finding("warning", "missing-class", f"Class {name!r} is never tested.", [Case(name)])
        elif not all(name in own for own in trained):
            text = f"Class {name!r} is tested on a model that never saw it."
            yield Finding("warning", "missing-class", text, [Case(name)])


def of_confounds(samples: Samples) -> Iterator[Finding]:
    labels = labelled(samples)["label"]
    for check, label, text, rows in find_confounds(samples):
        pairs = side_by_side(rows, labels.index[labels != label].to_numpy())
        yield Finding("warning", check, text, [Case(label)], pairs)


def side_by_side(own: Array, others: Array) -> list[tuple[int, int]]:
    rng = np.random.default_rng(0)
    return list(zip(*(rng.permutation(rows)[:_EXAMPLES].tolist() for rows in (own, others)), strict=False))


def balance(samples: Samples) -> Table:
    table = labelled(samples)
    labels, sides = table["label"], samples.table.loc[table.index].filter(_SIDES)
    counts = pd.DataFrame({"samples": labels.value_counts()})
    for column, word in (("group", word_for(samples)), ("site", "site")):
        if column in table:
            counts[f"{word}s"] = table[column].groupby(labels).nunique()
    if "split" in sides:
        by_side = pd.crosstab(labels, sides["split"])
        counts = counts.join(by_side.filter(["train", "val", "test", "external"]))
    elif "fold" in sides and sides["fold"].nunique() <= 10:
        by_side = pd.crosstab(labels, sides["fold"])
        counts = counts.join(by_side[sorted(filter(None, by_side), key=natural_key)].add_prefix("fold "))
    cells = [[name, *(f"{number:,}" for number in counts.loc[name])] for name in class_order(labels)]
    return Table(["class", *counts], cells, [False] + [True] * counts.shape[1], [])


def _named(samples: Samples, column: str) -> Array:
    values = samples.column(column)
    return np.where(values == "", f"no {column}", "fold " + values if column == "fold" else values)


def _parted(keys: Array, values: Array) -> Array:
    """(pairs, 2): the first row of a key, and each other row of it that has another value."""
    _, first, which = np.unique(pd.factorize(keys)[0], return_index=True, return_inverse=True)
    others = np.flatnonzero(values != values[first[which]])
    return np.column_stack([first[which][others], others])

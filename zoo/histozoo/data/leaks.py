"""Checks on a split: what lies on both sides of it, and what is missing from one."""

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, count, some
from histozoo.data.copies import Copies
from histozoo.data.images import is_blank
from histozoo.data.samples import Samples, class_order


def number_pictures(samples: Samples, digests: Array) -> Array:
    """Equal numbers for equal pictures. Blank tiles each get their own: they carry nothing to leak."""
    _, first, numbers, counts = np.unique(digests, return_index=True, return_inverse=True, return_counts=True)
    blank = [number for number in np.flatnonzero(counts > 1) if is_blank(samples.image(first[number]))]
    return np.where(np.isin(numbers, blank), len(numbers) + np.arange(len(numbers)), numbers)


def straddling(keys: Array, sides: Array) -> list[object]:
    """The keys that occur on more than one side."""
    pairs = pd.DataFrame({"key": keys, "side": sides}).drop_duplicates()
    return list(pairs.loc[pairs["key"].duplicated(), "key"].unique())


def grouping(samples: Samples) -> str:
    """The column that says what to keep whole. Empty if there is none."""
    return next((column for column in ("group", "slide") if column in samples.table), "")


def word_for(samples: Samples) -> str:
    """What that column's values are called."""
    column = grouping(samples)
    return "field" if column == "slide" and samples.are_fields else column


def set_aside(samples: Samples, copies: Copies, notes: list[str]) -> tuple[Array, Copies]:
    """The rows of a published split that would leak, and the copies as if those rows were unrelated.

    The test stays as published. Of each picture, only the copies on the last side that has it are used.
    """
    sides = samples.column("split")
    ranks = pd.Series((sides != "train").astype(int) + ~np.isin(sides, ["train", "val"]))
    unused = (ranks < ranks.groupby(copies.near).transform("max")).to_numpy()
    if not unused.any() or unused[sides == "train"].all():  # the second is past mending, and is refused
        return np.zeros_like(unused), copies
    sizes = {side: (unused & (sides == side)).sum() for side in ("train", "val")}
    left_out = " and ".join(count(size, f"{side} sample") for side, size in sizes.items() if size)
    notes.append(
        f"The published split has exact or near copies of {count(len(set(copies.near[unused])), 'picture')} "
        f"on two sides. Left out {left_out}, so that none leaks. The test samples are as published."
    )
    own = np.cumsum(unused)
    return unused, Copies(*(np.where(unused, kind.max() + own, kind) for kind in copies))


def check_copies(samples: Samples, copies: Copies, sides: Array, notes: list[str]) -> None:
    """Equal pixels are proof, whichever way up, and are refused. Likeness is a judgement, and is noted."""
    if samples.stored:
        _check_equal_files(samples, copies.exact, sides, notes)
        return
    names = samples.column("slide" if samples.slides else "id")

    def name_files(rows: Array, marks: Array) -> str:
        """In a note, it must follow ", such as", which a published site leaves out."""
        one_each = dict(zip(marks[rows], names[rows], strict=True))
        return " and ".join(f"{name} ({mark})" for mark, name in one_each.items())

    if shared := straddling(copies.turned, sides):
        examples = shared[:: len(shared) // 200 + 1]
        listed = list(dict.fromkeys(name_files(copies.turned == picture, sides) for picture in examples))
        turned = ", counting flips and turns" * (len(straddling(copies.exact, sides)) < len(shared))
        raise InputError(
            f"{samples.source}: the split has {count(len(shared), 'picture')} on both sides{turned}. "
            "Keep one copy of each:\n  " + "\n  ".join(listed[:20])
        )
    if shared := straddling(copies.near, sides):
        notes.append(
            f"The split parts near copies of {count(len(shared), 'picture')}, such as "
            f"{name_files(copies.near == shared[0], sides)}. That flatters the scores. "
            "histozoo audit shows them."
        )
    elif extra := len(sides) - len(np.unique(copies.near)):
        kind = "Exact copies" if np.array_equal(copies.exact, copies.near) else "Exact or near copies"
        notes.append(f"{kind} of other images: {extra:,}. None is parted from its original.")
    known = (labels := samples.column("label")) != ""
    if disputed := straddling(copies.near[known], labels[known]):
        example = name_files(known & (copies.near == disputed[0]), labels)
        notes.append(f"Copies disagree on the label of {count(len(disputed), 'picture')}, such as {example}.")


def _check_equal_files(samples: Samples, copies: Array, sides: Array, notes: list[str]) -> None:
    names = samples.column("slide" if "slide" in samples.table else "id")
    table = pd.DataFrame({"copy": copies, "name": names, "side": sides})
    parted = straddling(copies, sides)
    table = table[table["copy"].isin(parted) if parted else table["copy"].duplicated(keep=False)]
    table = table[table["copy"].isin(table.drop_duplicates("name")["copy"])]  # one row tells of a slide
    alike = [own for _, own in table.groupby("copy")]
    if parted:
        listed = (" and ".join(own["name"] + " (" + own["side"] + ")") for own in alike)
        raise InputError(
            f"{samples.source}: the split has the same features on both sides. Keep one of each:\n  "
            + some(dict.fromkeys(listed), 20, "\n  ")
        )
    if alike:
        listed = (" and ".join(own["name"]) for own in alike)
        notes.append(f"The same features, kept on one side: {some(dict.fromkeys(listed), 3, '; ')}.")


def describe_groups(samples: Samples, sides: Array, ignored: bool, notes: list[str]) -> str:
    groups, word = samples.column(grouping(samples)), word_for(samples)
    if word != "group":
        notes.append(
            f"No groups are known, so {f'{word}s' if word else 'patches'} of one patient may lie on both "
            "sides and flatter the scores. Give a group column, or --group-from."
        )
    if not word:
        return "no groups known"
    if not (parted := straddling(groups, sides)):
        return f"{len(set(groups)):,} {word}s, each kept whole"
    notes.append(
        f"The split parts {count(len(parted), word)} ({some(parted, 3)}), "
        f"so these scores do not tell how unseen {word}s would fare."
    )
    return f"{word}s ignored" if ignored else f"{count(len(parted), word)} on both sides"


def check_classes(
    source: str, labels: Array, training: dict[str, Array], units: Array, notes: list[str]
) -> None:
    """`training` has each fold's rows."""
    classes = class_order(labels)
    trained = {fold: set(labels[rows]) - {""} for fold, rows in training.items()}
    absent = {name: folds for name in classes if (folds := [at for at in trained if name not in trained[at]])}
    lonely = [name for name in absent if len(set(units[labels == name])) == 1]
    if len(lonely) == len(classes):
        raise InputError(
            f"{source}: each class ({some(classes, 3)}) lies within one group, so none can be both "
            "learnt and tested. Groups should be patients, and labels classes."
        )
    for fold, names in trained.items():
        if len(names) < 2:
            raise InputError(
                f"{source}: fold {fold} would train on {count(len(names), 'class', 'classes')}. "
                "Each class needs samples from two groups, or on both sides of a given split."
            )
    for name in list(absent)[:5]:
        why = "occurs in one group only, so it " if name in lonely else ""
        notes.append(f"Class {name!r} {why}is missing from training in fold {some(absent[name])}.")
    if rest := list(absent)[5:]:
        notes.append(f"Also missing from some training fold: {some(rest, 20)}.")

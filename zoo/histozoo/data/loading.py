"""From a folder, a table or a DataFrame to samples, be they files or cuts from slides or fields."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from histozoo.api.errors import InputError, count, some
from histozoo.api.tiling import Tiling
from histozoo.data.cells import clean_context, clean_labels, locate, refuse
from histozoo.data.columns import PLACING, split_of
from histozoo.data.folders import read_folders
from histozoo.data.groups import with_groups
from histozoo.data.positions import by_slide, lists_blocks, with_positions
from histozoo.data.samples import Samples
from histozoo.data.slides.kinds import MASKS, OUTLINES, Kind, are_slides
from histozoo.data.slides.layouts import find_slides, list_slides, outlines_by_name
from histozoo.data.slides.marking import Marking
from histozoo.data.stacks import NO_FILE, find_faults
from histozoo.data.tables import read_table
from histozoo.data.walk import list_files

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Reading:
    group_from: str | None = None
    skip: Path | None = None
    """A folder that holds no samples."""
    tiling: Tiling = field(default_factory=Tiling)
    slides_from: Kind = Kind.SLIDE
    """Files of this kind, or more like a slide, are slides."""
    only_training: bool = False
    """Leaves out the test and external splits."""
    shares_outlines: bool = False
    """Whether the tiling's names of outlines serve another cohort too."""
    marking: Marking = field(default_factory=Marking)
    typed: Collection[str] = ()
    """The fields of the tiling that the user set."""
    has_own_size: bool = False
    """Whether the tiling is a suite's own."""
    each: Callable[..., Any] = map
    """Shares work on slides among threads."""
    stored: Path | None = None
    """The files of features that stand in for the pixels."""


class Context(NamedTuple):
    """What the steps of loading need beside the table."""

    source: str
    root: Path | None
    """Where the table's paths start."""
    how: Reading
    notes: list[str]
    are_slides: bool | None = None
    """Known for a folder."""


def load_samples(data: Path | pd.DataFrame, how: Reading | None = None, root: Path | None = None) -> Samples:
    """`root` is where a DataFrame's relative paths start."""
    return samples_of(*list_data(data, how or Reading(), root))


def list_data(data: Path | pd.DataFrame, how: Reading, root: Path | None) -> tuple[pd.DataFrame, Context]:
    """The data's files as a table of text, before any is opened."""
    notes, by_name = list[str](), bool(how.stored)
    if isinstance(data, pd.DataFrame):
        return read_table(data, notes, by_name=by_name, root=root), Context("DataFrame", root, how, notes)
    if not data.exists():
        raise InputError(f"{data}: no such file or folder.")
    if not data.is_dir():
        return read_table(data, notes, by_name=by_name), Context(str(data), data.parent, how, notes)
    files = list_files(data, how.skip)
    if slides := find_slides(data, files, how.slides_from, notes):
        table = pd.DataFrame(list_slides(data, slides, files, notes), dtype=object)
    else:
        table = read_folders(data, files, notes)
    table.index = pd.Index(table["path"], dtype=object).rename("file")
    return table, Context(str(data), data, how, notes, bool(slides))


def samples_of(table: pd.DataFrame, context: Context) -> Samples:
    context = context._replace(notes=context.notes.copy())  # an audit may try again
    if context.how.only_training and "split" in table:
        table = table[~table["split"].map(split_of).isin(["test", "external"])]
    samples = _load_stored(table, context) if context.how.stored else _load_pictures(table, context)
    classes = max(samples.classes, samples.slide_classes, key=len)
    if not classes:
        raise InputError(f"{samples.source}: no block has a label.")
    if len(classes) < 2:
        raise InputError(f"{samples.source}: the only class is {some(classes)!r}. At least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{samples.source}: {len(classes):,} classes is over the limit of {MAX_CLASSES:,}.")
    return replace(samples, notes=tuple(context.notes))


def _load_pictures(table: pd.DataFrame, context: Context) -> Samples:
    source, root, how, notes, is_slides = context
    by_cell, lists_outlines = "x" not in table, "annotation" in table
    table = clean_labels(with_positions(table), source, notes)
    is_labelled = table.filter(["label", "slide_label"]).any(axis=None)
    is_marked = "annotation" in table and bool(how.marking.given or how.marking.usual or not is_labelled)
    if is_marked or lists_blocks(table):
        return _load_fields(table, is_marked, by_cell, context)
    if how.marking.given:
        raise InputError(
            f"--mask-classes is for fields with masks, and {source} has no 'mask' column or folder."
        )
    table = _with_files(_labelled(table, source, notes), context)
    is_slides = _lists_slides(table, how) if is_slides is None else is_slides
    if "annotation" in table and not is_slides:
        notes.append(
            "The masks or outlines are not used. To cut these images into blocks, add --mask-classes."
        )
    table = table.drop(columns=["slide", "x", "y"] if is_slides else "annotation", errors="ignore")
    table = with_groups(table, how.group_from, source, notes)
    if not is_slides:
        return Samples(table.sort_values("id").reset_index(drop=True), source)
    from histozoo.data.slides.cohort import tile_cohort

    if root and not lists_outlines:
        found = pd.Series(outlines_by_name(table["path"].tolist(), root), table.index, object)
        if found.any():
            table = table.assign(annotation=found)
            notes.append(f"Outlines were found by name for {count((found != '').sum(), 'slide')}.")
    return tile_cohort(table, context)


def _load_stored(table: pd.DataFrame, context: Context) -> Samples:
    from histozoo.data.stored.listing import list_stored

    source, notes = context.source, context.notes
    if "path" in table:
        table = with_positions(table)
    else:
        table = table.drop(columns=list(PLACING), errors="ignore").assign(path="")
    table = _labelled(clean_labels(table, source, notes), source, notes)
    return list_stored(clean_context(table, source, notes), context)


def _load_fields(table: pd.DataFrame, is_marked: bool, by_cell: bool, context: Context) -> Samples:
    from histozoo.data.slides import fields

    source, root, how, notes, _ = context
    if "slide" in table and table["slide"].nunique() >= table["path"].nunique():
        table = table.drop(columns="slide")  # only another name for the field
    table = _with_files(by_slide(table), context, once=is_marked)
    table = with_groups(table, how.group_from, source, notes)
    if is_marked:
        table = table.assign(slide_label=table["label"]) if table["label"].all() else table
        blocks, cut, tiling = fields.cut_marked(table, source, root, how, notes)
    else:
        blocks, cut, tiling = fields.cut_listed(table, by_cell, source, how, notes)
    return Samples(blocks, source, slides=cut, tiling=tiling, are_fields=True)


def _lists_slides(table: pd.DataFrame, how: Reading) -> bool:
    """Rows that share a slide, or that have a position, are patches whatever their size."""
    least = how.slides_from
    if "annotation" in table and table["annotation"].str.lower().str.endswith(OUTLINES).any():
        least = min(least, Kind.LARGE)
    elif "annotation" in table and table["annotation"].str.lower().str.endswith(MASKS).any():
        least = min(least, Kind.TILED)  # patches have masks too
    if least > Kind.SMALL and ("x" in table or ("slide" in table and not table["slide"].is_unique)):
        least = Kind.SLIDE
    return are_slides(table["path"].tolist(), least)


def _labelled(table: pd.DataFrame, source: str, notes: list[str]) -> pd.DataFrame:
    """An unlabelled patch stays only as part of a slide, which correctors and aggregators need whole."""
    keep = table["label"] != ""
    if "slide_label" in table:
        if "slide" not in table:
            raise InputError(f"{source}: a 'slide_label' column needs a 'slide' column.")
        given = table[table["slide_label"] != ""]
        labels = table["slide"].map(given.groupby("slide")["slide_label"].first()).fillna("")
        other = (table["slide_label"] != "") & (table["slide_label"] != labels)
        refuse(table, other, source, "slide_label", "differs from an earlier row of that slide.")
        table = table.assign(slide_label=labels.astype(object))
        keep |= labels != ""
    if "slide" in table:
        keep |= table["slide"].isin(table.loc[keep, "slide"]) & (table["slide"] != "")
        if (table["label"] != "").any() and (bare := (keep & (table["label"] == "")).sum()):
            notes.append(
                f"Patches with no label, which are predicted but not trained on or scored: {bare:,}."
            )
    if not keep.any():
        raise InputError(f"{source}: no row has a label.")
    if not keep.all():
        notes.append(f"Left out {count((~keep).sum(), 'row')} with no label.")
        tested = table["split"].map(split_of) == "test" if "split" in table else None
        if tested is not None and tested.any() and not tested[keep].any():
            notes.append("The test split has no labels, so it cannot be scored.")
    return table[keep].copy()


def _with_files(table: pd.DataFrame, context: Context, once: bool = True) -> pd.DataFrame:
    """Cleans the other columns too: the rows that will not be used are gone by now."""
    source, root = context.source, context.root
    table = clean_context(table, source, context.notes)
    refuse(table, table["path"] == "", source, "path", "is empty.")
    paths, ids = locate(table["path"], root)
    full, names, faults = (pd.Series(each, table.index, object) for each in (paths, ids, find_faults(paths)))
    why = f"is no file. Relative paths start at {os.path.abspath(root or '.')}."
    refuse(table, faults == NO_FILE, source, "path", why)
    refuse(table, faults != "", source, "path", f"cannot be read: {next(filter(None, faults), '')}.")
    refuse(table, full.duplicated() & once, source, "path", "is listed twice. Keep one row.")
    return table.assign(path=full, id=names)

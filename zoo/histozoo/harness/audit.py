"""`histozoo.audit`: what in a data set would flatter a model, or stop a run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import PIL.Image
from PIL import ImageDraw

from histozoo.api.errors import InputError, count
from histozoo.api.tiling import Tiling, TissueRule
from histozoo.data.images import resize
from histozoo.data.loading import Reading
from histozoo.data.salvage import LeftOut, salvage
from histozoo.data.slides.kinds import Kind
from histozoo.data.slides.marking import Marking
from histozoo.data.slides.pictures import sheet
from histozoo.engine.scan import Scan, scan
from histozoo.harness import findings
from histozoo.harness.arguments import Names, cutting, listed, output_folder, pairs
from histozoo.harness.colour import of_colour
from histozoo.harness.request import Data
from histozoo.harness.task import as_source, on_threads
from histozoo.report.audit import COLOURS, Audit, Finding, Level
from histozoo.report.tables import printable

_PAIRS_EACH, _MOST_PAIRS = 12, 96
_SIDE_PX, _GAP_PX, _BAR_PX = 147, 6, 18


def audit(
    data: Data,
    *,
    backbone: str | os.PathLike[str] | None = None,
    group_from: str | None = None,
    mpp: float | Literal["native"] | None = None,
    patch_px: int | None = None,
    stride_px: int | None = None,
    slide_mpp: float | None = None,
    tissue: TissueRule | None = None,
    outlines: Names = (),
    mask_classes: Names | Mapping[Any, str] = (),
    out: str | os.PathLike[str] = "histozoo-audit",
) -> Audit:
    """Look for copies, parted groups, confounds and unreadable files, and write the report to `out`.

    `backbone` names stored features, which then stand for the pixels.
    What is found raises nothing. Data that cannot be listed at all raises `InputError`.
    """
    out = output_folder(out)
    typed = cutting(locals())
    marking = Marking.of(listed(pairs(mask_classes)), {}, ())
    if backbone and (typed or marking.given):
        raise InputError("Stored features are cut already. Leave out the flags that cut slides.")
    how = Reading(
        group_from=getattr(group_from, "pattern", group_from),
        skip=out,
        tiling=Tiling().changed(**typed, outlines=tuple(listed(outlines)) or None),
        slides_from=Kind.SMALL if typed or marking.given else Kind.SLIDE,
        typed=typed,
        marking=marking,
        stored=Path(backbone).expanduser() if backbone else None,
    )
    with on_threads(how) as how:
        samples = salvage(as_source(data), how, left_out := LeftOut())
    scanned = scan(samples, left_out.unreadable)
    samples, table = scanned.samples, findings.balance(scanned.samples)
    size = f"{count(len(samples.table), 'sample')}, {count(len(table.cells), 'class', 'classes')}."
    facts = [size, *map(str, filter(None, [samples.tiling])), *samples.notes]
    found = [
        *findings.of_files(left_out),
        *findings.of_copies(samples, scanned.copies),
        *findings.of_groups(samples),
        *findings.of_split(samples),
        *findings.of_confounds(samples),
        *([] if samples.stored else of_colour(scanned, facts)),
    ]
    found.sort(key=lambda finding: get_args(Level).index(finding.level))
    report = Audit(samples.source, facts, table, found, out)
    report.write(None if samples.stored else _contact_sheet(scanned, found))
    return report


def _contact_sheet(scanned: Scan, found: Sequence[Finding]) -> bytes | None:
    ids, cells = scanned.samples.column("id"), []
    shown = [
        (finding, pair)
        for finding in found
        for pair in finding.pairs[:: -(-len(finding.pairs) // _PAIRS_EACH) or 1]
    ]
    for finding, pair in shown[:_MOST_PAIRS]:
        cell = PIL.Image.new("RGB", (2 * _SIDE_PX + _GAP_PX, _SIDE_PX + _BAR_PX), COLOURS[finding.level])
        for place, at in enumerate(pair):
            picture = PIL.Image.fromarray(resize(scanned.peek(at), _SIDE_PX, "bicubic"))
            cell.paste(picture, (place * (_SIDE_PX + _GAP_PX), 0))
        ImageDraw.Draw(cell).text((4, _SIDE_PX + 1), finding.check.replace("-", " "), "white", font_size=13)
        cells.append((cell, "\n".join(_short(printable(ids[at])) for at in pair)))
    key: dict[str, str] = {finding.level: COLOURS[finding.level] for finding, _ in shown}
    return sheet(cells, "The first name is the left picture's.", key=key) if cells else None


def _short(name: str) -> str:
    """The class is usually at its start, and what tells it from its neighbours at its end."""
    return name if len(name) <= 39 else f"{name[:18]}...{name[-18:]}"

"""`histozoo.embed`: one HDF5 file of features for each slide or set of patches."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from histozoo.api.errors import InputError
from histozoo.api.recipe import Recipe, parse
from histozoo.api.records import Device, Precision
from histozoo.api.tiling import Tiling, TissueRule
from histozoo.data.files import write_bytes
from histozoo.data.slides.kinds import Kind
from histozoo.engine import embeddings
from histozoo.harness import arguments
from histozoo.harness.extractor import Extractor
from histozoo.harness.inline import name_parts, several
from histozoo.harness.inputs import Input, find_inputs
from histozoo.harness.outcomes import Outcome, attempt_each
from histozoo.harness.registry import Plugins, load_plugins
from histozoo.harness.resolve import resolve
from histozoo.harness.stream import Stream
from histozoo.report.gallery import PREVIEWS

Embedded = Outcome


def embed(
    inputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    backbone: arguments.Parts,
    transform: arguments.Parts = "",
    plugin: Plugins = (),
    mpp: float | Literal["native"] | None = None,
    patch_px: int | None = None,
    stride_px: int | None = None,
    slide_mpp: float | None = None,
    tissue: TissueRule | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    out: str | os.PathLike[str] = "histozoo-features",
) -> list[Embedded]:
    """Finished inputs are skipped, and a stopped one goes on from where it was.

    An input that fails costs no other. If all do, it raises `InputError`.
    """
    arguments.check_hardware(precision, device)
    cutting = arguments.cutting(locals())
    tiling, out = Tiling().changed(**cutting), arguments.output_folder(out)
    parts, records = name_parts({"backbone": backbone, "transform": transform})
    if any(names[1:] for names in parts.values()):
        raise InputError(
            "embed takes one backbone and one transform. Join several as a+b, or run it for each."
        )
    backbone, transform = map("".join, parts.values())
    recipe = resolve(Recipe(backbone, transform), load_plugins([*several(plugin), *records]))
    least = Kind.SMALL if cutting else Kind.TILED
    found = find_inputs(arguments.paths(inputs), tiling, lambda _: least, out)
    extractor = Extractor(recipe.backbones, recipe.transforms, precision)
    extractor.start(device, precision)
    about = {"backbone": backbone, "transform": "+".join(step.name for step in parse(transform))}
    about["precision"] = "+".join(sorted({own.about.get("precision", "fp32") for own in extractor.sources}))
    with Stream() as stream:
        return attempt_each(partial(_embed, extractor, about, stream, out), found)


def _embed(extractor: Extractor, about: dict[str, str], stream: Stream, out: Path, given: Input) -> Outcome:
    identity, chain = [source.identity for source in extractor.sources], extractor.chain
    target = embeddings.find_target(out, given, [identity, given.settings()])
    if target.n_finished is not None:
        return Outcome(given.name, "already done", target.file, target.n_finished)
    extractor.warm(stream.pool)
    listing = given.list_patches(stream.readers.map)
    if listing.tiled:
        write_bytes(out / PREVIEWS / f"{target.file.stem}.jpg", listing.tiled.preview)
    if not listing.count:
        stale = f"{target.file} is from before the slide changed." * target.file.exists()
        return Outcome(given.name, "no tissue", note=stale)
    estimates = listing.tiled and stream.survey(chain, listing, range(listing.count))
    with embeddings.Unfinished(target) as rows:
        chunks = stream.chunks(
            given.name, listing, lambda _, own: extractor.prepare(own, estimates), rows.count
        )
        for numbers, patches in chunks:
            passed = np.array([chain.passes(each.estimates) for each in patches])
            rows.add(numbers, passed, extractor.run([each.first_view for each in patches], stream.pool))
        try:
            listing.refuse_if_ruined(kept := rows.numbers())
        except InputError:
            rows.discard()
            raise
        facts = about | listing.about | {"n_missing": listing.count - len(kept)}
        n_passed = rows.finish(listing.columns, facts, chain.targets)
    return Outcome(given.name, "done", target.file, len(kept), " ".join(listing.notes(kept, n_passed)))

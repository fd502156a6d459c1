"""`histozoo.embed`: one HDF5 file of features for each slide or set of patches."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, count, some
from histozoo.api.recipe import Recipe, parse
from histozoo.api.records import Device, Precision
from histozoo.api.tiling import Tiling, TissueRule
from histozoo.data.files import write_bytes
from histozoo.data.slides.kinds import Kind
from histozoo.engine import embeddings, hardware
from histozoo.engine.extract import Job, run_job
from histozoo.engine.runtime import Runner
from histozoo.engine.work import progress
from histozoo.engine.workers import Workers
from histozoo.harness import arguments
from histozoo.harness.chain import Chain
from histozoo.harness.features import Sources
from histozoo.harness.inline import name_parts, several
from histozoo.harness.inputs import Input, find_inputs, reason_for
from histozoo.harness.registry import Plugins, load_plugins
from histozoo.harness.resolve import resolve
from histozoo.harness.stream import chunks, survey
from histozoo.report.gallery import PREVIEWS

log = logging.getLogger("histozoo")


@dataclass(frozen=True)
class Embedded:
    """What became of one input."""

    input: str
    status: Literal["done", "already done", "no tissue", "failed"]
    file: Path | None = None
    n_patches: int = 0
    note: str = ""

    def __str__(self) -> str:
        saved = f", {count(self.n_patches, 'patch', 'patches')} in {self.file}" if self.file else ""
        stop = ":" if self.status == "failed" else "."
        return f"{self.input}: {self.status}{saved}{stop} {self.note}".rstrip()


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
    arguments.check_choices(precision=(precision, Precision), device=(device, Device))
    cutting = {
        "mpp": mpp,
        "patch_px": patch_px,
        "stride_px": stride_px,
        "slide_mpp": slide_mpp,
        "tissue": tissue,
    }
    tiling, out = Tiling().changed(**cutting), Path(out).expanduser()
    arguments.check_out(out)
    parts, records = name_parts({"backbone": backbone, "transform": transform})
    if any(names[1:] for names in parts.values()):
        raise InputError(
            "embed takes one backbone and one transform. Join several as a+b, or run it for each."
        )
    backbone, transform = map("".join, parts.values())
    recipe = resolve(Recipe(backbone, transform), load_plugins([*several(plugin), *records]))
    least = Kind.TILED if all(value is None for value in cutting.values()) else Kind.SMALL
    found = find_inputs(arguments.paths(inputs), tiling, lambda _: least, out)
    sources = Sources(device, precision).of(recipe, needs_features=True)
    about = {"backbone": backbone, "transform": "+".join(step.name for step in parse(transform))}
    about["precision"] = "+".join(sorted({source.about.get("precision", "fp32") for source in sources}))
    identity = [source.identity for source in sources]

    with (
        ThreadPoolExecutor(hardware.cores()) as pool,
        ThreadPoolExecutor(hardware.cores()) as readers,
        Workers() as workers,
    ):
        jobs = [source.job for source in sources if source.job]
        embedder = _Embedder(jobs, Chain(recipe.transforms), about, identity, out, pool, readers, workers)
        try:
            outcomes = [embedder.attempt(each) for each in found]
        finally:
            readers.shutdown(cancel_futures=True)
    if all(outcome.status == "failed" for outcome in outcomes):
        raise InputError(some((f"{each.input}: {each.note}" for each in outcomes), 20, "\n"))
    return outcomes


@dataclass
class _Embedder:
    jobs: list[Job]
    chain: Chain
    about: dict[str, str]
    identity: Any
    out: Path
    pool: Executor
    """Runs the networks."""
    readers: Executor
    workers: Workers
    _runners: list[Future[Runner]] | None = None

    def attempt(self, given: Input) -> Embedded:
        try:
            outcome = self._embed(given)
        except Exception as error:
            outcome = Embedded(given.name, "failed", note=reason_for(error, given))
        log.info("%s: %s.", given.name, outcome.status)
        return outcome

    def _embed(self, given: Input) -> Embedded:
        target = embeddings.find_target(self.out, given, [self.identity, given.settings()])
        if target.n_finished is not None:
            return Embedded(given.name, "already done", target.file, target.n_finished)
        # The graph compiles while the tissue is found.
        self._runners = self._runners or [self.pool.submit(job.open) for job in self.jobs]
        listing = given.list_patches(self.readers.map)
        if listing.tiled:
            write_bytes(self.out / PREVIEWS / f"{target.file.stem}.jpg", listing.tiled.preview)
        if not listing.count:
            stale = f"{target.file} is from before the slide changed." * target.file.exists()
            return Embedded(given.name, "no tissue", note=stale)
        passed = np.zeros(listing.count, bool)
        estimates = listing.tiled and survey(self.chain, listing.read, range(listing.count), self.readers)

        def transformed(at: int, image: Image) -> Image:
            own = estimates or self.chain.estimate(image)
            passed[at] = self.chain.passes(own)
            return self.chain.one(image, 0, None, own) if own else image

        with embeddings.Unfinished(target) as rows, progress(given.name, listing.count, "patches") as bar:
            bar.update(rows.count)
            for start, images in chunks(listing, transformed, self.readers, self.workers, rows.count):
                if sound := [at for at, image in enumerate(images) if image is not None]:
                    features = self._features([image for image in images if image is not None])
                    rows.add(start + np.array(sound), passed[start:][sound], features)
                bar.update(len(images))
            try:
                listing.refuse_if_ruined(kept := rows.numbers())
            except InputError:
                rows.discard()
                raise
            about = self.about | listing.about | {"n_missing": listing.count - len(kept)}
            n_passed = rows.finish(listing.columns, about, self.chain.targets)
        return Embedded(given.name, "done", target.file, len(kept), " ".join(listing.notes(kept, n_passed)))

    def _features(self, images: list[Image]) -> Array:
        views, pairs = [[image] for image in images], zip(self.jobs, self._runners or (), strict=True)
        features = np.hstack([run_job(job, runner.result(), views, self.pool)[:, 0] for job, runner in pairs])
        if not np.isfinite(features).all():
            raise InputError(f"{self.about['backbone']} gave NaN or infinity")
        return features

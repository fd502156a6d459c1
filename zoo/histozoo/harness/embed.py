"""`histozoo.embed`: one HDF5 file of features for each slide or set of patches."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, Literal

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, count, describe, some
from histozoo.api.recipe import Recipe, parse
from histozoo.api.records import Device, Precision
from histozoo.api.tiling import Tiling, TissueRule
from histozoo.data.files import is_disk_full, write_bytes
from histozoo.data.slides.kinds import Kind
from histozoo.data.slides.planes import MOST_DAMAGE
from histozoo.engine import embeddings, hardware
from histozoo.engine.extract import Job, run_job
from histozoo.engine.runtime import Runner
from histozoo.engine.work import progress
from histozoo.engine.workers import Workers
from histozoo.harness import arguments
from histozoo.harness.chain import SURVEYED_PATCHES, Chain, spaced
from histozoo.harness.features import Sources
from histozoo.harness.inputs import Input, Listing, find_inputs, or_none
from histozoo.harness.registry import Plugins, load_plugins
from histozoo.harness.resolve import resolve
from histozoo.report.gallery import PREVIEWS

log = logging.getLogger("histozoo")
_CHUNK_PIXELS = 48 * 224**2  # for each core
_CHUNKS_AHEAD = 2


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
    backbone: str,
    transform: str = "",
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
    if not (isinstance(backbone, str | os.PathLike) and isinstance(transform, str)):
        raise InputError(
            "embed takes one backbone and one transform. Join several as a+b, or run it for each."
        )
    recipe = resolve(Recipe(os.fspath(backbone), transform), load_plugins(plugin))
    least = Kind.TILED if all(value is None for value in cutting.values()) else Kind.SMALL
    found = find_inputs(arguments.texts(inputs), tiling, least, out)
    sources = Sources(device, precision).of(recipe, needs_features=True)
    about = {"backbone": os.fspath(backbone), "transform": "+".join(step.name for step in parse(transform))}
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
            if is_disk_full(error):
                raise  # no later input would fare better
            log.debug("%s failed.", given.name, exc_info=True)
            reason = describe(error).removeprefix(f"{given.path}: ").rstrip(".")
            outcome = Embedded(given.name, "failed", note=f"{reason}.")
        log.info("%s: %s.", given.name, outcome.status)
        return outcome

    def _embed(self, given: Input) -> Embedded:
        target = embeddings.find_target(self.out, given, [self.identity, given.settings()])
        if target.n_finished is not None:
            return Embedded(given.name, "already done", target.file, target.n_finished)
        # The graph compiles while the tissue is found.
        self._runners = self._runners or [self.pool.submit(job.open) for job in self.jobs]
        listing, notes = given.list_patches(self.readers.map), []
        if listing.preview:
            write_bytes(self.out / PREVIEWS / f"{target.file.stem}.jpg", listing.preview)
        if not listing.count:
            stale = f"{target.file} is from before the slide changed." * target.file.exists()
            return Embedded(given.name, "no tissue", note=stale)
        estimates, passed = None, np.zeros(listing.count, bool)
        if self.chain.adapting and listing.preview:
            some_patches = self.readers.map(
                lambda at: or_none(listing.read, at), spaced(listing.count, SURVEYED_PATCHES)
            )
            estimates = self.chain.survey(
                [each for each in some_patches if each is not None] or [listing.read(0)]
            )

        def transformed(at: int, image: Image) -> Image:
            own = estimates or self.chain.estimate(image)
            passed[at] = self.chain.passes(own)
            return self.chain.one(image, 0, None, own) if own else image

        def read(rows: range) -> list[Image | None]:
            images = self.workers.run([partial(or_none, call, listing.reader(at)) for at in rows])
            return [
                None if each is None else transformed(at, each) for at, each in zip(rows, images, strict=True)
            ]

        with embeddings.Unfinished(target) as rows, progress(given.name, listing.count, "patches") as bar:
            self.workers.expect(listing.count - rows.count)
            bar.update(rows.count)
            for start, images in self._chunks(read, rows.count, listing):
                if sound := [at for at, image in enumerate(images) if image is not None]:
                    features = self._features([image for image in images if image is not None])
                    rows.add(start + np.array(sound), passed[start:][sound], features)
                bar.update(len(images))
            lost = np.setdiff1d(np.arange(listing.count), rows.numbers())
            if len(lost) > MOST_DAMAGE * listing.count:
                rows.discard()
                raise InputError("most of it cannot be decoded")
            about = self.about | listing.about | {"n_missing": len(lost)}
            n_passed = rows.finish(listing.columns, about, self.chain.targets)
        if len(lost):
            notes.append(
                f"Left out {len(lost):,} that cannot be decoded: {some(map(listing.name, lost), 3)}."
            )
        if n_passed:
            notes.append(f"{n_passed:,} had too little stain to normalise.")
        return Embedded(given.name, "done", target.file, listing.count - len(lost), " ".join(notes))

    def _chunks(
        self, read: Callable[[range], list[Image | None]], start: int, listing: Listing
    ) -> Iterator[tuple[int, list[Image | None]]]:
        """Later chunks are decoded while the networks run on this one."""
        share = int(np.clip(_CHUNK_PIXELS // listing.patch_pixels // 2 * 2, 2, 48))
        shares = (
            range(first, min(first + share, listing.count)) for first in range(start, listing.count, share)
        )
        ahead: deque[Future[list[Image | None]]] = deque()
        while start < listing.count:
            while len(ahead) < _CHUNKS_AHEAD * hardware.cores() and (rows := next(shares, None)):
                ahead.append(self.readers.submit(read, rows))
            images = [
                image for _ in range(min(len(ahead), hardware.cores())) for image in ahead.popleft().result()
            ]
            yield start, images
            start += len(images)

    def _features(self, images: list[Image]) -> Array:
        views, pairs = [[image] for image in images], zip(self.jobs, self._runners or (), strict=True)
        features = np.hstack([run_job(job, runner.result(), views, self.pool)[:, 0] for job, runner in pairs])
        if not np.isfinite(features).all():
            raise InputError(f"{self.about['backbone']} gave NaN or infinity")
        return features

"""Compute the features that the cache lacks, decoding each image once for all backbones."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError
from histozoo.engine import hardware
from histozoo.engine.runtime import Runner
from histozoo.engine.store import Store
from histozoo.engine.work import GPU_BATCH, ahead, progress, spread
from histozoo.engine.workers import Workers

if TYPE_CHECKING:
    from histozoo.engine.scan import Scan

_CHUNK_BYTES = 128 << 20
_CHUNK_SECONDS = 0.75
Viewed = tuple[dict[int, list[Image]], float]
"""The views of each sample, and the seconds that one sample's took."""


class Views(Protocol):
    """Transforms, as they apply to the scanned samples."""

    @property
    def keys(self) -> list[bytes]:
        """Equal for samples that are sure to give equal views."""

    def __call__(self, at: int, image: Image) -> list[Image]: ...


@dataclass(eq=False)
class Job:
    """One backbone behind one chain of transforms. Its store holds (views, width) an image."""

    name: str
    store: Store
    views: Views | None
    open: Callable[[], Runner]
    error: Exception | None = None
    computed: int = 0
    _shape: tuple[int, ...] | None = None

    def keys(self, scan: Scan) -> list[bytes]:
        return self.views.keys if self.views else scan.digests.tolist()


def missing(job: Job, keys: Sequence[bytes]) -> set[int]:
    """Of each key that its store lacks, the first sample."""
    firsts = {key: at for at, key in reversed(list(enumerate(keys)))}
    return {at for key, at in firsts.items() if key not in job.store}


def extract(jobs: Sequence[Job], scan: Scan, span: range | None = None) -> None:
    """For all samples, or those in `span`. A job that fails keeps its `error`, and the others go on."""
    keys = {job: job.keys(scan) for job in jobs}
    wanted = {job: {at for at in missing(job, keys[job]) if span is None or at in span} for job in jobs}
    todo = sorted(set().union(*wanted.values()))
    runners: dict[Job, Runner] = {}
    writes: dict[Job, Future[None]] = {}
    with (
        ThreadPoolExecutor(hardware.cores()) as pool,
        ThreadPoolExecutor(1) as writer,
        Workers() as workers,
        progress("Features", len(todo), "images") as bar,
    ):
        workers.expect(len(todo) - len(scan.kept))
        decoded = (
            dict(zip(chunk, workers.map(pool, list(map(scan.reader, chunk))), strict=True))
            for chunk in _chunks(todo, scan.decoded_bytes)
        )
        decoded = ahead(decoded) if hardware.feeds_a_gpu() else decoded
        try:
            for images, decoding in _waits(decoded):
                transformed: dict[Views | None, Viewed] = {}
                for job in jobs:
                    if job.error or not (mine := [at for at in images if at in wanted[job]]):
                        continue
                    try:
                        if job.views not in transformed:
                            transformed[job.views] = _views(pool, job.views, images)
                        views, transforming = transformed[job.views]
                        began = time.perf_counter()
                        if job not in runners:
                            runners[job] = job.open()
                        features = run_job(job, runners[job], [views[at] for at in mine], pool)
                        seconds = (time.perf_counter() - began) / len(mine), decoding + transforming
                        if not (finite := np.isfinite(features).all(axis=(1, 2))).all():
                            name = scan.names[mine[finite.argmin()]]
                            raise InputError(f"{job.name} gave NaN or infinity for {name}.")
                    except Exception as error:
                        job.error = error
                        continue
                    if job in writes:
                        writes.pop(job).result()
                    own_keys = [keys[job][at] for at in mine]
                    writes[job] = writer.submit(job.store.add, own_keys, features, seconds)
                    job.computed += len(mine)
                bar.update(len(images))
                if all(job.error or job.computed == len(wanted[job]) for job in jobs):
                    break
            for write in writes.values():
                write.result()
        finally:
            pool.shutdown(cancel_futures=True)
            decoded.close()
            writer.shutdown()
            scan.kept.clear()
            for job in jobs:
                job.store.flush()


def _chunks(todo: list[int], decoded_bytes: Array) -> Iterator[list[int]]:
    """Cores wait for each other at a chunk's end, and a kill loses one, so chunks grow to about a second."""
    start, length = 0, 8 * hardware.cores()
    while start < len(todo):
        chunk = todo[start : start + length]
        chunk = chunk[: np.searchsorted(decoded_bytes[chunk].cumsum(), _CHUNK_BYTES) + 1]
        if GPU_BATCH < len(chunk) < len(todo) - start:  # only the last batch need be padded
            chunk = chunk[: len(chunk) // GPU_BATCH * GPU_BATCH]
        began = time.perf_counter()
        yield chunk
        start += len(chunk)
        length = len(chunk) * (2 if time.perf_counter() - began < _CHUNK_SECONDS else 1)


def _waits(chunks: Iterator[dict[int, Image]]) -> Iterator[tuple[dict[int, Image], float]]:
    """With the seconds that were spent waiting, for each image."""
    began = time.perf_counter()
    for chunk in chunks:
        yield chunk, (time.perf_counter() - began) / len(chunk)
        began = time.perf_counter()


def _views(pool: Executor, views: Views | None, images: dict[int, Image]) -> Viewed:
    if not views:
        return {at: [image] for at, image in images.items()}, 0.0
    began = time.perf_counter()
    with threadpool_limits(1, "blas"):  # each core has its own images already
        made = dict(zip(images, spread(pool, lambda at: views(at, images[at]), list(images)), strict=True))
    return made, (time.perf_counter() - began) / len(images)


def run_job(job: Job, runner: Runner, views: list[list[Image]], pool: Executor) -> Array:
    if len({len(each) for each in views}) > 1:
        raise InputError(
            f"The transforms before {job.name} must make as many views of one image as of another."
        )
    features = runner([view for each in views for view in each], pool)
    features = features.astype(np.float32, copy=False).reshape(len(views), len(views[0]), -1)
    job._shape = job._shape or features.shape[1:]
    if features.shape[1:] != job._shape:
        raise InputError(f"{job.name} must give every image the same number of views and features.")
    return features

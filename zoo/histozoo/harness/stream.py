"""One input's patches, decoded ahead of the networks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import batched, islice
from operator import call
from typing import Self

import numpy as np

from histozoo.api.contracts import Array, Image
from histozoo.engine import hardware
from histozoo.engine.work import progress
from histozoo.engine.workers import Workers
from histozoo.harness.chain import SURVEYED_PATCHES, Chain, Estimates, spaced
from histozoo.harness.inputs import Listing, or_none

_CHUNK_PIXELS = 48 * 224**2  # for each core
_CHUNKS_AHEAD = 2


class Stream:
    def __init__(self) -> None:
        self.readers, self._workers = ThreadPoolExecutor(hardware.cores()), Workers()
        self.pool = ThreadPoolExecutor(hardware.cores())
        """Runs the networks."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.pool, self._workers:
            self.readers.shutdown(cancel_futures=True)

    def chunks[T](
        self, name: str, listing: Listing, prepare: Callable[[int, Image], T], start: int = 0
    ) -> Iterator[tuple[Array, list[T]]]:
        """Patches with their numbers, but for those that cannot be decoded."""

        def read(rows: Sequence[int]) -> dict[int, T]:
            images = self._workers.run([partial(or_none, call, listing.reader(at)) for at in rows])
            return {at: prepare(at, own) for at, own in zip(rows, images, strict=True) if own is not None}

        self._workers.expect(listing.count - start)
        size, cores = int(np.clip(_CHUNK_PIXELS // listing.patch_pixels // 2 * 2, 2, 48)), hardware.cores()
        shares = batched(range(start, listing.count), size, strict=False)
        ahead = deque[Future[dict[int, T]]]()
        with progress(name, listing.count, "patches") as bar:
            bar.update(start)
            for first in range(start, listing.count, size * cores):
                due = islice(shares, _CHUNKS_AHEAD * cores - len(ahead))
                ahead.extend(self.readers.submit(read, rows) for rows in due)
                parts = [ahead.popleft().result() for _ in range(min(len(ahead), cores))]
                if found := {at: own for part in parts for at, own in part.items()}:
                    yield np.array(list(found)), list(found.values())
                bar.update(min(size * cores, listing.count - first))

    def survey(self, chain: Chain, listing: Listing, rows: Sequence[int]) -> Estimates | None:
        """Of the slide that these patches are from. None where there is nothing to estimate."""
        if not chain.adapting:
            return None
        found = self.readers.map(
            lambda at: or_none(listing.read, rows[at]), spaced(len(rows), SURVEYED_PATCHES)
        )
        return chain.survey(sound) if (sound := [each for each in found if each is not None]) else None

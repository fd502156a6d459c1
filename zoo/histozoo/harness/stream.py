"""One input's patches, decoded ahead of the networks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from operator import call

import numpy as np

from histozoo.api.contracts import Image
from histozoo.engine import hardware
from histozoo.engine.workers import Workers
from histozoo.harness.chain import SURVEYED_PATCHES, Chain, Estimates, spaced
from histozoo.harness.inputs import Listing, or_none

_CHUNK_PIXELS = 48 * 224**2  # for each core
_CHUNKS_AHEAD = 2


def chunks[T](
    listing: Listing, prepare: Callable[[int, Image], T], readers: Executor, workers: Workers, start: int = 0
) -> Iterator[tuple[int, list[T | None]]]:
    """Each with the number of its first patch. None stands for a patch that cannot be decoded."""

    def read(rows: range) -> list[T | None]:
        images = workers.run([partial(or_none, call, listing.reader(at)) for at in rows])
        return [None if each is None else prepare(at, each) for at, each in zip(rows, images, strict=True)]

    workers.expect(listing.count - start)
    share = int(np.clip(_CHUNK_PIXELS // listing.patch_pixels // 2 * 2, 2, 48))
    shares = (range(first, min(first + share, listing.count)) for first in range(start, listing.count, share))
    ahead: deque[Future[list[T | None]]] = deque()
    while start < listing.count:
        while len(ahead) < _CHUNKS_AHEAD * hardware.cores() and (rows := next(shares, None)):
            ahead.append(readers.submit(read, rows))
        found = [each for _ in range(min(len(ahead), hardware.cores())) for each in ahead.popleft().result()]
        yield start, found
        start += len(found)


def survey(
    chain: Chain, read: Callable[[int], Image], rows: Sequence[int], readers: Executor
) -> Estimates | None:
    """Of the slide that these patches are from. None where there is nothing to estimate."""
    if not chain.adapting:
        return None
    found = readers.map(lambda at: or_none(read, rows[at]), spaced(len(rows), SURVEYED_PATCHES))
    return chain.survey(sound) if (sound := [each for each in found if each is not None]) else None

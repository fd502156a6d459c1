"""One level of a slide as a grid of blocks. A block is decoded once, however many patches overlap it."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import PIL.Image
from cachetools import LRUCache, cached

from histozoo.api.contracts import Image
from histozoo.api.errors import describe

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
MOST_DAMAGE = 0.5
"""The share of a slide's patches that may be unreadable before the slide itself is."""
_KEPT_BYTES = 256 << 20  # for all slides together: room for the largest flat image


class Damaged(Exception):
    """Part of a slide cannot be decoded. The rest may be sound."""


@dataclass(frozen=True)
class Plane:
    key: Hashable
    downsample: float
    block_px: tuple[int, int]
    decode: Callable[[int, int], Image | None]
    """From a block's column and row. None where nothing was scanned. It may be cut short at the edge."""
    decode_small: Callable[[int, int, int], Image | None] | None = None
    """The same, and 2, 4 or 8 times smaller, where the codec can do that for less."""

    def divides(self, factor: int) -> bool:
        return self.block_px[0] % factor == self.block_px[1] % factor == 0

    def shrunk(self, factor: int) -> Plane:
        """As if the slide had that level too. The factor must divide it."""

        def decode(column: int, row: int) -> Image | None:
            if self.decode_small and factor in (2, 4, 8):
                return self.decode_small(column, row, factor)
            block = self.decode(column, row)
            return None if block is None else np.asarray(PIL.Image.fromarray(block).reduce(factor))

        block_px = self.block_px[0] // factor, self.block_px[1] // factor
        return self if factor == 1 else Plane((self.key, factor), self.downsample * factor, block_px, decode)

    def region(
        self, x: int, y: int, size: tuple[int, int], blank: Colour, damaged: Colour | None = None
    ) -> Image:
        """In this level's own pixels. A block that will not decode takes the colour `damaged`, if given."""
        (width, height), (across, down) = size, self.block_px
        image = np.empty((height, width, 3), np.uint8)
        image[0] = blank
        image[1:] = image[0]  # many times as fast as spreading three bytes
        columns = range(x // across, (x + width - 1) // across + 1)
        for row, column in product(range(y // down, (y + height - 1) // down + 1), columns):
            try:
                block = _block(self, column, row)
            except Exception as error:  # each codec has types of its own
                if isinstance(error, OSError) and error.errno:
                    raise  # the disk's fault, not the slide's
                if not damaged:
                    raise Damaged(describe(error)) from None
                block = np.full((down, across, 3), damaged, np.uint8)
            if block is not None:
                left, top = column * across - x, row * down - y
                part = block[max(-top, 0) : height - top, max(-left, 0) : width - left]
                image[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
        return image


def flat_plane(key: Hashable, read: Callable[[], Image]) -> Plane:
    """A whole picture as one block. Decoding it for its size leaves it in the cache."""
    plane = Plane(key, 1, (0, 0), lambda column, row: None if column or row else read())
    height, width = np.shape(_block(plane, 0, 0))[:2]  # type: ignore[arg-type]
    return replace(plane, block_px=(width, height))


@cached(
    LRUCache(_KEPT_BYTES, getsizeof=lambda block: 1000 + getattr(block, "nbytes", 0)),
    key=lambda plane, column, row: (plane.key, column, row),
    condition=threading.Condition(),  # a second thread waits for the first one's block
)
def _block(plane: Plane, column: int, row: int) -> Image | None:
    return plane.decode(column, row)

"""One level of a slide as a grid of blocks. A block is decoded once, however many patches overlap it."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import product

import numpy as np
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

    def region(self, x: int, y: int, size: tuple[int, int], blank: Colour, lenient: bool = False) -> Image:
        """In this level's own pixels. If `lenient`, a damaged block is left blank."""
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
                if not lenient:
                    raise Damaged(describe(error)) from None
                continue
            if block is not None:
                left, top = column * across - x, row * down - y
                part = block[max(-top, 0) : height - top, max(-left, 0) : width - left]
                image[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
        return image


@cached(
    LRUCache(_KEPT_BYTES, getsizeof=lambda block: 1000 + getattr(block, "nbytes", 0)),
    key=lambda plane, column, row: (plane.key, column, row),
    condition=threading.Condition(),  # a second thread waits for the first one's block
)
def _block(plane: Plane, column: int, row: int) -> Image | None:
    return plane.decode(column, row)

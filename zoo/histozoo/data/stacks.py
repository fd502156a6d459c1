"""Pictures that are rows of an HDF5 dataset. `patches.h5/x/12` is row 12 of the dataset `x`."""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from cachetools import LRUCache

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, describe, some
from histozoo.data.images import MAX_PIXELS, read_image, to_rgb

NO_FILE = "no such file"
_SUFFIXES = (".h5", ".hdf5", ".hdf")
_ROW = re.compile(r"(.+?\.(?:h5|hdf5?))[/\\](.+)[/\\]([0-9]+)", re.IGNORECASE)
_MOST_OPEN = 64
_KEPT_BYTES, _BLOCK_BYTES = 512 << 20, 1 << 20


class Place(NamedTuple):
    file: str
    dataset: str
    row: int


def place_of(path: str) -> Place | None:
    match = _ROW.fullmatch(path) if path[-1:].isdigit() else None
    return Place(match[1], match[2].replace("\\", "/"), int(match[3])) if match else None


class Stacks:
    """Reads rows from any thread. The files stay open for as long as it lives."""

    def __init__(self) -> None:
        self._open = lru_cache(_MOST_OPEN)(_open)
        self._blocks = LRUCache[Place, Array](_KEPT_BYTES, getsizeof=lambda block: block.nbytes)
        self._recent = deque[Place](maxlen=64)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_process, ()

    def reader(self, path: str) -> Callable[[], Image]:
        """Of a row or of an image file. It can go to another process."""
        return partial(self.read, place) if (place := place_of(path)) else partial(read_image, path)

    def read(self, place: Place) -> Image:
        try:
            stack = self._open(place.file, place.dataset)
            pixels = np.array(stack[place.row] if isinstance(stack, np.ndarray) else self._row(stack, place))
        except (InputError, OSError, IndexError) as error:
            raise InputError(f"{os.path.join(*map(str, place))}: {describe(error)}") from None
        if pixels.shape[2:] == (3,):
            return pixels
        return to_rgb(PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))

    def _row(self, stack: Any, place: Place) -> Array:
        """Rows in sequence are read a block of whole chunks at a time, so that each chunk is decoded once."""
        chunk_rows = (stack.chunks or (1,))[0]
        chunk_bytes = chunk_rows * (stack.size // len(stack))
        rows = chunk_rows * max(_BLOCK_BYTES // chunk_bytes, 1)
        first = place._replace(row=place.row - place.row % rows)
        with self._lock:
            follows = place._replace(row=place.row - 1) in self._recent
            self._recent.append(place)
            if (block := self._blocks.get(first)) is None:
                if not follows or chunk_bytes > _KEPT_BYTES:
                    return stack[place.row]
                block = self._blocks[first] = stack[first.row : first.row + rows]
        return block[place.row - first.row]


@cache
def _of_process() -> Stacks:
    return Stacks()


def find_faults(paths: Iterable[str]) -> list[str]:
    """For each path, why it is neither a file nor a row of pictures. Empty if it is one."""
    sizes: dict[tuple[str, str], int | str] = {}

    def fault(path: str) -> str:
        if not (place := place_of(path)) or (place[:2] not in sizes and os.path.isdir(place.file)):
            if not os.path.isfile(path):
                return NO_FILE
            is_stack = path.lower().endswith(_SUFFIXES)
            return "an HDF5 file. Name a dataset and a row, as in patches.h5/x/0" if is_stack else ""
        if (size := sizes.get(place[:2])) is None:
            try:
                size = len(_open(place.file, place.dataset))
            except InputError as error:
                size = str(error)
            sizes[place[:2]] = size
        if isinstance(size, str):
            return size
        return "" if place.row < size else f"the dataset has {size:,} rows, which count from 0"

    return list(map(fault, paths))


def _open(path: str, name: str) -> Any:
    """Mapped into memory if it lies in one piece: h5py lets one thread read at a time."""
    import h5py

    try:
        file = h5py.File(path, "r")
        stack = file.get(name)
    except FileNotFoundError:
        raise InputError(NO_FILE) from None
    except OSError as error:
        raise InputError(f"the file is damaged, in use or not HDF5 ({describe(error)})") from None
    if not isinstance(stack, h5py.Dataset):
        raise InputError(f"the file has no dataset {name!r}. It holds: {some(file)}")
    if stack.dtype != np.uint8 or stack.ndim < 3 or stack.shape[3:] not in [(), (1,), (3,), (4,)]:
        raise InputError(
            f"the dataset is {stack.dtype} of shape {stack.shape}. Save it as uint8 (rows, height, width, 3)"
        )
    if not 0 < stack.shape[1] * stack.shape[2] <= MAX_PIXELS:
        raise InputError(f"its pictures are empty, or over the limit of {MAX_PIXELS:,} pixels")
    if not stack.id.get_storage_size() or (offset := stack.id.get_offset()) is None:
        return stack
    return np.memmap(stack.file.filename, np.uint8, "r", offset, stack.shape)

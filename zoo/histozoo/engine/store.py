"""Rows of numbers under 16-byte keys, kept in shards that are written whole or not at all."""

import os
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.data.files import atomic, digest, write_json
from histozoo.engine import cache

FORMAT = 1
_SHARD_BYTES = 64 << 20
_MOST_HELD_BYTES = 256 << 20


@dataclass(frozen=True)
class Mapped:
    """Like an array, for `[rows, view]`. A shard is mapped only while it is read, so it holds no memory."""

    shards: list[Callable[[], Array]]
    places: Array
    """(2, rows): the shard of each, and its row there."""
    shape: tuple[int, ...]
    dtype: Any

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: tuple[Array, int]) -> Array:
        (shards, rows), view = self.places[:, key[0]], key[1]
        found, order = np.empty((len(rows), *self.shape[2:]), self.dtype), shards.argsort(kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(rows) else ():
            found[own] = self.shards[shards[own[0]]]()[rows[own], view]
        return found


@dataclass(frozen=True)
class Stored:
    values: Any
    """An array, or `Mapped`."""
    seconds: Array
    """(rows, 2): what each cost when it was computed, in work of its own and in work that others share."""
    hardware: list[str]
    """Where that was."""


class Store:
    def __init__(self, identity: Any, name: str, hardware: str) -> None:
        self._folder = cache.use("features", digest([FORMAT, identity]))
        self._name, self._hardware = name, hardware
        self._pending: list[tuple[bytes, Array, tuple[float, float]]] = []
        self._opened = self._flushed = time.monotonic()

    @cached_property
    def _places(self) -> dict[bytes, tuple[str, int]]:
        places: dict[bytes, tuple[str, int]] = {}
        for shard in sorted(self._folder.glob("[!.]*.npz")):
            with suppress(_Damaged):  # its rows are computed again
                _index(places, shard.name, _load(shard, "keys")[0].tolist())
        return places

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def add(self, keys: Sequence[bytes], values: Iterable[Array], seconds_each: tuple[float, float]) -> None:
        """Writes a shard each second, or in a long job each twentieth of its time so far, up to a minute."""
        self._pending += [(key, value, seconds_each) for key, value in zip(keys, values, strict=True)]
        now = time.monotonic()
        due = now - self._flushed > min(max(1, (now - self._opened) / 20), 60)
        if due or len(self._pending) * self._pending[0][1].nbytes > _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        keys, values, seconds = zip(*self._pending, strict=True)
        self._pending = []
        cache.make(self._folder)
        if not (self._folder / cache.ABOUT).exists():
            write_json(self._folder / cache.ABOUT, {"format": FORMAT, "name": self._name})
        name = f"{os.urandom(8).hex()}.npz"
        with atomic(self._folder / name) as file:
            rows = np.stack(values)
            np.savez(file, keys=np.array(keys, "V16"), values=rows, seconds=seconds, hardware=self._hardware)
        _index(self._places, name, keys)
        self._flushed = time.monotonic()

    def read(self, keys: Sequence[bytes], may_map: bool = False) -> Stored:
        """Every shard is read whole, also one to be mapped, so that its checksum is checked."""
        wanted: dict[str, list[tuple[int, int]]] = {}
        for position, key in enumerate(keys):
            shard, row = self._places[key]
            wanted.setdefault(shard, []).append((position, row))
        values, seconds, hardware = np.empty(0), np.empty((len(keys), 2)), set()
        maps, places = [], np.empty((2, len(keys)), int)
        for at, (shard, pairs) in enumerate(wanted.items()):
            positions, rows = np.transpose(pairs)
            block, costs, machine = _load(self._folder / shard, "values", "seconds", "hardware")
            seconds[positions] = costs[rows]
            hardware.add(str(machine))
            shape = (len(keys), *block.shape[1:])
            if may_map and len(keys) * block[0].nbytes > _MOST_HELD_BYTES:
                maps.append(_mapper(self._folder / shard, block))
                places[0, positions], places[1, positions] = at, rows
                continue
            values = values if at else np.empty(shape, block.dtype)
            values[positions] = block[rows]
        if maps:
            return Stored(Mapped(maps, places, shape, block.dtype), seconds, sorted(hardware))
        return Stored(values, seconds, sorted(hardware))


class _Damaged(InputError):
    pass


def _load(shard: Path, *names: str) -> list[Array]:
    """`np.load` would miss the checksum where a damaged header promises fewer values than there are."""
    arrays = []
    with shard.open("rb") as file:
        try:
            for name in names:
                with ZipFile(file).open(f"{name}.npy") as member:
                    arrays.append(np.lib.format.read_array(member))
                    member.read()
        except MemoryError:
            raise
        except Exception:  # a damaged archive can fail in any way
            with suppress(OSError):
                shard.unlink()
            raise _Damaged(f"{shard} is damaged. Run again, to compute what it held.") from None
    return arrays


def _mapper(shard: Path, values: Array) -> Callable[[], Array]:
    """`savez` does not compress, so the values lie in one piece, at the end of their member."""
    with ZipFile(shard) as archive, shard.open("rb") as file:
        member = archive.getinfo("values.npy")
        file.seek(member.header_offset + 26)  # where a ZIP header has the lengths of its last two fields
        end = sum(struct.unpack("<HH", file.read(4))) + file.tell() + member.file_size
    order = "F" if np.isfortran(values) else "C"
    layout: tuple[Any, ...] = values.dtype, "r", end - values.nbytes, values.shape, order
    return lambda: np.memmap(shard, *layout)


def _index(places: dict[bytes, tuple[str, int]], shard: str, keys: Iterable[bytes]) -> None:
    for row, key in enumerate(keys):
        places.setdefault(key, (shard, row))

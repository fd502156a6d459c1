"""Rows of numbers under 16-byte keys, kept in shards that are written whole or not at all."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zipfile import BadZipFile

import numpy as np

from histozoo.api.contracts import Array
from histozoo.data.files import atomic, digest, write_json
from histozoo.engine import cache

FORMAT = 1
_SHARD_BYTES = 64 << 20


@dataclass(frozen=True)
class Stored:
    values: Array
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
            try:
                with np.load(shard) as arrays:
                    _index(places, shard.name, arrays["keys"].tolist())
            except (BadZipFile, EOFError, ValueError, KeyError):
                shard.unlink(missing_ok=True)  # cut short by something else: compute it again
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
        if not (self._folder / cache.ABOUT).exists():
            write_json(self._folder / cache.ABOUT, {"format": FORMAT, "name": self._name})
        name = f"{os.urandom(8).hex()}.npz"
        with atomic(self._folder / name) as file:
            rows = np.stack(values)
            np.savez(file, keys=np.array(keys, "V16"), values=rows, seconds=seconds, hardware=self._hardware)
        _index(self._places, name, keys)
        self._flushed = time.monotonic()

    def read(self, keys: Sequence[bytes]) -> Stored:
        wanted: dict[str, list[tuple[int, int]]] = {}
        for position, key in enumerate(keys):
            shard, row = self._places[key]
            wanted.setdefault(shard, []).append((position, row))
        values, seconds, hardware = np.empty(0), np.empty((len(keys), 2)), set()
        for shard, pairs in wanted.items():
            positions, rows = np.transpose(pairs)
            try:
                with np.load(self._folder / shard) as arrays:
                    block = arrays["values"][rows]
                    seconds[positions] = arrays["seconds"][rows]
                    hardware.add(str(arrays["hardware"]))
            except BadZipFile:
                (self._folder / shard).unlink(missing_ok=True)
                raise OSError(f"{self._folder / shard} was damaged and is now removed. Run again.") from None
            if not values.size:
                values = np.empty((len(keys), *block.shape[1:]), block.dtype)
            values[positions] = block
        return Stored(values, seconds, sorted(hardware))


def _index(places: dict[bytes, tuple[str, int]], shard: str, keys: Iterable[bytes]) -> None:
    for row, key in enumerate(keys):
        places.setdefault(key, (shard, row))

"""The HDF5 files that `embed` writes. Until one is whole, its rows grow in a hidden file beside it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from filelock import FileLock, Timeout

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.data.files import atomic, digest, printable
from histozoo.data.stored.files import FORMAT
from histozoo.harness.inputs import Input

_COPIED_BYTES = 32 << 20
_SETTINGS = ("backbone", "transform", "precision", "mpp", "patch_size", "stride_px")
_HEADER_BYTES = 8  # the width of a row


@dataclass(frozen=True)
class Target:
    file: Path
    source: Input
    settings: str
    n_finished: int | None = None


def find_target(out: Path, source: Input, settings: Any) -> Target:
    """A file is replaced only if its own slide has changed. Another of that name gets a longer one."""
    key, place, stamp = digest(settings), digest(source.path), source.stamp
    files = [out / f"{stem}.h5" for stem in source.stems()]
    for file in filter(Path.exists, files):
        about, n_rows = _read(file)
        is_same = about["stamp"] == stamp or about["content"] == source.content
        if not (is_same or about["place"] == place):
            continue
        if about["settings"] == key:
            return Target(file, source, key, n_rows if is_same else None)
        then = ", ".join(f"{name} {about[name]}" for name in _SETTINGS if about.get(name))
        raise InputError(
            f"{file} holds its features under other settings ({then}). Delete it, or choose another --out"
        )
    if not (free := [file for file in files[source.depth :] if not file.exists()]):
        raise InputError(f"{files[-1]} holds another slide's features. Choose another --out")
    return Target(free[0], source, key)


def _read(file: Path) -> tuple[dict[str, Any], int]:
    try:
        with h5py.File(file, locking=False) as stored:
            about, n_rows = dict(stored.attrs), len(stored["features"])
        if about["histozoo_format"] > FORMAT:
            raise InputError(f"{file} is from a later histozoo. Upgrade, or choose another --out")
    except OSError, KeyError:
        raise InputError(f"{file} is damaged, or not histozoo's. Move it, or choose another --out") from None
    return about, n_rows


class Unfinished:
    """Rows of a patch's number, a flag and its features. A kill can only cut the last row short."""

    def __init__(self, target: Target) -> None:
        self._target, self._content = target, target.source.content
        name = f".{target.file.stem}.{digest([FORMAT, target.settings, self._content])[:12]}.part"
        self._path = target.file.with_name(name)
        self._lock = FileLock(f"{self._path}.lock", timeout=0)
        self._type: Any = None

    def __enter__(self) -> Self:
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError("another run is embedding it now") from None
        self._file = self._path.open("a+b")
        self._file.seek(0)
        if width := int.from_bytes(self._file.read(_HEADER_BYTES), "little"):
            self._type = _row_type(width)
        # A power cut can leave zeros at the end, so rows count only while their numbers rise.
        numbers = self.numbers()
        n_rows = int(np.argmin(np.r_[np.diff(numbers, prepend=-1) > 0, False]))
        self._file.truncate(_HEADER_BYTES + n_rows * self._type.itemsize if n_rows else 0)
        self._type = self._type if n_rows else None
        self.count = int(numbers[n_rows - 1]) + 1 if n_rows else 0
        """How many patches had been dealt with."""
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)

    def add(self, numbers: Array, flags: Array, features: Array) -> None:
        if self._type is None:
            self._type = _row_type(features.shape[1])
            self._file.write(features.shape[1].to_bytes(_HEADER_BYTES, "little"))
        rows = np.empty(len(numbers), self._type)
        rows["ordinal"], rows["flag"], rows["features"] = numbers + 1, flags, features
        self._file.write(rows.tobytes())
        self._file.flush()

    def numbers(self) -> Array:
        return np.concatenate([np.empty(0, int), *(rows["ordinal"] - 1 for rows in self._blocks())])

    def discard(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def finish(
        self, columns: Mapping[str, Array], about: Mapping[str, Any], targets: Mapping[str, Sequence[float]]
    ) -> int:
        """Writes the HDF5 file, whole or not at all. Returns how many rows are flagged."""
        target, numbers, start, n_flagged = self._target, self.numbers(), 0, 0
        with atomic(target.file) as raw, h5py.File(raw, "w") as file:
            features = file.create_dataset("features", (len(numbers), *self._type["features"].shape), "f4")
            for rows in self._blocks():
                features[start : start + len(rows)] = rows["features"]
                start, n_flagged = start + len(rows), n_flagged + int(rows["flag"].sum())
            for name, values in columns.items():
                kind = h5py.string_dtype() if values.dtype == object else None
                file.create_dataset(name, data=values[numbers], dtype=kind).attrs.update(about)
            source = printable("/".join(Path(target.source.path).parts[-2:]))
            file.attrs.update(about, histozoo_format=FORMAT, source=source, place=digest(target.source.path))
            file.attrs.update(stain_targets=json.dumps(targets), n_unnormalised=n_flagged)
            file.attrs.update(settings=target.settings, content=self._content, stamp=target.source.stamp)
        self.discard()
        return n_flagged

    def _blocks(self) -> Any:
        self._file.seek(_HEADER_BYTES)
        size = self._type.itemsize if self._type else 0
        while size and len(data := self._file.read(max(1, _COPIED_BYTES // size) * size)) >= size:
            yield np.frombuffer(data, self._type, len(data) // size)


def _row_type(width: int) -> Any:
    return np.dtype([("flag", "<i4"), ("features", "<f4", (width,)), ("ordinal", "<i4")])

"""Decode every image before any long work, to name the bad ones and to key the rest by content."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import batched
from typing import Any

import numpy as np
import xxhash

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, some
from histozoo.data.copies import COPIES_VERSION, THUMBNAIL_PX, Copies, describe, find_copies, thumbnail
from histozoo.data.images import RULE_VERSION, pixel_digest
from histozoo.data.leaks import number_pictures
from histozoo.data.samples import Samples
from histozoo.data.slides.planes import MOST_DAMAGE, Damaged
from histozoo.data.stacks import place_of
from histozoo.engine import hardware
from histozoo.engine.store import Store
from histozoo.engine.work import progress, spread
from histozoo.engine.workers import Workers

_RECORD = np.dtype([("digest", "V16"), ("bytes", "i8"), ("thumbnail", "u1", (THUMBNAIL_PX,) * 2)])
_CHUNK = 256
_KEEP_BYTES = 512 << 20
_SETTLED_NS = 2 * 10**9  # the coarsest file clocks tick every two seconds


@dataclass(frozen=True)
class Scan:
    samples: Samples
    """Less the patches in a slide's damaged areas."""
    digests: Array
    decoded_bytes: Array
    thumbnails: Array
    seconds: float
    """From cold, also where an earlier scan was reused."""
    kept: dict[int, Image]
    """Images that the scan decoded, as far as memory allows, so that they need not be decoded again."""

    @cached_property
    def names(self) -> list[str]:
        return self.samples.table["id" if self.samples.slides else "path"].tolist()

    def reader(self, at: int) -> Callable[[], Image]:
        if (image := self.kept.pop(at, None)) is not None:
            return partial(np.asarray, image)
        return partial(_unchanged, self.samples.reader(at), self.digests[at].tobytes(), self.names[at])

    def peek(self, at: int) -> Image:
        """Leaves a kept image for the extraction."""
        return image if (image := self.kept.get(at)) is not None else self.samples.image(at)

    @cached_property
    def copies(self) -> Copies:
        """Searched for once a data set."""
        if self.samples.stored:
            return Copies(*[self.samples.stored.first.copies] * 3)
        key = xxhash.xxh3_128_digest(self.digests.tobytes())
        name = f"copies in {self.samples.source}"
        store = Store(["copies", COPIES_VERSION, key.hex()], name, hardware.cpu_summary())
        if key in store:
            return Copies(*store.read([key]).values[0])
        found = find_copies(number_pictures(self.samples, self.digests), self.thumbnails, self._describe)
        store.add([key], [np.stack(found)], (0, 0))
        store.flush()
        return found

    def _describe(self, rows: Array) -> list[Any]:
        described = []
        with ThreadPoolExecutor(hardware.cores()) as pool, progress("Comparing", len(rows), "images") as bar:
            for chunk in batched(rows.tolist(), _CHUNK, strict=False):
                described += spread(pool, lambda at: describe(self.peek(at)), chunk)
                bar.update(len(chunk))
        return described


def scan(samples: Samples, unreadable: dict[str, str] | None = None) -> Scan:
    """A file is decoded again only if its path, size, inode or either time stamp has changed.

    Given `unreadable`, what would be refused is left out, and entered there by name with its cause.
    """
    if samples.stored:  # its files were read as they were listed
        return Scan(samples, samples.stored.first.digests, np.zeros(1), np.empty(0), 0.0, {})
    paths = samples.table["path"].tolist()
    where = os.path.commonpath([os.path.dirname(path) for path in set(paths)])
    store = Store(["scan", RULE_VERSION, COPIES_VERSION, where], f"index of {where}", hardware.cpu_summary())
    keys = _patch_keys(samples) if samples.slides else _picture_keys(paths)
    known = [at for at, key in enumerate(keys) if key and key in store]
    records, seconds = np.zeros(len(paths), _RECORD), np.zeros(len(paths))
    if known:
        stored = store.read([keys[at] for at in known])
        records[known], seconds[known] = stored.values, stored.seconds[:, 0]

    todo, faults = np.setdiff1d(np.arange(len(paths)), known), dict[int, str]()
    kept: dict[int, Image] = {}
    room = _KEEP_BYTES

    def keep(at: int) -> Image:
        nonlocal room
        image = samples.image(at)
        if (room := room - image.nbytes) >= 0:
            kept[at] = image
        return image

    with (
        ThreadPoolExecutor(hardware.cores()) as pool,
        Workers() as workers,
        progress("Reading", len(todo), "images") as bar,
    ):
        workers.expect(len(todo))
        for chunk in map(list, batched(todo.tolist(), _CHUNK, strict=False)):
            began = time.perf_counter()
            reads = [samples.reader(at) if workers.are_on else partial(keep, at) for at in chunk]
            looks = workers.map(pool, [partial(_look, read) for read in reads])
            for at, found in zip(chunk, looks, strict=True):
                if isinstance(found, str):
                    faults[at], keys[at] = found, b""
                elif found:
                    records[at] = found
            seconds[chunk] = (time.perf_counter() - began) / len(chunk)
            if settled := [at for at in chunk if keys[at]]:
                store.add([keys[at] for at in settled], records[settled], (seconds[chunk[0]], 0))
            bar.update(len(chunk))
    store.flush()
    if faults and (unreadable is None or len(faults) == len(paths)):
        listed = some(sorted(faults.values()), 20, "\n  ")
        raise InputError(f"Cannot read {len(faults):,} of the images. Mend or remove:\n  {listed}")
    if not (sound := records["bytes"] > 0).all():
        if unreadable is None:
            samples = _without_damage(samples, sound)
        else:
            unreadable |= _causes(samples, sound, faults)
            samples = replace(samples, table=samples.table[sound].reset_index(drop=True))
        records, kept = records[sound], {}
    total = float(seconds.sum())
    return Scan(samples, records["digest"], records["bytes"], records["thumbnail"], total, kept)


def _look(read: Callable[[], Image]) -> tuple[bytes, int, Array] | str | None:
    """An image's record, or its fault. None where a slide is damaged."""
    try:
        image = read()
    except Damaged:
        return None
    except InputError as error:
        return str(error)
    return pixel_digest(image), image.nbytes, thumbnail(image)


def _unchanged(read: Callable[[], Image], digest: bytes, name: str) -> Image:
    if pixel_digest(image := read()) != digest:
        raise InputError(f"{name} changed during the run. Run again.")
    return image


def _causes(samples: Samples, sound: Array, faults: dict[int, str]) -> dict[str, str]:
    if samples.slides:
        lost = _lost(samples, sound).itertuples()
        return {slide: f"{n:,} of its patches ({share:.0%}) cannot be decoded" for slide, n, share in lost}
    ids, paths = samples.column("id"), samples.column("path")
    return {ids[at]: faults[at].removeprefix(f"{paths[at]}: ") for at in sorted(faults)}


def _lost(samples: Samples, sound: Array) -> Any:
    return samples.table.assign(lost=~sound).groupby("slide")["lost"].agg(["sum", "mean"]).query("sum > 0")


def _without_damage(samples: Samples, sound: Array) -> Samples:
    lost = _lost(samples, sound)
    if len(ruined := lost.index[lost["mean"] > MOST_DAMAGE]):
        raise InputError(f"{samples.source}: most of {some(ruined)} cannot be decoded. Mend or remove it.")
    listed = some(f"{number:,} on {slide}" for slide, number in lost["sum"].items())
    return samples.only(np.flatnonzero(sound), f"Left out patches where a slide is damaged: {listed}.")


def _picture_keys(paths: list[str]) -> list[bytes]:
    of_stack = cache(_file_key)

    def key(path: str) -> bytes:
        if not (place := place_of(path)):
            return _file_key(path)
        whole = of_stack(place.file, place.dataset)
        return whole and xxhash.xxh3_128_digest(whole + b"%d" % place.row)

    return list(map(key, paths))


def _patch_keys(samples: Samples) -> list[bytes]:
    grids = {name: _file_key(each.grid.path, each.grid) for name, each in samples.slides.items()}
    places = zip(*(samples.table[name].tolist() for name in ("slide", "x", "y")), strict=True)
    return [grids[name] and xxhash.xxh3_128_digest(grids[name] + b"%d,%d" % (x, y)) for name, x, y in places]


def _file_key(path: str, *more: object) -> bytes:
    """Empty for a file so fresh that it could change again without its time stamps moving."""
    stat = os.stat(path)
    if time.time_ns() - stat.st_ctime_ns < _SETTLED_NS:
        return b""
    facts = (path, stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, *more)
    return xxhash.xxh3_128_digest(ascii(facts).encode())

"""Decode every image before any long work, to name the bad ones and to key the rest by content."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import xxhash

from histozoo.api.contracts import Array, Image
from histozoo.api.errors import InputError, some
from histozoo.data.images import RULE_VERSION, pixel_digest
from histozoo.data.samples import Samples
from histozoo.data.slides.planes import MOST_DAMAGE, Damaged
from histozoo.engine import hardware
from histozoo.engine.store import Store
from histozoo.engine.work import progress, spread

_RECORD = np.dtype([("digest", "V16"), ("bytes", "i8")])
_CHUNK = 256
_KEEP_BYTES = 512 << 20
_SETTLED_NS = 2 * 10**9  # the coarsest file clocks tick every two seconds


@dataclass(frozen=True)
class Scan:
    samples: Samples
    """Less the patches in a slide's damaged areas."""
    digests: Array
    decoded_bytes: Array
    seconds: float
    """From cold, also where an earlier scan was reused."""
    kept: dict[int, Image]
    """Images that the scan decoded, as far as memory allows, so that they need not be decoded again."""

    def name(self, at: int) -> str:
        return self.samples.table["id" if self.samples.slides else "path"].iat[at]

    def image(self, at: int) -> Image:
        if (image := self.kept.pop(at, None)) is None:
            image = self.samples.image(at)
            if pixel_digest(image) != self.digests[at].tobytes():
                raise InputError(f"{self.name(at)} changed during the run. Run again.")
        return image


def scan(samples: Samples) -> Scan:
    """A file is decoded again only if its path, size, inode or either time stamp has changed."""
    paths = samples.table["path"].tolist()
    where = os.path.commonpath([os.path.dirname(path) for path in set(paths)])
    store = Store(["scan", RULE_VERSION, where], f"index of {where}", hardware.cpu_summary())
    keys = _patch_keys(samples) if samples.slides else [_file_key(path) for path in paths]
    known = [at for at, key in enumerate(keys) if key and key in store]
    records, seconds = np.empty(len(paths), _RECORD), np.zeros(len(paths))
    if known:
        stored = store.read([keys[at] for at in known])
        records[known], seconds[known] = stored.values, stored.seconds[:, 0]

    todo, faults = np.setdiff1d(np.arange(len(paths)), known), list[str]()
    kept: dict[int, Image] = {}
    room = _KEEP_BYTES

    def look(at: int) -> None:
        nonlocal room
        try:
            image = samples.image(at)
            records[at] = (pixel_digest(image), image.nbytes)
            if (room := room - image.nbytes) >= 0:
                kept[at] = image
        except Damaged:
            records[at] = (bytes(16), 0)
        except InputError as error:
            faults.append(str(error))
            keys[at] = b""

    with ThreadPoolExecutor(hardware.cores()) as pool, progress("Reading", len(todo), "images") as bar:
        for start in range(0, len(todo), _CHUNK):
            chunk, began = todo[start : start + _CHUNK], time.perf_counter()
            spread(pool, look, chunk.tolist())
            seconds[chunk] = (time.perf_counter() - began) / len(chunk)
            if settled := [at for at in chunk if keys[at]]:
                store.add([keys[at] for at in settled], records[settled], (seconds[chunk[0]], 0))
            bar.update(len(chunk))
    store.flush()
    if faults:
        listed = some(sorted(faults), 20, "\n  ")
        raise InputError(f"Cannot read {len(faults):,} of the images. Mend or remove:\n  {listed}")
    if not (sound := records["bytes"] > 0).all():
        samples, records, kept = _without_damage(samples, sound), records[sound], {}
    return Scan(samples, records["digest"], records["bytes"], float(seconds.sum()), kept)


def _without_damage(samples: Samples, sound: Array) -> Samples:
    lost = samples.table.assign(lost=~sound).groupby("slide")["lost"].agg(["sum", "mean"]).query("sum > 0")
    if len(ruined := lost.index[lost["mean"] > MOST_DAMAGE]):
        raise InputError(f"{samples.source}: most of {some(ruined)} cannot be decoded. Mend or remove it.")
    listed = some(f"{number:,} on {slide}" for slide, number in lost["sum"].items())
    return samples.only(np.flatnonzero(sound), f"Left out patches where a slide is damaged: {listed}.")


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

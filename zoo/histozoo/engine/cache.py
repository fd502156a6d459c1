"""The cache folder: what it holds, and pruning it. All of it can be computed again."""

import json
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import platformdirs

from histozoo.api.errors import InputError
from histozoo.data.files import is_disk_full

AREAS = ("features", "graphs")
ABOUT = "about.json"
_OURS = re.compile(r"\.?[0-9a-f]{32}(\.\w+\.tmp)?")


@dataclass(frozen=True)
class Entry:
    folder: Path
    name: str
    size_bytes: int
    unused_days: float


def root() -> Path:
    return Path(os.environ.get("HISTOZOO_CACHE") or platformdirs.user_cache_dir("histozoo")).expanduser()


def use(area: str, key: str) -> Path:
    """An entry's folder, which need not exist yet. Its age starts anew."""
    folder = root() / area / key
    with suppress(OSError):
        os.utime(folder)
    return folder


def make(folder: Path) -> None:
    """A folder of the cache that is about to be written to. A cache that is only read may be read-only."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        if is_disk_full(error):
            raise
        raise InputError(
            f"Cannot write to the cache {root()} ({error.strerror}). Set HISTOZOO_CACHE to another folder."
        ) from None


def entries() -> list[Entry]:
    """Most recently used first. Anything that histozoo did not put there is passed over."""
    folders = (folder for area in AREAS for folder in (root() / area).glob("*"))
    ours = (_entry(folder) for folder in folders if folder.is_dir() and _OURS.fullmatch(folder.name))
    return sorted(ours, key=lambda entry: entry.unused_days)


def prune(unused_days: float, max_bytes: float = float("inf")) -> list[Entry]:
    """Removes what is that old, and then the least recently used until the rest fits."""
    removed, newer_bytes = [], 0
    for entry in entries():
        newer_bytes += entry.size_bytes
        if entry.unused_days >= unused_days or newer_bytes > max_bytes:
            shutil.rmtree(entry.folder)
            removed.append(entry)
    return removed


def _entry(folder: Path) -> Entry:
    name = "unfinished"
    with suppress(OSError, ValueError, LookupError, TypeError):
        name = json.loads((folder / ABOUT).read_bytes())["name"]
    size = sum(file.stat().st_size for file in folder.iterdir())
    return Entry(folder, name, size, max(time.time() - folder.stat().st_mtime, 0) / 86400)

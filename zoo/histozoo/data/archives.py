"""Unpacking zip, tar and gzip files. Only plain files come out, and only inside the folder."""

import filecmp
import gzip
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from histozoo.api.errors import InputError, describe

_SUFFIXES = (".zip", ".tar", ".tgz", ".gz")
_BLOCK = 1 << 20


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def unpack(archive: Path, folder: Path, reached: Callable[[int], object]) -> None:
    """`reached` is told how many of the archive's bytes are done."""
    try:
        with archive.open("rb") as packed:
            for name, content in _members(archive.name, packed):
                # Windows reads both kinds of slash, and drives, so its view of a name is the strict one.
                if (inside := PureWindowsPath(name)).anchor or ".." in inside.parts or not inside.parts:
                    raise InputError(f"{name!r} would land outside the folder")
                (target := folder.joinpath(*inside.parts)).parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    while block := content.read(_BLOCK):
                        file.write(block)
                        reached(packed.tell())
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is damaged or cut short ({describe(error)})") from None


def _members(name: str, packed: IO[bytes]) -> Iterator[tuple[str, Any]]:
    if (lower := name.lower()).endswith(".zip"):
        with zipfile.ZipFile(packed) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as content:
                        yield entry.filename, content
        return
    stream: Any = packed if lower.endswith(".tar") else gzip.GzipFile(fileobj=packed)
    if not lower.endswith((".tar", ".tar.gz", ".tgz")):
        yield name[: -len(".gz")], stream
        return
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            if member.isfile():
                yield member.name, tar.extractfile(member)
            elif not member.isdir():
                raise InputError(f"{member.name!r} is a link or a device")
    while stream.read(_BLOCK):  # gzip checks its CRC at the very end, which tar stops short of
        pass


def move_into(source: Path, folder: Path) -> None:
    """A folder that is new appears whole. One that is there keeps its files."""
    for entry in sorted(source.iterdir()):
        target = folder / entry.name
        if entry.is_dir() and target.is_dir():
            move_into(entry, target)
        elif not os.path.lexists(target):
            entry.replace(target)
        elif not filecmp.cmp(entry, target, shallow=False):
            raise InputError(f"{target} is not the published file. Move it away, and fetch again.")
    shutil.rmtree(source)

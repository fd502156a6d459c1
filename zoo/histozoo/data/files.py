"""The one way to write a file, and to hash one."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import xxhash


def scratch_name(path: Path) -> Path:
    """A hidden sibling that no reader takes for finished work."""
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_name(path)
    try:
        with scratch.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except Exception as error:
        # A failed write names no file, and torch.save hides it behind an error of its own.
        for cause in (error, error.__context__):
            if isinstance(cause, OSError) and is_disk_full(cause):
                raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise
    finally:
        scratch.unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, default=_plain) + "\n")


def digest(value: Any) -> str:
    """Of anything JSON-like. The order of a dict's keys does not count."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True, default=_plain).encode())


def file_digest(path: Path) -> str:
    """Of a file's bytes, or of a folder's files and their names."""
    if path.is_dir():
        inside = (file for file in path.rglob("*") if file.is_file())
        return digest({file.relative_to(path).as_posix(): file_digest(file) for file in inside})
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def as_path(text: str) -> str:
    """A path as a table or a TOML file has it, perhaps from Windows."""
    text = text.replace("\\", "/")
    return os.path.expanduser(text) if text.startswith("~") else text


def printable(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, as after unzipping an archive from Windows."""
    return os.fsencode(name).decode(errors="backslashreplace")


def flat_name(name: str) -> str:
    """A slide's id as the name of one file."""
    flat = name.replace("/", "__")
    if "__" not in name and len(flat.encode()) < 200 and not re.search(r'^\.|[\\:*?"<>|]', flat):
        return flat
    return re.sub(r"[^\w.-]", "_", flat, flags=re.ASCII).lstrip("._")[-100:] + f"-{digest(name)[:6]}"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)

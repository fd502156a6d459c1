"""`histozoo.fetch`: download a suite's public files, check them and unpack them."""

import glob
import json
import logging
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import platformdirs
from tqdm import tqdm

from histozoo.api.download import Download
from histozoo.api.errors import InputError, count, describe, some
from histozoo.api.records import Suite
from histozoo.data.archives import is_archive, move_into, unpack
from histozoo.data.files import is_disk_full, write_json
from histozoo.data.turns import turn
from histozoo.data.walk import find_top
from histozoo.engine.work import progress
from histozoo.harness.registry import Plugins, load_plugins
from histozoo.harness.resolve import find_one

# In it, `done/` has a receipt for each finished file, `packed/` checked downloads, and `scratch/` the rest.
_WORK = ".histozoo-fetch"
_MB = 10**6


def fetch(suite: str, out: str | os.PathLike[str] | None = None, *, plugin: Plugins = ()) -> Path:
    """Print the data's terms, get what `out` lacks, and return that folder.

    Without `out`, it is the folder that `run` reads when it is given no data.
    """
    registry = load_plugins(plugin)
    record = find_one(registry, Suite, suite).record
    if not (download := record.download):
        public = [each.record.name for each in registry.of_kind(Suite) if vars(each.record)["download"]]
        raise InputError(f"The suite {record.name} has no public files. These have: {some(public, 12)}.")
    folder = default_folder(record) if out is None else Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the data.")
    print(_terms(record.name, download, folder), flush=True)
    try:
        if _unfinished(download, folder):
            _complete(download, folder)
    except OSError as error:
        cause = "the disk is full" if is_disk_full(error) else describe(error)
        raise InputError(
            f"{folder}: {cause}. Mend that and fetch again, which keeps the finished files, or use --out."
        ) from None
    if download.landmark:
        find_top(folder, download.landmark)
    return folder


def default_folder(suite: Suite) -> Path:
    root = os.environ.get("HISTOZOO_DATA") or platformdirs.user_data_dir("histozoo")
    return Path(root).expanduser() / suite.name


def fetched_copy(suite: Suite, download: Download) -> Path:
    if missing := _unfinished(download, folder := default_folder(suite)):
        state = "is not in" if len(missing) == len(download.files) else "is unfinished in"
        raise InputError(
            f"The data of {suite.name} {state} {folder}. Run `histozoo fetch {suite.name}` "
            f"({_size(missing)}), or pass a copy with --data."
        )
    return folder


def _terms(name: str, download: Download, folder: Path) -> str:
    lines = [name, f"Licence: {download.licence}", f"Credit:  {download.credit}"]
    lines += [f"Size:    {_size(list(download.files))} in {count(len(download.files), 'file')}"]
    lines += [f"Folder:  {folder}"]
    if unchecked := [file.name for file in download.files if not file.checksum]:
        lines += [f"No checksum is published for {some(unchecked)}, so it cannot be told from another file."]
    return "\n".join(lines)


def _size(files: list[Download.File]) -> str:
    size = sum(file.size_bytes for file in files) / _MB
    return f"{size / 1000:,.1f} GB" if size >= 1000 else f"{size:.3g} MB"


def _unfinished(download: Download, folder: Path) -> list[Download.File]:
    def is_done(file: Download.File) -> bool:
        try:
            receipt = json.loads((folder / _WORK / "done" / file.name).read_bytes())
        except FileNotFoundError, NotADirectoryError, ValueError:
            return False
        is_there = all((folder / name).exists() for name in receipt["made"])
        return is_there and receipt["identity"] == (file.checksum or file.url)

    return [file for file in download.files if not is_done(file)]


def _complete(download: Download, folder: Path) -> None:
    with turn(work := folder / _WORK, "fetch"):  # a second fetch waits, and then finds nothing to do
        for file in sorted(_unfinished(download, folder), key=lambda file: file.size_bytes):
            shutil.rmtree(work / "scratch", ignore_errors=True)  # of a fetch that was killed
            (work / "done" / file.name).unlink(missing_ok=True)
            try:
                source = _checked_file(file, folder)
                made = _unpacked(source, folder) if is_archive(file.name) else [file.name]
            finally:
                shutil.rmtree(work / "scratch", ignore_errors=True)
            write_json(work / "done" / file.name, {"identity": file.checksum or file.url, "made": made})
            (work / "packed" / file.name).unlink(missing_ok=True)


def _checked_file(file: Download.File, folder: Path) -> Path:
    """One that the user put in the folder is never changed or removed."""
    if (by_hand := folder / file.name).exists():
        if not _matches(by_hand, file):
            raise InputError(
                f"{by_hand} does not match its checksum, {file.checksum}. Remove it, and fetch again."
            )
        return by_hand
    target = folder / _WORK / "packed" / file.name if is_archive(file.name) else by_hand
    if not (target.exists() and _matches(target, file)):
        if (free := shutil.disk_usage(folder).free) < file.size_bytes:
            raise InputError(
                f"{folder} has {free / _MB:,.0f} MB free, and {file.name} is {_size([file])}. "
                "Make room, or use --out."
            )
        target.parent.mkdir(exist_ok=True)
        _download(file, folder).replace(target)
    return target


def _matches(path: Path, file: Download.File) -> bool:
    import pooch

    algorithm, _, expected = (file.checksum or "").partition(":")
    return not file.checksum or pooch.file_hash(str(path), algorithm) == expected.lower()


def _download(file: Download.File, folder: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)  # its remarks are for programmers
    way_out = f"Fetch again, or download it yourself as {folder / file.name} and then fetch."
    # pooch would set the total to 0 where the host gives no length.
    with tqdm(
        desc=file.name, total=file.size_bytes, unit="B", unit_scale=True, disable=None, leave=False
    ) as bar:
        steps = SimpleNamespace(update=bar.update, reset=bar.reset, close=bar.close)
        as_stored = {"Accept-Encoding": "identity"}  # or a .gz file may arrive unpacked
        downloader = pooch.HTTPDownloader(progressbar=steps, chunk_size=1 << 16, headers=as_stored)
        try:
            return Path(
                pooch.retrieve(
                    file.url, file.checksum, file.name, folder / _WORK / "scratch", None, downloader
                )
            )
        except OSError as error:  # the errors of requests are among them
            if error.errno:
                raise
            raise InputError(f"Cannot download {file.url} ({describe(error)}). {way_out}") from None
        except ValueError:
            raise InputError(
                f"What came from {file.url} does not match its checksum, {file.checksum}. {way_out}"
            ) from None


def _unpacked(archive: Path, folder: Path) -> list[str]:
    """The names that it added to the folder."""
    (staged := folder / _WORK / "scratch" / "unpacked").mkdir(parents=True)
    try:
        with progress(f"Unpacking {archive.name}", archive.stat().st_size // _MB, "MB") as bar:
            unpack(archive, staged, lambda done: bar.update(done // _MB - bar.n))
    except InputError as error:
        if archive.parent == folder:
            raise InputError(f"Cannot unpack {archive}: {error}. Remove it, and fetch again.") from None
        archive.unlink()
        raise InputError(f"Cannot unpack {archive.name}: {error}. It was removed. Fetch again.") from None
    made = sorted([*os.listdir(staged), *glob.glob("*/*/", root_dir=staged)])  # class folders too
    move_into(staged, folder)
    return made

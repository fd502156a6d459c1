"""The HDF5 files under a folder, and which of them belongs to which slide."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from histozoo.api.errors import InputError, some
from histozoo.data.images import SUFFIXES
from histozoo.data.slides.kinds import SLIDES
from histozoo.data.walk import list_files

HDF5 = (".h5", ".hdf5")
NO_PICKLES = "Features in .pt files are pickles, which histozoo never opens: pass their .h5 files."


def holds_features(path: Path) -> bool:
    """As opposed to a model."""
    if not path.is_dir():
        return path.suffix.lower() in HDF5 and path.exists()
    if (path / "config.json").exists():
        return False
    suffixes = {os.path.splitext(parts[-1])[1].lower() for parts in list_files(path)}
    if ".pt" in suffixes and suffixes.isdisjoint(HDF5):
        raise InputError(f"{path} holds .pt files, and no .h5 file or model's config.json. {NO_PICKLES}")
    return not suffixes.isdisjoint(HDF5)


def feature_files(path: Path) -> list[str]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    files = [os.path.join(path, *parts) for parts in list_files(path)] if path.is_dir() else [str(path)]
    if not (found := [file for file in files if file.lower().endswith(HDF5)]):
        hint = f" {NO_PICKLES}" * any(file.lower().endswith(".pt") for file in files)
        raise InputError(f"{path} {'holds' if path.is_dir() else 'is'} no .h5 file of features.{hint}")
    return found


def match(slides: Iterable[str], files: Iterable[str], are_paths: bool) -> dict[str, str]:
    """Each slide's file, if it has one. A path loses any suffix, and a name only a known one."""
    by_stem, by_tail = dict[str, list[str]](), dict[str, list[str]]()
    for file in files:
        by_stem.setdefault(stem := unicodedata.normalize("NFC", Path(file).stem), []).append(file)
        by_tail.setdefault(stem.partition("__")[2], []).append(file)
    owners: dict[str, str] = {}
    for slide in slides:
        *folders, name = re.split(r"[/\\]", unicodedata.normalize("NFC", slide))
        found = next(filter(None, map(by_stem.get, _stems(folders, name, are_paths))), [])
        if found[1:] and folders:
            found = [file for file in found if Path(file).parent.name == folders[-1]] or found
        if not (found or folders) and by_tail.get(name, [])[1:]:
            found = by_tail[name]
        if found[1:]:
            raise InputError(
                f"{some(found)} could each hold the features of {slide}. "
                "Pass the folder of one encoder, or give each slide a name of its own."
            )
        if found and (other := owners.setdefault(found[0], slide)) != slide:
            raise InputError(f"{found[0]} could hold the features of {other} or of {slide}. Rename one.")
    return {slide: file for file, slide in owners.items()}


def _stems(folders: list[str], name: str, is_path: bool) -> Iterator[str]:
    """From the most telling. `embed` puts folders in front of a name that two slides share: x__s."""
    stem, suffix = os.path.splitext(name)
    is_suffix = suffix.lower() in (*SLIDES, *SUFFIXES, *HDF5, ".pt") or (is_path and suffix[1:2].isalpha())
    stem = stem if is_suffix or re.fullmatch(r"\d+\.0", name) else name  # pandas writes 7 as 7.0
    for start in range(len(folders) + 1):
        for last in (name, stem, stem.removesuffix(".ome")):
            yield "__".join([*folders[start:], last])

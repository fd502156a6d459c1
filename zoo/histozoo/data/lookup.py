"""The files that a table's cells mean, where people left off the folder or the extension."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from histozoo.data.cells import loosely
from histozoo.data.files import as_path
from histozoo.data.stacks import place_of
from histozoo.data.walk import is_debris

_DEPTH = 3  # of the folders that are searched: a table may lie in a home folder
_OURS = re.compile("histozoo-|previews$")  # results hold small pictures under their slides' names


def look_up(texts: Sequence[str], root: Path, optional: tuple[str, ...]) -> dict[str, list[str]]:
    """For each text that is no file as written, the files that it could mean, if there are any.

    Letter case and the way that accents are stored do not count, and the `optional` suffixes may be missing.
    """

    @cache
    def listed(folder: str, are_folders: bool) -> set[str]:
        try:
            with os.scandir(root / folder) as entries:
                return {each.name for each in entries if each.is_dir() == are_folders}
        except OSError, ValueError:
            return set()

    @cache
    def by_name(folders: tuple[str, ...], are_folders: bool) -> dict[str, list[str]]:
        found = defaultdict(list)
        for folder in folders:
            for name in (name for name in listed(folder, are_folders) if not is_debris(name)):
                key = loosely(name)
                stem = os.path.splitext(key)[0].removesuffix(".ome") if key.endswith(optional) else key
                for each in {key} if stem.endswith(optional) else {key, stem}:  # s.svs.jpg is no s.svs
                    found[each].append(os.path.join(folder, name))
        return found

    @cache
    def in_place(path: str, is_folder: bool) -> tuple[str, ...]:
        folder, name = os.path.split(path)
        if is_folder and (not name or os.path.isdir(root / path)):
            return (path,)
        return tuple(by_name(in_place(folder, True), is_folder).get(loosely(name), ()))

    def is_there(path: str) -> bool:
        folder, slash, name = path.rpartition("/")  # one listing is quicker than a call for each file
        return name in listed(folder + slash, False) or bool(place_of(path)) or os.path.isfile(root / path)

    lost = {text: path for text in texts if not is_there(path := as_path(text))}
    found = {text: sorted(in_place(path, False)) for text, path in lost.items()}
    # Where some files are in place, a namesake elsewhere is another picture, such as a mask.
    if lost and len(lost) == len(texts) and not any(found.values()):
        level, folders = [""], []
        for _ in range(_DEPTH):
            inner = ((folder, name) for folder in level for name in listed(folder, True))
            level = [
                os.path.join(*each) for each in inner if not (is_debris(each[1]) or _OURS.match(each[1]))
            ]
            folders += level
        below = by_name(tuple(folders), False)
        for text, path in lost.items():
            *above, name = Path(loosely(path)).parts or [""]
            ends = ((each, Path(loosely(each)).parts[-1 - len(above) : -1]) for each in below.get(name, ()))
            found[text] = sorted(each for each, end in ends if list(end) == above)
    return {text: files for text, files in found.items() if files}

"""Folders of slides as a table: class folders, and the layouts of CAMELYON16 and AMC."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from histozoo.api.errors import InputError, count, some
from histozoo.data.columns import split_of
from histozoo.data.images import SUFFIXES
from histozoo.data.slides.kinds import MASKS, OUTLINES, SLIDES, Kind, are_slides, folded, kind_of
from histozoo.data.walk import Parts

_FOR_OUTLINES = re.compile(r"(.*[ _-])?(masks?|annotations?|outlines?|xmls?|geojsons?)", re.IGNORECASE)
_FOR_OTHERS = re.compile(r"background_tissue|thumbnails?|previews?", re.IGNORECASE)
_FOR_SLIDES = re.compile(r"images?|slides?|wsis?", re.IGNORECASE)
_TAIL = re.compile(r"[ _-](mask|annotations?)$", re.IGNORECASE)
_CAMELYON = re.compile(r"(normal|tumor|test)_\d+", re.IGNORECASE)


def find_slides(root: Path, files: Sequence[Parts], least: Kind, notes: list[str]) -> list[Parts]:
    """Empty if the folder holds patches."""
    mirax = {(*parts[:-1], parts[-1][:-5]) for parts in files if parts[-1].lower().endswith(".mrxs")}
    folders = {parts[:-1] for parts in files}
    aside = mirax | {each for each in folders if any(map(_FOR_OTHERS.fullmatch, each))}
    paths = {
        parts: os.path.join(root, *parts)
        for parts in files
        if parts[-1].lower().endswith(SLIDES + SUFFIXES)
        and parts[:-1] not in aside
        and not _is_outline(parts)
    }
    if not are_slides(list(paths.values()), least):
        return []
    kinds = {parts: kind_of(path) for parts, path in paths.items()}
    # A flat picture under a real slide's name is its thumbnail.
    named = {(*parts[:-1], _stem(parts[-1])) for parts, kind in kinds.items() if kind >= Kind.TILED}
    slides = [
        parts
        for parts, kind in kinds.items()
        if kind >= Kind.TILED
        or (kind >= min(least, Kind.LARGE) and (*parts[:-1], _stem(parts[-1])) not in named)
    ]
    if rest := ["/".join(parts) for parts in sorted(kinds.keys() - set(slides))]:
        notes.append(f"Passed over {count(len(rest), 'picture')} beside the slides: {some(rest, 3)}.")
    return _one_a_series(root, slides)


def list_slides(
    root: Path, slides: Sequence[Parts], files: Sequence[Parts], notes: list[str]
) -> list[dict[str, str]]:
    """`path`, `label`, `split` and `annotation`, each empty if unknown."""
    listed, outlines = _reference(root, files), _outline_files(root, files, set(slides))
    shared = {name for name in slides[0][:-1] if all(name in parts for parts in slides)}
    rows = []
    for parts in slides:
        stem = _stem(parts[-1])
        split = next(filter(None, map(split_of, parts[:-1])), "")
        label = next((name for name in _telling(parts) if name not in shared and not split_of(name)), "")
        if not label and (camelyon := _CAMELYON.fullmatch(stem)):
            is_test = camelyon[1] == "test"
            label = listed.get(stem, "") if is_test else camelyon[1]
            split = split or ("test" if is_test else "train")
        own = _best_match(parts, outlines.get(stem, []), root)
        rows.append({"path": "/".join(parts), "label": label, "split": split, "annotation": "/".join(own)})
    is_marked = all(row["annotation"] for row in rows)  # fields, whose blocks have the labels
    if not (is_marked or any(row["label"] for row in rows)):
        raise InputError(
            f"{root}: the slides have no labels. Put them in one folder a class, "
            "or pass a table of path and label."
        )
    if not {row["split"] for row in rows if row["label"] or is_marked} - {"train", ""}:
        rows = [row | {"split": ""} for row in rows]
    used = {row["annotation"] for row in rows}
    unused = (own[0] for own in outlines.values() if used.isdisjoint(map("/".join, own)))
    if spare := ["/".join(parts) for parts in unused if _is_outline(parts)]:
        notes.append(f"{count(len(spare), 'annotation file')} without a slide: {some(spare, 3)}.")
    return rows


def outlines_by_name(slides: Sequence[str], root: Path) -> list[str]:
    """For a table: each slide's one namesake in a folder such as `annotations`, beside it or the slides."""
    homes = {root.absolute(), *(folder for path in slides for folder in Path(path).parents[:2])}
    folders = (each for home in homes for each in home.glob("*/") if _FOR_OUTLINES.fullmatch(each.name))
    files = [
        file for folder in folders for file in folder.glob("[!.]*") if file.name.lower().endswith(OUTLINES)
    ]
    stems, found = [_stem(Path(path).name) for path in slides], {_stem(file.name): file for file in files}
    uses = Counter([*stems, *(_stem(file.name) for file in files)])
    return [str(found[stem]) if stem in found and uses[stem] == 2 else "" for stem in stems]


def _is_outline(parts: Parts) -> bool:
    return any(map(_FOR_OUTLINES.fullmatch, parts[:-1])) or bool(_TAIL.search(Path(parts[-1]).stem))


def _stem(name: str) -> str:
    stem = _TAIL.sub("", Path(folded(name).removesuffix(".gz").removesuffix(".zip")).stem)
    return Path(stem).stem if stem.endswith((*SLIDES, *SUFFIXES, ".ome")) else stem  # as in a.svs.geojson


def _telling(parts: Parts) -> list[str]:
    """The folders that name a class or a split."""
    folders = [name for name in parts[:-1] if not _FOR_SLIDES.fullmatch(name)]
    return [name for name in folders if not _FOR_OUTLINES.fullmatch(Path(name).stem)]


def _outline_files(root: Path, files: Sequence[Parts], slides: set[Parts]) -> dict[str, list[Parts]]:
    files = list(files)
    for parts in [parts for parts in files if parts[-1].lower().endswith("annotations.zip")]:
        try:
            with zipfile.ZipFile(root.joinpath(*parts)) as archive:
                files += [(*parts, *name.split("/")) for name in archive.namelist() if "__MACOSX" not in name]
        except zipfile.BadZipFile:
            raise InputError(f"{root.joinpath(*parts)} is damaged. Download it again.") from None
    found: dict[str, list[Parts]] = {}
    for parts in files:
        name = parts[-1].lower()
        # Beside a slide, a picture of its name is as likely a thumbnail, and a .json the scanner's log.
        if name.endswith(".json") and not _is_outline(parts) and not _is_geojson(root.joinpath(*parts)):
            continue
        if parts not in slides and name.endswith((*OUTLINES, *MASKS) if _is_outline(parts) else OUTLINES):
            found.setdefault(_stem(name), []).append(parts)
    return found


def _is_geojson(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb'"(Feature(Collection)?|coordinates)"', file.read(4096)))


def _best_match(slide: Parts, candidates: Sequence[Parts], root: Path) -> Parts:
    """Of one name, in the slide's own class and split folders. Drawn outlines go before a mask of them."""
    is_camelyon = _CAMELYON.fullmatch(_stem(slide[-1]))
    own = [parts for parts in candidates if is_camelyon or set(_telling(parts)) <= set(slide)]

    def fit(parts: Parts) -> tuple[int, bool, bool]:
        is_packed = any(name.endswith(".zip") for name in parts)
        return len(set(_telling(parts)) & set(slide)), parts[-1].lower().endswith(OUTLINES), not is_packed

    best = [parts for parts in own if fit(parts) == max(map(fit, own))]
    if len(best) > 1:
        raise InputError(f"{root}: {some(map('/'.join, best))} could each outline {slide[-1]}. Keep one.")
    return best[0] if best else ()


def _reference(root: Path, files: Sequence[Parts]) -> dict[str, str]:
    """The labels of CAMELYON16's test slides: a name and a class a line, with or without a header."""
    tables = (root.joinpath(*parts) for parts in files if parts[-1].lower() == "reference.csv")
    lines = (line for table in tables for line in table.read_text("utf-8-sig", "replace").splitlines())
    rows = (re.split(r"[,;\t]", line.replace('"', "")) for line in lines)
    return {_stem(cells[0]): folded(cells[1]) for cells in rows if len(cells) > 1}


def _one_a_series(root: Path, slides: list[Parts]) -> list[Parts]:
    """A DICOM slide is a file for each level, and any of them opens the whole."""
    from openslide import OpenSlide, OpenSlideError

    found: dict[object, Parts] = {}
    for parts in slides:
        key: object = parts
        if parts[-1].lower().endswith(".dcm"):
            # A fault is reported when the slide is read.
            with suppress(OpenSlideError, KeyError), OpenSlide(root.joinpath(*parts)) as own:
                key = parts[:-1], own.properties["dicom.SeriesInstanceUID"]
        found.setdefault(key, parts)
    return list(found.values())

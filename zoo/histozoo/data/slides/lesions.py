"""From outlines to lesions, and from lesions to the labels of patches. What is unclear is refused."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import shapely

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.api.tiling import Tiling
from histozoo.data.background import is_background
from histozoo.data.slides.kinds import folded
from histozoo.data.slides.outlines import Outline

# `_0`, `_1` and `_2` are CAMELYON16's groups.
_LESION = re.compile(
    r"_[01]|tumou?rs?|(micro|macro)?metasta.*|itc|cancer|carcinoma|lesion|malignant|positive"
)
_HOLE = re.compile(r"_2|exclu.*|holes?|ignore\*?")
_TISSUE = re.compile(r"stroma|necrosis|immune cells|fat|adipose|art[ei]facts?")
_VAGUE = ("other", "tissue", "region", "region*", "roi")
_NUMBERED = re.compile(r"(?<=[a-z])[ _#-]*\d+$")


def choose_lesions(
    outlines: Mapping[str, Sequence[Outline]],
    labels: Mapping[str, str],
    wanted: Sequence[str],
    notes: list[str],
    shared: bool = False,
) -> dict[str, Any]:
    """Each slide's lesion, where it has one. `wanted` are the names that the user says mark it.

    If they are `shared` with another cohort, some may be meant for that one.
    """
    chosen, classes = set(map(folded, wanted)), set(map(folded, labels.values()))

    def meaning(name: str) -> str:
        """Whatever the user chose. A number after a word only counts the outlines."""
        word = _NUMBERED.sub("", folded(name))
        if _HOLE.fullmatch(word) or (is_background(word) and not word.isdigit()):
            return "hole"
        if _TISSUE.fullmatch(word) or folded(name) in _VAGUE:
            return "other"
        is_class = folded(name) in classes and not word.isdigit()
        return "lesion" if not word or is_class or _LESION.fullmatch(word) else "unknown"

    @cache
    def role(name: str) -> str:
        if (folded(name) or "unnamed") in chosen:
            return "lesion"
        return "other" if chosen and meaning(name) != "hole" else meaning(name)

    def name_of(outline: Outline) -> str:
        """A title counts if it means something here, or if one of its words speaks against a lesion."""
        title = outline.title.strip()
        words = [] if outline.name else folded(title).split()
        is_word = title and (role(title) == "lesion" or meaning(title) in ("hole", "other"))
        is_word = is_word or any(meaning(word) == "hole" or _TISSUE.fullmatch(word) for word in words)
        return title if is_word and (outline.is_layer or not outline.name) else outline.name

    where = {name_of(each): slide for slide, own in reversed([*outlines.items()]) for each in own}
    roles = {name: role(name) for name in sorted(where)}
    listed = some((name or "unnamed" for name in roles), 12)
    present = {folded(name) or "unnamed" for name in roles}
    if (absent := [name for name in wanted if folded(name) not in present]) and shared:
        return choose_lesions(outlines, labels, [name for name in wanted if name not in absent], notes)
    if absent:
        raise InputError(f"--outlines {some(absent)}: no outline has that name. They are named: {listed}.")
    unknown = [name for name in roles if roles[name] == "unknown"]
    for slide, own in outlines.items():  # beside a named lesion, an unnamed outline may be a box around all
        names = {name_of(each) for each in own}
        if not chosen and "" in names and any(roles[name] == "lesion" for name in names - {""}):
            unknown, where[""] = ["", *unknown], slide
            break
    if unknown and (len(set(map(folded, unknown))) > 1 or "lesion" in roles.values()):
        raise InputError(
            f"It is unclear whether {unknown[0] or 'unnamed'!r}, in the outlines of "
            f"{where[unknown[0]]}, marks a lesion. List the names that do, as --outlines a,b. "
            f"The outlines are named: {listed}."
        )
    roles |= dict.fromkeys(unknown, "lesion")
    marking, cut = (
        [name or "unnamed" for name in roles if (roles[name] == "lesion") == kind] for kind in (True, False)
    )
    if marking and (cut or unknown):
        others = f"; cut out of them: {some(cut, 8)}" if cut else ""
        notes.append(f"Outlines that mark lesions: {some(marking, 8)}{others}.")
    found = {
        slide: _lesion([(each.area, roles[name_of(each)]) for each in own]) for slide, own in outlines.items()
    }
    return {slide: lesion for slide, lesion in found.items() if lesion.area > 0}


def _lesion(areas: Sequence[tuple[Any, str]]) -> Any:
    """Other tissue inside a lesion is cut out of it. A lesion inside other tissue, or a hole, stays."""
    cuts = [(area, role) for area, role in areas if role != "lesion"]
    tree, parts = shapely.STRtree([area for area, _ in cuts]), []
    for lesion in (area for area, role in areas if role == "lesion"):
        near = (cuts[at] for at in tree.query(lesion))
        own = [
            area
            for area, role in near
            if area.area <= lesion.area or (role == "hole" and not area.contains(lesion))
        ]
        parts.append(lesion - shapely.union_all(own))
    return shapely.union_all(parts)


def class_outside(labels: Mapping[str, str], lesions: Mapping[str, Any]) -> str:
    """The class of tissue outside the outlines: that of the slides which have none."""
    bare = sorted({label for slide, label in labels.items() if slide not in lesions})
    known = sorted({label for label in labels.values() if is_background(label)})
    marked = {labels[slide] for slide in lesions}
    unmarked = [label for label in bare if label not in marked]
    background = next(iter([label for label in known if label in bare] or known or unmarked), "normal")
    if len(unmarked) > 1 and not known:
        raise InputError(
            f"The slides labelled {some(map(repr, unmarked))} have no outlines. If one of these is tissue "
            "without a lesion, name it 'normal'. Outline the others, or remove the annotations altogether."
        )
    if lacking := [slide for slide, label in labels.items() if label != background and slide not in lesions]:
        raise InputError(
            f"No lesion is outlined on {some(lacking)} ({labels[lacking[0]]}), so all of it would count as "
            f"{background}. Outline it, leave it out, or remove all outlines to learn from slide labels."
        )
    if odd := [slide for slide in lesions if labels[slide] == background]:
        raise InputError(
            f"{some(odd)} is labelled {background!r}, yet has a lesion outlined. Mend the label, "
            "or list the names that mark lesions, as --outlines a,b."
        )
    return background


def labels_of(
    lesion: Any, corners: Array, extent: tuple[float, float], label: str, outside: str, tiling: Tiling
) -> Array:
    """The slide's label in its lesion, if it has one, and none at the lesion's edge."""
    labels = np.full(len(corners), outside, dtype=object)
    if lesion is not None:
        shares = covered(lesion, corners, extent)
        labels[shares > 1e-9] = ""
        labels[shares > tiling.cover + 1e-9] = label
    return labels


def covered(lesion: Any, corners: Array, extent: tuple[float, float]) -> Array:
    """The share of each patch that lies in the lesion."""
    boxes, shares = shapely.box(*corners.T, *(corners + extent).T), np.zeros(len(corners))
    parts = shapely.get_parts(lesion)
    shapely.prepare(parts)
    part, box = shapely.STRtree(boxes).query(parts, "intersects")
    areas, partly = shapely.area(boxes[box]), ~shapely.contains(parts[part], boxes[box])
    areas[partly] = shapely.area(shapely.intersection(parts[part[partly]], boxes[box[partly]]))
    np.add.at(shares, box, areas / np.prod(extent))
    return shares

"""ASAP XML, ImageScope XML, QuPath GeoJSON and masks, as named areas in a slide's own coordinates."""

import gzip
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import shapely
from shapely import affinity

from histozoo.api.errors import InputError
from histozoo.data.slides.kinds import MASKS, OUTLINES, Bounds
from histozoo.data.slides.masks import naming, read_mask

MAX_BYTES, MAX_VERTICES, MAX_OUTLINES, MAX_DEPTH = 500_000_000, 10_000_000, 100_000, 100
_TOO_DEEP = f"nested over the limit of {MAX_DEPTH} levels"
# QuPath's kinds of object, as each of its versions spells them.
_DETECTIONS = re.compile(r"(path)?(cell|detection|tile|tma_?core)(object)?", re.IGNORECASE)
_IMAGESCOPE_SHAPES = {"0": "freehand", "1": "rectangle", "2": "ellipse"}  # the rest are arrows and rulers
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_GEOJSON_KEYS = {"features", "geometry", "geometries", "coordinates"}


@dataclass(frozen=True)
class Outline:
    area: Any
    name: str = ""
    """Its class, group or layer. Empty if it has none."""
    title: str = ""
    """Free text, which may be a class or only a remark."""
    is_layer: bool = False
    """Whether the name is shared by a whole layer, so that a title can overrule it."""


def read_outlines(path: str, size: tuple[int, int], bounds: Bounds, tiles: bool = False) -> list[Outline]:
    """Points, lines and rulers have no area, and are left out. `size` and `bounds` are the slide's.

    QuPath's detections are left out too, but for its classified `tiles` if those are wanted.
    """
    with naming(path):
        if path.lower().endswith(MASKS):
            return [Outline(area, value) for value, area in read_mask(path, size, bounds).items()]
        if not path.lower().endswith((*OUTLINES, ".gz", ".zip")):
            raise InputError("no ASAP or ImageScope XML, GeoJSON or mask. Export it as one of these")
        name, data = _read(path)
        is_xml = name.lower().endswith(".xml")
        # Each vertex is a tag or a list of its own, so this needs no parsing.
        _limit(data.count(b"<" if is_xml else b"["), MAX_VERTICES, "vertices")
        found = _from_xml(fromstring(data)) if is_xml else _from_geojson(data, bounds, tiles)
        return [each for each in found if each.area.area > 0]


def to_qupath(area: Any, name: str, bounds: Bounds, colour: tuple[int, ...] = ()) -> dict[str, Any]:
    """GeoJSON that QuPath opens in the right place."""
    parts = shapely.get_parts(affinity.translate(area, -bounds[0], -bounds[1]))
    own = {"name": name} | ({"color": colour} if colour else {})
    feature = {"type": "Feature", "properties": {"objectType": "annotation", "classification": own}}
    features = [feature | {"geometry": part.__geo_interface__} for part in parts]
    return {"type": "FeatureCollection", "features": features}


def _read(path: str) -> tuple[str, bytes]:
    """With its name once unpacked. QuPath can compress its exports, and CAMELYON16 has many in one zip."""
    places = (Path(path), *Path(path).parents)
    archive = next((each for each in places if each.suffix.lower() == ".zip" and each.is_file()), None)
    with ExitStack() as files:
        if archive:
            packed = files.enter_context(zipfile.ZipFile(archive))
            if (name := places[0].relative_to(archive).as_posix()) == ".":
                names = [own for own in packed.namelist() if own.lower().endswith(OUTLINES)]
                if len(names := [own for own in names if "__MACOSX" not in own]) != 1:
                    raise InputError(f"it holds {len(names)} files of outlines. Unzip it, and name one")
                name = names[0]
            file: Any = files.enter_context(packed.open(name))
        else:
            name = path.lower().removesuffix(".gz")
            file = files.enter_context((open if name == path.lower() else gzip.open)(path, "rb"))
        _limit(len(data := file.read(MAX_BYTES + 1)), MAX_BYTES, "bytes")
    if not data.strip():
        raise InputError("it is empty. Export it again")
    return name, data


def _limit(found: int, most: int, what: str) -> None:
    if found > most:
        raise InputError(f"over the limit of {most:,} {what}. Export the annotations without the detections")


def _polygon(*rings: Any) -> Any:
    """A shell and its holes. A hand that crosses its own line still means the area within."""
    shell, *holes = (np.array([point[:2] for point in ring], float) for ring in rings)
    if not all(np.isfinite(ring).all() for ring in (shell, *holes)):
        raise InputError("a coordinate is not a number")
    area = shapely.Polygon(shell if len(shell) > 2 else None, [ring for ring in holes if len(ring) > 2])
    return shapely.make_valid(area, method="structure", keep_collapsed=False)


def _drawn(vertices: list[Element], shape: str) -> Any:
    """ASAP and ImageScope write the decimal comma of the computer that they run on."""
    points = [[float(vertex.attrib[axis].replace(",", ".")) for axis in "XY"] for vertex in vertices]
    if len(points) == 2 and shape in ("rectangle", "ellipse"):  # by opposite corners
        turns = np.linspace(0, 2 * np.pi, 256, endpoint=False)
        unit = np.c_[np.cos(turns), np.sin(turns)] if shape == "ellipse" else _SQUARE
        return _polygon(np.mean(points, axis=0) + np.ptp(points, axis=0) / 2 * unit)
    return _polygon(points)


def _from_xml(root: Element) -> Iterator[Outline]:
    """The parser fetches no entity, and stops at those that multiply."""
    level = [root]
    for _ in range(MAX_DEPTH):
        level = [child for each in level for child in each]
    if level:
        raise InputError(_TOO_DEEP)
    regions = list(root.iter("Region"))
    _limit(len(regions) or sum(1 for _ in root.iter("Annotation")), MAX_OUTLINES, "outlines")
    if root.tag == "ASAP_Annotations":
        return _from_asap(root)
    is_layered = root.tag == "Annotations" and len(root.findall("Annotation[Regions]")) == len(root)
    # HALO has the same tags, but words for its shapes.
    if is_layered and all(region.get("Type", "0").isdigit() for region in regions):
        return _from_imagescope(root)
    raise InputError(f"XML of an unknown kind (<{root.tag}>). Export it from ASAP, ImageScope or QuPath")


def _from_asap(root: Element) -> Iterator[Outline]:
    for each in root.iter("Annotation"):
        if (shape := each.get("Type", "").lower()) not in ("dot", "pointset", "measurement"):
            vertices = sorted(each.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0)))
            # Until the user names them, ASAP fills in a group and a name.
            group = re.sub(r"(?i)^none$", "", each.get("PartOfGroup", ""))
            title = re.sub(r"^Annotation \d+$", "", each.get("Name", ""))
            yield Outline(_drawn(vertices, shape), group, title)


def _from_imagescope(root: Element) -> Iterator[Outline]:
    # A layer of type 3 is an algorithm's result, which repeats the regions that it was run on.
    drawn = {layer: own for layer in root if layer.get("Type") != "3" and (own := list(_regions(layer)))}
    for layer, regions in drawn.items():
        name = layer.get("Name") or (f"layer {layer.get('Id')}" if len(drawn) > 1 else "")
        holes = [area for area, _, is_hole in regions if is_hole]
        for area, text, is_hole in regions:
            if not is_hole:
                cuts = shapely.union_all([hole for hole in holes if not hole.contains(area)])
                yield Outline(area - cuts, name, text, is_layer=True)
        if len(holes) == len(regions):  # a layer of holes alone is meant for the other layers
            yield Outline(shapely.union_all(holes), "negative")


def _regions(layer: Element) -> Iterator[tuple[Any, str, bool]]:
    """Each one's area and text, and whether it is a hole."""
    for region in layer.iter("Region"):
        if shape := _IMAGESCOPE_SHAPES.get(region.get("Type", "0")):
            is_hole = region.get("NegativeROA", "").lower() in ("1", "true")
            yield _drawn(list(region.iter("Vertex")), shape), region.get("Text", ""), is_hole


def _from_geojson(data: bytes, bounds: Bounds, tiles: bool) -> Iterator[Outline]:
    try:
        features = list(_features(json.loads(data), tiles))
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    _limit(len(features), MAX_OUTLINES, "outlines")
    for geometry, about in features:
        own = about.get("classification") or ""
        name = own.get("name") or ": ".join(own.get("names", [])) if isinstance(own, dict) else str(own)
        area = shapely.union_all([_polygon(*rings) for rings in _polygons(geometry) if rings])
        # QuPath counts from the corner of what was scanned, and OpenSlide from the file's.
        yield Outline(affinity.translate(area, *bounds[:2]), name, str(about.get("name") or ""))


def _features(tree: Any, tiles: bool, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """The geometry and the properties of each annotation."""
    if depth >= MAX_DEPTH:
        raise RecursionError
    for each in tree if isinstance(tree, list) else [tree]:
        if not isinstance(each, list) and not (isinstance(each, dict) and each.keys() & _GEOJSON_KEYS):
            raise InputError("JSON, but not GeoJSON. Export the objects from QuPath as GeoJSON")
        if isinstance(each, list) or "features" in each:
            yield from _features(each if isinstance(each, list) else each["features"], tiles, depth + 1)
            continue
        about = each.get("properties") or {}
        kind = str(about.get("objectType") or about.get("object_type") or about.get("type") or each.get("id"))
        is_wanted_tile = tiles and "tile" in kind.lower() and about.get("classification")
        if (geometry := each.get("geometry", each)) and (is_wanted_tile or not _DETECTIONS.fullmatch(kind)):
            yield geometry, about
        yield from _features(about.get("childObjects", []), tiles, depth + 1)


def _polygons(geometry: Any) -> list[Any]:
    """The rings of each. shapely's own reader stops at the slivers that a slip of the hand leaves."""
    match geometry["type"].lower():
        case "geometrycollection":
            return [rings for each in geometry["geometries"] for rings in _polygons(each)]
        case "polygon":
            return [geometry["coordinates"]]
        case "multipolygon":
            return geometry["coordinates"]
        case "point" | "multipoint" | "linestring" | "multilinestring":
            return []
    raise InputError(f"GeoJSON has no shape {geometry['type']!r}")

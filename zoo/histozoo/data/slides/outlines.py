"""ASAP XML, ImageScope XML, QuPath GeoJSON and masks, as named areas in a slide's own coordinates."""

import gzip
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import shapely
from shapely import affinity

from histozoo.api.errors import InputError
from histozoo.data.slides.kinds import MASKS, OUTLINES
from histozoo.data.slides.masks import naming, read_mask

MAX_BYTES = 500_000_000
_DETECTIONS = re.compile(r"cell|detection|tile|tmaCore|Path(Cell|Detection|Tile)Object")
Bounds = tuple[int, int, int, int]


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
    name = path.lower()
    with naming(path):
        if name.endswith(MASKS):
            found = [Outline(area, value) for value, area in read_mask(path, size, bounds).items()]
        elif name.endswith(".xml"):
            found = list(_from_xml(ElementTree.fromstring(_read(path))))
        elif name.endswith((*OUTLINES, ".gz", ".zip")):
            # QuPath counts from the corner of what was scanned, and OpenSlide from the file's.
            features = _from_geojson(json.loads(_read(path)), tiles)
            found = [replace(each, area=affinity.translate(each.area, *bounds[:2])) for each in features]
        else:
            raise InputError("no ASAP or ImageScope XML, GeoJSON or mask. Export it as one of these")
    return [each for each in found if each.area.area > 0]


def to_qupath(area: Any, name: str, bounds: Bounds, colour: tuple[int, ...] = ()) -> dict[str, Any]:
    """GeoJSON that QuPath opens in the right place."""
    parts = shapely.get_parts(affinity.translate(area, -bounds[0], -bounds[1]))
    about = {
        "objectType": "annotation",
        "classification": {"name": name} | ({"color": colour} if colour else {}),
    }
    features = [
        {"type": "Feature", "geometry": part.__geo_interface__, "properties": about} for part in parts
    ]
    return {"type": "FeatureCollection", "features": features}


def _read(path: str) -> bytes:
    """QuPath can compress its exports, and CAMELYON16 ships many outlines in one archive."""
    places = [Path(path), *Path(path).parents]
    with ExitStack() as files:
        if archive := next(
            (each for each in places if each.suffix.lower() == ".zip" and each.is_file()), None
        ):
            packed = files.enter_context(zipfile.ZipFile(archive))
            names = [name for name in packed.namelist() if "__MACOSX" not in name]
            if archive == places[0] and len(names) != 1:
                raise InputError("it holds several files. Unzip it, and name one")
            inside = names[0] if archive == places[0] else places[0].relative_to(archive).as_posix()
            file: Any = files.enter_context(packed.open(inside))
        else:
            file = files.enter_context((gzip.open if path.lower().endswith(".gz") else open)(path, "rb"))
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"over the limit of {MAX_BYTES // 10**6} MB for outlines")
    return data


def _sound(area: Any) -> Any:
    """A hand that crosses its own line still means the area within."""
    if not np.isfinite(shapely.get_coordinates(area)).all():
        raise InputError("a coordinate is not a number")
    return shapely.make_valid(area, method="structure", keep_collapsed=False)


def _polygon(points: list[list[float]]) -> Any:
    return _sound(shapely.Polygon(points if len(points) > 2 else None))


def _points(vertices: list[ElementTree.Element]) -> list[list[float]]:
    """ASAP and ImageScope write the decimal comma of the computer that they run on."""
    return [[float(vertex.attrib[axis].replace(",", ".")) for axis in "XY"] for vertex in vertices]


def _from_xml(root: ElementTree.Element) -> Iterator[Outline]:
    if root.tag == "ASAP_Annotations":
        return _from_asap(root)
    layers = root.findall("Annotation")
    if root.tag == "Annotations" and len(root.findall("Annotation[Regions]")) == len(root):
        return _from_imagescope(layers)
    raise InputError(f"XML of an unknown kind (<{root.tag}>). Export it from ASAP, ImageScope or QuPath")


def _from_asap(root: ElementTree.Element) -> Iterator[Outline]:
    for each in root.iter("Annotation"):
        if each.get("Type") not in ("Dot", "PointSet", "Measurement"):
            vertices = sorted(each.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0)))
            group = each.get("PartOfGroup", "None")
            yield Outline(_polygon(_points(vertices)), "" if group == "None" else group, each.get("Name", ""))


def _from_imagescope(layers: list[ElementTree.Element]) -> Iterator[Outline]:
    # A layer of type 3 is an algorithm's result, which repeats the regions that it was run on.
    drawn = {layer: list(_regions(layer)) for layer in layers if layer.get("Type") != "3"}
    drawn = {layer: regions for layer, regions in drawn.items() if regions}
    for layer, regions in drawn.items():
        name = layer.get("Name") or (f"layer {layer.get('Id')}" if len(drawn) > 1 else "")
        holes = [area for area, region in regions if region.get("NegativeROA") == "1"]
        for area, region in regions:
            if region.get("NegativeROA") != "1":
                cuts = shapely.union_all([hole for hole in holes if not hole.contains(area)])
                yield Outline(area - cuts, name, region.get("Text", ""), is_layer=True)
        if len(holes) == len(regions):  # a layer of holes alone is meant for the other layers
            yield Outline(shapely.union_all(holes), "negative")


def _regions(layer: ElementTree.Element) -> Iterator[tuple[Any, ElementTree.Element]]:
    for region in layer.iter("Region"):
        points, kind = _points(list(region.iter("Vertex"))), region.get("Type", "0")
        if kind in ("1", "2") and len(points) == 2:  # a rectangle or an ellipse, by opposite corners
            middle, half = np.mean(points, axis=0), abs(np.subtract(points[0], points[1])) / 2
            unit = shapely.box(-1, -1, 1, 1) if kind == "1" else shapely.Point(0, 0).buffer(1, quad_segs=64)
            yield affinity.affine_transform(unit, [half[0], 0, 0, half[1], *middle]), region
        elif kind in ("0", "1", "2"):
            yield _polygon(points), region


def _from_geojson(tree: Any, tiles: bool) -> Iterator[Outline]:
    if isinstance(tree, list):
        for each in tree:
            yield from _from_geojson(each, tiles)
    elif not isinstance(tree, dict) or not tree.keys() & {
        "features",
        "geometry",
        "geometries",
        "coordinates",
    }:
        raise InputError("JSON, but not GeoJSON. Export the objects from QuPath as GeoJSON")
    elif "features" in tree:
        yield from _from_geojson(tree["features"], tiles)
    elif geometry := tree.get("geometry", tree):
        about = tree.get("properties") or {}
        kind = about.get("objectType") or about.get("object_type") or tree.get("id")
        own = about.get("classification") or {}
        if not _DETECTIONS.fullmatch(str(kind)) or (tiles and own and kind in ("tile", "PathTileObject")):
            name = own if isinstance(own, str) else own.get("name") or ": ".join(own.get("names", []))
            parts = shapely.get_parts(shapely.get_parts(shapely.geometry.shape(geometry)))
            area = shapely.union_all([_sound(part) for part in parts if part.geom_type == "Polygon"])
            yield Outline(area, name, str(about.get("name") or ""))

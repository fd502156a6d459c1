"""Writing slides and outlines in the formats that scanners and viewers use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image


def write_slide(path: Path, image: Image.Image, mpp: float, quality: int = 85) -> None:
    """A pyramidal TIFF of JPEG tiles, each level half the last."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(max(2, (max(image.size) // 256).bit_length())):
            image, per_cm = image.reduce(2) if level else image, 1e4 / mpp / 2**level
            file.write(
                np.asarray(image),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": quality},
                subfiletype=int(level > 0),
                resolution=(per_cm, per_cm),
                resolutionunit="centimeter",
                metadata=None,
                maxworkers=1,
            )


def write_asap(path: Path, groups: Mapping[str, Sequence[Any]]) -> None:
    """Each group's polygons, as (corners, 2) in level-0 pixels."""
    root = ElementTree.Element("ASAP_Annotations")
    outlines, listed = (ElementTree.SubElement(root, tag) for tag in ("Annotations", "AnnotationGroups"))
    for group, polygons in groups.items():
        ElementTree.SubElement(listed, "Group", Name=group, PartOfGroup="None", Color="#00c83c")
        for corners in polygons:
            about = {
                "Name": f"Annotation {len(outlines)}",
                "Type": "Polygon",
                "PartOfGroup": group,
                "Color": "#F4FA58",
            }
            points = ElementTree.SubElement(
                ElementTree.SubElement(outlines, "Annotation", about), "Coordinates"
            )
            for order, (x, y) in enumerate(corners):
                ElementTree.SubElement(points, "Coordinate", Order=str(order), X=f"{x:.1f}", Y=f"{y:.1f}")
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, xml_declaration=True)

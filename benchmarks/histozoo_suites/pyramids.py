"""Writing slides and outlines in the formats that scanners and viewers use."""

import json
from pathlib import Path
from typing import Any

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


def write_qupath(path: Path, name: str, corners: Any) -> None:
    """One outline, as (corners, 2) in level-0 pixels."""
    ring = np.round([*corners, corners[0]], 1).tolist()
    about = {"objectType": "annotation", "classification": {"name": name}}
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": about}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))

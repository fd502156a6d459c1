"""Small synthetic slides and outlines, written without the code under test."""

import io
import json

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from helpers import write_table

GLASS, PINK, PURPLE = (240, 240, 240), (225, 150, 200), (120, 60, 160)
SMALL = {"mpp": 0.5, "patch_px": 32}


def painted(size, *boxes, glass=GLASS, seed=0, noise=6):
    """Each box is (left, top, right, bottom, colour)."""
    pixels, rng = np.full((size[1], size[0], 3), glass, np.uint8), np.random.default_rng(seed)
    for left, top, right, bottom, colour in boxes:
        pixels[top:bottom, left:right] = rng.normal(colour, noise, (bottom - top, right - left, 3)).clip(
            0, 255
        )
    return pixels


def write_tiff(path, pixels, mpp=0.5, levels=(), compression="zlib", tile=64):
    """`levels` are the sizes of the smaller levels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = {"resolution": tuple(1e4 / np.broadcast_to(mpp, 2)), "resolutionunit": 3} if mpp else {}
    with tifffile.TiffWriter(path) as file:
        for size in (None, *levels):
            own = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX)) if size else pixels
            file.write(
                own,
                tile=(tile, tile),
                compression=compression,
                subfiletype=int(bool(size)),
                metadata=None,
                **scale,
            )
    return str(path)


def write_leica(path, pixels, offset, whole):
    """At 0.5 µm/px. OpenSlide gives such a file bounds, and no pixels outside them."""

    def image(ifd, size, view, corner):
        return (
            f'<image><pixels><dimension sizeX="{size[0]}" sizeY="{size[1]}" r="0" ifd="{ifd}"/></pixels>'
            f'<view sizeX="{500 * view[0]}" sizeY="{500 * view[1]}" offsetX="{500 * corner[0]}" '
            f'offsetY="{500 * corner[1]}"/><scanSettings><objectiveSettings><objective>20</objective>'
            "</objectiveSettings><illuminationSettings><illuminationSource>brightfield</illuminationSource>"
            "</illuminationSettings></scanSettings></image>"
        )

    size = pixels.shape[1::-1]
    about = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{500 * whole[0]}" sizeY="{500 * whole[1]}">'
        f"{image(0, (64, 64), whole, (0, 0))}{image(1, size, size, offset)}</collection></scn>"
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        shared = {"tile": (64, 64), "metadata": None, "resolution": (2e4, 2e4), "resolutionunit": 3}
        file.write(painted((64, 64)), description=about, **shared)
        file.write(pixels, **shared)
    return str(path)


def write_mirax(path, pixels, scanned, side=64):
    """At 0.5 µm/px, with one level. Only the `scanned` (column, row) tiles exist; the rest is to be black."""
    folder, across, data, entries = path.with_suffix(""), pixels.shape[1] // side, io.BytesIO(), []
    folder.mkdir(parents=True)
    for column, row in scanned:
        start = data.tell()
        Image.fromarray(pixels[row * side :, column * side :][:side, :side]).save(data, "PNG")
        entries += [row * across + column, start, data.tell() - start, 0]
    (folder / "Data0000.dat").write_bytes(data.getvalue())
    # After its version and the slide's id, pointers lead from the root to the level, and on to its one page.
    index = np.array([16, 0, 20, 0, 28, len(scanned), 0, *entries], "<i4")
    (folder / "Index.dat").write_bytes(b"01.02abc" + index.tobytes())
    (folder / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_ID=abc\nIMAGENUMBER_X={across}\nIMAGENUMBER_Y={len(pixels) // side}\n"
        "OBJECTIVE_MAGNIFICATION=20\n[HIERARCHICAL]\nHIER_COUNT=1\nNONHIER_COUNT=0\nINDEXFILE=Index.dat\n"
        "HIER_0_NAME=Slide zoom level\nHIER_0_COUNT=1\nHIER_0_VAL_0_SECTION=L\n"
        "[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n[L]\nIMAGE_CONCAT_FACTOR=0\nOVERLAP_X=0\nOVERLAP_Y=0\n"
        "MICROMETER_PER_PIXEL_X=0.5\nMICROMETER_PER_PIXEL_Y=0.5\nIMAGE_FORMAT=PNG\nIMAGE_FILL_COLOR_BGR=0\n"
        f"DIGITIZER_WIDTH={side}\nDIGITIZER_HEIGHT={side}\n"
    )
    Image.fromarray(pixels[::8, ::8]).save(path, "JPEG")
    return str(path)


def damage(path, column, row, keep=0.5):
    """Overwrites all but the start of one tile of level 0."""
    with tifffile.TiffFile(path) as file:
        page = file.pages[0]
        at = row * -(-page.imagewidth // page.tilewidth) + column
        start, length = page.dataoffsets[at], page.databytecounts[at]
    with open(path, "r+b") as file:
        file.seek(start + int(keep * length))
        file.write(b"\x55" * (length - int(keep * length)))


def square(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def asap(path, *outlines):
    """Each is a group and its corners."""
    parts = [
        f'<Annotation Name="Annotation {at}" Type="Polygon" PartOfGroup="{group}"><Coordinates>'
        + "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(corners))
        + "</Coordinates></Annotation>"
        for at, (group, corners) in enumerate(outlines)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<ASAP_Annotations><Annotations>{''.join(parts)}</Annotations></ASAP_Annotations>")
    return str(path)


def qupath(path, *features):
    """Each is a class and a list of polygons, each a list of rings."""
    listed = [
        {
            "type": "Feature",
            "geometry": {
                "type": "MultiPolygon",
                "coordinates": [[[*ring, ring[0]] for ring in each] for each in polygons],
            },
            "properties": {"classification": {"name": name}} if name else {},
        }
        for name, polygons in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": listed}))
    return str(path)


LESION = (64, 64, 160, 160)


def node(has_lesion, seed):
    """Tissue of 6 by 6 small patches, and maybe a lesion of 3 by 3."""
    return painted((256, 256), (32, 32, 224, 224, PINK), *[(*LESION, PURPLE)] * has_lesion, seed=seed)


def slide_cohort(root, splits=(("train", 8), ("val", 2), ("test", 4)), seed=0, name="slides.csv"):
    """Odd slides have a lesion."""
    rows = []
    for split, count in splits:
        for at in range(count):
            stem = f"{split}{seed}-{at}"
            write_tiff(root / f"{stem}.tif", node(at % 2, [seed, len(rows)]))
            outline = (
                asap(root / f"{stem}.xml", ("Tumor", square(*LESION))) and f"{stem}.xml" if at % 2 else ""
            )
            rows.append((f"{stem}.tif", ("normal", "tumour")[at % 2], outline, split))
    return write_table(root, pd.DataFrame(rows, columns=["path", "label", "annotation", "split"]), name)

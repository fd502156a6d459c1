"""Assembles slides from the tiles of Kather et al. 2016: real tissue, in an arrangement that is not.

    python assemble_slides.py kather2016.csv FOLDER

A slide is six by six tiles of one source slide, and no tile is used twice. Half of the slides hold
one lesion, of 1 to 25 tumour tiles. A source slide feeds one split only.
"""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from histozoo_suites.pyramids import write_qupath, write_slide

TILE_PX, MPP, SIDE, MARGIN_PX = 150, 0.495, 6, 130
SOURCES = {"train": ("01", "02", "03", "04", "08"), "val": ("06", "10"), "test": ("05", "07", "09")}
LESIONS = (16, 1, 9, 4, 25, 2, 12, 6)
# The "complex" class holds single tumour cells, so it is neither lesion nor normal. "Empty" is glass.
TUMOUR, NORMAL = "01_TUMOR", ("02_STROMA", "04_LYMPHO", "05_DEBRIS", "06_MUCOSA", "07_ADIPOSE")
TABLE = "slides-assembled-from-kather2016.csv"


def assemble(listing: Path, folder: Path) -> Path:
    tiles, rng, rows = pd.read_csv(listing), np.random.default_rng(0), []
    for split, sources in SOURCES.items():
        sizes = cycle(LESIONS)
        for source in sources:
            own = tiles[tiles["group"] == f"slide-{source}"].sort_values("path")
            tumour, normal = (
                [listing.parent / path for path in rng.permutation(own.loc[own["label"].isin(kind), "path"])]
                for kind in ([TUMOUR], NORMAL)
            )
            for number in range(len(normal)):
                size = min(next(sizes), len(tumour)) if number % 2 == 0 else 0
                if len(normal) < SIDE**2 - size or (number % 2 == 0 and not size):
                    break
                name = f"{source}-{number:02d}"
                lesion = [tumour.pop() for _ in range(size)]
                _write(folder, name, lesion, sorted(normal.pop() for _ in range(SIDE**2 - size)), rng)
                label, outline = ("tumour", f"outlines/{name}.geojson") if size else ("normal", "")
                rows.append((f"slides/{name}.tif", label, outline, split, f"source-{source}", size))
    columns = ["path", "label", "annotation", "split", "site", "lesion_tiles"]
    table = pd.DataFrame(rows, columns=columns)
    table.assign(group=table["path"].str[7:-4]).to_csv(folder / TABLE, index=False)
    return folder / TABLE


def _write(folder: Path, name: str, lesion: list[Path], normal: list[Path], rng: np.random.Generator) -> None:
    """The lesion fills a square row by row. Normal tiles come sorted by class, so that like lies by like."""
    across = int(np.ceil(len(lesion) ** 0.5))
    left, top = rng.integers(0, SIDE - across + 1, 2).tolist()
    cells = [(left + at % across, top + at // across) for at in range(len(lesion))]
    rest = [(column, row) for row in range(SIDE) for column in range(SIDE) if (column, row) not in cells]
    corner = rng.integers(0, MARGIN_PX, 2) + 30  # so that patches do not line up with the tiles
    image = Image.new("RGB", (SIDE * TILE_PX + MARGIN_PX + 60,) * 2, (242, 242, 242))
    for cell, path in zip([*cells, *rest], [*lesion, *normal], strict=True):
        image.paste(Image.open(path), tuple(corner + TILE_PX * np.array(cell)))
    write_slide(folder / f"slides/{name}.tif", image, MPP, quality=93)
    if cells:
        area = shapely.union_all([shapely.box(x, y, x + 1, y + 1) for x, y in cells]).simplify(0)
        outline = corner + TILE_PX * shapely.get_coordinates(area)[:-1]
        write_qupath(folder / f"outlines/{name}.geojson", "Tumor", outline)


if __name__ == "__main__":
    print(assemble(*map(Path, sys.argv[1:])))

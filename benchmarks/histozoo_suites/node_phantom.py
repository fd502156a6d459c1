"""Synthetic lymph node sections. Metastases have large, varied nuclei, and germinal centres mimic them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from histozoo_suites.pyramids import write_qupath, write_slide

Array = NDArray[Any]
_DRAWN_MPP = 0.5
# For lymphoid tissue, a germinal centre and tumour: the share of lattice points with a nucleus, its radius
# in px and how much that varies, its darkness, and the eosin around it.
_TISSUES = np.array([[0.95, 5.6, 0.10, 200, 55], [0.55, 7.4, 0.20, 160, 72], [0.45, 8.6, 0.28, 160, 88]])
_LATTICE_PX = 15


@dataclass(frozen=True)
class Site:
    name: str
    mpp: float
    stains: tuple[tuple[float, ...], ...]
    """The optical densities of its haematoxylin and its eosin."""
    blur_px: float


HOME = Site("internal", 0.25, ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11)), 1.3)
AWAY = Site("external", 0.5, ((0.50, 0.62, 0.16), (0.22, 1.25, 0.50)), 1.6)
FIXED = Site("paraffin", 0.25, ((0.70, 0.76, 0.36), (0.12, 0.90, 0.28)), 0.8)
# A split, its number of slides, their site and their side in px at the drawn scale.
COHORT = (
    ("train", 76, HOME, 704),
    ("val", 10, HOME, 704),
    ("test", 24, HOME, 1024),
    ("external", 16, AWAY, 1024),
)
PRETRAINING = (("train", 30, FIXED, 864), ("val", 6, FIXED, 864))


def draw_cohort(folder: Path, splits: Sequence[tuple[str, int, Site, int]] = COHORT, seed: int = 0) -> Path:
    """Writes the slides, their outlines and their table, the same each time, and returns the table's path."""
    slides = [(split, at, site, side) for split, count, site, side in splits for at in range(count)]
    lines = ["path,label,annotation,split,group,site"]
    for split, at, site, _ in slides:
        name, label = f"{split}-{at:02d}", ("normal", "tumour")[at % 2]
        outline = f"outlines/{name}.geojson" * (at % 2)
        lines.append(f"slides/{name}.tif,{label},{outline},{split},{site.name}-{name},{site.name}")
    rngs = (np.random.default_rng([seed, number]) for number in range(len(slides)))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rng, slide: _draw(folder, rng, *slide), rngs, slides))
    table = folder / "synthetic.csv"
    table.write_text("\n".join(lines) + "\n")
    return table


def _blob(rng: np.random.Generator, centre: Array, radius_px: float) -> Array:
    turn = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    wobble = sum(rng.uniform(0, 0.16 / wave) * np.sin(wave * turn + rng.uniform(0, 7)) for wave in (2, 3, 5))
    return centre + np.c_[radius_px * (1 + wobble)] * np.c_[np.cos(turn), np.sin(turn)]


def _draw(folder: Path, rng: np.random.Generator, split: str, at: int, site: Site, side: int) -> None:
    def somewhere(radius_px: float) -> Array:
        reach = max(0.45 * side - 1.1 * radius_px, 0) / 2**0.5
        return _blob(rng, side / 2 + rng.uniform(-reach, reach, 2), radius_px)

    node = _blob(rng, np.full(2, side / 2), 0.46 * side)
    centres = [somewhere(rng.uniform(60, 0.22 * side)) for _ in range(rng.integers(1, 2 + side // 400))]
    least = 90 if split in ("test", "external") else 170  # so that every training slide has a tumour patch
    lesions = [somewhere(least * (0.33 * side / least) ** rng.uniform())] * (at % 2)
    kinds = Image.new("L", (side, side), 3)
    for kind, polygons in enumerate(([node], centres, lesions)):
        for polygon in polygons:
            ImageDraw.Draw(kinds).polygon(polygon.ravel().tolist(), fill=kind)

    # Each patient's germinal centres and tumour are more or less alike.
    tissues = _TISSUES * rng.uniform(0.93, 1.07, _TISSUES.shape)
    tissues[1] += rng.uniform(-0.3, 0.35) * (_TISSUES[2] - _TISSUES[1])
    tissues[2] = _TISSUES[1] + rng.uniform(0.8, 1.7) * (_TISSUES[2] - _TISSUES[1])
    eosin = kinds.point([*tissues[:, 4].astype(int).tolist(), *[0] * 253]).filter(ImageFilter.BoxBlur(6))
    grain = Image.fromarray(rng.integers(170, 256, (side // 14,) * 2, dtype=np.uint8)).resize((side, side))
    layers = [_nuclei(rng, np.asarray(kinds), tissues), ImageChops.multiply(eosin, grain)]
    blur = ImageFilter.GaussianBlur(site.blur_px * rng.uniform(0.7, 1.3))
    first, second = (np.asarray(layer.filter(blur)) for layer in layers)

    stains = np.array(site.stains) * rng.uniform(0.7, 1.3, (2, 1)) + rng.normal(0, 0.03, (2, 3))
    levels = np.stack(np.meshgrid(*[np.arange(256) / 255] * 2, indexing="ij"), -1).reshape(-1, 2)
    amounts = levels * (2.0, 1.8)
    colours = (245 * np.exp(-amounts @ stains)).clip(0, 255).astype(np.uint8)
    zoom, name = _DRAWN_MPP / site.mpp, f"{split}-{at:02d}"
    image = Image.fromarray(colours.take(256 * first.astype(np.intp) + second, axis=0))
    image = image.resize((int(side * zoom),) * 2, Image.Resampling.BILINEAR)
    write_slide(folder / f"slides/{name}.tif", image, site.mpp)
    if lesions:
        write_qupath(folder / f"outlines/{name}.geojson", "Tumor", zoom * lesions[0])


def _nuclei(rng: np.random.Generator, kinds: Array, tissues: Array) -> Image.Image:
    lattice = np.arange(0, len(kinds), _LATTICE_PX)
    places = np.stack(np.meshgrid(lattice, lattice), -1).reshape(-1, 2)
    places = (places + rng.integers(-5, 6, places.shape)).clip(0, len(kinds) - 1)
    own = np.r_[tissues, np.zeros((1, 5))][kinds[places[:, 1], places[:, 0]]]
    there = rng.random(len(own)) < own[:, 0]
    places, own = places[there], own[there]
    radii = own[:, 1:2] * np.exp(
        own[:, 2:3] * (rng.normal(0, 0.8, (len(own), 1)) + rng.normal(0, 0.5, (len(own), 2)))
    )
    shades = (own[:, 3] * rng.uniform(0.75, 1.25, len(own))).clip(0, 255).astype(int)
    layer = Image.fromarray((kinds < 3).astype(np.uint8) * 14)
    pen = ImageDraw.Draw(layer)
    for box, shade in zip(np.c_[places - radii, places + radii].tolist(), shades.tolist(), strict=True):
        pen.ellipse(box, fill=shade)
    return layer

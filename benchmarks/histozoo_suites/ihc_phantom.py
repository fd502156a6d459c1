"""Synthetic images from tissue-microarray cores, stained with DAB and haematoxylin.

A core's score comes from the share of its tumour that is stained, and its images inherit the score.
As in tissue, the share varies within a core, patients differ in their stain, and red blood cells
are brown without counting.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE_PX = 160
SHARES = {"0": (0, 0), "1": (0.01, 0.05), "2": (0.05, 0.15), "3": (0.15, 0.30), "4": (0.30, 0.70)}
# Optical densities of haematoxylin and DAB: Ruifrok and Johnston, Anal Quant Cytol Histol 2001.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.27, 0.57, 0.78]])
_SPLITS = ("train", "test", "train", "val", "train", "test", "train")


def draw_cohort(folder: Path, n_patients: int = 35, per_core: int = 4) -> Path:
    """Writes three cores a patient and their table, the same each time, and returns the table's path."""
    rng = np.random.default_rng(0)
    lines = ["path,score,patient,core,split"]
    for number in range(n_patients):
        patient, split = f"patient-{number:02d}", _SPLITS[number // 5 % len(_SPLITS)]
        stains = _STAINS * rng.uniform(0.6, 1.3, (2, 1)) + rng.normal(0, 0.025, (2, 3))
        wash, zoom = rng.uniform(0, 0.1), rng.uniform(0.85, 1.15)
        for core in range(3):
            score = list(SHARES)[(number + core) % len(SHARES)]
            share = rng.uniform(*SHARES[score])
            (folder / score).mkdir(parents=True, exist_ok=True)
            for index, part in enumerate(rng.dirichlet([8] * per_core)):
                amounts = _stain_amounts(rng, min(1, share * part * per_core), wash, zoom)
                pixels = 246 * 10 ** -(amounts @ stains) + rng.normal(0, 3, (SIZE_PX, SIZE_PX, 3))
                name = f"{score}/{patient}_core-{core}_{index}.jpg"
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name, quality=92)
                lines.append(f"{name},{score},{patient},{patient}-{core},{split}")
    table = folder / "synthetic.csv"
    table.write_text("\n".join(lines) + "\n")
    return table


def _field(rng: np.random.Generator, grain: int) -> np.ndarray:
    """Smooth noise, with about `grain` hills across."""
    coarse = Image.fromarray(rng.random((grain, grain), np.float32))
    return np.asarray(coarse.resize((SIZE_PX, SIZE_PX), Image.Resampling.BICUBIC))


def _stain_amounts(rng: np.random.Generator, share: float, wash: float, zoom: float) -> np.ndarray:
    """(size, size, 2): glass, stroma and nests of tumour, `share` of which is stained."""
    layout, hypoxia = _field(rng, 5), _field(rng, 6)
    glass_level, tumour_level = np.quantile(layout, [rng.uniform(0, 0.25), rng.uniform(0.3, 0.55)])
    tissue, tumour = layout > glass_level, layout > tumour_level
    stained = tumour & (hypoxia > np.quantile(hypoxia[tumour], 1 - share))

    nuclei, membranes, blood = (Image.new("L", (SIZE_PX, SIZE_PX)) for _ in range(3))
    spacing = 10 * zoom
    lattice = np.mgrid[0:SIZE_PX:spacing, 0:SIZE_PX:spacing].reshape(2, -1).T
    for x, y in (lattice + rng.normal(0, spacing / 4, lattice.shape)).clip(0, SIZE_PX - 1):
        if tumour[int(y), int(x)]:
            _disc(nuclei, x, y, rng.uniform(2, 3.4) * zoom, fill=int(rng.uniform(130, 255)))
            _disc(membranes, x, y, 0.6 * spacing, outline=255)
        elif rng.random() < 0.4:
            _disc(nuclei, x, y, 1.5 * zoom, fill=255)
    stroma = np.argwhere(tissue & ~tumour)
    for y, x in stroma[rng.integers(len(stroma), size=rng.poisson(1))]:
        for dx, dy in rng.normal(0, 4, (rng.integers(3, 12), 2)):
            _disc(blood, x + dx, y + dy, 1.8 * zoom, fill=255)

    dark, rim, cells = (np.asarray(layer) / 255 for layer in (nuclei, membranes, blood))
    haematoxylin = tissue * (0.12 + 0.12 * _field(rng, 30) + 0.1 * tumour + 0.6 * dark)
    dab = tissue * (wash + 0.9 * cells) + stained * (1 - dark) * (0.45 + 0.4 * rim) * rng.uniform(0.7, 1.2)
    layers = (Image.fromarray((150 * each).clip(0, 255).astype(np.uint8)) for each in (haematoxylin, dab))
    return np.dstack([np.asarray(layer.filter(ImageFilter.GaussianBlur(0.6))) for layer in layers]) / 150


def _disc(layer: Image.Image, x: float, y: float, radius_px: float, **style: int) -> None:
    ImageDraw.Draw(layer).circle((x, y), radius_px, **style)

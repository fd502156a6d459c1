"""Synthetic 10x fields of heart and vessel walls. The muscles differ in their fibres, and only on average."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histozoo_suites.tissue_phantom import H_AND_E

Array = NDArray[Any]
BLOCK_PX, COLUMNS, ROWS = 100, 20, 15
# The fibres' period in px, their contrast, the grain between them, and the share of nuclei.
_TISSUES = {
    "EA": (7.0, 0.17, 0.050, 0.030),
    "LV": (9.0, 0.13, 0.055, 0.025),
    "MA": (6.0, 0.08, 0.065, 0.060),
    "HE": (13.0, 0.15, 0.075, 0.035),
    "LC": (17.0, 0.13, 0.040, 0.012),
    "LR": (30.0, 0.00, 0.004, 0.000),
}
_NAMES = (*_TISSUES, "EP")
_EOSIN = np.array([0.62, 0.56, 0.66, 0.68, 0.34, 0.02], np.float32)
# Each field's organ, and any second one: coronaries in the heart, and a vein beside its artery.
_TRAIN = ("EA", "LV", "MA", "HE") * 2 + ("EA", "LV", "MA LV", "HE MA")
_TEST = ("EA", "LV", "MA", "HE", "EA", "LV", "MA LV", "HE MA")


def draw_cohort(folder: Path, seed: int = 5) -> Path:
    """Writes the fields and the table of their blocks, the same each time, and returns the table's path."""
    (folder / "fields").mkdir(parents=True, exist_ok=True)

    def draw(number: int, organs: str) -> list[str]:
        rng = np.random.default_rng([seed, number])
        name = f"fields/{number:02d}-{organs.replace(' ', '-')}.jpg"
        tissues = _layout(rng, [_NAMES.index(organ) for organ in organs.split()])
        _paint(rng, tissues).save(folder / name, quality=92)
        split = "train" if number < len(_TRAIN) else "test"
        return [
            f"{name},{column * BLOCK_PX},{row * BLOCK_PX},{_NAMES[label]},{split},person-{number:02d}"
            for (row, column), label in np.ndenumerate(_labels(tissues))
        ]

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        lines = [line for own in pool.map(draw, range(len(_TRAIN + _TEST)), _TRAIN + _TEST) for line in own]
    table = folder / "synthetic.csv"
    table.write_text("\n".join(["path,x,y,label,split,group", *lines]) + "\n")
    return table


def _smooth(rng: np.random.Generator, across: int, size: tuple[int, int]) -> Array:
    """Noise of about unit spread, with so many bumps across."""
    coarse = rng.standard_normal((max(2, across * ROWS // COLUMNS), across), np.float32)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def _layout(rng: np.random.Generator, organs: list[int]) -> Array:
    """Tissues at ten points a block's side: rings of lumen and wall in loose tissue, which has gaps."""
    size, loose, light = (10 * COLUMNS, 10 * ROWS), _NAMES.index("LC"), _NAMES.index("LR")
    ys, xs = np.indices(size[::-1]) / 10
    tissues = np.where(_smooth(rng, 9, size) > 1.1, light, loose)
    is_heart, flip = _NAMES[organs[0]] == "HE", rng.choice([-1, 1])
    # A centre, and the radii of the lumen and of the wall, in blocks.
    rings: list[tuple[float, ...]] = [
        (rng.uniform(-6, -3), rng.uniform(5, 10), 9, 21 if is_heart else rng.uniform(15, 18))
    ]
    if organs[1:]:
        rings = [(-4, 7, 7.5, 22), (14, 8, 2.2, 4.5)] if is_heart else [(4, 6, 2.6, 6), (19, 9, 3.5, 7.5)]
    for organ, (x, y, lumen, wall) in zip(organs, rings, strict=True):
        apart = np.hypot(xs - x, ys - y) + 0.4 * _smooth(rng, 6, size)
        tissues = np.select([apart < lumen, apart < wall], [light, organ], tissues)
    tissues[(_smooth(rng, 12, size) > 2) & (tissues == organs[0])] = light  # tears, which nothing lines
    return tissues[:, ::flip]


def _labels(tissues: Array) -> Array:
    """A block's commonest tissue. The wall's blocks along a lumen, as opposed to a tear, hold its lining."""
    from scipy import ndimage

    blocks = tissues.reshape(ROWS, 10, COLUMNS, 10)
    labels = np.argmax([(blocks == at).sum(axis=(1, 3)) for at in range(len(_TISSUES))], axis=0)
    regions = ndimage.label(labels == _NAMES.index("LR"))[0]
    lumen = (regions > 0) & (np.bincount(regions.ravel())[regions] >= 12)
    return np.where(
        ndimage.binary_dilation(lumen) & (labels < _NAMES.index("LC")), _NAMES.index("EP"), labels
    )


def _paint(rng: np.random.Generator, tissues: Array) -> Image.Image:
    size = COLUMNS * BLOCK_PX, ROWS * BLOCK_PX

    def enlarged(values: Array) -> Array:
        return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))

    # Each trait varies between fields, and from place to place within one.
    traits = np.array(list(_TISSUES.values()))[tissues] * np.exp(rng.normal(0, 0.04, 4))
    period, contrast, grain, nuclei = (
        own * np.exp(0.16 * _smooth(rng, 24, tissues.shape[::-1])) for own in np.moveaxis(traits, 2, 0)
    )
    heading = rng.uniform(-0.3, 0.3)
    ys, xs = np.indices(size[::-1], np.float32)
    along = np.float32(np.cos(heading)) * xs + np.float32(np.sin(heading)) * ys + 9 * _smooth(rng, 30, size)
    # A few fixed periods, since one that varied smoothly would tear the fibres.
    rounded = Image.fromarray((1.12 ** np.rint(np.log(period) / np.log(1.12))).astype(np.float32))
    fibres = np.sin(
        np.float32(2 * np.pi) * along / np.asarray(rounded.resize(size, Image.Resampling.NEAREST))
    )
    eosin = (
        enlarged(_EOSIN[tissues]) + enlarged(contrast) * fibres + enlarged(grain) * _smooth(rng, 1000, size)
    )
    dots = (4 * (_smooth(rng, 260, size) - enlarged(np.sqrt(-2 * np.log(4 * nuclei + 1e-9)) - 0.3))).clip(
        0, 1
    )
    stains = (H_AND_E * rng.uniform(0.8, 1.25, (2, 1)) + rng.normal(0, 0.03, (2, 3))).astype(np.float32)
    glare = 2 * rng.standard_normal(eosin.shape, np.float32)
    channels = (244 * np.exp(-1.3 * dots * h - eosin * e) + glare for h, e in stains.T)
    return Image.merge("RGB", [Image.fromarray(own.clip(0, 255).astype(np.uint8)) for own in channels])

"""Synthetic data and two small backbones, to try other plugins on with no download."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image

from histozoo.api.contracts import Array, Image
from histozoo.api.hooks import hookimpl
from histozoo.api.records import Backbone

FUNCTION, NETWORK = "toy-function", "toy-network"


def draw_cohort(folder: Path) -> Path:
    """Twelve slides of nine patches, with every column that a plugin can need. Tumour is darker."""
    rng, rows = np.random.default_rng(0), []
    for slide, at in np.ndindex(12, 9):
        label = "tumour" if slide % 2 and at < 5 else "normal"
        pixels = rng.normal((150, 90, 170) if label == "tumour" else (220, 150, 200), 25, (32, 32, 3))
        PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{slide}-{at}.png")
        about = {"slide": slide, "group": slide, "slide_label": ("normal", "tumour")[slide % 2]}
        about |= {"split": ("train", "train", "train", "train", "val", "test")[slide // 2], "site": slide % 3}
        rows.append(
            {"path": f"{slide}-{at}.png", "label": label, "x": at % 3 * 32, "y": at // 3 * 32, "mpp": 0.5}
            | about
        )
    pd.DataFrame(rows).to_csv(table := folder / "synthetic.csv", index=False)
    return table


def _quantiles(image: Image) -> Array:
    return np.quantile(image, np.linspace(0.1, 0.9, 8), axis=(0, 1))


def _network() -> Any:
    from torch import nn

    return nn.Sequential(*(nn.Sequential(nn.Conv2d(width, 8, 3, 2), nn.ReLU()) for width in (3, 8)))


@hookimpl
def histozoo_backbones() -> list[Backbone]:
    return [
        Backbone(FUNCTION, function=_quantiles),
        Backbone(NETWORK, network=_network, size_px=16, mean=(0.5,), std=(0.25,)),
    ]

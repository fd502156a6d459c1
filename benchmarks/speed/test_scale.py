"""Time and memory as the data grows tenfold, on synthetic tiles."""

import time
from pathlib import Path

import numpy as np
import pytest
import simplejpeg

import histozoo

RUN = ("-m", "histozoo", "run", "classify", "--data", "tiles", "--group-from", r"P\d+")
WIDE = """import numpy as np
import histozoo

MIXING = np.random.default_rng(0).normal(size=(48, 2048)).astype(np.float32) / 500

def wide(image):
    return np.maximum((image[::4, ::4].ravel() - np.float32(140)) @ MIXING, 0)

histozoo_backbones = histozoo.hookimpl(lambda: [histozoo.Backbone("wide", function=wide)])"""


def write_tiles(count, size_px, n_classes):
    rng = np.random.default_rng(0)
    for index in range(count):
        label, patient = index % n_classes, index // n_classes % 200
        (path := Path(f"tiles/{label}/P{patient}_{index}.jpg")).parent.mkdir(parents=True, exist_ok=True)
        level = 60 + 10 * label + patient % 7 + rng.integers(30, size=3)
        pixels = level + rng.integers(100, size=(size_px, size_px, 3))
        path.write_bytes(simplejpeg.encode_jpeg(pixels.astype(np.uint8)))
    time.sleep(2)  # the scan does not trust files that are any younger


@pytest.mark.parametrize("n_images", [10_000, 100_000])
def test_scale(n_images, forget, once, process, figure):
    backbone = "resnet50:size_px=32"
    write_tiles(n_images, 64, 4)
    histozoo.run("demo", backbone=backbone, out="warm")
    forget("features")
    name = f"scale: {backbone}, {n_images:,} tiles"
    once(name, process, *RUN, "-b", backbone, name=name)
    began = time.perf_counter()
    process(*RUN, "-b", backbone)
    figure(f"{name}, s to find it done", time.perf_counter() - began)


def test_as_many_cached_features_as_pcam_has(once, process, figure):
    """2,048 wide, from a random layer. The first run fills the cache."""
    write_tiles(330_000, 16, 2)
    Path("wide.py").write_text(WIDE)
    words = (*RUN, "-b", "wide", "--plugin", "wide.py", "--no-baseline")
    process(*words, "--fractions", 0.01, "--draws", 1, "--out", "warm")
    once("scale: 330,000 cached, five tuned folds", process, *words, name="scale: 330,000 cached")

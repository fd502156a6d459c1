"""Time and memory as the data grows tenfold, on synthetic tiles and with no network to hide behind."""

import time

import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("n_images", [10_000, 100_000])
def test_scale(n_images, tmp_path, forget, once, process, figure):
    rng = np.random.default_rng(0)
    for index in range(n_images):
        label, patient = index % 4, index // 4 % 200
        path = tmp_path / "tiles" / str(label) / f"P{patient}_{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        level = 60 + 10 * label + patient % 7 + rng.integers(30, size=3)
        Image.fromarray((level + rng.integers(100, size=(64, 64, 3))).astype(np.uint8)).save(path)
    time.sleep(2)  # the scan does not trust files that are any younger
    forget("features")
    words = (
        "-m",
        "histozoo",
        "run",
        "classify",
        "--data",
        "tiles",
        "--group-from",
        r"P\d+",
        "-b",
        "lbp+colour",
    )
    name = f"scale: {n_images:,} tiles"
    once(name, process, *words, name=name)
    began = time.perf_counter()
    process(*words)
    figure(f"{name}, s to find the row finished", time.perf_counter() - began)

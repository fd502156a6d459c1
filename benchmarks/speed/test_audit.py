"""An audit's time and memory as the data grows tenfold, and what its cheap checks add to a run."""

import time

import numpy as np
import pytest
from PIL import Image

from histozoo.data.confounds import find_confounds
from histozoo.data.copies import thumbnail
from histozoo.data.loading import load_samples
from histozoo.engine.scan import scan
from histozoo.report.spreadsheet import read_csv


@pytest.mark.parametrize("n_images", [10_000, 100_000])
def test_audit(n_images, tmp_path, forget, once, process, figure):
    """One tile in a hundred also lies in the test split, turned and re-compressed."""
    rng = np.random.default_rng(0)
    for index in range(n_images):
        tile = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).resize((64, 64))
        for split in ("train", "test")[: 1 + (index % 100 == 0)]:
            path = tmp_path / "tiles" / split / str(index % 3) / f"{split}{index // 100}_{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            tile.save(path, quality=90 if split == "train" else 50)
            tile = tile.transpose(Image.Transpose.ROTATE_90)
    time.sleep(2)  # the scan does not trust files that are any younger
    forget("features")
    words = ("-m", "histozoo", "audit", "tiles", "--group-from", r"(\w+)_")
    name = f"audit: {n_images:,} tiles"
    once(name, process, *words, name=name)
    checks = read_csv(tmp_path / "histozoo-audit/findings.csv")["check"]
    figure(f"{name}, % of copies found", 100 * (checks == "copies-across-splits").sum() / (n_images // 100))
    began = time.perf_counter()
    process(*words)
    figure(f"{name}, s again", time.perf_counter() - began)


@pytest.mark.parametrize("table", ["pcam-1000.csv", "kather2016.csv"])
def test_checks_of_a_run(table, data, forget, once):
    forget("features")
    scanned = scan(load_samples(data / table))
    images = [scanned.peek(at) for at in range(len(scanned.digests))]

    def check():
        return list(map(thumbnail, images)), scanned.copies, find_confounds(scanned.samples)

    once(f"audit: a first run's checks on {table}", check)

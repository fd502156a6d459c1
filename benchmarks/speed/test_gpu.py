"""`run` and `embed` on a CUDA device, beside the bare network and a tuned DataLoader loop.

Weights are random and pixels synthetic, so that it needs no download.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simplejpeg
import tifffile
import timm
import torch
from PIL import Image

import histozoo
from histozoo.engine import hardware
from histozoo.engine.probe import probe_images
from histozoo.engine.with_torch import TorchRunner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICE, BATCH, TILE_PX = "cuda", 128, 256
COUNTS = {"resnet50": 192**2, "vit_large_patch16_224": 112**2}
N_TRAIN, EPOCHS = 4096, 4


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """A table of JPEG files, each a mosaic of its own."""
    folder, textures = tmp_path_factory.mktemp("tiles"), np.stack(probe_images(64, TILE_PX // 4))

    def write(at):
        pieces = textures[np.random.default_rng(at).integers(len(textures), size=(4, 4))]
        pixels = pieces.swapaxes(1, 2).reshape(TILE_PX, TILE_PX, 3)
        (path := folder / f"{at}.jpg").write_bytes(simplejpeg.encode_jpeg(pixels, 90, colorsubsampling="420"))
        return str(path), "ab"[at % 2], "test" if at < 16 else "train"

    with ThreadPoolExecutor(hardware.cores()) as pool:
        return pd.DataFrame(pool.map(write, range(max(COUNTS.values()))), columns=["path", "label", "split"])


@pytest.fixture
def steady_rate(monkeypatch):
    """Images a second from the end of the network's first call to the end of its last, and its busy share."""
    calls, call = [], TorchRunner.__call__

    def timed(self, images, pool):
        began, features = time.perf_counter(), call(self, images, pool)
        calls.append((self, len(images), began, time.perf_counter()))
        return features

    def steady_rate():
        counts, starts, ends = np.array([each[1:] for each in calls if each[0] is calls[-1][0]]).T
        calls.clear()
        return counts[1:].sum() / (ends[-1] - ends[0]), (ends - starts)[1:].sum() / (ends[-1] - ends[0])

    monkeypatch.setattr(TorchRunner, "__call__", timed)
    return steady_rate


class Files(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, at):
        return np.array(
            Image.open(self.paths[at]).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
        )


def plain_rate(network, batches):
    """After the first batch, which warms up."""
    features = []
    with torch.inference_mode(), torch.autocast(DEVICE):
        for at, pixels in enumerate(batches):
            features.append(network(pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1))
            if not at:
                features.pop().cpu()
                began = time.perf_counter()
        return len(torch.cat(features).cpu()) / (time.perf_counter() - began)


def write_slide(paths):
    side = round(len(paths) ** 0.5) * TILE_PX
    layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (TILE_PX, TILE_PX), "compression": "jpeg"}
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    tifffile.imwrite(
        "slide.tiff", (Path(each).read_bytes() for each in paths), metadata=None, **layout, **scale
    )


@pytest.mark.parametrize("name", COUNTS)
def test_features(name, tiles, steady_rate, forget, figure, benchmark, monkeypatch):
    table, network = tiles[: COUNTS[name]], timm.create_model(name, num_classes=0).eval()
    timm.models._hub.save_for_hf(network, "network", safe_serialization=True)
    network.to(DEVICE, memory_format=torch.channels_last)
    table.to_csv("table.csv", index=False)
    write_slide(table["path"])
    title = f"{torch.cuda.get_device_name()}: {name[:9]}"
    ours = {"backbone": "./network", "precision": "fp16"}
    verbs = {
        "run": lambda out: histozoo.run(
            "classify", "table.csv", head="knn:k=1", baseline=False, out=out, **ours
        ),
        "embed": lambda out: histozoo.embed("slide.tiff", mpp=0.5, patch_px=TILE_PX, out=out, **ours),
    }

    def all_in_turn():
        resident = torch.randint(256, (4, BATCH, 224, 224, 3), dtype=torch.uint8, device=DEVICE)
        figure(f"{title} bare, images/s", plain_rate(network, islice(cycle(resident), 40)))
        files, n_workers = Files(table["path"].tolist()), hardware.cores() - 1
        loader = torch.utils.data.DataLoader(files, BATCH, num_workers=n_workers, pin_memory=True)
        figure(f"{title} DataLoader, images/s", plain_rate(network, loader))
        for way in ("workers", "threads"):
            monkeypatch.setattr(hardware, "feeds_a_gpu", (way == "workers").__bool__)
            for verb, work in verbs.items():
                forget("features")
                began = time.perf_counter()
                work(f"{verb}-{way}")
                figure(f"{title} {verb} with {way}, whole s", time.perf_counter() - began)
                rate, share = steady_rate()
                figure(f"{title} {verb} with {way}, images/s", rate)
                figure(f"{title} {verb} with {way}, share in network", share)

    benchmark.pedantic(all_in_turn, rounds=1)


def test_training(tiles, process, figure, benchmark):
    tiles[: N_TRAIN + 16].to_csv("table.csv", index=False)
    timm.models._hub.save_for_hf(timm.create_model("resnet18"), "network", safe_serialization=True)
    title = f"{torch.cuda.get_device_name()}: training"

    def all_in_turn():
        plain = process(Path(__file__).with_name("plain_lightning.py"), "table.csv", EPOCHS, DEVICE)
        figure(f"{title} plain, images/s", float(plain))
        for name in ("finetune", "last-stages"):
            strategy = f"{name}:epochs={EPOCHS},early_stop=false"
            board = histozoo.run(
                "classify", "table.csv", backbone="./network", strategy=strategy, baseline=False, out=name
            )
            (result,) = board.results.values()
            (record,) = result["fits"][0]["training"]
            figure(f"{title} {name}, images/s", record["n_examples"] * EPOCHS / record["seconds"])

    benchmark.pedantic(all_in_turn, rounds=1)

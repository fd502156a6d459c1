"""Kather's 5,000 tiles from file to cache, beside the bare network on pixels that are ready."""

import time

import numpy as np
import pytest

import histozoo
from histozoo.engine import hardware
from histozoo.engine.blueprint import draw_up
from histozoo.engine.runtime import prepare
from histozoo.engine.with_openvino import BATCH, compile_graph

SOURCES = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small"]
N_TILES = 5000


def bare_rate(runtime, n_images):
    """Images a second with OpenVINO's own queue kept full."""
    import openvino

    queue = openvino.AsyncInferQueue(compile_graph(runtime.folder, runtime.precision), 2 * hardware.cores())
    pixels = np.random.default_rng(0).integers(256, size=(BATCH, 224, 224, 3), dtype=np.uint8)
    began = time.perf_counter()
    for _ in range(n_images // BATCH):
        queue.start_async(pixels)
    queue.wait_all()
    return n_images / (time.perf_counter() - began)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("turn", range(2))
def test_extraction(turn, source, data, forget, once, figure):
    runtime = prepare(draw_up(histozoo.Backbone(source, source=source), {}, None), "cpu", "auto")
    forget("features")
    name = f"kather: {source.partition('/')[2]} {runtime.precision}"
    before = bare_rate(runtime, N_TILES // 4)
    board = once(name, histozoo.run, "classify", data / "kather2016.csv", backbone=source, device="cpu")
    bare = (before + bare_rate(runtime, N_TILES // 4)) / 2
    (seconds,) = (result["seconds"] for result in board.results.values())
    figure(f"{name}, bare images/s", bare)
    figure(f"{name}, share kept in extraction", N_TILES / seconds["features"] / bare)
    figure(f"{name}, share kept with reading", N_TILES / (seconds["features"] + seconds["read"]) / bare)

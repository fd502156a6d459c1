"""Kather's 5,000 tiles from file to cache, beside the bare network on pixels that are ready."""

import time

import numpy as np
import pytest

import histozoo
from histozoo.engine import extract, hardware
from histozoo.engine.blueprint import draw_up
from histozoo.engine.runtime import prepare
from histozoo.engine.with_openvino import BATCH, compile_graph
from histozoo.harness import run

SOURCES = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small"]
N_TILES = 5000


@pytest.mark.parametrize("source", SOURCES)
def test_extraction(source, data, forget, benchmark, figure, monkeypatch):
    """The bare network takes a turn before each chunk, so that both meet the same machine."""
    import openvino

    runtime = prepare(draw_up(histozoo.Backbone(source, source=source), {}, None), "cpu", "auto")
    queue = openvino.AsyncInferQueue(compile_graph(runtime.folder, runtime.precision), 2 * hardware.cores())
    pixels = np.random.default_rng(0).integers(256, size=(BATCH, 224, 224, 3), dtype=np.uint8)
    chunks, bare_seconds = extract._chunks, []

    def taking_turns(*arguments):
        for chunk in chunks(*arguments):
            began = time.perf_counter()
            for _ in range(len(chunk) // BATCH):
                queue.start_async(pixels)
            queue.wait_all()
            bare_seconds.append(time.perf_counter() - began)
            yield chunk

    monkeypatch.setattr(extract, "_chunks", taking_turns)
    monkeypatch.setattr(run, "extract", lambda *arguments: benchmark.pedantic(extract.extract, arguments))
    forget("features")
    board = histozoo.run("classify", data / "kather2016.csv", backbone=source, head="knn", device="cpu")
    (reading,) = (result["seconds"]["read"] for result in board.results.values())
    bare = sum(bare_seconds)
    ours = benchmark.stats["min"] - bare  # with compiling, resizing and writing the cache
    name = f"kather: {source.partition('/')[2]} {runtime.precision}"
    figure(f"{name}, bare images/s", N_TILES / bare)
    figure(f"{name}, share kept", bare / ours)
    figure(f"{name}, share kept with the scan", bare / (ours + reading))

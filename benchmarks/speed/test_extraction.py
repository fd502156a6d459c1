"""Kather's 5,000 tiles from file to cache, beside the bare network on pixels that are ready."""

import pytest

import histozoo
from histozoo.engine import extract
from histozoo.harness import rows

SOURCES = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "facebook/dinov2-small"]
N_TILES = 5000


@pytest.mark.parametrize("source", SOURCES)
def test_extraction(source, data, bare_network, forget, benchmark, figure, monkeypatch):
    """The bare network takes a turn before each chunk, so that both meet the same machine."""
    time_bare, precision = bare_network(source)
    chunks, bare_seconds = extract._chunks, []

    def taking_turns(*arguments):
        for chunk in chunks(*arguments):
            bare_seconds.append(time_bare(len(chunk)))
            yield chunk

    monkeypatch.setattr(extract, "_chunks", taking_turns)
    monkeypatch.setattr(rows, "extract", lambda *arguments: benchmark.pedantic(extract.extract, arguments))
    forget("features")
    board = histozoo.run(
        "classify", data / "kather2016.csv", backbone=source, head="knn", device="cpu", baseline=False
    )
    (reading,) = (result["seconds"]["read"] for result in board.results.values())
    bare = sum(bare_seconds)
    ours = benchmark.stats["min"] - bare  # with compiling, resizing and writing the cache
    name = f"kather: {source.partition('/')[2]} {precision}"
    figure(f"{name}, bare images/s", N_TILES / bare)
    figure(f"{name}, share kept", bare / ours)
    figure(f"{name}, share kept with the scan", bare / (ours + reading))

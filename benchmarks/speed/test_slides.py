"""`embed` on slides made of Kather tiles: beside TIAToolbox, beside the bare network, and in memory."""

import json
import time
from itertools import product
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import histozoo
from histozoo.data.slides import slide
from histozoo.engine.weights import find_model
from histozoo_suites.pyramids import write_qupath

SOURCE = "timm/resnet18.a1_in1k"
TILE_PX = 256
EMBED = ("-m", "histozoo", "embed", "-b", "resnet18", "--mpp", 1.0, "--patch-px", 224, "--stride-px", 160)
SETTINGS = {"backbone": "resnet18", "mpp": 1.0, "patch_px": 224, "stride_px": 160}
# The slide's size and its tissue's, in tiles at 0.5 µm/px, and the levels' downsamples.
SLIDES = {
    "usual": ((32, 30), (32, 30), (1, 4, 16)),
    "tenfold": ((100, 96), (100, 96), (1, 4, 16)),
    "wide": ((392, 256), (100, 48), (1, 4, 16)),
    "wide, one level": ((392, 256), (100, 48), (1,)),
}


@pytest.fixture(scope="session")
def write(data):
    """Tiles repeat, but each is decoded where it lies."""
    rng = np.random.default_rng(1)
    files = rng.permutation(sorted(data.glob("kather2016/0[1-6]*/*.jpg")))[:1600].reshape(-1, 2, 2)
    bank = [np.vstack([np.hstack([Image.open(file) for file in row]) for row in four]) for four in files]
    bank = [imagecodecs.jpeg8_encode(each[:TILE_PX, :TILE_PX].copy(), 90) for each in bank]
    glass = imagecodecs.jpeg8_encode(np.full((TILE_PX, TILE_PX, 3), 242, np.uint8), 90)

    def write(path, size, tissue, downsamples):
        with tifffile.TiffWriter(path, bigtiff=True) as file:
            for by in downsamples:
                cells = product(range(0, size[1], by), range(0, size[0], by))
                file.write(
                    (
                        bank[rng.integers(len(bank))] if x < tissue[0] and y < tissue[1] else glass
                        for y, x in cells
                    ),
                    shape=(size[1] * TILE_PX // by, size[0] * TILE_PX // by, 3),
                    dtype="uint8",
                    tile=(TILE_PX, TILE_PX),
                    compression="jpeg",
                    subfiletype=int(by > 1),
                    resolution=(2e4 / by, 2e4 / by),
                    resolutionunit="centimeter",
                    metadata=None,
                )
        return path

    return write


@pytest.fixture(scope="session")
def slides(write, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    return {name: write(folder / f"{name}.tiff", *shape) for name, shape in SLIDES.items()}


@pytest.fixture(autouse=True)
def cached_graph(slides, forget):
    histozoo.embed(slides["usual"], backbone="resnet18", mpp=8, out="warm")


def stored(name):
    with h5py.File(next(Path("histozoo-features").glob("*.h5"))) as file:
        return file.attrs[name] if name in file.attrs else len(file[name])


@pytest.mark.parametrize(
    ("precision", "who"), [*product(["auto", "fp32"], ["histozoo", "TIAToolbox"]), ("int8", "histozoo")]
)
@pytest.mark.parametrize("turn", range(3))
def test_beside_the_peer(
    turn, precision, who, slides, request, bare_network, benchmark, once, process, figure
):
    used = precision if precision != "auto" else bare_network(SOURCE)[1]
    if precision == "auto" and used == "fp32":
        pytest.skip("this processor has no 16 bits")
    name = f"slide: {who} {used}"
    if who == "histozoo":
        histozoo.embed(slides["usual"], backbone="resnet18", mpp=8, precision=precision, out="warmer")
        once(name, process, *EMBED, slides["usual"], "--precision", precision, name=name)
        n_patches = stored("coords")
    else:
        words = (
            Path(__file__).with_name("peer_tiatoolbox.py"),
            slides["usual"],
            find_model(SOURCE).folder,
            used,
        )
        report = json.loads(
            once(name, process, *words, name=name, python=request.getfixturevalue("peer")).splitlines()[-1]
        )
        n_patches = report["patches"]
        figure(f"{name}, s of imports", report["import_seconds"])
    figure(f"{name}, patches", n_patches)
    figure(f"{name}, patches/s", n_patches / benchmark.stats["min"])


@pytest.mark.parametrize("how", ["command", "python", "python, through OpenSlide"])
@pytest.mark.parametrize("turn", range(3))
def test_ten_times_the_tissue(turn, how, slides, bare_network, benchmark, once, process, figure, monkeypatch):
    """The bare network runs before and after."""
    time_bare, name = bare_network(SOURCE)[0], f"tenfold slide: {how}"
    if "OpenSlide" in how:  # as formats other than plain TIFF are read
        monkeypatch.setattr(slide, "_PLAIN_TIFFS", ())
    slide.open_slide.cache_clear()
    bare = time_bare(1500)
    if how == "command":
        once(name, process, *EMBED, slides["tenfold"], name=name)
    else:
        once(name, histozoo.embed, slides["tenfold"], **SETTINGS)
    bare_rate, rate = 3000 / (bare + time_bare(1500)), stored("coords") / benchmark.stats["min"]
    figure(f"{name}, patches/s", rate)
    figure(f"{name}, share kept", rate / bare_rate)


@pytest.mark.parametrize("turn", range(3))
def test_predict_beside_embed(turn, data, slides, benchmark, process, figure):
    """Eight classes, for as many heat maps. A small input keeps the turns short, and lets the rest show."""
    table, backbone = pd.read_csv(data / "kather2016.csv")[::10], "resnet18:size_px=96"
    histozoo.fit("classify", table.assign(path=[data / each for each in table["path"]]), backbone=backbone)
    verbs = {"embed": ("-b", backbone), "predict": ("histozoo-model",)}

    def in_turn():
        seconds = {}
        for verb in sorted(verbs, reverse=turn % 2):
            began = time.perf_counter()
            process(
                *EMBED[:2], verb, *verbs[verb], *EMBED[5:], slides["tenfold"], name=f"tenfold slide: {verb}"
            )
            seconds[verb] = time.perf_counter() - began
            figure(f"tenfold slide: {verb}, s", seconds[verb])
        figure("tenfold slide: predict's share of embed's speed", seconds["embed"] / seconds["predict"])

    benchmark.pedantic(in_turn, rounds=1)


@pytest.mark.parametrize("kind", ["wide", "wide, one level"])
def test_a_slide_100000_px_wide(kind, slides, once, process, figure):
    once(f"{kind} slide: command", process, *EMBED, slides[kind], name=f"{kind} slide: command")
    figure(f"{kind} slide: command, patches", stored("coords"))


@pytest.mark.parametrize("n_slides", [10, 100])
def test_a_cohort_at_six_fractions(n_slides, write, once, process, figure):
    """With the cheapest backbone, so that all else shows."""
    lines = ["path,label,annotation,split"]
    for at in range(n_slides):
        write(f"{at}.tiff", (32, 32), (32, 32), (1, 4, 16))
        write_qupath(Path(f"{at}.geojson"), "Tumor", [(900, 900), (5000, 1200), (3000, 4000 + at)])
        split = "test" if at >= 0.6 * n_slides else "train"
        lines.append(f"{at}.tiff,tumour,{at}.geojson,{split}" if at % 2 else f"{at}.tiff,normal,,{split}")
    Path("slides.csv").write_text("\n".join(lines))
    words = (
        "-m",
        "histozoo",
        "run",
        "frozen-section",
        "--data",
        "slides.csv",
        "-b",
        "colour",
        "--mpp",
        1.0,
        "--stride-px",
        121,  # every patch spans several tiles, so that no two are the same picture
    )
    name = f"cohort of {n_slides} slides: command"
    once(name, process, *words, name=name)
    figure(
        f"{name}, patches",
        next(iter(histozoo.leaderboard("histozoo-results").results.values()))["data"]["n_samples"],
    )
    began = time.perf_counter()
    process(*words)
    figure(f"{name}, s to find it finished", time.perf_counter() - began)

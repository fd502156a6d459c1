"""Macenko and Reinhard: what they undo, what they pass, and where their estimate and target come from."""

import numpy as np
import pandas as pd
import pytest

import histozoo
from helpers import SHARED, needs_real_data, only_row, save, write_table
from histozoo.harness.chain import Chain
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import resolve
from histozoo.training.saved import find_saved
from histozoo_plugins.transforms import normalise

ONE = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
OTHER = np.array([[0.48, 0.74, 0.20], [0.30, 1.2, 0.75]])
NAMES = ["macenko", "reinhard"]


def stained(stains, seed=0, amounts=(0.9, 0.5), size=64, noise=0.0):
    """A third of the pixels hold haematoxylin alone, a third eosin alone, and a third both."""
    rng = np.random.default_rng(seed)
    own = (
        rng.uniform(0.4, 1, (size, size, 2))
        * amounts
        * np.array([[1, 0], [0, 1], [1, 1]])[rng.integers(3, size=(size, size))]
    )
    return (
        (255 * 10 ** -(own @ stains) + rng.normal(0, noise, (size, size, 3)))
        .clip(0, 255)
        .round()
        .astype(np.uint8)
    )


def chain(text):
    return Chain(resolve(histozoo.Recipe("colour", text), load_plugins()).transforms)


def test_macenko_finds_the_stains_that_made_the_image():
    found = np.reshape(normalise.measure_stains(stained(OTHER))[:6], (2, 3))
    assert found == pytest.approx(OTHER / np.linalg.norm(OTHER, axis=1, keepdims=True), abs=0.02)


@pytest.mark.parametrize(("name", "other"), [("macenko", OTHER), ("reinhard", 0.6 * ONE)])
def test_the_same_tissue_under_two_stains_comes_out_alike(name, other):
    first, second = stained(ONE, amounts=(0.9, 0.9)), stained(other, amounts=(0.9, 0.9))
    (a,), (b,) = chain(name)(first), chain(name)(second)
    assert abs(a.astype(int) - b).mean() < 0.15 * abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("name", NAMES)
def test_an_image_that_is_its_own_target_stays_and_glass_stays_white(root, name):
    image = stained(OTHER)
    image[:8] = 255
    (same,), (moved,) = chain(f"{name}:target={save(root / 't.png', image)}")(image), chain(name)(image)
    assert abs(same.astype(int) - image).mean() < 1 and (moved[:8] == 255).all()


UNSTAINED = {
    "white": np.full((64, 64, 3), 255, np.uint8),
    "black": np.zeros((64, 64, 3), np.uint8),
    "flat pink": np.full((64, 64, 3), (230, 150, 200), np.uint8),
    "eosin alone": stained(ONE, amounts=(0, 0.5), noise=3),
}


@pytest.mark.parametrize("name", NAMES)
def test_what_has_no_two_stains_passes_unchanged_and_is_counted_also_from_the_cache(root, name):
    for image in UNSTAINED.values():
        assert np.array_equal(chain(name)(image)[0], image)
    for at, image in enumerate([*UNSTAINED.values(), *(stained(ONE, seed) for seed in range(8))]):
        save(root / "ab"[at % 2] / f"{at}.png", image)
    for out in ("first", "cached"):
        result, _ = only_row(histozoo.run("classify", root, backbone="colour", transform=name, out=out))
        assert f"{name} left 4 of 12 patches as they were" in result["notes"][0]


def test_stain_is_estimated_once_a_slide_so_that_its_patches_keep_their_differences(root, install):
    install(
        "peek",
        """
        import histozoo, numpy as np
        SEEN = {}
        class Peek:
            def fit(self, training):
                SEEN.update(zip(training.patches.table["id"], training.patches.features()[:, 0]))
            def predict_proba(self, patches):
                return np.full((len(patches), 2), 0.5)
        @histozoo.hookimpl
        def histozoo_strategies():
            return [histozoo.Strategy("peek", Peek)]
        @histozoo.hookimpl
        def histozoo_backbones():
            return [histozoo.Backbone("level", function=lambda image: [image.mean()])]
    """,
    )
    rows = []
    for slide in range(4):
        for label, strength in (("dark", 1), ("pale", 0.5)):
            save(root / f"{slide}{label}.png", stained([ONE, OTHER][slide % 2] * strength, slide))
            rows.append({"path": f"{slide}{label}.png", "label": label, "slide": f"s{slide}"})
    gaps = {}
    for column in ("slide", "group"):  # one cache serves both, so its keys must tell them apart
        table = write_table(root, pd.DataFrame(rows).rename(columns={"slide": column}))
        histozoo.run("classify", table, backbone="level", transform="macenko", strategy="peek")
        seen = __import__("peek").SEEN
        gaps[column] = seen["0pale.png"] - seen["0dark.png"]
        assert seen["0dark.png"] == pytest.approx(seen["1dark.png"], abs=3)
    assert gaps["slide"] > 30 and abs(gaps["group"]) < 3


def test_the_target_travels_with_the_result_and_the_model_and_another_misses_the_cache(
    root, table, tiny_resnet
):
    target = save(root.parent / "target.png", stained(OTHER))
    board = histozoo.run(
        "classify",
        table,
        backbone=tiny_resnet,
        transform=f"macenko:target={target}",
        strategy="head-only:epochs=1",
    )
    row = (result := only_row(board)[0])["row"]
    numbers = result["stain_targets"]["macenko"]
    assert find_saved(board.folders[row])[0].targets == {"macenko": numbers}
    by_numbers = chain(f"macenko:target={'/'.join(map(str, numbers))}")
    assert np.array_equal(by_numbers(stained(ONE))[0], chain(f"macenko:target={target}")(stained(ONE))[0])
    before = chain(f"macenko:target={target}").identity
    save(target, stained(ONE))
    assert chain(f"macenko:target={target}").identity != before
    with pytest.raises(histozoo.InputError, match="too little stain"):
        chain(f"macenko:target={save(target, UNSTAINED['white'])}")


@needs_real_data
def test_reinhards_target_is_the_slide_that_it_names():
    import tifffile

    pixels = tifffile.imread(SHARED / "slides" / "CMU-1-Small-Region.svs", key=0)
    assert normalise.measure_colour(pixels) == pytest.approx(normalise.REINHARD_TARGET, abs=1e-4)

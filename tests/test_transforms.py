import numpy as np
import pytest
from PIL import Image
from skimage import color

import histozoo
from helpers import SHARED, needs_real_data, noisy, only_row
from histozoo import InputError, Recipe
from histozoo.data.images import read_image
from histozoo.harness.chain import Chain
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import resolve
from histozoo_plugins import stains
from histozoo_plugins.backbones.dab import dab_share
from histozoo_plugins.transforms import geometry, stain

IMAGE = noisy((150, 110, 130), 0, size=24, noise=30)[:, :20].clip(1)
T = Image.Transpose
BLUE, BROWN, PALE_BROWN = (90, 90, 170), (110, 55, 30), (200, 160, 130)


def chain(text):
    return Chain(resolve(Recipe("colour", text), load_plugins()).transforms)


def as_set(images):
    return {np.ascontiguousarray(image).tobytes() for image in images}


def test_flips_are_pillows_seven_and_the_image_itself():
    views = geometry.flips(IMAGE)
    assert np.array_equal(views[0], IMAGE) and len(views) == 8
    assert as_set(views[1:]) == as_set(Image.fromarray(IMAGE).transpose(way) for way in T)


def test_six_views_are_the_studys():
    ways = (T.ROTATE_90, T.ROTATE_180, T.ROTATE_270, T.FLIP_LEFT_RIGHT, T.FLIP_TOP_BOTTOM)
    expected = [IMAGE, *(Image.fromarray(IMAGE).transpose(way) for way in ways)]
    assert all(np.array_equal(*pair) for pair in zip(geometry.six_views(IMAGE), expected, strict=True))


def test_affine_with_no_leeway_only_flips_and_with_some_leaves_no_black_edge():
    rngs = map(np.random.default_rng, range(30))
    flipped = as_set([IMAGE, IMAGE[::-1], IMAGE[:, ::-1], IMAGE[::-1, ::-1]])
    assert as_set(geometry.affine(IMAGE, rng, 0, 0, 0) for rng in rngs) == flipped
    flat = np.full((20, 33, 3), 200, np.uint8)
    for rng in map(np.random.default_rng, range(30)):
        assert np.abs(geometry.affine(flat, rng, 0.5, 180, 0.5) - flat.astype(int)).max() <= 1


def check_against_scikit_image(image):
    # Its amounts are logarithms to the base 1e-6, of stain vectors that are not quite of unit length.
    theirs = color.separate_stains(image, color.hdx_from_rgb)
    for row, name in enumerate(("haematoxylin", "dab")):
        expected = 6 * theirs[..., row].ravel() * np.linalg.norm(color.rgb_from_hdx[row])
        got = stains.amounts(stains.density(image), "h-dab", row).clip(0)
        np.testing.assert_allclose(got, expected, atol=1e-4)
        alone = 255 * color.combine_stains(theirs * np.eye(3)[row], color.rgb_from_hdx)
        assert np.abs(stain.deconvolve(image, name) - alone).max() < 1.5


def test_deconvolution_is_scikit_images():
    check_against_scikit_image(IMAGE)


@needs_real_data
def test_deconvolution_is_scikit_images_on_real_cores():
    for path in sorted((SHARED / "ihc").iterdir())[::4]:
        check_against_scikit_image(read_image(str(path))[::7, ::7].clip(8))


@pytest.mark.parametrize("glass", [(255, 255, 255), (238, 236, 240), (190, 190, 191)])
def test_dab_share_is_of_the_tissue_not_of_the_glass(glass):
    image = np.array([[glass] * 10 + [BLUE] * 6 + [PALE_BROWN] + [BROWN] * 3], np.uint8)
    assert dab_share(image) == pytest.approx([0.4, 0.3, 0.3])


@pytest.mark.parametrize("level", [0, 128, 255])
def test_flat_grey_has_no_stained_share(level):
    assert dab_share(np.full((4, 4, 3), level, np.uint8)).tolist() == [0, 0, 0]


def test_stain_jitter_changes_the_amount_of_a_stain_and_not_its_hue():
    assert np.array_equal(stain.stain_jitter(IMAGE, np.random.default_rng(0), 0), IMAGE)
    pure = (255 * 10 ** -np.array([[[0.65, 0.70, 0.29]]])).astype(np.uint8)
    drawn = np.array([stain.stain_jitter(pure, np.random.default_rng(seed))[0, 0] for seed in range(99)])
    densities = -np.log10(drawn / 255)
    assert 0.75 < (densities[:, 0] / 0.65).min() < 0.87 and 1.13 < (densities[:, 0] / 0.65).max() < 1.25
    assert densities[:, 2] / densities[:, 0] == pytest.approx(0.29 / 0.65, abs=0.08)


def test_a_random_transforms_views_are_the_image_and_draws_that_its_pixels_fix():
    views = chain("stain-jitter:draws=2+six-views")(IMAGE)
    assert len(as_set(views)) == 18 and np.array_equal(views[0], IMAGE)
    other = chain("stain-jitter:draws=2+six-views")
    assert all(np.array_equal(other.one(IMAGE, at), view) for at, view in enumerate(views))
    assert not as_set([other.one(IMAGE, 0, np.random.default_rng(0))]) & as_set(views)


def test_too_many_views_are_refused():
    with pytest.raises(InputError, match="over 1,000 views"):
        chain("flips+flips+flips+flips")(IMAGE)


def test_frozen_features_train_on_cached_views_and_can_average_them(toys, table):
    recipe = {"backbone": "mean-colour", "transform": "flips+stain-jitter:draws=1"}
    first = only_row(histozoo.run("classify", table, out="first", **recipe))[1]
    mean = only_row(histozoo.run("classify", table, strategy="frozen:test_views=true", seed=0, **recipe))[1]
    assert toys.SEEN.count("image") == 24 * 16
    assert (mean["predicted"] == mean["label"]).all() and not first["p_a"].equals(mean["p_a"])

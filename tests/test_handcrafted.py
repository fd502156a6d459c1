import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import noisy
from histozoo_plugins.backbones.colour import colour
from histozoo_plugins.backbones.lbp import lbp


def test_lbp_of_a_worked_window():
    window = np.array([[6, 5, 2], [7, 6, 1], [9, 8, 7]], np.uint8)
    # Clockwise from the top left, 6 5 2 1 7 8 9 7 against 6 give the bits 1 0 0 0 1 1 1 1.
    features = lbp(np.dstack([window] * 3))
    # Its least rotation is 00011111, the 16th of the patterns 0 1 3 5 7 9 11 13 15 17 19 21 23 25 27 29 31.
    assert len(features) == 292
    assert np.flatnonzero(features).tolist() == [1 + 16 + 32 + 64 + 128, 256 + 16]


def test_only_the_last_36_lbp_values_survive_a_turn():
    image = noisy((120, 120, 120), 0, size=30)
    upright, turned = lbp(image), lbp(np.ascontiguousarray(np.rot90(image)))
    assert upright[256:] == pytest.approx(turned[256:])
    assert upright[:256] != pytest.approx(turned[:256])


@pytest.mark.parametrize("bins", [2, 10, 16, 256])
def test_colour_equals_numpys_histograms(bins):
    image = noisy((60, 120, 200), 0, size=30, noise=60)
    expected = [np.histogram(image[..., channel], bins, (0, 256))[0] / 900 for channel in range(3)]
    assert colour(image, bins) == pytest.approx(np.ravel(expected))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 999))
def test_lbp_equals_a_loop_over_pillows_grey(height, width, seed):
    image = np.random.default_rng(seed).integers(120, 126, (width, height, 3), np.uint8).swapaxes(0, 1)
    grey, counts = np.asarray(Image.fromarray(image).convert("L")), np.zeros(256)
    for y, x in np.ndindex(max(height - 2, 0), max(width - 2, 0)):
        ring = grey[y : y + 3, x : x + 3].ravel()[[0, 1, 2, 5, 8, 7, 6, 3]]
        counts[sum(2**bit for bit, level in enumerate(ring) if level >= grey[y + 1, x + 1])] += 1
    assert lbp(image)[:256] == pytest.approx(counts / max(counts.sum(), 1))

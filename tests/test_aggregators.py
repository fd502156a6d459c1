import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import histozoo
from helpers import noisy, only_row, save, write_table
from histozoo_plugins.aggregators.maps import LargestLesion, Mean, SmoothedMax, TopK


def score(aggregator, grid, cut_by_us=True):
    """NaN marks no tissue."""
    rows, columns = np.nonzero(~np.isnan(grid))
    table = pd.DataFrame({"x": 1000 + 320 * columns, "y": 77 + 320 * rows})
    slide = histozoo.Predictions(
        table.assign(row=rows, column=columns) if cut_by_us else table, (), None, None, None
    )
    chances = aggregator.aggregate(slide, ("metastasis", "normal"), {"metastasis": grid[rows, columns]})
    assert chances.sum() == pytest.approx(1)
    return chances[0]


@given(st.integers(0, 10_000), st.floats(0, 0.95))
def test_smoothed_max_is_the_peak_of_the_gaussian_filtered_map(seed, glass):
    rng = np.random.default_rng(seed)
    grid = np.where(rng.random((12, 15)) < glass, np.nan, rng.random((12, 15)))
    grid[0, 0] = 0.1
    filtered = ndimage.convolve(np.nan_to_num(grid), np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="constant")
    assert score(SmoothedMax(), grid) == pytest.approx(filtered.max())


@pytest.mark.parametrize("cut_by_us", [True, False])
def test_a_worked_map(cut_by_us):
    grid = np.zeros((5, 8))
    grid[1:3, 1:3], grid[3, 3], grid[1, 6] = 0.8, 0.6, 1.0
    assert score(Mean(), grid, cut_by_us) == pytest.approx(4.8 / 40)
    assert score(TopK(k=2), grid, cut_by_us) == pytest.approx(0.9)
    assert score(SmoothedMax(), grid, cut_by_us) == pytest.approx((0.8 * 9 + 0.6) / 16)
    assert score(LargestLesion(), grid, cut_by_us) == pytest.approx(
        0.5 + 0.5 * 4.76 / 14.76
    )  # five, of mean 0.76


def test_largest_lesion_ranks_by_size_then_by_confidence():
    rows = [[0.1, 0, 0], [0.4, 0, 0], [0.6, 0, 0], [0.99, 0, 0.99], [0.6, 0.6, 0], [0.7, 0.7, 0]]
    scores = [score(LargestLesion(), np.array([row])) for row in rows]
    assert (np.diff(scores) > 0).all() and scores[1] < 0.5 < scores[2]


def bags(root, slide_classes, patch_labels=None, n_slides=36, per_slide=30):
    """Slides differ in tint. A positive one has two green patches, which hardly move its mean."""
    rng, rows = np.random.default_rng(0), []
    for slide in range(n_slides):
        tint = rng.normal((150, 110, 150), 12)
        for at in range(per_slide):
            marked = bool(slide % 2 and at < 2)
            save(root / f"{slide}-{at}.png", noisy((40, 220, 40) if marked else tint, [slide, at], size=8))
            row = {"path": f"{slide}-{at}.png", "slide": f"s{slide}", "slide_label": slide_classes[slide % 2]}
            rows.append(row | {"x": at % 6, "y": at // 6, "split": "train" if slide < 24 else "test"})
            rows[-1] |= {"label": patch_labels[marked]} if patch_labels else {}
    return write_table(root, pd.DataFrame(rows))


def test_slide_labels_alone_give_a_board_and_attention_finds_a_small_lesion(root):
    table = bags(root, ("normal", "tumour"))
    board = histozoo.run("classify", table, backbone="colour")
    lines = board.to_pandas().set_index("aggregator")
    assert set(lines.index) == {"mean-pool", "abmil"} and lines["auc"]["abmil"] == 1
    (training,) = board.results[lines["row"]["abmil"]]["fits"][0]["training"]
    assert training["curve"]["train_loss"][-1] < 0.2 * training["curve"]["train_loss"][0]
    again = histozoo.run("classify", table, backbone="colour", aggregator="abmil", out="again")
    assert only_row(again)[1].equals(board.predictions(lines["row"]["abmil"]))


@pytest.mark.parametrize(
    ("slides", "patches"),
    [(("normal", "metastasis"),) * 2, (("negative", "positive"), ("normal", "cancer")), (("b", "a"),) * 2],
)
def test_the_lesion_is_the_class_that_is_no_background_whatever_the_order_of_their_names(
    root, slides, patches
):
    board = histozoo.run(
        "classify",
        bags(root, slides, patches, per_slide=12),
        backbone="colour",
        aggregator=["top-k:k=2", "smoothed-max"],
    )
    assert board.to_pandas()["auc"].tolist() == [1, 1]
    assert board.to_pandas()["patch_auc"].tolist() == [1, 1]


def test_slide_classes_that_no_patch_class_speaks_for_are_refused(root):
    data = bags(root, "xy", "ab", per_slide=3)
    with pytest.raises(histozoo.InputError, match="Name them alike"):
        histozoo.run("classify", data, backbone="colour", aggregator="mean", dry_run=True)

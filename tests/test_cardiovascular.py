import base64
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import f1_score

import histozoo
from helpers import invoke, noisy, only_row, save, write_table
from histozoo import InputError
from histozoo_suites import vessel_phantom

GUT = Path(__file__).parents[1] / "docs/examples/gut.ttl"
BOTH = "ontology-organ+ontology-epithelium"
PAINT = {
    "A": (200, 60, 60),
    "B": (60, 200, 60),
    "C": (60, 60, 200),
    "c": (200, 200, 60),
    ".": (245, 245, 245),
}


def draw(root, names, wall="AB", stray="B"):
    """Fields of a lumen, a wall and loose tissue. Each tested one has a block painted as another organ's."""
    rows = []
    for number, (split, muscle) in enumerate([("train", own) for own in "ABC" * 2] + [("test", wall[0])]):
        grid = np.array([list(f"..{muscle * 4}c")] * 5)
        painted = grid.copy()
        painted[2, 4] = stray if split == "test" else muscle
        blocks = [
            [noisy(PAINT[own], [number, y, x], 16, 8) for x, own in enumerate(line)]
            for y, line in enumerate(painted)
        ]
        save(root / f"{number}.png", np.vstack(list(map(np.hstack, blocks))))
        for (y, x), own in np.ndenumerate(grid):
            rows.append(
                (f"{number}.png", 16 * x, 16 * y, names["#" if x == 2 and split == "test" else own], split)
            )
    return write_table(root, pd.DataFrame(rows, columns=["path", "x", "y", "label", "split"]))


@pytest.fixture
def vessels(root):
    return draw(root, {"A": "EA", "B": "LV", "C": "HE", "c": "LC", ".": "LR", "#": "EP"})


def by_corrector(board):
    return board.to_pandas().set_index("corrector")


def test_the_board_has_each_correction_with_its_counts_scores_and_maps(vessels):
    board = histozoo.run("cardiovascular", vessels, backbone="colour", head="knn")
    table = by_corrector(board)
    assert table["accuracy"].to_dict() == pytest.approx(
        {"": 29 / 35, "ontology-organ": 30 / 35, BOTH: 1, "neighbours": 29 / 35}, abs=0.03
    )
    assert table.loc[["ontology-organ", BOTH], ["mended", "broken"]].to_numpy().tolist() == [[1, 0], [6, 0]]
    for line in table.itertuples():
        own = board.predictions(line.row)
        for column, labels in (
            ("macro_f1", ["EA", "LC", "LR", "EP"]),
            ("macro_f1_trained", ["EA", "LC", "LR"]),
        ):
            assert getattr(line, column) == pytest.approx(
                f1_score(own.label, own.predicted, labels=labels, average="macro")
            )
    changed = board.predictions(table.loc[BOTH, "row"]).query("changed_by != ''").set_index("id")
    assert changed.loc["6.png@64,32", ["uncorrected", "predicted"]].tolist() == ["LV", "EA"]
    assert changed["changed_by"].str.split(":").str[0].value_counts().to_dict() == {
        "ontology-epithelium": 5,
        "ontology-organ": 1,
    }
    assert "1.000 (+6 -0)" in str(board) and ".886" in str(board)

    # The page's first five pictures: the truth, then each of before and after with its hits.
    found = re.findall(r"base64,([^\"]+)", board.page.read_text())[:5]
    maps = [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(own))).convert("RGB").resize((7, 5), 0))
        for own in found
    ]
    assert maps[0][2, [0, 2, 4, 6]].tolist() == [[255, 0, 255], [255, 192, 203], [255, 165, 0], [0, 0, 255]]
    assert maps[1][2, 4].tolist() == [255, 255, 0]
    assert [int((own[..., 0] > own[..., 1]).sum()) for own in maps[2::2]] == [6, 0]
    assert (board.folders[table.loc[BOTH, "row"]] / "pictures/maps.jpg").exists()


@pytest.mark.parametrize("names", ["EA LV HE LC LR EP", "elastic vein heart connective light epithelium"])
def test_the_paper_protocol_turns_a_stray_block_into_loose_tissue(root, names):
    names = dict(zip("ABCc.#", names.split(), strict=True))
    board = histozoo.run("cardiovascular", draw(root, names), protocol="paper", backbone="colour")
    line = board.to_pandas().iloc[0]
    assert board.predictions(line["row"]).set_index("id").loc["6.png@64,32", "predicted"] == names["c"]
    assert (line["mended"], line["broken"]) == (5, 0)
    assert board.results[line["row"]]["fits"][0]["head"]["hierarchy"] == f"{names['A']}/{names['B']}"


def test_another_organ_system_needs_only_an_option(root):
    names = {"A": "crypts", "B": "glands", "C": "villi", "c": "muscle", ".": "lumen", "#": "absorptive"}
    words = ["run", "cardiovascular", "--data", draw(root, names), "-b", "colour", "--head", "knn"]
    assert "No row is corrected by ontology-organ. By cardiovascular.ttl, none of" in invoke(*words).output
    assert invoke(*words, "--option", f"ontology-*:ontology={GUT}", "--out", "gut").exit_code == 0
    best = histozoo.leaderboard("gut").to_pandas().iloc[0]
    assert (best["accuracy"], best["mended"]) == (1, 6)
    assert GUT.read_text() in (GUT.parents[1] / "correctors.md").read_text()


def test_editing_an_ontology_makes_a_new_row(root, tmp_path):
    data = draw(
        root,
        {"A": "crypts", "B": "glands", "C": "villi", "c": "muscle", ".": "lumen", "#": "crypts"},
        stray="C",
    )
    for text in (GUT.read_text(), GUT.read_text().replace(":Colon hz:hasPresenceOf :Ileum .", "")):
        (tmp_path / "gut.ttl").write_text(text)
        board = histozoo.run(
            "classify", data, backbone="colour", head="knn", corrector="ontology-organ:ontology=gut.ttl"
        )
    assert board.to_pandas()["mended"].tolist() == [1, 0]


def test_the_public_release_is_classified_and_says_why_it_is_not_corrected(root):
    for seed, (folder, own) in enumerate(
        {"elastic": "A", "vein": "B", "heart": "C", "connective": "c"}.items()
    ):
        for at in range(9):
            save(
                root / f"release/{folder}{'Test' if at < 3 else 'Train'}/({at}).jpg",
                noisy(PAINT[own], [seed, at]),
            )
    (root / "release/veinTest/._(1).jpg").write_text("debris")
    board = histozoo.run("cardiovascular", root, backbone="colour")
    predictions = only_row(board)[1]
    assert predictions["label"].value_counts().to_dict() == dict.fromkeys(["EA", "LV", "HE", "LC"], 3)
    assert "Patches without positions can be classified, but not corrected." in board.page.read_text()
    with pytest.raises(InputError, match=r"neighbours cannot correct .* needs slide, x, y"):
        histozoo.run("cardiovascular", root, backbone="colour", corrector="neighbours")


def test_a_split_that_parts_fields_is_not_corrected(vessels):
    assert "It needs whole slides" in str(
        histozoo.run("cardiovascular", vessels, backbone="colour", split="random")
    )
    with pytest.raises(InputError, match="this split parts 0"):
        histozoo.run("classify", vessels, backbone="colour", corrector="neighbours", split="random")


def test_test_labels_change_no_prediction(vessels):
    def predictions(out):
        chain = f"temperature+{BOTH}+neighbours"
        board = histozoo.run(
            "cardiovascular", vessels, backbone="colour", head="cascade-svm", corrector=chain, out=out
        )
        return only_row(board)[1].drop(columns="label")

    before, table = predictions("a"), pd.read_csv(vessels)
    table.loc[table["split"] == "test", "label"] = ["HE", "", "EP", "LV", "LR"] * 7
    table.to_csv(vessels, index=False)
    pd.testing.assert_frame_equal(before, predictions("b"))


def test_a_rows_command_makes_it_again(vessels):
    board = histozoo.run(
        "cardiovascular", vessels, backbone=["colour", "lbp"], strategy="vote", corrector=BOTH
    )
    (vote,) = (each for each in board.results.values() if each["recipe"]["strategy"] == "vote")
    assert invoke(*shlex.split(vote["command"])[1:], "--out", "again").exit_code == 0
    assert (
        json.loads(Path(f"again/results/{vote['row']}/result.json").read_text())["scores"] == vote["scores"]
    )


def test_the_phantom_is_hard_for_lbp_and_marked_as_synthetic(monkeypatch):
    monkeypatch.setattr(vessel_phantom, "_TRAIN", vessel_phantom._TRAIN[:4])
    monkeypatch.setattr(vessel_phantom, "_TEST", vessel_phantom._TEST[:2])
    board = histozoo.run("cardiovascular", backbone="lbp", head="cascade-svm", corrector="none")
    result, predictions = only_row(board)
    assert predictions.groupby("slide").size().tolist() == [300, 300]
    assert 0.4 < result["scores"]["patch"]["test"]["accuracy"] < 0.95
    assert "(synthetic)" in str(board)

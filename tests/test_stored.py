"""Features from CLAM, TRIDENT and `embed` as a backbone. The files are laid out as those tools write them."""

import json
import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import histozoo
from helpers import cohort, invoke, only_row, write_table
from histozoo import InputError
from histozoo.data.loading import Reading, load_samples
from slide_helpers import SMALL, slide_cohort

NAMES = [f"s{at:02}" for at in range(12)]
QUICK = {"aggregator": "mean-pool:C=1"}


def grid(side=3, step=256):
    return np.array([(x * step, y * step) for x in range(side) for y in range(side)], np.int32)


def bag(at, n_rows=9, width=6):
    """The first feature of odd slides is raised."""
    features = np.random.default_rng([at, n_rows]).normal(size=(n_rows, width)).astype(np.float32)
    features[:, 0] += 6 * (at % 2)
    return features


def write(path, features, coords=None, encoder=None, **on_coords):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("features", data=features).attrs.update({"encoder": encoder} if encoder else {})
        if coords is not None:
            file.create_dataset("coords", data=coords).attrs.update(on_coords)


def clam(folder="clam", names=NAMES):
    for at, name in enumerate(names):
        write(Path(folder, "h5_files", f"{name}.h5"), bag(at), grid())
    Path(folder, "pt_files").mkdir()
    Path(folder, "pt_files", f"{names[0]}.pt").write_bytes(b"never read")
    return folder


def trident(folder="features_uni", encoder="uni_v1"):
    for at, name in enumerate(NAMES):
        features = bag(at, 4).astype(np.float16)
        write(Path(folder, f"{name}.h5"), features, grid(2, 512), encoder, patch_size_level0=512)
    return folder


def titan(folder="slide_features_titan"):
    for at, name in enumerate(NAMES):
        write(Path(folder, f"{name}.h5"), bag(at, 1)[0], grid())
    return folder


def labels(names=NAMES, **more):
    """Each patient gave two slides."""
    cases, kinds = [f"P{at // 2}" for at in range(len(names))], ["normal", "tumour"] * (len(names) // 2)
    table = pd.DataFrame({"case_id": cases, "slide_id": names, "label": kinds, **more})
    return write_table(Path(), table, "labels.csv")


def load(data, stored):
    return load_samples(Path(data), Reading(stored=Path(stored)))


def test_clam_files_and_table_run_the_default_aggregators():
    done = invoke("run", "classify", "--data", labels(), "-b", clam(), "--option", "abmil:epochs=1")
    assert done.exit_code == 0, done.output
    board = histozoo.leaderboard("histozoo-results")
    lines = board.to_pandas().set_index("aggregator")
    assert sorted(lines.index) == ["abmil:epochs=1", "mean-pool"]  # and no colour-only row
    assert lines.loc["mean-pool", "auc"] > 0.9
    assert set(lines["pretraining_overlap"]) == {"unknown"}
    slides = board.predictions(lines.loc["mean-pool", "row"])
    assert slides["id"].tolist() == NAMES
    assert slides.groupby("group")["fold"].nunique().tolist() == [1] * 6
    assert not list(Path("histozoo-results").rglob("*.jpg"))


def test_other_grids_and_slide_vectors_share_one_table_and_its_folds():
    backbones = [clam(), trident(), titan()]
    recipes = [{"backbone": name, **QUICK} for name in backbones[:2]] + [{"backbone": backbones[2]}]
    board = histozoo.run(data=labels(), recipes=recipes, option="logistic:C=1", fractions=[0.5, 1], draws=1)
    lines = board.to_pandas()
    assert sorted(lines["backbone"]) == sorted(2 * backbones)
    assert lines["table"].nunique() == 1
    assert set(lines["level"]) == {"slide"}
    assert len({tuple(board.predictions(row)["fold"]) for row in board.results}) == 1
    alone = histozoo.run(data=labels(), backbone=backbones[0], **QUICK, out="alone")
    assert alone.results.keys() < board.results.keys()


def test_heads_on_slide_vectors_predict_as_scikit_learn_does():
    head = make_pipeline(StandardScaler(), LogisticRegression())
    data = labels(split=["train"] * 8 + ["test"] * 4)
    result, found = only_row(histozoo.run(data=data, backbone=titan(), head=head))
    vectors = np.concatenate([bag(at, 1) for at in range(12)])
    expected = head.fit(vectors[:8], [0, 1] * 4).predict_proba(vectors[8:])[:, 1]
    assert found["p_tumour"].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert "(8 train, 4 test slides)" in result["split"]["description"]


def test_backbones_of_the_same_samples_can_be_joined_and_can_vote():
    both = [titan("a"), titan("b")]
    for at, name in enumerate(NAMES):
        write(Path("b", f"{name}.h5"), bag(at, 1, width=3)[0])
    board = histozoo.run(data=labels(), backbone=[*both, "a+b"], strategy=["frozen", "vote"], head="knn:k=1")
    assert not board.failures
    widths = sorted([each["width"] for each in own["backbones"]] for own in board.results.values())
    assert widths == [[3], [6], [6, 3], [6, 3, 6, 3]]
    with pytest.raises(InputError, match="same patches"):
        histozoo.run(data=labels(), backbone=f"{clam()}+{trident()}")
    with pytest.raises(InputError, match="joins stored features to those of pixels"):
        histozoo.run(data=labels(), backbone="a+colour")


def test_moved_files_are_the_same_row_and_changed_features_a_new_one():
    (first,) = histozoo.run(data=labels(), backbone=clam(), **QUICK).results
    shutil.move("clam/h5_files", "moved")
    record = histozoo.Backbone("mine", stored=Path("moved"))
    assert list(histozoo.run(data=labels(), backbone=record, **QUICK).results) == [first]
    write(Path("moved/s03.h5"), bag(3) + 0.01, grid())
    lines = histozoo.run(data=labels(), backbone="moved", **QUICK).to_pandas()
    assert (len(lines), lines["table"].nunique()) == (2, 1)


@pytest.mark.parametrize(
    ("column", "slides", "files"),
    [
        ("slide_id", ["A.1", "A.2", "007", "7"], ["A.1", "A.2", "007", "7"]),
        ("slide_id", ["a.svs", "b.1.ndpi", "3.0", "NA"], ["a", "deep/er/b.1", "3", "NA"]),
        ("path", ["x/s.svs", "y/s.svs", "A.1.svs", "A.2.czi"], ["x__s", "y__s", "A.1", "A.2"]),
        ("path", ["x/s.svs", "y\\s.svs", "a.ome.tif", "b.ome.tif"], ["x/s", "y/s", "a", "b.ome"]),
    ],
)
def test_each_slide_finds_its_own_file(column, slides, files):
    for at, name in enumerate(files):
        write(Path("features", f"{name}.h5"), np.full(3, at, np.float16))
    Path("features/._a.h5").write_bytes(b"debris")
    samples = load(write_table(Path(), pd.DataFrame({column: slides, "label": list("pqrs")})), "features")
    found = dict(zip(samples.table["label"], samples.stored.first.read()[:, 0, 0], strict=True))
    assert found == {"p": 0, "q": 1, "r": 2, "s": 3}


@pytest.mark.parametrize(
    ("slides", "files", "message"),
    [
        (["s", "t"], ["uni/s", "conch/s", "t"], r"conch/s\.h5, features/uni/s\.h5 could each"),
        (["s", "t"], ["x__s", "y__s", "t"], r"x__s\.h5, features/y__s\.h5 could each"),
        (["x/s.svs", "y/s.svs"], ["s"], r"s\.h5 could hold the features of x/s\.svs or of y/s\.svs"),
        (["s", "s"], ["s"], "line 3: slide 's' is listed twice"),
        (["007", "A.1"], ["7", "A"], r"slides are 007, A\.1; the files are 7\.h5, A\.h5"),
    ],
)
def test_what_is_ambiguous_or_unmatched_is_named(slides, files, message):
    for at, name in enumerate(files):
        write(Path("features", f"{name}.h5"), bag(at))
    with pytest.raises(InputError, match=message):
        load(labels(slides), "features")


def test_slides_with_no_file_or_an_empty_one_are_left_out_and_named(caplog):
    Path(trident(), "s00.h5").unlink()
    write(Path("features_uni/s03.h5"), np.empty(0, np.float32), np.empty((0, 2), np.int64))
    write(Path("features_uni/s05.h5"), bag(5, 2), [(0, 0), (0, 0)])
    board = histozoo.run(data=labels(), backbone=["features_uni", clam()], **QUICK)
    assert sorted(board.to_pandas()["n_test"]) == [10, 12]
    assert "Left out 2 slides whose features are missing or empty: s00, s03." in board.page.read_text()
    assert "Left out 1 row of features whose coords repeat" in board.page.read_text()
    assert "ranked in separate tables" in caplog.text


def test_an_audit_finds_equal_files_and_parted_patients():
    write(Path(clam(), "h5_files/s11.h5"), bag(1), grid())
    found = histozoo.audit(labels(split=["train"] * 7 + ["test"] * 5), backbone="clam").to_pandas()
    leaks = found[found["level"] == "leak"].groupby("check").first()
    assert leaks["subject"].to_dict() == {"copies-across-splits": "s01@0,0", "groups-across-splits": "P3"}
    assert leaks.loc["copies-across-splits", "other"] == "s11@0,0"


def test_equal_features_under_two_names_are_a_leak():
    write(Path(clam(), "h5_files/s11.h5"), bag(1), grid(step=100), name="another")
    with pytest.raises(InputError, match=r"s01 \(train\) and s11 \(test\)"):
        histozoo.run(data=labels(split=["train"] * 8 + ["test"] * 4), backbone="clam", **QUICK)
    result, slides = only_row(histozoo.run(data=labels(), backbone="clam", **QUICK))
    assert slides.set_index("id").loc[["s00", "s01", "s10", "s11"], "fold"].nunique() == 1
    assert "s01 and s11" in " ".join(result["split"]["notes"])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda path: write(path, bag(1) * np.c_[[1, 1, np.nan, 1, 1, 1, 1, 1, 1]], grid()),
            "row 2 holds NaN",
        ),
        (lambda path: write(path, np.full((9, 6), 1e300), grid()), "NaN or infinity"),
        (lambda path: write(path, bag(1, width=5), grid()), "has 6 features a row, and .* has 5"),
        (lambda path: write(path, bag(1), grid(), "conch_v1"), "is from uni_v1 and .* is from conch_v1"),
        (lambda path: write(path, bag(1), grid(2)), "not an x and a y for each of its 9 rows"),
        (lambda path: write(path, bag(1)[0]), "one vector for its slide"),
        (lambda path: write(path, np.zeros((9, 4, 4, 3))), "must be numbers of shape"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "is damaged"),
        (lambda path: h5py.File(path, "w").close(), "no dataset 'features'"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(spoil, cause):
    spoil(Path(trident(), "s01.h5"))
    with pytest.raises(InputError, match=cause) as raised:
        load(labels(), "features_uni")
    assert "features_uni/s01.h5" in str(raised.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"transform": "macenko"}, "The transform macenko needs pixels"),
        ({"strategy": "finetune"}, "The strategy finetune needs the network"),
        ({"mpp": 1.0}, "--mpp is for cutting slides"),
        ({"backbone": "clam/pt_files"}, "pickles, which histozoo never opens"),
        ({"backbone": "clam/pt_files/s00.pt"}, "pickles, which histozoo never opens"),
    ],
)
def test_what_stored_features_cannot_do_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        histozoo.run(data=labels(), **{"backbone": clam()} | flags)
    assert not Path("histozoo-results").exists()


def test_embed_takes_no_stored_backbone(root):
    cohort(root, 1)
    with pytest.raises(InputError, match="is stored features"):
        histozoo.embed(root, backbone=clam())


def test_a_table_of_patches_finds_its_rows_by_position():
    for at in range(2):
        write(Path(f"features/s{at}.h5"), np.c_[grid()[::-1], np.full(9, at)], grid()[::-1])
    rows = [
        ("s1", 512, 0, "a"),
        ("s0", 0, 256, "b"),
        ("s1", 0, 512, "b"),
        ("s0", 5, 5, "a"),
        ("s2", 0, 0, "a"),
    ]
    samples = load(write_table(Path(), pd.DataFrame(rows, columns=["slide", "x", "y", "label"])), "features")
    assert samples.table["id"].tolist() == ["s0@0,256", "s1@0,512", "s1@512,0"]
    assert samples.stored.first.read()[:, 0].tolist() == [[0, 256, 0], [0, 512, 1], [512, 0, 1]]
    assert "Left out 2 patches with no stored features: s0@5,5, s2@0,0." in samples.notes


def test_embedded_patches_predict_as_their_pixels_do(root):
    table = write_table(root, cohort(root))
    histozoo.embed(root, backbone="lbp", out="whole")
    histozoo.embed([root / "a", root / "b"], backbone="lbp", out="by-class")
    board = histozoo.run(data=table, backbone=["lbp", "whole/data.h5"], head="logistic:C=1")
    rows = board.to_pandas().set_index("backbone")["row"]
    assert sorted(rows.index) == ["colour", "lbp", "whole/data.h5"]
    pd.testing.assert_frame_equal(*(board.predictions(rows[name]) for name in ("lbp", "whole/data.h5")))
    expected = load(root, "whole").stored.first.read()
    shutil.rmtree(root / "a")
    assert np.array_equal(load(table, "by-class").stored.first.read(), expected)


def test_outlines_label_stored_patches(root):
    table = slide_cohort(root, (("train", 4), ("test", 2)))
    histozoo.embed(table, backbone="colour", **SMALL, out="features")
    flags = {"data": table, "aggregator": "smoothed-max", "head": "logistic:C=1"}
    boards = [
        histozoo.run(**flags, backbone="colour", **SMALL, out="pixels"),
        histozoo.run(**flags, backbone="features"),
    ]
    for level in ("patch", "slide"):
        pixels, stored = (board.predictions(*board.results, level) for board in boards)
        pd.testing.assert_frame_equal(pixels[stored.columns], stored)

    # CLAM states no size. Of 64 px patches, one lies in the lesion (64 to 160) and three cross its edge.
    for at, file in enumerate(sorted(Path("features").glob("*.h5"))):
        write(file, bag(at, 16), grid(4, 64))
    patches = load(table, "features").table.set_index("id")["label"].filter(like="test0-1")
    assert patches.value_counts().to_dict() == {"normal": 12, "": 3, "tumour": 1}
    assert patches["test0-1.tif@64,64"] == "tumour"
    (root / "test0-1.tif").unlink()
    with pytest.raises(InputError, match=r"test0-1\.tif: its outlines need the slide's own file"):
        load(table, "features")


def test_features_are_read_into_one_array_and_no_second():
    for at, name in enumerate(NAMES):
        write(Path(f"wide/{name}.h5"), bag(at, 100, 4096).astype(np.float16), grid(10))
    features = load(labels(), "wide").stored.first
    tracemalloc.start()
    values = features.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values.dtype == np.float32
    assert peak < 1.4 * 12 * 100 * 4096 * 4
    write(Path("wide/s04.h5"), bag(5, 100, 4096), grid(10))
    with pytest.raises(InputError, match=r"s04\.h5 changed during the run"):
        features.read()


def test_a_dry_run_covers_every_backbone():
    forecast = histozoo.run(data=labels(), backbone=[clam(), titan()], dry_run=True)
    assert [cost.recipe.backbone for cost in forecast.costs] == ["clam", "clam", "slide_features_titan"]


def test_a_model_of_stored_features_takes_such_files():
    histozoo.run(data=labels(), backbone=trident(), **QUICK)
    model = histozoo.fit("histozoo-results", out="model")
    assert model.about["evaluation"]["score"] == 1
    assert "6 features a patch, from uni" in Path("model/README.md").read_text()
    shutil.rmtree("features_uni")
    write(Path("new/007.h5"), bag(21), grid(), "uni_v1")
    write(Path("new/A.1.h5"), bag(20), grid())
    write(Path("new/blank.h5"), np.empty((0, 6)), np.empty((0, 2)))
    write(Path("new/conch.h5"), bag(20), grid(), "conch_v1")
    write(Path("new/narrow.h5"), bag(20, width=5), grid())
    write(Path("new/one.h5"), bag(20)[0], grid())
    predicted = histozoo.predict(model, "new")
    slides = predicted.to_pandas("slide")
    assert slides[["id", "predicted"]].to_numpy().tolist() == [["007", "tumour"], ["A.1", "normal"]]
    assert predicted.to_pandas()[["x", "y"]][:9].to_numpy(int).tolist() == grid().tolist()
    assert [each.status for each in predicted.outcomes[:3]] == ["done", "done", "no tissue"]
    assert [each.note for each in predicted.failures] == [
        "its features are from conch_v1, and the model's from uni_v1.",
        "it has 5 features a row, and the model takes 6.",
        "it has one vector a slide, and the model takes one a patch.",
    ]
    assert histozoo.predict(model, "new/007.h5").outcomes[0].status == "already done"
    with pytest.raises(InputError, match="fitted on stored features"):
        histozoo.predict(model, labels())


def test_a_model_of_slide_vectors_predicts_as_scikit_learn_does():
    head = make_pipeline(StandardScaler(), LogisticRegression())
    record = histozoo.Head("plain", lambda: head)
    model = histozoo.fit(data=labels(), backbone=titan(), head=record)
    write(Path("new.h5"), bag(30, 1)[0] + 2)
    found = histozoo.predict(model, "new.h5", plugin=record).to_pandas("slide")
    head.fit(np.concatenate([bag(at, 1) for at in range(12)]), [0, 1] * 6)
    assert found["p_tumour"].to_numpy() == pytest.approx(head.predict_proba(bag(30, 1) + 2)[:, 1], abs=1e-4)


def test_a_published_board_does_not_say_where_the_features_lie(tmp_path):
    histozoo.run(data=labels(), backbone=tmp_path / trident(encoder="/secret/uni"), **QUICK)
    board = histozoo.leaderboard("histozoo-results", out="site")
    texts = json.dumps(board.results) + "".join(file.read_text() for file in Path("site").rglob("*.html"))
    assert "features_uni" in texts
    assert str(tmp_path) not in texts
    assert "secret" not in texts

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import histozoo
from helpers import touch_images
from histozoo import InputError
from histozoo.data.loading import Reading, load_samples
from histozoo.data.samples import class_order
from histozoo.engine import scan

CLEAN = "path,label,group\nx/1.png,a,007\nx/2.png,b,7\nx/é.png,a,1E5\ny/1.png,b,NA\n"
ROWS = [["x/1.png", "a", "007"], ["x/2.png", "b", "7"], ["x/é.png", "a", "1E5"], ["y/1.png", "b", "NA"]]


@pytest.fixture
def load(root):
    touch_images(root, *(row[0] for row in ROWS))

    def load(text, name="table.csv", **arguments):
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_samples(root / name, Reading(**arguments))

    return load


def rows(samples, *columns):
    return samples.table[["id", "label", *columns]].to_numpy().tolist()


def with_column(name, cells):
    label = {} if name == "label" else {"label": [row[1] for row in ROWS]}
    return pd.DataFrame({"path": [row[0] for row in ROWS], **label, name: cells}).to_csv(index=False)


def test_debris_is_no_class_and_no_sample(root):
    touch_images(root, "a/1.png", "a/Y.PNG", "b/1.png", ".ipynb_checkpoints/1.png", "__MACOSX/a/1.png")
    touch_images(root, "a/.ipynb_checkpoints/1.png", "b/._1.png", "b/__MACOSX/1.png")
    for name in (".DS_Store", "a/Thumbs.db"):
        (root / name).write_text("debris")
    samples = load_samples(root)
    assert rows(samples) == [["a/1.png", "a"], ["a/Y.PNG", "a"], ["b/1.png", "b"]]
    assert not samples.notes


@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_split_folders_share_one_class_list(root, val):
    touch_images(root, "Train/a/1.png", "Train/b/1.png", "Train/c/1.png", f"{val}/b/1.png", "test/c/1.png")
    samples = load_samples(root)
    assert samples.classes == ("a", "b", "c")
    assert [f"{val}/b/1.png", "b", "val"] in rows(samples, "split")
    assert ["test/c/1.png", "c", "test"] in rows(samples, "split")


def test_split_folders_inside_class_folders_are_kept(root):
    touch_images(root, "a/test/1.png", "a/train/1.png", "b/train/1.png")
    assert [row[1:] for row in rows(load_samples(root), "split")] == [
        ["a", "test"],
        ["a", "train"],
        ["b", "train"],
    ]


def test_wrapper_folders_are_passed_through(root):
    touch_images(root, "zip/train_set/img/a/1.png", "zip/train_set/img/b/1.png", "zip/test_set/img/a/1.png")
    assert load_samples(root).classes == ("a", "b")


def test_a_test_folder_of_loose_images_is_no_class(root):
    samples = load_samples(touch_images(root, "train/a/1.png", "train/b/1.png", "test/1.png", "test/2.png"))
    assert samples.classes == ("a", "b")
    assert "2 files in test/: no labels" in samples.notes[0]


def test_a_class_may_be_called_external(root):
    assert load_samples(touch_images(root, "external/1.png", "internal/1.png")).classes == (
        "external",
        "internal",
    )


def test_linked_folders_are_followed_without_looping(root, tmp_path):
    touch_images(root, "a/1.png")
    (root / "b").symlink_to(touch_images(tmp_path / "elsewhere", "1.png"))
    (root / "a" / "loop").symlink_to(root)
    assert rows(load_samples(root)) == [["a/1.png", "a"], ["b/1.png", "b"]]


def test_a_flat_folder_points_to_its_table(root):
    (touch_images(root, "1.png") / "labels.csv").write_text("path,label\n")
    with pytest.raises(InputError, match=r"no labels.*labels\.csv"):
        load_samples(root)


@pytest.mark.parametrize(
    "names", [("1", "2", "10"), ("0", "1+", "2+"), ("-1", "0", "1"), ("g2", "G10", "h"), ("0.25", "0.5", "1")]
)
def test_classes_are_in_natural_order(names):
    assert class_order(reversed(names)) == names


@given(st.sets(st.integers(-999, 10**6)), st.sets(st.text(min_size=1)))
def test_any_names_can_be_ordered_and_numbers_go_by_value(numbers, texts):
    assert class_order(map(str, numbers)) == tuple(map(str, sorted(numbers)))
    assert set(class_order(texts)) == texts


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        "Scores of March, by patient\n\n" + CLEAN,
        CLEAN.replace("path,label,group", "File Name,Label , Patient_ID"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("x/", "./x/"),
        CLEAN.replace("y/1", "path,label,group\ny/1"),
        "\n".join(CLEAN.split()[:1] + CLEAN.split()[:0:-1]),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(load, text):
    assert rows(load(text), "group") == ROWS


def test_workbooks_parquet_and_frames_read_as_the_clean_one(load, root):
    frame = pd.DataFrame(ROWS, columns=["path", "label", "group"])
    with pd.ExcelWriter(root / "t.xlsx") as book:
        pd.DataFrame({"About": ["scored twice"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="scores", startrow=2, startcol=1, index=False)
    frame.to_parquet(root / "t.parquet")
    absolute = frame.assign(path=[root / path for path in frame["path"]])
    for data in (root / "t.xlsx", root / "t.parquet", absolute, absolute.set_index("path")):
        assert rows(load_samples(data), "group") == ROWS


def test_a_merged_cell_counts_for_all_its_rows(load, root):
    with pd.ExcelWriter(root / "t.xlsx") as book:
        pd.DataFrame(ROWS, columns=["path", "label", "group"]).to_excel(book, index=False)
        book.sheets["Sheet1"].merge_cells("C2:C4")
    assert load_samples(root / "t.xlsx").table["group"].tolist() == ["007", "007", "007", "NA"]


@pytest.mark.parametrize(
    "cells",
    [["0", "1", "", "1"], ["0.0", "1.0", "", "1.0"], ["0", "1", "NA", "1"], ["FALSE", "TRUE", "", "True"]],
)
def test_two_classes_and_a_blank(load, cells):
    samples = load(with_column("label", cells))
    assert samples.table["label"].tolist() == ["0", "1", "1"]
    assert samples.notes == ("Left out 1 row with no label.",)


@pytest.mark.parametrize("cells", [[0, 1, None, 1], [False, True, None, True]])
def test_typed_cells_give_the_same_two_classes(load, root, cells):
    frame = pd.DataFrame({"path": [row[0] for row in ROWS], "label": cells})
    frame.to_excel(root / "t.xlsx")
    frame.to_parquet(root / "t.parquet")
    for data in (root / "t.xlsx", root / "t.parquet", frame):
        assert load_samples(data, root=root).table["label"].tolist() == ["0", "1", "1"]


def test_labels_that_only_look_like_numbers_stay_apart(load):
    assert set(load(with_column("label", ["007", "7", "1E5", "NA"])).classes) == {"007", "7", "1E5", "NA"}


def test_decimal_commas(load):
    assert load(with_column("mpp", ["0,25", "0,5", "1", "0.5"])).table["mpp"].tolist() == [0.25, 0.5, 1, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("path,label\n", "no rows"),
        (CLEAN.replace("label", "grade"), "no 'label' column. Its header is: path, grade, group"),
        (CLEAN.replace("group", "Label"), "2 columns are named 'label'"),
        (CLEAN.replace("x/2", "x/3"), "line 3: path 'x/3.png' is no file"),
        (CLEAN.replace("x/2", "x/1"), "line 3: path 'x/1.png' is listed twice"),
        (CLEAN.replace("1E5", ""), "line 4: group is empty"),
        (CLEAN.replace("1E5", "#N/A"), "line 4: group '#N/A' is empty"),
        (CLEAN.replace("1E5", "1,5"), "line 4: more cells than the header"),
        (CLEAN.replace("b,7", "A,7"), "'A', 'a' differ only in letter case"),
        (CLEAN.replace(",b,", ",a,"), "the only class is 'a'"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (
            with_column("split", ["train", "trian", "test", "test"]),
            "line 3: split 'trian'.*Did you mean 'train'",
        ),
        (with_column("x", ["1", "1,024", "2", "3"]), "line 3: x '1,024' is ambiguous"),
        (with_column("x", ["1", "1.024", "2", "3"]), "line 3: x '1.024' is ambiguous"),
        (with_column("x", ["1", "far", "2", "3"]), "line 3: x 'far' is not a number"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(load, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        load(text)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_named(load, name):
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        load(CLEAN, name)


@pytest.mark.parametrize("regex", [r"^[xy]", r"^(\w)/", r"^()(?P<group>\w)/"])
def test_groups_come_from_the_path(load, regex):
    assert load(CLEAN, group_from=regex).table["group"].tolist() == ["x", "x", "x", "y"]


@pytest.mark.parametrize("header", ["Patient #", "subject_id", "case_submitter_id", "PID", "groups"])
def test_the_patient_is_the_group_under_its_usual_names(load, header):
    assert rows(load(CLEAN.replace("group", header)), "group") == ROWS


def test_a_column_that_might_hold_the_patient_is_named(load):
    assert "Columns not used: mouse" in load(CLEAN.replace("group", "mouse")).notes[0]


def test_a_group_column_that_parts_patients_is_refused(load):
    text = "path,label,group,patient\nx/1.png,a,arm 1,P1\nx/2.png,b,arm 2,P2\ny/1.png,a,arm 2,P1\n"
    with pytest.raises(InputError, match="line 4: patient 'P1' is in two groups"):
        load(text)


def test_one_patient_under_two_spellings_is_one(load):
    assert load(with_column("group", ["7", "7.0", "p1", "P1"])).table["group"].tolist() == [
        "7",
        "7",
        "P1",
        "P1",
    ]


@pytest.mark.parametrize("header", ["Set", "fold"])
def test_train_and_test_are_a_split_under_any_header(load, header):
    table = load(with_column(header, ["Train", "Train", "Val", "Test"])).table
    assert table["split"].tolist() == ["train", "train", "val", "test"]
    assert "fold" not in table


def test_a_match_that_takes_in_the_class_folder_still_gives_the_patient(root):
    touch_images(root, "train/a/P1_1.png", "train/b/P1_2.png")
    assert load_samples(root, Reading(group_from="([^_]+)_")).table["group"].tolist() == ["P1", "P1"]


def test_a_path_without_a_group_is_named(load):
    with pytest.raises(InputError, match=r"y/1\.png.*does not match"):
        load(CLEAN, group_from="x")


def stack(root, pixels, **storage):
    """A table of all rows of `p.h5`, whose ids sort as the rows do."""
    with h5py.File(root / "p.h5", "w", userblock_size=storage.pop("userblock_size", None)) as file:
        file.create_dataset("set/x", data=pixels, **storage)
    lines = [f"p.h5/set/x/{at:03},{'ab'[at % 2]}" for at in range(len(pixels))]
    (root / "rows.csv").write_text("\n".join(["path,label", *lines]))
    return root / "rows.csv"


def random_rows(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"userblock_size": 512},
        {"chunks": (1, 96, 96, 3)},
        {"chunks": (16, 24, 48, 1), "compression": "gzip"},
    ],
)
def test_hdf5_rows_are_samples_however_they_are_stored_and_in_any_order(root, storage):
    table = stack(root, pixels := random_rows(75, 96, 96, 3), **storage)
    for order in (range(75), np.random.default_rng(0).permutation(75).tolist()):
        samples = load_samples(table)
        assert np.array_equal([samples.image(at) for at in order], pixels[order])
    assert samples.table["id"][12] == "p.h5/set/x/012"


@pytest.mark.parametrize(
    ("pixel", "rgb"),
    [(7, [7, 7, 7]), ([7], [7, 7, 7]), ([1, 2, 3, 255], [1, 2, 3]), ([1, 2, 3, 0], [255] * 3)],
)
def test_hdf5_rows_become_rgb_as_files_do(root, pixel, rgb):
    samples = load_samples(stack(root, np.full((2, 5, 6, *np.shape(pixel)), pixel, np.uint8)))
    assert samples.image(1).tolist() == [[rgb] * 6] * 5


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("p.h5/set/x/2", "has 2 rows, which count from 0"),
        ("p.h5/y/0", "no dataset 'y'. It holds: first, floats, set"),
        ("p.h5/floats/0", "is float64 of shape"),
        ("p.h5/first/0", r"shape \(2, 3, 8, 8\)"),
        ("p.h5", "Name a dataset and a row"),
        ("q.h5/x/0", "is no file"),
        ("text.h5/x/0", "not HDF5"),
    ],
)
def test_a_path_that_is_no_row_of_pictures_is_refused_by_line(root, path, message):
    table = stack(root, random_rows(2, 8, 8, 3))
    with h5py.File(root / "p.h5", "a") as file:
        file["floats"], file["first"] = np.zeros((2, 8, 8, 3)), random_rows(2, 3, 8, 8)
    (root / "text.h5").write_text("x")
    table.write_text(f"{table.read_text()}\n{path},a")
    with pytest.raises(InputError, match=f"line 4: .*{message}"):
        load_samples(table)


def test_a_scan_of_hdf5_rows_is_kept_until_the_file_changes(root, monkeypatch):
    monkeypatch.setattr(scan, "_SETTLED_NS", 0)
    table = stack(root, random_rows(4, 8, 8, 3))
    first, again = scan.scan(load_samples(table)), scan.scan(load_samples(table))
    assert len(first.kept) == len(set(again.digests.tolist())) == 4 and not again.kept
    (root / "p.h5").rename(root / "old.h5")
    changed = scan.scan(load_samples(stack(root, random_rows(4, 8, 8, 3, seed=1))))
    assert set(changed.digests.tolist()).isdisjoint(first.digests.tolist())


def test_an_audit_names_the_hdf5_row_that_is_missing(root):
    table = stack(root, random_rows(12, 8, 8, 3))
    table.write_text(f"{table.read_text()}\np.h5/set/x/12,a")
    report = str(histozoo.audit(table))
    assert "12 samples" in report and "p.h5/set/x/12" in report

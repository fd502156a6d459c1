"""Scores as a pathologist keeps them, and patches as they come, from the table to the predictions."""

import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import histozoo
from helpers import COLOURS, cohort, invoke, noisy, only_row, save, touch_images, write_table
from histozoo import InputError
from histozoo.data.loading import Reading, load_samples
from histozoo.data.order import find_ranks
from histozoo.data.slides.kinds import Kind
from slide_helpers import PINK, SMALL, painted, write_tiff

FILES = ["images/P1/a.1.png", "images/P1/b.tif", "images/P2/Müller.png"]


def read(root, *lines, header="Image,Score", how=None):
    (root / "scores.csv").write_text("\n".join([header, *lines]))
    return load_samples(root / "scores.csv", how)


def numbered(root, **columns):
    paths = [f"{at:02}.png" for at in range(len(next(iter(columns.values()))))]
    table = pd.DataFrame({"path": paths, "score": np.arange(len(paths)) % 2} | columns)
    return load_samples(write_table(touch_images(root, *paths), table))


def test_a_pathologists_workbook_gives_the_rows_of_the_clean_table(root):
    rows = [(f"images/IMG_{at}.png", at % 3, 1000 + at // 3) for at in range(18)]
    for path, score, _ in rows:
        save(root / path, noisy(COLOURS["abc"[score]], int(path[11:-4])))
    book = openpyxl.Workbook()
    book.active.title = "Patients"
    for line in (["Patient ID", "Group", "Site"], [1000, "treated", "Oslo"]):
        book.active.append(line)
    sheet = book.create_sheet("Scores")
    for line in (["GLUT1 scores"], [], ["No.", "File name", "Score (0-3)", "Patient ID", "Group", "Remarks"]):
        sheet.append(line)
    sheet.merge_cells("A1:F1")
    for at, (path, score, patient) in enumerate(rows):
        sheet.append([at, Path(path).stem, float(score), float(patient), ["treated", "control"][patient % 2]])
    for line in ([19, "IMG_lost", "n/a", 1005, "control"], [], [None, "Mean", 1.0], [None, 0, "negative"]):
        sheet.append(line)
    sheet.append([None, None, "Scored twice, by AB"])
    book.create_sheet("Sheet3")
    book.save(root / "scores.xlsx")

    clean = write_table(root, pd.DataFrame(rows, columns=["path", "label", "group"]))
    first, second = (
        only_row(histozoo.run("classify", data, backbone="colour", out=data.stem))
        for data in (root / "scores.xlsx", clean)
    )
    assert first[0]["row"] == second[0]["row"]
    assert first[1][["id", "label", "group"]].to_numpy().tolist() == sorted(
        [path, str(score), str(patient)] for path, score, patient in rows
    )


def test_two_sheets_of_samples_are_refused(root):
    with pd.ExcelWriter(root / "t.xlsx") as book:
        for name in ("AB", "CD"):
            pd.DataFrame({"Image": ["a"], "Score": [1]}).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match="the sheets AB, CD each hold"):
        load_samples(root / "t.xlsx")


@pytest.mark.parametrize(
    "names",
    [
        ["a.1", "b", "Müller"],
        ["a.1.png", "B.TIF", unicodedata.normalize("NFD", "müller.png")],
        ["p1/a.1", "P1\\b.tif", "P2/Müller"],
        ["images/P1/a.1.png", "Images/p1/b", unicodedata.normalize("NFD", FILES[2])],
    ],
)
def test_files_are_found_without_folder_or_extension_in_any_case_and_accent_form(root, names):
    touch_images(root, *FILES, "histozoo-features/previews/b.jpg", "maps/b.tif.jpg", "__MACOSX/b.tif")
    samples = read(root, *(f"{name},{at}" for at, name in enumerate(names)))
    assert samples.table[["id", "label"]].to_numpy().tolist() == [[FILES[at], str(at)] for at in range(3)]


def test_a_name_that_fits_two_files_is_refused_by_both(root):
    touch_images(root, "images/a.jpg", "images/b.jpg", "masks/b.png")
    with pytest.raises(InputError, match=r"line 3: path 'b' could be images/b\.jpg or masks/b\.png"):
        read(root, "a,0", "b,1")


@pytest.mark.parametrize("lost", ["b.png", "b", "train/b.png"])
def test_a_lost_file_is_refused_and_not_replaced_by_a_namesake(root, lost):
    touch_images(root, "a.png", "masks/b.png")
    with pytest.raises(InputError, match=f"line 3: path '{lost}' is no file"):
        read(root, "a.png,0,P1", f"{lost},1,", header="Image,Score,Patient")


@pytest.mark.parametrize("foot", ["Total,1", "Scored by AB", ",* not sure", "```"])
def test_remarks_and_totals_at_the_foot_are_no_samples(root, foot):
    samples = read(touch_images(root, "a.png", "b.png"), "a.png,0", "b.png,1", foot)
    assert samples.classes == ("0", "1")
    assert samples.notes[-1] == "From line 4 on, the table is taken for remarks."


def test_slides_may_be_listed_by_name_and_like_names_stay_apart(root):
    names = ["A.1", "A.2", "x/s", "y/s"]
    for at, name in enumerate(names):
        write_tiff(root / f"slides/{name}.tif", painted((64, 64), (0, 0, 32, 32, PINK), seed=at))
    how = Reading(tiling=histozoo.Tiling(**SMALL), slides_from=Kind.TILED)
    lines = (f"{name};{at % 2};0,5" for at, name in enumerate(names))
    samples = read(root, *lines, header="Slide ID;Label;mpp (µm/px)", how=how)
    assert samples.slide_labels == {f"slides/{name}.tif": str(at % 2) for at, name in enumerate(names)}
    with pytest.raises(InputError, match="no 'path' column"):
        read(root, "other,0", "another,1", header="slide,label")


def test_a_folder_says_that_its_table_is_not_used(root):
    (touch_images(root, "images/1.png") / "scores.xlsx").touch()
    with pytest.raises(InputError, match=r"pass the table itself \(scores\.xlsx\)"):
        load_samples(root)
    assert "To use scores.xlsx" in load_samples(touch_images(root, "more/1.png")).notes[0]


def test_study_arms_do_not_take_the_place_of_patients(root):
    patients = [f"P{at // 2}" for at in range(12)]
    for arms in (["treated"] * 6 + ["control"] * 6, ["before", "after"] * 6):
        samples = numbered(root, Group=arms, Patient=patients)
        assert samples.table["group"].tolist() == patients and "study arms" in samples.notes[-1]
    families = [f"F{min(at // 2, 4)}" for at in range(12)]
    samples = numbered(root, Group=families, Patient=patients)
    assert samples.table["group"].tolist() == families and "The 5 groups are kept" in samples.notes[-1]


def test_a_patient_or_site_is_one_however_its_accents_and_spaces_are_stored(root):
    names = ["Zoë 1", unicodedata.normalize("NFD", "Zoë 1"), "ZOË\N{NO-BREAK SPACE}1", "7", "7,0"]
    table = numbered(root, patient=names, site=names).table
    assert [pd.factorize(table[name])[0].tolist() for name in ("group", "site")] == [[0, 0, 0, 1, 1]] * 2


def test_scores_with_decimal_commas_are_their_numbers(root):
    assert numbered(root, score=["1,0", "1", "1,5", "1.5", "2.00", "#REF!"]).classes == ("1", "1.5", "2")


@pytest.mark.parametrize("pair", [["2+", "2 +"], ["normal", "normal."]])
def test_one_label_typed_in_two_ways_is_refused(root, pair):
    with pytest.raises(InputError, match="differ only in"):
        numbered(root, score=[*pair, "other"])


@pytest.mark.parametrize("code", ["-1", "-99", "9", "99"])
def test_a_code_for_not_scored_is_no_score_unless_the_order_says_so(code):
    scale = sorted([code, *"0123"], key=int)
    assert find_ranks(scale, (), "data") is None
    assert list(find_ranks(scale, scale, "data")) == scale


def test_a_stray_word_does_not_hide_a_split(root):
    with pytest.raises(InputError, match="line 4: split 'unsure' is not known"):
        numbered(root, Cohort=["train", "test", "unsure"])


def test_positions_in_another_unit_are_not_taken_for_pixels(root):
    assert "x" not in numbered(root, **{"x (µm)": [1, 2]}).table
    assert numbered(root, **{"X (px)": ["1,5", "2"]}).table["x"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["10", "2", "1"], ["1", "2", "10"]),
        (["2+", "0", "1+"], ["0", "1+", "2+"]),
        (["TRUE", "FALSE", ""], "01"),
    ],
)
def test_class_names_head_the_probabilities_of_a_run_and_of_its_model(root, cells, classes):
    table = cohort(root, 6, "abc")
    data = write_table(root, table.assign(label=table["label"].map(dict(zip("abc", cells, strict=True)))))
    tested = only_row(histozoo.run("classify", data, backbone="colour"))[1]
    predicted = histozoo.predict(histozoo.fit("classify", data, backbone="colour"), data).to_pandas()
    for each in (tested, predicted):
        assert list(each.filter(regex="^p_")) == [f"p_{name}" for name in classes]
        assert set(each.loc[each["id"].str.startswith("a/"), "predicted"]) == {cells[0].replace("TRUE", "1")}


def test_ids_that_look_like_numbers_survive_a_run(root):
    names = ["007", "7", "1E5", "NA"]
    data = write_table(root, cohort(root, 4).assign(group=names * 2))
    histozoo.run("classify", data, backbone="colour")
    assert only_row(histozoo.leaderboard("histozoo-results"))[1]["group"].tolist() == names * 2


def test_a_turned_picture_is_upright_in_training_and_in_prediction(root):
    """Only the side that is dark tells the classes apart, and half the files are stored on their side."""
    exif = Image.Exif()
    exif[0x0112] = 6
    for at in range(12):
        pixels = noisy((200, 200, 200), at)
        pixels[np.s_[:8] if at % 2 else np.s_[:, :8]] //= 4
        path = save(root / f"{['left', 'top'][at % 2]}/{at}.png", pixels)
        if at % 4 > 1:
            Image.fromarray(np.rot90(pixels)).save(path, exif=exif)
    corners = histozoo.Backbone("corners", function=lambda image: image[[0, -1], [-1, 0], 0])
    tested = only_row(histozoo.run("classify", root, backbone=corners, baseline=False))[1]
    model = histozoo.fit("classify", root, backbone=corners)
    predicted = histozoo.predict(model, root, plugin=corners).to_pandas()
    for each in (tested, predicted):
        assert each["predicted"].tolist() == each["id"].str.split("/").str[0].tolist()


def test_a_turned_field_is_upright_in_its_blocks_and_under_its_overlay(root):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = painted((64, 32), (0, 0, 32, 32, PINK))
    Image.fromarray(np.rot90(upright)).save(root / "f.png", exif=exif)
    samples = read(root, "f.png,0,0,a", "f.png,32,0,b", header="path,x,y,label")
    assert np.array_equal(samples.image(0), upright[:, :32])
    assert samples.slides["f.png"].grid.slide.size == (64, 32)


def test_mixed_sizes_run_and_a_truncated_file_stops_the_run_before_any_feature(root):
    table = cohort(root, 6)
    for at, row in table.iterrows():
        save(root / row["path"], noisy(COLOURS[row["label"]], at, size=16 + 5 * at)[: 16 + at])
    result, _ = only_row(histozoo.run("classify", data := write_table(root, table), backbone="colour"))
    assert result["scores"]["patch"]["test"]["accuracy"] == 1
    (last := root / "b/P5_5.png").write_bytes(last.read_bytes()[:-700])
    done = invoke("run", "classify", "--data", data, "-b", "lbp", "--out", "second")
    assert done.exit_code == 2 and "b/P5_5.png" in done.output and "truncated" in done.output
    assert not list(Path("second").rglob("result.json"))

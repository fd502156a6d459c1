import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histozoo
from helpers import SHARED, invoke, needs_real_data, noisy, only_row, save, write_table
from histozoo import InputError
from histozoo.data import samples
from histozoo.data.confounds import find_confounds
from histozoo.data.loading import load_samples
from histozoo.data.splits import make_split
from histozoo.engine import scan
from histozoo.report.spreadsheet import read_csv
from slide_helpers import damage, slide_cohort


def jpeg(image, quality=50):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES = {
    "same": lambda image: image,
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
    "jpeg": jpeg,
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "enlarged": lambda image: image.resize((224, 224)),
    "all": lambda image: jpeg(image.transpose(Image.Transpose.ROTATE_90).resize((80, 80))),
}


def tissue(seed, tint=(170, 120, 170)):
    grey = np.random.default_rng(seed).normal(0, 30, (20, 20)).astype(np.float32)
    return (
        (np.asarray(Image.fromarray(grey).resize((64, 64)))[..., None] + tint).clip(0, 255).astype(np.uint8)
    )


@pytest.fixture
def clean(root):
    """Twelve patients with both classes, which look alike. P0 to P3 are tested."""
    rows = []
    for at in range(96):
        save(root / f"{at}.png", tissue(at))
        patient = at // 8
        rows.append((f"{at}.png", "ab"[at % 2], f"P{patient}", "test" if patient < 4 else "train"))
    return pd.DataFrame(rows, columns=["path", "label", "group", "split"])


def plant(root, table, change, original=0, name="copy.png", **cells):
    CHANGES[change](Image.open(root / table["path"][original])).save(root / name)
    table.loc[len(table)] = {**table.loc[original], "path": name, **cells}


def audit(root, table, **arguments):
    return histozoo.audit(write_table(root, table), **arguments)


def cases(report, check):
    return report.to_pandas().query("check == @check")[["subject", "other", "detail"]].to_numpy().tolist()


def split_of(root, table, **arguments):
    scanned = scan.scan(load_samples(write_table(root, table)))
    return scanned.samples, make_split(scanned.samples, scanned.copies, **arguments)


def confounds(**columns):
    return [(each.check, each.label) for each in find_confounds(samples.Samples(pd.DataFrame(columns), ""))]


def test_clean_data_has_no_finding(root, clean):
    result = invoke("audit", write_table(root, clean), "--strict")
    assert result.exit_code == 0 and "No leak found." in result.output
    assert result.output.splitlines()[5].split() == ["a", "48", "12", "32", "16"]
    assert read_csv(Path("histozoo-audit/findings.csv")).empty
    assert split_of(root, clean)[1].notes == []


def test_every_kind_of_copy_is_found_across_a_split(root, clean):
    for at, change in enumerate(CHANGES):
        plant(root, clean, change, at, f"{change}.png", split="train", group="Q")
    kinds = {"same": "exact copy"} | {turn.name: "flipped or turned copy" for turn in Image.Transpose}
    report = audit(root, clean)
    assert sorted(cases(report, "copies-across-splits")) == sorted(
        [f"{at}.png", f"{change}.png", f"{kinds.get(change, 'near copy')}, test and train"]
        for at, change in enumerate(CHANGES)
    )
    assert len(report.findings) == 1
    assert Image.open("histozoo-audit/contact-sheet.jpg").height > 3 * 147


@pytest.mark.parametrize(
    ("cells", "check", "status"),
    [
        ({"fold": "B", "group": "Q"}, "copies-across-folds", 1),
        ({"group": "Q"}, "copies-across-groups", 1),
        ({"label": "b"}, "copies-with-two-labels", 0),
        ({}, "copies", 0),
    ],
)
def test_a_copy_is_judged_by_what_parts_it(root, clean, cells, check, status):
    table = clean.assign(fold=clean.pop("split").map({"test": "A", "train": "B"}))
    plant(root, table, "all", **cells)
    assert invoke("audit", write_table(root, table)).exit_code == 0
    assert invoke("audit", root / "table.csv", "--strict").exit_code == status
    found = read_csv(Path("histozoo-audit/findings.csv"))[["check", "subject", "other"]]
    assert found.to_numpy().tolist() == [[check, "0.png", "copy.png"]]


def test_glass_and_scan_borders_are_no_copies(root, clean):
    for at in range(12):
        pixels = noisy((235, 235, 235), at, 128, noise=2 * (at >= 4))
        pixels[:, :50] = 255 if at >= 8 else pixels[:, :50]
        save(root / f"glass{at}.png", pixels)
        clean.loc[len(clean)] = [f"glass{at}.png", "ab"[at % 2], *[("P0", "test"), ("P9", "train")][at % 2]]
    assert not audit(root, clean).findings


def test_a_group_on_both_sides_is_a_leak(root, clean):
    clean.loc[:2, "split"] = "train"
    report = audit(root, clean)
    assert cases(report, "groups-across-splits") == [["P0", "", "5 in test, 3 in train"]]
    assert len(report.leaks) == 1


def test_folders_take_their_groups_from_paths(root):
    for at, name in enumerate(["train/a/P1_0", "train/b/P2_0", "test/a/P1_1", "test/b/P3_0"]):
        save(root / f"{name}.png", tissue(at))
    for _ in range(2):  # the first contact sheet must not become a sample
        report = histozoo.audit(root, group_from=r"(P\d)_", out=root / "audit")
        assert cases(report, "groups-across-splits") == [["P1", "", "1 in test, 1 in train"]]
    assert cases(histozoo.audit(root / "train"), "no-groups")


def test_it_goes_on_past_bad_files(root, clean, monkeypatch):
    plant(root, clean, "same", 50, split="test", group="Q")
    (root / "1.png").write_bytes((root / "1.png").read_bytes()[:200])
    (root / "2.png").write_text("no picture")
    (root / "3.png").unlink()
    clean.loc[len(clean)] = ["4.png", "a", "P9", "train"]
    monkeypatch.chdir(root)
    for data, places in ((write_table(root, clean), "lines 6 and 99"), (clean, "rows 5 and 98")):
        report = histozoo.audit(data)
        causes = {name: cause for name, _, cause in cases(report, "unreadable")}
        assert "truncated" in causes.pop("1.png")
        assert causes == {"2.png": "not an image in a known format", "3.png": "no such file"}
        assert cases(report, "listed-twice") == [["4.png", "", places]]
        assert cases(report, "copies-across-splits") == [["50.png", "copy.png", "exact copy, train and test"]]
        assert report.facts[0] == "94 samples, 2 classes." and len(report.leaks) == 2


def test_slides_are_compared_by_their_patches(root):
    table = pd.read_csv(slide_cohort(root, (("train", 4), ("test", 4))))
    shutil.copy(root / "train0-0.tif", root / "test0-0.tif")
    (root / "train0-2.tif").write_text("no slide")
    damage(root / "test0-2.tif", 1, 1)
    report = audit(root, table, patch_px=32)
    assert [name for name, *_ in cases(report, "unreadable")] == ["train0-2.tif", "test0-2.tif"]
    pairs = [(first, second) for first, second, _ in cases(report, "copies-across-splits")]
    assert len(pairs) == 36 and all(first.replace("test", "train") == second for first, second in pairs)


def test_fields_are_compared_by_their_blocks(root):
    fields = [np.hstack([tissue(4 * at + x) for x in range(4)]) for at in range(3)]
    for name, pixels in zip("fghi", [*fields, fields[0][::-1]], strict=True):
        save(root / f"{name}.png", pixels)
    rows = [(f"{name}.png", 64 * x, 0, "ab"[x % 2]) for name in "fghij" for x in range(4)]
    report = audit(root, pd.DataFrame(rows, columns=["path", "x", "y", "label"]))
    assert cases(report, "unreadable") == [["j.png", "", "no such file"]]
    found = [case[:2] for case in cases(report, "copies-across-fields")]
    assert sorted(found) == sorted([f"f.png@{x},0", f"i.png@{x},0"] for x in (0, 64, 128, 192))


def test_classes_that_a_split_lacks_are_named(root, clean):
    clean.loc[[0, 95], "label"] = ["c", "d"]
    report = audit(root, clean)
    assert [case[2] for case in cases(report, "missing-class")] == [
        "Class 'c' is tested on a model that never saw it.",
        "Class 'd' is never tested.",
    ]
    assert re.search("47 of '[ab]' to 1 of '[cd]'", cases(report, "balance")[0][2])
    assert "no training samples" in cases(audit(root, clean.assign(split="test")), "split")[0][2]


def test_colour_is_flagged_where_it_follows_the_label_and_not_the_patient(root, clean):
    for at in clean.index:
        save(root / f"{at}.png", tissue(at, (150 + 40 * (at % 2), 120, 170)))
    assert "balanced accuracy 1.00 with groups kept whole" in str(audit(root, clean))
    tints = np.random.default_rng(0).uniform(60, 200, (12, 3))
    for at in clean.index:
        save(root / f"{at}.png", tissue(at, tints[at // 8]))
    by_patient = clean.assign(label=np.repeat(list("ab" * 6), 8))
    assert not audit(root, by_patient).findings
    assert cases(audit(root, by_patient.drop(columns="group")), "colour")


def test_a_class_from_one_group_or_site_is_flagged_by_audits_and_runs(root, clean):
    clean = clean.assign(site=np.where(clean["label"] == "a", "north", "south")).drop(columns="split")
    clean.loc[(clean["label"] == "b") & (clean.index > 15), "group"] = "P0"
    report = audit(root, clean)
    assert "from the group P0 (44 of 48)" in cases(report, "group-confound")[0][2]
    assert "100% of it comes from north, against 0%" in cases(report, "site-confound")[0][2]
    result, _ = only_row(histozoo.run("classify", root / "table.csv", backbone="colour"))
    assert result["split"]["notes"] == [each.text for each in report.findings]


def test_chance_is_no_confound():
    """Forty one-label patients, at two sites, at twenty, or each at its own."""
    groups, alarms = np.arange(40).repeat(20), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        sites = rng.permutation(40) % (2, 20, 40)[seed % 3]
        labels = rng.permutation(list("ab" * 20))
        alarms.append(
            confounds(label=labels[groups], group=groups.astype(str), site=sites[groups].astype(str))
        )
    assert sum(map(bool, alarms)) <= 1


def test_one_class_of_many_that_follows_a_site_is_flagged():
    labels, groups = np.tile(list("abcdef"), 100), np.arange(600) // 12
    keep = (labels != "f") | (groups % 4 == 0)
    columns = {"label": labels, "group": groups.astype(str), "site": (groups % 4).astype(str)}
    assert confounds(**{name: own[keep] for name, own in columns.items()}) == [("site-confound", "f")]


def test_a_run_refuses_a_flipped_copy_and_notes_a_near_one(root, clean):
    plant(root, clean, "jpeg", split="train", group="Q")
    (note,) = split_of(root, clean)[1].notes
    assert "near copies of 1 picture" in note and "0.png (test) and copy.png (train)" in note
    plant(root, clean, "ROTATE_90", 1, "turned.png", split="train", group="Q")
    with pytest.raises(InputError, match=r"flips and turns(.|\n)*1\.png \(test\) and turned\.png \(train\)"):
        split_of(root, clean)


@pytest.mark.parametrize("rule", ["auto", "random"])
def test_our_own_folds_keep_near_copies_together(root, clean, rule):
    table = clean.drop(columns="split")
    for change in CHANGES:
        plant(root, table, change, name=f"copy-{change}.png", group=change)
    found, split = split_of(root, table, rule=rule)
    assert len(set(split.sides[found.table["id"].str.match(r"copy|0\.png")])) == 1


def test_copies_are_searched_for_once(root, clean, monkeypatch):
    plant(root, clean, "jpeg", split="train", group="Q")
    first = split_of(root, clean)[1]
    monkeypatch.setattr(scan, "find_copies", None)
    second = split_of(root, clean)[1]
    assert (second.notes, second.fingerprint) == (first.notes, first.fingerprint)


def test_names_stay_text_and_an_old_sheet_goes(root, clean, tmp_path):
    table = clean.replace({"label": {"a": "<b>x"}, "group": {"P0": "=1+1<i>\x1b"}})
    table.loc[0, "split"] = "train"
    report = audit(root, table)
    page = report.page.read_text()
    assert "&lt;b&gt;x" in page and "<b>x" not in page and "<i>" not in page and "data:image/jpeg" in page
    assert "'=1+1" in (report.out / "findings.csv").read_text() and "\x1b" not in str(report)
    assert sorted(file.name for file in audit(root, clean).out.iterdir()) == ["audit.html", "findings.csv"]


def test_bad_input_has_status_two(root, clean):
    table = write_table(root, clean)
    lost = write_table(root, clean.assign(path="elsewhere/" + clean["path"]), "lost.csv")
    for words, message in (
        ([root / "nothing"], "no such file"),
        ([lost], "is no file"),
        ([table, "--group-from", "Z"], "does not match"),
        ([table, "--out", table], "not a writable folder"),
    ):
        result = invoke("audit", *words)
        assert result.exit_code == 2 and message in result.output


@needs_real_data
def test_pcam_has_only_the_copies_that_were_planted(root):
    paths = sorted((SHARED / "pcam").glob("*/*.png"))
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths], "split": "train"})
    originals = range(len(paths) - 5 * len(CHANGES), len(paths))
    for at, change in zip(originals, [*CHANGES] * 5, strict=True):
        plant(root, table, change, at, root / f"copy-{paths[at].name}", split="test")
    found = audit(root, table).to_pandas().query("other != ''")
    assert len(found) == len(originals) and set(found["check"]) == {"copies-across-splits"}
    assert (found["subject"].str[-44:] == found["other"].str[-44:]).all()


@needs_real_data
def test_kather_has_no_copies_and_one_class_from_one_slide():
    found = histozoo.audit(SHARED / "kather2016.csv").to_pandas().query("check != 'colour'")
    assert found[["check", "subject"]].to_numpy().tolist() == [["group-confound", "08_EMPTY"]]
    assert "slide-06 (590 of 625)" in found["detail"].iloc[0]

"""Annotations: each dialect, holes, names, masks, and the labels that patches get from them."""

import gzip
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import SHARED, needs_real_data, save, write_table
from histozoo import InputError, Tiling
from histozoo.data.loading import Reading, load_samples
from histozoo.data.slides.kinds import Kind
from histozoo.data.slides.lesions import choose_lesions, covered
from histozoo.data.slides.outlines import read_outlines, to_qupath
from slide_helpers import (
    LESION,
    SMALL,
    asap,
    node,
    qupath,
    slide_cohort,
    square,
    write_leica,
    write_mirax,
    write_tiff,
)

SIZE, BOUNDS = (256, 256), (0, 0, 256, 256)
SLIDES = Reading(tiling=Tiling(**SMALL), slides_from=Kind.TILED)
OUTER, INNER = square(0, 0, 100, 100), square(40, 40, 60, 60)


def lesion(path, *wanted, bounds=BOUNDS):
    outlines = {"s": read_outlines(str(path), SIZE, bounds)}
    return choose_lesions(outlines, {"s": "tumour"}, wanted, []).get("s", shapely.Polygon())


def imagescope(path, *regions):
    """Each is a type, whether it is negative, and its vertices."""
    parts = [
        f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>'
        + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in vertices)
        + "</Vertices></Region>"
        for kind, negative, vertices in regions
    ]
    path.write_text(
        f'<Annotations><Annotation Id="1"><Regions>{"".join(parts)}</Regions></Annotation></Annotations>'
    )
    return path


def shoelace(points):
    x, y = np.array(points, float).T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


@pytest.mark.parametrize(
    "write",
    [
        lambda root: asap(root / "a.xml", ("_0", OUTER), ("_2", INNER)),
        lambda root: asap(root / "a.xml", ("Exclusion", INNER), ("Tumor", OUTER)),
        lambda root: asap(root / "a.xml", ("metastasis", OUTER), ("negative", INNER)),
        lambda root: imagescope(root / "a.xml", (0, 0, OUTER), (0, 1, INNER)),
        lambda root: imagescope(root / "a.xml", (1, 0, OUTER[::2]), (1, 1, INNER)),
        lambda root: qupath(root / "a.geojson", ("Tumor", [[OUTER, INNER]])),
        lambda root: qupath(
            root / "a.geojson",
            ("Tissue", [[square(-9, -9, 200, 200)]]),
            ("Tumor", [[OUTER]]),
            ("Stroma", [[INNER]]),
        ),
    ],
)
def test_a_hole_is_cut_out_in_every_dialect(root, write):
    area = lesion(write(root))
    assert area.area == 100**2 - 20**2
    assert covered(area, np.array([[40, 40], [0, 0], [30, 40]]), (20, 20)).tolist() == [0, 1, 0.5]


def test_an_unnamed_box_beside_a_named_lesion_is_not_taken_for_one(root):
    path = qupath(root / "a.geojson", ("", [[OUTER]]), ("Tumor", [[INNER]]))
    with pytest.raises(InputError, match="unclear whether 'unnamed'"):
        lesion(path)
    assert lesion(path, "Tumor").area == 400


def test_a_regions_own_text_overrules_its_layer(root):
    path = imagescope(root / "a.xml", (0, 0, INNER), (0, 0, square(70, 70, 80, 80)))
    text = path.read_text().replace('Id="1"', 'Name="Tumor"').replace("<Region ", '<Region Text="normal" ', 1)
    path.write_text(text)
    assert lesion(path).area == 100


def test_qupaths_compressed_exports_are_read_and_its_detections_are_not(root):
    text = Path(qupath(root / "a.geojson", ("Tumor", [[OUTER]]), ("Tumor", [[INNER]]))).read_text()
    text = text.replace('{"classification"', '{"objectType": "tile", "classification"', 1)
    (root / "a.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        archive.writestr("a.geojson", text)
    assert lesion(root / "a.geojson.gz").area == lesion(root / "a.zip").area == 400


def test_a_coloured_mask_names_its_colours_and_may_be_a_jpeg(root):
    inside = np.pad(np.ones((64, 64, 1), bool), ((96, 96), (96, 96), (0, 0)))
    assert lesion(save(root / "m.jpg", inside * np.uint8([200, 0, 0]))).area == pytest.approx(64**2, rel=0.05)
    with pytest.raises(InputError, match="#440154, #fde724"):
        lesion(save(root / "m.png", np.where(inside, np.uint8([253, 231, 36]), np.uint8([68, 1, 84]))))


def test_class_folders_may_mix_formats_with_outlines_and_thumbnails_beside_the_slides(root):
    write_tiff(root / "tumour" / "test_1.tif", node(1, 0))
    qupath(root / "tumour" / "test_1.json", ("Tumor", [[square(*LESION)]]))
    save(root / "tumour" / "test_1.jpg", node(1, 0))
    save(root / "normal" / "b.png", node(0, 1))
    (root / "normal" / "b.json").write_text('{"scanner": "log"}')
    samples = load_samples(root, Reading(tiling=Tiling(**SMALL, slide_mpp=0.5), slides_from=Kind.SMALL))
    assert labels_of(samples, "tumour/test_1.tif") == {"normal": 27, "tumour": 9}
    assert labels_of(samples, "normal/b.png") == {"normal": 36} and len(samples.slides) == 2
    assert "Passed over 1 picture beside the slides: tumour/test_1.jpg." in samples.notes


def test_a_lesion_within_a_hole_stays(root):
    assert (
        lesion(asap(root / "a.xml", ("_0", OUTER), ("_2", INNER), ("_1", square(45, 45, 55, 55)))).area
        == 9700
    )


def test_a_multipolygon_keeps_every_part(root):
    assert lesion(qupath(root / "a.json", ("", [[INNER], [square(70, 70, 80, 80)]]))).area == 500


def test_an_ellipse_of_two_points_is_an_ellipse(root):
    area = lesion(imagescope(root / "a.xml", (2, 0, [(100, 60), (0, 20)]), (4, 0, [(0, 0), (9, 9)])))
    assert area.area == pytest.approx(np.pi * 50 * 20, rel=1e-3) and area.bounds == pytest.approx(
        (0, 20, 100, 60)
    )


def test_a_bow_tie_and_a_decimal_comma(root):
    assert lesion(asap(root / "a.xml", ("None", [(0, 0), (10, 10), (10, 0), (0, 10)]))).area == 50
    assert lesion(asap(root / "a.xml", ("None", square(0, 0, "100,5", 1)))).bounds[2] == 100.5


@pytest.mark.parametrize("offset", [(1000, 2000), (-300, -20)])
def test_qupath_counts_from_the_bounds_both_ways_and_asap_does_not(root, offset):
    bounds = (*offset, 256, 256)
    area = lesion(qupath(root / "a.geojson", ("Tumor", [[OUTER]])), bounds=bounds)
    assert area.bounds[:2] == offset
    assert shapely.geometry.shape(to_qupath(area, "x", bounds)["features"][0]["geometry"]).bounds == (
        0,
        0,
        100,
        100,
    )
    assert lesion(asap(root / "a.xml", ("Tumor", OUTER)), bounds=bounds).bounds[:2] == (0, 0)


def test_a_qupath_square_labels_the_right_patches_of_a_slide_with_bounds(root):
    for at in (0, 1):
        write_leica(root / f"{at}.scn", node(at, at), (1000, 2000), (4000, 4000))
    qupath(root / "1.geojson", ("Tumor", [[square(*LESION)]]))
    listed = pd.DataFrame(
        {"path": ["0.scn", "1.scn"], "label": ["normal", "tumour"], "annotation": ["", "1.geojson"]}
    )
    table = load_samples(write_table(root, listed), Reading(tiling=Tiling(**SMALL))).table.query(
        "label == 'tumour'"
    )
    assert set(zip(table["x"], table["y"], strict=True)) == {
        (1000 + x, 2000 + y) for x in (64, 96, 128) for y in (64, 96, 128)
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", "<annotations><ndpviewstate/></annotations>", "unknown kind"),
        ("a.xml", "<Annotations><Annotation><Points/></Annotation></Annotations>", "unknown kind"),
        ("a.xml", "<ASAP_Annotations><Annot", "cannot be read"),
        ("a.json", '{"positive": []}', "not GeoJSON"),
        ("a.qpdata", "", "Export it"),
    ],
)
def test_an_unknown_dialect_is_refused_by_name(root, name, text, message):
    (root / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        lesion(root / name)


def test_unclear_names_are_refused_until_the_user_lists_the_lesions(root):
    path = qupath(root / "a.geojson", ("GP4", [[OUTER]]), ("PIN", [[square(120, 0, 130, 10)]]))
    with pytest.raises(InputError, match=r"--outlines.*GP4, PIN"):
        lesion(path)
    with pytest.raises(InputError, match="no outline has that name"):
        lesion(path, "GP5")
    outlines = {"s": read_outlines(path, SIZE, BOUNDS)}
    assert choose_lesions(outlines, {"s": "tumour"}, ["GP4", "_0"], [], shared=True)["s"].area == 10_000
    assert (lesion(path, "gp4").area, lesion(path, "GP4", "PIN").area) == (10_000, 10_100)
    assert lesion(qupath(root / "a.geojson", ("GP4", [[OUTER]]))).area == 10_000


@pytest.mark.parametrize("shrink", [1, 4, 16])
@pytest.mark.parametrize("kind", ["255", "1", "bits", "red", "tiff"])
def test_a_mask_at_any_scale_marks_the_same_area(root, shrink, kind):
    mask = np.zeros((256 // shrink,) * 2, bool)
    mask[64 // shrink : 160 // shrink, 32 // shrink : 96 // shrink] = True
    if kind == "tiff":
        tifffile.imwrite(path := root / "m.tif", mask.astype(np.uint8), tile=(16, 16))
    else:
        factor = {"255": np.uint8(255), "1": np.uint8(1), "bits": True, "red": np.uint8([200, 0, 0])}[kind]
        path = save(root / "m.png", (mask[..., None] if kind == "red" else mask) * factor)
    assert lesion(path).equals(shapely.box(32, 64, 96, 160))


def test_a_mask_that_could_mean_two_things_is_refused(root):
    levels = np.pad(np.pad(np.full((4, 4), 2, np.uint8), 4, constant_values=1), 2)
    for values, wanted in ((levels, "2"), (np.uint8(255) * (levels != 2), "0")):
        with pytest.raises(InputError, match="--outlines"):
            lesion(save(root / "m.png", values))
        assert lesion(root / "m.png", wanted).equals(shapely.box(96, 96, 160, 160))
    with pytest.raises(InputError, match="shape of its slide"):
        lesion(save(root / "m.png", levels[:9]))


@given(st.integers(0, 10_000))
def test_the_covered_share_is_the_share_of_the_masks_pixels(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    mask = np.pad(rng.random((14, 14)) < 0.5, 1)
    area = lesion(save(tmp_path_factory.getbasetemp() / "mask.png", mask))
    corners = rng.integers(0, 200, (12, 2))
    fine = np.kron(mask, np.ones((16, 16)))
    assert covered(area, corners, (50, 30)) == pytest.approx(
        [fine[y : y + 30, x : x + 50].mean() for x, y in corners]
    )


@needs_real_data
@pytest.mark.parametrize("path", sorted(SHARED.glob("annotations/*/*")), ids=lambda path: path.name)
def test_every_real_annotation_is_read(path):
    area, text = lesion(path).area, path.read_text()
    if re.search("dot|line|point", path.name):
        assert area == 0
    elif path.parent.name == "imagescope":  # ImageScope's own areas. Layers of results repeat them
        stated = set(re.findall(r' Area="(.*?)".*?NegativeROA="(\d)"', text))
        assert area == pytest.approx(
            sum(float(size) * (1 - 2 * int(hole)) for size, hole in stated), rel=2e-4
        )
    elif path.parent.name == "asap":
        signs = [-1 if 'PartOfGroup="negative"' in each else 1 for each in text.split("<Annotation ")[1:]]
        sizes = [
            shoelace(re.findall(r'X="(.*?)" Y="(.*?)"', each)) for each in text.split("<Annotation ")[1:]
        ]
        assert area == pytest.approx(np.dot(signs, sizes), rel=2e-3)
    else:
        assert area == pytest.approx(shapely.union_all(shapely.get_parts(shapely.from_geojson(text))).area)


def labels_of(samples, slide):
    return samples.table[samples.table["slide"] == slide]["label"].value_counts().to_dict()


def test_patches_are_tumour_over_four_fifths_normal_at_none_and_else_unlabelled(root):
    table = slide_cohort(root, [("train", 2)])
    asap(root / "train0-1.xml", ("Tumor", square(64, 64, 154, 153)))  # 26 and 25 of the last 32 px
    samples = load_samples(table, SLIDES)
    assert labels_of(samples, "train0-0.tif") == {"normal": 36}
    assert labels_of(samples, "train0-1.tif") == {"normal": 27, "tumour": 6, "": 3}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda root, table: table.assign(annotation=["", "", "", "train0-3.xml"]),
            "No lesion is outlined on train0-1.tif",
        ),
        (lambda root, table: asap(root / "train0-1.xml"), "No lesion is outlined on train0-1.tif"),
        (
            lambda root, table: table.assign(annotation=["train0-1.xml"] * 2 + ["", "train0-3.xml"]),
            "train0-0.tif is labelled 'normal'",
        ),
        (lambda root, table: (root / "train0-1.xml").unlink(), r"train0-1\.xml: no such file"),
        (
            lambda root, table: asap(root / "train0-1.xml", ("Tumor", square(900, 900, 990, 990))),
            "far outside",
        ),
        (
            lambda root, table: write_tiff(root / "train0-2.tif", node(0, 0), None),
            "train0-2.tif: .*--slide-mpp",
        ),
    ],
)
def test_a_slide_is_never_read_as_all_normal_by_mistake(root, change, message):
    path = slide_cohort(root, [("train", 4)])
    if isinstance(changed := change(root, pd.read_csv(path, keep_default_na=False)), pd.DataFrame):
        write_table(root, changed, path.name)
    with pytest.raises(InputError, match=message):
        load_samples(path, SLIDES)


def test_an_mpp_column_gives_a_slides_scale_and_a_blank_slide_is_named(root):
    path = slide_cohort(root, [("train", 4)])
    write_tiff(root / "train0-0.tif", np.kron(node(0, 0), np.ones((2, 2, 1), np.uint8)), None)
    write_tiff(root / "train0-2.tif", np.full((256, 256, 3), 240, np.uint8))
    samples = load_samples(write_table(root, pd.read_csv(path).assign(mpp=[0.25, None, None, None])), SLIDES)
    assert labels_of(samples, "train0-0.tif") == {"normal": 36}
    assert "Left out 1 slide with no tissue: train0-2.tif." in samples.notes


def summary(samples):
    table = samples.table.assign(tumour=samples.table["label"] != samples.outside)
    by_slide = table.groupby("slide").agg({"slide_label": "first", "split": "first", "tumour": "sum"})
    return {name.split("/")[-1]: tuple(row) for name, row in by_slide.iterrows()}


@pytest.mark.parametrize("release", ["folders", "flat"])
def test_camelyon16_is_read_as_it_comes(root, release):
    names = {
        "normal_001": "training/normal",
        "tumor_001": "training/tumor",
        "test_001": "testing/images",
        "test_003": "testing/images",
    }
    for at, (name, folder) in enumerate(names.items()):
        has = name in ("tumor_001", "test_001")
        write_tiff(root / (folder if release == "folders" else "images") / f"{name}.tif", node(has, at))
        if has and release == "folders":
            with zipfile.ZipFile(root / folder.split("/")[0] / "lesion_annotations.zip", "w") as archive:
                archive.write(asap(root.parent / "x.xml", ("_0", square(*LESION))), f"{name}.xml")
        elif release == "flat":
            has and asap(root / "annotations" / f"{name}.xml", ("_0", square(*LESION)))
            write_tiff(root / "background_tissue" / f"{name}_tissue.tif", node(0, 0))
    (root / ("testing/reference.csv" if release == "folders" else "reference.csv")).write_text(
        "test_001,Tumor,IDC,Macro\ntest_003,Normal,None,None\n"
        if release == "folders"
        else "image,type,class\ntest_001.tif,tumor,macro\ntest_003.tif,normal,negative\n"
    )
    assert summary(load_samples(root, SLIDES)) == {
        "normal_001.tif": ("normal", "train", 0),
        "tumor_001.tif": ("tumor", "train", 9),
        "test_001.tif": ("tumor", "test", 9),
        "test_003.tif": ("normal", "test", 0),
    }


def test_amc_is_read_as_it_comes(root):
    mask = np.zeros((16, 16), np.uint8)
    mask[4:10, 4:10] = 255
    for at, (split, label) in enumerate(
        (split, label) for split in ("train", "test") for label in ("negative", "positive")
    ):
        write_mirax(
            root / split / "image" / label / "Slide001.mrxs", node(at % 2, at), list(np.ndindex(4, 4))
        )
        save(root / split / "mask" / label / "Slide001.png", mask * (at % 2))
    table = load_samples(root, SLIDES).table
    counts = table[table["label"] == "positive"].groupby(["slide", "split"]).size().to_dict()
    assert counts == {(f"{split}/image/positive/Slide001.mrxs", split): 9 for split in ("train", "test")}
    assert table["slide"].nunique() == 4 and set(table["label"]) == {"negative", "positive"}


def test_large_patches_stay_patches_where_no_slides_are_expected(root):
    for at, label in enumerate("ab"):
        save(root / label / "x.png", np.asarray(Image.fromarray(node(at, at)).resize((1100, 1100))))
    assert load_samples(root).table["id"].tolist() == ["a/x.png", "b/x.png"]

"""`predict`: how inputs are cut, and where the answers lie."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import histozoo
from helpers import SHARED, invoke, needs_real_data, noisy, save, write_table
from slide_helpers import GLASS, PINK, PURPLE, damage, painted, write_leica, write_tiff

TISSUE = painted((512, 384), (64, 64, 448, 320, PINK), (256, 128, 384, 192, PURPLE))
LESION = shapely.box(256, 128, 384, 192)


def fit(root, colours, out="model", **columns):
    rows = [
        {"path": save(root / f"{at}-{number}.png", noisy(colour, 9 * at + number, 32, 6)), "label": name}
        for at, (name, colour) in enumerate(colours.items())
        for number in range(6)
    ]
    table = write_table(root, pd.DataFrame(rows).assign(**columns))
    mean = histozoo.Backbone("mean", function=lambda image: image.mean((0, 1)))
    model = histozoo.fit("classify", table, backbone=mean, head="knn:k=1", out=out)
    return lambda inputs, **flags: histozoo.predict(model, inputs, plugin=mean, **{"out": "out"} | flags)


@pytest.fixture
def predict(root):
    return fit(root, {"normal": PINK, "tumour": PURPLE}, mpp=0.5)


def areas(name):
    features = json.loads(Path(f"out/inputs/{name}.geojson").read_text())["features"]
    found = {}
    for each in features:
        found.setdefault(each["properties"]["classification"]["name"], []).append(
            shapely.geometry.shape(each["geometry"])
        )
    return {name: shapely.union_all(own) for name, own in found.items()}


def test_the_outline_and_the_heat_lie_on_the_lesion(predict):
    table = predict(write_tiff(Path("s.tif"), TISSUE)).to_pandas()
    assert areas("s").keys() == {"tumour"} and areas("s")["tumour"].equals(LESION)
    assert len(table) == 12 * 8 and table["id"][0] == "s.tif@128,128"
    picture = np.asarray(Image.open("out/inputs/s.jpg"), int)[44:, 8:]  # under the caption, at twice the size
    assert picture[320, 640, 1] > 170 > picture[500, 300, 1]  # light on the lesion, dark on other tissue
    assert abs(picture[40, 40] - GLASS).max() < 5


def test_a_finer_slide_is_read_at_the_models_scale(predict):
    finer = write_tiff(Path("s.tif"), TISSUE.repeat(2, 0).repeat(2, 1), mpp=0.25)
    assert len(predict(finer).to_pandas()) == 12 * 8
    assert areas("s")["tumour"].equals(shapely.box(512, 256, 768, 384))


def test_another_scale_than_the_models_is_named(predict, root):
    def note(given, **flags):
        return predict(given, **flags).outcomes[0].note

    slide = write_tiff(Path("s.tif"), TISSUE)
    assert not note(slide) and "at 1 µm/px, and the model learnt at 0.5" in note(slide, mpp=1)
    assert "at 2 µm/px" in note(write_table(root, pd.DataFrame({"path": ["0-0.png"], "mpp": 2}), "new.csv"))
    assert "taken as they are" in note(root / "0-0.png", slide_mpp=0.25)
    assert "Give --slide-mpp too" in note(save(Path("field.png"), TISSUE), mpp=0.5)
    for given in (TISSUE, pd.DataFrame({"path": ["s.tif"]}), [TISSUE]):
        with pytest.raises(histozoo.InputError, match="Give the path of"):
            predict(given)


def test_outlines_count_from_the_bounds_as_qupath_does(predict):
    write_leica(Path("s.scn"), TISSUE, (1024, 2048), (4096, 4096))
    table = predict("s.scn").to_pandas()
    assert table.loc[table["predicted"] == "tumour", ["x", "y"]].min().tolist() == [1024 + 256, 2048 + 128]
    assert areas("s")["tumour"].equals(LESION)


def test_overlapping_patches_give_classes_that_do_not_overlap(root):
    predict = fit(root, {"=pink": PINK, "purple": PURPLE, "glass": GLASS}, mpp=0.5)
    predict(write_tiff(Path("s.tif"), TISSUE), stride_px=16)
    found = areas("s")
    assert found["purple"].intersection(found["=pink"]).area == 0
    assert found["purple"].hausdorff_distance(LESION) <= 16 * 2**0.5
    assert ",'=pink," in Path("out/predictions.csv").read_text() and Path("out/inputs/s.classes.jpg").exists()


def test_a_slide_needs_the_scale_of_the_models_patches_and_nothing_else_does(root):
    predict, slide = fit(root, {"normal": PINK, "tumour": PURPLE}), write_tiff(Path("s.tif"), TISSUE)
    field, patch = save(Path("field.png"), TISSUE[:380]), save(Path("patch.png"), noisy(PURPLE, 0, 48))
    failed, cut, whole = predict([slide, field, patch]).outcomes
    assert failed.status == "failed" and "--mpp" in failed.note
    assert (cut.n_patches, whole.n_patches) == (16 * 11, 1)
    again = predict([slide, field, patch], mpp=0.5)
    assert [each.status for each in again.outcomes] == ["done", "already done", "already done"]
    assert (
        again.to_pandas().set_index("id")["predicted"][["patch.png", "field.png@256,128"]].eq("tumour").all()
    )


def test_a_folder_or_table_of_patches_needs_no_labels(predict, root):
    by_folder = predict(root).to_pandas()
    Path("list.csv").write_text("Image;patient\n" + "".join(f"data\\{name};7\n" for name in by_folder["id"]))
    assert by_folder["predicted"].tolist() == ["normal"] * 6 + ["tumour"] * 6
    assert predict("list.csv").to_pandas()["predicted"].equals(by_folder["predicted"])


def test_one_bad_input_costs_no_other_and_a_rerun_does_only_what_changed(root):
    fit(root, {"normal": PINK, "tumour": PURPLE})
    histozoo.fit("classify", root / "table.csv", backbone="colour", out="plain")
    for name in ("x/s.tif", "y/s.tif", "holed.tif"):
        write_tiff(Path("slides", name), TISSUE)
    damage("slides/holed.tif", 2, 2)
    write_tiff(Path("slides/blank.tif"), painted((256, 256)))
    Path("slides/cut.svs").write_bytes(b"II*\0")
    command = ("predict", "plain", "slides", "--mpp", 0.5, "--out", "out")
    done = invoke(*command)
    assert done.exit_code == 1 and "cut.svs: failed" in done.stderr and "blank.tif: no tissue" in done.stdout
    sizes = pd.read_csv("out/predictions.csv")["slide"].value_counts()
    assert sizes.to_dict() == {"x/s.tif": 96, "y/s.tif": 96, "holed.tif": 92}
    write_tiff(Path("slides/y/s.tif"), TISSUE[:, :256])
    assert invoke(*command).stdout.count("already done") == 2
    assert pd.read_csv("out/predictions.csv")["slide"].value_counts()["y/s.tif"] == 48


def test_other_predictions_are_never_replaced(predict, root):
    predict(root)
    with pytest.raises(histozoo.InputError, match="another model"):
        fit(root, {"a": PINK, "b": PURPLE}, "second")(root)
    Path("predictions.csv").write_text("mine")
    with pytest.raises(histozoo.InputError, match="is there already"):
        predict(root, out=".")


@needs_real_data
def test_the_heat_map_of_a_real_slide_lies_on_its_tissue():
    import openslide

    listed = pd.read_csv(SHARED / "pcam-1000.csv").groupby("label").head(20)
    histozoo.fit(
        "classify", listed.assign(path=[str(SHARED / each) for each in listed["path"]]), backbone="colour"
    )
    histozoo.predict("histozoo-model", slide := SHARED / "slides/CMU-1-Small-Region.svs", mpp=0.5, out="out")
    plain = openslide.OpenSlide(slide).get_thumbnail((1024, 1024))
    drawn = Image.open("out/inputs/CMU-1-Small-Region.jpg").crop((8, 44, 8 + plain.width, 44 + plain.height))
    plain, drawn = (np.asarray(each.reduce(8), int) for each in (plain, drawn))
    is_tinted, darkest = abs(drawn - plain).max(axis=2) > 15, plain.min(axis=2)
    assert is_tinted[darkest < 170].mean() > 0.95 and is_tinted[darkest > 235].mean() < 0.2


def test_rows_of_an_hdf5_dataset_are_predicted_and_embedded(root):
    predict = fit(root, {"normal": PINK, "tumour": PURPLE})
    pictures = np.stack([noisy(colour, 99, 32, 6) for colour in (PURPLE, PINK, PURPLE)])
    with h5py.File(root / "x.h5", "w") as file:
        file["x"] = pictures
    table = write_table(root, pd.DataFrame({"path": [f"x.h5/x/{at}" for at in range(3)]}), "rows.csv")
    assert predict(table).to_pandas()["predicted"].tolist() == ["tumour", "normal", "tumour"]
    (done,) = histozoo.embed(table, backbone=lambda image: image.mean((0, 1)))
    with h5py.File(done.file) as file:
        assert np.allclose(file["features"], pictures.mean((1, 2)))

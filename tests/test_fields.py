"""Fields cut into blocks. Each block of a test field is one flat shade, which tells where it was cut from."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import histozoo
from helpers import cohort, only_row, save, write_table
from histozoo import InputError, Tiling
from histozoo.data.loading import Reading, load_samples
from histozoo.data.slides.kinds import Kind
from histozoo.data.slides.marking import Marking
from slide_helpers import asap, square

CLASSES = np.array([list("aabb"), list("abbb"), list("ccca")])
SHADES = 20 * np.arange(12, dtype=np.uint8).reshape(3, 4)
EXPECTED = [(32 * x, 32 * y, CLASSES[y, x], SHADES[y, x]) for y in range(3) for x in range(4)]
VALUES = np.searchsorted(list("abc"), CLASSES).astype(np.uint8) + 1


def enlarged(grid, px=32, spare=(9, 12)):
    """With a margin too narrow for another block."""
    pixels = grid.repeat(px, 0).repeat(px, 1)
    return np.pad(pixels, [(0, spare[0]), (0, spare[1]), *[(0, 0)] * (grid.ndim - 2)], "edge")


@pytest.fixture
def blocks(root):
    for name in "fg":
        save(root / f"fields/{name}.png", np.dstack([enlarged(SHADES)] * 3))
    rows = [(f"fields/{name}.png", x, y, label) for name in "fg" for x, y, label, _ in EXPECTED]
    return pd.DataFrame(rows, columns=["path", "x", "y", "label"])


def read(data, classes=(), thin=(), colours=None, **tiling):
    marking = Marking.of(classes, colours or {}, thin)
    how = Reading(tiling=Tiling(**tiling), marking=marking, typed=set(tiling), slides_from=Kind.SMALL)
    return load_samples(data, how)


def found(samples):
    table = samples.table[samples.table["slide"] == "fields/f.png"]
    shades = [np.unique(samples.image(at)).item() for at in table.index]
    return list(zip(table["x"], table["y"], table["label"], shades, strict=True))


def masked(root, mask, name="masks/f.png"):
    (root / name).parent.mkdir(exist_ok=True)
    (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(root / name)
    return write_table(root, pd.DataFrame({"path": ["fields/f.png"], "mask": [name]}))


@pytest.mark.parametrize(
    "written",
    [
        lambda table: table,
        lambda table: table.sample(frac=1, random_state=0),
        lambda table: table.assign(x=table.x + 1, y=table.y + 1),
        lambda table: table.assign(x=table.x + 16, y=table.y + 16),
        lambda table: table.assign(x=table.x + 15.5, y=table.y + 15.5),
        lambda table: table.assign(x=table.x * 1.0, field=table.path.str[7]),
    ],
    ids=["corners", "shuffled", "from 1", "centres", "half pixels", "named"],
)
def test_pixel_positions_give_the_blocks_their_size(root, blocks, written):
    assert found(read(write_table(root, written(blocks)))) == EXPECTED


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("names", [("x", "y"), ("Col", "Row")])
def test_columns_and_rows(root, blocks, first, names):
    table = blocks[["path", "label"]].assign(
        **{names[0]: blocks.x // 32 + first, names[1]: blocks.y // 32 + first}
    )
    assert found(read(write_table(root, table), patch_px=32)) == EXPECTED


def test_sparse_columns_and_rows_are_no_pixels(root, blocks):
    table = pd.DataFrame({"path": "fields/f.png", "col": [0, 3], "row": [0, 2], "label": ["a", "b"]})
    labelled = [each for each in found(read(write_table(root, table), patch_px=32)) if each[2]]
    assert labelled == [(0, 0, "a", 0), (96, 64, "b", 220)]


def test_blocks_that_are_not_listed_are_cut_without_a_label(root, blocks):
    samples = read(write_table(root, blocks[blocks.label != "a"]))
    assert found(samples) == [(x, y, label.strip("a"), shade) for x, y, label, shade in EXPECTED]


def test_blocks_on_no_grid_are_cut_where_they_are_listed(root, blocks):
    table = pd.DataFrame({"path": "fields/f.png", "x": [3, 70, 101], "y": [5, 36, 66], "label": list("abc")})
    assert found(read(write_table(root, table), patch_px=16)) == [
        (3, 5, "a", 0),
        (70, 36, "b", 120),
        (101, 66, "c", 220),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(x=table.x + 64), "line 4 reaches over its edge"),
        (lambda table: pd.concat([table, table[:1]]), "line 26.*has this position twice"),
        (lambda table: table.assign(x=table.x.where(table.index != 2)), "line 4: position must be whole"),
        (lambda table: table.assign(split=["train", "test"] * 12), "line 3: split 'test' differs"),
        (lambda table: table.assign(x=table.x // 32 + 2, y=table.y // 32 + 2), "could count from 0 or 1"),
    ],
)
def test_a_faulty_list_of_blocks_is_refused(root, blocks, change, message):
    with pytest.raises(InputError, match=message):
        read(write_table(root, change(blocks)))


def test_fields_from_one_slide_are_one_group(root, blocks):
    assert set(read(write_table(root, blocks.assign(slide="s"))).table["group"]) == {"s"}


RGB = np.array([(0, 0, 0), (255, 165, 0), (255, 255, 255), (0, 128, 0)], np.uint8)
BY_COLOUR = ["#FFA500=a", "#fff=b", "#008000=c"]


def with_palette(values):
    (image := Image.fromarray(values)).putpalette(RGB.tobytes())
    return image


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (enlarged(VALUES), ["1=a", "2=b", "3=c"]),
        (enlarged(VALUES) - 1, ["0=a", "1=b", "2=c"]),
        (enlarged(VALUES)[::3, ::3], ["1=a", "2=b", "3=c"]),
        (VALUES, ["1=a", "2=b", "3=c"]),
        (enlarged(VALUES, spare=(0, 0)), ["1=a", "2=b", "3=c"]),
        (enlarged(VALUES).astype(np.uint16) * 1000, ["1000=a", "2000=b", "3000=c"]),
        (RGB[enlarged(VALUES)], BY_COLOUR),
        (Image.fromarray(RGB[enlarged(VALUES)]).resize((280, 210), Image.Resampling.BILINEAR), BY_COLOUR),
        (with_palette(enlarged(VALUES)), BY_COLOUR),
        (with_palette(enlarged(VALUES)), ["1=a", "2=b", "3=c"]),
    ],
    ids=[
        "grey",
        "from 0",
        "small",
        "a pixel a block",
        "cropped",
        "16 bits",
        "rgb",
        "smoothed",
        "palette",
        "indices",
    ],
)
def test_masks_as_people_save_them(root, blocks, mask, classes):
    assert found(read(masked(root, mask), classes, patch_px=32)) == EXPECTED


def test_a_mask_in_the_suites_colours_needs_no_legend(root, blocks):
    data = masked(root, RGB[enlarged(VALUES)], "masks/f.tif")
    assert found(read(data, colours={"a": "orange", "b": "white", "c": "green"}, patch_px=32)) == EXPECTED


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "bmp"])
def test_a_palette_that_saving_renumbered_is_read_as_it_shows(root, blocks, suffix):
    grey, coloured = Image.fromarray(enlarged(VALUES)), Image.fromarray(RGB[enlarged(VALUES)])
    grey.putpalette(np.uint8([0, 5, 1, 3]).repeat(3).tobytes())
    data = masked(root, grey, f"grey.{suffix}")
    assert found(read(data, ["5=a", "1=b", "3=c"], patch_px=32)) == EXPECTED
    data = masked(root, coloured.quantize(3), f"coloured.{suffix}")
    assert found(read(data, colours={"a": "orange", "b": "white", "c": "green"}, patch_px=32)) == EXPECTED


@pytest.mark.parametrize("scale", [1, 256], ids=["8 bits", "16 bits"])
def test_a_palette_tiff_is_read_as_it_shows(root, blocks, scale):
    data = masked(root, VALUES, "masks/f.tif")
    palette = np.pad(RGB, ((0, 252), (0, 0))).T.astype(np.uint16) * scale
    tifffile.imwrite(root / "masks/f.tif", enlarged(VALUES), colormap=palette, tile=(32, 32), byteorder=">")
    assert found(read(data, BY_COLOUR, patch_px=32)) == EXPECTED


def test_a_mask_is_turned_upright_as_its_field_is(root, blocks):
    data, exif = masked(root, VALUES), Image.Exif()
    exif[274] = 3  # upside down
    Image.fromarray(enlarged(VALUES)[::-1, ::-1]).save(root / "masks/f.png", exif=exif)
    assert found(read(data, ["1=a", "2=b", "3=c"], patch_px=32)) == EXPECTED


def test_values_of_one_class_count_together(root, blocks):
    mask = enlarged(VALUES)
    mask[:10, :32], mask[10:22, :32], mask[22:32, :32] = 1, 2, 4
    assert found(read(masked(root, mask), ["1=a", "2=b", "3=c", "4=a"], patch_px=32)) == EXPECTED


@pytest.mark.parametrize("resample", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_blending_makes_no_lining_where_none_was_drawn(root, blocks, resample):
    y, x = np.indices((105, 140))
    mask = Image.fromarray(np.where(x + y < 120, 1, 6).astype(np.uint8))
    classes = ["1=a", "6=b", "3=EP"]
    sharp = masked(root, mask.resize((280, 210), Image.Resampling.NEAREST))
    assert set(read(sharp, classes, thin=["EP"], patch_px=32).table["label"]) == {"a", "b"}
    blended = masked(root, mask.resize((35, 26), Image.Resampling[resample]))
    with pytest.raises(InputError, match=r"f.png: its levels were blended.*EP \(3\).*nearest neighbour"):
        read(blended, classes, thin=["EP"], patch_px=32)


def test_a_lining_whose_level_lies_between_its_neighbours_is_no_blend(root, blocks):
    mask = np.tile(np.repeat(np.uint8([1, 2, 3]), [70, 2, 68]), (105, 1))
    samples = read(masked(root, mask), ["1=a", "2=EP", "3=b"], thin=["EP"], patch_px=32)
    assert samples.table["label"].tolist() == ["a", "a", "EP", "b"] * 3


def outlined(root, *outlines):
    asap(root / "f.xml", *((name, square(32 * at, 0, 32 * at + 32, 96)) for at, name in enumerate(outlines)))
    return write_table(root, pd.DataFrame({"path": ["fields/f.png"], "annotation": ["f.xml"]}))


def test_accents_make_no_second_class_and_a_starred_name_is_none(root, blocks):
    data = outlined(root, "lumi\u00e8re", "lumie\u0300re", "Region*", "wall")
    assert read(data, patch_px=32).table["label"].tolist()[:4] == ["lumière", "lumière", "", "wall"]


@pytest.mark.parametrize(
    ("name", "message"), [("Wall", "differ only in letter case"), ("None", "has no class")]
)
def test_an_outline_of_unclear_class_is_refused(root, blocks, name, message):
    with pytest.raises(InputError, match=message):
        read(outlined(root, "wall", "lumen", name), patch_px=32)


def test_indices_are_refused_where_palettes_differ(root, blocks):
    for name, values in (("f", VALUES), ("g", VALUES.clip(2))):
        Image.fromarray(RGB[enlarged(values)]).quantize(3).save(root / f"{name}_mask.png")
    table = pd.DataFrame({"path": ["fields/f.png", "fields/g.png"], "mask": ["f_mask.png", "g_mask.png"]})
    with pytest.raises(InputError, match="another colour than other masks"):
        read(write_table(root, table), ["0=a", "1=b", "2=c"], patch_px=32)


def test_rows_and_columns_that_touch_no_edge_are_ambiguous(root, blocks):
    table = blocks.assign(x=blocks.x // 32, y=blocks.y // 32).query("x > 0 and y > 0")
    with pytest.raises(InputError, match="could count from 0 or 1"):
        read(write_table(root, table), patch_px=32)


def test_a_folder_of_fields_and_masks(root, blocks):
    for name in "fg":
        save(root / f"masks/{name}.png", enlarged(VALUES))
    assert found(read(root, ["1=a", "2=b", "3=c"], patch_px=32)) == EXPECTED


def test_a_block_takes_what_covers_most_of_it_or_a_lining_that_crosses_it(root, blocks):
    mask = enlarged(VALUES)
    mask[:15, :32], mask[:17, 32:64], mask[:32, 70], mask[:20, 96:] = 3, 3, 9, 0
    samples = read(masked(root, mask), ["1=a", "2=b", "3=c", "9=EP"], thin=["ep"], patch_px=32)
    assert samples.table["label"].tolist()[:4] == ["a", "c", "EP", ""]
    assert "1 block unmarked" in samples.notes[0]


def test_named_outlines_label_blocks_and_an_inner_one_wins(root, blocks):
    def square(name, left, top, right, bottom):
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}

    (root / "f.geojson").write_text(
        json.dumps([square("wall", 0, 0, 96, 96), square("lumen", 30, 30, 66, 66)])
    )
    data = write_table(root, pd.DataFrame({"path": ["fields/f.png"], "annotation": ["f.geojson"]}))
    labels = read(data, ["Lumen=LR"], patch_px=32).table["label"].tolist()
    assert labels == ["wall", "wall", "wall", "", "wall", "LR", "wall", "", "wall", "wall", "wall", ""]


@pytest.mark.parametrize(
    ("mask", "name", "message"),
    [
        (enlarged(VALUES), "m.jpg", "m.jpg: JPEG blurs"),
        (enlarged(VALUES + 1), "m.png", "m.png has the value 4, which --mask-classes does not name"),
        (enlarged(VALUES)[:50], "m.png", "m.png: a mask of 140 by 50 px does not have the shape"),
        (np.random.default_rng(0).integers(256, size=(105, 140), dtype=np.uint8), "m.png", "too speckled"),
    ],
)
def test_a_faulty_mask_is_refused(root, blocks, mask, name, message):
    with pytest.raises(InputError, match=message):
        read(masked(root, mask, name), ["1=a", "2=b", "3=c"], patch_px=32)


def test_block_files_are_placed_by_field_row_and_column(root):
    table = cohort(root, per_class=24)
    number = table.groupby(
        "group"
    ).cumcount()  # eight blocks a patient, in two fields that are numbered alike
    table = table.assign(field=number // 4, row=number % 4 // 2, col=number % 2)
    board = histozoo.run("classify", write_table(root, table), backbone="colour", corrector="neighbours")
    result, predictions = only_row(board)
    assert predictions.groupby("slide").size().to_dict() == {
        f"P{p}/{f}": 4 for p in range(6) for f in range(2)
    }
    assert result["maps"]["fields"][0] == {"name": "P0/0"} | dict.fromkeys(
        ["label", "uncorrected", "predicted"], "aa aa"
    )


def test_a_microarrays_rows_and_columns_are_no_positions(root):
    table = cohort(root).assign(row="B", column=3, field=1)
    assert not {"x", "slide"} & set(load_samples(write_table(root, table)).table)
    assert "slide" not in load_samples(write_table(root, table.assign(x=range(24), y=0))).table

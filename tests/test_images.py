from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import noisy, save
from histozoo import InputError
from histozoo.data.images import pixel_digest, read_image

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "x.png"), ("LA", "x.png"), ("P", "x.png"), ("RGBA", "x.png"), ("CMYK", "x.tif")]
)
def test_every_mode_gives_the_same_rgb(mode, name):
    Image.fromarray(GREY).convert(mode).save(name)
    assert np.array_equal(read_image(name), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("name", "order"), [("x.png", "<"), ("x.tif", "<"), ("x.tif", ">")])
def test_sixteen_bits_are_scaled_not_clipped(name, order):
    Image.fromarray(np.array([[0, 32768, 65535]], f"{order}u2")).save(name)
    assert read_image(name)[0, :, 0].tolist() == [0, 128, 255]


def test_eight_bit_values_in_a_sixteen_bit_file_are_not_read_as_black():
    Image.fromarray(GREY.astype(np.uint16)).save("x.png")
    with pytest.raises(InputError, match="below 256"):
        read_image("x.png")


def test_alpha_lies_over_white():
    Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [9, 8, 7, 255]]], np.uint8)).save("x.png")
    assert read_image("x.png")[0].tolist() == [[255] * 3, [127] * 3, [9, 8, 7]]


def test_a_transparent_palette_entry_is_white():
    image = Image.new("P", (1, 1), 0)
    image.putpalette([0, 0, 0])
    image.save("x.png", transparency=0)
    assert read_image("x.png").tolist() == [[[255] * 3]]


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.webp"])
def test_exif_orientation_6_turns_the_picture_clockwise_once(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).convert("RGB").save(name, exif=exif, lossless=True)
    assert np.array_equal(read_image(name)[..., 0], np.rot90(GREY, -1))


@pytest.mark.parametrize("name", ["x.png", "x.jpg"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = save(tmp_path / name, noisy((99, 99, 99), 0, size=64))
    path.write_bytes(path.read_bytes()[:-700])
    with pytest.raises(InputError, match=rf"{name}.*truncated"):
        read_image(str(path))


def test_a_channel_stack_is_refused_but_a_thumbnail_is_passed_over():
    page = Image.fromarray(GREY)
    page.save("stack.tif", save_all=True, append_images=[page, page])
    page.save("pyramid.tif", save_all=True, append_images=[page.resize((3, 2))])
    assert np.array_equal(read_image("pyramid.tif")[..., 0], GREY)
    with pytest.raises(InputError, match="stack"):
        read_image("stack.tif")


def test_floats_are_refused():
    Image.fromarray(GREY.astype(np.float32)).save("x.tif")
    with pytest.raises(InputError, match="no known range"):
        read_image("x.tif")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side_px", [8_945, 12_000, 60_000])
def test_an_oversized_image_is_refused_from_its_header(side_px):
    Path("x.ppm").write_text(f"P6 {side_px} {side_px} 255 ")  # no pixels follow
    with pytest.raises(InputError, match=r"x\.ppm: .*over the limit of 80,000,000 pixels"):
        read_image("x.ppm")


def test_the_digest_tells_shapes_apart():
    assert pixel_digest(np.zeros((2, 3, 3), np.uint8)) != pixel_digest(np.zeros((3, 2, 3), np.uint8))

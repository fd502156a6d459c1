"""Reading slides: formats, scales, levels, edges, damage and tissue."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from skimage.filters import threshold_otsu

from helpers import SHARED, needs_real_data, noisy
from histozoo import InputError, Tiling
from histozoo.data.images import read_image
from histozoo.data.slides import slide as slides
from histozoo.data.slides import tiff
from histozoo.data.slides.grid import Grid, lay_grid
from histozoo.data.slides.planes import WHITE, Damaged, Plane
from histozoo.data.slides.tissue import find_tissue, otsu
from slide_helpers import GLASS, PINK, PURPLE, SMALL, damage, painted, write_leica, write_mirax, write_tiff

PICTURE = noisy((150, 120, 170), 0, size=200, noise=40)


def corners(path, **settings):
    tiling = Tiling(**SMALL | settings)
    return set(map(tuple, find_tissue(lay_grid(str(path), tiling), tiling).corners.tolist()))


def cells(left, top, right, bottom):
    return {(x, y) for x in range(left, right, 32) for y in range(top, bottom, 32)}


@given(
    st.integers(-90, 230), st.integers(-90, 230), st.integers(1, 90), st.integers(5, 70), st.integers(5, 70)
)
def test_a_region_is_the_same_whatever_the_blocks_and_blank_over_the_edge(x, y, size, across, down):
    def block(column, row):
        return PICTURE[row * down :, column * across :][:down, :across] if min(column, row) >= 0 else None

    padded = np.pad(PICTURE, ((200, 200), (200, 200), (0, 0)), constant_values=255)
    found = Plane(("test", across, down), 1, (across, down), block).region(x, y, (size, size), WHITE)
    assert np.array_equal(found, padded[y + 200 :, x + 200 :][:size, :size])


@needs_real_data
@pytest.mark.parametrize(
    ("name", "own_mpp", "mpp", "level"),
    [
        ("CMU-1-Small-Region.svs", None, 0.5, 0),
        ("CMU-1-Small-Region.jpeg.tiff", 0.499, 0.5, 0),
        ("tcga-cr-7395-01a-01-ts1.svs", 0.5, 0.5, 0),
        ("tcga-cr-7395-01a-01-ts1.svs", 0.5, 1.0, 1),
        ("camelyon-overview.dcm", None, 29, 0),
    ],
)
def test_at_a_native_level_patches_are_openslides_own_pixels(name, own_mpp, mpp, level):
    path = str(SHARED / "slides" / name)
    tiling = Tiling(mpp=mpp, patch_px=128, stride_px=100, slide_mpp=own_mpp)
    grid, theirs = lay_grid(path, tiling), openslide.OpenSlide(path)
    found = find_tissue(grid, tiling).corners.tolist()
    assert len(found) > 5
    for x, y in found[:: len(found) // 40 + 1] + found[-1:]:
        expected, patch = np.asarray(theirs.read_region((x, y), level, (128, 128))), grid.read(x, y)
        assert np.array_equal(patch[expected[..., 3] == 255], expected[expected[..., 3] == 255][:, :3])
        assert (patch[expected[..., 3] == 0] == 255).all()


@needs_real_data
def test_an_ome_tiff_that_openslide_refuses_is_read():
    path = str(SHARED / "slides" / "XYC_jpeg.ome.tiff")
    patch = lay_grid(path, Tiling(slide_mpp=0.5)).read(100, 200)
    assert np.array_equal(patch, tifffile.imread(path)[200:424, 100:324])


@needs_real_data
@pytest.mark.parametrize(
    "name", ["CMU-1-Small-Region.jpeg.tiff", "tcga-cr-7395-01a-01-ts1.svs", "XYC_jpeg.ome.tiff"]
)
def test_real_slides_without_a_true_scale_ask_for_it(name):
    with pytest.raises(InputError, match=r"--slide-mpp.*mpp column"):
        lay_grid(str(SHARED / "slides" / name), Tiling())


@pytest.mark.parametrize("mpp", [None, 0.005, 352.8, 84.67])
def test_a_missing_or_absurd_scale_is_never_guessed(root, mpp):
    path = write_tiff(root / "s.tif", PICTURE, mpp)
    with pytest.raises(InputError, match="--slide-mpp"):
        lay_grid(path, Tiling())
    assert lay_grid(path, Tiling(slide_mpp=0.25)).extent == (448, 448)
    assert lay_grid(path, Tiling(mpp="native")).extent == (224, 224)


def test_slide_mpp_does_not_overrule_a_file_that_states_its_scale(root):
    assert lay_grid(write_tiff(root / "s.tif", PICTURE, 0.5), Tiling(slide_mpp=0.25)).extent == (224, 224)


@pytest.mark.parametrize(
    ("mpp", "extent"),
    [((0.4999, 0.5001), (32, 32)), ((0.25, 0.5), (64, 32)), (0.2, (80, 80)), (1.0, (16, 16))],
)
def test_the_same_tissue_at_any_scale_gives_the_same_field_of_view(root, mpp, extent):
    """A square of 8 µm in the corner of a patch of 16 µm."""
    across, down = (round(8 / each) for each in np.broadcast_to(mpp, 2))
    pixels = painted((256, 256), (0, 0, across, down, PURPLE), noise=0)
    grid = lay_grid(write_tiff(root / "s.tif", pixels, mpp), Tiling(**SMALL))
    dark = grid.read(0, 0)[..., 1] < 150
    assert grid.extent == extent
    assert dark[:16, :16].all() and dark.sum() == 16 * 16


@pytest.mark.parametrize("small", [(1000, 750), (1003, 752)], ids=["4.0003", "3.99"])
def test_a_level_is_chosen_with_a_tolerance_and_is_right_in_the_far_corner(root, small):
    pixels = painted((4001, 3000), (3712, 2688, 3840, 2816, PURPLE), noise=0)
    path = write_tiff(root / "s.tif", pixels, 0.25, [small, (62, 47)], "jpeg", tile=256)
    grid = lay_grid(path, Tiling(mpp=1.0, patch_px=32))
    assert (grid.level, grid.read_px) == (1, (32, 32))
    assert abs(grid.read(3712, 2688)[3:-3, 3:-3].astype(int) - PURPLE).max() < 25
    assert abs(grid.read(3840, 2816)[3:, 3:].astype(int) - GLASS).max() < 25


def test_a_level_a_little_coarser_than_wanted_serves_and_is_right_in_the_far_corner(root):
    pixels = painted((4037, 2051), (3525, 1539, 4037, 2051, PURPLE), noise=0)
    grid = lay_grid(
        write_tiff(root / "s.tif", pixels, 0.25, [(63, 32)], None, 256), Tiling(mpp=16, patch_px=8)
    )
    assert grid.level == 1 and grid.extent[0] / 8 == pytest.approx(64.083, abs=0.01)
    assert abs(grid.read(3525, 1539)[1:-1, 1:-1].astype(int) - PURPLE).max() < 3
    assert abs(grid.read(3012, 1539)[1:-1, 1:-1].astype(int) - GLASS).max() < 3


def save_ome(path, **layout):
    about = {
        "PhysicalSizeX": 500,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeY": 0.5,
        "axes": layout.pop("axes", "YXS"),
    }
    arrange = layout.pop("arrange", lambda pixels: pixels)
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(arrange(PICTURE), subifds=1, metadata=about, **layout)
        file.write(arrange(PICTURE[::2, ::2]), subfiletype=1, **layout)


def two_scenes(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(PICTURE)
        file.write(PICTURE[:180])


def planes_first(pixels):
    return np.moveaxis(pixels, 2, 0)


WRITERS = {
    "flat.png": lambda path: Image.fromarray(PICTURE).save(path),
    "flat.tif": lambda path: tifffile.imwrite(path, PICTURE, rowsperstrip=7),
    "profiled.png": lambda path: Image.fromarray(PICTURE).save(
        path, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    ),
    "profiled.tif": lambda path: tifffile.imwrite(
        path,
        PICTURE,
        tile=(64, 64),
        iccprofile=ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes(),
    ),
    "padded.tif": lambda path: tifffile.imwrite(
        path, np.dstack([PICTURE, 0 * PICTURE[..., 0]]), tile=(64, 64), photometric="rgb", extrasamples=[0]
    ),
    "big-endian.tif": lambda path: tifffile.imwrite(
        path, PICTURE.astype(np.uint16) * 256 + 1, tile=(64, 64), byteorder=">"
    ),
    "imagej.tif": lambda path: tifffile.imwrite(
        path, PICTURE, imagej=True, resolution=(2, 2), metadata={"unit": "micron"}
    ),
    "sixteen.tif": lambda path: tifffile.imwrite(path, PICTURE.astype(np.uint16) * 256, tile=(64, 64)),
    "tiled.ome.tif": lambda path: save_ome(path, tile=(64, 64), compression="lzw"),
    "strips.ome.tif": lambda path: save_ome(path, rowsperstrip=30),
    "planar.ome.tif": lambda path: save_ome(
        path, tile=(64, 64), axes="SYX", arrange=planes_first, planarconfig="separate", photometric="rgb"
    ),
    "pages.ome.tif": lambda path: save_ome(
        path, tile=(64, 64), axes="CYX", arrange=planes_first, photometric="minisblack"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_flat_images_and_ome_tiffs_give_the_same_pixels(root, name):
    WRITERS[name](root / name)
    grid = lay_grid(
        str(root / name), Tiling(**SMALL, slide_mpp=None if "ome" in name or "imagej" in name else 0.5)
    )
    assert np.array_equal(grid.read(50, 110), PICTURE[110:142, 50:82])
    assert np.array_equal(grid.read(190, 190)[:10, :10], PICTURE[190:, 190:])
    assert (grid.read(190, 190)[10:] == 255).all()
    if "profiled" in name:  # as a patch too
        assert np.array_equal(read_image(str(root / name)), PICTURE)
    if "ome" in name:
        assert np.array_equal(
            lay_grid(str(root / name), Tiling(mpp=1, patch_px=32)).read(0, 0), PICTURE[:64:2, :64:2]
        )


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("s.mrxs", lambda path: Image.fromarray(PICTURE).save(path, "JPEG"), "folder s/ beside it"),
        ("two.ome.tif", lambda path: two_scenes(path), "several images"),
        ("z.tif", lambda path: tifffile.imwrite(path, np.stack([PICTURE] * 2), tile=(64, 64)), "stack"),
        (
            "wide.tif",
            lambda path: tifffile.imwrite(
                path, iter([b""] * 1954), shape=(16, 2_000_001), dtype="u1", tile=(16, 1024)
            ),
            "2,000,001 px is over the limit of 2,000,000",
        ),
        ("s.svs", lambda path: path.write_bytes(b"not a slide"), "known format"),
        (
            "z.ome.tif",
            lambda path: tifffile.imwrite(path, np.stack([PICTURE] * 2), metadata={"axes": "ZYXS"}),
            "stack",
        ),
        (
            "c.ome.tif",
            lambda path: tifffile.imwrite(path, np.ones((5, 64, 64), "u2"), metadata={"axes": "CYX"}),
            "5 channels",
        ),
    ],
)
def test_what_is_no_brightfield_slide_is_refused_with_its_cause(root, name, write, message):
    write(root / name)
    with pytest.raises(InputError, match=message):
        lay_grid(str(root / name), Tiling(slide_mpp=0.5))


def test_more_patches_than_the_limit_are_refused_before_any_is_read(root):
    tiles = iter([b""] * 40**2)
    tifffile.imwrite(root / "s.tif", tiles, shape=(40_960, 40_960), dtype="u1", tile=(1024, 1024))
    with pytest.raises(InputError, match="limit of 20,000,000 patches"):
        corners(root / "s.tif", mpp="native", stride_px=8)


def test_a_tile_that_an_aperio_scanner_dropped_is_drawn_from_the_finer_level(root):
    pixels = painted((256, 256), (0, 0, 256, 256, PINK), noise=0)
    about = {"tile": (64, 64), "metadata": None, "description": "Aperio Image Library|MPP = 0,5"}
    with tifffile.TiffWriter(root / "s.svs") as file:
        file.write(pixels, **about)
        file.write(iter([pixels[:64, :64]] * 3 + [None]), shape=(128, 128, 3), dtype="u1", **about)
    grid = lay_grid(str(root / "s.svs"), Tiling(mpp=1, patch_px=32))
    assert grid.level == 1 and (grid.read(160, 160) == PINK).all()


def test_gaps_in_a_plain_tiff_are_no_tissue_and_do_not_move_its_corner(root):
    tiles = iter([b""] * 3 + [bytes(PINK) * 64**2])
    tifffile.imwrite(root / "s.tif", tiles, shape=(128, 128, 3), dtype="u1", tile=(64, 64))
    assert lay_grid(str(root / "s.tif"), Tiling(mpp="native")).slide.bounds == (0, 0, 128, 128)
    assert corners(root / "s.tif", mpp="native") == cells(64, 64, 128, 128)


def test_what_was_not_scanned_is_white_and_no_tissue(root):
    path = write_leica(root / "s.scn", painted((128, 96), (0, 0, 128, 96, PINK)), (1000, 2000), (4000, 4000))
    grid = lay_grid(path, Tiling(**SMALL))
    assert grid.slide.bounds == (1000, 2000, 128, 96)
    assert (grid.read(984, 2000)[:, :16] == 255).all() and (grid.read(984, 2000)[:, 16:, 1] < 200).all()
    assert corners(path) == cells(1000, 2000, 1128, 2096)


def test_mirax_is_read_with_its_gaps_white_though_it_asks_for_black(root):
    pixels = noisy(PINK, 0, size=256)
    path = write_mirax(root / "s.mrxs", pixels, [(1, 1), (2, 1), (1, 2)])
    grid = lay_grid(path, Tiling(**SMALL))
    assert corners(path) == cells(64, 64, 192, 128) | cells(64, 128, 128, 192)
    assert np.array_equal(grid.read(112, 80), pixels[80:112, 112:144]) and (grid.read(128, 128) == 255).all()


def test_bounds_may_be_negative(root, monkeypatch):
    grid = lay_grid(write_tiff(root / "s.tif", painted((64, 64), (0, 0, 64, 64, PINK))), Tiling(**SMALL))
    monkeypatch.setattr(Grid, "slide", replace(grid.slide, bounds=(-64, -32, 128, 96)))
    assert set(map(tuple, find_tissue(grid, Tiling(**SMALL)).corners.tolist())) == cells(0, 0, 64, 64)


@pytest.mark.parametrize(("compression", "directly"), [("jpeg", True), ("zlib", True), ("jpeg", False)])
def test_a_corrupt_tile_loses_exactly_its_own_area(root, monkeypatch, compression, directly):
    if not directly:
        monkeypatch.setattr(slides, "_PLAIN_TIFFS", ())
    path = write_tiff(root / "s.tif", noisy(PINK, 0, size=256), compression=compression)
    damage(path, 1, 2, keep=0.5 * directly)
    grid = lay_grid(path, Tiling(**SMALL))

    def is_lost(corner):
        try:
            return grid.read(*corner) is None
        except Damaged:
            return True

    every = sorted(cells(0, 0, 256, 256))
    with ThreadPoolExecutor(4) as pool:
        lost = {corner for corner, flag in zip(every, pool.map(is_lost, every), strict=True) if flag}
    assert lost == cells(64, 128, 128, 192)


def test_overlapping_patches_decode_each_tile_once(root, monkeypatch):
    decoded, decode = [], tiff.TiffLevel._segment
    monkeypatch.setattr(tiff.TiffLevel, "_segment", lambda *given: decoded.append(given[2]) or decode(*given))
    tiling = Tiling(**SMALL, stride_px=8)
    grid = lay_grid(write_tiff(root / "s.tif", noisy(PINK, 0, size=256), compression="jpeg"), tiling)
    with ThreadPoolExecutor(2) as pool:
        assert (
            len(list(pool.map(lambda at: grid.read(*at), find_tissue(grid, tiling).corners.tolist())))
            == 29**2
        )
    assert sorted(decoded) == list(range(16))


def test_a_large_slide_of_one_level_is_never_read_whole(root, monkeypatch):
    sizes, region = [], Plane.region
    monkeypatch.setattr(
        Plane, "region", lambda *given, **more: sizes.append(given[3]) or region(*given, **more)
    )
    path = write_tiff(root / "s.tif", painted((5000, 2500), (4480, 2240, 4704, 2464, PINK)), tile=512)
    assert corners(path, patch_px=224) == {(4480, 2240)}
    assert max(map(max, sizes)) <= 2048


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_grid_goes_to_another_process_without_its_handle(root, method):
    grid = lay_grid(write_tiff(root / "s.tif", PICTURE), Tiling(**SMALL))
    assert len(pickle.dumps(grid)) < 1000
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert np.array_equal(pool.submit(grid.read, 8, 16).result(), PICTURE[16:48, 8:40])


def test_open_slides_are_bounded_in_number(root):
    paths = [
        write_tiff(root / f"{at}.tif", np.full((32, 32, 3), at, np.uint8))
        for at in range(slides.MAX_HANDLES + 6)
    ]
    grids = [lay_grid(path, Tiling(**SMALL)) for path in paths]
    assert [grid.read(0, 0)[0, 0, 0] for grid in grids] == list(range(len(paths)))
    assert len(slides.open_slide.cache) == slides.MAX_HANDLES


@pytest.mark.parametrize("glass", [GLASS, (255, 255, 255), (236, 232, 222)])
def test_every_island_is_kept_faint_or_dark_and_ink_is_not(root, glass):
    faint = tuple(np.subtract(glass, (16, 14, 5)))
    islands = [(32, 32, 160, 160, PURPLE), (416, 416, 448, 448, PINK), (320, 32, 448, 96, faint)]
    inks = [
        (32, 224 + 64 * at, 256, 256 + 64 * at, colour)
        for at, colour in enumerate([(20, 130, 80), (20, 50, 170), (30, 30, 30), (120, 150, 220)])
    ]
    path = write_tiff(root / "s.tif", painted((512, 512), *islands, *inks, glass=glass, noise=2))
    assert corners(path) == set().union(*(cells(*island[:4]) for island in islands))


@pytest.mark.parametrize("tissue", ["auto", "otsu"])
def test_a_blank_slide_has_no_tissue_and_a_node_is_found(root, tissue):
    assert not corners(
        write_tiff(root / "blank.tif", painted((256, 256), (0, 0, 256, 256, GLASS), noise=1)), tissue=tissue
    )
    path = write_tiff(
        root / "s.tif", painted((256, 256), (32, 32, 128, 128, PINK), (128, 32, 224, 128, PURPLE))
    )
    assert corners(path, tissue=tissue) == cells(32, 32, 224, 128)


@pytest.mark.parametrize("tissue", ["auto", "otsu"])
def test_the_brown_of_dab_is_tissue_as_its_counterstain_is(root, tissue):
    boxes = (32, 32, 128, 128, (160, 110, 70)), (128, 32, 224, 128, (90, 100, 180))
    assert corners(write_tiff(root / "s.tif", painted((256, 256), *boxes)), tissue=tissue) == cells(
        32, 32, 224, 128
    )


def test_a_slide_that_is_all_tissue_is_read_whole(root):
    assert corners(write_tiff(root / "s.tif", painted((96, 64), (0, 0, 96, 64, PINK)))) == cells(0, 0, 96, 64)


@given(st.integers(0, 1000))
def test_otsus_threshold_is_scikit_images(seed):
    rng = np.random.default_rng(seed)
    values = np.r_[rng.normal(60, 20, 3000), rng.normal(150, 35, 2000)].clip(0, 255).astype(np.uint8)
    assert otsu(values) == threshold_otsu(values)

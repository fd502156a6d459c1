import shutil
from pathlib import Path

import h5py
import numpy as np
import openslide
import pytest

import histozoo
from helpers import SHARED, cohort, invoke, needs_real_data, noisy, python, save, write_table
from histozoo import InputError
from histozoo.engine import hardware
from histozoo.harness.extractor import Extractor
from slide_helpers import PINK, SMALL, damage, node, painted, write_tiff

OUT = Path("histozoo-features")


def embed(*inputs, **settings):
    return histozoo.embed(list(inputs), **{"backbone": "mean-colour", **SMALL, **settings})


def stored(name):
    with h5py.File(OUT / name) as file:
        return {key: value[:] for key, value in file.items()} | dict(file.attrs)


@pytest.fixture(autouse=True)
def _toys(toys):
    pass


def test_features_are_those_of_the_pixels_at_the_stored_coordinates(root):
    path = write_tiff(root / "s.tif", node(1, 0), 0.25, [(128, 128)], "jpeg")
    (outcome,) = embed(path, stride_px=16)
    found, slide = stored("s.h5"), openslide.OpenSlide(path)
    means = [
        np.asarray(slide.read_region(corner, 1, (32, 32)))[..., :3].mean(axis=(0, 1))
        for corner in found["coords"].tolist()
    ]
    assert (outcome.status, outcome.n_patches, found["patch_size_level0"], found["mpp"]) == (
        "done",
        49,
        64,
        0.5,
    )
    assert found["features"] == pytest.approx(np.array(means), rel=1e-5)
    assert sorted(path.name for path in OUT.rglob("*") if path.is_file()) == ["s.h5", "s.jpg"]


def test_a_network_gives_the_features_of_the_same_patches_as_files(root, tiny_resnet):
    pixels = node(1, 0)
    embed(write_tiff(root / "s.tif", pixels), backbone=f"{tiny_resnet}+colour")
    for at, (x, y) in enumerate(stored("s.h5")["coords"]):
        save(root / "cut" / f"{at:02d}.png", pixels[y : y + 32, x : x + 32])
    histozoo.embed(root / "cut", backbone=f"{tiny_resnet}+colour")
    assert np.array_equal(stored("cut.h5")["features"], stored("s.h5")["features"])
    assert stored("cut.h5")["ids"][:2].tolist() == [b"00.png", b"01.png"]


def test_one_patch_is_one_row_and_no_tissue_is_a_status(root):
    write_tiff(root / "one.tif", painted((128, 128), (32, 32, 64, 64, PINK)))
    write_tiff(root / "blank.tif", painted((128, 128)))
    result = invoke("embed", root, "-b", "mean-colour", "--patch-px", 32)
    assert result.exit_code == 0 and "blank.tif: no tissue" in result.output
    assert stored("one.h5")["features"].shape == (1, 3) and stored("one.h5")["coords"].tolist() == [[32, 32]]
    assert not (OUT / "blank.h5").exists() and (OUT / "tissue" / "blank.jpg").exists()


def test_one_bad_slide_is_reported_and_the_others_finish(root):
    (root / "a.svs").write_bytes(b"broken")
    write_tiff(root / "b.tif", node(0, 0), None)
    write_tiff(root / "c.tif", node(0, 0))
    result = invoke("embed", root, root / "gone.svs", "-b", "mean-colour", "--patch-px", 32)
    assert result.exit_code == 1 and [path.name for path in OUT.glob("*.h5")] == ["c.h5"]
    assert all(f"{name}: failed" in result.output for name in ("a.svs", "b.tif", "gone.svs"))
    alone = invoke("embed", root / "b.tif", "-b", "mean-colour")
    assert alone.exit_code == 2 and "b.tif" in alone.output and "--slide-mpp" in alone.output


def test_a_corrupt_tile_is_missing_and_counted(root):
    path = write_tiff(root / "s.tif", noisy(PINK, 0, size=256), 0.5, [(64, 64)], "jpeg")
    damage(path, 1, 2)
    embed(path)
    every = {(x, y) for x in range(0, 256, 32) for y in range(0, 256, 32)}
    assert every - set(map(tuple, stored("s.h5")["coords"].tolist())) == {
        (64, 128),
        (96, 128),
        (64, 160),
        (96, 160),
    }


def test_slides_of_like_names_stay_apart_in_one_run_or_in_several(root):
    names = ["A.1.svs", "A.2.svs", "x/s.svs", "y/s.svs", "z/A.1.svs"]
    paths = [write_tiff(root / name, node(0, seed)) for seed, name in enumerate(names)]
    files = [each.file.name for each in [*embed(*paths[:4]), *embed(paths[4])]]
    assert files == ["A.1.h5", "A.2.h5", "x__s.h5", "y__s.h5", "z__A.1.h5"]
    assert {each.status for each in embed(root)} == {"already done"}
    assert len({stored(name)["features"].tobytes() for name in files}) == 5


def test_a_finished_slide_is_skipped_even_if_moved_but_not_if_changed(root):
    path = write_tiff(root / "s.tif", node(0, 0))
    embed(path)
    (root / "moved").mkdir()
    assert [each.status for each in (*embed(path), *embed(shutil.copy(path, root / "moved")))] == [
        "already done"
    ] * 2
    before = stored("s.h5")["features"]
    assert embed(write_tiff(root / "s.tif", node(1, 0)))[0].status == "done"
    assert not np.array_equal(stored("s.h5")["features"], before)


@pytest.mark.parametrize(
    "other", [{"mpp": 1.0}, {"stride_px": 16}, {"backbone": "colour"}, {"transform": "macenko"}]
)
def test_features_of_other_settings_are_neither_reused_nor_overwritten(root, other):
    embed(path := write_tiff(root / "s.tif", node(0, 0)))
    before = (OUT / "s.h5").read_bytes()
    with pytest.raises(InputError, match="other settings"):
        embed(path, **other)
    assert (OUT / "s.h5").read_bytes() == before


@pytest.mark.parametrize("tail", [b"", b"\1\2\3", bytes(70)], ids=["clean", "cut short", "zeros"])
def test_a_stopped_slide_goes_on_from_where_it_was(root, monkeypatch, tail):
    path, seen, features = write_tiff(root / "s.tif", noisy(PINK, 0, size=1024)), [], Extractor.run

    def counted(self, images, pool):
        if len(seen) == 2 and not resumed:
            raise KeyboardInterrupt
        seen.append(len(images))
        return features(self, images, pool)

    monkeypatch.setattr(Extractor, "run", counted)
    monkeypatch.setattr(hardware, "cores", lambda: 2)
    resumed = False
    with pytest.raises(KeyboardInterrupt):
        embed(path)
    assert not list(OUT.glob("*.h5"))
    with next(OUT.glob(".*.part")).open("ab") as part:
        part.write(tail)
    resumed = True
    embed(path)
    assert sum(seen) == 32 * 32 and not list(OUT.glob(".*"))
    embed(path, out="whole")
    assert all(
        np.array_equal(stored("s.h5")[key], stored("../whole/s.h5")[key]) for key in ("features", "coords")
    )


def test_a_table_gives_each_slide_its_scale_and_a_table_of_patches_is_one_input(root):
    write_tiff(root / "s.tif", node(0, 0), None)
    (root / "slides.csv").write_text("path;mpp\ns.tif;0,25\n")
    embed(root / "slides.csv")
    assert stored("s.h5")["patch_size_level0"] == 64
    save(root / "cores" / "large.png", noisy(PINK, 0, size=1100))
    assert histozoo.embed(root / "cores", backbone="colour")[0].n_patches == 1
    assert invoke("embed", root / "cores", "-b", "colour", "-b", "lbp").exit_code == 2
    table = write_table(root, cohort(root))
    (root / "a" / "P0_0.png").write_bytes(b"broken")
    (outcome,) = histozoo.embed(table, backbone="colour")
    assert (outcome.file.name, outcome.n_patches) == ("table.h5", 23) and "a/P0_0.png" in outcome.note


def test_embedding_imports_neither_torch_nor_pandas_once_the_graph_is_cached(root, tiny_resnet):
    embed(write_tiff(root / "s.tif", node(0, 0)), backbone=str(tiny_resnet), out="first")
    call = f"histozoo.embed({str(root / 's.tif')!r}, backbone={str(tiny_resnet)!r}, patch_px=32)"
    result = python(
        "-c",
        f"import sys, histozoo; {call}; print(sorted(sys.modules.keys() & {{'torch', 'pandas'}}))",
        PYTHONPATH="",
    )
    assert result.stdout.strip() == "[]", result.stderr


def test_embeddings_of_format_1_are_still_known_and_kept(root):
    """Never regenerate this fixture: it stands for what users have stored."""
    shutil.copytree(Path(__file__).parent / "stored" / "embedding-1", OUT)
    assert embed(write_tiff(root / "s.tif", node(0, 0)))[0].file.name == "data__s.h5"
    found = stored("s.h5")
    assert (found["histozoo_format"], found["features"].shape, found["coords"][1].tolist()) == (
        1,
        (4, 6),
        [32, 0],
    )


@needs_real_data
def test_each_real_slide_is_embedded_or_asks_for_its_scale():
    outcomes = {Path(each.input).name: each for each in histozoo.embed(SHARED / "slides", backbone="colour")}
    assert len(outcomes) == 5 and outcomes.pop("CMU-1-Small-Region.svs").status == "done"
    assert "too coarse" in outcomes.pop("camelyon-overview.dcm").note
    assert all("--slide-mpp" in each.note for each in outcomes.values())
    again = histozoo.embed(SHARED / "slides", backbone="colour", mpp="native", out="native")
    assert [each.status for each in again] == ["done"] * 5

import os
import shutil
import signal
import sys
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histozoo
from helpers import cohort, invoke, noisy, only_row, python, save, write_table
from histozoo import InputError
from histozoo.data import samples, stacks
from histozoo.data.loading import Reading, load_samples
from histozoo.data.slides.kinds import Kind
from histozoo.engine import extract, scan, store
from histozoo.engine.store import Store
from slide_helpers import slide_cohort

# Counts its calls in a file. Each takes long enough for shards to be written before the kill.
SLOW = """
    import os, signal, time
    import histozoo

    def slow(image):
        with open("calls", "a") as calls:
            calls.write(".")
        if "KILL_AT" in os.environ:
            time.sleep(0.04)
            if os.path.getsize("calls") >= int(os.environ["KILL_AT"]):
                os.kill(os.getpid(), signal.SIGKILL)
        return image.std(axis=(0, 1))

    @histozoo.hookimpl
    def histozoo_backbones():
        return [histozoo.Backbone("slow", function=slow)]
"""


@pytest.fixture
def computed(toys):
    """Runs a recipe into a new folder, and says for how many images features were computed."""
    outs = iter(range(99))

    def computed(data, backbone="mean-colour", **arguments):
        toys.SEEN.clear()
        assert not histozoo.run(
            "classify", data, backbone=backbone, out=f"out{next(outs)}", **arguments
        ).failures
        return len(toys.SEEN)

    return computed


def test_a_feature_is_computed_once_for_all_heads_seeds_and_fusions(computed, table):
    assert computed(table, ["mean-colour", "mean-colour+lbp"], head=["knn", "logistic"]) == 24
    assert computed(table, head="rbf-svm", seed=3, split="random") == 0
    assert computed(table, "mean-colour:gain=1") == 0


def test_options_and_transforms_miss(computed, table):
    assert [computed(table), computed(table, "mean-colour:gain=2"), computed(table, transform="invert")] == [
        24
    ] * 3


def test_a_network_of_one_name_misses_with_other_weights_size_filter_or_precision(table, monkeypatch):
    import torch

    counts, run_job, outs = [], extract.run_job, iter("12345678")
    monkeypatch.setattr(extract, "run_job", lambda *given: counts.append(len(given[2])) or run_job(*given))
    monkeypatch.setitem(sys.modules, "histozoo.engine.with_openvino", None)  # converting would take seconds
    monkeypatch.delattr("histozoo.engine.with_openvino", raising=False)
    monkeypatch.setattr("histozoo.engine.with_torch.native_precisions", lambda _: ["bf16"])
    record = histozoo.Backbone(
        "net", network=lambda: torch.nn.Conv2d(3, 2, 1), size_px=8, mean=(0,), std=(1,)
    )

    def computed(options="", precision="fp32", renew=False):
        counts.clear()
        if renew:
            torch.save(torch.nn.Conv2d(3, 2, 1).state_dict(), "w.pt")
        flags = {
            "precision": precision,
            "device": "cpu",
            "head": "knn:k=1",
            "baseline": False,
            "out": next(outs),
        }
        only_row(
            histozoo.run("classify", table, backbone=f"net:weights=w.pt{options}", plugin=record, **flags)
        )
        return sum(counts)

    assert [computed(renew=True), computed()] == [24, 0]
    others = (
        computed(",size_px=9"),
        computed(",interpolation=box"),
        computed(precision="bf16"),
        computed(renew=True),
    )
    assert others == (24,) * 4


def test_the_same_places_of_a_slide_miss_at_another_scale(root):
    path = slide_cohort(root, [("train", 2)])
    digests = []
    for mpp, patch_px in [(0.5, 32), (1.0, 16), (0.5, 32)]:
        tiling = histozoo.Tiling(mpp=mpp, patch_px=patch_px)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(scan, "_SETTLED_NS", 0)  # so that the first scan is remembered
            digests.append(
                set(
                    scan.scan(
                        load_samples(path, Reading(tiling=tiling, slides_from=Kind.TILED))
                    ).digests.tolist()
                )
            )
    assert digests[0] == digests[2] and digests[1] and not digests[0] & digests[1]


def test_moved_renamed_and_resaved_data_still_hits(computed, root, table, tmp_path):
    computed(table)
    moved = shutil.move(root, tmp_path / "moved")
    for path in list(moved.rglob("*.png")):
        Image.open(path).save(path.with_name(f"new_{path.stem}.tif"))
        path.unlink()
    assert computed(moved) == 0


def test_changed_and_added_images_cost_only_themselves(computed, root, table, monkeypatch):
    monkeypatch.setattr(scan, "_SETTLED_NS", 0)  # trust the files' time stamps at once
    computed(root)
    time.sleep(0.02)
    before = (root / "a/P0_0.png").stat()
    save(root / "a/P0_0.png", noisy((9, 9, 9), 0))
    os.utime(root / "a/P0_0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    save(root / "a/more.png", noisy((9, 9, 9), 1, size=23))
    assert computed(root) == 2


def test_a_cache_hit_reports_the_recorded_cost(table, monkeypatch):
    monkeypatch.setattr(scan, "_SETTLED_NS", 0)
    cold, warm = (
        only_row(histozoo.run("classify", table, backbone="lbp", out=out))[0]["seconds"] for out in "12"
    )
    assert (warm["read"], warm["features"]) == (cold["read"], cold["features"])
    assert cold["features"] > 0


def test_an_image_is_decoded_once_for_all_backbones(table, monkeypatch):
    decoded, read = [], stacks.read_image
    monkeypatch.setattr(stacks, "read_image", lambda path: decoded.append(path) or read(path))
    histozoo.run("classify", table, backbone=["colour:bins=8", "colour"])  # no mistake needs a picture
    assert len(decoded) == 24


def test_a_file_that_changes_during_the_run_poisons_nothing(root, monkeypatch):
    monkeypatch.setattr(scan, "_KEEP_BYTES", 0)
    scanned = scan.scan(
        samples.Samples(pd.DataFrame({"path": [str(save(root / "x.png", noisy((9, 9, 9), 0)))]}), "x")
    )
    save(root / "x.png", noisy((9, 9, 9), 1))
    with pytest.raises(InputError, match="changed during the run"):
        scanned.reader(0)()


def test_mapped_features_are_those_that_were_stored(monkeypatch):
    values = np.random.default_rng(0).random((30, 2, 5), np.float32)
    keys, own = [b"%016d" % at for at in range(30)], Store("mapped", "mapped", "")
    for part in (slice(0, 1), slice(1, 12), slice(12, 30)):
        own.add(keys[part], values[part], (0, 0))
        own.flush()
    monkeypatch.setattr(store, "_MOST_HELD_BYTES", 0)
    mapped = own.read(keys[::-1], may_map=True).values
    assert isinstance(mapped, store.Mapped) and mapped.shape == values.shape
    for rows in ([3, 29, 3, 20, 0], []):
        np.testing.assert_array_equal(mapped[np.array(rows, int), -1], values[::-1][rows, -1])


def test_mapping_changes_no_prediction(table, monkeypatch):
    def predictions(out):
        flags = {"backbone": "lbp+colour", "transform": "flips", "baseline": False}
        return only_row(histozoo.run("classify", table, out=out, **flags))[1]

    held = predictions("held")
    monkeypatch.setattr(store, "_MOST_HELD_BYTES", 0)
    assert predictions("mapped").equals(held)


def test_bad_files_are_named_before_any_feature_is_computed(toys, root, table):
    (root / "b/P5_11.png").write_bytes((root / "b/P5_11.png").read_bytes()[:200])
    (root / "a/P0_0.png").write_text("")
    with pytest.raises(
        InputError, match=r"(?s)2 of the images.*P0_0\.png: not an image.*P5_11\.png.*truncated"
    ):
        histozoo.run("classify", table, backbone="mean-colour")
    assert not toys.SEEN


def test_half_written_shards_do_not_count(computed, table, tmp_path):
    computed(table)
    for shard in (tmp_path / "cache").rglob("*.npz"):
        shutil.copy(shard, shard.with_name(f".{shard.name}.0.tmp"))
        shard.write_bytes(shard.read_bytes()[:-40])
    assert computed(table) == 24


def test_no_changed_byte_of_a_shard_gives_other_values(tmp_path):
    keys, values = [b"a" * 16, b"b" * 16], np.arange(2 * 1999, dtype="f4").reshape(2, 1999)
    own = Store("damaged", "x", "cpu")
    own.add(keys, values, (0, 0))
    own.flush()
    (shard,) = (tmp_path / "cache").rglob("*.npz")
    whole, refused = shard.read_bytes(), 0
    for at in [*range(500), *range(-600, 0)]:
        damaged = bytearray(whole)
        damaged[at] ^= 8  # the shape's 1999 becomes 1199, among other things
        shard.write_bytes(damaged)
        try:
            if keys[0] in (again := Store("damaged", "x", "cpu")):
                assert np.array_equal(again.read(keys).values, values)
        except InputError as error:
            refused += 1
            assert shard.name in str(error) and not shard.exists()
    assert refused > 100


def test_a_cache_that_cannot_be_written_names_the_way_out(table, monkeypatch):
    monkeypatch.setenv("HISTOZOO_CACHE", str(table))
    done = invoke("run", "classify", "--data", table, "-b", "colour")
    assert done.exit_code == 2 and f"cache {table}" in done.stderr and "Set HISTOZOO_CACHE" in done.stderr


@pytest.mark.parametrize("text", ["", "[]", "{}"])
def test_an_entry_whose_description_is_damaged_is_listed_and_pruned(tmp_path, text):
    (folder := tmp_path / "cache/graphs" / ("0" * 32)).mkdir(parents=True)
    (folder / "about.json").write_text(text)
    assert "unfinished" in invoke("cache", "info").stdout
    assert invoke("cache", "prune", "--all").exit_code == 0 and not folder.exists()


def test_a_full_disk_is_a_message_and_the_rerun_finishes(table, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    words = ("run", "classify", "--data", table, "-b", "colour")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        done = invoke(*words)
    assert done.exit_code == 2 and "No space left" in done.stderr
    assert invoke(*words).exit_code == 0


def test_two_writers_share_a_store_and_keys_may_end_in_zeros():
    keys = [bytes(16), b"a" + bytes(15), b"b" * 16]
    first, second = Store("same", "x", "cpu 1"), Store("same", "x", "cpu 2")
    first.add(keys[:2], np.array([[0.0], [1.0]]), (1, 0))
    second.add(keys[1:], np.array([[1.0], [2.0]]), (1, 0))
    first.flush(), second.flush()
    stored = Store("same", "x", "cpu 3").read(keys[::-1])
    assert stored.values.ravel().tolist() == [2, 1, 0]
    assert stored.hardware == ["cpu 1", "cpu 2"]


def test_a_killed_run_computes_only_the_rest_and_predicts_the_same(install, root, tmp_path):
    install("slow", SLOW)
    data, calls = write_table(root, cohort(root, per_class=100)), tmp_path / "calls"
    words = ("-m", "histozoo", "run", "classify", "--data", data, "-b", "slow", "--out")
    one_core = {"LOKY_MAX_CPU_COUNT": "1"}  # so that chunks are as long on any machine
    assert python(*words, "out", KILL_AT="100", **one_core).returncode == -signal.SIGKILL
    calls.unlink()
    assert python(*words, "out").returncode == 0
    assert 100 < calls.stat().st_size <= 200 - 56  # at least the chunks of 8, 16 and 32 were saved
    assert python(*words, "whole", HISTOZOO_CACHE="fresh").returncode == 0
    resumed, whole = (only_row(histozoo.leaderboard(out))[1] for out in ("out", "whole"))
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)


def test_prune_removes_the_old_and_only_what_is_ours(computed, table, tmp_path):
    computed(table)
    theirs = tmp_path / "cache/features/mine"
    theirs.mkdir()
    for folder in (tmp_path / "cache/features").iterdir():
        os.utime(folder, (0, time.time() - 40 * 86400))
    computed(table, "lbp")
    assert "40 days ago  mean-colour" in invoke("cache", "info").stdout
    invoke("cache", "prune")
    listing = invoke("cache", "info").stdout
    assert "lbp" in listing and "mean-colour" not in listing
    invoke("cache", "prune", "--max-gb", "0")
    assert list(theirs.parent.iterdir()) == [theirs]


def test_two_protocols_share_features_but_not_a_ranking(toys, table, tmp_path):
    suite = histozoo.Suite("own", protocols={"paper": histozoo.Suite("own")})
    toys.SEEN.clear()
    for protocol in ("default", "paper"):
        histozoo.run("own", table, protocol=protocol, backbone="mean-colour", plugin=suite, out="out")
    assert len(toys.SEEN) == 24
    assert (tmp_path / "out/leaderboard.md").read_text().count("\n## own") == 2

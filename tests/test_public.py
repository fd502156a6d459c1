"""The public suites and `fetch`, on small copies of the real layouts. Every address is a loopback one."""

import errno
import gzip
import hashlib
import io
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histozoo
from helpers import COLOURS, SHARED, invoke, needs_real_data, noisy, only_row, save
from histozoo import Download, InputError
from histozoo_suites import public, public_layouts

SUITES = {suite.name: suite for suite in public.histozoo_suites()}
PCAM = "camelyonpatch_level_2_split_"
KATHER = "Kather_texture_2016_image_tiles_5000"
PLUGIN = """
from dataclasses import replace
import histozoo
from histozoo_suites import public

@histozoo.hookimpl
def histozoo_suites():
    (suite,) = [each for each in public.histozoo_suites() if each.name == {name!r}]
    download = replace(suite.download, files=[histozoo.Download.File(*each) for each in {files!r}])
    return [replace(suite, name="local", download=download)]
"""


def kather(root):
    for at in range(24):
        label = ("01_TUMOR", "08_EMPTY")[at % 2]
        slide = f"{at // 4 + 1:02}" + ("_009", "b", "_copy", "")[at % 4]
        name = f"1{at:X}_CRC-Prim-HE-{slide}.tif_Row_1_Col_151.tif"
        save(root / KATHER / label / name, noisy(COLOURS["ab"[at % 2]], at))
    return root


def nct_crc(root):
    for at in range(24):
        part, label = "NCT-CRC-HE-100K" if at < 16 else "CRC-VAL-HE-7K", ("ADI", "TUM")[at % 2]
        save(root / part / label / f"{label}-{at}.tif", noisy(COLOURS["ab"[at % 2]], at))
    return root


def pcam(root, change=lambda pixels, slides: None):
    """Odd rows are tumour. A slide has four rows."""
    root.mkdir(parents=True, exist_ok=True)
    kinds = {"train": "train_tumor", "valid": "train_normal", "test": "test"}
    sizes = {"train": 24, "valid": 8, "test": 12}
    pixels = {
        split: np.stack([noisy(COLOURS["ab"[at % 2]], [size, at], 32) for at in range(size)])
        for split, size in sizes.items()
    }
    slides = {
        split: [f"camelyon16_{kinds[split]}_{at // 4:03}" for at in range(size)]
        for split, size in sizes.items()
    }
    change(pixels, slides)
    for split, size in sizes.items():
        labels = np.arange(size, dtype=np.uint8) % 2
        for name, values in (("x", pixels[split]), ("y", labels.reshape(-1, 1, 1, 1))):
            with h5py.File(root / f"{PCAM}{split}_{name}.h5", "w") as file:
                file[name] = values
        meta = {"coord_y": 64, "coord_x": 128, "tumor_patch": True, "center_tumor_patch": labels == 1}
        pd.DataFrame(meta | {"wsi": slides[split]}).to_csv(root / f"{PCAM}{split}_meta.csv")
    return root


def wilds(root):
    """Two patients a hospital, with five patches each, of which the file marks the last as id_val."""
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for at in range(50):
        slide = f"patient_{at // 5:03}_node_4"
        save(root / "patches" / slide / f"patch_{slide}_x_{at}_y_96.png", noisy(COLOURS["ab"[at % 2]], at))
        lines.append(f"{at},{at // 5:03},4,{at},96,{at % 2},{at // 5},{at // 10},{int(at % 5 == 4)}")
    (root / "metadata.csv").write_text("\n".join(lines))
    return root


LAYOUTS = {"kather2016": kather, "nct-crc": nct_crc, "pcam": pcam, "camelyon17-wilds": wilds}


def packed(name, source):
    """The file of that name, as its publisher would have made it from `source`."""
    if name.endswith(".zip"):
        return Path(shutil.make_archive("made", "zip", source, name.removesuffix(".zip"))).read_bytes()
    if name.endswith(".tar.gz"):
        return Path(shutil.make_archive("made", "gztar", source)).read_bytes()
    content = (source / name.removesuffix(".gz")).read_bytes()
    return gzip.compress(content) if name.endswith(".gz") else content


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves `files`. Halfway through one named in `breaks`, it calls that function and hangs up."""
    monkeypatch.setenv("HISTOZOO_DATA", str(tmp_path / "sets"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    own = SimpleNamespace(files={}, asked=[], breaks={}, folder=tmp_path / "sets" / "local")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            own.asked.append(name := self.path[1:].partition("?")[0])
            if (content := own.files.get(name)) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if name in own.breaks else content)
            return own.breaks.pop(name, lambda: None)()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def publish(name, files=None):
        """As the suite `local`. Files have checksums where the real ones do."""
        real = SUITES[name].download.files
        source = None if files else LAYOUTS[name](tmp_path / "source")
        own.files = files or {file.name: packed(file.name, source) for file in real}
        listed = [
            (
                f"http://127.0.0.1:{server.server_port}/{file}?download=1",
                real[0].checksum and f"md5:{hashlib.md5(content).hexdigest()}",
                len(content),
            )
            for file, content in own.files.items()
        ]
        own.plugin = tmp_path / f"local_{tmp_path.name}.py"
        own.plugin.write_text(PLUGIN.format(name=name, files=listed))

    own.publish, own.fetch = publish, lambda *out: histozoo.fetch("local", *out, plugin=own.plugin)
    own.run = lambda *data: run("local", *data, plugin=own.plugin)
    yield own
    server.shutdown()
    server.server_close()


def run(suite, data=None, **more):
    shutil.rmtree("board", ignore_errors=True)
    return only_row(histozoo.run(suite, data, backbone="colour", head="knn", out="board", **more))


def visible(folder):
    files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_bytes() for name in files if not name.startswith(".")}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("kather2016", "5 stratified folds; 6 groups, each kept whole"),
        ("nct-crc", "The data's own split (16 train, 8 test); no groups known"),
        ("pcam", "The data's own split (24 train, 8 val, 12 test); 11 groups, each kept whole"),
        ("camelyon17-wilds", "The data's own split (24 train, 10 val, 10 test); 10 groups, each kept whole"),
    ],
)
def test_a_fetched_set_runs_without_a_path_and_is_the_same_row_as_a_copy(host, tmp_path, name, split):
    host.publish(name)
    shown = invoke("fetch", "local", "--plugin", host.plugin).output
    assert SUITES[name].download.licence in shown and SUITES[name].download.credit in shown
    assert ("No checksum is published" in shown) == (name == "camelyon17-wilds")
    assert visible(host.folder) == visible(tmp_path / "source")
    assert not list(host.folder.glob(".*/packed/*"))
    assert host.fetch() == host.folder and sorted(host.asked) == sorted(host.files)

    result, _ = host.run()
    assert result["split"]["description"] == split
    assert (result["data"]["name"], result["data"]["synthetic"]) == ("local", False)
    assert "--data" not in result["command"]
    assert "so scores do not compare" in result["data"]["notes"][0]
    shutil.copytree(tmp_path / "source", tmp_path / "theirs" / "v1.0")
    assert host.run("theirs")[0]["row"] == result["row"]


def test_a_run_never_downloads(host):
    host.publish("pcam")
    outcome = invoke("run", "local", "--plugin", host.plugin)
    assert outcome.exit_code == 2 and "Run `histozoo fetch local`" in outcome.output
    assert not host.asked


def test_a_suite_without_files_names_those_with_some():
    with pytest.raises(InputError, match=r"classify has no public files.*kather2016"):
        histozoo.fetch("classify")


@pytest.mark.parametrize("fault", ["cut", "changed", "gone"])
def test_a_failed_download_is_not_done_and_the_finished_ones_are_kept(host, fault):
    host.publish("nct-crc")
    name, whole = "NCT-CRC-HE-100K.zip", dict(host.files)
    if fault == "cut":
        host.breaks[name] = lambda: None
    else:
        host.files[name] = b"<html>Try later</html>" if fault == "changed" else None
    with pytest.raises(InputError, match="checksum" if fault == "changed" else "Cannot download") as error:
        host.fetch()
    assert str(host.folder / name) in str(error.value)
    with pytest.raises(InputError, match="is unfinished"):
        host.run()
    host.files = whole
    host.fetch()
    assert host.asked == ["CRC-VAL-HE-7K.zip", name, name]


def test_a_killed_fetch_is_finished_by_the_next_and_leaves_nothing_behind(host, tmp_path):
    host.publish("nct-crc")
    host.breaks["NCT-CRC-HE-100K.zip"] = lambda: process.kill()
    process = subprocess.Popen([sys.executable, "-m", "histozoo", "fetch", "local", "--plugin", host.plugin])
    assert process.wait(60) != 0
    assert list(host.folder.glob(".*/scratch/*"))
    with pytest.raises(InputError, match="is unfinished"):
        host.run()
    assert visible(host.fetch()) == visible(tmp_path / "source")
    assert host.asked.count("CRC-VAL-HE-7K.zip") == 1 and not list(host.folder.glob(".*/scratch"))


def test_a_disk_that_fills_while_unpacking_costs_no_second_download(host, tmp_path, monkeypatch):
    host.publish("kather2016")
    opened = Path.open

    def until_full(path, mode="r", *more, **named):
        if mode == "wb" and "08_EMPTY" in path.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *more, **named)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="the disk is full"):
        patch.setattr(Path, "open", until_full)
        host.fetch()
    assert not visible(host.folder)
    assert visible(host.fetch()) == visible(tmp_path / "source") and len(host.asked) == 1


def test_files_put_there_by_hand_are_checked_used_and_kept(host, root):
    host.publish("nct-crc")
    (own := root / "NCT-CRC-HE-100K.zip").write_bytes(host.files[own.name][:-1])
    save(mine := root / "NCT-CRC-HE-100K" / "mine.png", noisy(0, 0))
    with pytest.raises(InputError, match=r"100K\.zip does not match its checksum"):
        host.fetch(root)
    assert own.exists()
    own.write_bytes(host.files[own.name])
    shown = invoke("fetch", "local", "--plugin", host.plugin, "--out", root).output
    assert f"--data {root}" in shown and host.asked == ["CRC-VAL-HE-7K.zip"]
    assert own.exists() and mine.exists() and len(list(root.glob("*/*/*.tif"))) == 24


def test_what_was_deleted_is_fetched_again(host):
    host.publish("nct-crc")
    shutil.rmtree(host.fetch() / "CRC-VAL-HE-7K")
    assert (host.fetch() / "CRC-VAL-HE-7K").is_dir()
    assert host.asked[2:] == ["CRC-VAL-HE-7K.zip"]


def test_a_lost_class_comes_back_and_no_file_is_overwritten(host):
    host.publish("nct-crc")
    shutil.rmtree(lost := host.fetch() / "CRC-VAL-HE-7K/TUM")
    assert host.fetch() and lost.is_dir()
    shutil.rmtree(lost)
    (mine := next(lost.parent.glob("*/*.tif"))).write_text("mine")
    with pytest.raises(InputError, match="is not the published file"):
        host.fetch()
    assert mine.read_text() == "mine"


def test_an_archive_without_a_checksum_must_pass_its_own(host):
    host.publish("camelyon17-wilds")
    ((name, content),) = host.files.items()
    host.files[name] = content[:-8] + bytes([content[-8] ^ 1]) + content[-7:]  # in gzip's closing CRC
    with pytest.raises(InputError, match="damaged or cut short"):
        host.fetch()
    assert not visible(host.folder)
    host.files[name] = content
    assert (host.fetch() / "metadata.csv").exists()


@pytest.mark.parametrize("kind", ["zip", "tar", "absolute", "link"])
def test_nothing_is_unpacked_outside_the_folder(host, tmp_path, kind):
    buffer, name = io.BytesIO(), str(tmp_path / "stray") if kind == "absolute" else "../../../../stray"
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, "")
    else:
        member = tarfile.TarInfo("stray" if kind == "link" else name)
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.addfile(member)
    host.publish("pcam", {"a.zip" if kind == "zip" else "a.tar": buffer.getvalue()})
    with pytest.raises(InputError, match="is a link" if kind == "link" else "outside the folder"):
        host.fetch()
    assert not list(tmp_path.rglob("stray"))


@pytest.mark.parametrize(
    ("checksum", "name"), [("0" * 32, "a.zip"), ("md5:12", "a.zip"), (None, "../a"), (None, "")]
)
def test_a_file_needs_a_plain_name_and_a_whole_checksum(checksum, name):
    with pytest.raises(TypeError):
        Download.File("http://127.0.0.1/blob/", checksum, 1, name)


def test_the_sums_of_pcam_are_torchvisions():
    source = metadata.distribution("torchvision").locate_file("torchvision/datasets/pcam.py").read_text()
    pairs = re.findall(r'"(camelyon\w+\.h5)".*?"([0-9a-f]{32})"', source, re.DOTALL)  # importing it is slow
    theirs = {f"{name}.gz": f"md5:{md5}" for name, md5 in pairs}
    assert theirs == {
        file.name: file.checksum for file in SUITES["pcam"].download.files if ".h5" in file.name
    }


def test_the_colorectal_sets_have_their_published_addresses_and_sums():
    files = [*SUITES["kather2016"].download.files, *SUITES["nct-crc"].download.files]
    assert {file.name: (file.url.split("/")[4], file.checksum) for file in files} == {
        "Kather_texture_2016_image_tiles_5000.zip": ("53169", "md5:0ddbebfc56344752028fda72602aaade"),
        "NCT-CRC-HE-100K.zip": ("1214456", "md5:6fd702d11df6292bc054397ae038a464"),
        "CRC-VAL-HE-7K.zip": ("1214456", "md5:2fd1651b4f94ebd818ebf90ad2b6ce06"),
    }


def test_wilds_splits_by_hospital_first_and_never_uses_id_val(root):
    table = public_layouts.read_wilds(wilds(root))
    assert table.groupby(["site", "split"]).size().to_dict() == {
        ("0", "train"): 8,
        ("1", "val"): 10,
        ("2", "test"): 10,
        ("3", "train"): 8,
        ("4", "train"): 8,
    }
    first = table.iloc[1][["path", "label", "group"]].tolist()
    assert first == ["patches/patient_000_node_4/patch_patient_000_node_4_x_1_y_96.png", "tumor", "000"]
    assert "the 6 patches of id_val" in table.attrs["notes"][-1]


def test_a_copy_is_found_with_or_without_its_top_folder_but_not_among_several(root):
    kather(root)
    (root / "__MACOSX" / "01_TUMOR").mkdir(parents=True)
    assert run("kather2016", root)[0]["row"] == run("kather2016", root / KATHER)[0]["row"]
    shutil.copytree(root / KATHER, root / "again")
    with pytest.raises(InputError, match="several copies"):
        run("kather2016", root)
    with pytest.raises(InputError, match="holds no CRC-VAL-HE-7K"):
        run("nct-crc", root)


def test_torchvisions_folder_runs_and_says_that_it_has_no_slides(root):
    for meta in pcam(root / "pcam").glob("*.csv"):
        meta.unlink()
    result, predictions = run("pcam", root)
    assert "has no slide ids" in result["data"]["notes"][1]
    assert predictions.set_index("id").loc[f"{PCAM}test_x.h5/x/000003", "label"] == "tumor"
    assert (predictions["predicted"] == predictions["label"]).all()


def test_a_published_split_loses_its_leaks_and_keeps_its_test(root, install):
    def quirks(pixels, slides):
        train, valid, test = pixels.values()
        train[0], train[2], train[5], valid[3] = test[0], test[0], np.rot90(test[1]), test[3]
        train[6] = valid[0]
        Image.fromarray(test[2]).save(buffer := io.BytesIO(), "JPEG", quality=95)
        train[8] = Image.open(buffer)
        train[15], test[7] = train[13], test[5]  # repeats on one side stay
        train[10] = test[10] = 255  # and so do blank tiles
        slides["train"][20:] = ["camelyon16_train_tumor_036"] * 4

    install("spies", SPY)
    result, predictions = run("pcam", pcam(root, quirks), strategy="spy")
    assert [1, 3, 4, 7, *range(9, 20)] == sys.modules["spies"].TRAINED
    assert predictions["split"].value_counts().to_dict() == {"test": 12, "val": 7}
    assert "5 pictures on two sides. Left out 5 train samples and 1 val sample" in result["split"]["notes"][0]
    assert "the 4 training patches of camelyon16_train_tumor_036" in result["data"]["notes"][1]
    with pytest.raises(InputError, match="on both sides"):  # a user's own split is the user's to mend
        run("classify", public_layouts.read_pcam(root).assign(path=lambda own: f"{root}/" + own["path"]))


def test_a_published_split_of_nothing_but_copies_is_refused(root):
    shutil.rmtree(nct_crc(root) / "NCT-CRC-HE-100K")
    shutil.copytree(root / "CRC-VAL-HE-7K", root / "NCT-CRC-HE-100K")
    with pytest.raises(InputError, match="8 pictures on both sides"):
        run("nct-crc", root)


SPY = """
import numpy as np
import histozoo

TRAINED = []

class Spy:
    def fit(self, training):
        TRAINED.extend(int(name[-6:]) for name in training.patches.table["id"])

    def predict_proba(self, patches):
        return np.full((len(patches), 2), 0.5)

@histozoo.hookimpl
def histozoo_strategies():
    return [histozoo.Strategy("spy", Spy, needs=["features"], head="knn")]
"""


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("valid_y.h5", None, "valid_y.h5: no such file"),
        ("test_meta.csv", None, "test_meta.csv: no such file"),
        ("test_x.h5", lambda old: old[:-100], "test_x.h5: cannot read"),
        ("test_meta.csv", lambda old: old.replace(b"False", b"True"), "does not describe the patches"),
        ("valid_meta.csv", lambda old: old.replace(b"train_normal", b"test"), "Swap the names"),
        ("train_meta.csv", lambda old: old.replace(b"wsi", b"id"), "not the published table"),
        ("train_meta.csv", lambda old: old[:-28], "row 24: wsi cannot be ''"),
    ],
)
def test_a_broken_copy_of_pcam_is_named(root, name, change, message):
    path = pcam(root) / (PCAM + name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        run("pcam", root)


@needs_real_data
def test_the_real_names_of_kather_2016_give_its_ten_slides():
    table = public_layouts.read_kather(SHARED / "kather2016").set_index("path")
    known = pd.read_csv(SHARED / "kather2016.csv")
    slides = table.loc[known["path"].str.removeprefix("kather2016/"), "group"]
    assert slides.str[-2:].tolist() == known["group"].str[-2:].tolist()
    assert not table.attrs["notes"]

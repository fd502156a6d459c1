"""The GPU path. What it does with tensors, processes and threads is tested on any machine."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np
import PIL.Image
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file

import histozoo
from helpers import noisy, only_row, split_cohort, write_table
from histozoo import Backbone, InputError
from histozoo.data.images import read_image
from histozoo.engine import extract, hardware, resampling, with_torch, work, workers
from histozoo.engine.blueprint import draw_up
from histozoo.engine.networks import build
from histozoo.engine.probe import probe_images, straying
from histozoo.engine.with_torch import TorchRunner
from histozoo.harness.pictures import EXPLAINED
from histozoo.training.repeatable import repeatably
from histozoo_plugins.strategies.trained import feed
from slide_helpers import PINK, SMALL, write_tiff

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
FAMILIES = ["resnet", "timm-vit", "dinov2"]
POOL = ThreadPoolExecutor(4)


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Random weights, at sizes for which a GPU picks its usual kernels."""
    torch.manual_seed(0)
    made = {name: tmp_path_factory.mktemp(name) for name in FAMILIES}
    resnet = timm.create_model("resnet10t", zero_init_last=False)
    timm.models._hub.save_for_hf(resnet, made["resnet"], safe_serialization=True)
    vit = timm.create_model("vit_tiny_patch16_224", depth=2)
    timm.models._hub.save_for_hf(vit, made["timm-vit"], model_args={"depth": 2}, safe_serialization=True)
    config = transformers.Dinov2Config(hidden_size=128, num_hidden_layers=2, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(made["dinov2"])
    transformers.BitImageProcessor().save_pretrained(made["dinov2"])
    return made


def encoder_of(folder):
    return build(draw_up(Backbone("x", source=str(folder)), {}, None))


@pytest.fixture
def with_workers(monkeypatch):
    """As on a machine with a GPU and much to read."""
    monkeypatch.setattr(hardware, "feeds_a_gpu", lambda: True)
    monkeypatch.setattr(workers, "_WORTH_STARTING", 1)
    with workers.Workers() as started:
        started.expect(1)
        yield started


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"])
def test_resizing_tensors_gives_pillows_bytes(interpolation, device):
    rng, resample = np.random.default_rng(1), PIL.Image.Resampling[interpolation.upper()]
    for from_px, size_px in [(1, 16), (96, 224), (150, 224), (225, 224), (512, 224), (50, 299)]:
        images = rng.integers(256, size=(2, from_px, from_px, 3), dtype=np.uint8)
        images[1] = 255 * (images[1] > 127)  # overshoots at both ends
        expected = [PIL.Image.fromarray(each).resize((size_px, size_px), resample) for each in images]
        found = resampling.Resampler(from_px, size_px, interpolation, device)(torch.tensor(images).to(device))
        np.testing.assert_array_equal(found.cpu(), np.stack(expected))


def test_a_pillow_with_other_arithmetic_does_its_own_resizing(monkeypatch):
    find, resize = resampling.find_resampler.__wrapped__, resampling.resize
    assert find(20, 32, "bicubic", "cpu")
    monkeypatch.setattr(resampling, "resize", lambda *arguments: resize(*arguments) | 1)
    assert find(20, 32, "bicubic", "cpu") is None


@pytest.mark.parametrize("device", DEVICES)
def test_features_do_not_depend_on_who_resizes(tiny_resnet, monkeypatch, device):
    monkeypatch.setattr(with_torch, "_RESIZING", [device])
    encoder, squares = encoder_of(tiny_resnet), probe_images(5, 50)
    runner = TorchRunner(encoder, device, "fp32")
    by_pillow = runner([encoder.resize(each) for each in squares], POOL)
    np.testing.assert_array_equal(runner([squares[0][:40], *squares], POOL)[1:], by_pillow)
    monkeypatch.setattr(encoder, "resize", None)
    np.testing.assert_array_equal(runner(squares, POOL), by_pillow)


def test_the_batch_halves_until_it_fits_and_then_stays(tiny_resnet, caplog):
    encoder, images, sizes, room = encoder_of(tiny_resnet), probe_images(7, 32), [], 2
    runner = TorchRunner(encoder, "cpu", "fp32")
    expected = runner(images, POOL)

    def squeeze(_, arguments):
        sizes.append(len(arguments[0]))
        if sizes[-1] > room:
            raise torch.OutOfMemoryError

    encoder.register_forward_pre_hook(squeeze)
    np.testing.assert_allclose(runner(images, POOL), expected, atol=1e-5)
    runner(images[:1], POOL)
    assert sizes == [4, 2, 2, 2, 2, 2] and "batches of 2" in caplog.text
    room = 0
    with pytest.raises(InputError, match="does not fit"):
        runner(images, POOL)


def test_workers_return_arrays_and_errors_from_other_processes(with_workers, root):
    images = [noisy(PINK, seed, size) for seed, size in enumerate([1, 700, 16, 33, 5])]
    turned = with_workers.map(POOL, [partial(np.rot90, each) for each in images])
    assert all(np.array_equal(found, np.rot90(each)) for found, each in zip(turned, images, strict=True))
    with pytest.raises(InputError, match="no such file"):
        with_workers.run([partial(read_image, str(root / "x.png"))])
    assert with_workers.run([os.getppid]) == [os.getpid()]


def test_a_worker_that_dies_is_named_and_replaced_and_none_outlives_the_work(with_workers):
    with pytest.raises(ChildProcessError, match="died"):
        with_workers.run([partial(signal.raise_signal, signal.SIGKILL)])
    with with_workers:
        (process,) = with_workers.run([os.getpid])
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_the_next_item_is_made_while_this_one_is_in_use():
    made = [threading.Event() for _ in range(3)]
    items = work.ahead(event.set() or at for at, event in enumerate(made))
    assert next(items) == 0 and made[1].wait(60) and not made[2].is_set()
    assert list(items) == [1, 2]


def test_chunks_are_whole_batches_but_for_the_last():
    chunks = list(extract._chunks(list(range(5000)), np.full(5000, 224 * 224 * 3)))
    assert [at for chunk in chunks for at in chunk] == list(range(5000))
    assert all(len(chunk) < 128 or len(chunk) % 128 == 0 for chunk in chunks[:-1])


def test_decoding_for_a_gpu_changes_no_row_and_no_embedding(table, root, tmp_path, monkeypatch, request):
    slide = write_tiff(root.parent / "s.tif", noisy(PINK, 0, size=512))

    def outcomes(name):
        monkeypatch.setenv("HISTOZOO_CACHE", str(tmp_path / f"{name}-cache"))
        result, predictions = only_row(histozoo.run("classify", table, backbone="lbp", out=name))
        embed = partial(histozoo.embed, backbone="lbp", out=name)
        files = [each.file for each in (*embed(slide, **SMALL), *embed(table))]
        return result["row"], predictions.to_dict(), [features_in(file).tolist() for file in files]

    usual = outcomes("usual")
    request.getfixturevalue("with_workers")
    assert outcomes("ahead") == usual


def features_in(path):
    with h5py.File(path) as file:
        return file["features"][:]


def test_training_that_cannot_repeat_starts_again_from_its_first_statistics(caplog):
    norm, strictness = torch.nn.BatchNorm1d(1), []

    def train():
        strictness.append(torch.are_deterministic_algorithms_enabled())
        norm(torch.tensor([[1.0], [3.0]])).sum().backward()
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # has no deterministic kernel
        return norm.running_mean.item(), norm.bias.grad.item()

    assert repeatably(norm, train) == pytest.approx((0.2, 2))
    assert strictness == [True, False] and "will not repeat exactly" in caplog.text


@needs_cuda
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 0.002), ("fp16", 0.1), ("bf16", 0.5)])
@pytest.mark.parametrize("family", FAMILIES)
def test_features_are_the_cpus_and_owe_nothing_to_their_neighbours(folders, family, precision, limit):
    encoder, images = encoder_of(folders[family]), probe_images(150)
    with torch.no_grad():
        reference = encoder(torch.tensor(np.stack([encoder.resize(each) for each in images[::19]]))).numpy()
    features = TorchRunner(encoder, "cuda", precision)(images, POOL)
    assert straying(features[::19], reference) < limit
    again = TorchRunner(encoder, "cuda", precision)
    np.testing.assert_array_equal(again(images[::-1], POOL)[::-1], features)
    np.testing.assert_array_equal(again(images[77:78], POOL), features[77:78])


@needs_cuda
def test_a_full_card_makes_the_batch_back_off(folders):
    runner, images = TorchRunner(encoder_of(folders["resnet"]), "cuda", "fp32"), probe_images(40)
    expected = runner(images, POOL)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (200 << 20)  # the stem's output alone is 400 MB for 128 images
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        features = runner(images, POOL)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runner.batch < 128 and straying(features, expected) < 0.002


@needs_cuda
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("strategy", "precision"),
    [(name, "bf16") for name in ("finetune", "last-stages", "lora", "head-only", "scratch")]
    + [("finetune", "fp16"), ("finetune", "fp32")],
)
def test_training_resumes_to_the_same_weights(folders, root, monkeypatch, family, strategy, precision):
    table, epochs, load = write_table(root, split_cohort(root)), [], feed.Feed.__call__
    state = torch.cuda.get_rng_state()

    def train(out):
        recipe = {"backbone": folders[family], "strategy": f"{strategy}:epochs=4,dropout=0.1"}
        board = histozoo.run("classify", table, precision=precision, baseline=False, out=out, **recipe)
        result, predictions = only_row(board)
        folder = board.folders[result["row"]]
        assert (
            result["backbones"][0]["runtime"] == "torch-cuda" and (folder / "pictures" / EXPLAINED).exists()
        )
        return load_file(folder / "models/fold-0.safetensors"), predictions

    def stop_once(self, rows, epoch):
        epochs.append(epoch)
        if epoch == 2 and epochs.count(2) == 1:
            raise KeyboardInterrupt
        return load(self, rows, epoch)

    monkeypatch.setattr(feed.Feed, "__call__", stop_once)
    monkeypatch.setattr("histozoo.training.loop.worth_saving_after", lambda model: 0)
    with pytest.raises(KeyboardInterrupt):
        train("resumed")
    resumed, whole = train("resumed"), train("whole")
    assert epochs.count(0) == 2
    torch.testing.assert_close(resumed[0], whole[0], rtol=0, atol=0)
    assert resumed[1].equals(whole[1]) and torch.equal(torch.cuda.get_rng_state(), state)


@needs_cuda
def test_a_slide_is_embedded_as_on_the_cpu_and_the_backbone_passes_its_check(folders, root):
    slide, backbone = write_tiff(root / "s.tif", noisy(PINK, 0, size=256)), str(folders["dinov2"])
    embed = partial(histozoo.embed, slide, backbone=backbone, precision="fp32", **SMALL)
    on_gpu, on_cpu = (features_in(embed(device=name, out=name)[0].file) for name in ("cuda", "cpu"))
    assert len(on_gpu) == 64 and straying(on_gpu, on_cpu) < 0.004
    contract = histozoo.check_plugin(backbone)
    assert not contract.failures and "torch-cuda" in str(contract)

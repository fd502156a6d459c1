"""Features against the libraries' own models, fed by torchvision's transforms."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.transforms import functional

import histozoo
from helpers import noisy, only_row, python
from histozoo import Backbone, InputError, WeightsError
from histozoo.engine import runtime, with_torch
from histozoo.engine.blueprint import draw_up
from histozoo.engine.networks import build
from histozoo_plugins.backbones.networks import histozoo_backbones

IMAGES = [noisy((60 + 30 * at, 120, 200 - 20 * at), at, size=size) for at, size in enumerate((20, 32, 50))]
IMAGES[2] = IMAGES[2][:, :37]
NAMED = {record.name: record for record in histozoo_backbones()}
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
RESNET = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.25, 0.3)}


def batch(mean, std, size=32, resample=Image.Resampling.BICUBIC):
    resized = (Image.fromarray(image).resize((size, size), resample) for image in IMAGES)
    return torch.stack([functional.normalize(functional.to_tensor(image), mean, std) for image in resized])


def blueprint(record, **settings):
    record = record if isinstance(record, Backbone) else Backbone("model", source=str(record))
    return draw_up(replace(record, **settings), {}, record.name)


def in_torch(record, **settings):
    encoder = build(blueprint(record, **settings))
    return with_torch.TorchRunner(encoder, "cpu", "fp32")(IMAGES, ThreadPoolExecutor(1))


def in_engine(record, precision="fp32", images=IMAGES, **settings):
    prepared = runtime.prepare(blueprint(record, **settings), "cpu", precision)
    return prepared, prepared.open()(images, ThreadPoolExecutor(2))


def close(got, expected):
    np.testing.assert_allclose(got, expected.detach().numpy(), rtol=1e-3, atol=1e-4)


def resnet(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()


def saved(model, folder):
    model.eval().save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.3] * 3).save_pretrained(
        folder
    )
    return model, batch([0.3] * 3, [0.5] * 3, resample=Image.Resampling.BILINEAR)


def test_openvino_gives_timms_features_of_the_whole_patch(tiny_resnet):
    prepared, features = in_engine(tiny_resnet)
    assert prepared.checked.runtime == "openvino"
    close(features, resnet(tiny_resnet)(batch(**RESNET)))


def test_a_feature_does_not_depend_on_its_neighbours(tiny_resnet):
    together = in_engine(tiny_resnet, "auto")[1]
    assert np.array_equal(in_engine(tiny_resnet, "auto", IMAGES[1:2])[1][0], together[1])


def test_stages_are_pooled_side_by_side(tiny_resnet):
    model = resnet(tiny_resnet)
    first = model.layer1(model.maxpool(model.act1(model.bn1(model.conv1(batch(**RESNET))))))
    maps = [first, model.layer2(first)]
    close(in_engine(tiny_resnet, stages="1..2")[1], torch.cat([each.mean((2, 3)) for each in maps], 1))
    close(in_torch(tiny_resnet, stages="-3", pooling="max"), maps[1].amax((2, 3)))
    with pytest.raises(InputError, match=r"stages are 0\.\.4"):
        in_torch(tiny_resnet, stages="5")


def test_the_last_stage_of_a_densenet_comes_after_its_final_norm(tmp_path):
    model = timm.create_model("densenet121").eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    expected = model.forward_features(batch(**RESNET)).mean((2, 3))
    close(in_torch(tmp_path, stages="-2..-1", size_px=32, **RESNET)[:, -1024:], expected)


def test_every_timm_family_gives_its_stages_itself():
    modules = {sys.modules[timm.model_entrypoint(name).__module__] for name in timm.list_models()}
    families = {
        own for module in modules for own in vars(module).values() if hasattr(own, "reset_classifier")
    }
    assert len(families) > 80 and not [own for own in families if not hasattr(own, "forward_intermediates")]


def test_timm_vits_skip_their_registers(tmp_path):
    arguments = {
        "img_size": 32,
        "patch_size": 8,
        "embed_dim": 16,
        "depth": 2,
        "num_heads": 2,
        "reg_tokens": 2,
    }
    model = timm.create_model("vit_tiny_patch16_224", **arguments).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32)}
    timm.models._hub.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    tokens = model.forward_features(batch([0.5] * 3, [0.5] * 3))
    close(in_torch(tmp_path, pooling="cls-mean"), torch.cat([tokens[:, 0], tokens[:, 3:].mean(1)], 1))
    close(model.norm(torch.tensor(in_torch(tmp_path, stages="all")[:, 16:])).detach().numpy(), tokens[:, 0])
    assert in_torch(tmp_path, size_px=48).shape == (3, 16)


def test_a_transformers_classifier_gives_its_class_token_not_a_random_pooler(tmp_path):
    model, pixels = saved(transformers.ViTForImageClassification(transformers.ViTConfig(**VIT)), tmp_path)
    prepared, features = in_engine(tmp_path)
    assert prepared.checked.runtime == "openvino"
    close(features, model.vit(pixels).last_hidden_state[:, 0])
    assert in_torch(tmp_path, size_px=48).shape == (3, 16)


def test_a_transformers_model_takes_a_weights_file(tmp_path):
    saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path / "first")
    model, pixels = saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path / "second")
    torch.save(model.state_dict(), tmp_path / "second/state.pt")
    for name in ("model.safetensors", "state.pt"):
        features = in_torch(tmp_path / "first", weights=tmp_path / "second" / name)
        close(features, model(pixels).last_hidden_state[:, 0])


def test_transformers_registers_are_no_patches(tmp_path):
    config = transformers.Dinov2WithRegistersConfig(**VIT, num_register_tokens=4)
    model, pixels = saved(transformers.Dinov2WithRegistersModel(config), tmp_path)
    close(in_torch(tmp_path, pooling="mean"), model(pixels).last_hidden_state[:, 5:].mean(1))


def test_clip_gives_its_vision_tower(tmp_path):
    text = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, pixels = saved(
        transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=VIT)), tmp_path
    )
    close(in_torch(tmp_path), model.vision_model(pixels).pooler_output)


def test_an_unknown_normalisation_is_asked_for(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VIT)).eval()
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="does not state its mean"):
        in_torch(tmp_path)
    close(in_torch(tmp_path, **RESNET), model(batch(**RESNET)).last_hidden_state[:, 0])


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_missing_weights_are_an_error_never_a_random_network(tiny_resnet, tmp_path, library):
    folder = tmp_path / "model"
    if library == "timm":
        shutil.copytree(tiny_resnet, folder)
    else:
        saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), folder)
    state = load_file(folder / "model.safetensors")
    save_file(dict(list(state.items())[::2]), folder / "model.safetensors")
    with pytest.raises(WeightsError):
        in_torch(folder)
    (folder / "model.safetensors").unlink()
    with pytest.raises(WeightsError, match="its weights"):
        in_torch(folder)


@pytest.mark.parametrize(
    ("name", "architecture", "size"),
    [
        ("alexnet", "alexnet", 227),
        ("googlenet", "googlenet", 224),
        ("shufflenet-v2", "shufflenet_v2_x1_0", 224),
    ],
)
def test_torchvision_networks_give_the_same_downloaded_and_from_a_file(
    tmp_path, monkeypatch, name, architecture, size
):
    # As torchvision builds it when given weights. Its checkpoint has the auxiliary heads too.
    torch.manual_seed(0)
    extras = {"transform_input": True, "init_weights": True} if name == "googlenet" else {}
    model = torchvision.models.get_model(architecture, **extras)
    pixels = batch((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), size, Image.Resampling.BILINEAR)
    torch.optim.swa_utils.update_bn([pixels], model)  # without batch statistics, random features vanish
    torch.save({"state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}}, tmp_path / "w.pt")
    entering = []
    last = model.classifier[-1] if name == "alexnet" else model.fc
    last.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0]))
    model.eval()(pixels)
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url", lambda *_, **__: model.state_dict()
    )
    for weights in (None, tmp_path / "w.pt"):
        np.testing.assert_allclose(in_torch(NAMED[name], weights=weights), entering[0].detach(), atol=1e-3)
    assert entering[0].std(dim=0).max() > 2e-3


@pytest.mark.parametrize(
    ("name", "tag", "size", "mean", "width"),
    [
        ("resnet18", "resnet18.a1_in1k", 224, 0.485, 512),
        ("resnet50", "resnet50.a1_in1k", 224, 0.485, 2048),
        ("vgg16", "vgg16.tv_in1k", 224, 0.485, 4096),
        ("vgg19", "vgg19.tv_in1k", 224, 0.485, 4096),
        ("densenet201", "densenet201.tv_in1k", 224, 0.485, 1920),
        ("inception-v3", "inception_v3.tv_in1k", 299, 0.5, 2048),
    ],
)
def test_a_timm_record_pins_its_tag_and_has_its_own_size_mean_and_width(
    tmp_path, name, tag, size, mean, width
):
    assert NAMED[name].source == f"timm/{tag}"
    (tmp_path / "unread.pt").touch()  # with a weights file, the hub is not asked
    with torch.device("meta"):
        encoder = build(blueprint(NAMED[name], weights=tmp_path / "unread.pt"), seed=0)
        assert encoder(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape == (1, width)
    assert (encoder.preprocessing["size_px"], encoder.preprocessing["mean"][0]) == (size, mean)


def test_inception_gives_the_same_once_saved_and_loaded_again(tmp_path):
    model = timm.create_model("inception_v3.tv_in1k", num_classes=0)
    pixels = batch([0.5] * 3, [0.5] * 3, 107)
    torch.optim.swa_utils.update_bn([pixels], model)
    save_file(model.state_dict(), file := tmp_path / "w.safetensors")
    features = in_torch(NAMED["inception-v3"], weights=file, size_px=107)
    np.testing.assert_allclose(features, model.eval()(pixels).detach(), atol=0.02)
    assert features.std(axis=0).max() > 0.2


def test_the_whole_patch_gets_one_filter_in_extraction_training_and_prediction(
    tiny_resnet, table, root, monkeypatch
):
    calls, resize = set(), Image.Image.resize

    def watch(image, size, resample=None, box=None, **named):
        calls.update([(image.size, resample, box)] * (size == (23, 23) and image.size[0] < 23))
        return resize(image, size, resample, box, **named)

    def watched(verb, *given, **named):
        calls.clear()
        done = verb(*given, device="cpu", **named)
        assert calls == {((16, 16), Image.Resampling.HAMMING, None)}
        return done

    monkeypatch.setattr(Image.Image, "resize", watch)
    flags = {"backbone": f"{tiny_resnet}:size_px=23,interpolation=hamming"}
    for strategy in ("frozen", "finetune:epochs=1"):
        board = watched(
            histozoo.run, "classify", table, strategy=strategy, out=strategy[:6], baseline=False, **flags
        )
        (about,) = only_row(board)[0]["backbones"]
        assert (about["crop"], about["size_px"], about["interpolation"]) == ("none", 23, "hamming")
    watched(histozoo.predict, histozoo.fit("classify", table, **flags), root / "a", out="predicted")


def test_a_weights_file_must_be_this_networks(tiny_resnet, tmp_path):
    state = load_file(tiny_resnet / "model.safetensors")
    torch.save({key: value for key, value in state.items() if "layer4" not in key}, tmp_path / "less.pt")
    torch.save(state | {"layer1.7.conv1.weight": torch.zeros(1)}, tmp_path / "more.pt")
    with pytest.raises(WeightsError, match="lacks"):
        in_torch(tiny_resnet, weights=tmp_path / "less.pt")
    with pytest.raises(WeightsError, match="larger network"):
        in_torch(tiny_resnet, weights=tmp_path / "more.pt")


def test_the_key_follows_content_and_settings_not_names(tiny_resnet, tmp_path):
    copy = shutil.copytree(tiny_resnet, tmp_path / "copy")
    assert blueprint(copy).key == blueprint(tiny_resnet).key
    keys = [
        blueprint(copy, **each).key for each in ({}, {"size_px": 40}, {"interpolation": "bilinear"}, RESNET)
    ]
    save_file({key: value + 1 for key, value in load_file(copy / "model.safetensors").items()}, copy / "new")
    (copy / "new").replace(copy / "model.safetensors")
    assert len({*keys, blueprint(copy).key}) == 5


def test_weights_that_a_factory_loads_itself_are_part_of_the_key(tmp_path):
    def network():
        model = torch.nn.Conv2d(3, 2, 1)
        model.load_state_dict(torch.load(tmp_path / "own.pt"))
        return model

    keys = set()
    for _ in range(2):
        torch.save(torch.nn.Conv2d(3, 2, 1).state_dict(), tmp_path / "own.pt")
        keys.add(blueprint(Backbone("own", network=network, size_px=8, **RESNET)).key)
    assert len(keys) == 2


class Shy(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) if torch.compiler.is_exporting() else images.amax((2, 3))


class Branchy(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) if images.max() < 0 else images.amax((2, 3))


class Unsteady(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3)) + torch.rand(len(images), 3)


@pytest.mark.parametrize("large_bytes", [1 << 28, -1])
def test_a_graph_that_disagrees_is_dropped_for_pytorch(large_bytes, monkeypatch):
    monkeypatch.setattr(runtime, "_LARGE_BYTES", large_bytes)  # a large network is let go of, and built again
    prepared, features = in_engine(Backbone("branchy", network=Shy, size_px=32, **RESNET))
    assert (prepared.checked.runtime, prepared.checked.fallback) == (
        "torch-cpu",
        "its converted graph disagrees with PyTorch",
    )
    close(features, batch(**RESNET).amax((2, 3)))


def test_a_network_that_will_not_export_falls_back_quietly(capfd):
    prepared, features = in_engine(Backbone("branchy", network=Branchy, size_px=32, **RESNET))
    assert prepared.checked.runtime == "torch-cpu" and "data-dependent" in prepared.checked.fallback
    assert not capfd.readouterr().err
    close(features, batch(**RESNET).amax((2, 3)))


def test_a_random_network_is_refused():
    with pytest.raises(InputError, match="other features each time"):
        in_engine(Backbone("unsteady", network=Unsteady, size_px=8, **RESNET))


def test_without_openvino_pytorch_runs_it_and_the_row_says_so(tiny_resnet, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "histozoo.engine.with_openvino", None)
    monkeypatch.delattr("histozoo.engine.with_openvino", raising=False)
    board = histozoo.run("classify", table, backbone=tiny_resnet, device="cpu")
    assert only_row(board)[0]["scores"]["patch"]["test"]["accuracy"] == 1
    assert "ran in PyTorch, not OpenVINO" in str(board)


def test_auto_takes_16_bits_only_where_they_agree(tiny_resnet, monkeypatch):
    monkeypatch.setattr(runtime, "MAX_STRAYING_16", 1.0)
    lenient, half = in_engine(tiny_resnet, "auto")
    if lenient.precision == "fp32":
        with pytest.raises(InputError, match="no native bf16"):
            in_engine(tiny_resnet, "bf16")
        return
    monkeypatch.setattr(runtime, "MAX_STRAYING_16", runtime.MAX_STRAYING_FP32)
    strict, full = in_engine(tiny_resnet, "auto")
    assert strict.precision == "fp32"
    assert 0 < np.abs(half - full).max() < 0.05 * np.abs(full).max()


def test_precision_is_part_of_a_rows_identity(tiny_resnet, table):
    for precision in ("auto", "fp32"):
        board = histozoo.run("classify", table, backbone=tiny_resnet, precision=precision, baseline=False)
    assert board.to_pandas()["precision"].is_unique
    assert len({board.predictions(row)["p_a"].sum() for row in board.results}) == len(board.results)


def test_a_damaged_graph_is_made_again(tiny_resnet):
    prepared, before = in_engine(tiny_resnet)
    weights = prepared.folder / "graph.bin"
    size = weights.stat().st_size
    weights.unlink()
    weights.write_bytes(bytes(size))
    assert np.array_equal(in_engine(tiny_resnet)[1], before)


def test_a_graph_that_cannot_be_written_is_a_full_disk_and_no_lasting_fallback(monkeypatch):
    def full(*_, **__):
        raise RuntimeError("basic_ios::clear: iostream error")

    record = Backbone("plain", network=lambda: torch.nn.Conv2d(3, 2, 1), size_px=8, **RESNET)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no room for a graph"):
        patch.setattr("openvino.save_model", full)
        in_engine(record)
    assert in_engine(record)[0].checked.runtime == "openvino"


def test_later_runs_import_no_torch(tiny_resnet, table, tmp_path):
    histozoo.run("classify", table, backbone=tiny_resnet, device="cpu")
    script = f"""import sys, histozoo
data, model = {str(table)!r}, {str(tiny_resnet)!r}
board = histozoo.run("classify", data, backbone=model, head=sys.argv[1], device="cpu")
print(len(board.results), *sorted({{"torch", "openvino", "timm"}} & sys.modules.keys()))"""
    assert python("-c", script, "knn").stdout.split() == ["3"]
    shutil.rmtree(tmp_path / "cache" / "features")
    assert python("-c", script, "rbf-svm").stdout.split() == ["4", "openvino"]


@pytest.mark.skipif(not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="no GPU")
def test_a_gpu_gives_the_cpus_features(tiny_resnet):
    prepared = runtime.prepare(blueprint(tiny_resnet), "auto", "fp32")
    assert prepared.checked.gpu
    close(prepared.open()(IMAGES, ThreadPoolExecutor(1)), resnet(tiny_resnet)(batch(**RESNET)))

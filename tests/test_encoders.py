"""The pathology encoders, shrunk and with random weights, against their published usage.

The recipes here are written out apart from encoders.toml, from TRIDENT's loaders and from public copies of
the models' config.json.
"""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torchvision import transforms

import histozoo
from helpers import invoke, noisy, only_row
from histozoo import Backbone, InputError, WeightsError
from histozoo.engine import runtime, with_torch
from histozoo.engine.blueprint import draw_up
from histozoo.engine.networks import build
from histozoo.report.standing import overlap
from histozoo_plugins.backbones.encoders import histozoo_backbones

NAMED = {record.name: record for record in histozoo_backbones()}
IMAGES = [noisy((200, 90, 160), 0, size=96), noisy((120, 60, 190), 1, size=256)]
TRUSTED = {"trust_remote_code": True}

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALF = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
HIBOU = (0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
LINEAR, CUBIC = transforms.InterpolationMode.BILINEAR, transforms.InterpolationMode.BICUBIC

SMALL = {"embed_dim": 24, "depth": 2, "num_heads": 2}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
UNI2 = {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 2.66667 * 2, "init_values": 1e-5}
UNI2 |= {"no_embed_class": True, "reg_tokens": 8, **SWIGLU}
VIRCHOW = {"img_size": 224, "init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": ""}
GIGAPATH = {"img_size": 224, "patch_size": 16, "init_values": 1e-5, "mlp_ratio": 5.33334}
AT_224 = {"img_size": 224}


def as_returned(output):
    return output


def token_and_mean(first_patch):
    return lambda tokens: torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=-1)


def token(tokens):
    return tokens[:, 0]


# architecture, model_args in config.json, arguments that the user passes, normalisation, filter, features
TIMM = {
    "uni": ("vit_large_patch16_224", {}, {"init_values": 1e-5}, IMAGENET, LINEAR, as_returned),
    "uni2-h": ("vit_giant_patch14_224", {}, UNI2, IMAGENET, LINEAR, as_returned),
    "virchow": ("vit_huge_patch14_224", VIRCHOW, SWIGLU, IMAGENET, CUBIC, token_and_mean(1)),
    "virchow2": (
        "vit_huge_patch14_224",
        VIRCHOW | {"reg_tokens": 4},
        SWIGLU,
        IMAGENET,
        CUBIC,
        token_and_mean(5),
    ),
    "prov-gigapath": ("vit_giant_patch14_dinov2", GIGAPATH, {}, IMAGENET, CUBIC, as_returned),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", {}, AT_224, OPTIMUS, LINEAR, as_returned),
    "h-optimus-1": ("vit_giant_patch14_reg4_dinov2", {}, AT_224, OPTIMUS, LINEAR, as_returned),
    # A stand-in: no copy of its config.json is public.
    "h0-mini": ("vit_base_patch14_reg4_dinov2", VIRCHOW, SWIGLU, OPTIMUS, CUBIC, token),
    "kaiko-s16": ("vit_small_patch16_224", {}, {}, HALF, LINEAR, as_returned),
    "kaiko-s8": ("vit_small_patch8_224", {}, {}, HALF, LINEAR, as_returned),
    "kaiko-b16": ("vit_base_patch16_224", {}, {}, HALF, LINEAR, as_returned),
    "kaiko-b8": ("vit_base_patch8_224", {}, {}, HALF, LINEAR, as_returned),
    "kaiko-l14": ("vit_large_patch14_reg4_dinov2", {}, {"dynamic_img_size": True}, HALF, LINEAR, as_returned),
    "lunit-s16": ("vit_small_patch16_224", {}, {}, LUNIT, CUBIC, as_returned),
    "lunit-s8": ("vit_small_patch8_224", {}, {}, LUNIT, CUBIC, as_returned),
    "lunit-bt": ("resnet50", {}, {}, LUNIT, LINEAR, as_returned),
    "lunit-mocov2": ("resnet50", {}, {}, LUNIT, LINEAR, as_returned),
    "lunit-swav": ("resnet50", {}, {}, LUNIT, LINEAR, as_returned),
}
LAYERS = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TRANSFORMERS = {
    "phikon": ("ViT", {"intermediate_size": 48}, IMAGENET, token),
    "phikon-v2": ("Dinov2", {"patch_size": 16, "image_size": 224}, IMAGENET, token),
    "midnight": ("Dinov2", {"image_size": 518, "use_swiglu_ffn": True}, HALF, token_and_mean(1)),
}


@pytest.fixture(autouse=True)
def hub(tmp_path, tmp_path_factory, monkeypatch):
    """A hub of the folders in tmp_path/hub, which notes what it is asked. Its client's cache starts empty."""
    cache, asked = tmp_path / "hub-cache", []

    def model_info(source, **_):
        asked.append(source)
        if not (folder := tmp_path / "hub" / source).is_dir():
            raise ConnectionError("no route")
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file.name) for file in folder.iterdir()])

    def download(source, name, **_):
        home = cache / f"models--{source.replace('/', '--')}"
        for part in ("refs", "blobs", "snapshots/abc"):
            (home / part).mkdir(parents=True, exist_ok=True)
        (home / "refs/main").write_text("abc")
        if not (link := home / "snapshots/abc" / name).exists():
            link.symlink_to(
                shutil.copy(tmp_path / "hub" / source / name, home / "blobs" / name.encode().hex())
            )
        return str(link)

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    modules = tmp_path_factory.getbasetemp() / "modules"  # Python finds that package once a process
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(modules))
    return SimpleNamespace(root=tmp_path / "hub", asked=asked)


def pixels(normalisation, interpolation):
    steps = [
        transforms.Resize(224, interpolation),
        transforms.ToTensor(),
        transforms.Normalize(*normalisation),
    ]
    return torch.stack([transforms.Compose(steps)(Image.fromarray(image)) for image in IMAGES])


def shaken(model):
    """A layer scale of 1e-5, and tokens of zeros, would hide any fault in the blocks."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight) / weight[0].numel() ** 0.25
    return model.eval().requires_grad_(False)


def features(record, options=None):
    encoder = build(draw_up(record, options or {}, None))
    return with_torch.TorchRunner(encoder, "cpu", "fp32")(IMAGES, ThreadPoolExecutor(1))


def close(got, expected):
    assert (expected[0] - expected[1]).abs().max() > 0.01
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=2e-4)


def publish_timm(name, folder):
    """Returns the shrunk record, and the features that it should give."""
    architecture, stated, passed, normalisation, interpolation, pool = TIMM[name]
    small = {"layers": [1, 1, 1, 1], "channels": [4, 4, 4, 4]} if architecture == "resnet50" else SMALL
    model = shaken(timm.create_model(architecture, num_classes=0, **stated | passed | small))
    folder.mkdir(parents=True)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    # Its preprocessing is wrong on purpose. UNI2-h's has custom_load.
    own = {"input_size": [3, 224, 224], "mean": [0.1] * 3, "num_classes": 0, "custom_load": name == "uni2-h"}
    config = {"architecture": architecture, "model_args": stated | small, "pretrained_cfg": own}
    (folder / "config.json").write_text(json.dumps(config))
    record = replace(NAMED[name], timm_args={**NAMED[name].timm_args, **small})
    return record, pool(model(pixels(normalisation, interpolation)))


def test_every_record_has_a_recipe_here():
    assert NAMED.keys() == {*TIMM, *TRANSFORMERS, "hibou-b", "hibou-l"}


@pytest.mark.parametrize("name", TIMM)
def test_a_timm_encoder_gives_its_published_features_from_a_file_or_the_hub(name, hub):
    record, expected = publish_timm(name, folder := hub.root / NAMED[name].source)
    if record.architecture:
        close(features(replace(record, weights=folder / "pytorch_model.bin")), expected)
        assert not hub.asked
    close(features(record), expected)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("uni", 303),
        ("uni2-h", 681),
        ("virchow", 631),
        ("virchow2", 631),
        ("prov-gigapath", 1135),
        ("h-optimus-0", 1135),
        ("kaiko-l14", 304),
        ("kaiko-b8", 86),
        ("lunit-s16", 22),
        ("lunit-bt", 24),
    ],
)
def test_at_full_size_a_record_has_its_published_size_and_width(name, millions, tmp_path):
    (tmp_path / "unread.bin").touch()
    blueprint = draw_up(replace(NAMED[name], weights=tmp_path / "unread.bin"), {}, None)
    architecture, stated, passed, *_ = TIMM[name]
    with torch.device("meta"):
        model, published = build(blueprint, seed=0).model, timm.create_model(architecture, **stated | passed)
    published.reset_classifier(0)
    assert str(getattr(model, "blocks", model)) == str(getattr(published, "blocks", published))
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions
    assert model.num_features * (2 if name.startswith("virchow") else 1) == NAMED[name].width
    if architecture != "resnet50":
        assert model.blocks[0].attn.num_heads == published.blocks[0].attn.num_heads


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_transformers_encoder_gives_its_published_features(name, hub):
    family, settings, normalisation, pool = TRANSFORMERS[name]
    config = getattr(transformers, f"{family}Config")(**LAYERS, **settings)
    model = shaken(transformers.AutoModel.from_config(config))
    model.save_pretrained(hub.root / NAMED[name].source)
    for _ in range(2):
        close(features(NAMED[name]), pool(model(pixels(normalisation, LINEAR)).last_hidden_state))
    assert hub.asked == [NAMED[name].source]


def publish_hibou(folder):
    """DINOv2 with registers as timm computes it, saved under the names of Hibou's checkpoint."""
    shape = {"img_size": 224, "mlp_ratio": 128 / 24, **SMALL, **SWIGLU}
    model = shaken(timm.create_model("vit_base_patch14_reg4_dinov2", num_classes=0, **shape))
    own = model.state_dict()
    state = {
        "embeddings.mask_token": torch.zeros(1, 24),
        "embeddings.cls_token": own.pop("cls_token") - 1,
        "embeddings.position_embeddings": torch.cat([torch.ones(1, 1, 24), own.pop("pos_embed")], 1),
    }
    names = {"reg_token": "embeddings.register_tokens", "blocks": "encoder.layer", "gamma": "lambda1"}
    names |= {"patch_embed.proj": "embeddings.patch_embeddings.projection", ".ls": ".layer_scale"}
    names |= {"attn.proj": "attention.output.dense", "fc1": "weights_in", "fc2": "weights_out"}
    for name, value in own.items():
        name = f"layer{name}" if name.startswith("norm") else name
        for old, new in names.items():
            name = name.replace(old, new)
        parts = ("query", "key", "value") if "qkv" in name else ("",)
        for part, share in zip(parts, value.chunk(len(parts)), strict=True):
            state[name.replace("attn.qkv", f"attention.attention.{part}")] = share.clone()
    folder.mkdir(parents=True)
    save_file(state, folder / "model.safetensors")
    config = {**LAYERS, "image_size": 224, "patch_size": 14, "use_swiglu_ffn": True, "num_register_tokens": 4}
    config |= {"model_type": "dinov2", "architectures": ["Dinov2ModelWithRegisters"]}
    config |= {"auto_map": {"AutoModel": "modeling_dinov2.Dinov2ModelWithRegisters"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "modeling_dinov2.py").write_text("from transformers.onnx import OnnxConfig\n")
    return model(pixels(HIBOU, CUBIC))


@pytest.mark.parametrize("name", ["hibou-b", "hibou-l"])
def test_hibou_runs_without_its_code(name, hub, tmp_path):
    expected = publish_hibou(hub.root / NAMED[name].source)
    close(features(NAMED[name]), expected)
    assert not list((tmp_path / "hub-cache").rglob("*.py"))
    with pytest.raises(WeightsError, match=r"does not run with transformers.*Leave trust_remote_code out"):
        features(NAMED[name], TRUSTED)


def test_hibou_by_its_folder_never_becomes_a_network_without_registers(tmp_path):
    publish_hibou(folder := tmp_path / "hibou")
    with pytest.raises(InputError, match="trust_remote_code=true"):
        features(Backbone("hibou", source=str(folder)))
    with pytest.raises(WeightsError, match="register_tokens"):
        features(replace(NAMED["hibou-b"], model_type="dinov2", weights=folder))


def test_uni_by_its_folder_never_loses_its_layer_scale(tmp_path):
    publish_timm("uni", folder := tmp_path / "uni")
    for weights in (None, folder / "pytorch_model.bin"):
        with pytest.raises(WeightsError, match=r"also has blocks\.0\.ls1\.gamma"):
            features(Backbone("uni", source=str(folder), weights=weights))


@pytest.mark.parametrize("name", ["virchow2", "kaiko-l14"])
def test_swiglu_registers_and_resampled_positions_convert(name, tmp_path):
    record, expected = publish_timm(name, tmp_path / name)
    prepared = runtime.prepare(draw_up(replace(record, weights=tmp_path / name), {}, None), "cpu", "fp32")
    assert prepared.checked.runtime == "openvino"
    close(prepared.open()(IMAGES, ThreadPoolExecutor(1)), expected)


def test_a_copy_of_the_blueprints_folder_serves_as_the_source(tmp_path, hub):
    record, expected = publish_timm("virchow2", folder := tmp_path / "download")
    for at, weights in enumerate((folder, folder / "pytorch_model.bin")):
        blueprint = draw_up(replace(record, weights=weights), {}, None)
        copy = shutil.copytree(blueprint.folder, tmp_path / f"copy{at}")
        again = replace(blueprint.record, source=str(copy), revision=None)
        assert draw_up(again, {}, None).key == blueprint.key
        close(features(again), expected)
    assert not hub.asked


def test_timms_own_repositories_need_no_hub_for_a_weights_file(tmp_path, hub):
    model = shaken(timm.create_model("test_convnext.r160_in1k"))
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    record = Backbone("net", source="timm/test_convnext.r160_in1k", weights=tmp_path / "w.safetensors")
    model.reset_classifier(0)
    own = model.pretrained_cfg
    close(features(replace(record, size_px=224)), model(pixels((own["mean"], own["std"]), CUBIC)))
    assert not hub.asked


def test_a_weights_files_key_does_not_depend_on_what_was_downloaded(tmp_path, hub, tiny_resnet):
    shutil.copytree(tiny_resnet, hub.root / "timm/test_resnet")
    plain = Backbone("net", source="timm/test_resnet")
    record = replace(plain, weights=tiny_resnet / "model.safetensors")
    before = draw_up(record, {}, None).key
    draw_up(plain, {}, None)
    assert hub.asked == ["timm/test_resnet"] and draw_up(record, {}, None).key == before


def test_a_hub_client_that_was_imported_first_reports_no_usage(monkeypatch):
    agents = []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    headers = huggingface_hub.utils.build_hf_headers
    monkeypatch.setattr(
        huggingface_hub, "model_info", lambda *_, **__: agents.append(headers()["user-agent"])
    )
    with pytest.raises(WeightsError):
        features(NAMED["phikon"])
    assert "hf_hub" in agents[0] and "torch" not in agents[0]


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (OSError(28, "No space left on device"), OSError, "No space left"),
        (TimeoutError("timed out"), WeightsError, r"Cannot download lab/tiny \(TimeoutError"),
    ],
)
def test_a_download_that_breaks_off_is_finished_by_the_next(
    hub, tiny_resnet, monkeypatch, error, kind, message
):
    shutil.copytree(tiny_resnet, hub.root / "lab/tiny")
    record, download = Backbone("net", source="lab/tiny"), huggingface_hub.hf_hub_download

    def break_off(source, name, **named):
        if name == "config.json":
            raise error
        return download(source, name, **named)

    with monkeypatch.context() as patch, pytest.raises(kind, match=message):
        patch.setattr(huggingface_hub, "hf_hub_download", break_off)
        draw_up(record, {}, None)
    assert draw_up(record, {}, None).files == ["model.safetensors", "config.json"]


def test_a_downloaded_folder_runs_under_the_records_name(tmp_path, table, hub):
    publish_timm("virchow", tmp_path / "download")
    board = histozoo.run(
        "classify",
        table,
        backbone="virchow:weights=download",
        data_origin="MSKCC",
        device="cpu",
        baseline=False,
    )
    (about,) = only_row(board)[0]["backbones"]
    assert (about["source"], about["pooling"]) == ("paige-ai/Virchow", "cls-mean")
    assert list(board.to_pandas()["pretraining_overlap"]) == ["seen"]
    assert overlap(only_row(board)[0], ["PCam"]) == "unknown"  # the copy may have been trained on
    assert not hub.asked


def test_a_folder_without_a_config_gives_its_one_weights_file(tmp_path):
    (tmp_path / "pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    record = replace(NAMED["kaiko-s16"], weights=tmp_path)
    with pytest.raises(WeightsError, match=r"pytorch_model\.bin is only Git LFS's pointer"):
        features(record)
    (tmp_path / "other.pth").touch()
    with pytest.raises(WeightsError, match=r"such as .*pytorch_model\.bin"):
        features(record)


def test_a_gated_model_says_where_to_ask_and_how_to_use_a_copy():
    with pytest.raises(WeightsError, match=r"https://huggingface.co/MahmoodLab/UNI,.*uni:weights=FOLDER"):
        features(NAMED["uni"])
    with pytest.raises(WeightsError, match="Check the id and the network, or write phikon:weights=FOLDER"):
        features(NAMED["phikon"])


CODE = """
import pathlib, transformers
from .scale import SCALE

pathlib.Path("ran").touch()

class Config(transformers.ViTConfig):
    model_type = "scaled"

class Model(transformers.ViTModel):
    config_class = Config

    def forward(self, pixel_values, **_):
        return super().forward(SCALE * pixel_values)
"""


def publish_code(folder):
    model = shaken(transformers.ViTModel(transformers.ViTConfig(**LAYERS, intermediate_size=48)))
    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "scaled"}
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(CODE)
    (folder / "scale.py").write_text("SCALE = 2")
    record = replace(NAMED["phikon"], name="scaled", source="lab/scaled")
    return record, lambda scale: token(model(scale * pixels(IMAGENET, LINEAR)).last_hidden_state)


def test_a_models_code_runs_only_on_the_users_word(hub, tmp_path):
    record, expected = publish_code(hub.root / "lab/scaled")
    with pytest.raises(InputError, match="trust_remote_code=true"):
        features(replace(record, remote_code=True))
    assert not hub.asked
    with pytest.raises(InputError, match="trust_remote_code=true"):
        features(record)
    assert not (tmp_path / "ran").exists()
    close(features(record, TRUSTED), expected(2))
    assert (tmp_path / "ran").exists()


def test_a_models_code_is_part_of_its_identity(tmp_path):
    record, expected = publish_code(folder := tmp_path / "scaled")
    record, keys = replace(record, weights=folder), set()
    for scale in (2, 3):
        (folder / "scale.py").write_text(f"SCALE = {scale}")
        keys.add(draw_up(record, TRUSTED, None).key)
        close(features(record, TRUSTED), expected(scale))
    assert len({*keys, draw_up(record, {}, None).key}) == 3
    (folder / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "other/repo--own.Model"}}))
    with pytest.raises(WeightsError, match="not among its files"):
        draw_up(record, TRUSTED, None)


def test_cached_features_do_not_stand_in_for_the_users_word(tmp_path, table):
    publish_code(tmp_path / "scaled")
    histozoo.embed(table.parent / "a", backbone="phikon:weights=scaled,trust_remote_code=true", device="cpu")
    with pytest.raises(InputError, match="trust_remote_code=true"):
        histozoo.embed(table.parent / "a", backbone="phikon:weights=scaled", device="cpu")


def test_neither_a_result_nor_a_saved_model_gives_the_users_word(tmp_path, table):
    publish_code(tmp_path / "scaled")
    backbone = "phikon:weights=scaled,trust_remote_code=true"
    board = histozoo.run("classify", table, backbone=backbone, baseline=False, out="board")
    (result,) = (folder / "result.json" for folder in board.folders.values())
    for words in (("fit", "board"), ("run", "classify", "--data", table, "--recipe", result)):
        assert "no file can give your word" in invoke(*words).output
        assert "no file" in invoke(*words, "--option", "phikon:trust_remote_code=false").output
    assert not invoke("fit", "board", "--option", "phikon:trust_remote_code=true", "--out", "m").exit_code
    shutil.rmtree("scaled")
    assert "pass --trust-remote-code" in invoke("predict", "m", table).output
    assert not invoke("predict", "m", table, "--trust-remote-code").exit_code


def test_a_model_keeps_its_encoders_arguments_without_the_hub(tmp_path, table, hub):
    small = replace(NAMED["virchow2"], name="small", timm_args={**NAMED["virchow2"].timm_args, **SMALL})
    torch.save(
        timm.create_model(
            TIMM["virchow2"][0], **TIMM["virchow2"][1] | SWIGLU | SMALL, num_classes=0
        ).state_dict(),
        "w.bin",
    )
    flags = {"backbone": "small:weights=w.bin", "plugin": replace(small, width=None), "precision": "fp32"}
    model = histozoo.fit("classify", table, **flags)
    (tmp_path / "w.bin").unlink()
    assert not histozoo.predict(model, table, plugin=flags["plugin"]).failures and not hub.asked


def test_only_fields_that_change_features_change_the_key(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    (tmp_path / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    record = Backbone("net", source=str(tmp_path))
    facts = {"gated": True, "width": 3, "weights_tried": True, "architecture": "resnet18"}
    assert draw_up(replace(record, **facts), {}, None).key == "c8d03d3c1cc261820ee30ab662f9b91f"  # as stored
    changes = (
        {},
        {"timm_args": {"act_layer": "SiLU"}},
        {"timm_args": {"act_layer": "GELU"}},
        {"model_type": "vit"},
    )
    assert len({draw_up(replace(record, **each), {}, None).key for each in changes}) == 4


def test_timm_args_are_plain_data(tiny_resnet):
    with pytest.raises(TypeError, match="plain data"):
        Backbone("net", source="lab/net", timm_args=SWIGLU)
    with pytest.raises(TypeError, match="with a source only"):
        Backbone("net", function=np.ravel, gated=True)
    with pytest.raises(InputError, match="act_layer=Swoosh is in neither"):
        features(Backbone("net", source=str(tiny_resnet), timm_args={"act_layer": "Swoosh"}))


def test_plugin_check_holds_a_backbone_to_its_width(install):
    source = "lambda: [histozoo.Backbone('corner', function=lambda image: image[0, 0], width=4)]"
    install("corner", f"import histozoo\nhistozoo_backbones = histozoo.hookimpl({source})")
    assert "3 features, and its width says 4" in invoke("plugin", "check", "corner").output


@pytest.mark.parametrize(
    ("name", "origin", "expected"),
    [
        ("phikon", "TCGA-UT", "seen"),
        ("phikon", "PCam", "unseen"),
        ("phikon-v2", "CPTAC", "seen"),
        ("phikon-v2", "PCam", "unknown"),
        ("h0-mini", "TCGA", "seen"),
        ("h0-mini", "PCam", "unknown"),
        ("h-optimus-0", "TCGA", "unknown"),
        ("h-optimus-0", "undisclosed", "unknown"),
    ],
)
def test_undisclosed_or_partly_known_data_is_of_unknown_overlap(name, origin, expected):
    backbones = [{"weights": "0f", "pretraining": NAMED[name].pretraining}]
    assert overlap({"backbones": backbones, "data": {"synthetic": False}}, [origin]) == expected


def test_list_says_which_records_have_met_their_weights():
    listing = {each["name"]: each for each in json.loads(invoke("list", "--json").stdout)["backbones"]}
    assert (listing["uni"]["weights_tried"], listing["uni"]["gated"]) == (False, True)
    assert listing["resnet50"]["weights_tried"] and not listing["alexnet"]["weights_tried"]
    assert "weights_tried" not in listing["colour"]
    assert "1024 wide; CC-BY-NC-ND-4.0; gated; not yet run with its real weights" in invoke("list").stdout

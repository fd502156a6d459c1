"""Checkpoints and model folders as people save them, and as they break."""

import argparse
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from helpers import invoke
from histozoo import Backbone, WeightsError
from histozoo.engine.blueprint import draw_up
from histozoo.engine.networks import build

POINTER = b"version https://git-lfs.github.com/spec/v1\n"
FIRST = "conv1.0.weight"


@pytest.fixture
def state(tiny_resnet):
    return load_file(tiny_resnet / "model.safetensors")


@pytest.fixture
def refusal(table):
    def refusal(backbone):
        done = invoke("run", "classify", "--data", table, "-b", backbone, "--no-baseline")
        assert done.exit_code == 2
        return done.stderr

    return refusal


def loaded(folder, **settings):
    return build(draw_up(Backbone("net", source=str(folder), **settings), {}, None))


def under(prefix, state, factor=1):
    return {prefix + name: factor * value for name, value in state.items()}


@pytest.mark.parametrize("prefix", ["", "module.", "module.backbone.", "model._orig_mod."])
def test_a_training_scripts_checkpoint_gives_its_teacher(tiny_resnet, state, prefix):
    teacher = under(prefix, state, 2) | {"head.mlp.0.weight": torch.zeros(2)}
    torch.save({"student": state, "teacher": teacher, "args": argparse.Namespace(lr=1)}, "w.pth")
    assert torch.equal(loaded(tiny_resnet, weights=Path("w.pth")).model.state_dict()[FIRST], 2 * state[FIRST])


def test_of_two_networks_in_one_file_none_is_guessed(tiny_resnet, state):
    torch.save(under("student.", state) | under("teacher.", state, 2), "w.pt")
    with pytest.raises(WeightsError, match=r"w\.pt holds several networks, under 'student\.', 'teacher\.'"):
        loaded(tiny_resnet, weights=Path("w.pt"))


def test_the_file_that_is_loaded_is_the_one_that_is_hashed(tiny_resnet, state):
    folder = Path(shutil.copytree(tiny_resnet, "model"))
    (folder / "model.safetensors").rename(folder / "earlier.safetensors")
    keys = set()
    for factor in (2, 3):
        torch.save(under("", state, factor), folder / "pytorch_model.bin")
        keys.add(draw_up(Backbone("net", source="model"), {}, None).key)
        assert torch.equal(loaded(folder).model.state_dict()[FIRST], factor * state[FIRST])
    assert len(keys) == 2
    (folder / "pytorch_model.bin").unlink()
    save_file(state, folder / "later.safetensors")
    with pytest.raises(WeightsError, match=r"several weights files: earlier\.safetensors, later\."):
        loaded(folder)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("w.pt", lambda path: path.write_bytes(b"<html>Sign in</html>"), "is not a plain state dict"),
        ("w.pt", lambda path: torch.save(torch.zeros(3), path), "is not a plain state dict"),
        ("w.pt", lambda path: torch.save(torch.nn.Linear(1, 1), path), "is not a plain state dict"),
        ("w.pt", lambda path: path.write_bytes(b"PK\3\4" + bytes(99)), "is damaged"),
        ("w.safetensors", lambda path: path.write_bytes(POINTER), "is only Git LFS's pointer"),
        ("w.safetensors", lambda path: save_file({}, path, {"histozoo": "{"}), "is damaged"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_named(refusal, tiny_resnet, name, write, cause):
    write(Path(name))
    assert f"{name} {cause}" in refusal(f"{tiny_resnet}:weights={name}")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("model.safetensors", POINTER, "is only Git LFS's pointer"),
        ("model.safetensors", bytes(99), "is damaged"),
        ("model.safetensors.index.json", b"{", "is damaged"),
        ("preprocessor_config.json", b"{", "is damaged"),
        ("config.json", b"[]", "is damaged"),
        ("config.json", b"\xef\xbb\xbf{}", "BOM"),
    ],
)
def test_a_damaged_file_of_a_model_folder_is_named(refusal, tiny_vit, name, data, cause):
    (Path(shutil.copytree(tiny_vit, "model")) / name).write_bytes(data)
    assert re.search(f"model/{name} .*{cause}", refusal("./model"))


def test_weights_of_other_shapes_are_refused_for_transformers_too(refusal, tiny_vit):
    torch.save(load_file(tiny_vit / "model.safetensors") | {"layernorm.bias": torch.zeros(3)}, "w.pt")
    assert "w.pt is for another network: the shapes of layernorm.bias" in refusal(f"{tiny_vit}:weights=w.pt")


@pytest.mark.parametrize(
    ("option", "message"), [("size_px=3", "cannot take images of 3 px"), ("std=0", "std must be above 0")]
)
def test_settings_that_no_image_passes_are_refused(refusal, tiny_vit, option, message):
    assert message in refusal(f"{tiny_vit}:{option}")


@pytest.mark.parametrize("family", ["MobileViT", "EfficientNet"])
def test_preprocessing_that_mean_and_std_do_not_tell_is_never_passed_over(tiny_vit, family):
    getattr(transformers, f"{family}ImageProcessor")().save_pretrained(shutil.copytree(tiny_vit, "model"))
    with pytest.raises(WeightsError, match="scales or orders its colours"):
        loaded("model")
    assert loaded("model", mean=(0.1,), std=(0.2,)).preprocessing["std"] == (0.2,)

import importlib
import os
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from helpers import cohort, write_table

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Each test has its own cache and working folder."""
    monkeypatch.setenv("HISTOZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def table(root):
    return write_table(root, cohort(root))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a one-module distribution as pip would, so that its entry point is really discovered."""
    site, names = tmp_path / "site", set()
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(name, source):
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        info = site / f"{name}-1.0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[histozoo]\n{name} = {name}\n")
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        names.add(name)

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def toys(install):
    install("toys", (Path(__file__).parent / "toy_plugins.py").read_text())
    return importlib.import_module("toys")


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """A transformers model folder with random weights, and dropout."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=16, patch_size=8, hidden_dropout_prob=0.1, **sizes)
    folder = tmp_path_factory.mktemp("tiny_vit")
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """A timm model folder with random weights."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.25, 0.3)}
    model.pretrained_cfg |= {"interpolation": "bicubic"}
    folder = tmp_path_factory.mktemp("tiny_resnet")
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return folder

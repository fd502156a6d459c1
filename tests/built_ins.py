"""A recipe for each registered built-in, and tiny networks to stand in for those of the hub."""

import inspect
import re
from dataclasses import replace
from functools import cache

import pytest

import histozoo
from histozoo.harness import registry

_RECORDS = [entry.record for entry in registry.load_plugins().entries if entry.package == "histozoo"]
_CODE_DIGEST = cache(registry.code_digest)
TRANSFORMER = "facebook/dinov2-small"  # a preset names it by its hub id


def built_in(kind):
    return {record.name: record for record in _RECORDS if record.kind == kind}


SUITES = built_in("suite")
NETWORKS = [name for name, record in built_in("backbone").items() if not record.function]


def briefly(record, epochs):
    """Its name, with few epochs if it trains."""
    return record.name + f":epochs={epochs}" * ("epochs" in inspect.signature(record.make).parameters)


def small(recipe):
    return recipe.mapped(lambda text: re.sub(r"size_px=\d+", "size_px=28", text))


def one_recipe_each(base, epochs=1):
    """By kind and name: `base` with that one plugin in it. Networks differ only in their records."""
    base, found = replace(base, backbone="colour"), {}
    for name in built_in("backbone").keys() - NETWORKS:
        found["backbone", name] = replace(base, backbone=name)
    for kind in ("transform", "corrector"):
        found |= {(kind, name): replace(base, **{kind: name}) for name in built_in(kind)}
    for name, record in built_in("aggregator").items():
        found["aggregator", name] = replace(base, aggregator=briefly(record, epochs))
    for name, record in built_in("head").items():
        chain = name if hasattr(record.make(), "predict") else f"{name}+logistic"
        found["head", name] = replace(base, backbone="colour+dab-share", head=chain)
    for name, record in built_in("strategy").items():
        own = replace(base, strategy=briefly(record, epochs))
        if "members" in record.needs:
            own = replace(own, members=[replace(base.plain, backbone=each) for each in ("colour", "lbp")])
        found["strategy", name] = replace(own, backbone="resnet18") if "network" in record.needs else own
    for name, record in built_in("preset").items():
        found["preset", name] = replace(small(record.recipe), aggregator=base.aggregator)
    return dict(sorted(found.items()))


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=4, num_attention_heads=1, mlp_ratio=1, image_size=28)
    folder = tmp_path_factory.mktemp("tiny_dinov2")
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)
    return folder


@pytest.fixture
def run(tiny_resnet, tiny_dinov2, tmp_path_factory, monkeypatch):
    """`histozoo.run`, where every network's name means a tiny one.

    To save time, PyTorch runs them, the tests share a cache, the L1 solver stops early, and no page or
    picture is drawn.
    """

    def export(*_):
        raise NotImplementedError

    monkeypatch.setattr("histozoo.engine.with_openvino.export", export)
    monkeypatch.setenv("HISTOZOO_CACHE", str(tmp_path_factory.getbasetemp() / "built-ins-cache"))
    monkeypatch.setattr(registry, "code_digest", _CODE_DIGEST)
    monkeypatch.setattr(histozoo.Board, "write", lambda board, out: board)
    monkeypatch.setattr("histozoo.harness.rows.write_pictures", lambda *_: None)
    monkeypatch.setattr("histozoo.harness.predictor.explanations", lambda *_: None)
    monkeypatch.setattr("histozoo_plugins.selectors.admm._MOST_STEPS", 100)
    tiny = [histozoo.Backbone(name, source=str(tiny_resnet)) for name in NETWORKS]
    tiny.append(histozoo.Backbone(TRANSFORMER, source=str(tiny_dinov2)))

    def run(suite, data, plugin=(), **settings):
        usual = {"fractions": 1, "draws": 1, "baseline": False, "precision": "fp32", "device": "cpu"}
        return histozoo.run(suite, data, plugin=[*tiny, *plugin], **usual | settings)

    return run

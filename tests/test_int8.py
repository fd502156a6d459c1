"""`--precision int8`."""

import json

import h5py
import numpy as np
import pytest

import histozoo
from helpers import invoke, only_row
from histozoo.engine import runtime

pytest.importorskip("openvino")


def features(inputs, backbone, precision, out):
    (done,) = histozoo.embed(inputs, backbone=backbone, precision=precision, device="cpu", out=out)
    with h5py.File(done.file) as file:
        return dict(zip(file["ids"].asstr(), file["features"][:], strict=True))


@pytest.mark.parametrize("family", ["tiny_resnet", "tiny_vit"])
def test_features_are_near_fp32_and_owe_nothing_to_the_other_images(
    family, request, table, root, monkeypatch, capfd
):
    backbone = request.getfixturevalue(family)
    capfd.readouterr()
    exact, rough = (features(root, backbone, name, name) for name in ("fp32", "int8"))
    assert not capfd.readouterr().out
    first, second = (np.stack(list(each.values())) for each in (exact, rough))
    assert 1e-3 < np.linalg.norm(second - first) / np.linalg.norm(first - first.mean(axis=0)) < 0.5
    monkeypatch.setenv("HISTOZOO_CACHE", "another")  # so that it is calibrated again
    for name, own in features(root / "b", backbone, "int8", "alone").items():
        np.testing.assert_array_equal(own, rough[f"b/{name}"])


def test_a_row_records_its_straying_and_a_graph_that_strays_is_refused(table, tiny_resnet, monkeypatch):
    flags = {"backbone": tiny_resnet, "precision": "int8", "baseline": False}
    (about,) = only_row(histozoo.run("classify", table, **flags))[0]["backbones"]
    assert about["precision"] == "int8" and 1e-3 < about["straying"] < 0.5
    monkeypatch.setattr(runtime, "MAX_STRAYING_8", 1e-3)
    with pytest.raises(histozoo.InputError, match=r"strays \d+% from fp32 on synthetic images"):
        histozoo.run("classify", table, **flags)

    (file,) = (
        each for each in table.parents[1].glob("cache/graphs/*/about.json") if " int8" in each.read_text()
    )
    file.write_text(json.dumps(json.loads(file.read_text()) | {"straying": {"int8": 0}}))
    with pytest.raises(histozoo.InputError, match="on 16 of your images"):
        histozoo.run("classify", table, **flags)


def test_what_cannot_run_in_int8_says_so(table, tiny_resnet):
    flags = ("classify", "--data", table, "-b", tiny_resnet, "--precision", "int8")
    assert "CPU only" in invoke("run", *flags, "--device", "cuda").output
    assert "saved model cannot use int8" in invoke("fit", *flags).output


def test_rounding_together_keeps_to_the_levels_and_beats_rounding_apart():
    from histozoo.engine.quantise import round_together

    rng = np.random.default_rng(0)
    inputs, weights = 5 + rng.normal(size=(500, 4)) @ rng.normal(size=(4, 64)), rng.normal(size=(8, 64))
    steps = abs(weights).max(axis=1, keepdims=True) / 127
    rounded = round_together(weights, inputs.T @ inputs)
    np.testing.assert_allclose(rounded / steps, (rounded / steps).round(), atol=1e-9)
    np.testing.assert_allclose(abs(rounded).max(axis=1), abs(weights).max(axis=1))
    together, apart = (
        np.linalg.norm(inputs @ (own - weights).T) for own in (rounded, (weights / steps).round() * steps)
    )
    assert together < apart / 2

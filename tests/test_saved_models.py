"""Starting from a model that histozoo trained earlier."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import histozoo
from helpers import cohort, noisy, only_row, save, split_cohort, write_table
from histozoo import InputError

STILL = "epochs=1,optimiser=sgd,head_rate=1e-30"  # a head that all but stays as it was loaded


@pytest.fixture
def run(tiny_resnet):
    def run(data, strategy, out, backbone=tiny_resnet, **arguments):
        return histozoo.run(
            "classify", data, backbone=backbone, strategy=strategy, out=out, baseline=False, **arguments
        )

    return run


def folder_of(board):
    assert not board.failures
    (folder,) = board.folders.values()
    return folder


def other_cohort(root, groups="Q", classes="xy"):
    table = split_cohort(root)
    for at, path in enumerate(table["path"]):
        save(root / path, noisy((200, 200, 60) if path[0] == "a" else (60, 60, 60), 1000 + at))
    labels = table["label"].map(dict(zip("ab", classes, strict=True)))
    return write_table(root, table.assign(label=labels, group=table["group"].str.replace("P", groups)))


@pytest.mark.parametrize("family", ["tiny_resnet", "tiny_vit"])
@pytest.mark.parametrize("strategy", ["finetune", "lora"])
def test_a_saved_model_predicts_as_it_did(run, root, request, strategy, family):
    data, own = write_table(root, split_cohort(root)), {"backbone": request.getfixturevalue(family)}
    first = run(data, f"{strategy}:epochs=8", "first", precision="fp32", **own)
    again = run(data, f"head-only:{STILL},init={folder_of(first)}", "again", precision="fp32", **own)
    expected = only_row(first)[1]["p_a"]
    assert expected.std() > 1e-3
    assert only_row(again)[1]["p_a"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.parametrize("family", ["tiny_resnet", "tiny_vit"])
def test_a_saved_model_serves_as_frozen_weights(run, root, request, family):
    data, folder = write_table(root, split_cohort(root)), request.getfixturevalue(family)
    file = folder_of(run(data, "finetune:epochs=2", "first", folder)) / "models/fold-0.safetensors"
    result, _ = only_row(run(data, "frozen", "probe", f"{folder}:weights={file}"))
    assert result["scores"]["patch"]["test"]["auc"] == 1
    with pytest.raises(InputError, match="which this run tests on"):
        run(data, "frozen", "leaky", f"{folder}:weights={file}", split="random", dry_run=True)


def test_other_classes_get_the_network_and_a_new_head(run, root, tmp_path):
    earlier = folder_of(run(write_table(root, split_cohort(root)), "finetune:epochs=2", "first"))
    later = run(other_cohort(tmp_path / "other"), f"head-only:{STILL},init={earlier}", "later")
    before, after = (load_file(each / "models/fold-0.safetensors") for each in (earlier, folder_of(later)))
    assert torch.equal(before["layer1.0.conv1.weight"], after["layer1.0.conv1.weight"])
    result, predictions = only_row(later)
    assert np.allclose(predictions["p_x"], 0.5) and "no better than a guess" in result["notes"][0]


def test_each_fold_starts_from_the_model_that_never_saw_its_test_patients(run, table):
    first = run(table, "finetune:epochs=2", "first", precision="fp32")
    again = run(table, f"head-only:{STILL},init={folder_of(first)}", "again", precision="fp32")
    assert only_row(again)[1]["p_a"].tolist() == pytest.approx(only_row(first)[1]["p_a"].tolist(), abs=1e-5)
    with pytest.raises(InputError, match=r"learnt from ./P\d_\d+.png, which this run tests on"):
        run(table, f"finetune:init={folder_of(first)}", "leaky", split="random")


def test_a_model_answers_for_what_its_own_start_had_seen(run, root, tmp_path):
    data = write_table(root, split_cohort(root))
    first = folder_of(run(data, "finetune:epochs=1", "first"))
    second = folder_of(run(other_cohort(tmp_path / "other"), f"finetune:epochs=1,init={first}", "second"))
    with pytest.raises(InputError, match="which this run tests on"):
        run(data, f"finetune:init={second}", "third", split="random")


def test_other_images_of_the_same_patients_count_as_seen(run, root, tmp_path):
    """As of a second stain: each fold has to find the one model that is new to its patients."""
    tables = [
        pd.read_csv(each) for each in (write_table(root, cohort(root, 24)), other_cohort(tmp_path / "b", "P"))
    ]
    first, second = (
        write_table(at, table[["path", "label", "group"]].assign(fold=table["group"].str[1].astype(int) % 3))
        for at, table in zip((root, tmp_path / "b"), tables, strict=True)
    )
    earlier = folder_of(run(first, "finetune:epochs=1", "first"))
    result, _ = only_row(run(second, f"head-only:epochs=1,init={earlier}", "second"))
    assert [fit["training"][0]["start"] for fit in result["fits"]] == [
        f"fold-{k}.safetensors" for k in range(3)
    ]
    with pytest.raises(InputError, match=r"learnt from the group 'P1'.*rename them"):
        run(second, f"head-only:init={earlier}/models/fold-0.safetensors", "leaky")


def test_a_split_that_ignores_groups_can_go_on_from_its_own_models(run, table):
    earlier = folder_of(run(table, "head-only:epochs=1", "first", split="random"))
    assert not run(table, f"head-only:epochs=1,init={earlier}", "second", split="random").failures


def test_a_models_input_size_comes_with_its_weights_and_a_change_is_told(run, root, tiny_resnet):
    data = write_table(root, split_cohort(root))
    first = run(data, "head-only:epochs=1", "first", f"{tiny_resnet}:size_px=24")
    probe = run(
        data, "frozen", "probe", f"{tiny_resnet}:weights={folder_of(first)}/models/fold-0.safetensors"
    )
    assert [only_row(each)[0]["backbones"][0]["size_px"] for each in (first, probe)] == [24, 24]
    later = run(data, f"head-only:epochs=1,init={folder_of(first)}", "later")
    assert "trained with size_px=24, which differs here" in only_row(later)[0]["notes"][-1]


def test_a_wrong_start_is_named(run, root, tiny_resnet, tiny_vit):
    data = write_table(root, split_cohort(root))
    row = folder_of(run(data, "finetune:epochs=1", "first"))
    Path("cut.safetensors").write_bytes((row / "models/fold-0.safetensors").read_bytes()[:999])
    for init, backbone, message in [
        ("first", tiny_resnet, f"holds a whole run.*{row.name}"),
        (tiny_resnet / "model.safetensors", tiny_resnet, "no model that histozoo saved"),
        ("cut.safetensors", tiny_resnet, "cut.safetensors is damaged"),
        (row, tiny_vit, "does not fit this backbone"),
        (row, f"{tiny_resnet}+{tiny_resnet}", "does not fit this backbone"),
    ]:
        with pytest.raises(InputError, match=message):
            run(data, f"finetune:init={init}", "second", backbone)


def test_a_model_of_format_1_still_opens(run, root, toys):
    """Its weights were set by hand: four constant maps of tanh(0.5), and a head that adds them up for b."""
    stored = shutil.copy(Path(__file__).parent / "stored/model-format-1.safetensors", ".")
    board = run(write_table(root, split_cohort(root)), f"head-only:{STILL},init={stored}", "out", "tiny")
    assert only_row(board)[1]["p_b"].tolist() == pytest.approx(
        [1 / (1 + np.exp(-4 * np.tanh(0.5)))] * 16, abs=2e-3
    )

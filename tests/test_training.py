"""The five trained strategies, through whole runs."""

import signal
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import histozoo
from helpers import cohort, only_row, python, split_cohort, write_table
from histozoo import InputError
from histozoo.engine import hardware
from histozoo_plugins.strategies.trained import feed, model

STRATEGIES = ["finetune", "last-stages", "lora", "head-only", "scratch"]
# A random transform that counts its calls, and sends a signal to its own process at one of them.
TRIPWIRE = """
    import itertools, os, signal
    import histozoo

    if "TRIP_AT" in os.environ:  # a shell's background job starts with Ctrl-C ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)
    CALLS = itertools.count(1)

    def tripwire(image, rng):
        with open("calls", "a") as file:
            file.write(".")
        if next(CALLS) == int(os.environ.get("TRIP_AT", 0)):
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        return image // rng.integers(1, 3, dtype="uint8")

    @histozoo.hookimpl
    def histozoo_transforms():
        return [histozoo.Transform("tripwire", tripwire)]
"""


@pytest.fixture
def data(root):
    return write_table(root, split_cohort(root))


@pytest.fixture
def train(data, tiny_resnet):
    """Runs one row into a new folder. Gives its result, its predictions and its first model's weights."""
    outs = count()

    def train(strategy, backbone=tiny_resnet, data=data, **arguments):
        out = f"out{next(outs)}"
        board = histozoo.run(
            "classify", data, backbone=backbone, strategy=strategy, out=out, baseline=False, **arguments
        )
        result, predictions = only_row(board)
        return result, predictions, weights_of(board)

    return train


def weights_of(board):
    folder = board.folders[only_row(board)[0]["row"]]
    return load_file(folder / "models/fold-0.safetensors")


def changed(weights, folder):
    before = load_file(folder / "model.safetensors")
    shared = weights.keys() & before.keys()
    assert len(shared) > len(before) / 2
    return {name for name in shared if not torch.equal(weights[name], before[name])}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("family", ["tiny_resnet", "tiny_vit"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_learns_colours_at_its_defaults(train, request, strategy, family):
    result, predictions, _ = train(strategy, request.getfixturevalue(family))
    assert result["scores"]["patch"]["test"]["auc"] == 1
    assert predictions["id"].is_unique and len(predictions) == 16
    assert result["precision"] == ("bf16" if hardware.cpu_has_bf16() or hardware.gpu_hint() else "fp32")


def test_what_is_frozen_stays_bit_identical_with_its_batch_norm_statistics(train, tiny_resnet):
    moved = {name: changed(train(f"{name}:epochs=3")[2], tiny_resnet) for name in STRATEGIES}
    assert not moved["head-only"]
    assert {name.split(".")[0] for name in moved["last-stages"]} == {"layer4"}
    assert {"conv1.0.weight", "bn1.running_mean", "layer4.0.conv1.weight"} <= moved["finetune"]
    assert moved["lora"] and not [name for name in moved["lora"] if "bn" in name or "running" in name]


def test_lora_changes_a_weight_by_no_more_than_its_rank(train, tiny_resnet):
    name, before = "layer4.0.conv1.weight", load_file(tiny_resnet / "model.safetensors")
    change = train("lora:rank=2,epochs=4")[2][name] - before[name]
    assert torch.linalg.matrix_rank(change.flatten(1), rtol=1e-3) == 2


def test_scratch_owes_nothing_to_the_weights_and_follows_the_seed(train, tiny_resnet, tmp_path):
    zeros = {name: 0 * value for name, value in load_file(tiny_resnet / "model.safetensors").items()}
    torch.save(zeros, tmp_path / "zeros.pt")
    usual = train("scratch:epochs=1")[2]
    assert same(usual, train("scratch:epochs=1", f"{tiny_resnet}:weights=zeros.pt")[2])
    assert not same(usual, train("scratch:epochs=1", seed=1)[2])


@pytest.mark.parametrize("family", ["tiny_resnet", "tiny_vit"])
def test_the_frozen_front_is_computed_once_and_that_changes_nothing(train, request, monkeypatch, family):
    fronts, front = [], model.Branch.front
    monkeypatch.setattr(model.Branch, "front", lambda self, x: fronts.append(len(x)) or front(self, x))
    folder = request.getfixturevalue(family)
    kept = train("last-stages:epochs=4", folder)[2]
    assert sum(fronts) == 32 + 8 + 16  # training, validation, and then both held-out splits
    monkeypatch.setattr(feed.Memory, "take", lambda *_: False)
    assert same(kept, train("last-stages:epochs=4", folder)[2])
    assert sum(fronts) == 56 + 4 * 40 + 16


def test_training_on_a_kept_front_equals_training_through_it(train, monkeypatch):
    kept = train("last-stages:epochs=3,count=2,flips=true", precision="fp32")[1]
    monkeypatch.setattr(model.Branch, "_cut_is_clean", lambda *_: False)
    through = train("last-stages:epochs=3,count=2,flips=true", precision="fp32")[1]
    assert kept["p_a"].std() > 1e-3
    assert kept["p_a"].tolist() == pytest.approx(through["p_a"].tolist(), abs=1e-4)


def test_pooled_stages_and_fused_backbones_train_too(train, tiny_resnet, tiny_vit):
    result, _, weights = train("last-stages", f"{tiny_resnet}:stages=all+{tiny_vit}")
    assert result["scores"]["patch"]["test"]["auc"] == 1
    assert {name.split(".")[0] for name in changed(weights, tiny_resnet)} == {"layer4"}


def test_training_stops_early_and_goes_back_to_its_best_epoch(train, root):
    table = split_cohort(root)
    held = table["split"] == "val"
    table.loc[held, "label"] = table.loc[held, "label"].map({"a": "b", "b": "a"})  # learning can only hurt
    result, predictions, _ = train("head-only:epochs=20,patience=3", data=write_table(root, table))
    (record,) = result["fits"][0]["training"]
    losses = record["curve"]["val_loss"]
    assert record["best_epoch"] == 1 and len(losses) == 1 + 3 and losses[-1] > losses[0] + 0.01
    val = predictions[predictions["split"] == "val"]
    chances = np.where(val["label"] == "a", val["p_a"], val["p_b"])
    assert -np.log(chances).mean() == pytest.approx(losses[0], abs=1e-3)


def test_without_a_val_split_whole_patients_are_held_out_of_training(train, root, monkeypatch):
    groups, call = {True: set(), False: set()}, feed.Feed.__call__

    def watch(self, rows, epoch):
        groups[epoch is None] |= set(self.patches.table["group"][self.listed[rows, 0]])
        return call(self, rows, epoch)

    monkeypatch.setattr(feed.Feed, "__call__", watch)
    table = split_cohort(root).replace({"split": {"val": "train"}})
    result = train("finetune:epochs=1", data=write_table(root, table))[0]
    assert len(groups[False]) == 4 and len(groups[True]) == 2 and not groups[True] & groups[False]
    assert result["fits"][0]["training"][0]["n_validation"] == 8


def test_test_labels_change_nothing(train, root):
    table = split_cohort(root)
    before = train("finetune:epochs=2")[2]
    table.loc[table["split"] == "test", "label"] = list("abababab")
    assert same(before, train("finetune:epochs=2", data=write_table(root, table))[2])


def test_every_view_lengthens_the_epoch_and_test_views_averages(train):
    result, first, _ = train("finetune:epochs=2,every_view=true", transform="six-views")
    assert result["fits"][0]["training"][0]["n_examples"] == 6 * 32
    mean = train("finetune:epochs=2,every_view=true,test_views=true", transform="six-views")[1]
    assert mean["id"].equals(first["id"]) and not np.allclose(mean["p_a"], first["p_a"], atol=1e-6)


def test_test_views_alone_make_a_patch_and_its_mirror_image_score_alike(train, root):
    table = split_cohort(root)
    first, second = table.loc[table["split"] == "test", "path"][:2]
    Image.open(root / first).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(root / second)
    for test_views in (True, False):
        chances = train(f"finetune:epochs=3,test_views={test_views}", precision="fp32")[1].set_index("id")[
            "p_a"
        ]
        assert (chances[first] == pytest.approx(chances[second], abs=2e-6)) == test_views


def test_too_few_patients_train_to_the_end_and_the_board_says_so(train, root):
    table = split_cohort(root).query("group in ('P0', 'P5')")
    result = train("head-only:epochs=30", data=write_table(root, table))[0]
    assert result["fits"][0]["training"][0]["best_epoch"] == 30
    assert ["did not stop early" in note for note in result["notes"]] == [True]


def test_training_leaves_the_callers_random_state_and_signals_alone(train):
    state, handlers = torch.get_rng_state(), list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    train("lora:epochs=1")
    assert torch.equal(torch.get_rng_state(), state)
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))) == handlers


def test_a_rate_that_diverges_is_named(train):
    with pytest.raises(InputError, match=r"not finite in epoch \d+. Lower the rate"):
        train("lora:optimiser=sgd,rate=99,head_rate=99,epochs=40,batch=4,early_stop=false")


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_training_that_is_stopped_ends_with_the_same_weights(install, root, tiny_vit, tmp_path, sent, status):
    install("tripwire", TRIPWIRE)
    table = cohort(root, per_class=24)
    data = write_table(root, table.assign(fold=table["group"].isin(["P0", "P1", "P2"]).astype(int)))
    recipe = {"backbone": tiny_vit, "transform": "tripwire", "strategy": "finetune:epochs=6,batch=4"}
    words = ["-m", "histozoo", "run", "classify", "--data", data, "--out", "resumed"]
    words += [word for part, name in recipe.items() for word in (f"--{part}", name)]
    # A fold trains on 16 patches an epoch, so this falls in the second fold's fourth epoch.
    stopped = python(*words, TRIP_AT=str(16 * 9 + 14), SIGNAL=str(int(sent)))
    assert stopped.returncode == status and "Traceback" not in stopped.stderr

    boards, calls = {}, {}
    for out in ("resumed", "whole"):
        (tmp_path / "calls").unlink()
        boards[out] = histozoo.run("classify", data, out=out, **recipe)
        calls[out] = (tmp_path / "calls").stat().st_size
    assert calls["resumed"] <= calls["whole"] - 16 * 7
    (first, predictions), (second, expected) = map(only_row, boards.values())
    pd.testing.assert_frame_equal(predictions, expected, check_exact=True)
    for fold in (0, 1):
        files = (
            tmp_path / out / "results" / first["row"] / f"models/fold-{fold}.safetensors" for out in boards
        )
        assert same(*map(load_file, files))
        assert first["fits"][fold]["training"][0]["curve"] == second["fits"][fold]["training"][0]["curve"]
    assert first["seconds"]["fit"] >= sum(fit["training"][0]["seconds"] for fit in first["fits"]) - 0.01
    assert not list(tmp_path.glob("resumed/results/*/work"))


@pytest.mark.parametrize("strategy", ["finetune", "last-stages", "lora"])
def test_batch_norm_networks_resume_to_the_same_weights(data, tiny_resnet, monkeypatch, strategy):
    def run(out):
        return histozoo.run("classify", data, backbone=tiny_resnet, strategy=f"{strategy}:epochs=5", out=out)

    epochs, call = [], feed.Feed.__call__

    def fail_once(self, rows, epoch):
        epochs.append(epoch)
        if epoch == 3 and epochs.count(3) == 1:
            raise KeyboardInterrupt
        return call(self, rows, epoch)

    monkeypatch.setattr(feed.Feed, "__call__", fail_once)
    monkeypatch.setattr("histozoo.training.loop.worth_saving_after", lambda model: 0)
    with pytest.raises(KeyboardInterrupt):
        run("resumed")
    resumed = weights_of(run("resumed"))
    assert epochs.count(0) == 1
    assert same(resumed, weights_of(run("whole")))

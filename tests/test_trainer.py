"""The trainer as an outside plugin uses it, and its parts."""

import math
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import histozoo
from histozoo import Backbone, Examples, Schedule
from histozoo.data.folds import hold_out
from histozoo.engine.blueprint import draw_up
from histozoo.engine.networks import build
from histozoo.training import loop
from histozoo.training.batches import Batches, rows_to_check
from histozoo.training.learner import Monitor
from histozoo.training.saved import Saved, Seen
from histozoo.training.setup import Setup
from histozoo.training.trainer import FoldTrainer
from histozoo_plugins.strategies.trained.model import Branch


@pytest.fixture
def trainer(tmp_path):
    return FoldTrainer(Setup("cpu", "fp32"), 0, tmp_path, Saved(tmp_path / "m", ("a", "b"), (), Seen()), None)


def test_sgd_in_pieces_takes_the_steps_of_a_plain_loop_over_whole_batches(trainer):
    torch.manual_seed(0)
    X, y = torch.randn(128, 5), torch.randint(2, (128,))
    model, plain = torch.nn.Linear(5, 2), torch.nn.Linear(5, 2)
    plain.load_state_dict(model.state_dict())
    schedule = Schedule(epochs=6, batch=128, optimiser="sgd", balanced=False)
    rates = [([model.weight], 0.1), ([model.bias], 0.5)]
    trainer.fit(model, rates, Examples(lambda rows, _: X[rows], y.numpy()), None, schedule)

    groups = [{"params": [plain.weight], "lr": 0.1}, {"params": [plain.bias], "lr": 0.5}]
    optimiser = torch.optim.SGD(groups, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 6)
    for _ in range(6):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(plain(X), y).backward()
        optimiser.step()
        scheduler.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize(("balanced", "expected"), [(True, 0.5), (False, 0.9 * 4 / 32 + 0.1 / 2)])
def test_balanced_classes_weigh_the_same(trainer, balanced, expected):
    model, labels = torch.nn.Linear(1, 2), (np.arange(32) < 4).astype(int)
    examples = Examples(lambda rows, _: torch.zeros(len(rows), 1), labels)
    trainer.fit(model, [([model.bias], 0.1)], examples, None, Schedule(epochs=120, balanced=balanced))
    assert trainer.predict(model, examples.load, 1)[0, 1] == pytest.approx(expected, abs=0.02)


def test_a_class_without_examples_does_not_lower_the_balanced_accuracy():
    monitor, labels = Monitor(np.array([0, 0, 2]), 3, balanced=True), torch.tensor([0, 0, 2])
    monitor(torch.eye(3)[[0, 2, 2]], labels)
    assert monitor.close("val")["val_balanced_accuracy"] == (1 / 2 + 1) / 2


def test_each_sample_is_checked_and_predicted_once_also_in_a_slurm_job_of_many_tasks(trainer, monkeypatch):
    for name, text in {"NTASKS": "4", "PROCID": "1", "LOCALID": "1", "NODEID": "0", "JOB_ID": "7"}.items():
        monkeypatch.setenv(f"SLURM_{name}", text)
    checked, model, inputs = [], torch.nn.Linear(1, 2), torch.linspace(0, 1, 35)[:, None]

    def load(rows, epoch):
        checked.extend(rows if epoch is None else [])
        return inputs[rows]

    examples = Examples(load, np.arange(35) % 2)
    trainer.fit(model, [([model.bias], 0.1)], examples, examples, Schedule(epochs=1))
    assert checked == list(range(35))
    np.testing.assert_allclose(trainer.predict(model, load, 35), model(inputs).softmax(1).detach(), atol=1e-6)


@pytest.mark.parametrize(("damaged", "repeated"), [(False, [4, 5]), (True, [0, 1, 2, 3, 4, 5])])
def test_training_resumes_from_its_last_epoch_not_its_best_and_never_from_damage(
    trainer, tmp_path, monkeypatch, damaged, repeated
):
    monkeypatch.setattr(loop, "_CHECKPOINT_SHARE", math.inf)
    labels, epochs = np.arange(8) % 2, []

    def fit(stop_at=None):
        def load(rows, epoch):
            epochs.extend([epoch] * (epoch is not None))
            if stop_at and epoch == stop_at:
                raise KeyboardInterrupt
            return torch.eye(2)[labels[rows]]

        epochs.clear()
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2)
        opposed = Examples(load, 1 - labels)  # so that the first epoch stays the best
        trainer.fit(
            model, [([model.weight], 0.1)], Examples(load, labels), opposed, Schedule(epochs=6, patience=9)
        )
        return trainer.records[-1]

    with pytest.raises(KeyboardInterrupt):
        fit(stop_at=4)
    if damaged:
        (file,) = tmp_path.glob("*.ckpt")
        with ZipFile(file) as archive:
            weights = archive.read("archive/data/0")
        file.write_bytes(file.read_bytes().replace(weights, weights[::-1]))
    resumed = fit()
    assert epochs == repeated and resumed["best_epoch"] == 1
    assert resumed["curve"] == fit()["curve"]


def test_sure_predictions_do_not_tie(trainer):
    logits = torch.tensor([[97.0, 0], [98, 0], [99, 0]])
    chances = trainer.predict(torch.nn.Identity(), lambda rows, _: logits[rows], 3)[:, 1]
    assert chances.tolist() == pytest.approx([math.exp(-each) for each in (97, 98, 99)], rel=1e-6, abs=0)


@given(st.integers(2, 40_000), st.integers(2, 300))
def test_an_epoch_sees_each_example_once_in_even_pieces(count, batch):
    batches = Batches(count, Schedule(epochs=2, batch=batch), seed=0)
    laps = [batches.pieces(lap) for lap in range(batches.laps_an_epoch)]
    sizes = [len(piece) for lap in laps for piece in lap]
    assert sorted(np.concatenate([piece for lap in laps for piece in lap])) == list(range(count))
    assert min(sizes) >= 2 and max(sizes) <= 33 and max(sizes) - min(sizes) <= 1
    assert all(sum(map(len, lap)) <= 10_000 for lap in laps)


def test_a_large_validation_set_is_thinned_and_keeps_its_rare_class():
    labels = np.r_[np.zeros(50_000, int), np.ones(7, int)]
    assert np.bincount(labels[rows_to_check(labels)]).tolist() == [2000, 7]


@given(
    st.lists(st.tuples(st.integers(0, 14), st.integers(0, 3)), min_size=1, max_size=120), st.integers(0, 9)
)
def test_what_is_held_out_parts_no_group_and_lacks_no_class(rows, seed):
    units, labels = np.array(rows).T
    if parts := hold_out(units, labels, seed):
        fit, check = parts
        assert sorted([*fit, *check]) == list(range(len(rows))) and len(check) < len(fit)
        assert not set(units[fit]) & set(units[check])
        assert set(labels[fit]) == set(labels[check]) == set(labels)


@pytest.mark.parametrize(("count", "held"), [(600, 100), (100_000, 2000)])
def test_a_sixth_is_held_out_of_little_data_and_no_more_than_needed_of_much(count, held):
    assert len(hold_out(np.arange(count), np.arange(count) % 2, 0)[1]) == held


@pytest.mark.parametrize(
    ("library", "name", "last"),
    [
        (timm, "resnet18", ["layer4"]),
        (timm, "densenet121", ["features.denseblock4", "features.norm5"]),
        (timm, "convnext_atto", ["stages.3", "head"]),
        (timm, "vit_tiny_patch16_224", ["blocks.11", "norm"]),
        (timm, "swin_tiny_patch4_window7_224", ["layers.3", "norm"]),
        (torchvision, "shufflenet_v2_x0_5", ["conv5"]),
    ],
)
def test_the_last_stage_is_found_in_each_family(library, name, last):
    def network():
        if library is timm:
            return timm.create_model(name, num_classes=0)
        model = torchvision.models.get_model(name)
        model.fc = torch.nn.Identity()
        return model

    record = Backbone(name, network=network, size_px=224, mean=(0.5,), std=(0.25,), revision="drawn")
    branch = Branch(build(draw_up(record, {}, name)))
    branch.freeze_all_but(1)
    assert branch.learning == last and branch.has_front


def test_the_docs_strategy_runs_and_follows_its_transforms(install, table, tiny_resnet):
    page = (Path(__file__).parents[1] / "docs/plugins.md").read_text()
    install(
        "biases", next(block for block in page.split("```") if "class Biases" in block).removeprefix("python")
    )
    board = histozoo.run(
        "classify",
        table,
        backbone=tiny_resnet,
        strategy="biases",
        transform=["none", "flips", "affine"],
        baseline=False,
    )
    assert not board.failures
    assert len({tuple(board.predictions(row)["p_a"]) for row in board.results}) == 3
    assert histozoo.fit("classify", table, backbone=tiny_resnet, strategy="biases").about["classes"] == [
        "a",
        "b",
    ]

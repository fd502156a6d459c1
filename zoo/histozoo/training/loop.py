"""One run of Lightning's trainer: quiet, resumable, and leaving the process as it found it."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import lightning.pytorch as lightning
import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn

from histozoo.api.errors import InputError
from histozoo.api.trainer import Examples
from histozoo.data.files import atomic
from histozoo.engine.work import progress
from histozoo.training.batches import PIECE, Batches
from histozoo.training.learner import Learner, Rates
from histozoo.training.repeatable import repeatably
from histozoo.training.setup import Setup

_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
_CHECKPOINT_SHARE = 0.05  # of the training time, at most
_WRITTEN_BYTES_A_SECOND = 1e8  # of weights, with their optimiser's state


def learning_bytes(model: nn.Module) -> int:
    return sum(each.nbytes for each in model.parameters() if each.requires_grad)


def worth_saving_after(model: nn.Module) -> float:
    """Seconds of training that cost less to repeat than to guard."""
    return learning_bytes(model) / _WRITTEN_BYTES_A_SECOND / _CHECKPOINT_SHARE


def is_sound(checkpoint: Path) -> bool:
    """A damaged one counts as none. `torch.load` checks no checksum, and would go on from other weights."""
    with suppress(Exception), ZipFile(checkpoint) as archive:
        return archive.testzip() is None
    return False


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    with atomic(path) as file:
        torch.save(checkpoint, file)


class _AtomicIO(TorchCheckpointIO):
    """Lightning's own moves a file from the temporary folder, which a kill can cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)


class _Keeper(Checkpoint):
    """Shows progress, and saves. Lightning calls a `Checkpoint` after the learner has closed its lap."""

    def __init__(self, bar: Any, checkpoint: Path, model: nn.Module) -> None:
        self.bar, self.checkpoint = bar, checkpoint
        self.due = time.perf_counter() + worth_saving_after(model)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_end(self, trainer: lightning.Trainer, learner: Any) -> None:
        ending = trainer.should_stop or len(learner.curve) == learner.batches.laps
        if not ending and (began := time.perf_counter()) >= self.due:
            trainer.save_checkpoint(self.checkpoint, weights_only=False)
            self.due = began + (time.perf_counter() - began) / _CHECKPOINT_SHARE


def train(
    model: nn.Module,
    rates: Rates,
    examples: Examples,
    validation: Examples | None,
    batches: Batches,
    n_classes: int,
    setup: Setup,
    checkpoint: Path,
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The best weights, less the frozen ones, and the record of how they were reached."""

    def fit() -> tuple[dict[str, Tensor], dict[str, Any]]:
        return _fit(Learner(model, rates, examples, validation, batches, n_classes), setup, checkpoint)

    try:
        return repeatably(model, fit) if setup.device == "cuda" else fit()
    except torch.OutOfMemoryError:
        # Backing off would change batch norm's statistics, and so the weights, under the same row id.
        size = min(PIECE, batches.schedule.batch)
        raise InputError(
            f"The GPU's memory ran out in training. Set the option batch below {size}."
        ) from None


def _fit(learner: Learner, setup: Setup, checkpoint: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    batches = learner.batches
    with _contained(setup.device), progress("Training", batches.laps * batches.steps_a_lap, "steps") as bar:
        trainer = lightning.Trainer(
            accelerator=setup.device,
            devices=1,
            precision=_PRECISIONS[setup.precision],
            max_epochs=batches.laps,
            accumulate_grad_batches=batches.pieces_a_step,
            limit_val_batches=1.0 if learner.validation else 0,
            num_sanity_val_steps=0,
            inference_mode=False,
            callbacks=[_Keeper(bar, checkpoint, learner.model)],
            # Under Slurm, Lightning would otherwise take over the job's signals and checkpoints.
            plugins=[_AtomicIO(), LightningEnvironment()],
            default_root_dir=checkpoint.parent,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(learner, ckpt_path=checkpoint if is_sound(checkpoint) else None, weights_only=True)
    record = {
        "optimiser": batches.schedule.optimiser,
        "batch": batches.schedule.batch,
        "rates": [float(f"{rate:.3g}") for parameters, rate in learner.rates if parameters],
        "n_examples": batches.count,
        "n_validation": len(learner.checked),
        "max_epochs": batches.schedule.epochs,
        "best_epoch": round(learner.curve[learner.best_lap]["epoch"], 4),
        "seconds": round(time.perf_counter() - learner.began, 3),
        "curve": {name: [round(point[name], 4) for point in learner.curve] for name in learner.curve[0]},
    }
    best = learner.best or learner.changing()
    # Lightning's objects refer to each other, and would hold all this until Python next seeks cycles.
    trainer.strategy.optimizers, trainer.strategy.lr_scheduler_configs = [], []
    vars(learner).clear()
    return best, record


@contextmanager
def _contained(device: str) -> Iterator[None]:
    """Lightning talks, and it ends the process on a signal: with status 1 on Ctrl-C, and 0 on SIGTERM."""
    logs = {log: log.level for log in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.random.fork_rng([0] if device == "cuda" else []):
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        raise error.__context__ if isinstance(error.__context__, KeyboardInterrupt) else error from None
    finally:
        for log, level in logs.items():
            log.setLevel(level)
        if on_interrupt and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)

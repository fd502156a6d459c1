"""The Lightning module. It keeps the best weights and the curves, and both travel in its checkpoint."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassRecall

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError
from histozoo.api.trainer import Examples
from histozoo.training.batches import Batches, in_pieces, rows_to_check

Rates = Sequence[tuple[Sequence[nn.Parameter], float]]
_WEIGHT_DECAY, _MAX_GRADIENT_NORM, _WARM_UP_SHARE, _MOMENTUM = 0.01, 1.0, 0.1, 0.9
# Without it a model grows too sure, and the validation loss picks an early epoch over a better one.
_SMOOTHING = 0.1


class Monitor(nn.Module):
    """The loss and the balanced accuracy of one lap."""

    weights: Tensor

    def __init__(self, labels: Array, n_classes: int, balanced: bool) -> None:
        super().__init__()
        counts = np.bincount(labels, minlength=n_classes)
        weights = 1 / np.maximum(counts, 1) if balanced else np.ones(n_classes)
        scaled = torch.tensor(weights / weights[labels].mean(), dtype=torch.float32)
        self.register_buffer("weights", scaled, persistent=False)
        self.present = counts > 0  # torchmetrics would score an absent class as 0
        self.loss = MeanMetric(nan_strategy="disable")
        self.recall = MulticlassRecall(n_classes, average=None, validate_args=False)

    def forward(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """The loss to descend. The one on the curves is never smoothed."""
        surprise, weights = -logits.float().log_softmax(dim=1), self.weights[labels]
        losses = weights * surprise.gather(1, labels[:, None])[:, 0]
        self.loss.update(losses.detach())
        self.recall.update(logits.argmax(dim=1), labels)
        return torch.lerp(losses, weights * surprise.mean(dim=1), smoothing).mean()

    def close(self, split: str) -> dict[str, float]:
        loss, recalls = float(self.loss.compute()), self.recall.compute().cpu().numpy()
        self.loss.reset()
        self.recall.reset()
        return {f"{split}_loss": loss, f"{split}_balanced_accuracy": float(recalls[self.present].mean())}


class Learner(LightningModule):
    """Its loaders yield row numbers. The examples are loaded in the step, where autocast applies."""

    def __init__(
        self,
        model: nn.Module,
        rates: Rates,
        examples: Examples,
        validation: Examples | None,
        batches: Batches,
        n_classes: int,
    ) -> None:
        super().__init__()
        self.model, self.rates, self.batches = model, rates, batches
        self.examples, self.validation = examples, validation
        self.checked = rows_to_check(validation.labels) if validation else np.empty(0, int)
        balanced = batches.schedule.balanced
        self.watch_training = Monitor(examples.labels, n_classes, balanced)
        self.watch_validation = validation and Monitor(validation.labels[self.checked], n_classes, balanced)
        self.strict_loading = False  # checkpoints leave the frozen parameters out
        self.curve: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self.best_lap, self.began = 0, time.perf_counter()

    def configure_optimizers(self) -> Any:
        adamw = self.batches.schedule.optimiser == "adamw"
        steps = self.batches.laps * self.batches.steps_a_lap
        groups = [{"params": list(parameters), "lr": rate} for parameters, rate in self.rates if parameters]
        # A fused step unscales fp16 gradients itself, which is too late for clipping them.
        fused = self.trainer.precision != "16-mixed"
        optimiser = (
            torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=fused)
            if adamw
            else torch.optim.SGD(groups, momentum=_MOMENTUM, fused=fused)
        )
        warm_up = max(1, _WARM_UP_SHARE * steps * adamw)
        turn = math.pi * self.batches.schedule.decay
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / warm_up, (1 + math.cos(turn * step / steps)) / 2)
        )
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(self, optimizer: Any, *_: Any, **__: Any) -> None:
        if isinstance(optimizer, torch.optim.AdamW):
            nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_GRADIENT_NORM)

    def train_dataloader(self) -> range:
        return range(self.batches.steps_a_lap * self.batches.pieces_a_step)

    def val_dataloader(self) -> range:
        return range(len(in_pieces(self.checked)))

    def on_train_epoch_start(self) -> None:
        self.pieces = self.batches.pieces(len(self.curve))
        # Lightning saves no random state, so dropout is seeded afresh in each lap.
        torch.manual_seed(np.random.default_rng([self.batches.seed, len(self.curve), 1]).integers(2**63))

    def training_step(self, piece: int) -> Tensor:
        epoch = len(self.curve) // self.batches.laps_an_epoch
        smoothing = _SMOOTHING if self.batches.schedule.optimiser == "adamw" else 0.0
        return self.watch_training(*self._run(self.examples, self.pieces[piece], epoch), smoothing)

    def validation_step(self, piece: int) -> None:
        assert self.validation and self.watch_validation
        self.watch_validation(*self._run(self.validation, in_pieces(self.checked)[piece], None))

    def _run(self, examples: Examples, rows: Array, epoch: int | None) -> tuple[Tensor, Tensor]:
        labels = torch.as_tensor(examples.labels[rows], dtype=torch.long)
        inputs, labels = move_data_to_device((examples.load(rows, epoch), labels), self.device)
        return self.model(inputs), labels

    def on_train_epoch_end(self) -> None:
        lap = len(self.curve)
        point = {"epoch": (lap + 1) / self.batches.laps_an_epoch, **self.watch_training.close("train")}
        point |= self.watch_validation.close("val") if self.watch_validation else {}
        if not all(map(math.isfinite, point.values())):
            raise InputError(f"The loss is not finite in epoch {math.ceil(point['epoch'])}. Lower the rate.")
        self.curve.append(point)
        if not self.validation:
            self.best_lap = lap
        elif point["val_loss"] <= self.curve[self.best_lap]["val_loss"]:
            self.best_lap = lap
            self.best = {name: value.to("cpu", copy=True) for name, value in self.changing().items()}
        if lap - self.best_lap >= self.batches.patience:
            self.trainer.should_stop = True

    def changing(self) -> dict[str, Tensor]:
        """The model's state, less its frozen parameters."""
        frozen = {name for name, each in self.model.named_parameters() if not each.requires_grad}
        return {name: value for name, value in self.model.state_dict().items() if name not in frozen}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {f"model.{name}": value for name, value in self.changing().items()}
        checkpoint["so_far"] = self.curve, self.best, self.best_lap, time.perf_counter() - self.began

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.curve, self.best, self.best_lap, seconds = checkpoint["so_far"]
        self.began -= seconds

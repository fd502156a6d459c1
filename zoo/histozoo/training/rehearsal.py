"""A trainer that times a few examples and then stops the strategy, for --dry-run."""

import time

import numpy as np
import torch
from torch import nn

from histozoo.api.contracts import Array
from histozoo.api.trainer import Examples, Schedule
from histozoo.training.batches import PIECE, Batches, rows_to_check
from histozoo.training.learner import Rates
from histozoo.training.loop import learning_bytes
from histozoo.training.trainer import FoldTrainer, prepare


class Rehearsed(BaseException):
    """No `Exception`, so that a plugin's own handlers let it through."""

    def __init__(self, epochs: int, seconds: float, seconds_a_prediction: float, sizes: list[int]) -> None:
        self.epochs, self.seconds, self.seconds_a_prediction = epochs, seconds, seconds_a_prediction
        self.model_bytes, self.checkpoint_bytes = sizes


class Rehearsal(FoldTrainer):
    def fit(
        self,
        model: nn.Module,
        rates: Rates,
        examples: Examples,
        validation: Examples | None,
        schedule: Schedule,
    ) -> None:
        count, size = len(examples.labels), 8 if self.setup.device == "cpu" else PIECE
        first, second, third = np.arange(3 * size).reshape(3, size) % count

        def seconds_each(rows: Array, epoch: int | None) -> float:
            began = time.perf_counter()
            with torch.set_grad_enabled(epoch is not None):
                total = self.forward(model, examples.load, rows, epoch).sum()
            if epoch is not None:
                total.backward()
            torch.ones(1, device=total.device).item()  # waits for a GPU
            return (time.perf_counter() - began) / len(rows)

        with self.running(model):
            prepare(model, rates)
            _, new, kept = (seconds_each(rows, 0) for rows in (first, second, second))
            model.eval()
            checked_new, checked_kept = seconds_each(third, None), seconds_each(third, None)

        new_epochs = min(schedule.epochs, examples.variants or schedule.epochs)
        seconds = count * (new_epochs * new + (schedule.epochs - new_epochs) * kept)
        if validation:
            laps = Batches(count, schedule, self.seed).laps
            seconds += len(rows_to_check(validation.labels)) * (checked_new + (laps - 1) * checked_kept)
        copies = 1 + bool(validation) + (2 if schedule.optimiser == "adamw" else 1)
        whole = sum(each.nbytes for each in model.state_dict().values())
        raise Rehearsed(schedule.epochs, seconds, checked_new, [whole, copies * learning_bytes(model)])

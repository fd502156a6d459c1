"""The order in which examples are seen. It follows from the seed alone, so a resumed run repeats it."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from histozoo.api.contracts import Array
from histozoo.api.trainer import Schedule

PIECE = 32
"""The most examples that pass through a model at once. A larger batch sums the gradients of its pieces."""
_LAP_EXAMPLES = 10_000
_MOST_CHECKED = 4_000


@dataclass(frozen=True)
class Batches:
    """A lap ends with validation and a checkpoint. It is an epoch, or an equal part of a long one."""

    count: int
    schedule: Schedule
    seed: int

    @cached_property
    def laps_an_epoch(self) -> int:
        return ceil(self.count / _LAP_EXAMPLES)

    @cached_property
    def laps(self) -> int:
        return self.schedule.epochs * self.laps_an_epoch

    @cached_property
    def patience(self) -> int:
        """It is long, because the validation loss is noisy until the rate has fallen."""
        return self.schedule.patience or min(15, max(4, 2 * self.laps // 3))

    @cached_property
    def steps_a_lap(self) -> int:
        """Batches are of equal size, because a last one of one or two would upset batch norm."""
        least = self.count // self.laps_an_epoch
        return max(1, min(ceil(least / self.schedule.batch), least // 2))

    @cached_property
    def pieces_a_step(self) -> int:
        return ceil(self.count // (self.laps_an_epoch * self.steps_a_lap) / PIECE)

    def pieces(self, lap: int) -> list[Array]:
        epoch, part = divmod(lap, self.laps_an_epoch)
        order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
        return np.array_split(order[part :: self.laps_an_epoch], self.steps_a_lap * self.pieces_a_step)


def in_pieces(rows: Array) -> list[Array]:
    return [rows[start : start + PIECE] for start in range(0, len(rows), PIECE)]


def rows_to_check(labels: Array) -> Array:
    """All of a small validation set. Of a large one, as many of each class, spread evenly over it."""
    if len(labels) <= _MOST_CHECKED:
        return np.arange(len(labels))
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.concatenate([rows[:: ceil(len(rows) * len(by_class) / _MOST_CHECKED)] for rows in by_class])

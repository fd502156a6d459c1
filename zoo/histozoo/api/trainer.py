"""The one trainer, as plugins see it. Modules and tensors are torch's, which is not imported here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

Optimiser = Literal["adamw", "sgd"]
Load = Callable[[NDArray[Any], int | None], Any]
"""Row numbers and an epoch to the model's input. With no epoch, it must not augment.

Its randomness must come from the seed, the epoch and the row alone, or a resumed run would differ.
"""


@dataclass(frozen=True)
class Examples:
    load: Load
    labels: NDArray[Any]
    variants: int | None = None
    """For estimates: after this many epochs `load` only repeats what it has kept. None if it never does."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """AdamW adds a warm-up, weight decay, label smoothing and clipping."""

    epochs: int
    batch: int = 32
    optimiser: Optimiser = "adamw"
    balanced: bool = True
    decay: bool = True
    """Whether the rates fall along a cosine."""
    patience: int | None = None
    """Stop after this many validations with no lower loss. By default two thirds of all, from 4 to 15."""

    def __post_init__(self) -> None:
        if not (1 <= self.epochs <= 100_000 and self.batch >= 2):
            raise ValueError("epochs must lie between 1 and 100,000, and batch must be 2 or more.")
        if self.patience is not None and self.patience < 1:
            raise ValueError("patience must be 1 or more.")


@dataclass(frozen=True)
class Trained:
    """What a strategy that trains networks exports, for `fit` to save."""

    networks: Sequence[Any]
    """Those of `Training.networks`, with the layers that they came with."""
    head: Any
    """A torch `Linear` on their features, side by side, that gives the logits."""
    test_views: bool = False
    """Whether the probabilities are a mean over the views."""
    transform: str = ""
    """To follow the recipe's own."""


class Trainer(Protocol):
    def fit(
        self,
        model: Any,
        rates: Sequence[tuple[Sequence[Any], float]],
        examples: Examples,
        validation: Examples | None,
        schedule: Schedule,
    ) -> None:
        """Trains `model`, whose output is one logit a class, and leaves it at its best weights.

        `rates` pairs parameters with their learning rate. Other parameters stay as they are, and so
        do the running statistics of every module that holds only such parameters.
        """

    def predict(self, model: Any, load: Load, count: int) -> NDArray[Any]:
        """(count, classes) probabilities."""

    def save(self, networks: Sequence[Any], head: Any) -> None:
        """Keeps what `Training.networks` gave, and the layer on top, beside the row's result."""

    def load(self, path: Path, networks: Sequence[Any], head: Any) -> None:
        """From a saved model or its row's folder. The head is loaded only if its classes are these."""

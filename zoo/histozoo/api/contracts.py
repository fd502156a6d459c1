"""What plugins are handed, and the methods that they offer in return.

The harness builds a fresh strategy, corrector or aggregator for every fold. Any of them, and any
head, may leave a JSON-like dict in `details_` when fitted: it is saved with the result.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from histozoo.api.lattice import cells_of, neighbours_of

if TYPE_CHECKING:
    import pandas as pd

    from histozoo.api.trainer import Trainer

Array = NDArray[Any]
Image = NDArray[np.uint8]
InnerFolds = Sequence[tuple[Array, Array]]
"""(fit, check) row numbers within the training data, groups kept whole. Empty with too few groups."""


class Patches(Protocol):
    """Some samples, without their labels."""

    @property
    def table(self) -> pd.DataFrame:
        """`id`, and where known `group`, `site`, `slide`, `x`, `y`, `column`, `row` and `mpp`."""

    @property
    def n_views(self) -> int:
        """How many views the recipe's transforms make of each patch."""

    @property
    def is_random(self) -> bool:
        """Whether a transform draws at random, so that an `rng` changes the pixels."""

    def __len__(self) -> int: ...

    def features(self, view: int = 0) -> Array:
        """(patches, width) float32, the backbones side by side."""

    def pixels(
        self, index: int, view: int = 0, rng: np.random.Generator | None = None, network: Any = None
    ) -> Image:
        """One transformed patch: (height, width, 3) uint8. With `rng`, random transforms draw afresh.

        With one of `Training.networks`, it comes resized for that network.
        """


class FittedHead(Protocol):
    @property
    def takes_likeliest(self) -> bool:
        """Whether `predict` would only repeat the work of `predict_proba`."""

    def predict_proba(self, features: Array) -> Array:
        """One column for each of `Training.classes`, even one that training lacked."""

    def predict(self, features: Array) -> Array: ...


@dataclass(frozen=True)
class Training:
    """All that a strategy may learn from in one fold."""

    patches: Patches
    labels: Array
    """Positions in `classes`."""
    classes: tuple[str, ...]
    inner_folds: InnerFolds
    validation: tuple[Patches, Array] | None
    """The data's own `val` patches and their labels."""
    seed: int
    folder: Path
    """For checkpoints. It outlives a killed run and goes when the row is saved. Create it to use it."""
    fit_head: Callable[[Array], FittedHead]
    """Fits the recipe's head on one row a patch, or on several such blocks stacked (views)."""
    networks: Callable[..., list[Any]]
    """Fresh torch modules, one a backbone: uint8 (batch, size, size, 3) to features.
    Each has `resize(image)`, and the bare network in `model`. `pretrained=False` draws their weights."""
    hold_out: Callable[[], tuple[Array, Array] | None] = lambda: None
    """(fit, check) row numbers for early stopping, groups kept whole. None with too few groups."""
    trainer: Trainer | None = None
    """Present when the record's `needs` has `trainer`."""
    notes: list[str] = field(default_factory=list)
    """Sentences added here are shown on the board."""


@dataclass(frozen=True)
class Predictions:
    """Patches and what was predicted for them. Change them with `dataclasses.replace`."""

    table: pd.DataFrame
    classes: tuple[str, ...]
    probabilities: Array
    """(patches, classes). No columns for an aggregator that asked for features alone."""
    predicted: Array
    """Class names, as objects. Not always the likeliest class."""
    reasons: Array
    """Why a corrector changed each patch, as objects; empty strings on the way in."""
    features: Array | None = None
    """Present when the record's `needs` has `features`."""

    @property
    def codes(self) -> Array:
        """`predicted`, as positions in `classes`."""
        places = {name: at for at, name in enumerate(self.classes)}
        return np.fromiter(map(places.__getitem__, self.predicted), int, len(self.predicted))

    @property
    def cells(self) -> Array:
        """(patches, 2): each one's column and row on its slide. It needs `x` and `y`."""
        return cells_of(self.table)

    def neighbours(self, connectivity: Literal[4, 8] = 4) -> Array:
        """(patches, 4 or 8): the row numbers of the patches around each, and -1 where none lies."""
        return neighbours_of(self.cells, connectivity)


class StrategyModel(Protocol):
    """May add `predict(patches)`, giving positions in `classes`, to overrule the likeliest class.

    May add `explain(patches, classes)`: for each patch, a 2-D map from 0 to 1 of what speaks for its class.
    One that trains networks adds `export()`, giving `Trained`, so that it can be saved.
    """

    def fit(self, training: Training) -> object: ...

    def predict_proba(self, patches: Patches) -> Array: ...


class EnsembleModel(Protocol):
    """A strategy whose record `needs` `members`."""

    def combine(self, members: Sequence[Predictions]) -> Predictions:
        """From each member's predictions for the same patches and classes, in the order of the recipe."""


class CorrectorModel(Protocol):
    """May add `fit(predictions, labels)`, which gets held-out predictions.

    `labels` are positions in `predictions.classes`, and -1 where a patch has none of them.
    May add `prepare(classes)`, which is called first and may return more classes to add. It may also
    name `scored`: all the classes of the data. Sentences in a list `notes_` are shown on the board.
    """

    def correct(self, predictions: Predictions) -> Predictions:
        """Gets one slide at a time, where the samples have slides."""


class AggregatorModel(Protocol):
    """May add `fit(slides, labels)`, with one `Predictions` and one position in `classes` a slide.

    May add `attend(slide)`: a weight for each patch, which is drawn as a heat map.
    """

    @property
    def aggregate(self) -> Callable[..., Any]:
        """From one slide's `Predictions` and the slide-level `classes` to a probability for each.

        It may also name `evidence`: for each class but the background, a probability for each patch.
        """


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations may name what only type checkers import."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def offer(function: Callable[..., Any], **extras: Any) -> dict[str, Any]:
    """Those of the extras that the function asks for by name."""
    wanted = parameters_of(function)
    return {name: value for name, value in extras.items() if name in wanted}

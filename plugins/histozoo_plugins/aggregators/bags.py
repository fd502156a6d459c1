"""Slide scores from the patches' features, learnt from slide labels alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import histozoo

Array = NDArray[Any]


class MeanPool:
    def __init__(self, C: float | None = None) -> None:
        from histozoo_plugins.heads import logistic

        self._head = logistic(C)

    def fit(
        self, slides: Sequence[histozoo.Predictions], labels: Array, inner_folds: histozoo.InnerFolds
    ) -> None:
        self.details_ = self._head.fit(np.stack(list(map(_mean, slides))), labels, inner_folds).details_

    def aggregate(self, slide: histozoo.Predictions, classes: tuple[str, ...]) -> Array:
        chances = np.zeros(len(classes))
        chances[self._head.classes_] = self._head.predict_proba(_mean(slide)[None])[0]
        return chances


@dataclass(kw_only=True)
class Abmil:
    epochs: int = 20
    batch: int = 4
    rate: float = 0.001
    width: int = 128
    dropout: float = 0.25

    def __post_init__(self) -> None:
        self._schedule = histozoo.Schedule(epochs=self.epochs, batch=self.batch)
        if not (0 < self.rate < 100 and 0 <= self.dropout < 1 and 2 <= self.width <= 8192):
            raise ValueError("rate must be above 0, dropout from 0 to below 1, and width from 2 to 8,192.")

    def fit(
        self,
        slides: Sequence[histozoo.Predictions],
        labels: Array,
        classes: tuple[str, ...],
        seed: int,
        trainer: histozoo.Trainer,
    ) -> None:
        import torch

        from histozoo_plugins.aggregators.attention import GatedAttention

        bags = list(map(_bag, slides))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._model = GatedAttention(bags, self.width, len(classes), self.dropout)
        examples = histozoo.Examples(lambda rows, epoch: [bags[row] for row in rows], labels)
        trainer.fit(
            self._model, [(list(self._model.parameters()), self.rate)], examples, None, self._schedule
        )
        self._model.eval().requires_grad_(False)

    def __getstate__(self) -> dict[str, Array]:
        return {name: each.cpu().numpy() for name, each in self._model.state_dict().items()}

    def __setstate__(self, state: dict[str, Array]) -> None:
        import torch

        from histozoo_plugins.aggregators.attention import GatedAttention

        n_classes, width = state["head.weight"].shape
        self._model = GatedAttention([torch.zeros(1, len(state["mean"]))], width, n_classes, 0)
        self._model.load_state_dict({name: torch.tensor(each) for name, each in state.items()})
        self._model.eval().requires_grad_(False)

    def aggregate(self, slide: histozoo.Predictions, classes: tuple[str, ...]) -> Array:
        return self._model([_bag(slide).to(self._model.mean.device)])[0].cpu().double().softmax(0).numpy()

    def attend(self, slide: histozoo.Predictions) -> Array:
        return self._model.weigh(_bag(slide).to(self._model.mean.device))[0].cpu().numpy()


def _mean(slide: histozoo.Predictions) -> Array:
    assert slide.features is not None
    return slide.features.mean(axis=0, dtype=np.float64)


def _bag(slide: histozoo.Predictions) -> Any:
    import torch

    return torch.from_numpy(slide.features)


@histozoo.hookimpl
def histozoo_aggregators() -> list[histozoo.Aggregator]:
    return [
        histozoo.Aggregator(
            "mean-pool",
            MeanPool,
            needs=["features"],
            default=True,
            summary="Logistic regression on the slide's mean features",
        ),
        histozoo.Aggregator(
            "abmil",
            Abmil,
            needs=["features", "trainer"],
            default=True,
            summary="Gated attention over the patches' features",
        ),
    ]

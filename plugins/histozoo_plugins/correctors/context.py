"""Correctors that know no anatomy."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import histozoo

_TEMPERATURES = (0.05, 1000)


@dataclass
class Neighbours:
    weight: float = 0.5
    """The share of a patch's probabilities that its neighbours' mean replaces."""
    connectivity: Literal[4, 8] = 8

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 1:
            raise ValueError("weight must lie between 0 and 1.")

    def correct(self, slide: histozoo.Predictions) -> histozoo.Predictions:
        own, around = slide.probabilities, slide.neighbours(self.connectivity)
        counts, padded = (around >= 0).sum(axis=1, keepdims=True), np.r_[own, 0 * own[:1]]
        mean = np.where(counts, sum(padded[side] for side in around.T) / counts.clip(1), own)
        smooth = (1 - self.weight) * own + self.weight * mean
        predicted, reasons, likeliest = slide.predicted.copy(), slide.reasons.copy(), smooth.argmax(axis=1)
        for at in np.flatnonzero(likeliest != own.argmax(axis=1)):
            predicted[at] = name = slide.classes[likeliest[at]]
            reasons[at] = f"the {counts[at, 0]} around it give {name} {mean[at, likeliest[at]]:.2f}"
        return replace(slide, probabilities=smooth, predicted=predicted, reasons=reasons)


class Temperature:
    """Guo et al., ICML 2017. A probability of exactly 0 stays 0, and says nothing about the temperature."""

    def fit(self, held_out: histozoo.Predictions, labels: NDArray[Any]) -> None:
        from scipy.optimize import minimize_scalar

        chances = held_out.probabilities
        is_usable = (labels >= 0) & (chances[np.arange(len(labels)), labels] > 0)
        chances, labels = chances[is_usable], labels[is_usable]
        # As in Platt scaling, the targets stop short of certainty, which keeps the temperature above 0.
        doubt, possible = 1 / (len(labels) + 2), chances > 0
        targets = doubt * possible / possible.sum(axis=1, keepdims=True)
        targets[np.arange(len(labels)), labels] += 1 - doubt
        logits = _logits(chances)

        def loss(log_temperature: float) -> float:
            return -targets[possible] @ _cooled(logits, np.exp(log_temperature))[possible]

        self.temperature = 1.0
        if (possible.sum(axis=1) > 1).any():
            best = minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
            self.temperature = round(float(np.exp(best.x)), 4)
        self.details_ = {"temperature": self.temperature}

    def correct(self, patches: histozoo.Predictions) -> histozoo.Predictions:
        cooled = np.exp(_cooled(_logits(patches.probabilities), self.temperature))
        return replace(patches, probabilities=cooled, predicted=patches.predicted.copy())


def _logits(chances: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(divide="ignore"):
        return np.log(chances / chances.max(axis=1, keepdims=True))


def _cooled(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    """Log probabilities."""
    return logits / temperature - np.log(np.exp(logits / temperature).sum(axis=1, keepdims=True))


@histozoo.hookimpl
def histozoo_correctors() -> list[histozoo.Corrector]:
    return [
        histozoo.Corrector(
            "neighbours",
            Neighbours,
            needs=("slide", "x", "y"),
            summary="Blends each patch's probabilities with those around it",
        ),
        histozoo.Corrector(
            "temperature", Temperature, summary="Calibrates the probabilities, and changes no label"
        ),
    ]

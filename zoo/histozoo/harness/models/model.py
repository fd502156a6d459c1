"""A fitted recipe, from batches of patches to predictions for patches and slides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Patches, Predictions
from histozoo.api.errors import InputError, some
from histozoo.harness.correction import apply_corrector, widen
from histozoo.harness.extractor import Batch, Extractor
from histozoo.harness.predictions import combine, judge, lacking, predictions_of
from histozoo.harness.resolve import Use
from histozoo.harness.slides import score_slides
from histozoo.report.predictions import rounded

Judged = Sequence[Array]
"""Probabilities, and the chosen classes' positions."""


@dataclass(frozen=True)
class Linear:
    """What is left of a strategy that trained its networks, once those run as frozen backbones."""

    weight: Array
    bias: Array
    test_views: bool

    def predict_proba(self, patches: Patches) -> Array:
        views = range(patches.n_views if self.test_views else 1)
        logits = np.array([patches.features(view) @ self.weight.T + self.bias for view in views], float)
        odds = np.exp(logits - logits.max(axis=2, keepdims=True))
        return (odds / odds.sum(axis=2, keepdims=True)).mean(axis=0)


@dataclass(frozen=True)
class Member:
    extractor: Extractor
    strategy: Any
    uses: Sequence[Use[Any]]
    """The strategy and its heads, as far as they are installed."""


@dataclass(frozen=True)
class Stage:
    use: Use[Any]
    made: Any
    classes: tuple[str, ...]
    """That it gives."""


@dataclass(frozen=True)
class Scored:
    patches: Predictions
    uncorrected: Array
    slides: Predictions | None
    notes: list[str]


@dataclass(frozen=True)
class Model:
    about: dict[str, Any]
    """model.json, but for the parts below."""
    members: Sequence[Member]
    """One; several for an ensemble; none where an aggregator works on features alone."""
    ensemble: Stage | None
    correctors: Sequence[Stage]
    aggregator: Stage | None
    later: Extractor | None
    """For the correctors and the aggregator, where they need features."""

    @property
    def extractors(self) -> list[Extractor]:
        return list(dict.fromkeys(filter(None, [*(each.extractor for each in self.members), self.later])))

    @property
    def classes(self) -> tuple[str, ...]:
        """Before correction."""
        return tuple(self.about["classes"])

    def judge(self, batches: Mapping[Extractor, Batch]) -> list[Judged]:
        return [
            judge(own.strategy, batches[own.extractor], self.classes, "The model") for own in self.members
        ]

    def finish(self, table: pd.DataFrame, judged: Sequence[Judged], features: Array | None) -> Scored:
        """A stage that these patches lack the columns for is passed over, and that is said."""
        # Rounded as a run rounds them, so that the later stages decide the same.
        parts = [predictions_of(table, self.classes, (rounded(own), chosen)) for own, chosen in judged]
        patches, notes = parts[0] if parts else predictions_of(table), []
        if self.ensemble:
            patches = combine(self.ensemble.made, self.ensemble.use.record.name, parts)
            patches = replace(patches, probabilities=rounded(patches.probabilities))
        patches, uncorrected, slides = replace(patches, features=features), patches.predicted, None
        for stage in self.correctors:
            patches, name = widen(patches, stage.classes), stage.use.record.name
            if missing := lacking(stage.use.record, table):
                notes.append(f"Not corrected by {name}, which needs {some(missing)} for every patch.")
            else:
                patches = apply_corrector(stage.made, name, patches)
        if self.correctors:
            patches = replace(patches, probabilities=rounded(patches.probabilities))
        if (last := self.aggregator) and (missing := lacking(last.use.record, table)):
            notes.append(f"No slide is scored: {last.use.record.name} needs {some(missing)} for every patch.")
        elif last:
            slides = score_slides(
                last.made, last.use.record.name, patches, last.classes, self.about["backgrounds"]
            )
        elif self.about.get("stored", {}).get("kind") == "vectors":
            slides = patches
        return Scored(patches, uncorrected, slides, notes)


def check_precision(precision: str) -> None:
    if precision == "int8":
        raise InputError(
            "A saved model cannot use int8: each machine quantises a little differently, and a head holds "
            "only for the features that it learnt from. Use --precision auto."
        )

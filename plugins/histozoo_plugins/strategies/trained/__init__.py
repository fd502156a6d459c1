"""Strategies that train by gradient. They differ only in which weights learn, and from where they start."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray

import histozoo

Plan = tuple[list[Any], float]
"""A network's parameters that learn, and their default rate under AdamW."""


@dataclass(kw_only=True)
class FineTune:
    usual_epochs: ClassVar[int] = 12
    """For 600 patches. Ten times as many get half."""
    epochs: int | None = None
    batch: int = 32
    optimiser: Literal["adamw", "sgd"] = "adamw"
    rate: float | None = None
    head_rate: float | None = None
    decay: bool = True
    dropout: float = 0.0
    early_stop: bool = True
    patience: int | None = None
    balanced: bool = True
    flips: bool = True
    every_view: bool = False
    test_views: bool = False
    init: Path | None = None
    save: bool = True

    def __post_init__(self) -> None:
        self.schedule(1)
        if not all(rate is None or 0 < rate < 100 for rate in (self.rate, self.head_rate)):
            raise ValueError("a rate must lie between 0 and 100.")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be from 0 to below 1.")

    def schedule(self, n_patches: int) -> histozoo.Schedule:
        usual = max(2, min(25, round(self.usual_epochs * (600 / n_patches) ** 0.3)))
        epochs = usual if self.epochs is None else self.epochs
        shared = ("batch", "optimiser", "balanced", "decay", "patience")
        return histozoo.Schedule(epochs=epochs, **{name: getattr(self, name) for name in shared})

    def networks(self, training: histozoo.Training) -> list[Any]:
        return training.networks()

    def plan(self, branch: Any) -> Plan:
        return list(branch.network.parameters()), branch.usual_rate

    def finish(self, branch: Any) -> None:
        """After training, before the model is saved."""

    def fit(self, training: histozoo.Training) -> None:
        from histozoo_plugins.strategies.trained.fitting import Fitted

        self._fitted = Fitted(self, training)
        self.details_ = self._fitted.details

    def predict_proba(self, patches: histozoo.Patches) -> NDArray[Any]:
        return self._fitted.predict_proba(patches)

    def export(self) -> histozoo.Trained:
        return self._fitted.export()

    def explain(self, patches: histozoo.Patches, classes: NDArray[Any]) -> list[NDArray[Any]]:
        return self._fitted.explain(patches, classes)


@dataclass(kw_only=True)
class Scratch(FineTune):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init:
            raise ValueError("it starts from random weights. Give init to finetune instead.")

    def networks(self, training: histozoo.Training) -> list[Any]:
        return training.networks(pretrained=False)

    def plan(self, branch: Any) -> Plan:
        return list(branch.network.parameters()), 2 * branch.usual_rate


@dataclass(kw_only=True)
class HeadOnly(FineTune):
    flips: bool = False

    def plan(self, branch: Any) -> Plan:
        return branch.freeze_all_but(0), 0


@dataclass(kw_only=True)
class LastStages(FineTune):
    usual_epochs: ClassVar[int] = 6  # without flips, it knows the patches by heart after that
    count: int = 1
    flips: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.count < 1:
            raise ValueError("count must be 1 or more. With no stage, it is head-only.")

    def plan(self, branch: Any) -> Plan:
        return branch.freeze_all_but(self.count), 0.01 * branch.weight_size


@dataclass(kw_only=True)
class Lora(FineTune):
    rank: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.rank <= 1024:
            raise ValueError("rank must lie between 1 and 1,024.")

    def plan(self, branch: Any) -> Plan:
        from histozoo_plugins.strategies.trained.adapters import add_adapters

        return add_adapters(branch.network, self.rank, branch.weight_size), 0.001

    def finish(self, branch: Any) -> None:
        from histozoo_plugins.strategies.trained.adapters import merge_adapters

        merge_adapters(branch.network)


@histozoo.hookimpl
def histozoo_strategies() -> list[histozoo.Strategy]:
    strategies = (
        ("finetune", FineTune, "Trains the whole network, with a new last layer"),
        ("last-stages", LastStages, "Trains the last stages, on a frozen front that is computed once"),
        ("lora", Lora, "Trains low-rank changes to the network's weights"),
        ("head-only", HeadOnly, "Trains only the new last layer"),
        ("scratch", Scratch, "Trains the whole network from random weights"),
    )
    needs = ("pixels", "network", "trainer")
    return [histozoo.Strategy(name, make, needs=needs, summary=summary) for name, make, summary in strategies]

"""One fold's training, from the networks to the saved model."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

import histozoo
from histozoo_plugins.strategies.trained.feed import Feed, Memory
from histozoo_plugins.strategies.trained.gradcam import grad_cam
from histozoo_plugins.strategies.trained.model import Classifier

if TYPE_CHECKING:
    from histozoo_plugins.strategies.trained import FineTune

_HEAD_RATE = 0.003
_SGD_RATE, _SGD_HEAD_RATE = 0.001, 0.01


class Fitted:
    def __init__(self, options: FineTune, training: histozoo.Training) -> None:
        assert training.trainer
        self.options, self.trainer = options, training.trainer
        networks, self.n_views = options.networks(training), training.patches.n_views
        self.model = Classifier(networks, len(training.classes), options.dropout)
        if options.init:
            self.trainer.load(options.init, networks, self.model.head)
        with torch.random.fork_rng(devices=[]):  # adapters start from drawn weights
            torch.default_generator.manual_seed(training.seed)
            rates = self._rates()
        self.details: dict[str, Any] = {"trained_weights": sum(p.numel() for own, _ in rates for p in own)}
        if stages := [name for branch in self.model.branches for name in branch.learning]:
            self.details["trained_stages"] = stages
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            feed = partial(Feed, branches=self.model.branches, pool=pool, memory=Memory(), seed=training.seed)
            examples, validation = self._examples(training, feed)
            self.trainer.fit(self.model, rates, examples, validation, options.schedule(len(training.labels)))
        for branch in self.model.branches:
            options.finish(branch)
        if options.save:
            self.trainer.save(networks, self.model.head)

    def predict_proba(self, patches: histozoo.Patches) -> NDArray[Any]:
        listed = _listed(np.arange(len(patches)), range(patches.n_views if self.options.test_views else 1))
        turns = range(8 if self.options.test_views and patches.n_views == 1 else 1)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            feeds = (Feed(patches, listed, self.model.branches, pool, Memory(0), turn=turn) for turn in turns)
            found = np.mean([self.trainer.predict(self.model, feed, len(listed)) for feed in feeds], axis=0)
        return found.reshape(len(patches), -1, found.shape[1]).mean(axis=1)

    def export(self) -> histozoo.Trained:
        networks, views = [branch.network for branch in self.model.branches], self.options.test_views
        return histozoo.Trained(networks, self.model.head, views, "flips" * (views and self.n_views == 1))

    def explain(self, patches: histozoo.Patches, classes: NDArray[Any]) -> list[NDArray[Any]]:
        def pixels(at: int) -> list[torch.Tensor]:
            return [
                torch.tensor(patches.pixels(at, network=each.network))[None] for each in self.model.branches
            ]

        return [grad_cam(self.model, pixels(at), label) for at, label in enumerate(classes.tolist())]

    def _rates(self) -> list[tuple[list[Any], float]]:
        options, sgd, rates = self.options, self.options.optimiser == "sgd", []
        for branch in self.model.branches:
            parameters, usual = options.plan(branch)
            rates.append((parameters, options.rate or (_SGD_RATE if sgd else usual)))
        usual = _SGD_HEAD_RATE if sgd else _HEAD_RATE
        # Where the head is all that learns, `rate` can only mean its rate.
        alone = None if any(parameters for parameters, _ in rates) else options.rate
        return [*rates, (list(self.model.head.parameters()), options.head_rate or alone or usual)]

    def _examples(
        self, training: histozoo.Training, feed: Any
    ) -> tuple[histozoo.Examples, histozoo.Examples | None]:
        patches, labels = training.patches, training.labels
        rows, validation = np.arange(len(labels)), None
        if self.options.early_stop and training.validation and np.ptp(training.validation[1]):
            own, truth = training.validation
            validation = histozoo.Examples(feed(own, _listed(np.arange(len(own)), [0])), truth)
        elif self.options.early_stop and (parts := training.hold_out()):
            rows, held = parts
            validation = histozoo.Examples(feed(patches, _listed(held, [0])), labels[held])
        elif self.options.early_stop:
            training.notes.append(
                "too few groups have each class to hold some out, so it did not stop early."
            )
        listed = _listed(rows, range(patches.n_views) if self.options.every_view else [-1])
        load = feed(patches, listed, flips=self.options.flips)
        return histozoo.Examples(load, labels[listed[:, 0]], load.variants), validation


def _listed(patches: NDArray[Any], views: Iterable[int]) -> NDArray[Any]:
    return np.stack(np.meshgrid(patches, list(views), indexing="ij"), axis=-1).reshape(-1, 2)

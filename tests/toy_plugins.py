"""One plugin of each kind, written as an outsider would. Tests install it as the distribution `toys`."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import histozoo

SEEN = []
"""What the plugins were handed, for tests to inspect."""


def mean_colour(image, gain: float = 1.0):
    SEEN.append("image")
    return gain * image.mean(axis=(0, 1))


def tiny_network(width: int = 4):
    from torch import nn

    return nn.Sequential(nn.Conv2d(3, width, 3), nn.Tanh())


def invert(image):
    return 255 - image


def mirror(image):
    return [image, image[:, ::-1]]


class Centroids:
    """Learns from pixels, and takes no head."""

    def fit(self, training):
        colours = self._colours(training.patches)
        self.centres = [colours[training.labels == k].mean(axis=0) for k in range(len(training.classes))]
        self.details_ = {"validation": training.validation and len(training.validation[0])}

    def predict_proba(self, patches):
        SEEN.append(patches.table)
        nearness = 1 / (1 + np.linalg.norm(self._colours(patches)[:, None] - self.centres, axis=2))
        return nearness / nearness.sum(axis=1, keepdims=True)

    def _colours(self, patches):
        return np.array([patches.pixels(index).mean(axis=(0, 1)) for index in range(len(patches))])


class Gradient:
    """Trains the backbone itself."""

    def fit(self, training):
        import torch

        torch.manual_seed(training.seed)
        (self.network,) = training.networks()
        self.model = torch.nn.Sequential(self.network, torch.nn.LazyLinear(len(training.classes)))
        images = self._batch(training.patches)
        self.model(images)
        optimiser = torch.optim.Adam(self.model.parameters(), 0.05)
        for _ in range(20):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(self.model(images), torch.tensor(training.labels)).backward()
            optimiser.step()

    def predict_proba(self, patches):
        return self.model(self._batch(patches)).softmax(dim=1).detach().numpy()

    def _batch(self, patches):
        import torch

        return torch.tensor(np.stack([self.network.resize(patches.pixels(i)) for i in range(len(patches))]))


def forest(trees: int = 10):
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(trees)


def ridge():
    from sklearn.linear_model import RidgeClassifier

    return RidgeClassifier()


def select(k: int = 2):
    from sklearn.feature_selection import SelectKBest

    return SelectKBest(k=k)


def search():
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    def watch(model, X, y):
        SEEN.append(len(X))
        return model.score(X, y)

    return GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, scoring=watch)


@cache
def hoarder():
    """The same estimator every time, which keeps the trees that it has."""
    return forest().set_params(warm_start=True)


class Curious:
    """A head that asks for everything."""

    def fit(self, X, y, inner_folds, sites, groups, class_names, columns):
        SEEN.append({name: value for name, value in locals().items() if name != "self"})

    def predict(self, X):
        return np.zeros(len(X), int)


class Rim:
    """Calls the patches at a slide's left edge epithelium."""

    def correct(self, predictions):
        edge = (predictions.table["x"] == 0).to_numpy()
        predicted = np.where(edge, "epithelium", predictions.predicted)
        return replace(predictions, predicted=predicted, reasons=np.where(edge, "on the edge", ""))


class Sharpen:
    def fit(self, predictions, labels):
        SEEN.append((predictions, labels))

    def correct(self, predictions):
        squared = predictions.probabilities**2
        return replace(predictions, probabilities=squared / squared.sum(axis=1, keepdims=True))


class Bag:
    """Fitted on slide labels alone."""

    def fit(self, slides, labels):
        from sklearn.linear_model import LogisticRegression

        SEEN.append({slide.table["slide"][0] for slide in slides})
        self.model = LogisticRegression().fit([slide.features.max(axis=0) for slide in slides], labels)

    def aggregate(self, slide, classes):
        return self.model.predict_proba([slide.features.max(axis=0)])[0]


class Worst:
    def aggregate(self, slide, classes):
        SEEN.append(len(slide.table))
        chance = slide.probabilities[:, -1].max()
        return {classes[1]: chance, classes[0]: 1 - chance}


def read_listing(data: Path, name: str = "listing.txt"):
    return pd.DataFrame(
        [line.split() for line in (data / name).read_text().splitlines()], columns=["path", "label"]
    )


@histozoo.hookimpl
def histozoo_backbones():
    return [
        histozoo.Backbone("mean-colour", function=mean_colour),
        histozoo.Backbone("tiny", network=tiny_network, size_px=8, mean=(0.5,), std=(0.25,)),
    ]


@histozoo.hookimpl
def histozoo_transforms():
    return [histozoo.Transform("invert", invert), histozoo.Transform("mirror", mirror)]


@histozoo.hookimpl
def histozoo_strategies():
    return [
        histozoo.Strategy("centroids", Centroids, needs=["pixels"]),
        histozoo.Strategy("gradient", Gradient, needs=["pixels", "network"]),
    ]


@histozoo.hookimpl
def histozoo_heads():
    makers = {"forest": forest, "ridge": ridge, "select": select, "curious": Curious}
    makers |= {"search": search, "hoarder": hoarder}
    return [histozoo.Head(name, make) for name, make in makers.items()]


@histozoo.hookimpl
def histozoo_correctors():
    return [
        histozoo.Corrector("rim", Rim, needs=["slide", "x"], adds=["epithelium"]),
        histozoo.Corrector("sharpen", Sharpen),
    ]


@histozoo.hookimpl
def histozoo_aggregators():
    return [histozoo.Aggregator("bag", Bag, needs=["features"]), histozoo.Aggregator("worst", Worst)]


@histozoo.hookimpl
def histozoo_suites():
    recipes = [histozoo.Recipe("mean-colour", head="forest")]
    return [
        histozoo.Suite("listed", read=read_listing, recipes=recipes, metric="auc"),
        histozoo.Suite("lined", untrained=["epithelium"]),
    ]

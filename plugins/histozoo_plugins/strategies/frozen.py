"""The backbone stays as it is, and only the head learns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import histozoo


class Frozen:
    """The head trains on every view. It predicts from the first, or with `test_views` from their mean."""

    def __init__(self, test_views: bool = False) -> None:
        self.test_views = test_views

    def fit(self, training: histozoo.Training) -> None:
        views = [training.patches.features(view) for view in range(training.patches.n_views)]
        features = np.concatenate(views) if views[1:] else views[0]
        del views  # a second copy of the features, while the head makes its own
        self.head = training.fit_head(features)

    def predict_proba(self, patches: histozoo.Patches) -> NDArray[Any]:
        views = range(patches.n_views if self.test_views else 1)
        return np.mean([self.head.predict_proba(patches.features(view)) for view in views], axis=0)

    def predict(self, patches: histozoo.Patches) -> NDArray[Any] | None:
        if (self.test_views and patches.n_views > 1) or self.head.takes_likeliest:
            return None
        return self.head.predict(patches.features())


@histozoo.hookimpl
def histozoo_strategies() -> list[histozoo.Strategy]:
    summary = "A head on the features of an unchanged backbone"
    return [
        histozoo.Strategy("frozen", Frozen, head="logistic", default=True, concurrent=True, summary=summary)
    ]

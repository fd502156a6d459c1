"""Any scikit-learn classifier, with any transformers before it, as a head."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from histozoo.api.contracts import Array, InnerFolds, offer
from histozoo.api.errors import InputError
from histozoo.api.records import Head
from histozoo.data.order import ask_for_order
from histozoo.harness.resolve import Use


class HeadChain:
    def __init__(self, heads: Sequence[Use[Head]], classes: tuple[str, ...], seed: int) -> None:
        if not heads:
            raise InputError("A strategy called fit_head without naming a `head` in its record.")
        self.steps = [_fresh(use, seed) for use in heads]
        self.classes = classes

    def fit(
        self,
        features: Array,
        labels: Array,
        inner_folds: InnerFolds,
        columns: list[slice],
        backbones: Sequence[str],
        ranks: Mapping[str, float] | None,
        **per_patch: Array | None,
    ) -> HeadChain:
        """`features` may stack several views. Labels, folds and the like are repeated to match."""
        n_views, rest = divmod(len(features), len(labels))
        if rest:
            raise InputError(f"fit_head got {len(features)} rows for {len(labels)} patches.")
        starts = len(labels) * np.arange(n_views)[:, None]
        extras: dict[str, Any] = {
            name: None if values is None else np.tile(values, n_views) for name, values in per_patch.items()
        }
        extras["inner_folds"] = [
            ((starts + fit).ravel(), (starts + check).ravel()) for fit, check in inner_folds
        ]
        # Some libraries insist on classes 0..k-1, so the head sees only those that it can learn.
        self.present, codes = np.unique(np.tile(labels, n_views), return_inverse=True)
        extras["class_names"] = tuple(self.classes[at] for at in self.present)
        extras["all_class_names"] = self.classes
        extras["ranks"] = np.array([ranks[name] for name in extras["class_names"]] if ranks else [0, 1])
        for step in self.steps:
            wanted = offer(step.fit, columns=columns, backbones=backbones, **extras)
            # A scikit-learn search left to itself would deal its own folds, and part patients.
            cv = _parameters(step).get("cv", "none")
            if (cv is None or isinstance(cv, int)) and inner_folds:
                step.set_params(cv=extras["inner_folds"])
            elif "Group" in type(cv).__name__:
                wanted["groups"] = extras["groups"]
            step.fit(features, codes, **wanted)
            if step is not self.steps[-1]:
                features = step.transform(features)
                columns, backbones = [slice(0, features.shape[1])], ["+".join(backbones)]
        return self

    @property
    def details_(self) -> dict[str, Any]:
        return {key: value for step in self.steps for key, value in getattr(step, "details_", {}).items()}

    @property
    def takes_likeliest(self) -> bool:
        return getattr(self.steps[-1], "takes_likeliest", not hasattr(self.steps[-1], "predict"))

    def predict(self, features: Array) -> Array:
        if self.takes_likeliest:
            return self.predict_proba(features).argmax(axis=1)
        return self.present[np.asarray(self.steps[-1].predict(self._transform(features)), int)]

    def predict_proba(self, features: Array) -> Array:
        from scipy.special import softmax

        last, features = self.steps[-1], self._transform(features)
        if hasattr(last, "predict_proba"):
            known = last.predict_proba(features)
        elif hasattr(last, "decision_function"):
            margins = np.asarray(last.decision_function(features), float)
            known = softmax(np.c_[0 * margins, margins] if margins.ndim == 1 else margins, axis=1)
        else:
            known = np.eye(len(self.present))[np.asarray(last.predict(features), int)]
        probabilities = np.zeros((len(features), len(self.classes)))
        probabilities[:, self.present] = known
        return probabilities

    def _transform(self, features: Array) -> Array:
        for step in self.steps[:-1]:
            features = step.transform(features)
        return features


def check_chain(
    steps: Sequence[tuple[str, Any]], classes: tuple[str, ...], ranks: Mapping[str, float] | None
) -> None:
    """Names and estimators, or None for one that could not be built."""
    for at, (name, step) in enumerate(steps, start=1):
        if step is None:
            continue
        if at == len(steps):
            _check_classifier(name, step)
        elif not (hasattr(step, "fit") and hasattr(step, "transform")):
            raise InputError(f"{name} selects no features, so it cannot go in front of another head.")
        if offer(step.fit, ranks=None) and not ranks and len(classes) > 2:
            raise InputError(f"{name} needs ordered classes. {ask_for_order(classes)}")
        if hasattr(step, "check_classes"):
            step.check_classes(classes)


def _check_classifier(name: str, step: Any) -> None:
    from sklearn.base import RegressorMixin

    predicts = hasattr(step, "predict") or hasattr(step, "predict_proba")
    if hasattr(step, "transform") and not predicts:
        raise InputError(f"{name} only prepares features. Put a head after it, as in {name}+logistic.")
    if isinstance(step, RegressorMixin) or not (predicts and hasattr(step, "fit")):
        raise InputError(f"{name} is no classifier. A head has `fit`, and `predict` or `predict_proba`.")


def _fresh(use: Use[Head], seed: int) -> Any:
    step = use.make()
    if parameters := _parameters(step):
        step = copy.deepcopy(step)  # a factory may hand out one estimator, which would remember other folds
        unset = (key for key, value in parameters.items() if value is None)
        step.set_params(**{key: seed for key in unset if key.endswith("random_state")})
    return step


def _parameters(step: Any) -> dict[str, Any]:
    return step.get_params() if hasattr(step, "get_params") else {}

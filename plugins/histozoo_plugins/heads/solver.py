"""L2-regularised linear models by preconditioned L-BFGS, for several folds at once.

scikit-learn's solvers take each fold and each C from cold, and its linear SVM runs on one core.
Here the inner folds share every matrix product, each C starts from the last, and the features'
covariance serves as the first guess of the Hessian. The objectives are scikit-learn's.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from sklearn.utils.extmath import randomized_svd

from histozoo_plugins.heads.base import Array

Loss = Callable[[Array, Array], tuple[Array, Array, Array]]
"""(scores, one-hot truth), both (..., classes, samples), to the loss, its slope and its curvature."""

_RANK = 128
_SKETCH_ROWS = 2048
_MEMORY = 8
_MAX_STEPS = 1000


def cross_entropy(scores: Array, truth: Array) -> tuple[Array, Array, Array]:
    shifted = scores - scores.max(axis=-2, keepdims=True)
    chances = np.exp(np.maximum(shifted, -30))  # denormal numbers would slow the products tenfold
    total = chances.sum(axis=-2, keepdims=True)
    chances /= total
    return np.log(total[..., 0, :]) - (shifted * truth).sum(axis=-2), chances - truth, chances * (1 - chances)


def squared_hinge(scores: Array, truth: Array) -> tuple[Array, Array, Array]:
    signs = 2 * truth - 1
    short = np.maximum(1 - signs * scores, 0)
    return (short * short).sum(axis=-2), -2 * signs * short, 2 * np.sign(short)


def leading_axes(X: Array) -> tuple[Array, Array]:
    """Of centred features, from a sketch: the directions that vary most, and their variances."""
    sketch = X[:: -(-len(X) // _SKETCH_ROWS)]
    rank = min(_RANK, *sketch.shape)
    _, singular, axes = randomized_svd(
        sketch, rank, n_iter=1, power_iteration_normalizer="LU", random_state=0
    )
    return axes, singular**2 / np.float32(len(sketch))


class Solver:
    """Minimises sum(weight * loss) + |coefficients|^2 / (2 C). The intercept is not penalised."""

    def __init__(self, X: Array, loss: Loss) -> None:
        self.X, self.loss = X, loss
        self.axes, self.variances = leading_axes(X)

    def zeros(self, n_fits: int, n_classes: int) -> Array:
        """(fits, classes, width + 1), the intercept last."""
        return np.zeros((n_fits, n_classes, self.X.shape[1] + 1), np.float32)

    def scores(self, model: Array) -> Array:
        """(fits, classes, samples)"""
        flat = model.reshape(-1, model.shape[-1])
        return (flat[:, :-1] @ self.X.T + flat[:, -1:]).reshape(*model.shape[:2], -1)

    def solve(
        self, model: Array, truth: Array, weights: Array, C: float, tolerance: float
    ) -> tuple[Array, Array]:
        """The model and its scores, starting from `model`.

        `truth` is one-hot, (classes, samples) or that for each fit. `weights` is (fits, samples).
        """
        truth, weights, penalty = truth.astype(np.float32), weights.astype(np.float32), np.float32(1 / C)

        def evaluate(model: Array, scores: Array) -> tuple[Array, Array, Array]:
            losses, slopes, curvatures = self.loss(scores, truth)
            size = _dot(model[..., :-1], model[..., :-1]).ravel()
            value = (losses * weights).sum(axis=1, dtype=float) + penalty / 2 * size
            each = weights[:, None]
            return value, slopes * each, (curvatures * each).sum(axis=2, keepdims=True)

        scores = self.scores(model)
        value, slopes, curvature = evaluate(model, scores)
        gradient = self._gradient(model, slopes, penalty)
        history: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
        for _ in range(_MAX_STEPS):
            direction = -self._inverse_hessian(gradient, history, curvature, penalty)
            gain = -_dot(gradient, direction).ravel()
            moving = gain > tolerance * value
            if not moving.any():
                break
            shift, length = self.scores(direction), np.ones((len(model), 1, 1), np.float32)
            for _ in range(20):  # scores are linear in the step, so backtracking needs no matrix product
                step, tried = length * direction, scores + length * shift
                new_value, slopes, curvature = evaluate(model + step, tried)
                too_long = new_value > value * (1 + 1e-6) - 1e-4 * length.ravel() * gain
                if not too_long.any():
                    break
                length[too_long] *= 0.3
            model, scores, value = model + step, tried, new_value
            change = -gradient + (gradient := self._gradient(model, slopes, penalty))
            product = _dot(step, change)
            history.append((step, change, np.where(product > 1e-20, 1 / product.clip(1e-20), 0)))
        return model, scores

    def _gradient(self, model: Array, slopes: Array, penalty: np.float32) -> Array:
        data = (slopes.reshape(-1, len(self.X)) @ self.X).reshape(*model.shape[:2], -1)
        return np.concatenate([data + penalty * model[..., :-1], slopes.sum(axis=2, keepdims=True)], axis=2)

    def _inverse_hessian(
        self, vector: Array, history: deque[tuple[Array, Array, Array]], curvature: Array, penalty: np.float32
    ) -> Array:
        """The two-loop recursion: Nocedal and Wright, Numerical Optimization, algorithm 7.4."""
        vector, shares = vector.copy(), []
        for step, change, inverse in reversed(history):
            shares.append(inverse * _dot(step, vector))
            vector -= shares[-1] * change
        vector = self._precondition(vector, curvature, penalty)
        if history:
            step, change, _ = history[-1]
            along, norm = _dot(step, change), _dot(change, self._precondition(change, curvature, penalty))
            vector *= np.where(along > 1e-20, along / norm.clip(1e-20), 1)
        for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
            vector += (share - inverse * _dot(change, vector)) * step
        return vector

    def _precondition(self, vector: Array, curvature: Array, penalty: np.float32) -> Array:
        """Divides by curvature * covariance + penalty. Past the leading axes, variance counts as flat."""
        curvature = curvature.mean(axis=1, keepdims=True) + np.float32(1e-3)
        leading, rest = (
            1 / (curvature * variance + penalty) for variance in (self.variances, self.variances[-1])
        )
        flat = vector[..., :-1].reshape(-1, self.X.shape[1])
        along = (flat @ self.axes.T).reshape(*vector.shape[:2], -1) * (leading - rest)
        extra = (along.reshape(len(flat), -1) @ self.axes).reshape(*vector.shape[:2], -1)
        return np.concatenate([rest * vector[..., :-1] + extra, vector[..., -1:] / curvature], axis=2)


def _dot(first: Array, second: Array) -> Array:
    """One product a fit, shaped to broadcast."""
    return np.einsum("fkd,fkd->f", first, second)[:, None, None]

"""The features to which some L1-penalised SVM, one class against the rest, gives a weight."""

from collections.abc import Iterator

import numpy as np

import histozoo
from histozoo_plugins.heads.base import Array, Inner, Scaled, lowest
from histozoo_plugins.selectors.admm import L1Solver, State

_GRID = (0.1, 0.03, 0.01, 0.003, 0.001)
_DEFAULT_PENALTY = 0.01
# Tolerance and effort. Small problems are solved to the last digits, and large ones to about a thousandth.
_TUNING, _FINAL = (3e-3, 4e9), (1e-5, 2e10)


class L1Select(Scaled):
    balanced = True  # in judging a penalty; the objective itself weighs every patch alike

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = penalty

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        centre = X.mean(axis=0)  # clipping has moved it a little
        X -= centre
        targets = np.arange(len(self.classes_))[len(self.classes_) == 2 :]
        signs = np.where(labels == targets[:, None], 1, -1).astype(np.float32)
        solver = L1Solver(X)
        penalty, start = self.penalty or _DEFAULT_PENALTY, solver.zeros(len(signs))
        if inner and not self.penalty:
            penalty, start = lowest(self._trials(solver, signs, inner))
        state = solver.solve(start, signs, np.ones_like(signs), penalty, *_FINAL)
        self.coef_, self.intercept_ = state.sparse, state.intercepts[:, 0] - state.sparse @ centre
        self.kept_ = np.flatnonzero(self.coef_.any(axis=0))
        if not len(self.kept_) and self.penalty:
            raise histozoo.InputError(f"l1-select keeps no feature at penalty={penalty}. Lower it.")
        if not len(self.kept_):  # no feature tells more than another
            self.kept_ = np.arange(X.shape[1])
        self.details_ = {"penalty": penalty, "kept": len(self.kept_), "of": X.shape[1]}

    def transform(self, X: Array) -> Array:
        return X[:, self.kept_]

    def _trials(
        self, solver: L1Solver, signs: Array, inner: Inner
    ) -> Iterator[tuple[float, tuple[float, State]]]:
        """The folds are solved together: a row that a fold holds out has no weight in it."""
        n_folds, n_rows = len(inner.folds), signs.shape[1]
        weights = np.zeros((n_folds, *signs.shape), np.float32)
        for at, (fit, _) in enumerate(inner.folds):
            weights[at][:, fit] = n_rows / len(fit)
        weights, signs = weights.reshape(-1, n_rows), np.tile(signs, (n_folds, 1))
        state = solver.zeros(len(signs))
        for penalty in _GRID:
            state = solver.solve(state, signs, weights, penalty, *_TUNING)
            margins = (state.sparse @ solver.X.T + state.intercepts).reshape(n_folds, -1, n_rows)
            held_out = inner.held_out(margins)
            held_out = np.c_[-held_out, held_out] if held_out.shape[1] == 1 else held_out
            mean = State(*(each.reshape(n_folds, -1, each.shape[1]).mean(0) for each in vars(state).values()))
            yield inner.calibrate(held_out)[1], (penalty, mean)

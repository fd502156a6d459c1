"""Linear SVMs with the plain hinge and an L1 penalty, by ADMM: Ye, Chen and Xie, AISTATS 2011.

scikit-learn has no solver for this pair, and a linear programme is out of reach past a few hundred
features. Here one matrix inverse serves every class, fold and penalty.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from histozoo_plugins.heads.base import Array

_STIFFNESS, _RELAXATION = 0.5, 1.7  # any would converge; these were quickest on network features
_CHECK_EVERY = 10
_LEAST_STEPS, _MOST_STEPS = 100, 20_000
_UPDATE_COST = 200  # of one number of the state in a step, beside reading one of X


@dataclass
class State:
    """A row a problem. The pulls are the multipliers of the two equalities."""

    margins: Array
    margin_pull: Array
    sparse: Array
    sparse_pull: Array
    intercepts: Array


class L1Solver:
    """Minimises mean(weight * hinge) + penalty * |coefficients|, for centred features."""

    def __init__(self, X: Array) -> None:
        self.X, self.coupling = X, np.float32(len(X))
        gram = X @ X.T if len(X) < X.shape[1] else X.T @ X
        gram[np.diag_indices_from(gram)] += self.coupling
        factor, _ = lapack.spotrf(gram.T, overwrite_a=True)
        upper, _ = lapack.spotri(factor, overwrite_c=True)
        self.inverse = upper + np.triu(upper, 1).T

    def zeros(self, n_problems: int) -> State:
        n, width = self.X.shape
        return State(*(np.zeros((n_problems, size), np.float32) for size in (n, n, width, width, 1)))

    def solve(
        self, start: State, signs: Array, weights: Array, penalty: float, tolerance: float, effort: float
    ) -> State:
        """`signs` and `weights` are (problems, samples).

        It stops when both equalities hold to `tolerance`, or when its steps have cost `effort`.
        """
        margins, margin_pull, sparse, sparse_pull, intercepts = vars(start).values()
        reach, threshold = weights / _STIFFNESS, penalty / _STIFFNESS
        cost = self.X.size + _UPDATE_COST * (margins.size + sparse.size)
        for step in range(1, int(np.clip(effort / cost, _LEAST_STEPS, _MOST_STEPS)) + 1):
            aim = margins - margin_pull
            intercepts = aim.mean(axis=1, keepdims=True)
            coefficients, scores = self._ridge(aim - intercepts, sparse - sparse_pull)
            off, apart = scores + intercepts - margins, coefficients - sparse
            wanted = margins + _RELAXATION * off + margin_pull
            loose = sparse + _RELAXATION * apart + sparse_pull
            margin_pull = -signs * np.clip(1 - signs * wanted, 0, reach)
            sparse_pull = np.clip(loose, -threshold, threshold)
            margins, sparse = wanted - margin_pull, loose - sparse_pull
            if step % _CHECK_EVERY == 0:
                unmet = np.square(off).mean(axis=1) + np.square(apart).sum(axis=1)
                if unmet.max() < tolerance**2:
                    break
        return State(margins, margin_pull, sparse, sparse_pull, intercepts)

    def _ridge(self, aim: Array, centre: Array) -> tuple[Array, Array]:
        """The coefficients near `centre` whose scores are near `aim`, and those scores."""
        if len(self.inverse) == self.X.shape[1]:
            coefficients = (aim @ self.X + self.coupling * centre) @ self.inverse
            return coefficients, coefficients @ self.X.T
        dual = (aim - centre @ self.X.T) @ self.inverse  # with fewer rows than features
        return centre + dual @ self.X, aim - self.coupling * dual

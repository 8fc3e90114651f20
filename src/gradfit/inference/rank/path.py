"""The optimum of a quantile regression under a growing linear term, from the rows near it.

No row can meet the fit until the coefficients have moved by its residual over its length. So the
pivots read only the nearest rows, and those are chosen again once the fit has moved that far.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gradfit.errors import GradfitError
from gradfit.inference.rank.kernels import pivots
from gradfit.inference.rank.kernels.pivots import COUNT, LENGTH, RESIDUAL, SIDE, TARGET, WEIGHT
from gradfit.runtime.arrays import Floats, Indices

# The pivots first read this many times √(np) rows, and never fewer than this many for each column.
NEAR, NEAR_EACH = 2.0, 4
# They read all the rows of a design with up to this many values, where choosing would cost more.
FEW_VALUES = 4000
# The pivots between two choices of rows should cost between these multiples of a pass over all.
LEAST_WORK, MOST_WORK = 4, 32
# In typical residuals, this is the size of the jitter, and the second is a residual that is a tie.
JITTER, TIED = 1e-9, 1e-7
# One call makes this many pivots at most, so that Ctrl-C is soon heard.
PIVOTS_AT_ONCE = 2000
# A path is given up after this many pivots for each row and column, which only a cycle could need.
PIVOTS_EACH = 50


class Path(NamedTuple):
    """The vertices that are optimal in turn, as the linear term s × `direction @ coef` grows."""

    values: Floats  # These are `direction @ coef`.
    ends: Floats  # Each vertex is optimal up to this s.
    on_fit: Floats  # Each passes through this many observations, or a sample if they are many.
    is_unbounded: bool  # If this is true, there is no optimum beyond the last end.


@dataclass
class Vertex:
    """A basis of rows whose columns are orthonormal, with the side that each other row is on."""

    X: Floats
    y: Floats  # This has jitter, so that no pivot has a step of zero and none can cycle.
    state: Floats
    quantile: float
    basic: Indices
    scale: float  # This is the size of a typical residual.

    @classmethod
    def optimal(
        cls,
        X: Floats,
        residuals: Floats,
        weights: Floats,
        frequencies: Floats | None,
        quantile: float,
        scale: float,
    ) -> Self:
        """Find an optimal vertex near a fit, whose residuals take the place of the target.

        The fit is optimal under the linear term that cancels its score. That term is taken to zero.
        """
        y = residuals + JITTER * scale * np.random.default_rng(0).uniform(-1, 1, len(X))
        state = np.empty((COUNT + 1, len(X)))
        state[COUNT] = 1 if frequencies is None else frequencies
        state[SIDE], state[WEIGHT], state[TARGET] = np.where(y > 0, 1, -1), weights, residuals
        state[LENGTH] = np.maximum(np.linalg.norm(X, axis=1), 1e-100)
        vertex = cls(X, y, state, quantile, np.full(X.shape[1], -1), scale)
        if size := float(np.linalg.norm(score := vertex._score())):
            vertex._follow(score / size, -size, 0.0)
        return vertex

    def path(self, direction: Floats, goal: float) -> Path:
        """Follow a copy of this vertex from an s of zero to `goal`. `direction` has length 1."""
        copy = replace(self, state=self.state.copy(), basic=self.basic.copy())
        return copy._follow(direction, 0.0, goal)

    def _score(self) -> Floats:
        sides = self.state[SIDE]
        return (self.state[WEIGHT] * (sides / 2 + (self.quantile - 0.5) * sides**2)) @ self.X

    def _follow(self, direction: Floats, s: float, goal: float) -> Path:
        (n, width), parts, made = self.X.shape, list[Floats](), 0
        count = max(int(NEAR * math.sqrt(n * width)), NEAR_EACH * width)
        count = n if n * width <= FEW_VALUES else count
        while made < PIVOTS_EACH * (n + width):
            status, record = self._pivot(count, direction, s, goal)
            is_unbounded = status == pivots.UNBLOCKED and count >= n
            if status == pivots.REACHED or is_unbounded:
                values, ends, on_fit = np.concatenate([*parts, record]).T
                return Path(values, ends, on_fit, is_unbounded)
            parts.append(record[:-1])  # The next pivots start from the last vertex.
            s, work, made = record[-1, 1], (len(record) - 1) * count, made + len(record)
            if work < LEAST_WORK * n:
                count = min(2 * count, n)
            elif work > MOST_WORK * n:
                count = max(count * 2 // 3, NEAR_EACH * width)
        raise GradfitError("The rank-score test could not be inverted here. Use se='bootstrap'.")

    def _pivot(self, count: int, direction: Floats, s: float, goal: float) -> tuple[int, Floats]:
        """Pivot on the `count` nearest rows, from an inverse and a score that are formed afresh."""
        X, state, is_row = self.X, self.state, self.basic >= 0
        inverse = np.linalg.inv(np.where(is_row[:, None], X[self.basic], np.eye(len(is_row))))
        state[RESIDUAL] = self.y - X @ (inverse @ (self.y[self.basic] * is_row))
        near, radius = np.arange(len(X)), math.inf
        if count < len(X):
            distances = np.abs(state[RESIDUAL]) / state[LENGTH]
            distances[self.basic[is_row]] = -1
            radius = float(np.partition(distances, count)[count])
            near = np.flatnonzero(distances <= radius)
        basic, some = np.where(is_row, near.searchsorted(self.basic), -1), state.take(near, axis=1)
        score, record = self._score() + s * direction, np.empty((PIVOTS_AT_ONCE, 3))
        problem = X[near], some, basic, inverse.T.copy(), self.quantile, score, direction
        status, vertices = pivots.follow(*problem, goal - s, radius, TIED * self.scale, record)
        state[SIDE, near], self.basic = some[SIDE], np.where(basic >= 0, near[basic], -1)
        return status, record[:vertices] + np.array([0.0, s, 0.0])

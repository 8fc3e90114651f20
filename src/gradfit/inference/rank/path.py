"""The optimum of a quantile regression under a growing linear term."""

import math
from typing import NamedTuple, Self

import numpy as np

from gradfit.errors import GradfitError
from gradfit.inference.rank.kernels import pivots
from gradfit.inference.rank.kernels.pivots import COUNT, LENGTH, RESIDUAL, SIDE, TARGET, WEIGHT
from gradfit.runtime.arrays import Floats, Indices

# The pivots first read this many times √(np) rows, and never fewer than this many for each column.
NEAR, NEAR_EACH = 2.0, 4
# In typical residuals, this is the size of the jitter, and the second is a residual that is a tie.
JITTER, TIED = 1e-9, 1e-7
# One call makes this many pivots at most, so that rounding cannot build up and Ctrl-C is heard.
PIVOTS_AT_ONCE = 1000
# A path is given up after this many pivots for each row and column, which only a cycle could need.
PIVOTS_EACH = 50


class Path(NamedTuple):
    """The vertices that are optimal in turn, as the linear term s × `direction @ coef` grows."""

    record: Floats  # Each vertex has a row, whose columns `pivots` names.
    is_unbounded: bool  # If this is true, there is no optimum beyond the last vertex.


class Basis(NamedTuple):
    """The arrays that pivots change, as `pivots.follow` describes them."""

    state: Floats
    basic: Indices
    edges: Floats
    score: Floats


class Vertex(NamedTuple):
    """A basis of rows whose columns are orthonormal, with the side that each other row is on."""

    columns: Floats
    y: Floats  # This has jitter, so that no pivot has a step of zero and none can cycle.
    quantile: float
    scale: float  # This is the size of a typical residual.
    basis: Basis

    @classmethod
    def optimal(
        cls,
        columns: Floats,
        residuals: Floats,
        weights: Floats,
        frequencies: Floats | None,
        quantile: float,
        scale: float,
    ) -> Self:
        """Find an optimal vertex near a fit, whose residuals take the place of the target.

        The fit is optimal under the linear term that cancels its score. That term is taken to zero.
        """
        width, n = columns.shape
        y = residuals + JITTER * scale * np.random.default_rng(0).uniform(-1, 1, n)
        state = np.empty((TARGET + 1, n))
        state[COUNT] = 1 if frequencies is None else frequencies
        state[RESIDUAL], state[SIDE] = y, np.where(y > 0, 1, -1)
        state[WEIGHT], state[TARGET] = weights, residuals
        state[LENGTH] = np.sqrt(np.einsum("ij,ij->j", columns, columns) + 1e-200)
        score = columns @ (weights * (quantile - (y <= 0)))
        basis = Basis(state, np.full(width, -1), np.eye(width), score)
        vertex = cls(columns, y, quantile, scale, basis)
        if size := math.sqrt(score @ score):
            vertex._follow(basis, score / size, -size, 0.0)
            vertex._refresh(basis)
        return vertex

    def path(self, direction: Floats, goal: float) -> Path:
        """Follow a copy of this vertex from an s of zero to `goal`. `direction` has length 1."""
        state, basic, edges, score = self.basis
        copy = Basis(state.copy(), basic.copy(), edges.copy(), score.copy())
        return self._follow(copy, direction, 0.0, goal)

    def _follow(self, basis: Basis, direction: Floats, s: float, goal: float) -> Path:
        (width, n), parts, tied = self.columns.shape, list[Floats](), TIED * self.scale
        counts = max(int(NEAR * math.sqrt(n * width)), NEAR_EACH * width), NEAR_EACH * width
        while len(parts) * PIVOTS_AT_ONCE < PIVOTS_EACH * (n + width):
            record = np.empty((PIVOTS_AT_ONCE, pivots.ON_FIT + 1))
            status, vertices = pivots.follow(
                self.columns, *basis, self.quantile, direction, (s, goal), counts, tied, record
            )
            if status != pivots.PAUSED:
                return Path(np.concatenate([*parts, record[:vertices]]), status == pivots.UNBLOCKED)
            parts.append(record[:-1])  # The next pivots start from the last vertex.
            s = record.item(-1, pivots.END)
            self._refresh(basis)
        raise GradfitError("The rank-score test could not be inverted here. Use se='bootstrap'.")

    def _refresh(self, basis: Basis) -> None:
        """Form the edges, the residuals and the score afresh, from the basic rows and the sides."""
        (state, basic, edges, score), columns = basis, self.columns
        is_row, sides = basic >= 0, state[SIDE]
        edges[:] = np.linalg.inv(np.where(is_row, columns[:, basic], np.eye(len(basic))))
        state[RESIDUAL] = self.y - (self.y[basic] * is_row) @ edges @ columns
        score[:] = columns @ (state[WEIGHT] * (sides / 2 + (self.quantile - 0.5) * sides**2))

"""The minimum of a penalised quadratic whose curvature is sparse, to a chosen accuracy."""

import numpy as np
lazy from scipy.sparse import csc_array

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.kernels.coordinates import (
    MEMORY,
    Curvature,
    Objective,
    descend,
    summarise,
)

# This many entries are read between two looks at Python's signals.
STRETCH = 100_000_000
# A sweep this short, relative to the coefficients, is rounding error.
ROUNDING = 2e-15


class Coordinates:
    """The curvature is M'M for a CSC matrix M, or M itself if `is_gram`.

    An intercept, in the first column, is eliminated. That centres the others and keeps their zeros.
    """

    def __init__(self, matrix: csc_array, is_gram: bool, intercept: bool) -> None:
        height, size = matrix.shape
        self._height, self._intercept, self.stalled = height, intercept, False
        # Until the damping is known, the last two fields hold the columns' sums and squares.
        self._curvature = curvature = Curvature(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32, copy=False).view(np.uint32),
            matrix.data,
            is_gram,
            np.empty(size),
            np.empty(size),
        )
        first, centring, diagonal = np.zeros(height), curvature.centring, curvature.diagonal
        count = matrix.indptr[int(intercept)]
        first[matrix.indices[:count]] = matrix.data[:count]
        if is_gram:
            centring[:], diagonal[:] = first, matrix.diagonal()
        else:
            summarise(curvature, first)

    def minimum(
        self,
        neg_gradient: Floats,
        penalty: Penalty,
        origin: Floats,
        stop: tuple[float, float],
        sweeps: int,
        damping: Floats,
        hint: Floats | None = None,
    ) -> Floats:
        """Sweep from `origin`, where the quadratic has this negative gradient.

        `stop` has the length of a sweep that ends the descent: in absolute terms, with each step
        multiplied by the root of its curvature, and as a share of the first sweep. If `sweeps` are
        too few for that, `stalled` is set. `damping` adds to the curvature's diagonal, and `hint`
        is a direction to try first.
        """
        ones, coef = int(self._intercept), origin.copy()
        sums, squares = self._curvature.centring, self._curvature.diagonal
        total = sums[0] + damping[0] if ones else np.inf
        means, centring = sums / total, sums / np.sqrt(total)
        diagonal = np.maximum(squares - centring**2, 1e-15 * (squares + damping))
        diagonal[:ones] = 0
        curvature = self._curvature._replace(centring=centring, diagonal=diagonal)
        objective = Objective(
            neg_gradient - means * neg_gradient[0] + damping * origin,
            penalty.absolute,
            penalty.squared + damping,
            penalty.positive,
        )
        direction = np.zeros(len(coef)) if hint is None else hint.copy()
        image, left = np.zeros(self._height + 1), -(-sweeps // MEMORY)
        enough, share = float(max(stop[0], ROUNDING * np.sqrt(diagonal @ coef**2))), stop[1]
        at_once = max(STRETCH // (MEMORY * (len(curvature.values) + len(image) + 8 * len(coef))), 1)
        self.stalled = True
        while left and self.stalled:
            limits = (rounds := min(left, at_once)), enough, float(share)
            done, enough = descend(curvature, objective, limits, direction, coef, image)
            left, share, self.stalled = left - rounds, 0.0, done == rounds
        coef[:ones] += neg_gradient[0] / total - means @ (coef - origin)
        return coef

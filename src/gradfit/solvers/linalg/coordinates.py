"""The minimum of a penalised quadratic whose curvature is sparse, to a chosen accuracy."""

from typing import Any

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.kernels.coordinates import MEMORY, Curvature, Goal, descend, summarise

# Entries that are read between two looks at Python's signals.
STRETCH = 100_000_000
# Beside the coefficients, a sweep that is rounding.
ROUNDING = 2e-15


class Coordinates:
    """The curvature is M'M for a CSC matrix M, or M itself if `is_gram`.

    An intercept, in the first column, is eliminated. That centres the others and keeps their zeros.
    """

    def __init__(self, matrix: Any, is_gram: bool, intercept: bool) -> None:
        height, size = matrix.shape
        self._height, self._intercept, self.stalled = height, intercept, False
        # Until a damper is known, it has the columns' plain sums and squares.
        self._curvature = curvature = Curvature(
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32, copy=False).view(np.uint32),
            matrix.data,
            is_gram,
            np.empty(size),
            np.empty(size),
        )
        first, lean, diagonal = np.zeros(height), curvature.lean, curvature.diagonal
        count = matrix.indptr[int(intercept)]
        first[matrix.indices[:count]] = matrix.data[:count]
        if is_gram:
            lean[:], diagonal[:] = first, matrix.diagonal()
        else:
            summarise(curvature, first)

    def minimum(
        self,
        pull: Floats,
        penalty: Penalty,
        origin: Floats,
        stop: tuple[float, float],
        sweeps: int,
        damper: Floats,
        hint: Floats | None = None,
    ) -> Floats:
        """From `origin`, which has `pull`, until a sweep is as short as either of `stop`.

        That has a length, with each step times the root of its curvature, and a share of the first.
        It has `stalled` if so many sweeps were too few. `damper` adds to the curvature's diagonal,
        and `hint` is a direction to try first.
        """
        ones, coef = int(self._intercept), origin.copy()
        sums, squares = self._curvature.lean, self._curvature.diagonal
        total = sums[0] + damper[0] if ones else np.inf
        means, lean = sums / total, sums / np.sqrt(total)
        diagonal = np.maximum(squares - lean**2, 1e-15 * (squares + damper))
        diagonal[:ones] = 0
        curvature = self._curvature._replace(lean=lean, diagonal=diagonal)
        goal = Goal(
            pull - means * pull[0] + damper * origin,
            penalty.absolute,
            penalty.squared + damper,
            penalty.positive,
        )
        direction = np.zeros(len(coef)) if hint is None else hint.copy()
        image, left = np.zeros(self._height + 1), -(-sweeps // MEMORY)
        enough, share = float(max(stop[0], ROUNDING * np.sqrt(diagonal @ coef**2))), stop[1]
        at_once = max(STRETCH // (MEMORY * (len(curvature.values) + len(image) + 8 * len(coef))), 1)
        self.stalled = True
        while left and self.stalled:
            limits = (rounds := min(left, at_once)), enough, float(share)
            done, enough = descend(curvature, goal, limits, direction, coef, image)
            left, share, self.stalled = left - rounds, 0.0, done == rounds
        coef[:ones] += pull[0] / total - means @ (coef - origin)
        return coef

"""Quantile regression on rows in memory, by a primal-dual interior-point method.

This is the Frisch-Newton method of Portnoy and Koenker (1997), started from any plane instead of
a feasible dual. It minimises the summed pinball loss less `pull @ coef`, the linear term into
which other rows have collapsed. A step costs n·p², so it is given only samples and the rows near
the optimum. Where the optimum is not unique, it ends in the middle of the optimal set.
"""

import math
from collections.abc import Callable

import numpy as np

from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import sum_blocks
from gradfit.solvers.linalg.basis import inverse_root
from gradfit.solvers.quantile.kernels import interior_point as steps
from gradfit.solvers.quantile.renewed_gram import RENEWED_COLUMNS, RenewedGram, gram_of

# Far above the 10 to 40 steps that are usual.
MAX_STEPS = 300
# Steps on a renewed matrix are given up after so many, or if they leave more than this mean pull.
RENEWED_STEPS, BALANCED = 80, 1e-10
# A step of less than this n·p² is over before a second thread could help.
SMALL_STEP = 20_000_000
# The barrier at the end, beside the typical size of y. Steps are quadratic by then.
FINAL_BARRIER = 1e-15
# Coefficients that shrink by this factor leave rounding that matters in the residuals.
WILD = 1e3
# Beside the most that any dual has, room that is not worth its row's products.
NO_ROOM = 1e-14


def typical_size(values: Floats) -> float:
    """The median size of the values that are not zero, or zero if there are none."""
    sizes = np.abs(values)
    middle = len(sizes) - 1 - np.count_nonzero(sizes) // 2
    sizes.partition(middle)
    return float(sizes[middle])


def _least_step(gram: Floats, pull: Floats) -> Floats:
    """The solution of `gram @ step = pull`, or what comes closest."""
    root = inverse_root(gram, floor=1e-9)
    if len(root) == len(gram):
        return root @ pull @ root
    # Skipping a column would leave it all the rounding of a flat direction, much magnified.
    return np.linalg.pinv(gram, rcond=1e-14, hermitian=True) @ pull


class InteriorPoint:
    """The method's state on one set of rows, whose columns should be roughly orthonormal.

    `scale` is the typical size of y. A start close to the optimum comes with `ratios`, which say
    how much further each row may have to move than is usual.
    """

    def __init__(
        self,
        rows: Subset,
        quantile: float,
        coef: Floats,
        scale: float,
        n_jobs: int | None,
        pull: Floats | None = None,
        ratios: Floats | None = None,
    ) -> None:
        self._rows, self._quantile, self._scale, self._n_jobs = rows, quantile, scale, n_jobs
        self._pull = np.zeros(len(coef)) if pull is None else pull
        self._columns, self._state, self.barrier, self._floor = steps.start(
            rows.table, coef, quantile, scale, np.empty(0) if ratios is None else ratios
        )
        self._per_unit = self._state[steps.FACTOR, : len(rows)].copy()
        self._highest = self.barrier if ratios is None and self.barrier > WILD * scale else 0.0
        self.coef, self.undecided, self.objective = coef.copy(), math.inf, math.inf
        self.imbalance = 1.0  # The share of the first duals' imbalance that is left.

    def duals(self, repair: bool) -> tuple[Floats, float]:
        """For each row a slope in [quantile − 1, quantile], and the size of their mean pull.

        The last steps can leave some pull in a direction that their normal matrix took for flat.
        To `repair` is to move the duals that have room until that is gone too.
        """
        rows, quantile, pull = self._rows, self._quantile, self._pull.copy()
        duals, mass = steps.duals(rows.table, self._state, quantile, pull)
        size = math.sqrt(pull @ pull) / mass
        if repair and size > 1e-14 * min(quantile, 1 - quantile):
            used, room = self._state[[steps.USED, steps.ROOM], : len(rows)]
            freedom = rows.weights * used * room
            freedom[freedom < NO_ROOM * freedom.max()] = 0
            step = _least_step(gram_of(rows.X, freedom, self._n_jobs).copy(), pull)
            moved = np.clip(duals - used * room * (rows.X @ step), quantile - 1, quantile)
            pull = self._pull + (rows.weights * moved) @ rows.X
            if (smaller := math.sqrt(pull @ pull) / mass) < size:
                return moved, smaller
        return duals, size

    @property
    def densities(self) -> Floats:
        """Each row's share of the curvature: a kernel estimate of its density at the plane."""
        return self._state[steps.CURVATURE, : len(self._rows)]

    def normal_matrix(self) -> Floats:
        """Also a kernel estimate of the curvature of the expected loss."""
        width = len(self.coef)
        return sum_blocks(
            lambda start, stop: steps.normal_matrix(self._columns, width, self._state, start, stop),
            len(self._rows),
            width,
            self._n_jobs,
        )

    def step(self, normal: Floats) -> None:
        self._advance(normal, 1, normal, 0.0, 0.0)

    def _advance(
        self, normal: Floats, count: int, damping: Floats, goal: float, floor: float
    ) -> None:
        self.barrier, self.undecided, self.objective, self.imbalance = steps.advance(
            self._columns,
            self._state,
            len(self._rows),
            self._quantile,
            normal,
            self._pull,
            self.coef,
            count,
            damping,
            (goal, floor, self.imbalance),
        )
        if self._highest:
            size = max(float(np.abs(self.coef).max()), self._scale)
            self._highest = max(self._highest, size)
            if self._highest > WILD * size:
                self._shed_rounding()
                self._highest = size

    def _shed_rounding(self) -> None:
        """Recompute the residuals, which carry the rounding of outliers' huge steps."""
        rows = self._rows
        above, below = self._state[steps.ABOVE, : len(rows)], self._state[steps.BELOW, : len(rows)]
        drift = rows.y - rows.X @ self.coef - (above - below)
        above += np.maximum(drift, 0)
        below -= np.minimum(drift, 0)

    def finish(self, damping: Floats | None = None) -> bool:
        """Step until the gap is rounding error. Returns False if there proves to be no minimum.

        `damping` is added to each normal matrix and fades with the barrier. It lets the steps run
        away, not stall, in a direction that has a pull and no rows.
        """
        goal = FINAL_BARRIER * self._scale * min(self._quantile, 1 - self._quantile)
        floor = -math.inf if damping is None else self._floor
        width = len(self.coef)
        damping = np.zeros((width, width)) if damping is None else damping / self.barrier
        # Small steps run without a break. Large ones share their normal matrix among threads.
        count = 1 if self._highest or len(self._rows) * width**2 > SMALL_STEP else MAX_STEPS

        def run(normal_matrix: Callable[[], Floats], most: int) -> bool:
            """Whether it came to an end."""
            for _ in range(most):
                self._advance(normal_matrix() + self.barrier * damping, count, damping, goal, floor)
                if not (self.barrier > goal and self.objective > floor):
                    return True
            return False

        if count == 1 and width >= RENEWED_COLUMNS:
            arrays = self._state.copy(), self.coef.copy()
            numbers = self.barrier, self.imbalance, self._highest
            renewed = RenewedGram(self._rows.X, self._n_jobs)
            roots = self._state[steps.ROOT, : len(self._rows)]
            ended = run(lambda: renewed.at((roots * self._per_unit) ** 2), RENEWED_STEPS)
            if self.objective <= floor or (ended and self.duals(repair=False)[1] < BALANCED):
                return self.barrier <= goal
            # Among ties the barrier can outrun such steps, so go back to where they began.
            (self._state, self.coef), (self.barrier, self.imbalance, self._highest) = (
                arrays,
                numbers,
            )
        run(self.normal_matrix, MAX_STEPS // count)
        return self.barrier <= goal

"""Quantile regression on rows in memory, by a primal-dual interior-point method.

This is the Frisch-Newton method of Portnoy and Koenker (1997), started from any plane instead of
a feasible dual. It minimises the summed pinball loss less `pull @ coef`, the linear term into
which other rows have collapsed. A step costs n·p², so it is given only samples and the rows near
the optimum. Where the optimum is not unique, it ends in the middle of the optimal set.
"""

import math

import numpy as np

from gradfit.arrays import Floats
from gradfit.compiled.threads import sum_blocks
from gradfit.rows import DenseRows, Subset
from gradfit.solvers.kernels import interior_point as steps
from gradfit.solvers.kernels.cholesky import orthogonalise

# Far above the 10 to 40 steps that are usual.
MAX_STEPS = 200
# The barrier at the end, beside the typical size of y. Steps are quadratic by then.
FINAL_BARRIER = 1e-15
# Values beyond this many typical sizes are outliers, which must not set the start or the scale.
OUTLIER = 20.0
# The first barrier, beside the mean residual. Less blocks the first steps; more wastes them.
FIRST_BARRIER = 0.5


def typical_size(values: Floats) -> float:
    """The median size of the values that are not zero, or zero if there are none."""
    sizes = np.abs(values)
    middle = len(sizes) - 1 - np.count_nonzero(sizes) // 2
    sizes.partition(middle)
    return float(sizes[middle])


def robust_start(rows: Subset, scale: float, n_jobs: int | None) -> Floats:
    """Least squares, with the outliers in y pulled in."""
    clipped = np.minimum(np.maximum(rows.y, -OUTLIER * scale), OUTLIER * scale)
    gram = DenseRows(rows.X, clipped, rows.weights, n_jobs=n_jobs).gram()
    # A little ridge holds still any direction that a sample has missed.
    gram.flat[: -1 : len(gram) + 1] += 1e-6 * rows.weights.sum()
    return -orthogonalise(gram, np.zeros(len(gram)))[0][-1, :-1]


class InteriorPoint:
    """The method's state on one set of rows, whose columns should be roughly orthonormal.

    `scale` is the typical size of y. `units` says how much larger each row's residual may be than
    is usual; steps are longer when the barrier follows it.
    """

    def __init__(
        self,
        rows: Subset,
        quantile: float,
        coef: Floats,
        scale: float,
        n_jobs: int | None,
        pull: Floats | None = None,
        units: Floats | None = None,
    ) -> None:
        self._rows, self._quantile, self._scale, self._n_jobs = rows, quantile, scale, n_jobs
        self._pull = np.zeros(len(coef)) if pull is None else pull
        residuals = rows.y - rows.X @ coef
        units = np.ones(len(rows)) if units is None else units
        mean = np.minimum(np.abs(residuals) / units, OUTLIER * scale) @ rows.weights / rows.weights.sum()
        self.coef, self.barrier = coef.copy(), max(FIRST_BARRIER * float(mean), 1e-9 * scale)
        self.undecided = self.objective = math.inf
        self.imbalance = 1.0  # The share of the first duals' imbalance that is left.
        self._columns, self._state = steps.start(rows.table, len(coef), residuals, 1 / units, self.barrier)

    @property
    def duals(self) -> Floats:
        """For each row a slope in [quantile − 1, quantile]."""
        n = len(self._rows)
        used, room = self._state[steps.USED, :n], self._state[steps.ROOM, :n]
        return (self._quantile * used - (1 - self._quantile) * room) / (used + room)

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
        self.barrier, self.undecided, self.objective, left = steps.advance(
            *(self._columns, self._state, len(self._rows), self._quantile),
            *(normal, self._pull, self.coef),
        )
        self.imbalance *= left

    def finish(self, damping: Floats | None = None) -> bool:
        """Step until the gap is rounding error. Returns False if there proves to be no minimum.

        `damping` is added to each normal matrix and fades with the barrier. It lets the steps run
        away, not stall, in a direction that has a pull and no rows.
        """
        goal = FINAL_BARRIER * self._scale * min(self._quantile, 1 - self._quantile)
        first_barrier, floor = self.barrier, -math.inf
        if damping is not None:  # By duality, no minimum lies below this.
            y = self._rows.y
            floor = self._rows.weights @ np.minimum(self._quantile * y, (self._quantile - 1) * y)
            floor = 2 * floor - self._scale * self._rows.weights.sum()
        for _ in range(MAX_STEPS):
            normal = self.normal_matrix()
            if damping is not None:
                normal += self.barrier / first_barrier * damping
            self.step(normal)
            if not (self.barrier > goal and self.objective > floor):
                break
        return self.barrier <= goal

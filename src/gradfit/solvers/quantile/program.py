"""A quantile regression in memory, as the simplex and interior-point methods take it."""

from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.products import times_lines


class Program(NamedTuple):
    """Minimise Σ w ρ(y − x·coef) − linear·coef + penalty(origin + coef), for the pinball loss ρ.

    The columns have about unit size. Without a penalty, dense columns are roughly orthonormal too.
    """

    rows: Subset
    quantile: float
    linear: Floats  # This is the negative gradient of any rows that have been collapsed.
    origin: Floats
    penalty: Penalty | None
    n_jobs: int | None

    @property
    def is_plain(self) -> bool:
        """Whether the rows are dense and have no penalty, which the quickest kernels require."""
        return self.penalty is None and isinstance(self.rows.X, np.ndarray)


class PrimalDual(NamedTuple):
    coef: Floats
    duals: Floats  # Each row has one, from τ − 1 to τ.
    bounded: bool = True  # If not, `coef` is on the way to a minimum that does not exist.


def transformed(rows: Subset, transform: Floats, n_jobs: int | None) -> Subset:
    """Copy dense rows, with the columns `transform @ x`."""
    result = Subset.empty(len(rows), len(transform))
    times_lines(rows.X, transform, n_jobs, out=result.X)
    result.table[:, len(transform) :] = rows.table[:, transform.shape[1] :]
    return result


def typical_size(values: Floats) -> float:
    """Return the median size of the values that are not zero, or zero if there are none."""
    sizes = np.abs(values)
    middle = len(sizes) - 1 - np.count_nonzero(sizes) // 2
    sizes.partition(middle)
    return float(sizes[middle])


def unit_scales(sizes: Floats) -> Floats:
    """Return factors that give columns about unit size. Powers of two keep a zero slope exact."""
    return np.ldexp(1.0, -np.frexp(sizes)[1])


def rescaled(penalty: Penalty, scales: Floats) -> Penalty:
    """Return the same penalty for columns that have been multiplied by `scales`."""
    return Penalty(penalty.absolute * scales, penalty.squared * scales * scales, penalty.positive)


def kink_slopes(penalty: Penalty, steepest: Floats | float) -> tuple[Floats, Floats]:
    """Return how fast the penalty rises as each coefficient goes above zero, and below zero.

    The loss never falls faster than `steepest`, so that slope does for any more, and for a bound.
    """
    up = np.minimum(penalty.absolute, steepest)
    return up, np.where(penalty.positive, steepest, up)

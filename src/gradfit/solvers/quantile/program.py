"""A quantile regression in memory, which is a program, and how one is posed on some rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Rows, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.products import transform_rows
from gradfit.solvers.linalg.basis import Basis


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
    # The simplex method finds what `flat_directions` returns, or with no minimum, a way to none.
    flat: Floats | None = None


def transformed(rows: Subset, transform: Floats, n_jobs: int | None) -> Subset:
    """Copy dense rows, with the columns `transform @ x`."""
    result = Subset.empty(len(rows), len(transform))
    transform_rows(rows.X, transform, n_jobs, out=result.X)
    result.table[:, len(transform) :] = rows.table[:, transform.shape[1] :]
    return result


def typical_size(values: Floats) -> float:
    """Return the median size of the values that are not zero, or zero if there are none."""
    sizes = np.abs(values)
    middle = len(sizes) - 1 - np.count_nonzero(sizes) // 2
    sizes.partition(middle)
    return float(sizes[middle])


def typical_target(rows: Rows) -> float:
    """Return the usual distance of y from its median, or zero if it is all but constant."""
    targets = rows.sample_targets()
    return typical_size(targets - np.median(targets))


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


@dataclass(frozen=True)
class QuantileProblem:
    """A program has the columns `transform @ x`, and the coefficients `coef @ inverse`.

    Without a penalty those columns are orthonormal. A penalty refers to single columns, and can
    prefer a redundant one, so under a penalty the columns are only rescaled.
    """

    rows: Rows
    basis: Basis
    quantile: float
    penalty: Penalty | None = None  # It is added to the summed loss.
    columns: Indices | None = None  # If it is given, only these move, and the basis is theirs.

    @cached_property
    def transform(self) -> Floats:
        return self.basis.transform if self.penalty is None else self._diagonal(self.scales)

    @cached_property
    def inverse(self) -> Floats:
        return self.basis.inverse if self.penalty is None else self._diagonal(1 / self.scales).T

    @property
    def cold_start(self) -> Floats:
        """A program's coefficients to start from: least squares, or zeros under a penalty."""
        return self.basis.projection if self.penalty is None else np.zeros(len(self.basis.sizes))

    @cached_property
    def program_penalty(self) -> Penalty | None:
        return self.penalty and rescaled(self.penalty.on(self._moving), self.scales)

    def program(self, rows: Subset, origin: Floats, linear: Floats, share: float = 1.0) -> Program:
        """Pose the step from `origin` on transformed rows, which have a `share` of the weight."""
        penalty = self.program_penalty and self.program_penalty.times(share)
        linear, origin = self.transform @ linear, origin @ self.inverse
        return Program(rows, self.quantile, linear, origin, penalty, self.rows.n_jobs)

    @property
    def _moving(self) -> Indices:
        return np.arange(self.rows.width) if self.columns is None else self.columns

    @property
    def scales(self) -> Floats:
        return unit_scales(self.basis.sizes)

    def _diagonal(self, values: Floats) -> Floats:
        matrix = np.zeros((len(values), self.rows.width))
        matrix[np.arange(len(values)), self._moving] = values
        return matrix

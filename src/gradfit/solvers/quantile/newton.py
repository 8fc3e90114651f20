"""The interior-point method's steps for each kind of storage: on a dense tile, or on any matrix."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.compiled.threads import sum_blocks
from gradfit.solvers.quantile.augmented import AugmentedRows
from gradfit.solvers.quantile.kernels import interior_point as kernels
from gradfit.solvers.quantile.program import Program
from gradfit.solvers.quantile.renewed_gram import RenewedGram, gram_of

# A step with a smaller n·p² than this is over before a second thread could help.
SMALL_STEP = 20_000_000
# This share of its diagonal is added to a general normal matrix. It only stills flat directions.
DAMPING = 1e-14


@dataclass
class Iterate:
    """A point on the way along the central path."""

    coef: Floats
    state: Floats  # It has the primal and dual variables of each row, as the kernels lay them out.
    barrier: float
    undecided: float = math.inf  # This many rows have not yet taken a side of the fit.
    objective: float = math.inf
    imbalance: float = 1.0  # This share of the first duals' imbalance is left.


class Limits(NamedTuple):
    """Steps end after so many, or once the barrier or the objective falls under these values."""

    steps: int
    barrier: float = 0.0
    objective: float = -math.inf


class TileSteps:
    """Steps for a plain program, which one kernel takes on a transposed copy of its rows."""

    def __init__(self, program: Program, start: Floats, scale: float, ratios: Floats) -> None:
        self._program, self._n = program, len(program.rows)
        self._tile, state, barrier, self.least_objective = kernels.start(
            program.rows.table, start, program.quantile, scale, ratios
        )
        self.first = Iterate(start.copy(), state, barrier)
        self._row_scales = state[kernels.FACTOR, : self._n].copy()
        self.is_large = self._n * len(start) ** 2 > SMALL_STEP
        self.renewed: RenewedGram | None = None  # If it is set, it supplies the normal matrices.

    def normal_matrix(self, point: Iterate) -> Floats:
        if self.renewed:
            return self.renewed.at((point.state[kernels.ROOT, : self._n] * self._row_scales) ** 2)
        width = len(point.coef)
        return sum_blocks(
            lambda start, stop: kernels.normal_matrix(self._tile, width, point.state, start, stop),
            self._n,
            width,
            self._program.n_jobs,
        )

    def advance(self, point: Iterate, damping: Floats | None, limits: Limits) -> int:
        """Take steps with the barrier times `damping` added, and return how many were allowed.

        Small steps run without a break. A large one shares its normal matrix among threads.
        """
        program, steps = self._program, 1 if self.is_large else limits.steps
        damping = np.zeros((len(point.coef),) * 2) if damping is None else damping
        point.barrier, point.undecided, point.objective, left = kernels.advance(
            self._tile,
            point.state,
            self._n,
            program.quantile,
            program.linear,
            point.coef,
            self.normal_matrix(point) + point.barrier * damping,
            damping,
            (steps, limits.barrier, limits.objective),
        )
        point.imbalance *= left
        return steps


class MatrixSteps:
    """Steps for sparse rows or a penalty. The normal equations are solved between the kernels."""

    def __init__(self, rows: AugmentedRows, start: Floats, scale: float) -> None:
        self._rows, self._start, self._n, none = rows, start, len(rows.y), np.empty(0)
        table = np.column_stack([rows.y - rows.predictions(start), rows.weights])
        _, state, barrier, self.least_objective = kernels.start(
            table, none, rows.program.quantile, scale, none
        )
        self.first = Iterate(start.copy(), state, barrier)
        self._ratios = self._earlier_ratios = np.zeros(self._n)

    @property
    def interpolated(self) -> Flags:
        """The rows whose residuals go to zero, as they shrink faster than their duals' slacks."""
        return self._ratios < self._earlier_ratios

    def normal_matrix(self, point: Iterate) -> Floats:
        """Return the part that comes from the program's own rows, which must be dense."""
        program = self._rows.program
        curvatures = point.state[kernels.ROOT, : len(program.rows)] ** 2
        return gram_of(program.rows.X, curvatures, program.n_jobs)

    def advance(self, point: Iterate, damping: Floats | None, limits: Limits) -> int:
        """Take one step. The factorisation has its own small damping, and needs no other."""
        rows, state, n, quantile = self._rows, point.state, self._n, self._rows.program.quantile
        solve = rows.factorise(state[kernels.ROOT, :n] ** 2, DAMPING)

        def direction() -> Floats:
            change = solve(rows.neg_gradient(point.coef, state[kernels.FACTOR, :n]))
            state[kernels.MOVE, :n] = rows.predictions(change)
            return change

        kernels.predict(state, n, quantile)
        direction()
        progress = kernels.correct(state, n, quantile)
        change = direction()
        # A ridge ties the duals to the coefficients, so both must take the same share of the step.
        primal, dual = kernels.take_step(state, n, progress, bool(rows.ridge.any()))
        point.coef += primal * change
        point.imbalance *= 1 - dual
        point.barrier, point.undecided, loss = kernels.weigh(state, n, quantile)
        moved, middle = point.coef - self._start, (point.coef + self._start) / 2
        point.objective = loss + (rows.ridge * (rows.program.origin + middle) - rows.linear) @ moved
        sizes = state[kernels.ABOVE, :n] + state[kernels.BELOW, :n]
        slacks = state[kernels.LOWER_SLACK, :n] * state[kernels.UPPER_SLACK, :n]
        self._ratios, self._earlier_ratios = sizes / slacks, self._ratios
        return 1

"""The entry to exact quantile regression, with or without a penalty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gradfit.losses.function import pinball_loss
from gradfit.penalty import Penalty
from gradfit.rows import Rows, mean_loss
from gradfit.runtime.arrays import Floats
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import (
    EPSILON,
    ILL_CONDITIONED,
    Basis,
    basis_for,
    find_basis,
    term_size,
)
from gradfit.solvers.linalg.redundancy import with_same_predictions
from gradfit.solvers.penalised_problem import PenalisedProblem
from gradfit.solvers.quantile.certificate import RESIDUAL_ROUNDING, Certificate, gap_with_rounding
from gradfit.solvers.quantile.grid import fit_grid
from gradfit.solvers.quantile.outliers import LIMITS, Clipping
from gradfit.solvers.quantile.rounding import Measured, Shorten, as_returned
from gradfit.solvers.quantile.working_set import WorkingSet
from gradfit.solvers.solution import Solution

# Without a penalty, no further attempt could improve on this gap, whatever the tolerance.
ROUNDING_GAP = 1e-12
# Sparse rows are fitted as dense ones after a failed proof, or at once above this condition number,
# which their Gram matrix cannot resolve. That is slower, so it is done only up to so many values.
MAX_SPARSE_CONDITION, MAX_DENSE_VALUES = 1e7, 30_000_000
# Rounding may explain it if a Gram matrix leaves up to this share of y's mean square unexplained.
MAX_LEFT = 1e-10


@dataclass(frozen=True)
class QuantileFit(Solution):
    """A solution whose `loss` leaves out any penalty. Only a penalised one has the other fields."""

    neg_gradient: Floats = field(default_factory=partial(np.empty, 0))  # It comes from the duals.
    solver: _Solver | None = None


def exact_quantiles(
    rows: Rows,
    columns: Basis | PenalisedProblem,
    quantiles: Sequence[float],
    tol: float,
    seed: int,
    shorten: Shorten | None = None,
    *,
    penalty: Penalty | None = None,
    warm_start: QuantileFit | None = None,
    steps: int = 1,
) -> list[QuantileFit]:
    """Minimise the mean pinball loss at each quantile, plus any penalty, and certify the gap.

    `columns` describes the design. Without a penalty it is a basis, and `shorten` may share the
    slopes among redundant columns. With one it is the penalised problem, which needs no p × p
    matrix, and `warm_start` may be the fit to the same rows under another penalty, in a path of so
    many `steps`.
    """
    tol = max(tol, ROUNDING_GAP) if penalty is None else tol
    solver = (warm_start and warm_start.solver) or _Solver(rows, columns, tol, seed, shorten, steps)
    with np.errstate(all="ignore"):  # A method that overflows has failed, and its gap will say so.
        fits = solver.solve(quantiles, penalty)
        return list(map(partial(solver.refit_for_outliers, penalty), quantiles, fits, strict=True))


@dataclass
class _Solver:
    """What all the fits to one target have in common."""

    rows: Rows
    columns: Basis | PenalisedProblem
    tol: float
    seed: int
    shorten: Shorten | None
    steps: int

    def __post_init__(self) -> None:
        self._clipping = Clipping(self.rows)
        self._clipped: dict[int, _Solver] = {}
        self._working_sets: dict[float, WorkingSet] = {}

    def solve(self, quantiles: Sequence[float], penalty: Penalty | None) -> list[QuantileFit]:
        if isinstance(self.columns, Basis):
            solutions = _perfect_fits(self.rows, self.columns, quantiles, self.tol, self.shorten)
            solutions = solutions or self._unpenalised(self.columns, quantiles)
            return [QuantileFit(one.coef, one.loss, one.gap, one.flat) for one in solutions]
        assert penalty is not None
        return [self._penalised(self.columns, quantile, penalty) for quantile in quantiles]

    def refit_for_outliers(
        self, penalty: Penalty | None, quantile: float, first: QuantileFit
    ) -> QuantileFit:
        """If outliers in y have swamped a fit, make it again with y clipped."""
        if not self._clipping.is_swamped(first.loss, first.coef, self.columns.sizes):
            return first

        def objective(coef: Floats) -> float:
            return loss_at(coef) + (penalty.value(coef) if penalty else 0.0)

        loss_at = partial(mean_loss, self.rows, pinball_loss(quantile))
        fits = (self._on_view(k).solve([quantile], penalty)[0] for k in range(len(LIMITS)))
        fit = self._clipping.refit(first, fits, objective, self.columns.sizes, self.tol)
        return replace(fit, loss=loss_at(fit.coef), solver=first.solver)

    def _penalised(
        self, problem: PenalisedProblem, quantile: float, penalty: Penalty
    ) -> QuantileFit:
        if quantile not in self._working_sets:
            self._working_sets[quantile] = WorkingSet(
                problem, quantile, self.tol, self.seed, self.steps
            )
        found = self._working_sets[quantile].solve(penalty)
        one = as_returned(self.rows, problem.sizes, quantile, found, self.tol, penalty)
        return QuantileFit(one.coef, one.loss, one.gap, None, found.neg_gradient, self)

    def _unpenalised(self, basis: Basis, quantiles: Sequence[float]) -> list[Solution]:
        def returned(quantile: float, found: Certificate) -> Solution:
            def refit(residuals: Rows) -> Certificate:
                return self._certified(residuals, basis, [quantile], found.zero_loss)[0]

            one = as_returned(
                self.rows, basis.sizes, quantile, found, self.tol, None, self.shorten, refit
            )
            return Solution(one.coef, one.loss, one.gap, found.flat)

        found = self._certified(self.rows, basis, quantiles)
        return list(map(returned, quantiles, found, strict=True))

    def _certified(
        self, rows: Rows, basis: Basis, quantiles: Sequence[float], zero_loss: float = 0.0
    ) -> list[Certificate]:
        """Fit the rows themselves, or the same rows with a fit's residuals for their target.

        Passes read the columns as they are if they can. Otherwise each orthonormalises them.
        """
        is_sparse, transform, sizes = rows.traits.dense_is_costly, None, basis.sizes
        limit = MAX_SPARSE_CONDITION if is_sparse else ILL_CONDITIONED
        is_easy = rows is self.rows and basis.condition <= limit
        stays_sparse = is_sparse and rows.n * rows.width > MAX_DENSE_VALUES
        if basis.gram is None or not (is_easy or stays_sparse):
            basis = basis if basis.rows is self.rows else find_basis(self.rows)
            transform, sizes = basis.transform, abs(basis.transform) @ basis.sizes
            basis = find_basis(rows := rows.transformed(transform))
        return [
            found._replace(
                coef=found.coef if transform is None else found.coef @ transform,
                flat=found.flat
                if transform is None or found.flat is None
                else found.flat @ transform,
                rounding=RESIDUAL_ROUNDING * float(abs(found.coef) @ sizes),
            )
            for found in fit_grid(rows, basis, quantiles, self.tol, self.seed, zero_loss)
        ]

    def _on_view(self, k: int) -> _Solver:
        if k not in self._clipped:
            view, columns = self._clipping.views[k], self.columns
            if isinstance(columns, PenalisedProblem):
                columns = columns.with_target_of(view)
            else:
                columns = (
                    replace(columns, rows=view)
                    if columns.gram is None
                    else basis_for(view, self.seed)
                )
            self._clipped[k] = replace(self, rows=view, columns=columns)
        return self._clipped[k]


def moved_quantile(
    rows: Rows,
    basis: Basis,
    quantile: float,
    before: Solution,
    coef: Floats,
    drift: float,
    tol: float,
) -> Solution:
    """Carry an exact fit's gap over to `coef`, whose predictions are `drift` from its own.

    The drift is charged for. If that is too much, it is taken out and the loss is measured.
    """
    # A perfect fit's loss is the rounding of its old coefficients, which may have been far larger.
    if perfect := _perfect_fits(rows, basis, [quantile], tol, None):
        return perfect[0]
    gap = before.gap + gap_with_rounding(
        before.loss, drift, 0.0, term_size(rows, basis.sizes, coef)
    )
    if gap <= tol:
        return Solution(coef, before.loss, gap)
    coef = with_same_predictions(rows, basis, coef, before.coef)
    loss = (measured := Measured.of(rows, basis.sizes, coef)).loss(quantile)
    return Solution(coef, loss, before.gap + measured.gap(loss, min(loss, before.loss), 0.0, tol))


def _perfect_fits(
    rows: Rows,
    basis: Basis,
    quantiles: Sequence[float],
    tol: float,
    shorten: Shorten | None,
) -> list[Solution] | None:
    """Return None unless y is a combination of the columns, as is usual in a wide design.

    The residuals are then all rounding, which a descent would chase. Least squares finds the fit at
    once, and duals of zero certify it for every quantile, since no loss is negative.
    """
    if basis.gram is not None:
        mean_square = basis.gram[-1, -1]
        left = mean_square - basis.projection @ basis.projection
        allowed = min(rows.width * EPSILON * basis.condition**2, MAX_LEFT) * mean_square
        if not mean_square or left > allowed:
            return None
    coef = least_squares(rows, basis if basis.rows is rows else find_basis(rows), tol).coef
    coef = shorten(coef) if shorten else coef
    measured = Measured.of(rows, basis.sizes, coef)
    losses, flat = map(measured.loss, quantiles), np.empty((0, rows.width))
    solutions = [
        Solution(coef.copy(), loss, measured.gap(loss, 0.0, 0.0, tol), flat) for loss in losses
    ]
    return solutions if all(one.gap <= tol for one in solutions) else None

"""The entry to exact quantile regression, with or without a penalty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from gradfit.losses.function import pinball_loss
from gradfit.penalty import Penalty
from gradfit.rows import Rows, centre_coef, mean_loss
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import ILL_CONDITIONED, Basis, basis_for, find_basis, term_size
from gradfit.solvers.linalg.redundancy import with_same_predictions
from gradfit.solvers.problem import PenalisedProblem
from gradfit.solvers.quantile.certificate import RESIDUAL_ROUNDING, Certificate, gap_with_rounding
from gradfit.solvers.quantile.grid import fit_grid
from gradfit.solvers.quantile.outliers import Clipping
from gradfit.solvers.quantile.perfect import perfect_fits
from gradfit.solvers.quantile.rounding import Measured, Shorten, as_returned
from gradfit.solvers.quantile.working_set import WorkingSet
from gradfit.solvers.result import Solution

# Without a penalty, no further attempt could improve on this gap, whatever the tolerance.
ROUNDING_GAP = 1e-12
# Sparse rows are fitted as dense ones after a failed proof, or at once above this condition number,
# which their Gram matrix cannot resolve. That is slower, so it is done only up to so many values.
MOST_SPARSE_CONDITION, MOST_DENSE_VALUES = 1e7, 30_000_000


@dataclass(frozen=True, kw_only=True)
class QuantileFit(Solution):
    """A solution whose `loss` leaves out the penalty, and whose `gap` is certified."""

    centred: Floats  # These are the coefficients of the centred columns, before any rounding.
    neg_gradient: Floats  # This is that of the mean loss under the duals, and zero with no penalty.
    solver: _Solver | None = field(default=None, repr=False)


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
) -> list[QuantileFit]:
    """Minimise the mean pinball loss at each quantile, plus any penalty.

    `columns` describes the design. Without a penalty it is a basis, and `shorten` may share the
    slopes among redundant columns. With one it is the penalised problem, which needs no p × p
    matrix, and `warm_start` may be the fit to the same rows under another penalty.
    """
    tol = max(tol, ROUNDING_GAP) if penalty is None else tol
    solver = (warm_start and warm_start.solver) or _Solver(rows, columns, tol, seed, shorten)
    with np.errstate(all="ignore"):  # A method that overflows has failed, and its gap will say so.
        fits = solver.solve(quantiles, penalty)
        fits = list(map(partial(solver.unswamped, penalty), quantiles, fits, strict=True))
    return fits if penalty is None else [replace(fit, solver=solver) for fit in fits]


class _Solver:
    """What all the fits to one target have in common."""

    def __init__(
        self,
        rows: Rows,
        columns: Basis | PenalisedProblem,
        tol: float,
        seed: int,
        shorten: Shorten | None,
    ) -> None:
        self._rows, self._columns, self._tol, self._seed = rows, columns, tol, seed
        self._shorten = shorten
        self._working_sets: dict[float, WorkingSet] = {}
        self._clipped: dict[int, _Solver] = {}

    def solve(self, quantiles: Sequence[float], penalty: Penalty | None) -> list[QuantileFit]:
        rows, columns, tol = self._rows, self._columns, self._tol
        if isinstance(columns, PenalisedProblem):
            assert penalty is not None
            found = [self._working_set(columns, level).solve(penalty) for level in quantiles]
        elif perfect := perfect_fits(rows, columns, quantiles, tol, self._shorten):
            return [self._with_no_duals(solution) for solution in perfect]
        else:
            found = self._unpenalised(rows, columns, quantiles)
        return list(map(partial(self._as_returned, penalty), quantiles, found, strict=True))

    def unswamped(
        self, penalty: Penalty | None, quantile: float, first: QuantileFit
    ) -> QuantileFit:
        """If outliers in y have swamped a fit, make it again with y clipped."""
        rows, sizes, clipping = self._rows, self._columns.sizes, self._clipping
        if not clipping.is_swamped(first.loss, first.coef, sizes):
            return first

        def objective(coef: Floats) -> float:
            return loss_at(coef) + (penalty.value(coef) if penalty else 0.0)

        def fit_view(k: int) -> QuantileFit:
            return self._on_view(k).solve([quantile], penalty)[0]

        loss_at = partial(mean_loss, rows, pinball_loss(quantile))
        coef, gap, fit = clipping.refit(first, fit_view, objective, sizes, self._tol)
        centred = fit.centred if coef is fit.coef else centre_coef(rows, coef)
        return replace(fit, coef=coef, loss=loss_at(coef), gap=gap, centred=centred)

    def _working_set(self, problem: PenalisedProblem, quantile: float) -> WorkingSet:
        if quantile not in self._working_sets:
            self._working_sets[quantile] = WorkingSet(problem, quantile, self._tol, self._seed)
        return self._working_sets[quantile]

    def _unpenalised(
        self, rows: Rows, basis: Basis, quantiles: Sequence[float], zero_loss: float = 0.0
    ) -> list[Certificate]:
        """Fit the rows themselves, or the same rows with a fit's residuals for their target.

        Passes read the columns as they are if they can. Otherwise each orthonormalises them.
        """
        is_sparse = rows.traits.dense_is_costly
        limit = MOST_SPARSE_CONDITION if is_sparse else ILL_CONDITIONED
        is_easy = rows is self._rows and basis.condition <= limit
        if basis.gram is not None and (
            is_easy or (is_sparse and rows.n * rows.width > MOST_DENSE_VALUES)
        ):
            return [
                found._replace(rounding=RESIDUAL_ROUNDING * float(abs(found.coef) @ basis.sizes))
                for found in fit_grid(rows, basis, quantiles, self._tol, self._seed, zero_loss)
            ]
        basis = basis if basis.rows is self._rows else find_basis(self._rows)
        working, terms = rows.transformed(basis.transform), abs(basis.transform) @ basis.sizes
        return [
            found._replace(
                coef=found.coef @ basis.transform,
                rounding=RESIDUAL_ROUNDING * float(abs(found.coef) @ terms),
            )
            for found in fit_grid(
                working, find_basis(working), quantiles, self._tol, self._seed, zero_loss
            )
        ]

    def _as_returned(
        self, penalty: Penalty | None, quantile: float, found: Certificate
    ) -> QuantileFit:
        rows, columns = self._rows, self._columns
        if isinstance(columns, PenalisedProblem):
            one = as_returned(rows, columns.sizes, quantile, found, self._tol, penalty)
            return QuantileFit(
                one.coef, one.loss, one.gap, centred=found.coef, neg_gradient=found.neg_gradient
            )

        def refit(residuals: Rows) -> Certificate:
            return self._unpenalised(residuals, columns, [quantile], found.zero_loss)[0]

        return self._with_no_duals(
            as_returned(rows, columns.sizes, quantile, found, self._tol, None, self._shorten, refit)
        )

    def _with_no_duals(self, one: Solution) -> QuantileFit:
        centred, zero = centre_coef(self._rows, one.coef), np.zeros(len(one.coef))
        return QuantileFit(one.coef, one.loss, one.gap, centred=centred, neg_gradient=zero)

    @cached_property
    def _clipping(self) -> Clipping:
        return Clipping(self._rows)

    def _on_view(self, k: int) -> _Solver:
        if k not in self._clipped:
            view, columns = self._clipping.views[k], self._columns
            if isinstance(columns, PenalisedProblem):
                columns = columns.with_target_of(view)
            elif columns.gram is None:
                columns = replace(columns, rows=view)
            else:
                columns = basis_for(view, self._seed)
            self._clipped[k] = _Solver(view, columns, self._tol, self._seed, self._shorten)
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
    if perfect := perfect_fits(rows, basis, [quantile], tol, None):
        return perfect[0]
    gap = before.gap + gap_with_rounding(
        before.loss, drift, 0.0, term_size(rows, basis.sizes, coef)
    )
    if gap <= tol:
        return Solution(coef, before.loss, gap)
    coef = with_same_predictions(rows, basis, coef, before.coef)
    loss = (measured := Measured.of(rows, basis.sizes, coef)).loss(quantile)
    return Solution(coef, loss, before.gap + measured.gap(loss, min(loss, before.loss), 0.0, tol))

"""From rows and options to fitted planes: the one core behind all three doors."""

import warnings
from dataclasses import dataclass

from gradfit.arrays import Flags, Floats
from gradfit.errors import ConvergenceWarning
from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.solvers.basis import find_basis
from gradfit.solvers.exact_quantile import exact_quantile
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.redundancy import least_norm, wide_basis


@dataclass(frozen=True)
class Fit:
    """One fitted plane, in the user's units."""

    quantile: float | None
    intercept: float
    coef: Floats
    loss: float  # The weighted mean.
    gap: float
    converged: bool
    n_iter: int


def fit_rows(rows: Rows, options: Options, *, shortest: bool) -> tuple[list[Fit], Flags]:
    """A fit for each quantile, and which columns of X are combinations of earlier ones.

    Those columns share the slopes of least norm if `shortest`, and otherwise get none.
    """
    wide = rows.n < rows.width
    basis = wide_basis(rows, shortest, options.standardize) if wide else find_basis(rows)
    shared, fits = rows.passes, []
    for quantile in options.quantiles or [None]:
        before = rows.passes
        if quantile is None:
            solution = least_squares(rows, basis, options.tol)
        else:
            solution = exact_quantile(rows, basis, quantile, options.tol, options.seed)
        coef = solution.coef
        if shortest:
            coef = least_norm(rows, basis, coef, options.standardize)
        converged = bool(solution.gap <= options.tol)
        if not converged:
            which = "The fit" if quantile is None else f"The fit at quantile {quantile:g}"
            warnings.warn(
                f"{which} could not be certified: its loss may be {solution.gap:.1e} above the "
                f"optimum, relatively, and tol is {options.tol:g}.",
                ConvergenceWarning,
                stacklevel=4,
            )
        intercept = float(coef[0]) if rows.has_intercept else 0.0
        slopes, passes = coef[rows.has_intercept :], shared + rows.passes - before
        fits.append(Fit(quantile, intercept, slopes, solution.loss, float(solution.gap), converged, passes))
    return fits, basis.redundant[rows.has_intercept :]

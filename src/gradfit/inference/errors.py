"""From fitted planes to their standard errors, and the other numbers of a regression table."""

from collections.abc import Callable

import numpy as np

from gradfit.errors import InferenceWarning, warn
from gradfit.inference.density import Density, densities
from gradfit.inference.explained import explained
from gradfit.inference.frame import Estimate, Estimates, Frame, Refusal
from gradfit.inference.linear import least_squares_errors
from gradfit.inference.quantiles import quantile_errors
from gradfit.inference.records import FitErrors, Inference, packed
from gradfit.losses.criterion import PINBALL, SQUARED
from gradfit.options import ErrorOptions, Options
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.linalg.redundancy import wide_basis
from gradfit.solvers.solve import EXACT_TOLERANCE, Fit, Fitted
from gradfit.text import counted, listed
lazy from gradfit.inference.bootstrap import bootstrap
lazy from gradfit.inference.smooth import smooth_errors

# Beyond this quantile, a tail is thin with fewer than these rows: in all, or for each coefficient.
TAIL, THIN_ROWS, THIN_EACH = 0.2, 10, 3
# A descent's n × gap is about its squared distance from the optimum, in standard errors.
CLOSE_ENOUGH = 5
PENALISED = (
    "There are no standard errors: a penalty or a bound biases the estimates and picks the terms, "
    "so the usual ones would mislead."
)


def infer(
    rows: Rows,
    fitted: Fitted,
    options: Options,
    wanted: ErrorOptions,
    names: list[str],
    baselines: Callable[[], Floats],
) -> Inference:
    """`names` are those of the coefficients, the intercept's included."""
    assert wanted.se is not None
    if options.penalised:
        shares = explained(rows, fitted.fits, baselines())
        blanks = [FitErrors([None] * len(names), None, r2, [PENALISED]) for r2 in shares]
        return Inference(wanted.se, "none", 1, rows.clusters, None, None, None, None, blanks)
    basis = fitted.basis or (
        wide_basis(rows, False, True) if rows.n < rows.width else find_basis(rows)
    )
    frame = Frame(rows, basis, fitted.fits, options.seed)
    if reason := _obstacle(frame):
        estimates = Estimates(
            [Estimate(None, [reason]) for _ in frame.fits], "none", max(frame.df, 1)
        )
    else:
        estimates = _estimate(frame, options, wanted)
    shares = explained(rows, fitted.fits, baselines())
    fits = [
        _described(frame, fit, estimate, r2, names)
        for fit, estimate, r2 in zip(frame.fits, estimates.fits, shares, strict=True)
    ]
    mean = None
    if len(fits) > 1 and frame.df > 0:
        whole = basis if basis.rows is rows else find_basis(rows)
        mean = least_squares(rows, whole, EXACT_TOLERANCE).coef.tolist()
    squares = frame.fits[0].criterion.kind == SQUARED and not reason
    return Inference(
        se=wanted.se,
        method=estimates.method,
        df=estimates.df,
        clusters=rows.clusters,
        samples=estimates.samples,
        variance=frame.fits[0].loss * rows.n / frame.df if squares else None,
        correlation=None
        if estimates.correlation is None or len(fits) == 1
        else packed(estimates.correlation),
        least_squares=mean,
        fits=fits,
    )


def _obstacle(frame: Frame) -> str | None:
    """What keeps every method from applying."""
    if frame.df < 1 or not frame.rank:
        return "There are no residual degrees of freedom, so there are no standard errors."
    if frame.rows.clusters == 1:
        return "There is only one cluster, and clustered errors need several."
    if frame.planes[:, frame.basis.redundant].any():
        return "Redundant terms share their coefficients in this descent, so they have no errors."
    close = (frame.rank + CLOSE_ENOUGH) / frame.rows.n
    if max(fit.gap for fit in frame.fits) > max(close, EXACT_TOLERANCE):
        return (
            "The descent stopped further from the optimum than the standard errors would allow "
            f"for. They need a gap under {close:.0e}: lower tol, or leave solver at 'auto'."
        )
    return None


def _estimate(frame: Frame, options: Options, wanted: ErrorOptions) -> Estimates:
    se, kind = (
        "robust" if wanted.se == "bootstrap" else str(wanted.se),
        frame.fits[0].criterion.kind,
    )
    found: list[Density | Refusal] = []
    if kind == SQUARED:
        estimates = least_squares_errors(frame, se, wanted.lags)
    elif kind == PINBALL:
        found = densities(frame, wanted.se_bandwidth)
        estimates = quantile_errors(frame, found, se, wanted.se_bandwidth)
    else:
        estimates = smooth_errors(frame, wanted.se_bandwidth)
    if wanted.se != "bootstrap":
        return estimates
    return bootstrap(frame, options, int(wanted.draws), estimates, found)


def _described(
    frame: Frame, fit: Fit, estimate: Estimate, r2: float | None, names: list[str]
) -> FitErrors:
    if estimate.root is None:
        return FitErrors([None] * len(names), None, r2, estimate.notes)
    notes, blank = list(estimate.notes), frame.basis.redundant.copy()
    for reason, terms in estimate.blanks.items():
        if len(new := np.flatnonzero(terms & ~blank)):
            each = "" if len(new) == 1 else "for each, "
            notes.append(f"No error for {listed(names[j] for j in new)}: {each}{reason}.")
            blank |= terms
    for reason, terms in estimate.cautions.items():
        if len(new := np.flatnonzero(terms & ~blank)):
            notes.append(
                f"The error of {listed(names[j] for j in new)} may be far too small: {reason}."
            )
    tail = min(fit.criterion.quantile, 1 - fit.criterion.quantile)
    if tail < TAIL and (beyond := tail * frame.rows.n) < max(THIN_ROWS, THIN_EACH * frame.rank):
        notes.append(
            f"The tail is thin: quantile {fit.quantile:g} has about "
            f"{counted(round(beyond), 'row')} beyond it, so its standard errors are rough."
        )
        warn(notes[-1], InferenceWarning)
    errors = np.linalg.norm(estimate.root, axis=1).tolist()
    known = [None if gone else error for error, gone in zip(errors, blank.tolist(), strict=True)]
    return FitErrors(known, packed(estimate.root), r2, notes)

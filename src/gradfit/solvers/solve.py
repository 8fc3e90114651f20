"""From rows and options to fitted planes: the one core behind all three doors."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gradfit.errors import ConvergenceWarning, OptionError, warn
from gradfit.history import History
from gradfit.losses.criterion import HUBER, KERNELS, PINBALL, SQUARED, USER, Criterion
from gradfit.options import Options
from gradfit.penalty import Penalty, PenaltyShape
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import TINY_WIDTH, serial_blas
from gradfit.solvers.descent import fit as descents
from gradfit.solvers.descent.objective import Objective
from gradfit.solvers.descent.textbook import stepping_rows
from gradfit.solvers.fit import Fit, Fitted, PenaltyPath
from gradfit.solvers.least_squares import least_squares
from gradfit.solvers.linalg.basis import Basis, find_basis
from gradfit.solvers.linalg.redundancy import least_norm, wide_basis
from gradfit.solvers.quantile.exact import basis_for, exact_quantiles
from gradfit.solvers.result import EXACT_TOLERANCE, Solution
from gradfit.solvers.small import small_fit
lazy from gradfit.solvers.path.fit import Penalised
lazy from gradfit.solvers.path.search import Search, fit_penalised

# The widths at which BLAS is kept to one thread, since its idle ones would slow the passes. Beyond
# them the p × p algebra needs all the cores.
QUIET_WIDTHS = range(TINY_WIDTH + 1, 1500)


def criterion_for(options: Options, quantile: float | None) -> Criterion:
    """The loss that the options ask for. A width of zero is still to be chosen."""
    if quantile is not None:
        if options.smoothing is None:
            return _pinball(quantile)
        return Criterion(KERNELS[options.smoothing], quantile, _given(options.bandwidth))
    match options.loss:
        case "squared":
            return Criterion(SQUARED)
        case "absolute":
            return Criterion(PINBALL, factor=2.0, has_kink=True)
        case "huber":
            return Criterion(HUBER, width=_given(options.threshold))
    return Criterion(USER, user=options.loss)


@lru_cache
def _pinball(quantile: float) -> Criterion:
    return Criterion(PINBALL, quantile, has_kink=True)


def is_direct(options: Options) -> bool:
    """Whether the fit is solved exactly, with no epochs."""
    exact = options.loss in ("squared", "absolute") and options.smoothing is None
    return exact and options.solver == options.learning_rate == "auto"


def _given(value: float | str) -> float:
    return 0.0 if value == "auto" else float(value)


def solve(
    rows: Rows,
    options: Options,
    *,
    shortest: bool,
    validation: Rows | None = None,
    starts: Floats | None = None,
) -> Fitted:
    """Fit each quantile, or the one loss.

    Redundant columns share the slopes of least norm if `shortest`, and otherwise get none.
    `starts` has an intercept and coefficients for each fit, and overrides `options.start`.
    """
    if options.early_stopping and validation is None:
        raise OptionError("early_stopping needs validation rows: X_val and y_val, or a holdout.")
    criteria = [criterion_for(options, quantile) for quantile in options.quantiles]
    if options.penalised:
        return fit_penalised(rows, options, criteria, validation, starts)
    quiet = not rows.is_sparse and rows.width in QUIET_WIDTHS
    with serial_blas() if quiet else nullcontext():
        return _fit_unpenalised(rows, options, criteria, shortest, validation, starts)


def _fit_unpenalised(
    rows: Rows,
    options: Options,
    criteria: list[Criterion],
    shortest: bool,
    validation: Rows | None,
    starts: Floats | None,
) -> Fitted:
    fixed_rate = options.learning_rate != "auto"
    direct = is_direct(options)
    began, fits, earlier = time.perf_counter(), [], rows.passes - rows.is_dear
    if direct:
        basis = _direct_basis(rows, criteria[0], options, shortest)
        tol = options.tol or EXACT_TOLERANCE
        shorten = None
        if shortest and len(basis.null):
            shorten = partial(least_norm, rows, basis, standardize=options.standardize)
        solutions = _solve_directly(rows, basis, criteria, tol, options.seed, shorten)
    else:
        if fixed_rate:
            rows, scales = stepping_rows(
                rows, descents.checked_columns(rows) if options.standardize else None
            )
        sample = descents.draw_sample(rows, criteria[0], options, shortest)
    shared = rows.passes - earlier  # The first look at dear rows counts as one.

    for k, (quantile, criterion) in enumerate(zip(options.quantiles, criteria, strict=True)):
        before = rows.passes
        if direct:
            solution = solutions[k]
        else:
            criterion = descents.completed(criterion, rows.n, sample, options.seed)
            objective, tol = (
                Objective(rows, sample, criterion),
                descents.tolerance(criterion, options),
            )
            start = checked_start(options.start if starts is None else starts[k], rows)
            with np.errstate(all="ignore"):  # The driver reports overflow as divergence.
                if fixed_rate:
                    solution = descents.fixed_rate_descent(
                        objective, scales, options, start, validation
                    )
                else:
                    solution = descents.automatic_descent(objective, options, start, validation)
            basis = objective.basis
        if shortest and not (direct or fixed_rate) and len(basis.null):
            solution = replace(
                solution, coef=least_norm(rows, basis, solution.coef, options.standardize)
            )
        fit = as_fit(
            solution,
            rows,
            quantile,
            criterion,
            tol,
            shared + rows.passes - before,
            began,
            validation,
        )
        warn_if_short(fit, solution, options, tol)
        fits.append(fit)
    redundant = basis.redundant[rows.has_intercept :]
    return Fitted(
        fits, redundant, basis.gram, rows.centres, rows.y_centre, basis if direct else None
    )


def solve_small(X: Floats, y: Floats, weights: Floats | None, options: Options) -> Fitted | None:
    """As `fit_rows`, for a direct fit to a few plain rows. None for anything else."""
    plain = is_direct(options) and not (options.penalised or options.early_stopping)
    if not (plain and options.device in ("auto", "cpu")):
        return None
    began, tol, fits = time.perf_counter(), options.tol or EXACT_TOLERANCE, []
    ones = bool(options.fit_intercept)
    for quantile in options.quantiles:
        criterion = criterion_for(options, quantile)
        level = criterion.quantile if criterion.kind == PINBALL else None
        if (found := small_fit(X, y, weights, ones, level, tol)) is None:
            return None
        coef, loss, gap, centres, gram = found
        intercept, coef, loss = coef.item(0) if ones else 0.0, coef[ones:], criterion.factor * loss
        history = History.of_one(loss, np.nan, time.perf_counter() - began, intercept, coef)
        fits.append(Fit(quantile, criterion, intercept, coef, loss, gap, True, 1, history))
    return Fitted(fits, np.zeros(len(coef), bool), gram, centres[:-1], centres.item(-1))


def _direct_basis(rows: Rows, criterion: Criterion, options: Options, shortest: bool) -> Basis:
    if rows.n < rows.width:
        return wide_basis(rows, shortest, options.standardize)
    return find_basis(rows) if criterion.kind == SQUARED else basis_for(rows, options.seed)


def _solve_directly(
    rows: Rows,
    basis: Basis,
    criteria: list[Criterion],
    tol: float,
    seed: int,
    shorten: Callable[[Floats], Floats] | None,
) -> list[Solution]:
    kind, factor = criteria[0].kind, criteria[0].factor
    if kind == SQUARED:
        solution = least_squares(rows, basis, tol)
        return [replace(solution, coef=shorten(solution.coef)) if shorten else solution]
    levels = [each.quantile for each in criteria]
    solutions = exact_quantiles(rows, basis, levels, tol, seed, shorten)
    return solutions if factor == 1 else [replace(one, loss=factor * one.loss) for one in solutions]


def checked_start(start: Any, rows: Rows) -> Floats | None:
    """A starting plane, given with its intercept first, as coefficients of the raw columns."""
    if start is None:
        return None
    count = rows.width + (not rows.has_intercept)
    try:
        values = np.array(start, np.float64)
    except TypeError, ValueError:
        values = np.empty(0)
    if values.shape != (count,) or not np.isfinite(values).all():
        raise OptionError(
            f"start must be {count} finite numbers: the intercept, then a coefficient for each "
            "column."
        )
    return values[not rows.has_intercept :]


def as_fit(
    solution: Solution,
    rows: Rows,
    quantile: float | None,
    criterion: Criterion,
    tol: float,
    passes: int,
    began: float,
    validation: Rows | None = None,
) -> Fit:
    intercept = float(solution.coef[0]) if rows.has_intercept else 0.0
    coef, history = solution.coef[rows.has_intercept :], solution.history
    n_iter = max(passes, 1) if history is None else len(history)
    if history is None:
        held_out = np.nan if validation is None else validation.loss_at(criterion, solution.coef)
        history = History.of_one(
            solution.loss, held_out, time.perf_counter() - began, intercept, coef
        )
    gap = float(solution.gap)
    return Fit(
        quantile,
        criterion,
        intercept,
        coef,
        float(solution.loss),
        gap,
        bool(gap <= tol),
        n_iter,
        history,
    )


def warn_if_short(fit: Fit, solution: Solution, options: Options, tol: float) -> None:
    direct = solution.history is None
    if not (fit.converged or solution.stopped or (options.tol == 0 and not direct)):
        warn(_shortfall(fit, tol, direct), ConvergenceWarning)


def _shortfall(fit: Fit, tol: float, direct: bool) -> str:
    which = "The fit" if fit.quantile is None else f"The fit at quantile {fit.quantile:g}"
    kind = "a" if direct else "an estimated"
    gap = f"{kind} relative gap of {fit.gap:.1e} is left, and tol is {tol:g}"
    if direct:
        return f"{which} could not be certified: {gap}."
    return (
        f"{which} ran out of epochs after {fit.n_iter}: {gap}. Raise max_iter, or leave "
        "learning_rate and solver at 'auto'. With tol=0, just those epochs run with no warning."
    )


def solve_path(rows: Rows, options: Options) -> PenaltyPath:
    search = Search(rows, criterion_for(options, options.quantiles[0]), options, [], many=True)
    found = search.path(search.alphas())[0]
    if (short := found.gaps > search.tol).any():
        failure = (
            "could not be certified: a" if is_direct(options) else "stopped short: an estimated"
        )
        warn(
            f"{short.sum()} of the path's fits {failure} relative gap of "
            f"{found.gaps.max():.1e} is left, and tol is {search.tol:g}.",
            ConvergenceWarning,
        )
    return found


def optimum_of(
    rows: Rows, criterion: Criterion, shape: PenaltyShape, alpha: float
) -> tuple[Floats, Penalty]:
    rough = criterion.user and criterion.has_kink
    tol = descents.ROUGH_TOLERANCE if rough else descents.SMOOTH_TOLERANCE
    solver = Penalised(rows, criterion, shape, 0, tol)
    return rows.uncentred(next(solver.path([alpha])).coef), solver.problem.unit.times(alpha)


fit_rows, fit_small = solve, solve_small

"""From rows, their fixed effects and a `Spec` to fitted slopes and effects."""

import time
from dataclasses import replace

from gradfit.errors import OptionError
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.options import Method, Spec
from gradfit.rows import Effects, Rows
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import serial_blas
from gradfit.solvers.descent.driver import tolerance
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.effects.problem import Problem
from gradfit.solvers.effects.structure import Link, links, normalised, singletons
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.solution import EXACT_TOLERANCE, Solution, relative_gap
from gradfit.solvers.solve import certified_fit, criterion_for, solve, warn_if_uncertified
lazy from gradfit.solvers.effects.quantile import exact_quantiles
lazy from gradfit.solvers.effects.smooth import smooth_fits


def absorb(rows: Rows, effects: Effects, spec: Spec) -> Absorbed:
    """Do as `solve` does, with the effects too. The rows are in memory, and have no intercept."""
    assert isinstance(rows, LocalRows)
    refuse_options(spec)
    with serial_blas():
        problem = Problem(rows, effects)
        found, duals = links(problem.layout), tuple[Floats, ...]()
        if spec.model.family is SQUARED:
            fitted = _least_squares(problem, found, spec)
        elif spec.model.family is PINBALL:
            fitted, duals = _exact_quantiles(problem, found, spec)
        else:
            fitted = _smooth_fits(problem, found, spec)
    within, alone = problem.within, singletons(problem.layout)
    y = rows.arrays().y
    return Absorbed(fitted, effects, y, within.rows, within.spanned, alone, found, duals)


def refuse_options(spec: Spec) -> None:
    """Refuse what cannot be done with fixed effects, and say what can."""
    if spec.run.device.startswith("cuda"):
        raise OptionError(
            "Fixed effects, and categories with over 1,000 levels, are fitted on the processor "
            "and not on a GPU. Use device='cpu'."
        )
    as_terms = "Or write each effect as a term, such as C(firm), before any bar."
    if spec.model.family is not SQUARED:
        if spec.penalty.is_active:
            raise OptionError(f"With fixed effects, only least squares takes a penalty. {as_terms}")
        if spec.solver.solver != "auto" or spec.method is Method.TEXTBOOK:
            raise OptionError(
                "With fixed effects, only least squares can be fitted by a descent. Leave solver "
                f"and learning_rate at 'auto'. {as_terms}"
            )
    if isinstance(spec.penalty.alpha, str):
        raise OptionError(
            "With fixed effects, give alpha as a number, since each fold would see the others "
            f"through the effects. {as_terms}"
        )
    if spec.solver.early_stopping:
        raise OptionError(f"With fixed effects, there is no early_stopping. {as_terms}")


def _least_squares(problem: Problem, found: list[Link], spec: Spec) -> Fitted:
    within = problem.within
    fitted = solve(within.rows, spec, shortest=False)
    (fit,) = fitted.fits
    fit = replace(fit, effects=normalised(within.effects_at(fit.coef), found))
    if fit.converged and (error := within.error_at(fit.coef)):
        gap = relative_gap(error, fit.loss, within.sizes[-1] ** 2)
        fit = replace(
            fit, gap=fit.gap + gap, converged=gap <= (tol := spec.solver.tol or EXACT_TOLERANCE)
        )
        warn_if_uncertified(fit, tol)
    return fitted._replace(fits=[fit])


def _exact_quantiles(
    problem: Problem, found: list[Link], spec: Spec
) -> tuple[Fitted, tuple[Floats, ...]]:
    began, tol = time.perf_counter(), spec.solver.tol or EXACT_TOLERANCE
    rows, basis, fits = problem.within.rows, problem.basis, list[Fit]()
    criteria = [criterion_for(spec, quantile) for quantile in spec.model.quantiles]
    solved = exact_quantiles(problem, found, [criterion.quantile for criterion in criteria], tol)
    for quantile, criterion, one in zip(spec.model.quantiles, criteria, solved, strict=True):
        solution = Solution(one.estimate.coef, criterion.factor * one.loss, one.gap)
        fit = certified_fit(solution, rows, quantile, criterion, tol, 1, began, None)
        fits.append(replace(fit, effects=tuple(one.estimate.effects)))
    fitted = Fitted(fits, basis.redundant, None, rows.centres, 0.0, basis)
    return fitted, tuple(one.duals for one in solved)


def _smooth_fits(problem: Problem, found: list[Link], spec: Spec) -> Fitted:
    began, quantiles = time.perf_counter(), spec.model.quantiles
    rows, basis, fits = problem.within.rows, problem.basis, list[Fit]()
    criteria = [criterion_for(spec, quantile) for quantile in quantiles]
    solved = smooth_fits(problem, found, criteria, spec.solver)
    for quantile, (criterion, (coef, effects), loss, gap, steps) in zip(
        quantiles, solved, strict=True
    ):
        solution, tol = Solution(coef, loss, gap), tolerance(criterion, spec.solver)
        fit = certified_fit(solution, rows, quantile, criterion, tol, steps, began, None)
        fits.append(replace(fit, effects=tuple(effects)))
    return Fitted(fits, basis.redundant, None, rows.centres, 0.0, basis)

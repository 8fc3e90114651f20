"""From rows, their `s(...)` terms and a `Spec` to fitted coefficients."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.losses.families import PINBALL
from gradfit.losses.function import LossFunction
from gradfit.options import Spec
from gradfit.rows import Rows, uncentre_coef
from gradfit.rows.coded_block import CodedBlock, RawGram
from gradfit.rows.coded_sample import coded_sample
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import serial_blas_for
from gradfit.smooths import Smooth, SmoothFit
from gradfit.solvers.curves.coordinates import CurveCoordinates, diagonal_levels, plain_columns
from gradfit.solvers.curves.descent import Estimate
from gradfit.solvers.curves.equations import Factor, Gram
from gradfit.solvers.curves.learning import Working, first_estimates, on_all_rows
from gradfit.solvers.curves.noise import usual_size
from gradfit.solvers.curves.objective import Objective
from gradfit.solvers.curves.optimum import Optimum, optima
from gradfit.solvers.curves.terms import shaped
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.fit import Fitted, Moments
from gradfit.solvers.linalg.basis import Basis, find_basis
from gradfit.solvers.solution import EXACT_TOLERANCE, Solution
from gradfit.solvers.solve import certified_fit, criterion_for

# Up to this many rows are held in memory.
HELD = 60_000
# If there are more, a sample of this size gives the first estimates.
SAMPLE = 30_000


class Curves(NamedTuple):
    """The fits, and what their standard errors need."""

    fitted: Fitted
    working: Working
    estimates: list[Estimate]
    factors: list[Factor]  # Each has its fit's Hessian over its estimate's `curvature`.
    gram: Gram  # This is the rows' ordinary one.
    means: Floats  # Each column has one.
    plain: Basis


def fit_curves(
    rows: Rows,
    smooths: Sequence[Smooth],
    spec: Spec,
    plain: Basis | None = None,
    absorbed: Absorbed | None = None,
) -> Curves:
    """Fit each quantile, or the one loss. `plain` is a basis for the columns of no `s(...)`.

    Least squares may have fixed effects. The fit, and that basis, are then of `absorbed.within`.
    """
    began, passes = time.perf_counter(), rows.scheduler.passes
    tol = spec.solver.tol or EXACT_TOLERANCE
    within, columns = absorbed.within if absorbed else rows, plain_columns(smooths, rows)
    plain = plain or find_basis(within.select_columns(columns))
    levels = diagonal_levels(smooths, rows, has_effects=bool(absorbed))
    with serial_blas_for(rows.n, rows.width, rows.width - len(levels)):
        is_held = rows.n <= HELD
        sample = coded_sample(within, rows.n if is_held else SAMPLE, spec.run.seed)
        whole = sample if is_held else within
        raw, means = _gram_and_means(rows, rows if absorbed else whole, levels)
        coordinates = CurveCoordinates(rows, smooths, plain, means, has_effects=bool(absorbed))
        gram_before_effects = gram = coordinates.gram(raw)
        if absorbed:
            gram = coordinates.gram(whole.sum_coded(partial(_moments, levels))[0])
        sample_gram = gram if is_held else coordinates.gram(sample.gram(sample.weights, levels))
        usual = usual_size(sample.y, within.y_centre)
        unspent = 1 - absorbed.rank / rows.n if absorbed else 1.0
        working = Working.of(sample, coordinates, sample_gram, usual, unspent)
        working, estimates = first_estimates(working, _criteria(spec))
        if not is_held:
            working = on_all_rows(working, estimates, within, gram)
        found = optima(working, estimates, rows.total_weight, tol)
        losses = _reported_losses(working.objective.reaching(np.inf), estimates) / rows.total_weight
    fits, passes = [], rows.scheduler.passes - passes
    for quantile, one, optimum, (loss, smoothed) in zip(
        spec.model.quantiles, estimates, found, losses, strict=True
    ):
        coef, terms = _described(rows, coordinates, gram_before_effects, means, one, optimum)
        solution = Solution(coef, loss, optimum.gap)
        count = one.passes if is_held else passes
        fit = certified_fit(solution, rows, quantile, one.reported, tol, count, began, None)
        penalty = float(smoothed - loss + one.penalty / rows.total_weight)
        bandwidth = one.loss.width if one.criterion.has_kink else 0.0
        fits.append(replace(fit, penalty=penalty, smooths=terms, bandwidth=bandwidth))
    redundant, ones = np.zeros(rows.width, bool), int(rows.has_intercept)
    redundant[columns] = plain.redundant
    covariance = _covariance(raw, levels, columns[ones:], means, rows.total_weight)
    moments = Moments(np.delete(means, columns), covariance)
    fitted = Fitted(fits, redundant[ones:], None, rows.centres, rows.y_centre, moments=moments)
    return Curves(fitted, working, estimates, [one.factor for one in found], gram, means, plain)


def _criteria(spec: Spec) -> list[LossFunction]:
    """Return the losses that were asked for. A pinball loss takes any bandwidth that was given."""
    model = spec.model
    criteria = [criterion_for(spec, quantile) for quantile in model.quantiles]
    if model.family is PINBALL and model.bandwidth != "auto":
        return [replace(one, width=float(model.bandwidth)) for one in criteria]
    return criteria


def _gram_and_means(rows: Rows, source: Rows | CodedBlock, levels: range) -> tuple[RawGram, Floats]:
    """Make one pass over `source`, which is the rows or a copy of them in memory."""
    raw, sums = source.sum_coded(partial(_moments, levels))
    if not np.isfinite(sums).all():
        rows.refuse_non_finite()
    return RawGram(*raw), sums / rows.total_weight


def _moments(levels: range, block: CodedBlock) -> tuple[RawGram, Floats]:
    return block.gram(block.weights, levels), block.sums(block.weights[None])[0]


def _covariance(
    raw: RawGram, levels: range, columns: Indices, means: Floats, total: float
) -> Floats:
    places = np.where(columns >= levels.stop, columns - len(levels), columns)
    return raw.upper[np.ix_(places, places)] / total - np.outer(means[columns], means[columns])


def _reported_losses(objective: Objective, estimates: Sequence[Estimate]) -> Floats:
    """Return each fit's sum of the loss that was asked for, and of the one that was minimised."""
    pairs = [(one.reported, one.loss) for one in estimates]

    def work(block: CodedBlock, residuals: Floats, scales: Floats) -> Floats:
        values = [
            [loss.values(own) for loss in two] for two, own in zip(pairs, residuals, strict=True)
        ]
        return np.array(values) @ (block.weights * scales)

    return objective.total(np.array([one.coef for one in estimates]), work)


def _described(
    rows: Rows,
    coordinates: CurveCoordinates,
    gram: Gram,
    means: Floats,
    estimate: Estimate,
    optimum: Optimum,
) -> tuple[Floats, tuple[SmoothFit, ...]]:
    """Return the user's coefficients, in which any intercept has taken each term's mean."""
    coef, terms = coordinates.expand(estimate.coef[:, None])[:, 0], []
    df = _constrained_df(optimum.factor, coordinates.constraints[:, estimate.multipliers > 0])
    for term, columns, places in coordinates.terms:
        own, free = estimate.coef[places], term.expand(estimate.coef[places, None])[:, 0]
        variance = gram.square(own, places) / rows.total_weight - float(means[columns] @ free) ** 2
        if rows.has_intercept:
            mean = float(means[columns] @ coef[columns])
            coef[0], coef[columns] = coef[0] + mean, coef[columns] - mean
        coef[columns] = shaped(term.smooth, coef[columns])
        mean = 0.0 if rows.has_intercept else float(means[columns] @ coef[columns])
        terms.append(SmoothFit(max(float(df[places].sum()), 0.0), mean, max(variance, 0.0) ** 0.5))
    return uncentre_coef(rows, coef), tuple(terms)


def _constrained_df(factor: Factor, active: Floats) -> Floats:
    """Return each coordinate's degrees of freedom, less what the active constraints take."""
    if not active.size:
        return factor.df
    responses = factor.solve(active)
    shares = np.linalg.pinv(active.T @ responses, hermitian=True) @ responses.T
    return factor.df - np.einsum("ij,ji->i", active - factor.precision[:, None] * responses, shares)

"""Huber's (1967) sandwich, for any loss with a derivative: Huber's, a smoothed one or a user's."""

import math

import numpy as np

from gradfit.inference.covariance.clustered import clustered
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.powell import bandwidth
from gradfit.inference.covariance.sandwich import (
    Bread,
    Covariances,
    Refusal,
    empirical_sandwich,
    for_each_fit,
    inverse_of,
)
from gradfit.losses.function import LossFunction
from gradfit.rows import DenseRows, Rows, Subset
from gradfit.rows.effects import residuals_of
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import quantiles_of, repeated, roots_of
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.quantile.program import typical_size
lazy from gradfit.solvers.effects.projection import Projection

METHOD = "robust (sandwich)"
# A smooth derivative is differenced over this share of the typical residual.
SHORT_SPAN = 1e-5
# Around a kink, the differences span this many bandwidths' share of the rows, and at most this.
KINK_WINDOW, WIDEST = 2.0, 0.6
# Every row has this share of the mean curvature, so that a level with none in the bend has a mean.
LEAST_CURVATURE = 1e-6


def with_effects_partialled(
    data: FittedRows, rows: Rows, absorbed: Absorbed, rule: str
) -> FittedRows:
    """Take the effects out of the columns, with each row weighted by the loss's curvature.

    The sandwich of the new columns is the slopes' part of the sandwich of all the coefficients.
    """
    (fit,), (columns, _, weights) = data.fits, absorbed.within.arrays()
    residuals = residuals_of(rows, absorbed.effects, fit.coef, fit.effects)
    span = _span(data, 0, residuals[data.sample.positions], rule)
    curvatures = _curvatures(fit.criterion, residuals, span)
    curvatures = curvatures.clip(LEAST_CURVATURE * (np.abs(curvatures).mean() or 1.0))
    curvatures *= 1.0 if weights is None else weights
    X = Projection(absorbed.layout, curvatures, rows.n_jobs).of(columns).residuals.T
    partialled = DenseRows(X, X @ fit.coef + residuals, weights, **absorbed.within.beside)
    return FittedRows(partialled, data.basis, data.fits, data.seed, data.counts, absorbed)


def huber_covariance(data: FittedRows, rule: str) -> Covariances:
    losses, sampled = [fit.criterion for fit in data.fits], data.residuals(data.sample)
    spans = [_span(data, k, residuals, rule) for k, residuals in enumerate(sampled)]

    def work(block: Subset) -> Floats:
        """Return each fit's Hessian and meat."""
        grams = []
        for loss, residuals, span in zip(losses, data.residuals(block), spans, strict=True):
            hessian = data.gram_of(block.X, block.weights * _curvatures(loss, residuals, span))
            meat = data.gram_of(block.X, block.squared_weights * loss.derivatives(residuals) ** 2)
            grams.append([hessian, meat])
        return np.array(grams)

    hessians, meats = data.total(work).swapaxes(0, 1)
    breads = [_bread(data, k, sampled[k], hessians[k], meats[k]) for k in range(len(losses))]
    if data.clusters:
        return clustered(data, breads, METHOD)
    fits = for_each_fit(
        breads, lambda k, bread: empirical_sandwich(data, bread, meats[k] * data.counts.n / data.df)
    )
    # The derivatives of smoothed quantiles are all but independent of x, as the exact ones are.
    scores = np.array([loss.derivatives(sampled[k]) for k, loss in enumerate(losses)])
    scores = repeated(scores, roots_of(data.sample.frequencies))
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + math.ulp(0)
    return Covariances(fits, METHOD, data.df, scores @ scores.T)


def _curvatures(loss: LossFunction, residuals: Floats, span: float) -> Floats:
    return (loss.derivatives(residuals + span) - loss.derivatives(residuals - span)) / (2 * span)


def _bread(
    data: FittedRows, k: int, residuals: Floats, hessian: Floats, meat: Floats
) -> Bread | Refusal:
    # This is the median, but for any singletons.
    middle = 1 - data.counts.n / data.rows.observations / 2
    size = quantiles_of(np.abs(residuals), middle, data.sample.frequencies)
    if size <= data.zero_residual[k] or not meat.trace():
        return Refusal("Most rows lie on the fit, so there is no noise to take errors from.")
    if np.linalg.eigvalsh(hessian)[0] <= -1e-9 * hessian.trace():
        return Refusal(
            "The loss does not curve upwards at the fit, so the sandwich does not apply."
        )
    usual_variance = meat.trace() * data.rank / hessian.trace() ** 2
    return Bread(inverse_of(hessian), usual_variance, data.fits[k].criterion.derivatives)


def _span(data: FittedRows, k: int, residuals: Floats, rule: str) -> float:
    """Choose the span of the differences, which is wide at a kink or a bend that holds few rows."""
    loss, span = data.fits[k].criterion, SHORT_SPAN * (typical_size(residuals) or 1.0)
    if loss.has_kink or loss.width:
        share = min(KINK_WINDOW * bandwidth(loss.quantile, data.effective_rows, rule), WIDEST)
        # Both shares are of all the rows. The effects may put many of those on the fit.
        kept = (data.df + data.rank) / data.rows.observations
        on_fit = 1 - data.df / data.rows.observations
        window = quantiles_of(
            np.abs(residuals), min(share * kept + on_fit, 1), data.sample.frequencies
        )
        span = max(span, float(window) - 2 * loss.width)
    return span

"""The columns that a result computes for the rows of a design: predictions and intervals."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.design.matrix import predictions_at
from gradfit.design.terms.scales import unscaled
from gradfit.design.terms.sources import Columns
from gradfit.errors import GradfitError, InferenceWarning, warn
from gradfit.inference.distributions import t_critical
from gradfit.inference.intervals import between_quantiles, rearranged, usual_level
from gradfit.inference.records import Inference
from gradfit.options import PredictionOptions, checked_level
from gradfit.results.coverage import calibrated_bounds
from gradfit.results.curves import plain_coef_indices
from gradfit.results.grouped_result import AnyResult, first_of
from gradfit.results.original_scale import undone
from gradfit.results.pools import Pool
from gradfit.results.result import Result, quantiles_of
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Floats, Indices

# Two fitted quantiles cover 2% too little with this many rows for each level of the fixed effects.
FEW_ROWS = 50


class Output(NamedTuple):
    """`compute` gives the named columns by any group's result, from a design and its columns."""

    names: list[str]
    compute: Callable[[Result, CodedMatrix, Columns], Floats]
    # If there is one, this does the same for all the groups of a pool, given each row's place.
    for_pool: Callable[[Pool, CodedMatrix, Indices], Floats] | None = None


def predictions(result: AnyResult, rearrange: bool = True) -> Output:
    first = first_of(result)
    endings = [f"_q{level}" for level in quantiles_of(first.predicted_fits)] or [""]
    names = [f"predicted_{first.target}{ending}" for ending in endings]
    return Output(names, partial(_predictions_at, rearrange), partial(_for_pool, rearrange))


def intervals(
    result: AnyResult, level: float | None, kind: str = "prediction", unseen: str | None = None
) -> Output:
    """Raise at once, before any row is read, unless some group can give such intervals."""
    PredictionOptions(kind=kind)
    quantiles = quantiles_of(first_of(result).predicted_fits)
    if level is None:
        level = 0.95 if kind == "confidence" else usual_level(quantiles)
    several = kind == "confidence" and len(quantiles) > 1
    endings = [f"_q{quantile}" for quantile in quantiles] if several else [""]
    names = [side + ending for ending in endings for side in ("lower", "upper")]
    output = Output(names, partial(_intervals_at, checked_level(level), kind))
    refusals = []
    for group in result.results.values():
        try:
            output.compute(group, group.recipe.no_rows, {})
        except GradfitError as error:
            refusals.append(error)
        else:
            _warn_of_few_rows(result)
            refuses = (unseen or group.recipe.unseen) == "error"
            return output if refuses else Output(names, partial(_or_empty, output))
    raise refusals[0]


def _warn_of_few_rows(result: AnyResult) -> None:
    """A level's fitted quantiles lie among its own rows, so new rows often fall outside them."""
    sizes = [
        fitted.data.observations / sum(effect.count for effect in fitted.recipe.effects)
        for fitted in result.results.values()
        if fitted.recipe.effects and not fitted.calibration
    ]
    if (least := min(sizes, default=FEW_ROWS)) < FEW_ROWS:
        warn(
            f"The fixed effects have only {least:.3g} rows for each level, so the fitted quantiles "
            "are too close together for new rows. Fit with calibrate=0.2 to hold the level.",
            InferenceWarning,
        )


def beside(left: Output, right: Output, prefix: str) -> Output:
    """Join two outputs, with a prefix on the names of the second."""
    names = left.names + [prefix + name for name in right.names]
    return Output(names, partial(_both, left, right))


# Outputs travel to Dask's workers, so they are made of partial functions and not of closures.
def _both(left: Output, right: Output, result: Result, X: CodedMatrix, columns: Columns) -> Floats:
    return np.hstack([left.compute(result, X, columns), right.compute(result, X, columns)])


def _or_empty(output: Output, result: Result, X: CodedMatrix, columns: Columns) -> Floats:
    try:
        return output.compute(result, X, columns)
    except GradfitError:  # A small group may lack the rows that an interval needs.
        return np.full((len(X), len(output.names)), np.nan)


def _predictions_at(rearrange: bool, result: Result, X: CodedMatrix, columns: Columns) -> Floats:
    values = predictions_at(X, len(X), result.fits, rearrange, result.recipe.scale)
    return undone(result, values, columns, is_fitted=True)


def _for_pool(rearrange: bool, pool: Pool, X: CodedMatrix, places: Indices) -> Floats:
    values = pool.predictions(X, places)
    return rearranged(values, pool.first.quantiles) if rearrange else values


def _intervals_at(
    level: float, kind: str, result: Result, X: CodedMatrix, columns: Columns
) -> Floats:
    return undone(result, _bounds(level, kind, result, X), columns, kind == "confidence")


def _bounds(level: float, kind: str, result: Result, X: CodedMatrix) -> Floats:
    quantiles, for_target, n = result.quantiles, kind == "prediction", len(X)
    centres, scale = predictions_at(X, n, result.fits, for_target), result.recipe.scale
    if for_target and result.calibration:
        return calibrated_bounds(
            unscaled(centres, scale), scale, quantiles, result.calibration, level
        )
    if for_target and quantiles:
        return between_quantiles(unscaled(centres, scale), quantiles, level)
    if not for_target and result.recipe.effects:
        raise GradfitError(
            "Fixed effects have no standard errors, so a prediction has no confidence interval. "
            "The slopes' intervals are in tidy()."
        )
    if for_target and (result.loss != "squared" or result.penalty or result.recipe.effects):
        raise GradfitError("For this model, a prediction interval needs a fit with calibrate=0.2.")
    variances, inference = _variances(result, X, n, strict=not for_target), result.inference
    assert inference is not None
    squares = t_critical(level, inference.df) ** 2 * variances
    if for_target:  # Clusters and draws take no degrees of freedom from the noise.
        df, variance = _noise(result, inference)
        squares += t_critical(level, max(df, 1)) ** 2 * variance
    half_widths = np.sqrt(squares)
    # Sorting a band's edges keeps its coverage (Chernozhukov, Fernández-Val and Galichon 2009).
    edges = [centres - half_widths, centres + half_widths]
    complete = ~np.isnan(half_widths).any(axis=1)
    for edge in edges:
        edge[complete] = rearranged(edge[complete], quantiles)
    return unscaled(np.stack(edges, axis=-1).reshape(n, 2 * len(result.fits)), scale)


def _noise(result: Result, inference: Inference) -> tuple[int, float]:
    """Return the degrees of freedom and the variance of a new row about a least-squares fit."""
    recipe, rows, variance = result.recipe, result.data.observations, inference.variance or 0.0
    flexibility = sum(smooth.df for smooth in result.fits[0].smooths)
    plain = recipe.intercept + len(plain_coef_indices(recipe)) - len(result.redundant)
    errors = inference.fits[0].std_error[recipe.intercept :]
    if any(np.isnan(errors[smooth.first]) for smooth in recipe.smooths):
        variance *= 1 + flexibility / rows  # Curves with no covariance add their mean variance.
    return rows - plain - math.ceil(flexibility), variance


def _variances(result: Result, X: CodedMatrix, n: int, strict: bool) -> Floats:
    """Return the variance of each fit's prediction at each row.

    If `strict`, it is NaN where the row uses a term that has no standard error.
    """
    coefficients, intercept = result.coefficients, result.recipe.intercept
    variances = np.empty((n, len(result.fits)))
    roots = [coefficients.root(k) for k in range(len(result.fits))]
    # A coefficient that is not identified shows no error, but a prediction with it has one.
    errors = np.array([fit.std_error for fit in coefficients.known.fits], np.float64)
    no_error = np.isnan(errors) & ~np.isin(coefficients.names, result.redundant)
    if strict and intercept and no_error[:, 0].all():
        raise GradfitError(
            "The intercept has no standard error, so no prediction has a confidence interval. "
            "The summary says why."
        )
    if strict and any(no_error[:, intercept + one.first].all() for one in result.recipe.smooths):
        raise GradfitError(
            "The curves of this model keep no joint covariance, so a prediction has no confidence "
            "interval. Use fewer knots or quantiles, or see each curve's band in plot_terms()."
        )
    for rows, chunk in X.chunks():
        for k, root in enumerate(roots):
            deviations = chunk @ root[intercept:] + root[0] * intercept
            variances[rows, k] = np.einsum("ij,ij->i", deviations, deviations)
            if strict and no_error[k].any():
                uses = (
                    abs(chunk) @ no_error[k, intercept:].astype(float) + intercept * no_error[k, 0]
                    > 0
                )
                variances[rows, k][uses] = np.nan
    return variances

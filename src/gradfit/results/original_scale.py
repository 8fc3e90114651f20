"""A result as it is seen on the scale of its target's column, with the transform undone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from gradfit.design.account import TRAIN
from gradfit.design.matrix import Design
from gradfit.design.terms.inverse import Inverse, Multiplier, no_inverse
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns, ColumnSource, Expression, Source
from gradfit.design.terms.term import Number
from gradfit.errors import OptionError
from gradfit.inference.smearing import Points, reduced
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result, Retransformation
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.tables.column import Column

# The residuals are reduced this many at a time, which stay in the processor's cache.
CACHED_ROWS = 16_384

type Findings = tuple[list[Points], bool]
# This works on the rows of some roles, as `Prepared.each` does.
type Each = Callable[[dict[str, Callable[[Design], Findings]]], dict[str, list[Findings]]]


def learn_retransformation(recipe: Recipe, fits: list[Fit], each: Each) -> Retransformation:
    """Make a pass over the training rows, if undoing the transform would need one."""
    try:
        inverse = _inverse_of(recipe)
    except OptionError:
        inverse = None
    if inverse is None or not (_smears(inverse, fits) or inverse.has_root):
        return Retransformation()
    parts, failures = zip(*each({TRAIN: partial(_surveyed, inverse, fits)})[TRAIN], strict=True)
    if len(points := list(chain(*parts))) > 1:
        points = [reduced(points, inverse.rate, inverse.degree)]
    residuals, weights = points[0] if points else np.empty((2, 0))
    shares = weights / weights.sum()
    return Retransformation(tuple(residuals.tolist()), tuple(shares.tolist()), any(failures))


def _surveyed(inverse: Inverse, fits: list[Fit], rows: Design) -> Findings:
    """Reduce the residuals, and say whether the inverse fails to give some row's value back."""
    points, fails = list[Points](), False
    if _smears(inverse, fits):
        predictions, rate, degree = rows.predictions(fits)[:, 0], inverse.rate, inverse.degree
        for start in range(0, len(rows.y), CACHED_ROWS):
            residuals = rows.y[(some := slice(start, start + CACHED_ROWS))] - predictions[some]
            weights = np.ones(len(residuals)) if rows.weights is None else rows.weights[some]
            points.append(reduced([(residuals, weights)], rate, degree))
    if inverse.has_root:
        actual = rows.columns[inverse.column].values
        errors = abs(inverse.applied(rows.y, partial(_values, rows.columns)) - actual)
        fails = not (errors <= 1e-6 * (abs(actual) + abs(actual).mean())).all()
    return points, fails


def on_original_scale(result: AnyResult) -> AnyResult:
    """Return a result that predicts, scores and names the column, and reads what that needs."""
    if isinstance(result, Result):
        return _with_inverse(result)
    results = {k: _with_inverse(group) for k, group in result.results.items()}
    if len({group.target for group in results.values()}) > 1:
        raise OptionError("original_scale cannot tell which column of the target is predicted.")
    return replace(result, results=results)


def _with_inverse(result: Result) -> Result:
    recipe, learnt = result.recipe, result.retransformation
    if recipe.target is None or (inverse := _inverse_of(recipe)) is None:
        return result
    target = recipe.target.source
    if learnt.is_ambiguous:
        raise no_inverse(target, "the base of its power is negative in some training rows")
    if _smears(inverse, result.fits) and not learnt.residuals:
        raise no_inverse(
            target,
            "a mean needs the training residuals, which a model file before format 5 does not "
            "keep. Fit the model again",
        )
    added = [(Multiplier if one in inverse.factors else Number)(one) for one in inverse.operands]
    column = Number(ColumnSource(inverse.column))
    # A column of the target is never filled.
    fills = recipe.fills and {
        name: x for name, x in recipe.fills.items() if name not in target.columns
    }
    recipe = replace(recipe, target=column, factors=[*added, *recipe.factors], fills=fills)
    return replace(result, target=inverse.column, recipe=recipe, inverse=inverse)


def _inverse_of(recipe: Recipe) -> Inverse | None:
    """Return None if the target has no transform."""
    if recipe.target is None or not isinstance(target := recipe.target.source, Expression):
        return None
    return Inverse.of(target, recipe)


def _smears(inverse: Inverse, fits: list[Fit]) -> bool:
    """A quantile passes through any monotone transform, and a mean through a linear one."""
    return (
        fits[0].quantile is None and fits[0].criterion.name != "absolute" and not inverse.is_linear
    )


def undone(result: Result, values: Floats, columns: Columns, is_fitted: bool) -> Floats:
    """Undo any transform of some columns, which are in the order of their quantiles or bounds.

    Values that are `is_fitted` estimate a mean or a quantile, and others bound a new row's target.
    """
    if (inverse := result.inverse) is None or not len(values):
        return values
    operands = {source: _values(columns, source)[:, None] for source in inverse.operands}
    return undone_with(result, values, operands, is_fitted)


def undone_with(
    result: Result, values: Floats, operands: Mapping[Source, Floats], is_fitted: bool
) -> Floats:
    inverse = result.inverse
    assert inverse is not None
    values = smeared(result, values, operands.__getitem__, is_fitted)
    values = np.where(np.isfinite(values), values, np.nan)
    return values[:, ::-1] if inverse.is_decreasing else values


def smeared(
    result: Result, values: Floats, read: Callable[[Source], Floats], is_fitted: bool = True
) -> Floats:
    """Apply the inverse, and for a mean average it over the training residuals."""
    inverse, learnt = result.inverse, result.retransformation
    assert inverse is not None
    if not (is_fitted and learnt.residuals):
        return inverse.applied(values, read)
    points = zip(learnt.residuals, learnt.weights, strict=True)
    parts = (
        weight * inverse.for_mean.applied(values + residual, read) for residual, weight in points
    )
    with np.errstate(all="ignore"):
        return sum(parts, next(parts))


def _values(columns: Columns, source: Source) -> Floats:
    value = source.value(columns)
    assert isinstance(value, Column)
    return value.values

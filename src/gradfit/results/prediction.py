"""What a saved record predicts for the columns of a design, and with what intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradfit.design.matrix import in_chunks, predictions_at
from gradfit.design.terms.recipe import Matrix
from gradfit.errors import GradfitError, OptionError
from gradfit.inference.coefficients import checked_level
from gradfit.inference.distributions import t_critical
from gradfit.inference.intervals import between_quantiles, calibrated, rearranged, usual_level
from gradfit.results.result import Record
from gradfit.runtime.arrays import Floats


@dataclass(frozen=True)
class IntervalScore:
    """How prediction intervals did on some rows, each of which counts once."""

    level: float
    rows: int
    coverage: float
    below: float  # The share of targets under their intervals.
    above: float
    width: float  # The mean.


def interval_tally(y: Floats, intervals: Floats) -> Floats:
    """The rows that have an interval, those below and above it, and the sum of the widths."""
    low, high = intervals.T
    return np.array([np.sum(low == low), np.sum(y < low), np.sum(y > high), np.nansum(high - low)])


def interval_score(level: float, tallies: Sequence[Floats]) -> IntervalScore:
    rows, below, above, width = np.sum(tallies, axis=0).tolist()
    rows, count = int(rows), rows or np.nan
    return IntervalScore(
        level, rows, (rows - below - above) / count, below / count, above / count, width / count
    )


def point_at(record: Record, X: Matrix, n: int, rearrange: bool) -> Floats:
    return predictions_at(X, n, record.fits, rearrange)


def interval_names(record: Record, kind: str) -> list[str]:
    several = kind == "confidence" and len(record.fits) > 1
    endings = [f"_q{level}" for level in record.quantiles] if several else [""]
    return [side + ending for ending in endings for side in ("lower", "upper")]


def interval_at(record: Record, X: Matrix, n: int, level: Any, kind: str) -> Floats:
    """The columns that `interval_names` names."""
    if kind not in ("prediction", "confidence"):
        raise OptionError(f"kind must be 'prediction' or 'confidence', not {kind!r}.")
    quantiles, inference = record.quantiles, record.inference
    if level is None:
        level = 0.95 if kind == "confidence" else usual_level(quantiles)
    level, predictions = (
        checked_level(level),
        predictions_at(X, n, record.fits, kind == "prediction"),
    )
    if kind == "prediction" and record.calibration:
        return calibrated(predictions, quantiles, record.calibration, level)
    if kind == "prediction" and quantiles:
        return between_quantiles(predictions, quantiles, level)
    if kind == "prediction" and (record.loss != "squared" or record.penalty):
        raise GradfitError("For this model, a prediction interval needs a fit with calibrate=0.2.")
    variances = _variances(record, X, n, strict=kind == "confidence")
    assert inference is not None
    squares = t_critical(level, inference.df) ** 2 * variances
    if kind == "prediction":  # Clusters and draws take no degrees of freedom from the noise.
        df = record.data.rows - record.recipe.intercept - len(record.terms) + len(record.redundant)
        squares += t_critical(level, max(df, 1)) ** 2 * (inference.variance or 0.0)
    reach = np.sqrt(squares)
    # Sorting a band's edges keeps its coverage (Chernozhukov, Fernández-Val and Galichon 2009).
    edges, whole = [predictions - reach, predictions + reach], ~np.isnan(reach).any(axis=1)
    for edge in edges:
        edge[whole] = rearranged(edge[whole], quantiles)
    return np.stack(edges, axis=-1).reshape(n, 2 * len(record.fits))


def _variances(record: Record, X: Matrix, n: int, strict: bool) -> Floats:
    """Of each fit's prediction at each row. If `strict`, NaN where it uses a term with no error."""
    coefficients, intercept = record.coefficients, record.recipe.intercept
    variances = np.empty((n, len(record.fits)))
    roots = [coefficients.root(k) for k in range(len(record.fits))]
    # A coefficient that is not identified shows no error, but a prediction with it has one.
    errors = np.array([fit.std_error for fit in coefficients.known.fits], np.float64)
    blank = np.isnan(errors) & ~np.isin(coefficients.names, record.redundant)
    for rows, chunk in in_chunks(X, n):
        for k, root in enumerate(roots):
            moves = chunk @ root[intercept:] + root[0] * intercept
            variances[rows, k] = np.einsum("ij,ij->i", moves, moves)
            if strict and blank[k].any():
                uses = abs(chunk) @ blank[k, intercept:].astype(float) + intercept * blank[k, 0] > 0
                variances[rows, k][uses] = np.nan
    return variances

"""Predictions that do not cross, and intervals around them.

Sorting each row's quantiles never makes them less accurate (Chernozhukov, Fernández-Val and
Galichon 2010). Calibration is that of Romano, Patterson and Candès (2019).
"""

import math
from collections.abc import Sequence

import numpy as np

from gradfit.errors import GradfitError
from gradfit.inference.records import Calibration, Margins
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
from gradfit.text import counted

# A large calibration keeps its scores at these levels. Any other level gets the next one up.
KEPT_LEVELS = np.concatenate([np.arange(1, 1000) / 1000, 1 - np.arange(1, 100) / 100_000])
# Levels that differ by less than this are the same.
SAME = 1e-9


def rearranged(predictions: Floats, quantiles: Sequence[float]) -> Floats:
    """Sort each row, in place, into the order of the quantiles."""
    if len(quantiles) > 1:
        predictions.sort(axis=1)
        if list(quantiles) != sorted(quantiles):
            predictions[:] = predictions[:, np.argsort(np.argsort(quantiles)).tolist()]
    return predictions


def usual_level(quantiles: Sequence[float]) -> float:
    return round(max(quantiles) - min(quantiles), 12) if len(quantiles) > 1 else 0.9


def nested_pairs(quantiles: Sequence[float]) -> list[tuple[int, int]]:
    """Return the places of the outermost two quantiles, of the next two, and so on."""
    order = np.argsort(quantiles).tolist() or [0]
    return [(order[k], order[-1 - k]) for k in range(max(len(order) // 2, 1))]


def between_quantiles(predictions: Floats, quantiles: Sequence[float], level: float) -> Floats:
    """Select the most central two fitted quantiles that span the level."""
    spans = np.subtract.outer(quantiles, quantiles)
    if not len(pairs := np.argwhere(np.abs(spans + level) < SAME)):
        raise GradfitError(
            f"A {100 * level:g}% prediction interval needs the quantiles {(1 - level) / 2:g} and "
            f"{(1 + level) / 2:g}. Fit those, or fit with calibrate=0.2, which allows any level."
        )
    return predictions[:, min(pairs, key=lambda pair: abs(sum(quantiles[k] for k in pair) - 1))]


def shortfalls(predictions: Floats, y: Floats, quantiles: Sequence[float]) -> Floats:
    """Measure how far each y is outside each of the `nested_pairs`."""
    pairs = nested_pairs(quantiles)
    return np.array([np.maximum(predictions[:, a] - y, y - predictions[:, b]) for a, b in pairs])


def calibrate(scores: Sequence[Series], n: int, quantiles: Sequence[float]) -> Calibration:
    """Keep the order statistics of the `shortfalls` of `n` rows."""
    ranks = np.arange(1, min(n, len(KEPT_LEVELS)) + 1)
    if n > len(KEPT_LEVELS):
        ranks = np.unique([n, *(min(_rank(n, level), n) for level in KEPT_LEVELS.tolist())])
    margins = [
        Margins(low, high, series.ranked(ranks - 1))
        for (low, high), series in zip(nested_pairs(quantiles), scores, strict=True)
    ]
    return Calibration(n, ranks, margins)


def _rank(n: int, level: float) -> int:
    return math.ceil((n + 1) * level - SAME)


def level_holds(calibration: Calibration, level: float) -> bool:
    """Return whether there were enough rows to calibrate this level."""
    return _rank(calibration.rows, level) <= calibration.rows


def calibrated(
    predictions: Floats, quantiles: Sequence[float], calibration: Calibration, level: float
) -> Floats:
    """Move the closest pair of quantiles apart or together until they hold the level."""
    rank = _rank(calibration.rows, level)
    if not level_holds(calibration, level):
        raise GradfitError(
            f"A calibrated {100 * level:g}% interval needs at least "
            f"{math.ceil(level / (1 - level) - 1e-6):,} calibration rows, and this model has "
            f"{counted(calibration.rows, 'row')}. Raise calibrate, or lower the level."
        )
    pair = calibration.margins[0]
    if len(calibration.margins) > 1:
        pair = min(
            calibration.margins,
            key=lambda pair: abs(quantiles[pair.high] - quantiles[pair.low] - level),
        )
    low, high = predictions[:, pair.low], predictions[:, pair.high]
    # An interval that would be empty shrinks only to its middle.
    margin = np.maximum(pair.scores[calibration.ranks.searchsorted(rank)], (low - high) / 2)
    return np.column_stack([low - margin, np.maximum(high + margin, low - margin)])

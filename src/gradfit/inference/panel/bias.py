"""The bias that short levels cause where the noise's scale follows a term, and what is done for it.

Take y = a + xβ + σ(x)e (Machado and Santos Silva 2019), whose slopes at quantile τ are
β + σ'Q(τ). The exact fit's are about β + σ'q, where q is the mean of e at the points where two
rows of a level meet at the quantile. With few rows q is not Q(τ), and more levels do not help. So
the bias is the slope of log σ, times a gap that depends on the quantile, the periods and the shape
of the noise. It is too rough to subtract: a small one widens the error, and a large one withholds
it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.inference.covariance.sandwich import Covariance, inverse_of
from gradfit.inference.panel.design import SAMPLE, Panel, gram_of
from gradfit.inference.panel.kernels.passes import sums_by_label
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import at, every, ranked, sum_of

# Residuals are clipped at this many times their median size, so that heavy tails add little noise.
CLIPPED = 4.5
# A squared bias counts as far as it passes this many times its own variance, and then this many
# times over, since it is rough. Less doubt or more allowance widens unbiased fits' intervals too.
DISCOUNT, ALLOWANCE = 2.0, 2.0
# With fewer periods than this a bias is harder to see and larger, so it is doubted less.
FEW_PERIODS = 4
# An error is withheld if the bias is this many times its own error, and this many times the term's.
SIGNIFICANT, LARGE = 2.6, 2.0
# The gap is integrated over this many bins.
BINS = 16
# With frequencies, at most this many order statistics give the shape of the noise.
RANKS = 100_000

BIASED = (
    "the spread of the noise changes with it, and with so few rows in each level that biases its "
    "estimate by far more than its error. Try a quantile nearer the median, longer levels, or a "
    "target whose spread is steadier, such as its log"
)
WIDENED = (
    "Levels of few rows would bias a term if the spread of the noise changed with it. The data "
    "leave that in doubt, so some errors are widened to allow for it."
)


class Scale(NamedTuple):
    """How the noise's scale follows the terms."""

    slopes: Floats  # These are the slopes of its log on the user's terms.
    errors: Floats
    noise: Floats  # These are the residuals at the mean scale, in ascending order.


def scale_of(panel: Panel) -> Scale | None:
    """Regress the sizes of the residuals from each level's mean."""
    X, weights, to_user, periods = panel.X, panel.weights, panel.data.to_user, panel.periods
    kept, total, n = weights > 0, weights.sum(), panel.rows.observations
    noise, frequencies = panel.noise.copy(), at(panel.frequencies, kept)
    sample = np.abs(noise[kept][every(panel.n // SAMPLE | 1, frequencies)])
    limit = CLIPPED * (float(np.median(sample)) or float(sample.mean()))
    noise -= X @ (weights * noise.clip(-limit, limit)) / n @ X
    left = (1 - 1 / np.maximum(panel.unit_sizes, 2)) * panel.df / (panel.n - panel.n_units)
    noise /= np.sqrt(left)[panel.units]
    sizes = np.minimum(np.abs(noise), limit)
    if not (unclipped := float(weights * sizes @ (sizes < limit)) / total):
        return None
    sizes = (sizes - weights @ sizes / total) / unclipped

    # A residual takes this share of its scale from its own row, and the rest from its level.
    own = max((periods - 2) / (periods - 1), 0.02)
    means = np.bincount(panel.units, weights * sizes) / np.bincount(panel.units, weights + 1e-300)
    variance = sum_of((sizes - means[panel.units])[kept] ** 2, frequencies) / (
        panel.n - panel.n_units
    )
    within = to_user @ (X @ (weights * sizes)) / (n * own)
    within_errors = _errors(to_user, gram_of(X, panel.score_weights**2)) / (n * own)
    within_errors *= math.sqrt(max(variance, 0.1))

    # Differences between levels say more, and with two periods they are all that there is. They may
    # also come from the levels' own scales, which cause no bias, so they must agree with the above.
    columns = panel.data.transform @ np.array(panel.rows.arrays().columns)
    columns -= (1 - own) * X + (columns @ weights / total)[:, None]
    inverse = inverse_of(gram_of(columns, weights))
    coef = inverse @ (columns @ (weights * sizes))
    fitted, influence = coef @ columns, to_user @ inverse
    sums = sums_by_label(columns, weights * (sizes - fitted), panel.units, len(means))
    pooled_errors = np.maximum(
        _errors(influence, sums @ sums.T), math.sqrt(max(variance, 0.1)) * _errors(to_user, inverse)
    )
    pooled = to_user @ coef
    slopes = pooled.clip(within - within_errors, within + within_errors)
    errors = np.where(slopes == pooled, pooled_errors, within_errors)
    noise = _in_order((noise / (1 + fitted).clip(1 / 3, 3))[kept], frequencies)
    return Scale(slopes, errors, _unblurred(noise, periods))


def _errors(influence: Floats, covariance: Floats) -> Floats:
    return np.sqrt(np.abs(np.vecdot(influence @ covariance, influence)))


def _in_order(noise: Floats, frequencies: Floats | None) -> Floats:
    """Sort the observations, or evenly spaced ones if frequencies make them too many."""
    if frequencies is None:
        return np.sort(noise)
    n = int(frequencies.sum())
    return ranked(noise, np.linspace(0, n - 1, min(n, RANKS)).round().astype(np.int64), frequencies)


def _unblurred(noise: Floats, periods: float) -> Floats:
    """Restore the skewness that subtracting a level's mean took from the sorted residuals."""
    kept = max((periods - 2) / math.sqrt(periods * (periods - 1)), 0.4)
    return np.sort(noise + (1 / kept - 1) * (noise + noise[::-1]) / 2)


def gap_of(noise: Floats, quantile: float, periods: float) -> float:
    """Return q − Q(τ). Rows k and k + 1 of T meet with the density Beta(k, T − k) × f."""
    k = min(max(quantile * periods, 1), periods - 1)
    mean = k / periods
    reach = 4 * math.sqrt(mean * (1 - mean) / (periods + 1))
    levels = np.linspace(max(mean - reach, 0), min(mean + reach, 1), 2 * BINS + 1)
    values = noise[np.rint(np.append(levels, quantile) * (len(noise) - 1)).astype(np.int64)]
    middles, spacings = levels[1::2], np.diff(values[:-1:2])
    if not spacings.any():
        return float(values[0] - values[-1])
    logs = (k - 1) * np.log(middles) + (periods - k - 1) * np.log1p(-middles)
    least = 0.05 * np.median(spacings[spacings > 0])
    weights = np.exp(logs - logs.max()) / np.maximum(spacings, least)
    return float(weights @ values[1:-1:2] / weights.sum() - values[-1])


def allowing_for_bias(
    covariance: Covariance,
    scale: Scale | None,
    quantile: float,
    periods: float,
    steps: Floats | float,
) -> Covariance:
    """Add the bias to the root as one more column, and withhold the terms that it dominates.

    A term that ties make move in `steps` is no surer than half of one.
    """
    if covariance.root is None or scale is None:
        return covariance
    gap, errors = gap_of(scale.noise, quantile, periods), np.linalg.norm(covariance.root, axis=1)
    biases, bias_errors = gap * scale.slopes, abs(gap) * scale.errors
    is_biased = np.abs(biases) > np.maximum(
        SIGNIFICANT * bias_errors, LARGE * np.maximum(errors, steps / 2)
    )
    doubt = DISCOUNT * min((periods - 1) / (FEW_PERIODS - 1), 1)
    added = np.sqrt(ALLOWANCE * np.maximum(biases**2 - doubt * bias_errors**2, 0))
    is_withheld = np.any([is_biased, *covariance.withheld.values()], axis=0)
    notes = covariance.notes + [WIDENED] * bool(((added > errors / 2) & ~is_withheld).any())
    if min(quantile, 1 - quantile) * periods < 1 - 1e-9:
        nearest = 1 / periods if quantile < 0.5 else 1 - 1 / periods
        notes.append(
            f"With about {periods:.0f} rows for each level, quantile {quantile:g} has much the "
            f"same slopes as {nearest:.2g}. They hold for it if each term shifts all of the noise "
            "alike, which such short levels can only partly check."
        )
    root = np.column_stack([covariance.root, np.copysign(added, biases)])
    withheld = covariance.withheld | {BIASED: is_biased}
    # Percentiles know nothing of a bias, so a term that has one goes by its error.
    curves = tuple(
        None if added[j] > errors[j] / 2 else curve for j, curve in enumerate(covariance.confidence)
    )
    return replace(covariance, root=root, notes=notes, withheld=withheld, confidence=curves)

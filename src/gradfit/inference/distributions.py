"""Tails of the t and F distributions.

SciPy has them, but importing `scipy.special` takes 0.13 s. That would add 14% to a small
`gradfit fit`, and 35% to `gradfit summary` and to a prediction with intervals.
"""

import math
from functools import lru_cache

import numpy as np

from gradfit.runtime.arrays import Floats, Indices

# Beyond this the tails no longer change, and the logarithms of the gamma function lose digits.
MAX_DF = 1e7
# A continued fraction ends when a term changes it by less than this share, or after so many terms.
CONVERGED, MAX_TERMS = 1e-15, 100_000
# Newton's method ends after a step this small, which leaves an error of about its square.
SMALL_STEP = 1e-8
# This limit is far above the five or six steps that are usual.
MAX_STEPS = 50


def f_tail(statistic: float, numerator: float, denominator: float) -> float:
    """Return the chance of a larger F. For t², the numerator's degrees of freedom are 1."""
    if not 0 < statistic < math.inf:
        return math.nan if math.isnan(statistic) else float(statistic <= 0)
    a, b = min(denominator, MAX_DF) / 2, numerator / 2
    x, rest = a / (a + b * statistic), b * statistic / (a + b * statistic)
    if x < (a + 1) / (a + b + 2):
        return _incomplete_beta(a, b, x, rest)
    return 1 - _incomplete_beta(b, a, rest, x)


def t_tails(statistics: Floats, df: Indices) -> Floats:
    """Return `f_tail` of the square of each t, for more of them than a loop would be quick for."""
    with np.errstate(over="ignore"):
        squares = statistics * statistics
    tails = np.where(np.isnan(statistics), np.nan, statistics == 0)
    places = np.flatnonzero((squares > 0) & (squares < np.inf))
    halves, kinds = np.unique(np.minimum(df[places], MAX_DF) / 2, return_inverse=True)
    scales = np.array([_log_scale(half, 0.5) for half in halves.tolist()])[kinds]
    a, other = halves[kinds], squares[places] / 2
    x, rest = a / (a + other), other / (a + other)
    is_direct = x < (a + 1) / (a + 2.5)
    a, b, x, rest = np.where(is_direct, [a, 0 * a + 0.5, x, rest], [0 * a + 0.5, a, rest, x])
    with np.errstate(divide="ignore"):
        shares = np.exp(scales + a * np.log(x) + b * np.log(rest)) / a
    pending, above, below = np.arange(len(a)), np.ones(len(a)), np.zeros(len(a))
    for k in range(1, MAX_TERMS):
        above, below = _next_ratios(k, a, b, x, above, below)
        shares[pending] /= (change := above * below)
        if k % 2:
            keep = np.flatnonzero(abs(change - 1) >= CONVERGED)
            a, b, x, above, below = (values[keep] for values in (a, b, x, above, below))
            if not len(pending := pending[keep]):
                break
    tails[places] = np.where(is_direct, shares, 1 - shares)
    return tails


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Sum the continued fraction of the regularised function at x = 1 − rest (DLMF 8.17.22)."""
    if not x:
        return 0.0
    fraction, above, below = 1.0, 1.0, 0.0
    for k in range(1, MAX_TERMS):
        above, below = _next_ratios(k, a, b, x, above, below)
        fraction *= above * below
        if k % 2 and abs(above * below - 1) < CONVERGED:
            break
    return math.exp(_log_scale(a, b) + a * math.log(x) + b * math.log(rest)) / (a * fraction)


def _next_ratios[V: (float, Floats)](k: int, a: V, b: V, x: V, above: V, below: V) -> tuple[V, V]:
    """Take the fraction's `k`th term by Lentz's method, in which a tiny number stands for zero."""
    m = k // 2
    term = x * (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) / ((a + k - 1) * (a + k))
    return 1 + term / above + 1e-300, 1 / (1 + term * below + 1e-300)


def _log_scale(a: float, b: float) -> float:
    return math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)


@lru_cache(maxsize=64)
def t_critical(level: float, df: float) -> float:
    """Find the t that leaves `level` between it and its negative.

    The logarithm of the tail is concave in that of t, so Newton's method converges from any start.
    """
    df, t = min(max(df, 1), MAX_DF), math.sqrt(-2 * math.log(1 - level))
    for _ in range(MAX_STEPS if t else 0):
        tail = f_tail(t * t, 1, df)
        log_density = _log_scale(df / 2, 0.5) - (df + 1) / 2 * math.log1p(t * t / df)
        slope = 2 * t * math.exp(log_density) / math.sqrt(df) / tail
        t *= math.exp(step := math.log(tail / (1 - level)) / slope)
        if abs(step) < SMALL_STEP:
            break
    return t + 0.0

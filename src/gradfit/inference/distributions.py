"""Tails of the t and F distributions.

SciPy has them, but importing `scipy.special` takes 0.13 s. That would add 14% to a small
`gradfit fit`, and 35% to `gradfit summary` and to a prediction with intervals.
"""

import math
from functools import lru_cache

# Beyond this the tails no longer change, and the logarithms of the gamma function lose digits.
MAX_DF = 1e7


def f_tail(statistic: float, numerator: float, denominator: float) -> float:
    """Return the chance of a larger F. For t², the numerator's degrees of freedom are 1."""
    if not 0 < statistic < math.inf:
        return math.nan if math.isnan(statistic) else float(statistic <= 0)
    a, b = min(denominator, MAX_DF) / 2, numerator / 2
    x, rest = a / (a + b * statistic), b * statistic / (a + b * statistic)
    if x < (a + 1) / (a + b + 2):
        return _incomplete_beta(a, b, x, rest)
    return 1 - _incomplete_beta(b, a, rest, x)


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """Sum the continued fraction of the regularised function at x = 1 − rest (DLMF 8.17.22)."""
    if not x:
        return 0.0
    fraction, above, below = 1.0, 1.0, 0.0
    for k in range(1, 100_000):
        m = k // 2
        term = x * (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) / ((a + k - 1) * (a + k))
        above, below = (1 + term / above) or 1e-300, 1 / ((1 + term * below) or 1e-300)
        fraction *= above * below
        if k % 2 and abs(above * below - 1) < 1e-15:
            break
    scale = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    return math.exp(scale + a * math.log(x) + b * math.log(rest)) / (a * fraction)


@lru_cache(maxsize=64)
def t_critical(level: float, df: float) -> float:
    """Find the t that leaves `level` between it and its negative."""
    low, high = -50.0, 50.0  # The bisection is on the logarithm of t.
    for _ in range(56):
        middle = (low + high) / 2
        beyond = f_tail(math.exp(2 * middle), 1, df) > 1 - level
        low, high = (middle, high) if beyond else (low, middle)
    return math.exp(high)

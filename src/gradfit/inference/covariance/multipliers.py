"""The bootstrap's random numbers.

Each depends only on its draw's key and its row's label, so neither threads nor storage change it.
"""

import math

import numpy as np

from gradfit.inference.kernels.sums import multipliers
from gradfit.runtime.arrays import Floats, Indices

# These tables hold equally likely values with a variance of 1: exponential ones, and Mammen's two.
_MIDDLES = (np.arange(256) + 0.5) / 256
EXPONENTIAL = -np.log1p(-_MIDDLES)
EXPONENTIAL[-1] += 0.44  # This makes up for the spread within the last stretch.
EXPONENTIAL /= EXPONENTIAL.mean()
_HIGH = (5 + math.sqrt(5)) / 10 < _MIDDLES
MAMMEN = (_HIGH - _HIGH.mean()) / _HIGH.std()


def drawn_weights(key: int, weights: Floats, labels: Indices) -> Floats:
    """Multiply each weight by its label's exponential number in one draw."""
    return weights * multipliers(labels, np.array([key]), EXPONENTIAL)[0]

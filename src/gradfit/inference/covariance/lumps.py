"""Whether the residuals around a quantile's fit are too lumpy to have a density.

A rounded target does no harm where the fitted values spread its steps over the window evenly.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from gradfit.inference.kernels.window import is_discrete
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import distinct, size_of

# A discrete target's residuals are lumpy if the ties on the fit make a step of this many errors.
LONG_STEP = 0.5
# Where one value is common enough for such a step, they are if they stray from an even spread by
# this many times the root of the window's rows, and by this share of them.
UNEVEN, UNEVEN_SHARE = 1.2, 0.03
# Under this many rows in the window, chance can tilt the fit enough to spread a lump. They then are
# if one value of the target has this share of the window.
SMALL_WINDOW, HEAP = 600, 0.15
# Under this many, the rows are too few to show that a discrete target's residuals are even.
TINY_WINDOW = 100


class Near(NamedTuple):
    """The rows near a fit."""

    sizes: Floats  # These are the absolute residuals.
    y: Floats
    frequencies: Floats | None

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        sizes, y, frequencies = zip(*parts, strict=True)
        counts = None if frequencies[0] is None else np.concatenate(frequencies)
        return cls(np.concatenate(sizes), np.concatenate(y), counts)


def repeats_often(window: Near) -> bool:
    y, size = np.sort(window.y), size_of(len(window.y), window.frequencies)
    return is_discrete(1 + int(np.count_nonzero(y[1:] != y[:-1])), size)


def is_lumpy(window: Near, tied: int, rank: int, noise: float) -> bool:
    """Judge a discrete window. So many rows are `tied`, and the count below has this `noise`."""
    size = size_of(len(window.y), window.frequencies)
    if size < TINY_WINDOW or tied - rank > LONG_STEP * noise * math.sqrt(rank):
        return True
    heap = distinct(window.y, window.frequencies)[1].max()
    if size < SMALL_WINDOW and heap > HEAP * size:
        return True
    return bool(heap > LONG_STEP * noise) and _is_uneven(window, rank)


def _is_uneven(window: Near, interpolated: int) -> bool:
    """Apply Kolmogorov's test to the sizes of the residuals."""
    order = np.argsort(window.sizes)
    counts = np.ones(len(order)) if window.frequencies is None else window.frequencies[order]
    sizes, upto = window.sizes[order], counts.cumsum() - interpolated
    even = sizes * (upto[-1] / sizes[-1])
    distance = max((upto - even).max(), (even - np.maximum(upto - counts, 0)).max())
    return bool(distance > max(UNEVEN * math.sqrt(upto[-1]), UNEVEN_SHARE * upto[-1]))

"""Sums and order statistics of values that each stand for several identical observations.

Each function gives what NumPy would for `np.repeat(values, frequencies)`, without the copy. The
frequencies are whole numbers above zero, held as doubles. None stands for a frequency of 1.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Flags, Floats, Indices

type Method = Literal["linear", "averaged_inverted_cdf"]


def at(frequencies: Floats | None, rows: Indices | Flags | slice) -> Floats | None:
    return None if frequencies is None else frequencies[rows]


def size_of(n: int, frequencies: Floats | None) -> int:
    """Return the number of observations in `n` rows."""
    return n if frequencies is None else int(frequencies.sum())


def count_of(flags: Flags, frequencies: Floats | None) -> int:
    """Return the number of observations in the flagged rows."""
    return int(np.count_nonzero(flags) if frequencies is None else frequencies.sum(where=flags))


def repeated(values: Floats, frequencies: Floats | None) -> Floats:
    """Return each row's sum over its observations. The rows lie along the last axis."""
    return values if frequencies is None else values * frequencies


def each_of(sums: Floats, frequencies: Floats | None) -> Floats:
    """Return one observation's share of each row's sum, which undoes `repeated`."""
    return sums if frequencies is None else sums / frequencies


def roots_of(frequencies: Floats | None) -> Floats | None:
    """Return the factors by which a row's value, once it is squared, counts for all its copies."""
    return None if frequencies is None else np.sqrt(frequencies)


def sum_of(values: Floats, frequencies: Floats | None) -> float:
    return float(repeated(values, frequencies).sum())


def distinct[Value: np.generic](
    values: NDArray[Value], frequencies: Floats | None
) -> tuple[NDArray[Value], Indices]:
    """Return the different values in order, and the number of observations of each."""
    if frequencies is None:
        return np.unique(values, return_counts=True)
    values, places = np.unique(values, return_inverse=True)
    return values, np.bincount(places, frequencies).astype(np.int64)


def ranked(values: Floats, ranks: Indices | int, frequencies: Floats | None) -> Floats:
    """Return the observations that would be at these places, from zero, if all were sorted."""
    if frequencies is None:
        return np.asarray(np.partition(values, ranks)[ranks])
    order = np.argsort(values)
    return np.asarray(values[order[frequencies[order].cumsum().searchsorted(ranks, "right")]])


def quantiles_of(
    values: Floats,
    levels: Floats | list[float] | float,
    frequencies: Floats | None,
    method: Method = "linear",
) -> Floats:
    if frequencies is None:
        return np.asarray(np.quantile(values, levels, method=method))
    n = frequencies.sum()
    if method == "linear":
        places = np.multiply(levels, n - 1)
        ranks, share = [np.floor(places), np.ceil(places)], places % 1
    else:
        places = np.multiply(levels, n)
        ranks, share = [np.ceil(places) - 1, np.floor(places)], 0.5
    below, above = ranked(values, np.clip(ranks, 0, n - 1).astype(np.int64), frequencies)
    return np.asarray(below + (above - below) * share)


def every(step: int, frequencies: Floats | None) -> Indices | slice:
    """Return the rows that hold the first observation, and every `step`th after it."""
    if frequencies is None:
        return slice(None, None, step)
    ends = frequencies.cumsum()
    return ends.searchsorted(np.arange(0, ends[-1], step), "right")

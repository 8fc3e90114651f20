"""Sums over the entries of a CSR or CSC matrix, in time that follows their number."""

from typing import Any

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.jit import kernel


@kernel
def columns(
    starts: Any, places: Any, values: Any, by_rows: bool, p: int, weights: Floats
) -> Floats:
    """For each column: the weighted sum, the sum of squares, and the largest size."""
    out = np.zeros((p, 3))
    for line in range(len(starts) - 1):
        for k in range(starts[line], starts[line + 1]):
            i, j = (line, np.int64(places[k])) if by_rows else (np.int64(places[k]), line)
            value = np.float64(values[k])
            out[j, 0] += weights[i] * value
            out[j, 1] += weights[i] * value * value
            out[j, 2] = max(out[j, 2], abs(value) * (weights[i] > 0))
    return out


@kernel
def gram(
    starts: Any, places: Any, values: Any, factors: Floats, slots: Indices, out: Floats
) -> None:
    """Add X'FX of a CSR matrix to `out`, which has a row for each column and a place for each slot.

    A column whose slot is -1 shares no row with another such. Its square goes in the last slot.
    """
    last = out.shape[1] - 1
    for i in range(len(starts) - 1):
        for k in range(starts[i], starts[i + 1]):
            factor, slot = factors[i] * values[k], slots[places[k]]
            if slot < 0:
                out[places[k], last] += factor * values[k]
                continue
            for other in range(starts[i], starts[i + 1]):
                out[places[other], slot] += factor * values[other]


@kernel
def forms(starts: Any, places: Any, values: Any, matrix: Floats) -> Floats:
    """x'Ax for each row of a CSR matrix."""
    out = np.zeros(len(starts) - 1)
    for i in range(len(out)):
        for k in range(starts[i], starts[i + 1]):
            for other in range(starts[i], starts[i + 1]):
                out[i] += values[k] * values[other] * matrix[places[k], places[other]]
    return out


@kernel
def disjoint(starts: Any, places: Any, n: int, order: Indices) -> Any:
    """Of a CSC matrix, each column in `order` that shares no row with one chosen before it."""
    taken, chosen = np.zeros(n, np.bool_), np.zeros(len(order), np.bool_)
    for j in order:
        chosen[j] = True
        for k in range(starts[j], starts[j + 1]):
            if taken[places[k]]:
                chosen[j] = False
                break
        for k in range(starts[j], starts[j + 1] if chosen[j] else 0):
            taken[places[k]] = True
    return chosen

"""Sums over the entries of a CSR or CSC matrix, in time that follows their number."""

from typing import Any

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import kernel


@kernel
def columns(
    starts: Any, places: Any, values: Any, by_rows: bool, p: int, weights: Floats
) -> Floats:
    """For each column: the weighted sum, the sum of squares, and the largest size."""
    out = np.zeros((p, 3))
    for line in range(len(starts) - 1):
        for k in range(np.uint64(starts[line]), np.uint64(starts[line + 1])):
            own, other = np.uint64(line), np.uint64(places[k])
            i, j = (own, other) if by_rows else (other, own)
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
            for other in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                out[np.uint64(places[other]), np.uint64(slot)] += factor * values[other]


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


@kernel
def scaled_columns(
    starts: Any, places: Any, values: Any, columns: Indices, roots: Floats, out: tuple[Any, ...]
) -> None:
    """Write columns of a CSC matrix as another, with each row times its root. Zeros are left out.

    The column -1 is all ones.
    """
    new_starts, new_places, new_values = out
    at = np.uint64(0)
    for slot, j in enumerate(columns):
        for i in range(len(roots) if j < 0 else 0):
            new_places[at], new_values[at] = i, roots[i]
            at += np.uint64(roots[i] > 0)
        if j >= 0:
            for k in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
                root = roots[np.uint64(places[k])]
                new_places[at], new_values[at] = places[k], root * values[k]
                at += np.uint64(root > 0)
        new_starts[slot + 1] = at


@kernel
def gather(starts: Any, places: Any, values: Any, vector: Floats) -> Floats:
    """Each line's product with a vector."""
    out = np.empty(len(starts) - 1)
    for line in range(len(out)):
        k, stop, one = np.uint64(starts[line]), np.uint64(starts[line + 1]), np.uint64(1)
        even = odd = 0.0
        while k + one < stop:
            even += values[k] * vector[np.uint64(places[k])]
            odd += values[k + one] * vector[np.uint64(places[k + one])]
            k += one + one
        if k < stop:
            even += values[k] * vector[np.uint64(places[k])]
        out[line] = even + odd
    return out


@kernel
def scatter(starts: Any, places: Any, values: Any, factors: Floats, size: int) -> Floats:
    """The sum of the lines, each times its factor."""
    out = np.zeros(size)
    for line in range(len(factors)):
        factor = factors[line]
        if factor != 0:
            for k in range(np.uint64(starts[line]), np.uint64(starts[line + 1])):
                out[np.uint64(places[k])] += factor * values[k]
    return out

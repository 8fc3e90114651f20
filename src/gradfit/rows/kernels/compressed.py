"""Sums over the entries of a CSR or CSC matrix, in time that follows their number.

A matrix is given as SciPy's `indptr`, `indices` and `data`. Its major axis is the compressed one.
"""

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.compiled.jit import kernel

# SciPy keeps a matrix's indices and values in either 32 or 64 bits.
type Ints = NDArray[np.int32] | Indices
type Values = NDArray[np.float32] | Floats


@kernel
def columns(
    indptr: Ints, indices: Ints, values: Values, by_rows: bool, p: int, weights: Floats
) -> Floats:
    """Return the weighted sum, sum of squares and largest absolute value of each column."""
    out = np.zeros((p, 3))
    for major in range(len(indptr) - 1):
        for k in range(np.uint64(indptr[major]), np.uint64(indptr[major + 1])):
            outer, inner = np.uint64(major), np.uint64(indices[k])
            i, j = (outer, inner) if by_rows else (inner, outer)
            value = np.float64(values[k])
            out[j, 0] += weights[i] * value
            out[j, 1] += weights[i] * value * value
            out[j, 2] = max(out[j, 2], abs(value) * (weights[i] > 0))
    return out


@kernel
def gram(
    indptr: Ints, indices: Ints, values: Values, factors: Floats, slots: Indices, out: Floats
) -> None:
    """Add X'FX of a CSR matrix to `out`, which has a row for each column, and one column a slot.

    A column whose slot is -1 shares no row with another such. Its square goes in the last slot.
    """
    last = out.shape[1] - 1
    for i in range(len(indptr) - 1):
        for k in range(indptr[i], indptr[i + 1]):
            factor, slot = factors[i] * values[k], slots[indices[k]]
            if slot < 0:
                out[indices[k], last] += factor * values[k]
                continue
            for other in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                out[np.uint64(indices[other]), np.uint64(slot)] += factor * values[other]


@kernel
def quadratic_forms(indptr: Ints, indices: Ints, values: Values, matrix: Floats) -> Floats:
    """x'Ax for each row of a CSR matrix."""
    out = np.zeros(len(indptr) - 1)
    for i in range(len(out)):
        for k in range(indptr[i], indptr[i + 1]):
            for other in range(indptr[i], indptr[i + 1]):
                out[i] += values[k] * values[other] * matrix[indices[k], indices[other]]
    return out


@kernel
def disjoint(indptr: Ints, indices: Ints, n: int, order: Indices) -> Flags:
    """Choose each column of a CSC matrix, in `order`, that shares no row with an earlier choice."""
    taken, chosen = np.zeros(n, np.bool_), np.zeros(len(order), np.bool_)
    for j in order:
        chosen[j] = True
        for k in range(indptr[j], indptr[j + 1]):
            if taken[indices[k]]:
                chosen[j] = False
                break
        for k in range(indptr[j], indptr[j + 1] if chosen[j] else 0):
            taken[indices[k]] = True
    return chosen


@kernel
def scaled_columns(
    indptr: Ints,
    indices: Ints,
    values: Values,
    columns: Indices,
    scales: Floats,
    out: tuple[Ints, Ints, Floats],
) -> None:
    """Write columns of a CSC matrix as another, with each row scaled. Zeros are left out.

    The column -1 is all ones.
    """
    new_indptr, new_indices, new_values = out
    at = np.uint64(0)
    for slot, j in enumerate(columns):
        for i in range(len(scales) if j < 0 else 0):
            new_indices[at], new_values[at] = i, scales[i]
            at += np.uint64(scales[i] > 0)
        if j >= 0:
            for k in range(np.uint64(indptr[j]), np.uint64(indptr[j + 1])):
                scale = scales[np.uint64(indices[k])]
                new_indices[at], new_values[at] = indices[k], scale * values[k]
                at += np.uint64(scale > 0)
        new_indptr[slot + 1] = at


@kernel
def gather(indptr: Ints, indices: Ints, values: Values, vector: Floats) -> Floats:
    """Return the product of a vector with each row of a CSR matrix, or each column of a CSC one."""
    out = np.empty(len(indptr) - 1)
    for major in range(len(out)):
        k, stop, one = np.uint64(indptr[major]), np.uint64(indptr[major + 1]), np.uint64(1)
        even = odd = 0.0
        while k + one < stop:
            even += values[k] * vector[np.uint64(indices[k])]
            odd += values[k + one] * vector[np.uint64(indices[k + one])]
            k += one + one
        if k < stop:
            even += values[k] * vector[np.uint64(indices[k])]
        out[major] = even + odd
    return out


@kernel
def scatter(indptr: Ints, indices: Ints, values: Values, factors: Floats, size: int) -> Floats:
    """Return the sum of a CSR matrix's rows, or a CSC one's columns, each times its factor."""
    out = np.zeros(size)
    for major in range(len(factors)):
        factor = factors[major]
        if factor != 0:
            for k in range(np.uint64(indptr[major]), np.uint64(indptr[major + 1])):
                out[np.uint64(indices[k])] += factor * values[k]
    return out

"""Products with rows in memory that skip the zeros of sparse columns, such as a category's levels.

The filled columns are held in a tile, and the others as a list of their entries, row after row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.tiles import (
    add_column_sums,
    add_gram,
    apply_coef,
    new_tile,
    scale_rows,
    whole_steps,
)

# A column is filled from this share of the rows. An entry costs about six values of a tile.
FILLED = 0.15
# Up to this many columns all count as filled, since finding their zeros would cost more.
FEW_COLUMNS = 8
# The tile that feeds a Gram matrix has this many rows.
LENGTH = 128


class Columns(NamedTuple):
    """The tile's row after those of the filled columns has room for a vector of coefficients."""

    tile: Floats
    filled: Indices
    places: NDArray[np.uint32]  # Each entry has its row and its column.
    values: Floats


@helper(allocates=True)
def columns_of(table: Floats, width: int, factors: Floats) -> Columns:
    """Copy the first columns of a table, with each row multiplied by its factor."""
    n, counts, order = len(table), np.zeros(width), np.empty(2 * width, np.int64)
    judged = n * (width > FEW_COLUMNS)
    for i in range(judged):
        for j in range(width):
            counts[j] += table[i, j] != 0
    height = sparse = entries = 0
    for j in range(width):
        if counts[j] >= FILLED * judged:
            order[height], height = j, height + 1
        else:
            order[width + sparse], sparse, entries = j, sparse + 1, entries + int(counts[j])
    tile = new_tile(height + 1, max(n, width))
    for first in range(0, n, 32):
        for j in range(height):
            for i in range(first, min(first + 32, n)):
                tile[j, i] = table[i, order[j]] * factors[i]
    places, values, found = np.empty((entries + 1, 2), np.uint32), np.empty(entries), 0
    for i in range(n if entries else 0):
        first = found
        for k in range(width, width + sparse):
            places[found, 1] = column = np.uint32(order[k])
            found += table[i, column] != 0
        for entry in range(first, found):
            places[entry, 0], values[entry] = i, table[i, places[entry, 1]] * factors[i]
    return Columns(tile, order[:height], places, values)


@helper
def set_predictions(columns: Columns, n: int, coef: Floats, state: Floats, k: int) -> None:
    """Set `state[k] = X @ coef`."""
    tile, filled, places, values = columns
    chosen, out = tile[-1][: len(filled)], state[k]
    for j in range(len(filled)):
        chosen[j] = coef[filled[j]]
    apply_coef(chosen, tile, whole_steps(n), state, k)
    for entry in range(len(values)):
        out[places[entry, 0]] += values[entry] * coef[places[entry, 1]]


@helper
def add_sums(columns: Columns, n: int, state: Floats, k: int, sums: Floats) -> None:
    """Add `state[k] @ X` to the sums."""
    tile, filled, places, values = columns
    chosen, factors = tile[len(tile) - 1 :], state[k]
    for j in range(len(filled) + 4):
        chosen[0, j] = 0.0
    add_column_sums(tile, len(filled), whole_steps(n), state, k, chosen)
    for j in range(len(filled)):
        sums[filled[j]] += chosen[0, j]
    for entry in range(len(values)):
        sums[places[entry, 1]] += values[entry] * factors[places[entry, 0]]


@kernel
def gram(columns: Columns, width: int, roots: Floats, k: int, start: int, stop: int) -> Floats:
    """Return X'X for some of the rows, each multiplied by its entry in `roots[k]`."""
    tile, filled, places, values = columns
    height, entry, own = len(filled), 0, 0
    scaled, corner = new_tile(height, np.int64(LENGTH)), new_tile(height, height)
    out, border = np.zeros((width, width)), np.zeros((width, height))
    while entry < len(values) and places[entry, 0] < start:
        entry = own = entry + 1
    for first in range(start, stop, LENGTH):
        last = min(first + LENGTH, stop)
        scale_rows(tile, height, first, whole_steps(last - first), roots, k, scaled)
        ahead = np.int64(tile.ctypes.data) + 8 * last, tile.strides[0], np.int64(8), height
        add_gram(scaled, height, whole_steps(last - first), corner, ahead)
        while entry < len(values) and places[entry, 0] < last:
            row, column = places[entry, 0], places[entry, 1]
            value, place = values[entry] * roots[k, row], np.uint32(row - first)
            for j in range(height):
                border[column, j] += value * scaled[j, place]
            own = own if places[own, 0] == row else entry  # The row's entries start here.
            for other in range(own, entry + 1):
                out[column, places[other, 1]] += value * values[other] * roots[k, row]
            entry += 1
    for j in range(width):
        for other in range(j):
            out[other, j] = out[j, other]
    for j in range(width):
        for other in range(height):
            out[j, filled[other]] = out[filled[other], j] = border[j, other]
    for j in range(height):
        for other in range(j + 1):
            out[filled[j], filled[other]] = out[filled[other], filled[j]] = corner[j, other]
    return out

"""Products with a coded matrix that read each entry in place, and never expand one into columns.

The table has the `FIELDS` of each entry, whose values are contiguous. Several vectors of
coefficients lie side by side in the lanes of one register, so a few cost no more than one.
"""

import numpy as np

from gradfit.rows.kernels.lookups import CODES, COLUMN, VALUES
from gradfit.runtime.arrays import Floats, Indices, Unsigned
from gradfit.runtime.compiled.jit import IN_ORDER, helper, kernel
from gradfit.runtime.compiled.memory import codes_at, read
from gradfit.runtime.compiled.simd import LANES, load, splat, store

# A product takes this many rows at a time, whose sums then stay in the first cache.
RUN = 512
# A Gram matrix takes this many. More spread the cost of fetching each of its blocks.
GRAM_RUN = 2048


@helper
def _read_entry(
    entry: Indices, centre: float, start: int, count: int, columns: Unsigned, values: Floats
) -> None:
    first, address, codes = np.int32(entry[COLUMN]), entry[VALUES] + 8 * start, entry[CODES]
    if entry[VALUES]:
        for i in range(count):
            values[i] = read(address + 8 * i, 8) - centre
    else:
        for i in range(count):
            values[i] = 1.0
    if codes:
        for i in range(count):
            code = codes_at(codes + 4 * start)[i]
            columns[i] = first + max(code, np.int32(0))
            values[i] = values[i] if code >= 0 else 0.0
    else:
        for i in range(count):
            columns[i] = first


@helper
def _starts_pair(table: Indices, e: int) -> bool:
    """Whether this entry and the next share their codes, as the two knots about a value do."""
    if e + 1 == len(table) or not (table[e, CODES] and table[e, VALUES] and table[e + 1, VALUES]):
        return False
    return bool(table[e, CODES] == table[e + 1, CODES])


@helper
def _gather_pair(
    one: Indices, other: Indices, start: int, count: int, coefs: Floats, totals: Floats
) -> None:
    codes, a, b = codes_at(one[CODES] + 4 * start), one[COLUMN], other[COLUMN]
    s, t = one[VALUES] + 8 * start, other[VALUES] + 8 * start
    for i in range(count):
        if codes[i] >= 0:
            j, k, u, v = a + codes[i], b + codes[i], read(s + 8 * i, 8), read(t + 8 * i, 8)
            store(totals, i, 0, load(totals, i, 0) + u * load(coefs, j, 0) + v * load(coefs, k, 0))


@helper
def _scatter_pair(
    one: Indices, other: Indices, start: int, count: int, factors: Floats, totals: Floats
) -> None:
    codes, a, b = codes_at(one[CODES] + 4 * start), one[COLUMN], other[COLUMN]
    s, t = one[VALUES] + 8 * start, other[VALUES] + 8 * start
    for i in range(count):
        if codes[i] >= 0:
            j, k, u, v = a + codes[i], b + codes[i], read(s + 8 * i, 8), read(t + 8 * i, 8)
            factor = load(factors, i, 0)
            store(totals, j, 0, load(totals, j, 0) + u * factor)
            store(totals, k, 0, load(totals, k, 0) + v * factor)


@kernel
def products(table: Indices, centres: Floats, start: int, stop: int, coefs: Floats) -> Floats:
    """Return a row of predictions for each row of `coefs`."""
    out = np.empty((len(coefs), stop - start))
    columns, values = np.empty(RUN, np.uint32), np.empty(RUN)
    across, totals = np.zeros((coefs.shape[1], LANES)), np.empty((RUN, LANES))
    for group in range(0, len(coefs), LANES):
        lanes = min(LANES, len(coefs) - group)
        for k in range(lanes):
            for j in range(len(across)):
                across[j, k] = coefs[group + k, j]
        for first in range(start, stop, RUN):
            count = min(RUN, stop - first)
            for i in range(count):
                store(totals, i, 0, splat(0.0))
            e = 0
            while e < len(table):
                if _starts_pair(table, e):
                    _gather_pair(table[e], table[e + 1], first, count, across, totals)
                    e += 2
                    continue
                _read_entry(table[e], centres[e], first, count, columns, values)
                for i in range(count):
                    term = values[i] * load(across, np.int64(columns[i]), 0)
                    store(totals, i, 0, load(totals, i, 0) + term)
                e += 1
            for k in range(lanes):
                row = out[group + k, first - start :]
                for i in range(count):
                    row[i] = totals[i, k]
    return out


@kernel
def sums(table: Indices, centres: Floats, start: int, factors: Floats, width: int) -> Floats:
    """Return the sum of the rows from `start` on, once for each row of `factors`."""
    out, n = np.empty((len(factors), width)), factors.shape[1]
    columns, values, across = np.empty(RUN, np.uint32), np.empty(RUN), np.zeros((RUN, LANES))
    for group in range(0, len(factors), LANES):
        lanes, totals = min(LANES, len(factors) - group), np.zeros((width, LANES))
        for first in range(0, n, RUN):
            count = min(RUN, n - first)
            for k in range(lanes):
                row = factors[group + k, first:]
                for i in range(count):
                    across[i, k] = row[i]
            e = 0
            while e < len(table):
                if _starts_pair(table, e):
                    _scatter_pair(table[e], table[e + 1], start + first, count, across, totals)
                    e += 2
                    continue
                _read_entry(table[e], centres[e], start + first, count, columns, values)
                if table[e, CODES]:
                    for i in range(count):
                        j = np.int64(columns[i])
                        store(totals, j, 0, load(totals, j, 0) + values[i] * load(across, i, 0))
                else:
                    total = load(totals, table[e, COLUMN], 0)
                    for i in range(count):
                        total += values[i] * load(across, i, 0)
                    store(totals, table[e, COLUMN], 0, total)
                e += 1
        for k in range(lanes):
            for column in range(width):
                out[group + k, column] = totals[column, k]
    return out


@helper(math=IN_ORDER)
def _tabulate(columns: Unsigned, values: Floats, e: int, count: int, half: Floats) -> None:
    """Add the products of entries e and e + 1 with each other, and with all the earlier ones."""
    for i in range(count):
        half[columns[e + 1, i], columns[e, i]] += values[e + 1, i] * values[e, i]
    for f in range(0, e, 2):
        for i in range(count):
            a, b, c, d = columns[e, i], columns[e + 1, i], columns[f, i], columns[f + 1, i]
            s, t, u, v = values[e, i], values[e + 1, i], values[f, i], values[f + 1, i]
            half[a, c] += s * u
            half[a, d] += s * v
            half[b, c] += t * u
            half[b, d] += t * v


@kernel(math=IN_ORDER)
def gram(
    table: Indices, centres: Floats, start: int, factors: Floats, half: Floats, diagonal: Floats
) -> None:
    """Add each product of two entries to `half` once, and each square to `diagonal`.

    The later entry gives the row, so the columns of the first entry need no rows in `half`.
    """
    size = len(table) + len(table) % 2  # Any last entry is all zeros.
    columns, values = np.zeros((size, GRAM_RUN + 16), np.uint32), np.zeros((size, GRAM_RUN + 8))
    kept, roots = np.empty(GRAM_RUN, np.uint32), np.empty(GRAM_RUN)
    for first in range(0, len(factors), GRAM_RUN):
        length, count = min(GRAM_RUN, len(factors) - first), 0
        for i in range(length):
            kept[count], roots[count] = i, np.sqrt(factors[first + i])
            count += factors[first + i] > 0
        for e in range(len(table)):
            _read_entry(table[e], centres[e], start + first, length, columns[e], values[e])
            for i in range(count):
                column, value = columns[e, kept[i]], roots[i] * values[e, kept[i]]
                columns[e, i], values[e, i] = column, value
                diagonal[column] += value * value
        for e in range(0, size, 2):
            _tabulate(columns, values, np.int64(e), count, half)

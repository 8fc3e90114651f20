"""Let threads copy the rows that match some queries into one table, each into its own slots."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats, Indices

# A collector is given a block's start and stop, a table, and each query's range of slots in that
# table. It returns a count and some sums for each query.
type Collector = Callable[[int, int, Floats, Indices], tuple[Indices, Floats]]


class _Block(NamedTuple):
    start: int
    stop: int
    slots: list[tuple[int, int]]
    counts: list[int]
    sums: Floats


def collect_rows(
    collect: Collector,
    map_blocks: Callable[[Callable[[int, int], _Block]], list[_Block]],
    n: int,
    width: int,
    limits: list[int],
) -> list[tuple[int, Subset, Floats]]:
    """Return each query's count, its rows up to about its limit, and its sums."""
    limits = [min(limit, n) for limit in limits]
    *firsts, size = 0, *accumulate(limits)
    # One large allocation gets large pages, which are many times quicker to touch.
    table = Subset.empty(size, width).table

    def collect_share(start: int, stop: int) -> _Block:
        slots = [
            (first + limit * start // n, first + limit * stop // n)
            for first, limit in zip(firsts, limits, strict=True)
        ]
        counts, sums = collect(start, stop, table, np.array(slots))
        return _Block(start, stop, slots, counts.tolist(), sums)

    blocks = map_blocks(collect_share)
    if len(blocks) == 1:
        (only,) = blocks
        return [
            (count, Subset(table[first : min(first + count, last)]), sums)
            for (first, last), count, sums in zip(only.slots, only.counts, only.sums, strict=True)
        ]
    sums = sum((block.sums for block in blocks[1:]), blocks[0].sums)
    totals = list(map(sum, zip(*(block.counts for block in blocks), strict=True)))
    parts: list[list[Floats]] = [[] for _ in limits]
    overflowed = [False] * len(limits)
    for start, stop, slots, counts, _ in blocks:
        # Sorted rows crowd into a few blocks, which are then read again into a table of their own.
        again = [0] * len(limits)
        for k, (first, last) in enumerate(slots):
            if counts[k] > last - first and totals[k] <= limits[k]:
                again[k], overflowed[k] = counts[k], True
            else:
                parts[k].append(table[first : min(first + counts[k], last)])
        if any(again):
            more, ends = Subset.empty(sum(again), width).table, np.cumsum(again)
            collect(start, stop, more, np.column_stack([ends - again, ends]))
            for k in np.flatnonzero(again).tolist():
                parts[k].append(more[ends[k] - again[k] : ends[k]])
    kept = (
        np.concatenate(pieces) if overflow else _compact(pieces, table[first:])
        for pieces, overflow, first in zip(parts, overflowed, firsts, strict=True)
    )
    return list(zip(totals, map(Subset, kept), sums, strict=True))


def _compact(parts: list[Floats], table: Floats) -> Floats:
    """Move stretches of a table to its start, where the first one is already."""
    end = parts[0].size
    for part in parts[1:]:
        # NumPy needs no buffer for an overlapping copy in one dimension.
        table.reshape(-1)[end : end + part.size] = part.reshape(-1)
        end += part.size
    return table[: end // table.shape[1]]

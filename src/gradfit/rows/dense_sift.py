"""Run a kernel that, for each of several requests, copies out some rows and sums over all."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradfit.rows.base import Subset
from gradfit.runtime.arrays import Floats, Indices

# From a block's first row and its end, a table, and each request's first and last place in that
# table, to a count and some sums for each request.
Sieve = Callable[[int, int, Floats, Indices], tuple[Indices, Floats]]


class _Block(NamedTuple):
    start: int
    stop: int
    rooms: list[tuple[int, int]]
    counts: list[int]
    sums: Floats


def sift(
    sieve: Sieve, over_blocks: Callable[[Any], list[Any]], n: int, limits: list[int], columns: int
) -> list[tuple[int, Subset, Floats]]:
    """For each request: its count, its rows up to about its limit, and its sums."""
    limits = [min(limit, n) for limit in limits]
    *firsts, size = 0, *accumulate(limits)
    # One large allocation gets large pages, which are many times quicker to touch.
    table = np.empty((size, columns))

    def with_its_share(start: int, stop: int) -> _Block:
        rooms = [
            (first + limit * start // n, first + limit * stop // n)
            for first, limit in zip(firsts, limits, strict=True)
        ]
        counts, sums = sieve(start, stop, table, np.array(rooms))
        return _Block(start, stop, rooms, counts.tolist(), sums)

    blocks = over_blocks(with_its_share)
    if len(blocks) == 1:
        (only,) = blocks
        return [
            (count, Subset(table[first : min(first + count, last)]), sums)
            for (first, last), count, sums in zip(only.rooms, only.counts, only.sums, strict=True)
        ]
    sums = sum((block.sums for block in blocks[1:]), blocks[0].sums)
    totals = list(map(sum, zip(*(block.counts for block in blocks), strict=True)))
    parts: list[list[Floats]] = [[] for _ in limits]
    crowded = [False] * len(limits)
    for start, stop, rooms, counts, _ in blocks:
        # Sorted rows crowd into a few blocks, which then need more room.
        again = [0] * len(limits)
        for k, (first, last) in enumerate(rooms):
            if counts[k] > last - first and totals[k] <= limits[k]:
                again[k], crowded[k] = counts[k], True
            else:
                parts[k].append(table[first : min(first + counts[k], last)])
        if any(again):
            more, ends = np.empty((sum(again), columns)), np.cumsum(again)
            sieve(start, stop, more, np.column_stack([ends - again, ends]))
            for k in np.flatnonzero(again).tolist():
                parts[k].append(more[ends[k] - again[k] : ends[k]])
    kept = (
        np.concatenate(own) if spilt else _close_up(own, table[first:])
        for own, spilt, first in zip(parts, crowded, firsts, strict=True)
    )
    return list(zip(totals, map(Subset, kept), sums, strict=True))


def _close_up(parts: list[Floats], table: Floats) -> Floats:
    """Move stretches of a table to its start, where the first one is already."""
    end = parts[0].size
    for part in parts[1:]:
        table.reshape(-1)[end : end + part.size] = part.reshape(-1)  # Flat, it needs no buffer.
        end += part.size
    return table[: end // table.shape[1]]

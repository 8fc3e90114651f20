"""Join the answers of separate blocks of rows, in memory that does not grow with their number."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from gradfit.rows.queries import BandQuery, BandResult, DualCheck, DualResult
from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats

# A block may return this many times its share of a query's limit. Sorted rows crowd into a few
# blocks, which then have to be asked again.
BLOCK_SHARE = 2

type Query = BandQuery | DualCheck
type Answer = BandResult | DualResult


def added[Sum](first: Sum, second: Sum) -> Sum:
    """Add two tuples place by place, or anything else by `+`."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return cast(Sum, tuple(map(added, first, second, strict=True)))
    return first + second  # type: ignore[operator]


def share_of(limit: int, block_rows: int, all_rows: int) -> int:
    return math.ceil(min(BLOCK_SHARE * block_rows / all_rows, 1) * limit)


def answer_up_to[Q: (BandQuery, DualCheck), A: Answer](
    ask: Callable[[Sequence[Q]], list[A]], queries: Sequence[Q], limits: Sequence[int]
) -> list[A]:
    """Answer the queries, and repeat with a higher limit any that found more rows than it kept."""
    answers = ask(queries)
    for k, (query, limit) in enumerate(zip(queries, limits, strict=True)):
        if query.limit < (wanted := min(answers[k].count, limit)):
            (answers[k],) = ask([query._replace(limit=wanted)])
    return answers


class Gathering:
    """The answer to one query so far.

    Past the limit it keeps every second row, then every fourth, so that all blocks count alike.
    """

    def __init__(self, query: Query, width: int) -> None:
        self.query, self._count = query, 0
        self._truncated: list[int] = []
        self._table = Subset.empty(0, width).table
        self._sums = (np.zeros(width), *[0.0] * (0 if isinstance(query, BandQuery) else 3))
        self._kept, self._step = 0, 1
        self._in_order = True

    def add(self, block: int, answer: Answer) -> None:
        count, rows, *sums = vars(answer).values()
        self._count += count
        self._sums = added(self._sums, tuple(sums))
        if len(rows) < count:
            self._truncated.append(block)
        self._keep(rows.table, count)

    @property
    def incomplete_blocks(self) -> list[int]:
        """The blocks that left out some rows, although all the rows are within the limit."""
        return self._truncated if self._count <= self.query.limit else []

    def complete(self, answer: Answer) -> None:
        """Add the rest of the rows of an incomplete block."""
        _, rows, *_ = vars(answer).values()
        held = Subset(self._table[: self._kept]).positions
        rest = rows.table[~np.isin(rows.positions, held)]
        self._keep(rest, len(rest))
        self._in_order = False

    def answer[A: Answer](self, kind: Callable[..., A]) -> A:
        rows = Subset(self._table[: self._kept])
        if not self._in_order:
            rows = Subset(rows.table[np.argsort(rows.positions)])
        return kind(self._count, rows, *self._sums)

    def _keep(self, rows: Floats, count: int) -> None:
        """Keep a fair share of `rows`, which stand for `count` rows."""
        if not len(rows):
            return
        if not len(self._table):  # Pages that are never touched cost nothing.
            self._table = np.empty((self.query.limit, rows.shape[1]))
        while self._kept + (wanted := min(count // self._step, len(rows))) > self.query.limit:
            half = self._kept // 2
            self._table[:half] = self._table[1 : self._kept : 2]
            self._kept, self._step = half, 2 * self._step
        if wanted < len(rows):
            rows = rows[np.arange(wanted) * len(rows) // max(wanted, 1)]
        self._table[self._kept : self._kept + wanted] = rows
        self._kept += wanted

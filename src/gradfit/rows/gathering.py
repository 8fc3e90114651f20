"""Join the blocks' answers to one `Cut` or `Claim`, in memory that its limit bounds."""

from dataclasses import replace
from typing import Any

import numpy as np

from gradfit.rows.base import EXTRAS, Check, Claim, Cut, Split, Subset
from gradfit.runtime.arrays import Floats


def local(request: Any, first: int, n: int, limit: int) -> Any:
    """The request for the block of `n` rows that starts at `first`."""
    if isinstance(request, Cut):
        return request._replace(limit=limit)
    inside = slice(*request.positions.searchsorted([first, first + n]))
    return request._replace(
        limit=limit, positions=request.positions[inside], duals=request.duals[inside]
    )


class Gathering:
    """Past the limit it keeps every second row, then every fourth, so all blocks count alike."""

    def __init__(self, request: Cut | Claim, width: int) -> None:
        self._is_cut, self._table = isinstance(request, Cut), np.empty((0, width + EXTRAS))
        self.limit, self.count = request.limit, 0
        self.short: dict[int, int] = {}  # The counts of the blocks that had too little room.
        self._sums: list[Any] = [np.zeros(width), *[0.0] * (0 if self._is_cut else 3)]
        self._kept, self._step = 0, 1
        self._in_order = True

    def add(self, k: int, answer: Split | Check) -> None:
        count, rows, *sums = vars(answer).values()
        self.count += count
        self._sums = [total + own for total, own in zip(self._sums, sums, strict=True)]
        if len(rows) < count:
            self.short[k] = count
        self._keep(rows.table, count)

    def complete(self, answer: Split | Check) -> None:
        """Add the rest of the rows of a block that was short."""
        _, rows, *_ = vars(answer).values()
        held = Subset(self._table[: self._kept]).positions
        rest = rows.table[~np.isin(rows.positions, held)]
        self._keep(rest, len(rest))
        self._in_order = False

    def answer(self) -> Any:
        rows = Subset(self._table[: self._kept])
        if not self._in_order:
            rows = replace(rows, table=rows.table[np.argsort(rows.positions)])
        return (Split if self._is_cut else Check)(self.count, rows, *self._sums)

    def _keep(self, rows: Floats, count: int) -> None:
        """From `rows`, which are some of `count`."""
        if not len(rows):
            return
        if not len(self._table):  # Pages that are never touched cost nothing.
            self._table = np.empty((self.limit, rows.shape[1]))
        while self._kept + (wanted := min(count // self._step, len(rows))) > self.limit:
            half = self._kept // 2
            self._table[:half] = self._table[1 : self._kept : 2]
            self._kept, self._step = half, 2 * self._step
        picks: Any = (
            slice(None) if wanted == len(rows) else np.arange(wanted) * len(rows) // max(wanted, 1)
        )
        self._table[self._kept : self._kept + wanted] = rows[picks]
        self._kept += wanted

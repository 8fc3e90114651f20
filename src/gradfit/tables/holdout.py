"""Which rows to hold out, and which to calibrate on.

A row's lot follows from its position alone, so a table in blocks is split as it is in memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from gradfit.arrays import Flags, Floats
from gradfit.blocks.series import Series
from gradfit.errors import DataError, OptionError
from gradfit.tables.planning import Choices
from gradfit.tables.table import Table
from gradfit.text import counted, shown

USUAL_SHARE = 0.2
# Rows that one stream of random numbers chooses among. Each such run gets its share.
RUN = 65_536


@dataclass(frozen=True)
class Holdout:
    n: int
    seed: int
    held: int = 0  # Rows.
    calibrating: int = 0
    by: str | None = None
    edge: float = 0.0  # The least value of `by` that is held out.

    def held_out(self, table: Table, start: int) -> Flags | None:
        """For a table of the rows from `start` on."""
        if self.by:
            return table.column(self.by).values >= self.edge
        return self.at_random(start, table.n) if self.held else None

    def at_random(self, start: int, count: int) -> Flags:
        def choose(run: int, length: int, wanted: int) -> Flags:
            return np.random.default_rng([self.seed, 0, run]).permutation(length) < wanted

        return _in_runs(choose, start, count, self.n, self.held)

    def calibration(self, n: int, held_out: Flags | None, rank: int) -> Flags | None:
        """For `n` rows, before which there are `rank` that are not held out."""
        if not self.calibrating:
            return None

        def choose(run: int, length: int, wanted: int) -> Flags:
            chosen = np.zeros(length, bool)
            chosen[np.random.default_rng([self.seed, 1, run]).choice(length, wanted, False)] = True
            return chosen

        rows = np.ones(n, bool) if held_out is None else ~held_out
        rows[rows] = _in_runs(choose, rank, int(rows.sum()), self.n - self.held, self.calibrating)
        return rows


def _in_runs(
    choose: Callable[[int, int, int], Flags], start: int, count: int, n: int, wanted: int
) -> Flags:
    parts = [np.zeros(0, bool)]
    for run in range(start // RUN, -(-(start + count) // RUN) if count else 0):
        first, last = run * RUN, min(run * RUN + RUN, n)
        parts.append(choose(run, last - first, wanted * last // n - wanted * first // n))
    return np.concatenate(parts)[start % RUN :][:count]


def ordering(table: Table, by: str) -> Floats:
    """The values that say which rows are latest."""
    column = table.column(by)
    if column.kind == "text":
        raise DataError(f"holdout_by needs dates or numbers, and {shown(by)} holds text.")
    if not (finite := np.isfinite(column.values)).all():
        place = table.place(int(finite.argmin()))
        raise DataError(f"{shown(by)} is missing {place}, so holdout_by cannot place that row.")
    return column.values


def holdout_for(n: int, choices: Choices, order: Series | None) -> Holdout:
    """A seeded share of the rows, or those that come last in an `order`."""
    share, by, holdout = choices.holdout, choices.holdout_by, Holdout(n, choices.seed)
    share = USUAL_SHARE if share is None and by else share
    if share is not None and (share != 0 or by):
        holdout = replace(holdout, held=_count("holdout", share, n))
    if order is not None:
        # Rows of one date stay together, or the test would share a day with the training.
        least, edge = order.ranked(np.array([0, n - holdout.held]))
        edge = float(edge if edge > least else np.nextafter(edge, np.inf))
        held = int(order.total(lambda values: np.count_nonzero(values >= edge)))
        if not held:
            raise DataError(f"{shown(by)} is the same in every row, so none is the latest.")
        holdout = replace(holdout, held=held, by=by, edge=edge)
    if choices.calibrate is None or choices.calibrate == 0:
        return holdout
    return replace(holdout, calibrating=_count("calibrate", choices.calibrate, n - holdout.held))


def _count(option: str, share: float, n: int) -> int:
    if not (isinstance(share, Real) and 0 < share < 1):
        raise OptionError(
            f"{option} must be above 0 and below 1, such as 0.2 for a fifth of the rows, not "
            f"{share!r}."
        )
    if (count := max(round(share * n), 1)) >= n:
        raise DataError(f"{option}={share:g} leaves none of the {counted(n, 'row')} to fit.")
    return count

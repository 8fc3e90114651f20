"""Which rows to hold out, and which to calibrate on.

Both are shares of the rows that meet the condition of `where`. A row's lot follows from its
position among those alone, so a table in blocks is split as it is in memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from gradfit.design.planning import Choices
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.blocks.series import Series
from gradfit.tables.table import Table
from gradfit.text import counted, shown

USUAL_SHARE = 0.2
# Rows that one stream of random numbers chooses among. Each such run gets its share.
RUN = 65_536


@dataclass(frozen=True)
class Holdout:
    n: int  # The rows that it chooses among.
    seed: int
    held: int = 0  # Rows.
    calibrating: int = 0
    by: str | None = None
    edge: float = 0.0  # The least value of `by` that is held out.

    def chosen(
        self, table: Table, inside: Flags | None, start: int, rank: int
    ) -> tuple[Flags | None, Flags | None]:
        """Which of a table's rows are held out, and which calibrate, among those `inside`.

        Earlier blocks have `start` rows to choose among, of which `rank` are not held out.
        """
        n = table.n if inside is None else int(np.count_nonzero(inside))
        if self.by:
            held: Flags | None = ordering(table, self.by, inside) >= self.edge
        else:
            held = self.at_random(start, n) if self.held else None
        return _among_all(held, inside), _among_all(self._calibration(n, held, rank), inside)

    def at_random(self, start: int, count: int) -> Flags:
        def choose(run: int, length: int, wanted: int) -> Flags:
            return np.random.default_rng([self.seed, 0, run]).permutation(length) < wanted

        return _in_runs(choose, start, count, self.n, self.held)

    def _calibration(self, n: int, held_out: Flags | None, rank: int) -> Flags | None:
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


def _among_all(chosen: Flags | None, inside: Flags | None) -> Flags | None:
    """From a flag for each row that is inside to one for every row."""
    if chosen is None or inside is None:
        return chosen
    rows = np.zeros(len(inside), bool)
    rows[inside] = chosen
    return rows


def _in_runs(
    choose: Callable[[int, int, int], Flags], start: int, count: int, n: int, wanted: int
) -> Flags:
    parts = [np.zeros(0, bool)]
    for run in range(start // RUN, -(-(start + count) // RUN) if count else 0):
        first, last = run * RUN, min(run * RUN + RUN, n)
        parts.append(choose(run, last - first, wanted * last // n - wanted * first // n))
    return np.concatenate(parts)[start % RUN :][:count]


def ordering(table: Table, by: str, inside: Flags | None) -> Floats:
    """The values that say which rows are latest, for the rows `inside`."""
    column = table.column(by).as_numbers()
    if column.kind == "text":
        raise DataError(f"holdout_by needs dates or numbers, and {shown(by)} holds text.")
    absent = ~np.isfinite(column.values)
    if (absent := absent if inside is None else absent & inside).any():
        place = table.place(int(absent.argmax()))
        raise DataError(f"{shown(by)} is missing {place}, so holdout_by cannot place that row.")
    return column.values if inside is None else column.values[inside]


def holdout_for(n: int, choices: Choices, order: Series | None) -> Holdout:
    """A seeded share of the rows, or those that come last in an `order`."""
    if not n:
        raise DataError("No row is left to fit: none meets the condition of where.")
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

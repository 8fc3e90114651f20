"""Which rows to hold out, and which to calibrate on.

Both are shares of the eligible rows, which are those that meet the condition of `where`. A row's
lot follows from its position among those alone, so it does not depend on the blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gradfit.design.choices import Choices
from gradfit.errors import DataError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.blocks.series import Series
from gradfit.tables.block import Block
from gradfit.text import counted, shown

USUAL_SHARE = 0.2
# One stream of random numbers chooses among this many rows, and each such run gets its share.
RUN = 65_536


@dataclass(frozen=True)
class Holdout:
    eligible: int
    seed: int
    held: int = 0
    calibrating: int = 0
    by: str | None = None
    edge: float = 0.0  # This is the least value of `by` that is held out.

    @classmethod
    def of(cls, eligible: int, choices: Choices, order: Series | None) -> Holdout:
        """Hold out a seeded share of the rows, or those that come last in an `order`."""
        if not eligible:
            raise DataError("No row is left to fit: none meets the condition of where.")
        holdout, by = cls(eligible, choices.seed), choices.holdout_by
        if share := choices.holdout or (by and USUAL_SHARE):
            holdout = replace(holdout, held=_count("holdout", share, eligible))
        if order is not None:
            # Rows of one date stay together, or the test would share a day with the training.
            least, edge = order.ranked(np.array([0, eligible - holdout.held]))
            edge = float(edge if edge > least else np.nextafter(edge, np.inf))
            held = int(order.total(lambda values: np.count_nonzero(values >= edge)))
            if not held:
                raise DataError(f"{shown(by)} is the same in every row, so none is the latest.")
            holdout = replace(holdout, held=held, by=by, edge=edge)
        if not choices.calibrate:
            return holdout
        calibrating = _count("calibrate", choices.calibrate, eligible - holdout.held)
        return replace(holdout, calibrating=calibrating)

    @property
    def training(self) -> int:
        return self.eligible - self.held - self.calibrating

    def at_random(self, start: int, count: int) -> Flags:
        """Flag those that are held out among `count` eligible rows, from the row `start` on."""

        def choose(run: int, length: int, wanted: int) -> Flags:
            return np.random.default_rng([self.seed, 0, run]).permutation(length) < wanted

        return _in_runs(choose, start, count, self.eligible, self.held)

    def for_calibration(self, start: int, count: int) -> Flags:
        """Flag those that calibrate, counting only eligible rows that are not held out."""

        def choose(run: int, length: int, wanted: int) -> Flags:
            chosen = np.zeros(length, bool)
            chosen[np.random.default_rng([self.seed, 1, run]).choice(length, wanted, False)] = True
            return chosen

        return _in_runs(choose, start, count, self.eligible - self.held, self.calibrating)


def ordering(block: Block, by: str, inside: Flags | None) -> Floats:
    """Return the values that say which rows are latest, for the rows `inside`."""
    column = block.column(by).as_numbers()
    if column.kind == "text":
        raise DataError(f"holdout_by needs dates or numbers, and {shown(by)} holds text.")
    absent = ~np.isfinite(column.values)
    if (absent := absent if inside is None else absent & inside).any():
        place = block.place(int(absent.argmax()))
        raise DataError(f"{shown(by)} is missing {place}, so holdout_by cannot place that row.")
    return column.values if inside is None else column.values[inside]


def _in_runs(
    choose: Callable[[int, int, int], Flags], start: int, count: int, n: int, wanted: int
) -> Flags:
    runs = [np.zeros(0, bool)]
    for run in range(start // RUN, -(-(start + count) // RUN) if count else 0):
        first, last = run * RUN, min(run * RUN + RUN, n)
        runs.append(choose(run, last - first, wanted * last // n - wanted * first // n))
    return np.concatenate(runs)[start % RUN :][:count]


def _count(option: str, share: float, n: int) -> int:
    if (count := max(round(share * n), 1)) >= n:
        raise DataError(f"{option}={share:g} leaves none of the {counted(n, 'row')} to fit.")
    return count

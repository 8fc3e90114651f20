"""Which rows to hold out, and which to calibrate on."""

from numbers import Real

import numpy as np

from gradfit.arrays import Flags
from gradfit.errors import DataError, OptionError
from gradfit.tables.table import Table
from gradfit.text import counted, shown

USUAL_SHARE = 0.2


def held_out_rows(table: Table, share: float | None, by: str | None, seed: int) -> Flags | None:
    """A seeded share of the rows, or those that are latest `by` a column."""
    share = USUAL_SHARE if share is None and by else share
    if share is None or (share == 0 and not by):
        return None
    count = _count("holdout", share, table.n)
    if by is None:
        return np.random.default_rng(seed).permutation(table.n) < count
    column = table.column(by)
    if column.kind == "text":
        raise DataError(f"holdout_by needs dates or numbers, and {shown(by)} holds text.")
    if column.missing.any():
        place = table.place(int(column.missing.argmax()))
        raise DataError(f"{shown(by)} is missing {place}, so holdout_by cannot place that row.")
    # Rows of one date stay together, or the test would share a day with the training.
    edge = np.partition(column.values, -count)[-count]
    held_out = column.values >= edge if edge > column.values.min() else column.values > edge
    if not held_out.any():
        raise DataError(f"{shown(by)} is the same in every row, so none is the latest.")
    return held_out


def calibration_rows(
    n: int, share: float | None, held_out: Flags | None, seed: int
) -> Flags | None:
    """A seeded share of the rows that are not held out."""
    if share is None or share == 0:
        return None
    training = np.arange(n) if held_out is None else np.flatnonzero(~held_out)
    count, chosen = _count("calibrate", share, len(training)), np.zeros(n, bool)
    chosen[np.random.default_rng([seed, 1]).choice(training, count, replace=False)] = True
    return chosen


def _count(option: str, share: float, n: int) -> int:
    if not (isinstance(share, Real) and 0 < share < 1):
        raise OptionError(
            f"{option} must be above 0 and below 1, such as 0.2 for a fifth of the rows, not "
            f"{share!r}."
        )
    if (count := max(round(share * n), 1)) >= n:
        raise DataError(f"{option}={share:g} leaves none of the {counted(n, 'row')} to fit.")
    return count

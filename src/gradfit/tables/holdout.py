"""Which rows to hold out."""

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
    if not (isinstance(share, Real) and 0 < share < 1):
        raise OptionError(
            "holdout must be above 0 and below 1, such as 0.2 for a fifth of the rows, not "
            f"{share!r}."
        )
    count = max(round(share * table.n), 1)
    if count >= table.n:
        raise DataError(
            f"A holdout of {share:g} leaves none of the {counted(table.n, 'row')} to fit."
        )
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

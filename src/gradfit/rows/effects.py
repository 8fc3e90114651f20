"""The levels of the fixed effects in some rows."""

from collections.abc import Sequence
from typing import NamedTuple

from gradfit.runtime.arrays import Codes, Floats
lazy from gradfit.rows.interface import Rows
lazy from gradfit.rows.local import LocalRows


class Effects(NamedTuple):
    """Each effect has a contiguous code for each row. Every one of its levels has some row."""

    codes: tuple[Codes, ...]
    counts: tuple[int, ...]  # Each effect has this many levels, which are numbered from 0.


def predictions_of(codes: Sequence[Codes], values: Sequence[Floats]) -> Floats:
    """Return the sum of one or more effects in each row."""
    total, *rest = (levels.take(rows) for rows, levels in zip(codes, values, strict=True))
    for part in rest:
        total += part
    return total


def residuals_of(rows: Rows, effects: Effects, coef: Floats, values: Sequence[Floats]) -> Floats:
    """Return the residuals of raw rows in memory. Only the sum of the effects is rounded."""
    assert isinstance(rows, LocalRows)
    residuals = rows.precise_residuals(coef)
    residuals -= predictions_of(effects.codes, values)
    return residuals

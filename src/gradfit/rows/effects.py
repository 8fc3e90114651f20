"""The levels of the fixed effects in some rows."""

from typing import NamedTuple

from gradfit.runtime.arrays import Codes


class Effects(NamedTuple):
    """Each effect has a contiguous code for each row. Every one of its levels has some row."""

    codes: tuple[Codes, ...]
    counts: tuple[int, ...]  # Each effect has this many levels, which are numbered from 0.

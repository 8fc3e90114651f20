"""Cells that differ only in some digits, so that parsing one of them tells how to read the others.

A column of prices or of times may have a million different cells, and parsing one takes several
microseconds. But $1,234.50 and $9,876.25 are one family, and so are all the times on one day. Only
the head of a family is parsed. The others' values follow from its value and their own digits.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.cells.dates import parse_date
from gradfit.tables.cells.measures import parse_duration, parse_measure

# So many cells of each shape are parsed singly, which is quicker if there are no more. It is also
# enough for any rule that asks whether a column has more than a few different values.
SINGLES = 50
# A double holds any whole number of this many digits exactly.
EXACT_DIGITS = 15
# A time is kept to this many decimals of a second.
DECIMALS = 6

# A cell's shape has a 9 for each of its digits.
_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_CLOCK = re.compile(
    rb"(?:^|[ T]|[A-Za-z]9999:)(?P<hour>99?):(?P<minute>99)(?::(?P<second>99)(?:\.(?P<part>9+))?)?"
    rb" ?(?:(?P<half>[AaPp][Mm])|Z|UTC|[-+]99(?::?99)?)?\Z"
)
_NOT_ONE_NUMBER = re.compile(rb":|[eE][-+]?9")
_POWERS = np.array([float(10**k) for k in range(23)])

# This reads the digits at some places in each cell of one shape, as a whole number.
type _Reader = Callable[[Sequence[int]], Indices]


class Families:
    """The `heads` are the places of the cells to parse, and `codes` has each cell's head.

    A head comes before the rest of its family. The least and the greatest number of a family stand
    alone, so the heads span the column's range.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self._own = own = np.arange(len(texts))
        # A number's amount is its digits, and a time's is the microseconds on its clock.
        self._amounts, self._is_time = np.zeros(len(own), np.int64), np.zeros(len(own), bool)
        self._leaders = leaders = own.copy()
        for shape, places, read in _shapes(texts):
            example = texts[places[0]]
            if clock := _CLOCK.search(shape):
                self._join_times(example, clock, places, read)
            elif not _NOT_ONE_NUMBER.search(shape):
                self._join_numbers(example, shape, places, read)
        is_head = leaders == own
        self.heads, self.codes = own[is_head], (is_head.cumsum() - 1)[leaders]

    def totals(self, counts: Indices | None = None) -> list[int]:
        """Return each family's sum of its cells' `counts`, or else the number of its cells."""
        return np.bincount(self.codes, counts, len(self.heads)).astype(np.int64).tolist()

    def values(self, of_heads: Sequence[float | None]) -> Floats:
        """Return each cell's value, bit for bit as if it had been parsed. None gives NaN."""
        values = np.asarray(of_heads, np.float64)[self.codes]
        if len(self.heads) == len(values):
            return values
        follows, is_time = (self._leaders != self._own) & ~np.isnan(values), self._is_time
        for some, moved in (follows & is_time, _at_other_time), (follows & ~is_time, _with_digits):
            values[some] = moved(
                values[some], self._amounts[self._leaders[some]], self._amounts[some]
            )
        return values

    def _join_numbers(self, example: str, shape: bytes, places: Indices, read: _Reader) -> None:
        digits = _digits_in(shape)
        if len(digits) > EXACT_DIGITS or not parse_measure(example) or parse_date(example):
            return
        amounts = self._amounts[places] = read(digits)
        # After a leading zero, a mark cannot separate thousands.
        is_padded = amounts < 10 ** (len(digits) - 1)
        for members in places[~is_padded], places[is_padded & (amounts > 0)]:
            sizes = self._amounts[members]
            if len(members) > 2:
                members = np.delete(members, [sizes.argmin(), sizes.argmax()])
                self._leaders[members] = members[0]

    def _join_times(
        self, example: str, clock: re.Match[bytes], places: Indices, read: _Reader
    ) -> None:
        spans = [range(*clock.span(name)) for name in ("hour", "minute", "second", "part")]
        others = [k for k in _digits_in(clock.string) if not any(k in span for span in spans)]
        is_finer = len(spans[-1]) > DECIMALS and parse_duration(example) is not None
        if is_finer or len(others) > EXACT_DIGITS:
            return
        hours, minutes, seconds, parts = (read(span[:DECIMALS]) for span in spans)
        is_usual = (hours < 24) & (minutes < 60) & (seconds < 60)
        seconds += 60 * minutes + 3600 * (hours % 12 if clock["half"] else hours)
        parts *= 10 ** max(DECIMALS - len(spans[-1]), 0)
        self._amounts[places], self._is_time[places] = seconds * 10**DECIMALS + parts, True
        _, firsts, days = np.unique(read(others)[is_usual], return_index=True, return_inverse=True)
        members = places[is_usual]
        self._leaders[members] = members[firsts][days]


def _shapes(texts: Sequence[str]) -> Iterator[tuple[bytes, Indices, _Reader]]:
    """Yield each common shape, with the places of its cells after the first few."""
    if len(texts) <= 2 * SINGLES:
        return
    lines = "\n".join(["", *texts]).encode(errors="replace")
    shapes = lines[1:].translate(_NINES).split(b"\n")
    numbers = {shape: k for k, shape in enumerate(dict.fromkeys(shapes))}
    codes = np.fromiter(map(numbers.__getitem__, shapes), np.int32, len(shapes))
    order, counts = codes.argsort(kind="stable"), np.bincount(codes)
    characters = np.frombuffer(lines, np.uint8)
    starts = np.flatnonzero(characters == ord("\n")) + 1

    def read(starts: Indices, digits: Sequence[int]) -> Indices:
        whole = np.zeros(len(starts), np.int64)
        for k in digits:
            whole *= 10
            whole += characters[k:][starts] - ord("0")
        return whole

    for shape, count, end in zip(numbers, counts.tolist(), counts.cumsum().tolist(), strict=True):
        if count > SINGLES:
            places = order[end - count + SINGLES : end]
            yield shape, places, partial(read, starts[places])


def _digits_in(shape: bytes) -> list[int]:
    return [digit.start() for digit in re.finditer(b"9", shape)]


def _with_digits(values: Floats, old: Indices, new: Indices) -> Floats:
    """Each value is its `old` digits times a power of ten. Both are exact, so one step rounds."""
    powers = np.rint(np.log10(abs(values) / old)).astype(np.int64)
    scales = _POWERS[abs(powers)]
    return np.copysign(np.where(powers < 0, new / scales, new * scales), values)


def _at_other_time(days: Floats, old: Indices, new: Indices) -> Floats:
    ticks = 10**DECIMALS
    return (np.rint(days * 86_400 - old / ticks) * ticks + new) / ticks / 86_400

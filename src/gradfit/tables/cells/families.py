"""Cells that differ only in some digits, so that parsing one of them tells how to read the others.

A column of prices or of times may have a million different cells, and parsing one takes several
microseconds. But $1,234.50 and $9,876.25 are one family, and so are all the times on one day. Only
the head of a family is parsed. The others' values follow from its value and their own digits.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.cells.dates import parse_date
from gradfit.tables.cells.flags import without_flags
from gradfit.tables.cells.locale_format import MARKS
from gradfit.tables.cells.measures import parse_duration, parse_measure
from gradfit.tables.cells.numbers import plain_mark
from gradfit.tables.cells.text import tidied
from gradfit.tables.numbering import numbered
from gradfit.tables.raw import Coded, Shapes

# So many cells of each shape stand alone, which is quicker if there are no more. They also show the
# rules that count a column's different values that it has more than a few.
SINGLES = 30
# Families are sought in a column with at least this many different cells.
MANY_CELLS = 300
# Plain numbers are quick to read anyway, so there must be this many of those.
MANY_PLAIN_CELLS = 20_000
# So many cells are looked at to see whether a column has numbers or dates.
GLANCE = 12
# A double holds any whole number of this many digits exactly.
EXACT_DIGITS = 15
# A time is kept to this many decimals of a second.
DECIMALS = 6

_CLOCK = re.compile(
    r"(?:^|[ T]|[A-Za-z]9999:)(?P<hour>99?):(?P<minute>99)(?::(?P<second>99)(?:\.(?P<part>9+))?)?"
    r" ?(?:(?P<half>[AaPp][Mm])|Z|UTC|[-+]99(?::?99)?)? *\Z"
)
# A colon or an exponent splits the digits, and a bare whole number may have to stay an integer.
_NO_AMOUNT = re.compile(r":|[eE][-+]?\d|^[-+]?\d+$")
_POWERS = np.array([float(10**k) for k in range(23)])

# This reads the digits at some places in each cell of one shape, as a whole number.
type _Reader = Callable[[Sequence[int]], Indices]


class Families:
    """`heads` is the column with each cell replaced by the head of its family.

    A head comes before the rest of its family. The least and the greatest number of a family stand
    alone, so the heads span the column's range. So does any cell with the digits of a marker.
    """

    def __init__(self, cells: Coded, markers: Collection[str] = ()) -> None:
        self.heads, self._cells, self._follows = cells, cells, np.empty(0, np.int64)
        if not _is_worth_a_search(cells):
            return
        count = cells.entries
        # A number's amount is its digits, and a time's is the microseconds on its clock.
        self._amounts, self._is_time = np.zeros(count, np.int64), np.zeros(count, bool)
        self._leaders = leaders = np.arange(count)
        for shape, places, read in _common(cells.shapes(), markers):
            example = without_flags(tidied(cells.entry(places.item(0))))
            if len(_digits_in(example)) != shape.count("9"):  # Some digits were not ASCII.
                continue
            if clock := _CLOCK.search(shape):
                self._join_times(example, clock, places, read)
            elif not _NO_AMOUNT.search(example):
                self._join_numbers(example, shape, places, read)
        is_head = leaders == np.arange(count)
        self._follows = np.flatnonzero(~is_head)
        if self.followers:
            heads = cells.entries_at(np.flatnonzero(is_head))
            self._codes = heads.codes[(is_head.cumsum() - 1)[leaders]]
            self.heads = Coded(heads.texts, cells.by_row(self._codes))

    @property
    def followers(self) -> int:
        return len(self._follows)

    def sizes(self) -> Indices:
        """Return the number of different cells that each head stands for."""
        if not self.followers:
            return np.ones(len(self.heads.texts), np.int64)
        # Within a family, equal amounts come from equal cells.
        return np.bincount(np.unique(np.stack([self._codes, self._amounts]), axis=1)[0])

    def values(self, of_heads: Floats) -> Floats:
        """Return the value that parsing each row's own cell would give.

        The bits are the same, except in fractions of a second over 285 years from 1970.
        """
        if not self.followers:
            return of_heads[self.heads.codes]
        values = of_heads[self._codes]
        known = self._follows[~np.isnan(values[self._follows])]
        is_time = self._is_time[known]
        for some, moved in (known[is_time], _at_other_time), (known[~is_time], _with_digits):
            old, new = self._amounts[self._leaders[some]], self._amounts[some]
            values[some] = moved(values[some], old, new)
        return self._cells.by_row(values)

    def _join_numbers(self, example: str, shape: str, places: Indices, read: _Reader) -> None:
        digits = _digits_in(shape)
        if not (0 < len(digits) <= EXACT_DIGITS and parse_measure(example)) or parse_date(example):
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
        self, example: str, clock: re.Match[str], places: Indices, read: _Reader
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
        if len(members := places[is_usual]):
            distinct, days = numbered(read(others)[is_usual])
            firsts = np.full(len(distinct), members[-1])
            np.minimum.at(firsts, days, members)
            self._leaders[members] = firsts[days]


def _is_worth_a_search(cells: Coded) -> bool:
    if (count := cells.entries) < MANY_CELLS:
        return False
    texts = [tidied(cells.entry(k)) for k in range(0, count, count // GLANCE)]
    if count < MANY_PLAIN_CELLS and plain_mark("\n".join(texts), MARKS):
        return False
    return any(parse_measure(text) or parse_date(text) for text in texts)


def _common(shapes: Shapes, markers: Collection[str]) -> Iterator[tuple[str, Indices, _Reader]]:
    """Yield each common shape, with the places of those of its cells that may join a family."""

    def read(starts: Indices, digits: Sequence[int]) -> Indices:
        whole = np.zeros(len(starts), np.int64)
        for k in digits:
            whole *= 10
            whole += shapes.data[k:].take(starts) - ord("0")
        return whole

    marked = [
        int(digits[-EXACT_DIGITS:]) for text in markers if (digits := re.sub("[^0-9]", "", text))
    ]
    counts = np.bincount(shapes.codes)
    # NumPy sorts short integers in linear time.
    order = shapes.codes.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    ends = counts.cumsum()
    for k in np.flatnonzero(counts > SINGLES).tolist():
        # Each byte becomes one character, so that the places are those in the data.
        shape = shapes.distinct[k].decode("latin-1")
        places = order[ends[k] - counts[k] + SINGLES : ends[k]]
        if marked:
            endings = read(shapes.starts[places], _digits_in(shape)[-EXACT_DIGITS:])
            places = places[~np.isin(endings, marked)]
        if len(places):
            yield shape, places, partial(read, shapes.starts[places])


def _digits_in(text: str) -> list[int]:
    return [digit.start() for digit in re.finditer("[0-9]", text)]


def _with_digits(values: Floats, old: Indices, new: Indices) -> Floats:
    """Each value is its `old` digits times a power of ten. Both are exact, so one step rounds."""
    powers = np.rint(np.log10(abs(values) / old)).astype(np.int64)
    scales = _POWERS[abs(powers)]
    return np.copysign(np.where(powers < 0, new / scales, new * scales), values)


def _at_other_time(days: Floats, old: Indices, new: Indices) -> Floats:
    ticks = 10**DECIMALS
    return (np.rint(days * 86_400 - old / ticks) * ticks + new) / ticks / 86_400

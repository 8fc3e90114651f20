"""Find the header among the first rows of a file or a sheet, or find that there is none.

The header is the row that names a wanted column and has the table under it. If no row names one,
the shapes of the rows show where the data start, and whether words stand above them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, takewhile

from gradfit.tables.cells.objects import Row, as_text, filled, is_blank
from gradfit.tables.cells.text import loose, tidied
from gradfit.tables.layout.header import DASHES, FULL_SHARE, Header, are_spaces, starts_comment
from gradfit.tables.layout.shapes import (
    VALUE,
    WORD,
    YEARS,
    Rows,
    Shaper,
    are_years_over,
    common_shape,
    series_in,
    tally,
)
from gradfit.tables.reading import Reading

# So many rows under a header show the shape of its table.
SHAPE_ROWS = 16
# At most so many rows of units or questions come between the names and the data.
MAX_EXTRA = 5
# The first number of rows with values may be a table. The second are one, and no list of settings.
SOME_ROWS, RUN_ROWS = 3, 10
# If its columns have no values, a better header is sought for so many rows.
MANY_ROWS = 50

_BY_PLACE = re.compile(r"x\d+")
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")
_QUESTION = re.compile(r"\w+ .*\?")
# A row of these is a drawn line, the USGS's formats of the fields, or Qualtrics' identifiers.
_NEVER_DATA = re.compile(rf'{DASHES.pattern}|\d+[sdn]|\{{"ImportId".*')
_FRACTION = re.compile(r"-?\d*[.,]\d+")


class HeaderSearch:
    """One way of splitting the first rows. They are known here by their place among the filled."""

    def __init__(self, rows: Rows, separator: str | None, reading: Reading) -> None:
        self._lines, self._rows, self._after_gap = list[int](), list[Row](), set[int]()
        for line, row in rows.items():
            if not row or (is_blank(row[0]) and not filled(row)):
                self._after_gap.add(len(self._rows))
            else:
                self._lines.append(line)
                self._rows.append(row)
        self._separator, self._given, self._shaper = (
            separator,
            reading.header,
            Shaper.of(reading.na),
        )
        self._wanted = set(map(loose, reading.wanted))
        # The C of C(x1) is among the wanted names, and must not make a header of a row of grades.
        self._by_place = set(filter(_BY_PLACE.fullmatch, self._wanted))
        self._shape = cache(lambda at: self._shaper(self._rows[at]))
        self._named = cache(self._wanted_in)
        self.doubt = ""  # This says what the rows leave open, with {} for "line" or "row".

    def header(self) -> Header | None:
        """Return None if there are no rows, or if the line that was given is not one of them."""
        if not self._rows:
            return None
        if self._given:
            return self._with_names(0) if self._lines[0] == self._given else None
        if self._given is None and (at := self._by_name()) is not None:
            return self._with_names(at)
        at, has_names = self._by_shape()
        return self._with_names(at) if has_names else self._without_names(at)

    def _by_name(self) -> int | None:
        best, with_values = None, 0
        for at in range(len(self._rows) if self._wanted else 0):
            is_candidate = self._named(at) and self._spans(at) and not self._is_data(at)
            if is_candidate and (best is None or self._displaces(at, best, with_values)):
                best, with_values = at, 0
            elif best is not None and not self._is_comment(at):
                shape = self._shape(at)
                with_values += any(shape[j : j + 1] == VALUE for j in self._named(best).values())
                if with_values >= RUN_ROWS or at - best > MANY_ROWS:
                    break
        return best

    def _is_data(self, at: int) -> bool:
        """A year or a level may be like a wanted name, in a row that goes on from those above."""
        if at == 0 or at in self._after_gap or VALUE not in self._shape(at):
            return False
        values, words = tally(self._shape(at), self._columns_from(at + 1))
        goes_on = self._are_alike(at - 1, at) or self._fill(at - 1) >= self._fill(at)
        return values > 0 == words and goes_on and not self._series(at)

    def _displaces(self, at: int, best: int, with_values: int) -> bool:
        """Return whether a later row is a better header than one with so many rows of values."""
        if self._rows[at] == self._rows[best] or not self._heads(at):
            return False
        named, rival = self._named(best), self._named(at)
        if self._is_comment(best) or len(rival) != len(named):
            is_better = self._is_comment(best) or len(rival) > len(named)
        elif any(k + 1 in self._after_gap or VALUE in self._shape(k) for k in range(best, at)):
            is_better = with_values < SOME_ROWS or self._doubted(best, at)
        elif named == rival:
            is_better = False  # A row of questions or units may repeat a name.
        else:
            is_tie = self._fill(at) == self._fill(best)
            is_better = self._doubted(best, at) if is_tie else self._fill(at) > self._fill(best)
        self.doubt = "" if is_better else self.doubt
        return is_better

    def _doubted(self, best: int, at: int) -> bool:
        first, second = self._lines[best], self._lines[at]
        self.doubt = (
            f"the header may be {{0}} {first} or {{0}} {second}, since both name a wanted column. "
            f"Say which with header={first} or header={second}"
        )
        return False

    def _by_shape(self) -> tuple[int, bool]:
        """Return the table's first row, and whether that has names."""
        may_have_names = self._given is None
        if (top := self._longest_run()) is None:  # Where all is words, a header is the custom.
            at = next(filter(self._spans, range(len(self._rows))), 0)
            return at, may_have_names and not self._by_place
        columns, mixed = self._columns_from(top), list[int]()
        for at in reversed(range(top)):
            values, words = tally(self._shape(at), columns)
            if self._is_comment(at):
                if may_have_names and not self._by_place and at + 1 == top and self._spans(at):
                    return at, True
            elif not self._spans(at):
                continue
            elif words > values and not self._interrupts(at, top):
                if may_have_names and (at + 1 == top or not self._by_place):
                    return self._top_of_stack(at), True
                break
            elif words and (may_have_names or words >= values):
                mixed.append(at)
            else:
                top, mixed = at, []
        if not may_have_names:
            return top, False
        series = self._series(top)
        if series and (series[0] in YEARS or VALUE not in self._shape(top)[0]):
            return top, True
        is_mixed = mixed == [top - 1] and top not in self._after_gap
        if series or is_mixed:
            line = self._lines[top - is_mixed]
            what = "both words and numbers above numbers" if is_mixed else "numbers in equal steps"
            self.doubt = (
                f"{{0}} {line} has {what}, so it may be a header or data. Say which with header="
                f"{line}, or header=0 for none"
            )
        return top, False

    def _interrupts(self, at: int, data: int) -> bool:
        """Return whether a row stands in the midst of data, so that it is damaged and no header."""
        return at > 0 and at not in self._after_gap and self._shape(at - 1) == self._shape(data)

    def _longest_run(self) -> int | None:
        """Return where the first long run of rows of one shape starts, or else the longest."""
        best, longest = None, 0
        for at in range(len(self._rows)):
            if VALUE in self._shape(at) and not self._is_comment(at):
                alike = (self._are_alike(at, k) for k in self._from(at, RUN_ROWS))
                if (length := len(list(takewhile(bool, alike)))) > longest:
                    best, longest = at, length
                if longest == RUN_ROWS:
                    break
        return best

    def _are_alike(self, first: int, second: int) -> bool:
        one, other = self._shape(first), self._shape(second)
        values, words = tally(one, other)
        fewer, more = sorted((len(one), len(other)))
        return values > words + tally(other, one).words and fewer >= FULL_SHARE * more

    def _top_of_stack(self, at: int) -> int:
        """Rows of units or questions come under the names."""
        while at and at not in self._after_gap and VALUE not in self._shape(at - 1):
            if self._is_comment(at - 1) or self._fill(at - 1) < self._fill(at):
                break
            at -= 1
        return at

    def _with_names(self, at: int) -> Header:
        rest = range(at + 1, min(at + 1 + MAX_EXTRA + SHAPE_ROWS, len(self._rows)))
        columns = self._columns_from(at + 1)
        extra = self._extra(rest, columns)
        data = [self._rows[k] for k in self._from(max(extra, default=at) + 1, SHAPE_ROWS)]
        names = self._names(at, data)
        return self._header(at, self._rows[at], names, columns, [self._rows[k] for k in extra])

    def _without_names(self, at: int) -> Header:
        width = _usual(len(self._rows[k]) for k in self._from(at, MANY_ROWS))
        return self._header(at, [], [f"x{j}" for j in range(width)], self._columns_from(at), [])

    def _header(
        self, at: int, cells: Row, names: list[str], columns: str, extra: list[Row]
    ) -> Header:
        start = at + bool(cells)
        marked = (k for k in range(start, len(self._rows)) if self._has_mark(k))
        return Header(
            separator=self._separator,
            line=self._lines[at],
            cells=cells,
            names=names,
            shape=columns[: len(names)],
            shaper=self._shaper,
            above=self._rows[:at],
            extra=extra,
            first=[self._rows[k] for k in self._from(start + len(extra), SHAPE_ROWS)],
            has_comments=all(map(self._is_comment, islice(marked, SHAPE_ROWS))),
        )

    def _extra(self, rest: range, columns: str) -> list[int]:
        """Return the rows under the names that have words, and no values, where data have them."""
        extra: list[int] = []
        for at in rest[:MAX_EXTRA]:
            if not self._is_comment(at):
                if not (self._is_never_data(at) or self._gives_units(at, rest, columns)):
                    break
                extra.append(at)
        # A few rows may be words and numbers by chance, but not those above a drawn line.
        is_clear = len(rest) - len(extra) >= SOME_ROWS or any(map(self._is_never_data, extra))
        return extra if is_clear else []

    def _gives_units(self, at: int, rest: range, columns: str) -> bool:
        row, shape = self._rows[at], self._shape(at)
        values, words = tally(shape, columns)
        if values or not words:
            return False
        worded = [j for j, kind in enumerate(shape) if kind == WORD and columns[j : j + 1] == VALUE]
        later = [self._rows[k] for k in rest if k > at and VALUE in self._shape(k)]
        if any(other[j : j + 1] == row[j : j + 1] for j in worded for other in later):
            return False  # A word that comes among the data too marks a missing value or a level.
        is_alone = len(filled(row)) == 1 < len(columns)
        word = as_text(row[worded[0]]).strip()
        is_caption = bool(_BRACKETED.fullmatch(word) or _QUESTION.fullmatch(word))
        return columns.count(VALUE) > 1 or is_alone or is_caption or self._is_never_data(at + 1)

    def _is_never_data(self, at: int) -> bool:
        cells = [as_text(cell) for row in self._rows[at : at + 1] for cell in row if cell != ""]
        if not (cells and all(map(_NEVER_DATA.fullmatch, cells))):
            return False
        # Dashes may be missing values, and 5s a time, if the next rows have them too.
        below = (cell for row in self._rows[at + 1 : at + 1 + SOME_ROWS] for cell in row)
        return not any(isinstance(cell, str) and _NEVER_DATA.fullmatch(cell) for cell in below)

    def _names(self, at: int, data: Sequence[Row]) -> list[str]:
        names = [tidied(as_text(cell)) for cell in self._rows[at]]
        width, is_spaced = _usual(map(len, data)), are_spaces(self._separator)
        if is_spaced and len(names) > width > 0:
            names = _with_units_attached(names)
            if len(names) > width and (names[0] == "#" or names[0].endswith(":")):
                del names[0]  # It introduces the names, as NIST's "Data:" does.
        if (bare := names[0].lstrip("# ")) and loose(names[0]) not in self._wanted:
            is_marked = is_spaced or (at > 0 and self._has_mark(at - 1))
            if is_marked or loose(bare) in self._wanted:
                names[0] = bare
        if _has_row_labels(len(names), data):
            return ["", *names]  # R's write.table gives its row labels no header at all.
        return names

    def _wanted_in(self, at: int) -> dict[str, int]:
        """Return the wanted names that a row has, with their places."""
        wanted, row = self._by_place or self._wanted, self._rows[at]
        keys = [loose(as_text(cell)) for cell in row]
        found = {name: j for j, name in enumerate(keys) if name in wanted}
        return found | {bare: 0 for bare in [keys[0].lstrip("# ")] if bare in wanted}

    def _spans(self, at: int) -> bool:
        """Return whether a row is about as full as those under it."""
        below = list(self._from(at + 1, SHAPE_ROWS))
        if self._is_comment(at) and below and below[0] > at + MAX_EXTRA:
            return False  # Only one of the last comments can hold the names.
        below = [k for k in below if VALUE in self._shape(k)] or below
        return self._fill(at) >= FULL_SHARE * _usual(len(filled(self._rows[k])) for k in below)

    def _heads(self, at: int) -> bool:
        values, words = tally(self._shape(at), self._columns_from(at + 1))
        return words > 0 == values or bool(self._series(at))

    def _series(self, at: int) -> list[int]:
        """Return a row's numbers if they go in equal steps, and are unlike those under them."""
        if not (series := series_in(self._rows[at])):
            return []
        below = [self._rows[k] for k in self._from(at + 1, SOME_ROWS)]
        if series[0] in YEARS:
            return series if are_years_over(series, below) else []
        cells = [as_text(cell).strip() for row in below for cell in row]
        are_counts = all(cell.isdecimal() for cell in cells if self._shaper.kind(cell) == VALUE)
        return [] if are_counts or any(map(series_in, below)) else series

    def _fill(self, at: int) -> int:
        """Count a row's filled cells, and one for any unnamed column of row labels before them."""
        cells = filled(self._rows[at])
        return len(cells) + (cells[0] > 0)

    def _columns_from(self, start: int) -> str:
        shapes = list(map(self._shape, self._from(start, SHAPE_ROWS)))
        return common_shape([shape for shape in shapes if VALUE in shape] or shapes)

    def _from(self, start: int, count: int) -> Iterator[int]:
        """Yield up to so many rows from this one on, but for comments."""
        return islice((k for k in range(start, len(self._rows)) if not self._is_comment(k)), count)

    def _has_mark(self, at: int) -> bool:
        return starts_comment(self._rows[at], self._shaper)

    def _is_comment(self, at: int) -> bool:
        """A row of data may start with a # too, as a colour or a rank does."""
        if not self._has_mark(at):
            return False
        first, shape = str(self._rows[at][0]).strip(), self._shape(at)
        if VALUE not in shape or not first[1:2].isalnum():
            return True
        others = (k for k in range(at + 1, len(self._rows)) if not self._has_mark(k))
        other = next(others, None)
        return other is not None and (
            self._shape(other).startswith(VALUE) or len(self._rows[other]) != len(shape)
        )


def _usual(counts: Iterable[int]) -> int:
    """Return the commonest number, the largest of those that tie, or zero if there is none."""
    return max(Counter(counts).items(), key=lambda item: item[::-1], default=(0, 0))[0]


def _with_units_attached(words: list[str]) -> list[str]:
    """Join what spaces have split, as in Time (s)."""
    names = words[:1]
    for word in words[1:]:
        if _BRACKETED.fullmatch(word):
            names[-1] += f" {word}"
        else:
            names.append(word)
    return names


def _has_row_labels(names: int, data: Sequence[Row]) -> bool:
    """Fractions label no rows, so a header that is one name short over them lacks some other."""
    return (
        len(data) > 1
        and all(len(row) == names + 1 and not is_blank(row[0]) for row in data)
        and len({row[0] for row in data}) == len(data)
        and not all(is_blank(row[-1]) for row in data)
        and 2 * sum(bool(_FRACTION.fullmatch(as_text(row[0]))) for row in data) <= len(data)
    )

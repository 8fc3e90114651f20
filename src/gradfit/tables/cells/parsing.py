"""Decide what a column of text holds: numbers, yes and no, dates, or the levels of a category.

Each distinct cell is looked at once, or just the head of its family. New rows for a model are not
guessed at again: they are read as what the training column was.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NoReturn, cast

import numpy as np

from gradfit.errors import DataError
from gradfit.runtime.arrays import Floats
from gradfit.tables.cells.dates import (
    DOUBTFUL_YEARS,
    POSIX_FIRST_YEAR,
    Date,
    could_be_days,
    parse_date,
)
from gradfit.tables.cells.families import Families
from gradfit.tables.cells.flags import without_flags
from gradfit.tables.cells.locale_format import MARKS, ORDERS
from gradfit.tables.cells.measures import (
    FEW,
    STRAY_SHARE,
    are_multipliers,
    are_on_one_scale,
    number_in,
    parse_measure,
    shared_unit,
)
from gradfit.tables.cells.numbers import Number, parse_number, plain_mark
from gradfit.tables.cells.spellings import MISSING, MISSING_NUMBER, Counts
from gradfit.tables.cells.text import all_tidied, key
from gradfit.tables.column import EXACT, Column, Kind, LocaleFormat, Variable
from gradfit.tables.raw import Coded, Quoted
from gradfit.tables.reading import Reading
from gradfit.text import counted, shown

FLAGS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "true": 1.0, "false": 0.0, "t": 1.0, "f": 0.0}
_FLAG_FAMILIES = ({"yes", "no", "y", "n"}, {"true", "false", "t", "f"})
# So many distinct numbers or dates are no category's levels, however often some word comes too.
MANY = 50
# Many distinct cells are first judged by so many, at steps of this ratio, which fit no period.
SAMPLE, GOLDEN_RATIO = 100, (1 + 5**0.5) / 2
_CLASS = re.compile(r"\d+ ?\+|[<>≤≥]=? ?\d+|\d{1,3} ?[-–] ?\d{1,3}")

_WORDS = {"number": "numbers", "date": "dates", "flag": "yes or no"}
_DOUBTS = {
    MARKS: ("decimal mark", "decimal='.' or decimal=','"),
    ORDERS: ("order of day and month", "date_order='dmy' or date_order='mdy'"),
}
_HOLDS, _EXPECTS = "the column holds", "the model expects"

type _Values = Floats | Sequence[float | None]


@dataclass(frozen=True)
class Context:
    """What a column's file adds to it."""

    reading: Reading
    is_tidied: bool  # This is true if people typed it, so that it may have stray spaces and case.
    place: Callable[[int], str]  # This says in words where a row is.
    # This chooses one of two readings, given an ambiguous cell and the training column's choice.
    settle: Callable[[str, tuple[str, str], str | None], str | None]
    proves: Callable[[tuple[str, str]], set[str]]  # This gives the readings that the file needs.
    notes: list[str]
    is_whole: bool = False  # If this is true, the column has no other pieces.


def are_flags(words: set[str]) -> bool:
    """Return whether the words, in lower case, are all yes or no, or all true or false."""
    is_initial = words in ({"f"}, {"n"}, {"t"})  # Alone, it could stand for anything.
    return bool(words) and not is_initial and any(words <= family for family in _FLAG_FAMILIES)


def flag_notes(name: str, rows: int) -> list[str]:
    note = (
        f"In {shown(name)}, the flag beside the number is ignored in {counted(rows, 'row')}, as "
        f"the p of 12.5 p would be. If such cells are codes, use categorical={shown(name)}."
    )
    return [note] if rows else []


def lacks_its_unit(variable: Variable, column: Column, reading: Reading) -> bool:
    """Return whether bare numbers leave their scale in doubt, as 12 for 12% or 5000 for 5K do."""
    in_thousands = variable.unit in ("K", "k") and reading.is_exact
    largest = 1000 if in_thousands else int(variable.unit == "%")
    return bool(largest and not column.unit and np.any(abs(column.values) > largest))


def joint_variable(name: str, counts: Counts | None, context: Context) -> Variable | None:
    """Return what a column in several pieces holds, or None if its cells together do not say."""
    if not counts:
        return None
    # Each piece has its own file's locale format, and any fault is found there, with its line.
    context = replace(
        context, place=str, settle=lambda _, two, __: two[0], proves=lambda _: set(), is_whole=False
    )
    cells = Cells(name, Coded(list(counts), np.arange(len(counts))), context, [*counts.values()])
    try:
        column = cells.understood()
    except DataError:
        return None
    return Variable(column.kind, column.unit, None) if column else Variable("text", "", None)


class Cells:
    """The distinct cells of a column that head a family, and which one each row belongs to."""

    def __init__(
        self, name: str, cells: Sequence[str] | Coded, context: Context, counts: Sequence[int] = ()
    ) -> None:
        """`counts` has the rows that each of the cells stands for, if that is more than one."""
        self.name, self.context = name, context
        self._given = {key(text) for text in context.reading.na}
        self._families = Families(Coded.of(cells), self._given)
        coded = self._families.heads
        self._written, self.codes = coded.texts, coded.codes
        self.texts = all_tidied(coded.texts)
        self.counts = np.bincount(coded.codes, counts).astype(int) if counts else coded.counts
        self._folded = list(map(str.casefold, self.texts))
        self._worded = not (MISSING_NUMBER - self._given).isdisjoint(self._folded)
        self._leave_out(MISSING | MISSING_NUMBER | self._given)
        self.flagged = 0  # So many rows were seen to have what may be a flag.

    def _leave_out(self, absent: frozenset[str]) -> None:
        self._absent = absent
        self._present = [k for k, text in enumerate(self._folded) if text not in absent]
        self._values = [self.texts[k] for k in self._present]

    @cached_property
    def _parse_date(self) -> Callable[[str], Date | None]:
        first_year = self.context.reading.first_year or POSIX_FIRST_YEAR
        return cache(partial(parse_date, first_year=first_year))

    @property
    def present(self) -> int:
        """The number of rows that have a value."""
        return int(self.counts[self._present].sum())

    def understood(self) -> Column | None:
        """Return the numbers, dates or flags that the column seems to hold, or None for levels."""
        if all(text.casefold() in FLAGS for text in self._values):
            words = set(map(str.casefold, self._values))
            if self._worded or not self._are_plain_flags() or (words and not are_flags(words)):
                return None
            if words:
                return self.read_as(Variable("flag", "", None))
        if column := self.plain_numbers():
            self._refuse_lists(column)
            return column
        if column := self._with_multipliers():
            return column
        if self._are_classes():
            return None
        if self._take_off_flags(needs_proof=True):
            column = self.plain_numbers() or self._numbers(
                self._all(parse_number, "number", _HOLDS), "", None
            )
            self.context.notes.extend(flag_notes(self.name, self.flagged * self.context.is_whole))
            return column
        if self._mostly(parse_number):
            return self._numbers(self._all(parse_number, "number", _HOLDS), "", None)
        # School and tax years look like months.
        years = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text) for text in self._values)
        if self._mostly(self._parse_date) and not all(
            m and (int(m[1]) + 1) % 100 == int(m[2]) for m in years
        ):
            return self._dates(_HOLDS, None)
        if self._worded or not self._mostly(parse_measure):
            return None
        measures = list(map(parse_measure, self._values))
        if not (unit := shared_unit(measures, self.counts[self._present].tolist())):
            return None
        return self._in_noted_unit(unit)

    def read_as(self, variable: Variable) -> Column:
        """Return the column as the numbers, dates or flags that a model expects."""
        if variable.kind == "flag":
            flags = FLAGS | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
            return self._column(
                "flag", self._all(lambda text: flags.get(text.casefold()), "flag", _EXPECTS)
            )
        if variable.kind == "date":
            return self._dates(_EXPECTS, variable.locale_format)
        unit = variable.unit if parse_number(f"1{variable.unit}") is None else ""
        if not (column := self.plain_numbers()):
            if not unit:
                self._take_off_flags(needs_proof=False)
            column = self._in_unit(unit, _EXPECTS, variable.locale_format)
        bare = lacks_its_unit(variable, column, self.context.reading)
        if bare or (column.unit and variable.unit and column.unit != variable.unit):
            self._refuse(
                self._present[0], f"but the model was fitted on values in {shown(variable.unit)}."
            )
        return column

    def _take_off_flags(self, needs_proof: bool) -> bool:
        """Take the flags off numbers, and return whether there were any.

        Letters may also be units or parts of codes. The proof that they are not is that many other
        numbers are bare, or that the column has the statistical offices' colon for a missing value.
        """
        if (bare := without_flags(joined := "\n".join(self._values))) == joined:
            return False
        cells = zip(self._present, self._values, bare.split("\n"), strict=True)
        changed = {
            k: text for k, old, text in cells if text != old and (text == ":" or parse_number(text))
        }
        self.flagged = int(self.counts[list(changed)].sum())
        if needs_proof:
            numbers = [k for k in self._present if parse_number(self.texts[k])]
            share = self.counts[numbers].sum() / self.present
            least = STRAY_SHARE if len(self._values) > FEW else 0.5
            has_colon = ":" in self.texts or ":" in changed.values()
            are_numbers = share + self.flagged / self.present > 0.5
            if not (changed and are_numbers and (has_colon or share > least)):
                return False
        for k, text in changed.items():
            self.texts[k] = self._folded[k] = text
        self._leave_out(self._absent)
        return True

    def _are_plain_flags(self) -> bool:
        """Return whether no two cells would merge, and none be lost, that the file keeps apart."""
        cells = [cell for cell in self._written if cell and key(cell) not in self._given]
        if self.context.is_tidied:
            return not (self._values and any(isinstance(cell, Quoted) for cell in cells))
        values = {FLAGS.get(key(cell)) for cell in cells}
        return None not in values and len(values) == len(cells)

    def _are_classes(self) -> bool:
        """Return whether the cells are a few classes of whole numbers, such as 1, 2, 3-4 and 5+."""
        if all(re.fullmatch(r"\d+ ?-", text) for text in self._values):
            return True  # Among other numbers, that would be an accountant's minus sign.
        if len(self._values) > FEW:
            return False
        others = [text for text in self._values if not text.isdecimal()]
        return any(others) and all(map(_CLASS.fullmatch, others))

    def _refuse_lists(self, column: Column) -> None:
        """Answers such as 1,2 to a question with several choices look like decimal commas."""
        if column.locale_format != "," or self.context.reading.decimal:
            return
        pairs = [re.fullmatch(r"(\d\d?)(?:,([1-9]\d?))?", text) for text in self._values]
        ascend = all(pair and int(pair[1]) < int(pair[2] or 100) for pair in pairs)
        if ascend and "." in self.context.proves(MARKS):
            self._refuse(
                next(k for k in self._present if "," in self.texts[k]),
                "but the file also has decimal points, so it would have two decimal marks. If "
                "the cell is a list, give categorical=... the column's name. If it is a number, "
                "use decimal=','",
            )

    def _with_multipliers(self) -> Column | None:
        # The pattern starts at the letter, since a search that tries every digit is far slower.
        if not re.search(r"(?m)[KkMm](?:(?<=\d.)|(?<=\d .))n?$", "\n".join(self._values)):
            return None
        parsed = map(parse_measure, self._values) if self._mostly(parse_measure) else ()
        measures = list(filter(None, parsed))
        if not are_multipliers(suffixes := {measure.suffix for measure in measures}):
            return None
        if not are_on_one_scale(measures):
            return self._in_noted_unit(min(suffixes - {""}))
        self.context.notes.append(
            f"In {shown(self.name)}, K is read as thousands, M as millions and B as billions."
        )
        return self._in_unit("", _HOLDS, None)

    def _in_noted_unit(self, unit: str) -> Column:
        column = self._in_unit(unit, _HOLDS, None)
        self.context.notes.append(f"{shown(self.name)} is read as numbers, in {shown(unit)}.")
        return column

    def _in_unit(self, unit: str, why: str, usual: str | None) -> Column:
        """Read numbers that have this unit or none. Without a unit they may have multipliers."""
        self._leave_out(self._absent | {unit.casefold()})  # A unit alone lacks its number.
        measures = self._all(parse_measure, "number", why)
        numbers = [number_in(unit, measure) for measure in measures]
        if None in numbers:
            other, remedy = (
                numbers.index(None),
                ", or give categorical=... the column's name" * (why == _HOLDS),
            )
            self._refuse(
                self._present[other],
                f"in {shown(measures[other].suffix)}, but {why} "
                f"{f'values in {shown(unit)}' if unit else 'bare numbers'}. Use one unit "
                f"throughout{remedy}.",
            )
        return self._numbers(list(filter(None, numbers)), unit, usual)

    def _column(
        self, kind: Kind, values: _Values, form: str | None = None, unit: str = ""
    ) -> Column:
        by_row = self._families.values(self._among_all(values, np.nan))
        return Column(kind, by_row, unit=unit, locale_format=cast(LocaleFormat, form))

    def _among_all(self, values: _Values, absent: float) -> Floats:
        distinct = np.full(len(self.texts), absent)
        distinct[self._present] = values
        return distinct

    def plain_numbers(self) -> Column | None:
        """Read plain numbers, which are the usual case, without a look at each cell."""
        joined = "\n".join(self._values)
        if not (mark := plain_mark(joined, self.context.reading.decimal or MARKS)):
            return None
        try:
            values = np.array(joined.replace(mark, ".").split(), np.float64)
        except ValueError:
            return None
        column = self._column("number", values, mark if mark in joined else None)
        if (abs(values) >= EXACT).any() and not re.search(r"[.,eE]", joined):
            integers = np.zeros(len(self.texts), object)
            integers[self._present] = list(map(int, self._values))
            return replace(column, integers=integers[self.codes])
        return column

    def _mostly(self, parse: Callable[[str], object]) -> bool:
        """Return whether the parser reads most rows, or most of the distinct cells and many."""
        counts, strays, stray_rows = self.counts[self._present], list[int](), 0
        if len(counts) > 10 * SAMPLE:
            # If it held for half the cells or half the rows, it would hold for one of a sample.
            shares = np.arange(SAMPLE) * GOLDEN_RATIO % 1
            by_rows = counts.cumsum().searchsorted(shares * counts.sum())
            sample = [*(shares * len(counts)).astype(np.int64).tolist(), *by_rows.tolist()]
            if all(parse(self._values[k]) is None for k in sample):
                return False
        rows, cells_at_most = int(counts.sum()), len(counts) + self._families.followers
        for k, count in zip(self._present, counts.tolist(), strict=True):
            if parse(self.texts[k]) is None:
                strays.append(k)
                stray_rows += count
                if 2 * len(strays) > cells_at_most and 2 * stray_rows >= rows:
                    return False
        if 2 * stray_rows < rows:
            return True
        if len(strays) == len(counts):  # This spares counting the different cells, which is slow.
            return False
        sizes = self._families.sizes()
        unread = int(sizes[strays].sum())
        return int(sizes[self._present].sum()) - unread > max(MANY, unread)

    def _all[T](self, parse: Callable[[str], T | None], kind: Kind, why: str) -> list[T]:
        results = list(map(parse, self._values))
        if None in results:
            remedy = ", or give categorical=... or drop=... its column" * (why == _HOLDS)
            self._refuse(
                self._present[results.index(None)],
                f"but {why} {_WORDS[kind]}. Correct it, or use na=... if it marks a missing "
                f"value{remedy}.",
            )
        return [result for result in results if result is not None]

    def _numbers(self, numbers: list[Number], unit: str, usual: str | None) -> Column:
        pairs = zip(self._present[::-1], numbers[::-1], strict=True)
        units = {number.unit: k for k, number in pairs if number.with_point != 0}
        if len(units.keys() - {""}) > 1 or ("%" in units and len(units) > 1):
            first, *_, last = sorted(units.values())
            self._refuse(
                last, f"in other units than {shown(self.texts[first])}. Use one throughout."
            )
        mark = self._choose(numbers, MARKS, self.context.reading.decimal, usual)
        values = [number.with_comma if mark == "," else number.with_point for number in numbers]
        return self._column("number", values, mark, max(units, default="") or unit)

    def _dates(self, why: str, usual: str | None) -> Column:
        reading = self.context.reading
        dates = self._all(self._parse_date, "date", why)
        if why == _HOLDS and not reading.first_year and could_be_days(self._values):
            self._refuse(
                self._present[0],
                "whose number could be a day or a year. If it is a year, give the earliest that "
                "two digits can stand for, such as first_year=2000. If it is a day, add the "
                "year, or give categorical=... the column's name.",
            )
        for k, date in zip(self._present, dates, strict=True):
            if date.short_year and date.short_year in DOUBTFUL_YEARS and not reading.first_year:
                self._refuse(
                    k,
                    "and nothing shows its century. Give the earliest year that two digits can "
                    "stand for, such as first_year=1930",
                )
        if reading.is_exact:
            self._refuse_half_converted(dates)
        order = self._choose(dates, ORDERS, reading.date_order, usual)
        values = [date.month_first if order == "mdy" else date.day_first for date in dates]
        column = self._column("date", values, order)
        if any(date.offset is not None for date in dates):
            offsets = [date.offset or 0.0 for date in dates]
            return replace(column, offsets=self._among_all(offsets, 0.0)[self.codes])
        return column

    def _refuse_half_converted(self, dates: list[Date]) -> None:
        """A spreadsheet that expects the other order takes for dates just the cells that it can."""
        pairs = list(zip(self._present, dates, strict=True))
        if not (left := [k for k, date in pairs if None in date[:2]]):
            return
        taken = {
            k: re.match(r"\d{4}-(\d\d)-(\d\d)", self.texts[k])
            for k, date in pairs
            if None not in date[:2]
        }
        if not all(iso and int(iso[2]) <= 12 for iso in taken.values()):
            return
        if swapped := [k for k, iso in taken.items() if iso and iso[1] != iso[2]]:
            self._refuse(
                left[0],
                f"as text, in a mixture with real dates such as {shown(self.texts[swapped[0]])}, "
                "none of which is past the 12th. A spreadsheet seems to have swapped the day and "
                "the month wherever it could. Import the column again, in its own order.",
            )

    def _choose(
        self,
        pairs: Sequence[Number | Date],
        choices: tuple[str, str],
        given: str | None,
        usual: str | None,
    ) -> str | None:
        """Return which of two readings holds for the column, or None if they always agree."""
        what, option = _DOUBTS[choices]
        cells = list(zip(self._present, pairs, strict=True))
        fails = {
            choice: k
            for k, pair in reversed(cells)
            for choice, value in zip(choices, pair, strict=False)
            if value is None
        }
        if given in fails:
            self._refuse(fails[given], f"which does not fit the {what} that was given.")
        if len(fails) == 2:
            first, last = sorted(fails.values())
            self._refuse(
                last,
                f"whose {what} differs from that of {shown(self.texts[first])}. Use one "
                "throughout.",
            )
        if given or fails:
            return given or next(choice for choice in choices if choice not in fails)
        for k, pair in cells:
            if pair[0] != pair[1]:
                choice = self.context.settle(self.texts[k], choices, usual)
                return choice or self._refuse(
                    k, f"and nothing in the file shows the {what}. Say which with {option}"
                )
        return None

    def _refuse(self, k: int, why: str) -> NoReturn:
        place = self.context.place(int(np.argmax(self.codes == k)))
        raise DataError(f"Column {shown(self.name)} has {shown(self.texts[k])} {place}, {why}")

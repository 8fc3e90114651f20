"""Decide what a column of text holds: numbers, yes and no, dates, or the levels of a category.

Each distinct cell is looked at once. New rows for a model are not guessed at again: they are read
as what the training column was.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.column import EXACT, Coded, Column, Kind, Reading, Variable, key, tidied
from gradfit.tables.dates import parse_date
from gradfit.tables.habits import MARKS, ORDERS
from gradfit.tables.numbers import could_be_grouped, is_plain, parse_number
from gradfit.text import shown

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "nat", "<na>", "\\n", ".", "..", "-", "--", "?"}
    | {
        "\u2013",
        "\u2014",
        "#n/a",
        "#na",
        "#null!",
        "#div/0!",
        "#value!",
        "#ref!",
        "#num!",
        "#name?",
    }
)
# These are missing among numbers and dates, but may well be a level among words.
MISSING_NUMBER = frozenset({"none", "nil", "missing", "unknown"})
FLAGS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "true": 1.0, "false": 0.0, "t": 1.0, "f": 0.0}
# So many distinct numbers or dates are no category's levels, however often some word comes too.
MANY = 50

_WORDS = {"number": "numbers", "date": "dates", "flag": "yes or no"}
_DOUBTS = {
    MARKS: ("decimal mark", "--decimal . or --decimal ,"),
    ORDERS: ("order of day and month", "--date-order dmy or --date-order mdy"),
}


@dataclass(frozen=True)
class Context:
    """What a column's file adds to it."""

    reading: Reading
    place: Callable[[int], str]  # Where a row is, in words.
    # Which of two readings to take, given an ambiguous cell and the training column's habit.
    settle: Callable[[str, tuple[str, str], str | None], str | None]
    notes: list[str]


class Cells:
    """The distinct cells of a column, and which one each row has."""

    def __init__(self, name: str, cells: Sequence[str] | Coded, context: Context) -> None:
        self.name, self.context = name, context
        coded = Coded.of(cells)
        self.codes, self.texts = coded.codes, list(map(tidied, coded.texts))
        self.counts = np.bincount(self.codes, minlength=len(self.texts))
        self._given = {key(text) for text in context.reading.na}
        self._worded = any(text.casefold() in MISSING_NUMBER - self._given for text in self.texts)
        absent = MISSING | MISSING_NUMBER | self._given
        self._present = [k for k, text in enumerate(self.texts) if text.casefold() not in absent]
        self._values = [self.texts[k] for k in self._present]

    @property
    def present(self) -> int:
        """The rows that have a value."""
        return int(self.counts[self._present].sum())

    @property
    def are_codes(self) -> bool:
        """Whether NA would be one more pair of capitals among the values."""
        return all(re.fullmatch("[A-Z]{2}", text) for text in self._values)

    @property
    def has_na(self) -> bool:
        return "NA" in self.texts and "na" not in self._given

    @property
    def are_flags(self) -> bool:
        return not self._worded and all(text.casefold() in FLAGS for text in self._values)

    def understood(self) -> Column:
        """The column as what it seems to hold."""
        words = {text.casefold() for text in self._values}
        if words <= FLAGS.keys() and (self._worded or words in ({"f"}, {"n"}, {"t"})):
            return self.as_levels()
        if words and words <= FLAGS.keys():
            return self.read_as(Variable("flag", "", None))
        if column := self._plain_numbers():
            return column
        if self._mostly(parse_number):
            return self._numbers(self._all(parse_number, "number", "the column holds"), "", None)
        # School and tax years look like months.
        years = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text) for text in self._values)
        if self._mostly(parse_date) and not all(
            m and (int(m[1]) + 1) % 100 == int(m[2]) for m in years
        ):
            return self._dates(self._all(parse_date, "date", "the column holds"), None)
        unit = re.fullmatch(r".*[0-9] ?([^\W\d][^0-9]{0,11}|°[CF]?)", self._values[0][:60])
        if unit and len(words) > 1 and not self._worded:
            numbers = [
                text.endswith(unit[1]) and parse_number(text.removesuffix(unit[1]).strip())
                for text in self._values
            ]
            if all(numbers):
                self.context.notes.append(
                    f"{shown(self.name)} is read as numbers, in {shown(unit[1])}."
                )
                return self._numbers(numbers, unit[1], None)
        return self.as_levels()

    def read_as(self, variable: Variable) -> Column:
        """The column as the numbers, dates or flags that a model expects."""
        why = "the model expects"
        if variable.kind == "flag":
            flags = FLAGS | {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
            return self._column(
                "flag", self._all(lambda text: flags.get(text.casefold()), "flag", why)
            )
        if variable.kind == "date":
            return self._dates(self._all(parse_date, "date", why), variable.habit)
        unit = variable.unit if parse_number(f"1{variable.unit}") is None else ""
        column = self._plain_numbers() or self._numbers(
            self._all(lambda text: parse_number(text.removesuffix(unit).strip()), "number", why),
            unit,
            variable.habit,
        )
        # 12% is 0.12 in any file, but a bare 12 for a column of percentages could be either.
        bare = variable.unit == "%" and not column.unit and np.any(abs(column.values) > 1)
        if bare or (column.unit and variable.unit and column.unit != variable.unit):
            self._refuse(
                self._present[0], f"but the model was fitted on values in {shown(variable.unit)}."
            )
        return column

    def as_category(self) -> Column:
        """Levels as they are written, or as numbers in their order if that loses nothing."""
        levels, numbers = self.as_levels(), self._plain_numbers()
        if (
            numbers
            and not self._worded
            and len(set(numbers.values[~numbers.missing])) == len(levels.levels)
        ):
            return numbers.as_text() if not np.any(abs(numbers.values) >= EXACT) else levels
        return levels

    def as_levels(self, known: frozenset[str] | None = None) -> Column:
        """Spellings that differ only in case and spaces are one level, under the commonest.

        Once it has been settled which levels are `known`, none of those is taken for missing.
        """
        absent = (MISSING - (known or frozenset())) | self._given
        if known is None and self._values and self.has_na and self.are_codes:
            absent -= {"na"}
            self.context.notes.append(
                f"In {shown(self.name)}, NA is taken for a code like the others. If it marks a "
                "missing value, use --na NA."
            )
        places: dict[str, int] = {}
        levels: list[str] = []
        values = np.full(len(self.texts), np.nan)
        for k in np.argsort(-self.counts, kind="stable").tolist():
            text = self.texts[k]
            if (folded := text.casefold()) not in absent:
                if folded not in places:
                    places[folded] = len(levels)
                    levels.append(text)
                values[k] = places[folded]
        if known is None and len(levels) < len(
            {text for text in self.texts if text.casefold() not in absent}
        ):
            self.context.notes.append(
                f"In {shown(self.name)}, spellings that differ only in case count as one level."
            )
        return Column("text", values[self.codes], levels)

    def _column(self, kind: Kind, values: Any, unit: str = "", habit: Any = None) -> Column:
        distinct = np.full(len(self.texts), np.nan)
        distinct[self._present] = values
        return Column(kind, distinct[self.codes], unit=unit, habit=habit)

    def _plain_numbers(self) -> Column | None:
        """The usual case, without a look at each cell."""
        joined = "\n".join(self._values)
        for mark in self.context.reading.decimal or MARKS:
            if is_plain(joined, mark) and not could_be_grouped(joined, mark):
                try:
                    values = np.array(joined.replace(mark, ".").split(), np.float64)
                except ValueError:
                    return None
                return self._column("number", values, habit=mark if mark in joined else None)
        return None

    def _mostly(self, parse: Callable[[str], Any]) -> bool:
        counts, strays, stray_rows = self.counts[self._present], 0, 0
        for text, count in zip(self._values, counts.tolist(), strict=True):
            if parse(text) is None:
                strays, stray_rows = strays + 1, stray_rows + count
                if 2 * strays > len(counts) and 2 * stray_rows >= len(self.codes):
                    return False
        return 2 * stray_rows < int(counts.sum()) or len(counts) - strays > max(MANY, strays)

    def _all(self, parse: Callable[[str], Any], kind: Kind, why: str) -> list[Any]:
        results = list(map(parse, self._values))
        if None in results:
            remedy = ", or name the column in --categorical or --drop" * ("model" not in why)
            self._refuse(
                self._present[results.index(None)],
                f"but {why} {_WORDS[kind]}. Correct it, or use --na if it marks a missing "
                f"value{remedy}.",
            )
        return results

    def _numbers(self, numbers: list[Any], unit: str, usual: str | None) -> Column:
        pairs = zip(self._present[::-1], numbers[::-1], strict=True)
        units = {number.unit: k for k, number in pairs if number.with_point != 0}
        if len(units.keys() - {""}) > 1 or ("%" in units and len(units) > 1):
            first, *_, last = sorted(units.values())
            self._refuse(
                last, f"in other units than {shown(self.texts[first])}. Use one throughout."
            )
        mark = self._choose(numbers, MARKS, self.context.reading.decimal, usual)
        return self._column(
            "number",
            [number[mark == ","] for number in numbers],
            max(units, default="") or unit,
            mark,
        )

    def _dates(self, dates: list[Any], usual: str | None) -> Column:
        order = self._choose(dates, ORDERS, self.context.reading.date_order, usual)
        return self._column("date", [date[order == "mdy"] for date in dates], habit=order)

    def _choose(
        self, pairs: list[Any], choices: tuple[str, str], given: str | None, usual: str | None
    ) -> str | None:
        """Which of two readings holds for the column, or None if they agree on every cell."""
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

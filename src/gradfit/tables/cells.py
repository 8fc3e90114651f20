"""Decide what a column of text holds: numbers, yes and no, dates, or the levels of a category.

Each distinct cell is looked at once. Where a column could be read in two ways, the rest of the file
or the user decides, and otherwise it is an error.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from gradfit.arrays import Floats
from gradfit.errors import DataError
from gradfit.tables.column import Column, Reading, key, tidied
from gradfit.tables.dates import parse_date
from gradfit.tables.numbers import could_be_grouped, is_plain, parse_number
from gradfit.text import shown

MISSING = frozenset(
    {
        "",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "null",
        "nat",
        "<na>",
        "\\n",
        ".",
        "..",
        "-",
        "--",
        "\u2013",
        "\u2014",
        "?",
    }
    | {"#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)
# These are missing among numbers, but may well be a level among words.
MISSING_NUMBER = frozenset({"none", "nil", "missing", "unknown"})
FLAGS = {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "true": 1.0, "false": 0.0, "t": 1.0, "f": 0.0}


@dataclass
class Context:
    """What one file knows beyond a single column, and what its columns have shown of it."""

    reading: Reading
    place: Callable[[int], str]  # Where a row is, in words.
    decimal_hint: Callable[[str], str | None]  # The decimal mark, given an ambiguous cell.
    decimal: str | None = None
    date_order: str | None = None
    notes: list[str] = field(default_factory=list)


class Cells:
    """The distinct cells of a column, and which one each row has."""

    def __init__(self, name: str, cells: Sequence[str], context: Context) -> None:
        self.name, self.context = name, context
        places = {cell: k for k, cell in enumerate(dict.fromkeys(cells))}
        self.codes = np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))
        self.texts = list(map(tidied, places))
        self.counts = np.bincount(self.codes, minlength=len(places))
        self._given = {key(text) for text in context.reading.na}

    def understood(self) -> Column:
        absent = MISSING | MISSING_NUMBER | self._given
        present = [k for k, text in enumerate(self.texts) if text.casefold() not in absent]
        texts = [self.texts[k] for k in present]
        if not present and any(text.casefold() in MISSING_NUMBER for text in self.texts):
            return self.as_levels()
        if (values := self._plain_numbers(texts)) is not None:
            return Column("number", self._spread(present, values))
        if all(text.casefold() in FLAGS for text in texts) and {
            key(text) for text in texts
        } not in ({"f"}, {"n"}, {"t"}):
            return Column("flag", self._spread(present, [FLAGS[text.casefold()] for text in texts]))
        if numbers := self._parsed(present, parse_number, "numbers"):
            return Column("number", self._spread(present, self._settle_numbers(present, numbers)))
        if dates := self._parsed(present, parse_date, "dates"):
            return Column("date", self._spread(present, self._settle_dates(present, dates)))
        unit = re.fullmatch(r".*[0-9]( ?[^\W\d][^0-9]{0,11}|°[CF]?)", texts[0][:60])
        if unit and len(texts) > 1 and all(text.endswith(unit[1]) for text in texts):
            numbers = [parse_number(text.removesuffix(unit[1])) for text in texts]
            if all(numbers):
                self.context.notes.append(
                    f"{shown(self.name)} is in {shown(unit[1].strip())}, and is read as numbers."
                )
                return Column(
                    "number", self._spread(present, self._settle_numbers(present, numbers))
                )
        return self.as_levels()

    def as_levels(self, known: frozenset[str] = frozenset()) -> Column:
        """Spellings that differ only in case and spaces are one level, under the commonest.

        A level in `known` is never taken for a missing value.
        """
        absent = (MISSING - known) | self._given
        others = [text for text in self.texts if text.casefold() not in absent]
        if (
            "NA" in self.texts
            and "na" not in self._given
            and not known
            and others
            and all(re.fullmatch("[A-Z]{2}", text) for text in others)
        ):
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
        if len(levels) < len({text for text in self.texts if text.casefold() not in absent}):
            self.context.notes.append(
                f"In {shown(self.name)}, spellings that differ only in case count as one level."
            )
        return Column("text", values[self.codes], levels)

    def _spread(self, present: list[int], values: Any) -> Floats:
        distinct = np.full(len(self.texts), np.nan)
        distinct[present] = values
        return distinct[self.codes]

    def _plain_numbers(self, texts: list[str]) -> Floats | None:
        """The usual case, without a look at each cell."""
        joined = "\n".join(texts)
        for mark in self.context.reading.decimal or ".,":
            if is_plain(joined, mark) and not could_be_grouped(joined, mark):
                try:
                    values = np.array(joined.replace(mark, ".").split(), np.float64)
                except ValueError:
                    return None
                if mark in joined:
                    self.context.decimal = mark
                return values
        return None

    def _parsed(
        self, present: list[int], parse: Callable[[str], Any], what: str
    ) -> list[Any] | None:
        """Every cell parsed; None if most rows are of another kind; an error if only some are."""
        results, strays, half = [], 0, self.counts[present].sum() / 2
        for k in present:
            results.append(parse(self.texts[k]))
            if results[-1] is None and (strays := strays + self.counts[k]) >= half:
                return None
        if strays:
            self._refuse(
                present[results.index(None)],
                f"but the column holds {what}. Correct it, use --na if it marks a missing value, "
                "or "
                "name the column in --categorical or --drop.",
            )
        return results

    def _settle_numbers(self, present: list[int], numbers: list[Any]) -> list[float]:
        units = {
            number.unit: k
            for k, number in zip(present[::-1], numbers[::-1], strict=True)
            if number.with_point != 0
        }
        if len(units.keys() - {""}) > 1 or ("%" in units and len(units) > 1):
            first, *_, last = sorted(units.values())
            self._refuse(
                last,
                f"in other units than {shown(self.texts[first])}. Give the whole column in one.",
            )

        def hint(text: str) -> int | None:
            mark = self.context.decimal_hint(text) or self.context.reading.usual_decimal
            return None if mark is None else ".,".index(mark)

        given = self.context.reading.decimal
        choice = self._choose(
            present,
            numbers,
            given and ".,".index(given),
            hint,
            "decimal mark",
            "--decimal . or --decimal ,",
        )
        if choice is not None:
            self.context.decimal = ".,"[choice]
        return [number[choice or 0] for number in numbers]

    def _settle_dates(self, present: list[int], dates: list[Any]) -> list[float]:
        orders, reading = ("dmy", "mdy"), self.context.reading
        usual = self.context.date_order or reading.usual_date_order

        def hint(text: str) -> int | None:
            return orders.index(usual) if usual else 0 if re.match(r"\d+\.\d+\.", text) else None

        given = reading.date_order and orders.index(reading.date_order)
        choice = self._choose(
            present,
            dates,
            given,
            hint,
            "order of day and month",
            "--date-order dmy or --date-order mdy",
        )
        if choice is not None:
            self.context.date_order = orders[choice]
        return [date[choice or 0] for date in dates]

    def _choose(
        self,
        present: list[int],
        pairs: list[Any],
        given: Any,
        hint: Callable[[str], int | None],
        what: str,
        option: str,
    ) -> int | None:
        """Which of two readings holds for the column, or None if they agree on every cell."""
        fails = [
            next((k for k, pair in zip(present, pairs, strict=True) if pair[side] is None), None)
            for side in (0, 1)
        ]
        if given in (0, 1):
            if (k := fails[given]) is not None:
                self._refuse(k, f"which does not fit the {what} that was given.")
            return int(given)
        if fails[0] is not None and fails[1] is not None:
            first, last = sorted((fails[0], fails[1]))
            self._refuse(
                last,
                f"whose {what} differs from that of {shown(self.texts[first])}. Write the whole "
                "column one way.",
            )
        if fails != [None, None]:
            return fails.index(None)
        for k, pair in zip(present, pairs, strict=True):
            if pair[0] != pair[1]:
                if (choice := hint(self.texts[k])) is None:
                    self._refuse(
                        k, f"and nothing in the file shows the {what}. Say which with {option}"
                    )
                return choice
        return None

    def _refuse(self, k: int, why: str) -> NoReturn:
        place = self.context.place(int(np.argmax(self.codes == k)))
        raise DataError(f"Column {shown(self.name)} has {shown(self.texts[k])} {place}, {why}")

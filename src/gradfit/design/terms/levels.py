"""Find new rows' levels among those that a model knows, however they are spelt or typed."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradfit.runtime.arrays import Codes, Indices
from gradfit.tables.cells.dates import plain_date
from gradfit.tables.cells.measures import parse_duration
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.parsing import FLAGS, are_flags
from gradfit.tables.cells.text import all_keys, alphabetical_order, key, tidied
from gradfit.tables.column import (
    DAY_MS,
    EXACT,
    Column,
    Kind,
    NumberLevels,
    as_it_looks,
    as_they_look,
    label,
)
from gradfit.tables.numbering import places_in


def with_missing_level(levels: Sequence[str]) -> list[str]:
    """Add a last level for the rows that have none, under a name that no real level has."""
    name, taken = "(missing)", {key(level) for level in levels if "(" in level}
    while name in taken:
        name = f"({name})"
    return [*levels, name]


def in_order(column: Column) -> tuple[Sequence[str], Codes]:
    """Return the levels that a column of text has, and each row's place among them, or -1.

    They are in their own order if they have one, and are otherwise alphabetical.
    """
    levels, codes = column.present
    if column.ordered:
        return levels, codes
    order, ranks = alphabetical_order(levels), np.full(len(levels) + 1, -1, np.int32)
    ranks[order] = np.arange(len(levels))
    return [levels[k] for k in order], ranks.take(codes)


def places_among(
    texts: Sequence[str], levels: Sequence[str], any_case: bool, is_exact: bool
) -> list[int]:
    """Return each text's place among the levels, or -1."""
    return LevelIndex(levels).listed_places(texts, any_case, is_exact)


class LevelIndex:
    """Some known levels. Each way to respell them is worked out once, when it is first needed."""

    def __init__(self, levels: Sequence[str], has_missing: bool = False) -> None:
        """With `has_missing`, the last level is that of the missing values, and no text is it."""
        self._given, self._levels = (levels, has_missing), levels[:-1] if has_missing else levels
        self.of_missing = len(levels) - 1 if has_missing else -1
        self._respelt: dict[tuple[bool, bool, int], dict[str, int]] = {}

    def __reduce__(self) -> tuple[type, tuple[Sequence[str], bool]]:
        """The respellings are quicker to work out again than to send to a worker."""
        return LevelIndex, self._given

    def codes(self, column: Column, is_exact: bool) -> Codes:
        """Return the place of each row of a column, or -1."""
        texts, codes = column.present
        places = self.places(texts, column.any_case, is_exact)
        return np.append(places, self.of_missing).astype(np.int32).take(codes)

    def places(self, texts: Sequence[str], any_case: bool, is_exact: bool) -> Indices:
        """Return each text's place, or -1. A respelling must fit just one level."""
        if isinstance(levels := self._levels, NumberLevels):
            return _places_by_value(texts, levels)
        return np.array(self.listed_places(texts, any_case, is_exact), np.int64)

    def listed_places(self, texts: Sequence[str], any_case: bool, is_exact: bool) -> list[int]:
        """Return the `places` as a list, which is the quicker for a few levels."""
        if isinstance(levels := self._levels, NumberLevels):
            return list(_places_by_value(texts, levels).tolist())
        texts = list(map(str, texts))
        places = list(map(self._places.get, texts, repeat(-1), strict=False))
        if not (lost := [j for j, place in enumerate(places) if place < 0]):
            return places

        def any_lost_value() -> bool:
            return any(_as_value(True, texts[j]) for j in lost)

        for step, spell in enumerate(_spellings(levels, any_case, is_exact, any_lost_value)):
            if (known := self._respelt.get(way := (any_case, is_exact, step))) is None:
                known = self._respelt[way] = _places_of(list(map(spell, levels)))
            for j in lost:
                k = known.get(spell(texts[j]), -1)
                places[j] = -1 if k >= 0 and _are_other_codes(texts[j], levels[k]) else k
            if not (lost := [j for j in lost if places[j] < 0]):
                break
        return places

    @cached_property
    def _places(self) -> dict[str, int]:
        return _places_of(self._levels)


def _places_of(texts: Sequence[str]) -> dict[str, int]:
    """Return the place of each text that comes only once."""
    if len(places := dict(zip(texts, count(), strict=False))) == len(texts):
        return places
    counts = Counter(texts)
    return {text: k for text, k in places.items() if counts[text] == 1}


def _places_by_value(texts: Sequence[str], levels: NumberLevels) -> Indices:
    """Find numbers or dates by their value, so that the known ones need never be text."""
    if isinstance(texts, NumberLevels) and texts.kind == levels.kind:
        values: NDArray[Any] = texts.values
    else:
        values = np.array([_value_of(text, levels.kind) for text in texts], object)
        values = (
            values
            if any(abs(value) >= EXACT for value in values.tolist())
            else values.astype(np.float64)
        )
    known: NDArray[Any] = levels.values
    if values.dtype != known.dtype or known.dtype == object:  # Python compares them exactly.
        exact = {value: k for k, value in enumerate(known.tolist())}
        return np.array([exact.get(value, -1) for value in values.tolist()], np.int64)
    places = places_in(known, values)
    if levels.kind == "number" and known.dtype.kind == "f" and (lost := places < 0).any():
        places[lost] = places_in(as_they_look(known), as_they_look(values[lost]))
    return places


def _value_of(text: str, kind: Kind) -> float:
    """Return the number or the day that a text stands for, or else NaN."""
    if kind == "date":
        day = plain_date(text)
        return math.nan if day is None else round(day * DAY_MS) / DAY_MS
    if re.fullmatch("'?-?[0-9]{1,100}", text):
        return int(text.removeprefix("'"))
    if number := parse_number(tidied(text)):
        return number.with_point or number.with_comma or 0.0
    days = parse_duration(text)
    return math.nan if days is None else days


def _spellings(
    levels: Sequence[str], any_case: bool, is_exact: bool, any_lost_value: Callable[[], bool]
) -> Iterator[Callable[[str], str]]:
    """Yield the ways to respell a level, from the strictest to the loosest."""
    if any_case:
        yield key
    yield (fold := partial(_unquoted, key if any_case else tidied))
    if not any_lost_value():  # Parsing a million levels is slow, and helps no word.
        return
    flags = not is_exact or are_flags(set(all_keys(levels)))
    yield lambda level: _as_value(flags, level) or fold(level)
    if not is_exact and not any(map(_has_fraction, levels)):
        yield _to_the_second


def _unquoted(fold: Callable[[str], str], level: str) -> str:
    return fold(level.removeprefix("'"))


def _as_value(flags: bool, level: str) -> str | None:
    """Return what 1.0 and 01, or Y and yes, or two ways to write a time, have in common."""
    if number := parse_number(level):
        return label("number", as_it_looks(number.with_point or number.with_comma or 0.0))
    if (day := plain_date(level)) is not None:
        return label("date", day)
    if (days := parse_duration(level)) is not None:
        return label("number", as_it_looks(days))
    if flags and key(level) in FLAGS:
        return label("flag", FLAGS[key(level)])
    return None


def _to_the_second(level: str) -> str:
    """A file in format 1 or 2 may have a time with its fraction of a second rounded away."""
    day = plain_date(level)
    return level if day is None else label("date", round(day * 86_400) / 86_400)


def _has_fraction(level: str) -> bool:
    day = plain_date(level)
    return day is not None and label("date", day) != _to_the_second(level)


def _are_other_codes(text: str, level: str) -> bool:
    """Return whether they are long whole numbers that only rounding has made alike."""
    one, other = (code.removeprefix("'").lstrip("0") for code in (text, level))
    return one != other and one.isdecimal() and other.isdecimal() and float(one) >= EXACT

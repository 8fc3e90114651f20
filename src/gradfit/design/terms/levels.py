"""Find new rows' levels among those that a model knows, however they are spelt or typed."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gradfit.runtime.arrays import Indices
from gradfit.tables.cells.dates import plain_date
from gradfit.tables.cells.measures import parse_duration
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.parsing import FLAGS, are_flags
from gradfit.tables.cells.text import key, tidied
from gradfit.tables.column import EXACT, Column, as_it_looks, label


def level_places(column: Column, levels: Sequence[str], is_exact: bool) -> Indices:
    """Return each row's place among the known levels, or -1."""
    found = places_among(column.levels, levels, column.any_case, is_exact)
    places: Indices = column.recoded(np.array(found, np.int64), -1)
    return places


def places_among(
    texts: Sequence[str], levels: Sequence[str], any_case: bool, is_exact: bool
) -> list[int]:
    """Return each text's place among the levels, or -1. A respelling must fit just one level."""
    places = [-1] * len(texts)
    for spell in _spellings(levels, any_case, is_exact):
        counts = Counter(spelt := list(map(spell, levels)))
        known = {text: k for k, text in enumerate(spelt) if counts[text] == 1}
        for j in [j for j, place in enumerate(places) if place < 0]:
            k = known.get(spell(texts[j]), -1)
            places[j] = -1 if k >= 0 and _are_other_codes(texts[j], levels[k]) else k
        if -1 not in places:
            break
    return places


def _spellings(
    levels: Sequence[str], any_case: bool, is_exact: bool
) -> Iterator[Callable[[str], str]]:
    """Yield the ways to respell a level, from the strictest to the loosest."""
    yield str
    if any_case:
        yield key
    flags = not is_exact or are_flags(set(map(key, levels)))
    yield partial(_plainest, key if any_case else tidied, flags)
    if not is_exact and not any(map(_has_fraction, levels)):
        yield _to_the_second


def _plainest(fold: Callable[[str], str], flags: bool, level: str) -> str:
    """Return what 1.0 and 01, or Y and yes, or two ways to write a time, have in common."""
    if number := parse_number(level):
        return label("number", as_it_looks(number.with_point or number.with_comma or 0.0))
    if (day := plain_date(level)) is not None:
        return label("date", day)
    if (days := parse_duration(level)) is not None:
        return label("number", as_it_looks(days))
    if flags and key(level) in FLAGS:
        return label("flag", FLAGS[key(level)])
    return fold(level.removeprefix("'"))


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

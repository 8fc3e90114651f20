"""Numbers with something after them: a unit as in 12 kg, a multiplier as in 1.2K, or a duration."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from itertools import pairwise
from typing import NamedTuple

from gradfit.tables.cells.numbers import Number, parse_number
from gradfit.tables.column import DAYS

MULTIPLIERS = {"K": 3, "k": 3, "M": 6, "m": 6, "mn": 6, "B": 9, "bn": 9, "T": 12}
# A unit is the column's if no more than this share of the rows, or just one row, lack it.
STRAY_SHARE = 0.1
# Numbers with different multipliers are on one scale if they come within this factor of each other.
GULF = 300
# So few different cells may be classes, such as 5 hours and 6 or more.
FEW = 12
# Periods such as 6 months and 2 years are levels, unless each unit has more numbers than this.
FEW_PERIODS = 5

_MEASURE = re.compile(r"(.{0,48}[0-9]) ?([^\W\d][^0-9]{0,11}|°[CF]?)")
# pandas, Python and spreadsheets write a duration or a time of day like this.
_DURATION = re.compile(
    r"(?:(-?\d{1,9}) days?,? \+?)?(\d{1,9}):([0-5]\d):([0-5]\d)(?:\.(\d{1,30}))?"
)
_CASE_MATTERS = re.compile(r"M(?:[AJNVWgm]|Wh|Hz|Pa|eV)|[KMGTk]b(?:ps|/s)?")
_PERIOD = re.compile(r"h|hr|hour|min|minute|sec|second|d|day|wk|week|mo|month|y|yr|year")
# The calling program may have set a precision that would round a double.
_WIDE = Context(prec=28)
_NOT_UNITS = frozenset({"st", "nd", "rd", "th", "am", "pm"})


class Measure(NamedTuple):
    number: Number
    suffix: str  # This is empty for a bare number.


def parse_duration(text: str) -> float | None:
    """Return the length in days of a duration, or of a time since midnight."""
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds, part = (int(digits or 0) for digits in match.groups())
    ticks: int = 10 ** len(match[5] or "")
    return ((days * 86_400 + hours * 3600 + minutes * 60 + seconds) * ticks + part) / ticks / 86_400


def parse_measure(text: str) -> Measure | None:
    if number := parse_number(text):
        return Measure(number, "")
    if (days := parse_duration(text)) is not None:
        return Measure(Number(days, days, ""), DAYS)
    match = _MEASURE.fullmatch(text)
    return Measure(number, match[2]) if match and (number := parse_number(match[1])) else None


def unit_key(suffix: str) -> str:
    """Return what kg and KG, or day and days, share. Milli is not mega, nor a bit a byte."""
    if len(suffix) < 2 or _CASE_MATTERS.fullmatch(suffix):
        return suffix
    return suffix.casefold().removesuffix("s") if len(suffix) > 2 else suffix.casefold()


def number_in(unit: str, measure: Measure) -> Number | None:
    """Return the number if it has this unit or none. With no unit, it may have a multiplier."""
    if unit:
        return measure.number if unit_key(measure.suffix) in ("", unit_key(unit)) else None
    if (power := MULTIPLIERS.get(measure.suffix)) is None:
        return None if measure.suffix else measure.number
    point, comma = (
        None if value is None else float(Decimal(repr(value)).scaleb(power, _WIDE))
        for value in measure.number[:2]
    )
    return Number(point, comma, measure.number.unit)


def are_multipliers(suffixes: set[str]) -> bool:
    """One letter alone may be a unit, as K is of heat and M of a solution. A mixture is not."""
    powers = {MULTIPLIERS.get(suffix, 0) for suffix in suffixes}
    is_mixture = len(powers) > 1 and (3 in powers or {6, 9} <= powers)
    return is_mixture and suffixes - {""} <= MULTIPLIERS.keys()


def are_on_one_scale(measures: Iterable[Measure]) -> bool:
    """Return whether multiplied numbers leave no gulf from one suffix to the next.

    There is one if m stands for metres beside k, B for bytes, or K for kelvin.
    """
    sizes = defaultdict(list)
    for measure in measures:
        if (number := number_in("", measure)) and (size := number.with_point or number.with_comma):
            sizes[MULTIPLIERS.get(measure.suffix, 0)].append(abs(size))
    ranges = sorted((min(each), max(each)) for each in sizes.values())
    return all(upper[0] <= GULF * lower[1] for lower, upper in pairwise(ranges))


def shared_unit(measures: Sequence[Measure | None], rows: Sequence[int]) -> str | None:
    """Return a column's unit from its different cells and their rows, or None if it has levels.

    A column that is plainly of measurements has one even if some cells lack it, so that those
    cells are refused and do not turn the rest into levels.
    """
    suffixes, numbers = Counter[str](), defaultdict(set)
    for measure, count in zip(measures, rows, strict=True):
        if measure and measure.suffix:
            suffixes[measure.suffix] += count
            numbers[unit_key(measure.suffix)].add(measure.number)
    if not suffixes:
        return None
    unit = min(suffixes, key=lambda suffix: (-suffixes[suffix], suffix))
    distinct = len(numbers[unit_key(unit)])
    alike = (count for suffix, count in suffixes.items() if unit_key(suffix) == unit_key(unit))
    strays = sum(rows) - sum(alike)
    if not strays:
        return unit if distinct > 1 or unit == DAYS else None
    most_strays = max(STRAY_SHARE * sum(rows), 1) if len(rows) > FEW else 1
    if distinct > 2 and strays <= most_strays and unit not in _NOT_UNITS:
        return unit
    if len(numbers) == 1 and distinct > FEW and all(measures) and unit not in _NOT_UNITS:
        return unit  # The other cells are bare numbers.
    are_units = all(
        len(word) > 1 and " " not in word and word not in _NOT_UNITS for word in numbers
    )
    least = FEW_PERIODS if all(map(_PERIOD.fullmatch, numbers)) else 1
    is_mixture = len(numbers) == 2 and min(map(len, numbers.values())) > least
    return unit if is_mixture and are_units and all(measures) else None

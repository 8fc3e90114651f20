"""Numbers with something after them: a unit as in 12 kg, a multiplier as in 1.2K, or a duration."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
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
# As pandas, Python and spreadsheets write a duration or a time of day.
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_CASE_MATTERS = re.compile(r"M(?:[AJNVWgm]|Wh|Hz|Pa|eV)|[KMGTk]b(?:ps|/s)?")
_PERIOD = re.compile(r"h|hr|hour|min|minute|sec|second|d|day|wk|week|mo|month|y|yr|year")
_NOT_UNITS = frozenset({"st", "nd", "rd", "th", "am", "pm"})


class Measure(NamedTuple):
    number: Number
    suffix: str  # Empty for a bare number.


def parse_duration(text: str) -> float | None:
    """In days."""
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (float(own or 0) for own in match.groups())
    return (days * 86_400 + hours * 3600 + minutes * 60 + seconds) / 86_400


def parse_measure(text: str) -> Measure | None:
    if number := parse_number(text):
        return Measure(number, "")
    if (days := parse_duration(text)) is not None:
        return Measure(Number(days, days, ""), DAYS)
    match = _MEASURE.fullmatch(text)
    return Measure(number, match[2]) if match and (number := parse_number(match[1])) else None


def unit_key(suffix: str) -> str:
    """What kg and KG, or day and days, have in common. Milli is not mega, nor a bit a byte."""
    if len(suffix) < 2 or _CASE_MATTERS.fullmatch(suffix):
        return suffix
    return suffix.casefold().removesuffix("s") if len(suffix) > 2 else suffix.casefold()


def multiplied(measure: Measure) -> Number | None:
    """The bare number, if the suffix is a multiplier or there is none."""
    if not measure.suffix or measure.suffix not in MULTIPLIERS:
        return None if measure.suffix else measure.number
    point, comma = (
        None if own is None else float(Decimal(repr(own)).scaleb(MULTIPLIERS[measure.suffix]))
        for own in measure.number[:2]
    )
    return Number(point, comma, measure.number.unit)


def are_multipliers(suffixes: set[str]) -> bool:
    """One letter alone may be a unit, as K is of heat and M of a solution. A mixture is not."""
    powers = {MULTIPLIERS.get(own, 0) for own in suffixes}
    is_mixture = len(powers) > 1 and (3 in powers or {6, 9} <= powers)
    return is_mixture and suffixes - {""} <= MULTIPLIERS.keys()


def are_on_one_scale(measures: Iterable[Measure]) -> bool:
    """Whether multiplied numbers leave no gulf from one suffix to the next.

    There is one if m stands for metres beside k, B for bytes, or K for kelvin.
    """
    sizes = defaultdict(list)
    for measure in measures:
        if (number := multiplied(measure)) and (size := number.with_point or number.with_comma):
            sizes[MULTIPLIERS.get(measure.suffix, 0)].append(abs(size))
    ranges = sorted((min(each), max(each)) for each in sizes.values())
    return all(upper[0] <= GULF * lower[1] for lower, upper in pairwise(ranges))


def shared_unit(measures: Sequence[Measure | None], rows: Sequence[int]) -> str | None:
    """The unit of a column, given its different cells and the rows of each. None if it has levels.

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
    unit = min(suffixes, key=lambda own: (-suffixes[own], own))
    own_numbers = len(numbers[unit_key(unit)])
    strays = sum(rows) - sum(n for own, n in suffixes.items() if unit_key(own) == unit_key(unit))
    if not strays:
        return unit if own_numbers > 1 or unit == DAYS else None
    most_strays = max(STRAY_SHARE * sum(rows), 1) if len(rows) > FEW else 1
    if own_numbers > 2 and strays <= most_strays and unit not in _NOT_UNITS:
        return unit
    if len(numbers) == 1 and own_numbers > FEW and all(measures) and unit not in _NOT_UNITS:
        return unit  # The other cells are bare numbers.
    are_units = all(len(own) > 1 and " " not in own and own not in _NOT_UNITS for own in numbers)
    least = FEW_PERIODS if all(map(_PERIOD.fullmatch, numbers)) else 1
    is_mixture = len(numbers) == 2 and all(len(own) > least for own in numbers.values())
    return unit if is_mixture and are_units and all(measures) else None

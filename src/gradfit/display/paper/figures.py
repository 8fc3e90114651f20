"""How many decimals the numbers of a paper's table get."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradfit.display.columns import FitColumn
from gradfit.display.paper.table import Cell, Figure

USUAL_DECIMALS = 3
# A number that would need more decimals, or that is larger, is written with a power of ten.
MAX_DECIMALS, LARGEST = 7, 1e13
# The error of a nearly perfect fit is taken to be at least this share of its estimate.
FINEST = 1e-5


def decimals_for(values: Iterable[float], errors: Iterable[float] = ()) -> int:
    """Give three decimals, fewer to large numbers, and more until each error has two digits."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    finest = min((error for error in errors if 0 < error < math.inf), default=largest / 10)
    if not (finest := max(finest, FINEST * largest)):
        return USUAL_DECIMALS
    usual = USUAL_DECIMALS - math.floor(math.log10(max(largest, 1)))
    return max(usual, 1 - math.floor(math.log10(finest)), 0)


def figure(value: float, decimals: int) -> Cell:
    """A number that would round to zero keeps two significant digits."""
    if not math.isfinite(value):
        return "" if value != value else "∞" if value > 0 else "−∞"
    if value and not round(value, decimals):
        decimals = 1 - math.floor(math.log10(abs(value)))
        if decimals > MAX_DECIMALS:
            return Figure(value, 1, is_scientific=True)
    return Figure(value, decimals) if abs(value) < LARGEST else Figure(value, 2, True)


def bracketed(cells: Sequence[Cell], brackets: str) -> Cell:
    """Put a number, or the ends of an interval, in brackets."""
    match cells:
        case [Figure() as only]:
            return replace(only, brackets=(brackets[0], brackets[1]))
        case [_, *_] if all(cells):
            return brackets[0] + ", ".join(map(str, cells)) + brackets[1]
    return ""


class Rounding:
    """A term has the same decimals in all the fits of one target, so that they can be compared."""

    def __init__(self, columns: list[FitColumn]) -> None:
        self._digits = columns[0].options.digits
        found = defaultdict[tuple[str, str], list[tuple[float, float]]](list)
        for column in columns:
            target = column.result.fitted_target
            for term, estimate in column.estimates.items():
                found[target, term].append((estimate.value, estimate.std_error))
            for curve in column.curves:
                found[target, curve].append((column.sizes[curve].importance, math.nan))
        self._decimals = {
            key: decimals_for(*zip(*pairs, strict=True)) for key, pairs in found.items()
        }

    def of(self, column: FitColumn, term: str, value: float) -> Cell:
        """Write a number that is in the units of a term's coefficient."""
        if self._digits is not None:
            return figure(value, self._digits)
        return in_units(value, self._decimals[column.result.fitted_target, term])


def in_units(value: float, decimals: int) -> Cell:
    """Write a number with decimals that were chosen for it, which may be too many to read."""
    if decimals > MAX_DECIMALS and value and math.isfinite(value):
        return Figure(value, 2, is_scientific=True)
    return figure(value, min(decimals, MAX_DECIMALS))

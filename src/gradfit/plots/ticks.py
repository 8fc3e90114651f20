"""Ticks that read as plain numbers, with no offset or multiplier in a corner of the axes."""

import math
from collections.abc import Sequence
from typing import override

import numpy as np
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import AutoLocator, Formatter, LogLocator, MaxNLocator, NullFormatter

from gradfit.runtime.arrays import Floats

# Numbers outside these sizes are written with an exponent.
SMALLEST, LARGEST = 1e-4, 1e15
# Ticks from a million are written in these units, and so are thousands from this size.
UNITS, IN_THOUSANDS = ((1e12, "T"), (1e9, "B"), (1e6, "M")), 1e5
# A logarithmic axis has even ticks up to the first ratio of its ends, and 1, 2, 5 up to the second.
EVEN_RATIO, FINE_RATIO = 8, 500
# A character of a label is about this many ems wide, and labels stay so many characters apart.
CHARACTER_WIDTH, SPACING = 0.62, 1.5
STEPS = 1, 2, 5, 10


class PlainNumbers(Formatter):
    """Each label is the whole value, with just the digits that tell the ticks apart."""

    @override
    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{x:,.6g}")

    @override
    def format_ticks(self, values: Sequence[float]) -> list[str]:
        ticks = np.array(values, float)
        if len(np.unique(ticks)) < 2:
            return [self(tick) for tick in ticks]
        return [self.fix_minus(text) for text in self._labels(ticks)]

    def _labels(self, ticks: Floats) -> list[str]:
        size, step = np.abs(ticks).max(), np.diff(np.unique(ticks)).min()
        ticks = np.where(np.abs(ticks) < 1e-6 * step, 0.0, ticks)
        if not SMALLEST <= size < LARGEST:
            digits = max(math.ceil(math.log10(size / step)) + 2, 1)
            return [_with_short_exponent(f"{tick:.{digits}g}") for tick in ticks]
        units = [*UNITS, (1e3, "k")] if size >= IN_THOUSANDS else []
        unit, suffix = next((one for one in units if size >= one[0] <= 50 * step), (1.0, ""))
        ticks, step = ticks / unit, step / unit
        places = next((k for k in range(17) if np.ptp(ticks.round(k) - ticks) < 1e-3 * step), 17)
        commas = "," * bool(size >= 1e4)  # A year has no comma.
        return [f"{tick:{commas}.{places}f}{suffix}" if tick else "0" for tick in ticks]


class _RoomyTicks(MaxNLocator):
    """These are round ticks, and along x only as many as leave room for their labels."""

    def __init__(self) -> None:
        super().__init__("auto", steps=STEPS)

    @override
    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks, axis = super().tick_values(vmin, vmax), self.axis
        if not isinstance(axis, XAxis) or vmin == vmax:
            return ticks
        ems = 3 * max(axis.get_tick_space(), 1)  # Matplotlib allows three ems for a label.
        for bins in range(len(ticks) - 2, 0, -1):
            characters = max(map(len, PlainNumbers().format_ticks(ticks))) + SPACING
            if CHARACTER_WIDTH * characters <= ems * abs((ticks[1] - ticks[0]) / (vmax - vmin)):
                break
            ticks = MaxNLocator(bins, steps=STEPS).tick_values(vmin, vmax)
        return ticks


class _LogNumbers(PlainNumbers):
    """Ticks of very different sizes each have their own digits, or are all powers of ten."""

    @override
    def _labels(self, ticks: Floats) -> list[str]:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        if high < EVEN_RATIO * low:
            return super()._labels(ticks)
        if low >= SMALLEST / 10 and high < 1e7:
            return [f"{tick:,.10g}" for tick in ticks]
        if high < FINE_RATIO * low:
            return [_with_short_exponent(f"{tick:.0e}") for tick in ticks]
        return [f"$10^{{{round(math.log10(tick))}}}$" for tick in ticks]


class _LogTicks(LogLocator):
    """An axis within one power of ten still gets round ticks."""

    @override
    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        if high < EVEN_RATIO * low:
            return [x for x in MaxNLocator(6, steps=STEPS).tick_values(low, high) if x > 0]
        if high < FINE_RATIO * low:
            return LogLocator(subs=(1, 2, 5), numticks=20).tick_values(low, high)
        return super().tick_values(low, high)


def _with_short_exponent(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else text


def mark_numbers(axis: Axis) -> None:
    """Label an axis whose scale is linear."""
    axis.set_major_formatter(PlainNumbers())
    if isinstance(axis.get_major_locator(), AutoLocator):
        axis.set_major_locator(_RoomyTicks())


def mark_logarithms(axis: Axis) -> None:
    """Label an axis whose scale is logarithmic."""
    axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(_LogNumbers())
    axis.set_minor_formatter(NullFormatter())

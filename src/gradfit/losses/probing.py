"""Probe a user's loss on a grid, for a derivative that is wrong or that jumps."""

from collections.abc import Callable

import numpy as np

from gradfit.errors import OptionError
from gradfit.runtime.arrays import Floats

# The derivative is integrated over this many points and compared with the value.
GRID = 2001
# The two may differ by this share of the value's range. A kink between two points costs less.
AGREEMENT = 4e-3
# A disagreement is examined this many times on a finer grid before it is believed.
ZOOMS = 2

type Formula = Callable[[Floats], Floats]


def probe_for_kink(value: Formula, derivative: Formula, reach: float) -> bool:
    """Return whether the derivative jumps within ± `reach`. Raise if it does not suit the value."""
    has_kink = False
    for extent in reach, reach / 50:
        middles, slopes = _checked_slopes(value, derivative, -extent, extent, ZOOMS)
        steepest = abs(np.diff(slopes)).argmax()
        closer = derivative(np.linspace(middles[steepest], middles[steepest + 1], GRID))
        jump = abs(np.diff(closer)).max()
        has_kink |= bool(jump > max(0.1 * np.ptp(closer), 1e-4 * np.ptp(slopes)))
    return has_kink


def _checked_slopes(
    value: Formula, derivative: Formula, low: float, high: float, zooms: int
) -> tuple[Floats, Floats]:
    """Return points from `low` to `high` and the slopes there, which must add up to the values."""
    grid = np.linspace(low, high, GRID)
    middles = (grid[1:] + grid[:-1]) / 2
    values, slopes = value(grid), derivative(middles)
    for name, points, results in ("value", grid, values), ("derivative", middles, slopes):
        if not np.isfinite(results).all():
            worst = np.where(np.isfinite(results), np.inf, abs(points)).argmin()
            raise OptionError(
                f"The loss's {name} is {results[worst]} at a residual of {points[worst]:.4g}, "
                "which these data can reach. Write it in a form that stays finite."
            )
    differences = np.diff(values) / np.diff(grid)
    allowed = AGREEMENT * np.ptp(values) + 1e-12 * abs(values).max()
    if np.ptp(np.cumsum(differences - slopes)) * (grid[1] - grid[0]) <= allowed:
        return middles, slopes
    # A bend that is finer than the grid looks like a mistake, but only a mistake survives a zoom.
    order = np.argsort(abs(differences - slopes))
    for place in order[-GRID // 50], order[-1]:
        if zooms:
            _checked_slopes(value, derivative, grid[place], grid[place + 1], zooms - 1)
            continue
        flipped = abs(differences[place] + slopes[place]) < 0.01 * abs(slopes[place])
        raise OptionError(
            "The loss's derivative disagrees with its value: at a residual of "
            f"{middles[place]:.4g} "
            f"it gives {slopes[place]:.4g}, but the value's slope is {differences[place]:.4g}."
            + (" Differentiate by the residual, y − prediction." if flipped else "")
        )
    return middles, slopes

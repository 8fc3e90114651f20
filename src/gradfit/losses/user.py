"""A user's own loss: compiled, and probed for a derivative that is wrong or that jumps."""

import uuid
from collections.abc import Callable

import numpy as np
lazy from numba.core.ccallback import CFunc

from gradfit.errors import OptionError
from gradfit.losses.families import SIGNATURE
from gradfit.runtime.arrays import Floats
lazy from gradfit.runtime.compiled.jit import scalar_function, user_callback

# This many losses stay compiled for their copies, since a worker gets a new copy with each task.
REMEMBERED = 8
_COMPILED: dict[str, CFunc] = {}
# The derivative is integrated over this many points and compared with the value.
GRID = 2001
# The two may differ by this share of the value's range. A kink between two points costs less.
AGREEMENT = 4e-3
# A disagreement is examined this many times on a finer grid before it is believed.
ZOOMS = 2

type Formula = Callable[[Floats], Floats]


class Loss:
    """A loss of your own, as two functions of one residual, y − prediction.

    Numba compiles both, so they may use arithmetic, `if`, `min`, `max`, `abs`, and `math` or NumPy
    functions of numbers. If the loss is not convex, a fit ends at a local optimum.

    Parameters
    ----------
    value : callable
        The loss of one residual.
    derivative : callable
        Its derivative with respect to the residual. At a kink, either side's will do.

    Examples
    --------
    >>> import gradfit
    >>> expectile = gradfit.Loss(
    ...     lambda r: (0.9 if r > 0 else 0.1) * r**2, lambda r: (1.8 if r > 0 else 0.2) * r
    ... )
    >>> model = gradfit.LinearRegression(loss=expectile).fit([[0], [0], [1], [1]], [0, 10, 1, 11])
    >>> round(model.intercept_, 3)
    9.0
    """

    def __init__(
        self, value: Callable[[float], float], derivative: Callable[[float], float]
    ) -> None:
        if not (callable(value) and callable(derivative)):
            raise OptionError(
                "Loss takes two functions of one residual: the value and its derivative."
            )
        self.value, self.derivative = value, derivative
        self._compiled: CFunc | None = None
        self._token = uuid.uuid4().hex

    def __repr__(self) -> str:
        names = (getattr(function, "__name__", "...") for function in (self.value, self.derivative))
        return f"Loss({', '.join(names)})"

    def __deepcopy__(self, memo: object) -> Loss:
        return self  # scikit-learn copies parameters for every fold, which must not compile again.

    def __reduce__(self) -> tuple[object, ...]:
        return Loss, (self.value, self.derivative), {"_token": self._token}

    def compiled(self) -> CFunc:
        """Return the function that kernels call."""
        if self._compiled is None:
            self._compiled = _COMPILED.get(self._token) or _compile(self.value, self.derivative)
            _COMPILED[self._token] = self._compiled
            for stale in list(_COMPILED)[:-REMEMBERED]:
                _COMPILED.pop(stale, None)
        return self._compiled


def _compile(
    plain_value: Callable[[float], float], plain_derivative: Callable[[float], float]
) -> CFunc:
    functions = []
    for name, function in ("value", plain_value), ("derivative", plain_derivative):
        try:
            functions.append(scalar_function(function))
        except Exception as error:  # Numba raises many kinds.
            raise OptionError(
                f"The loss's {name} could not be compiled as a function from one number to one "
                "number. Use arithmetic, if, min, max, abs, and math or NumPy functions; a "
                "function of your own that it calls needs @numba.njit. "
                f"Numba said: {error}"
            ) from None
    value, derivative = functions

    def apply(
        r: Floats, out: Floats, count: int, values: int, code: int, tau: float, h: float
    ) -> None:
        if not h:
            for i in range(count):
                out[i] = value(r[i]) if values else derivative(r[i])
        elif not values:  # Averaging the loss over ± h rounds off its kinks.
            for i in range(count):
                out[i] = (value(r[i] + h) - value(r[i] - h)) / (2 * h)
        else:  # This is exact where two straight pieces meet, and off by a constant on a parabola.
            for i in range(count):
                bend = value(r[i] + h) + value(r[i] - h) - 2 * value(r[i])
                jump = derivative(r[i] + h) - derivative(r[i] - h)
                out[i] = value(r[i]) + (bend * min(bend / (jump * h), 1.0) / 4 if jump > 0 else 0.0)

    return user_callback(apply, SIGNATURE)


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

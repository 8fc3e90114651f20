"""A loss with its settings, as an address that compiled kernels can call.

Kernels call through the address on runs of residuals. So they are compiled and cached once for
all losses, and a user's loss runs as fast as a built-in one.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from gradfit.losses import formulas
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import callback

SQUARED, HUBER, PINBALL, UNIFORM, GAUSSIAN, SIGMOID, USER = range(7)
KERNELS = {"uniform": UNIFORM, "gaussian": GAUSSIAN, "sigmoid": SIGMOID}

# residuals, out, count, whether values or slopes are wanted, kind, quantile, width
SIGNATURE = "void(CPointer(float64), CPointer(float64), int64, int64, int64, float64, float64)"
Packed = tuple[int, int, float, float, float]  # address, kind, quantile, width, factor


def built_in(r: Any, out: Any, count: int, values: int, kind: int, tau: float, h: float) -> None:
    if kind == SQUARED:
        for i in range(count):
            out[i] = r[i] * r[i] if values else 2 * r[i]
    elif kind == HUBER:
        for i in range(count):
            out[i] = formulas.huber(r[i], h) if values else formulas.huber_slope(r[i], h)
    elif kind == PINBALL:
        for i in range(count):
            slope = formulas.pinball_slope(r[i], tau) * (r[i] != 0)
            out[i] = formulas.pinball(r[i], tau) if values else slope
    elif kind == UNIFORM:
        for i in range(count):
            out[i] = (
                formulas.uniform(r[i], tau, h) if values else formulas.uniform_slope(r[i], tau, h)
            )
    elif kind == GAUSSIAN:
        for i in range(count):
            out[i] = (
                formulas.gaussian(r[i], tau, h) if values else formulas.gaussian_slope(r[i], tau, h)
            )
    else:
        for i in range(count):
            out[i] = (
                formulas.sigmoid(r[i], tau, h) if values else formulas.sigmoid_slope(r[i], tau, h)
            )


@cache
def _compiled_built_in() -> Any:
    return callback(built_in, SIGNATURE, cached=True)


@dataclass(frozen=True)
class Criterion:
    """What a fit minimises the weighted mean of."""

    kind: int
    quantile: float = 0.5
    width: float = 0.0  # The bandwidth, or Huber's threshold.
    factor: float = 1.0
    user: Any = None  # A `gradfit.Loss`.
    has_kink: bool = False  # Whether the slope jumps, which calls for smoothing.

    @property
    def needs_width(self) -> bool:
        return not self.width and self.kind in (HUBER, *KERNELS.values())

    @property
    def packed(self) -> Packed:
        return self._function.address, self.kind, self.quantile, self.width, self.factor

    @property
    def _function(self) -> Any:
        return _compiled_built_in() if self.user is None else self.user.compiled()

    def values(self, residuals: Floats) -> Floats:
        return self._apply(residuals, values=True)

    def slopes(self, residuals: Floats) -> Floats:
        return self._apply(residuals, values=False)

    def _apply(self, residuals: Floats, values: bool) -> Floats:
        residuals = np.ascontiguousarray(residuals, np.float64)
        out, function = np.empty_like(residuals), self._function.ctypes
        pointers = (array.ctypes.data_as(function.argtypes[0]) for array in (residuals, out))
        function(*pointers, residuals.size, values, self.kind, self.quantile, self.width)
        return self.factor * out

    def softened(self, width: float) -> Criterion:
        """A convex stand-in that bends over `width`, or this loss if it is that smooth already."""
        if self.has_kink:
            return replace(self, kind=USER if self.user else UNIFORM, width=width, has_kink=False)
        if self.kind in (SQUARED, USER) or width <= self.width:
            return self
        if self.kind == HUBER:
            return replace(self, width=width, factor=self.factor * self.width / width)
        return replace(self, kind=UNIFORM, width=width)

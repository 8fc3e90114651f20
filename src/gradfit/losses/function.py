"""A loss with its settings, which both Python and compiled kernels can evaluate.

Kernels call the loss through its address, on runs of residuals. They are therefore compiled and
cached once for all losses, and a user's loss runs as fast as a built-in one.
"""

from ctypes import CFUNCTYPE, c_double, c_int64, c_void_p
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gradfit.losses import families
from gradfit.losses.families import CUSTOM, LOSSES, PINBALL, SMOOTHINGS, SQUARED, LossFamily
from gradfit.losses.user import Loss, probe_for_kink
from gradfit.runtime.arrays import Floats
lazy from gradfit.losses.formulas import compiled_built_in

# Python calls a compiled loss through this type.
_C_TYPES = {"float64*": c_void_p, "int64": c_int64, "float64": c_double}
_CALLBACK = CFUNCTYPE(None, *(_C_TYPES[name] for name in families.SIGNATURE))

# Kernels take a loss as its address, its family's code, its quantile, its width and its factor.
type PackedLoss = tuple[int, int, float, float, float]


@dataclass(frozen=True)
class LossFunction:
    """The function of a residual whose weighted mean a fit minimises."""

    family: LossFamily
    quantile: float = 0.5
    width: float = 0.0  # This is the bandwidth or Huber's threshold, and zero until it is chosen.
    factor: float = 1.0
    user_loss: Loss | None = None
    user_kink: bool = False  # Whether `checked` found a jump in the user's derivative.

    @classmethod
    def named(cls, name: str, quantile: float | None, width: float) -> LossFunction:
        """Rebuild a loss from its `name`, or raise a KeyError. A custom one cannot be evaluated."""
        if name == "absolute":
            return ABSOLUTE_LOSS
        return cls(families.family_named(name), quantile or 0.5, width)

    @property
    def name(self) -> str:
        return "absolute" if self == ABSOLUTE_LOSS else self.family.name

    @property
    def title(self) -> str:
        return "Least absolute deviations" if self == ABSOLUTE_LOSS else self.family.title

    @property
    def has_kink(self) -> bool:
        return self.family.has_kink or self.user_kink

    @property
    def needs_width(self) -> bool:
        return not self.width and self.family.automatic_width is not None

    def with_automatic_width(self, deviation: float, n: int, rank: int) -> LossFunction:
        """Choose the width for `n` residuals that have this standard deviation."""
        assert self.family.automatic_width
        return replace(self, width=self.family.automatic_width(deviation, n, rank))

    def checked(self, reach: float) -> LossFunction:
        """Check a user's derivative within ± `reach`, and record whether it jumps there."""
        return replace(self, user_kink=probe_for_kink(self.values, self.derivatives, reach))

    def smoothed(self, width: float) -> LossFunction:
        """Return a convex surrogate that bends over `width`, or this loss if it is that smooth."""
        family = self.family
        if not self.has_kink and (family.automatic_width is None or width <= self.width):
            return self
        factor = self.factor * self.width / width if family.tails_scale_with_width else self.factor
        return LossFunction(
            family.surrogate or family, self.quantile, width, factor, self.user_loss
        )

    def bound_from_pinball(self, pinball_loss: float) -> float:
        """Bound the mean of a loss with a bend from below, given the mean pinball loss."""
        if self.family.tails_scale_with_width:
            return self.width * (2 * pinball_loss - self.width / 2)
        return pinball_loss

    def values(self, residuals: Floats) -> Floats:
        return self._apply(residuals, values=True)

    def derivatives(self, residuals: Floats) -> Floats:
        return self._apply(residuals, values=False)

    @property
    def packed(self) -> PackedLoss:
        return self._address, self.family.code, self.quantile, self.width, self.factor

    @property
    def _address(self) -> int:
        user = self.user_loss
        return compiled_built_in() if user is None else int(user.compiled().address or 0)

    def _apply(self, residuals: Floats, values: bool) -> Floats:
        residuals = np.ascontiguousarray(residuals, np.float64)
        out, function = np.empty_like(residuals), _CALLBACK(self._address)
        pointers = residuals.ctypes.data, out.ctypes.data
        function(*pointers, residuals.size, values, self.family.code, self.quantile, self.width)
        return self.factor * out


SQUARED_LOSS = LossFunction(SQUARED)
ABSOLUTE_LOSS = LossFunction(PINBALL, factor=2.0)


def choose_loss(
    loss: str | Loss,
    quantile: float | None,
    smoothing: str | None,
    bandwidth: float | str,
    threshold: float | str,
) -> LossFunction:
    """Return the loss that these options ask for."""
    if quantile is not None:
        if smoothing is None:
            return pinball_loss(quantile)
        return LossFunction(SMOOTHINGS[smoothing], quantile, _given_width(bandwidth))
    if isinstance(loss, Loss):
        return LossFunction(CUSTOM, user_loss=loss)
    family = LOSSES[loss]
    if family is PINBALL:
        return ABSOLUTE_LOSS
    return LossFunction(family, width=_given_width(threshold) if family.automatic_width else 0.0)


@lru_cache  # A fit to 50 rows would notice the cost of making a frozen dataclass.
def pinball_loss(quantile: float) -> LossFunction:
    return LossFunction(PINBALL, quantile)


def _given_width(width: float | str) -> float:
    return 0.0 if width == "auto" else float(width)

"""The table of losses: all that options, solvers and inference know about each one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# This threshold, in standard deviations, is 95% as efficient as least squares on normal noise.
HUBER_DEVIATIONS = 1.345

type ErrorTheory = Literal["least squares", "quantile", "smooth"]


@dataclass(frozen=True, eq=False, repr=False)
class LossFamily:
    """A loss before its quantile and its width are chosen."""

    name: str
    code: int  # This selects the formulas in `formulas.apply_built_in`.
    errors: ErrorTheory = "smooth"  # This selects the kinds of standard errors.
    has_kink: bool = False  # A derivative that jumps must be smoothed before a descent.
    is_convex: bool = True
    is_nonnegative: bool = True
    least_at_zero: bool = False  # Whether a residual of zero is optimal at any quantile.
    # A loss with a bend gets its default width from the residuals' standard deviation, the number
    # of rows and the rank of the design.
    automatic_width: Callable[[float, int, int], float] | None = None
    tails_scale_with_width: bool = False  # Whether the slope far from zero is the width.
    surrogate: LossFamily | None = None  # The family of its smoothed form, if not this one.

    def __repr__(self) -> str:
        return self.name.upper()

    def __reduce__(self) -> str:
        # Pickling by name keeps `is` true on the workers of a cluster.
        return self.name.upper()


def _huber_threshold(deviation: float, n: int, rank: int) -> float:
    return HUBER_DEVIATIONS * deviation


def _smoothing_bandwidth(deviation: float, n: int, rank: int) -> float:
    """Apply the rate of He, Pan, Tan and Zhou (2023), in the units of the residuals."""
    return deviation * ((rank + math.log(n)) / n) ** 0.4


SQUARED = LossFamily("squared", 0, errors="least squares", least_at_zero=True)
HUBER = LossFamily(
    "huber", 1, least_at_zero=True, automatic_width=_huber_threshold, tails_scale_with_width=True
)
UNIFORM = LossFamily("uniform", 2, automatic_width=_smoothing_bandwidth)
GAUSSIAN = LossFamily("gaussian", 3, automatic_width=_smoothing_bandwidth, surrogate=UNIFORM)
SIGMOID = LossFamily(
    "sigmoid",
    4,
    is_convex=False,
    is_nonnegative=False,
    automatic_width=_smoothing_bandwidth,
    surrogate=UNIFORM,
)
PINBALL = LossFamily(
    "pinball", 5, errors="quantile", has_kink=True, least_at_zero=True, surrogate=UNIFORM
)
# A `gradfit.Loss` brings its formulas with it. It is treated as convex, and probed for a kink.
CUSTOM = LossFamily("custom", -1, is_nonnegative=False)

# These are the values of the options `loss` and `smoothing`.
LOSSES = {"squared": SQUARED, "absolute": PINBALL, "huber": HUBER}
SMOOTHINGS = {"uniform": UNIFORM, "gaussian": GAUSSIAN, "sigmoid": SIGMOID}

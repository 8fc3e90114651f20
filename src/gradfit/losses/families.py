"""The table of losses: all that options, solvers and inference know about each one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

# This threshold, in standard deviations, is 95% as efficient as least squares on normal noise.
HUBER_DEVIATIONS = 1.345

type ErrorTheory = Literal["least squares", "quantile", "smooth"]


@dataclass(frozen=True, eq=False)
class LossFamily:
    """A loss before its quantile and its width are chosen."""

    name: str  # Model files hold this.
    code: int  # This selects the formulas in `formulas.apply_built_in`.
    title: str  # A summary opens with this.
    errors: ErrorTheory = "smooth"  # This selects the kinds of standard errors.
    has_kink: bool = False  # A derivative that jumps must be smoothed before a descent.
    is_convex: bool = True
    is_nonnegative: bool = True
    least_at_zero: bool = False  # Whether a residual of zero is optimal at any quantile.
    # A loss with a bend gets its default width from the residuals' standard deviation, the number
    # of rows and the rank of the design.
    automatic_width: Callable[[float, int, int], float] | None = None
    width_name: str = "bandwidth"
    tails_scale_with_width: bool = False  # Whether the slope far from zero is the width.
    surrogate: LossFamily | None = None  # The family of its smoothed form, if not this one.

    def __reduce__(self) -> tuple[object, ...]:
        # Pickling by name keeps `is` true on the workers of a cluster.
        return family_named, (self.name,)


def _smoothing_bandwidth(deviation: float, n: int, rank: int) -> float:
    """Apply the rate of He, Pan, Tan and Zhou (2023), in the units of the residuals."""
    return deviation * ((rank + math.log(n)) / n) ** 0.4


def _smoothing(name: str, code: int, surrogate: LossFamily | None) -> LossFamily:
    title = f"Quantile regression with {name} smoothing"
    return LossFamily(name, code, title, automatic_width=_smoothing_bandwidth, surrogate=surrogate)


SQUARED = LossFamily("squared", 0, "Least squares", "least squares", least_at_zero=True)
HUBER = LossFamily(
    "huber",
    1,
    "Huber regression",
    least_at_zero=True,
    automatic_width=lambda deviation, n, rank: HUBER_DEVIATIONS * deviation,
    width_name="threshold",
    tails_scale_with_width=True,
)
UNIFORM = _smoothing("uniform", 2, None)
GAUSSIAN = _smoothing("gaussian", 3, UNIFORM)
SIGMOID = replace(_smoothing("sigmoid", 4, UNIFORM), is_convex=False, is_nonnegative=False)
PINBALL = LossFamily(
    "pinball",
    5,
    "Quantile regression",
    "quantile",
    has_kink=True,
    least_at_zero=True,
    surrogate=UNIFORM,
)
# A `gradfit.Loss` brings its formulas with it. It is treated as convex, and probed for a kink.
CUSTOM = LossFamily("custom", -1, "Regression by a custom loss", is_nonnegative=False)

# These are the values of the options `loss` and `smoothing`.
LOSSES = {"squared": SQUARED, "absolute": PINBALL, "huber": HUBER}
SMOOTHINGS = {"uniform": UNIFORM, "gaussian": GAUSSIAN, "sigmoid": SIGMOID}


def family_named(name: str) -> LossFamily:
    families = *LOSSES.values(), *SMOOTHINGS.values(), CUSTOM
    return {family.name: family for family in families}[name]


# Kernels call every loss, a user's included, with the parameters of `formulas.apply_built_in`.
SIGNATURE = ("float64*",) * 2 + ("int64",) * 3 + ("float64",) * 2

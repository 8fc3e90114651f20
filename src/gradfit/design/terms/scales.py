"""The scales on which quantiles of a target may be fitted, without the user naming them."""

import math
from typing import Literal, NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats


class Scale(NamedTuple):
    """Effects multiply on such a scale, so a row that is extreme in many ways needs a ceiling."""

    name: Literal["log", "sqrt"]
    ceiling: float = math.inf


def scaled(y: Floats, scale: Scale | None) -> Floats:
    """No training row is below the scale's range. Any other such row counts as at its end."""
    if scale is None:
        return y
    if scale.name == "log":
        return np.log(np.maximum(y, np.finfo(np.float64).smallest_subnormal))
    return np.sqrt(np.maximum(y, 0.0))


def unscaled(values: Floats, scale: Scale | None) -> Floats:
    """Undo `scaled`. This never decreases, so quantiles stay quantiles and keep their order."""
    if scale is None:
        return values
    with np.errstate(over="ignore"):
        y = np.exp(values) if scale.name == "log" else np.maximum(values, 0.0) ** 2
    return y if scale.ceiling == math.inf else np.minimum(y, scale.ceiling)

"""The scales on which quantiles of a target may be fitted, without the user naming them."""

from typing import Literal

import numpy as np

from gradfit.runtime.arrays import Floats

type Scale = Literal["log", "sqrt"] | None


def scaled(y: Floats, scale: Scale) -> Floats:
    if scale is None:
        return y
    with np.errstate(all="ignore"):
        return np.log(y) if scale == "log" else np.sqrt(y)


def unscaled(values: Floats, scale: Scale) -> Floats:
    """Undo `scaled`. This never decreases, so quantiles stay quantiles and keep their order."""
    if scale is None:
        return values
    with np.errstate(over="ignore"):
        return np.exp(values) if scale == "log" else np.maximum(values, 0.0) ** 2

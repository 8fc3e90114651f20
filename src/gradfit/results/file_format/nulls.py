"""JSON has no NaN or infinity, so a model file has null in their place."""

import math

from gradfit.runtime.arrays import Floats


def with_nulls(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]

"""Checks of arrays on their way to becoming rows. Each error names the cause and the first place.

Rows and columns are counted from zero, as Python indexes them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.rows.matrices import Matrix
from gradfit.runtime.arrays import Floats

# The search for a bad value takes this many at a time, so that it copies nothing large.
SEARCH_BLOCK = 1_000_000


def name_in_X(column: int, names: Sequence[str] | None) -> str:
    return f"column {column if names is None else repr(names[column])} of X"


def _word(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity"


def refuse_non_finite_X(X: Matrix, names: Sequence[str] | None, first: int = 0) -> None:
    size = max(SEARCH_BLOCK // max(X.shape[1], 1), 1)
    for start in range(0, len(X), size):
        block = X[start : start + size]
        finite = np.isfinite(block)
        if not finite.all():
            row, column = divmod(int(finite.argmin()), X.shape[1])
            raise DataError(
                f"There is {_word(block[row, column])} in row {first + start + row}, "
                f"{name_in_X(column, names)}. Drop the row or fill in the value."
            )


def refuse_non_finite_y(y: Floats, first: int = 0) -> None:
    if not (finite := np.isfinite(y)).all():
        row = int(finite.argmin())
        raise DataError(f"There is {_word(y[row])} in row {first + row} of y. Drop the row.")


def checked_weights(weights: Any, n: int, name: str, first: int = 0) -> Floats | None:
    """Return the weights as doubles, all finite and none negative."""
    if weights is None:
        return None
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be numbers: {error}") from None
    if values.ndim == 0:
        values = np.full(n, values)
    if values.shape != (n,):
        raise DataError(f"{name} has shape {values.shape}, but there are {n} rows.")
    least, most = values.min(initial=0), values.max(initial=0)
    if not (least >= 0 and most < np.inf):
        row = int((np.isfinite(values) & (values >= 0)).argmin())
        cause = "a negative number" if -np.inf < values[row] < 0 else _word(values[row])
        raise DataError(
            f"There is {cause} in row {first + row} of {name}. Weights must be zero or more."
        )
    return values


def relative_weights(values: Floats | None, name: str) -> Floats | None:
    """Checked weights on a scale that is safe to sum, or None if every row weighs the same."""
    if values is None:
        return None
    scale = weight_scale(values.min(), values.max(), name)
    return None if scale is None else values if scale == 1 else scale * values


def weight_scale(least: float, most: float, name: str) -> float | None:
    """Return the factor that makes weights safe to sum, or None if they are all the same."""
    if most == 0:
        raise DataError(f"Every weight is zero: {name} leaves no row to fit.")
    if least == most:
        return None
    # Only ratios matter, and a power of two changes none of them.
    return 1.0 if 1e-6 < most < 1e6 else math.ldexp(1.0, min(-math.frexp(most)[1], 1023))


def refuse_bad_shapes(X: Matrix, y: Floats) -> None:
    if X.shape[0] != len(y):
        raise DataError(f"X has {X.shape[0]} rows but y has {len(y)}. They must match.")
    if not len(y):
        raise DataError("There are no rows to fit: X has 0 samples.")

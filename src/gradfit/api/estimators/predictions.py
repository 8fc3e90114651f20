"""An estimator's predictions for an array, and the rows on which they are scored."""

import math
from typing import Any

import numpy as np

from gradfit.api.estimators.reader import checked_target, sample_weights
from gradfit.errors import DataError
from gradfit.rows import RawRows, drop_zero_weights, is_sparse, rows_for
from gradfit.rows.checks import refuse_bad_shapes, refuse_non_finite_X, refuse_non_finite_y
from gradfit.runtime.arrays import Floats, is_on_gpu, on_host
from gradfit.runtime.blocks.collections import in_memory
from gradfit.runtime.threads import map_blocks, serial_blas

# X is multiplied this many values at a time, so that their doubles and products stay in the cache.
SLICE_VALUES = 100_000
# With more columns of doubles than this, one product by BLAS is quicker than slices.
FEW_COLUMNS = 8


def linear_predictions(
    X: Any,
    coef: Floats,
    intercept: Floats,
    names: list[str] | None,
    strict: bool,
    n_jobs: int | None,
) -> Floats:
    """Return `X @ coef.T + intercept` in doubles. If `strict`, X must be finite."""
    if is_on_gpu(X):
        from gradfit.rows.gpu.rows import predictions_on_gpu

        return predictions_on_gpu(X, coef, intercept, names, strict)
    with np.errstate(invalid="ignore", over="ignore"):
        if is_sparse(X) or X.size <= SLICE_VALUES or (X.itemsize == 8 and X.shape[1] > FEW_COLUMNS):
            predictions = X @ coef.T + intercept
            finite = math.isfinite(predictions.sum())
        else:
            predictions, finite = _in_slices(X, coef.T, intercept, n_jobs)
    if strict and is_sparse(X):
        if not np.isfinite(X.data).all():
            rows_for(X, np.zeros(X.shape[0]), names=names).refuse_non_finite()
    # BLAS may skip a column whose coefficient is zero, and so miss a NaN in it.
    elif strict and not (finite and coef.all()):
        refuse_non_finite_X(X, names)
    return predictions


def _in_slices(
    X: Floats, coef: Floats, intercept: Floats, n_jobs: int | None
) -> tuple[Floats, bool]:
    """Return the predictions, and whether they are all finite."""
    predictions = np.empty((len(X), *coef.shape[1:]))
    size = max(SLICE_VALUES // X.shape[1], 1)

    def fill(start: int, stop: int) -> float:
        total = 0.0
        for first in range(start, stop, size):
            rows = slice(first, min(first + size, stop))
            part = np.matmul(X[rows], coef, out=predictions[rows])
            part += intercept
            total += part.sum()
        return total

    with serial_blas():
        return predictions, math.isfinite(sum(map_blocks(fill, len(X), X.shape[1], n_jobs)))


def scored_rows(predictions: Any, y: Any, weights: Any) -> tuple[Floats, Floats, Floats | None]:
    """Return the targets, predictions and weights of the rows that have weight, in memory."""
    beside = {"y": on_host(y), "sample_weight": on_host(weights)}
    predictions, y, weights = in_memory(predictions, beside)
    predictions, y = np.asarray(predictions), checked_target(y, warn=False)
    refuse_bad_shapes(predictions, y)
    weights = sample_weights(weights, len(y))
    counted = np.True_ if weights is None else weights > 0
    if (spoilt := counted & ~np.isfinite(predictions.reshape(len(y), -1)).all(axis=1)).any():
        raise DataError(
            f"There is NaN or infinity in row {spoilt.argmax()} of X, or in its prediction. "
            "Drop the row or fill in the value."
        )
    refuse_non_finite_y(np.where(counted, y, 0))
    if not counted.any():
        raise DataError("Every weight is zero: sample_weight leaves no row to score.")
    predictions, y, weights, *_ = drop_zero_weights(RawRows(predictions, y, weights))
    return y, predictions, weights

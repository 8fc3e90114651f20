"""X and y as scikit-learn's users give them, checked and turned into rows."""

import sys
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data
lazy import pandas as pd

from gradfit.errors import DataError
from gradfit.options import Spec
from gradfit.rows import (
    RawRows,
    Rows,
    drop_zero_weights,
    on_device,
    refuse_non_finite_with_weight,
    rows_for,
)
from gradfit.rows.checks import checked_weights, refuse_bad_shapes, relative_weights
from gradfit.rows.gpu.device import doubles_on_gpu
from gradfit.runtime.arrays import Floats, is_on_gpu, on_host
from gradfit.runtime.blocks.collections import example_of, in_memory, is_dask
from gradfit.tables.number_checks import refuse_missing_labels, refuse_non_numbers
lazy from gradfit.api.estimators.dask_rows import dask_rows

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _is_plain(values: Any, ndim: int) -> bool:
    """Say whether the kernels can read this as it is, so that scikit-learn need not check it."""
    return type(values) is np.ndarray and values.ndim == ndim and values.dtype in _FLOATS


def _float_type(values: Any, kind: str) -> Any:
    """Return the float type for a pandas "Series" or "DataFrame" of plain numbers, or else None."""
    if type(values) is not getattr(sys.modules.get("pandas"), kind, None) or not values.size:
        return None
    types = {values.dtype} if kind == "Series" else set(values.dtypes.to_numpy())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in types):
        return np.float32 if types == {_FLOATS[1]} else np.float64
    return None


def _as_pandas(frame: Any) -> Any:
    return pd.DataFrame({column.name: column.to_numpy() for column in frame}, copy=False)


def checked_target(y: Any, warn: bool = True) -> Floats:
    """`warn` says whether a y of one column gets scikit-learn's warning about its shape."""
    if y is None:
        raise DataError("A fit requires y to be passed, but the target y is None.")
    if _is_plain(y, 1):
        return y
    if _float_type(y, "Series"):
        return y.to_numpy(np.float64)
    refuse_non_numbers(y := on_host(y), "y")
    return column_or_1d(y, dtype=np.float64, warn=warn)


def sample_weights(weights: Any, n: int) -> Any:
    refuse_non_numbers(weights := on_host(weights), "sample_weight")
    return checked_weights(weights, n, "sample_weight")


def _checked_groups(groups: Any, n: int) -> Any:
    if (shape := np.shape(groups := on_host(groups))) != (n,):
        raise DataError(f"groups has shape {shape}, but there are {n} rows.")
    refuse_missing_labels(groups, "groups")
    return np.asarray(groups)


class ArrayReader(BaseEstimator):
    """A reader remembers the columns that it first read, in scikit-learn's attributes."""

    @property
    def _names(self) -> list[str] | None:
        return self.feature_names_in_.tolist() if "feature_names_in_" in self.__dict__ else None

    def _checked_features(self, X: Any, reset: bool) -> Any:
        if _is_plain(X, 2) and X.size and "feature_names_in_" not in self.__dict__:
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
        if type(X) is getattr(sys.modules.get("polars"), "DataFrame", None):
            X = _as_pandas(X)  # Some versions of scikit-learn miss the names of a Polars frame.
        if (kind := _float_type(X, "DataFrame")) and self._takes_names(X.columns.tolist(), reset):
            return X.to_numpy(kind)
        if is_on_gpu(X):  # scikit-learn would copy it to the host, so it sees only the shape.
            self._checked_features(np.empty((0, *X.shape[1:]), X.dtype), reset)
            return X if X.dtype in _FLOATS else doubles_on_gpu(X)
        refuse_non_numbers(X, "X")
        # Finding NaN is left to the first pass over the rows, which also finds the place.
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse=("csr", "csc"),
            dtype=list(_FLOATS),
            ensure_all_finite=False,
            ensure_min_samples=0,
        )

    def _takes_names(self, names: list[Any], reset: bool) -> bool:
        """Say whether the names can skip scikit-learn's checks, which outlast a small fit."""
        if not reset:
            return names == self._names
        if usual := set(map(type, names)) == {str} and len(set(names)) == len(names):
            self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
        return usual

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Any, Floats]:
        X, y = self._checked_features(X, reset), checked_target(y)
        refuse_bad_shapes(X, y)
        return X, y

    def _read(
        self, X: Any, y: Any, weights: Any, spec: Spec, reset: bool, groups: Any = None
    ) -> tuple[Rows, float]:
        """Return the rows, on the device that the options ask for, and their total weight."""
        if not is_dask(X) or y is None:
            raw, weight = self._read_arrays(X, y, weights, reset, groups)
            return self._as_rows(raw, spec), weight
        self._checked_features(example_of(X), reset)
        given = {"y": y, "sample_weight": weights, "groups": groups}
        beside = {name: values for name, values in given.items() if values is not None}
        rows, weight = dask_rows(X, beside, spec, self._names)
        return on_device(rows, spec.run.device), weight

    def _read_arrays(
        self, X: Any, y: Any, weights: Any, reset: bool, groups: Any
    ) -> tuple[RawRows, float]:
        """Return the rows that have weight, on a scale that is safe to sum, and their total."""
        if is_dask(y) or is_dask(weights) or is_dask(groups):
            beside = {"y": y, "sample_weight": weights, "groups": groups}
            X, y, weights, groups = in_memory(X, beside)
        X, y = self._checked(X, y, reset)
        labels = () if groups is None else (_checked_groups(groups, len(y)),)
        if weights is None:
            return RawRows(X, y, None, labels), float(len(y))
        raw = RawRows(X, y, weights := sample_weights(weights, len(y)), labels)
        if weights.any():
            raw = self._without_zero_weights(raw)
        relative = relative_weights(raw.weights, "sample_weight")
        return raw._replace(weights=relative), float(weights.sum())

    def _without_zero_weights(self, raw: RawRows) -> RawRows:
        if raw.weights is not None and not raw.weights.all():
            refuse_non_finite_with_weight(raw, self._names)
        return drop_zero_weights(raw)

    def _as_rows(self, raw: RawRows, spec: Spec) -> Rows:
        rows = rows_for(
            raw.X,
            raw.y,
            raw.weights,
            intercept=bool(spec.model.fit_intercept),
            labels=tuple(np.unique(labels, return_inverse=True)[1] for labels in raw.labels),
            names=self._names,
            n_jobs=spec.run.n_jobs,
        )
        return on_device(rows, spec.run.device)

"""X and y as scikit-learn's users give them, checked and turned into rows."""

import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data
lazy import pandas as pd

from gradfit.errors import DataError
from gradfit.options import Spec
from gradfit.rows import Rows, rows_for
from gradfit.rows.checks import checked_weights, refuse_bad_shapes, relative_weights
from gradfit.rows.overview import Piece
from gradfit.rows.storage import on_device
from gradfit.rows.weightless import refuse_non_finite_with_weight, with_weight
from gradfit.runtime.arrays import Floats, is_on_gpu, on_host
from gradfit.runtime.blocks.collections import example_of, in_memory, is_dask
from gradfit.tables.number_checks import refuse_missing_labels, refuse_non_numbers
lazy from gradfit.api.dask_rows import collection_rows

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _is_plain(values: Any, ndim: int) -> bool:
    """Whether the kernels can read this as it is, so that scikit-learn need not look at it."""
    return type(values) is np.ndarray and values.ndim == ndim and values.dtype in _FLOATS


def _float_type(values: Any, kind: str) -> Any:
    """The type to read a pandas "Series" or "DataFrame" of NumPy's numbers as. Otherwise None."""
    if type(values) is not getattr(sys.modules.get("pandas"), kind, None) or not values.size:
        return None
    types = {values.dtype} if kind == "Series" else set(values.dtypes.to_numpy())
    if all(isinstance(own, np.dtype) and own.kind in "fiub" for own in types):
        return np.float32 if types == {_FLOATS[1]} else np.float64
    return None


def _as_pandas(frame: Any) -> Any:
    return pd.DataFrame({own.name: own.to_numpy() for own in frame}, copy=False)


def checked_target(y: Any, warn: bool = True) -> Floats:
    """`warn` is whether a y of one column gets scikit-learn's warning about its shape."""
    if y is None:
        raise DataError("A fit requires y to be passed, but the target y is None.")
    if _is_plain(y, 1):
        return y
    if _float_type(y, "Series"):
        return y.to_numpy(np.float64)
    refuse_non_numbers(y := on_host(y), "y")
    return column_or_1d(y, dtype=np.float64, warn=warn)


def sample_weights(weights: Any, n: int) -> Floats | None:
    refuse_non_numbers(weights := on_host(weights), "sample_weight")
    return checked_weights(weights, n, "sample_weight")


class Arrays(NamedTuple):
    """Rows whose shapes and weights are checked. Those of weight zero are left out."""

    X: Any
    y: Floats
    weights: Floats | None  # On a scale that is safe to sum.
    weight: float  # Their total, as given.
    groups: Any = None


class ArrayReader(BaseEstimator):
    """Remembers the columns that it first read, in scikit-learn's attributes."""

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
            X = _as_pandas(X)  # Not every scikit-learn sees every Polars' names.
        if (kind := _float_type(X, "DataFrame")) and self._takes_names(X.columns.tolist(), reset):
            return X.to_numpy(kind)
        if is_on_gpu(X):  # scikit-learn would copy it to the host, so it sees only the shape.
            self._checked_features(np.empty((0, *X.shape[1:]), X.dtype), reset)
            return X if X.dtype in _FLOATS else X.astype(np.float64)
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
        """Whether they need no word from scikit-learn, whose checks outlast a small fit."""
        if not reset:
            return names == self._names
        if usual := set(map(type, names)) == {str} and len(set(names)) == len(names):
            self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
        return usual

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Any, Floats]:
        X, y = self._checked_features(X, reset), checked_target(y)
        refuse_bad_shapes(X, y)
        return X, y

    def _arrays(self, X: Any, y: Any, weights: Any, reset: bool, groups: Any = None) -> Arrays:
        beside = {"y": y, "sample_weight": weights, "groups": groups}
        if any(map(is_dask, beside.values())):
            X, y, weights, groups = in_memory(X, beside)
        X, y = self._checked(X, y, reset)
        if groups is not None:
            if (shape := np.shape(groups := on_host(groups))) != y.shape:
                raise DataError(f"groups has shape {shape}, but there are {len(y)} rows.")
            refuse_missing_labels(groups, "groups")
            groups = np.asarray(groups)
        if weights is None:
            return Arrays(X, y, None, float(len(y)), groups)
        weights = sample_weights(weights, len(y))
        if weights.any():
            X, y, weights, groups = self._with_weight(Piece(X, y, weights, groups))
        relative = relative_weights(weights, "sample_weight")
        return Arrays(X, y, relative, float(weights.sum()), groups)

    def _with_weight(self, piece: Piece) -> Any:
        if piece.weights is not None and not piece.weights.all():
            refuse_non_finite_with_weight(piece, self._names)
        return with_weight(piece)

    def _rows(self, arrays: Arrays, spec: Spec) -> Rows:
        X, y, weights, _, groups = arrays
        dense = rows_for(
            X,
            y,
            weights,
            intercept=bool(spec.model.fit_intercept),
            clusters=None if groups is None else np.unique(groups, return_inverse=True)[1],
            names=self._names,
            n_jobs=spec.run.n_jobs,
        )
        return on_device(dense, spec.run.device)

    def _read(
        self, X: Any, y: Any, weights: Any, spec: Spec, reset: bool, groups: Any = None
    ) -> tuple[Rows, float]:
        """The rows, on the device that the options ask for, and their total weight."""
        intercept, n_jobs = bool(spec.model.fit_intercept), spec.run.n_jobs
        if is_dask(X) and y is not None:
            self._checked_features(example_of(X), reset)
            given = {"y": y, "sample_weight": weights, "groups": groups}
            beside = {name: own for name, own in given.items() if own is not None}
            rows, total = collection_rows(X, beside, intercept, self._names, n_jobs)
            return on_device(rows, spec.run.device), total
        arrays = self._arrays(X, y, weights, reset, groups)
        return self._rows(arrays, spec), arrays.weight

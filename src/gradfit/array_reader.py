"""X and y as scikit-learn's users give them, checked and turned into rows."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data

from gradfit.arrays import Floats
from gradfit.errors import DataError
from gradfit.options import Options
from gradfit.rows import DenseRows, rows_for
from gradfit.rows.checks import refuse_bad_shapes

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _is_plain(values: Any, ndim: int) -> bool:
    """Whether the kernels can read this as it is, so that scikit-learn need not look at it."""
    return type(values) is np.ndarray and values.ndim == ndim and values.dtype in _FLOATS


class ArrayReader(BaseEstimator):
    """Remembers the columns that it first read, in scikit-learn's attributes."""

    @property
    def _names(self) -> list[str] | None:
        return list(self.feature_names_in_) if "feature_names_in_" in self.__dict__ else None

    def _checked_features(self, X: Any, reset: bool) -> Any:
        if _is_plain(X, 2) and X.size and "feature_names_in_" not in self.__dict__:
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.n_features_in_:
                return X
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

    def _checked(self, X: Any, y: Any, reset: bool) -> tuple[Any, Floats]:
        if y is None:
            raise DataError("A fit requires y to be passed, but the target y is None.")
        X = self._checked_features(X, reset)
        if not _is_plain(y, 1):
            y = column_or_1d(y, dtype=np.float64, warn=True)
        refuse_bad_shapes(X, y)
        return X, y

    def _rows(
        self, X: Any, y: Floats, weights: Floats | None, options: Options, groups: Any = None
    ) -> DenseRows:
        if groups is not None and np.shape(groups) != y.shape:
            raise DataError(f"groups has shape {np.shape(groups)}, but there are {len(y)} rows.")
        return rows_for(
            X,
            y,
            weights,
            intercept=bool(options.fit_intercept),
            clusters=None if groups is None else np.unique(groups, return_inverse=True)[1],
            names=self._names,
            n_jobs=options.n_jobs,
        )

"""Rows of a Dask array or frame."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.rows.checks import checked_weights
from gradfit.rows.overview import Piece, overview_of
from gradfit.rows.partitioned import PartitionedRows
from gradfit.rows.storage import is_sparse
from gradfit.rows.weightless import refuse_non_finite_with_weight, with_weight
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.collections import partitions
from gradfit.tables.number_checks import refuse_missing_labels, refuse_non_numbers


def collection_rows(
    X: Any, beside: dict[str, Any], intercept: bool, names: Sequence[str] | None, n_jobs: int | None
) -> tuple[PartitionedRows, float]:
    """The rows, and their total weight. `beside` has y, and may have sample_weight and groups."""
    store, lengths = partitions(X, beside, Budget.of(None), n_jobs)
    if not sum(lengths):
        raise DataError("There are no rows to fit: X has 0 samples.")
    firsts = [0, *accumulate(lengths)]
    store = store.through(partial(_piece, list(beside)), firsts)
    if "sample_weight" in beside and not all(list(store.map(lambda own: own.weights.all()))):
        list(store.map(refuse_non_finite_with_weight, [names] * len(lengths), firsts))
        store = store.through(with_weight)
    clusters = None
    if "groups" in beside:
        labels = np.unique(np.concatenate(list(store.map(lambda own: np.unique(own.clusters)))))
        store = store.through(lambda own: own._replace(clusters=labels.searchsorted(own.clusters)))
        clusters = len(labels)
    overview = overview_of(store, intercept)
    if not (weight := sum(own.total for own in overview.weighings)):
        raise DataError("Every weight is zero: sample_weight leaves no row to fit.")
    return PartitionedRows(store, overview, clusters=clusters, names=names, n_jobs=n_jobs), weight


def _piece(names: list[str], block: Sequence[Any], first: int) -> Piece:
    X, beside = block[0], dict(zip(names, block[1:], strict=True))
    for name, values in {"X": X, **beside}.items():
        (refuse_missing_labels if name == "groups" else refuse_non_numbers)(values, name, first)
    try:
        if hasattr(X, "columns"):
            X = [column.to_numpy(np.float64, na_value=np.nan) for _, column in X.items()]
        elif not is_sparse(X):
            X = np.asarray(X, None if X.dtype == np.float32 else np.float64)
        y = np.asarray(beside["y"], np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"X and y must hold numbers: {error}. gradfit.fit takes text.") from None
    if y.shape[1:] not in ((), (1,)):
        raise DataError(f"y must have one column, and has {y.shape[1]}.")
    weights = checked_weights(beside.get("sample_weight"), len(y), "sample_weight", first)
    groups = np.asarray(beside["groups"]) if "groups" in beside else None
    return Piece(X, y.reshape(-1), weights, groups)

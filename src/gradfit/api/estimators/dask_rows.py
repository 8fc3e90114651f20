"""Rows of a Dask array or frame."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.options import Spec
from gradfit.rows import RawRows, drop_zero_weights, is_sparse, refuse_non_finite_with_weight
from gradfit.rows.checks import checked_weights
from gradfit.rows.first_pass import run_first_pass
from gradfit.rows.partitioned import PartitionedRows
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.collections import partitions
from gradfit.tables.number_checks import refuse_missing_labels, refuse_non_numbers


def dask_rows(
    X: Any, beside: dict[str, Any], spec: Spec, names: Sequence[str] | None
) -> tuple[PartitionedRows, float]:
    """Return the rows and their total weight. `beside` has y, and any sample_weight and groups."""
    store, lengths = partitions(X, beside, Budget.of(None), spec.run.n_jobs)
    if not sum(lengths):
        raise DataError("There are no rows to fit: X has 0 samples.")
    firsts = [0, *accumulate(lengths)]
    store = store.through(partial(_raw_rows, list(beside)), firsts)
    if "sample_weight" in beside and not all(list(store.map(lambda raw: raw.weights.all()))):
        list(store.map(refuse_non_finite_with_weight, [names] * len(lengths), firsts))
        store = store.through(drop_zero_weights)
    label_counts: tuple[int, ...] = ()
    if "groups" in beside:
        groups = np.unique(np.concatenate(list(store.map(lambda raw: np.unique(raw.labels[0])))))
        store = store.through(
            lambda raw: raw._replace(labels=(groups.searchsorted(raw.labels[0]),))
        )
        label_counts = (len(groups),)
    first_pass = run_first_pass(store, bool(spec.model.fit_intercept))
    if not (weight := sum(block.total for block in first_pass.weights)):
        raise DataError("Every weight is zero: sample_weight leaves no row to fit.")
    rows = PartitionedRows(
        store, first_pass, label_counts=label_counts, names=names, n_jobs=spec.run.n_jobs
    )
    return rows, weight


def _raw_rows(names: list[str], block: Sequence[Any], first: int) -> RawRows:
    """Check and convert one partition, whose rows are numbered from `first` in any error."""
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
    labels = (np.asarray(beside["groups"]),) if "groups" in beside else ()
    return RawRows(X, y.reshape(-1), weights, labels)

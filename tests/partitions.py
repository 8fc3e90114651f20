"""Rows and tables in blocks, and what it is for two models to be the same."""

from itertools import pairwise, starmap

import numpy as np
from distributed import LocalCluster
from numpy.testing import assert_allclose

from gradfit.rows import RawRows
from gradfit.rows.first_pass import run_first_pass
from gradfit.rows.partitioned import PartitionedRows
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.cluster import DaskStore
from gradfit.runtime.blocks.local import LocalStore, Run


def local_cluster(workers=2):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def in_blocks(
    X, y, weights, client=None, shares=(0, 0, 0.01, 0.3, 0.3, 0.65, 1), memory=4e9, labels=()
):
    """The blocks are uneven, and some are empty."""
    edges = (np.array(shares) * len(y)).astype(int)
    blocks = [
        RawRows(X[s], y[s], None if weights is None else weights[s], tuple(c[s] for c in labels))
        for s in starmap(slice, pairwise(edges))
    ]
    if client:
        futures = client.scatter([list(block) for block in blocks], hash=False)
        store = DaskStore(client, futures, Budget(memory)).through(RawRows._make)
    else:
        store = LocalStore(
            [Run.of(lambda each=each: each) for each in blocks], Budget(memory), None
        )
    counts = tuple(int(codes.max()) + 1 for codes in labels)
    return PartitionedRows(store, run_first_pass(store, True), label_counts=counts)


def assert_same_model(model, expected, loss=1e-9, errors=1e-6):
    assert model.terms == expected.terms
    assert model.converged_
    assert_allclose(model.objective_, expected.objective_, rtol=loss)
    for name in "rows", "rows_held_out", "rows_dropped", "missing", "weights":
        assert getattr(model.data, name) == getattr(expected.data, name)
    assert list(model.data.left_out) == list(expected.data.left_out)
    if errors:
        found, wanted = model.tidy(), expected.tidy()
        assert_allclose(found["std_error"], wanted["std_error"], rtol=errors)
        slack = errors * wanted["std_error"].fillna(wanted["estimate"].abs()).fillna(0) + 1e-12
        assert not (abs(found["estimate"] - wanted["estimate"]) > 10 * slack).any()
        assert_allclose(model.r2_, expected.r2_, rtol=1e-7)
        numbers = [each.scores.select_dtypes("number") for each in (model, expected)]
        assert_allclose(*numbers, rtol=errors)

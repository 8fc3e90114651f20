"""Sparse matrices give the dense answers, under every solver and through every door."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gradfit
from benchmarks.inputs import many_levels, scattered
from gradfit import DataError, LinearRegression, QuantileRegression
from gradfit.rows import matrices


def problem(n, p):
    """Mostly zeros, beside a column like a timestamp."""
    X, y = scattered(n, p, n * max(p // 30, 2))
    X = X.toarray()
    start = 1.7e9 if n > p else 1e4  # A perfect fit would need more digits than an intercept has.
    X[:, 0] = start + np.random.default_rng(0).normal(size=n)
    return X, y + X[:, 0] - start + X[:, 1:4].sum(axis=1)


@pytest.mark.parametrize("shape", [(500, 8), (3500, 130), (90, 200)], ids=str)
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LinearRegression(alpha=0.02),
        LinearRegression(alpha="cv", alphas=5, l1_ratio=0.5),
        LinearRegression(alpha=0.02, loss="huber", threshold=1.0, tol=1e-12),
        QuantileRegression(0.3141),
        QuantileRegression(0.3141, alpha=0.01),
        QuantileRegression(0.3141, alpha=0.01, l1_ratio=0.5),
        LinearRegression(solver="sgd", learning_rate=1e-3, max_iter=3, tol=0, alpha=0.01),
    ],
    ids=repr,
)
def test_storage_does_not_matter(model, shape):
    X, y = problem(*shape)
    expected = model.fit(X, y).coef_.copy()
    for kind in sparse.csr_array, sparse.csc_matrix:
        assert_allclose(model.fit(kind(X), y).coef_, expected, atol=1e-8)
        assert_allclose(model.predict(kind(X)), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "batch", "sgd", "minibatch"])
@pytest.mark.parametrize(
    "options", [{}, {"loss": "huber", "threshold": 1.0}, {"loss": "absolute"}], ids=str
)
def test_descents(solver, options):
    X, y = problem(3000, 110)
    model = LinearRegression(solver=solver, **options).fit(sparse.csr_array(X), y)
    assert model.loss_ == pytest.approx(LinearRegression(**options).fit(X, y).loss_, rel=2e-3)


@pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
def test_redundant_levels(kind):
    table = many_levels(4001, 120)
    X = pd.get_dummies(table.drop(columns="y"), dtype=float).to_numpy()
    dense, found = (kind().fit(each, table["y"]) for each in (X, sparse.csc_array(X)))
    assert_array_equal(found.redundant_, dense.redundant_)
    assert len(found.redundant_) >= 1
    assert found.loss_ == pytest.approx(dense.loss_, rel=1e-10)


@pytest.mark.parametrize("p", [5, 150])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array])
def test_unsorted_and_duplicate_indices(kind, p):
    X, y = problem(400, p)
    clean = kind(X[:, 1:])
    halves = [
        np.concatenate(
            [
                np.tile(values[start:stop][::-1], 2)
                for start, stop in zip(clean.indptr, clean.indptr[1:], strict=False)
            ]
        )
        for values in (clean.data / 2, clean.indices)
    ]
    messy = kind((*halves, 2 * clean.indptr), shape=clean.shape)
    before = [values.copy() for values in (messy.data, messy.indices, messy.indptr)]
    assert_allclose(
        *(LinearRegression(alpha=0.01).fit(each, y).coef_ for each in (messy, X[:, 1:])), atol=1e-10
    )
    for values, copy in zip((messy.data, messy.indices, messy.indptr), before, strict=True):
        assert_array_equal(values, copy)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("model", [LinearRegression(), QuantileRegression(alpha=0.1)], ids=repr)
@pytest.mark.parametrize("p", [5, 150])
def test_a_bad_entry_is_named(kind, model, p):
    X, y = problem(400, p)
    model.fit(X, y)
    X[300, 1], X[17, 3] = np.inf, np.nan
    for use in lambda: model.predict(kind(X)), lambda: model.fit(kind(X), y):
        with pytest.raises(DataError, match="NaN in row 17, column 3"):
            use()


def test_a_large_lasso_takes_little_memory():
    X, y = scattered(20_000, 30_000, 1_000_000)
    model = LinearRegression(alpha=0.06).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    assert peak < 2 * (X.data.nbytes + X.indices.nbytes)
    with pytest.raises(DataError, match="Use a penalty"):
        LinearRegression().fit(X, y)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"se": "hc3"},
        {"se": "hac"},
        {"se": "hac", "lags": 3, "weights": np.arange(6000) % 4},
        {"cluster": np.arange(6000) % 50},
        {"quantile": 0.4142},
        {"quantile": 0.4142, "se": "kernel", "cluster": np.arange(6000) % 50},
        {"quantile": 0.4142, "cluster": np.arange(6000) % 50},
        {"loss": "huber", "threshold": 1.0, "tol": 1e-14},
        {"se": "bootstrap", "draws": 10},
    ],
    ids=lambda options: " ".join(options),
)
def test_a_table_with_many_levels_is_sparse_and_gives_the_same_model(options, monkeypatch):
    table = many_levels(6000, 140).assign(flag=np.arange(6000) % 3 == 0)
    formula = "y ~ level + poly(a, 2) * flag + b"
    monkeypatch.setattr("gradfit.inference.covariance.least_squares.WINDOW_PLACES", 20_000)
    found = gradfit.fit(table, formula, **options)
    interval = found.predict_interval(table[:50], kind="confidence")
    monkeypatch.setattr(matrices, "NARROW", 10**6)
    monkeypatch.setattr("gradfit.inference.covariance.fitted_rows.SAMPLE", 6000)
    expected = gradfit.fit(table, formula, **options)
    pd.testing.assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-5, atol=1e-6)
    assert_allclose(interval, expected.predict_interval(table[:50], kind="confidence"), atol=1e-5)


def test_a_sparse_design_with_interactions_and_unseen_levels(monkeypatch, tmp_path):
    table = many_levels(3000, 60).assign(side=np.array(list("lmr"))[np.arange(3000) % 3])
    model = gradfit.fit(table, "y ~ level * side + level:a", alpha=0.01)
    new = table[:9].assign(side=["q", *table["side"][1:9]])
    found = model.predict(new, unseen="empty")
    model.report(tmp_path / "report.html")
    monkeypatch.setattr(matrices, "NARROW", 10**6)
    assert_allclose(found, model.predict(new, unseen="empty"))
    assert found.isna().sum() == 1

"""A large table loses the same rows, however its missing values are found."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError
from gradfit.rows.tiled import TiledRows

N = 50_000


@pytest.fixture
def problem():
    random = np.random.default_rng(0)
    X = random.normal(size=(N, 5))
    return X, X.sum(axis=1) + random.normal(size=N)


@pytest.mark.parametrize("as_table", [np.asarray, np.asfortranarray, pd.DataFrame])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.01},
        {"alpha": "cv"},
        {"holdout": 0},
        {"quantile": 0.5},
        {"quantile": 0.5, "alpha": 0.01},
        {"loss": "huber"},
    ],
    ids=str,
)
def test_values_that_a_glance_misses(as_table, options, problem):
    X, y = problem
    kept = np.delete(np.arange(N), [1, 2, N - 2])
    expected = gradfit.fit(X[kept], y[kept], **options)
    X[1, 0] = X[N - 2, 3] = y[2] = np.nan
    model = gradfit.fit(as_table(X), y, missing="drop", **options)
    assert (model.data.rows_dropped, list(model.data.missing.values())) == (3, [1, 1, 1])
    assert_allclose(model.coef_, expected.coef_)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.5}, {"alpha": 0.01}], ids=str)
def test_values_that_a_glance_misses_are_filled(options, problem):
    X, y = problem
    X[[1, N - 2], 3] = np.nan
    absent = np.isnan(X[:, 3])
    by_hand = np.column_stack([np.nan_to_num(X, nan=np.nanmean(X[:, 3])), absent])
    model = gradfit.fit(X, y, **options)
    assert (model.data.rows, model.data.filled) == (N, {"x3": 2})
    assert_allclose(model.loss_, gradfit.fit(by_hand, y, **options).loss_, rtol=1e-9)


def test_a_row_without_a_cluster_does_not_hide_a_missing_value(problem):
    X, y = problem
    cluster = np.arange(N) % 50.0
    X[1, 0] = cluster[1] = np.nan
    model = gradfit.fit(X, y, cluster=cluster, missing="drop")
    assert model.data.missing == {"x0": 1, "(cluster)": 1}


def test_an_infinity_is_not_taken_for_a_missing_value(problem):
    X, y = problem
    X[1, 2], X[2, 2] = np.inf, -np.inf
    with pytest.raises(DataError, match="'x2' is infinite in row 1"):
        gradfit.fit(X, y)


@pytest.mark.parametrize("options", [{"se": None}, {"alpha": 0.01, "se": None}], ids=str)
def test_least_squares_reads_a_complete_table_once(options, problem, monkeypatch):
    widths, gram = [], TiledRows.gram
    monkeypatch.setattr("gradfit.design.completeness.column_sums", None)
    monkeypatch.setattr(
        TiledRows, "gram", lambda rows, *given: widths.append(rows.width) or gram(rows, *given)
    )
    gradfit.fit(*problem, **options)
    assert widths.count(6) == 1

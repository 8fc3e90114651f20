"""Categories that are held as codes give the answers of their columns of 0 and 1."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from gradfit import DataError, OptionError
from gradfit.design.terms import layout, term
from gradfit.rows import rows_for
from gradfit.rows.coded_matrix import CodedMatrix, Entry


def synthetic(n, levels):
    random = np.random.default_rng(levels)
    shop, side = random.permutation(n) % levels, random.integers(0, 3, n)
    a, b = random.normal(size=(2, n))
    y = a + b * side + random.normal(size=levels)[shop] + random.standard_t(4, n)
    shops, sides = [f"s{k:05}" for k in shop], np.array(list("lmr"))[side]
    table = pd.DataFrame({"y": y, "a": a + 50, "b": b, "shop": shops, "side": sides})
    return table.astype({"shop": "category", "side": "category"})


def written_out(table, terms):
    """Return the table with formulaic's columns in the place of the terms."""
    X = model_matrix(terms, table).drop(columns="Intercept").to_numpy(float)
    return pd.DataFrame(X).add_prefix("x").assign(y=table["y"])


def same_predictions(table, terms, atol=1e-7, **options):
    plain = written_out(table, terms)
    found = gradfit.fit(table, f"y ~ {terms}", **options)
    expected = gradfit.fit(plain, "y", **options)
    assert found.loss_ == pytest.approx(expected.loss_, rel=1e-9)
    assert_allclose(found.predict(table), expected.predict(plain), atol=atol)
    return found, expected, plain


@pytest.mark.parametrize(
    "terms",
    ["a + shop + side", "shop * b", "shop * side", "shop + shop:side", "shop * poly(a, 2) + side"],
)
@pytest.mark.parametrize("options", [{}, {"quantile": 0.4142}], ids=str)
def test_terms_and_their_errors(terms, options):
    table = synthetic(3001, 23)
    found, expected, plain = same_predictions(table, terms, **options)
    assert_allclose(
        found.predict_interval(table[:40], kind="confidence"),
        expected.predict_interval(plain[:40], kind="confidence"),
        atol=1e-6,
    )


@pytest.mark.parametrize("levels", [23, 140])
@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(3001) % 4},
        {"loss": "huber", "threshold": 1.0, "tol": 1e-14},
        {"solver": "batch", "learning_rate": 0.05, "max_iter": 5, "tol": 0},
        {"solver": "minibatch", "learning_rate": 0.01, "max_iter": 2, "tol": 0},
        {"solver": "sgd", "learning_rate": 1e-4, "max_iter": 2, "tol": 0, "standardize": False},
    ],
    ids=lambda options: " ".join(options),
)
def test_solvers(options, levels):
    same_predictions(synthetic(3001, levels), "b + shop + side", 1e-5, se=None, **options)


@pytest.mark.parametrize("held", [1e9, 0], ids=["free", "limited"])
def test_many_rows_of_a_wide_design_are_fitted_on_bands(held, monkeypatch):
    table, formula = synthetic(20_011, 105), "y ~ a + shop + side"
    fits = []
    for work in 0, np.inf:
        monkeypatch.setattr("gradfit.rows.coded.SPARSE_WORK", work)
        monkeypatch.setattr("gradfit.rows.coded.HELD_VALUES", held)
        fits.append(gradfit.fit(table, formula, quantile=0.4142))
    sparse, banded = fits
    assert banded.converged_
    assert banded.loss_ == pytest.approx(sparse.loss_, rel=1e-10)
    assert_allclose(banded.tidy()["std_error"], sparse.tidy()["std_error"], rtol=0.02)


def test_a_gpu_takes_categories(cupy):
    table = synthetic(300, 12)
    found, expected = (gradfit.fit(table, "y ~ a + shop * b", device=d) for d in ("cuda", "cpu"))
    assert_allclose(found.coef_, expected.coef_, atol=1e-9)


def test_memory_does_not_follow_the_levels():
    peaks = []
    for table in synthetic(200_000, 11), synthetic(200_000, 11), synthetic(200_000, 95):
        tracemalloc.start()
        gradfit.fit(table, "y ~ a + shop")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_lasso_takes_more_levels_than_a_matrix_could(tmp_path):
    table, alpha = synthetic(24_000, 12_000), 3e-4
    model = gradfit.fit(table, "y ~ shop", alpha=alpha, standardize=False)
    residuals = table["y"] - model.predict(table)
    scores = residuals.groupby(table["shop"]).sum().to_numpy() / len(table)
    coef = np.ravel(model.coef_)
    assert 0 < np.count_nonzero(coef) < len(coef) == 12_000
    assert_allclose(scores[coef != 0], alpha * np.sign(coef[coef != 0]), rtol=1e-4)
    assert abs(scores).max() <= alpha * (1 + 1e-4)
    model.save(tmp_path / "model.json")
    assert_array_equal(gradfit.load(tmp_path / "model.json").predict(table), model.predict(table))
    model.report(tmp_path / "report.html")
    with pytest.raises(OptionError, match="takes 10,000 terms"):
        gradfit.plots.plot_path(model, table)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"solver": "sgd"}, "50 columns\\."),
        ({"alpha": 0.1, "penalty_weights": {"shop": 0}}, "50 columns beside"),
        ({"alpha": 0.1, "memory": "10kB"}, "50 columns for rows in blocks"),
    ],
)
def test_too_many_levels_are_refused_with_advice(options, limit, monkeypatch):
    monkeypatch.setattr(layout, "MAX_WIDTH", 50)
    table = synthetic(2000, 60)
    assert gradfit.fit(table, "y ~ a + shop", alpha=0.1).converged_
    with pytest.raises(DataError, match=f"limit is {limit}.*'y ~ x \\| shop'"):
        gradfit.fit(table, "y ~ a + shop", **options)


def test_a_penalty_has_a_limit_too(monkeypatch):
    monkeypatch.setattr(layout, "MAX_LEVELS", 100)
    with pytest.raises(DataError, match=r"100 columns with a penalty.*\| shop\^side'"):
        gradfit.fit(synthetic(2000, 60), "y ~ shop:side", alpha=0.1)
    monkeypatch.setattr(term, "MAX_LEVELS", 50)
    with pytest.raises(DataError, match=r"over 50 levels.*'y ~ x \| shop'"):
        gradfit.fit(synthetic(2000, 60), "y ~ shop", alpha=0.1)


@pytest.fixture
def matrix():
    """A coded matrix, and the same one written by hand."""
    x, codes = np.array([2.0, 3, 5, 7]), np.array([1, -1, 0, 2], np.int32)
    entries = [Entry(0, 3, codes, None), Entry(3, 1, None, x), Entry(4, 3, codes, x)]
    dense = [
        [0, 1, 0, 2, 0, 2, 0],
        [0, 0, 0, 3, 0, 0, 0],
        [1, 0, 0, 5, 5, 0, 0],
        [0, 0, 1, 7, 0, 0, 7],
    ]
    return CodedMatrix(entries, 4, 7), np.array(dense, float)


def test_the_forms_of_a_coded_matrix(matrix):
    X, dense = matrix
    coef = np.random.default_rng(0).normal(size=(7, 2))
    assert_allclose(X @ coef, dense @ coef)
    assert_allclose(X @ coef[:, 0], dense @ coef[:, 0])
    assert_array_equal(X.tocsr().toarray(), dense)
    assert_array_equal(pickle.loads(pickle.dumps(X))[1::2].toarray(), dense[1::2])
    for columns in [0, 2, 5], [3], [6, 4, 3, 1]:
        assert_array_equal(X.select(np.array(columns)).toarray(), dense[:, columns])


def test_rows_give_their_plain_columns_without_a_copy(matrix):
    X, dense = matrix
    columns, y, weights = rows_for(X, np.arange(4.0), intercept=True).arrays()
    assert_array_equal(np.transpose(columns), dense)
    assert np.shares_memory(columns[3], X.plain[3])
    assert (y.tolist(), weights) == ([0, 1, 2, 3], None)


@pytest.mark.parametrize("levels", [3, 30])
@pytest.mark.parametrize("row", [0, 1])
def test_an_infinite_factor_of_a_category_is_named(levels, row):
    table = synthetic(200, levels).sort_values("shop", ignore_index=True)
    table.loc[199 * row, "b"] = np.inf
    with pytest.raises(DataError, match=f"'b' is infinite in row {199 * row}"):
        gradfit.fit(table, "y ~ shop:b")

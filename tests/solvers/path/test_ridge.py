"""Each way to a ridge fit, against its normal equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold, TimeSeriesSplit

import gradfit
from benchmarks.inputs import documents, few_signals
from gradfit import DataError, LinearRegression
from gradfit.solvers.linalg import tiled
from gradfit.solvers.linalg.shifted import Shifted
from gradfit.solvers.path import gram, ridge


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(ridge, "ROUGH_SIZE", 100)
    monkeypatch.setattr(gram, "PATH_COLUMNS", 200)
    monkeypatch.setattr(tiled, "TILE", 64)


def awkward(n, p):
    """With weights, a free column, and columns that are constant, repeated and all in one fold."""
    X, y = few_signals(n, p)
    X[:, 1], X[:, 2], X[:, 3] = 7, X[:, 4], np.arange(n) < 5
    factors = np.append(0, 1 + np.arange(p - 1) % 2)
    return X + 2, y, np.arange(n) % 7 / 3, factors


def solved(X, y, weights, factors, alpha, standardize=True):
    """The intercept and the slopes, by least squares with the penalty as extra rows."""
    shares = weights / weights.sum()
    centred = X - shares @ X
    spreads = np.sqrt(shares @ centred**2)
    used = spreads > 1e-13 * np.abs(X).max(axis=0)
    extra = np.diag(np.sqrt(alpha * factors[used]) / (1 if standardize else spreads[used]))
    design = np.vstack([np.sqrt(shares)[:, None] * centred[:, used] / spreads[used], extra])
    target = np.append(np.sqrt(shares) * (y - shares @ y), np.zeros(used.sum()))
    coef = np.zeros(X.shape[1])
    coef[used] = np.linalg.lstsq(design, target)[0] / spreads[used]
    return shares @ (y - X @ coef), coef


@pytest.mark.parametrize("shape", [(260, 420), (600, 310)], ids=str)
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, np.float32])
@pytest.mark.parametrize(("alpha", "standardize"), [(0.3, True), (1e-6, True), (0.01, False)])
def test_a_single_fit(shape, storage, alpha, standardize):
    X, y, weights, factors = awkward(*shape)
    model = LinearRegression(
        alpha=alpha, l1_ratio=0, penalty_weights=factors, standardize=standardize
    ).fit(X := storage(X), y, weights)
    intercept, coef = solved(X.astype(float), y, weights, factors, alpha, standardize)
    assert model.converged_
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert model.intercept_ == pytest.approx(intercept, abs=1e-7)


@pytest.mark.parametrize("shape", [(150, 300), (400, 150)], ids=str)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("hard", ["units", "tiny", "huge", "collinear"])
def test_what_single_precision_cannot_hold(shape, standardize, hard):
    X, y = few_signals(*shape)
    random, alpha, unit = np.random.default_rng(0), 0.1, {"tiny": 1e-60, "huge": 1e60}.get(hard, 1)
    if hard == "units":
        X *= 10.0 ** np.linspace(-3, 6, shape[1])
    if hard == "collinear":
        X, alpha = X[:, :5] @ random.normal(size=(5, shape[1])) + 1e-3 * X, 1e-6
    intercept, coef = solved(X, y, np.ones(len(y)), np.ones(shape[1]), alpha, standardize)
    model = LinearRegression(
        alpha=alpha * (1 if standardize else unit**2), l1_ratio=0, standardize=standardize
    )
    assert_allclose(
        model.fit(X * unit, y / unit).predict(X * unit) * unit, intercept + X @ coef, 0, 1e-5
    )


@pytest.mark.parametrize("shape", [(330, 400), (500, 260)], ids=str)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("cv", "block"), [(KFold(4), 10**7), (TimeSeriesSplit(2), 50_000)], ids=["held", "in blocks"]
)
def test_the_curve_is_that_of_a_fit_to_each_fold(shape, standardize, cv, block, monkeypatch):
    for module in tiled, ridge:
        monkeypatch.setattr(module, "BLOCK_VALUES", block)
    X, y, weights, factors = awkward(*shape)
    X[:60] *= 3
    options = {"l1_ratio": 0, "penalty_weights": factors, "standardize": standardize}
    model = LinearRegression(alpha="cv", alphas=np.geomspace(50, 0.01, 9), cv=cv, **options)
    path = model.fit(X, y, weights).path_
    for k in 0, 8:
        total = weight = 0
        for train, test in cv.split(X):
            training = X[train], y[train], weights[train], factors, path.alphas[k], standardize
            intercept, coef = solved(*training)
            total += weights[test] @ (y[test] - intercept - X[test] @ coef) ** 2
            weight += weights[test].sum()
        assert path.validation_losses[k] == pytest.approx(total / weight, rel=2e-6)
    assert path.gaps.max() <= 1e-9
    assert_allclose(
        model.coef_, solved(X, y, weights, factors, model.alpha_, standardize)[1], 0, 1e-8
    )


def test_free_columns_that_repeat_leave_the_later_one_at_zero():
    X, y, weights, factors = awkward(600, 310)
    factors[[2, 4]] = 0
    model = LinearRegression(alpha=0.1, l1_ratio=0, penalty_weights=factors).fit(X, y, weights)
    assert model.converged_
    assert model.coef_[4] == 0


@pytest.mark.parametrize("intercept", [True, False])
def test_a_sparse_path(intercept):
    X, y, weights, factors = awkward(200, 400)
    X *= np.random.default_rng(0).random(X.shape) < 0.04
    options = {"l1_ratio": 0, "penalty_weights": factors, "fit_intercept": intercept, "alphas": 9}
    found, expected = (
        gradfit.path(stored, y, weights, **options) for stored in (sparse.csr_array(X), X)
    )
    assert_allclose(found.coefs, expected.coefs, atol=1e-8)


@pytest.mark.parametrize("shape", [(150, 900), (500, 300)], ids=str)
@pytest.mark.parametrize("alpha", [0.1, "cv"])
def test_threads_change_nothing_and_bad_values_are_named(shape, alpha):
    X, y = few_signals(*shape)
    one, two = (LinearRegression(alpha=alpha, l1_ratio=0, n_jobs=k).fit(X, y) for k in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    assert not one.fit(X, np.full(len(y), 3.0)).coef_.any()
    X[7, 2] = np.inf
    with pytest.raises(DataError, match="in row 7, column 2"):
        one.fit(X, y)


@pytest.mark.parametrize("rank", [1, 20, 300])
@pytest.mark.parametrize("count", [2, 10])
def test_shifted_equations(rank, count):
    random, shifts = np.random.default_rng(0), np.geomspace(10, 0.01, count).tolist()
    root, right = random.normal(size=(300, rank)), random.normal(size=300)
    matrix = root @ root.T
    system = Shifted(matrix.__matmul__, right, lambda: matrix)
    found = system.solutions(shifts, lambda square, _: square < 1e-22)
    expected = [np.linalg.solve(matrix + shift * np.eye(300), right) for shift in shifts]
    assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("shape", [(300, 900), (1500, 500)], ids=str)
def test_sparse_columns_of_uneven_size_have_the_closed_form(shape):
    X, y = documents(*shape, words=8)
    X = X * np.where(np.arange(shape[1]) % 50, 1.0, 30.0)
    model = LinearRegression(alpha=0.02, l1_ratio=0, standardize=False).fit(X.tocsr(), y)
    centred = X.toarray() - X.mean(axis=0)
    matrix = centred.T @ centred + 0.02 * len(y) * np.eye(shape[1])
    assert_allclose(model.coef_, np.linalg.solve(matrix, y @ centred), atol=1e-9)

"""Penalised fits on many sparse columns, against the optimality conditions and dense fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import TimeSeriesSplit

import gradfit
from benchmarks.inputs import documents, many_levels
from gradfit import LinearRegression
from gradfit.solvers import penalised_problem as problem
from gradfit.solvers.descent import proximal_newton
from gradfit.solvers.linalg import coordinates
from gradfit.solvers.path import gram


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.3}, {"positive": True}], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_scikit_learns_elastic_net(options, intercept, kind):
    X, y = documents(700, 1500, 30)
    weights = np.arange(700) % 3
    options = {"alpha": 1e-4, "l1_ratio": 1, "fit_intercept": intercept} | options
    theirs = ElasticNet(tol=1e-13, max_iter=100_000, **options).fit(X.toarray(), y, weights)
    ours = LinearRegression(standardize=False, **options).fit(kind(X), y, weights)
    assert ours.converged_
    assert np.count_nonzero(ours.coef_) > 50
    # Words that one document alone has may share a slope in any way.
    assert_allclose(weights * ours.predict(X), weights * theirs.predict(X), atol=1e-7)
    assert abs(ours.coef_).sum() == pytest.approx(abs(theirs.coef_).sum(), rel=1e-7)


@pytest.mark.parametrize("stretch", [10**8, 1])
@pytest.mark.parametrize("sweeps", [300, 1])
def test_odd_columns_meet_the_optimality_conditions(stretch, sweeps, monkeypatch):
    monkeypatch.setattr(coordinates, "STRETCH", stretch)
    monkeypatch.setattr(proximal_newton, "MAX_SWEEPS", sweeps)
    X, y = documents(600, 800, 20)
    X, random = X.toarray(), np.random.default_rng(0)
    X[:, 0], X[:, 1], X[:, 2] = 5, 0, X[:, X.sum(axis=0).argmax()]
    X[:, 3] = 1e3 + random.normal(size=600)
    X[:, 4] = X[:, 3] + 1e-2 * random.normal(size=600)
    units, factors = 10.0 ** random.integers(-20, 20, 800), 1.0 * (np.arange(800) != 3)
    model = LinearRegression(alpha=2e27, penalty_weights=factors)
    residuals = y - model.fit(sparse.csr_array(X * units), 1e30 * y).predict(X * units) / 1e30
    pulls, used = (X - X.mean(axis=0)).T @ residuals / 600, model.coef_ != 0
    limits = 2e-3 * factors * X.std(axis=0)
    assert model.converged_
    assert used[3]
    assert not used[:2].any()
    assert_allclose(pulls[used], (limits * np.sign(model.coef_))[used], atol=1e-10)
    assert (abs(pulls) <= limits + 1e-10).all()


@pytest.mark.parametrize("options", [{}, {"loss": "huber", "threshold": 0.02}], ids=str)
@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_a_set_too_large_for_a_gram_matrix(options, solver, monkeypatch):
    X, y = documents(500, 900, 20)
    options = {"alpha": 2e-3 * options.get("threshold", 1), "tol": 1e-9} | options
    expected = LinearRegression(**options).fit(X.toarray(), y)
    monkeypatch.setattr(problem, "SPARSE_GRAM_COLUMNS", 5)
    if solver == "sgd":  # Its gap, a duality gap, is about the square root of its real excess.
        options["tol"] = 1e-5
    found = LinearRegression(solver=solver, **options).fit(X.astype(np.float64), y)
    assert found.objective_ == pytest.approx(expected.objective_, rel=2e-9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0},
        {"l1_ratio": 0.5, "positive": True, "fit_intercept": False},
        {"cv": TimeSeriesSplit(2), "standardize": False},
        {"alpha_min_ratio": 1e-7},
    ],
    ids=lambda options: " ".join(options),
)
@pytest.mark.parametrize("stalls", [False, True])
def test_a_category_is_cross_validated_as_if_dense(options, stalls, monkeypatch):
    if stalls:
        monkeypatch.setattr(gram, "MAX_SWEEPS", 1)
        monkeypatch.setattr(gram, "MAX_DENSE_PRODUCTS", 0)
    table = many_levels(9000, 320)
    X, y = pd.get_dummies(table.drop(columns="y"), dtype=float).to_numpy(), table["y"]
    weights = np.random.default_rng(0).random(9000) * (np.arange(9000) % 9 > 0)
    found, expected = (
        LinearRegression(alpha="cv", alphas=12, **options).fit(own, y, weights)
        for own in (sparse.csr_array(X), X)
    )
    assert found.path_.gaps.max() <= 1e-9
    assert found.alpha_ == pytest.approx(expected.alpha_)
    assert_allclose(found.path_.validation_losses, expected.path_.validation_losses, rtol=1e-5)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-6)


def test_threads_change_nothing():
    X, y = documents(12_000, 3000, 100)
    one, two = (gradfit.path(X, y, alphas=3, alpha_min_ratio=0.05, n_jobs=k) for k in (1, 2))
    assert_array_equal(one.coefs, two.coefs)

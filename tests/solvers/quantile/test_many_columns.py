"""The short cuts for hundreds of dense columns, against answers that take none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import KFold

import gradfit
from benchmarks.inputs import synthetic
from gradfit import LinearRegression, QuantileRegression
from gradfit.runtime import products
from gradfit.solvers.descent import svrg
from gradfit.solvers.path import gram
from gradfit.solvers.quantile import finish, interior_point, normal_equations
from tests.oracles import linear_program_loss, pinball_loss, with_ones
from tests.problems import random_problem


@pytest.fixture
def few_are_many(monkeypatch):
    monkeypatch.setattr(finish, "SIMPLEX_COLUMNS", 16)
    monkeypatch.setattr(interior_point, "RENEWED_COLUMNS", 17)
    monkeypatch.setattr(interior_point, "SMALL_STEP", 0)
    monkeypatch.setattr(products, "WORTH_SPLITTING", 0)
    monkeypatch.setattr(products, "PANEL", 7)


def test_a_renewed_matrix_stays_close_in_every_direction(monkeypatch):
    random, summed, gram_of = np.random.default_rng(0), [], normal_equations.gram_of
    monkeypatch.setattr(
        normal_equations, "gram_of", lambda X, c, n: summed.append(sum(c > 0)) or gram_of(X, c, n)
    )
    X, curvatures = random.standard_t(2, (500, 30)), np.ones(500)
    renewed = normal_equations.RenewedGram(X, 1)
    for _ in range(20):
        jumps = np.where(random.random(500) < 0.03, random.lognormal(0, 2, 500), 1)
        curvatures = curvatures * 0.3 * jumps * random.lognormal(0, 0.05, 500)
        ratios = linalg.eigvalsh(renewed.at(curvatures), (X.T * curvatures) @ X)
        assert 1 / 1.6 < ratios.min() <= ratios.max() < 1.6
    assert sum(summed) < 20 * 500 / 4


@pytest.mark.usefixtures("few_are_many")
@pytest.mark.parametrize("seed", range(30))
def test_quantiles_match_a_linear_program(seed):
    X, y, weights, level, intercept = random_problem(seed, sizes=(300, 4200), groups=(7, 12))
    model = gradfit.fit(X, y, quantile=level, weights=weights, fit_intercept=intercept, se=None)
    found = pinball_loss(y - model.predict(X), level, weights)
    best = linear_program_loss(X, y, level, weights, intercept)
    assert model.converged_
    assert found <= best + 1e-8 * max(best, 1e-3 * pinball_loss(y, level, weights))


def test_ties_that_outrun_the_renewed_steps_need_no_barrier():
    X, y, _, level, intercept = random_problem(172, sizes=(1500, 3000, 6000), groups=(40, 80))
    model = QuantileRegression(level, fit_intercept=intercept).fit(X, y)
    assert model.converged_
    assert model.n_iter_ < 10


def test_an_optimum_that_is_not_unique_ignores_the_order_of_rows():
    random = np.random.default_rng(0)
    X, y = np.eye(150)[np.arange(3000) % 150, 1:], random.normal(size=3000)
    order, (low, high) = random.permutation(3000), np.sort(y.reshape(20, 150), axis=0)[9:11]
    medians = QuantileRegression().fit(X, y).predict(X[:150])
    assert ((low < medians) & (medians < high)).all()
    assert_allclose(
        QuantileRegression().fit(X[order], y[order]).predict(X[:150]), medians, atol=1e-5
    )


@pytest.mark.usefixtures("few_are_many")
@pytest.mark.parametrize("shape", [np.tril, np.triu, np.asarray, np.zeros_like])
def test_products_with_lines(shape):
    random = np.random.default_rng(1)
    X, lines = random.normal(size=(70_000, 30)), shape(random.normal(size=(25, 30)))
    assert_allclose(values := products.transform_rows(X, lines, 2), X @ lines.T, atol=1e-12)
    assert_array_equal(values, products.transform_rows(X, lines, 1))


@pytest.mark.parametrize("solver", ["auto", "batch", "minibatch"])
def test_huber_reaches_its_optimum_from_the_usual_curvature(solver):
    X, y = synthetic(2500, 200, 2)
    model = LinearRegression(loss="huber", solver=solver, tol=1e-10).fit(X, y)
    slopes = np.clip(y - model.predict(X), -model.threshold_, model.threshold_)
    assert model.converged_
    assert np.abs(slopes @ with_ones(X)).max() < 1e-4 * len(y) * model.threshold_


@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
def test_epochs_on_a_whitened_copy_are_the_same_epochs(solver, monkeypatch):
    (X, y), weights = synthetic(1500, 120, 3), 1.0 + np.arange(1500) % 3
    quick = LinearRegression(solver=solver, record_updates=5).fit(X + 9, y, weights)
    monkeypatch.setattr(svrg, "WHITENED_COLUMNS", 1000)
    plain = LinearRegression(solver=solver, record_updates=5).fit(X + 9, y, weights)
    assert_allclose(quick.coef_, plain.coef_, atol=1e-8)
    assert_allclose(quick.history_.updates, plain.history_.updates, atol=1e-8)


@pytest.mark.parametrize("constant", [False, True])
def test_a_lasso_that_needs_most_columns(constant):
    X, y = synthetic(1200, 400, 4)
    X[:, 7] = 1 if constant else X[:, 7]
    model = LinearRegression(alpha=0.05, standardize=False).fit(X, y)
    assert_allclose(model.coef_, Lasso(0.05, tol=1e-13, max_iter=10**5).fit(X, y).coef_, atol=1e-8)
    assert model.n_iter_ <= 6


def test_folds_take_whole_gram_matrices_where_a_path_would_not(monkeypatch):
    monkeypatch.setattr(gram, "PATH_COLUMNS", 130)
    (X, y), shared = synthetic(900, 150, 5), {"alphas": [1, 0.1, 0.01], "cv": KFold(3)}
    model = LinearRegression(alpha="cv", standardize=False, **shared).fit(X, y)
    peer = LassoCV(tol=1e-12, max_iter=10**5, **shared).fit(X, y)
    assert_allclose(model.path_.validation_losses, peer.mse_path_.mean(axis=1), rtol=1e-7)
    assert model.n_iter_ <= 4


@pytest.mark.parametrize(
    "arrange",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[::-1, ::-2],
        lambda frame: frame.astype(np.float32),
        lambda frame: frame.astype({"x3": "Float64", "x5": np.int64}),
        lambda frame: frame.assign(x4=frame["x4"] > 0, x9=np.where(frame["x9"] > 0, "a", "b")),
        lambda frame: frame.astype({"x5": np.int64}).set_axis(range(40, 0, -1), axis=1),
    ],
)
def test_a_wide_frame_reads_as_its_columns_do(arrange):
    X, y = synthetic(200, 40, 6)
    frame = arrange(pd.DataFrame(X * 10).add_prefix("x"))
    columns = {name: column.tolist() for name, column in frame.items()}
    model, expected = gradfit.fit(frame, y), gradfit.fit(columns, y)
    assert model.terms == expected.terms
    assert_allclose(model.predict(frame), expected.predict(columns), atol=1e-9)

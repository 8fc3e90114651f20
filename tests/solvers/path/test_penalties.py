import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.linear_model import ElasticNet, QuantileRegressor, Ridge, enet_path
from sklearn.utils.estimator_checks import parametrize_with_checks

import gradfit
from benchmarks.inputs import documents, few_signals
from gradfit import DataError, LinearRegression, OptionError, QuantileRegression
from gradfit.solvers import penalised_problem as problem
from gradfit.solvers.quantile import ladder, normal_equations, tableau
from tests.oracles import column_scales, pinball_loss, quantile_lasso
from tests.problems import random_problem
from tests.shared_data import D_X, D_Y

RAW = {"standardize": False}


def full_coef(model):
    assert model.converged_
    return np.append(model.intercept_, model.coef_)


def test_nine_points():
    assert LinearRegression(alpha=29 / 3, **RAW).fit(D_X, D_Y).coef_ == 0
    assert LinearRegression(alpha=29 / 3 - 1e-9, **RAW).fit(D_X, D_Y).coef_ > 0
    assert_allclose(full_coef(LinearRegression(alpha=3, **RAW).fit(D_X, D_Y)), (14 / 9, 1))
    assert gradfit.path(D_X, D_Y, **RAW).alphas[0] == pytest.approx(29 / 3)
    assert_array_equal(full_coef(QuantileRegression(positive=True).fit(D_X, -D_Y)), (-6, 0))


@pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
def test_a_row_with_no_weight_changes_nothing(kind):
    X, y, weights = np.vstack([D_X, 5]), np.append(D_Y, 1e6), [1] * 9 + [0]
    assert_allclose(
        full_coef(kind(alpha=0.3).fit(X, y, weights)), full_coef(kind(alpha=0.3).fit(D_X, D_Y))
    )


def test_more_columns_than_rows():
    X, options = [[1, 0, 1], [0, 1, 1]], {"fit_intercept": False, **RAW}
    assert_allclose(LinearRegression(**options).fit(X, [1, 1]).coef_, [1 / 3, 1 / 3, 2 / 3])
    assert_allclose(QuantileRegression(alpha=0.1, **options).fit(X, [1, 1]).coef_, [0, 0, 1])


def test_large_coefficients_and_little_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 10))
    y = X @ random.uniform(0, 100, 10) + 0.1 * random.normal(size=1000)
    ours = QuantileRegression(alpha=0.1, **RAW).fit(X, y)
    theirs = QuantileRegressor(alpha=0.1).fit(X, y)
    objective = pinball_loss(y - theirs.predict(X), 0.5) / 1000 + 0.1 * abs(theirs.coef_).sum()
    assert ours.objective_ == pytest.approx(objective, rel=1e-10)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("shape", [(300, 12), (60, 400), (11_000, 150)], ids=str)
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.4}, {"positive": True}], ids=str)
def test_scikit_learns_elastic_net(shape, options):
    X, y = few_signals(*shape)
    weights, options = np.arange(len(y)) % 3, {"alpha": 0.15, "l1_ratio": 1} | options
    theirs = ElasticNet(tol=1e-13, max_iter=100_000, **options).fit(X, y, weights)
    ours = LinearRegression(**options, **RAW).fit(X, y, weights)
    assert_allclose(full_coef(ours), np.append(theirs.intercept_, theirs.coef_), atol=1e-8)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_working_sets_too_large_for_a_gram_matrix(l1_ratio, monkeypatch):
    X, y = few_signals(150, 400)
    expected = LinearRegression(alpha=0.2, l1_ratio=l1_ratio, **RAW).fit(X, y).coef_
    monkeypatch.setattr(problem, "GRAM_COLUMNS", 5)
    found = LinearRegression(alpha=0.2, l1_ratio=l1_ratio, tol=1e-12, **RAW).fit(X, y).coef_
    assert_allclose(found, expected, atol=1e-5)
    assert_array_equal(found == 0, expected == 0)
    if not l1_ratio:
        assert_allclose(expected, Ridge(0.2 * 150).fit(X, y).coef_, atol=1e-10)


def test_standardising_weights_and_units():
    X, y = few_signals(200, 6)
    factors, units = np.array([0, 1, 2, 0.5, 1, 1]), 10.0 ** np.array([-9, 0, 5, 2, -3, 9])
    model = LinearRegression(alpha=0.4, penalty_weights=factors).fit(X * units + 7 * units, y)
    scores = (
        (X - X.mean(axis=0)).T @ (y - model.predict(X * units + 7 * units)) / 200 / X.std(axis=0)
    )
    used = model.coef_ != 0
    assert used[0]
    assert_allclose(scores[used], (0.4 * factors * np.sign(model.coef_))[used], atol=1e-10)
    assert (abs(scores[~used]) <= 0.4 * factors[~used]).all()


def test_positive_least_squares():
    X, y = few_signals(100, 15)
    model = LinearRegression(positive=True, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, optimize.nnls(X, y)[0], atol=1e-11)


@pytest.mark.parametrize("seed", range(45))
def test_the_quantile_lasso_is_the_linear_programs(seed, monkeypatch):
    X, y, weights, quantile, intercept = random_problem(seed, (3, 12, 60, 400, 3_500))
    random = np.random.default_rng(seed)
    if seed % 3 == 0 and len(y) < 100:
        X = np.column_stack([X, random.normal(size=(len(y), 200))])
    if seed % 2:
        monkeypatch.setattr(tableau, "MAX_ROWS", 0)
        monkeypatch.setattr(tableau, "MAX_WIDE_ROWS", 0)
    options = {"quantile": quantile, "fit_intercept": intercept, "positive": seed % 5 == 0}
    alpha = gradfit.path(X, y, weights, alphas=1, **options).alphas[0] * random.uniform(0.01, 0.6)
    model = QuantileRegression(alpha=alpha, **options).fit(X, y, weights)
    penalties = alpha * column_scales(X, weights, intercept)
    least = quantile_lasso(X, y, quantile, penalties, weights, intercept, options["positive"])
    total = len(y) if weights is None else weights.sum()
    found = pinball_loss(y - model.predict(X), quantile, weights) / total + penalties @ abs(
        model.coef_
    )
    assert found <= least * (1 + 2e-9) + 1e-14 * np.abs(y).mean()
    assert model.objective_ == pytest.approx(found, rel=1e-7, abs=1e-13 * np.abs(y).mean())


@pytest.mark.parametrize("p", [20, 160])
def test_collapsing_rows_changes_nothing(p, monkeypatch):
    X, y = few_signals(15_000, p)
    found = gradfit.path(X, y, quantile=0.8, alphas=4, alpha_min_ratio=0.05)
    monkeypatch.setattr(ladder, "DIRECT_ROWS", len(y))
    expected = gradfit.path(X, y, quantile=0.8, alphas=found.alphas)
    assert_allclose(found.coefs, expected.coefs, atol=1e-8)
    assert_array_equal(found.coefs == 0, expected.coefs == 0)
    assert not found.coefs[0].any()


def test_a_large_collapsed_set_leaves_exact_zeros():
    X, y = few_signals(20_000, 300)
    alpha = gradfit.path(X, y, quantile=0.5, alphas=1).alphas[0] / 100
    sizes = abs(full_coef(QuantileRegression(alpha=alpha).fit(X, y)))
    assert not sizes.all()
    assert sizes[sizes > 0].min() > 1e-9


@pytest.mark.parametrize("wide", [0, 1500])
def test_a_quantile_with_a_squared_penalty(wide, monkeypatch):
    monkeypatch.setattr(normal_equations, "WIDE", wide)
    X, y = few_signals(30, 60)
    model = QuantileRegression(0.7, alpha=0.3, l1_ratio=0.4, **RAW).fit(X, y)

    def dual(duals):
        over = np.maximum(abs(X.T @ duals / 30) - 0.12, 0)
        return over @ over / 0.36 - duals @ y / 30

    balance = {"type": "eq", "fun": np.sum}
    best = optimize.minimize(
        dual, np.zeros(30), bounds=[(-0.3, 0.7)] * 30, constraints=balance, tol=1e-14
    )
    assert model.objective_ == pytest.approx(-best.fun, rel=1e-7)
    assert 0 < np.count_nonzero(model.coef_) < 60


LOG_COSH = gradfit.Loss(lambda r: np.logaddexp(r, -r), np.tanh)
SLOPES = [
    ({"loss": "huber", "threshold": 1.5}, lambda r: np.clip(r, -1.5, 1.5)),
    ({"loss": LOG_COSH}, np.tanh),
    (
        {"quantile": 0.8, "smoothing": "uniform", "bandwidth": 0.5},
        lambda r: 0.3 + np.clip(r, -0.5, 0.5),
    ),
]


@pytest.mark.parametrize(("options", "slope"), SLOPES, ids=["huber", "user", "uniform"])
@pytest.mark.parametrize("shape", [(2000, 10), (80, 300)], ids=str)
def test_smooth_losses_meet_the_optimality_conditions(options, slope, shape):
    X, y = few_signals(*shape)
    kind = QuantileRegression if "quantile" in options else LinearRegression
    model = kind(alpha=0.06, l1_ratio=0.8, tol=1e-11, **options, **RAW).fit(X, y)
    slopes, used = slope(y - model.predict(X)), model.coef_ != 0
    scores = X.T @ slopes / len(y) - 0.012 * model.coef_
    assert abs(slopes.mean()) < 1e-9
    assert_allclose(scores[used], 0.048 * np.sign(model.coef_[used]), atol=1e-5)
    assert abs(scores[~used]).max() <= 0.048 + 1e-5


@pytest.mark.parametrize("solver", ["batch", "sgd", "minibatch"])
@pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_descents_reach_the_optimum_and_bound_their_gap(solver, kind, storage):
    X, y = few_signals(1500, 30)
    X = X * 10.0 ** np.linspace(-3, 3, 30)
    best, model = kind(alpha=0.1).fit(X, y), kind(alpha=0.1, solver=solver).fit(storage(X), y)
    assert model.converged_
    assert -1e-12 <= model.objective_ / best.objective_ - 1 <= model.gap_ + 1e-12
    assert np.count_nonzero(model.coef_) <= np.count_nonzero(best.coef_) + 1
    assert model.history_.loss[-1] == pytest.approx(model.objective_)


@pytest.mark.parametrize("solver", ["batch", "minibatch"])
def test_a_given_rate_is_the_textbook_proximal_update(solver):
    X, y = few_signals(40, 5)
    options = {"learning_rate": 0.05, "max_iter": 6, "tol": 0, "batch_size": 40, "alpha": 0.6}
    model = LinearRegression(solver=solver, l1_ratio=0.5, **options, **RAW).fit(X, y)
    intercept, coef = 0.0, np.zeros(5)
    for _ in range(6):
        residuals = y - intercept - X @ coef
        intercept, coef = intercept + 0.1 * residuals.mean(), coef + 0.1 * X.T @ residuals / 40
        coef = np.sign(coef) * np.maximum(abs(coef) - 0.03, 0) / 1.03
    assert_allclose([model.intercept_, *model.coef_], [intercept, *coef])


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"solver": "minibatch", "momentum": 0.5}])
def test_a_given_stochastic_rate_settles_near_the_optimum(options):
    X, y = few_signals(2000, 5)
    shared = {"alpha": 0.5, "positive": True}
    model = LinearRegression(
        learning_rate=0.003, schedule="cosine", max_iter=60, tol=0, **options, **shared
    )
    assert_allclose(model.fit(X, y).coef_, LinearRegression(**shared).fit(X, y).coef_, atol=0.04)
    assert model.coef_.min() >= 0


@pytest.mark.parametrize("shape", [(500, 20), (100, 1500)], ids=str)
@pytest.mark.parametrize("l1_ratio", [1, 0.7])
def test_a_path_is_scikit_learns(shape, l1_ratio):
    X, y = few_signals(*shape)
    found = gradfit.path(X, y, alphas=25, l1_ratio=l1_ratio, alpha_min_ratio=0.02, **RAW)
    alphas, coefs, _ = enet_path(
        X - X.mean(axis=0),
        y - y.mean(),
        l1_ratio=l1_ratio,
        alphas=found.alphas,
        tol=1e-13,
        max_iter=10**6,
    )
    assert_allclose(found.coefs, coefs.T, atol=1e-7)
    assert_allclose(found.intercepts, y.mean() - X.mean(axis=0) @ coefs, atol=1e-7)
    assert alphas[-1] == pytest.approx(0.02 * alphas[0])


@pytest.mark.parametrize(
    "options", [{}, {"quantile": 0.3}, {"loss": "huber"}, {"loss": "absolute"}], ids=str
)
def test_a_path_starts_at_the_least_alpha_that_zeroes_everything(options):
    X, y = few_signals(81, 200)
    found = gradfit.path(X, y, alphas=12, **options)
    assert not found.coefs[0].any()
    assert gradfit.path(X, y, alphas=[0.999 * found.alphas[0]], **options).coefs.any()
    kind = QuantileRegression if "quantile" in options else LinearRegression
    assert_allclose(
        kind(alpha=found.alphas[7], **options).fit(X, y).coef_, found.coefs[7], atol=1e-5
    )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_a_path_ends_weak_whatever_the_units_of_y(scale, l1_ratio):
    X, y = few_signals(500, 4)
    found = gradfit.path(X, scale * y, l1_ratio=l1_ratio)
    assert_allclose(found.coefs[-1], LinearRegression().fit(X, scale * y).coef_, atol=0.01 * scale)


@parametrize_with_checks(
    [LinearRegression(alpha=0.01), QuantileRegression(alpha=0.01, l1_ratio=0.9)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be 'cv' or a number from 0"),
        ({"alpha": 1, "l1_ratio": 1.5}, "l1_ratio must be from 0 to 1"),
        ({"alpha": "cv", "cv": 10}, "10 folds, and there are only 9 rows"),
        ({"alpha": "cv", "cv": 1}, "cv must be"),
        ({"alpha": "cv", "alphas": [1, -1]}, "alphas must be"),
        ({"alpha": 1, "penalty_weights": [1, 1]}, "penalty_weights must be 1 finite"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        LinearRegression(**options).fit(D_X, D_Y)


@pytest.mark.parametrize("kind", [LinearRegression, QuantileRegression])
@pytest.mark.parametrize("p", [3, 300])
def test_a_bad_value_is_named(kind, p):
    X, y = few_signals(50, p)
    X[7, 2] = np.nan
    with pytest.raises(DataError, match="NaN in row 7, column 2"):
        kind(alpha="cv").fit(X, y)


@pytest.mark.parametrize("shape", [(40, 300), (400, 150)], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("count", [1, 10])
def test_a_ridge_path_solves_its_normal_equations(shape, intercept, count):
    random = np.random.default_rng(0)
    X, y = random.normal(2, 1, shape), random.normal(size=shape[0])
    weights, factors = random.integers(3, size=shape[0]), random.integers(1, 4, shape[1])
    factors[[3, 7]] = 0
    path = gradfit.path(
        X,
        y,
        weights,
        alphas=np.geomspace(10, 0.01, count),
        l1_ratio=0,
        penalty_weights=factors,
        standardize=False,
        fit_intercept=intercept,
    )
    design, shares = np.column_stack([np.ones(len(y))] * intercept + [X]), weights / weights.sum()
    for alpha, coef in zip(path.alphas, path.coefs, strict=True):
        matrix = design.T * shares @ design + alpha * np.diag([0] * intercept + [*factors])
        wanted = np.linalg.solve(matrix, design.T * shares @ y)[int(intercept) :]
        np.testing.assert_allclose(coef, wanted, atol=1e-9)


def test_a_wide_ridge_builds_no_square_of_its_columns():
    X = np.random.default_rng(0).normal(size=(50, 5000))
    model = gradfit.LinearRegression(alpha=0.1, l1_ratio=0).fit(X, X[:, 0])
    tracemalloc.start()
    model.fit(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    assert peak < 10 * X.nbytes


@pytest.mark.parametrize("kind", [gradfit.LinearRegression, gradfit.QuantileRegression])
@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
def test_a_descent_may_have_no_column_to_move(kind, solver):
    X = np.random.default_rng(0).normal(size=(300, 201))
    model = kind(alpha=1, solver=solver, fit_intercept=False).fit(X[:, 1:], X[:, 0])
    assert not model.coef_.any()


def test_an_automatic_threshold_is_the_same_for_sparse_rows():
    X, y = documents(1_500, 200, 5)
    model = LinearRegression(loss="huber", alpha=1e-3)
    assert model.fit(X, y).threshold_ == pytest.approx(model.fit(X.toarray(), y).threshold_, 0.01)

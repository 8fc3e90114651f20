import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, huber
from scipy.stats import norm

from benchmarks.inputs import synthetic
from gradfit import (
    ConvergenceWarning,
    DivergenceError,
    LinearRegression,
    Loss,
    OptionError,
    QuantileRegression,
)
from tests.oracles import linear_program_loss, pinball_loss
from tests.problems import random_problem
from tests.shared_data import D_X, D_Y, path

SOLVERS = pytest.mark.parametrize("solver", ["batch", "sgd", "minibatch"])
EXPECTILE = Loss(lambda r: (0.8 if r > 0 else 0.2) * r * r, lambda r: (1.6 if r > 0 else 0.4) * r)
LOG_COSH = Loss(lambda r: abs(r) + math.log1p(math.exp(-2 * abs(r))) - math.log(2), math.tanh)

# Each smooth loss: the model, and the same loss written another way.
SMOOTH = {
    "squared": (LinearRegression(), np.square),
    "huber": (LinearRegression(loss="huber", threshold=0.7), lambda r: huber(0.7, r)),
    "uniform": (
        QuantileRegression(0.8, smoothing="uniform", bandwidth=0.2),
        lambda r: 0.3 * r + np.where(abs(r) < 0.2, r**2 / 0.8 + 0.05, abs(r) / 2),
    ),
    "gaussian": (
        QuantileRegression(0.8, smoothing="gaussian", bandwidth=0.2),
        lambda r: 0.3 * r + 0.2 * norm.pdf(r / 0.2) + r * (norm.cdf(r / 0.2) - 0.5),
    ),
    "sigmoid": (
        QuantileRegression(0.8, smoothing="sigmoid", bandwidth=0.5),
        lambda r: r * (0.8 - expit(-r / 0.5)),
    ),
    "expectile": (LinearRegression(loss=EXPECTILE), lambda r: abs(0.8 - (r < 0)) * r**2),
    "log-cosh": (LinearRegression(loss=LOG_COSH), lambda r: np.logaddexp(r, -r) - np.log(2)),
}


def full_coef(model):
    return np.append(model.intercept_, model.coef_)


def textbook(rate, epochs, **options):
    options = {"solver": "batch", "standardize": False} | options
    return LinearRegression(learning_rate=rate, max_iter=epochs, tol=0, **options)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("n", [300, 8_000])
def test_smooth_losses_reach_the_optimum_on_raw_columns(name, n):
    X, y = synthetic(n, 3)
    model, loss = SMOOTH[name]
    design = np.column_stack([np.ones(n), X])
    best = minimize(
        lambda w: loss(y - design @ w).mean(),
        full_coef(QuantileRegression(0.8).fit(X, y)),
        tol=1e-10,
    ).fun
    raw = X * [1e-4, 1, 1e5] + [0, 2000, 1e7]
    for solver, tol in ("auto", 1e-8), ("batch", 1e-8), ("sgd", 1e-3), ("minibatch", 1e-3):
        model.set_params(solver=solver).fit(raw, y)
        reached = loss(y - model.predict(raw)).mean()
        assert model.converged_
        assert model.loss_ == pytest.approx(reached, rel=1e-9)
        assert reached <= best * (1 + tol)


@SOLVERS
@pytest.mark.parametrize("quantile", [0.05, 0.5])
@pytest.mark.parametrize("n", [20, 3_000])
def test_pinball_descent(solver, quantile, n):
    X, y = synthetic(n, 3)
    model = QuantileRegression(quantile, solver=solver).fit(X * 100, y)
    assert model.converged_
    assert (
        pinball_loss(y - model.predict(X * 100), quantile)
        <= linear_program_loss(X, y, quantile) * 1.001
    )


@SOLVERS
@pytest.mark.parametrize("seed", range(30))
def test_random_least_squares_problems(solver, seed):
    X, y, weights, _, intercept = random_problem(seed)
    model = LinearRegression(solver=solver, fit_intercept=intercept).fit(X, y, weights)
    best = LinearRegression(fit_intercept=intercept).fit(X, y, weights).loss_
    tol = 1e-8 if solver == "batch" else 1e-3
    assert model.loss_ - best <= tol * max(best, 1e-6 * np.average(y**2, weights=weights))


@SOLVERS
def test_nine_points_on_a_large_scale(solver):
    model = LinearRegression(solver=solver).fit(D_X * 1000, D_Y)
    assert_allclose(model.predict(D_X * 1000), -25 / 36 + 1.45 * D_X[:, 0], atol=0.15)


@SOLVERS
@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", EXPECTILE])
def test_constant_target(solver, loss):
    model = LinearRegression(solver=solver, loss=loss).fit(D_X, np.full(9, 4.5))
    assert model.converged_
    assert_allclose(full_coef(model), (4.5, 0), atol=1e-9)


@SOLVERS
def test_a_descent_starts_with_no_slopes_and_takes_steps(solver):
    X, y = synthetic(5_000, 8)
    history = LinearRegression(solver=solver, tol=1e-10, record_updates=1).fit(X, y).history_
    assert not history.start[1:].any()
    assert len(history) > 2
    assert (np.diff(history.loss) <= 0).all()
    assert (
        np.mean((y - history.updates[0, 0] - X @ history.updates[0, 1:]) ** 2)
        > 1.0001 * history.loss[-1]
    )


@SOLVERS
@pytest.mark.parametrize("standardize", [True, False])
def test_divergence_gives_the_epoch_and_a_rate_that_works(solver, standardize):
    model = LinearRegression(solver=solver, learning_rate=10, standardize=standardize)
    with pytest.raises(DivergenceError, match=r"diverged in epoch \d") as error:
        model.fit(D_X * 1000, D_Y)
    rate = float(re.search(r"learning_rate=(\S+) or less", str(error.value))[1])
    assert model.set_params(learning_rate=rate, tol=0).fit(D_X * 1000, D_Y).loss_ < 7


def test_slow_divergence_is_caught_too():
    with pytest.raises(DivergenceError):
        textbook(1.01, 5, standardize=True).fit(D_X, D_Y)
    with pytest.raises(DivergenceError):
        QuantileRegression(learning_rate=1e4, max_iter=5, tol=0).fit(D_X, D_Y)


def test_running_out_of_epochs_warns_with_the_gap():
    with pytest.warns(ConvergenceWarning, match=r"ran out of epochs after 3: an estimated \w+ gap"):
        model = LinearRegression(learning_rate=0.01, max_iter=3).fit(D_X, D_Y)
    assert not model.converged_
    assert LinearRegression(learning_rate=0.3).fit(D_X, D_Y).n_iter_ < 30


@pytest.mark.parametrize("schedule", ["constant", "invscaling", "cosine"])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_textbook_update(schedule, standardize):
    X, y = synthetic(50, 3)
    X, weights = X * [1, 2, 0.5] + 1, np.arange(50.0)
    mean = np.average(X, 0, weights) * standardize
    scale = np.sqrt(np.average((X - mean) ** 2, 0, weights)) if standardize else np.ones(3)
    design, w, velocity = np.column_stack([np.ones(50), (X - mean) / scale]), np.zeros(4), 0
    for k in range(20):
        rate = (
            0.02
            * {"constant": 1, "invscaling": (k + 1) ** -0.5, "cosine": np.cos(np.pi * k / 40) ** 2}[
                schedule
            ]
        )
        velocity = 0.5 * velocity - 2 * weights * (y - design @ w) @ design / weights.sum()
        w = w - rate * velocity
    for solver in {"solver": "batch"}, {"solver": "minibatch", "batch_size": 50}:
        model = textbook(
            0.02, 20, schedule=schedule, momentum=0.5, standardize=standardize, **solver
        )
        assert_allclose(
            full_coef(model.fit(X, y, weights)), [w[0] - w[1:] / scale @ mean, *w[1:] / scale]
        )


def test_sgd_updates_on_one_row_at_a_time_in_a_new_order_each_epoch():
    X, y = synthetic(30, 2)
    design = np.column_stack([np.ones(30), X])
    model = textbook(0.01, 2, solver="sgd", record_updates=60, start=[1, 2, 3]).fit(X, y)
    order, w = [], np.array([1.0, 2, 3])
    for after in model.history_.updates:
        misses = abs(w + 0.02 * (y - design @ w)[:, None] * design - after).max(axis=1)
        assert misses.min() < 1e-12
        order.append(misses.argmin())
        w = after
    assert sorted(order[:30]) == sorted(order[30:]) == list(range(30))
    assert order[:30] != order[30:]
    same = textbook(0.01, 2, solver="minibatch", batch_size=1, start=[1, 2, 3]).fit(X, y)
    assert_array_equal(full_coef(same), full_coef(model))


@pytest.fixture
def student():
    table = pd.read_csv(path("Student_Performance.csv"))
    table["Extracurricular Activities"] = (table["Extracurricular Activities"] == "Yes") * 1.0
    train = table.sample(frac=0.8, random_state=42)
    test, X = table.drop(train.index), train.iloc[:, :-1]
    return [((part.iloc[:, :-1] - X.mean()) / X.std(), part.iloc[:, -1]) for part in (train, test)]


@pytest.mark.parametrize(
    ("rate", "epochs", "train", "test"),
    [(0.01, 50, 458.0281, 459.7477), (0.05, 100, 4.144200, 4.183789)],
)
def test_student_runs(student, rate, epochs, train, test):
    last = (
        textbook(rate, epochs)
        .fit(*student[0], X_val=student[1][0], y_val=student[1][1])
        .history_[-1]
    )
    assert_allclose([last.loss, last.validation_loss], [train, test], rtol=2e-7)


def test_student_stalls_less_with_a_smaller_rate_or_a_larger_batch(student):
    def excess(rate, size):
        model = textbook(rate, 60, solver="minibatch", batch_size=size).fit(*student[0])
        return model.history_.loss[10:].mean() - 4.144197

    assert (
        excess(0.05, 1)
        > excess(0.01, 1)
        > excess(0.05, 16)
        > excess(0.05, 32)
        > excess(0.05, 64)
        > 0
    )


def test_four_coefficients():
    random = np.random.RandomState(42)
    X = np.c_[np.ones(100), random.normal(0, 10, (100, 3))]
    y = X @ random.normal(0, 3, 4) + random.normal(0, 3, 100)
    model = textbook(1e-3, 10_000, fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, [-2.2505416, -1.6892779, 2.2332314, 1.8484077], atol=1e-7)
    assert model.loss_ == pytest.approx(7.0327, abs=1e-4)


@pytest.mark.parametrize("solver", ["auto", "batch"])
def test_the_sigmoid_median_settles_near_the_exact_fit(solver):
    distances = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        X = random.normal(0, 5, (100, 5))
        y = 10 + X @ np.arange(1, 6) + random.normal(size=100)
        model = QuantileRegression(smoothing="sigmoid", bandwidth=0.1, solver=solver).fit(X, y)
        distances.append(abs(full_coef(model) - full_coef(QuantileRegression().fit(X, y))).max())
    assert np.median(distances) < 0.04


@pytest.mark.parametrize(
    "model",
    [LinearRegression(loss="huber"), QuantileRegression(0.7, smoothing="gaussian")],
    ids=repr,
)
def test_automatic_widths_follow_the_residuals(model):
    X, y = synthetic(5_000, 3)
    expected = full_coef(model.fit(X, y))
    assert_allclose(
        full_coef(model.fit(X, 1e-6 * (y + X @ [50, 0, 0]))) * 1e6,
        np.add(expected, [0, 50, 0, 0]),
        atol=1e-3,
    )


@pytest.mark.parametrize("seed", range(20))
def test_hubers_threshold_with_a_column_that_all_but_repeats_another(seed):
    random = np.random.default_rng(seed)
    X, weights = random.normal(size=(13, 8)), random.uniform(0.5, 3, 13)
    y = X @ random.normal(size=8) + 2 * random.normal(size=13)
    X[:, 3] = X[:, 0]
    model = LinearRegression(loss="huber", max_iter=1, tol=0)
    expected = model.fit(X, y, weights).threshold_
    X[:, 3] += 1e-8 * random.normal(size=13)
    assert model.fit(X, y, weights).threshold_ == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("n", [30, 2_000])
def test_hubers_threshold_when_a_tiny_difference_of_columns_explains_y(n):
    x, difference, noise = np.random.default_rng(0).normal(size=(3, n))
    model, y = LinearRegression(loss="huber"), x + 10 * difference + noise
    expected = model.fit(np.column_stack([x, difference]), y).threshold_
    found = model.fit(np.column_stack([x, x + 1e-8 * difference]), y).threshold_
    assert found == pytest.approx(expected, rel=1e-3)


def test_hubers_threshold_on_normal_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 2))
    model = LinearRegression(loss="huber").fit(X, X @ [100, 1] + random.normal(0, 3, 20_000))
    assert model.threshold_ == pytest.approx(1.345 * 3, rel=0.08)


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_a_users_loss_may_have_a_kink(solver):
    X, y = synthetic(400, 3)
    model = LinearRegression(loss=Loss(abs, np.sign), solver=solver).fit(X, y)
    assert model.loss_ <= 1.001 * 2 * linear_program_loss(X, y, 0.5) / 400


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (Loss(lambda r: r * r, lambda r: r), "derivative disagrees"),
        (Loss(lambda r: r * r, lambda r: -2 * r), "Differentiate by the residual"),
        (Loss(lambda r: math.log(math.cosh(r)), math.tanh), "value is inf at a residual"),
        (Loss(lambda r: str(r), abs), "value could not be compiled"),
    ],
)
def test_a_faulty_loss_is_caught_before_fitting(loss, message):
    with pytest.raises(OptionError, match=message):
        LinearRegression(loss=loss, callback=pytest.fail).fit(D_X, 1000 * D_Y)


def test_history_callback_and_verbose(capsys):
    X, y = synthetic(500, 2)
    seen = []
    model = textbook(
        0.05, 50, verbose=True, callback=lambda epoch: seen.append(epoch.loss) or epoch.epoch == 4
    )
    frame = model.fit(pd.DataFrame(X, columns=["a", "loss"]), y).history_.to_frame()
    assert list(frame) == [
        "epoch",
        "loss",
        "step",
        "seconds",
        "coef[Intercept]",
        "coef[a]",
        "coef[loss]",
    ]
    assert model.n_iter_ == 4
    assert list(frame["loss"]) == seen
    coefs = frame.iloc[:, -3:].to_numpy()
    assert_allclose(((y - coefs[:, :1] - coefs[:, 1:] @ X.T) ** 2).mean(axis=1), seen)
    assert capsys.readouterr().err.count("epoch") == 4


def test_a_fitted_model_does_not_grow_with_the_rows():
    small, large = (
        len(pickle.dumps(textbook(0.01, 3, solver="sgd").fit(*synthetic(n, 3))))
        for n in (100, 50_000)
    )
    assert large < small + 50


def test_early_stopping_keeps_the_best_epoch():
    X, y = synthetic(240, 30)
    model = LinearRegression(learning_rate=0.05, early_stopping=3).fit(
        X[:40], y[:40], X_val=X[40:], y_val=y[40:]
    )
    losses = model.history_.validation_loss
    assert losses.argmin() == len(losses) - 4
    assert np.mean((y[40:] - model.predict(X[40:])) ** 2) == pytest.approx(losses.min())


def test_warm_start_goes_on():
    model = textbook(0.01, 10, warm_start=True).fit(D_X, D_Y).fit(D_X, D_Y)
    assert_allclose(full_coef(model), full_coef(textbook(0.01, 20).fit(D_X, D_Y)))


@pytest.mark.parametrize("solver", ["auto", "batch", "sgd", "minibatch"])
def test_far_rows_that_the_sample_misses(solver):
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 4)) * [1, 1, 1, 1e-3]
    X[[5, 77_777], 3] = 1e3
    y = X @ [1, 2, 3, 1] + random.normal(size=100_000)
    model = LinearRegression(loss="huber", threshold=1, solver=solver).fit(X, y)
    assert model.loss_ <= 1.001 * huber(1, y - X @ [1, 2, 3, 1]).mean()


@SOLVERS
def test_one_wild_target_does_not_end_a_quantile_descent(solver):
    X, y = synthetic(6_000, 2)
    y[5] = 99_999_999
    assert_allclose(
        full_coef(QuantileRegression(0.9, solver=solver).fit(X, y)),
        full_coef(QuantileRegression(0.9).fit(X, y)),
        atol=0.1,
    )


@pytest.mark.parametrize("seed", range(12))
def test_skewed_weights(seed):
    X, y = synthetic(500, 2)
    weights = np.random.default_rng(seed).lognormal(0, 4, 500)
    model = QuantileRegression(solver="batch").fit(X, y, weights)
    assert model.loss_ * weights.sum() <= 1.001 * linear_program_loss(X, y, 0.5, weights)


@SOLVERS
@pytest.mark.parametrize("smoothing", [None, "gaussian", "sigmoid"])
@pytest.mark.parametrize("constant", [0.0, 1e-6])
def test_a_quantile_of_a_constant(solver, smoothing, constant):
    model = QuantileRegression(0.9, solver=solver, smoothing=smoothing).fit(
        D_X, np.full(9, constant)
    )
    assert_array_equal(full_coef(model), (constant, 0))


def test_a_bend_far_finer_than_the_residuals_is_no_fault():
    cauchy = Loss(lambda r: math.log1p(r * r), lambda r: 2 * r / (1 + r * r))
    assert LinearRegression(loss=cauchy, max_iter=2, tol=0).fit(D_X, 1e5 * D_Y).n_iter_ == 2


def test_stopping_early_returns_no_diverged_model():
    with pytest.raises(DivergenceError):
        textbook(
            3, 9, solver="minibatch", batch_size=5, standardize=True, callback=lambda epoch: True
        ).fit(D_X, D_Y)


@pytest.mark.parametrize("epochs", [1, 5, 20])
def test_the_gap_of_a_short_descent_covers_its_distance_from_the_optimum(epochs):
    X, y = synthetic(500, 10)
    model = LinearRegression(learning_rate=0.002, max_iter=epochs, tol=0).fit(X, 10 * X[:, 0] + y)
    design = np.column_stack([np.ones(500), X])
    distance = model.loss_ * 500 / np.linalg.lstsq(design, 10 * X[:, 0] + y)[1][0] - 1
    assert 2 < distance <= model.gap_ <= 4.01 * distance


def test_an_automatic_threshold_on_more_columns_than_rows():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(30, 80)), random.normal(size=30)
    assert LinearRegression(loss="huber").fit(X, y).predict(X) == pytest.approx(y)


@pytest.mark.parametrize("noise", [1.0, 1e-7])
@pytest.mark.parametrize("n", [200, 5000])
def test_batch_epochs_from_the_gram_matrix_are_those_from_the_rows(n, noise):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 4)) + 0.3
    y = X @ [1, -2, 3, 0] + 5 + noise * random.normal(size=n)
    model = LinearRegression(learning_rate=0.2, max_iter=80, tol=0, standardize=False).fit(X, y)
    design, coef, losses = np.column_stack([np.ones(n), X]), np.zeros(5), []
    for _ in range(80):
        coef = coef + 0.4 * (y - design @ coef) @ design / n
        losses.append(np.mean((y - design @ coef) ** 2))
    assert_allclose(model.history_.loss, losses, rtol=1e-12 / noise)
    assert_allclose(model.coef_, coef[1:], atol=1e-13)

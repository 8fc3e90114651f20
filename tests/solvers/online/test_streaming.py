import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.special import huber

from benchmarks.inputs import synthetic
from gradfit import DataError, LinearRegression, OptionError, QuantileRegression
from tests.oracles import pinball_loss


def stream(model, X, y, size, weights=None):
    for start in range(0, len(y), size):
        part = slice(start, start + size)
        model.partial_fit(X[part], y[part], None if weights is None else weights[part])
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize("size", [37, 5_000])
def test_least_squares_is_exact_on_sorted_raw_rows_with_a_late_level(size):
    X, y = synthetic(6_000, 2)
    X = np.column_stack([X * [1e-3, 1e4], 1.7e9 + np.arange(6_000.0), np.arange(6_000) > 5_900])
    weights = np.repeat([1.0, 50.0], 3_000)
    model = LinearRegression()
    stream(model, X, y, size, weights)
    assert_allclose(model.predict(X), LinearRegression().fit(X, y, weights).predict(X), atol=1e-3)


@pytest.mark.parametrize("size", [20, 1_000])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_a_quantile(size, scale):
    x, noise = np.random.default_rng(size).normal(size=(2, 20_000))
    model = QuantileRegression(0.9)
    assert_allclose(
        stream(model, x[:, None] * scale, 1 + 2 * x + noise, size) * [1, scale],
        (2.28, 2),
        atol=0.05,
    )
    assert len(pickle.dumps(model)) < 50_000


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        QuantileRegression(),
        LinearRegression(solver="sgd", learning_rate=0.01, momentum=0.5),
    ],
    ids=repr,
)
def test_a_chunk_with_no_weight_or_an_error_changes_nothing(model):
    X, y = synthetic(1_000, 3)
    other = pickle.loads(pickle.dumps(model))
    stream(other, X[:500], y[:500], 100)
    other.partial_fit(X[:10] * 1e6, y[:10], np.zeros(10))
    with pytest.raises(DataError, match="NaN in row 1 of y"):
        other.partial_fit(X[:2], [0, np.nan])
    assert_array_equal(stream(other, X[500:], y[500:], 100), stream(model, X, y, 100))


@pytest.mark.parametrize(
    "model", [LinearRegression(), QuantileRegression(0.8), LinearRegression(loss="huber")], ids=repr
)
def test_a_stream_goes_on_from_a_fit(model):
    X, y = synthetic(12_000, 2)
    whole = model.fit(X, y).predict(X)
    model.fit(X[:10_000], y[:10_000])
    stream(model, X[10_000:], y[10_000:], 7)
    assert_allclose(model.predict(X), whole, atol=0.05)


def test_a_given_rate_standardises_as_it_goes():
    X, y = synthetic(20_000, 2)
    X = X * [1e-3, 1e4] + 100
    model = LinearRegression(solver="sgd", learning_rate=0.003, schedule="invscaling")
    stream(model, X, y, 500)
    assert np.mean((y - model.predict(X)) ** 2) < 1.01 * LinearRegression().fit(X, y).loss_


@pytest.mark.parametrize(
    "model", [QuantileRegression(0.9), LinearRegression(loss="huber")], ids=repr
)
def test_a_stream_outgrows_a_fit_through_every_row(model):
    X, y = synthetic(6_000, 2)
    whole = model.fit(X, y).predict(X)
    stream(model.fit(X[:3], y[:3]), X, y, 250)
    assert np.abs(model.predict(X) - whole).mean() < 0.05


def test_a_stream_outgrows_an_early_run_of_ties():
    X, y = synthetic(20_000, 2)
    y[:1_500] = 0
    model = QuantileRegression(0.9)
    stream(model, X, y, 250)
    assert model.score(X, y) > QuantileRegression(0.9).fit(X, y).score(X, y) - 0.02


@pytest.mark.parametrize(
    "model",
    [QuantileRegression(learning_rate=0.02), LinearRegression(loss="huber", learning_rate=0.01)],
    ids=repr,
)
def test_single_rows_at_a_given_rate(model):
    X, y = synthetic(1_200, 2)
    y[0] = 1e-4
    assert_allclose(stream(model, X, y, 1)[1:], QuantileRegression().fit(X, y).coef_, atol=0.4)


def test_a_stream_refuses_a_change_of_problem():
    X, y = synthetic(50, 2)
    with pytest.raises(OptionError, match="loss has changed"):
        LinearRegression().partial_fit(X, y).set_params(loss="huber").partial_fit(X, y)
    with pytest.raises(OptionError, match="needs max_iter"):
        LinearRegression(learning_rate=0.1, schedule="cosine").partial_fit(X, y)


def test_least_squares_shares_a_slope_by_the_spreads_of_all_the_rows():
    random = np.random.default_rng(0)
    shares = np.linspace(0, 1, 6000) ** 2
    X = np.column_stack([np.eye(3)[random.binomial(2, shares)], random.normal(size=6000)])
    y = X @ [1, 2, 4, 1] + random.normal(size=6000)
    slopes = np.linalg.lstsq((X - X.mean(axis=0)) / X.std(axis=0), y, rcond=1e-10)[0]
    assert_allclose(stream(LinearRegression(), X, y, 500)[1:], slopes / X.std(axis=0), rtol=1e-9)


def test_a_perfect_fit_through_the_origin_converges():
    X, model = synthetic(4000, 3)[0], LinearRegression(fit_intercept=False)
    for part in np.split(X, 20):
        assert model.partial_fit(part, part @ [0.1, 0.7, -3.3]).converged_
    assert_allclose(model.coef_, [0.1, 0.7, -3.3], rtol=1e-13)


def hourly_load(n=26_000):
    """A synthetic demand that follows the hour, the week and the weather, and grows."""
    random, hours = np.random.default_rng(0), np.arange(n)
    weather, noise = (lfilter([1], [1, -0.97], random.normal(size=n)) for _ in range(2))
    day, year = 2 * np.pi * hours / 24, 2 * np.pi * hours / 8760
    heat = 12 - 10 * np.cos(year) - 4 * np.cos(day) + weather
    X = np.column_stack([heat, heat**2, np.sin(day), np.cos(day), hours // 24 % 7 > 4])
    return X, 900 + hours / 100 + 12 * abs(heat - 16) - X[:, 3:] @ [90, 70] + 8 * noise


def reversed_slopes(n=12_000):
    X, y = synthetic(n, 3)
    return X, y * np.where(np.arange(n) < 0.6 * n, 1, -2)


def sorted_by_target(n=12_000):
    X, y = synthetic(n, 3)
    return X[y.argsort()], np.sort(y)


def growth_with_a_late_level(n=12_000):
    time, (x, noise) = np.arange(n) / n, np.random.default_rng(0).normal(size=(2, n))
    return np.column_stack([time, x, time > 0.97]), np.exp(4 * time) + x + noise


DRIFTS = pytest.mark.parametrize(
    "drift", [hourly_load, reversed_slopes, sorted_by_target, growth_with_a_late_level]
)


@DRIFTS
@pytest.mark.parametrize("levels", [[0.9], [0.02, 0.5]], ids=str)
def test_drifting_quantiles_land_near_the_optimum_of_all_the_rows(drift, levels):
    (X, y), model = drift(), QuantileRegression(levels)
    stream(model, X, y, 336)
    residuals = y - model.predict(X, rearrange=False).T
    losses = np.array(list(map(pinball_loss, residuals, levels, strict=True))) / len(y)
    assert_allclose(losses, QuantileRegression(levels).fit(X, y).loss_, rtol=0.01)
    assert_allclose(model.loss_, losses, rtol=0.05)
    assert not model.converged_
    assert np.isinf(model.gap_).all()


@DRIFTS
def test_a_drifting_huber_fit_lands_near_the_optimum_of_all_the_rows(drift):
    (X, y), model = drift(), LinearRegression(loss="huber")
    stream(model, X, y, 1_000)
    best = LinearRegression(loss="huber").fit(X, y)
    assert huber(best.threshold_, y - model.predict(X)).mean() < 1.01 * best.loss_
    assert (model.converged_, model.gap_) == (False, np.inf)


def test_a_stream_is_certified_for_as_long_as_it_holds_every_row():
    (X, y), model, claims = hourly_load(4_000), QuantileRegression(0.9), []
    for end in range(500, 4_001, 500):
        claims.append(model.partial_fit(X[end - 500 : end], y[end - 500 : end]).converged_)
        if model.converged_:
            loss = pinball_loss(y[:end] - model.predict(X[:end]), 0.9) / end
            assert_allclose(
                [loss, model.loss_], QuantileRegression(0.9).fit(X[:end], y[:end]).loss_
            )
    assert claims[0]
    assert not claims[-1]


@pytest.mark.parametrize(
    ("model", "checked"),
    [
        (LinearRegression(), True),
        (LinearRegression(solver="sgd"), False),
        (LinearRegression(learning_rate=0.1), False),
        (QuantileRegression(), False),
    ],
    ids=repr,
)
def test_after_a_fit_only_exact_least_squares_still_claims_a_gap(model, checked):
    X, y = synthetic(600, 2)
    model.fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert model.converged_ == np.isfinite(model.gap_) == checked

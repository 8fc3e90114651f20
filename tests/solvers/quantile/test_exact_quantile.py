import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import inputs
from gradfit import ConvergenceWarning, QuantileRegression
from gradfit.solvers import small
from gradfit.solvers.quantile import interior_point
from tests.oracles import linear_program_loss, pinball_loss
from tests.problems import random_problem
from tests.shared_data import D_X, D_Y, path


@pytest.fixture(autouse=True)
def in_stages(monkeypatch):
    """Small fits take the same way as large ones here. `test_small.py` has their own."""
    monkeypatch.setattr(small, "MAX_ROWS", 0)


def plane(model):
    assert model.converged_
    return np.append(model.intercept_, model.coef_)


def assert_optimal(X, y, quantile, weights=None, intercept=True):
    model = QuantileRegression(quantile, fit_intercept=intercept).fit(X, y, weights)
    best = linear_program_loss(X, y, quantile, weights, intercept)
    # The last term is what rounding puts in the predictions of a perfect fit.
    allowed = 1e-9 * best + 1e-13 * pinball_loss(abs(X) @ abs(model.coef_) + abs(y), 0.5, weights)
    assert model.converged_
    assert pinball_loss(y - model.predict(X), quantile, weights) <= best + allowed
    return model


@pytest.mark.parametrize(
    ("quantile", "expected", "loss"),
    [
        (0.001, (-1, 1), 0.023),
        (0.25, (-1, 1), 5.75),
        (0.75, (0.375, 1.625), 4.625),
        (0.999, (1 / 3, 5 / 3), 0.019),
    ],
)
def test_nine_points(quantile, expected, loss):
    model = QuantileRegression(quantile).fit(D_X, D_Y)
    assert_allclose(plane(model), expected, rtol=1e-12)
    assert model.loss_ * 9 == pytest.approx(loss)


def test_an_optimum_that_is_not_unique_is_inside_the_optimal_set():
    model = QuantileRegression().fit(D_X, D_Y)
    assert pinball_loss(D_Y - model.predict(D_X), 0.5) == pytest.approx(8.5, rel=1e-12)
    assert 1.5 < model.coef_[0] < 1.75


@pytest.mark.parametrize("quantile", [0.001, 0.5])
def test_no_noise(quantile):
    X = np.random.default_rng(0).normal(size=(10_000, 1))
    model = QuantileRegression(quantile).fit(X, 3 * X[:, 0] + 1)
    assert_allclose(plane(model), (1, 3), rtol=1e-12)
    assert model.n_iter_ < 20


def test_units():
    assert_allclose(plane(QuantileRegression(0.75).fit(D_X, D_Y * 1e-9)), (0.375e-9, 1.625e-9))
    assert_allclose(plane(QuantileRegression(0.75).fit(D_X + 1990, D_Y)), (-3233.375, 1.625))


@pytest.mark.parametrize("n", [300, 30_000])
def test_rescaled_and_shifted_columns_predict_the_same(n):
    X, y = inputs.synthetic(n, 4)
    other = X * [1e-12, 1e9, -3, 1] + [0, 0, 0, 1e6]
    predictions = QuantileRegression(0.8).fit(other, 1e7 * y + 1e9).predict(other)
    assert_allclose(
        (predictions - 1e9) / 1e7, QuantileRegression(0.8).fit(X, y).predict(X), atol=1e-7
    )


def test_redundant_columns_are_named():
    X = pd.DataFrame({"x": D_X[:, 0], "twice": 2 * D_X[:, 0], "constant": 7.0})
    model = QuantileRegression(0.75).fit(X, D_Y)
    assert_allclose(model.predict(X), 0.375 + 1.625 * D_X[:, 0])
    assert list(model.redundant_) == ["twice", "constant"]


def test_a_weight_repeats_a_row():
    weights = np.where(np.arange(9) == 7, 9, 1)
    assert_allclose(plane(QuantileRegression().fit(D_X, D_Y, weights)), (9 / 7, 5 / 7))
    repeated = QuantileRegression().fit(D_X.repeat(weights, 0), D_Y.repeat(weights))
    assert_allclose(plane(repeated), (9 / 7, 5 / 7))


@pytest.mark.parametrize("quantile", [0.25, 0.5, 0.75])
def test_a_row_with_no_weight_changes_nothing(quantile):
    model = QuantileRegression(quantile).fit(
        np.vstack([D_X, 5]), np.append(D_Y, 1e6), [1] * 9 + [0]
    )
    assert_allclose(plane(model), plane(QuantileRegression(quantile).fit(D_X, D_Y)), rtol=1e-6)


def test_mostly_zero_target():
    y = np.zeros(20)
    y[[3, 8, 13, 17]] = 1, 2, 1, 3
    model = QuantileRegression().fit(np.arange(1.0, 21)[:, None], y)
    assert_allclose(plane(model), (0, 0), atol=1e-14)
    assert model.loss_ * 20 == pytest.approx(3.5)


@pytest.mark.parametrize("constant", [0.0, 0.1, -4e12])
def test_constant_target(constant):
    assert_array_equal(plane(QuantileRegression(0.3).fit(D_X, np.full(9, constant))), (constant, 0))


def test_several_quantiles_keep_their_order():
    model = QuantileRegression([0.75, 0.25]).fit(D_X, D_Y)
    assert_allclose(model.intercept_, (0.375, -1))
    assert_allclose(model.predict([[10]]), [[16.625, 9]])


@pytest.mark.parametrize("shape", [(200, 3), (500, 30), (20_000, 3)])
def test_wild_outliers_do_not_swamp_the_fit(shape):
    X, y = inputs.synthetic(*shape)
    mild, wild = y.copy(), y.copy()
    mild[::41], wild[::41] = 1e3, 1e15
    assert_allclose(
        plane(QuantileRegression(0.4).fit(X, wild)),
        plane(QuantileRegression(0.4).fit(X, mild)),
        atol=1e-9,
    )


@pytest.mark.parametrize("seed", range(150))
def test_random_problems_match_a_linear_program(seed):
    X, y, weights, quantile, intercept = random_problem(seed)
    assert_optimal(X, y, quantile, weights, intercept)


@pytest.mark.parametrize("seed", range(40))
def test_larger_random_problems_are_certified(seed):
    X, y, weights, quantile, intercept = random_problem(seed, sizes=(30_000,))
    losses = [
        QuantileRegression(quantile, fit_intercept=intercept, random_state=k)
        .fit(X, y, weights)
        .loss_
        for k in (0, 1)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-9, abs=1e-14 * abs(y).max())


def test_more_columns_than_rows():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(30, 2_000)), random.normal(size=30)
    X[1] = X[0]  # So that no plane passes through every row.
    assert len(assert_optimal(X, y, 0.9).redundant_) == 2_000 - 28


def test_a_large_fit_reads_the_rows_a_few_times():
    model = QuantileRegression(0.9).fit(*inputs.synthetic(200_000, 10))
    assert model.converged_
    assert model.n_iter_ <= 7


def test_an_uncertified_fit_says_so(monkeypatch):
    monkeypatch.setattr("gradfit.solvers.small.MAX_ROWS", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.finish.SIMPLEX_COLUMNS", 0)
    monkeypatch.setattr(interior_point, "MAX_STEPS", 2)
    assert QuantileRegression(0.9).fit(*inputs.synthetic(300, 30)).converged_  # By the barrier.
    monkeypatch.setattr("gradfit.solvers.quantile.barrier.MAX_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="quantile 0.9 could not be certified"):
        model = QuantileRegression(0.9).fit(*inputs.synthetic(300, 30))
    assert not model.converged_
    assert model.gap_ > 1e-9


def test_engel():
    table = pd.read_csv(path("engel.csv"))
    model = QuantileRegression([0.05, 0.25, 0.5, 0.75, 0.95]).fit(
        table[["income"]], table["foodexp"]
    )
    assert_allclose(model.intercept_, [124.880, 95.4835, 81.4822474, 62.3966, 64.1040], rtol=4e-6)
    assert_allclose(
        model.coef_[:, 0], [0.343361, 0.474103, 0.5601806, 0.644014, 0.709069], atol=6e-7
    )


def test_stackloss():
    table = pd.read_csv(path("stackloss.csv")).drop(columns="rownames", errors="ignore")
    model = QuantileRegression().fit(table.drop(columns="stack.loss"), table["stack.loss"])
    assert_allclose(plane(model), [-39.68985507, 0.83188406, 0.57391304, -0.06086957], atol=1e-8)


# Mean losses from the interior-point methods of R quantreg 6.1 and pinball-qr 1.0.
@pytest.mark.parametrize(
    ("file", "load", "losses"),
    [
        (
            "california_housing.csv",
            inputs.california,
            (24239.22673525, 14097.42454236, 2516.259187481),
        ),
        ("kc_house_data.csv", inputs.king_county, (43435.83053464, 24540.28414513, 4813.20539389)),
        ("CPS1988.csv", inputs.wages, (0.2079371603011, 0.08910011437641, 0.01515129686276)),
        ("diamonds.csv", inputs.diamonds, (321.1593496775, 195.1546164299, 32.84569852674)),
    ],
)
def test_public_tables(file, load, losses):
    path(file)
    model = QuantileRegression([0.5, 0.9, 0.99]).fit(*load())
    assert model.converged_
    assert_allclose(model.loss_, losses, rtol=1e-11)


@pytest.mark.parametrize("heavy", [1e6, 1e8])
@pytest.mark.parametrize("p", [20, 110])
def test_a_few_heavy_rows_leave_the_others_room(p, heavy):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(900, p)), np.where(np.arange(900) < 5, heavy, 1.0)
    y = X @ random.normal(size=p) + random.standard_t(2, 900)
    model = QuantileRegression(0.9).fit(X, y, weights)
    # Any weight that pins those rows gives the same optimum.
    best = linear_program_loss(X, y, 0.9, np.minimum(weights, 1e3))
    assert model.converged_
    assert pinball_loss(y - model.predict(X), 0.9, weights) == pytest.approx(best, rel=1e-7)

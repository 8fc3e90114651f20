import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gradfit
from gradfit import OptionError
from gradfit.cli.commands import app
from gradfit.inference.rank import intervals, path
from tests import shared_data
from tests.optima import dual_optimum, range_of

FORMULA = "y ~ a + b + c"


@pytest.fixture
def table():
    random, n = np.random.default_rng(18), 300
    a, b, c = random.normal(size=n), random.lognormal(size=n), random.uniform(size=n)
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "w": random.uniform(0.5, 3, n)})
    return frame.assign(y=1 + a - 0.5 * b + random.standard_t(3, n) * (1 + c))


def limits(model, level=0.95):
    return model.tidy(level=level)[["conf_low", "conf_high"]].to_numpy()


def deviation(X, j, quantile):
    return np.sqrt(quantile * (1 - quantile) / np.linalg.inv(X.T @ X)[j, j])


# These come from `summary(rq(...), se="rank", alpha=1 - level)` in quantreg 6.1.
@pytest.mark.parametrize(
    ("formula", "options", "level", "lows", "highs"),
    [
        (
            FORMULA,
            {"quantile": 0.5},
            0.9,
            [0.675594681, 0.605985762, -0.529212479, -0.632219434],
            [1.26779061, 0.962627831, -0.416747664, 0.691609823],
        ),
        (
            FORMULA,
            {"quantile": 0.85},
            0.95,
            [1.13874433, 0.629780769, -0.530028703, 1.13494633],
            [2.62117134, 1.28258466, -0.276553556, 3.37327172],
        ),
        (
            FORMULA,
            {"quantile": 0.3, "weights": "w"},
            0.95,
            [-0.211986763, 0.377232167, -0.616962073, -1.77820749],
            [0.899215494, 1.02908568, -0.328904852, -0.14369942],
        ),
        (
            FORMULA + " - 1",
            {"loss": "absolute"},
            0.73,
            [0.62360033, -0.417157289, 1.1504969],
            [0.923465177, -0.312060529, 1.7938806],
        ),
    ],
)
def test_the_intervals_of_quantreg(table, formula, options, level, lows, highs, either_route):
    model = gradfit.fit(table, formula, se="rank", **options)
    assert_allclose(limits(model, level).T, [lows, highs], rtol=2e-8)


def test_the_intervals_of_quantreg_on_engel(either_route):
    engel = shared_data.path("engel.csv")
    model = gradfit.fit(engel, "foodexp ~ income", quantile=[0.1, 0.5, 0.9], se="rank")
    lows = [79.8875277280, 0.3420992411, 53.2591515454, 0.4870222694, 37.118020585, 0.649368006]
    highs = [146.188754546, 0.4507940999, 114.011557243, 0.6019890421, 103.173989832, 0.7422293721]
    assert_allclose(limits(model, 0.9).T, [lows, highs], rtol=1e-8)
    median = [[47.0904023300, 135.1883939069], [0.4803301483, 0.6127786494]]
    assert_allclose(limits(model)[2:4], median, rtol=1e-8)


@pytest.mark.parametrize(("n", "quantile"), [(40, 0.5), (400, 0.5), (400, 0.8), (1500, 0.25)])
def test_a_discrete_target_has_the_limits_of_a_linear_program(n, quantile, either_route):
    random = np.random.default_rng(n)
    X = np.column_stack([np.ones(n), random.integers(2, size=n), random.integers(3, size=n)])
    y = random.poisson(3 + X[:, 1] + X[:, 2]).astype(float)
    model = gradfit.fit(X[:, 1:], y, quantile=quantile, se="rank")
    for level in 0.8, 0.95:
        critical = stats.t.isf((1 - level) / 2, n - 3)
        for j, (direction, found) in enumerate(zip(np.eye(3), limits(model, level), strict=True)):
            push = critical * deviation(X, j, quantile)
            low, high = (range_of(X, y, quantile, direction, push=s)[0] for s in (-push, push))
            # Only a step with few ties is interpolated, and then towards the estimate.
            slack = 1.0 if n < 100 else 0.0
            assert low - 1e-9 <= found[0] <= low + slack + 1e-9
            assert high - slack - 1e-9 <= found[1] <= high + 1e-9


def test_a_limit_of_zero_is_not_rejected():
    y = np.repeat([0.1, 1.1, 2.1, 0.1, 1.1, 2.1], [30, 40, 30, 20, 28, 52])
    table = pd.DataFrame({"y": y, "x": np.repeat([0.3, 1.0], 100)})
    row = gradfit.fit(table, "y ~ x", quantile=0.5, se="rank").tidy().iloc[1]
    assert (row.estimate, row.conf_low) == (pytest.approx(1 / 0.7), 0)
    assert row.p_value > 0.05


def test_the_p_value_is_that_of_the_test_and_agrees_with_the_interval(table):
    model = gradfit.fit(table, FORMULA, quantile=0.3, se="rank")
    X, row = np.column_stack([np.ones(300), table[["a", "b", "c"]]]), model.tidy().iloc[3]
    statistic = X[:, 3] @ dual_optimum(X[:, :3], table.y.to_numpy(), 0.3)[1] / deviation(X, 3, 0.3)
    assert row.statistic == pytest.approx(statistic, abs=0.1)  # A step is about this high.
    assert limits(model, 1 - row.p_value)[3, 1] == pytest.approx(0, abs=1e-9)


def test_the_nearest_rows_and_thinning_change_nothing(monkeypatch):
    random = np.random.default_rng(3)
    X = random.standard_t(4, size=(4000, 4))
    y = X[:, 0] + random.exponential(size=4000)
    quick = gradfit.fit(X, y, quantile=0.7, se="rank")
    monkeypatch.setattr(path, "NEAR_EACH", 4000)
    monkeypatch.setattr(path, "PIVOTS_AT_ONCE", 30)
    monkeypatch.setattr(intervals, "MAX_POINTS", 10**6)
    whole = gradfit.fit(X, y, quantile=0.7, se="rank", n_jobs=1)
    for level in 0.9, 0.95, 0.99:
        assert_allclose(limits(quick, level), limits(whole, level), rtol=1e-9)
    assert_allclose(
        limits(quick, 0.93), limits(whole, 0.93), atol=0.1 * quick.tidy().std_error.min()
    )


def test_units_and_a_fill_value_do_not_matter(table):
    usual = limits(gradfit.fit(table, FORMULA, quantile=0.5, se="rank"))
    y = table.y.where(table.y < table.y.max(), 9.97e36) * 1e-12
    other = gradfit.fit(table.assign(y=y, a=table.a * 1e9), FORMULA, quantile=0.5, se="rank")
    assert_allclose(limits(other) * [[1e12], [1e21], [1e12], [1e12]], usual, rtol=1e-8)


def test_the_order_of_the_rows_does_not_matter_among_flags(table):
    flags = table.assign(a=table.a > 0, b=table.b > 1, c=(5 * table.c).round())
    one, other = (
        gradfit.fit(rows, FORMULA, quantile=0.5, se="rank") for rows in (flags, flags[::-1])
    )
    for level in 0.8, 0.9, 0.99:
        assert_allclose(limits(one, level), limits(other, level), rtol=1e-8)


def test_a_redundant_term_has_no_interval(table):
    usual = limits(gradfit.fit(table, FORMULA, quantile=0.5, se="rank"))
    found = limits(gradfit.fit(table, FORMULA + " + I(a + b)", quantile=0.5, se="rank"))
    assert_allclose(found, [*usual, [np.nan, np.nan]], rtol=1e-9)


def test_errors_and_tests_are_the_default_ones(table):
    rank, usual = (
        gradfit.fit(table, FORMULA, quantile=[0.3, 0.6], se=se) for se in ("rank", "robust")
    )
    assert_array_equal(rank.tidy().std_error, usual.tidy().std_error)
    assert rank.test_equal_slopes() == usual.test_equal_slopes()
    assert "inverting the rank-score test" in " ".join(str(rank.summary()).split())


def test_an_interval_with_no_limit_is_infinite_and_is_saved(table, tmp_path):
    table.assign(rare=np.arange(300) < 2).to_csv(file := tmp_path / "table.csv", index=False)
    saved = tmp_path / "model.json"
    options = ["--quantile", "0.5", "--se", "rank", "--json", "--save", str(saved)]
    output = CliRunner().invoke(app, ["fit", str(file), "y ~ a + rare", *options]).stdout
    assert list(json.loads(output)["fits"][0]["conf_high"].values())[2] is None
    model = gradfit.fit(file, "y ~ a + rare", quantile=0.5, se="rank")
    assert limits(model)[2].tolist() == [-np.inf, np.inf]
    assert np.isfinite(limits(model, 0.8)).all()
    assert "inf" in str(model.summary())
    pd.testing.assert_frame_equal(gradfit.load(saved).tidy(), model.tidy(), check_exact=True)

    content = json.loads(saved.read_text())
    content["inference"]["fits"][0]["confidence"][1]["points"] = "AAAA"
    saved.write_text(json.dumps(content))
    with pytest.raises(gradfit.DataError, match=r"fits\[0\].confidence"):
        gradfit.load(saved)


def test_a_file_gives_what_a_frame_does(table, tmp_path, either_reader):
    table.to_csv(file := tmp_path / "table.csv", index=False)
    found, usual = (gradfit.fit(data, FORMULA, quantile=0.4, se="rank") for data in (file, table))
    assert_allclose(limits(found), limits(usual), rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"quantile": 0.5, "cluster": "g"}, "cannot allow for clusters"),
        (FORMULA + " | g", {"quantile": 0.5}, "With fixed effects"),
        ("y ~ s(a)", {"quantile": 0.5}, r"With s\(...\) terms"),
        (FORMULA, {"quantile": 0.5, "smoothing": "gaussian"}, "se must be"),
        (FORMULA, {}, "For least squares"),
    ],
)
def test_refusals(table, formula, options, message):
    with pytest.raises(OptionError, match=message):
        gradfit.fit(table.assign(g=np.arange(300) % 30), formula, se="rank", **options)


def test_the_limit_on_size(table, monkeypatch):
    monkeypatch.setattr(intervals, "MAX_WORK", 6400)
    with pytest.raises(OptionError, match="takes up to 100 rows, and there are 300"):
        gradfit.fit(table, FORMULA, quantile=0.5, se="rank")

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gradfit
from benchmarks.coverage import NOISES, covers, fitted, simulated
from benchmarks.inputs import synthetic
from gradfit import DataError, GradfitError, InferenceWarning, OptionError
from gradfit.inference.covariance import fitted_rows
from tests.problems import random_problem
from tests.shared_data import D_X, D_Y

EXPECTILE = gradfit.Loss(
    lambda r: (0.8 if r > 0 else 0.2) * r**2, lambda r: (1.6 if r > 0 else 0.4) * r
)
METHODS = [
    *({"se": se} for se in ("iid", "robust", "hc3", "hac", "bootstrap")),
    *({"se": se, "quantile": [0.3, 0.6]} for se in ("iid", "robust", "nid", "kernel", "bootstrap")),
    {"loss": "huber"},
    {"loss": "absolute"},
    {"quantile": 0.7, "smoothing": "gaussian"},
    {"cluster": np.arange(400) // 8},
    {"cluster": np.arange(400) // 8, "quantile": 0.4},
]


def errors(model):
    return model.tidy()["std_error"].to_numpy()


def name(options):
    return " ".join(key if key == "cluster" else str(value) for key, value in options.items())


@pytest.mark.parametrize("noise", NOISES)
def test_default_intervals_cover(noise):
    random, hits, rejections = np.random.default_rng(0), [], []
    for _ in range(200):
        table, truth = simulated(noise, random)
        hits.append(covers(model := fitted(table), truth))
        rejections.append(model.test_equal_slopes().p_value < 0.05)
    assert 0.93 < np.mean(hits) < 0.97
    assert np.mean(rejections) > 0.95 if noise == "heteroscedastic" else np.mean(rejections) < 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "huber"},
        {"loss": EXPECTILE},
        {"quantile": 0.8, "smoothing": "gaussian"},
        {"quantile": 0.3, "smoothing": "sigmoid"},
        {"quantile": 0.5, "smoothing": "uniform", "bandwidth": 1e-3},
        {"quantile": 0.5, "weights": np.random.default_rng(0).lognormal(0, 0.7, 1500)},
        {"loss": "huber", "se": "bootstrap", "draws": 10},
    ],
    ids=lambda options: " ".join(options),
)
def test_errors_match_the_spread_over_samples(options):
    random, tables = np.random.default_rng(1), []
    for seed in range(60 if "draws" in options else 150):
        x = random.uniform(0, 2, 1500)
        y = x + (0.5 + x) * random.normal(size=1500)
        tables.append(gradfit.fit(x, y, random_state=seed, **options).tidy())
    spread = np.std([table["estimate"] for table in tables], axis=0)
    assert_allclose(np.mean([table["std_error"] for table in tables], axis=0), spread, rtol=0.2)


@pytest.mark.parametrize("options", METHODS, ids=name)
def test_units_and_redundant_columns_change_nothing(options, either_route):
    X, y = synthetic(400, 3)
    first = gradfit.fit(X, y, draws=20, **options).tidy()
    other = np.column_stack([X * [1e-9, 1, 1e7] + [0, 1.7e6, 0], X[:, 0] - X[:, 2]])
    model = gradfit.fit(other, 1e-8 * (y + 50), draws=20, **options)
    second = model.tidy()
    assert model.redundant_ == ["x3"]
    assert second.query("term == 'x3'").iloc[:, 2:].isna().all(axis=None)
    slopes = [table.query("term in ['x0', 'x1', 'x2']") for table in (first, second)]
    assert_allclose(*(table["statistic"] for table in slopes), rtol=2e-4, equal_nan=False)


@pytest.mark.parametrize("quantile", [None, 0.5])
@pytest.mark.parametrize("se", ["robust", "bootstrap"])
def test_repeated_rows_in_clusters_have_the_errors_of_the_originals(quantile, se, either_route):
    ratios = []
    for seed in range(8):
        X, y = synthetic(200, 2, seed)
        again, options = np.arange(200).repeat(4), {"quantile": quantile, "se": se, "draws": 60}
        once = errors(gradfit.fit(X, y, **options))
        both = (gradfit.fit(X[again], y[again], cluster=c, **options) for c in (again, None))
        ratios.append([errors(model) / once for model in both])
    assert_allclose(np.mean(ratios, axis=(0, 2)), [1, 0.5], rtol=0.2)


def test_a_thin_tail_gives_rough_errors_and_a_warning(either_route):
    random, tables = np.random.default_rng(0), []
    for _ in range(200):
        x = random.normal(size=200)
        with pytest.warns(InferenceWarning, match="tail is thin") as caught:
            model = gradfit.fit(x, x + random.normal(size=200), quantile=0.02)
        tables.append(model.tidy())
    assert caught[0].filename == __file__
    assert "tail is thin" in model.summary()
    ratios = np.array([table["std_error"] for table in tables])
    ratios /= np.std([table["estimate"] for table in tables], axis=0)
    assert np.mean((ratios > 0.5) & (ratios < 2)) > 0.75


def test_a_rare_level_gets_an_error_of_the_right_size():
    random, tables = np.random.default_rng(0), []
    X = np.column_stack([random.normal(size=20_000), np.arange(20_000) < 12])
    for _ in range(150):
        tables.append(gradfit.fit(X, random.normal(size=20_000), quantile=0.5).tidy().iloc[2])
    table = pd.DataFrame(tables)
    assert 0.7 < table["std_error"].median() / table["estimate"].std() < 1.4
    assert np.mean(table["p_value"] < 0.05) < 0.12


@pytest.mark.parametrize("p", [3, 25])
def test_a_window_from_a_band_is_the_window_of_all_the_rows(p, monkeypatch):
    X, y = synthetic(30_000, p)
    X[:, 1] = np.arange(len(y)) % 1000 == 0
    banded = errors(gradfit.fit(X, y, quantile=[0.02, 0.5]))
    monkeypatch.setattr(fitted_rows, "BAND_SAMPLE", len(y))
    assert_allclose(banded, errors(gradfit.fit(X, y, quantile=[0.02, 0.5])), rtol=1e-8)


def test_later_bands_hold_the_windows_of_noisy_and_single_rows(monkeypatch):
    X, y = synthetic(10_000, 8)
    X[:, 0], X[:, 1], X[:, 2] = (np.arange(len(y)) % period == 1 for period in (20, 700, len(y)))
    y = y * (1 + 30 * X[:, 0] + 200 * X[:, 1])
    banded = errors(gradfit.fit(X, y, quantile=[0.1, 0.5]))
    assert np.flatnonzero(np.isnan(banded)).tolist() == [3, 12]
    monkeypatch.setattr(fitted_rows, "BAND_SAMPLE", len(y))
    assert_allclose(banded, errors(gradfit.fit(X, y, quantile=[0.1, 0.5])), rtol=1e-8)


def test_default_clustered_quantiles_are_close_to_the_jackknife():
    table, _ = simulated("clustered", np.random.default_rng(0), 800)
    X, y, groups = np.column_stack([table["a"], table["b"]]), table["y"], table["group"]
    options = {"quantile": 0.2, "cluster": groups}
    fits = (gradfit.QuantileRegression(0.2).fit(X, y, groups != g) for g in range(40))
    jackknife = np.std([[fit.intercept_, *fit.coef_] for fit in fits], axis=0) * 39**0.5
    assert_allclose(errors(gradfit.fit(X, y, **options)), jackknife, rtol=0.3)


def test_clustered_quantiles_follow_parente_and_santos_silva(either_route):
    table, _ = simulated("clustered", np.random.default_rng(0))
    plain, model = (
        gradfit.fit(table, "y ~ a + b", quantile=0.3, se="nid", cluster=c) for c in (None, "group")
    )
    X, residuals = (
        np.column_stack([np.ones(2000), table["a"], table["b"]]),
        table["y"] - model.predict(table),
    )
    # Both have the same bread, which is the positive solution of B (0.21 X'X) B = V.
    half = np.linalg.cholesky(0.21 * X.T @ X)
    sizes, axes = np.linalg.eigh(half.T @ plain.cov().to_numpy() @ half)
    bread = np.linalg.solve(half.T, np.linalg.solve(half.T, axes * sizes**0.5 @ axes.T).T)
    slopes = np.where(abs(residuals) < 1e-9, 0, 0.3 - (residuals < 0))
    sums = pd.DataFrame(X * slopes[:, None]).groupby(table["group"]).sum().to_numpy()
    assert_allclose(model.cov(), bread @ sums.T @ sums @ bread * 100 / 99 * 1999 / 1997, rtol=1e-8)


TIED = np.bincount([3, 8, 13, 17], [1, 2, 1, 3], 20)


@pytest.mark.parametrize(
    ("X", "y", "options", "reason"),
    [
        *(
            (
                np.arange(1, 21),
                TIED,
                {"quantile": 0.5, "se": se},
                "density-based errors do not apply",
            )
            for se in ("iid", "nid", "kernel")
        ),
        (D_X, D_Y, {"cluster": np.ones(9)}, "only one cluster"),
        (D_X[:2], D_Y[:2], {}, "no residual degrees of freedom"),
        (synthetic(5, 9)[0], D_Y[:5], {"quantile": 0.5}, "no residual degrees of freedom"),
        (D_X, D_Y, {"quantile": 0.001, "se": "bootstrap"}, "too thin"),
        (D_X, D_Y, {"learning_rate": 0.001, "max_iter": 2, "tol": 0}, "lower tol"),
        (D_X, np.ones(9), {"loss": "huber"}, "no noise"),
    ],
)
def test_a_method_that_does_not_apply_says_why(X, y, options, reason):
    model = gradfit.fit(X, y, **options)
    assert reason in model.summary()
    assert model.tidy().iloc[:, 3:].isna().all(axis=None)
    with pytest.raises(GradfitError):
        model.wald_test("x0 = 0")


def test_a_perfect_fit_has_no_p_values():
    model = gradfit.fit(D_X / 10, 0.3 * D_X[:, 0] + 0.1)
    assert errors(model).tolist() == [0, 0]
    assert model.tidy()["p_value"].isna().all()
    assert "perfect" in model.summary()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"se": "hc3"},
        {"se": "bootstrap", "draws": 10},
        {"quantile": 0.5},
        {"cluster": "bedrooms"},
        {"loss": "huber"},
    ],
    ids=name,
)
def test_a_level_with_one_row_has_no_error_and_leaves_the_others(options, homes):
    homes.loc[0, "district"] = "Zed"
    model = gradfit.fit(homes, "price ~ area + district", **options)
    assert np.isnan(errors(model)).tolist() == [False] * 5 + [True]
    assert "No error for 'district[T.Zed]'" in model.summary()
    lower = model.predict_interval(homes[:2], kind="confidence")["lower"]
    assert lower.isna().tolist() == [True, False]
    without = gradfit.fit(homes[1:], "price ~ area + district", **options)
    assert_allclose(errors(model)[:5], errors(without), rtol=0.9 if "draws" in options else 0.1)


@pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")
@pytest.mark.parametrize("seed", range(60))
def test_awkward_tables_give_errors_or_reasons(seed):
    X, y, weights, quantile, intercept = random_problem(seed, (3, 12, 60, 400, 13_000))
    options = [
        *({"se": se} for se in ("robust", "hc3", "hac", "bootstrap")),
        *(
            {"se": se, "quantile": quantile}
            for se in ("robust", "iid", "nid", "kernel", "bootstrap")
        ),
        {"cluster": np.arange(len(y)) % 7, "quantile": [quantile, 0.45], "se": "bootstrap"},
    ][seed % 10]
    model = gradfit.fit(X, y, weights=weights, fit_intercept=intercept, draws=10, **options)
    table = model.tidy().dropna(subset="estimate")
    assert np.isfinite(table["std_error"].dropna()).all()
    assert table["std_error"].notna().all() or any(fit.notes for fit in model.result.inference.fits)


@pytest.mark.parametrize("quantile", [None, 0.5])
def test_terms_that_rest_on_one_or_two_clusters(quantile):
    (x, y), groups = synthetic(1000, 1), np.arange(1000) // 20
    y += np.random.default_rng(0).normal(size=50)[groups]
    for treated in groups == 0, groups != 0:
        model = gradfit.fit(np.c_[x, treated], y, quantile=quantile, cluster=groups)
        assert np.isnan(errors(model)[1:]).tolist() == [False, True]
    model = gradfit.fit(np.c_[x, groups < 2], y, quantile=quantile, cluster=groups)
    assert "The error of 'x1' may be far too small" in model.summary()


def test_a_small_noisy_group_gets_an_error_of_the_right_size():
    random, tables = np.random.default_rng(0), []
    X = np.column_stack([random.normal(size=20_000), np.arange(20_000) % 100 == 0])
    for _ in range(100):
        y = random.normal(size=20_000) * (1 + 40 * X[:, 1])
        tables.append(gradfit.fit(X, y, quantile=0.8).tidy().iloc[2])
    table = pd.DataFrame(tables)
    assert_allclose(table["std_error"].quantile([0.1, 0.9]), table["estimate"].std(), rtol=0.5)


def test_a_rounded_target_is_a_mass_of_ties():
    random = np.random.default_rng(0)
    y = np.round(10 * random.normal(size=5000))
    X = random.random(5000) < 0.5
    assert "mass of ties" in gradfit.fit(X, y, quantile=0.5, se="nid").summary()


def test_equal_slopes_leaves_out_terms_with_no_error(homes):
    homes.loc[0, "district"] = "Zed"
    test = gradfit.fit(homes, "price ~ area + district", quantile=[0.3, 0.7]).test_equal_slopes()
    assert (test.hypothesis, test.df[0]) == ("Equal slopes, but for 'district[T.Zed]'", 4)


def test_pseudo_r2_by_both_routes(either_route):
    X, y = synthetic(501, 2)
    for weights in None, np.arange(501) % 3 + 1.0:
        model = gradfit.fit(X, y, quantile=[0.2, 0.9], weights=weights)
        for level, loss, r2 in zip(model.quantiles, model.loss_, model.r2_, strict=True):
            gaps = y - y[:, None]
            least = np.average(gaps * (level - (gaps < 0)), axis=1, weights=weights).min()
            assert r2 == pytest.approx(1 - loss / least, rel=1e-9)


def test_clusters_from_a_column_or_an_array(homes, write):
    homes["agent"] = [f"a{k % 40}" for k in range(300)]
    homes.loc[7, "agent"] = None
    model = gradfit.fit(homes, "price", cluster="agent")
    assert model.data.left_out["agent"] == "it marks the clusters"
    assert model.data.missing == {"agent": 1}
    rest = homes.drop(index=7, columns="agent")
    long = 10**18 + rest.index.to_numpy() % 40
    file = write(rest.assign(code=long).to_csv(index=False))
    for other in (
        gradfit.fit(rest, "price", cluster=long),
        gradfit.fit(file, "price", cluster="code"),
    ):
        assert_allclose(errors(other), errors(model))
    table = model.tidy()
    assert_allclose(table["p_value"], 2 * stats.t.sf(abs(table["statistic"]), 39))
    assert_allclose(
        errors(gradfit.fit(rest.assign(code=long), "price", cluster="code")), errors(model)
    )
    with pytest.raises(DataError, match="too long to tell apart"):
        gradfit.fit(rest.assign(code=np.array(long, float)), "price", cluster="code")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "nid"}, "For least squares, se must be"),
        ({"se": "hc3", "quantile": 0.5}, "For a quantile, se must be"),
        ({"se": "iid", "loss": "huber"}, "'robust' or 'bootstrap'"),
        ({"se": "iid", "cluster": "district"}, "cannot allow for clusters"),
        ({"draws": 1}, "draws must be"),
        ({"lags": 2}, "se='hac'"),
        ({"se": "hac", "lags": 300}, "under the 300 rows"),
        ({"se_bandwidth": 0.1}, "se_bandwidth must be"),
        ({"calibrate": 20}, "calibrate must be"),
    ],
)
def test_bad_options(options, message, homes):
    with pytest.raises(OptionError, match=message):
        gradfit.fit(homes, "price", **options)


def test_many_thin_tails_get_one_warning(homes):
    with pytest.warns(InferenceWarning, match="also thin at 3 other quantiles") as caught:
        gradfit.fit(homes, "price ~ area", quantile=[0.01, 0.02, 0.5, 0.98, 0.99])
    assert len(caught) == 1

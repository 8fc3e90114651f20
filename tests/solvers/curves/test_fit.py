"""Formulas with curves, on synthetic data."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit.errors import DataError, OptionError

LEVELS = [0.1, 0.5, 0.9]
EVERY_KIND = "y ~ s(x) + s(z) + s(x, z) + s(t, period=1) + s(g) + s(z, by=h) + u"


def table(n=1500, seed=0):
    random = np.random.default_rng(seed)
    x, z, t, idle = random.random((4, n))
    u, noise, g = random.normal(size=n), random.normal(size=n), random.integers(30, size=n)
    mean = np.sin(6 * x) + 2 * z**2 + np.cos(2 * np.pi * t) + np.sin(g) / 2 + u
    columns = {"x": x, "z": z, "t": t, "u": u, "idle": idle, "mean": mean, "noise": noise}
    columns |= {"g": [f"g{k}" for k in g], "h": random.choice(["a", "b", "c"], n)}
    return pd.DataFrame(columns | {"w": random.uniform(0.5, 2, n), "y": mean + noise / 2})


def predictions(model, rows):
    return np.asarray(model.predict(rows))


def dfs(model):
    return np.array([[smooth.df for smooth in fit.smooths] for fit in model.result.fits])


def test_a_curve_is_close_to_mgcvs():
    """These are from gam(y ~ s(x, k = 25) + s(z, k = 25) + u, method = "REML") in mgcv 1.9.4."""
    model = gradfit.fit(table(), "y ~ s(x) + s(z) + u")
    new = pd.DataFrame({"x": np.linspace(0.1, 0.9, 5), "z": np.linspace(0.9, 0.1, 5), "u": 0})
    expected = np.array([2.1904, 2.0551, 0.6317, -0.5944, -0.715])
    errors = np.array([0.0807, 0.079, 0.0757, 0.0743, 0.079])
    assert (abs(predictions(model, new) - expected) < errors / 2).all()
    slope = model.tidy().set_index("term").loc["u"]
    assert_allclose([slope["estimate"], slope["std_error"]], [0.9783, 0.0232], atol=1.5e-3)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.8}], ids=str)
def test_useless_terms_all_but_vanish(options):
    rows = table(4000)
    model = gradfit.fit(rows, EVERY_KIND + " + s(idle)", **options)
    (df,), errors = dfs(model), predictions(model, rows) - rows["mean"]
    assert df[[2, 5, 6]].sum() < 5 < df[[0, 3, 4]].min()
    assert errors.std() < 0.1


def test_on_pure_noise_curves_do_no_worse_than_lines():
    new, losses = table(3000, 99), np.zeros(2)
    for seed in range(5):
        for k, formula in enumerate(["s(x) + s(z) + s(t) + s(h)", "x + z + t + h"]):
            model = gradfit.fit(table(80, seed), f"noise ~ {formula}", quantile=LEVELS, se=None)
            residuals = new[["noise"]].to_numpy() - predictions(model, new)
            losses[k] += (residuals * (np.array(LEVELS) - (residuals < 0))).mean()
    assert losses[0] < losses[1]


def test_quantiles_are_calibrated_in_quiet_rows_and_in_noisy_ones():
    rows = table(8000)
    scales = 0.05 * 50 ** rows["x"].to_numpy()[:, None]
    rows["y"] = rows["x"] + scales[:, 0] * rows["noise"]
    model = gradfit.fit(rows, "y ~ s(x) + s(z)", quantile=LEVELS)
    z = (predictions(model, rows) - rows[["x"]].to_numpy()) / scales
    below = np.vectorize(NormalDist().cdf)(z)
    for part in rows["x"] < 0.3, rows["x"] > 0.7:
        assert_allclose(below[part].mean(axis=0), LEVELS, atol=0.025)


def test_a_quantile_says_that_it_was_smoothed_and_reports_its_pinball_loss():
    rows = table()
    model = gradfit.fit(rows, "y ~ s(x) + u", quantile=0.3)
    residuals, (fit,) = rows["y"] - predictions(model, rows), model.result.fits
    assert_allclose(fit.loss, np.mean(residuals * (0.3 - (residuals < 0))))
    assert f"bandwidth of {fit.bandwidth:.3g}" in str(model.summary())


@pytest.mark.parametrize("smoothing", ["gaussian", "sigmoid"])
def test_other_smoothings_find_the_quantile(smoothing):
    rows = table()
    model = gradfit.fit(rows, EVERY_KIND, quantile=0.75, smoothing=smoothing)
    assert abs(np.mean(rows["y"] < predictions(model, rows)) - 0.75) < 0.04


def test_a_loss_that_is_not_convex_stays_near_the_rows():
    """Far from them it is all but flat, so a long step would never come back."""
    cauchy = gradfit.Loss(lambda r: np.log1p(r * r), lambda r: 2 * r / (1 + r * r))
    rows = table(200).eval("y = 1000 * sin(6 * x) + noise")
    model = gradfit.fit(rows, "y ~ s(x) + s(z) + s(x, z) + h", loss=cauchy)
    assert model.converged_
    assert np.median(abs(predictions(model, rows) - rows["y"])) < 5


def test_fill_values_are_only_high_values():
    rows, is_filled = table(), np.arange(1500) % 25 == 0
    high, filled = (
        gradfit.fit(rows.assign(y=rows["y"].mask(is_filled, value)), EVERY_KIND, quantile=LEVELS)
        for value in (1e6, 9.97e36)
    )
    assert filled.converged_
    assert_allclose(predictions(filled, rows), predictions(high, rows), atol=1e-3)
    assert np.std(predictions(filled, rows)[:, 1] - rows["mean"]) < 0.2


def test_a_fill_value_with_a_knot_to_itself_harms_no_other_row():
    rows = table()
    rows.loc[0, ["x", "y"]] = 5, 9.97e36
    model = gradfit.fit(rows, "y ~ s(x) + s(z) + s(t) + s(g) + u", quantile=0.9)
    assert np.std((predictions(model, rows) - rows["mean"])[1:]) < 0.2


def test_a_fill_value_with_a_free_level_to_itself_is_out_of_reach_and_harms_no_other_row():
    rows = table()
    rows.loc[0, ["h", "y"]] = "d", 9.97e36
    with pytest.warns(gradfit.ConvergenceWarning):
        model = gradfit.fit(rows, "y ~ s(x) + s(z) + s(t) + s(g) + u + h", quantile=0.5)
    assert np.std((predictions(model, rows) - rows["mean"])[1:]) < 0.2


def test_a_quantile_inside_a_mass_of_ties_stays_on_it():
    rows = table(6000)
    rows["y"] = np.where(rows["idle"] < 0.6, 0, np.exp(rows["x"] + rows["noise"] / 2))
    model = gradfit.fit(rows, "y ~ s(x) + s(z)", quantile=[0.2, 0.9])
    low, high = predictions(model, rows).T
    assert abs(low).max() < 0.01
    assert np.mean(abs(np.log(high) - rows["x"] - NormalDist().inv_cdf(0.75) / 2)) < 0.08


@pytest.mark.parametrize("options", [{}, {"quantile": 0.9}, {"loss": "huber"}], ids=str)
@pytest.mark.parametrize("target", ["3 + 0 * x", "0 * x", "2 * x - z"])
def test_a_target_without_noise_is_fitted_exactly(options, target):
    rows = table(200).eval(f"y = {target}")
    model = gradfit.fit(rows, "y ~ s(x) + s(z)", **options)
    assert_allclose(predictions(model, rows), rows["y"], atol=1e-5)


@pytest.mark.parametrize("quantile", [0.5, 0.9, 0.99])
def test_a_quantile_follows_steps_that_have_no_noise(quantile):
    rows = pd.DataFrame({"k": np.random.default_rng(0).integers(12, size=2000)}).eval("y = k % 3")
    model = gradfit.fit(rows, "y ~ s(k)", quantile=quantile)
    assert model.converged_
    assert_allclose(predictions(model, rows), rows["y"], atol=1e-4)


@pytest.mark.parametrize("line", ["z", "s(z)"])
def test_a_steep_line_does_not_widen_a_quantiles_bandwidth(line):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.uniform(0, 6, 3000), "z": random.uniform(-1, 1, 3000)})
    mean = 1e6 * rows["z"] + np.sin(rows["x"])
    rows["y"] = mean + 0.1 * random.normal(size=3000)
    model = gradfit.fit(rows, f"y ~ {line} + s(x)", quantile=0.9)
    assert np.median(abs(predictions(model, rows) - mean - 0.1 * NormalDist().inv_cdf(0.9))) < 0.02


@pytest.mark.parametrize("seed", range(8))
def test_a_far_tail_is_not_misled_by_rows_that_the_first_fit_misses(seed):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": random.uniform(0, 6, 2000), "z": random.lognormal(0, 1.5, 2000)})
    mean = rows["z"] + rows["x"] ** 2 / 9
    rows["y"] = mean + 0.01 * random.normal(size=2000)
    model = gradfit.fit(rows, "y ~ s(z) + s(x)", quantile=0.999, se=None)
    truth = mean + 0.01 * NormalDist().inv_cdf(0.999)
    assert np.median(abs(predictions(model, rows) - truth)) < 1


@pytest.mark.parametrize("options", [{}, {"quantile": 0.8}], ids=str)
def test_units_do_not_matter(options):
    rows = table()
    other = rows.assign(
        y=1e-30 * (rows["y"] + 100), x=1e9 * rows["x"], u=rows["u"] / 1e12, w=1e5 * rows["w"]
    )
    model, scaled = (
        gradfit.fit(each, EVERY_KIND, weights="w", **options) for each in (rows, other)
    )
    assert_allclose(1e30 * predictions(scaled, other) - 100, predictions(model, rows), atol=1e-5)


@pytest.mark.parametrize("held", [60_000, 1000])
@pytest.mark.parametrize("options", [{"cluster": "g"}, {"quantile": [0.2, 0.8]}], ids=str)
def test_blocks_and_dask_give_the_fit_of_a_frame(options, held, tmp_path, monkeypatch, client):
    monkeypatch.setattr("gradfit.solvers.curves.fit.HELD", held)
    monkeypatch.setattr("gradfit.solvers.curves.fit.SAMPLE", 700)
    rows, path = table(), tmp_path / "rows.parquet"
    rows.to_parquet(path, row_group_size=400)
    expected = gradfit.fit(rows, EVERY_KIND, weights="w", **options)
    monkeypatch.setattr("gradfit.tables.opening.fit_in_memory", lambda *_: False)
    monkeypatch.setattr("gradfit.runtime.blocks.budget.LARGEST_BLOCK", 30_000)
    for where in {}, {"scheduler": client}:
        model = gradfit.fit(path, EVERY_KIND, weights="w", **options, **where)
        assert_allclose(predictions(model, rows), predictions(expected, rows), atol=1e-7)
        assert_allclose(model.tidy()["std_error"], expected.tidy()["std_error"], rtol=1e-6)


def test_a_sample_only_leads_to_the_fit_of_all_the_rows(monkeypatch):
    """The sample misses a rare level of a plain category."""
    rows = table(3000).assign(h=lambda rows: rows["h"].mask(rows.index.isin([7, 1201]), "d"))
    formula = "y ~ s(x) + s(z) + s(t) + s(g) + u + h"
    expected = gradfit.fit(rows, formula, quantile=0.7)
    monkeypatch.setattr("gradfit.solvers.curves.fit.HELD", 1000)
    monkeypatch.setattr("gradfit.solvers.curves.fit.SAMPLE", 400)
    model = gradfit.fit(rows, formula, quantile=0.7)
    assert np.std(predictions(model, rows) - predictions(expected, rows)) < 0.03


def test_the_number_of_threads_does_not_matter():
    rows = table(9000)
    one, two = (gradfit.fit(rows, EVERY_KIND, quantile=LEVELS, n_jobs=jobs) for jobs in (1, 2))
    assert (predictions(one, rows) == predictions(two, rows)).all()


@pytest.mark.parametrize("formula", ["y ~ 0 + s(x) + s(g)", "y ~ 0 + s(g) + s(x)"])
def test_without_an_intercept_a_term_carries_the_level(formula):
    rows = table().eval("y = y + 1000")
    expected = predictions(gradfit.fit(rows, "y ~ s(x) + s(g)"), rows)
    assert_allclose(predictions(gradfit.fit(rows, formula), rows), expected, atol=1e-5)


def test_redundant_plain_terms_are_left_out():
    rows = table().eval("v = 2 * u")
    model, expected = (gradfit.fit(rows, f"y ~ s(x) + {terms}") for terms in ("u + v", "u"))
    assert model.result.redundant == ["v"]
    assert_allclose(predictions(model, rows), predictions(expected, rows))


def test_a_pair_has_only_what_the_curves_leave():
    rows = table(4000)
    rows["y"] += 6 * (rows["x"] - 0.5) * (rows["z"] - 0.5)
    model = gradfit.fit(rows, "y ~ s(x, z) + s(x) + s(z) + s(t) + u")
    assert_allclose(model.result.fits[0].smooths[0].deviation, 6 / 12, rtol=0.1)


def test_an_outlier_with_a_level_to_itself_does_not_loosen_the_levels():
    rows = table()
    rows.loc[0, ["h", "noise"]] = "d", 12
    assert predictions(gradfit.fit(rows, "noise ~ s(h)"), rows)[0] < 1


def test_clear_levels_are_found_in_few_rows():
    """The levels' F statistic is 4, though beside the whole variance of y they seem slight."""
    effects = np.linspace(-1, 1, 16) / np.linspace(-1, 1, 16).std(ddof=1) * (4 / 3) ** 0.5
    rows = {"y": np.add.outer(effects, [-1, 0, 1]).ravel(), "g": np.arange(16).repeat(3)}
    assert_allclose(dfs(gradfit.fit(rows, "y ~ s(C(g))")), 15 * (1 - 1 / 4), rtol=0.15)


def test_shrunk_levels_are_the_best_linear_predictions():
    random = np.random.default_rng(0)
    y = random.normal(size=(3000, 1)) + 2 * random.normal(size=(3000, 4))
    rows = pd.DataFrame({"y": y.ravel(), "g": np.arange(3000).repeat(4)})
    means = y.mean(axis=1)
    share = 1 - y.var(axis=1, ddof=1).mean() / 4 / means.var(ddof=1)
    found = predictions(gradfit.fit(rows, "y ~ s(C(g))"), rows)[::4]
    assert_allclose(found - y.mean(), share * (means - y.mean()), rtol=0.1)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.2}], ids=str)
def test_a_shape_holds_at_every_level(options):
    model = gradfit.fit(
        table(), "y ~ s(x, by=h, shape='decreasing') + s(z, shape='convex')", **options
    )
    grid = np.linspace(0.01, 0.99, 200)
    for level in "abc":
        along_x, along_z = ({"x": 0.5, "z": 0.5, "h": level, name: grid} for name in "xz")
        assert np.diff(predictions(model, pd.DataFrame(along_x))).max() < 1e-14
        assert np.diff(predictions(model, pd.DataFrame(along_z)), 2).min() > -1e-12


def test_fixed_effects_are_free_levels():
    rows = table()
    absorbed, terms = (
        gradfit.fit(rows, f"y ~ s(x) + s(t) + u {tail}") for tail in ("| g + h", "+ g + h")
    )
    assert_allclose(predictions(absorbed, rows), predictions(terms, rows), atol=0.01)
    found, expected = (model.tidy().set_index("term").loc["u"] for model in (absorbed, terms))
    assert_allclose(found["std_error"], expected["std_error"], rtol=1e-3)
    assert_allclose(absorbed.r2_, terms.r2_, rtol=1e-3)


def test_a_curve_of_what_the_effects_explain_is_flat():
    rows = table()
    rows["k"] = rows["g"].str[1:].astype(float)
    assert dfs(gradfit.fit(rows, "y ~ s(k) | g")).max() < 1e-3


def test_knots_may_lie_at_the_ends_of_the_doubles():
    rows = table()
    rows.loc[[0, 1], "x"] = -1.7e308, 1.7e308
    assert gradfit.fit(rows, "y ~ s(x)").converged_


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"alpha": 0.1}, "learns its own penalty"),
        ({"solver": "sgd"}, "takes no solver"),
        ({"learning_rate": 0.1}, "takes no learning_rate"),
        ({"start": [0, 0]}, "takes no start"),
        ({"early_stopping": True, "holdout": 0.2}, "takes no early_stopping"),
        ({"se": "bootstrap"}, "se must be None or 'robust'"),
        ({"se": "iid", "quantile": 0.5}, "se must be None or 'robust'"),
    ],
    ids=str,
)
def test_options_that_do_not_apply_are_refused(options, words):
    with pytest.raises(OptionError, match=words):
        gradfit.fit(table(100), "y ~ s(x)", **options)


def test_what_cannot_be_fitted_is_refused(cupy):
    with pytest.raises(OptionError, match="not on a GPU"):
        gradfit.fit(table(100), "y ~ s(x)", device="cuda")
    with pytest.raises(OptionError, match="only least squares takes fixed effects"):
        gradfit.fit(table(100), "y ~ s(x) | g", quantile=0.5)
    with pytest.raises(DataError, match="the limit is 4,000"):
        gradfit.fit(table(), "y ~ s(x, z, k=70)")

"""A table with frequencies gives what the table with each row repeated gives."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError
from gradfit.cli.commands import app

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")

QUANTILES = [0.317, 0.709]  # No group's size times one of these is whole, so optima are unique.


def table(n=240, seed=0, most=5):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({
        "x": rng.normal(size=n),
        "z": rng.uniform(1, 3, n),
        "g": rng.choice(list("abcd"), n),
        "unit": rng.integers(0, n // 6, n),
        "t": rng.integers(0, 5, n),
        "w": rng.uniform(0.5, 2, n),
        "n": rng.integers(0, most + 1, n),
    })  # fmt: skip
    rows["d"] = rows.z + rows.x**2 / 2 + rng.normal(size=n)
    return rows.assign(y=rows.x + rows.d + (rows.g == "a") + rows.z * rng.normal(size=n))


def expanded(rows):
    return rows.iloc[np.repeat(np.arange(len(rows)), rows.n)].drop(columns="n")


def assert_same(model, expected, rtol=1e-6):
    pd.testing.assert_frame_equal(model.tidy(), expected.tidy(), rtol=rtol, atol=1e-9)
    assert model.data.observations == expected.data.rows
    for one, other in zip(*(m.result.results.values() for m in (model, expected)), strict=True):
        found, wanted = one.inference, other.inference
        assert (found.method, found.df, found.clusters) == (
            wanted.method,
            wanted.df,
            wanted.clusters,
        )
        assert found.variance == pytest.approx(wanted.variance)
        if wanted.correlation is not None:
            assert_allclose(found.correlation, wanted.correlation, rtol)
        for fit, its in zip(found.fits, wanted.fits, strict=True):
            assert (fit.r2, fit.within_r2) == pytest.approx((its.r2, its.within_r2))
            assert fit.notes == its.notes
        for score, its in zip(one.scores, other.scores, strict=True):
            assert vars(score) == pytest.approx(vars(its))


def both(rows, formula, **options):
    model = gradfit.fit(rows, formula, frequencies="n", **options)
    return model, gradfit.fit(expanded(rows), formula, **options)


PLAIN, EFFECTS = "y ~ x + z + g", "y ~ x + z | unit + t"
CASES = {
    "robust": (PLAIN, {}),
    "iid": (PLAIN, {"se": "iid"}),
    "hc3": (PLAIN, {"se": "hc3"}),
    "clusters": (PLAIN, {"cluster": ["unit", "t"]}),
    "huber": (PLAIN, {"loss": "huber"}),
    "smoothed": (PLAIN, {"quantile": QUANTILES, "smoothing": "gaussian"}),
    "quantiles": (PLAIN, {"quantile": QUANTILES}),
    "quantiles iid": (PLAIN, {"quantile": QUANTILES, "se": "iid"}),
    "quantiles nid": (PLAIN, {"quantile": QUANTILES, "se": "nid"}),
    "quantiles kernel": (PLAIN, {"quantile": QUANTILES, "se": "kernel"}),
    "quantiles in clusters": (PLAIN, {"quantile": QUANTILES, "cluster": "unit"}),
    "effects": (EFFECTS, {}),
    "effects iid": (EFFECTS, {"se": "iid"}),
    "effects hc3": ("y ~ x | unit", {"se": "hc3"}),
    "effects in clusters": (EFFECTS, {"cluster": "unit"}),
    "effects huber": (EFFECTS, {"loss": "huber", "threshold": 2.0}),
    "panel": (EFFECTS, {"quantile": QUANTILES}),
    "panel in clusters": (EFFECTS, {"quantile": QUANTILES, "cluster": "t"}),
    "panel smoothed": (EFFECTS, {"quantile": 0.317, "smoothing": "gaussian"}),
    "short category": ("y ~ x + C(unit)", {"quantile": 0.317}),
    "instruments": ("y ~ x | d ~ z + I(x**2)", {}),
    "instruments and effects": ("y ~ x | t | d ~ z + I(x**2)", {"cluster": "unit"}),
    "transforms": ("scale(y) ~ center(d) + poly(x, 3) + bs(z, df=5) + cr(w, 3, 'center')", {}),
    "penalty": (PLAIN, {"alpha": 0.1}),
    "groups": ("y ~ x + scale(z)", {"by": "g"}),
    "latest": (PLAIN, {"holdout": 0.3, "holdout_by": "z", "where": "t > 0"}),
}


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("name", CASES)
def test_every_fit_is_that_of_the_expanded_table(name, weights):
    formula, options = CASES[name]
    model, expected = both(table(), formula, weights=weights, **options)
    assert_same(model, expected, 1e-4 if name.startswith(("panel", "short")) else 1e-6)


@pytest.mark.parametrize("name", ["robust", "hc3", "quantiles", "effects", "transforms", "latest"])
def test_blocks_give_the_same(name):
    (formula, options), rows = CASES[name], table()
    blocks = dd.from_pandas(rows, 3)
    model = gradfit.fit(blocks, formula, frequencies=blocks.n, **options)
    assert_same(model, gradfit.fit(expanded(rows), formula, **options))


@pytest.mark.parametrize("options", [{}, {"quantile": QUANTILES}, {"loss": "huber"}])
def test_equal_frequencies_still_count(options):
    assert_same(*both(table(101).assign(n=3), PLAIN, **options))


@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}, {"se": "iid"}])
def test_a_frequency_table_of_a_tied_target(options):
    rows = table(3000).assign(y=lambda rows: rows.y.round(), unit=lambda rows: rows.unit % 40)
    rows = rows.groupby(["y", "g", "t", "unit"]).size().reset_index(name="n")
    assert_same(*both(rows, "y ~ g + t", quantile=QUANTILES, **options))


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_level_with_one_row_of_several_observations_has_an_error(is_tied):
    rows = table(600).assign(y=lambda rows: (rows.y / 3).round() if is_tied else rows.y)
    rows.loc[0, ["g", "n"]] = "rare", 3
    for model in both(rows, "y ~ g + t", quantile=0.317):
        assert model.tidy().std_error.notna().all()


@pytest.mark.parametrize("weights", [None, "w"])
def test_rank_intervals(weights):
    models = both(table(), PLAIN, quantile=0.317, se="rank", weights=weights)
    assert_allclose(*(model.tidy()[["conf_low", "conf_high"]] for model in models))


def test_a_row_of_several_observations_is_no_singleton():
    rows = table(60).assign(n=1, rare=0.0)
    rows.loc[:3, "unit"], rows.loc[:3, "n"] = [90, 91, 92, 93], [1, 1, 2, 7]
    rows.loc[9, ["rare", "n"]] = 1, 4
    model, expected = both(rows, "y ~ x + rare | unit")
    assert_same(model, expected)
    assert model.data.notes == expected.data.notes != []


def test_a_bare_target_learns_from_the_observations():
    rows = table().drop(columns=["unit", "w"]).assign(name=[f"shop {k // 2}" for k in range(240)])
    rows.loc[::7, "x"], rows["constant"] = np.nan, np.where(rows.n, 1.0, rows.z)
    model, expected = both(rows, "y")
    assert model.data.left_out == expected.data.left_out == {"constant": "it is constant"}
    new = rows.head(20).assign(g="new", z=np.nan, name="shop 3")
    with pytest.warns(gradfit.UnseenWarning):
        assert_allclose(model.predict(new), expected.predict(new))


def test_average_effects_are_over_the_observations():
    model, expected = both(rows := table(), "y ~ x * z + I(z**2) + g", weights="w")
    pd.testing.assert_frame_equal(model.effects(), expected.effects())
    found, wanted = model.effects("z", data=rows), expected.effects("z", data=expanded(rows))
    pd.testing.assert_frame_equal(found, wanted)
    pd.testing.assert_frame_equal(model.effects(at={"x": 1}), expected.effects(at={"x": 1}))


def test_a_frequency_of_zero_is_no_row():
    rows = table()
    rows.loc[rows.g == "b", "n"] = 0
    rows.loc[rows.n == 0, "x"] = np.nan
    for formula, options in (PLAIN, {}), ("y ~ x", {"by": "g"}):
        model, expected = both(rows, formula, **options)
        assert_same(model, expected)
        assert model.data.skipped == {"rows with a frequency of zero": (rows.n == 0).sum()}
        assert (model.data.rows_dropped, model.data.rows_read) == (0, len(rows))


@pytest.mark.parametrize("options", [{}, {"quantile": 0.317}, {"cluster": "unit"}])
def test_the_bootstrap_has_the_same_distribution(options):
    model, expected = both(table(150, most=3), "y ~ x + z", se="bootstrap", draws=400, **options)
    assert_allclose(model.tidy().std_error, expected.tidy().std_error, rtol=0.15)


@pytest.mark.parametrize("formula", [PLAIN, EFFECTS])
def test_billions_of_observations_take_no_more_memory(formula):
    rows = table().assign(n=lambda rows: 2 * rows.n)
    few = gradfit.fit(rows, formula, frequencies="n")
    many = gradfit.fit(rows, formula, frequencies=rows.n.to_numpy() * 10**9)
    assert many.data.observations == 10**9 * few.data.observations
    ratio = np.sqrt(few.result.inference.df / many.result.inference.df)
    assert_allclose(many.tidy().std_error, ratio * few.tidy().std_error)
    for options in {}, {"se": "bootstrap", "draws": 20}:
        median = gradfit.fit(
            rows.assign(n=rows.n * 10**9), formula, frequencies="n", quantile=0.317, **options
        )
        assert median.converged_


def test_the_command_and_the_saved_model_count_observations(tmp_path):
    rows, path = table(), tmp_path / "model.json"
    rows.to_csv(tmp_path / "counts.csv", index=False)
    arguments = ["fit", str(tmp_path / "counts.csv"), PLAIN, "--frequencies", "n"]
    output = CliRunner().invoke(app, [*arguments, "--save", str(path)]).output
    assert f"{rows.n.sum():,} observations" in output
    assert json.loads(CliRunner().invoke(app, [*arguments, "--json"]).output)
    loaded, expected = gradfit.load(path), gradfit.fit(expanded(rows), PLAIN)
    assert_same(loaded, expected)
    assert_allclose(loaded.predict_interval(rows), expected.predict_interval(rows))


@pytest.mark.parametrize("count", [-1, 2.5, np.inf, 9.97e36])
def test_a_bad_count_is_named_with_its_row(count):
    rows = table().astype({"n": float})
    rows.loc[17, "n"] = count
    with pytest.raises(DataError, match=r"frequency in row 17 is .* whole number"):
        gradfit.fit(rows, PLAIN, frequencies="n")


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        (PLAIN, {"se": "hac"}, "order"),
        (PLAIN, {"holdout": 0.2}, "holdout_by"),
        (PLAIN, {"calibrate": 0.2, "quantile": [0.1, 0.9]}, "calibrate"),
        (PLAIN, {"alpha": "cv"}, "folds"),
        ("y ~ s(x)", {}, r"bs\("),
        ("y", {"curves": True}, r"bs\("),
    ],
)
def test_what_needs_the_separate_rows_is_refused(formula, options, reason):
    with pytest.raises(OptionError, match=reason) as caught:
        gradfit.fit(table(), formula, frequencies="n", **options)
    assert "frequencies" in str(caught.value)


@pytest.mark.parametrize("by", [None, "t"])
def test_counted_rows_are_scored_as_the_expanded_table(by, tmp_path):
    rows, saved, file = table(), tmp_path / "model.json", tmp_path / "rows.csv"
    rows.loc[rows.n == 0, "g"] = "unseen"
    model = gradfit.fit(rows, "y ~ x + g", quantile=QUANTILES, frequencies="n", by=by)
    whole = expanded(rows)
    pd.testing.assert_frame_equal(
        model.evaluate(rows, weights="w", frequencies="n"), model.evaluate(whole, weights="w")
    )
    pd.testing.assert_frame_equal(
        model.evaluate_interval(rows, frequencies=rows.n), model.evaluate_interval(whole)
    )
    model.save(saved)
    rows.to_csv(file, index=False)
    run = CliRunner().invoke(app, ["evaluate", str(saved), str(file), "--frequencies", "n"])
    assert f"{len(whole)} " in run.output

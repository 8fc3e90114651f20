"""What a user does with a fitted model that has fixed effects. The panel is synthetic."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from gradfit import GradfitError, InferenceWarning, OptionError
from gradfit.cli.commands import app
from gradfit.results.file_format import storage
from gradfit.results.file_format.conversion import encode_model
from tests.wording import unwrapped

FORMULA = "y ~ x + z | worker + region^year"


def panel(workers=40, years=6, seed=0):
    random, n = np.random.default_rng(seed), workers * years
    worker, year = np.arange(workers).repeat(years), np.tile(np.arange(years), workers)
    region, skill = random.integers(0, 3, n), random.normal(0, 3, workers)[worker]
    x, z = random.normal(size=(2, n)) + skill / 3
    return pd.DataFrame(
        {
            "y": 10 + 2 * x - z + skill + region * year / 4 + random.normal(size=n),
            "x": x,
            "z": z,
            "worker": 7 * worker + 100,
            "region": np.array(["North", "=South", "Öst"])[region],
            "year": year + 2000,
            "half": np.where(worker % 2, "odd", "even"),
        }
    )


@pytest.fixture(scope="module")
def jobs():
    return panel()


@pytest.fixture(scope="module")
def mean(jobs):
    return gradfit.fit(jobs, FORMULA, cluster=["worker", "year"])


@pytest.fixture(scope="module")
def quartiles(jobs):
    return gradfit.fit(jobs, FORMULA, quantile=[0.25, 0.75], cluster="worker")


def by_dummies(jobs, slopes=("x", "z")):
    """Return the fitted values of least squares with a column for each level."""
    cells = jobs["region"] + jobs["year"].astype(str)
    X = np.hstack([jobs[list(slopes)], pd.get_dummies(jobs["worker"]), pd.get_dummies(cells)])
    return X.astype(float) @ np.linalg.lstsq(X.astype(float), jobs["y"])[0]


def added_up(effects, jobs):
    value = effects.set_index(["effect", "level"])["estimate"].to_dict()
    rows = zip(jobs["worker"], jobs["region"], jobs["year"], strict=True)
    return np.array([value["worker", w] + value["region^year", (r, t)] for w, r, t in rows])


def axes():
    return Figure().subplots()


def test_the_effects_and_the_slopes_add_up_to_the_fit_with_dummies(mean, jobs):
    effects = mean.fixed_effects()
    assert list(effects) == ["effect", "level", "quantile", "estimate"]
    assert effects["effect"].value_counts().to_dict() == {"worker": 40, "region^year": 18}
    assert effects["quantile"].isna().all()
    expected = by_dummies(jobs)
    assert_allclose(added_up(effects, jobs) + jobs[["x", "z"]] @ mean.coef_, expected, atol=1e-7)
    assert_allclose(mean.predict(jobs), expected, atol=1e-7)
    assert mean.evaluate(jobs)["mse"].item() == pytest.approx(np.mean((jobs["y"] - expected) ** 2))
    left = jobs["y"] - by_dummies(jobs, ())
    assert mean.within_r2_ == pytest.approx(1 - mean.loss_ / np.mean(left**2))
    workers = effects[effects["effect"] == "worker"]
    assert len(jobs.merge(workers, left_on="worker", right_on="level")) == 240


def test_each_quantile_has_its_effects(quartiles, jobs):
    effects, predicted = quartiles.fixed_effects(), quartiles.predict(jobs, rearrange=False)
    assert effects["quantile"].tolist() == [0.25] * 58 + [0.75] * 58
    for k, (level, own) in enumerate(effects.groupby("quantile")):
        fitted = added_up(own, jobs) + jobs[["x", "z"]] @ quartiles.coef_[k]
        assert_allclose(predicted.iloc[:, k], fitted, atol=1e-10)
        residuals = jobs["y"] - fitted
        assert np.mean(residuals * (level - (residuals < 0))) == pytest.approx(quartiles.loss_[k])


def test_a_model_with_no_effects_has_an_empty_frame(homes):
    for by in None, "district":
        effects = gradfit.fit(homes, "price ~ area", by=by).fixed_effects()
        assert effects.empty
        assert list(effects)[-4:] == ["effect", "level", "quantile", "estimate"]


def test_each_group_has_its_effects(jobs, tmp_path):
    gradfit.fit(jobs, FORMULA, by="half").save(file := tmp_path / "groups.json")
    models = gradfit.load(file)
    effects, predicted = models.fixed_effects(), models.predict(jobs)
    for half, rows in jobs.groupby("half"):
        slopes = rows[["x", "z"]] @ models[half].coef_
        own = effects[effects["half"] == half]
        assert_allclose(added_up(own, rows) + slopes, by_dummies(rows), atol=1e-7)
        assert_allclose(predicted[rows.index], by_dummies(rows), atol=1e-7)
    assert "within R²" in models.summary()


def test_files_and_dask_are_predicted_alike(mean, jobs, tmp_path):
    jobs.to_csv(file := tmp_path / "jobs.csv", index=False)
    mean.write_predictions(file, output := tmp_path / "predicted.parquet")
    lazy_rows = dd.from_pandas(jobs, npartitions=3)
    for found in pd.read_parquet(output)["predicted_y"], mean.predict(lazy_rows).compute():
        assert_allclose(found, by_dummies(jobs), atol=1e-7)


def test_intervals_that_need_errors_for_the_levels_are_refused(mean, quartiles, jobs):
    for model in mean, quartiles:
        with pytest.raises(GradfitError, match="Fixed effects have no standard errors"):
            model.predict_interval(jobs, kind="confidence")
    with pytest.raises(GradfitError, match="calibrate"):
        mean.predict_interval(jobs)
    with pytest.warns(InferenceWarning, match="only 4.14 rows for each level"):
        quartiles.predict_interval(jobs)


@pytest.mark.parametrize("quantile", [None, [0.1, 0.9]], ids=str)
def test_calibrated_intervals_cover(quantile):
    jobs = panel(400, 20)
    model = gradfit.fit(jobs[::2], "y ~ x + z | worker", quantile=quantile, calibrate=0.3, se=None)
    assert model.evaluate_interval(jobs[1::2], 0.8)["coverage"].item() == pytest.approx(0.8, 0.05)


def test_the_summary_and_the_tables_name_effects_and_clusters(mean, quartiles, jobs):
    summary = mean.summary()
    assert "Fixed effects of worker: 40 levels." in summary
    assert "Fixed effects of region^year: 18 levels." in summary
    assert f"R² {mean.r2_:.4f}, within R² {mean.within_r2_:.4f}" in summary
    for text in summary, summary.to_markdown():
        assert "in 40 by 6 clusters of worker and year" in unwrapped(text)
    lines = gradfit.side_by_side(gradfit.fit(jobs, "y ~ x"), mean).to_markdown().splitlines()
    assert "| worker fixed effects | No | Yes |" in lines
    assert f"| Within R² |  | {mean.within_r2_:.3f} |" in lines
    assert "about zero" not in quartiles.summary()


def test_absorbed_terms_share_a_line(jobs):
    summary = gradfit.fit(jobs, "y ~ x + half + year | worker + year").summary()
    assert "or absorbed by the fixed effects: half[T.odd], year." in summary


@pytest.mark.parametrize("quantile", [None, 0.5])
@pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")
def test_a_model_with_nothing_left_to_estimate_is_saved_and_loaded(jobs, quantile, tmp_path):
    chain = pd.DataFrame({"a": [0, 0, 1, 1, 2], "b": [0, 1, 1, 2, 2], "y": [3.0, 1, 4, 1, 5]})
    singletons = gradfit.fit(chain, "y ~ 1 | a + b", quantile=quantile, cluster="a")
    for model in singletons, gradfit.fit(jobs, "y ~ year | year", quantile=quantile):
        model.save(path := tmp_path / "model.json")
        assert gradfit.load(path).summary() == model.summary()


def test_an_automatic_effect_is_shown_to_be_one():
    jobs = panel(1100, 3).assign(worker=lambda rows: "w" + rows["worker"].astype(str))
    model = gradfit.fit(jobs[["y", "x", "worker"]], "y")
    assert "worker: 1,100 levels, which are too many to list as terms" in model.summary()
    assert "fixed_effects()" in model.summary()


@pytest.mark.parametrize("quantile", [None, [0.25, 0.5]], ids=str)
def test_a_model_with_no_slopes(quantile, tmp_path):
    jobs = panel(years=5)
    gradfit.fit(jobs, "y ~ 1 | worker", quantile=quantile).save(file := tmp_path / "model.json")
    model = gradfit.load(file)
    centres = jobs.groupby("worker")["y"].agg("median" if quantile else "mean")
    assert_allclose(model.fixed_effects()["estimate"][-40:], centres, atol=1e-7)
    assert model.tidy().empty
    assert model.cov().empty
    with pytest.raises(OptionError, match="no coefficient to test"):
        model.wald_test("x = 0")
    assert "worker fixed effects" in model.summary().to_latex()
    model.report(page := tmp_path / "report.html", jobs)
    assert "Fixed effects of worker" in page.read_text()


def test_plots_of_rows_include_the_effects(mean, jobs):
    expected = by_dummies(jobs)
    points = mean.plot_residuals(jobs, axes()).collections[0].get_offsets()
    assert_allclose(points, np.column_stack([expected, jobs["y"] - expected]), atol=1e-7)
    ax = mean.plot_fit(jobs, "x", axes())
    (x, y), (grid, line) = ax.collections[0].get_offsets().T, ax.lines[0].get_data()
    assert_allclose(y - np.interp(x, grid, line), jobs["y"] - expected, atol=1e-7)
    # The effects are held at their mean, so the line is at the height of the data.
    shift = mean.coef_[1] * (np.sort(jobs["z"])[120] - jobs["z"].mean())
    assert y.mean() == pytest.approx(jobs["y"].mean() + shift)


def test_the_report_has_its_plots(quartiles, tmp_path):
    quartiles.report(page := tmp_path / "report.html")
    assert page.read_text().count("<img") == 5


def test_slopes_can_be_tested_and_effects_cannot(quartiles, jobs):
    model = gradfit.fit(jobs, FORMULA, se="iid")
    small, full = (np.sum((jobs["y"] - by_dummies(jobs, used)) ** 2) for used in ("x", "xz"))
    test = model.wald_test("z = 0")
    assert test.statistic == pytest.approx((small - full) / (full / (240 - 59)))
    assert quartiles.test_equal_slopes().df[0] == 2
    with pytest.raises(OptionError, match="is a fixed effect"):
        model.wald_test("region^year")


def test_descents_are_compared_but_have_no_contours(mean, jobs):
    runs = gradfit.compare(jobs, FORMULA, holdout=None, solver="batch", learning_rate="auto").runs
    least = np.mean((jobs["y"] - by_dummies(jobs)) ** 2)
    assert [run.train_mse for run in runs] == pytest.approx([least, least], 1e-4)
    with pytest.raises(OptionError, match="only least squares"):
        gradfit.compare(jobs, FORMULA, quantile=0.5)
    with pytest.raises(OptionError, match="fixed effects"):
        gradfit.plots.plot_path(mean, ax=axes())


@pytest.mark.parametrize(
    "spell",
    [
        lambda worker: worker,
        lambda worker: worker / 8,
        lambda worker: worker + 2**60,
        lambda worker: worker.astype("uint64") + 2**63,
        lambda worker: "w" + worker.astype(str),
        lambda worker: pd.to_datetime(worker, unit="D"),
    ],
)
def test_a_saved_or_pickled_model_keeps_its_levels(spell, jobs, tmp_path):
    jobs = jobs.assign(worker=spell(jobs["worker"]))
    model = gradfit.fit(jobs, FORMULA, cluster=["worker", "year"])
    assert set(model.fixed_effects()["level"][:40]) == set(jobs["worker"])
    model.save(file := tmp_path / "model.json")
    for other in gradfit.load(file), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict(jobs), model.predict(jobs))
        pd.testing.assert_frame_equal(other.fixed_effects(), model.fixed_effects())
        assert other.summary() == model.summary()
        assert encode_model(other.result) == encode_model(model.result)


def test_effects_do_not_push_the_covariance_out_of_a_file(monkeypatch, tmp_path):
    model, file = gradfit.fit(panel(1000, 3), "y ~ x | worker"), tmp_path / "model.json"
    monkeypatch.setattr(storage, "LIGHT_BYTES", 10_000)
    model.save(file)
    pd.testing.assert_frame_equal(gradfit.load(file).cov(), model.cov())
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(GradfitError, match="Fit fewer quantiles"):
        model.save(file)


def test_the_commands_write_the_effects(mean, jobs, tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    jobs.to_parquet("jobs.parquet")
    options = "--cluster", "worker,year", "--json", "--save", "model.json"
    found = json.loads(run("fit", "jobs.parquet", FORMULA, *options, "--fixed-effects", "fe.csv"))
    assert found["fixed_effects"] == {"worker": 40, "region^year": 18}
    assert found["fits"][0]["within_r2"] == pytest.approx(mean.within_r2_)
    errors = found["errors"]
    assert (errors["cluster_names"], errors["cluster_counts"]) == (["worker", "year"], [40, 6])
    run("summary", "model.json", "--fixed-effects", "fe.parquet")
    text, stored = pd.read_csv("fe.csv"), pd.read_parquet("fe.parquet")
    for frame in text, stored:
        assert_allclose(frame["estimate"], mean.fixed_effects()["estimate"], atol=1e-9)
    assert {"100", "'=South^2000", "Öst^2005"} <= set(text["level"])
    assert "=South^2000" in set(stored["level"])
    with pytest.raises(OptionError, match="one model at a time"):
        run("summary", "model.json", "model.json", "--fixed-effects", "fe.csv")

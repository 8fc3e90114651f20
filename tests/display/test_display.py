"""Plots, comparisons and the report."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit
from benchmarks.inputs import synthetic
from gradfit import plots
from tests.shared_data import path

HOSTILE = "<img src=x onerror=\"document.title='ran'\"> $a^$ \x1b[31m[bold]"


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def descent():
    X, y = synthetic(100, 2)
    model = gradfit.LinearRegression(
        solver="sgd", learning_rate=0.01, max_iter=4, tol=0, record_updates=150
    )
    return model.fit(X, y, X_val=X[:9], y_val=y[:9]), X, y


def test_loss_curves(descent, ax):
    history = descent[0].history_
    assert plots.plot_loss({"a": descent[0], "b": history}, ax=ax) is ax
    assert [line.get_label() for line in ax.lines] == ["a", "a, validation", "b", "b, validation"]
    assert_allclose(
        [line.get_ydata() for line in ax.lines[:2]], [history.loss, history.validation_loss]
    )
    assert ax.get_yscale() == "log"


def test_traces(descent, ax):
    plots.plot_traces(descent[0], ["x1"], ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), [0, *descent[0].history_.coef[:, 1]])


def test_a_path_has_the_updates_and_then_the_later_epochs(descent, ax):
    model = descent[0]
    plots.plot_path(*descent, ax=ax)
    assert_allclose(
        ax.lines[0].get_xydata(), [[0, 0], *model.history_.updates[:, 1:], *model.history_.coef[1:]]
    )
    assert ax.collections


def star_and_centre(ax):
    """The centre is that of the box around the innermost contour."""
    inner = next(own.vertices for own in ax.collections[0].get_paths() if len(own.vertices))
    return ax.lines[-1].get_xydata()[0], (inner.min(axis=0) + inner.max(axis=0)) / 2


def test_unfinished_paths_on_the_student_file_surround_the_optimum(ax):
    table = pd.read_csv(path("Student_Performance.csv")).drop(columns="Extracurricular Activities")
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    runs = {
        solver: gradfit.LinearRegression(solver=solver, learning_rate=rate, max_iter=3, tol=0)
        for solver, rate in [("batch", 0.1), ("minibatch", 5e-4), ("sgd", 2e-5)]
    }
    plots.plot_path({name: run.fit(X, y) for name, run in runs.items()}, X, y, terms=[1, 2], ax=ax)
    star, centre = star_and_centre(ax)
    assert_allclose(star, (2.85, 1.02), atol=0.005)
    assert_allclose(centre, star, atol=0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0.2}, {"alpha": 0.2, "l1_ratio": 0}, {"loss": "huber"}, {"loss": "absolute"}],
    ids=str,
)
def test_a_paths_star_is_the_optimum_of_the_same_objective(options, ax):
    X, y = synthetic(500, 3)
    table = pd.DataFrame(X + 5, columns=list("abc")).assign(y=y, w=np.arange(500) % 3)
    options = options | {"weights": "w", "se": None}
    short = gradfit.fit(table, "y", learning_rate=0.02, max_iter=3, tol=0, **options)
    plots.plot_path(short, table, ax=ax)
    assert_allclose(star_and_centre(ax)[0], gradfit.fit(table, "y", **options).coef_[1:], atol=1e-3)


def test_a_path_takes_an_estimators_weights(ax):
    (X, y), weights = synthetic(300, 2), np.arange(300) % 3
    y[weights == 0] = np.nan
    short = gradfit.LinearRegression(learning_rate=0.02, max_iter=3, tol=0).fit(X, y, weights)
    plots.plot_path(short, X, y, weights=weights, ax=ax)
    assert_allclose(star_and_centre(ax)[0], gradfit.LinearRegression().fit(X, y, weights).coef_)


@pytest.mark.parametrize(
    ("options", "estimated"),
    [
        ({}, False),
        ({"quantile": 0.5, "alpha": 0.01}, False),
        ({"loss": "huber"}, True),
        ({"solver": "sgd", "alpha": 0.01}, True),
        ({"solver": "batch", "by": "garden"}, True),
    ],
    ids=str,
)
def test_a_gap_that_is_not_proved_is_called_an_estimate(options, estimated, homes):
    summary = str(gradfit.fit(homes, "price ~ area", **options).summary())
    assert ("gap estimate" in summary) == estimated
    assert ("certified" in summary) != estimated


def test_the_fitted_lines_follow_a_curve(ax):
    x = np.linspace(0, 2, 51)
    gradfit.fit({"x": x, "y": x**2}, "y ~ poly(x, 2)", quantile=[0.2, 0.8]).plot_fit(ax=ax)
    assert len(ax.lines) == 2
    assert_allclose(ax.lines[1].get_ydata(), ax.lines[1].get_xdata() ** 2, atol=1e-9)


def test_residuals_and_predictions(homes):
    model = gradfit.fit(homes, "price")
    predictions = model.predict(homes)
    assert_allclose(
        model.plot_predictions(ax=Figure().subplots()).collections[0].get_offsets(),
        np.c_[homes["price"], predictions],
    )
    assert_allclose(
        model.plot_residuals(homes, Figure().subplots()).collections[0].get_offsets()[:, 1],
        homes["price"] - predictions,
    )


def test_plots_across_quantiles(homes, ax):
    model = gradfit.fit(homes, "price ~ area", quantile=[0.9, 0.1, 0.5], holdout=0.3, calibrate=0.2)
    slopes = model.tidy().query("term == 'area'").sort_values("quantile")
    _, panel = model.plot_quantiles(ax=Figure())
    assert_allclose(panel.lines[0].get_xydata(), slopes[["quantile", "estimate"]])
    band = panel.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.sort(slopes[["conf_low", "conf_high"]], axis=None))

    fan = model.plot_fan(ax=ax)
    ends = model.predict({"area": fan.lines[0].get_xdata()[[0, -1]]}).to_numpy()
    edges = fan.collections[1].get_paths()[0].vertices[:, 1]
    assert_allclose([edges.min(), edges.max()], [ends.min(), ends.max()])

    _, under, inside = model.plot_coverage(homes, Figure().subplots()).lines
    assert_allclose(
        under.get_ydata(), model.predict(homes).ge(homes["price"] - 1e-6, axis=0).mean()
    )
    assert_allclose(inside.get_ydata(), inside.get_xdata(), atol=0.15)
    held_out = model.plot_coverage(ax=Figure().subplots()).lines[1].get_ydata()
    assert_allclose(held_out, model.scores.query("set == 'test'")["coverage"])


def test_the_least_squares_line_is_that_of_the_same_rows(homes, ax):
    gradfit.fit(homes, "price ~ area", quantile=[0.1, 0.9]).plot_quantiles("area", ax=ax)
    assert_allclose(ax.lines[1].get_ydata(), np.polyfit(homes["area"], homes["price"], 1)[0])


def test_exports_keep_names_as_text(homes, tmp_path):
    name = r"=a|b_c$ \input{x} <b>50%&*"
    table = homes.rename(columns={"area": name})
    models = [gradfit.fit(table, "price", features=some) for some in ([name], [name, "age"])]
    both = gradfit.side_by_side(models)
    assert r"| =a\|b\_c\$ \\input{x} \<b\>50%\&\* |" in both.to_markdown()
    assert r"=a\textbar{}b\_c\$ \textbackslash{}input\{x\} \textless{}b" in both.to_latex()
    both.to_csv(tmp_path / "table.csv")
    saved = pd.read_csv(tmp_path / "table.csv")
    assert list(saved["term"]) == ["Intercept", "'" + name] * 2 + ["age"]
    assert_allclose(saved["std_error"][2:], models[1].tidy()["std_error"])
    assert f"({models[1].tidy()['std_error'][2]:.4g})" in both


def test_compare(homes, ax):
    result = gradfit.compare(homes, "price", learning_rate=["auto", 50], batch_size=[8, 64])
    table = result.table
    assert list(table["solver"]) == ["auto", *["batch"] * 2, *["sgd"] * 2, *["minibatch"] * 4]
    assert list(table["status"].str.startswith("diverged")) == list(table["learning_rate"] == 50)
    assert table["excess"].max() < 1e-3
    assert table["test_mse"][0] == pytest.approx(
        gradfit.fit(homes, "price", holdout=0.2).scores["mse"][1]
    )
    assert len(result.plot(ax).lines) == 4
    assert "diverged in epoch" in str(result)


@pytest.fixture
def hostile(homes):
    homes["district"] = homes["district"].replace("West", "z" + HOSTILE)
    return gradfit.fit(
        homes.rename(columns={"price": HOSTILE, "area": "_" + HOSTILE}),
        HOSTILE,
        solver="batch",
        holdout=0.2,
    )


def test_names_stay_text_in_summaries(hostile):
    assert "\x1b" not in hostile.summary()
    assert "[bold]" in hostile.summary()
    assert "<img" not in hostile._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_in_a_browser(hostile, tmp_path):
    hostile.report(page := tmp_path / "report.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    document = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    ).stdout
    assert "<title>Least squares of &lt;img" in document
    assert document.count("<img") == document.count('<img src="data:image/png') == 6
    assert "http:" not in document
    for words in "Left out id", "Coefficients", "Convergence", "Scores":
        assert words in document


def test_a_table_for_a_paper_has_chosen_terms_and_decimals(homes):
    plain = gradfit.fit(homes, "log(price) ~ area + age")
    fixed = gradfit.fit(homes, "log(price) ~ area + C(bedrooms)")
    lines = gradfit.side_by_side(plain, fixed, terms=["age", "area"], digits=2).to_markdown()
    age, _, area = (line.replace("\\*", "").split(" | ") for line in lines.splitlines()[2:5])
    assert area[:2] == ["| area", f"{plain.coef_[0]:.2f}"]
    assert age[:2] == ["| age", f"{plain.coef_[1]:.2g}"]  # It would round to zero.
    assert "For (2): Not shown: Intercept, C(bedrooms)." in lines
    with pytest.raises(gradfit.OptionError, match="Did you mean 'area'"):
        plain.summary(terms="aera")
    with pytest.raises(gradfit.OptionError, match="digits must be"):
        plain.summary(digits=-1)


@pytest.mark.parametrize("rates", [[0.1, 9], [9]])
def test_the_plot_of_a_comparison_names_the_runs_that_diverged(rates, homes):
    ax = gradfit.compare(homes, "price", solver="batch", learning_rate=rates).plot()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["batch, rate 0.1", "batch, rate 9: diverged"][-len(rates) :]

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit
from benchmarks.inputs import synthetic
from gradfit import plots
from tests.shared_data import path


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
    assert_allclose(ax.lines[0].get_xdata(), range(5))
    assert_allclose(ax.lines[0].get_ydata(), [np.mean(descent[2] ** 2), *history.loss])
    assert_allclose(ax.lines[1].get_ydata(), history.validation_loss)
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


def test_what_cannot_be_plotted_is_refused(homes, ax):
    for subject in gradfit.LinearRegression(), gradfit.fit(homes, "price ~ area", by="garden"):
        with pytest.raises(gradfit.OptionError, match="a fitted estimator, a Model, or one group"):
            plots.plot_residuals(subject, homes, ax=ax)

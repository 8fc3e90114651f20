"""Draw the pictures in the guide to descent: `make pictures`. The data are synthetic."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import gradfit
from gradfit.losses.families import GAUSSIAN, HUBER, PINBALL, SIGMOID, SQUARED, UNIFORM
from gradfit.losses.function import LossFunction

FOLDER = Path(__file__).parent / "pictures"


def panels(count):
    figure = Figure((4.8 * count, 3.6), layout="constrained")
    return figure, figure.subplots(1, count)


def draw_losses(name, criteria, reach):
    figure, (left, right) = panels(2)
    residuals = np.linspace(-reach, reach, 800)
    for label, criterion in criteria.items():
        left.plot(residuals, criterion.values(residuals), label=label)
        right.plot(residuals, criterion.derivatives(residuals))
    for ax, what in (left, "loss"), (right, "derivative"):
        ax.set(xlabel="residual", ylabel=what)
        ax.spines[["top", "right"]].set_visible(False)
    left.legend(frameon=False)
    figure.savefig(FOLDER / name, dpi=90)


def draw_descents():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 2)) @ [[1, 0.6], [0, 0.8]]
    y = X @ [3, -1] + random.normal(size=200)
    plain = {
        "tol": 0,
        "max_iter": 40,
        "batch_size": 16,
        "standardize": False,
        "fit_intercept": False,
    }
    runs = {
        solver: gradfit.LinearRegression(
            solver=solver, learning_rate=0.05, record_updates=200, trace=True, **plain
        ).fit(X, y)
        for solver in ("batch", "sgd", "minibatch")
    }
    figure, (left, right) = panels(2)
    gradfit.plots.plot_path(runs, X, y, ax=left)
    gradfit.plots.plot_loss(runs, ax=right)
    figure.savefig(FOLDER / "methods.png", dpi=90)

    figure, ax = panels(1)
    figure.set_size_inches(9, 4.5)
    gradfit.compare(
        gradfit.datasets.homes(), "price", learning_rate=["auto", 0.01], max_iter=40
    ).plot(ax)
    figure.savefig(FOLDER / "compare.png", dpi=90)


def draw_quantiles():
    levels = np.arange(1, 20) / 20
    homes = gradfit.datasets.homes()
    model = gradfit.fit(homes, "price", quantile=levels, calibrate=0.2, holdout=0.2)
    figure, (left, middle, right) = panels(3)
    model.plot_quantiles("area", ax=left)
    model.plot_fan(column="area", ax=middle)
    model.plot_coverage(ax=right)
    figure.savefig(FOLDER / "quantiles.png", dpi=75)


FOLDER.mkdir(exist_ok=True)
draw_losses(
    "losses.png",
    {
        "squared": LossFunction(SQUARED),
        "Huber, threshold 1": LossFunction(HUBER, width=1.0),
        "pinball, quantile 0.8": LossFunction(PINBALL, 0.8),
    },
    2,
)
smoothings = {"exact": PINBALL, "uniform": UNIFORM, "Gaussian": GAUSSIAN, "sigmoid": SIGMOID}
draw_losses(
    "smoothing.png", {name: LossFunction(kind, 0.8, 0.5) for name, kind in smoothings.items()}, 2
)
draw_descents()
draw_quantiles()

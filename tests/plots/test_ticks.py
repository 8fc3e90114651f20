from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure

import gradfit
from gradfit.plots.axes import axes
from gradfit.plots.ticks import mark_logarithms

UNITS = {"k": "e3", "M": "e6", "B": "e9", "T": "e12", ",": "", "\N{MINUS SIGN}": "-"}


def drawn(axis):
    """Return the ticks that are in view, with their labels."""
    axis.figure.draw_without_rendering()
    low, high = sorted(axis.get_view_interval())
    pairs = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
    return [(x, label) for x, label in pairs if low <= x <= high]


@pytest.mark.parametrize(
    ("scale", "low", "high"),
    [
        ("linear", -7_900, 13_000),
        ("linear", 1e6 + 0.1, 1e6 + 0.5),
        ("linear", 2_000, 2_020),
        ("linear", -3e5, 7e6),
        ("linear", 1e9, 1.00001e9),
        ("linear", -3e-9, 4e-9),
        ("linear", 0, 3e20),
        ("log", 4.14, 4.33),
        ("log", 4, 90),
        ("log", 3e9, 8e10),
    ],
)
def test_each_label_is_its_whole_value_and_none_overlap(scale, low, high):
    ax = axes(Figure((4, 3)).subplots())
    ax.set(xlim=(low, high))
    if scale == "log":
        ax.set_xscale("log")
        mark_logarithms(ax.xaxis)
    ticks = drawn(ax.xaxis)
    assert len(ticks) >= 2
    assert not ax.xaxis.get_offset_text().get_text()
    for x, label in ticks:
        value = float(label.get_text().translate(str.maketrans(UNITS)))
        assert value == pytest.approx(x, rel=0, abs=1e-6 * (high - low))
    boxes = [label.get_window_extent() for _, label in ticks]
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_a_fill_value_does_not_squeeze_the_other_points():
    x = np.linspace(0, 1, 200)
    model = gradfit.fit(
        {"x": x, "y": np.append(9.97e36, x[1:] + np.sin(99 * x[1:]))}, "y", quantile=0.5
    )
    for plot in model.plot_fit, model.plot_residuals, model.plot_predictions:
        ax = plot(ax=Figure().subplots())
        assert np.abs([ax.get_xlim(), ax.get_ylim()]).max() < 5
        assert ax.get_title("right") == "1 row far out of view"

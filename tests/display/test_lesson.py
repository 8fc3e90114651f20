import colorsys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit

pytestmark = pytest.mark.filterwarnings("error")


def test_momentum_and_schedules_are_crossed_at_numeric_rates_only(homes):
    grid = {"momentum": [0, 0.5], "schedule": ["constant", "invscaling"]}
    result = gradfit.compare(
        homes, "price", solver="minibatch", learning_rate=["auto", 0.01], max_iter=5, **grid
    )
    assert list(result.histories)[::2] == [
        "minibatch of 32, rate auto",
        "minibatch of 32, rate 0.01, invscaling",
        "minibatch of 32, rate 0.01, momentum 0.5, invscaling",
    ]
    for run in result.runs[2:]:
        settings = {name: getattr(run, name) for name in ("solver", "learning_rate", *grid)}
        model = gradfit.fit(homes, "price", holdout=0.2, max_iter=5, tol=0, **settings)
        assert_allclose([run.train_mse, run.test_mse], model.scores["mse"])
    assert max(map(len, str(result).splitlines())) <= 100
    assert "The report also has train MAE" in str(result)
    with pytest.raises(gradfit.OptionError, match="momentum is an empty list"):
        gradfit.compare(homes, "price", momentum=[])


def test_every_curve_starts_at_zero_in_its_methods_colour_and_falls_or_blows_up(homes):
    result = gradfit.compare(homes, "price", learning_rate=["auto", 0.01, 3, 1e200])
    ax, hues = result.plot(Figure().subplots()), {}
    for line, run in zip(ax.lines, result.runs[1:], strict=True):
        epochs, heights = line.get_data()
        hues.setdefault(run.solver, []).append(colorsys.rgb_to_hsv(*line.get_color()[:3])[0])
        assert epochs[0] == 0
        assert np.isfinite(heights).all()
        if run.status.startswith("diverged"):
            assert heights[0] < ax.get_ylim()[1] < heights[-1]
        elif run.solver != "batch":
            assert np.count_nonzero(heights[epochs < 1] < heights[0]) >= 3
    assert (
        max(map(np.ptp, hues.values())) < 0.1 < np.diff(sorted(map(np.mean, hues.values()))).min()
    )

    ax = result.plot_path(["area", "age"], Figure().subplots())
    exact = gradfit.fit(homes, "price", holdout=0.2).tidy().set_index("term")["estimate"]
    assert_allclose(ax.lines[-1].get_xydata()[0], exact[["area", "age"]])
    assert np.ptp(ax.get_xlim()) < 20 * exact["area"]


def test_the_page_has_findings_pictures_and_the_table(homes, tmp_path):
    table = homes.rename(columns={"price": "<b>$a_$", "area": "$\\x$"})
    table.to_csv(source := tmp_path / "homes.csv", index=False)
    result = gradfit.compare(source, "<b>$a_$", solver=["batch", "sgd"], learning_rate=[0.01, 3])
    result.report(tmp_path / "lesson.html")
    page = (tmp_path / "lesson.html").read_text("utf-8")
    assert "<b>" not in page
    assert page.count("<img") == 3
    assert page.index("would help: batch, rate 0.01.") < page.index("<img") < page.index("test MAE")
    assert "falling rate would help: sgd, rate 0.01." in page
    assert "the last: batch, rate 3; sgd, rate 3." in page
    with pytest.raises(gradfit.GradfitError):
        result.report(source)
    assert len(pd.read_csv(source)) == len(homes)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("price ~ area | district", {}),
        ("price ~ 1", {}),
        ("price ~ area", {"quantile": 0.9}),
        ("price", {"alpha": 900}),
    ],
)
def test_a_page_for_other_models(formula, options, homes, tmp_path):
    result = gradfit.compare(homes, formula, solver="sgd", max_iter=3, holdout=None, **options)
    result.report(tmp_path / "lesson.html")
    assert (tmp_path / "lesson.html").read_text("utf-8").count("<img") == 1
    assert ("train pinball" in str(result)) == ("quantile" in options)

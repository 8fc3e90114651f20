import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit


def test_each_groups_coefficients_and_intervals(homes):
    models = gradfit.fit(homes, "price ~ area + age", by="district", quantile=[0.8, 0.2])
    (ax,) = models.plot_coefficients("area", ax=Figure())
    rows = models.tidy().query("term == 'area' and quantile == 0.2")
    assert [text.get_text() for text in ax.get_yticklabels()] == list(rows["district"])
    assert_allclose(ax.lines[0].get_xdata(), rows["estimate"])
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 0], rows[["conf_low", "conf_high"]]
    )


def test_many_groups_make_a_histogram(homes):
    models = gradfit.fit(homes.assign(lot=np.arange(len(homes)) % 40), "price ~ area", by="lot")
    ax, _ = models.plot_coefficients(ax=Figure())
    slopes = [model.coef_[0] for model in models.values()]
    assert [bar.get_height() for bar in ax.patches] == list(
        np.histogram(slopes, len(ax.patches))[0]
    )
    assert len(models.plot_fit(ax=Figure())) == 12


def test_fits_and_predictions(homes):
    models = gradfit.fit(homes, "price ~ area", by="district")
    panels = models.plot_fit(ax=Figure())
    for ax, (name, model) in zip(panels, models.items(), strict=True):
        x, y = ax.lines[0].get_data()
        assert ax.get_title() == f"district = {name}"
        assert_allclose(y, model.intercept_ + model.coef_[0] * x)
        assert ax.get_xlim()[0] < homes["area"].min() < homes["area"].max() < ax.get_xlim()[1]
    points = models.plot_predictions(Figure().subplots()).collections[0].get_offsets()
    assert_allclose(np.sort(points[:, 1]), np.sort(models.predict(homes)))
    with pytest.raises(gradfit.OptionError, match="must be one of"):
        models.plot_fit("age", Figure())


def test_a_report_has_plots_and_keeps_labels_as_text(homes, tmp_path):
    homes["district"] = homes["district"].replace("West", "$\\no^$ <b>")
    models = gradfit.fit(
        homes.rename(columns={"area": "$a_$"}), "price", by="district", features="$a_$"
    )
    models.save(tmp_path / "models.json")
    for one, count in (models, 3), (gradfit.load(tmp_path / "models.json"), 1):
        one.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text("utf-8")
        assert page.count("<img") == count
        assert "<b>" not in page

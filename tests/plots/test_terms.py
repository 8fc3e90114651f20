"""The plots of a model with curves are checked against its predictions."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit
from tests.curved import FORMULA, curved, varying


@pytest.fixture(scope="module")
def table():
    return curved()


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    """It is a loaded one, which has no rows."""
    file = tmp_path_factory.mktemp("curves") / "model.json"
    gradfit.fit(table, FORMULA, quantile=[0.2, 0.5, 0.8]).save(file)
    return gradfit.load(file)


def panel(model, term, **options):
    (ax,) = model.plot_terms(term, ax=Figure(), **options)
    return ax


def centred(model, table, **columns):
    overall = varying(model, table, **{name: table[name] for name in columns})
    return varying(model, table, **columns) - overall.mean(axis=0)


@pytest.mark.parametrize("name", ["x", "clock", "day"])
def test_a_curve_is_what_its_column_adds(name, model, table):
    lines = panel(model, name).lines[:3]
    x = lines[0].get_xdata()
    assert (x.dtype.kind == "M") == (name == "day")
    drawn = np.transpose([line.get_ydata() for line in lines])
    assert_allclose(drawn, centred(model, table, **{name: x}), atol=1e-8)


def test_a_band_holds_the_true_curve_and_follows_its_level(model, table):
    def half_widths(level):
        ax = panel(model, "x", level=level)
        x, y = ax.lines[1].get_xydata().T
        edges = ax.collections[1].get_paths()[0].vertices
        return x, y, np.array([np.ptp(edges[edges[:, 0] == at, 1]) / 2 for at in x])

    x, y, wide = half_widths(0.99)
    assert np.mean(abs(y - 3 * (np.sin(x) - np.sin(table["x"]).mean())) < wide) > 0.85
    assert_allclose(half_widths(0.5)[2] / wide, 0.6745 / 2.5758, rtol=0.01)


def test_curves_by_level(model, table):
    lines = panel(model, "z").lines[:2]
    for line, level in zip(lines, "ab", strict=True):
        x, y = line.get_xydata().T
        assert line.get_label() == level
        assert_allclose(y, centred(model, table, z=x, kind=[level] * len(x))[:, 1], atol=1e-8)


def test_the_most_telling_levels(model, table):
    ax = panel(model, "s(shop)")
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert (names[-1], ax.get_ylabel()) == ("s00", "12 of 20 levels")
    assert_allclose(ax.lines[0].get_xdata(), centred(model, table, shop=names)[:, 0], atol=1e-8)


def test_a_map_has_north_up_and_is_grey_without_rows(model, table):
    ax = panel(model, "s(lat,long,k=5)")
    assert (ax.get_xlabel()[:4], ax.get_ylabel()[:3]) == ("long", "lat")
    mesh, veil = ax.collections
    corners = mesh.get_coordinates()
    long, lat = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T
    expected = centred(model, table, lat=lat, long=long)[:, 1]
    assert_allclose(mesh.get_array().ravel(), expected, atol=1e-8)
    is_grey = ~veil.get_array().mask
    assert (is_grey[-1, -1], is_grey[0, 0]) == (True, False)


def test_a_map_of_places_includes_the_curves_of_its_coordinates(table):
    model = gradfit.fit(table, "y ~ s(x) + s(lat) + s(long) + s(long, lat)")
    mesh = panel(model, "s(long, lat)").collections[0]
    corners = mesh.get_coordinates()
    long, lat = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2).T
    expected = centred(model, table, lat=lat, long=long)[:, 0]
    assert_allclose(mesh.get_array().ravel(), expected, atol=1e-8)


def test_the_terms_come_in_order_of_importance(model):
    titles = [ax.get_title().split("\n")[0] for ax in model.plot_terms(ax=Figure())]
    order = model.tidy().groupby("term")["importance"].sum().sort_values(ascending=False)
    assert titles == [term for term in order.index if term.startswith("s(") or term == "region"]
    assert_allclose(panel(model, "slope").lines[0].get_xdata(), 0.5, atol=0.05)


def test_a_far_value_does_not_squeeze_a_curve(table):
    table = table.assign(x=np.append(table["x"][:-1], 1e30))
    ax = panel(gradfit.fit(table, "y ~ s(x)"), "x")
    assert ax.get_xlim()[1] < 12
    assert "to 1e+30" in ax.get_xlabel()


def test_names_stay_text(table):
    name = r"$\nonsense$ <b>"
    table = table.replace({"kind": {"a": "_" + name}, "shop": {"s00": name}})
    table = table.rename(columns={"x": name, "y": "$^$", "kind": "$_$"})
    model = gradfit.fit(table, f"`$^$` ~ s(`{name}`, lat) + s(z, by=`$_$`) + s(shop)")
    model.plot_terms(ax=(figure := Figure()))
    figure.savefig(io.BytesIO())
    assert len(panel(model, "z").get_legend().get_texts()) == 2


def test_what_cannot_be_drawn_is_refused(model, table):
    with pytest.raises(gradfit.OptionError, match=r"no term 'y'\. It has 's\(x\)'"):
        model.plot_terms("y")
    with pytest.raises(gradfit.OptionError, match="needs a model with s"):
        gradfit.fit(table, "y ~ x").plot_terms()
    with pytest.raises(gradfit.OptionError, match="plot_terms"):
        model.plot_quantiles("s(x)")
    with pytest.raises(gradfit.OptionError, match="plot_terms"):
        gradfit.fit(table, "y ~ s(x)").plot_coefficients()


def test_the_other_plots_show_no_knots(model, table):
    plain = ["region[T.s]", "region[T.w]", "slope"]
    ticks = model.plot_coefficients(table, Figure().subplots()).get_yticklabels()
    assert sorted(tick.get_text() for tick in ticks) == plain
    titles = [ax.get_title() for ax in model.plot_quantiles(ax=Figure())]
    assert sorted(titles) == ["Intercept", *plain]
    x, y = model.plot_fit(table, ax=Figure().subplots()).lines[1].get_xydata().T
    assert np.ptp(y - varying(model, table, x=x)[:, 1]) < 1e-8


@pytest.mark.parametrize(
    ("hours", "ends"), [(range(5, 23), (0, 24)), (range(-12, 12), (-12, 12))], ids=["day", "signed"]
)
def test_a_cycle_starts_at_a_round_value(hours, ends):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"hour": random.choice(hours, 500)})
    rows["y"] = np.sin(rows["hour"] * np.pi / 12) + random.normal(size=500)
    model = gradfit.fit(rows, "y ~ s(hour, period=24, k=8)")
    ax = panel(model, "hour")
    x, y = ax.lines[0].get_xydata().T
    assert (x[0], x[-1], ax.get_xlabel()) == (*ends, "hour")
    between = np.linspace(*ends, 49)
    expected = model.predict({"hour": between}) - model.predict(rows).mean()
    assert_allclose(np.interp(between, x, y), expected, atol=1e-8)


def test_a_level_is_drawn_only_where_it_has_rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.uniform(0, 10, 900), "y": random.normal(size=900)})
    rows["side"] = np.where(rows["x"] < 4, "left", "right")
    model = gradfit.fit(rows, "y ~ s(x, by=side, k=11)")
    for line in panel(model, "x").lines[:2]:
        own, x = rows.loc[rows["side"] == line.get_label(), "x"], line.get_xdata()
        assert x[0] <= own.min() < x[1]
        assert x[-2] < own.max() <= x[-1]

"""The tables of a model with curves."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit.cli.view import View
from tests.curved import FORMULA, curved, varying

COLUMNS_OF = {
    "s(x)": ["x"],
    "s(lat, long, k=5)": ["lat", "long"],
    "s(z, by=kind, k=5)": ["z", "kind"],
    "s(shop)": ["shop"],
    "s(clock, period=24, k=8)": ["clock"],
    "s(day, k=6)": ["day"],
    "slope": ["slope"],
    "region": ["region"],
}


@pytest.fixture(scope="module")
def table():
    return curved().assign(w=np.arange(1500) % 3 + 1)


@pytest.fixture(scope="module")
def model(table):
    return gradfit.fit(table, FORMULA, quantile=[0.2, 0.8])


@pytest.mark.parametrize("options", [{}, {"quantile": [0.2, 0.8]}, {"memory": "300KB"}], ids=str)
def test_importance_is_the_deviation_of_what_a_term_adds(options, table):
    model = gradfit.fit(table, FORMULA, weights="w", **options)
    found = model.tidy().dropna(subset="importance").groupby("term")["importance"].agg(list)
    assert set(found.index) == set(COLUMNS_OF)
    for term, names in COLUMNS_OF.items():
        added = varying(model, table, **table[names])
        variances = np.cov(added.T, aweights=table["w"], ddof=0)
        assert_allclose(found[term], np.sqrt(np.atleast_2d(variances).diagonal()), 1e-6, 1e-7)


def test_no_table_has_a_row_for_a_knot(model, table, capsys):
    summary, mean = model.summary(), gradfit.fit(table, "y ~ s(x) + slope")
    View(json=True).show({"": model})
    both = gradfit.side_by_side(model, mean, gradfit.fit(table, "y ~ x"))
    exports = [one.to_markdown().replace("\\", "") for one in (summary, both)]
    exports += [summary.to_csv(), summary.to_latex().replace("{[}", "["), model._repr_html_()]
    printed = capsys.readouterr().out
    for text in summary, model.summary(detail=True), both, printed, *exports:
        assert "s(shop)" in text
        assert ")[" not in text
    content = json.loads(printed)
    assert content["formula"] == FORMULA
    tidy = model.tidy().query("quantile == 0.8").set_index("term")
    assert content["fits"][1]["df"] == tidy["df"].dropna().to_dict()
    assert tidy["df"][["slope", "region"]].tolist() == [1, 2]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(summary.to_csv())), model.tidy())


def test_a_summary_of_some_terms(model):
    summary = model.summary(terms=["x", "s(clock,period=24)", "region"])
    terms, coefficients = (one for one in summary.sections if one.header[:1] == ["term"])
    assert [row[0] for row in terms.rows] == ["s(x)", "s(clock, period=24, k=8)", "region"]
    assert [row[0] for row in coefficients.rows[:4:2]] == ["region[T.s]", "region[T.w]"]
    assert "s(shop)" in " ".join(coefficients.notes)


def test_tests_are_of_the_plain_terms(model):
    assert list(model.cov(0.2)) == ["Intercept", "slope", "region[T.s]", "region[T.w]"]
    slope = model.tidy().query("term == 'slope'")
    assert model.wald_test("slope@0.2 = 0").statistic == pytest.approx(
        slope["statistic"].iloc[0] ** 2
    )
    assert model.test_equal_slopes().df[0] == 3
    for test in model.wald_test, model.test_equal_slopes:
        with pytest.raises(gradfit.OptionError, match="shrunk by a penalty"):
            test("s(x)")


@pytest.mark.parametrize(("by", "heading"), [("kind", "Terms"), ("shop", "Importance, across")])
def test_groups(by, heading, table):
    models = gradfit.fit(table, "y ~ s(x, k=8) + slope", by=by)
    assert heading in models.summary()
    assert ")[" not in models.summary()
    assert (models.tidy()["term"] == "s(x, k=8)").sum() == len(models)


def test_descents_are_refused(model, table):
    for target, options in ("y ~ s(x)", {}), ("y", {"curves": True}):
        with pytest.raises(gradfit.OptionError, match="stiffness of a curve"):
            gradfit.compare(table, target, **options)
    with pytest.raises(gradfit.OptionError, match="no path to draw"):
        gradfit.plots.plot_path(model)


def test_a_prediction_interval_with_more_knots_than_rows():
    model = gradfit.fit(curved(300), FORMULA.replace("k=5", "k=20"))
    assert len(model.terms) > 400
    assert 0.85 < model.evaluate_interval(curved(3000, seed=1), 0.9)["coverage"].item() < 0.95


def test_a_chosen_scale_is_named(table):
    table = table[["x", "slope"]].assign(y=np.exp(table["y"] / 2))
    model = gradfit.fit(table, "y", quantile=0.5, curves=True)
    assert "The scale log(y) was chosen" in model.summary()
    assert "adds to log(y)" in model.summary()
    again = gradfit.fit(table, model.formula, quantile=0.5)
    assert_allclose(np.exp(again.predict(table)), model.predict(table))

"""A database that runs the exported query gives what `predict` gives."""

import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlglot
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit.cli.commands import app
from gradfit.design.terms.scales import Scale
from gradfit.design.terms.syntax import TRANSFORMS
from gradfit.results.sql.predictions import _sorted
from tests.databases import opened
from tests.results.models import MODELS, model_of, new_rows, table

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.UnseenWarning")

FIXTURES = Path(__file__).parents[1] / "fixtures"
ODD = ["it's", 'a "b"', "back\\slash\\", "'); DROP TABLE rows; --", "`", "?", "%s", "a\nb", "$$é"]


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgres"])
def database(request):
    with opened(request.param) as database:
        yield database


def assert_same(database, model, rows, table="rows", types=None, **options):
    found = database.run(
        model.to_sql(table, dialect=database.dialect, **options), rows, table, types
    )
    expected = pd.DataFrame(model.predict(rows, **options))
    assert list(found) == list(expected)
    assert expected.notna().any(axis=None)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_term(database, name):
    for unseen in "empty", "average":
        assert_same(database, model_of(name), new_rows(), unseen=unseen, original_scale=True)


def test_the_models_use_every_transform():
    formulas = " ".join(formula for formula, _ in MODELS.values())
    assert [name for name in TRANSFORMS if f"{name}(" not in formulas] == ["Q"]


@pytest.mark.parametrize("name", MODELS)
def test_bigquery_parses(name):
    query = model_of(name).to_sql("rows", dialect="bigquery", schema="sales")
    assert "`sales`.`rows`" in sqlglot.parse_one(query, read="bigquery").sql("bigquery")


@pytest.mark.parametrize("name", ["filled", "extremes", "groups", "curves"])
def test_bigquery_gives_the_predictions_once_it_is_transpiled(name):
    model, rows = model_of(name), new_rows()
    query = model.to_sql("rows", dialect="bigquery", unseen="empty")
    with opened("duckdb") as database:
        database.connection.execute("SET TimeZone = 'UTC'")
        found = database.run(sqlglot.transpile(query, "bigquery", "duckdb")[0], rows)
    assert list(found) == ["predicted_y_q0_5", "predicted_y_q0_1", "predicted_y_q0_9"]
    assert_allclose(found, model.predict(rows, unseen="empty"), rtol=1e-9)


@pytest.mark.parametrize("name", ["format-1", "format-2-splines", "format-4", "grouped-format-1"])
def test_an_earlier_model_file_is_exported(database, name):
    model, rows = gradfit.load(FIXTURES / f"{name}.json"), pd.read_csv(FIXTURES / f"{name}.csv")
    variables = {
        name: model.predictor.recipe.variables[name] for name in model.predictor.recipe.inputs
    }
    dates = {
        name: pd.to_datetime(rows[name]) for name in variables if variables[name].kind == "date"
    }
    assert_same(database, model, rows[list(variables)].assign(**dates), unseen="empty")


def test_quantiles_may_be_left_as_fitted(database):
    model, rows = model_of("many quantiles"), new_rows()
    assert not model.predict(rows, rearrange=False, unseen="empty").equals(
        model.predict(rows, unseen="empty")
    )
    assert_same(database, model, rows, rearrange=False, unseen="empty")


@pytest.mark.parametrize("scale", [Scale("log", 20.0), Scale("sqrt", 9.0), Scale("log")])
def test_a_chosen_scale_is_undone(database, scale):
    result = model_of("extremes").result
    model = gradfit.Model(replace(result, recipe=replace(result.recipe, scale=scale)))
    assert_same(database, model, new_rows())


@pytest.mark.parametrize("count", [len(ODD), 150])
def test_names_and_levels_stay_text(database, count):
    rng, levels = np.random.default_rng(0), [*ODD, "__SENTINEL__LB__"]
    levels += [f"level {k}" for k in range(count - len(ODD))]
    rows = pd.DataFrame({name: rng.normal(size=600) for name in ["t", *ODD]})
    rows["Straße ?"], rows["a.b"] = rng.choice(levels, 600), rng.choice(ODD, 600)
    name = "x\"; DROP TABLE 'rows' -- \\"
    assert_same(database, gradfit.fit(rows, ODD[1], se=None), rows, name)
    model = gradfit.fit(rows, "t", features=ODD[:2], by="a.b", se=None)
    assert_same(database, model, rows, name)
    query = sqlglot.parse_one(model.to_sql(name, dialect="bigquery"), read="bigquery")
    assert set(ODD) <= {text.name for text in query.find_all(sqlglot.exp.Literal)}
    assert name in {one.name for one in query.find_all(sqlglot.exp.Table)}


def test_thousands_of_levels_and_hundreds_of_groups(database):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"worker": rng.integers(0, 3000, 9000), "x": rng.normal(size=9000)})
    rows["firm"], rows["y"] = rng.integers(0, 120, 9000).astype(str), rng.normal(size=9000)
    rows["firm"], rows["year"] = "firm " + rows["firm"], rng.integers(0, 3, 9000)
    new = rows[:300].assign(worker=np.arange(2800, 3100), year=rng.integers(0, 4, 300))
    model = gradfit.fit(rows, "y ~ x | worker + firm^year", se=None)
    assert_same(database, model, new, unseen="empty")
    models = gradfit.fit(rows, "y ~ scale(x) + C(worker % 40)", by="firm", se=None)
    assert_same(database, models, new, unseen="empty")


def test_a_wide_model_and_a_deep_expression(database):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1011))).add_prefix("x")
    assert_same(database, gradfit.fit(rows, "x0", alpha=1.0, l1_ratio=0), rows[:5])
    deep = "maximum(-99, 1 - " * 90 + "z" + ")" * 90
    assert_same(database, gradfit.fit(table(), f"y ~ {deep}", alpha=1.0, l1_ratio=0), table(9))


def test_levels_are_found_whatever_the_type_of_their_column(database):
    rows = table(40).assign(flag=lambda rows: rows["flag"].astype(int), code=[7, 300] * 20)
    model = gradfit.fit(table(), "y ~ C(m) + C(code) + flag + k")
    types = {"m": "DOUBLE PRECISION", "k": "NUMERIC(9, 2)"}
    assert_same(database, model, rows, types=types)
    assert_same(database, model, rows, types={"m": "TEXT", "flag": "TEXT"})


def test_a_column_that_was_read_in_any_case_still_is(database):
    model = gradfit.fit(table(), "y ~ g + I(x * (h == 'A'))", any_case=["g", "h"])
    rows = table(6).assign(g=["north", "NORTH ", "East"] * 2, h=["a", "A", "B"] * 2)
    assert_same(database, model, rows)


def test_times_are_on_the_clock_of_their_zone(database):
    rows = table()
    rows["at"] = (rows["at"] + pd.Timedelta(days=20_000)).dt.tz_localize("UTC")
    rows["at"] = rows["at"].dt.tz_convert("America/New_York")
    formula = "y ~ at + hour(at) + dayofyear(at) + I(at > '2024-03-01') + s(at, period=7, k=5)"
    if database.dialect != "sqlite":
        database.connection.execute("SET TimeZone = 'America/New_York'")
    assert_same(database, gradfit.fit(rows, formula), rows)


def test_what_predict_refuses_is_null(database):
    model = gradfit.fit(table(), "y ~ log(x) + sqrt(x + k + 9) + I(1 / m) + I(x**0.3) + exp(z) + g")
    rows = table(7)
    rows.loc[0, "x"], rows.loc[1, "x"], rows.loc[2, "k"], rows.loc[3, "m"] = 0, -1, -99, 0
    rows.loc[4, "z"], rows.loc[5, "g"] = 800, "Centre"
    found = database.run(model.to_sql("rows", dialect=database.dialect), rows)
    assert found["predicted_y"].isna().tolist() == [True] * 6 + [False]


def test_not_a_number_is_missing(database):
    model = gradfit.fit(table(gaps=0.1), "y ~ x + C(m)", missing="fill")
    rows = table(2)[["x", "m"]].assign(x="NaN", m="NaN")
    query = model.to_sql("rows", dialect=database.dialect)
    if database.dialect == "sqlite":  # It stores no NaN, and an import leaves empty text.
        rows = rows.assign(x="", m="")
    found = database.run(query, rows, types=dict.fromkeys("xm", "DOUBLE PRECISION"))
    assert_allclose(found["predicted_y"], model.predict({"x": [None] * 2, "m": [None] * 2}))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 7, 12, 33, 99])
def test_the_network_sorts(n, monkeypatch):
    monkeypatch.setattr(
        "gradfit.results.sql.predictions.Node", lambda op, *two: getattr(np, op)(*two)
    )
    values = np.random.default_rng(n).normal(size=(n, 500))
    assert_allclose(_sorted(list(values)), np.sort(values, axis=0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": "a", "dialect": "oracle"}, "dialect must be"),
        ({"table": ""}, "table must be a name"),
        ({"table": "a", "schema": 3}, "schema must be a name"),
        ({"table": "a\0b"}, "null character"),
        ({"table": "a", "unseen": "zero"}, "unseen must be"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(gradfit.OptionError, match=message):
        model_of("columns").to_sql(**arguments)


def test_limits_are_stated(monkeypatch):
    quantiles = gradfit.fit(table(), "y ~ 1", quantile=list(np.arange(1, 102) / 103), se=None)
    with pytest.raises(gradfit.OptionError, match="101 quantiles, and the limit for SQLite is 100"):
        quantiles.to_sql("rows", dialect="sqlite")
    monkeypatch.setattr("gradfit.results.sql.predictions.MAX_COEFFICIENTS", 5)
    with pytest.raises(gradfit.OptionError, match="has 7 coefficients"):
        model_of("columns").to_sql("rows")


def test_the_command_writes_the_query(tmp_path):
    (model := model_of("falling")).save(saved := tmp_path / "model.json")
    arguments = ["export", str(saved), "rows", "--dialect", "sqlite", "--schema", "main"]
    printed = CliRunner().invoke(app, [*arguments, "--original-scale"]).stdout
    CliRunner().invoke(app, [*arguments, "--original-scale", "-o", str(tmp_path / "query.sql")])
    assert printed == (tmp_path / "query.sql").read_text()
    assert sqlite3.complete_statement(printed)
    with opened("sqlite") as database:
        found = database.run(printed, table(9))
    assert_allclose(found, model.predict(table(9), original_scale=True))

"""A level that no training row has gets the mean of the predictions at the known levels."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError, UnseenWarning

N = 900
pytestmark = pytest.mark.filterwarnings("ignore::gradfit.UnseenWarning")


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": random.normal(size=N),
            "g": random.choice(["a", "b", "c"], N, p=[0.6, 0.3, 0.1]),
            "h": random.choice(["u", "v"], N, p=[0.3, 0.7]),
            "w": random.uniform(0.5, 3, N),
            "t": np.arange(N),
        }
    )
    steps = table["g"].map({"a": 0, "b": 2, "c": 7})
    return table.assign(y=steps * (1 + table["x"] + (table["h"] == "u")) + random.normal(size=N))


def averaged(model, table, new, names):
    """Average the model's own predictions over the known levels of some columns."""
    if not names:
        return model.predict(new, rearrange=False).to_numpy()
    name, *others = names
    shares = table.groupby(name)["w"].sum() / table["w"].sum()
    return sum(
        share * averaged(model, table, new.assign(**{name: level}), others)
        for level, share in shares.items()
    )


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x + g + h", {"quantile": [0.2, 0.8]}),
        ("0 + g + x:h", {}),
        ("x * g * h", {}),
        ("poly(x, 2):g + h", {}),
        ("x + g + h", {"alpha": 0.1}),
        ("x | g + h", {}),
        ("x:g | g + h", {"quantile": 0.5}),
        ("s(x, by=g) + s(h)", {}),
        ("s(x) + s(g, h)", {}),
    ],
)
def test_the_average_is_weighted_by_the_rows(table, right, options, tmp_path):
    model = gradfit.fit(table, f"y ~ {right}", weights="w", unseen="average", **options)
    model.save(tmp_path / "model.json")
    rows, cases = table[:5], [[], ["g"], ["h"], ["g", "h"]]
    new = pd.concat([rows.assign(**dict.fromkeys(names, "new")) for names in cases])
    expected = np.concatenate([averaged(model, table, rows, names) for names in cases])
    for one in model, gradfit.load(tmp_path / "model.json"):
        assert_allclose(one.predict(new, rearrange=False), expected, atol=1e-9)


def test_the_base_level_does_not_matter(table):
    new = table[:5].assign(g="new")
    models = [gradfit.fit(table, f"y ~ x * C(g, base='{base}') * h") for base in "ac"]
    assert_allclose(*(model.predict(new, unseen="average") for model in models))
    bands = (model.predict_interval(new, kind="confidence", unseen="average") for model in models)
    assert_allclose(*bands)


def test_the_confidence_interval_is_that_of_the_mean_row(table):
    model = gradfit.fit(table, "y ~ x + g", se="iid", unseen="average")
    dummies = pd.get_dummies(table["g"], drop_first=True, dtype=float)
    plain = gradfit.fit(table.join(dummies), "y ~ x + b + c", se="iid")
    assert_allclose(
        model.predict_interval({"x": [2.0], "g": ["new"]}, kind="confidence"),
        plain.predict_interval(dummies.mean().to_frame().T.assign(x=2.0), kind="confidence"),
    )


def test_a_new_combination_of_effects_gets_their_mean(table):
    table = table[(table["g"] != "c") | (table["h"] != "u")]
    model = gradfit.fit(table, "y ~ 1 | g^h", unseen="average")
    with pytest.warns(UnseenWarning, match=r"2 rows: 'c\^u', 'new\^v' in 'g\^h'"):
        found = model.predict({"g": ["c", "new"], "h": ["u", "v"]})
    assert_allclose(found, table["y"].mean())


def test_the_defaults(table):
    new = table[:2].assign(g=["a", "new"])
    bare, formula = gradfit.fit(table, "y"), gradfit.fit(table, "y ~ g")
    assert bare.predict(new).notna().all()
    assert bare.predict(new, unseen="empty").isna().tolist() == [False, True]
    assert gradfit.fit(table, "y", unseen="empty").predict(new).isna().tolist() == [False, True]
    for model, options in (formula, {}), (bare, {"unseen": "error"}):
        with pytest.raises(DataError, match=r"'new' in row 1.*unseen='average'"):
            model.predict(new, **options)


def test_one_warning_counts_the_rows_and_names_the_levels(table, tmp_path, either_reader):
    model = gradfit.fit(table, "y")
    table.loc[[0, 400, 899], "g"], table.loc[[400, 800], "h"] = ["zed", "new", "zed"], "other"
    table.to_csv(path := tmp_path / "new.csv", index=False)
    for use in model.predict, model.evaluate, model.predict_interval:
        with pytest.warns(UnseenWarning) as caught:
            use(path)
        (warning,) = caught
        assert str(warning.message).endswith("4 rows: 'new', 'zed' in 'g'; 'other' in 'h'.")
    with pytest.warns(UnseenWarning, match="in 4 rows"):
        model.write_predictions(path, tmp_path / "out.csv")


@pytest.mark.parametrize("right", ["x * g", "x | g", "x + s(g)"])
def test_held_out_rows_get_the_average(table, right, tmp_path, either_reader):
    table.loc[850:, "g"] = "new"
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"holdout": 800, "holdout_by": "t"}
    with pytest.warns(UnseenWarning, match="50 held-out rows: 'new' in 'g'"):
        model = gradfit.fit(path, f"y ~ {right}", missing="fill", **options)
    errors = (model.predict(table) - table["y"])[800:]
    assert_allclose(model.scores[["rows", "mse"]].iloc[1], [100, (errors**2).mean()])
    assert gradfit.fit(path, f"y ~ {right}", **options).data.rows_held_out == 50


def test_a_descent_needs_no_held_out_row_with_known_levels(table):
    table.loc[800:, "g"] = "new"
    model = gradfit.fit(table, "y", holdout=800, holdout_by="t", solver="batch")
    assert model.scores["rows"].tolist() == [800, 100]
    assert model.plot_residuals()


def test_a_group_with_no_model_is_not_predicted(table):
    model = gradfit.fit(table, "y", by="h")
    new = table[:3].assign(g=["new", "a", "a"], h=["u", "new", "v"])
    with pytest.warns(UnseenWarning, match="1 row: 'new' in 'g'.*no prediction for 1 row: 'new'"):
        assert model.predict(new).isna().tolist() == [False, True, False]


def test_a_file_without_shares_says_what_to_do(table, tmp_path):
    gradfit.fit(table, "y ~ g").save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    del saved["recipe"]["shares"]
    path.write_text(json.dumps(saved))
    with pytest.raises(OptionError, match="Fit the model again"):
        gradfit.load(path).predict({"g": ["new"]}, unseen="average")

"""A transform of the target is undone, as the same arithmetic by hand would undo it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit.api.fit import fit_table
from gradfit.api.request import open_request
from gradfit.cli.commands import app
from gradfit.design.terms.scales import Scale
from gradfit.options import Spec

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.uniform(0, 1, 601), "a b": RNG.uniform(1, 2, 601)})
ROWS["g"], ROWS["w"] = RNG.choice(["p", "q"], 601), RNG.integers(0, 4, 601)
ROWS["y"] = np.exp(2 + ROWS["x"] + RNG.uniform(-0.3, 0.3, 601))
Y, A = ROWS["y"].to_numpy(), ROWS["a b"].to_numpy()[:, None]
LOGS = np.log(Y)

RISING = {
    "y": lambda z: z,
    "log(y)": np.exp,
    "np.log1p(y)": np.expm1,
    "log10(y + 3)": lambda z: 10**z - 3,
    "2 * log2(y / 7) - 1": lambda z: 7 * 2 ** ((z + 1) / 2),
    "sqrt(y)": np.square,
    "y^0.25": lambda z: z**4,
    "(y + 100)**2": lambda z: np.sqrt(z) - 100,
    "scale(log(y))": lambda z: np.exp(z * LOGS.std(ddof=1) + LOGS.mean()),
    "log(log(y))": lambda z: np.exp(np.exp(z)),
    "arcsinh(y)": np.sinh,
    "1.01**y": lambda z: np.log(z) / np.log(1.01),
    "-1 / (y + 50)": lambda z: -1 / z - 50,
    "log(y / `a b`)": lambda z: np.exp(z) * A,
    "log(y) / `a b`": lambda z: np.exp(z * A),
    "center(y) - 2 * center(`a b`)": lambda z: z + Y.mean() + 2 * (A - A.mean()),
}
FALLING = {
    "-log(y)": lambda z: np.exp(-z),
    "1 / (y + 50)": lambda z: 1 / z - 50,
    "log(100 - y)": lambda z: 100 - np.exp(z),
    "x - y": lambda z: ROWS[["x"]].to_numpy() - z,
}


@pytest.mark.parametrize("left", [*RISING, *FALLING])
def test_quantiles_and_intervals_pass_through_the_inverse(left):
    model = gradfit.fit(ROWS, f"{left} ~ x", quantile=[0.1, 0.5, 0.8])
    expected = np.sort((RISING | FALLING)[left](model.predict(ROWS).to_numpy()))
    found = model.predict(ROWS.drop(columns="y"), original_scale=True)
    levels = [0.1, 0.5, 0.8] if left in RISING else [0.2, 0.5, 0.9]
    assert list(found) == [f"predicted_y_q{level}" for level in levels]
    assert_allclose(found, expected, rtol=1e-12)
    assert_allclose(model.predict_interval(ROWS, original_scale=True), expected[:, ::2], 1e-12)
    scores, errors = model.evaluate(ROWS, original_scale=True), Y[:, None] - expected
    assert_allclose(scores["pinball"], (errors * (levels - (errors < 0) * 1.0)).mean(axis=0))
    assert_allclose(scores["coverage"], levels, atol=0.01)


@pytest.mark.parametrize("left", [*RISING, *FALLING])
def test_a_mean_is_smeared_over_the_weighted_residuals(left, tmp_path):
    model = gradfit.fit(ROWS.assign(w=ROWS["w"] + 1), f"{left} ~ x", weights="w")
    inverse, centres = (RISING | FALLING)[left], model.predict(ROWS).to_numpy()[:, None]
    residuals = model.result.recipe.target_values(model.result.sample("train").columns, str)
    expected = np.average(inverse(centres + residuals - centres.T), 1, ROWS["w"] + 1)
    model.save(tmp_path / "model.json")
    for one in model, gradfit.load(tmp_path / "model.json"):
        assert_allclose(one.predict(ROWS, original_scale=True), expected, rtol=1e-9)
    bounds = np.sort(inverse(model.predict_interval(ROWS).to_numpy()))
    assert_allclose(model.predict_interval(ROWS, original_scale=True), bounds, rtol=1e-12)
    low, high = model.predict_interval(ROWS, kind="confidence", original_scale=True).to_numpy().T
    assert ((low < expected) & (expected < high)).all()


@pytest.mark.parametrize("left", ["log(y)", "log(log(y))"])
def test_blocks_and_groups_smear_as_one_table_does(left, tmp_path):
    pd.concat([ROWS] * 10).to_parquet(path := tmp_path / "rows.parquet", row_group_size=700)
    whole = gradfit.fit(ROWS, f"{left} ~ x", weights="w").predict(ROWS, original_scale=True)
    blocks = gradfit.fit(path, f"{left} ~ x", weights="w", memory="100KB")
    assert_allclose(blocks.predict(ROWS, original_scale=True), whole, rtol=1e-9)
    models, some = gradfit.fit(ROWS, f"{left} ~ x", by="g"), ROWS["g"] == "q"
    alone = gradfit.fit(ROWS[some], f"{left} ~ x").predict(ROWS[some], original_scale=True)
    assert_allclose(models.predict(ROWS, original_scale=True)[some], alone, rtol=1e-9)


def test_fixed_effects_are_smeared_as_their_levels_would_be():
    absorbed, plain = (gradfit.fit(ROWS, f"log(y) ~ x {sign} g") for sign in "|+")
    assert_allclose(*(model.predict(ROWS, original_scale=True) for model in (absorbed, plain)))


def test_a_target_of_dates_is_fitted_but_not_undone():
    rows = ROWS.assign(y=pd.to_datetime(Y, unit="D"))
    model = gradfit.fit(rows, "log(y - '1970-01-02') ~ x")
    with pytest.raises(gradfit.OptionError, match="not a column of numbers"):
        model.predict(rows, original_scale=True)


def test_a_column_of_the_target_is_never_filled():
    model = gradfit.fit(ROWS, "log(y / `a b`) ~ x + `a b`", missing="fill")
    found = model.predict({"x": [None, 0.5], "a b": [1, None]}, original_scale=True)
    assert found.isna().tolist() == [False, True]


def test_smeared_squares_add_up_to_the_total_even_below_zero():
    rng = np.random.default_rng(1)
    rows = {"x": (x := rng.normal(size=40_000)), "y": rng.poisson(np.exp(x - 1))}
    model = gradfit.fit(rows, "sqrt(y) ~ x")
    assert model.predict(rows).min() < 0
    assert_allclose(model.predict(rows, original_scale=True).sum(), rows["y"].sum(), rtol=1e-10)


def test_a_median_is_not_smeared():
    model = gradfit.fit(ROWS, "log(y) ~ x", loss="absolute")
    assert_allclose(model.predict(ROWS, original_scale=True), np.exp(model.predict(ROWS)))


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ("abs(y)", "it knows only"),
        ("y > 12", "it knows only"),
        ("y**`a b`", "it knows only"),
        ("y + log(y)", "more than once"),
        ("(y - 12)**2", "negative in some training rows"),
        ("1 / (y - 12)", "negative in some training rows"),
        ("exp(x)", "the terms use"),
    ],
)
def test_what_cannot_be_undone_is_refused(left, message):
    model = gradfit.fit(ROWS, f"{left} ~ x", quantile=0.5)
    with pytest.raises(gradfit.OptionError, match=message):
        model.predict(ROWS, original_scale=True)


def test_another_column_must_be_positive_and_may_be_missing():
    model = gradfit.fit(ROWS, "y / `a b` ~ x", quantile=0.9)
    rows = {"x": [0.5, 0.5], "a b": [1, None]}
    assert model.predict(rows, original_scale=True).isna().tolist() == [False, True]
    with pytest.raises(gradfit.DataError, match="'a b' to be positive, and it is -2 in row 1"):
        model.predict(rows | {"a b": [1, -2]}, original_scale=True)


def test_a_file_with_no_residuals_refuses_a_mean(tmp_path):
    gradfit.fit(ROWS, "log(y) ~ x").save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    del saved["retransformation"]
    path.write_text(json.dumps(saved))
    with pytest.raises(gradfit.OptionError, match="Fit the model again"):
        gradfit.load(path).predict(ROWS, original_scale=True)


def test_the_commands_take_the_option(tmp_path):
    (model := gradfit.fit(ROWS, "log(y) ~ x")).save(saved := tmp_path / "model.json")
    ROWS.to_csv(file := tmp_path / "rows.csv", index=False)

    def run(command):
        arguments = [command, str(saved), str(file), "--original-scale", "--json"]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    expected = model.predict(ROWS, original_scale=True)
    assert_allclose(run("predict")["predictions"]["predicted_y"], expected)
    assert_allclose(run("evaluate")["scores"][0]["mae"], abs(Y - expected).mean())


@pytest.mark.parametrize(("scale", "inverse"), [("log", np.exp), ("sqrt", np.square)])
def test_a_chosen_scale_is_undone_without_being_asked(scale, inverse, tmp_path):
    rows = ROWS.assign(t=np.arange(601), y=np.where(np.arange(601) == 600, -1, Y))
    options = {"quantile": [0.1, 0.9], "holdout": 0.2, "holdout_by": "t", "calibrate": 0.2}
    request = open_request(rows, "y ~ x", Spec.of(**options))
    model = fit_table(request._replace(choices=replace(request.choices, scale=Scale(scale))))
    plain = gradfit.fit(rows.assign(y=Y), model.formula, **options)
    model.save(tmp_path / "model.json")
    for one in model, gradfit.load(tmp_path / "model.json"):
        found = one.predict(rows)
        assert list(found) == ["predicted_y_q0.1", "predicted_y_q0.9"]
        assert_allclose(found, inverse(plain.predict(rows)))
        bands = (one.predict_interval(rows, kind="confidence") for one in (one, plain))
        assert_allclose(next(bands), inverse(next(bands)))
    held = rows[-model.data.rows_held_out :]
    errors = held[["y"]].to_numpy() - model.predict(held).to_numpy()
    assert_allclose(model.scores["mae"][2:], abs(errors).mean(axis=0))
    assert_allclose(model.predict_interval(held), bounds := inverse(plain.predict_interval(held)))
    is_inside = held["y"].between(bounds["lower"], bounds["upper"])
    assert_allclose(model.evaluate_interval(held)["coverage"], is_inside.mean())

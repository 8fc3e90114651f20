import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from gradfit import DataError


def test_the_mean_pinball_loss_is_over_the_quantiles(homes):
    levels = np.array([0.1, 0.5, 0.9])
    model = gradfit.fit(homes, "price", quantile=levels, holdout="2025-07-01")
    held = homes[homes["sold"] >= "2025-07-01"]
    errors = held[["price"]].to_numpy() - model.predict(held).to_numpy()
    expected = np.maximum(levels * errors, (levels - 1) * errors).mean()
    assert_allclose(model.scores.query("set == 'test'")["mean_pinball"], [expected] * 3)
    assert_allclose(model.evaluate(held)["mean_pinball"], [expected] * 3)


def test_levels_at_prediction():
    model = gradfit.fit({"g": list("aabb"), "y": [1, 1, 5, 5]}, "y", missing="drop")
    assert model.predict({"g": ["b"]}).tolist() == [5]
    with pytest.raises(DataError, match="Column 'g' has the level 'z' in row 1"):
        model.predict({"g": ["b", "z"]})
    new = {"g": ["z", None, "B", " b"]}
    assert_array_equal(model.predict(new, unseen="empty"), [np.nan, np.nan, np.nan, 5])
    model = gradfit.fit({"g": list("aabb"), "y": [1, 1, 5, 5]}, "y", any_case="g", missing="drop")
    assert_array_equal(model.predict(new, unseen="empty"), [np.nan, np.nan, 5, 5])


def test_every_row_gets_a_prediction_in_order(homes):
    model = gradfit.fit(homes, "price", quantile=[0.9, 0.1], missing="drop")
    new = homes.drop(columns="price").iloc[::-3, ::-1].copy()
    new.loc[296, "area"] = np.nan
    predictions = model.predict(new)
    assert list(predictions) == ["predicted_price_q0.9", "predicted_price_q0.1"]
    assert predictions.loc[296].isna().all()
    pd.testing.assert_frame_equal(
        predictions.drop(296), model.predict(homes).loc[new.index.drop(296)]
    )


def test_a_short_file_is_read_as_the_training_file_was(write):
    model = gradfit.fit(
        write("day;x;y\n13/01/2024;1,5;1\n14/01/2024;2,25;3\n20/02/2024;7;2\n21/02/2024;5;4\n"), "y"
    )
    expected = model.predict({"day": ["2024-04-03"], "x": [1.25]})
    assert_allclose(model.predict(write("day;x\n03/04/2024;1,250\n")), expected)
    with pytest.raises(DataError, match=r"'soon' on line 2.*expects dates"):
        model.predict(write("day;x\nsoon;1\n"))


@pytest.mark.parametrize("options", [{}, {"alpha": 1e9}, {"quantile": [0.2, 0.8]}], ids=str)
def test_new_rows_in_several_slices_with_faults(options, monkeypatch):
    monkeypatch.setattr("gradfit.design.new_rows.SLICE_VALUES", 1)
    X = np.random.default_rng(0).normal(size=(9000, 2))
    model = gradfit.fit(X, X[:, 0] + np.sin(9 * X[:, 1]), missing="drop", **options)
    expected = np.sort((X @ model.coef_.T + model.intercept_).reshape(9000, -1), axis=1)
    X[[5, 7000], [0, 1]] = expected[[5, 7000]] = np.nan
    assert_allclose(model.predict(X).to_numpy().reshape(9000, -1), expected)
    X[[3000, 8000], 1] = np.inf
    with pytest.raises(gradfit.DataError, match="'x1' is infinite in row 3000"):
        model.predict(X)


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_predictions_are_written_in_blocks(name, homes, tmp_path):
    homes.to_csv(source := tmp_path / "homes.csv", index=False)
    model = gradfit.fit(homes, "price", quantile=[0.25, 0.75])
    model.write_predictions(source, tmp_path / name, interval=0.5, memory="20kB")
    written = (pd.read_parquet if "parquet" in name else pd.read_csv)(tmp_path / name)
    assert_array_equal(written["id"], homes["id"])
    assert_allclose(written.iloc[:, -4:], np.tile(model.predict(homes), 2))
    with pytest.raises(gradfit.OptionError, match="is an input"):
        model.write_predictions(source, source)
    with pytest.raises(gradfit.OptionError, match="copies a file"):
        model.write_predictions(homes, tmp_path / name)


@pytest.mark.parametrize("drift", [0, 3])
def test_intervals_that_miss_the_latest_rows_are_remarked_on(drift):
    day = np.arange(3000)
    y = np.random.default_rng(0).normal(size=3000) + drift * (day >= 2400)
    model = gradfit.fit({"day": day, "y": y}, "y ~ 1", calibrate=0.3, holdout_by="day")
    assert ("than chance explains" in model.summary()) == bool(drift)


def test_a_term_may_be_spaced_as_it_was_typed(homes):
    model = gradfit.fit(homes, "price ~ age + I(age**2) + poly(area,2)", quantile=[0.3, 0.7])
    assert model.wald_test("I(age**2) = 0") == model.wald_test("I(age ** 2) = 0")
    assert model.wald_test("poly(area,2)").df[0] == 4
    assert model.test_equal_slopes("I(age**2)").df[0] == 1


def test_a_model_plots_its_descent(homes):
    model = gradfit.fit(homes, "price", learning_rate=0.05, max_iter=9, tol=0)
    first, *later = model.plot_loss().lines[0].get_ydata()
    assert first == pytest.approx(np.mean(homes["price"].astype(float) ** 2))
    assert_array_equal(later, model.history_.loss)

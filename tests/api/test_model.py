import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from benchmarks.inputs import synthetic
from gradfit import DataError
from gradfit.results.file_format import schema, storage
from gradfit.results.file_format.conversion import encode_model

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_levels_at_prediction():
    model = gradfit.fit({"g": list("aabb"), "y": [1, 1, 5, 5]}, "y")
    assert model.predict({"g": ["b"]}).tolist() == [5]
    with pytest.raises(DataError, match="Column 'g' has the level 'z' in row 1"):
        model.predict({"g": ["b", "z"]})
    new = {"g": ["z", None, "B", " b"]}
    assert_array_equal(model.predict(new, unseen="empty"), [np.nan, np.nan, np.nan, 5])
    model = gradfit.fit({"g": list("aabb"), "y": [1, 1, 5, 5]}, "y", any_case="g")
    assert_array_equal(model.predict(new, unseen="empty"), [np.nan, np.nan, 5, 5])


def test_every_row_gets_a_prediction_in_order(homes):
    model = gradfit.fit(homes, "price", quantile=[0.9, 0.1])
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


@pytest.mark.parametrize(
    "options",
    [
        {"quantile": [0.2, 0.7], "holdout": 0.2},
        {"solver": "sgd", "loss": "huber", "record_updates": 3},
        {"fit_intercept": False},
        {
            "quantile": [0.2, 0.7],
            "cluster": "age",
            "se": "bootstrap",
            "draws": 10,
            "calibrate": 0.2,
        },
    ],
    ids=str,
)
def test_a_saved_or_pickled_model_is_whole(options, homes, tmp_path):
    model = gradfit.fit(homes, "price", **options)
    model.save(file := tmp_path / "model.json")
    for other in gradfit.load(file), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict(homes), model.predict(homes))
        assert other.summary() == model.summary()
        assert encode_model(other.result) == encode_model(model.result)
    assert str(homes["price"][17]) not in file.read_text()


def test_format_1_opens():
    """The fixture was written by the first release. Never regenerate it."""
    model = gradfit.load(FIXTURES / "format-1.json")
    rows = pd.read_csv(FIXTURES / "format-1.csv")
    assert_allclose(model.predict(rows), rows[model.prediction_names], rtol=1e-12)
    assert model.data.rows_held_out == 60
    assert len(model.scores) == 4
    assert model.history_[0].loss[-1] == model.loss_[0]
    assert "Left out id" in model.summary()


def test_format_1_is_saved_again_in_the_present_format(tmp_path):
    model = gradfit.load(FIXTURES / "format-1.json")
    assert model.tidy()["std_error"].isna().all()
    model.save(file := tmp_path / "model.json")
    assert json.loads(file.read_text())["format"] == schema.FORMAT
    assert encode_model(gradfit.load(file).result) == encode_model(model.result)


def test_format_2_opens():
    """The fixtures were written by the first release of this format. Never regenerate them."""
    model, rows = gradfit.load(FIXTURES / "format-2.json"), pd.read_csv(FIXTURES / "format-2.csv")
    for found in (
        model.predict(rows),
        *(model.predict_interval(rows, 0.9, kind=kind) for kind in ("prediction", "confidence")),
    ):
        assert_allclose(found, rows[found.columns], rtol=1e-10)
    assert model.test_equal_slopes().statistic == pytest.approx(2.4767163)
    assert "Set aside 60 rows" in model.summary()
    lasso = gradfit.load(FIXTURES / "format-2-penalised.json")
    assert_allclose(lasso.predict(rows), rows["predicted_price"], rtol=1e-12)
    assert_array_equal(lasso.path_.coefs[lasso.path_.alphas == lasso.alpha_], [lasso.coef_])


@pytest.mark.parametrize("name", ["format-3", "grouped-format-2"])
def test_a_model_remembers_how_its_table_was_read(name):
    """The fixtures were written by the first release of each format. Never regenerate them."""
    model, file = gradfit.load(FIXTURES / f"{name}.json"), FIXTURES / f"{name}.csv"
    expected = pd.read_csv(file, encoding="cp1250")
    for found in model.predict(file), model.predict_interval(file, 0.8):
        assert_allclose(found, expected[found.columns], rtol=1e-10)
    assert (model.data.rows_read, model.data.skipped) == (401, {"rows of totals": 1})


@pytest.mark.parametrize("name", ["format-3.json", "grouped-format-2.json"])
def test_a_file_in_the_present_format_is_saved_again_byte_for_byte(name, tmp_path):
    gradfit.load(FIXTURES / name).save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == (FIXTURES / name).read_bytes()


def edited(change):
    content = json.loads((FIXTURES / "format-2.json").read_text())
    change(content)
    return json.dumps(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "", "damaged"),
        (lambda: "[1]", "damaged"),
        (lambda: edited(dict)[:500], "damaged"),
        (lambda: edited(lambda m: m.update(format=99, fits=0)), "format 99, from a newer gradfit"),
        (lambda: edited(lambda m: m["fits"][1]["coef"].pop()), r"\$\.fits\[1\]"),
        (lambda: edited(lambda m: m["inference"]["fits"][1].update(root="AAAA")), r"\$\.inference"),
        (lambda: edited(lambda m: m["inference"]["fits"][1]["std_error"].pop()), r"fits\[1\]"),
        (lambda: edited(lambda m: m["calibration"]["ranks"].pop()), r"\$\.calibration"),
        (lambda: edited(lambda m: m["fits"][0].update(intercept="1")), r"\$\.fits\[0\]\.intercept"),
        (
            lambda: edited(lambda m: m["recipe"]["terms"][0][0].update(factor=99)),
            r"\$\.recipe\.terms\[0\]",
        ),
        (
            lambda: edited(
                lambda m: m["recipe"]["target"].update(text="print('ran')", is_column=False)
            ),
            "not allowed",
        ),
    ],
)
def test_damaged_files(content, message, write):
    with pytest.raises(DataError, match=message):
        gradfit.load(write(content()))


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 100)
    with pytest.raises(DataError, match="limit for a model file"):
        gradfit.load(FIXTURES / "format-1.json")


def test_a_covariance_that_is_too_large_to_save_leaves_the_errors(monkeypatch, tmp_path):
    model = gradfit.fit(*synthetic(500, 100))
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 80_000)
    model.save(file := tmp_path / "model.json")
    pd.testing.assert_frame_equal(gradfit.load(file).tidy(), model.tidy())
    with pytest.raises(gradfit.GradfitError, match="too large for the model file"):
        gradfit.load(file).cov()


def test_a_failed_save_leaves_the_old_file(homes, write, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    file = write("old", "model.json")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(gradfit.GradfitError, match="No space left"):
        gradfit.fit(homes, "price").save(file)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("options", [{}, {"alpha": 1e9}, {"quantile": [0.2, 0.8]}], ids=str)
def test_new_rows_in_several_slices_with_faults(options, monkeypatch):
    monkeypatch.setattr("gradfit.design.matrix.SLICE_VALUES", 1)
    X = np.random.default_rng(0).normal(size=(9000, 2))
    model = gradfit.fit(X, X[:, 0] + np.sin(9 * X[:, 1]), **options)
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
    assert_array_equal(model.plot_loss().lines[0].get_ydata(), model.history_.loss)

import base64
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
from tests.curved import curved

FIXTURES = Path(__file__).parents[1] / "fixtures"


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


FORMAT_5 = ["format-5", "format-5-chosen", "format-5-wide", "format-5-effects", "grouped-format-4"]
FORMAT_6 = [
    "format-6",
    "format-6-rank",
    "format-6-instruments",
    "format-6-descent",
    "grouped-format-5",
]


@pytest.mark.parametrize(
    "name", ["format-2", "format-3", "format-4", "grouped-format-2", "grouped-format-3", *FORMAT_5]
)
def test_an_earlier_format_loses_nothing_in_the_present_one(name, tmp_path):
    name += ".json"
    (model := gradfit.load(FIXTURES / name)).save(tmp_path / name)
    assert gradfit.load(tmp_path / name).summary(detail=True) == model.summary(detail=True)
    pd.testing.assert_frame_equal(gradfit.load(tmp_path / name).tidy(), model.tidy())


@pytest.mark.parametrize("name", ["format-4", "grouped-format-3"])
def test_fixed_effects_open(name):
    """The fixtures were written by the first release of each format. Never regenerate them."""
    model, rows = gradfit.load(FIXTURES / f"{name}.json"), pd.read_csv(FIXTURES / "format-4.csv")
    found = pd.DataFrame(model.predict(rows))
    assert_allclose(found, rows[found.columns], rtol=1e-12)
    levels = model.fixed_effects().groupby("effect")["level"].agg(set)
    assert levels["worker"] == set(rows["worker"])
    assert levels["region^year"] == set(zip(rows["region"], rows["year"], strict=True))
    assert "clusters of worker and firm" in model.summary()


@pytest.mark.filterwarnings("ignore::gradfit.UnseenWarning")
@pytest.mark.parametrize("name", FORMAT_5)
def test_curves_and_filled_values_open(name):
    """The fixtures were written by the first release of each format. Never regenerate them."""
    model, file = gradfit.load(FIXTURES / f"{name}.json"), FIXTURES / "format-5.csv"
    found = [pd.DataFrame(model.predict(file)).add_prefix(f"{name} ")]
    if name == "format-5":
        found.append(model.predict(file, original_scale=True).to_frame("original"))
        found.append(model.predict_interval(file, 0.9, kind="confidence").add_prefix("confidence "))
    elif name == "format-5-chosen":
        found.append(model.predict_interval(file, 0.6).add_prefix("calibrated "))
    for frame in found:
        assert_allclose(frame, pd.read_csv(file)[frame.columns], rtol=1e-10)
    assert ("Importance is" in model.summary()) == (name != "format-5-effects")


def test_a_ceiling_and_a_calibration_on_a_chosen_scale_open():
    model = gradfit.load(FIXTURES / "format-5-ceiling.json")
    rows = {"a": [1, 0], "b": [1, 0.2], "c": [1, -0.5]}
    assert_allclose(model.predict(rows), [217.36875, 0.5706622958792433], rtol=1e-10)
    expected = [[163.7416134635418, 288.5593495576669], [0.4298739587455711, 0.7575603250973252]]
    assert_allclose(model.predict_interval(rows, 0.8), expected, rtol=1e-10)


@pytest.mark.parametrize("name", FORMAT_6)
def test_intervals_effects_and_instruments_open(name):
    """The fixtures were written by the first release of each format. Never regenerate them."""
    model, rows = gradfit.load(FIXTURES / f"{name}.json"), pd.read_csv(FIXTURES / "format-6.csv")
    found = pd.DataFrame(model.predict(rows)).add_prefix(f"{name} ")
    assert_allclose(found, rows[found.columns], rtol=1e-10)
    tables = pd.read_csv(FIXTURES / "format-6-tables.csv").set_index(["model", "table"]).loc[name]
    for table, expected in tables.groupby("table"):
        found = model.tidy(level=0.9) if table == "tidy" else model.effects()
        assert_allclose(found[expected.columns], expected, rtol=1e-9, atol=1e-12)


def test_labels_a_first_stage_and_frequencies_open():
    labelled, counted, instrumented = (
        gradfit.load(FIXTURES / f"{one}.json") for one in FORMAT_6[:3]
    )
    assert "Years of school" in labelled.summary().to_markdown()
    assert counted.data.frequencies == "count"
    assert_allclose(
        instrumented.instrument_tests()["statistic"], [201.087603, 33.241448, 0.438364], rtol=1e-6
    )


@pytest.mark.parametrize("name", FORMAT_6)
def test_a_file_in_the_present_format_is_saved_again_byte_for_byte(name, tmp_path):
    gradfit.load(fixture := FIXTURES / f"{name}.json").save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == fixture.read_bytes()


def edited(change, name="format-2.json"):
    content = json.loads((FIXTURES / name).read_text("utf-8"))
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


def packed(values, dtype="<f8"):
    return base64.b64encode(np.array(values, dtype).tobytes()).decode()


def part(model, effect, k=0):
    return model["recipe"]["effects"][effect]["parts"][k]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["fits"][1]["effects"].pop(), r"each level - at `\$\.fits\[1\]\.effects"),
        (lambda m: m["fits"][0]["effects"].reverse(), "each level"),
        (lambda m: m["fits"][0]["effects"].__setitem__(0, packed([np.nan] * 24)), "each level"),
        (lambda m: m["recipe"].update(intercept=True), "an intercept beside"),
        (lambda m: m["recipe"]["effects"][0].update(parts=[]), "no column"),
        (lambda m: part(m, 0).update(text="nobody"), "an unknown one"),
        (lambda m: part(m, 0).update(values=packed(range(24, 0, -1))), "do not ascend"),
        (lambda m: part(m, 0).update(values="AAAA"), r"\$\.recipe\.effects\[0\]"),
        (lambda m: part(m, 0).update(kind="integer", levels=["a"]), r"effects\[0\]"),
        (lambda m: part(m, 0).update(kind="date", values=packed([1e300])), "no date"),
        (lambda m: part(m, 1).update(levels=["a", "a"]), "comes twice"),
        (lambda m: part(m, 2, 1).update(codes=None), "not those of the levels"),
        (lambda m: part(m, 2, 1).update(codes=packed([9] * 12, "<i4")), "not those of the levels"),
        (lambda m: part(m, 2, 1).update(codes=packed([0] * 12, "<i4")), "do not ascend"),
        (lambda m: m["inference"]["clusters"].pop(), "each clustering"),
    ],
)
def test_damaged_effects(change, message, write):
    with pytest.raises(DataError, match=message):
        gradfit.load(write(edited(change, "format-4.json")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["fits"][1]["smooths"].pop(), r"\$\.fits\[1\]\.smooths"),
        (lambda m: m["fits"][0]["smooths"][0].update(std_errors=packed([1])), "suit the curves"),
        (lambda m: m["fits"][0]["smooths"][0].update(df=-1), "suit the curves"),
        (lambda m: m.update(spread=None), r"\$\.spread"),
        (lambda m: m["spread"].update(shares=packed([1])), r"\$\.spread"),
        (lambda m: m["spread"]["deviations"][1].pop(), r"\$\.spread"),
        (lambda m: m["inference"]["fits"][0]["root_rows"].reverse(), r"\$\.inference"),
        (lambda m: m["inference"]["fits"][0].update(root_rows=[0, 1, 999]), r"\$\.inference"),
        (lambda m: m["inference"]["fits"][0].update(root_rows=[]), r"\$\.inference"),
    ],
)
def test_damaged_curves(change, message, write):
    with pytest.raises(DataError, match=message):
        gradfit.load(write(edited(change, "format-5-wide.json")))


def test_many_knots_keep_the_covariance_of_the_plain_terms(tmp_path):
    model = gradfit.fit(curved(), "y ~ s(x, lat, k=20) + slope + region")
    model.save(file := tmp_path / "model.json")
    pd.testing.assert_frame_equal(gradfit.load(file).cov(), model.cov(), check_exact=True)
    assert file.stat().st_size < 150 * len(model.terms)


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


def test_a_model_whose_history_was_too_large_can_be_saved_again(homes, monkeypatch, tmp_path):
    model = gradfit.fit(homes, "price", learning_rate=0.05, max_iter=200, tol=0)
    monkeypatch.setattr(storage, "MAX_FILE_BYTES", 20_000)
    model.save(first := tmp_path / "first.json")
    assert gradfit.load(first).history_.loss.tolist() == [model.loss_]
    gradfit.load(first).save(second := tmp_path / "second.json")
    assert second.read_bytes() == first.read_bytes()


def test_a_pickle_holds_no_rows_and_no_code_of_the_users(homes):
    model = gradfit.fit(homes, "price", loss=gradfit.Loss(lambda r: r * r, lambda r: 2 * r))
    other = pickle.loads(pickle.dumps(model))
    assert_array_equal(other.predict(homes), model.predict(homes))
    with pytest.raises(gradfit.OptionError, match="holds no rows"):
        other.plot_residuals()
    with pytest.raises(gradfit.OptionError, match="does not hold its loss"):
        gradfit.plots.plot_path(other, homes)

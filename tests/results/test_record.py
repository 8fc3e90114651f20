"""One record gives what a table of that one row gives, with the same errors and warnings."""

import pickle
import warnings
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit.results.record import RecordPredictor
from tests.results.models import MODELS, model_of, new_rows, table

ODD = [
    None, np.nan, pd.NA, pd.NaT, "", " ", np.inf, -1, 0, 1, 2.0, -0.0, 4, -9, 7, 2**60, 1e308,
    np.True_, np.float32(0.3), np.int64(3), Decimal("2.5"), "2", "2.0", "02", "7", "300", "1,5",
    "North", "north", " North", np.str_("East"), "(missing)", "yes", "No", "T", "a", "nan",
    "NA", True,
    date(2024, 2, 28), "2024-02-28", "2024-02-28 00:00", "2024-02-28T10:30:00+02:00", "28 Feb 2024",
    "2024-13-45", np.datetime64("2024-02-28"), pd.Timestamp("1969-12-31 23:30", tz="Asia/Tokyo"),
]  # fmt: skip


def outcome(model, data, **options):
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            found = model.predict(data, **options)
        except gradfit.GradfitError as error:
            found = repr(error)
    return found, [str(one.message) for one in warned]


def assert_same(model, record, monkeypatch, **options):
    found, warned = outcome(model, record, **options)
    with monkeypatch.context() as patch:
        patch.setattr(RecordPredictor, "__call__", lambda *_: None)
        expected, also_warned = outcome(model, record, **options)
    assert (type(found), warned) == (type(expected), also_warned), record
    if isinstance(expected, str):
        assert found == expected
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(
            found, expected, check_index_type=True, rtol=1e-11, atol=1e-13
        )
    else:
        pd.testing.assert_frame_equal(
            found, expected, check_index_type=True, rtol=1e-11, atol=1e-13
        )


@pytest.mark.parametrize("name", MODELS)
def test_a_record_is_a_table_of_one_row(name, monkeypatch):
    model, rng = model_of(name), np.random.default_rng(list(name.encode()))
    inputs = model.predictor.recipe.inputs or ["x"]
    records = new_rows(20).to_dict("records")
    records += [
        record | {str(rng.choice(inputs)): ODD[rng.integers(len(ODD))]}
        for record in table(20).to_dict("records")
    ]
    for k, record in enumerate(records):
        options = {"unseen": [None, "empty", "average", "error"][k % 4], "rearrange": k % 3 > 0}
        assert_same(model, record, monkeypatch, original_scale=k % 5 > 0, **options)


@pytest.mark.parametrize("column", ["k", "flag", "at", "g", "h", "m", "day", "code"])
def test_every_odd_value_in_every_kind_of_column(column, monkeypatch):
    formula = "y ~ k + flag + at + hour(at) + g + I(h == 'a') + C(m) + C(day) + C(code)"
    model = gradfit.fit(table(gaps=0.05), formula, missing="fill", any_case="g", se=None)
    record = table(1).to_dict("records")[0]
    for value in [record[column], *ODD]:
        assert_same(model, record | {column: value}, monkeypatch)


@pytest.mark.parametrize("name", MODELS)
def test_plain_records_need_no_table(name, tmp_path, monkeypatch):
    model_of(name).save(tmp_path / "model.json")
    model = gradfit.load(tmp_path / "model.json")
    rows = table(gaps=0.06 if name.startswith(("filled", "mean of roots")) else 0.0)
    rows = rows[
        model.predict(rows, unseen="empty", original_scale=True)
        .notna()
        .to_numpy()
        .reshape(400, -1)[:, 0]
    ][:40]
    expected = model.predict(rows, original_scale=True).to_numpy()
    model.predict((records := rows.to_dict("records"))[0], original_scale=True)
    monkeypatch.setattr("gradfit.results.predictor.Predictor.predict", None)
    found = [model.predict(record, original_scale=True).to_numpy()[0] for record in records]
    np.testing.assert_allclose(found, expected, rtol=1e-11)


def test_what_is_not_one_plain_record_is_read_as_a_table(monkeypatch):
    model, record = model_of("columns"), table(1).to_dict("records")[0]
    renamed = {name.upper(): value for name, value in record.items()}
    for data in record, record, renamed, record | {"other": [1, 2]}, {"x": 1.0}, {}:
        assert_same(model, data, monkeypatch)
    assert_same(model, record, monkeypatch, na=[record["k"]])
    assert_same(model, record, monkeypatch, unseen="zero")
    assert pickle.loads(pickle.dumps(model)).predict(record).item() == pytest.approx(
        model.predict(record).item()
    )


def test_a_time_from_another_zone_is_still_refused(monkeypatch):
    rows = table().assign(at=lambda rows: rows["at"].dt.tz_localize("+01:00"))
    model = gradfit.fit(rows, "y ~ hour(at)")
    for zone in "+01:00", "+01:00", "+09:00", "":
        assert_same(model, {"at": f"1969-01-01 10:00{zone}"}, monkeypatch)


def test_a_change_to_one_result_does_not_reach_the_next():
    model, record = model_of("extremes"), table(1).to_dict("records")[0]
    for _ in range(3):
        found = model.predict(record)
        assert found.index.name is found.columns.name is None
        assert (found > 0).all(axis=None)
        found.index.name = found.columns.name = "changed"
        found.iloc[0, 0] = -1

"""A later file is read as the training file was, and keeps all of its rows."""

import json

import numpy as np
import pandas as pd
import pytest

import gradfit


def line(write, cell, separator=",", **options):
    """A model of y = 4x, with x written by `cell`."""
    rows = [f"{cell(k + 0.25)}{separator}{4 * k + 1}" for k in range(20)]
    return gradfit.fit(write("\n".join([f"x{separator}y", *rows]), "train.csv"), "y", **options)


def test_no_row_is_lost(write):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"grade": ["Average", "Good"] * 20, "x": rng.normal(size=40)})
    model = gradfit.fit(frame.assign(y=frame.x + 5 * (frame.grade == "Good")), "y")
    found = model.predict(write("grade,x\nGood,1\n,\nGood,3\nAverage,2\n"))
    np.testing.assert_allclose(found, [6, np.nan, 8, 2])


def test_an_empty_cell_of_one_column_is_a_row(write):
    path = write('x\n0.25\n""\n1.25\n')
    np.testing.assert_allclose(line(write, str, missing="drop").predict(path), [1, np.nan, 5])
    np.testing.assert_allclose(line(write, str).predict(path), [1, 39, 5])


def test_a_doubtful_number_has_the_training_files_mark(write):
    model = line(write, lambda x: str(x).replace(".", ","), ";")
    np.testing.assert_allclose(model.predict(write("x;z\n1,250;a\n2,250;b\n")), [5, 9])


def test_another_unit_is_refused(write):
    model = line(write, lambda x: f"{x} kg")
    np.testing.assert_allclose(model.predict(write("x\n1.25 kg\n2.25 kg\n")), [5, 9])
    with pytest.raises(gradfit.DataError, match="lb"):
        model.predict(write("x\n1.25 lb\n2.25 lb\n"))


def test_the_files_of_a_glob_share_their_evidence(write):
    write("x;y\n1,5;3\n2,5;5\n3,5;7\n", "a.csv")
    path = write("x;y\n1,500;3\n4,500;9\n", "b.csv")
    model = gradfit.fit(path.with_name("*.csv"), "y")
    np.testing.assert_allclose(model.coef_, [2])
    assert model.loss_ < 1e-20


def test_a_flag_with_one_value(write):
    rows = [f"{'YN'[k % 2]},{k},{k + 3 * (k % 2)}" for k in range(20)]
    model = gradfit.fit(write("\n".join(["on,x,y", *rows]), "train.csv"), "y")
    np.testing.assert_allclose(model.predict(write("on,x\nN,1\nN,2\n")), [4, 5])


def test_lists_of_numpy_numbers():
    x = [np.float64(k / 4) for k in range(20)]
    np.testing.assert_allclose(gradfit.fit({"x": x, "y": [3 * v for v in x]}, "y").coef_, [3])


def test_a_model_is_not_saved_over_its_training_file(write):
    path = write(text := "x,y\n1,2\n2,5\n3,6\n")
    with pytest.raises(gradfit.GradfitError):
        gradfit.fit(path, "y").save(path)
    assert path.read_text() == text


@pytest.mark.parametrize(("target", "key", "damage"), [
    ("price ~ scale(area)", "states", []),
    ("price ~ sold", "origin", None),
])  # fmt: skip
def test_a_model_without_its_state_learns_nothing_from_new_rows(tmp_path, target, key, damage):
    homes, path = gradfit.datasets.homes(), tmp_path / "model.json"
    gradfit.fit(homes, target).save(path)
    record = json.loads(path.read_text())
    record["recipe"]["factors"][0][key] = damage
    path.write_text(json.dumps(record))
    with pytest.raises(gradfit.GradfitError):
        gradfit.load(path).predict(homes)


@pytest.mark.parametrize("memory", [None, "10kB"])
def test_durations_are_days_whatever_their_ticks(memory, tmp_path):
    days = np.arange(400.0) / 4
    rows = pd.DataFrame({"wait": pd.to_timedelta(days, "D"), "y": 3 * days + 1})
    sources = [rows]
    for tick in "s", "ns":
        sources.append(file := tmp_path / f"{tick}.parquet")
        rows.astype({"wait": f"timedelta64[{tick}]"}).to_parquet(file)
    for data in sources:
        model = gradfit.fit(data, "y", memory=memory)
        assert "wait is in days." in model.summary()
        for new in *sources, {"wait": days}:
            np.testing.assert_allclose(model.predict(new, memory=memory), rows["y"])
    with pytest.raises(gradfit.DataError, match="holds durations"):
        gradfit.fit(rows.assign(wait=24 * days), "y").predict(file, memory=memory)

import json

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit.cli.commands import app


@pytest.fixture
def model(homes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    homes.to_csv("homes.csv", index=False)
    model = gradfit.fit("homes.csv", "log(price) ~ log(area) * district + age + sold", holdout=0.2)
    model.save("model.json")
    return model


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_estimate(model):
    texts = "-age / log(area)", "log(-log(area))"
    found = json.loads(run("estimate", "model.json", *texts, "--json", "--level", "0.9"))
    assert found["estimates"][0]["conf_low"] == model.estimate(texts, 0.9)["conf_low"][0]
    assert found["estimates"][1]["estimate"] is None
    assert "90% low" in run("estimate", "model.json", *texts, "--level", "0.9")


def test_effects(model):
    assert "Averages are over 240 fitted rows." in run("effects", "model.json")
    at = "--at", "district=North,West", "--at", "sold=2024-05-01", "--original-scale"
    printed = run("effects", "model.json", "homes.csv", *at, "--json", "-o", "out.csv")
    values = {"district": ["North", "West"], "sold": pd.Timestamp("2024-05-01")}
    expected = model.effects(at=values, original_scale=True)
    for found in pd.DataFrame(json.loads(printed)["effects"]), pd.read_csv("out.csv"):
        assert list(found) == list(expected)
        assert_allclose(found["conf_high"], expected["conf_high"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--at", "age"], "such as age=30,50"),
        (["--at", "age=3"], "Give the table"),
        (["--columns", "age,aera"], "Did you mean 'area'"),
        (["homes.csv", "-o", "homes.csv"], "homes.csv"),
        (["-o", "out.xlsx"], "must be a .csv"),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises(gradfit.GradfitError, match=message):
        run("effects", "model.json", *arguments)


@pytest.mark.parametrize("unit", [1e-20, 1])
def test_rounding_is_printed_as_zero(unit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": [k / 7 for k in range(20)], "z": [k % 3 * 0.7 for k in range(20)]})
    table.assign(y=unit * (0.1 + 3 * table["x"])).to_parquet("t.parquet")
    gradfit.fit("t.parquet", "y").save("m.json")
    for command in ("estimate", "m.json", "x", "z"), ("effects", "m.json"):
        rows = {row[0]: row[1:] for row in map(str.split, run(*command).splitlines())}
        assert (rows["x"][0], set(rows["z"])) == (f"{3 * unit:g}", {"0"})
    assert run("evaluate", "m.json", "t.parquet").split()[-4:-1] == ["0"] * 3


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_rows_that_are_left_out_are_mentioned(command, write, tmp_path):
    file = write("x,y\n1,2\n2,5\n3,5\n\nAgain\nx,y\n4,4\n5,6\n")
    gradfit.fit(file, "y").save(saved := tmp_path / "m.json")
    said = CliRunner().invoke(app, [command, str(saved), str(file)]).stderr
    assert "4 rows are left out. To read that table instead, use --header 7." in said

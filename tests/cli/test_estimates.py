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

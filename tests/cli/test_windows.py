"""The command line with Windows' streams and its handling of arguments, simulated."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit

# Redirected streams are in the local code page and turn LF into CRLF. Click asks `os.name`.
WINDOWS = """
import os, runpy, sys, types
import click.core

click.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
for stream in sys.stdout, sys.stderr:
    stream.reconfigure(encoding="cp1252", newline="\\r\\n")
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""
TABLE = pd.DataFrame(
    {
        "town": ["Łódź", "Kraków", "東京"] * 3,
        "note": ["two\r\nlines", "an old\rMac", "plain"] * 3,
        "x": [1, 2, 3, 5, 8, 13, 21, 34, 55],
        "y": [3, 4, 8, 11, 15, 28, 44, 66, 112],
    }
)


@pytest.fixture
def run(tmp_path):
    TABLE.to_parquet(tmp_path / "all.parquet")
    gradfit.fit(TABLE, "y ~ x + town").save(tmp_path / "model.json")

    def run(*arguments, module="gradfit", status=0):
        command = [sys.executable, "-c", WINDOWS, module, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).decode("utf-8")

    return run


def test_a_quoted_glob_is_one_table(run, tmp_path):
    for k in range(3):
        TABLE[["x", "y"]][3 * k : 3 * k + 3].to_csv(tmp_path / f"part{k}.csv", index=False)
    assert json.loads(run("fit", "part*.csv", "y ~ x", "--json"))["rows"] == len(TABLE)


def test_summary_takes_a_glob_that_no_shell_expanded(run, tmp_path):
    gradfit.fit(TABLE, "y ~ x").save(tmp_path / "other.json")
    assert len(json.loads(run("summary", "*.json", "--json"))) == 2


def test_redirected_predictions_keep_every_cell(run, tmp_path):
    written = pd.read_csv(io.StringIO(run("predict", "model.json", "all.parquet"), newline=""))
    pd.testing.assert_frame_equal(written[list(TABLE)], TABLE)
    assert_allclose(written["predicted_y"], gradfit.load(tmp_path / "model.json").predict(TABLE))


def test_redirected_summaries_and_errors(run):
    assert "town[Łódź]" in (summary := run("summary", "model.json")).replace("[T.", "[")
    assert "\r" not in summary
    assert "Łódź.csv" in run("predict", "model.json", "Łódź.csv", status=1)


def test_the_example_table(run):
    expected = gradfit.datasets.homes(5).to_csv(index=False, lineterminator="\n")
    assert run("5", module="gradfit.datasets") == expected

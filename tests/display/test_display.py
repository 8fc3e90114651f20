"""Summaries, exports, comparisons and the report."""

import os
import shutil
import subprocess

import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import gradfit

HOSTILE = "<img src=x onerror=\"document.title='ran'\"> $a^$ \x1b[31m[bold]"


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize(
    ("options", "estimated"),
    [
        ({}, False),
        ({"quantile": 0.5, "alpha": 0.01}, False),
        ({"loss": "huber"}, True),
        ({"solver": "sgd", "alpha": 0.01}, True),
        ({"solver": "batch", "by": "garden"}, True),
    ],
    ids=str,
)
def test_a_gap_that_is_not_proved_is_called_an_estimate(options, estimated, homes):
    summary = str(gradfit.fit(homes, "price ~ area", **options).summary())
    assert ("gap estimate" in summary) == estimated
    assert ("certified" in summary) != estimated


def test_exports_keep_names_as_text(homes, tmp_path):
    name = r"=a|b_c$ \input{x} <b>50%&*"
    table = homes.rename(columns={"area": name})
    models = [gradfit.fit(table, "price", features=some) for some in ([name], [name, "age"])]
    both = gradfit.side_by_side(models)
    assert r"| =a\|b\_c\$ \\input{x} \<b\>50%\&\* |" in both.to_markdown()
    assert r"=a$|$b\_c\$ \textbackslash{}input\{x\} $<$b" in both.to_latex()
    both.to_csv(tmp_path / "table.csv")
    saved = pd.read_csv(tmp_path / "table.csv")
    assert list(saved["term"]) == ["Intercept", "'" + name] * 2 + ["age"]
    assert_allclose(saved["std_error"][2:], models[1].tidy()["std_error"])
    assert f"({models[1].tidy()['std_error'][2]:.4g})" in both


def test_compare(homes, ax):
    result = gradfit.compare(homes, "price", learning_rate=["auto", 50], batch_size=[8, 64])
    table = result.table
    assert list(table["solver"]) == ["auto", *["batch"] * 2, *["sgd"] * 2, *["minibatch"] * 4]
    assert list(table["status"].str.startswith("diverged")) == list(table["learning_rate"] == 50)
    assert table["excess"].max() < 1e-3
    assert table["test_mse"][0] == pytest.approx(
        gradfit.fit(homes, "price", holdout=0.2).scores["mse"][1]
    )
    assert len(result.plot(ax).lines) == 8
    assert "diverged in epoch" in str(result)


@pytest.fixture
def hostile(homes):
    homes["district"] = homes["district"].replace("West", "z" + HOSTILE)
    return gradfit.fit(
        homes.rename(columns={"price": HOSTILE, "area": "_" + HOSTILE}),
        HOSTILE,
        solver="batch",
        holdout=0.2,
    )


def test_names_stay_text_in_summaries(hostile):
    assert "\x1b" not in hostile.summary()
    assert "[bold]" in hostile.summary()
    assert "<img" not in hostile._repr_html_()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_in_a_browser(hostile, tmp_path):
    hostile.report(page := tmp_path / "report.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    document = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    ).stdout
    assert "<title>Least squares of &lt;img" in document
    assert document.count("<img") == document.count('<img src="data:image/png') == 7
    assert "http:" not in document
    for words in "Left out id", "Coefficients", "Convergence", "Scores":
        assert words in document


@pytest.mark.parametrize("rates", [[0.1, 9], [9]])
def test_the_plot_of_a_comparison_names_the_runs_that_diverged(rates, homes):
    ax = gradfit.compare(homes, "price", solver="batch", learning_rate=rates).plot()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["batch, rate 0.1", "batch, rate 9: diverged"][-len(rates) :]

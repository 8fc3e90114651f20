"""A summary leads with the answer, fits a screen, and prints no rounding."""

import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lxml import html
from numpy.testing import assert_allclose
from rich.cells import cell_len
from sklearn.metrics import mean_pinball_loss

import gradfit
from gradfit.cli.commands import app
from tests.wording import unwrapped

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")


def section(summary, title):
    return next(one for one in summary.sections if one.title.startswith(title))


def widest(text):
    return max(map(cell_len, text.splitlines()))


@pytest.fixture(scope="module")
def wide():
    """Thirty numbers in all sorts of units, and ten categories. Three of them matter."""
    rng, n = np.random.default_rng(0), 1500
    rows = pd.DataFrame({f"x{k}": rng.normal(0, 10.0 ** (k % 9 - 4), n) for k in range(30)})
    for k in range(10):
        rows[f"kind{k}"] = rng.choice([f"a rather long name of level {j}" for j in range(12)], n)
    signal = 9 * rows["x26"] / 1e4 + 3 * rows["x18"] * 1e4 + 20 * rows["kind7"].str.endswith("3")
    return rows.assign(y=signal + rng.normal(size=n), half=np.arange(n) % 2)


@pytest.fixture(scope="module")
def fan():
    """The slope of x rises with the quantile, and that of z does not."""
    rng, n = np.random.default_rng(1), 3000
    x, z = rng.uniform(1, 5, n), rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": z + x * rng.normal(size=n), "k": np.arange(n)})


def test_the_answer_comes_before_the_coefficients(homes):
    summary = gradfit.fit(homes, "price", quantile=[0.01, 0.5], holdout=0.2).summary()
    titles = [one.title for one in summary.sections]
    assert titles == ["Quantile regression of price", "Scores", "Beware", "Coefficients", "Columns"]
    assert [one.is_finding for one in summary.sections] == [True] * 3 + [False] * 2
    assert section(summary, "Scores").header[-3:] == ["rows", "pinball", "coverage"]
    assert "At quantile 0.01: The tail is thin" in unwrapped(section(summary, "Beware").lines)


def test_a_fit_with_no_holdout_has_its_own_scores(homes):
    mean, high = (gradfit.fit(homes, "price ~ area", quantile=q) for q in (None, 0.8))
    rmse = np.sqrt(np.mean((homes["price"] - mean.predict(homes)) ** 2))
    assert f"R² {mean.r2_:.4f}, RMSE {rmse:,.6g}." in mean.summary().splitlines()[2]
    pinball = mean_pinball_loss(homes["price"], high.predict(homes), alpha=0.8)
    assert f"pinball loss {pinball:,.6g}." in high.summary().splitlines()[2]


@pytest.mark.parametrize(
    "options", [{}, {"quantile": [0.25, 0.75]}, {"alpha": 0.01}, {"by": "half"}], ids=str
)
def test_a_long_summary_keeps_the_terms_that_matter(options, wide, tmp_path):
    model = gradfit.fit(wide, "y", **options)
    summary = model.summary()
    assert len(summary.splitlines()) <= 48
    assert widest(summary) <= 100
    names = [row[0] for row in section(summary, "Coefficients").rows if row[0]]
    assert [name for name in names if name != "Intercept"][:3] == ["x26", "kind7[...]", "x18"]
    whole = model.summary(detail=True)
    assert widest(whole) <= 100
    assert {row[0] for one in whole.sections for row in one.rows} >= set(model.tidy()["term"])
    assert set(pd.read_csv(io.StringIO(summary.to_csv()))["term"]) == set(model.tidy()["term"])
    model.save(tmp_path / "model.json")
    assert gradfit.load(tmp_path / "model.json").summary() == summary


def test_a_formula_keeps_its_terms_and_folds_its_controls(wide):
    model = gradfit.fit(wide, "y ~ x0 + x1 + kind7 + kind8 + kind9")
    rows = {row[0]: row[1] for row in section(model.summary(), "Coefficients").rows}
    assert list(rows)[:4] == ["Intercept", "x0", "x1", "kind7[...]"]
    assert rows["kind7[...]"] == f"{model.coef_[2:13].min():.3g} to {model.coef_[2:13].max():.3g}"
    chosen = model.summary(terms=["kind7", "kind8", "kind9"])
    assert len(section(chosen, "Coefficients").rows) == 33
    many = gradfit.fit(wide, "y ~ " + " + ".join(f"x{k}" for k in range(30)))
    assert "x0" in [row[0] for row in section(many.summary(), "Coefficients").rows]


def test_an_event_study_is_never_folded(fan):
    rows = fan.assign(period=fan["k"] % 40, treated=fan["z"] > 0)
    summary = gradfit.fit(rows, "y ~ i(period, treated, ref=5) | period").summary()
    assert len(section(summary, "Coefficients").rows) == 39
    assert "detail" not in summary


def test_many_quantiles_are_a_picture(fan):
    model = gradfit.fit(fan, "y ~ x + z", quantile="0.01:0.99:0.01", holdout=0.2)
    summary = model.summary()
    assert len(summary.splitlines()) <= 40
    assert widest(summary) <= 100
    rows = {row[0]: row[1:] for row in section(summary, "Coefficients").rows}
    shown = [float(cell.strip("*")) for cell in rows["x"][:3]]
    assert_allclose(shown, model.coef_[[0, 49, 98], 0], rtol=1e-5)
    rising, level = rows["x"][-1], rows["z"][-1]
    assert (rising[0], rising[-1], sorted(rising)) == ("▁", "█", list(rising))
    assert not {"▁", "█"} & set(level[3:-3])
    lines = html.fromstring(model._repr_html_()).findall(".//polyline")
    heights = [-float(point.split(",")[1]) for point in lines[1].get("points").split()]
    assert np.corrcoef(heights, model.coef_[:, 0])[0, 1] > 0.999
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()


@pytest.mark.parametrize("count", [3, 15])
def test_groups_with_many_quantiles_are_a_picture(count, fan):
    rows = fan.assign(k=fan["k"] % count)
    models = gradfit.fit(rows, "y ~ x", by="k", quantile="0.1:0.9:0.1", holdout=0.2)
    summary = models.summary()
    assert len(summary.splitlines()) <= 48
    assert widest(summary) <= 100
    slopes = [model.coef_[-1, 0] for model in models.values()]
    found = [row[-2].strip("*") for row in section(summary, "Coefficients").rows if row[0] == "x"]
    assert_allclose(list(map(float, found)), slopes if count == 3 else np.median(slopes), rtol=1e-5)


def test_long_and_wide_names_fit_and_lose_nothing(homes):
    name = "面積" * 40
    model = gradfit.fit(homes.rename(columns={"area": name, "price": name + "!"}), name + "!")
    table = gradfit.side_by_side({f"a model with a long name {k}": model for k in range(6)})
    for text in model.summary(), table:
        assert widest(text) <= 100
        assert text.count("積") >= 40
    assert table.count(f"{model.coef_[0]:,.6g}*") == 6


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize("quantile", [None, 0.5])
def test_rounding_is_shown_as_zero_in_any_units(unit, quantile):
    x, z = np.array([0.1, 0.2, 0.3, 0.7, 1.1, 1.3]), np.array([1, 5, 2, 4, 4, 0.3])
    rows = {"x": x, "z": z, "small": z**2, "y": unit * (3 * x + 1e-9 * z**2)}
    summary = gradfit.fit(rows, "y", quantile=quantile).summary()
    cells = {row[0]: row[1].strip("*") for row in section(summary, "Coefficients").rows}
    assert cells["Intercept"] == cells["z"] == "0"
    assert float(cells["small"].replace(",", "")) == pytest.approx(1e-9 * unit, rel=1e-4, abs=0)
    assert re.search(r"(RMSE|loss) 0\.$", summary, re.MULTILINE)


def test_a_fill_value_or_an_offset_makes_no_slope_zero(fan):
    filled = fan.assign(y=fan["y"].where(fan["k"] % 100 > 0, 9.97e36))
    for rows, quantile in (filled, 0.5), (fan.assign(y=fan["y"] + 1e13), None):
        summary = gradfit.fit(rows, "y ~ z", quantile=quantile).summary()
        (cell,) = [row[1] for row in section(summary, "Coefficients").rows if row[0] == "z"]
        assert float(cell) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "levels", ["0.05:0.95:0.05", np.arange(1, 20) * 0.05, [0.05, "0.1:0.97:.05"]]
)
def test_levels_are_those_that_were_meant(levels, fan):
    model = gradfit.fit(fan[:200], "y ~ x", quantile=levels, se=None)
    assert model.quantiles == [k / 20 for k in range(1, 20)]
    assert model.prediction_names[2] == "predicted_y_q0.15"
    estimator = gradfit.QuantileRegression(quantile=levels).fit(fan[["x"]][:200], fan["y"][:200])
    assert estimator.predict(fan[["x"]][:4]).shape == (4, 19)


def test_a_range_on_the_command_line(fan, tmp_path):
    fan[:200].to_csv(file := tmp_path / "fan.csv")
    words = ["fit", str(file), "y ~ x", "--json", "--quantile", f"0.1:0.3:0.1,{1 / 3}"]
    fits = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)["fits"]
    assert [fit["quantile"] for fit in fits] == [0.1, 0.2, 0.3, 1 / 3]


@pytest.mark.parametrize(
    "text", ["0.1:0.9", "0.9:0.1:0.1", "0.1:0.9:0", "a:b:c", ".1:.9:1e-9", "0:inf:1"]
)
def test_a_bad_range(text, fan):
    with pytest.raises(gradfit.OptionError, match="first:last:step"):
        gradfit.fit(fan, "y ~ x", quantile=text)


@pytest.mark.parametrize("memory", [None, "100KB"])
def test_numbers_that_look_like_codes(memory, tmp_path):
    rng, n = np.random.default_rng(0), 600
    codes = ["zipcode", "storeId", "Region", "MS_SubClass", "industry code"]
    others = ["year", "rating", "bedrooms", "birth_order", "kid", "n_store", "crimes_per_state"]
    rows = pd.DataFrame({name: rng.integers(1, 9, n) for name in codes + others})
    rows = rows.assign(y=rng.normal(size=n), race=np.arange(n) % 2, industry=rng.normal(size=n))
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    summary = unwrapped(gradfit.fit(file, "y", memory=memory).summary())
    assert re.findall(r"'([^']*)' looks like codes", summary) == codes
    assert "categorical='zipcode'" in summary
    printed = CliRunner().invoke(app, ["fit", str(file), "y"], catch_exceptions=False).stdout
    assert "use --categorical zipcode." in unwrapped(printed)
    assert "codes" not in gradfit.fit(file, "y", categorical=codes, memory=memory).summary()

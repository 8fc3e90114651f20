"""`curves=True`, on synthetic tables whose true terms are known."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gradfit
from tests.oracles import pinball_loss

QUANTILES = [0.1, 0.5, 0.9]
pytestmark = pytest.mark.filterwarnings(
    "ignore::gradfit.InferenceWarning", "ignore::gradfit.UnseenWarning"
)


def town(n=2000, seed=0):
    """The log of the price has a curve, levels, a pair and a column that does nothing."""
    random = np.random.default_rng(seed)
    area, lat, long, idle = random.uniform(-1, 1, (4, n))
    agent = random.integers(12, size=n)
    middle = np.sin(3 * area) + 0.8 * np.sin(3 * lat) * np.sin(3 * long) + 0.3 * np.cos(agent)
    table = pd.DataFrame({"area": area, "lat": lat, "long": long, "idle": idle})
    price = np.exp(middle + 0.2 * random.standard_normal(n))
    return table.assign(agent=np.array(list("abcdefghijkl"))[agent], price=price)


def chosen(data, target="price", **options):
    return gradfit.fit(data, target, curves=True, se=None, **options)


def terms_of(model):
    """Return the terms without their numbers of knots."""
    return set(re.sub(r", k=\d+", "", model.formula).split(" ~ ")[1].split(" + "))


def test_it_finds_the_terms_and_the_scale_and_predicts_on_that_of_the_target():
    model, new = chosen(town(), quantile=QUANTILES), town(4000, seed=1)
    assert model.formula.startswith("log(price) ~ ")
    alone = {f"s({name})" for name in ("area", "lat", "long", "idle", "agent")}
    assert terms_of(model) == alone | {"s(lat, long)"}
    below = new[["price"]].to_numpy() < np.asarray(model.predict(new))
    np.testing.assert_allclose(below.mean(axis=0), QUANTILES, atol=0.03)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}])
def test_only_quantiles_change_the_scale(options):
    model = chosen(town(), **options)
    assert model.formula.startswith("price ~ ")
    assert "s(lat, long)" in terms_of(model)


def test_a_target_that_is_transformed_keeps_its_scale():
    table = town().eval("price = exp(price / 3)")
    assert chosen(table, "log(price)", quantile=0.5).formula.startswith("log(price) ~ s(area")


def test_a_target_may_be_an_array():
    table = town()
    model = chosen(table.drop(columns="price"), table["price"].to_numpy(), quantile=0.5)
    np.testing.assert_allclose(model.predict(table), chosen(table, quantile=0.5).predict(table))


def test_the_formula_gives_the_same_fit_whatever_the_names():
    names = {"area": "floor `area`", "lat": "class", "long": "a + b", "idle": "s", "price": "p ($)"}
    table = town().rename(columns=names).assign(flag=np.arange(2000) % 3 == 0)
    table.loc[::17, ["class", "agent"]] = np.nan
    model = chosen(table, "p ($)", quantile=0.8)
    again = gradfit.fit(table, model.formula, quantile=0.8, missing="fill", se=None)
    assert again.formula == model.formula
    np.testing.assert_allclose(again.predict(table, original_scale=True), model.predict(table))


def test_rows_that_are_set_aside_change_nothing():
    table = town().assign(day=np.arange(2000) // 4 % 400)
    options = {"quantile": QUANTILES, "holdout": 300, "holdout_by": "day", "calibrate": 0.2}
    spoilt, aside = table.copy(), table["day"] >= 260
    spoilt.loc[aside, "price"] = -100 * (table["idle"] * table["area"])[aside]
    spoilt.loc[aside, "long"] *= 5
    model, other = chosen(table, **options), chosen(spoilt, **options)
    assert model.formula == other.formula
    assert model.formula.startswith("log(price)")
    np.testing.assert_array_equal(model.coef_, other.coef_)


def test_the_choice_does_not_depend_on_the_storage(tmp_path, monkeypatch):
    monkeypatch.setattr("gradfit.design.selection.sample.ROWS", 1500)
    table = town(3000)
    table.loc[::9, ["area", "agent"]] = np.nan
    table.to_parquet(path := tmp_path / "town.parquet")
    options = {"quantile": 0.5, "holdout": 0.2, "where": "idle < 0.9"}
    model = chosen(table, **options)
    for data, memory in (path, "400kB"), (dd.from_pandas(table, 3), None):
        other = chosen(data, memory=memory, **options)
        assert other.formula == model.formula
        np.testing.assert_allclose(other.predict(table), model.predict(table), rtol=1e-4)


def test_one_zero_outside_the_sample_rules_out_the_logarithm(monkeypatch):
    monkeypatch.setattr("gradfit.design.selection.sample.ROWS", 500)
    for row in range(3):
        table = town()
        table.loc[row, "price"] = 0
        assert chosen(table, quantile=0.5).formula.startswith("sqrt(price)")


def test_units_and_a_wild_value_do_not_change_the_choice():
    table = town()
    model = chosen(table, quantile=0.5)
    scaled = table.assign(price=table["price"] * 1e-30, lat=table["lat"] * 1e12 + 1e13)
    assert chosen(scaled, quantile=0.5).formula == model.formula
    table.loc[5, "price"] = 9.97e36
    wild = chosen(table, quantile=0.5)
    assert terms_of(wild) == terms_of(model)
    assert np.median(abs(wild.predict(table) / model.predict(table) - 1)) < 0.02


def test_the_options_on_columns_apply():
    table = town().assign(code=np.arange(2000) % 7, w=1.0, same=3)
    model = chosen(table, drop="idle", categorical="code", weights="w")
    assert {"s(C(code))", "s(area)"} <= terms_of(model)
    assert not re.search(r"idle|same|\bw\b", model.formula)
    assert set(model.data.left_out) == {"idle", "same"}
    few = chosen(table, "log(price)", features=["lat", "long"])
    assert terms_of(few) == {"s(lat)", "s(long)", "s(lat, long)"}


def test_weights_and_groups_decide_which_rows_count():
    table = town(3000).assign(half=np.arange(3000) % 2)
    table["price"] = np.log(table["price"]) + 3 * table["half"] * table["idle"] * table["area"]
    groups = chosen(table, by="half")
    assert ["s(area, idle)" in terms_of(groups[label]) for label in groups] == [False, True]
    for half in 0, 1:
        weights = np.where(table["half"] == half, 1, 1e-6)
        model = chosen(table, drop="half", weights=weights)
        assert ("s(area, idle)" in terms_of(model)) == half


def test_a_time_gets_its_cycles_and_its_trend_is_not_extrapolated():
    times = pd.date_range("2024-01-01", periods=24 * 70, freq="h")
    noise = np.random.default_rng(0).standard_normal(len(times))
    cycles = 3 * np.sin(times.hour * np.pi / 12) + 2 * (times.day_of_week > 4)
    model = chosen(
        pd.DataFrame({"t": times, "y": cycles + np.arange(len(times)) / 200 + noise}), "y"
    )
    assert terms_of(model) == {"s(t)", "s(hour(t), period=24)", "s(weekday(t), period=7)"}
    soon, late = (model.predict({"t": times + pd.Timedelta(weeks=k)}) for k in (10, 100))
    np.testing.assert_allclose(soon, late)
    assert np.std(soon - cycles) < 0.2
    assert "A curve of t is flat after the training rows" in model.summary()


def test_a_forecast_does_not_inherit_the_luck_of_the_last_days():
    random, days = np.random.default_rng(0), np.arange(200).repeat(30)
    luck = np.append(0.6 * random.standard_normal(199), 2)
    table = pd.DataFrame({"t": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    model = chosen(table.assign(y=luck[days] + random.standard_normal(len(days))), "y")
    assert abs(model.predict(table + pd.Timedelta(days=200))).max() < 0.7


def test_a_small_straight_table_gets_the_ordinary_fit_and_a_note():
    x, z, noise = np.random.default_rng(1).standard_normal((3, 60))
    table = {"x": x, "z": z, "y": x + noise}
    model = chosen(table, "y", quantile=0.5)
    np.testing.assert_allclose(model.coef_, gradfit.fit(table, "y", quantile=0.5).coef_)
    assert "no need for curves" in str(model.summary())


def test_a_strong_straight_column_goes_on_beyond_its_range():
    x, z, noise = np.random.default_rng(0).standard_normal((3, 300))
    model = chosen({"x": x, "z": z, "y": 5 * x + z**2 + 0.3 * noise}, "y")
    assert terms_of(model) == {"x", "s(z)"}
    assert np.diff(model.predict({"x": [0, 100], "z": [0, 0]})) == pytest.approx(500, rel=0.02)


def test_a_calibrated_interval_is_that_of_the_formula(tmp_path):
    table, new, options = town(), town(6000, seed=1), {"quantile": 0.5, "calibrate": 0.2}
    table.loc[np.random.default_rng(0).random(2000) < 0.5, "idle"] = np.nan
    chosen(table, **options).save(path := tmp_path / "model.json")
    bounds = (model := gradfit.load(path)).predict_interval(new, 0.9)
    again = gradfit.fit(table, model.formula, missing="fill", se=None, **options)
    np.testing.assert_allclose(again.predict_interval(new, 0.9, original_scale=True), bounds)
    is_inside = new["price"].between(bounds["lower"], bounds["upper"])
    np.testing.assert_allclose(is_inside.groupby(new["area"] > 0).mean(), 0.9, atol=0.04)


def test_a_calibration_row_may_be_below_the_range_of_the_scale(tmp_path):
    table = town().assign(day=np.arange(2000) // 4)
    table.loc[1500:1502, "price"] = [0, -1, -2]
    model = chosen(table, quantile=0.5, holdout=400, holdout_by="day", calibrate=0.2)
    assert model.formula.startswith("log(price)")
    model.save(path := tmp_path / "model.json")
    assert gradfit.load(path).result.coverage.coverage == pytest.approx(0.9, abs=0.05)


def test_a_row_that_is_extreme_in_every_column_meets_the_ceiling(tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 9))
    y = np.exp(X[:, 1:].sum(axis=1) + 0.2 * X[:, 0])
    chosen(X[:, 1:], y, quantile=0.5).save(path := tmp_path / "model.json")
    found = gradfit.load(path).predict(np.array([[1.0] * 8, [0.0] * 8]))
    assert np.exp(8) > 5 * y.max()
    np.testing.assert_allclose(found, [1.25 * y.max(), 1], rtol=0.1)


def test_a_few_rows_that_lack_a_value_do_not_speak_for_new_ones():
    x, z, noise = np.random.default_rng(0).standard_normal((3, 2000))
    table = pd.DataFrame({"x": x, "z": np.exp(2 * z), "y": np.sin(2 * x) + z + 0.3 * noise})
    table.loc[0, ["z", "y"]] = np.nan, 1e4
    model = chosen(table, "y", quantile=0.5)
    assert "A missing number has the training median." in model.summary()
    found = model.predict({"x": x, "z": np.full(2000, np.nan)})
    assert abs(np.mean(found - np.sin(2 * x))) < 0.1


def test_whole_numbers_with_the_name_of_a_code_are_levels():
    random = np.random.default_rng(0)
    store, (size, noise) = random.integers(200, size=3000), random.standard_normal((2, 3000))
    truth = random.standard_normal(200)[store] + np.sin(2 * size)
    model = chosen({"store_id": store, "grid_id": size, "y": truth + 0.3 * noise}, "y")
    assert terms_of(model) == {"s(C(store_id))", "s(grid_id)"}


def test_a_time_with_the_name_of_a_code_stays_a_number_in_any_spelling():
    day, noise = np.arange(3000) // 15, np.random.default_rng(0).standard_normal(3000)
    table = {"day_id": day, "y": np.sin(day / 20) + 0.3 * noise}
    assert terms_of(chosen(table, "y", holdout=0.2, holdout_by="DAY_ID")) == {"s(day_id)"}


def test_only_a_strong_flag_is_free_of_shrinkage():
    random = np.random.default_rng(0)
    flags, (x, noise) = random.random((2, 1000)) < 0.3, random.standard_normal((2, 1000))
    table = {"x": x, "strong": flags[0], "weak": 1 * flags[1], "y": x**2 + 2 * flags[0] + noise}
    assert terms_of(model := chosen(table, "y")) == {"s(x)", "strong", "s(weak)"}
    assert not model.data.notes


def test_noise_that_grows_with_a_skewed_column_leaves_its_line_straight():
    x, noise = np.exp(np.random.default_rng(1).standard_normal((2, 500)) * [[2], [0.3]])
    assert chosen({"x": x, "y": x * noise}, "y", quantile=QUANTILES).formula == "y ~ x"


def test_a_total_in_single_precision_gets_straight_lines():
    table = town(1000).eval("price = area + 2 * lat").select_dtypes("number").astype(np.float32)
    assert terms_of(chosen(table)) == {"area", "lat", "long", "idle"}


def test_a_total_is_fitted_exactly_despite_a_few_slips():
    table = town(300).eval("price = area + 2 * lat")
    exact = table["price"].copy()
    table.loc[::40, "price"] += 1
    np.testing.assert_allclose(chosen(table, quantile=0.5).predict(table), exact, atol=1e-9)


@pytest.mark.parametrize(("n", "slope"), [(40, 0), (40, 1), (1000, 0), (1000, 1)])
def test_it_is_no_worse_than_lines_where_they_are_right(n, slope):
    random = np.random.default_rng(n)
    table = pd.DataFrame(random.standard_normal((n + 5000, 5))).add_prefix("x")
    table["y"] = slope * table.sum(axis=1) + random.standard_normal(len(table))
    losses = []
    for curves in True, False:
        model = gradfit.fit(table[:n], "y", quantile=QUANTILES, curves=curves, se=None)
        errors = table[["y"]].to_numpy()[n:] - np.asarray(model.predict(table[n:]))
        losses.append(sum(map(pinball_loss, errors.T, QUANTILES, strict=True)))
    assert losses[0] <= 1.02 * losses[1]


@pytest.mark.parametrize("n", [2, 3, 5, 12])
@pytest.mark.parametrize("quantile", [None, 0.5])
def test_a_tiny_table_gets_sane_predictions(n, quantile):
    table = town(n)
    found = chosen(table, quantile=quantile).predict(town(20))
    assert (abs(found - table["price"].median()) < 5 * np.ptp(table["price"])).all()
    np.testing.assert_allclose(chosen(table.assign(price=3.0)).predict(table), 3)


def test_a_wide_table_keeps_every_column_and_finds_the_few_that_matter():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((2400, 150))).add_prefix("x")
    truth = 2 * np.tanh(2 * table["x7"]) + table["x99"]
    model = chosen(table.assign(y=truth + random.standard_normal(2400))[:400], "y")
    assert len(terms_of(model)) >= 150
    assert np.std(model.predict(table[400:]) - truth[400:]) < 0.5


def test_more_columns_than_rows_are_shrunk():
    X = np.random.default_rng(0).standard_normal((1060, 100))
    model = chosen(X[:60, 1:], X[:60, 0] + 3 * X[:60, 1])
    assert sum(not term.startswith("s(") for term in terms_of(model)) < 4
    assert np.std(model.predict(X[60:, 1:]) - 3 * X[60:, 1]) < 1.2


def test_only_one_category_may_have_thousands_of_levels():
    random = np.random.default_rng(0)
    shop, van = random.integers(3000, size=12_000), random.integers(2500, size=12_000)
    truth = random.standard_normal(3000)[shop]
    table = pd.DataFrame({"shop": shop, "van": van, "y": truth + random.standard_normal(12_000)})
    model = chosen(table, "y", categorical=["shop", "van"])
    assert terms_of(model) == {"s(C(shop))"}
    assert "no room" in model.data.left_out["van"]
    assert np.std(model.predict(table) - truth) < 0.5


def test_bad_input_gets_a_clear_error():
    table = town(100)
    with pytest.raises(gradfit.OptionError, match="a formula names its own"):
        chosen(table, "price ~ area")
    with pytest.raises(gradfit.DataError, match="up to 400 columns"):
        chosen(np.random.default_rng(0).random((5, 401)), np.arange(5))
    with pytest.raises(gradfit.OptionError, match="alpha"):
        chosen(table, alpha=0.1)
    with pytest.raises(gradfit.DataError, match="'agent' must hold numbers"):
        chosen(table, "agent")
    with pytest.raises(gradfit.DataError, match="row 7"):
        chosen(table.assign(price=table["price"].where(table.index != 7, -1)), "log(price)")
    with pytest.raises(gradfit.DataError, match=r"'lat' is infinite.* row 7"):
        chosen(table.assign(lat=table["lat"].where(table.index != 7, np.inf)))

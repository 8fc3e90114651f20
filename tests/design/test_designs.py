"""Columns, formulas, weights and holdouts."""

import re

import formulaic
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError
from tests.shared_data import path


def test_what_is_left_out_and_why(homes):
    table = homes.assign(
        name=[f"home {k}" for k in range(300)],
        one=1,
        rare=homes["age"].where(homes.index < 30),
        twice=2 * homes["area"],
    )
    model = gradfit.fit(
        table.assign(**{"Unnamed: 0": range(300)}), "price", drop="sold", missing="drop"
    )
    reasons = model.data.left_out
    for name, word in {
        "id": "identifier",
        "name": "identifier",
        "one": "constant",
        "rare": "90%",
        "sold": "dropped",
        "Unnamed: 0": "labels",
    }.items():
        assert word in reasons.pop(name)
    assert not reasons
    assert model.redundant_ == ["twice"]
    assert model.tidy().set_index("term")["estimate"].isna().to_dict().popitem() == ("twice", True)


def test_features_and_categorical(homes):
    model = gradfit.fit(
        homes.assign(zone=homes["age"] // 40 * 5), "price", features="id,zone", categorical=["zone"]
    )
    assert model.terms == ["id", "zone[T.5]", "zone[T.10]"]
    assert_allclose(
        model.predict({"id": [1, 1], "zone": ["5.0", "5"]}),
        model.intercept_ + model.coef_[:2].sum(),
    )


def test_none_and_na_may_be_levels(write):
    model = gradfit.fit(
        write("region,garage,y\n" + "NA,None,1\nEU,Double,2\nNA,Double,4\nEU,None,9\n" * 2), "y"
    )
    assert model.terms == ["region[T.NA]", "garage[T.None]"]


def test_a_late_missing_value_in_a_frame_of_numbers_is_dropped():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1_000, 3)), columns=list("aby"))
    frame.iloc[501, 1] = np.nan
    model = gradfit.fit(frame, "y", quantile=0.3, missing="drop")
    assert model.data.missing == {"b": 1}
    assert_allclose(
        model.coef_,
        gradfit.QuantileRegression(0.3).fit(frame.dropna()[["a", "b"]], frame.dropna()["y"]).coef_,
    )


def test_arrays_and_weights(homes):
    X, y, weights = (
        homes[["area", "age"]].to_numpy(float),
        homes["price"].to_numpy(),
        homes["bedrooms"] - 1,
    )
    expected = gradfit.LinearRegression().fit(X, y, weights).predict(X)
    assert_allclose(gradfit.fit(X, y, weights=weights, se=None).predict(X), expected)
    assert_allclose(
        gradfit.fit(homes.assign(w=weights), "price ~ area + age", weights="w").predict(homes),
        expected,
    )
    with pytest.raises(DataError, match="weight in row 0 is -"):
        gradfit.fit(X, y, weights=-weights)


@pytest.mark.parametrize(
    "terms",
    [
        "area * district",
        "area:district + garden",
        "0 + district + C(bedrooms)",
        "district:C(age > 50)",
        "(area + age + bedrooms)**2",
        "np.log(area) + I(age**2) + I(area / bedrooms)",
        "poly(area, 3) + center(age) + scale(bedrooms)",
        "bs(age, df=5) * garden",
        "cr(age, df=4, constraints='center')",
        "C(district, contr.treatment('North')) + poly(age, 2, raw=True)",
    ],
)
def test_formulas_match_formulaic_on_new_rows_after_saving(terms, homes, tmp_path):
    design = formulaic.model_matrix(terms, homes)
    coef = np.linalg.lstsq(design, np.log(homes["price"]))[0]
    gradfit.fit(homes, f"log(price) ~ {terms}").save(tmp_path / "model.json")
    model = gradfit.load(tmp_path / "model.json")
    predictions = model.predict(homes[7:12])
    assert len(model.tidy()) == design.shape[1]
    assert predictions.name == "predicted_log(price)"
    assert_allclose(predictions, design[7:12] @ coef)


def test_awkward_names_and_the_dot(homes):
    table = homes.rename(columns={"price": "sale price", "area": "area (m2)", "age": "age.years"})
    expected = gradfit.fit(homes, "log(price) ~ log(area) + age").coef_
    assert_allclose(
        gradfit.fit(table, "log(sale price) ~ log(`area (m2)`) + age.years").coef_, expected
    )
    assert gradfit.fit(table, "sale price ~ . - sold - district").terms == [
        "area (m2)",
        "bedrooms",
        "age.years",
        "garden",
    ]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("price ~ I(open('x'))", "not allowed"),
        ("price ~ I(area.sum())", "not allowed"),
        ("price ~ I([x for x in area])", "not allowed"),
        ("price ~ np.load('x')", "not allowed"),
        ("price ~ poly(area, 100000)", "up to 100"),
        ("price ~ I(area ** 9 ** 9 ** 9)", "infinite in row 0"),
        ("price ~ log(age - 50)", "not defined in row"),
        ("price ~ log(district)", "needs numbers"),
        ("price ~ aera", "Did you mean 'area'"),
        ("price ~ area +", "cannot be read"),
        ("price ~ age ~ area", "one ~"),
        ("price ~ area | age | region", "instruments"),
        ("price ~ " + "*".join(f"I(age > {k})" for k in range(30)), "expands to more than"),
        ("price ~ " + "area + " * 5_000, "up to 20,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_formulas(formula, message, homes):
    with pytest.raises(gradfit.GradfitError, match=message):
        gradfit.fit(homes, formula)


def test_limits_on_levels_and_width():
    table = {
        "b": np.arange(12_000) % 200,
        "c": np.arange(12_000) % 199,
        "y": np.arange(12_000.0),
    }
    with pytest.raises(DataError, match=r"limit is 10,000.* as in 'y ~ x \| "):
        gradfit.fit(table, "y ~ C(b) * C(c)")


def test_nothing_is_learnt_from_the_latest_rows(homes):
    homes = homes.sort_values("sold", ignore_index=True)
    homes.loc[299, ["district", "age"]] = "New town", 10_000
    formula = "price ~ bs(area, df=4) + center(age) + district"
    model = gradfit.fit(homes, formula, quantile=0.8, holdout=0.25, holdout_by="sold")
    train, test = homes[: model.data.rows], homes[model.data.rows : 299]
    assert train["sold"].max() < test["sold"].min()
    assert_allclose(model.coef_, gradfit.fit(train, formula, quantile=0.8).coef_)
    assert "1 held-out row with a level" in model.summary()
    residuals, scores = (
        test["price"] - model.predict(test),
        model.scores.set_index("set").loc["test"],
    )
    expected = [
        (residuals**2).mean(),
        residuals.abs().mean(),
        1 - (residuals**2).mean() / test["price"].var(ddof=0),
    ]
    expected += [np.maximum(0.8 * residuals, -0.2 * residuals).mean(), (residuals <= 0).mean()]
    assert_allclose(scores[["mse", "mae", "r2", "pinball", "coverage"]].astype(float), expected)
    assert model.evaluate(test)["mse"][0] == pytest.approx(expected[0])


def test_a_random_holdout_is_seeded(homes):
    first, same, other = (
        gradfit.fit(homes, "price", holdout=0.2, random_state=seed) for seed in (1, 1, 2)
    )
    assert (first.data.rows, first.data.rows_held_out) == (240, 60)
    assert first.loss_ == same.loss_ != other.loss_


def test_an_unknown_option_is_named(homes):
    with pytest.raises(OptionError, match="no option 'quantiles'"):
        gradfit.fit(homes, "price", quantiles=0.5)


def test_published_fits():
    wages = gradfit.fit(
        path("CPS1988.csv"), "log(wage) ~ experience + I(experience**2) + education", quantile=0.75
    )
    assert_allclose(wages.tidy()["estimate"], [4.66005, 0.06377, -0.00099, 0.09434], atol=6e-6)
    cars = gradfit.fit(path("auto.csv"), "price ~ weight + length + foreign", quantile=[0.25, 0.5])
    assert_allclose(
        [cars.intercept_[0], *cars.coef_[0]], [-1879.775, 1.831789, 2.84556, 2209.925], rtol=1e-6
    )
    assert cars.loss_[1] * 74 == pytest.approx(54411.29, abs=0.01)
    student = gradfit.fit(path("Student_Performance.csv"), "Performance Index")
    assert_allclose(
        student.tidy()["estimate"],
        [-34.07558809, 2.85298205, 1.01843419, 0.61289758, 0.48055975, 0.19380214],
        atol=1e-8,
    )


@pytest.mark.parametrize(
    "where",
    [
        "age < 40 and district == 'North'",
        "not (age > 30 or garden == 'Yes')",
        "age != 9",
        "20 < age <= 70",
        "district in ['North', 'West'] and age not in (1, 4, 9)",
    ],
)
def test_where_is_the_same_as_fitting_those_rows(where, homes):
    homes.loc[:20, "age"] = homes.loc[10:60, "area"] = np.nan
    model = gradfit.fit(homes, "price", where=where)
    expected = gradfit.fit(homes.dropna(subset="age").query(where), "price")
    assert_allclose(model.coef_, expected.coef_)
    assert (model.data.missing, model.data.left_out) == (
        expected.data.missing,
        expected.data.left_out,
    )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("age = 3", "compare with =="),
        ("age > 3 & area > 3", "join with and"),
        ("age + 1", "true or false"),
        ("age > 999", "none meets the condition"),
        ("agee > 3", "Did you mean 'age'"),
        (3, "must be text"),
        ("sold >= 2025", "holds dates"),
        ("sold >= 2024-10-15", "holds dates"),
        ("'03/04/2024' < sold", "holds dates"),
        ("age in ['3']", "holds numbers"),
        ("district in ('North')", "square brackets"),
    ],
)
def test_a_bad_condition(where, message, homes):
    with pytest.raises(gradfit.GradfitError, match=message):
        gradfit.fit(homes, "price", where=where)


@pytest.mark.parametrize("words", [(True, False), ("true", "false"), ("Y", "N")], ids=str)
def test_yes_and_no_are_compared_as_they_are_written(words, homes):
    homes["old"] = np.where(homes["age"] > 50, *words)
    model = gradfit.fit(homes, "price ~ area", where=f"old != '{words[0]}'")
    assert model.data.rows == (homes["age"] <= 50).sum()


@pytest.mark.parametrize("by", [None, "district"])
@pytest.mark.parametrize("memory", [None, "10kB"])
def test_a_level_in_where_that_no_row_has_is_named(by, memory, homes, tmp_path):
    homes.sort_values("district").to_csv(file := tmp_path / "homes.csv", index=False)
    where = "district in ['north', 'Wset', 'Centre'] and sold > '2024-01-02' and garden != ''"
    summary = gradfit.fit(file, "price ~ area", where=where, by=by, memory=memory).summary()
    assert re.findall(r"No row has (\S+ in \w+)", summary) == ["'Wset' in district", "'' in garden"]


@pytest.mark.parametrize("by", [None, "half"])
@pytest.mark.parametrize("memory", [None, "30kB"])
def test_codes_in_where(by, memory, tmp_path):
    random, options = np.random.default_rng(0), {"by": by, "memory": memory}
    rows = pd.DataFrame({"half": np.arange(1000) % 2, "y": random.normal(size=1000)})
    codes = np.resize(["1.1", "1.10", "2.1", "3.2", "0.5"], 1000).astype(object)
    rows.assign(code=codes).to_csv(file := tmp_path / "codes.csv", index=False)
    if by:
        with pytest.raises(DataError, match="would merge them"):
            gradfit.fit(file, "y ~ C(code)", where="code > 1", **options)
    else:
        assert len(gradfit.fit(file, "y ~ C(code)", where="code > 1", **options).terms) == 3

    codes[-2:] = "5A"
    rows.assign(code=codes).to_csv(file, index=False)
    model = gradfit.fit(file, "y ~ code", where="code != '5A'", categorical="code", **options)
    means = rows[:-2].groupby([codes[:-2], *["half"] * bool(by)])["y"].transform("mean")
    assert_allclose(model.predict(rows.assign(code=codes)[:-2]), means, atol=1e-12)


def test_a_time_is_unseen_among_levels_that_have_fractions():
    times = pd.to_datetime(["2024-01-01 10:00:00.100", "2024-01-01 11:00:00.100"] * 5)
    model = gradfit.fit({"t": times, "y": np.arange(10.0)}, "y ~ C(t)")
    with pytest.raises(DataError, match="has not seen"):
        model.predict({"t": times[:1] + pd.Timedelta(300, "ms")})


def spaced_times(step):
    random = np.random.default_rng(0)
    codes = np.arange(400) % 20
    rows = pd.DataFrame({"x": random.normal(size=400) + codes, "code": codes})
    times = pd.Timestamp("2024-01-01 10:00") + codes * pd.Timedelta(step)
    return rows.assign(y=rows["x"] + codes % 3 + random.normal(size=400), t=times)


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "category"])
@pytest.mark.parametrize("step", ["200ns", "1us", "400us"])
@pytest.mark.parametrize(
    ("formula", "by"), [("y ~ x | t", None), ("y ~ C(t)", None), ("y ~ x", "t")]
)
def test_different_times_never_become_one_level(formula, by, step, dtype):
    with pytest.raises(DataError, match="round to 2024-01-01T10:00"):
        gradfit.fit(spaced_times(step).astype({"t": dtype}), formula, by=by)


def test_times_and_infinity_mark_clusters_as_codes_do():
    rows = spaced_times("1us")
    expected = gradfit.fit(rows, "y ~ x", cluster="code").tidy()["std_error"]
    for labels in rows["t"], rows["code"].replace(3, np.inf):
        assert_allclose(gradfit.fit(rows, "y ~ x", cluster=labels).tidy()["std_error"], expected)
    with pytest.raises(DataError, match="column 't' has times too close to tell apart"):
        gradfit.fit(spaced_times("100ns"), "y ~ x", cluster="t")


@pytest.mark.parametrize("suffix", ["parquet", "dta"])
def test_times_with_rounding_noise_are_one_level_and_one_group(suffix, tmp_path):
    rows, path = spaced_times("1h"), tmp_path / f"rows.{suffix}"
    noise = np.arange(400) % 3 - 1
    if suffix == "parquet":
        rows.assign(t=rows["t"] + noise * pd.Timedelta(200, "ns")).to_parquet(path)
    else:
        counts = (rows["t"] - pd.Timestamp("1960")) / pd.Timedelta(1, "ms") + noise / 2000
        pyreadstat.write_dta(rows.assign(t=counts), path, variable_format={"t": "%tc"})
    assert gradfit.fit(path, "y ~ C(t)").terms == gradfit.fit(rows, "y ~ C(t)").terms
    assert len(gradfit.fit(path, "y ~ x", by="t")) == 20


def test_new_times_within_a_millisecond_find_one_level():
    model = gradfit.fit(rows := spaced_times("1ms"), "y ~ C(t)")
    near = rows["t"][0] + pd.to_timedelta([0, 100], "us")
    assert_allclose(model.predict({"t": near}), rows["y"][::20].mean())


@pytest.mark.parametrize("power", ["^", "**"])
def test_a_power_of_one_term_is_refused_since_it_does_nothing(power, homes):
    crossed = gradfit.fit(homes, f"price ~ (area + age){power}2")
    assert crossed.terms == ["area", "age", "area:age"]
    with pytest.raises(
        gradfit.OptionError, match=r"is just age\. For its power, write I\(age\*\*2\)"
    ):
        gradfit.fit(homes, f"price ~ area + age{power}2")


def test_habits_from_other_tools_get_advice(homes):
    with pytest.raises(OptionError, match="The data come first"):
        gradfit.fit("price ~ area", homes)
    with pytest.raises(OptionError, match="Did you mean 'quantile'"):
        gradfit.fit(homes, "price", quantiles=[0.1, 0.9])
    with pytest.raises(OptionError, match="Did you mean 'max_iter'"):
        gradfit.fit(homes, "price", epochs=5)
    with pytest.raises(OptionError, match=r"data\[mask\]"):
        gradfit.fit(homes, "price", where=homes["age"] > 9)
    with pytest.raises(DataError, match=r"where=\.\.\. a fit can leave out"):
        gradfit.fit(homes, "price ~ log(age)")

"""`missing="fill"` against tables that were filled by hand with pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError
from gradfit.design.filling import Mean

N = 600


def with_gaps(n=N, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": random.lognormal(size=n),
            "z": random.normal(size=n),
            "g": random.choice(["a", "b", "c"], n),
            "shop": random.integers(1, 13, n).astype(float),
            "ok": random.choice(["Yes", "No"], n, p=[0.7, 0.3]),
            "day": np.datetime64("2024-01-01") + random.integers(0, 300, n).astype("m8[D]"),
            "w": random.integers(1, 4, n).astype(float),
        }
    )
    table["y"] = table["x"] + table["z"] + (table["g"] == "b") + random.normal(size=n)
    for name in "x", "g", "shop", "ok", "day":
        table[name] = table[name].mask(random.random(n) < 0.15)
    return table


@pytest.fixture
def table():
    return with_gaps()


def by_hand(table, training=None):
    training = table if training is None else training
    return table.assign(
        x=table["x"].fillna(training["x"].mean()),
        no_x=table["x"].isna() * 1.0,
        g=table["g"].fillna("none given"),
        shop=table["shop"].fillna(99),
    )


def test_a_bare_target_fits_every_row_that_has_one(table):
    table.loc[:4, "y"] = np.nan
    model, kept = gradfit.fit(table, "y", drop="w,shop"), table[5:]
    days = (kept["day"] - kept["day"].min()).dt.days
    numbers = pd.concat([kept[["x", "z"]], days], axis=1)
    ok = kept["ok"].fillna("Yes") == "Yes"
    X = np.column_stack(
        [
            numbers.fillna(numbers.mean()),
            ok,
            kept[["x", "ok", "day"]].isna(),
            pd.get_dummies(kept["g"], dummy_na=True),
        ]
    ).astype(float)
    expected = np.linalg.lstsq(X, kept["y"])[0]
    assert_allclose(model.predict(kept), X @ expected, atol=1e-9)
    assert model.terms[1:5] == ["z", "g[T.b]", "g[T.c]", "g[T.(missing)]"]
    assert model.terms[-3:] == ["missing(x)", "missing(ok)", "missing(day)"]
    assert_allclose(model.coef_[-3:], expected[4:7], atol=1e-9)
    assert (model.data.rows, model.data.missing) == (N - 5, {"y": 5})
    assert model.data.filled == kept[["x", "g", "ok", "day"]].isna().sum().to_dict()


def test_a_formula_drops_unless_it_is_asked_to_fill(table):
    model = gradfit.fit(table, "y ~ x + g")
    assert model.data.rows == len(table.dropna(subset=["x", "g"]))
    assert (model.predict(table).isna() == table[["x", "g"]].isna().any(axis=1)).all()
    assert gradfit.fit(table, "y", features="x,g", missing="drop").data == model.data


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("log(x) + C(g, base='b')", {}),
        ("x * g + z:g", {"quantile": 0.3}),
        ("I(x * z) + I(g == 'a') + C(shop)", {}),
        ("x + z | shop + g", {}),
        ("x | shop^g", {"cluster": "w"}),
        ("x + g", {"alpha": 0.05, "l1_ratio": 0.5}),
        ("x + s(z) + s(g)", {}),
        ("x + s(z, by=g)", {}),
    ],
)
def test_every_kind_of_term_sees_the_filled_columns(table, right, options, tmp_path):
    model = gradfit.fit(table, f"y ~ {right}", missing="fill", **options)
    expected = gradfit.fit(by_hand(table), f"y ~ no_x + {right}", **options)
    model.save(tmp_path / "model.json")
    new = with_gaps(seed=1)[lambda rows: rows["shop"].notna() | rows["g"].notna()]
    for one in model, gradfit.load(tmp_path / "model.json"):
        found = one.predict(new, unseen="empty")
        assert_allclose(found, expected.predict(by_hand(new, table), unseen="empty"), atol=1e-6)
        assert found.notna().mean() > 0.95


def test_knots_and_scales_are_learnt_from_the_real_values(table):
    formula, present = "y ~ bs(x, df=6)", table.dropna(subset="x")
    model = gradfit.fit(table, formula, missing="fill")
    assert_allclose(model.predict(present), gradfit.fit(present, formula).predict(present))


def test_weights_count_as_copies(table):
    copies = table.loc[table.index.repeat(table["w"])]
    model = gradfit.fit(table, "y", weights="w")
    assert_allclose(model.coef_, gradfit.fit(copies, "y", drop="w").coef_)


def test_held_out_rows_have_no_part_in_the_values(table):
    table["t"] = np.arange(N)
    table.loc[500:, "x"] *= 100
    table.loc[590:, "z"] = np.nan
    model = gradfit.fit(table, "y", features="x,z,g", holdout=500, holdout_by="t")
    alone = gradfit.fit(table[:500], "y", features="x,z,g")
    assert model.terms == alone.terms
    assert_allclose(model.coef_, alone.coef_)
    scores = model.scores.set_index("set").loc["test"]
    assert scores["rows"] == 100
    assert_allclose(scores["mse"], ((alone.predict(table) - table["y"])[500:] ** 2).mean())


def test_a_gap_in_a_column_that_had_none_gets_the_average(table, recwarn):
    table = table.dropna()
    model = gradfit.fit(table, "y", features="x,z,g")
    empty = {"x": [np.nan], "z": [np.nan], "g": [None], "y": [0.0]}
    for unseen in None, "error":
        assert_allclose(model.predict(empty, unseen=unseen), table["y"].mean())
    assert_allclose(model.evaluate(empty)["mae"], abs(table["y"].mean()))
    assert not recwarn


def test_a_large_table_has_a_value_for_every_column(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(5, 1, (70_000, 3)), columns=["a", "b", "y"])
    table["a"] = np.sort(table["a"])
    table["y"] += table["a"]
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=9_000)
    new = {"a": [np.nan], "b": [1.0]}
    found = gradfit.fit(table, "y").predict(new)
    assert_allclose(found, table["y"].mean(), atol=0.03)
    assert_allclose(gradfit.fit(tmp_path / "rows.parquet", "y", memory="4MB").predict(new), found)


@pytest.mark.parametrize("right", [".", "x:g + poly(z, 2) + C(shop)", "x | shop", "s(x) + s(g)"])
def test_blocks_and_dask_fill_as_memory_does(right, tmp_path, client):
    table = with_gaps(24_000)
    table.loc[23_990:, "z"] = np.nan  # The first block does not show these two.
    table.loc[:12_000, "g"] = table["g"].fillna("a")
    table.to_csv(tmp_path / "rows.csv", index=False)
    options = {"missing": "fill", "holdout": 0.2, "weights": "w"}
    expected = gradfit.fit(table, f"y ~ {right}", **options)
    with client.as_current():
        models = [gradfit.fit(dd.from_pandas(table, 3), f"y ~ {right}", **options)]
    models.append(gradfit.fit(tmp_path / "rows.csv", f"y ~ {right}", memory="8MB", **options))
    for model in models:
        assert (model.terms, model.data.filled) == (expected.terms, expected.data.filled)
        assert_allclose(model.predict(table), expected.predict(table), atol=1e-7)
        assert_allclose(model.scores["mse"], expected.scores["mse"])


def test_each_group_is_filled_from_its_own_rows(table):
    model = gradfit.fit(table, "y", features="x,g", by="w")
    for _, rows in table.groupby("w"):
        assert_allclose(model.predict(rows), gradfit.fit(rows, "y", features="x,g").predict(rows))
    assert model.data.filled == table[["x", "g"]].isna().sum().to_dict()


def test_columns_with_the_same_gaps_share_an_indicator(table):
    table["z"] = table["z"].where(table["x"].notna())
    table["w"] = table["w"].where(table["g"].notna())
    model = gradfit.fit(table, "y", features="x,z,g,w")
    assert [term for term in model.terms if term.startswith("missing")] == ["missing(x, z)"]
    assert not model.redundant_
    # A row that lacks only one of them is not like those that lacked both.
    new = pd.DataFrame({"x": [np.nan, table["x"].mean()], "z": 1.0, "g": "a", "w": 2.0})
    assert_allclose(*model.predict(new))


def test_a_real_level_is_never_taken_for_the_missing_one():
    table = pd.DataFrame({"g": ["(Missing)", "a", None] * 9, "y": [1.0, 2.0, 3.0] * 9})
    model = gradfit.fit(table, "y")
    assert model.terms == ["g[T.a]", "g[T.((missing))]"]
    assert_allclose(model.predict(table), table["y"])
    assert model.predict({"g": ["((missing))"]}, unseen="empty").isna().all()


def test_which_sparse_columns_are_kept(table):
    rows = table.index
    table = table[["z", "y"]].assign(
        some=table["z"].where(rows < 20) ** 2,
        few=table["z"].where(rows < 19),
        ticked=pd.Series("x", rows).where(rows % 3 == 0),
        fee=pd.Series(0.1, rows).where(rows % 5 > 0),
        none=np.nan,
        unlabelled=table["z"].where(rows >= 550),
        y=table["y"].where(rows < 550),
    )
    model = gradfit.fit(table, "y")
    assert model.data.left_out == {
        "few": "97% of it is missing",
        "none": "it is empty",
        "unlabelled": "it is empty in the rows to fit",
    }
    assert {"some", "missing(some)", "ticked[T.(missing)]", "missing(fee)"} <= {*model.terms}
    assert model.redundant_ == ["fee"]
    with pytest.raises(DataError, match="No training row has a value in 'none'"):
        gradfit.fit(table, "y ~ z + none", missing="fill")


@pytest.mark.parametrize("option", ["weights", "cluster"])
def test_a_weight_or_a_cluster_is_never_made_up(table, option):
    model = gradfit.fit(table, "y ~ x | shop", missing="fill", **{option: "shop"})
    assert model.data.rows_dropped == table["shop"].isna().sum()
    assert model.predict(table).notna().all()


def test_values_whose_sum_overflows_still_have_their_mean():
    x = np.array([np.nan, 1e308, 1e308, 1e307, 1e300, 1e290])
    y = np.log(np.nan_to_num(x, nan=np.nanmean(x / 8) * 8))
    model = gradfit.fit({"x": x, "y": y}, "y ~ log(x)", missing="fill")
    assert_allclose(model.predict({"x": x}), y, rtol=1e-12)
    with pytest.raises(gradfit.DataError, match="Rescale"):
        gradfit.fit({"x": x, "y": y}, "y ~ x", missing="fill")


def test_an_infinity_is_found_in_its_own_row(table):
    table.loc[300, "x"] = np.inf
    with pytest.raises(DataError, match="'x' is infinite in row 300"):
        gradfit.fit(table, "y")


def test_records_that_are_not_data_get_no_prediction(write, either_reader):
    model = gradfit.fit({"x": [1, 2, 3, 5], "z": [0, 1, 0, 1], "y": [2, 4, 6, 10]}, "y")
    rows = "".join(f"n{k},{k % 7},{k % 2}\n" for k in range(900))
    found = model.predict(write(f"name,x,z\n{rows}gap,,\n,,\nname,x,z\nlast,1,1\n"))
    assert_allclose(found[-4:], [5.5, np.nan, np.nan, 2])


def test_a_further_table_among_new_rows_is_not_left_out_in_silence(write, either_reader):
    model = gradfit.fit({"x": [1, 2, 3, 5], "z": [0, 1, 0, 1], "y": [2, 4, 6, 10]}, "y")
    rows = "x,z\n" + "".join(f"{k % 7},{k % 2}\n" for k in range(900))
    with pytest.warns(UserWarning, match="Another table has its header on line 904"):
        assert len(model.predict(write(f"{rows}\nYearly figures\nx,z\n1,1\n2,0\n"))) == 900


@pytest.mark.parametrize("term", ["log(revenue - cost)", "C(floor(log(revenue - cost)))"])
def test_a_filled_value_that_leaves_a_term_undefined_is_blamed(term):
    revenue = np.linspace(1, 9, 60)
    table = pd.DataFrame({"revenue": revenue, "cost": 0.8 * revenue, "y": np.sin(revenue)})
    model = gradfit.fit(table, f"y ~ {term}", missing="fill")
    blame = "fills the missing 'revenue'.*missing='drop'"
    with pytest.raises(DataError, match=f"in row 0 .*{blame}"):
        model.predict({"revenue": None, "cost": 9.0})
    with pytest.raises(DataError, match="not defined in row 0"):
        model.predict({"revenue": [1.0, None], "cost": [9.0, 1.0]})
    table.loc[59, "revenue"] = None
    with pytest.raises(DataError, match=f"in row 59 .*{blame}"):
        gradfit.fit(table, f"y ~ {term}", missing="fill")


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_the_means_of_a_long_array_with_frequencies(order, is_weighted):
    random = np.random.default_rng(0)
    X, counts = random.normal(5, 1, (70_001, 3)).copy(order), random.integers(1, 4, 70_001)
    weights = random.uniform(1, 2, len(X)) if is_weighted else None
    y = random.normal(size=len(X))
    model = gradfit.fit(X, y, frequencies=counts, weights=weights, missing="fill")
    means = np.average(X, axis=0, weights=counts * (1 if weights is None else weights))
    filled = model.predict(np.where(np.eye(3), np.nan, 0.0))
    assert_allclose(filled, model.predict(np.diag(means)), rtol=1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_means_of_a_long_row_major_array(is_weighted):
    random = np.random.default_rng(0)
    X, weights = random.normal(5, 1, (30_001, 3)), random.uniform(1, 2, 30_001)
    X[:, 2], weights = 0.1, weights if is_weighted else None
    found = Mean.of_each({str(j): X[:, j] for j in range(3)}, weights)
    means = [mean.value for mean in found.values()]
    assert means == pytest.approx(np.average(X, axis=0, weights=weights), rel=1e-11)
    assert means[2] == 0.1

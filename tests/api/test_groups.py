"""Fits by group: each is the fit of its own rows, wherever those are."""

import csv
import io
import json
import pickle
import re
import tracemalloc
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import QuantileRegressor

import gradfit
from gradfit import DataError, GradfitError, GroupWarning, OptionError
from gradfit.results.file_format import schema
from tests.wording import unwrapped

FIXTURES = Path(__file__).parents[1] / "fixtures"
DISTRICTS = ["Centre", "Harbour", "North", "West"]
pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")


@pytest.fixture
def homes():
    homes = gradfit.datasets.homes(900)
    homes.loc[::50, "area"] = np.nan
    # A level that one group lacks, and a column that one group cannot use.
    homes["style"] = np.array(["flat", "house", "villa"])[homes.index % 3]
    homes.loc[(homes["district"] == "North") & (homes["style"] == "flat"), "style"] = "villa"
    homes["floor"] = (homes.index % 7).where(homes["district"] != "West")
    return homes


def stores(count, size):
    """Synthetic, with the rows of the stores mixed."""
    random = np.random.default_rng(0)
    store, x = random.permutation(np.arange(count * size) % count), random.normal(size=count * size)
    return pd.DataFrame({"store": store, "x": x, "y": store * x + random.normal(size=len(x))})


OPTIONS = [
    {"target": "price"},
    {"target": "price", "quantile": [0.25, 0.75], "holdout": 0.2, "calibrate": 0.2},
    {"target": "log(price) ~ bs(area, df=4) + style * age + sold", "weights": "bedrooms"},
    {"target": "price ~ area + C(bedrooms)", "cluster": "age", "where": "age > 9"},
    {"target": "price ~ area", "cluster": "sold", "se": "bootstrap", "draws": 20},
    {"target": "price ~ area + age", "alpha": "cv", "alphas": 5, "holdout_by": "sold"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("source", ["frame", "csv", "csv in blocks", "parquet in blocks"])
def test_each_group_is_the_fit_of_its_own_rows(options, source, homes, tmp_path):
    data, path = homes, tmp_path / f"homes.{source.split()[0]}"
    if source != "frame":
        (homes.to_csv if "csv" in source else homes.to_parquet)(data := path, index=False)
    # In blocks, the smaller districts share a batch and the larger are streams.
    memory = "150kB" if "blocks" in source else None
    models = gradfit.fit(data, by="district", memory=memory, **options)
    assert list(models) == DISTRICTS
    predictions = models.predict(data, unseen="empty", memory=memory)
    for district, rows in homes.groupby("district"):
        alone, model = gradfit.fit(rows, **options), models[district]
        assert_frame_equal(model.tidy(), alone.tidy(), rtol=1e-6)
        assert_frame_equal(model.scores, alone.scores, rtol=1e-6)
        assert (model.data.rows, model.data.missing) == (alone.data.rows, alone.data.missing)
        assert model.data.left_out.keys() == alone.data.left_out.keys()
        assert_allclose(predictions.loc[rows.index], alone.predict(rows, unseen="empty"), rtol=1e-7)


def test_against_statsmodels_and_a_linear_program(homes, either_route):
    homes = homes.dropna(subset="area")
    by, formula = ["district", "garden"], "price ~ area + age"
    tidy = gradfit.fit(homes, formula, by=by).tidy().set_index(by).sort_index()
    medians = gradfit.fit(homes, formula, by=by, quantile=0.7)
    assert len(medians) == 8
    for label, rows in homes.groupby(by):
        expected = smf.ols(formula, rows).fit(cov_type="HC1")
        assert_allclose(
            tidy.loc[label, ["estimate", "std_error"]].T, [expected.params, expected.bse]
        )
        X, y = rows[["area", "age"]], rows["price"]
        residuals = y - QuantileRegressor(quantile=0.7, alpha=0).fit(X, y).predict(X)
        loss = np.maximum(0.7 * residuals, -0.3 * residuals).mean()
        assert medians[label].loss_ == pytest.approx(loss, rel=1e-9)


@pytest.mark.parametrize("memory", [None, "20kB", "150kB"])
def test_arrays_beside_the_rows_go_with_their_groups(memory, homes, tmp_path):
    homes[["district", "area"]].to_csv(path := tmp_path / "homes.csv", index=False)
    y, weights, cluster = (homes[name].to_numpy() for name in ("price", "bedrooms", "style"))
    beside = {"weights": weights, "cluster": cluster}
    models = gradfit.fit(path, y, by="district", missing="drop", memory=memory, **beside)
    named = gradfit.fit(homes, "price ~ area", by="district", weights="bedrooms", cluster="style")
    assert_frame_equal(models.tidy(), named.tidy())
    assert_frame_equal(
        models.evaluate(path, y, weights=weights), named.evaluate(homes, weights="bedrooms")
    )


@pytest.mark.parametrize("memory", [None, "10kB"])
def test_labels_are_numbers_in_order_or_text_as_written(memory, write):
    rows = "".join(f"{k % 3 * 5},0{k % 2},{k},{k * k % 7}\n" for k in range(600))
    path = write("size,code,x,y\n" + rows)
    models = gradfit.fit(path, "y ~ x", by="size,code", memory=memory)
    assert list(models) == [(size, code) for size in (0, 5, 10) for code in (0, 1)]
    assert models["10", "01"] is models[10.0, 1]
    path = write("code,x,y\n" + "".join(f"1.1{'0' * (k % 2)},{k},{k % 5}\n" for k in range(600)))
    assert list(gradfit.fit(path, "y ~ x", by="code", memory=memory)) == ["1.1", "1.10"]


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2024-01-02 00:00", "2024-01-02 10:00", "2024-02-01 11:30"]),
        pd.date_range("2024-01-02 10:00", periods=3, freq="100ms"),
        pd.date_range("2024-01-01", periods=3, freq="MS", tz="Europe/Paris"),
    ],
    ids=["hours", "milliseconds", "zone"],
)
def test_times_are_one_label_whether_typed_or_written(times, tmp_path):
    rows = stores(3, 100)
    expected = rows.groupby("store")["y"].transform("mean")
    rows["store"] = times[rows["store"]]
    rows.to_csv(text := tmp_path / "rows.csv", index=False)
    rows.to_parquet(typed := tmp_path / "rows.parquet")
    for data, memory in (rows, None), (text, None), (typed, "10kB"):
        gradfit.fit(data, "y ~ 1", by="store", memory=memory).save(file := tmp_path / "model.json")
        models = gradfit.load(file)
        assert [models[time].data.rows for time in times] == [100] * 3
        for new in rows, text, typed:
            assert_allclose(models.predict(new), expected)


@pytest.mark.parametrize("memory", [None, "10kB"])
def test_labels_that_would_merge_are_refused_even_if_no_block_has_both(memory, write):
    rows = stores(2, 600).assign(code=["1.1"] * 400 + ["2"] * 400 + ["1.10"] * 400)
    file = write(rows.to_csv(index=False))
    with pytest.raises(DataError, match=r"labels '1\.1' and '1\.10'"):
        gradfit.fit(file, "y ~ code", cluster="code", by="store", memory=memory)


def test_a_long_code_is_not_taken_for_its_neighbour():
    rows = stores(2, 20)
    rows["store"] = [f"{k + 1}23456789012345678" for k in rows["store"]]
    new = {"Store": ["123456789012345679", "123456789012345678"], "x": [0, 0]}
    grouped = gradfit.fit(rows, "y ~ x", by="store")
    for model in grouped, gradfit.fit(rows, "y ~ x + C(store)"):
        assert model.predict(new, unseen="empty").isna().tolist() == [True, False]
    whole = grouped.predict(pd.DataFrame(new).astype(int), unseen="empty")
    assert whole.isna().tolist() == [True, False]
    with pytest.raises(DataError, match="too long to tell apart"):
        grouped.predict(pd.DataFrame(new).astype(float))


def test_it_is_a_read_only_mapping(homes):
    homes = homes.assign(old=homes["age"] > 50, month=homes["sold"].dt.to_period("Y").dt.start_time)
    models = gradfit.fit(homes, "price ~ area", by=["old", "month"])
    assert models[True, pd.Timestamp("2025-01-01")] is models["Yes", "2025-01-01"]
    assert ("Yes", "1999-01-01") not in models
    assert "Yes" not in models
    with pytest.raises(TypeError):
        models["new"] = None
    with pytest.raises(AttributeError, match="Each group has its own plot_residuals"):
        models.plot_residuals()
    assert_frame_equal(pickle.loads(pickle.dumps(models)).tidy(), models.tidy())


def test_a_group_column_with_the_name_of_one_of_tidy(homes):
    models = gradfit.fit(homes.rename(columns={"garden": "term"}), "price ~ area", by="term")
    for table in models.tidy(), pd.read_csv(io.StringIO(models.summary().to_csv())):
        assert table["term_group"].tolist() == ["No", "No", "Yes", "Yes"]
        assert table["term"].tolist() == ["Intercept", "area"] * 2


@pytest.mark.parametrize("memory", [None, "30kB"])
def test_a_group_that_cannot_be_fitted_is_named(memory, homes, tmp_path):
    homes.loc[homes["district"] == "Harbour", "area"] = np.nan
    homes.loc[(row := homes.index[homes["district"] == "West"][9]), "area"] = 0
    homes.loc[[1, 2], "district"] = None
    homes.to_csv(path := tmp_path / "homes.csv", index=False)
    with pytest.warns(
        GroupWarning, match="2 of 4 groups could not be fitted: 'Harbour', 'West'"
    ) as caught:
        models = gradfit.fit(path, "price ~ log(area)", by="district", memory=memory)
    assert caught[0].filename == __file__
    models.save(file := tmp_path / "model.json")
    assert str(tmp_path) not in file.read_text()
    for own in models, gradfit.load(file):
        assert list(own) == ["Centre", "North"]
        assert "missing in 'area'" in own.failed["Harbour"]
        assert f"infinite on line {row + 2} of homes.csv" in own.failed["West"]
        assert "For Harbour: No row is left" in own.summary()
        assert "district (2)." in own.summary()
        with pytest.raises(KeyError, match="could not be fitted"):
            own["West"]
        with pytest.raises(DataError, match="a group that could not be fitted"):
            own.predict(homes)
        usable = homes["district"].isin(list(own)) & homes["area"].notna()
        assert_array_equal(own.predict(homes, unseen="empty").notna(), usable)


@pytest.mark.parametrize("memory", [None, "30kB"])
def test_a_group_that_where_leaves_out_has_not_failed(memory, homes, tmp_path):
    homes.to_csv(path := tmp_path / "homes.csv", index=False)
    models = gradfit.fit(
        path, "price ~ area", by="bedrooms", where="1 < bedrooms < 5", memory=memory
    )
    assert (list(models), dict(models.failed)) == ([2, 3, 4], {})


def test_warnings_come_once_for_all_the_groups():
    with pytest.warns(gradfit.InferenceWarning, match="The tail is thin") as caught:
        gradfit.fit(stores(30, 60), "y ~ x", by="store", quantile=0.9)
    assert len(caught) == 1


def test_fits_in_threads_keep_their_warnings_apart():
    def fit(k):
        warnings.warn(f"Thread {k}", stacklevel=1)
        gradfit.fit(stores(5 + k, 60), "y ~ x", by="store", quantile=0.9 if k % 2 else 0.5)

    with pytest.warns(UserWarning) as caught:  # noqa: PT030, PT031
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fit, range(8)))
        warnings.warn("Afterwards", stacklevel=1)
    found = Counter(re.search("Thread|Afterwards|thin", str(own.message))[0] for own in caught)
    assert found == {"Thread": 8, "Afterwards": 1, "thin": 4}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"by": "distrct"}, DataError, "Did you mean 'district'"),
        ({"by": "price"}, OptionError, "is the target"),
        ({"by": []}, OptionError, "names no column"),
        ({"by": np.zeros(900)}, OptionError, "make it a column"),
        ({"by": "long"}, DataError, "too long to tell apart"),
        ({"by": "empty"}, DataError, "there is no group"),
        ({"by": "district", "where": "age > 500"}, DataError, "meets the condition"),
        ({"by": "district", "holdout": 2}, OptionError, "^holdout must be"),
        ({"by": "district", "scheduler": "unused"}, OptionError, "not on Dask"),
        ({"by": "district", "alpha": "cv", "cv": [([0], [1])]}, OptionError, "not indices"),
        (
            {"by": "district", "target": "price ~ stray"},
            DataError,
            "^Column 'stray' has 'x' in row 5",
        ),
        (
            {"by": "district", "target": "price ~ log(age - 50)"},
            DataError,
            "No group can be fitted",
        ),
    ],
)
def test_mistakes(options, error, message, homes):
    stray = homes["age"].astype(str).mask(homes.index == 5, "x")
    homes = homes.assign(long=2.0**60 + homes.index % 2, empty=np.nan, stray=stray)
    with pytest.raises(error, match=message):
        gradfit.fit(homes, **{"target": "price ~ area"} | options)


def test_a_group_with_no_spare_row_warns(homes):
    homes.loc[[1, 2], "district"] = "Moon"
    with pytest.warns(gradfit.InferenceWarning, match="'Moon': There are no more rows than"):
        models = gradfit.fit(homes, "price ~ area", by="district")
    assert_allclose(models.predict(homes)[[1, 2]], homes["price"][[1, 2]])


def test_too_many_groups(homes, monkeypatch):
    monkeypatch.setattr("gradfit.design.grouping.MAX_GROUPS", 100)
    with pytest.raises(DataError, match="over 100 groups in 'id'"):
        gradfit.fit(homes, "price", by="id")


def test_a_column_that_is_taken_from_a_dot_is_not_read(homes):
    homes = homes[["price", "area", "district"]]
    found = gradfit.fit(homes.assign(age=1.0), "price ~ . - age", by="district")
    assert found.summary() == gradfit.fit(homes, "price ~ .", by="district").summary()


def test_new_rows_go_to_their_groups(homes):
    models = gradfit.fit(homes, "price ~ area + style", by="district", any_case="district")
    new = pd.DataFrame(
        {"district": ["West", " north", None, "Moon", "North"], "area": 90.0, "style": "villa"},
        index=list("vwxyz"),
    )
    with pytest.raises(DataError, match="district 'Moon' in row 3, a group that the model has not"):
        models.predict(new)
    west, north = (models[name].predict(new).iloc[0] for name in ("West", "North"))
    found = models.predict(new, unseen="empty")
    assert_array_equal(found, [west, north, np.nan, np.nan, north])
    assert list(found.index) == list("vwxyz")
    assert models.predict_interval(new.iloc[2:4], unseen="empty").isna().to_numpy().sum() == 4
    assert models.predict(new.iloc[:0]).shape == (0,)
    with pytest.raises(DataError, match=r"For district 'North': .* level 'flat' in row 1"):
        models.predict(new.iloc[:2].assign(style="flat"))


def test_options_that_would_do_nothing_or_crash_are_refused(homes, tmp_path):
    models = gradfit.fit(homes, "price ~ area", by="district")
    with pytest.raises(OptionError, match="kind goes with interval"):
        models.write_predictions(tmp_path / "in.csv", tmp_path / "out.csv", kind="confidence")
    with pytest.raises(OptionError, match="digits must be a whole number"):
        models.summary(digits=True)


def test_dask_frames_are_predicted_and_scored(homes):
    models = gradfit.fit(homes, "price ~ area", by="district")
    frame = dd.from_pandas(homes, npartitions=3)
    assert_array_equal(models.predict(frame).compute(), models.predict(homes))
    assert_frame_equal(models.evaluate(frame), models.evaluate(homes))


def test_scores_and_intervals(homes):
    models = gradfit.fit(homes, "price ~ area", by="district", calibrate=0.2)
    new = gradfit.datasets.homes(500, seed=1)
    errors = new["price"] - models.predict(new)
    assert models.evaluate(new)["mse"].item() == pytest.approx((errors**2).mean())
    each = models.evaluate(new, by_group=True).set_index("district")
    assert_allclose(each["mae"], errors.abs().groupby(new["district"]).mean())
    bounds = models.predict_interval(new, 0.8)
    for district, rows in new.groupby("district"):
        assert_array_equal(bounds.loc[rows.index], models[district].predict_interval(rows, 0.8))
    inside = new["price"].between(bounds["lower"], bounds["upper"])
    found = models.evaluate_interval(new, 0.8, by_group=True)
    assert_allclose(found["coverage"], inside.groupby(new["district"]).mean())
    assert models.evaluate_interval(new, 0.8)["coverage"].item() == pytest.approx(inside.mean())


def test_a_group_with_too_few_rows_for_an_interval(homes):
    models = gradfit.fit(homes, "price ~ age", by="district", calibrate=0.2)
    with pytest.raises(GradfitError, match=r"For district 'Centre': .* 49 calibration rows"):
        models.predict_interval(homes, 0.98)
    found = models.predict_interval(homes, 0.98, unseen="empty")
    assert_array_equal(found["lower"].notna(), homes["district"].isin(["North", "West"]))
    with pytest.raises(GradfitError, match="999 calibration rows"):
        models.predict_interval(homes, 0.999, unseen="empty")


def test_a_few_groups_stand_side_by_side(homes):
    models = gradfit.fit(homes, "price ~ area", by="district", holdout=0.2)
    lines = {line.split()[0]: line.split()[1:] for line in models.summary().splitlines() if line}
    assert lines["term"] == DISTRICTS
    shown = [float(cell.strip("*").replace(",", "")) for cell in lines["area"]]
    assert_allclose(shown, [model.coef_[0] for model in models.values()], rtol=1e-5)
    table = gradfit.side_by_side({"all": gradfit.fit(homes, "price ~ area"), "each": models})
    frame = pd.read_csv(io.StringIO(table.to_csv()), keep_default_na=False)
    assert frame[["model", "district"]].drop_duplicates().to_numpy().tolist() == [
        ["all", ""],
        *(["each", name] for name in DISTRICTS),
    ]


@pytest.mark.parametrize("count", [3, 20])
def test_groups_with_other_base_levels_are_pointed_out(count):
    rows = stores(count, 30).assign(shelf=np.resize(["high", "low", "middle"], count * 30))
    rows = rows[(rows["store"] != 1) | (rows["shelf"] != "high")]
    models = gradfit.fit(rows, "y ~ x + shelf", by="store")
    summary = models.summary()
    for text in summary, summary.to_latex(), summary.to_markdown():
        assert re.search(
            r"shelf do not compare .* against high \(0; 2.*\), low \(1\)", unwrapped(text)
        )
    assert "do not compare" not in models.summary(terms="x")
    shared = gradfit.fit(rows, "y ~ x + C(shelf, base='low')", by="store")
    assert "do not compare" not in shared.summary()


def test_many_groups_show_their_spread():
    models = gradfit.fit(stores(201, 30), "y ~ x", by="store", holdout=0.2)
    summary, slopes = models.summary(), [model.coef_[0] for model in models.values()]
    assert len(summary.splitlines()) < 30
    (line,) = [line for line in summary.splitlines() if line.startswith("x ")]
    assert_allclose(
        list(map(float, line.split()[1:])), [201, *np.quantile(slopes, np.arange(5) / 4)], rtol=1e-5
    )
    table = pd.read_csv(io.StringIO(summary.to_csv()))
    assert_frame_equal(table, models.tidy(), check_dtype=False)
    assert summary.to_markdown().splitlines()[0] == "| y, store | Intercept | x | Observations |"
    assert summary.to_latex().count(r"\\") == 2 + 2 * 201


@pytest.mark.parametrize("count", [2, 20])
def test_labels_stay_text(count, tmp_path):
    rows = stores(count, 20)
    rows["=by"] = [rf"=<script>\input{{{k}}}|" for k in rows["store"]]
    models = gradfit.fit(rows, "y ~ x", by="=by")
    summary = models.summary(detail=True)
    models.report(page := tmp_path / "report.html")
    assert "<script>" not in summary._repr_html_() + page.read_text() + summary.to_markdown()
    assert r"\input" not in summary.to_latex()
    assert {row[0][:2] for row in csv.reader(io.StringIO(summary.to_csv()))} == {"'="}


def test_the_work_grows_with_rows_and_groups_and_not_their_product(monkeypatch):
    """A category with a level for every two rows must not be carried whole into each group."""
    rows = stores(300, 8)
    rows["shelf"] = [
        f"{store}-{k % 2}"
        for k, store in zip(rows.groupby("store").cumcount(), rows["store"], strict=True)
    ]
    rows["shelf"] = "shelf " + rows["shelf"]
    calls, key = [], gradfit.tables.cells.text.key
    monkeypatch.setattr(
        "gradfit.tables.cells.text.key", lambda text: calls.append(text) or key(text)
    )
    gradfit.fit(rows, "y ~ x + shelf", by="store").predict(rows)
    assert 0 < len(calls) < 10 * len(rows)


def test_groups_in_blocks_keep_to_the_budget(tmp_path):
    rows = stores(40, 20_000)
    rows.to_parquet(path := tmp_path / "stores.parquet", row_group_size=20_000)
    expected = gradfit.fit(rows, "y ~ x", by="store").tidy()
    gradfit.fit(path, "y ~ x", by="store", memory="16MB", where="store < 1")  # Loads the modules.
    tracemalloc.start()
    try:
        models = gradfit.fit(path, "y ~ x", by="store", memory="16MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8e6 < rows.memory_usage().sum()
    assert_frame_equal(models.tidy(), expected)


def test_saving_keeps_every_bit(homes, tmp_path):
    models = gradfit.fit(homes, "price", by=["district", "garden"], quantile=[0.3, 0.7])
    models.save(path := tmp_path / "model.json")
    loaded = gradfit.load(path)
    assert loaded.summary() == models.summary()
    assert_frame_equal(loaded.predict(homes), models.predict(homes), check_exact=True)


def test_grouped_format_1_opens():
    """The fixture was written by the first release of this format. Never regenerate it."""
    models = gradfit.load(FIXTURES / "grouped-format-1.json")
    rows = pd.read_csv(FIXTURES / "grouped-format-1.csv")
    for found in (
        models.predict(rows, unseen="empty"),
        models.predict_interval(rows, 0.8, unseen="empty"),
    ):
        assert_allclose(found, rows[found.columns], rtol=1e-10)
    assert (list(models), list(models.failed)) == (
        [("No", 2024), ("No", 2025), ("Yes", 2024)],
        [("Yes", 2025)],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format=schema.GROUPS_FORMAT + 1), "from a newer gradfit"),
        (lambda m: m.update(groups=[]), "no model"),
        (lambda m: m["groups"][1].update(label=["No", "2024"]), r"groups\[1\].label"),
        (lambda m: m["groups"][3].update(failure=None), r"groups\[3\]"),
        (lambda m: m["groups"][1]["model"].update(target="other"), "another target"),
        (
            lambda m: m["groups"][2]["model"]["fits"][1]["coef"].pop(),
            r"groups\[2\].model.fits\[1\]",
        ),
    ],
)
def test_damaged_files(change, message, write):
    change(content := json.loads((FIXTURES / "grouped-format-1.json").read_text()))
    with pytest.raises(DataError, match=message):
        gradfit.load(write(json.dumps(content)))


@pytest.mark.parametrize("by", [None, "store"])
@pytest.mark.parametrize("memory", [None, "10kB"])
@pytest.mark.parametrize("name", ["private/rows.csv", "./private/*.csv", "~/private/rows.csv"])
def test_a_note_on_a_line_does_not_give_away_its_folder(by, memory, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("private").mkdir()
    Path("private/rows.csv").write_text(stores(2, 300).to_csv(index=False) + "Total,1,2\n")
    gradfit.fit(name, "y ~ x", by=by, memory=memory).save(file := tmp_path / "model.json")
    assert "line 602 of rows.csv" in file.read_text()
    assert "private" not in file.read_text()

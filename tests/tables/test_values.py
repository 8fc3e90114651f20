"""No value changes its meaning. Only what people type is cleaned up, and no two values merge."""

from datetime import time, timedelta

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import gradfit
from gradfit import DataError, OptionError
from gradfit.cli.commands import app


def estimates(model):
    return [model.intercept_, *model.coef_]


def one_way(levels, rows=600):
    """A table whose y is the place of its level, so that only the right levels fit it."""
    places = np.arange(rows) % len(levels)
    return pd.DataFrame({"g": np.array(levels, object)[places], "y": places * 1.0})


def assert_levels_apart(data, frame, formula="y ~ g", **options):
    model = gradfit.fit(data, formula, **options)
    assert (model.data.rows, len(model.terms)) == (len(frame), frame["y"].nunique() - 1)
    assert_allclose(model.predict(data), frame["y"], atol=1e-9)
    return model


def reopened(model, folder):
    model.save(folder / "model.json")
    return gradfit.load(folder / "model.json")


DISTINCT = [
    ["AA", "Aa", "aa"],
    ["aB3", "Ab3", "zz9"],
    ["F", "N", "T"],
    ["F", "N"],
    ["+", "-"],
    ["m", "M"],
    ["Na", "Cl", "K"],
    ["EU", "NA", "AS"],
    ["50-", "55-", "60-"],
    ["1", "2", "3-4", "5+"],
    ["AN", "NAN"],
    ["Bradley", "Cassini", "Mayer", "H", "h"],
    ["10am", "2pm", "6am", "6pm"],
]


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("levels", DISTINCT, ids=" ".join)
def test_distinct_levels_of_a_file_stay_apart(levels, write):
    assert_levels_apart(write((frame := one_way(levels)).to_csv(index=False)), frame)


@pytest.mark.parametrize("source", ["pandas", "polars", "parquet", "stata", "dask"])
def test_a_typed_source_is_taken_at_its_word(source, tmp_path):
    data = frame = one_way(["North", "north", "North ", "NA", "null", "-", "?"])
    if source in ("parquet", "stata"):
        data = tmp_path / {"parquet": "t.parquet", "stata": "t.dta"}[source]
        getattr(frame, f"to_{source}")(data)
    data = {"polars": pl.from_pandas, "dask": lambda own: dd.from_pandas(own, 3)}.get(
        source, lambda _: data
    )(frame)
    assert_levels_apart(data, frame)


@pytest.mark.usefixtures("either_reader")
def test_a_word_is_one_level_in_any_case(write, tmp_path):
    frame = one_way(["North", "South", "north", "South", "NORTH", "South"])
    file = write(frame.assign(y=frame["y"] % 2).to_csv(index=False))
    model = reopened(gradfit.fit(file, "y ~ g"), tmp_path)
    assert model.terms == ["g[T.South]"]
    assert "verbatim='" in model.summary()
    assert_allclose(model.predict({"g": ["nORTH", "SOUTH"]}), [0, 1], atol=1e-9)
    apart = reopened(gradfit.fit(file, "y ~ g", verbatim="g"), tmp_path)
    assert len(apart.terms) == 3
    with pytest.raises(DataError, match="'south' on line 2"):
        apart.predict(write("g\nsouth\n", "new.csv"))


@pytest.mark.usefixtures("either_reader")
def test_where_a_file_cannot_tell_the_options_are_named(write):
    file = write(one_way(["NY", "TX"] * 20 + ["ny"], 820).to_csv(index=False))
    with pytest.raises(DataError, match=r"'NY' in 400 rows and 'ny' in 20.*any_case=.*verbatim="):
        gradfit.fit(file, "y ~ g")
    assert gradfit.fit(file, "y ~ g", any_case="g").terms == ["g[T.TX]"]
    assert gradfit.fit(file, "y ~ g", verbatim=["g"]).terms == ["g[T.ny]", "g[T.TX]"]
    assert "g[T.ny]" in CliRunner().invoke(app, ["fit", str(file), "y", "--verbatim", "g"]).stdout
    with pytest.raises(DataError, match="no column 'h'"):
        gradfit.fit(file, "y ~ g", any_case="h")
    with pytest.raises(OptionError, match="Both verbatim and any_case"):
        gradfit.fit(file, "y ~ g", any_case="g", verbatim="g")


@pytest.mark.parametrize("memory", [None, "40kB"])
def test_case_parts_clusters_groups_bases_and_conditions_too(memory, tmp_path):
    frame = one_way(["ab", "aB", "Ab", "AB"]).assign(x=np.random.default_rng(0).normal(size=600))
    frame.to_parquet(file := tmp_path / "t.parquet")
    options = {"data": file, "memory": memory}
    by_codes = gradfit.fit(frame.assign(g=frame["y"]), "y ~ x", cluster="g")
    assert_frame_equal(gradfit.fit(target="y ~ x", cluster="g", **options).tidy(), by_codes.tidy())
    grouped = reopened(gradfit.fit(target="y ~ x", by="g", **options), tmp_path)
    assert_allclose(grouped.predict(frame), frame["y"], atol=1e-9)
    assert gradfit.fit(target="y ~ x", where="g == 'aB'", **options).data.rows == 150
    assert gradfit.fit(target="y ~ C(g, base='Ab')", **options).intercept_ == pytest.approx(2)


def test_the_region_na(inputs, write):
    expected, file = [5.106461, 1.998876, -0.049719, 3.752247], inputs / "na_level.csv"
    typed = inputs / "na_level.parquet"
    for data in typed, pd.read_parquet(typed):
        assert_allclose(estimates(gradfit.fit(data, "y")), expected, atol=1e-6)
    assert "'NA' is taken for a missing value in 4 rows" in " ".join(
        gradfit.fit(file, "y").data.notes
    )
    model = gradfit.fit(file, "y", verbatim="region")
    assert_allclose(estimates(model), expected, atol=1e-6)
    assert np.isfinite(model.predict(file)).all()


@pytest.mark.usefixtures("either_reader")
def test_a_quoted_na_beside_bare_ones_is_a_level(write):
    file = write("g,y\n" + '"Europe",0\n"NA",1\nNA,7\n"Asia",2\n' * 200)
    model = gradfit.fit(file, "y ~ g")
    assert (model.terms, model.data.rows_dropped) == (["g[T.Europe]", "g[T.NA]"], 200)
    assert_allclose(model.predict(file)[:4], [0, 1, np.nan, 2], atol=1e-9)


@pytest.mark.parametrize("memory", [None, "8MB"])
@pytest.mark.parametrize("rows", [60, 90_000])
@pytest.mark.parametrize(
    "levels", [["1.1", "1.10", "1.2"], [str(2**60 + k) for k in range(3)], ["01", "1", "001"]]
)
def test_codes_that_are_equal_as_numbers_stay_apart(levels, rows, memory, write):
    frame = one_way(levels, rows).assign(padding=0.123456)
    assert_levels_apart(write(frame.to_csv(index=False)), frame, "y ~ C(g)", memory=memory)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "object", "int64[pyarrow]"])
def test_long_integers_stay_apart(dtype, tmp_path):
    frame = one_way([2**60 + k for k in range(3)]).astype({"g": dtype})
    frame.to_parquet(tmp_path / "t.parquet")
    for data in frame, tmp_path / "t.parquet":
        assert_levels_apart(data, frame, "y ~ C(g)")


def test_a_list_of_choices_is_not_a_number(inputs):
    with pytest.raises(DataError, match=r"'1,2' on line 4.*two decimal marks"):
        gradfit.fit(inputs / "multi_select.csv", "y")
    assert "pick[T.1,2]" in gradfit.fit(inputs / "multi_select.csv", "y", categorical="pick").terms


def test_a_year_of_two_digits_needs_its_century(inputs, tmp_path):
    with pytest.raises(DataError, match=r"'03/15/58' on line 2.*century.*first_year="):
        gradfit.fit(file := inputs / "two_digit_year.csv", "y")
    model = reopened(gradfit.fit(file, "y", first_year=1930), tmp_path)
    assert model.coef_[0] == pytest.approx(0.009972, abs=1e-6)
    assert_allclose(model.predict(file), pd.read_csv(file)["y"], atol=2)


def test_dates_that_a_spreadsheet_half_swapped(inputs):
    with pytest.raises(DataError, match="mixture with real dates"):
        gradfit.fit(inputs / "half_swapped_dates.xlsx", "y")


@pytest.mark.usefixtures("either_reader")
def test_an_assumed_encoding_is_named_and_a_given_one_is_kept(write, tmp_path):
    frame = one_way(["Gdynia", "Łódź"])
    file = write(frame.to_csv(index=False), encoding="cp1250")
    notes = " ".join(gradfit.fit(file, "y").data.notes)
    assert "Windows-1252" in notes
    assert "encoding=" in notes
    model = reopened(gradfit.fit(file, "y", encoding="cp1250"), tmp_path)
    assert (model.terms, model.data.notes) == (["g[T.Łódź]"], [])
    for new in file, write(frame.to_csv(index=False), "unicode.csv"):
        assert_allclose(model.predict(new), frame["y"], atol=1e-9)


@pytest.mark.parametrize("column", ["day", "month"])
def test_dates_as_stata_and_spreadsheets_write_them(column, inputs):
    model = gradfit.fit(inputs / "date_forms.csv", f"y ~ {column}")
    assert_allclose(estimates(model), [11.793674, 0.137918], atol=1e-6)


def test_one_odd_cell_does_not_make_levels_of_measurements(inputs):
    model = gradfit.fit(inputs / "bare_unit.csv", "y", missing="drop")
    assert model.data.rows == 39
    assert_allclose(estimates(model), [-0.1584, 0.102092], atol=1e-4)
    with pytest.raises(DataError, match=r"on line \d+ .*'km/kg'.*'km/l'"):
        gradfit.fit(inputs / "two_units.csv", "y")


def column_of(cells, write):
    return write(pd.DataFrame({"v": cells, "y": np.arange(len(cells))}).to_csv(index=False))


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("small", "large"), [("{} mW", "{} MW"), ("{}m", "{}k"), ("{}B", "{}K"), ("{} Mb", "{} MB")]
)
def test_two_units_are_neither_merged_nor_taken_for_multipliers(small, large, write):
    cells = [small.format(50 * k) if k < 20 else large.format(k / 20) for k in range(1, 41)]
    with pytest.raises(DataError, match="Use one unit"):
        gradfit.fit(column_of(cells, write), "y ~ v")


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(("unit", "bare"), [("K", [4]), (" kg", range(1, 600, 2))])
def test_a_bare_number_has_the_unit_of_its_column(unit, bare, write):
    cells = [f"{270 + k}{unit * (k not in bare)}" for k in range(600)]
    assert_allclose(estimates(gradfit.fit(column_of(cells, write), "y ~ v")), [-270, 1])


@pytest.mark.usefixtures("either_reader")
def test_thousands_that_come_late_are_named(write):
    cells = [k if k < 1000 else f"{k / 1000}K" for k in range(1200)]
    model = gradfit.fit(column_of(cells, write), "y ~ v")
    assert model.coef_[0] == pytest.approx(1)
    assert "K is read as thousands" in model.summary()


def test_a_large_bare_number_is_not_read_in_thousands(write):
    model = gradfit.fit(column_of([f"{5 * k}K" for k in range(40)], write), "y ~ v")
    with pytest.raises(DataError, match="fitted on values in 'K'"):
        model.predict(write("v,w\n500000,1\n"))


@pytest.mark.usefixtures("either_reader")
def test_a_month_and_a_day_are_not_taken_for_a_month_and_a_year(write):
    days = pd.date_range("2021-01-01", periods=90).strftime("%b-%d")
    with pytest.raises(DataError, match="could be a day or a year"):
        gradfit.fit(column_of(days, write), "y ~ v")
    months = pd.date_range("2001-01-01", periods=300, freq="MS").strftime("%b-%y")
    assert 1 / gradfit.fit(column_of(months, write), "y ~ v").coef_[0] == pytest.approx(30.44, 1e-3)


def test_numbers_among_words_in_a_workbook_are_levels_as_they_look(tmp_path):
    one_way([0.5, 1, 2.5, "ctrl"]).to_excel(file := tmp_path / "t.xlsx", index=False)
    model = gradfit.fit(file, "y ~ C(g)", where="g in ['0.5', '2.5', 'ctrl']")
    assert (model.terms, model.data.rows) == (["C(g)[T.2.5]", "C(g)[T.ctrl]"], 450)


@pytest.mark.parametrize(
    ("where", "rows"),
    [("a > 0 or b == 1", 4), ("not (a > 0 and b == 1)", 7), ("not a > 0", 2), ("a > 0 and b", 1)],
)
def test_a_missing_value_loses_a_row_only_if_the_condition_depends_on_it(where, rows):
    frame = pd.DataFrame({"a": [1, -1, np.nan] * 2, "b": [1, 1, 1, 0, 0, 0], "y": range(6)})
    frame = pd.concat([frame, frame[5:], frame[5:], frame[5:]])
    assert gradfit.fit(pd.concat([frame] * 2), "y ~ 1", where=where).data.rows == 2 * rows


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("memory", [None, "20kB"])
def test_a_condition_tells_long_integers_apart(sign, memory, write, tmp_path):
    frame = one_way([sign * (2**60 + k) for k in range(4)]).astype({"g": "int64"})
    frame.to_parquet(tmp_path / "t.parquet")
    for data in frame, tmp_path / "t.parquet", write(frame.to_csv(index=False)):
        model = gradfit.fit(data, "y ~ 1", where=f"g == {frame['g'][1]}", memory=memory)
        assert (model.data.rows, model.intercept_) == (150, 1)


def test_thousands_and_millions(inputs):
    frame = pd.read_csv(file := inputs / "k_m_suffix.csv")
    frame["volume"] = frame["volume"].str.replace("K", "e3").str.replace("M", "e6").astype(float)
    assert_frame_equal(gradfit.fit(file, "y").tidy(), gradfit.fit(frame, "y").tidy())


@pytest.mark.usefixtures("either_reader")
def test_a_labelled_number_is_a_number(inputs):
    codes = pd.read_stata(file := inputs / "top_coded.dta", convert_categoricals=False)
    assert_allclose(estimates(gradfit.fit(file, "y ~ age")), [0.192618, 0.096754], atol=1e-6)
    for formula, where in ("age ~ y", None), ("y ~ I(age ** 2)", "age > 30"):
        models = (gradfit.fit(data, formula, where=where) for data in (file, codes))
        assert_frame_equal(*(own.tidy() for own in models))
    dummy = gradfit.fit(file := inputs / "labelled_dummy.dta", "owns ~ x")
    assert_allclose(estimates(dummy), [-0.318182, 0.125874], atol=1e-6)
    assert "with the labelled codes '0 = " in dummy.summary()
    assert dummy.evaluate(file)["rows"].item() == 12


@pytest.mark.usefixtures("either_reader")
def test_labels_that_name_every_value_make_a_category_whose_codes_still_count(tmp_path):
    frame = one_way([-1, 2, 5]).astype({"g": "int8"}).assign(x=np.sin(np.arange(600)))
    labels = {"g": {-1: "low", 2: "middle", 5: "high"}}
    frame.to_stata(file := tmp_path / "t.dta", value_labels=labels, write_index=False)
    assert gradfit.fit(file, "y ~ g").terms == ["g[T.middle]", "g[T.high]"]
    for formula in "g ~ x", "x ~ I(g ** 2)", "x ~ I(g > 0)", "log(g + 2) ~ x":
        model, expected = gradfit.fit(file, formula), gradfit.fit(frame, formula)
        assert_allclose(model.predict(file), expected.predict(frame))
        assert_allclose(model.predict(frame), expected.predict(frame))
    for where, rows in ("g > 0", 400), ("g == -1", 200), ("g != 'low'", 400), ("g == 'low'", 200):
        model = gradfit.fit(file, "y ~ x", where=where)
        assert (model.data.rows, model.data.notes) == (rows, [])


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("pattern", ["", "*/*", "**/*.parquet"])
def test_the_folders_of_a_dataset_are_a_column(pattern, homes, tmp_path):
    homes.to_parquet(folder := tmp_path / "sales", partition_cols=["district"])
    (folder / "_SUCCESS").touch()
    (folder / "district=North" / "_SUCCESS").touch()
    formula = "price ~ area + district"
    model = gradfit.fit(folder / pattern, formula)
    assert_frame_equal(model.tidy(), gradfit.fit(homes, formula).tidy())
    assert len(model.predict(folder / pattern)) == len(homes)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("writer", ["pandas", "dask"])
def test_parquet_gives_the_fit_of_the_frame_that_wrote_it(writer, homes, tmp_path):
    order = pd.CategoricalDtype(["West", "North", "Harbour", "Centre"], ordered=True)
    frame = homes.astype({"bedrooms": "category", "district": order})
    frame["sold"] = frame["sold"].dt.to_period("M").mask(frame.index == 7)
    frame["quarter"] = pd.period_range("2020Q1", periods=3, freq="Q").repeat(100)
    frame.index = pd.Index(np.random.default_rng(0).permutation(300) * 3.5).sort_values()
    file = tmp_path / "t.parquet"
    (dd.from_pandas(frame, 3) if writer == "dask" else frame).to_parquet(file)
    assert_frame_equal(gradfit.fit(file, "price").tidy(), gradfit.fit(frame, "price").tidy())


@pytest.mark.parametrize("form", ["xlsx", "csv", "parquet"])
@pytest.mark.parametrize(
    "make", [lambda k: timedelta(minutes=47 * k), lambda k: time(k % 24, k % 60)], ids=["", "time"]
)
def test_durations_and_times_of_day_are_as_in_a_frame(make, form, tmp_path):
    frame = pd.DataFrame({"t": [make(k) for k in range(90)], "y": np.cos(np.arange(90))})
    file = tmp_path / f"t.{form}"
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in [["t", "y"], *zip(map(make, range(90)), frame["y"], strict=True)]:
            book.active.append(row)
        book.save(file)
    else:
        getattr(frame, f"to_{form}")(file, index=False)
    days = pd.to_timedelta(frame["t"].astype(str)) / pd.Timedelta(days=1)
    for data in frame, file:
        assert_allclose(estimates(gradfit.fit(data, "y")), np.polyfit(days, frame["y"], 1)[::-1])


def test_times_and_masks_are_never_read_as_other_numbers():
    x = np.arange(20.0)
    model = gradfit.fit({"x": x, "y": 2 * x}, "y")
    for times in x.astype("m8[h]"), x.astype("M8[D]"):
        with pytest.raises(DataError, match="'x'"):
            model.predict({"x": times})
        with pytest.raises(DataError, match="does not hold numbers"):
            gradfit.fit({"x": x}, times)
    masked = np.ma.masked_equal(np.where(x == 3, -9999, x), -9999)
    for data, target in ({"x": masked}, 2 * x), ({"x": x / 2}, masked):
        model = gradfit.fit(data, target, missing="drop")
        assert (model.data.rows, model.coef_[0]) == (19, pytest.approx(2))


CONDITIONS = {
    "dose <= 0.2": lambda t: t["dose"] <= 0.2,
    "dose == 0.3": lambda t: t["dose"] == 0.3,
    "0.1 < dose": lambda t: t["dose"] > 0.1,
    "dose in [0.1, 0.3]": lambda t: t["dose"] != 0.2,
    "t >= '2024-01-02'": lambda t: t["t"] >= "2024-01-02",
    "t < '2024-01-02 06:00'": lambda t: t["t"] < "2024-01-02 06:00",
    "t >= '2024-01-02T00:00:00+00:00'": lambda t: t["t"] >= "2024-01-02T00:00:00+00:00",
}


@pytest.mark.parametrize("source", ["frame", "parquet", "blocks", "dask"])
@pytest.mark.parametrize("where", CONDITIONS)
def test_a_condition_keeps_the_rows_that_pandas_does(where, source, tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=96, freq="h", tz="US/Pacific")})
    frame = frame.assign(dose=np.float32([0.1, 0.2, 0.3] * 32), y=np.sin(np.arange(96)))
    frame.to_parquet(file := tmp_path / "t.parquet")
    data = {"frame": frame, "dask": dd.from_pandas(frame, 3)}.get(source, file)
    model = gradfit.fit(data, "y ~ 1", where=where, memory="10kB" if source == "blocks" else None)
    expected = frame[CONDITIONS[where]]
    assert model.data.rows == len(expected)
    assert model.intercept_ == pytest.approx(expected["y"].mean())


def test_a_fraction_of_a_second_is_another_level():
    frame = one_way(list(pd.date_range("2024-01-01 12:00", periods=3, freq="s")))
    model = assert_levels_apart(frame, frame, "y ~ C(g)")
    with pytest.raises(DataError, match="has not seen"):
        model.predict({"g": [pd.Timestamp("2024-01-01 12:00:01.25")]})


@pytest.mark.usefixtures("either_reader")
def test_verbatim_keeps_a_quoted_word_apart_from_the_bare_one(write):
    file = write("g,y\n" + 'NA,0\n"NA",1\n"Asia",2\n' * 200)
    predictions = gradfit.fit(file, "y ~ g", verbatim="g").predict(file)
    assert predictions[:3].tolist() == pytest.approx([0, 1, 2])


def test_the_quotes_of_a_level_leave_no_mark_in_its_name(write):
    file = write("g,y\n" + '"Europe",0\n"NA",1\n"Asia",2\n' * 200)
    assert gradfit.fit(file, "y ~ g", verbatim="g").terms == ["g[T.Europe]", "g[T.NA]"]


@pytest.mark.parametrize("word", ["-nan", "-nan(ind)"])
def test_the_nan_of_a_c_program_is_missing_for_every_reader(word, tmp_path, either_reader):
    rows = [f"{2 * k}.5,{word if k == 700 else k}" for k in range(1000)]
    (path := tmp_path / "table.csv").write_text("\n".join(["y,x", *rows, ""]))
    model = gradfit.fit(path, "y ~ x")
    assert_allclose(estimates(model), [0.5, 2])

"""Every source, and every way of saving a file, gives the fit of the clean table."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlwt
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError
from gradfit.tables.files import delimited
from tests.shared_data import path


@pytest.fixture
def table(homes):
    homes.loc[[5, 250], "age"] = np.nan
    return homes.assign(
        area=homes["area"] + 0.25,
        balance=homes["bedrooms"] ** 3 * 500.5 - 9000,
        district=homes["district"].replace("West", "Côte"),
    )


def assert_clean_fit(model, table):
    rows = table.fillna({"age": table["age"].mean()})
    columns = [
        (rows["sold"] - rows["sold"].min()).dt.days,
        *(rows["district"] == level for level in ("Côte", "Harbour", "North")),
    ]
    columns += [
        rows["area"],
        rows["bedrooms"],
        rows["age"],
        rows["garden"] == "Yes",
        rows["balance"],
        table["age"].isna(),
    ]
    expected = np.linalg.lstsq(
        np.column_stack([np.ones(len(rows)), *columns]).astype(float), rows["price"]
    )[0]
    assert (model.data.rows, list(model.data.filled.values())) == (300, [2])
    assert_allclose([model.intercept_, *model.coef_], expected, rtol=1e-7)


def saved(
    table,
    delimiter=",",
    quoting=csv.QUOTE_MINIMAL,
    number=str,
    date="%Y-%m-%d",
    missing="",
    text=str,
):
    def cell(value):
        if isinstance(value, pd.Timestamp):
            return value.strftime(date)
        return (
            text(value)
            if isinstance(value, str)
            else str(value)
            if isinstance(value, int)
            else missing
            if value != value
            else number(value)
        )

    file = io.StringIO()
    rows = [
        table.columns,
        *(map(cell, row) for row in table.astype(object).itertuples(index=False)),
    ]
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return file.getvalue()


def european(value):
    return f"{value:,}".translate(str.maketrans(".,", ",."))


FORMS = {
    "clean": saved,
    "tabs": lambda t: saved(t, "\t"),
    "bars": lambda t: saved(t, "|"),
    "quoted": lambda t: saved(t, quoting=csv.QUOTE_ALL),
    "decimal commas": lambda t: saved(t, ";", number=lambda v: str(v).replace(".", ",")),
    "quoted decimal commas": lambda t: saved(t, number=lambda v: str(v).replace(".", ",")),
    "thousands": lambda t: saved(t, number="{:,}".format),
    "thousands with points": lambda t: saved(t, ";", number=european, date="%d.%m.%Y"),
    "thousands with spaces": lambda t: saved(
        t, ";", number=lambda v: european(v).replace(".", "\u00a0") + " €"
    ),
    "accounting": lambda t: saved(t, number=lambda v: f"(${-v:,.2f})" if v < 0 else f"${v:,.2f}"),
    "percent": lambda t: saved(t, number=lambda v: f"{100 * v}%"),
    "typeset minus": lambda t: saved(t).replace(",-", ",\u2212"),
    "US dates": lambda t: saved(t, date="%m/%d/%y"),
    "British dates": lambda t: saved(t, date="%d/%m/%Y 00:00"),
    "named months": lambda t: saved(t, date="%b %d, %Y"),
    "compact dates": lambda t: saved(t, date="%Y%m%dT000000"),
    "n/a": lambda t: saved(t, missing="n/a"),
    "spreadsheet errors": lambda t: saved(t, missing="#DIV/0!"),
    "spaces": lambda t: saved(t).replace(",", " , "),
    "mixed case": lambda t: (
        saved(t).replace("Yes", "YES", 20).replace("No,", "no,", 9).replace("North", "NORTH", 3)
    ),
    "title": lambda t: "Sales, by district\nExported,today\n\n" + saved(t),
    "padded title": lambda t: "Sales,,,,,,,,\n,,,,,,,,\n" + saved(t),
    "declared separator": lambda t: "sep=;\n" + saved(t, ";"),
    "empty rows and columns": lambda t: saved(t).replace("\n", ",,\n") + ",,,,,,,,,,\n\n",
    "late empty row": lambda t: saved(t).replace("\n10290", "\n,,,,,,,,\n10290"),
    "total": lambda t: saved(t.assign(id="h" + t["id"].astype(str))) + "Total,,,1,2,3,,4,5\n",
    "footnote": lambda t: saved(t) + "\nSource: a synthetic table\n",
    "repeated header": lambda t: saved(t[:280]) + saved(t[280:]),
    "Windows lines": lambda t: saved(t).replace("\n", "\r\n"),
    "title of two lines": lambda t: '"Homes\nsold"\n\n' + saved(t),
    "title of two lines, from Excel": lambda t: (
        '"Homes\nsold"\r\n\r\n' + saved(t).replace("\n", "\r\n")
    ),
    "Mac lines": lambda t: saved(t).replace("\n", "\r"),
    "byte-order mark": lambda t: saved(t).encode("utf-8-sig"),
    "UTF-16": lambda t: saved(t, "\t").encode("utf-16"),
    "Windows-1252": lambda t: saved(t).encode("cp1252"),
    "gzip": lambda t: gzip.compress(saved(t).encode()),
}


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("form", FORMS)
def test_text_files(form, table, write):
    model = gradfit.fit(write(FORMS[form](table)), "price")
    assert_clean_fit(model, table)


@pytest.mark.parametrize(
    "form",
    [
        "clean",
        "quoted",
        "decimal commas",
        "title",
        "n/a",
        "gzip",
        "Windows lines",
        "byte-order mark",
    ],
)
def test_arrow_reads_a_large_regular_file(form, table, write, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 4_000)
    monkeypatch.setattr("gradfit.tables.files.chunks.rows_part", None)
    assert_clean_fit(gradfit.fit(write(FORMS[form](table), "it's [a] file.csv"), "price"), table)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pd.DataFrame.convert_dtypes,
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda t: t.to_dict("list"),
        lambda t: t.to_dict("records"),
    ],
)
def test_frames(convert, table):
    assert_clean_fit(gradfit.fit(convert(table), "price"), table)


def to_xls(table, file):
    book = xlwt.Workbook()
    sheet, dates = book.add_sheet("Sales"), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    for i, row in enumerate([table.columns, *table.astype(object).itertuples(index=False)]):
        for j, value in enumerate(row):
            if value == value:
                sheet.write(i, j, value, *[dates] * isinstance(value, pd.Timestamp))
    book.save(file)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.parquet", pd.DataFrame.to_parquet),
        ("t.xlsx", lambda t, file: t.to_excel(file, startrow=2, startcol=1)),
        ("t.xls", to_xls),
        ("t.dta", lambda t, file: t.to_stata(file, write_index=False)),
    ],
)
def test_other_files(name, save, table, tmp_path):
    save(table, tmp_path / name)
    assert_clean_fit(gradfit.fit(tmp_path / name, "price"), table)


@pytest.mark.usefixtures("either_reader")
def test_sheets(table, tmp_path):
    with pd.ExcelWriter(file := tmp_path / "t.xlsx") as book:
        table[:9].to_excel(book, sheet_name="Draft")
        table.to_excel(book, sheet_name="Final")
    for sheet in "Final", 2:
        assert_clean_fit(gradfit.fit(file, "price", sheet=sheet), table)
    assert "left out 'Final'" in gradfit.fit(file, "price ~ area").summary()
    with pytest.raises(gradfit.OptionError, match=r"no sheet 'Last'. It has 'Draft', 'Final'"):
        gradfit.fit(file, "price", sheet="Last")


@pytest.mark.usefixtures("either_reader")
def test_a_glob_with_columns_in_another_order(table, write, tmp_path):
    write(saved(table[:2]), "1.csv")
    write(saved(table[2:].iloc[:, ::-1], ";"), "2.csv")
    assert_clean_fit(gradfit.fit(tmp_path / "*.csv", "price"), table)
    write("price\n1\n", "3.csv")
    with pytest.raises(DataError, match=r"3\.csv and .*1\.csv have different columns"):
        gradfit.fit(tmp_path / "*.csv", "price")


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("content", "message", "option", "slope"),
    [
        ("x;y\n1,000;1\n2,000;2\n", "'1,000' on line 2.*decimal=", {"decimal": "."}, 0.001),
        ("x;y\n1.000;1\n2.000;2\n", "'1.000' on line 2.*decimal=", {"decimal": "."}, 1),
        (
            "x,y\n01/02/2024,0\n02/02/2024,31\n",
            "'01/02/2024' on line 2.*date_order=",
            {"date_order": "mdy"},
            1,
        ),
    ],
)
def test_an_ambiguous_file_names_the_option(content, message, option, slope, write):
    with pytest.raises(DataError, match=message):
        gradfit.fit(write(content), "y")
    with pytest.warns(gradfit.InferenceWarning, match="no more rows than coefficients"):
        assert gradfit.fit(write(content), "y", **option).coef_[0] == pytest.approx(slope)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "no header"),
        ("x,y,x\n1,2,3\n", "duplicate column name 'x', in columns 1 and 3"),
        ("x,y\n1,a\n2,b\n", "target 'y' must hold numbers.*'a' on line 2"),
        ("x,yy\n1,2\n", "Did you mean 'yy'"),
        ('x,y\n1,2\n"3,4\n5,6\n', "quote opens in the row on line 3"),
        ("x,y\n1,2\n5%,4\n6,6\n", "'5%' on line 3.*other units"),
        ("x;y\n1.5;2\n2,5;4\n", "'2,5' on line 3.*decimal mark differs"),
        (b"\x1f\x8b\x08\x00broken", "damaged gzip"),
        (b"PK\x03\x04broken", "cannot be read as a workbook"),
        (b"PAR1broken", "cannot be read as Parquet"),
    ],
)
def test_bad_files(content, message, write):
    with pytest.raises(DataError, match=message):
        gradfit.fit(write(content), "y")


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1", "line 1002 .* has 1 field"),
        ("1,2,3", "line 1002 .* has 3 fields"),
        ("abc,2", "'abc' on line 1002"),
        ("inf,2", "'x' is infinite on line 1002"),
    ],
)
def test_a_late_fault_is_given_its_line(row, message, write):
    with pytest.raises(DataError, match=message):
        gradfit.fit(write("x,y\n" + "1,2\n3,5\n" * 500 + row + "\n7,8\n"), "y")


@pytest.mark.usefixtures("either_reader")
def test_a_late_decimal_is_not_rounded(write):
    model = gradfit.fit(write("x,y\n" + "0,0\n" * 2000 + "1,1.7\n"), "y")
    assert model.coef_[0] == pytest.approx(1.7)


@pytest.mark.parametrize("memory", [None, "3MB"])
@pytest.mark.parametrize(
    ("file", "target", "rows", "left_out"),
    [
        ("Student_Performance.csv", "Performance Index", 10_000, []),
        ("engel.csv", "foodexp", 235, ["rownames"]),
        ("stackloss.csv", "stack.loss", 21, ["rownames"]),
        ("auto.csv", "price", 69, ["rownames", "make"]),
        ("CPS1988.csv", "wage", 28_155, ["rownames"]),
        ("diamonds.csv", "price", 53_940, ["rownames"]),
        ("kc_house_data.csv", "price", 21_613, ["id", "sqft_basement"]),
        ("california_housing.csv", "median_house_value", 20_433, []),
        ("winequality-red.csv", "quality", 1_599, []),
        ("AirQualityUCI.csv", "C6H6(GT)", 6_941, ["NMHC(GT)"]),
        ("Folds5x2_pp.xlsx", "PE", 9_568, []),
    ],
)
def test_public_tables(file, target, rows, left_out, memory):
    model = gradfit.fit(
        path(file),
        target,
        missing="drop",
        memory=memory,
        na=-200 if file.startswith("Air") else None,
    )
    assert model.data.rows == rows
    assert [*model.data.left_out, *model.redundant_] == left_out

"""Each format, archive and open file gives the result of the clean CSV file."""

import gzip
import io
import json
import pickle
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyreadstat
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError
from gradfit.cli.commands import app
from gradfit.tables.files import paths

SMALL = "100kB"


@pytest.fixture
def table(homes):
    homes.loc[[0, 250], "age"] = np.nan
    return homes.astype({"sold": "datetime64[ns]"})  # pyreadstat writes seconds wrongly.


@pytest.fixture
def clean(table, tmp_path):
    table.to_csv(file := tmp_path / "clean.csv", index=False)
    return gradfit.fit(file, "price")


def assert_same(model, clean):
    assert [term.lower() for term in model.terms] == [term.lower() for term in clean.terms]
    assert model.data.rows == clean.data.rows
    assert_allclose([model.intercept_, *model.coef_], [clean.intercept_, *clean.coef_], rtol=1e-7)


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def write_ipc(table, file, new=pa.ipc.new_file, rows=7):
    arrow = pa.Table.from_pandas(table)
    with new(file, arrow.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(arrow, rows)


def write_sparse_lines(table, file):
    records = json.loads(table.to_json(orient="records", date_format="iso"))
    for record in records[1:]:  # The first keeps its null, and so the order of the columns.
        record.pop("age" if record["age"] is None else "", None)
    file.write_text("".join(json.dumps(record) + "\r\n\n" for record in records))


def in_zip(name):
    def write(table, file):
        WRITERS[name](table, inner := file.with_name(f"inner-{name}"))
        litter = {"data/": "", f"__MACOSX/data/._{name}": "\0", "README.txt": "a,b\n1,2\n"}
        file.write_bytes(zipped(litter | {f"data/{name}": inner.read_bytes(), "codes.pdf": ""}))

    return write


def write_json(**options):
    return lambda t, file: t.to_json(file, orient="records", date_format="iso", **options)


WRITERS = {
    "t.sav": pyreadstat.write_sav,
    "t.zsav": lambda t, file: pyreadstat.write_sav(t, file, compress=True),
    "t.por": pyreadstat.write_por,
    "t.sas7bdat": pyreadstat.write_sas7bdat,
    "t.xpt": pyreadstat.write_xport,
    "v5.xpt": lambda t, file: pyreadstat.write_xport(t, file, file_format_version=5),
    "t.feather": lambda t, file: t.to_feather(file),
    "t.arrow": write_ipc,
    "t.arrows": lambda t, file: write_ipc(t, file, pa.ipc.new_stream),
    "polars.ipc": lambda t, file: pl.from_pandas(t).write_ipc(file),
    "t.json": write_json(indent=1),
    "t.json.gz": write_json(),
    "t.jsonl": write_json(lines=True),
    "t.jsonl.gz": write_json(lines=True),
    "sparse.ndjson": write_sparse_lines,
    "wrapped.json": lambda t, file: t.to_json(file, orient="table", index=False),
    "utf16.json": lambda t, file: file.write_text(write_json()(t, None), "utf-16"),
    "t.csv": lambda t, file: t.to_csv(file, index=False),
    "t.csv.gz": lambda t, file: t.to_csv(file, index=False),
    "t.xlsx": lambda t, file: t.to_excel(file, index=False),
    "t.parquet": lambda t, file: t.to_parquet(file),
    "t.dta.gz": lambda t, file: t.to_stata(file, write_index=False),
}
WRITERS |= {
    f"{name}.zip": in_zip(name)
    for name in ("t.csv", "t.csv.gz", "t.xlsx", "t.parquet", "t.sav", "t.arrow", "t.jsonl")
}
NEW = [name for name in WRITERS if name not in ("t.csv", "t.csv.gz", "t.xlsx", "t.parquet")]


@pytest.mark.parametrize("memory", [None, SMALL])
@pytest.mark.parametrize("name", NEW)
def test_a_format_gives_the_clean_fit_and_predictions(name, memory, table, clean, tmp_path):
    WRITERS[name](table, file := tmp_path / name)
    assert_same(gradfit.fit(file, "price", memory=memory), clean)
    assert_allclose(clean.predict(file, memory=memory), clean.predict(table), rtol=1e-9)


@pytest.mark.parametrize("memory", [None, SMALL])
@pytest.mark.parametrize("name", ["t.sav", "t.xpt", "t.arrow", "t.jsonl.gz", "t.csv.zip"])
def test_a_glob_is_fitted_and_copied_with_predictions(name, memory, table, clean, tmp_path):
    for k, rows in enumerate([table[:120], table[120:]]):
        WRITERS[name](rows.reset_index(drop=True), tmp_path / f"part{k}-{name}")
    pattern = str(tmp_path / "part*")
    assert_same(gradfit.fit(pattern, "price", memory=memory), clean)
    clean.save(model := tmp_path / "model.json")
    for output, read in (
        (tmp_path / "o.csv", pd.read_csv),
        (tmp_path / "o.parquet", pd.read_parquet),
    ):
        options = ["-o", str(output), *(["--memory", memory] if memory else [])]
        result = CliRunner().invoke(app, ["predict", str(model), pattern, *options])
        assert result.exit_code == 0, result.output
        written = read(output)
        assert_allclose(written.iloc[:, -1], clean.predict(table), rtol=1e-9)
        assert_allclose(written["age"], table["age"])
        assert written["district"].tolist() == table["district"].tolist()
        assert pd.to_datetime(written["sold"]).tolist() == table["sold"].tolist()


@pytest.mark.parametrize("name", NEW)
def test_an_open_file_needs_no_ending(name, table, clean, tmp_path):
    WRITERS[name](table, file := tmp_path / name)
    assert_same(gradfit.fit(io.BytesIO(file.read_bytes()), "price"), clean)


@pytest.mark.parametrize("name", NEW)
def test_a_truncated_file_is_refused(name, table, tmp_path):
    WRITERS[name](table, file := tmp_path / name)
    content = file.read_bytes()
    cuts = [(50, None), (len(content) // 160 * 80, None), (len(content) * 3 // 4 + 1, SMALL)]
    for size, memory in cuts:
        file.write_bytes(content[:size])
        with pytest.raises(
            DataError, match=rf"{name} (is (a )?(damaged|incomplete|not)|cannot be)"
        ):
            gradfit.fit(file, "price", memory=memory)


def test_predictions_are_not_written_under_another_formats_ending(clean, tmp_path):
    with pytest.raises(gradfit.OptionError, match="needs another ending"):
        clean.write_predictions(tmp_path / "clean.csv", tmp_path / "out.sav")


@pytest.mark.parametrize("command", ["fit", "predict", "evaluate", "compare"])
def test_the_help_lists_the_formats(command):
    assert "sas7bdat" in CliRunner().invoke(app, [command, "--help"]).output
    assert "sas7bdat" in gradfit.fit.__doc__


def test_an_opendocument_sheet_is_a_workbook_and_no_archive(tmp_path):
    def row(*cells):
        kinds = {
            str: '<table:table-cell office:value-type="string"><text:p>{}</text:p>',
            int: '<table:table-cell office:value-type="float" office:value="{}">',
        }
        text = "".join(kinds[type(cell)].format(cell) + "</table:table-cell>" for cell in cells)
        return f"<table:table-row>{text}</table:table-row>"

    rows = row("x", "y") + row(1, 3) + row(2, 5) + row(4, 9)
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="Sheet">{rows}</table:table>',
    }
    (file := tmp_path / "t.ods").write_bytes(zipped(members))
    assert_allclose(gradfit.fit(file, "y").coef_, [2])


def test_spss_labels_and_user_defined_missing_values(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "y": random.normal(size=90),
            "region": random.choice([1.0, 2, 3, 9], 90),
            "income": random.choice([*range(1, 20), 97, 98], 90).astype(float),
            "shift": random.choice(["1", "2", "X"], 90),
        }
    )
    names = {"region": {1: "West", 2: "East", 3: "North"}, "shift": {"1": "Day", "2": "Night"}}
    pyreadstat.write_sav(
        frame,
        file := tmp_path / "t.sav",
        column_labels={"income": "Yearly income"},
        variable_value_labels=names | {"income": {97: "Refused"}},
        missing_ranges={"region": [9], "income": [{"lo": 97, "hi": 99}], "shift": ["X"]},
    )
    model = gradfit.fit(file, "y ~ region + income + shift")
    rows = frame.query("region != 9 and income < 97 and shift != 'X'")
    X = [rows.y * 0 + 1, rows.region == 2, rows.region == 3, rows.income, rows["shift"] == "2"]
    expected = np.linalg.lstsq(np.column_stack(X).astype(float), rows.y)[0]
    assert model.terms[-4:] == ["region[T.East]", "region[T.North]", "income", "shift[T.Night]"]
    assert_allclose([model.intercept_, *model.coef_], expected)
    assert "Yearly income" in model.summary().to_latex()


@pytest.mark.parametrize(
    ("write", "shown_as", "epoch", "unit"),
    [
        (pyreadstat.write_sav, "MOYR8", "1582-10-14", 86_400),
        (pyreadstat.write_xport, "MONYY7.", "1960-01-01", 1),
        (pyreadstat.write_sas7bdat, "YYMMDD10.", "1960-01-01", 1),
        (pyreadstat.write_sas7bdat, "DATETIME20.", "1960-01-01", 86_400),
    ],
)
def test_a_format_makes_numbers_dates(write, shown_as, epoch, unit, table, clean, tmp_path):
    days = (table["sold"].to_numpy("datetime64[s]") - np.datetime64(epoch)) / np.timedelta64(1, "D")
    file = tmp_path / "t"
    write(table.assign(sold=days * unit), file, variable_format={"sold": shown_as})
    assert_allclose(clean.predict(file), clean.predict(table))


def test_a_duration_may_pass_a_day(tmp_path):
    frame = pd.DataFrame({"t": np.array([1.0, 30, 50, 70]) * 3600, "y": [1.0, 30, 50, 70]})
    pyreadstat.write_sav(frame, file := tmp_path / "t.sav", variable_format={"t": "TIME8"})
    assert_allclose(gradfit.fit(file, "y ~ t").coef_, [24])


def test_sas_special_missing_values_and_encodings(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 4, np.nan, 3], "y": [2.0, 4, 8, 5, 6], "g": "CQte"})
    pyreadstat.write_xport(frame, file := tmp_path / "t.xpt")
    content = file.read_bytes()
    assert content.count(b"." + bytes(7)) == 1
    file.write_bytes(content.replace(b"." + bytes(7), b"R" + bytes(7)).replace(b"CQ", b"C\xf4"))
    with pytest.raises(DataError, match="encoding='cp1252'"):
        gradfit.fit(file, "y ~ x")
    model = gradfit.fit(file, "y ~ x", encoding="latin-1")
    assert_allclose(model.predict(file), [2, 4, 8, np.nan, 6])


def test_a_transport_file_of_two_tables_is_refused(table, tmp_path):
    WRITERS["v5.xpt"](table, file := tmp_path / "t.xpt")
    content = file.read_bytes()
    file.write_bytes(content + content[240:])
    with pytest.raises(DataError, match="several tables"):
        gradfit.fit(file, "price")


@pytest.mark.parametrize("memory", [None, "10kB"])
def test_json_flaws_matter_only_in_a_used_column(memory, tmp_path):
    records = [{"x": k, "y": 2.0 * k + k % 2, "tags": None, "id": k} for k in range(200)]
    records[150] |= {"tags": ["a", "b"], "id": "A7", "late": {"a": 1}}
    records[7]["x"] = np.nan
    (file := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = pd.DataFrame(records).dropna(subset="x")
    model = gradfit.fit(file, "y ~ x", memory=memory)
    assert_allclose([*model.coef_, model.intercept_], np.polyfit(rows.x, rows.y, 1))
    model.write_predictions(file, output := tmp_path / "o.csv", memory=memory)
    assert pd.read_csv(output).loc[150, ["tags", "late"]].tolist() == ['["a", "b"]', '{"a": 1}']
    assert gradfit.fit(file, "y", drop=["tags", "late", "id"], memory=memory).data.rows == 200
    with pytest.raises(DataError, match=r"'tags' has a list on line 151 of .*drop='tags'"):
        gradfit.fit(file, "y ~ x + tags", memory=memory)


def test_one_json_record_is_predicted(table, clean):
    record = table.iloc[1].to_json(date_format="iso", indent=1)
    assert_allclose(clean.predict(io.StringIO(record)), clean.predict(table[1:2]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", b'{"x": {"0": 1}, "y": {"0": 2}}', "orient='records'"),
        ("t.json", b"[[1, 2], [3, 4]]", "in record 1 of .* is not an object"),
        ("t.json", b"[]", "no records"),
        ("t.jsonl", b'{"y": 1}\n\n{"y": }\n', "line 3, column 7"),
        ("t.zip", zipped({"a.csv": "y\n1", "b/c.sav": ""}), "2 files .* 'a.csv', 'b/c.sav'"),
        ("t.zip", zipped({"README.md": "y\n1"}), "no table, but only 'README.md'"),
        ("t.zip", zipped({}), "holds no table"),
        ("t.zip", zipped({"a.csv": "y\n1\n2\n"}, 0).replace(b"\n2", b"\n3"), "damaged zip"),
        ("t.zip", zipped({"a.pkl": pickle.dumps({})}), "a Python pickle"),
        ("t", gzip.compress(b"X\n\0\0\0\3\0\4"), "an R data file.*write.csv"),
        ("t", gzip.compress(b"RDX3\nX\n\0\0\0\3"), "an R data file"),
        ("t.rds", b"\xfd7zXZ\0\0", "an R data file"),
        ("model.sav", pickle.dumps({"y": [1]}), "a Python pickle"),
        ("t", b"\x89HDF\r\n\x1a\n\0", "an HDF5 file"),
        ("t.csv", b"%PDF-1.7\n", "a PDF document"),
        ("t.csv", b"\n\n<!DOCTYPE html>\n<html>", "a web page.*raw file"),
        ("t.xls", b"<table><tr><td>y</td></tr></table>", "a web page"),
        ("t", b'<?xml version="1.0"?><rows/>', "an XML file"),
        ("t", b"7z\xbc\xaf\x27\x1c\0\4", "a 7z archive.*Unpack"),
        ("t", b"\x89PNG\r\n\x1a\n\0", "an image"),
        ("t.docx", zipped({"[Content_Types].xml": ""}), "a Word document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_named(name, content, message, tmp_path):
    (file := tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        gradfit.fit(file, "y")


def test_a_database_and_a_tar_archive_are_named(table, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "t.db")) as database:
        table.to_sql("homes", database)
    with tarfile.open(archive := tmp_path / "bundle", "w:gz") as tar:
        tar.add(file, "t.db")
    for path, name in (file, "a SQLite database"), (archive, "a tar archive"):
        with pytest.raises(DataError, match=name):
            gradfit.fit(path, "price")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("t.json", "x,y"),
        ("t.rds", "x,y"),
        ("t.sav", "x,y"),
        ("t.csv", "FEA1,y"),
        ("t.csv", "[mm],y"),
        ("t.csv", "<5,y"),
        ("t.txt", '{"rate": 50}\nx,y'),
    ],
)
def test_a_csv_file_is_not_taken_for_another_format(name, start, tmp_path):
    (file := tmp_path / name).write_text(start + "\n1.5,3\n2.5,5\n4.5,9\n")
    assert_allclose(gradfit.fit(file, "y").coef_, [2])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("t.sas7bdat", "read in blocks"),
        ("t.xpt", "read in blocks"),
        ("t.json", "a record on each line"),
        ("t.feather", "smaller batches"),
        ("t.sav.zip", "Unpack it"),
        ("t.dta.gz", "Unpack it"),
    ],
)
def test_what_cannot_be_held_is_refused(name, advice, table, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "TRIFLING", 0)
    WRITERS[name](table, file := tmp_path / name)
    with pytest.raises(DataError, match=f"memory budget.*{advice}"):
        gradfit.fit(file, "price", memory="20kB")


@pytest.mark.parametrize("name", ["t.csv.zip", "t.jsonl.gz", "t.arrow", "t.arrows"])
def test_what_can_be_read_in_blocks_is_not_refused(name, table, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "TRIFLING", 0)
    WRITERS[name](table, file := tmp_path / name)
    assert_same(gradfit.fit(file, "price", memory="20kB"), clean)


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_an_open_file_is_left_open_where_it_stood(mode, table, clean, tmp_path):
    (file := tmp_path / "t.csv").write_text("preamble\n" + table.to_csv(index=False))
    with file.open(mode) as stream:
        stream.readline()
        assert_same(model := gradfit.fit(stream, "price"), clean)
        assert_allclose(model.predict(stream), clean.predict(table))
        assert_allclose(model.evaluate(stream)["rmse"], clean.evaluate(table)["rmse"])
        stream.read()
        with pytest.raises(DataError, match=r"seek\(0\)"):
            model.predict(stream)
    with pytest.raises(DataError, match="closed file"):
        model.predict(stream)
    with pytest.raises(gradfit.OptionError, match="never writes over"):
        model.save(file)
    model.save(saved := io.StringIO())
    assert tmp_path.name not in saved.getvalue()


def test_a_model_goes_through_open_files(table, tmp_path):
    table["district"] = table["district"].replace("West", "Łódź 🏠")
    model = gradfit.fit(io.StringIO(table.to_csv(index=False)), "price")
    with (file := tmp_path / "m.json").open("w", encoding="cp1252") as stream:
        model.save(stream)
    for saved in io.BytesIO(), io.StringIO():
        model.save(saved)
        with pytest.raises(DataError, match=r"seek\(0\)"):
            gradfit.load(saved)
        saved.seek(0)
        assert_allclose(gradfit.load(saved).predict(table), model.predict(table))
        assert not saved.closed
    assert gradfit.load(file).terms == model.terms


@pytest.mark.parametrize("memory", [None, SMALL])
def test_a_dataset_keeps_its_partitions_and_filter(memory, table, tmp_path):
    table.to_parquet(tmp_path / "t", partition_cols=["district"])
    dataset = ds.dataset(tmp_path / "t", partitioning="hive").filter(ds.field("bedrooms") > 1)
    rows = dataset.to_table().to_pandas()
    assert len(rows) < len(table)
    model = gradfit.fit(dataset, "price", memory=memory)
    assert_same(model, gradfit.fit(rows, "price"))
    assert_allclose(model.predict(dataset, memory=memory), model.predict(rows))


def test_a_series_is_one_row(table, clean):
    for label in 0, 7:
        expected = clean.predict(table.loc[[label]])
        pd.testing.assert_series_equal(clean.predict(table.loc[label]), expected)
    with pytest.raises(DataError, match="to_frame"):
        clean.predict(table["area"])


def test_a_csv_file_loads_no_other_reader(tmp_path):
    (file := tmp_path / "t.csv").write_text("x,y\n1,2\n2,5\n3,6\n")
    script = f"import gradfit, sys; gradfit.fit({str(file)!r}, 'y'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    readers = {f"gradfit.tables.files.{name}" for name in ("ipc", "json_file", "spss_sas")}
    assert not {"pyreadstat", "pyarrow.dataset", *readers} & set(loaded)

"""A table is found among whatever surrounds it, and a layout in doubt is never guessed."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError
from gradfit.cli.commands import app
from tests.shared_data import path
from tests.tables.downloads import DOWNLOADS, lines

XY = [5.059091, 1.990909]
BY_HAND = r".*separator=.*header="


def points(n=600):
    random = np.random.default_rng(n)
    x = random.uniform(1, 90, n).round(2)
    return list(zip(x.tolist(), (5 + 2 * x + random.normal(size=n)).round(2).tolist(), strict=True))


def plain(rows, form="{1},{2}"):
    return lines(rows, form.format)


def estimates(model):
    return [model.intercept_, *model.coef_]


def assert_fits(model, rows):
    assert model.data.rows == len(rows)
    assert_allclose(estimates(model), np.polyfit(*zip(*rows, strict=True), 1)[::-1], rtol=1e-9)


def notes(model):
    return " ".join(model.data.notes)


@pytest.fixture
def save(write, tmp_path):
    def save(content, name="table"):
        if isinstance(content, str):
            return write(content, f"{name}.txt")
        book = openpyxl.Workbook()
        for row in content:
            book.active.append(row)
        book.save(tmp_path / f"{name}.xlsx")
        return tmp_path / f"{name}.xlsx"

    return save


@pytest.mark.parametrize(
    ("name", "target", "expected", "said"),
    [
        ("spaces_quoted_comma.txt", "y ~ x", XY, ""),
        ("no_header.data", "x1", XY, "no header"),
        ("notes_above.xlsx", "RATE ~ date", [7.05, XY[1]], "Left out 6 rows above"),
        ("notes_above.xlsx", "RATE", [7.05, XY[1]], "starts at row 7"),
        ("survey_headers.csv", "Q2", XY, "line 2 of survey_headers.csv, like 1 more"),
        ("repeated_name.csv", "y ~ x", XY, ""),
        ("repeated_label.dta", "y ~ x", XY, ""),
        ("two_tables.csv", "y", XY, "last 17 rows are left out"),
        ("flags.tsv", "y", XY, "flag beside the number is ignored in 1 row"),
    ],
)
def test_ordinary_files(name, target, expected, said, inputs):
    model = gradfit.fit(inputs / name, target)
    assert model.data.rows == 12
    assert_allclose(estimates(model), expected, atol=1e-6)
    assert said in notes(model)


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_small_download_is_fitted_and_predicted(name, save):
    (make, formula), rows = DOWNLOADS[name], points(12)
    model = gradfit.fit(file := save(make(rows)), formula)
    assert_fits(model, rows)
    expected = np.polyval(estimates(model)[::-1], [x for x, _ in rows])
    assert_allclose(model.predict(file).dropna(), expected)


@pytest.mark.parametrize("name", [name for name in DOWNLOADS if "workbook" not in name])
def test_every_reader_gives_one_account_of_a_download(name, save, monkeypatch):
    (make, formula), rows = DOWNLOADS[name], points()
    file = save(make(rows))
    small = gradfit.fit(file, formula)
    monkeypatch.setattr("gradfit.tables.files.delimited.HEAD_BYTES", 4_000)
    monkeypatch.setattr("gradfit.tables.files.chunks.END_BYTES", 500)
    for memory in None, "100kB":
        assert_fits(model := gradfit.fit(file, formula, memory=memory), rows)
        assert model.data == small.data
        assert model.predict(file, memory=memory).count() == len(rows)


@pytest.mark.parametrize("name", DOWNLOADS)
@pytest.mark.parametrize("memory", [None, "100kB"])
def test_several_downloads_give_one_table(name, memory, save, tmp_path):
    (make, formula), rows = DOWNLOADS[name], points(40)
    save(make(rows[:25]), "a"), save(make(rows[25:]), "b")
    assert_fits(gradfit.fit(tmp_path / "*", formula, memory=memory), rows)


@pytest.mark.parametrize(
    ("name", "rows", "slope"),
    [
        ("Norris", 36, 1.00211681802045),
        ("NoInt1", 11, 2.07438016528926),
        ("NoInt2", 3, 0.727272727272727),
        ("Longley", 16, 15.0618722713733),
    ],
)
def test_nist_files_as_they_come(name, rows, slope):
    model = gradfit.fit(path(f"nist/{name}.dat"), "y", fit_intercept="NoInt" not in name)
    assert (model.data.rows, model.coef_[0]) == (rows, pytest.approx(slope, rel=1e-7))


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("second", ["x,y\n", "a,b\n", "a,b,c\n"])
def test_a_further_table_far_from_both_ends(second, write):
    rows, others = points(1500), points(1400)
    form = "{2},{1}" + ",1" * (second.count(",") - 1)
    file = write(f"x,y\n{plain(rows)}\nAgain\n{second}{plain(others, form)}")
    assert_fits(model := gradfit.fit(file, "y ~ x"), rows)
    assert "the last 1,402 rows are left out" in notes(model)
    assert "header=1504" in notes(model)
    assert len(model.predict(file)) == len(rows)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("words", ["pending,refused", "Sensor replaced, see the log", "X,Y"])
def test_words_after_an_empty_line_do_not_cut_a_table_short(words, write):
    rows, others = points(700), points(600)
    file = write(f"x,y\n{plain(rows)}\n{words}\n{plain(others)}")
    doubt = f"line 703 .*header=1, .*header=703{BY_HAND}"
    with pytest.raises(DataError, match=doubt):
        gradfit.fit(file, "y ~ x")
    with pytest.raises(DataError, match=doubt):
        gradfit.fit({"x": [1, 2, 4], "y": [2, 4, 8]}, "y").predict(file)
    assert_fits(model := gradfit.fit(file, "y ~ x", header=1), rows)
    assert len(model.predict(file)) == len(rows)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("gap", [",,\n", ",,\nPopulation,,\n", "\nPopulation\n"])
def test_a_further_table_with_years_for_names(gap, write):
    table = "place,x,y\n" + plain(points(), "p{0},{1},{2}")
    model = gradfit.fit(write(f"{table}{gap}place,2019,2020\na,500,600\nb,700,950\n"), "y ~ x")
    assert_fits(model, points())
    assert "Another table" in notes(model)


def test_years_after_an_empty_line_are_data_among_years(write):
    rows = [(1990 + k % 7, 1991 + k % 7 + k % 3) for k in range(12)]
    assert_fits(gradfit.fit(write(f"x,y\n{plain(rows)}\n{plain(rows)}"), "y ~ x"), rows * 2)


@pytest.mark.parametrize("year", ["2000", "2005"])
def test_a_row_of_data_is_no_header_for_having_a_wanted_name(year, write):
    file = write("year,x,y\n" + lines(points(20), lambda k, x, y: f"{2000 + k},{x},{y}"))
    with pytest.raises(DataError, match=f"no column '{year}'"):
        gradfit.fit(file, year)


def test_a_header_that_lacks_its_last_name_is_not_shifted(write):
    with pytest.raises(DataError, match=r"line 2 .* has 3 fields"):
        gradfit.fit(write("x,y\n" + plain(points(12), "{1},{2},{0}")), "y ~ x")
    model = gradfit.fit(write("x,y\n" + plain(points(12), "{0},{1},{2}")), "y ~ x")
    assert_fits(model, points(12))
    assert "first is taken for a label" in notes(model)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("header", ["\ufeffx,y\n", '\ufeff"x","y"\n'])
def test_joined_files_keep_their_byte_order_marks(header, write):
    assert_fits(gradfit.fit(write((header + plain(points())) * 2), "y ~ x"), points() * 2)


@pytest.mark.usefixtures("either_reader")
def test_a_drawn_line_is_no_row_of_units(write):
    model = gradfit.fit(write("x,y\n---,---\n" + plain(points())), "y ~ x")
    assert_fits(model, points())
    assert (model.data.skipped, notes(model)) == ({"rows of dashes": 1}, "")


def test_a_further_table_on_a_cluster(write, client):
    rows = points(2500)
    file = write(f"x,y\n{plain(rows)}\nAgain\nx,y\n{plain(rows, '{2},{1}')}")
    assert_fits(gradfit.fit(file, "y ~ x", scheduler=client, memory="100kB"), rows)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("above", ["", "Title\n" * 900], ids=["near the top", "far down"])
def test_a_header_by_hand_chooses_the_table(above, write):
    rows = points()
    file = write(f'{above}"x,y\n1,2\n\nSecond\nx,y\n{plain(rows)}\nThird\nx,y\n1,1\n2,2\n')
    assert_fits(gradfit.fit(file, "y ~ x", header=above.count("\n") + 5), rows)


@pytest.mark.usefixtures("either_reader")
def test_rows_that_leave_off_fields_are_counted(write):
    rows = points()
    file = write("x,y,z,w\n" + lines(rows, lambda k, x, y: f"{x},{y}" + ",1" * (k % 3)))
    assert_fits(model := gradfit.fit(file, "y ~ x"), rows)
    assert "In 400 rows, such as the one on line 2 " in notes(model)
    assert gradfit.fit(file, "y ~ x + z").data.missing == {"z": 200}


def with_remarks(k, x, y):
    return f"{x},{y}" + ",fine" * (k % 3 > 0)


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("form", "damage", "cause"),
    [
        ("{1},{2},fine".format, "7,18\n8,21,fine\n", "seems to be damaged"),
        ("{1},{2},fine".format, "7,1\n8.8,fine\n8,21,fine\n", "seems to be damaged"),
        ("{1},{2},".format, "7,18\n8,21,\n9,2\n3,4,\n", "seems to be damaged"),
        (with_remarks, "7\n8,21,fine\n", "seems to be damaged"),
        (with_remarks, "18.8,fine\n8,21,fine\n", "one before it is lost"),
        (with_remarks, "7,1", "cut short"),
        (with_remarks, "7,1,800,fine\n", "needs quotes"),
        (with_remarks, "7,18,fine8,21,fine\n", "needs quotes"),
    ],
)
def test_a_damaged_row_does_not_pass_for_a_short_one(form, damage, cause, write):
    with pytest.raises(DataError, match=f"line 602 .*{cause}{BY_HAND}"):
        gradfit.fit(write(f"x,y,remark\n{lines(points(), form)}{damage}"), "y ~ x")


@pytest.mark.usefixtures("either_reader")
def test_a_whole_short_row_needs_no_line_break_after_it(write):
    model = gradfit.fit(write(f"x,y,remark\n{lines(points(), with_remarks)}7,118.25"), "y ~ x")
    assert_fits(model, [*points(), (7, 118.25)])
    assert "on line 602 of table.csv, the file ends with no line break" in notes(model)


def test_a_question_above_the_only_column_of_numbers(write):
    model = gradfit.fit(write("Q1,Q2\nWhich one?,How much?\na,1\nb,3\na,1\nb,3\n"), "Q2")
    assert_allclose(estimates(model), [1, 2])


@pytest.mark.usefixtures("either_reader")
def test_spaces_cannot_show_which_value_is_missing(write):
    text = "x y z\n" + lines(points(), lambda k, x, y: f"{x} {y}" + " 1" * (k % 3 < 2))
    with pytest.raises(DataError, match=f"line 4 .*Spaces cannot show{BY_HAND}"):
        gradfit.fit(write(text), "y ~ x")
    assert_fits(gradfit.fit(write(text.replace(" 1\n", " ok\n")), "y ~ x"), points())


@pytest.mark.parametrize(
    ("top", "target", "doubt", "line"),
    [
        ("0,1\n", "x1", "line 1 has numbers in equal steps", 0),
        ("dose,7\n", "x1", "line 1 has both words and numbers", 0),
        ("y,the response\nx,y\n", "y", "may be line 1 or line 2", 2),
    ],
)
def test_a_header_in_doubt_is_an_error(top, target, doubt, line, write):
    file = write(top + plain(rows := points(12)))
    with pytest.raises(DataError, match=f"{doubt}.*header={line}{BY_HAND}"):
        gradfit.fit(file, target)
    model = gradfit.fit(file, target, header=line)
    assert_fits(model, [(0, 1), *rows] if top == "0,1\n" else rows)


def test_no_early_row_of_a_file_without_a_header_is_lost(write):
    rows = plain(points(30), "{1},{2},5").splitlines()
    for k, row in (2, "7,18"), (1, "7,oops,5"), (3, "oops,oops,oops"):
        with pytest.raises(DataError, match=f"line {k + 1}"):
            gradfit.fit(write("\n".join([*rows[:k], row, *rows[k:], ""])), "x1 ~ x0")


def test_codes_that_turn_to_words_after_an_empty_line_are_no_notes(write):
    file = write("code,y\n" + "1,2\n2,3\n1,4\n" * 8 + "\nA,7\nB,8\n")
    assert gradfit.fit(file, "y ~ C(code)").data.rows == 26


def test_a_name_that_a_file_without_a_header_lacks(write):
    file = write("".join(f"{k}.5,{2 * k}\n" for k in range(30)))  # Unsplit, 10.5,20 is a date.
    with pytest.raises(DataError, match=f"no header.*'x0', 'x1'{BY_HAND}"):
        gradfit.fit(file, "y")


def test_words_that_mark_missing_values_are_no_units(write):
    file = write("x,y\nND,ND\n" + plain(points(12)))
    assert gradfit.fit(file, "y ~ x", na="ND").data.rows_dropped == 1


@pytest.mark.usefixtures("either_reader")
def test_data_that_start_with_a_hash_are_no_comments(write):
    assert_fits(gradfit.fit(write("#,x,y\n" + plain(points(), "#{0},{1},{2}")), "y ~ x"), points())


def test_one_column_with_spaces_or_decimal_commas_is_not_split(write):
    model = gradfit.fit({"town": ["New York", "San Jose"] * 3, "y": [1, 3] * 3}, "y")
    assert_allclose(model.predict(write("town\nSan Jose\nNew York\n")), [3, 1])
    model = gradfit.fit({"x": [1, 2, 4], "y": [2, 4, 8]}, "y")
    assert_allclose(model.predict(write("x\n1,5\n2,5\n")), [3, 5])


@pytest.mark.parametrize("form", ["{1};{2}", "{1} {2}", "{1}\t{2}"])
def test_decimal_commas_with_no_header(form, write):
    assert_fits(gradfit.fit(write(plain(points(12), form).replace(".", ",")), "x1"), points(12))


@pytest.mark.usefixtures("either_reader")
def test_a_byte_order_mark_with_no_header(write, tmp_path):
    model = gradfit.fit(file := write("\ufeff" + plain(points())), "x1")
    assert_fits(model, points())
    model.write_predictions(file, tmp_path / "out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[["x0", "x1"]], points())


@pytest.mark.usefixtures("either_reader")
def test_a_repeated_name_matters_only_if_it_is_used(write, tmp_path):
    file = write("x,y,z,z\n" + plain(points(), "{1},{2},a{0},b{0}"))
    assert_fits(model := gradfit.fit(file, "y", drop="z"), points())
    with pytest.raises(DataError, match="duplicate column name 'z', in columns 3 and 4"):
        gradfit.fit(file, "y ~ x + z")
    model.write_predictions(file, tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text().splitlines()[1].split("\t")[2:4] == ["a0", "b0"]
    frame = pd.DataFrame(np.tile(points(), 9), columns=["x", "y", *"z" * 16]).astype({"z": int})
    assert_fits(gradfit.fit(frame, "y ~ x"), points())


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("flag", [" p", " bu", "*", " (e)", "r", " [x]"])
def test_flags_are_counted_even_if_they_fill_whole_blocks(flag, write):
    rows = points()
    text = lines(rows, lambda k, x, y: f"{x},{y}" + ("" if k < 300 else flag if k < 500 else " e"))
    assert_fits(model := gradfit.fit(write("x,y\n" + text), "y"), rows)
    assert len(model.data.notes) == 1
    assert "ignored in 300 rows" in notes(model)


@pytest.mark.parametrize("cell", ["5 kg", "5 m", "12e", "2 bn"])
def test_other_letters_are_no_flags(cell, write):
    with pytest.raises(DataError, match=f"'{cell}' on line 14"):
        gradfit.fit(write(f"x,y\n{plain(points(12))}{cell},3\n"), "y")


def test_a_model_remembers_a_layout_and_reads_other_layouts_too(write, tmp_path):
    rows = plain(points(12), "{1}~{2}~Łódź")
    file = write(f"x~y~town\n1~1~a\n2~2~a\n3~3~a\n\nReal\nx~y~town\n{rows}", encoding="cp1250")
    options = "--separator ~ --header 7 --encoding cp1250"
    saved, runner = tmp_path / "m.json", CliRunner()
    runner.invoke(app, f"fit {file} y~x {options} --save {saved}".split(), catch_exceptions=False)
    assert_fits(model := gradfit.load(saved), points(12))
    expected = np.polyval(estimates(model)[::-1], [x for x, _ in points(12)])
    assert_allclose(model.predict(file), expected)
    assert runner.invoke(app, ["predict", str(saved), str(file)]).stdout.count("Łódź") == 12
    for clean in "x,z\n" + plain(points(12), "{1},x"), "Title\n\nx\n" + plain(points(12), "{1}"):
        assert_allclose(model.predict(write(clean, "new.csv")), expected)
    assert len(model.predict(file, header=1)) == 3
    written = runner.invoke(app, ["predict", str(saved), str(file), "--header", "1"]).stdout
    assert len(written.splitlines()) == 4


def test_a_model_remembers_its_sheet(tmp_path):
    frame = pd.DataFrame(points(12), columns=["x", "y"])
    with pd.ExcelWriter(file := tmp_path / "t.xlsx") as book:
        frame[:3].to_excel(book, sheet_name="Draft")
        frame.to_excel(book, sheet_name="Final")
    frame[:5].to_excel(other := tmp_path / "other.xlsx")
    model = gradfit.fit(file, "y", sheet=2)
    assert [len(model.predict(book)) for book in (file, other)] == [12, 5]


@pytest.mark.parametrize("header", [None, 0])
def test_new_rows_with_no_header_must_keep_their_places(header, write):
    model = gradfit.fit(write("1,2,7\n3,6,1\n4,8,5\n"), "x1 ~ x0", header=header)
    assert_allclose(model.predict(write("5,0,0\n")), [10])
    assert_allclose(model.predict(write("a,x0\n1,5\n")), [10])
    with pytest.raises(DataError, match=f"2 columns .* had 3.*header=0{BY_HAND}"):
        model.predict(write("5,0\n"))
    assert_allclose(model.predict(write("5,0\n"), header=0), [10])
    assert_allclose(gradfit.fit(write("1,2\n3,6\n4,8\n"), "x1").predict(write("5\n")), [10])


@pytest.mark.parametrize(
    "option", [{"separator": "ab"}, {"separator": '"'}, {"header": -1}, {"header": True}], ids=str
)
def test_bad_layouts(option, write, tmp_path):
    with pytest.raises(OptionError, match=f"{next(iter(option))} must be"):
        gradfit.fit(file := write("x,y\n" + plain(points(12))), "y", **option)
    gradfit.fit(file := write("x,y\n" + plain(points(12))), "y").save(saved := tmp_path / "m.json")
    record = json.loads(saved.read_text())
    record["recipe"]["conventions"] |= option
    saved.write_text(json.dumps(record))
    with pytest.raises(gradfit.GradfitError, match="conventions"):
        gradfit.load(saved).predict(file)


@pytest.mark.parametrize("line", [2, 99])
def test_a_header_on_an_empty_line(line, write):
    with pytest.raises(DataError, match=f"no header in line {line}"):
        gradfit.fit(write("x,y\n\n1,2\n"), "y", header=line)


@pytest.mark.parametrize("memory", [None, "200kB"])
@pytest.mark.parametrize("label", ["\nPage {} of 3\n", "Page {},,\n"])
@pytest.mark.parametrize("rows", [20, 3000])
def test_numbered_pages_are_one_table(rows, label, memory, write, either_reader):
    pages = [
        "town,x,y\n" + "".join(f"Paris,{k % 7},{slope * (k % 7)}\n" for k in range(rows))
        for slope in (1, 2, 6)
    ]
    text = pages[0] + label.format(2) + pages[1] + label.format(3) + pages[2]
    model = gradfit.fit(write(text), "y ~ x", memory=memory)
    assert model.data.rows == 3 * rows
    assert_allclose(model.coef_, [3])

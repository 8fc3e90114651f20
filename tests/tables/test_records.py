"""No record of a file is lost or invented, and those that are not data are counted."""

import csv
import io
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError
from gradfit.cli.commands import app
from gradfit.tables.files.chunks import Text
from gradfit.tables.files.paths import File
from gradfit.tables.reading import Reading

HEADER_AGAIN = "rows with the header again"


def estimates(model):
    return [model.intercept_, *model.coef_]


def line(frame, x="x", y="y"):
    return np.polyfit(frame[x], frame[y], 1)[::-1]


def shops(n=50, seed=0):
    random = np.random.default_rng(seed)
    x = random.integers(5, 40, n)
    y = (200 - 2 * x + random.normal(size=n)).round(2)
    return pd.DataFrame({"shop": [f"Shop {k}" for k in range(n)], "x": x, "y": y})


def summed(frame, label):
    return pd.DataFrame([{"shop": label, "x": frame["x"].sum(), "y": frame["y"].sum().round(2)}])


@pytest.mark.parametrize("memory", [None, "8MB"])
@pytest.mark.parametrize("later", ["", '"quoted",1,2\n'], ids=["alone", "before another"])
def test_an_unclosed_quote_in_a_large_file_is_given_its_line(memory, later, write):
    lines = [f"a remark of some length,{k % 97},{k % 89}\n" for k in range(200_000)]
    lines[9999], lines[150_000] = f'"{lines[9999]}', later or lines[150_000]
    file = write("".join(["remark,x,y\n", *lines]))
    model = gradfit.fit(shops(), "y ~ x")
    for read in (lambda: gradfit.fit(file, "y ~ x", memory=memory), lambda: model.predict(file)):
        with pytest.raises(DataError, match="quote opens in the row on line 10001 "):
            read()


@pytest.mark.parametrize("route", ["memory", "blocks", "cluster"])
def test_quoted_line_breaks_before_text_that_looks_like_a_row(route, write, request):
    n = 120_000
    frame = pd.DataFrame({"x": np.arange(n) % 101, "remark": "see\n7,other,9000\nbelow"})
    frame["y"] = 3 + 2 * frame["x"]
    file = write(frame.to_csv(index=False))
    options = {"memory": "8MB"} if route != "memory" else {}
    model = gradfit.fit(
        file,
        "y ~ x",
        scheduler=request.getfixturevalue("client") if route == "cluster" else None,
        **options,
    )
    assert model.data.rows == model.data.rows_read == n
    assert_allclose(estimates(model), [3, 2])
    assert_allclose(model.predict(file, **options), frame["y"])


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("n", [50, 700])
@pytest.mark.parametrize("label", ["All", "Subtotal", "Total sales", "Totale", "Yhteensä", ""])
def test_a_row_of_sums_is_skipped_whatever_its_label(label, n, write):
    frame = shops(n)
    file = write(pd.concat([frame, summed(frame, label)]).to_csv(index=False))
    model = gradfit.fit(file, "y ~ x")
    assert_allclose(estimates(model), line(frame))
    assert (model.data.rows, model.data.skipped) == (n, {"rows of totals": 1})
    assert f"line {n + 2}" in model.summary()
    assert np.isnan(model.predict(file)).tolist() == [False] * n + [True]
    assert gradfit.fit(file, "y ~ x", keep_totals=True).data.rows == n + 1


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", ["Subtotal", ""])
def test_subtotals_and_their_total(label, above, write):
    frame, pieces = shops(420), []
    for start in range(0, 420, 12):
        group = frame[start : start + 12]
        pieces += [group, summed(group, label)][:: -1 if above else 1]
    pieces.insert(0 if above else len(pieces), summed(frame, "Company"))
    model = gradfit.fit(write(pd.concat(pieces).to_csv(index=False)), "y ~ x")
    assert_allclose(estimates(model), line(frame))
    assert model.data.skipped == {"rows of totals": 36}


def layouts(frame):
    n, everything = len(frame), summed(frame, "World")
    north, south, early = frame[: n // 2], frame[n // 2 :], frame[: 2 * n // 3]
    halves = [summed(north, "North"), summed(south, "South")]
    return {
        "rows under an old total": [early, summed(early, "Total"), frame[len(early) :]],
        "the same with no label": [early, summed(early, ""), frame[len(early) :]],
        "one row under an old total": [frame[:-1], summed(frame[:-1], ""), frame[-1:]],
        "sorted among the names": [early, everything, frame[len(early) :]],
        "with a region, among the names": [north, halves[0], everything, south],
        "labelled parts": [frame, *(summed(x, "Total part") for x in (north, south)), everything],
        "parts": [frame, *halves, everything],
        "of which": [frame, everything, summed(north, "of which online")],
        "on top with a region": [everything, halves[0], frame],
        "on top of a part of the rows": [summed(shops(n + 3), "Total"), frame],
    }


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("n", [50, 700])
@pytest.mark.parametrize("layout", layouts(shops()))
def test_totals_are_found_wherever_they_stand(layout, n, write):
    table = pd.concat(layouts(frame := shops(n))[layout])
    model = gradfit.fit(write(table.to_csv(index=False)), "y ~ x")
    assert model.data.skipped == {"rows of totals": len(table) - n}
    assert_allclose(estimates(model), line(frame))


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("order", ["sex", "year"])
def test_a_level_that_adds_up_the_others_is_skipped_unless_it_is_asked_for(order, write):
    wide = pd.DataFrame(np.random.default_rng(0).integers(1e3, 1e4, (250, 2)), columns=["F", "W"])
    wide = wide.assign(Total=wide.sum(axis=1), year=range(1750, 2000))
    long = wide.melt("year", var_name="sex", value_name="y").sort_values(order, kind="stable")
    file = write(long.to_csv(index=False))
    assert gradfit.fit(file, "y ~ year").data.skipped == {"rows of totals": 250}
    model = gradfit.fit(file, "y ~ year", where="sex == 'Total'")
    assert_allclose(estimates(model), line(wide, "year", "Total"))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("doses", [2 ** np.arange(22), [0, *2.0 ** np.arange(-1, 8)]])
def test_a_series_that_doubles_has_no_total(doses, order, write):
    frame = pd.DataFrame({"x": doses, "y": range(len(doses))})[::order]
    model = gradfit.fit(write(frame.to_csv(index=False)), "y ~ x")
    assert model.data.rows == len(frame)
    assert np.isfinite(model.predict(write(frame[["x"]].to_csv(index=False), "new.csv"))).all()


def test_the_largest_firm_is_no_total(write):
    for seed in range(300):
        random = np.random.default_rng(seed)
        sizes = np.sort(random.lognormal(2, 1.5, (30, 1)), axis=0)[::-1]
        sizes[0] = sizes[1:].sum()
        frame = pd.DataFrame(random.poisson(sizes * random.random(6)), columns=[*"abcdxy"])
        assert gradfit.fit(write(frame.to_csv(index=False)), "y ~ x", se=None).data.rows == 30


def test_a_level_that_only_mentions_a_total_loses_no_row(write):
    for seed in range(150):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame(random.integers(10, 100, (40, 2)), columns=["x", "y"])
        frame["brand"] = random.choice(["Total Care", "Fresh", "Mint"], 40)
        assert gradfit.fit(write(frame.to_csv(index=False)), "y ~ x", se=None).data.rows == 40


def test_average_is_a_summary_only_if_it_is_no_level(write):
    frame = shops(60)
    foot = frame[["x", "y"]].agg(["mean", "min", "max"]).round(2).reset_index(names="shop")
    model = gradfit.fit(write(pd.concat([frame, foot]).to_csv(index=False)), "y ~ x")
    assert (model.data.rows, model.data.skipped) == (60, {"rows of totals": 3})
    frame.loc[59, ["x", "y"]] = round(frame["x"].mean()), frame["y"][:59].mean().round(2)
    for rows in [20, 59], [58, 59]:
        rated = frame.assign(rating=np.where(frame.index.isin(rows), "average", "good"))
        assert gradfit.fit(write(rated.to_csv(index=False)), "y ~ x").data.rows == 60


def test_a_total_in_a_workbook(tmp_path):
    pd.concat([frame := shops(), summed(frame, "Alle")]).to_excel(tmp_path / "t.xlsx", index=False)
    assert_allclose(estimates(gradfit.fit(tmp_path / "t.xlsx", "y ~ x")), line(frame))


@pytest.mark.parametrize("seed", range(40))
def test_ordinary_rows_are_not_taken_for_totals(seed, write):
    random = np.random.default_rng(seed)
    n, p = random.integers(8, 60), random.integers(2, 5)
    draws = [
        lambda: random.poisson(1, (n, p)),
        lambda: random.pareto(0.7, (n, p)).round(1),
        lambda: np.sort(random.lognormal(3, 2, (n, p)).round(), axis=0),
        lambda: random.integers(-3, 4, (n, p)),
    ]
    frame = pd.DataFrame(draws[seed % 4](), columns=["y", "a", "b", "c"][:p])
    assert gradfit.fit(write(frame.to_csv(index=False)), "y").data.rows == n


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("by", [None, "side"])
def test_each_record_is_counted_once_and_predicted_once(by, write, tmp_path):
    frame = shops(600).assign(side=["left", "right"] * 300)
    frame.loc[[3, 77, 401], "x"] = np.nan
    header, *rows = frame.to_csv(index=False).splitlines()
    total = f"Total,{frame['x'].sum()},{frame['y'].sum():.2f},"
    records = [",m,kg,", *rows[:300], ",,,", header, *rows[300:], total, "Source: synthetic,,,"]
    file = write("\n".join([header, *records, ""]))
    model = gradfit.fit(file, "y ~ x", by=by, holdout=0.25, where="y > 130")
    data = model.data
    assert data.rows + data.rows_held_out + data.rows_dropped + data.rows_skipped == len(records)
    assert data.rows + data.rows_held_out == len(frame.dropna().query("y > 130"))
    assert {why: n for why, n in data.skipped.items() if "condition" not in why} == dict.fromkeys(
        ["empty rows", "rows of notes", "rows of totals", "rows of units", HEADER_AGAIN], 1
    )
    assert len(model.predict(file)) == len(records)
    model.save(saved := tmp_path / "model.json")
    written = CliRunner().invoke(app, ["predict", str(saved), str(file)]).stdout
    assert [",".join(row[:-1]) for row in csv.reader(io.StringIO(written))] == [header, *records]


def test_a_merged_cell_belongs_to_each_of_its_rows(inputs):
    model = gradfit.fit(inputs / "merged_cells.xlsx", "y ~ x + site")
    assert model.data.rows == 12
    assert_allclose(estimates(model), [5.172472, 1.995506, 2.75, 5.820225], atol=1e-6)


def test_a_hidden_sheet_is_not_read_unless_it_is_named(tmp_path):
    with pd.ExcelWriter(file := tmp_path / "t.xlsx", engine="openpyxl") as book:
        shops(9).to_excel(book, sheet_name="Scratch", index=False)
        shops().to_excel(book, sheet_name="Sales", index=False)
        book.sheets["Scratch"].sheet_state = "hidden"
    assert gradfit.fit(file, "y ~ x").data.rows == 50
    assert gradfit.fit(file, "y ~ x", sheet="Scratch").data.rows == 9


def test_a_stray_cell_far_from_the_table_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], *shops()[["x", "y"]].to_numpy().tolist()]:
        book.active.append(row)
    book.active["XFD5000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="XFD5000"):
        gradfit.fit(tmp_path / "t.xlsx", "y ~ x")


def test_a_text_can_be_pickled_while_another_thread_caches_a_property(tmp_path):
    (path := tmp_path / "rows.csv").write_text("x,y\n1,2\n3,5\n4,4\n")
    text = Text.of(File.at(path, "rows.csv", Reading(), {}))
    fields = len(vars(text))

    class Interrupted(pickle.Pickler):
        def persistent_id(self, value):
            """Do what the other thread would, when only some of the fields have been written."""
            if value is text.layout:
                text.skips_between(0, 1)

    Interrupted(stream := io.BytesIO()).dump(text)
    assert len(vars(text)) > fields
    assert pickle.loads(stream.getvalue()).names == ["x", "y"]

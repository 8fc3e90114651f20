"""A long column of prices or times is read by families, and must be read as each cell would be."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradfit
from gradfit import DataError
from gradfit.tables.cells.dates import parse_date
from gradfit.tables.cells.families import Families
from gradfit.tables.cells.measures import parse_duration
from gradfit.tables.cells.parsing import Cells, Context
from gradfit.tables.packed import PackedCells
from gradfit.tables.raw import Coded
from gradfit.tables.reading import Reading

ROWS = 3000
SWAPPED = str.maketrans(",.", ".,")


@pytest.fixture(params=["texts", "Arrow"])
def read(request):
    def understood(cells, na=()):
        strings = pa.array(["sliced off", *cells], pa.large_string())
        coded = (
            PackedCells(strings[1:99], strings[99:])
            if request.param == "Arrow"
            else Coded.of(cells)
        )
        assert len(Families(coded).heads.texts) < len(cells) / 2
        context = Context(Reading(na=na), True, str, lambda *_: None, lambda _: set(), [])
        return Cells("c", coded, context).understood()

    return understood


def amounts():
    cents = np.random.default_rng(0).lognormal(11, 2, ROWS).astype(int) * np.resize(
        [1, 1, -1], ROWS
    )
    return [Decimal(int(cent)) / 100 for cent in [*cents, 0]]


def moments(unit):
    microseconds = np.random.default_rng(0).integers(0, 5 * 86_400 * 10**6, ROWS)
    return (pd.Timestamp("2021-03-10") + pd.to_timedelta(microseconds, "us")).floor(unit)


@pytest.mark.parametrize(
    ("write", "power"),
    [
        (lambda x: f"${x:,.2f}", 0),
        (lambda x: f"{x:,.2f} €".translate(SWAPPED), 0),
        (lambda x: f"({-x:,.2f})" if x < 0 else f"{x:,.2f}", 0),
        (lambda x: f"{x:,.2f}".replace(",", "\u2019").replace("-", "\u2212"), 0),
        (lambda x: f"{x:010.2f} kg", 0),
        (lambda x: f"  {x:.2f}%  ", -2),
        (lambda x: f"{x:.2f}" + " p" * (x > 500), 0),
        (lambda x: f"${x:.2f}".replace("77", "7\uff17"), 0),
        (lambda x: f"{x:.2f}K" if abs(x) < 1000 else f"{x / 1000:.5f}M", 3),
    ],
)
def test_numbers_are_the_nearest_doubles_to_what_was_written(write, power, read):
    column = read([write(x) for x in amounts()])
    assert_array_equal(column.values, [float(x.scaleb(power)) for x in amounts()])


@pytest.mark.parametrize(
    ("style", "unit", "hours_ahead"),
    [
        ("%Y-%m-%d %H:%M:%S", "s", 0),
        ("%Y-%m-%dT%H:%M:%S.%fZ", "us", 0),
        ("%Y-%m-%d %H:%M:%S.%f999", "us", 0),
        ("%Y-%m-%dT%H:%M+05:30", "min", 5.5),
        ("%m/%d/%Y %I:%M:%S %p", "s", 0),
        ("%d %b %Y, %H:%M", "min", 0),
        ("%d.%m.%Y %H:%M:%S.%f999", "us", 0),
        ("%d%b%Y:%H:%M:%S", "s", 0),
    ],
)
def test_times_are_those_that_were_written(style, unit, hours_ahead, read):
    times = moments(unit)
    column = read(cells := times.strftime(style).tolist())
    since = times - pd.Timedelta(hours=hours_ahead) - pd.Timestamp(0)
    assert_allclose(column.values, since / pd.Timedelta(days=1), rtol=4e-16)
    # Which cells are heads depends on the block, so a follower must have the very same bits.
    assert all(
        value in parse_date(cell)[:2] for cell, value in zip(cells, column.values, strict=True)
    )
    if hours_ahead:
        assert_allclose(column.offsets, hours_ahead / 24)


def test_durations_are_those_that_were_written(read):
    lengths = moments("us") - pd.Timestamp("2021-03-10")
    column = read(cells := list(map(str, lengths)))
    assert_allclose(column.values, lengths / pd.Timedelta(days=1), rtol=4e-16)
    assert column.values.tolist() == list(map(parse_duration, cells))


@pytest.mark.parametrize(
    ("style", "stray"),
    [
        ("%Y-%m-%d %H:%M:%S", "2021-02-30 10:00:00"),
        ("%Y-%m-%d %H:%M+01:00", "2021-03-11 10:61+01:00"),
        ("$1,1%M,1%S.00", "$0,100,100.00"),
    ],
)
def test_a_stray_among_its_lookalikes_is_refused_with_its_row(style, stray):
    cells = moments("s").strftime(style).tolist()
    cells[2500] = stray
    with pytest.raises(DataError, match=r"2,?500") as refusal:
        gradfit.fit(pd.DataFrame({"y": np.arange(ROWS), "c": cells}), "y ~ c")
    assert stray in str(refusal.value)


def test_a_leading_zero_is_not_taken_for_thousands(read):
    cells = [f"{k // 1000},{k % 1000:03} kg" for k in range(9999, 0, -3)]
    assert_array_equal(read(cells).values, np.arange(9999, 0, -3) / 1000)


@pytest.mark.parametrize("row", [0, 30, 31, 2500])
def test_a_marker_is_missing_and_takes_no_other_cell_with_it(row, read):
    cells = [f"${cents / 100:.2f}" for cents in np.random.default_rng(0).permutation(ROWS) + 1000]
    expected = [float(cell[1:]) for cell in cells]
    expected[row] = np.nan
    assert_array_equal(read(cells, na=(cells[row],)).values, expected)


def test_long_integers_keep_their_digits_among_short_ones():
    cells = [*map(str, range(10_000, 40_000)), str(2**60 + 1)]
    context = Context(Reading(), True, str, lambda *_: None, lambda _: set(), [])
    assert Cells("c", cells, context).understood().integers.tolist() == list(map(int, cells))


def test_the_callers_decimal_context_rounds_nothing():
    cells = {"lasts": ["100 days 01:02:03.5", "0:00:01"], "views": ["1.23456K", "0.0234567M"]}
    context = Context(Reading(), True, str, lambda *_: None, lambda _: set(), [])
    with localcontext(prec=3):
        lasts, views = (Cells(*pair, context).understood().values for pair in cells.items())
    assert_allclose(lasts * 86_400, [8_643_723.5, 1], rtol=1e-15)
    assert views.tolist() == [1234.56, 23456.7]


def test_a_long_file_of_prices_has_its_total_found(tmp_path):
    prices = [abs(x) for x in amounts()]
    lines = [f'{k % 7},"${x:,.2f}"' for k, x in enumerate(prices)]
    text = "\n".join(["shop,price", *lines, f'Total,"${sum(prices):,.2f}"'])
    (path := tmp_path / "prices.csv").write_text(text)
    model = gradfit.fit(path, "price ~ 1")
    assert model.intercept_ == pytest.approx(float(sum(prices) / len(prices)), rel=1e-12)

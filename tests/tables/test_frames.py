"""The quick ways to read a frame's text must agree with Python's own dictionary."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gradfit
from gradfit.tables.block import THREADED_ROWS
from gradfit.tables.column import CodedColumn, Column
from gradfit.tables.files import arrow
from gradfit.tables.files.frames import memory_part
from gradfit.tables.numbering import distinct_in

# These differ only in their length, in a zero byte, or in the middle of a long string.
AWKWARD = [
    *("a" * k for k in range(20)),
    *("\0" * k for k in range(1, 10)),
    *(f"{'x' * k}{digit}{'x' * 20}" for k in (7, 8, 15, 16, 23) for digit in "01"),
    "Zürich",
    "東京",
]


def cells_from(texts, n, seed=0):
    return [texts[k] for k in np.random.default_rng(seed).integers(len(texts), size=n)]


@pytest.mark.parametrize("layout", ["whole", "slice", "chunks"])
@pytest.mark.parametrize("texts", [AWKWARD, [*AWKWARD, None], [""], [None], ["b"]])
def test_compiled_numbering_of_strings(texts, layout):
    cells = cells_from(texts, 3001)
    array = pa.array(cells, pa.large_string())
    if layout == "slice":
        array, cells = array[11:-5], cells[11:-5]
    elif layout == "chunks":
        array = pa.chunked_array([array[:13], array[13:]]).combine_chunks()
    coded, cells = arrow._few_strings(array), [cell or "" for cell in cells]
    assert coded.texts == list(dict.fromkeys(cells))
    assert list(coded) == cells
    assert coded.counts.tolist() == list(map(cells.count, coded.texts))


def test_a_null_is_empty_whatever_bytes_it_has():
    cells = cells_from(["a", "bb", "a long name of a region"], 500)
    is_valid = np.arange(500) % 7 != 3
    bits = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    _, *buffers = pa.array(cells, pa.large_string()).buffers()
    array = pa.Array.from_buffers(pa.large_string(), 500, [bits, *buffers])
    assert list(arrow._few_strings(array[2:])) == np.where(is_valid, cells, "")[2:].tolist()


def test_many_different_strings_are_left_to_arrow():
    cells = [f"id{k}" for k in range(arrow.MANY_STRINGS)]
    array = pa.chunked_array([cells], pa.large_string())
    assert arrow._few_strings(array.chunk(0)) is None
    assert list(arrow.frame_strings(array)) == cells


@pytest.mark.parametrize("dtype", ["str", "string[python]", "string[pyarrow]", object, "category"])
def test_every_type_of_text_gives_one_fit(dtype):
    n, random = arrow.MANY_STRINGS, np.random.default_rng(1)
    cells = cells_from(["south", "north", "a long name of a region", None], n)
    y = random.normal(size=n)
    model = gradfit.fit(pd.DataFrame({"g": pd.Series(cells, dtype=dtype), "y": y}), "y")
    assert model.terms == ["g[T.north]", "g[T.south]", "g[T.(missing)]"]
    means = pd.Series(y).groupby([cell or "z" for cell in cells]).mean().to_numpy()
    np.testing.assert_allclose(model.coef_, means[1:] - means[0], atol=1e-12)


@pytest.mark.parametrize("other", [1, True, [1], b"a", 2**70, "\ud800"])
def test_a_late_object_that_is_not_plain_text_is_kept(other):
    cells = ["a", "b"] * 50 + [other]
    raw = memory_part(pd.DataFrame({"g": pd.Series(cells, dtype=object)})).load(0)
    assert list(raw) == list(map(str, cells))


def test_a_long_frame_gives_one_fit_on_any_number_of_threads():
    n, random = THREADED_ROWS, np.random.default_rng(3)
    frame = pd.DataFrame({"k": random.integers(9, size=n), "g": cells_from(["a", "b", None], n)})
    frame["y"] = frame["k"] + random.normal(size=n)
    one, two = (gradfit.fit(frame, "y", se=None, n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.coef_, two.coef_)
    with pytest.raises(gradfit.DataError, match="duplicate column name 'k'"):
        gradfit.fit(frame[["k", "k", "y"]], "y")


@pytest.mark.parametrize("n", [0, 50, 40_000])
@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_codes_behave_as_their_doubles(n, dtype):
    random = np.random.default_rng(2)
    codes, weights = random.integers(-1, 3, n).astype(dtype), random.random(n)
    values = np.where(codes < 0, np.nan, codes)
    for column in CodedColumn.of(codes, list("abcd")), Column("text", values, list("abcd")):
        masks = [values == k for k in range(4)] + [np.isnan(values)]
        assert column.counts.tolist() == [mask.sum() for mask in masks]
        np.testing.assert_allclose(column.level_weights(weights), [weights @ m for m in masks])
        np.testing.assert_array_equal(column.recoded([5, 6, 7, 8]), values + 5)
        np.testing.assert_array_equal(column[::2].values, values[::2])
        np.testing.assert_array_equal(column.compacted().values, values)


@pytest.mark.parametrize("values", [[], [3, -2, 3, 0], [1, 1e12], [1, np.inf], [np.inf]])
def test_distinct_whole_numbers(values):
    assert distinct_in(np.array(values, float)).tolist() == sorted(set(values))


def test_columns_with_two_levels_of_names():
    sales = pd.DataFrame({"shop": np.arange(60) % 12, "x": np.sqrt(np.arange(60))})
    table = sales.groupby("shop").agg({"x": ["min", "max"]})
    model = gradfit.fit(table, "('x', 'max')")
    assert model.tidy()["estimate"].to_numpy() == pytest.approx(
        np.polyfit(*table.values.T, 1)[::-1]
    )

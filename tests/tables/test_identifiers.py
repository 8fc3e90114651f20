"""Text that identifies the rows is left out unread, and no other column is."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gradfit
from gradfit.tables import identifiers, packed
from gradfit.tables.identifiers import EXAMINED_CELLS, SAMPLED, _sample
from gradfit.tables.packed import PackedCells
from gradfit.tables.raw import FIRST_CELLS
from gradfit.tables.sketches import HASHES, Sketch, hashed

ROWS = 24_000
FORMS = ["frame", "objects", "csv", "parquet", "csv in blocks", "parquet in blocks"]


def sales(**columns):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=ROWS), **columns})
    return table.assign(y=table.x + random.normal(size=ROWS))


def fitted(table, form, folder, target="y", **options):
    if form in ("frame", "objects"):
        text = dict.fromkeys(table.select_dtypes("str"), object)
        return gradfit.fit(table.astype(text if form == "objects" else {}), target, **options)
    path = folder / f"sales.{form.split()[0]}"
    table.to_csv(path, index=False) if "csv" in form else table.to_parquet(path)
    with pytest.MonkeyPatch.context() as patch:  # The blocks must have thousands of rows.
        patch.setattr("gradfit.tables.opening.fit_in_memory", lambda *_: "blocks" not in form)
        return gradfit.fit(path, target, **options, memory="16MB" if "blocks" in form else None)


@pytest.mark.parametrize("form", FORMS)
def test_an_identifier_is_left_out(form, tmp_path):
    table = sales(ticket=[f"T-{7919 * k % ROWS:06}é" if k % 400 else None for k in range(ROWS)])
    model = fitted(table, form, tmp_path)
    assert list(model.data.left_out) == ["ticket"]
    assert (
        "identifier, with over 12,000 different values in 24,000 rows"
        in model.data.left_out["ticket"]
    )
    assert model.tidy()["estimate"].to_numpy() == pytest.approx(
        np.polyfit(table.x, table.y, 1)[::-1]
    )


@pytest.mark.parametrize("form", ["frame", "parquet", "csv", "csv in blocks", "parquet in blocks"])
def test_its_cells_never_become_strings(form, tmp_path, monkeypatch):
    def refuse(_):
        raise AssertionError("The cells were numbered.")

    def short_only(strings, encoded=packed.encoded):
        return encoded(strings) if len(strings) < FIRST_CELLS else refuse(strings)

    monkeypatch.setattr(packed, "encoded", refuse)
    monkeypatch.setattr("gradfit.tables.files.arrow.encoded", short_only)
    model = fitted(sales(ticket=[f"T-{k}" for k in range(ROWS)]), form, tmp_path)
    assert "identifier, with over" in model.data.left_out["ticket"]


@pytest.mark.parametrize("form", FORMS)
def test_names_that_repeat_only_later_are_levels(form, tmp_path):
    table = sales(worker=[f"w{k % 1500}" for k in range(ROWS)])
    model = fitted(table, form, tmp_path, se=None)
    within = table[["x", "y"]] - table.groupby("worker")[["x", "y"]].transform("mean")
    slope = model.tidy().set_index("term")["estimate"]["x"]
    assert not model.data.left_out
    assert model.data.rows_read == ROWS
    assert slope == pytest.approx(within.x @ within.y / (within.x @ within.x))


@pytest.mark.parametrize("form", ["frame", "csv in blocks"])
def test_times_and_prices_are_no_identifiers(form, tmp_path):
    order = np.random.default_rng(1).permutation(ROWS)
    times = pd.date_range("2020-01-01", periods=ROWS, freq="h").strftime("%Y-%m-%d %H:%M")
    model = fitted(sales(at=times, cost=[f"${k / 100:.2f}" for k in order]), form, tmp_path)
    assert list(model.tidy()["term"]) == ["Intercept", "x", "at", "cost"]


def test_a_formula_keeps_a_column_that_it_names_beside_its_dot(tmp_path):
    table = sales(ticket=[f"T-{k}" for k in range(ROWS)])
    model = fitted(table, "csv in blocks", tmp_path, "y ~ . + I(ticket == 'T-5')", se=None)
    assert len(model.tidy()) == 3


@pytest.mark.parametrize("different", [ROWS, 1500])
def test_a_dask_frame_gets_the_verdict_of_a_frame(different):
    table = sales(ticket=[f"T-{k % different}" for k in range(ROWS)])
    found, expected = (gradfit.fit(one, "y", se=None) for one in (dd.from_pandas(table, 5), table))
    assert found.data.left_out == expected.data.left_out
    assert found.coef_ == pytest.approx(expected.coef_)


def test_a_late_gap_beside_an_identifier_is_found():
    table = sales(ticket=[f"T-{k}" for k in range(ROWS)])
    table = table.join(pd.DataFrame(np.random.default_rng(3).random((ROWS, 8))).add_prefix("z"))
    table.loc[ROWS - 2, "y"] = np.nan
    assert gradfit.fit(table, "y").data.missing == {"y": 1}


def random_texts(count):
    random = np.random.default_rng(2)
    return ["".join(random.choice(list("aé\0"), random.integers(30))) for _ in range(count)]


def test_packed_cells_are_arrows_strings():
    cells = [None if k % 7 == 0 else text for k, text in enumerate(random_texts(200))]
    chunks = pa.chunked_array([cells[:50], [], cells[50:]], pa.large_string())[3:]
    found, wanted = PackedCells(*chunks.chunks), [cell or "" for cell in cells[3:]]
    assert list(pickle.loads(pickle.dumps(found))) == wanted
    assert list(found[5::9]) == wanted[5::9]
    assert list(found) == list(pickle.loads(pickle.dumps(found))) == wanted


def test_just_the_equal_cells_have_equal_hashes():
    texts = random_texts(3000)
    whole = _sample(texts, slice(None), len(texts)).tolist()
    assert len(whole) == len(set(texts))
    # Each text ends a buffer here, and is in a slice with nulls there.
    assert sorted({_sample([text], slice(None), 1).item() for text in texts}) == whole
    array = pa.array(["other", *(text or None for text in texts)], pa.large_string())
    assert _sample(PackedCells(array[:12], array[12:]), slice(1, None), 1).tolist() == whole


@pytest.mark.parametrize("pattern", ["{}", "ORD-{:08}", "{:07}@example.org", "{:<40}|", "é{:x}"])
def test_regular_texts_are_sampled_fairly(pattern):
    texts = [pattern.format(k % 100_000) for k in range(200_000)]
    assert len(_sample(texts, slice(None), len(texts))) == pytest.approx(SAMPLED / 2, rel=0.04)


@pytest.mark.parametrize("form", ["frame", "parquet in blocks"])
def test_the_rest_of_a_proved_identifier_is_not_read(form, tmp_path, monkeypatch):
    def counted(cells, rows, of_rows):
        hashed.append(len(range(len(cells))[rows]))
        return _sample(cells, rows, of_rows)

    hashed = []
    monkeypatch.setattr(identifiers, "STRETCH", 1000)
    monkeypatch.setattr(identifiers, "_sample", counted)
    assert fitted(sales(ticket=[f"T-{k}" for k in range(ROWS)]), form, tmp_path).terms == ["x"]
    assert ROWS / 2 < sum(hashed) < 0.8 * ROWS


@pytest.mark.parametrize("form", FORMS)
def test_proof_may_come_in_the_last_rows(form, tmp_path, monkeypatch):
    monkeypatch.setattr(identifiers, "STRETCH", 1000)
    table = sales(ticket=["void" if 6000 <= k < 15_000 else f"T-{k}" for k in range(ROWS)])
    assert "with over 12,000 different" in fitted(table, form, tmp_path).data.left_out["ticket"]


@pytest.mark.parametrize("form", ["frame", "csv in blocks", "parquet in blocks"])
def test_two_waves_of_a_panel_have_no_identifier(form, tmp_path):
    table = sales(worker=[f"w{k % (ROWS // 2)}" for k in range(ROWS)])
    assert "identifier, with over" not in str(fitted(table, form, tmp_path, se=None).data.left_out)


@pytest.mark.parametrize("count", [0, 5, HASHES - 1, 20_000, 300_000])
def test_merged_sketches_count_the_different_values(count):
    hashes = hashed(np.arange(count, dtype=np.uint64))
    start, stop, is_lone = count // 3, count // 2 + 3, np.ones(count, bool)
    both = Sketch.of(hashes[:stop], is_lone[:stop]).merged(
        Sketch.of(hashes[start:], is_lone[start:])
    )
    assert both.distinct == pytest.approx(count, rel=0.04 * (count >= HASHES))
    assert both.is_lone.tolist() == np.isin(both.hashes, hashes[start:stop], invert=True).tolist()


def test_numbers_with_a_word_at_regular_rows_are_no_identifier():
    period = ROWS // EXAMINED_CELLS + 1
    table = sales(flow=[f"{k / 7:.3f}" if k % period else "closed" for k in range(ROWS)])
    with pytest.raises(gradfit.DataError, match=r"'closed' .* the column holds numbers"):
        gradfit.fit(table, "y")

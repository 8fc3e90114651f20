"""Every kind of smooth term from end to end: its fit, new rows, blocks, groups and model files."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit

N = 4000
SHIFTS = {"east": -1.0, "north": 0.2, "south": 0.8}
# Each formula comes with a truth that it can follow.
KINDS = {
    "s(x)": lambda d: np.sin(d.x),
    "0 + s(x)": lambda d: 5 + np.sin(d.x),
    "s(scale(x), k=12) + z": lambda d: np.sin(d.x / 2) + d.z,
    "s(x, z)": lambda d: np.sin(d.x / 3) * d.z,
    "s(x) + s(z) + s(x, z)": lambda d: np.sin(d.x) + d.z**2 + d.x * d.z / 5,
    "s(x, by=g)": lambda d: np.sin(d.x / 2) * d.g.map(SHIFTS),
    "g + s(x, by=g)": lambda d: (3 + np.sin(d.x / 2)) * d.g.map(SHIFTS),
    "s(paid, x)": lambda d: np.sin(d.x / 2) * d.paid,
    "s(g) + s(C(code))": lambda d: d.g.map(SHIFTS) + np.sin(d.code * 2),
    "s(g, paid)": lambda d: d.g.map(SHIFTS) * d.paid,
    "s(t)": lambda d: np.sin(d.t.dt.day_of_year / 58),
    "s(hour(t), period=24)": lambda d: np.sin(d.t.dt.hour * np.pi / 12),
    "s(hour(t), z, period=(24, None))": lambda d: np.sin(d.t.dt.hour * np.pi / 12) * d.z,
    "s(t, by=paid, period=1)": lambda d: d.paid * np.cos((d.t.dt.hour + 0.5) * np.pi / 12),
    "s(x, shape='increasing')": lambda d: np.tanh(d.x - 5),
    "s(x, shape='convex') + s(same) + s(code % 2)": lambda d: (d.x - 4) ** 2 / 9 + d.code % 2,
}
EVERY = (
    "y ~ s(x, shape='increasing') + s(scale(z), x) + s(z, by=g, k=5) + s(paid) + s(g, C(code))"
    " + s(t) + s(hour(t), period=24) + s(same)"
)


def synthetic(seed, n=N):
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(0, 500 * 86_400, n)).astype("m8[s]")
    table = pd.DataFrame(
        {
            "x": random.uniform(0, 10, n),
            "z": random.uniform(-1, 1, n),
            "g": random.choice(list(SHIFTS), n),
            "code": random.integers(1, 13, n),
            "paid": random.random(n) < 0.4,
            "t": pd.to_datetime(np.datetime64("2021-03-01") + seconds, utc=True),
            "same": 3.5,
            "noise": random.normal(0, 0.3, n),
        }
    )
    table["t"] = table.t.dt.tz_convert("America/New_York")
    return table.assign(y=np.tanh(table.x - 5) + table.z**2 + table.g.map(SHIFTS) + table.noise)


def read_in_blocks(monkeypatch):
    monkeypatch.setattr("gradfit.tables.opening.fit_in_memory", lambda *_: False)
    monkeypatch.setattr("gradfit.runtime.blocks.budget.LARGEST_BLOCK", 400_000)


@pytest.fixture(scope="module")
def table():
    return synthetic(0)


@pytest.fixture(scope="module")
def new():
    return synthetic(1, 500)


@pytest.fixture(scope="module")
def model(table):
    return gradfit.fit(table, EVERY)


@pytest.mark.parametrize("quantile", [None, 0.5])
@pytest.mark.parametrize("terms", KINDS)
def test_each_kind_finds_its_truth_in_new_rows(table, new, terms, quantile):
    truth = KINDS[terms]
    table = table.assign(y=truth(table) + table.noise)
    model = gradfit.fit(table, f"y ~ {terms}", quantile=quantile)
    assert model.converged_
    assert np.sqrt(np.mean((model.predict(new) - truth(new)) ** 2)) < 0.08


def test_a_curve_is_flat_beyond_its_range_and_a_cycle_repeats(table):
    curve = gradfit.fit(table, "y ~ s(x)")
    values = curve.predict(pd.DataFrame({"x": [table.x.min(), table.x.max(), -1e300, 1e300]}))
    assert_allclose(values[2:], values[:2])
    cycle, x = gradfit.fit(table, "y ~ s(x, period=10)"), np.linspace(0, 10, 101)
    values = cycle.predict(pd.DataFrame({"x": np.concatenate([x, x - 70, x + 1000])}))
    assert_allclose(*np.broadcast_arrays(values[:101], np.reshape(values, (3, -1))), atol=1e-9)


@pytest.mark.parametrize("storage", ["CSV", "CSV in blocks", "Dask"])
@pytest.mark.parametrize("quantile", [None, 0.8])
def test_storage_does_not_matter(table, new, tmp_path, request, monkeypatch, storage, quantile):
    options = {"quantile": quantile, "holdout": 0.2}
    expected = gradfit.fit(table, EVERY, **options)
    table.to_csv(path := tmp_path / "table.csv", index=False)
    if storage == "Dask":
        with request.getfixturevalue("client").as_current():
            model = gradfit.fit(dd.from_pandas(table, 3), EVERY, **options)
    else:
        if storage != "CSV":
            read_in_blocks(monkeypatch)
        model = gradfit.fit(path, EVERY, **options)
    assert model.terms == expected.terms
    assert_allclose(model.predict(new), expected.predict(new), atol=1e-5)


def test_a_saved_model_and_its_formula_give_the_same_predictions(table, new, model, tmp_path):
    model.save(path := tmp_path / "model.json")
    new.to_csv(rows := tmp_path / "new.csv", index=False)
    loaded, expected = gradfit.load(path), model.predict(new)
    assert_allclose(loaded.predict(rows), expected, rtol=1e-9)
    assert_allclose(loaded.predict(new[7:8]), expected[7:8], rtol=1e-9)
    assert_allclose(gradfit.fit(table, loaded.formula).predict(new), expected, rtol=1e-9)


def test_each_group_has_its_own_knots_and_levels(table, new, tmp_path):
    formula = "y ~ s(x) + s(z, by=g) + s(C(code))"
    table = table[table.paid | (table.x < 5)]
    gradfit.fit(table, formula, by="paid").save(path := tmp_path / "groups.json")
    found = gradfit.load(path).predict(new)
    for paid, rows in table.groupby("paid"):
        expected = gradfit.fit(rows, formula).predict(new[new.paid == paid])
        assert_allclose(found[new.paid == paid], expected, atol=1e-7)


@pytest.mark.parametrize("terms", ["s(x) + s(g)", "s(x, by=g)", "s(g, x)"])
def test_an_unseen_level_is_refused_or_gets_the_average(table, terms):
    model = gradfit.fit(table, f"y ~ {terms}")
    rows = pd.DataFrame({"g": [*SHIFTS, "west"], "x": 6.0})
    with pytest.raises(gradfit.DataError, match="has the level 'west'"):
        model.predict(rows)
    assert model.predict(rows, unseen="empty").isna().tolist() == [False] * 3 + [True]
    with pytest.warns(gradfit.UnseenWarning, match="west"):
        *seen, unseen = model.predict(rows, unseen="average")
    assert_allclose(unseen, table.g.value_counts(normalize=True)[list(SHIFTS)] @ seen)


@pytest.mark.parametrize("in_blocks", [False, True])
def test_every_kind_fits_and_predicts_rows_with_gaps(table, new, tmp_path, monkeypatch, in_blocks):
    def with_gaps(rows):
        gaps = np.random.default_rng(2).random((5, len(rows))) < 0.1
        names = "x", "z", "g", "code", "t"
        return rows.assign(**{k: rows[k].mask(gap) for k, gap in zip(names, gaps, strict=True)})

    table, new = with_gaps(table), with_gaps(new)
    expected = gradfit.fit(table, EVERY, missing="fill")
    table.to_csv(path := tmp_path / "table.csv", index=False)
    if in_blocks:
        read_in_blocks(monkeypatch)
    gradfit.fit(path, EVERY, missing="fill").save(tmp_path / "model.json")
    model = gradfit.load(tmp_path / "model.json")
    assert (model.data.rows, model.terms) == (N, expected.terms)
    assert_allclose(model.predict(new), expected.predict(new), atol=1e-5, equal_nan=False)


def factor(saved, k):
    return saved["recipe"]["factors"][k]


def margin(saved, k):
    return factor(saved, k)["margins"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: margin(m, 0)["knots"].reverse(), r"do not ascend.*factors\[0\]"),
        (lambda m: margin(m, 0)["knots"].pop(), "not those of the recipe"),
        (lambda m: margin(m, 0).update(knots=[1.0]), "from 2 to 500 knots"),
        (lambda m: margin(m, 0).update(levels=["a", "b"]), "either levels"),
        (lambda m: margin(m, 0).update(text="z"), "does not name"),
        (lambda m: margin(m, 0).update(period=3.0), "does not name"),
        (lambda m: factor(m, 0).update(text="log(x)"), "a term by itself"),
        (lambda m: factor(m, 0).update(text="s(nobody)"), "an unknown column"),
        (lambda m: factor(m, 0).update(margins=None), "no margins"),
        (lambda m: factor(m, 1)["margins"].reverse(), "does not name"),
        (lambda m: factor(m, 3).update(shape="convex"), "no line"),
        (lambda m: margin(m, 3).update(levels=["a", "a", "b"]), "comes twice"),
        (lambda m: margin(m, 6)["knots"].__setitem__(-1, 24.0), "within their period"),
        (lambda m: m["recipe"]["terms"][0][0].update(reduced=True), "no column to leave out"),
        (lambda m: m["recipe"]["terms"][0].extend(m["recipe"]["terms"][1]), "an interaction"),
        (lambda m: m["recipe"]["clocks"]["t"].update(most=10**9), "no zone's"),
        (lambda m: m["recipe"]["clocks"].update(y=m["recipe"]["clocks"]["t"]), "a clock of"),
    ],
)
def test_a_damaged_term_is_refused(model, tmp_path, change, message):
    model.save(path := tmp_path / "model.json")
    change(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(gradfit.DataError, match=message):
        gradfit.load(path)

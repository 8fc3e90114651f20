"""The columns of `s(...)` terms, their knots, and what a formula may ask of them."""

import os
from contextlib import suppress

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, RegularGridInterpolator

import gradfit
from gradfit.api.request import open_request
from gradfit.design.account import TRAIN
from gradfit.design.prepare import prepare
from gradfit.options import Spec
from gradfit.runtime.blocks.local import LocalStore

N = 3000


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 500 * 86_400, N))
    table = pd.DataFrame(
        {
            "x": random.uniform(0, 10, N),
            "z": random.normal(size=N),
            "g": random.choice(["south", "north", "east"], N),
            "code": random.integers(1, 13, N),
            "paid": random.random(N) < 0.3,
            "t": np.datetime64("2021-03-01") + seconds.astype("m8[s]"),
            "same": 3.5,
        }
    )
    return table.assign(y=np.sin(table.x) + table.z**2 + random.normal(0, 0.3, N))


def prepared_for(data, formula, **options):
    request = open_request(data, formula, Spec.of(**options))
    return prepare(request.table, request.choices)


def design_of(data, formula, **options):
    """Return the recipe, and the design of the training rows."""
    prepared = prepared_for(data, formula, **options)
    (X,) = prepared.each({TRAIN: lambda design: design.X.toarray()})[TRAIN]
    return prepared.recipe, X


def knots_of(x, term="s(x)"):
    recipe = prepared_for(pd.DataFrame({"x": x, "y": 1.0}), f"y ~ {term}").recipe
    return recipe.smooths[0].axes[0].knots


def hats(x, knots, period=None):
    return np.array([np.interp(x, knots, unit, period=period) for unit in np.eye(len(knots))]).T


def test_a_curve_is_linear_b_splines_at_the_quantiles(table):
    recipe, X = design_of(table, "y ~ z + s(log(x), shape='concave')")
    (smooth,), x = recipe.smooths, np.log(table.x)
    knots = smooth.axes[0].knots
    assert (smooth.name, smooth.first, smooth.shape) == ("s(log(x), shape='concave')", 1, "concave")
    assert_allclose(X[:, 1:], BSpline.design_matrix(x, np.pad(knots, 1, "edge"), 1).toarray())
    assert_allclose(
        [(x <= knot).mean() for knot in knots], np.linspace(0, 1, 25), atol=1 / N + 1e-9
    )


@pytest.mark.parametrize("k", [(9, 9), (300, 2), (4, 7)])
def test_a_surface_interpolates_its_grid(table, k):
    recipe, X = design_of(table, f"y ~ s(x, z, k={k})")
    grid = np.random.default_rng(1).normal(size=k)
    surface = RegularGridInterpolator([axis.knots for axis in recipe.smooths[0].axes], grid)
    assert_allclose(X @ grid.ravel(), surface(table[["x", "z"]]), atol=1e-12)


@pytest.mark.parametrize(
    ("term", "margins"),
    [
        ("s(g)", ["g"]),
        ("s(C(code))", ["code"]),
        ("s(paid)", ["paid"]),
        ("s(g, paid)", ["g", "paid"]),
        ("s(x, by=g)", ["x", "g"]),
        ("s(x, by=code)", ["x", "code"]),
        ("s(g, x)", ["g", "x"]),
        ("s(x, period=3)", ["x"]),
        ("s(x, period=3, k=2)", ["x"]),
        ("s(x, z, period=(3, None))", ["x", "z"]),
        ("s(x, z, period=(3, 1))", ["x", "z"]),
        ("s(x, by=g, period=3)", ["x", "g"]),
        ("s(t)", ["t"]),
        ("s(t, period=7)", ["t"]),
    ],
)
def test_a_term_is_the_product_of_its_margins(table, term, margins):
    recipe, X = design_of(table, f"y ~ {term}")
    days = table.assign(t=(table.t - pd.Timestamp(0)) / pd.Timedelta(days=1))
    expected = np.ones((N, 1))
    for name, axis in zip(margins, recipe.smooths[0].axes, strict=True):
        if axis.kind == "levels":
            basis = pd.get_dummies(table[name]).to_numpy(float)
        else:
            basis = hats(days[name], axis.knots, axis.period)
        expected = (expected[:, :, None] * basis[:, None, :]).reshape(N, -1)
    assert_allclose(X, expected, atol=1e-9)
    assert len(set(recipe.names)) == X.shape[1]


def test_few_values_each_get_a_knot_despite_rounding():
    assert_allclose(knots_of([0.3, 0.1 + 0.2, 1, 7, 7, 7, 100]), [0.3, 1, 7, 100])
    assert_array_equal(knots_of(np.arange(500) % 12 + 1, "s(x, period=12)"), np.arange(1, 13))
    assert_array_equal(knots_of(np.arange(500), "s(x, period=24)"), np.arange(24))
    hours = pd.date_range("2024-01-01", periods=5000, freq="h")
    assert_allclose(knots_of(hours, "s(x, period=1)"), np.arange(24) / 24, atol=1e-9)


@pytest.mark.parametrize("mass", [0.0, 0.5, 1.0])
def test_a_mass_of_ties_gets_one_knot_and_leaves_the_rest(mass):
    x = np.random.default_rng(2).uniform(size=N)
    x[: N * 9 // 10] = mass
    knots = knots_of(x)
    assert mass in knots
    assert len(knots) >= 24
    assert np.diff(knots).max() < 0.1


@pytest.mark.parametrize("typos", [[31.8, 58.9], [9.97e36], [-999, 9999]])
def test_far_outliers_have_an_interval_to_themselves(typos):
    sound = np.random.default_rng(3).uniform(4, 10, N)
    knots = knots_of(np.append(sound, typos))
    assert len(knots) == 25
    assert {sound.min(), sound.max(), max(typos)} <= set(knots)


def test_knots_do_not_depend_on_units_or_on_the_order_of_rows():
    x = np.random.default_rng(4).lognormal(0, 2, N).round(1)
    for unit in 1e-200, 3.7, 1e200:
        assert_allclose(knots_of(x[::-1] * unit), knots_of(x) * unit, rtol=1e-14)


@pytest.mark.parametrize("options", [{}, {"holdout": 0.3, "where": "code > 2"}])
def test_knots_are_the_same_in_blocks_and_on_dask(table, tmp_path, client, monkeypatch, options):
    formula = "y ~ s(x) + s(scale(z), t) + s(hour(t), by=paid, period=24) + s(g, C(code))"
    table = pd.concat([table] * 24, ignore_index=True)
    table["x"] += np.arange(len(table)) / 1e4
    table.to_parquet(path := tmp_path / "table.parquet", row_group_size=9000)
    expected = prepared_for(table, formula, **options).recipe
    with client.as_current():
        on_dask = prepared_for(dd.from_pandas(table, 3), formula, **options).recipe
    for recipe in prepared_for(path, formula, memory="8MB", **options).recipe, on_dask:
        assert recipe.names == expected.names
        for smooth, same in zip(recipe.smooths[:3], expected.smooths, strict=False):
            assert_allclose(smooth.axes[0].knots, same.axes[0].knots, rtol=1e-12)
    if not options:
        knots = expected.smooths[0].axes[0].knots
        assert (knots[0], knots[-1]) == (table.x.min(), table.x.max())
        shares = [(table.x <= knot).mean() for knot in knots]
        assert_allclose(shares, np.linspace(0, 1, 25), atol=0.003)


def test_filled_values_place_no_knots(table, tmp_path):
    table = pd.concat([table] * 24, ignore_index=True)
    table["x"] = table.x.where(table.index > 71_000)
    table.to_parquet(path := tmp_path / "table.parquet", row_group_size=9000)
    for data, memory in (table, None), (path, "8MB"):
        prepared = prepared_for(data, "y ~ s(x) + s(z)", missing="fill", memory=memory)
        assert_array_equal(prepared.recipe.smooths[0].axes[0].knots, knots_of(table.x.dropna()))
        assert "'x' is missing in 71,001 of 72,000 rows" in " ".join(prepared.account.notes)


def test_held_out_rows_do_not_place_knots(table):
    recipe = prepared_for(table, "y ~ s(t)", holdout=0.5, holdout_by="t").recipe
    alone = prepared_for(table[: N // 2], "y ~ s(t)").recipe
    assert_array_equal(recipe.smooths[0].axes[0].knots, alone.smooths[0].axes[0].knots)


@pytest.mark.parametrize(
    ("term", "sizes", "note"),
    [
        ("s(same)", [], "'same' does not vary in the training rows, so 's(same)' is left out."),
        ("s(same, z)", [9], "so 's(same, z)' does not depend on it."),
        ("s(z, by=same > 9)", [25], "does not depend on it."),
        ("s(code % 2)", [2], "'code % 2' has only two values"),
    ],
)
def test_a_term_falls_to_what_the_rows_support(table, term, sizes, note):
    prepared = prepared_for(table, f"y ~ x + {term}")
    assert [axis.size for smooth in prepared.recipe.smooths for axis in smooth.axes] == sizes
    assert note in " ".join(prepared.account.notes)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(x):z", "multiplies a smooth term"),
        ("y ~ s(x) * g", "multiplies a smooth term"),
        ("y ~ log(s(x))", "must be a term by itself"),
        ("y ~ s(s(x))", "must be a term by itself"),
        ("s(y) ~ x", "must be a term by itself"),
        ("y ~ x | s(g)", "must be a term by itself"),
        ("y ~ s(y)", "is the target"),
        ("y ~ s(x) + X", "already includes"),
        ("y ~ s(g) + C(g)", "already includes"),
        ("y ~ s(g) | g", "already includes"),
        ("y ~ s()", "one column or two"),
        ("y ~ s(x, z, t)", "one column or two"),
        ("y ~ s(x, z, by=g)", "one column or two"),
        ("y ~ s(x, x)", "must differ"),
        ("y ~ s(x, 10)", "uses no column"),
        ("y ~ s(x, by='g')", "uses no column"),
        ("y ~ s(x, bs='cr')", "the options are"),
        ("y ~ s(x, k=1)", "from 2 to 500"),
        ("y ~ s(x, k=1000000000)", "from 2 to 500"),
        ("y ~ s(x, k=z)", "from 2 to 500"),
        ("y ~ s(x, z, k=500)", "too wide"),
        ("y ~ s(x, k=(3, 4))", "a value for each"),
        ("y ~ s(g, k=5)", "a category has none"),
        ("y ~ s(x, period=0)", "above zero"),
        ("y ~ s(x, z, period=24)", r"period=\(24, None\)"),
        ("y ~ s(g, period=7)", "cannot have a period"),
        ("y ~ s(x, shape='up')", "shape must be one of"),
        ("y ~ s(g, shape='increasing')", "levels have no order"),
        ("y ~ s(x, period=3, shape='convex')", "returns to its start"),
        ("y ~ s(x, by=z)", "holds fractions"),
        ("y ~ s(C(g, base='east'))", "none can be the base"),
        ("y ~ s(poly(x, 2))", "has several columns"),
        ("y ~ s(log(z))", r"'log\(z\)' is not defined"),
        ("y ~ s(size)", "has no column 'size'"),
    ],
)
def test_a_mistake_is_named(table, formula, message):
    with pytest.raises(gradfit.GradfitError, match=message):
        gradfit.fit(table, formula)


def test_any_arguments_give_a_partition_of_unity_or_a_clear_error(table):
    margins = [*table.columns[:-1], "C(code)", "hour(t)", "x > 5", "-z", "scale(x)", "[x, z]", "*x"]
    values = ["2", "7", "0.5", "-1", "True", "None", "(3, None)", "[4, 5]", "'convex'", *margins]
    random, few, accepted = np.random.default_rng(5), table[::30], 0
    for _ in range(300 * int(os.environ.get("GRADFIT_FUZZ", "1"))):
        names = random.choice(["by", "k", "period", "shape"], random.integers(3))
        options = (f"{name}={random.choice(values)}" for name in names)
        arguments = ", ".join([*random.choice(margins, random.integers(1, 3)), *options])
        with suppress(gradfit.GradfitError):
            recipe, X = design_of(few, f"y ~ s({arguments})")
            assert_allclose(X.sum(axis=1), len(recipe.smooths))
            assert (X >= 0).all()
            accepted += 1
    assert accepted > 50


def test_blocks_take_no_more_passes_for_more_curves(table, tmp_path, monkeypatch):
    pd.concat([table] * 24).to_parquet(path := tmp_path / "table.parquet", row_group_size=9000)
    passes, usual = [], LocalStore.map
    monkeypatch.setattr(LocalStore, "map", lambda *a, **k: passes.append(1) or usual(*a, **k))
    prepared_for(path, "y ~ s(x)", memory="8MB")
    for_one = len(passes)
    prepared_for(path, "y ~ s(x) + s(z) + s(t) + s(code) + s(x, z)", memory="8MB")
    assert len(passes) == 2 * for_one > 0


def test_a_smooth_term_is_no_condition(table):
    with pytest.raises(gradfit.OptionError, match="must be a term by itself"):
        gradfit.fit(table, "y ~ x", where="s(x) > 0")


def test_a_dot_leaves_out_a_column_that_has_a_curve(table):
    recipe = prepared_for(table[["y", "x", "z"]], "y ~ . + s(x)").recipe
    assert [term.text for term in recipe.terms] == ["z", "s(x)"]


def test_columns_may_have_awkward_names_and_those_of_functions(table):
    table = table.rename(columns={"x": "s", "t": "month", "z": "floor area", "g": "by"})
    formula = "y ~ s + month + month(month) + s(s, floor area) + s(`floor area`, by=by)"
    recipe, X = design_of(table, formula)
    assert_array_equal(X[:, [0, 2]].T, [table["s"], table["month"].dt.month])
    assert [[axis.size for axis in one.axes] for one in recipe.smooths] == [[9, 9], [25, 3]]


def test_thousands_of_shrunk_levels_are_no_fixed_effect():
    table = pd.DataFrame({"g": [f"shop {k % 3000}" for k in range(9000)], "y": np.arange(9000.0)})
    recipe = prepared_for(table, "y ~ s(g)").recipe
    assert (recipe.effects, recipe.width) == ((), 3000)

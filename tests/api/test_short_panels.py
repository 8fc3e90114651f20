"""An ordinary category with many short levels leaves other terms the errors of a fixed effect."""

import numpy as np
import pytest

import gradfit
from tests.inference.test_panel import panel


def words(model):
    return " ".join(str(model.summary()).split())


def errors_of(model, terms):
    tidy = model.tidy()
    return tidy.loc[tidy["term"].isin(terms), "std_error"].to_numpy()


@pytest.mark.parametrize(
    "options",
    [
        {"quantile": [0.3, 0.5], "cluster": "unit"},
        {"quantile": 0.75, "weights": "w"},
        {"loss": "absolute", "cluster": ["unit", "year"]},
        {"quantile": 0.5, "smoothing": "gaussian", "bandwidth": 0.3},
        {"quantile": 0.5, "se": "bootstrap", "draws": 10},
    ],
    ids=str,
)
@pytest.mark.parametrize("units", [40, 180])
def test_other_terms_get_the_errors_of_a_fixed_effect(units, options):
    table = panel(units, 5)
    dummies = gradfit.fit(table, "y ~ x + C(unit) + z", **options)
    absorbed = gradfit.fit(table, "y ~ x + z | unit", **options)
    np.testing.assert_allclose(
        errors_of(dummies, ["x", "z"]), errors_of(absorbed, ["x", "z"]), 1e-3
    )
    np.testing.assert_allclose(dummies.r2_, absorbed.r2_, 1e-4)
    tidy = dummies.tidy()
    assert tidy["estimate"].notna().all()
    assert set(tidy.dropna(subset="std_error")["term"]) == {"x", "z"}
    assert "too few rows each for errors of their own" in words(dummies)
    assert "tend to be large" not in words(dummies)


def test_a_bare_text_column_in_blocks_and_saved(tmp_path):
    table = panel(400, 5)[["y", "x", "unit"]]
    table["unit"] = "unit " + table["unit"].astype(str)
    table.to_csv(path := tmp_path / "panel.csv", index=False)
    expected = errors_of(gradfit.fit(table, "y ~ x | unit", quantile=[0.3, 0.5]), ["x"])
    gradfit.fit(path, "y", quantile=[0.3, 0.5]).save(tmp_path / "model.json")
    np.testing.assert_allclose(
        errors_of(gradfit.load(tmp_path / "model.json"), ["x"]), expected, 1e-3
    )
    parts = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
    in_blocks = gradfit.fit(parts, "y", quantile=[0.3, 0.5])
    np.testing.assert_allclose(errors_of(in_blocks, ["x"]), expected, 1e-3)


def test_a_short_category_joins_the_fixed_effects():
    table = panel(100, 5)
    beside = gradfit.fit(table, "y ~ x + C(unit) | year", quantile=[0.3, 0.5])
    both = gradfit.fit(table, "y ~ x | year + unit", quantile=[0.3, 0.5])
    np.testing.assert_allclose(errors_of(beside, ["x"]), errors_of(both, ["x"]), 1e-3)


def test_redundant_terms_stay_as_the_formula_chose_them():
    table = panel(100, 5)
    table["treated"] = table["unit"] % 2
    formula = "y ~ treated + C(year, base=2):treated + C(unit) + C(year)"
    tidy = gradfit.fit(table, formula, quantile=0.5).tidy()
    others = tidy[~tidy["term"].str.contains("unit|Intercept")]
    assert others["std_error"].notna().tolist() == others["estimate"].notna().tolist()
    assert others["std_error"].notna().sum() == 8


@pytest.mark.parametrize(
    ("units", "periods", "formula", "options"),
    [
        (30, 60, "y ~ x + C(unit)", {"quantile": 0.5}),
        (10, 10, "y ~ x + C(unit)", {"quantile": 0.5}),
        (40, 15, "y ~ C(unit)", {"quantile": 0.5}),
        (40, 5, "y ~ x + C(unit)", {}),
    ],
)
def test_other_fits_keep_their_levels_errors(units, periods, formula, options):
    model = gradfit.fit(panel(units, periods), formula, **options)
    assert model.tidy()["std_error"].notna().all()


def test_other_programs_errors_come_with_a_caution():
    model = gradfit.fit(panel(40, 5), "y ~ x + C(unit)", quantile=0.5, se="kernel")
    assert model.tidy()["std_error"].notna().all()
    assert "may be far too small or too large" in words(model)

"""`Model.formula` is checked by fitting it again."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit

AWKWARD = [
    "a b",
    "a + b",
    "a",
    "b",
    "x~y",
    "for",
    "a`b",
    "1",
    "Lot.Area",
    "log(a)",
    "ﬁ",
    "p|q",
    "'",
]


def assert_refits(model, table, **options):
    again = gradfit.fit(table, model.formula, **options)
    assert_allclose(again.predict(table), model.predict(table), rtol=1e-8, atol=1e-10)
    return again


@pytest.mark.parametrize("target", AWKWARD)
def test_any_names(target):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(AWKWARD))), columns=AWKWARD)
    assert_refits(gradfit.fit(table, target), table)


@pytest.mark.parametrize(
    "formula",
    [
        "price ~ 1",
        "log(price) ~ 0 + district + area",
        "price / area ~ bs(age, df=4) + {area * age} + garden",
        "price ~ area + C(bedrooms, base=3) + area:district",
        "price ~ 1 | district^garden",
        "price ~ area | district + bedrooms",
    ],
)
def test_a_formula_comes_back(formula, homes, tmp_path):
    (model := gradfit.fit(homes, formula)).save(tmp_path / "model.json")
    assert model.formula == gradfit.load(tmp_path / "model.json").formula == formula


def test_terms_that_the_coding_adds_change_nothing(homes):
    assert_refits(gradfit.fit(homes, "price ~ district:garden:area + district:garden"), homes)


def test_numbers_that_were_made_levels_stay_levels(homes):
    model = gradfit.fit(homes, "price", features=["area", "bedrooms"], categorical="bedrooms")
    assert assert_refits(model, homes).formula == "price ~ area + C(bedrooms)"


def test_a_category_that_became_an_effect():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.arange(3600) % 1200, "x": random.normal(size=3600)})
    table["y"] = random.normal(size=3600)
    model = gradfit.fit(table, "y ~ x + shop", categorical="shop")
    assert assert_refits(model, table).formula == "y ~ x + C(shop)"


def test_groups_give_every_term_of_any(homes):
    homes.loc[homes["district"] == "Centre", "age"] = 5
    models = gradfit.fit(homes[["price", "area", "age", "district"]], "price", by="district")
    assert models.formula == "price ~ area + age"
    assert_refits(models, homes, by="district")

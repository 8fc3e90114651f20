import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import gradfit
from gradfit.cli.commands import app
from gradfit.options import Spec
from gradfit.rows import rows_for
from gradfit.solvers.solve import solve
from tests.optima import range_of

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.InferenceWarning")


def notes_of(model, words):
    return [note for note in model.result.data.notes if words in note]


def is_loose(X, y, quantile, direction, weights=None):
    low, high = range_of(X, y, quantile, direction, weights)
    return high - low > 1e-6


def test_uniqueness_and_the_loose_terms_are_those_of_a_linear_program(either_route):
    random, outcomes = np.random.default_rng(0), []
    for n, quantile, digits, is_weighted in product((20, 40, 61), (0.5, 0.25), (0, 9), (0, 1)):
        X = np.column_stack([np.eye(3)[np.arange(n) % 3][:, 1:], random.integers(4, size=n)])
        y, weights = (
            random.normal(0, 2, n).round(digits),
            random.integers(1, 2 + 2 * is_weighted, n),
        )
        model = gradfit.fit(X, y, quantile=quantile, weights=weights, se=None)
        design, names = np.column_stack([np.ones(n), X]), ["Intercept", *model.result.terms]
        loose = [is_loose(design, y, quantile, one, weights) for one in np.eye(4)]
        assert model.result.fits[0].is_unique == (not any(loose))
        note = "".join(notes_of(model, "not unique"))
        assert [repr(name) in note for name in names] == loose
        outcomes.append(any(loose))
    assert 5 < sum(outcomes) < len(outcomes) - 5


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize(("levels", "size"), [(1, 4), (3, 11), (3, 7001), (20, 301), (300, 9)])
def test_medians_of_levels_are_unique_unless_two_middle_values_differ(levels, size, digits):
    codes = np.repeat(np.arange(levels), size + size % 2 - 1)
    y = np.random.default_rng(size).poisson(4, len(codes)) + np.sin(np.arange(len(codes))) * digits
    dummies = sparse.eye_array(levels + 1, format="csr")[np.append(codes, [levels] * 4)][:, 1:]
    X = dummies if levels > 100 else dummies.toarray()
    for last, count in ([1.0, 2, 2, 9], 0), ([1.0, 2, 3, 9], 1):
        rows = rows_for(X, np.append(y, last), None, intercept=True)
        (flat,) = solve(rows, Spec.of(quantile=0.5), shortest=False).flat
        assert len(flat) == count


def test_a_basis_of_two_equal_rows_hides_no_optimum():
    table = pd.DataFrame({"g": list("abbcc"), "y": [0.0, 1, 1, -1, 2]})
    assert notes_of(gradfit.fit(table, "y ~ g", quantile=0.5, se=None), "values of 'g[T.c]' have")


@pytest.mark.parametrize("effects", ["unit", "unit + period"])
def test_the_slopes_beside_fixed_effects(effects):
    random, outcomes = np.random.default_rng(1), []
    unit, period = np.divmod(np.arange(48), 4)
    dummies = [np.eye(12)[unit], np.eye(4)[period][:, 1:]][: 1 + ("+" in effects)]
    for quantile, digits, is_binary in product((0.5, 0.25, 0.4), (0, 9), (True, False)):
        x = (unit < 6) * (period > 1) if is_binary else random.normal(size=48)
        y = (x + random.normal(0, 2, 48)).round(digits)
        table = pd.DataFrame({"unit": unit, "period": period, "x": x, "y": y})
        model = gradfit.fit(table, f"y ~ x | {effects}", quantile=quantile, se=None)
        design = np.column_stack([x, *dummies])
        outcomes.append(is_loose(design, y, quantile, np.eye(design.shape[1])[0]))
        assert model.result.fits[0].is_unique == (not outcomes[-1])
    assert 0 < sum(outcomes) < len(outcomes)


@pytest.fixture
def wages():
    """These synthetic wages are top-coded, mostly among graduates."""
    random, n = np.random.default_rng(2), 900
    graduate, age = np.arange(n) % 3 == 0, random.uniform(20, 60, n)
    wage = np.minimum(np.exp(random.normal(6 + graduate, 0.4)), 1234.5)
    return pd.DataFrame({"graduate": graduate, "age": age, "wage": wage, "g": np.arange(n) // 45})


@pytest.mark.parametrize("formula", ["wage ~ graduate", "wage ~ age | graduate"])
def test_a_top_code_that_part_of_the_rows_reach(wages, formula):
    (note,) = notes_of(gradfit.fit(wages, formula, quantile=[0.2, 0.9], se=None), "The target")
    share = (wages.wage == 1234.5).mean()
    assert f"greatest value, 1,234.5, in {share:.0%} of the rows" in note
    assert "at quantile 0.9, for " in note
    assert "33% of the rows" in note or "|" in formula
    assert not notes_of(gradfit.fit(wages, formula, quantile=0.2, se=None), "The target")


@pytest.mark.parametrize("n", [200, 30_000])
def test_a_mass_of_zeros_but_not_one_in_the_middle(n):
    random = np.random.default_rng(3)
    X, y = random.normal(size=(n, 2)), random.exponential(size=n) * (np.arange(n) % 5 > 2)
    (note,) = notes_of(gradfit.fit(X, y, quantile=[0.3, 0.9], se=None), "The target")
    assert "least value, 0, in 60% of the rows" in note
    assert "at quantile 0.3, for 100% of the rows" in note
    y[3] = -1
    assert not notes_of(gradfit.fit(X, y, quantile=0.3, se=None), "The target")


def test_the_notes_are_in_the_json_and_in_a_saved_model(wages, tmp_path, either_reader):
    wages.to_csv(file := tmp_path / "wages.csv", index=False)
    options = ["--quantile", "0.5,0.901", "--json", "--save", str(tmp_path / "model.json")]
    output = CliRunner().invoke(app, ["fit", str(file), "wage ~ graduate", *options]).stdout
    content, loaded = json.loads(output), gradfit.load(tmp_path / "model.json")
    assert [fit["unique"] for fit in content["fits"]] == [False, True]
    assert [fit.is_unique for fit in loaded.result.fits] == [False, True]
    for text in " ".join(content["notes"]), " ".join(str(loaded.summary()).split()):
        assert "not unique at quantile 0.5." in text
        assert "reaches that value at quantile 0.901, for 33%" in text


def test_curves_note_a_top_code_too(wages):
    model = gradfit.fit(wages, "wage ~ s(age) + graduate", quantile=0.9, se=None)
    assert notes_of(model, "greatest value, 1,234.5,")


def test_the_mass_is_that_of_the_training_rows_in_any_storage(wages, tmp_path, either_reader):
    wages.assign(w=wages.g % 4).to_csv(file := tmp_path / "wages.csv", index=False)
    model = gradfit.fit(file, "wage ~ graduate", quantile=0.9, weights="w", where="age < 40")
    used = wages[(wages.g % 4 > 0) & (wages.age < 40)]
    (note,) = notes_of(model, "The target")
    assert f"in {(used.wage == 1234.5).mean():.0%} of the rows" in note
    assert f"for {used.graduate.mean():.0%} of the rows" in note


@pytest.mark.parametrize(("count", "by"), [(99, None), (3, "g")])
def test_many_quantiles_or_groups_get_one_note_of_each_kind(wages, count, by):
    levels = np.arange(1, count + 1) / (count + 1)
    model = gradfit.fit(wages.iloc[1:], "wage ~ graduate", quantile=levels, by=by, se=None)
    summary = " ".join(str(model.summary()).split())
    assert summary.count("not unique") == summary.count("greatest value") == 1

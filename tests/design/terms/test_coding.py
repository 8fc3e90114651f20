import numpy as np
import pandas as pd
import pytest
from formulaic import Formula

from gradfit.design.terms.coding import coded_terms

CATEGORIES = "abcd"
ROWS = pd.DataFrame(
    {name: pd.Categorical(["u", "v"]) for name in CATEGORIES} | {"x": [0.0, 1], "z": [0.0, 1]}
)


@pytest.mark.parametrize("seed", range(60))
def test_the_coding_is_formulaics(seed):
    random, intercept = np.random.default_rng(seed), seed % 2
    sizes = sorted([*random.integers(1, 5, seed % 7), 2 + seed % 3])
    drawn = [random.choice(list(ROWS), size, replace=False).tolist() for size in sizes]
    terms = list({frozenset(term): term for term in drawn}.values())
    formula = Formula(["1"] * intercept + list(map(":".join, terms)), _ordering="none")
    expected = [
        tuple((factor.factor.expr, factor.reduced) for factor in term.factors)
        for entry in formula.get_model_matrix(ROWS).model_spec.structure
        for term in entry.scoped_terms
        if term.factors
    ]
    assert coded_terms(terms, bool(intercept), set(CATEGORIES)) == expected

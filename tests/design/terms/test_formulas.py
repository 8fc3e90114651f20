"""A formula means what it means in R, or is refused."""

import random
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gradfit
from gradfit import DataError, OptionError

TESTS = Path(__file__).parents[2]
FACTORS = [
    *("x", "z", "w", "g", "h") * 2,
    "C(k)",
    "C(g, contr.treatment('b'))",
    "np.exp(w)",
    "I(x * z)",
    "center(z)",
    "scale(w)",
    "poly(x, 2)",
    "bs(w, df=4)",
    "bs(x, df=3, degree=2, include_intercept=True)",
    "cr(z, df=3)",
    "cr(w, df=3, constraints='center')",
]
SHAPES = [
    *("{}", "{}:{}", "{} * {}") * 2,
    "{}:{}:{}",
    "{} / {}",
    "({} + {}) / {}",
    "({} + {}):{}",
    "({} + {} + {})**2",
    "({0} * {1} - {0})",
    "({0} * {1} * {2} - {2}:{0}:{1})",
]


@pytest.fixture(scope="module")
def rows():
    """Synthetic."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(400, 4)), columns=list("yxzw"))
    levels = {"g": list("abc"), "h": list("uv"), "k": [3, 5, 8]}
    return table.assign(**{name: generator.choice(own, 400) for name, own in levels.items()})


def projected(terms, rows, y):
    """The least-squares fitted values on formulaic's matrix."""
    design = formulaic.model_matrix(terms, rows).to_numpy(float)
    return design @ np.linalg.lstsq(design, y, rcond=1e-11)[0]


@pytest.mark.parametrize("seed", range(10))
def test_generated_formulas_give_formulaics_fitted_values(seed, rows):
    choose = random.Random(seed)
    for _ in range(30):
        pieces = [
            choose.choice(SHAPES).format(*list(dict.fromkeys(choose.sample(FACTORS, 8))))
            for _ in range(choose.choice([1, 1, 2]))
        ]
        terms = choose.choice(["{}", "{}", "{} - 1", "0 + {}", "1 + {}"]).format(" + ".join(pieces))
        model = gradfit.fit(rows, f"y ~ {terms}", se=None)
        expected = projected(terms, rows, rows["y"])
        assert_allclose(model.predict(rows), expected, atol=1e-6, err_msg=terms)


@pytest.mark.parametrize("memory", [None, "30kB"])
@pytest.mark.parametrize(
    "terms",
    [
        "cr(z, df=4):h",
        "cr(z, df=4) - 1",
        "cr(z, df=4, constraints='center'):h",
        "cr(z, df=4, constraints='center') - 1",
        "bs(z, df=5, include_intercept=True) + x",
        "C(many) + cr(z, df=3) + cr(x, df=3):h",
    ],
)
def test_a_spline_gives_up_a_column_only_to_what_replaces_it(terms, memory, rows, tmp_path):
    rows = rows.assign(many=rows.index % 130)  # So many levels make the design sparse.
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    gradfit.fit(file, f"y ~ {terms}", memory=memory).save(saved := tmp_path / "model.json")
    model = gradfit.load(saved)
    assert_allclose(model.predict(rows[:9]), projected(terms, rows, rows["y"])[:9])
    assert model.tidy()["estimate"].notna().all()


@pytest.mark.parametrize(
    ("terms", "written_out"),
    [
        ("x %in% g", "x:g"),
        ("g + x %in% (g + h)", "g + x:g:h"),
        ("w * x %in% g", "w + x:g + w:x:g"),
        ("(x - 1) + z", "0 + x + z"),
        ("x + (z + 0)", "0 + x + z"),
        ("x - (z - z + 1)", "0 + x"),
        ("0 + x + 1", "x"),
        ("-1 + x - 0", "x"),
        ("I(x^2 + 1) + I(-z^2)", "I(x**2) + I(z**2)"),
        ("(x + z + w)^2 - w:x", "x * z + z * w"),
        (". - X - k + log(abs(x))", "z + w + g + h + np.log(np.abs(x))"),
        ("I(x > 0) * g", "C(x > 0) * g"),
        ("I((x > 0) & (z > 0))", "I((x > 0) * (z > 0))"),
        ("C(g == ')~.') + {x + z}", "I(x + z)"),
    ],
)
def test_r_notation_is_read_as_r_reads_it(terms, written_out, rows):
    model = gradfit.fit(rows, f"y ~ {terms}")
    assert_allclose(model.predict(rows), projected(written_out, rows, rows["y"]))


@pytest.mark.parametrize(
    "left", ["y - w", "y + w", "y / w", "y * 100", "-y", "y^2", "-y**2", "y - 1", "(y - w) / 2"]
)
def test_the_left_side_is_arithmetic(left, rows):
    rows = rows[list("ywx")]
    y = rows.eval(left.replace("^", "**"))
    expected = projected("x" if "w" in left else "x + w", rows, y)
    for target in f"{left} ~ .", left:
        model = gradfit.fit(rows, target)
        assert_allclose(model.predict(rows), expected)
        assert model.evaluate(rows)["mse"].item() == pytest.approx(((y - expected) ** 2).mean())


def test_a_power_can_be_tested_as_it_was_written(rows):
    model = gradfit.fit(rows, "y ~ x + I(x^2)")
    assert model.wald_test("I(x^2)").p_value == pytest.approx(model.tidy()["p_value"][2])


def test_excess_returns():
    model = gradfit.fit(TESTS / "inputs" / "lhs_minus.csv", "ret - rf ~ mkt")
    assert_allclose(model.tidy()["estimate"], [0.104545, 1.753147], atol=1e-6)


def test_a_keyword_of_python_can_name_a_column(rows):
    model = gradfit.fit(rows.rename(columns={"y": "yield", "x": "class"}), "yield / 2 ~ exp(class)")
    assert_allclose(model.coef_, gradfit.fit(rows, "y ~ exp(x)").coef_ / 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x - z", "- z removes nothing"),
        ("y ~ -z + x + z", "- z removes nothing"),
        ("y ~ x + z + -z", "- z removes nothing"),
        ("y ~ x * g - x:h", "- x:h removes nothing"),
        ("y ~ . - log(x)", "removes nothing"),
        ("y ~ . - typo", "removes nothing"),
        ("y ~ x + Y", "is the target"),
        ("y ~ x * x", r"write I\(x\*\*2\)"),
        ("y ~ (x)^2", r"write I\(x\*\*2\)"),
        ("y ~ (x + z)^0", "whole number from 1"),
        ("y ~ x + 2", "'2' is not a term"),
        ("y ~ 2:x", "'2' is not a term"),
        ("y ~ (1 + x):g", "cannot be multiplied"),
        ("y ~ x + (1 | g)", "inside brackets"),
        ("y ~ x + offset(z)", "Subtract an offset"),
        ("y ~ x # + z", "out of place"),
        ("y # - w ~ x", "comment"),
        ("y:w ~ x", "not an expression"),
        ("y ~ log(.)", "not an expression"),
        ("y ~ I([1, 2])", "uses no column"),
        ("y ~ I(x, scale=2)", "one expression"),
        ("y ~ I(x > 0 & z > 0)", "each in brackets"),
        ("y ~ I(x > 0):z", "could be two levels"),
        ("y ~ 0 + I(x > 0)", "could be two levels"),
        ("y ~ C(g, 'a', base='b')", "at most one base"),
        ("y ~ C(g, Treatment('a', 'b'))", "only a base level"),
        ("y ~ C(g, Treatment(drop='b'))", "only a base level"),
        ("y ~ Treatment(x)", "only a base level"),
        ("y ~ poly(x, 2, raw='FALSE')", "only numbers, True and False"),
        ("y ~ poly(x, 2, raw=z)", "only numbers, True and False"),
        ("y ~ bs(x, df=6, knots=[0])", "df and knots disagree"),
        ("y ~ scale(x, center=False)", "center"),
        ("y ~ cr(x, df=4, knots=[0])", "knots"),
    ],
)
def test_a_part_that_would_be_ignored_or_misread_is_refused(formula, message, rows):
    with pytest.raises(OptionError, match=message):
        gradfit.fit(rows, formula)


def test_a_name_that_is_also_a_formula_needs_its_backticks(rows):
    rows = rows.assign(**{"x*z": rows["w"]})
    with pytest.raises(OptionError, match=r"Write `x\*z` for the column"):
        gradfit.fit(rows, "y ~ x*z")
    assert [len(gradfit.fit(rows, own).terms) for own in ("y ~ `x*z`", "y ~ x * z")] == [1, 3]


def test_options_beside_a_formula_are_not_ignored(rows):
    for features in ["x"], ["x", "z", "w"]:
        with pytest.raises(OptionError, match="names its own columns"):
            gradfit.fit(rows, "y ~ x + z", features=features)
    with pytest.raises(OptionError, match="asks for an intercept"):
        gradfit.fit(rows, "y ~ 1 + x", fit_intercept=False)
    with pytest.raises(DataError, match="no column 'typo'"):
        gradfit.fit(rows, "y - typo")
    assert (
        "Left out k: categorical names it" in gradfit.fit(rows, "y ~ x", categorical="k").summary()
    )
    assert "Left out h: its only level" in gradfit.fit(rows, "y ~ h", where="h == 'u'").summary()


def test_a_saved_formula_keeps_the_meaning_that_it_was_fitted_with():
    """The fixture was written by version 0.4.0. Never regenerate it."""
    rows = pd.read_csv(TESTS / "fixtures" / "format-2-splines.csv")
    model = gradfit.load(TESTS / "fixtures" / "format-2-splines.json")
    assert_allclose(model.predict(rows), rows["predicted"], rtol=1e-12)

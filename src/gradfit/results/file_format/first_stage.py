"""A first stage as a model file holds it: the conversion both ways, and the checks on reading."""

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.inference.first_stage import Equation, FirstStage, Statistic
from gradfit.results.file_format import schema
from gradfit.results.file_format.nulls import with_nulls

_AT = "at `$.inference.first_stage`"


def encode_first_stage(stage: FirstStage | None) -> schema.FirstStage | None:
    if stage is None:
        return None
    equations = [
        schema.Equation(
            with_nulls(one.estimates),
            with_nulls(one.std_errors),
            one.partial_r2,
            *map(_encode_statistic, (one.f, one.robust_f, one.conditional_f)),
        )
        for one in stage.equations
    ]
    return schema.FirstStage(stage.df, equations, _encode_statistic(stage.overidentification))


def decode_first_stage(saved: schema.FirstStage | None, recipe: Recipe) -> FirstStage | None:
    """The recipe has the names. Raise `ValueError` unless the numbers suit it."""
    if (saved is None) != (recipe.instruments is None):
        raise ValueError(f"not both instruments and their first stage - {_AT}")
    if saved is None:
        return None
    terms = ["Intercept"] * recipe.intercept + recipe.fitted_names[: -len(recipe.endogenous)]
    sizes = {len(values) for one in saved.equations for values in (one.coef, one.std_error)}
    if saved.df < 1 or len(saved.equations) != len(recipe.endogenous) or sizes != {len(terms)}:
        raise ValueError(f"equations that do not suit the terms - {_AT}")
    equations = [
        Equation(
            name,
            np.array(one.coef, np.float64),
            np.array(one.std_error, np.float64),
            one.partial_r2,
            *(_decode_statistic(test, 2) for test in (one.f, one.robust_f, one.conditional_f)),
        )
        for name, one in zip(recipe.endogenous, saved.equations, strict=True)
    ]
    return FirstStage(terms, saved.df, equations, _decode_statistic(saved.overidentification, 1))


def _encode_statistic(test: Statistic | None) -> schema.Statistic | None:
    return schema.Statistic(test.name, test.value, test.df) if test else None


def _decode_statistic(saved: schema.Statistic | None, degrees: int) -> Statistic | None:
    if saved and (len(saved.df) != degrees or min(saved.df) < 1 or saved.value < 0):
        raise ValueError(f"a test with a wrong value, or wrong degrees of freedom - {_AT}")
    return Statistic(saved.name, saved.value, saved.df) if saved else None

"""The first stage of a model with instruments, and the tests of those instruments, as frames."""

import numpy as np
lazy import pandas as pd

from gradfit.errors import GradfitError
from gradfit.inference.coefficients import COLUMNS, Coefficients
from gradfit.inference.first_stage import FirstStage
from gradfit.inference.records import FitErrors, Inference
from gradfit.results.grouped_result import AnyResult
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats


def first_stage_table(stage: FirstStage, level: float) -> Floats:
    """Return the regression table, as endogenous columns × terms × `COLUMNS`."""
    errors = [FitErrors(one.std_errors, None, None, []) for one in stage.equations]
    estimates = np.array([one.estimates for one in stage.equations])
    inference = Inference("", "", stage.df, errors, ())
    return Coefficients(stage.terms, [None] * len(errors), estimates, inference).table(level)


def first_stage_frame(result: AnyResult, level: float) -> tuple[pd.DataFrame, list[int]]:
    """Return the frame, and the group of each of its rows."""
    rows, groups = [], []
    for k, fitted in result.results.items():
        stage = _first_stage_in(fitted)
        for equation, table in zip(stage.equations, first_stage_table(stage, level), strict=True):
            for term, numbers in zip(stage.terms, table.tolist(), strict=True):
                rows.append([equation.endogenous, term, *numbers])
                groups.append(k)
    return pd.DataFrame(rows, columns=["endogenous", "term", *COLUMNS]), groups


def instrument_tests_frame(result: AnyResult) -> tuple[pd.DataFrame, list[int]]:
    """Return the frame, and the group of each of its rows."""
    rows, groups = [], []
    for k, fitted in result.results.items():
        stage = _first_stage_in(fitted)
        tests = [(one.endogenous, test) for one in stage.equations for test in one.tests]
        for name, test in [*tests, (None, stage.overidentification)]:
            if test:
                rows.append([test.name, name, test.value, *(*test.df, np.nan)[:2], test.p_value])
                groups.append(k)
    columns = ["test", "endogenous", "statistic", "df", "df_residual", "p_value"]
    return pd.DataFrame(rows, columns=columns), groups


def _first_stage_in(result: Result) -> FirstStage:
    if not result.recipe.instruments:
        raise GradfitError("This model has no instruments. Write them as in 'y ~ x | d ~ z'.")
    stage = result.coefficients.known.first_stage
    assert stage is not None
    return stage

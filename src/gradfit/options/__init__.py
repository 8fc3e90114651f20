"""The options. Each has its default, its check and its help in its section, and nowhere else.

The command line, the docstrings and `docs/options.md` are written from those declarations. Nothing
here imports NumPy until a value is checked, so that the command line's help is instant.
"""

from gradfit.options.declaration import Option, Section
from gradfit.options.sections import (
    ErrorOptions,
    ModelOptions,
    PenaltyOptions,
    PredictionOptions,
    QueryOptions,
    ReadingOptions,
    RunOptions,
    SolverOptions,
    TableOptions,
)
from gradfit.options.spec import Method, Spec
from gradfit.options.summaries import SummaryOptions
from gradfit.options.values import checked_level, checked_quantiles

__all__ = [
    "ErrorOptions",
    "Method",
    "ModelOptions",
    "Option",
    "PenaltyOptions",
    "PredictionOptions",
    "QueryOptions",
    "ReadingOptions",
    "RunOptions",
    "Section",
    "SolverOptions",
    "Spec",
    "SummaryOptions",
    "TableOptions",
    "checked_level",
    "checked_quantiles",
]

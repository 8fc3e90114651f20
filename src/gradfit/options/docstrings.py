"""Write the options' help into the docstrings of the functions and classes that take them."""

import textwrap
from collections.abc import Callable
from dataclasses import fields
from typing import Any, cast

from gradfit.options.declaration import Option
from gradfit.options.sections import PredictionOptions, QueryOptions
from gradfit.options.spec import OPTIONS
from gradfit.options.summaries import SummaryOptions

# The help of every command and function that reads a file lists these.
FILE_FORMATS = (
    "CSV, TSV, JSON records or lines, a workbook (xlsx, xls, ods), Parquet, Arrow or Feather, "
    "Stata (dta), SPSS (sav, zsav, por) or SAS (sas7bdat, xpt), gzipped or zipped or not"
)
# An option that is both a fit's and a prediction's has its own help as each.
_OF_A_MODEL = SummaryOptions.options() | QueryOptions.options() | PredictionOptions.options()


def documented[T: Callable[..., object]](target: T) -> T:
    """Replace `{options}` with a numpydoc entry for each option of a function or a dataclass.

    `{formats}` becomes the list of the kinds of file that are read.
    """
    # `inspect.signature` would evaluate the annotations, and so load what is imported lazily.
    defaults = getattr(target, "__kwdefaults__", None) or {
        entry.name: entry.default for entry in fields(cast(Any, target))
    }
    options = _OF_A_MODEL if defaults.keys() <= _OF_A_MODEL.keys() else OPTIONS
    entries = [_entry(one, defaults[name]) for name, one in options.items() if name in defaults]
    formats = "\n    ".join(textwrap.wrap(FILE_FORMATS, 78))
    text = (target.__doc__ or "").replace("{formats}", formats)
    target.__doc__ = text.replace("{options}", "\n".join(entries))
    return target


def _entry(option: Option, default: object) -> str:
    usual = "optional" if default is None else f"default {default!r}"
    lines = textwrap.wrap(option.python_help, 92, break_on_hyphens=False)
    heading = f"{option.name} : {option.values.description}, {usual}"
    return "\n    ".join([heading, *lines])

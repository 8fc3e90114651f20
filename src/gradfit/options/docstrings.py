"""Write the options' help into the docstrings of the functions and classes that take them."""

import inspect
import textwrap
from collections.abc import Callable

from gradfit.options.declaration import Option
from gradfit.options.sections import PredictionOptions, SummaryOptions
from gradfit.options.spec import OPTIONS

_ALL = OPTIONS | SummaryOptions.options() | PredictionOptions.options()


def documented[T: Callable[..., object]](target: T) -> T:
    """Replace `{options}` with a numpydoc entry for each parameter that is a declared option."""
    parameters = inspect.signature(target).parameters.values()
    entries = [_entry(_ALL[p.name], p.default) for p in parameters if p.name in _ALL]
    target.__doc__ = (target.__doc__ or "").replace("{options}", "\n".join(entries))
    return target


def _entry(option: Option, default: object) -> str:
    usual = "optional" if default is None else f"default {default!r}"
    lines = textwrap.wrap(option.python_help, 92, break_on_hyphens=False)
    heading = f"{option.name} : {option.values.description}, {usual}"
    return "\n    ".join([heading, *lines])

"""Spell options as flags. Messages and notes are written with Python's spelling."""

import re
from functools import cache

from gradfit.errors import GradfitError, OptionError
from gradfit.options import Option, PredictionOptions, QueryOptions, SummaryOptions
from gradfit.options.spec import OPTIONS

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_VALUE = rf"{_QUOTED}|True|False|None|\.\.\.|-?\d+(?:\.\d+)?(?:e-?\d+)?"
# Quoted text is the user's, and is matched only so that nothing within it is changed.
_USERS = rf"(?<!\w){_QUOTED}(?!\w)"
_MENTION = rf"{_USERS}|(?<![^ (])(\w+)=({_VALUE})(?!\w)(?=( [A-Z]|$)?)"
# A name with no value is told from a plain word by its underscore, or as the message's subject.
_BARE = rf"{_USERS}|(?<![^ ])(\w+_\w+(?=[,.]?(?: |$))|^\w+(?=,| must| takes| needs| applies))"


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """Respell each option that a message gives a value.

    >>> with_flags("Use date_order='dmy' or keep_totals=True for 'alpha=1'.")
    "Use --date-order dmy or --keep-totals for 'alpha=1'."
    """
    return re.sub(_MENTION, _respelt, message) if "=" in message else message


def error_with_flags(error: GradfitError) -> str:
    """An error about options may also name them with no value."""

    def respelt(mention: re.Match[str]) -> str:
        return flag_of(mention[1]) if mention[1] in _typeable() else mention[0]

    message = with_flags(str(error))
    return re.sub(_BARE, respelt, message) if isinstance(error, OptionError) else message


@cache
def _typeable() -> dict[str, Option]:
    others = (PredictionOptions, QueryOptions, SummaryOptions)
    options = {name: one for section in others for name, one in section.options().items()}
    return {name: one for name, one in (options | OPTIONS).items() if one.values.parse}


def _respelt(mention: re.Match[str]) -> str:
    name, value, next_sentence = mention.groups()
    if name not in _typeable():
        return mention[0]
    if value in ("True", "False", "..."):
        stop = "." * (value == "..." and next_sentence is not None)
        return flag_of("no_" * (value == "False") + name) + stop
    is_one_word = re.fullmatch(r"'[\w.,:-]+'", value)
    return f"{flag_of(name)} {value[1:-1] if is_one_word else value}"

"""How an option is declared: as a field of a section, with its default, its values and its help."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from gradfit.errors import OptionError


@dataclass(frozen=True)
class Values:
    """What an option may be in Python, and how that is typed on the command line."""

    description: str  # It completes the sentence "The option must be ...".
    accepts: Callable[[Any], object] | None = None  # None where only the data can tell.
    metavar: str | None = None  # A flag has none.
    parse: Callable[[Any], object] | None = str  # None keeps the option off the command line.
    repeats: bool = False  # Whether it may be typed many times. Then `parse` gets them all.


@dataclass(frozen=True)
class Option:
    name: str
    default: object
    values: Values
    help: str
    python: str  # More help, about what only Python can pass.
    short_flag: str | None

    @property
    def python_help(self) -> str:
        return f"{self.help} {self.python}".strip()


def option[T](
    default: T, values: Values, help: str, *, python: str = "", short_flag: str | None = None
) -> T:
    """Declare a field of a `Section`."""
    return field(default=default, metadata={"declared": (values, help, python, short_flag)})


@dataclass(frozen=True, eq=False)
class Section:
    """Options that belong together. Making a section checks them."""

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        return {
            entry.name: Option(entry.name, entry.default, *entry.metadata["declared"])
            for entry in fields(cls)
        }

    def __post_init__(self) -> None:
        given = vars(self)
        for name, declared in self.options().items():
            if (value := given[name]) is not declared.default:
                values = declared.values
                if values.accepts and not values.accepts(value):
                    raise OptionError(f"{name} must be {values.description}, not {value!r}.")

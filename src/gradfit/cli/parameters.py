"""Turn the declared options into the parameters of a command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from gradfit.cli.flags import flag_of
from gradfit.errors import OptionError
from gradfit.options import Option, Section
from gradfit.options.sections import COMPARED
from gradfit.options.spec import OPTIONS

type Decorator = Callable[[Any], Any]


def declared(section: type[Section], only: str = "", without: str = "") -> Decorator:
    """Add a section's options to a command. `only` and `without` list names between spaces."""
    options = section.options()
    names = [name for name in only.split() or options if name not in without.split()]

    def add_all(command: Any) -> Any:
        for name in reversed(names):  # Click lists the last decorator's option first.
            if options[name].values.parse:
                command = _parameter(options[name])(command)
        return command

    return add_all


def flag(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


def output(*names: str, help: str) -> Decorator:
    return click.option(*names, type=Path, metavar="PATH", help=help)


def compared(name: str, help: str) -> Decorator:
    """Add an option of `compare`, which takes a list of its usual values, separated by commas."""
    parse: Any = OPTIONS[name].values.parse
    help += f" Default: {','.join(map(str, COMPARED[name]))}."
    each = partial(_parsed, lambda text: [parse(part.strip()) for part in text.split(",")], parse)
    return click.option(flag_of(name), metavar="LIST", help=help, callback=each)


def _parameter(option: Option) -> Decorator:
    values, name, help = option.values, flag_of(option.name), option.help
    for other in help.split("`")[1::2]:
        help = help.replace(f"`{other}`", flag_of(other))
    if values.metavar is None:
        both = f"{name}/--no-{name[2:]}" if option.default else name
        return click.option(both, is_flag=True, default=option.default, help=help)
    if values.repeats:
        help += " It may be repeated."
    if option.default is not None and option.default is not False:
        help += f" Default: {option.default}."
    names = [option.short_flag, name] if option.short_flag else [name]
    common: dict[str, Any] = {"metavar": values.metavar, "help": help, "multiple": values.repeats}
    if values.parse in (int, float):
        return click.option(*names, type=values.parse, **common)
    return click.option(*names, callback=partial(_parsed, values.parse, None), **common)


def _parsed(parse: Any, each: Any, _: click.Context, parameter: click.Parameter, text: Any) -> Any:
    try:
        return None if text in (None, ()) else parse(text)
    except OptionError:
        raise
    except ValueError:
        wanted = "whole numbers" if each is int else "numbers"
        typed = ", ".join(text) if parameter.multiple else text
        raise OptionError(f"{parameter.opts[-1]} takes {wanted}, not {typed!r}.") from None

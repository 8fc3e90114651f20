"""Help that lists a command's options under headings, and the nearest option to a wrong one."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import click

from gradfit.cli.flags import flag_of
from gradfit.options.docstrings import FILE_FORMATS
from gradfit.options.nearest import nearest_option

_FILE = f"FILE is {FILE_FORMATS}. It may also be a quoted glob, or - for standard input."
_HEADINGS: WeakKeyDictionary[click.Parameter, str] = WeakKeyDictionary()


def heading(title: str) -> Callable[[Any], Any]:
    """List the options below this decorator under a title, as far as the next heading."""

    def mark(command: Any) -> Any:
        for parameter in command.__click_params__:
            _HEADINGS.setdefault(parameter, title)
        return command

    return mark


class Command(click.Command):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.help = self.help and self.help.replace("{file}", _FILE)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [one for one in self.get_params(ctx) if isinstance(one, click.Option)]
        first = _HEADINGS.get(options[0], "Options")
        groups: dict[str, list[click.Option]] = {}
        for one in options:
            groups.setdefault(_HEADINGS.get(one, first), []).append(one)
        for title, group in groups.items():
            with formatter.section(title):
                records = (one.get_help_record(ctx) for one in group)
                formatter.write_dl([record for record in records if record], col_max=26)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            names = (str(one.name) for one in self.params if isinstance(one, click.Option))
            nearest = nearest_option(error.option_name.lstrip("-").replace("-", "_"), names)
            message = f"No such option {error.option_name!r}."
            advice = f" Did you mean {flag_of(nearest)!r}?" if nearest else ""
            raise click.UsageError(message + advice, ctx) from None

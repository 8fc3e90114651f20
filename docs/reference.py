"""Print the reference page, from the public names' signatures and docstrings."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import gradfit


def _signature(value: Any) -> str:
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return ""
    parameters = inspect.signature(value).parameters.values()
    plain = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return str(inspect.Signature(plain))


def _entry(level: int, name: str, value: Any, called: bool = True) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if signature := _signature(value) if called else "":
        yield f"`{name.rpartition('.')[2]}{signature}`"
    prose, *sections = re.split(r"\n\n(?=\w+\n-+\n)", inspect.getdoc(value) or "", maxsplit=1)
    yield prose
    yield from (f"```text\n{section}\n```" for section in sections)


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    for name, member in inspect.getmembers(value):
        function = getattr(member, "fget", member)
        is_own = inspect.isfunction(function) and function.__module__.startswith("gradfit")
        if is_own and not name.startswith("_") and function.__doc__:
            yield name, member


def _page() -> Iterator[str]:
    yield "# Reference"
    yield "`make reference` writes this page from the docstrings."
    made_by_users = gradfit.LinearRegression, gradfit.QuantileRegression, gradfit.Loss
    for name in sorted(gradfit.__all__, key=lambda name: (name[0].isupper(), name)):
        value = getattr(gradfit, name)
        yield from _entry(
            2, f"gradfit.{name}", value, inspect.isfunction(value) or value in made_by_users
        )
        for own, member in () if inspect.isfunction(value) else _members(value):
            if not inspect.ismodule(value) or member.__module__.startswith(value.__name__):
                yield from _entry(3, f"{name}.{own}", member)


print("\n\n".join(filter(None, _page())))

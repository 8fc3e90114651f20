"""The kernels that fits call, each with the types of its arguments, so that they can be compiled
before they are needed.

`make kernels` writes the list, by watching a fit of each kind. A line is JSON: whether a plain
quantile fit calls the kernel, its name, and its arguments.
"""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from numba import types

from gradfit.runtime.compiled.jit import Kernel

FILE = Path(__file__).with_suffix(".jsonl")

type Description = str | list[Description] | dict[str, list[Description]]


class Entry(NamedTuple):
    is_usual: bool
    name: str
    arguments: list[Description]

    @property
    def kernel(self) -> Kernel:
        return resolve_name(self.name)

    @property
    def signature(self) -> tuple[types.Type, ...]:
        return tuple(map(_type_of, self.arguments))


def read() -> list[Entry]:
    return [Entry(*json.loads(line)) for line in FILE.read_text("utf-8").splitlines()]


def name_of(named: type | Kernel) -> str:
    return f"{named.__module__}:{named.__name__}"


def describe(kind: types.Type) -> Description:
    if isinstance(kind, types.Array):
        return f"{kind.dtype} {kind.ndim} {kind.layout} {'rw' if kind.mutable else 'ro'}"
    if isinstance(kind, types.BaseNamedTuple):
        return {name_of(kind.instance_class): list(map(describe, kind))}
    if isinstance(kind, types.BaseTuple):
        return list(map(describe, kind))
    return str(kind)


def _type_of(description: Description) -> types.Type:
    if isinstance(description, dict):
        [(name, fields)] = description.items()
        return types.BaseTuple.from_types(list(map(_type_of, fields)), resolve_name(name))
    if isinstance(description, list):
        return types.BaseTuple.from_types(list(map(_type_of, description)))
    if " " in description:
        element, ndim, layout, access = description.split()
        return types.Array(_type_of(element), int(ndim), layout, readonly=access == "ro")
    return getattr(types, description)

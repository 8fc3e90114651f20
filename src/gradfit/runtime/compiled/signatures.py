"""Describe the types of a kernel's arguments as JSON, which takes no Numba.

A number or None is its type's name. An array is its element, dimensions, layout and access, such as
"float64 2 C rw". A tuple is a list, and a named tuple maps the name of its class to that list.
"""

import numpy as np

type Description = str | list[Description] | dict[str, list[Description]]

_BUILT_IN = {type(None): "none", bool: "bool", int: "int64", float: "float64"}
_NUMBERS = {np.dtype(code).type: np.dtype(code).name for code in "?bBhHiIlLqQfd"}
# This gives the description of each class of single values, and so of its subclasses.
SCALARS: dict[type, str] = {**_BUILT_IN, **_NUMBERS}


def name_of(named: object) -> str:
    """Return the name by which `pkgutil.resolve_name` finds a class or a function."""
    return f"{named.__module__}:{named.__name__}"  # type: ignore[attr-defined]


def describe(value: object) -> Description:
    if isinstance(value, np.ndarray) and value.dtype.isnative and value.dtype.type in _NUMBERS:
        flags = value.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return f"{value.dtype.name} {value.ndim} {layout} {'rw' if flags.writeable else 'ro'}"
    if isinstance(value, tuple):
        fields = list(map(describe, value))
        return fields if type(value) is tuple else {name_of(type(value)): fields}
    for kind, name in SCALARS.items():
        if isinstance(value, kind):
            return name
    raise TypeError(f"A kernel takes numbers, None, arrays and tuples of these, and not {value!r}.")

"""The ways of clustering that the `cluster` option asks for, by columns' names or as arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gradfit.errors import OptionError
from gradfit.tables.block import Block
from gradfit.text import shown

# Each further way doubles the sums that the errors need.
MAX_WAYS = 8
# A summary has this in place of a name, for labels that came with none.
UNNAMED_ARRAY = "an array"


class Clustering(NamedTuple):
    """Rows are in one cluster if they agree in all these columns."""

    name: str
    columns: tuple[str, ...]  # Labels that were given as an array have their key in brackets.
    is_array: bool = False


type Ways = dict[str, Any]


def ways_in(given: Any) -> Ways:
    """Split the option into texts and arrays, each under a key such as "cluster 2"."""
    ways = _split(given)
    return {f"cluster {k}" if len(ways) > 1 else "cluster": way for k, way in enumerate(ways, 1)}


def _split(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, list | tuple):
        are_ways = len(given) <= MAX_WAYS and all(hasattr(way, "__len__") for way in given)
        return list(given) if are_ways else [given]
    if isinstance(given, Mapping):
        return list(given.values())
    names = getattr(given, "column_names", getattr(given, "columns", None))
    if names is not None and getattr(given, "ndim", 2) == 2:  # A Dask series has columns too.
        return [given[name] for name in names]
    if getattr(given, "ndim", 1) == 2 and given.shape[1] <= MAX_WAYS:
        return [given[:, j] for j in range(given.shape[1])]
    return [str(given) if isinstance(given, int) else given]


def are_labels(given: Any, header: Block) -> bool:
    """A short list of text may have a label for each row of a tiny table, in place of names."""
    is_text = isinstance(given, list | tuple) and all(isinstance(way, str) for way in given)
    return is_text and len(given) == header.n > 0 and not all(map(header.find, given))


def clusterings_of(given: Any, ways: Ways, header: Block) -> tuple[Clustering, ...]:
    """A text may name several ways with commas between, and `a^b` is the pairs of two columns."""
    found: dict[frozenset[str], Clustering] = {}
    for key, way in ways.items():
        if isinstance(way, str):
            for text in _pieces(way, ",", header):
                names = tuple(dict.fromkeys(map(header.resolve, _pieces(text, "^", header))))
                found.setdefault(frozenset(names), Clustering("^".join(names), names))
        else:
            name = getattr(way, "name", None) if not hasattr(way, "numblocks") else None
            name = name if name and isinstance(name, str) else UNNAMED_ARRAY
            found[frozenset([f"({key})"])] = Clustering(name, (f"({key})",), True)
    if given is not None and not 0 < len(found) <= MAX_WAYS:
        raise OptionError(f"cluster takes from 1 to {MAX_WAYS} columns, and has {len(found)}.")
    return tuple(found.values())


def _pieces(text: str, sign: str, header: Block) -> list[str]:
    pieces = [text] if header.find(text) else text.split(sign)
    if len(pieces) > 1 and not all(map(str.strip, pieces)):
        raise OptionError(f"In cluster, {shown(text)} lacks a column's name beside {sign!r}.")
    return pieces

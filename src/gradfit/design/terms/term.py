"""What every term of a model provides: its names, and its columns of the design.

A term is one factor or an interaction of several. `factors.py` has the kinds of factor.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from gradfit.design.terms.expressions import Value
from gradfit.design.terms.sources import Columns, Source
from gradfit.runtime.arrays import Flags, Floats, Indices

# A function that says where a row is, such as "on line 7 of homes.csv".
type Place = Callable[[int], str]
type Vector = Floats | Indices | Flags
# The result of `Factor.evaluate` for each source, which all the terms that use it share.
type Evaluated = Mapping[Source, Sequence[Vector]]


class Batch(NamedTuple):
    """Some complete rows, for which the terms are to give their columns."""

    columns: Columns
    place: Place
    is_exact: bool  # This is `Conventions.is_exact` of the model.
    refuses_unseen: bool  # If this is true, a level that the model does not know is an error.
    unseen: Flags  # Otherwise each category marks here the rows that have such a level.


class Entry(NamedTuple):
    """One value in each row of a sparse design, and which of the term's columns holds it."""

    column: int | Indices
    value: Vector


class Term(ABC):
    @property
    @abstractmethod
    def factors(self) -> tuple[Factor, ...]: ...

    @property
    def text(self) -> str:
        return ":".join(factor.source.text for factor in self.factors)

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The name of each of the term's columns."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of the term's columns."""

    @property
    def row_entries(self) -> int:
        """The most columns of the term that can be other than zero in one row."""
        return self.width

    @abstractmethod
    def columns(self, evaluated: Evaluated) -> Sequence[Vector]:
        """Return the term's columns of a dense design."""

    def entries(self, evaluated: Evaluated) -> list[Entry]:
        """Return the term's `row_entries` entries of a sparse design."""
        return [Entry(k, column) for k, column in enumerate(self.columns(evaluated))]


@dataclass(frozen=True)
class Factor(Term):
    """A column or an expression, with all that was learnt of it from the training rows."""

    source: Source
    # A reduced factor leaves out its first column, since another term takes the place of that.
    reduced: bool = field(default=False, kw_only=True)

    @classmethod
    @abstractmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        """Return the factor that has this training value, or None if it is of another kind."""

    @classmethod
    def example_rows(cls, value: Value) -> Indices | None:
        """Return any rows without which this kind of factor would learn something else."""
        return None

    @abstractmethod
    def evaluate(self, batch: Batch) -> Sequence[Vector]:
        """Return the vectors from which `columns` and `entries` are made."""

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (self,)

    @property
    def levels(self) -> tuple[str, ...]:
        return ()

    @property
    def has_chosen_base(self) -> bool:
        return bool(self.levels) and self.source.names_a_base

    def columns(self, evaluated: Evaluated) -> Sequence[Vector]:
        return evaluated[self.source][self.reduced :]


@dataclass(frozen=True)
class Interaction(Term):
    """Every product of one column from each factor. The last factor's column changes fastest."""

    crossed: tuple[Factor, ...]

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.crossed

    @property
    def names(self) -> list[str]:
        return list(map(":".join, product(*(factor.names for factor in self.crossed))))

    @property
    def width(self) -> int:
        return math.prod(factor.width for factor in self.crossed)

    @property
    def row_entries(self) -> int:
        return math.prod(factor.row_entries for factor in self.crossed)

    def columns(self, evaluated: Evaluated) -> list[Vector]:
        choices = product(*(factor.columns(evaluated) for factor in self.crossed))
        return [reduce(np.multiply, chosen) for chosen in choices]

    def entries(self, evaluated: Evaluated) -> list[Entry]:
        entries = self.crossed[0].entries(evaluated)
        for factor in self.crossed[1:]:
            entries = [
                Entry(left.column * factor.width + right.column, left.value * right.value)
                for left, right in product(entries, factor.entries(evaluated))
            ]
        return entries


def term_of(factors: Sequence[Factor]) -> Term:
    return factors[0] if len(factors) == 1 else Interaction(tuple(factors))

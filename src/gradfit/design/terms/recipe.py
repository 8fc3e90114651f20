"""How columns become a design: learnt from the training rows, and repeated on any others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import accumulate

import numpy as np

from gradfit.design.terms import layout
from gradfit.design.terms.averaging import AveragedMatrix, Averaging, Shares, may_be_unseen
from gradfit.design.terms.effect import Effect
from gradfit.design.terms.scales import Scale
from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.sources import Columns, ColumnSource, Source
from gradfit.design.terms.term import (
    Batch,
    Category,
    Date,
    Factor,
    Number,
    Place,
    Term,
)
from gradfit.design.terms.times import Clock
from gradfit.design.terms.unseen import Policy, Unseen
from gradfit.errors import OptionError
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Flags, Floats
from gradfit.smooths import Smooth
from gradfit.tables.cells.text import all_keys
from gradfit.tables.column import NumberLevels, Variable
from gradfit.tables.reading import Conventions

NO_SHARES = (
    "unseen='average' needs each level's share of the training rows, which a model file before "
    "format 5 does not keep. Fit the model again."
)


@dataclass(frozen=True)
class Recipe:
    variables: dict[str, Variable]  # This has each column that is used, the target's included.
    target: Number | None
    factors: list[Factor]  # This has each factor of the terms once, with all its columns.
    terms: list[Term]
    intercept: bool
    na: list[str]
    conventions: Conventions
    effects: tuple[Effect, ...] = ()
    # The coefficients are on this scale of the target, and predictions are not.
    scale: Scale | None = None
    # This has the zone of each column whose own clock is read, if its training rows had just one.
    clocks: Mapping[str, Clock] = frozendict()
    # This has the value that fills each input but text. Without it, incomplete rows are dropped.
    fills: Mapping[str, float] | None = None
    unseen: Policy = "error"  # This holds for new rows, unless the user says otherwise.
    # A model file before format 5 has none, and nor has a recipe that is still to be fitted.
    shares: Shares | None = field(default=None, compare=False)
    endogenous_terms: int = 0  # So many of the last terms are endogenous.
    # This has the instruments' own columns and terms, which only the fit itself reads.
    instruments: Recipe | None = None

    @classmethod
    def for_reading(
        cls, recipes: Sequence[Recipe], by: Mapping[str, Iterable[str]], conventions: Conventions
    ) -> Recipe:
        """Return a recipe with no terms, which knows the columns and the levels of all the groups.

        `by` has the levels of each column that marks the groups.
        """
        variables = {name: read for recipe in recipes for name, read in recipe.variables.items()}
        factors: dict[tuple[str, bool], Factor] = {}
        levels: dict[tuple[str, bool], dict[str, None]] = {}
        for factor in (factor for recipe in recipes for factor in recipe.parts):
            # The groups' transforms have different states, so their sources are not equal.
            factors.setdefault(written := (factor.source.text, factor.source.is_column), factor)
            levels.setdefault(written, {}).update(dict.fromkeys(factor.levels))
        for written, known in levels.items():
            if known:
                factors[written] = Category(factors[written].source, tuple(known))
        for name, labels in by.items():
            variables.setdefault(name, Variable("text", "", None))
            factors[name, True] = Category(ColumnSource(name), tuple(labels))
        first = recipes[0]
        effects = tuple(effect for recipe in recipes for effect in recipe.effects)
        return cls(
            variables,
            first.target,
            [*factors.values()],
            [],
            False,
            first.na,
            conventions,
            effects,
            unseen=first.unseen,
        )

    @cached_property
    def width(self) -> int:
        return sum([term.width for term in self.terms])

    @property
    def names(self) -> list[str]:
        """The names of the design's columns."""
        return [name for term in self.terms for name in term.names]

    @property
    def controls(self) -> list[Term]:
        """The terms that are not endogenous."""
        return self.terms[: len(self.terms) - self.endogenous_terms]

    @property
    def endogenous(self) -> list[str]:
        """The names of the endogenous columns."""
        return [name for term in self.terms[len(self.controls) :] for name in term.names]

    @property
    def fitted_terms(self) -> list[Term]:
        """The terms whose columns a solver gets. Any instruments follow the controls."""
        if not self.instruments:
            return self.terms
        return [*self.controls, *self.instruments.terms, *self.terms[len(self.controls) :]]

    @property
    def fitted_names(self) -> list[str]:
        return [name for term in self.fitted_terms for name in term.names]

    @property
    def fitted_width(self) -> int:
        return self.width + (self.instruments.width if self.instruments else 0)

    @cached_property
    def parts(self) -> list[Factor]:
        """The factors, with the margins of each smooth term in its place."""
        return [part for factor in self.factors for part in factor.parts]

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        """The smooth terms that have columns, as a solver sees them."""
        if SmoothTerm not in map(type, self.terms):
            return ()
        firsts = accumulate((term.width for term in self.terms), initial=0)
        return tuple(
            Smooth(term.text, first, term.axes, term.shape)
            for term, first in zip(self.terms, firsts, strict=False)
            if isinstance(term, SmoothTerm) and term.margins
        )

    @property
    def notes(self) -> list[str]:
        """What the training rows could not support."""
        smooths = (factor for factor in self.factors if isinstance(factor, SmoothTerm))
        return [note for smooth in smooths for note in smooth.notes]

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction needs."""
        sources = [factor.source for factor in self.factors]
        sources += [source for effect in self.effects for source in effect.sources]
        return list(dict.fromkeys(name for source in sources for name in source.columns))

    @cached_property
    def bases(self) -> dict[str, str]:
        """For each category that leaves out a level, that level."""
        used = (factor for term in self.terms for factor in term.factors)
        reduced = {factor.source for factor in used if factor.reduced}
        return {
            factor.text: factor.base
            for factor in self.factors
            if may_be_unseen(factor) and factor.source in reduced
        }

    @property
    def origins(self) -> dict[str, float]:
        """For each factor of dates, the day that it counts from, in days since 1970."""
        return {factor.text: factor.origin for factor in self.factors if isinstance(factor, Date)}

    def categories(self, find: Callable[[str], str | None]) -> frozenset[str]:
        """Return the columns that hold text, under the names that `find` gives them."""
        names = (name for name, variable in self.variables.items() if variable.kind == "text")
        return frozenset(filter(None, map(find, names)))

    def known_levels(self, name: str | None = None) -> frozenset[str]:
        """Return the levels of one column or of all, with any text that it is compared with.

        An effect's numbers and dates are left out, since no such cell could be misread.
        """
        if name not in self._known_levels:
            known = [(factor.source, factor.levels) for factor in self.parts] + [
                (
                    source,
                    levels if source.is_column and not isinstance(levels, NumberLevels) else (),
                )
                for effect in self.effects
                for source, levels in zip(effect.sources, effect.levels, strict=True)
            ]
            self._known_levels[name] = frozenset(
                level
                for source, levels in known
                if name is None or name in source.columns
                for level in levels or (text for _, text in source.named)
            )
        return self._known_levels[name]

    @cached_property
    def level_keys(self) -> frozenset[str]:
        """The key of each known level. A row that has one is data, even if it says "Total"."""
        return frozenset(all_keys(list(self.known_levels())))

    def __getstate__(self) -> dict[str, object]:
        """What is cached can be as large as the levels, and is left behind."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @cached_property
    def _known_levels(self) -> dict[str | None, frozenset[str]]:
        return {}

    @cached_property
    def optional(self) -> frozenset[str]:
        """The inputs that a row may lack. Those of the target are never filled."""
        if self.fills is None:
            return frozenset()
        texts = (name for name in self.inputs if self.variables[name].kind == "text")
        return frozenset([*self.fills, *texts]).difference(
            self.target.source.columns if self.target else ()
        )

    def filled(self, columns: Columns) -> Columns:
        """Fill any missing numbers, dates and flags, if the model does that."""
        fills = self.fills or {}
        return {
            name: column.filled_with(fills[name]) if name in fills else column
            for name, column in columns.items()
        }

    @cached_property
    def averaged(self) -> dict[Source, Category]:
        """The categories that have shares, and so an average."""
        return {part.source: part for part in self.parts if may_be_unseen(part)}

    def level_weights(self, columns: Columns, weights: Floats | None) -> list[Floats]:
        """Return the weight of each level of each of those, in some training rows."""
        if not self.averaged:
            return []
        batch = self._batch(columns, 0, str, True)
        return [category.level_weights(batch, weights) for category in self.averaged.values()]

    def target_values(self, columns: Columns, place: Place) -> Floats:
        assert self.target is not None
        return self.target.evaluate(self._batch(columns, 0, place, True))[0]

    def design(
        self, columns: Columns, n: int, place: Place, unseen: Unseen | None = None
    ) -> tuple[CodedMatrix, Flags]:
        """Return the design of `n` filled rows, and flag those that it cannot predict.

        Rows with an unknown level are counted in `unseen`. Without it they are an error.
        """
        for name, clock in self.clocks.items():
            clock.refuse_other_zones(name, columns[name], place)
        policy = unseen.policy if unseen else "error"
        batch = self._batch(columns, n, place, policy == "error")
        evaluated = {factor.source: factor.evaluate(batch) for factor in self.factors}
        codes = tuple([effect.codes(batch) for effect in self.effects])
        X = layout.laid_out(self.terms, evaluated, n, codes)
        if unseen and batch.unknown:
            unseen.levels.add(int(np.count_nonzero(batch.unseen)), batch.unknown)
        averages = policy == "average" and bool(batch.unknown)
        if not (averages or batch.absent):
            return X, batch.unseen
        if self.shares is None and averages:
            raise OptionError(NO_SHARES)
        if self.shares is None:
            return X, np.logical_or.reduce([batch.unseen, *batch.absent])
        averaging = self._averaging
        evaluated = {factor.source: factor.evaluate(batch) for factor in averaging.factors}
        X = AveragedMatrix(X, layout.laid_out(averaging.terms, evaluated, n), averaging)
        return X, np.zeros(n, bool) if averages else batch.unseen

    @cached_property
    def _averaging(self) -> Averaging:
        assert self.shares is not None
        return Averaging(self.factors, self.terms, self.shares)

    @property
    def no_rows(self) -> CodedMatrix:
        """The design of no rows."""
        return CodedMatrix([], 0, self.width, (np.empty(0, np.int32),) * len(self.effects))

    @cached_property
    def row_values(self) -> int:
        """The memory that a row of the design takes, in doubles."""
        return layout.row_values(self.fitted_terms) + len(self.effects)

    @cached_property
    def shared_width(self) -> int:
        """The number of columns that the design shares with the table, at no cost in memory."""
        return layout.shared_width(self.terms)

    def _batch(self, columns: Columns, n: int, place: Place, refuse_unseen: bool) -> Batch:
        return Batch(
            columns, place, self.conventions.is_exact, refuse_unseen, np.zeros(n, bool), {}, [], {}
        )

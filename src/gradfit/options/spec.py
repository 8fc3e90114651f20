"""`Spec`: all the options of one fit, checked against one another, and the method they choose."""

from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Self

from gradfit.errors import OptionError
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.options.declaration import Option, Section
from gradfit.options.nearest import no_such_option
from gradfit.options.sections import (
    ErrorOptions,
    ModelOptions,
    PenaltyOptions,
    ReadingOptions,
    RunOptions,
    SolverOptions,
    TableOptions,
)
from gradfit.options.values import either, is_among
lazy from gradfit.runtime.arrays import on_host

# Each theory of errors has the words for its fits, and the values of `se` that it allows.
_STANDARD_ERRORS = {
    "least squares": ("least squares", ("robust", "iid", "hc3", "hac", "bootstrap")),
    "quantile": ("a quantile", ("robust", "iid", "nid", "kernel", "rank", "bootstrap")),
    "smooth": ("this loss", ("robust", "bootstrap")),
}


class Method(Enum):
    DIRECT = auto()  # The fit is solved exactly, with no epochs.
    DESCENT = auto()  # A descent chooses its own steps.
    TEXTBOOK = auto()  # A descent steps at the user's learning rate.


@dataclass(frozen=True, eq=False)
class Spec:
    """The options of a fit, in sections. `Spec.of` makes one from the options' public names."""

    model: ModelOptions = field(default=ModelOptions())
    table: TableOptions = field(default=TableOptions())
    errors: ErrorOptions = field(default=ErrorOptions())
    penalty: PenaltyOptions = field(default=PenaltyOptions())
    reading: ReadingOptions = field(default=ReadingOptions())
    solver: SolverOptions = field(default=SolverOptions())
    run: RunOptions = field(default=RunOptions())

    @classmethod
    def of(cls, /, **given: Any) -> Spec:
        return _DEFAULTS.replace(**given)

    def replace(self, /, **given: Any) -> Self:
        """Change some options by their public names, and check the result."""
        if unknown := given.keys() - OPTIONS.keys():
            raise no_such_option(unknown, OPTIONS)
        changes: dict[str, dict[str, Any]] = {}
        for name, value in given.items():
            if value is not getattr(getattr(self, section := _SECTION_OF[name]), name):
                changes.setdefault(section, {})[name] = on_host(value)
        sections = {name: replace(getattr(self, name), **new) for name, new in changes.items()}
        return replace(self, **sections) if changes else self

    @cached_property
    def method(self) -> Method:
        if self.solver.learning_rate != "auto":
            return Method.TEXTBOOK
        is_direct = self.solver.solver == "auto" and self.model.family in (SQUARED, PINBALL)
        return Method.DIRECT if is_direct else Method.DESCENT

    def __post_init__(self) -> None:
        se, (fit, kinds) = self.errors.se, _STANDARD_ERRORS[self.model.family.errors]
        if se is not None and not is_among(se, kinds):
            raise OptionError(f"For {fit}, se must be None, {either(kinds)}, not {se!r}.")
        if self.table.cluster is not None and se in ("iid", "hc3", "hac", "rank"):
            raise OptionError(f"se={se!r} cannot allow for clusters. Use 'robust' or 'bootstrap'.")
        if self.table.by is not None and isinstance(self.penalty.cv, list | tuple):
            raise OptionError(
                "With by, cv is a number of folds or a splitter, not indices of rows."
            )
        if self.table.frequencies is not None and (why := self._need_for_separate_rows()):
            raise OptionError(f"With frequencies=..., {why}, or repeat the rows.")

    def _need_for_separate_rows(self) -> str | None:
        """Say which option cannot treat a row's observations as one, and what to do instead."""
        table, parts = self.table, "would have to part a row's observations"
        if self.errors.se == "hac":
            return "se='hac' cannot know the order of the observations. Use cluster=..."
        if table.holdout and table.cutoff is None and not table.holdout_by:
            return f"a random holdout {parts}. Hold out the latest rows with holdout_by=..."
        if table.calibrate:
            return f"calibrate={table.calibrate} {parts}. Leave it out"
        if self.penalty.alpha == "cv":
            return f"the folds of alpha='cv' {parts}. Give alpha=... a number"
        return None


_DEFAULTS = Spec()
SECTIONS: dict[str, Section] = {
    entry.name: getattr(_DEFAULTS, entry.name) for entry in fields(Spec)
}
OPTIONS: dict[str, Option] = {
    name: declared for section in SECTIONS.values() for name, declared in section.options().items()
}
_SECTION_OF = {name: key for key, section in SECTIONS.items() for name in section.options()}

"""From the columns of a block to a design, and from a design to predictions."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gradfit.design.extras import EXTRAS
from gradfit.design.terms.formula import Plan
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.scales import Scale, scaled, unscaled
from gradfit.design.terms.smoothing import parts_of
from gradfit.design.terms.sources import Columns
from gradfit.design.terms.term import Place, refuse_infinite, refuse_infinite_columns
from gradfit.design.terms.unseen import Unseen, UnseenRows
from gradfit.inference.intervals import rearranged
from gradfit.inference.scores import Score, Tally, scores_from, tally
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.frequencies import each_of, repeated, size_of
from gradfit.solvers.fit import Fit
from gradfit.tables.block import Block
from gradfit.tables.column import joined

# A model keeps this many rows in memory, and never in its file, so that it can plot itself.
PLOTTED_ROWS = 2000
# A few rows take along all the levels of an ordered column, unless it has more than this.
ORDERED_LEVELS = 5_000


@dataclass
class Design:
    X: CodedMatrix
    y: Floats
    weights: Floats | None
    columns: Columns  # These are the table's columns, as they were before the recipe.
    place: Place
    clusters: Columns = field(default_factory=dict)
    times: Columns = field(default_factory=dict)  # Only plots use this, as in `Selection`.
    left_out: int = 0  # So many rows have a level that the recipe cannot predict for.
    unseen: UnseenRows | None = None  # A fit's rows that have an unknown level are counted here.
    scale: Scale | None = None
    frequencies: Floats | None = None  # The weights have been multiplied by these.

    @property
    def response(self) -> Floats:
        """The target on the scale that the solver fits."""
        return scaled(self.y, self.scale)

    def fitted_X(self, recipe: Recipe) -> CodedMatrix:
        """Return the columns of the recipe's `fitted_terms`."""
        if not recipe.instruments:
            return self.X
        Z, _ = recipe.instruments.design(self.columns, len(self.y), self.place)
        return self.X.inserted(Z, recipe.width - len(recipe.endogenous))

    def predictions(self, fits: Sequence[Fit]) -> Floats:
        return predictions_at(self.X, len(self.y), fits, scale=self.scale)

    def tallies(self, fits: Sequence[Fit]) -> Tally:
        return tally(fits, self.y, self.predictions(fits), self.weights, self.frequencies)

    def scores(self, name: str, fits: Sequence[Fit]) -> list[Score]:
        return scores_from(name, fits, [self.tallies(fits)])

    def refuse_infinite(self, recipe: Recipe) -> None:
        refuse_infinite_columns(self.columns, self.place)
        refuse_infinite("The target", self.y, self.place)
        if found := self.X.first_non_finite():
            values = self.X.select(np.array(found[1:])).toarray()[:, 0]
            refuse_infinite(recipe.names[found[1]], values, self.place)

    def sample(self, most: int) -> Design:
        """Copy a few of the observations, with their columns but no X."""
        rows = plotted_rows(size_of(len(self.y), self.frequencies), most)
        if self.frequencies is not None:
            rows = self.frequencies.cumsum().searchsorted(rows, "right")
        weights = None if self.weights is None else each_of(self.weights, self.frequencies)[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        times = {name: column[rows] for name, column in self.times.items()}
        return Design(
            CodedMatrix.empty(),
            self.y[rows],
            weights,
            columns,
            _in_sample,
            times=times,
            scale=self.scale,
        )


def joined_samples(samples: Sequence[Design]) -> Design:
    """Put the rows one after another, with no X."""
    weights = [sample.weights for sample in samples if sample.weights is not None]
    y, columns = np.concatenate([s.y for s in samples]), joined_rows([s.columns for s in samples])
    all_weights, scale = np.concatenate(weights) if weights else None, samples[0].scale
    times = joined_rows([sample.times for sample in samples])
    return Design(
        CodedMatrix.empty(), y, all_weights, columns, _in_sample, times=times, scale=scale
    )


def joined_rows(pieces: Sequence[Columns]) -> Columns:
    return {name: joined([piece[name] for piece in pieces]) for name in pieces[0]}


def plotted_rows(n: int, most: int) -> Indices:
    if n <= most or not most:
        return np.arange(min(n, most))
    rows = np.arange(0, most * n, n) // most
    if n >= 2 * most:  # Each moves within its own stretch, lest the rows have a period.
        # NumPy divides by a constant several times as quickly as it takes a remainder.
        mixed, stretch = rows * 2654435761 >> 6, n // most
        rows += mixed - mixed // stretch * stretch
    return rows


def _in_sample(row: int) -> str:
    return f"in sampled row {row}"


def predictions_at(
    X: CodedMatrix, n: int, fits: Sequence[Fit], rearrange: bool = True, scale: Scale | None = None
) -> Floats:
    """Return a column for each fit, whose coefficients are on this `scale` of the target."""
    values = X @ np.array([fit.coef for fit in fits]).T
    values += [fit.intercept for fit in fits]
    for k, fit in enumerate(fits if len(X) else ()):
        for j, levels in enumerate(fit.effects):
            values[:, k] += X.effect(j, levels)
    quantiles = [fit.quantile for fit in fits if fit.quantile is not None]
    return unscaled(rearranged(values, quantiles) if rearrange else values, scale)


@dataclass
class Selection:
    """The columns that a fit or a model uses, in some rows of a block."""

    n: int
    place: Place
    columns: Columns
    extras: Columns  # They are under the names of their options.
    clusters: Columns = field(default_factory=dict)  # They are under their names in `Clustering`.
    times: Columns = field(default_factory=dict)  # A plot goes along this one column, if any.

    @property
    def frequencies(self) -> Floats | None:
        return self.extras["frequencies"].values if "frequencies" in self.extras else None

    @property
    def weights(self) -> Floats | None:
        """The sum of the weights of each row's observations."""
        given = self.extras.get("weights")
        return repeated(given.values, self.frequencies) if given else self.frequencies

    def missing(
        self, among: Flags | None = None, complete: Container[str] = ()
    ) -> tuple[Flags, dict[str, int]]:
        """Flag the incomplete rows, and count them by column. The `complete` are not searched."""
        incomplete, counts = np.zeros(self.n, bool), {}
        extras = ((name, self.extras[k]) for k, name in EXTRAS.items() if k in self.extras)
        for name, column in (*self.columns.items(), *extras, *self.clusters.items()):
            if name not in complete and column.gaps:
                absent = column.missing if among is None else column.missing & among
                if count := np.count_nonzero(absent):
                    incomplete |= absent
                    counts[name] = int(count)
        return incomplete, counts

    def at(self, rows: Indices | None) -> Selection:
        """Take some ascending rows, or with None all of them. A run of rows is not copied."""
        if rows is None:
            return self
        picks, place = as_run(rows), self.place
        return Selection(
            len(rows),
            lambda row: place(int(rows[row])),
            {name: column[picks] for name, column in self.columns.items()},
            {option: column[picks] for option, column in self.extras.items()},
            {name: column[picks] for name, column in self.clusters.items()},
            {name: column[picks] for name, column in self.times.items()},
        )

    def filled(self, recipe: Recipe) -> Selection:
        return replace(self, columns=recipe.filled(self.columns)) if recipe.fills else self

    def design(self, recipe: Recipe, unseen: Unseen | None = None) -> Design:
        """The rows must have been filled. Any that the recipe cannot predict are left out."""
        X, lost = recipe.design(self.columns, self.n, self.place, unseen)
        counted = unseen.levels if unseen else None
        if np.count_nonzero(lost):
            seen = self.at(np.flatnonzero(~lost)).design(recipe)
            return replace(seen, left_out=int(lost.sum()), unseen=counted)
        target = self.extras.get("target")
        y = target.values if target else recipe.target_values(self.columns, self.place)
        return Design(
            X,
            y,
            self.weights,
            self.columns,
            self.place,
            self.clusters,
            self.times,
            unseen=counted,
            scale=recipe.scale,
            frequencies=self.frequencies,
        )


def as_run(rows: Indices) -> slice | Indices:
    """Return ascending rows as a slice, if they have no break."""
    is_unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if is_unbroken else rows


def training_columns(block: Block, plan: Plan, uses: dict[str, bool]) -> Columns:
    """Read a plan's columns as what they seem to hold, or as levels where `uses` says so."""
    columns = {}
    for name, as_levels in uses.items():
        columns[name] = column = block.category(name) if as_levels else block.column(name)
        if column.labels and not as_levels and not _needs_labels(plan, name):
            columns[name] = column.as_numbers()
    return columns


def time_columns(block: Block, name: str | None) -> Columns:
    """Read the column of dates or numbers that plots go along, if there is one."""
    return {} if name is None else {block.resolve(name): block.column(name).as_numbers()}


def new_columns(block: Block, recipe: Recipe, names: list[str]) -> Columns:
    """Read the named columns of new rows, each as the training column was read."""
    return {
        name: block.category(name, recipe.known_levels(name))
        if recipe.variables[name].kind == "text"
        else block.read_as(name, recipe.variables[name])
        for name in names
    }


def _needs_labels(plan: Plan, name: str) -> bool:
    """Tell whether a column of labelled codes is a term by itself, or is compared with a label."""
    parts = (
        part for term in (*plan.all_terms, *plan.effects) for one in term for part in parts_of(one)
    )
    sources = (part for part in parts if name in part.columns)
    return any(source.is_column or name in dict(source.named) for source in sources)


def detached(columns: Columns) -> Columns:
    """Drop the levels that no row has, so that a few rows take little memory and travel light.

    Levels that have an order of their own all stay, to show it.
    """
    return {
        name: column
        if column.ordered and len(column.levels) <= ORDERED_LEVELS
        else column.compacted()
        for name, column in columns.items()
    }

"""What a fit with fixed effects hands to inference."""

from typing import NamedTuple

from gradfit.rows import DenseRows, Effects
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.effects.structure import Link, rank_of
from gradfit.solvers.fit import Fitted


class Absorbed(NamedTuple):
    fitted: Fitted  # Its basis is that of `within`, and each fit has its `effects`.
    effects: Effects
    y: Floats
    # These are all the rows, in their order and with no intercept, less their least-squares fit
    # on the effects. Each redundant column is exactly zero.
    within: DenseRows
    spanned: Flags  # The effects alone span these columns.
    # The effects fit these rows exactly whatever the slopes are, once earlier ones are set aside.
    singletons: Flags | None
    links: list[Link]
    duals: tuple[Floats, ...]  # Each exact quantile has one for each row, in [τ − 1, τ].

    @property
    def rank(self) -> int:
        return rank_of(self.effects, self.links)

"""What a fit with fixed effects hands to inference."""

from dataclasses import replace
from typing import NamedTuple

from gradfit.rows import DenseRows, Effects
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.effects.layout import Layout
from gradfit.solvers.effects.structure import Link, normalised, rank_of
from gradfit.solvers.fit import Fit, Fitted


class Absorbed(NamedTuple):
    fitted: Fitted  # Its basis is that of `within`, and each fit has its `effects`.
    effects: Effects
    layout: Layout  # Any further projection on the effects can use this again.
    y: Floats
    # These are all the rows, in their order and with no intercept, less their least-squares fit
    # on the effects.
    within: DenseRows
    levels: list[Floats]  # Each effect has a row of that fit for each column, and then for y.
    # The effects fit these rows exactly whatever the slopes are, once earlier ones are set aside.
    singletons: Flags | None
    links: list[Link]
    duals: tuple[Floats, ...]  # Each exact quantile has one for each row, in [τ − 1, τ].

    @property
    def rank(self) -> int:
        return rank_of(self.effects, self.links)

    def with_slopes_of(self, moved: Fitted) -> Absorbed:
        """Take slopes that fit the `within` rows alike, and let the effects make up the rest."""

        def made_up(old: Fit, new: Fit) -> Fit:
            pairs = zip(old.effects, self.levels, strict=True)
            effects = [values - (new.coef - old.coef) @ fits[:-1] for values, fits in pairs]
            return replace(new, effects=normalised(effects, self.links))

        if moved is self.fitted:
            return self
        fits = list(map(made_up, self.fitted.fits, moved.fits, strict=True))
        return self._replace(fitted=moved._replace(fits=fits))

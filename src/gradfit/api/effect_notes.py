"""What the summary says of a fit's fixed effects: singletons, nesting and separate sets."""

from collections.abc import Iterator

from gradfit.design.terms.recipe import Recipe
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.text import counted, shown


def notes_on_effects(absorbed: Absorbed, recipe: Recipe) -> Iterator[str]:
    if absorbed.singletons is not None:
        yield (
            f"The effects fit {counted(int(absorbed.singletons.sum()), 'singleton row')} "
            "exactly. Such a row is alone in its level, so it says nothing about the slopes, and "
            "the errors and R² leave it out."
        )
    for link in absorbed.links:
        if link.sets == 1:
            continue
        earlier, later = (recipe.effects[k] for k in (link.earlier, link.later))
        if link.sets == min(earlier.count, later.count):
            inner, outer = sorted((earlier, later), key=lambda effect: -effect.count)
            yield (
                f"{shown(inner.text)} is nested in {shown(outer.text)}, so {shown(outer.text)} "
                "adds nothing to the fit."
            )
        else:
            yield (
                f"The levels of {shown(earlier.text)} and {shown(later.text)} fall into "
                f"{link.sets:,} sets that no row connects. The slopes are not affected. The data "
                f"cannot compare the sets, so {shown(later.text)} is given the same median in each."
            )

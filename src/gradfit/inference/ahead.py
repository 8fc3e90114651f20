"""Have the passes of a fit gather what its errors will need, where passes are dear."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from gradfit.inference.density import first_cut
from gradfit.inference.explained import baselines
from gradfit.inference.frame import Frame, squared_weights
from gradfit.options import ErrorOptions, Options
from gradfit.rows import Claim, Cut, Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.result import Solution
from gradfit.solvers.solve import as_fit, criterion_for, is_direct


@contextmanager
def looking_ahead(
    rows: Rows, options: Options, wanted: ErrorOptions
) -> Iterator[Callable[[], Floats]]:
    """Fit inside this. It gives the function for the `baselines` of R²."""
    exact = is_direct(options) and (options.quantile is not None or options.loss == "absolute")
    with ExitStack() as stack:
        if rows.is_dear and exact and not options.penalised and rows.n > rows.width:
            rows.anticipate(partial(_density_cut, rows, options, wanted))
            stack.callback(rows.anticipate, None)
            stack.enter_context(rows.alongside(squared_weights(rows).gram))  # It is remembered.
        yield stack.enter_context(rows.alongside(partial(baselines, rows, options)))


def _density_cut(rows: Rows, options: Options, wanted: ErrorOptions, claim: Claim) -> Cut | None:
    """The band that the errors will ask for if the claim holds."""
    solution = Solution(rows.uncentred(claim.coef), 0.0, 0.0)
    criterion = criterion_for(options, claim.quantile)
    fit = as_fit(solution, rows, claim.quantile, criterion, 0.0, 0, 0.0)
    return first_cut(Frame(rows, find_basis(rows), [fit], options.seed), wanted.se_bandwidth)

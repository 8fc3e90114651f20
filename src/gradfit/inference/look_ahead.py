"""Let the passes of a fit also gather what inference will need, for rows on a disk or a cluster.

Three sums join the solver's passes: the null loss behind R², X'W²X, and the band for Powell's
density. Each would otherwise read the file once more. None of this changes a result.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from gradfit.inference.covariance.fitted_rows import FittedRows, with_squared_weights
from gradfit.inference.covariance.powell import first_query
from gradfit.inference.r_squared import null_losses, reported_losses
from gradfit.losses.families import PINBALL
from gradfit.losses.function import pinball_loss
from gradfit.options import Method, Spec
from gradfit.rows import BandQuery, DualCheck, Rows, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.result import Solution


@contextmanager
def looking_ahead(rows: Rows, spec: Spec) -> Iterator[Callable[[], Floats]]:
    """Call `solve` and then `infer` inside this, which yields the `null_losses` for `infer`."""
    losses, scheduler = reported_losses(spec.model), rows.scheduler
    exact = spec.method is Method.DIRECT and losses[0].family is PINBALL
    with ExitStack() as stack:
        if (
            rows.traits.pass_is_costly
            and exact
            and not spec.penalty.is_active
            and rows.n > rows.width
        ):
            stack.enter_context(scheduler.prefetching(partial(_density_query, rows, spec)))
            # The rows remember this Gram matrix, so its result need not be passed on.
            stack.enter_context(scheduler.alongside(with_squared_weights(rows).gram))
        compute = partial(null_losses, rows, losses, spec.run.seed)
        yield stack.enter_context(scheduler.alongside(compute))


def _density_query(rows: Rows, spec: Spec, check: DualCheck) -> BandQuery | None:
    """Return the band that `infer` will ask for, if the solution under check proves optimal."""
    solution = Solution(uncentre_coef(rows, check.coef), 0.0, 0.0)
    fit = Fit.exact(solution, rows, check.quantile, pinball_loss(check.quantile), 0.0)
    data = FittedRows(rows, find_basis(rows), [fit], spec.run.seed)
    return first_query(data, spec.errors.se_bandwidth)

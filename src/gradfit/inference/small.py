"""The default errors of small fits, where the calls between the usual stages would be all the time.

They equal those of `infer`, which takes any group that the kernels decline.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gradfit.inference.covariance.clustered import (
    in_clusters,
    notes_on_clusters,
)
from gradfit.inference.covariance.least_squares import CR1, HC1
from gradfit.inference.covariance.quantile import FEW_ROWS, method_of, score_correlation
from gradfit.inference.kernels import small
from gradfit.inference.r_squared import share_saved
from gradfit.inference.records import FitErrors, Inference
from gradfit.inference.tails import notes_on_tail
from gradfit.losses.families import PINBALL
from gradfit.losses.function import LossFunction
from gradfit.options import Spec
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.small import SmallFits, SmallRows
lazy from gradfit.inference.covariance.powell import bandwidth

NO_LABELS: Indices = np.empty(0, np.int64)


@dataclass(frozen=True)
class SmallErrors:
    """The arrays have an entry for each loss, and in that for each group."""

    found: SmallFits
    criteria: list[LossFunction]
    rule: str  # This names the rule for a quantile's bandwidth.
    groups: list[int]  # These have the errors of every fit.
    roots: Floats
    std_errors: Floats
    measures: Floats
    clusters: int  # This is zero if the rows are independent.

    @classmethod
    def of(
        cls, found: SmallFits, criteria: list[LossFunction], spec: Spec, labels: Indices
    ) -> Self:
        """Any `labels` number the clusters of a single fit, and are more than its coefficients."""
        rows, rule, n_jobs = found.rows, spec.errors.se_bandwidth, spec.run.n_jobs
        shape, groups = (len(criteria), len(found.moments)), found.groups
        roots, measures = np.zeros((*shape, rows.width, rows.width)), np.zeros((*shape, 2))
        for k, (criterion, solutions) in enumerate(zip(criteria, found.solutions, strict=True)):
            arrays = found.moments, solutions.coefs, roots[k], measures[k]
            if criterion.family is PINBALL:
                level = criterion.quantile
                bits = (rows.y + 0.0).view(np.uint64)  # The sum makes −0 the same as 0.
                window = level, bandwidth(level, _effective_rows(rows), rule), bits
                rows.run(small.quantile_errors, groups, n_jobs, labels, *window, *arrays)
            else:
                rows.run(small.squared_errors, groups, n_jobs, labels, *arrays)
            statuses = measures[k, :, 0].tolist()
            groups = [group for group in groups if statuses[group] != small.DECLINED]
        errors, clusters = np.sqrt(np.vecdot(roots, roots)), int(labels.max(initial=-1)) + 1
        return cls(found, criteria, rule, groups, roots, errors, measures, clusters)

    def inference(self, group: int) -> Inference:
        rows, criteria, fits = self.found.rows, self.criteria, []
        n, errors = rows.size(group), self.std_errors[:, group]
        df, is_quantile = n - rows.width, criteria[0].family is PINBALL
        for k, (status, null) in enumerate(self.measures[:, group].tolist()):
            loss, _ = self.found.solutions[k].proved[group]
            notes = notes_on_clusters(self.clusters) + [FEW_ROWS] * (status == small.FEW_ROWS)
            notes += notes_on_tail(n, rows.width, criteria[k].quantile) if is_quantile else []
            r2 = share_saved(loss, null, rows.width > rows.ones)
            fits.append(FitErrors(errors[k], self.roots[k, group], r2, notes))
        count, correlation, mean_coef = self.clusters, None, None
        method = method_of("robust", self.rule) if is_quantile else CR1 if count else HC1
        if len(fits) > 1:
            correlation = score_correlation([criterion.quantile for criterion in criteria])
            mean_coef = self.found.mean_coef(group)
        return Inference(
            "robust",
            in_clusters(method, [count], is_quantile) if count else method,
            count - 1 if count else df,
            fits,
            (count,) if count else (),
            samples=count or None,
            variance=None if is_quantile else loss * n / df,
            correlation=correlation,
            least_squares=mean_coef,
            residual_df=df,
        )


def _effective_rows(rows: SmallRows) -> Floats:
    """Return the number of rows of equal weight that each group is worth."""
    starts = rows.edges[:-1]
    if not len(rows.weights):
        return np.asarray(rows.edges[1:] - starts, np.float64)
    # Shares of each group's own weight are safe to square.
    shares = rows.weights / np.add.reduceat(rows.weights, starts).repeat(np.diff(rows.edges))
    return 1 / np.add.reduceat(shares * shares, starts)

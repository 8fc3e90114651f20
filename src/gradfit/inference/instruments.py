"""The errors of the first stage, the strength of the instruments, and their over-identification.

Each statistic is a Wald test that some residuals have no part along some of the instruments, and
takes its covariance from least squares. Hansen's (1982) J has that form too: the least value of his
criterion depends only on the combinations of instruments that the fitted values leave unused.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from gradfit.inference.covariance.counts import Counts
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.least_squares import least_squares_covariance
from gradfit.inference.covariance.sandwich import Covariances
from gradfit.inference.first_stage import Equation, FirstStage, Statistic
from gradfit.inference.kernels.rules import VANISHING
from gradfit.losses.function import SQUARED_LOSS
from gradfit.options import Spec
from gradfit.rows import Rows, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.solution import Solution
from gradfit.solvers.two_stage import Stages
from gradfit.text import listed, shown

# Instruments are weak under this F, which is the rule of thumb of Staiger and Stock (1997).
WEAK = 10


def first_stage_of(stages: Stages, counts: Counts, spec: Spec, names: list[str]) -> FirstStage:
    """`counts` are those of the structural equation, and `names` has one for each column."""
    tests, endogenous = _Tests(stages, counts, spec), stages.basis.roles.endogenous
    equations = [tests.equation(k, name) for k, name in enumerate(names[endogenous])]
    return FirstStage(names[: endogenous.start], tests.df, equations, tests.overidentification())


def notes_on_strength(first_stage: FirstStage) -> Iterator[str]:
    weak = {
        one.endogenous: strength
        for one in first_stage.equations
        if (strength := one.strength) and strength.value < WEAK
    }
    if weak:
        name, least = min(weak.items(), key=lambda pair: pair[1].value)
        whose = f" of {shown(name)}" * (len(weak) > 1)
        yield (
            f"The instruments are weak for {listed(weak)}: the first stage's {least.name}{whose} "
            f"is {least.value:.3g}, which is under {WEAK}. The estimates may be biased towards "
            "those of least squares, and their intervals too short."
        )


class _Tests:
    def __init__(self, stages: Stages, counts: Counts, spec: Spec) -> None:
        self._stages, self._first, self._rows = stages, stages.first, stages.basis.rows
        self._spec, self._roles = spec, stages.basis.roles
        # The bootstrap's draws are of the structural equation alone.
        self._se = "robust" if spec.errors.se == "bootstrap" else str(spec.errors.se)
        self._structural, self._counts = counts, _spending(counts, len(stages.surplus))
        self.df = max(min(counts.clusters) - 1 if counts.clusters else self._counts.df, 1)
        self._has_errors = self._counts.df > 0 and 1 not in counts.clusters
        basis, instruments = stages.first.basis, self._roles.instruments
        self._instruments = instruments.start + np.flatnonzero(~basis.redundant[instruments])

    def equation(self, k: int, name: str) -> Equation:
        first, basis, count = self._first, self._first.basis, len(self._instruments)
        form, explained = np.eye(len(first.noise))[k], first.explained[k]
        coef, found = self._regression(k, form)
        errors, root, classical, robust = np.full(len(coef), np.nan), None, None, None
        if found and (root := found.fits[0].root) is not None:
            lone = self._counts.lone & (self._se != "iid")
            withheld = reduce(np.logical_or, found.fits[0].withheld.values(), lone)
            errors = np.where(withheld | basis.redundant, np.nan, np.linalg.norm(root, axis=1))
        is_perfect = first.noise[k, k] <= VANISHING**2 * (explained @ explained)
        if root is not None and root.any() and not is_perfect:
            value = explained @ explained / count / (first.noise[k, k] / self._counts.df)
            classical = Statistic("F", float(value), (count, self._counts.df))
        is_testable = classical and np.isfinite(errors[self._instruments]).all()
        if is_testable and self._se != "iid":
            robust = self._f("robust F", explained, found, count)
        kept = slice(self._roles.endogenous.start)
        return Equation(
            name,
            np.where(basis.redundant, np.nan, coef)[kept],
            errors[kept],
            float(explained @ explained / (explained @ explained + max(first.noise[k, k], 0))),
            classical,
            robust,
            self._conditional_f(k) if is_testable and len(form) > 1 else None,
        )

    def overidentification(self) -> Statistic | None:
        """Neither test has a correction for small samples, but for the levels of any effects."""
        first, basis, surplus, solution, score = self._stages
        if not (len(surplus) and self._has_errors):
            return None
        rows, unused = self._rows, surplus @ first.basis.transform[first.controls :]
        counts = _spending(self._structural, -basis.rank)
        found = self._covariance(rows, replace(first.basis, transform=unused), solution, counts)
        if (value := self._wald(unused @ score, found, surplus)) is None:
            return None
        value *= counts.cluster_factor if counts.clusters else 1
        return Statistic("Sargan" if self._se == "iid" else "Hansen J", value, (len(surplus),))

    def _conditional_f(self, k: int) -> Statistic | None:
        """Test what is left of a column after two-stage least squares on the other endogenous ones.

        This is the F of Sanderson and Windmeijer (2016).
        """
        explained = self._first.explained
        sizes, others = np.linalg.norm(explained, axis=1), np.arange(len(explained)) != k
        form, scaled = np.ones(len(explained)), explained[others].T / sizes[others]
        form[others] = -np.linalg.lstsq(scaled, explained[k])[0] / sizes[others]
        _, found = self._regression(k, form)
        return self._f("conditional F", form @ explained, found, len(self._stages.surplus) + 1)

    def _regression(self, k: int, form: Floats) -> tuple[Floats, Covariances | None]:
        """Regress a combination of the endogenous columns, which has 1 for column `k`."""
        first, endogenous = self._first, self._roles.endogenous
        rows = self._rows.with_target(endogenous.start + k)
        coef = form @ first.coordinates @ first.basis.transform
        coef[endogenous], coef[endogenous.start + k] = -form, 0.0
        solution = Solution(
            uncentre_coef(rows, coef), max(float(form @ first.noise @ form), 0.0), 0.0
        )
        if not self._has_errors:
            return solution.coef, None
        return solution.coef, self._covariance(rows, first.basis, solution, self._counts)

    def _covariance(
        self, rows: Rows, basis: Basis, solution: Solution, counts: Counts
    ) -> Covariances:
        fit = Fit.exact(solution, rows, None, SQUARED_LOSS, 0.0)
        data = FittedRows(rows, replace(basis, rows=rows), [fit], self._spec.run.seed, counts)
        return least_squares_covariance(data, self._se, self._spec.errors.lags, None)

    def _f(
        self, name: str, explained: Floats, found: Covariances | None, count: int
    ) -> Statistic | None:
        value = self._wald(explained, found) if found else None
        return None if value is None else Statistic(name, value / count, (count, self.df))

    def _wald(
        self, values: Floats, found: Covariances, mixing: Floats | None = None
    ) -> float | None:
        """Test coefficients of the instruments' orthonormal columns, or of a `mixing` of those."""
        if (root := found.fits[0].root) is None or len(values) >= (found.samples or np.inf):
            return None
        transform = self._first.basis.transform[self._first.controls :, self._instruments]
        root = np.linalg.solve(transform.T, root[self._instruments])
        root = root if mixing is None else mixing @ root
        left, spreads, _ = np.linalg.svd(root, full_matrices=False)
        if len(spreads) < len(values) or spreads[-1] ** 2 <= VANISHING * spreads[0] ** 2:
            return None
        return float(((values @ left / spreads) ** 2).sum())


def _spending(counts: Counts, coefficients: int) -> Counts:
    """Return the counts of an equation that has so many more coefficients."""
    return counts._replace(
        df=counts.df - coefficients, clustered_df=counts.clustered_df - coefficients
    )

"""What a model with instruments keeps of its first stage, and of the tests of those instruments."""

import math
from dataclasses import dataclass

from gradfit.inference.distributions import f_tail
from gradfit.runtime.arrays import Floats


@dataclass(frozen=True)
class Statistic:
    """An F statistic with its two degrees of freedom, or a χ² statistic with its one."""

    name: str
    value: float
    df: tuple[int, ...]

    @property
    def p_value(self) -> float:
        count, *rest = self.df
        if rest:
            return f_tail(self.value, count, *rest)
        return f_tail(self.value / count, count, math.inf)


@dataclass(frozen=True, eq=False)
class Equation:
    """The regression of one endogenous column on the controls and the instruments.

    Each F tests the instruments alone, and is None if it does not apply or cannot be found.
    """

    endogenous: str
    estimates: Floats  # A redundant column has NaN, here and in the errors.
    std_errors: Floats
    partial_r2: float  # The instruments explain this share of what the controls leave.
    f: Statistic | None  # This takes the noise to be iid.
    robust_f: Statistic | None  # This has the model's kind of errors, unless that is iid.
    # With several endogenous columns, this is the strength that is left for this one.
    conditional_f: Statistic | None

    @property
    def tests(self) -> list[Statistic]:
        return [test for test in (self.f, self.robust_f, self.conditional_f) if test]

    @property
    def strength(self) -> Statistic | None:
        """The F by which to judge whether the instruments are weak."""
        return self.conditional_f or self.robust_f or self.f


@dataclass(frozen=True, eq=False)
class FirstStage:
    terms: list[str]  # These are any intercept, the controls, and then the instruments.
    df: int  # These are the degrees of freedom of the t distribution.
    equations: list[Equation]
    # This is Sargan's test or Hansen's. It needs more instruments than endogenous columns.
    overidentification: Statistic | None

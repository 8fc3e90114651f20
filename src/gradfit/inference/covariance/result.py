"""What an estimator returns. A covariance is kept as a root: a matrix R for which it is R R'."""

from dataclasses import dataclass, field

from gradfit.runtime.arrays import Flags, Floats


@dataclass
class Covariance:
    """The covariance of one fit's coefficients, in the user's units."""

    root: Floats | None  # This is None if the estimator does not apply.
    notes: list[str] = field(default_factory=list)
    # These map a reason to the terms that have no error, and to those whose error may be too small.
    withheld: dict[str, Flags] = field(default_factory=dict)
    cautions: dict[str, Flags] = field(default_factory=dict)


@dataclass
class Covariances:
    """The covariance of each fit, and between fits."""

    fits: list[Covariance]
    method: str
    df: int
    # Fits k and l have the covariance correlation[k, l] × R_k R_l', if that is known.
    correlation: Floats | None = None
    samples: int | None = None  # The estimate comes from this many clusters or draws.


@dataclass(frozen=True)
class Refusal:
    """The reason that an estimator does not apply to a fit."""

    reason: str
    ties: bool = False  # Whether a mass of ties is the cause, which the bootstrap may get past.

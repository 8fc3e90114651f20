"""The meat for several ways of clustering (Cameron, Gelbach and Miller 2011), and its root.

The meats of the ways are added, those of their pairs' cells subtracted, those of triples added, and
so on. The result may have negative eigenvalues. As in the paper and in fixest, they are set to zero
in the covariance of the user's coefficients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import linalg

from gradfit.runtime.arrays import Floats

# An eigenvalue this small beside the others is rounding error, and a negative one is left alone.
ROUNDING, NEGLIGIBLE = 1e-14, 1e-9
MADE_DEFINITE = (
    "The covariance from several ways of clustering had negative eigenvalues, which were set to "
    "zero. That is a sign of too few clusters for so many terms."
)


class MeatRoot(NamedTuple):
    root: Floats
    was_fixed: bool = False  # Whether negative eigenvalues were set to zero.


def meat_roots(meat: Floats, influences: Sequence[Floats]) -> list[MeatRoot]:
    """Return each fit's rows of a root of their joint meat.

    A fit's influence turns its scores into changes to the coefficients that are to have errors.
    Those errors are the same whichever other fits there are.
    """
    values, vectors = np.linalg.eigh(meat)
    roots = np.split(vectors * np.sqrt(values.clip(0)), len(influences))
    if values[0] >= -ROUNDING * len(meat) * values[-1]:
        return [MeatRoot(root) for root in roots]
    found, size = [], len(meat) // len(influences)
    for k, (joint, influence) in enumerate(zip(roots, influences, strict=True)):
        own = slice(k * size, (k + 1) * size)
        root, was_fixed = _definite_root(meat[own, own], influence)
        # Of all the roots of the fit's own meat, this one is nearest to its part of the joint one.
        left, _, right = np.linalg.svd(root.T @ joint, full_matrices=False)
        found.append(MeatRoot(root @ left @ right, was_fixed))
    return found


def _definite_root(meat: Floats, influence: Floats) -> MeatRoot:
    """Return R for which `influence @ R` is a root of the covariance's positive part."""
    values, vectors = np.linalg.eigh(meat)
    root, signs = vectors * np.sqrt(np.abs(values)), np.sign(values)
    changes = influence @ root
    sizes = np.linalg.norm(changes, axis=1)
    floors = ROUNDING * np.abs(values).max() * (influence**2).sum(axis=1)
    # QR iteration finds the small eigenvalues of a matrix whose rows go from large to small.
    order = np.argsort(-sizes)
    order = order[sizes[order] ** 2 > floors[order]]
    changes, sizes = changes[order], sizes[order]
    scaled = changes / sizes[:, None]
    values, vectors = np.linalg.eigh(scaled * signs @ scaled.T)
    vectors = vectors / sizes[:, None]
    if was_fixed := bool(values.min(initial=0) < -NEGLIGIBLE):
        values, vectors = linalg.eigh(changes * signs @ changes.T, driver="ev")
    kept = values > ROUNDING * len(meat) * (sizes**2 @ vectors**2)
    root = root * signs @ (changes.T @ vectors[:, kept]) / np.sqrt(values[kept])
    return MeatRoot(root, was_fixed)

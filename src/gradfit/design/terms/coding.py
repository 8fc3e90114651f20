"""Choose which factors of each term leave out a column, so that the design has full rank.

This is the method of patsy and formulaic. A factor that spans the constant is the constant plus its
reduced self, so a term is a sum of pieces. It keeps those that no earlier term has, and joins them.
"""

from collections.abc import Container, Iterable, Sequence
from itertools import product

# A piece holds its factors, each with whether it is reduced.
type Piece[F] = tuple[tuple[F, bool], ...]


def coded_terms[F](
    terms: Sequence[Sequence[F]], intercept: bool, spanning: Container[F]
) -> list[Piece[F]]:
    """Return the factors of each coded term, and whether each may leave out its first column."""
    if all(len(term) == 1 for term in terms):
        # Without an intercept, the first factor that spans the constant takes its place.
        whole = None if intercept else next((one for (one,) in terms if one in spanning), None)
        return [((one, whole is None or one != whole),) for (one,) in terms]
    covered: set[frozenset[tuple[F, bool]]] = {frozenset()} if intercept else set()
    coded = []
    for term in terms:
        choices = [[(one, True), None] if one in spanning else [(one, False)] for one in term]
        pieces = [tuple(filter(None, choice)) for choice in product(*choices)]
        coded += _joined([piece for piece in pieces if frozenset(piece) not in covered])
        covered.update(map(frozenset, pieces))
    return coded


def _joined[F](pieces: Iterable[Piece[F]]) -> list[Piece[F]]:
    """A piece, and the same times a reduced factor, make the same times the whole factor."""
    kept: list[Piece[F]] = []
    for piece in sorted(pieces, key=len):
        for shorter in kept:
            extra = set(piece) - set(shorter)
            if len(piece) == len(shorter) + 1 and [reduced for _, reduced in extra] == [True]:
                whole = tuple((one, reduced and (one, True) not in extra) for one, reduced in piece)
                kept = _joined([*(other for other in kept if other is not shorter), whole])
                break
        else:
            kept.append(piece)
    return kept

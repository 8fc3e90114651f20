"""Minimise a penalised quadratic by the active-set method of Osborne, Presnell and Turlach (2000).

The coefficients that are not zero keep their signs, which makes the problem linear equations. A
step towards their solution stops where a coefficient reaches zero and leaves. At the solution, the
coefficients whose gradient exceeds their penalty join. The Cholesky factor follows each change.
"""

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# A column with less than this share of its curvature left repeats the active ones. It is given
# this much, so that a step runs along the flat direction until some coefficient leaves.
FLAT = 1e-13
# At most this many coefficients join at once, plus this share of the active ones.
JOINING, JOINING_SHARE = 4, 0.1
# A gradient this small, relative to its terms, is rounding error.
ROUNDING = 3e-15


@helper
def _solve_transposed(upper: Floats, count: int, values: Floats) -> None:
    for k in range(count):
        value = values[k] = values[k] / upper[k, k]
        rest, row = values[k + 1 : count], upper[k, k + 1 : count]
        for i in range(len(rest)):
            rest[i] -= value * row[i]


@helper
def _solve(upper: Floats, count: int, values: Floats) -> None:
    _solve_transposed(upper, count, values)
    for k in range(count - 1, -1, -1):
        value, rest, row = values[k], values[k + 1 : count], upper[k, k + 1 : count]
        for i in range(len(rest)):
            value -= rest[i] * row[i]
        values[k] = value / upper[k, k]


@helper
def _append(
    hessian: Floats, j: int, ridge: float, upper: Floats, order: Indices, count: int, work: Floats
) -> bool:
    """Write coefficient j into the place after the last. Return whether it adds a direction."""
    for k in range(count):
        work[k] = hessian[j, order[k]]
    _solve_transposed(upper, count, work)
    whole = rest = hessian[j, j] + ridge
    for k in range(count):
        upper[k, count], rest = work[k], rest - work[k] * work[k]
    upper[count, count], order[count] = np.sqrt(max(rest, FLAT * whole, 1e-300)), j
    return rest > FLAT * whole


@helper
def _remove(upper: Floats, order: Indices, count: int, place: int, scores: Floats) -> None:
    """Drop the coefficient at `place`, and restore the triangle by Givens rotations."""
    for k in range(count):
        row = upper[k, max(place, k - 1) : count]
        for i in range(len(row) - 1):
            row[i] = row[i + 1]
    for k in range(place, count - 1):
        order[k], scores[k] = order[k + 1], scores[k + 1]
        top, bottom = upper[k, k : count - 1], upper[k + 1, k : count - 1]
        length = np.sqrt(top[0] * top[0] + bottom[0] * bottom[0])
        cosine, sine = top[0] / length, bottom[0] / length
        for i in range(len(top)):
            top[i], bottom[i] = (
                cosine * top[i] + sine * bottom[i],
                cosine * bottom[i] - sine * top[i],
            )


@helper
def _descend(
    upper: Floats,
    order: Indices,
    count: int,
    scores: Floats,
    step: Floats,
    signs: Floats,
    coef: Floats,
) -> int:
    """Solve for the active coefficients, given their net `scores`. Return how many stay."""
    while True:
        for k in range(count):
            step[k] = scores[k]
        _solve(upper, count, step)
        length = 1.0
        for k in range(count):
            if step[k] * signs[order[k]] < 0:
                length = min(length, abs(coef[order[k]] / step[k]))
        for k in range(count - 1, -1, -1):
            j = order[k]
            leaves = step[k] * signs[j] < 0 and abs(coef[j] / step[k]) <= length * (1 + 1e-14)
            coef[j], scores[k] = (
                0.0 if leaves else coef[j] + length * step[k],
                scores[k] * (1 - length),
            )
            if leaves:
                _remove(upper, order, count, k, scores)
                count -= 1
        if length == 1:
            return count


@helper(allocates=True)
def minimise(
    hessian: Floats,
    origin: Floats,
    neg_gradient: Floats,
    absolute: Floats,
    squared: Floats,
    positive: Flags,
    floors: Floats,
    coef: Floats,
    upper: Floats,
    order: Indices,
    count: int,
) -> int:
    """Minimise a quadratic plus a penalty, starting from `coef` and overwriting it.

    The quadratic has `neg_gradient` at `origin`. `upper` is the Cholesky factor for the
    coefficients `order[:count]`, and a count of zero has it made anew. A gradient under its entry
    of `floors` counts as rounding. The result is the new count.
    """
    size = len(coef)
    signs, net, gains = np.zeros(size), np.empty(size), np.empty(size)
    scores, work = np.empty(size), np.empty(size)
    fresh, settled, may_slide = count == 0, False, False
    for j in range(size):
        # With no absolute penalty to save, only rounding would move along a flat direction.
        may_slide |= absolute[j] > floors[j]
        if absolute[j] > 0 or positive[j]:
            signs[j] = np.sign(coef[j])
        if fresh and coef[j] != 0:
            _append(hessian, j, squared[j], upper, order, count, work)
            count += 1
    for turn in range(50 + 10 * size):
        for j in range(size):
            net[j] = neg_gradient[j] - squared[j] * coef[j]
        for j in range(size):
            change = coef[j] - origin[j]
            if change != 0:
                for i in range(size):
                    net[i] -= change * hessian[j, i]
        for j in range(size):
            over = (net[j] if positive[j] else abs(net[j])) - absolute[j]
            gains[j] = over * over / (hessian[j, j] + squared[j]) if over > floors[j] else 0.0
            gains[j] *= 1 - 1e-12 * j  # Of equal columns the first joins, whichever way they round.
        unsolved = False
        for k in range(count):
            j = order[k]
            scores[k], gains[j] = net[j] - absolute[j] * signs[j], 0.0
            unsolved |= abs(scores[k]) > floors[j]
        before = count
        for _ in range(0 if unsolved and not turn else JOINING + int(JOINING_SHARE * count)):
            j = int(gains.argmax())
            if not gains[j] > 0:
                break
            gains[j] = 0.0
            is_new = _append(hessian, j, squared[j], upper, order, count, work)
            if is_new or (may_slide and count == before):
                signs[j] = np.sign(net[j]) * (absolute[j] > 0 or positive[j])
                scores[count], count = net[j] - absolute[j] * signs[j], count + 1
        if count == before and (settled or not unsolved):
            break
        settled = count == before and turn > 0
        count = _descend(upper, order, count, scores, work, signs, coef)
    return count


@kernel
def minimise_along(
    hessian: Floats,
    origin: Floats,
    neg_gradient: Floats,
    absolutes: Floats,
    squared: Floats,
    positive: Flags,
    coef: Floats,
    upper: Floats,
    order: Indices,
    count: int,
    minima: Floats,
) -> int:
    """Minimise with each row of `absolutes` in turn, and write the rows of `minima`."""
    size = len(coef)
    roots, floors, steepest = np.empty(size), np.empty(size), 0.0
    for j in range(size):
        roots[j] = np.sqrt(max(hessian[j, j], 0.0))
        steepest = max(steepest, abs(neg_gradient[j]) / (roots[j] + 1e-300))
    for k in range(len(absolutes)):
        terms, absolute = steepest, absolutes[k]
        for j in range(size):
            terms += roots[j] * abs(coef[j] - origin[j])
        for j in range(size):
            floors[j] = ROUNDING * (roots[j] * terms + absolute[j])
        count = minimise(
            hessian,
            origin,
            neg_gradient,
            absolute,
            squared,
            positive,
            floors,
            coef,
            upper,
            order,
            count,
        )
        for j in range(size):
            minima[k, j] = coef[j]
    return count

"""The default errors of groups of a few rows, in one call.

The arguments are laid out as for the kernels that fitted the groups. A matrix of rows is held
transposed, so that loops run along the rows. Any group that needs more than a plain sandwich is
declined, with some margin, and is left to `gradfit.inference.infer`.
"""

import numpy as np
from numpy.typing import NDArray

from gradfit.inference.kernels import rules, window
from gradfit.losses.formulas import pinball
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.solvers.linalg.kernels.cholesky import factorise, unit_inverse

# A group ends with one of these statuses. It is the first of its measures, which start as zeros.
DECLINED, PLAIN, FEW_ROWS = range(3)
# A residual or a variance is plain if it is clear by this factor of any limit in `rules`.
CLEAR = 10.0
# Clusters are declined once they are this close to being few, so that rounding cannot decide.
NEARLY = 1.000001
# A Hessian is plain up to about this condition number, and a leverage up to this.
MAX_CONDITION, MAX_LEVERAGE = 1e4, 0.9999
# A cluster absorbs a shock to itself if it has this leverage on it.
ABSORBING = 0.999
# A cluster's scores may have cancelled if their sum is under this share of all the scores' sizes.
CANCELLED = 1e-6
# Multiplying by this scatters the bits of a value (Knuth's multiplicative hashing).
SCATTER = np.uint64(0x9E3779B97F4A7C15)


@helper(allocates=True)
def _product(left: Floats, right: Floats) -> Floats:
    out = np.zeros((len(left), right.shape[1]))
    for k in range(len(left)):
        for j in range(len(right)):
            factor = left[k, j]
            if factor:  # Most of the matrices on the left are triangular.
                for i in range(right.shape[1]):
                    out[k, i] += factor * right[j, i]
    return out


@helper(allocates=True)
def _transposed(matrix: Floats) -> Floats:
    out = np.zeros((matrix.shape[1], len(matrix)))
    for j in range(len(out)):
        for k in range(len(matrix)):
            out[j, k] = matrix[k, j]
    return out


@helper(allocates=True)
def _gram(columns: Floats, factors: Floats) -> Floats:
    out = np.zeros((len(columns), len(columns)))
    for k in range(len(columns)):
        for j in range(k + 1):
            total = 0.0
            for i in range(len(factors)):
                total += factors[i] * columns[k, i] * columns[j, i]
            out[k, j] = out[j, k] = total
    return out


@helper(allocates=True)
def _squares(columns: Floats) -> Floats:
    """Return the squared length of each row."""
    out = np.zeros(columns.shape[1])
    for column in columns:
        for i in range(len(out)):
            out[i] += column[i] * column[i]
    return out


@helper(allocates=True)
def _inverse_root(matrix: Floats, shift: float) -> tuple[Floats, bool]:
    """Add `shift` to the diagonal, and return the inverse's root and whether that is definite."""
    shifted, is_definite = _transposed(matrix), True
    for j in range(len(matrix)):
        shifted[j, j] += shift
    lower, _ = factorise(shifted, np.zeros(len(matrix)))
    root = unit_inverse(lower)
    for k in range(len(root)):
        is_definite &= lower[k, k] > 0
        for j in range(k + 1):
            root[k, j] *= lower[k, k]
    return root, is_definite


@helper(allocates=True)
def _fitted_rows(
    X: Floats, y: Floats, weights: Floats, ones: int, moments: Floats, coef: Floats
) -> tuple[Floats, Floats, Floats, Floats, float]:
    """Return the orthonormal columns, the residuals, and weights whose mean is 1.

    Then come the matrix that turns coefficients of those columns into the user's, and the largest
    residual that counts as zero.
    """
    n, width, mass = len(y), len(coef), 0.0
    centres, intercept = moments[width + 1], coef[0] - moments[width + 1, width]
    columns, residuals, scaled = np.zeros((width, n)), np.zeros(n), np.zeros(n)
    transform, centred, raw = np.zeros((width, width)), 0.0, abs(centres[width])
    for j in range(width):
        intercept += coef[j] * centres[j]
        centred += abs(coef[j]) * np.sqrt(moments[j, j]) * (j >= ones)
        raw += abs(coef[j] * centres[j])
        for k in range(j, width):
            transform[k, j] = moments[width + 2 + k, j]
    for i in range(n):
        columns[0, i], residual = 1.0, y[i] - centres[width] - ones * intercept
        for j in range(ones, width):
            columns[j, i] = X[i, j - ones] - centres[j]
            residual -= coef[j] * columns[j, i]
        residuals[i], scaled[i] = residual, weights[i] if len(weights) else 1.0
        mass += scaled[i]
    for i in range(n):
        scaled[i] *= n / mass
    to_user = _transposed(transform)
    for k in range(width):
        for j in range(1, k + 1):
            to_user[0, k] -= transform[k, j] * centres[j]
    centred += ones * abs(intercept) + np.sqrt(moments[width, width])
    zero = rules.ZERO_RESIDUAL * centred + rules.RESIDUAL_ROUNDING * (centred + raw)
    return _product(transform, columns), residuals, scaled, to_user, zero


@helper(allocates=True)
def _sandwich(to_user: Floats, hessian: Floats, meat: Floats, usual: float, out: Floats) -> bool:
    """Write the root of the covariance, and tell whether it is plain.

    An orthonormal column's coefficient has about the `usual` variance.
    """
    bread, has_bread = _inverse_root(hessian, 0.0)
    unit, has_meat = _inverse_root(meat, 0.0)
    inverse, is_plain = _product(_transposed(bread), bread), has_bread and has_meat
    root = _product(to_user, _product(inverse, _product(meat, _transposed(unit))))
    trace = largest = 0.0
    for j in range(len(root)):
        variance = expected = 0.0
        for k in range(len(root)):
            out[j, k] = root[j, k]
            variance += root[j, k] * root[j, k]
            expected += usual * to_user[j, k] * to_user[j, k]
        is_plain &= rules.VANISHING * CLEAR < variance / expected < rules.UNBOUNDED / CLEAR
        trace, largest = trace + hessian[j, j], max(largest, inverse[j, j])
    return is_plain and trace * largest < MAX_CONDITION * len(root)


@helper(allocates=True)
def _by_cluster(columns: Floats, factors: Floats, labels: Indices) -> Floats:
    """Sum the rows times their factors in each cluster."""
    count = 0
    for label in labels:
        count = max(count, label + 1)
    sums = np.zeros((len(columns), count))
    for k in range(len(columns)):
        for i in range(len(labels)):
            sums[k, labels[i]] += factors[i] * columns[k, i]
    return sums


@helper(allocates=True)
def _are_plain_clusters(
    X: Floats,
    columns: Floats,
    weights: Floats,
    scores: Floats,
    to_user: Floats,
    labels: Indices,
) -> bool:
    """Tell whether no term rests on one cluster or on a few, and no row has a leverage of 1."""
    n, is_plain, leverages = len(labels), True, _squares(columns)
    shocks, noises = _by_cluster(columns, weights, labels), _squares(_transposed(to_user))
    moves, lengths = _product(to_user, shocks), _squares(shocks)
    masses, totals = np.zeros(len(lengths)), _by_cluster(_transposed(X), scores, labels)
    for i in range(n):
        masses[labels[i]] += weights[i]
        is_plain &= weights[i] * leverages[i] < MAX_LEVERAGE * n
    for g in range(len(masses)):
        is_plain &= lengths[g] < ABSORBING * n * masses[g]
    # A row that a quantile passes through has no score, so a rare term may have one cluster left.
    for j in range(len(totals)):
        size, occupied = 0.0, 0
        for i in range(n):
            size += abs(scores[i] * X[i, j])
        for value in totals[j]:
            occupied += abs(value) > CANCELLED * size
        is_plain &= occupied > 1
    for j in range(len(moves) * (len(masses) >= rules.FEW_CLUSTERS)):
        total = squares = 0.0
        for move in moves[j]:
            total, squares = total + move * move, squares + move * move * move * move
        is_plain &= not rules.rests_on_few(total, squares, n * noises[j], NEARLY)
    return is_plain


@kernel
def squared_errors(
    groups: Indices,
    X: Floats,
    y: Floats,
    weights: Floats,
    edges: Indices,
    ones: int,
    labels: Indices,
    moments: Floats,
    coefs: Floats,
    roots: Floats,
    measures: Floats,
) -> None:
    """Find White's covariance (HC1). The measures are the status and the null model's loss.

    Unless `labels` is empty, there is one group, and they number its clusters (CR1).
    """
    for group in groups:
        start, stop, own = edges[group], edges[group + 1], moments[group]
        columns, residuals, scaled, to_user, zero = _fitted_rows(
            X[start:stop], y[start:stop], weights[start:stop], ones, own, coefs[group]
        )
        n, width, leverages = stop - start, len(columns), _squares(columns)
        factors, variance, most = np.zeros(n), 0.0, 0.0
        for i in range(n):
            squared = scaled[i] * residuals[i] * residuals[i] / (n - width)
            factors[i], variance = n * scaled[i] * squared, variance + squared
            most = max(most, scaled[i] * leverages[i] / n)
        hessian, meat = _gram(columns, scaled), _gram(columns, factors)
        is_plain = True
        if len(labels):
            for i in range(n):
                residuals[i] *= scaled[i]
            sums = _by_cluster(columns, residuals, labels)
            count = sums.shape[1]
            for g in range(count):
                factors[g] = rules.cluster_factor(count, n, n - width)
            meat = _gram(sums, factors[:count])
            is_plain = _are_plain_clusters(X, columns, scaled, residuals, to_user, labels)
        is_plain &= _sandwich(to_user, hessian, meat, variance / n, roots[group])
        if is_plain and most < MAX_LEVERAGE and np.sqrt(variance) > CLEAR * zero:
            measures[group, 0] = PLAIN
            measures[group, 1] = own[width, width] - ones * own[0, width] * own[0, width]


@helper(allocates=True)
def _ranked(given: Floats, weights: Floats, wanted: float) -> float:
    """Return the least value up to which the weights reach `wanted`, by quickselect."""
    count = len(given)
    values, masses = np.zeros(count), np.zeros(count)
    for i in range(count):
        values[i], masses[i] = given[i], weights[i] if len(weights) else 1.0
    turn = np.uint64(count)
    while True:
        turn = turn * SCATTER + np.uint64(1)  # No order of the rows leads to bad pivots.
        pivot = values[np.int64(turn >> np.uint64(33)) % count]
        below = upto = 0.0
        for i in range(count):
            below += masses[i] * (values[i] < pivot)
            upto += masses[i] * (values[i] <= pivot)
        if below < wanted <= upto:
            return pivot
        sign, kept = -1.0 if wanted <= below else 1.0, 0
        wanted -= upto * (sign > 0)
        for i in range(count):
            value = values[i]
            values[kept], masses[kept] = value, masses[i]
            kept += sign * value > sign * pivot
        if not kept:  # Rounding has left `wanted` beyond the total.
            return pivot
        count = kept


@helper(allocates=True)
def _is_discrete(bits: NDArray[np.uint64], sizes: Floats, reach: float) -> bool:
    """Count the different targets among the rows within `reach` of the fit, by their bits."""
    slots, distinct, inside = 4 * len(sizes), 0, 0
    holders = np.zeros(slots)  # A slot that is taken has its row's number, from 1.
    for i in range(len(sizes)):
        if sizes[i] <= reach:
            mixed = (bits[i] ^ (bits[i] >> np.uint64(32))) * SCATTER
            slot = np.int64((mixed >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32))
            while holders[slot] and bits[np.int64(holders[slot]) - 1] != bits[i]:
                slot = (slot + 1) % slots
            inside, distinct = inside + 1, distinct + (holders[slot] == 0)
            holders[slot] = i + 1
    return window.is_discrete(distinct, inside)


@helper(allocates=True)
def _jackknifed_meat(
    columns: Floats, scores: Floats, curvatures: Floats, hessian: Floats, labels: Indices
) -> Floats:
    """Add to each cluster's score a share of what the fit took from it, and sum their squares."""
    root, sums = _inverse_root(hessian, 0.0)[0], _by_cluster(columns, scores, labels)
    steps, corrected = _product(_transposed(root), _product(root, sums)), np.zeros(len(scores))
    for i in range(len(scores)):
        corrected[i] = scores[i]
        for k in range(len(columns)):
            corrected[i] += (
                rules.JACKKNIFE_SHARE * curvatures[i] * columns[k, i] * steps[k, labels[i]]
            )
    sums = _by_cluster(columns, corrected, labels)
    return _product(sums, _transposed(sums))


@kernel
def quantile_errors(
    groups: Indices,
    X: Floats,
    y: Floats,
    weights: Floats,
    edges: Indices,
    ones: int,
    labels: Indices,
    quantile: float,
    bandwidths: Floats,
    bits: NDArray[np.uint64],
    moments: Floats,
    coefs: Floats,
    roots: Floats,
    measures: Floats,
) -> None:
    """Find Powell's sandwich, by the steps of `gradfit.inference.covariance.powell`.

    `bits` is a view of y. The measures and the `labels` are as in `squared_errors`.
    """
    tail = min(quantile, 1 - quantile)
    for group in groups:
        start, stop, own = edges[group], edges[group + 1], moments[group]
        targets = y[start:stop]
        columns, residuals, scaled, to_user, zero = _fitted_rows(
            X[start:stop], targets, weights[start:stop], ones, own, coefs[group]
        )
        n, rank, tied, doubtful = stop - start, len(columns), 0, 0
        factors, sizes, squares = np.zeros(n), np.zeros(n), 0.0
        for i in range(n):
            sizes[i], factors[i] = abs(residuals[i]), scaled[i] * scaled[i]
            tied, doubtful = tied + (sizes[i] <= zero), doubtful + (sizes[i] <= CLEAR * zero)
            squares += factors[i]
        count, share, widest = window.window_size(tail, bandwidths[group], n - rank)
        is_mass = window.is_mass(tied, rank, count, window.count_noise(n, tail))
        if is_mass or doubtful > tied or window.is_too_thin(n, tail, rank):
            continue
        width = _ranked(sizes, weights[:0], count + rank + 0.5)
        if _is_discrete(bits[start:stop], sizes, width + zero):
            continue

        # In the columns `whitened`, a row's squared length is its leverage.
        root, _ = _inverse_root(_gram(columns, factors), 0.0)
        for k in range(rank):
            for j in range(rank):
                root[k, j] *= squares / n
        whitened, interpolated = _product(root, columns), window.interpolated_share(tied, rank)
        leverages = noisy_leverages = _squares(whitened)
        noisiest = 1.0
        while True:
            total, inside = 0.0, 0
            for i in range(n):
                reach = width * window.stretch_of(leverages[i], noisy_leverages[i], share, widest)
                # Rounding must not give a density to the row at the window's very edge.
                density = window.density_at(sizes[i], reach, zero, interpolated, n, n - rank)
                density *= sizes[i] < reach
                factors[i], total = scaled[i] * density, total + density
                inside += density > 0
            hessian = _gram(columns, factors)
            relative = _product(root, _product(hessian, _transposed(root)))
            for k in range(rank):
                for j in range(rank):
                    relative[k, j] *= n * n / (squares * total)
            _, is_enough = _inverse_root(relative, -window.least_curvature(noisiest))
            if is_enough or noisiest >= window.NOISIEST:
                break
            noisiest *= window.NOISIER
            noisy_leverages = _squares(_product(_inverse_root(relative, 1 / noisiest)[0], whitened))

        variance, is_plain = quantile * (1 - quantile), True
        if len(labels):
            for i in range(n):
                residuals[i] = scaled[i] * rules.kinked_derivatives(quantile, zero, residuals[i])
            meat = _jackknifed_meat(columns, residuals, factors, hessian, labels)
            is_plain = _are_plain_clusters(X, columns, scaled, residuals, to_user, labels)
        else:
            for i in range(n):
                kept = 1 - window.DISCOUNTED * interpolated * (sizes[i] <= zero)
                factors[i] = variance * kept * scaled[i] * scaled[i]
            meat = _gram(columns, factors)
        usual = window.usual_variance(quantile, n, total)
        if is_plain and _sandwich(to_user, hessian, meat, usual, roots[group]):
            constant, loss = _ranked(targets, scaled, quantile * n) if ones else 0.0, 0.0
            for i in range(n):
                loss += scaled[i] * pinball(targets[i] - constant, quantile)
            measures[group, 0] = FEW_ROWS if inside < window.SPARSE_WINDOW * rank else PLAIN
            measures[group, 1] = loss / n

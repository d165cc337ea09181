"""Cyclic reduction of a time-invariant chain, in O(log T) operations on small matrices.

Eliminating every other node of such a chain leaves another such chain. The summed covariances
are linear in the coarser chain's sums, so no step's covariance is ever formed.
"""

from typing import NamedTuple

import numpy as np

from symlimits.fit.kernels.small_matrices import inverse_cholesky

# How many nodes each elimination removed, and the diagonal of their inverse Cholesky factor.
_Pivots = list[tuple[int, np.ndarray]]

_UNCOUPLED = 1e-44  # the squared norm of a whitened coupling that rounding would swallow


class InvariantPrecision(NamedTuple):
    """A node's block is the sum of a part from each side: `first` or `left`, `right` or `last`.

    `pull` is minus the block [t + 1, t].
    """

    first: np.ndarray
    left: np.ndarray
    right: np.ndarray
    last: np.ndarray
    pull: np.ndarray


class SharedCovariance(NamedTuple):
    """One sequence's Cov(z_t) at both ends and summed, and its summed Cov(z_t, z_{t-1})."""

    first: np.ndarray
    last: np.ndarray
    total: np.ndarray
    cross: np.ndarray


def reduce_invariant(
    precision: InvariantPrecision, shift: np.ndarray
) -> tuple[SharedCovariance, float]:
    """Overwrite shift (H, T, N) with the means; return one sequence's covariance and log_det."""
    pivots: _Pivots = []
    covariance = _solve(precision, shift, pivots)
    counts, diagonals = zip(*pivots, strict=True)
    return covariance, 2 * float(np.dot(counts, np.log(diagonals)).sum())


def _solve(precision: InvariantPrecision, shift: np.ndarray, pivots: _Pivots) -> SharedCovariance:
    if shift.shape[1] == 1:
        whiten = inverse_cholesky(precision.first + precision.last)
        pivots.append((1, whiten.diagonal()))
        cov = whiten.T.dot(whiten)
        shift[:, 0] = cov.dot(shift[:, 0])
        return SharedCovariance(cov, cov, cov, np.zeros_like(cov))
    return (_without_odd if shift.shape[1] % 2 else _without_last)(precision, shift, pivots)


def _uncoupled(
    precision: InvariantPrecision, shift: np.ndarray, pivots: _Pivots
) -> SharedCovariance:
    """The coupling squares at each level, so the nodes are soon too far apart to feel it."""
    first, left, right, last, pull = precision
    covs, inner = [], shift.shape[1] - 2
    for block, nodes in (
        (first + right, shift[:, :1]),
        (left + right, shift[:, 1:-1]),
        (left + last, shift[:, -1:]),
    ):
        whiten = inverse_cholesky(block)
        pivots.append((nodes.shape[1], whiten.diagonal()))
        covs.append(whiten.T.dot(whiten))
        nodes[:] = covs[-1].dot(nodes.reshape(len(pull), -1)).reshape(nodes.shape)
    total = covs[0] + inner * covs[1] + covs[2]
    return SharedCovariance(covs[0], covs[2], total, np.zeros_like(pull))


def _without_last(
    precision: InvariantPrecision, shift: np.ndarray, pivots: _Pivots
) -> SharedCovariance:
    first, left, right, last, pull = precision
    whiten = inverse_cholesky(left + last)
    pivots.append((1, whiten.diagonal()))
    white_pull = whiten.dot(pull)
    gain, cov = whiten.T.dot(white_pull), whiten.T.dot(whiten)
    shift[:, -2] += gain.T.dot(shift[:, -1])
    shorter = InvariantPrecision(first, left, right, right - white_pull.T.dot(white_pull), pull)
    rest = _solve(shorter, shift[:, :-1], pivots)

    shift[:, -1] = cov.dot(shift[:, -1]) + gain.dot(shift[:, -2])
    cross = gain.dot(rest.last)
    cov += cross.dot(gain.T)
    return SharedCovariance(rest.first, cov, rest.total + cov, rest.cross + cross)


def _without_odd(
    precision: InvariantPrecision, shift: np.ndarray, pivots: _Pivots
) -> SharedCovariance:
    first, left, right, last, pull = precision
    size, n_odd = len(pull), shift.shape[1] // 2
    whiten = inverse_cholesky(left + right)
    white_before, white_after = whiten.dot(pull), whiten.dot(pull.T)
    gain_before, gain_after = whiten.T.dot(white_before), whiten.T.dot(white_after)
    if np.vdot(gain_before, gain_after.T) < _UNCOUPLED:
        return _uncoupled(precision, shift, pivots)
    pivots.append((n_odd, whiten.diagonal()))
    cov = whiten.T.dot(whiten)
    coarser = InvariantPrecision(
        first,
        left - white_after.T.dot(white_after),
        right - white_before.T.dot(white_before),
        last,
        white_after.T.dot(white_before),
    )
    odd, even = shift[:, 1::2].reshape(size, -1), shift[:, ::2].copy()
    flat, width = even.reshape(size, -1), shift.shape[2]
    before, after = flat[:, :-width], flat[:, width:]
    before += gain_before.T.dot(odd)
    after += gain_after.T.dot(odd)
    rest = _solve(coarser, even, pivots)

    odd = cov.dot(odd)
    odd += gain_before @ before
    odd += gain_after @ after
    shift[:, ::2], shift[:, 1::2] = even, odd.reshape(size, n_odd, width)
    with_before = gain_before.dot(rest.total - rest.last) + gain_after.dot(rest.cross)
    with_after = gain_after.dot(rest.total - rest.first) + gain_before.dot(rest.cross.T)
    total = n_odd * cov + with_before.dot(gain_before.T) + with_after.dot(gain_after.T)
    cross = with_before + with_after.T
    return SharedCovariance(rest.first, rest.last, rest.total + total, cross)

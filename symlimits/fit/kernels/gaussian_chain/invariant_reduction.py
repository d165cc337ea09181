"""Cyclic reduction of a time-invariant chain, in O(log T) operations on small matrices.

Eliminating all but every m-th node of such a chain leaves another such chain. The nodes between
two kept ones are one dense block, the same everywhere. The summed covariances are linear in the
coarser chain's sums, so no step's covariance is ever formed.
"""

from typing import NamedTuple

import numpy as np

from symlimits.fit.kernels.linalg import inverse_cholesky, log_diagonal_sum

# Of a dense block. Smaller ones take more levels and thinner products, larger ones more arithmetic.
_BLOCK_ROWS = 32
_UNCOUPLED = 1e-22  # a coupling that rounding would swallow, relative to the precision


class InvariantPrecision(NamedTuple):
    """A node's block is the sum of a part from each side: `first` or `left`, `right` or `last`.

    `coupling` is minus the block [t + 1, t].
    """

    first: np.ndarray
    left: np.ndarray
    right: np.ndarray
    last: np.ndarray
    coupling: np.ndarray


class SharedCovariance(NamedTuple):
    """One sequence's Cov(z_t) at both ends and summed, and its summed Cov(z_t, z_{t-1}).

    `log_det` is that of the sequence's joint covariance.
    """

    first: np.ndarray
    last: np.ndarray
    total: np.ndarray
    cross: np.ndarray
    log_det: float


def reduce_invariant(precision: InvariantPrecision, shift: np.ndarray) -> SharedCovariance:
    """Overwrite shift (H, N, T) with the means."""
    size, _, length = shift.shape
    stride = max(1, _BLOCK_ROWS // size) + 1
    if length <= stride * 3 // 2:
        return _whole(precision, shift)
    own = np.sqrt(np.minimum(precision.left.diagonal(), precision.first.diagonal()))
    if (np.abs(precision.coupling) < _UNCOUPLED * own * own[:, None]).all():
        return _uncoupled(precision, shift)
    if tail := (length - 1) % stride:
        return _without_tail(precision, shift, tail)
    return _without_gaps(precision, shift, stride)


def _whole(precision: InvariantPrecision, shift: np.ndarray) -> SharedCovariance:
    size = len(shift)
    whiten, log_det = _whitened(precision, shift.shape[2], precision.first, precision.last)
    cov = whiten.T.dot(whiten)
    _set_nodes(shift, cov.dot(_nodes(shift)))
    return SharedCovariance(cov[:size, :size], cov[-size:, -size:], *_sums(cov, size), log_det)


def _uncoupled(precision: InvariantPrecision, shift: np.ndarray) -> SharedCovariance:
    """Each level raises the coupling to a power, so the nodes are soon too far apart to feel it."""
    first, left, right, last, coupling = precision
    covs, log_det = [], 0.0
    for block, nodes in (
        (first + right, shift[..., :1]),
        (left + right, shift[..., 1:-1]),
        (left + last, shift[..., -1:]),
    ):
        whiten = inverse_cholesky(block)
        log_det += 2 * nodes.shape[2] * log_diagonal_sum(whiten)
        covs.append(whiten.T.dot(whiten))
        nodes[:] = covs[-1].dot(nodes.reshape(len(coupling), -1)).reshape(nodes.shape)
    total = covs[0] + (shift.shape[2] - 2) * covs[1] + covs[2]
    return SharedCovariance(covs[0], covs[2], total, np.zeros_like(coupling), log_det)


def _without_tail(precision: InvariantPrecision, shift: np.ndarray, count: int) -> SharedCovariance:
    size, (first, left, right, last, coupling) = len(shift), precision
    whiten, log_det = _whitened(precision, count, left, last)
    white_coupling = whiten[:, :size].dot(coupling)
    gain, cov = whiten.T.dot(white_coupling), whiten.T.dot(whiten)
    kept, tail = shift[..., :-count], _nodes(shift[..., -count:])
    kept[..., -1] += gain.T.dot(tail)
    shorter = InvariantPrecision(
        first, left, right, right - white_coupling.T.dot(white_coupling), coupling
    )
    rest = reduce_invariant(shorter, kept)

    _set_nodes(shift[..., -count:], cov.dot(tail) + gain.dot(kept[..., -1]))
    with_kept = gain.dot(rest.last)
    cov += with_kept.dot(gain.T)
    total, cross = _sums(cov, size)
    cross += rest.cross + with_kept[:size]
    ends = rest.first, cov[-size:, -size:]
    return SharedCovariance(*ends, rest.total + total, cross, rest.log_det + log_det)


def _without_gaps(
    precision: InvariantPrecision, shift: np.ndarray, stride: int
) -> SharedCovariance:
    (size, count, length), (first, left, right, last, coupling) = shift.shape, precision
    n_gaps, before, after = length // stride, slice(size), slice(-size, None)
    whiten, log_det = _whitened(precision, stride - 1, left, right)
    white_couplings = np.concatenate(
        [whiten[:, before].dot(coupling), whiten[:, after].dot(coupling.T)], 1
    )
    gains, cov = whiten.T.dot(white_couplings), whiten.T.dot(whiten)
    lost = white_couplings.T.dot(white_couplings)
    coarser = InvariantPrecision(
        first, left - lost[after, after], right - lost[before, before], last, lost[after, before]
    )
    # A column for each gap: its own nodes, then the kept ones on either side.
    gaps = shift[..., 1:].reshape(size, count, n_gaps, stride)[..., :-1].transpose(3, 0, 1, 2)
    columns, kept = np.empty((stride + 1, *gaps.shape[1:])), shift[..., ::stride].copy()
    columns[:-2] = gaps
    flat = columns.reshape(-1, count * n_gaps)
    on_before, on_after = gains.T.dot(flat[: len(cov)]).reshape(columns[-2:].shape)
    kept[..., :-1] += on_before
    kept[..., 1:] += on_after
    rest = reduce_invariant(coarser, kept)

    columns[-2], columns[-1], shift[..., ::stride] = kept[..., :-1], kept[..., 1:], kept
    gaps[:] = np.concatenate([cov, gains], 1).dot(flat).reshape(gaps.shape)
    sides = np.empty_like(lost)
    sides[before, before], sides[before, after] = rest.total - rest.last, rest.cross.T
    sides[after, before], sides[after, after] = rest.cross, rest.total - rest.first
    with_sides = gains.dot(sides)
    total, cross = _sums(n_gaps * cov + with_sides.dot(gains.T), size)
    cross += with_sides[before, before] + with_sides[after, after].T
    log_det = rest.log_det + n_gaps * log_det
    return SharedCovariance(rest.first, rest.last, rest.total + total, cross, log_det)


def _whitened(
    precision: InvariantPrecision, count: int, opening: np.ndarray, closing: np.ndarray
) -> tuple[np.ndarray, float]:
    """For `count` nodes in a row: W with WᵀW their covariance, and its log-determinant."""
    _, left, right, _, coupling = precision
    blocks = np.zeros((count, len(coupling), count, len(coupling)))
    diagonal = np.einsum("titj->tij", blocks)  # a view
    diagonal[:], diagonal[0] = left + right, opening + right
    diagonal[-1] = (left if count > 1 else opening) + closing
    np.negative(coupling, out=np.einsum("titj->tij", blocks[1:, :, :-1]))
    whiten = inverse_cholesky(blocks.reshape(count * len(coupling), -1))  # reads the lower triangle
    return whiten, 2 * log_diagonal_sum(whiten)


def _sums(cov: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the blocks on the diagonal, and of those just below it."""
    blocks = cov.reshape(-1, size, len(cov) // size, size)
    return blocks.trace(0, 0, 2), blocks.trace(-1, 0, 2)


def _nodes(shift: np.ndarray) -> np.ndarray:
    """(T H, N), from (H, N, T)."""
    return shift.transpose(2, 0, 1).reshape(-1, shift.shape[1])


def _set_nodes(shift: np.ndarray, nodes: np.ndarray) -> None:
    shift.transpose(2, 0, 1)[:] = nodes.reshape(-1, *shift.shape[:2])

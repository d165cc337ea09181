"""Cyclic reduction of a time-invariant chain, in O(log T) operations on small matrices.

Eliminating all but every m-th node of such a chain leaves another such chain. The nodes between
two kept ones are one dense block, the same everywhere. The summed covariances are linear in the
coarser chain's sums, so no step's covariance is ever formed.
"""

from typing import NamedTuple

import numpy as np

from ..linalg import inverse_cholesky, log_det_of_square

# Of a dense block. Smaller ones take more levels and thinner products, larger ones more arithmetic.
_BLOCK_ROWS = 32
_UNCOUPLED = 1e-22  # a coupling that rounding would swallow, relative to the precision
_BEFORE_ALONE = np.diag([1.0, 0.0])[..., None, None]  # of a stretch's two neighbours


class InvariantPrecision(NamedTuple):
    """A node's block is the sum of a part from each side: `first` or `left`, `right` or `last`.

    `coupling` is minus the block [t + 1, t]. Each is (H, H).
    """

    first: np.ndarray
    left: np.ndarray
    right: np.ndarray
    last: np.ndarray
    coupling: np.ndarray


def reduce_invariant(precision: InvariantPrecision, shift: np.ndarray) -> tuple[np.ndarray, float]:
    """Overwrites the shifts (H, N, T) of N sequences with their means, precision⁻¹ · shift.

    Gives one sequence's `GaussianPosterior.sums`, and the log-determinant of its covariance.
    """
    (size, count, length), (first, left, right, last, coupling) = shift.shape, precision
    stride = max(1, _BLOCK_ROWS // size) + 1
    if length <= stride * 3 // 2:
        return _whole(precision, shift)
    own = np.sqrt(np.minimum(left.diagonal(), first.diagonal()))
    if (np.abs(coupling) < _UNCOUPLED * own * own[:, None]).all():
        return _uncoupled(precision, shift)

    # The chain is: kept node, gap, kept node, ..., gap, kept node, and any tail. To the tail, a
    # last kept node that nothing couples to is the second neighbour.
    end = (length - 1) // stride * stride + 1
    kept = np.zeros((size, count, end // stride + 2))
    kept[..., :-1] = shift[..., :end:stride]
    in_gaps = shift[..., 1:end].reshape(size, count, -1, stride)[..., :-1]
    gaps = _Stretches(precision, in_gaps, kept[..., :-1], right, coupling)
    if has_tail := end < length:
        tail = _Stretches(precision, shift[..., None, end:], kept[..., -2:], last, 0 * coupling)
        last = right - tail.absorbed[0, 0]

    (on_before, _), (across, on_after) = gaps.absorbed
    coarser = InvariantPrecision(first, left - on_after, right - on_before, last, across)
    sums, log_det = reduce_invariant(coarser, kept[..., :-1])
    shift[..., :end:stride] = kept[..., :-1]

    at_first, at_last, total, cross = sums
    sides = np.array([[total - at_last, cross.T], [cross, total - at_first]])
    of_gaps = gaps.substitute(sides)
    sums[2:] = total + of_gaps[2], of_gaps[3]
    if has_tail:
        of_tail = tail.substitute(_BEFORE_ALONE * at_last)
        sums[1], log_det = of_tail[1], log_det + tail.log_det
        sums[2:] += of_tail[2:]
    return sums, log_det + gaps.log_det


def _whitened(
    precision: InvariantPrecision, length: int, opening: np.ndarray, closing: np.ndarray
) -> np.ndarray:
    """For so many nodes in a row, with these outer parts: W such that W'W is their covariance."""
    _, left, right, _, coupling = precision
    blocks = np.zeros((length, len(left), length, len(left)))
    diagonal = np.einsum("titj->tij", blocks)  # a view
    diagonal[:], diagonal[0] = left + right, opening + right
    diagonal[-1] = (left if length > 1 else opening) + closing
    np.einsum("titj->tij", blocks[1:, :, :-1])[:] = -coupling
    return inverse_cholesky(blocks.reshape(length * len(left), -1))  # reads the lower triangle


def _sums(cov: np.ndarray, size: int) -> np.ndarray:
    """The first and the last block on the diagonal, the sum of all, and that of those below it."""
    blocks = cov.reshape(-1, size, len(cov) // size, size)
    first, last = blocks[0, :, 0], blocks[-1, :, -1]
    return np.array([first, last, blocks.trace(0, 0, 2), blocks.trace(-1, 0, 2)])


def _whole(precision: InvariantPrecision, shift: np.ndarray) -> tuple[np.ndarray, float]:
    whiten = _whitened(precision, shift.shape[2], precision.first, precision.last)
    cov, nodes = whiten.T.dot(whiten), shift.transpose(2, 0, 1)
    nodes[:] = (cov @ nodes.reshape(len(cov), -1)).reshape(nodes.shape)
    return _sums(cov, len(shift)), float(log_det_of_square(whiten))


def _uncoupled(precision: InvariantPrecision, shift: np.ndarray) -> tuple[np.ndarray, float]:
    """Each level raises the coupling to a power, so the nodes are soon too far apart to feel it."""
    first, left, right, last, _ = precision
    whiten = np.array([inverse_cholesky(b) for b in (first + right, left + right, left + last)])
    covs, counts = whiten.mT @ whiten, np.array([1.0, shift.shape[2] - 2, 1.0])
    for cov, nodes in zip(covs, (shift[..., :1], shift[..., 1:-1], shift[..., -1:]), strict=True):
        nodes[:] = cov.dot(nodes.reshape(len(cov), -1)).reshape(nodes.shape)
    sums = [covs[0], covs[2], np.einsum("n,nij->ij", counts, covs), 0 * first]
    return np.array(sums), counts @ log_det_of_square(whiten)


class _Stretches:
    """Eliminates G stretches of L nodes, each of which lies between two kept nodes.

    `nodes` (H, N, G, L) and `kept` (H, N, G + 1) are views of shifts, and are written to.
    `closing` is the right part of a stretch's last block, and `onward` its coupling to the kept
    node after it. `absorbed` (2, 2, H, H) is what the two neighbours' joint precision loses.
    """

    def __init__(
        self,
        precision: InvariantPrecision,
        nodes: np.ndarray,
        kept: np.ndarray,
        closing: np.ndarray,
        onward: np.ndarray,
    ) -> None:
        size, count, repeats, length = nodes.shape
        self._nodes, self._kept = nodes.transpose(3, 0, 1, 2), kept
        whiten = _whitened(precision, length, precision.left, closing)
        self.log_det = repeats * float(log_det_of_square(whiten))

        # Given its neighbours, a stretch is N(cov · shift + gains · neighbours, cov).
        to_before = whiten[:, :size].dot(precision.coupling)
        to_after = whiten[:, -size:].dot(onward.T)
        white_couplings = np.concatenate([to_before, to_after], axis=1)
        self._cov, self._gains = whiten.T.dot(whiten), whiten.T.dot(white_couplings)
        absorbed = white_couplings.T.dot(white_couplings)
        self.absorbed = absorbed.reshape(2, size, 2, size).swapaxes(1, 2)
        # A column for each stretch: its own nodes, and then room for its two neighbours.
        self._columns = np.empty((length + 2, size, count, repeats))
        self._columns[:-2] = self._nodes
        passed_on = self._gains.T @ self._columns[:-2].reshape(length * size, -1)
        on_before, on_after = passed_on.reshape(2, size, count, repeats)
        kept[..., :-1] += on_before
        kept[..., 1:] += on_after

    def substitute(self, sides: np.ndarray) -> np.ndarray:
        """Once `kept` holds means, sets those of the nodes.

        `sides` (2, 2, H, H) is the two neighbours' joint covariance, summed over the stretches.
        Gives their `_sums`, with the cross-covariances of the two neighbours included.
        """
        length, size, _, repeats = self._nodes.shape
        self._columns[-2], self._columns[-1] = self._kept[..., :-1], self._kept[..., 1:]
        columns = self._columns.reshape((length + 2) * size, -1)
        means = np.concatenate([self._cov, self._gains], 1) @ columns
        self._nodes[:] = means.reshape(self._nodes.shape)
        with_sides = self._gains.dot(sides.swapaxes(1, 2).reshape(2 * size, -1))
        sums = _sums(repeats * self._cov + with_sides.dot(self._gains.T), size)
        sums[3] += with_sides[:size, :size] + with_sides[-size:, size:].T
        return sums

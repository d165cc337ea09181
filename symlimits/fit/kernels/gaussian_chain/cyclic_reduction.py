"""Gaussians with a block-tridiagonal precision, by eliminating every other node at once."""

from typing import NamedTuple

import numpy as np

from ..linalg import inverse_cholesky, log_det_of_square, times, transposed


class ChainMoments(NamedTuple):
    """means (n, H), covs (n, H, H), Cov(z_{t+1}, z_t) (n - 1, H, H), and `log_dets` (n,).

    Those add up to log |covariance| over any stretch that is not coupled to the rest.
    """

    means: np.ndarray
    covs: np.ndarray
    cross: np.ndarray
    log_dets: np.ndarray


def reduce_chain(diagonal: np.ndarray, coupling: np.ndarray, shift: np.ndarray) -> ChainMoments:
    """The moments of exp(Σ shift_t·z_t - z_t' diagonal_t z_t / 2 + z_{t+1}' coupling_t z_t).

    `diagonal` is (n, H, H), `coupling` (n - 1, H, H) and `shift` (n, H). The odd nodes are
    eliminated, the even ones solved as a chain of half the length, and the odd ones substituted.
    """
    if len(diagonal) == 1:
        whiten = inverse_cholesky(diagonal)
        cov = whiten.mT @ whiten
        return ChainMoments(times(cov, shift), cov, coupling, log_det_of_square(whiten))

    # Every odd node has an even one before it, and the first `inner` have one after it too.
    n_odd, inner = len(diagonal) // 2, (len(diagonal) - 1) // 2
    whiten = inverse_cholesky(diagonal[1::2])
    whiten_t = transposed(whiten)
    white_before = whiten @ coupling[::2]
    white_after_t = coupling[1::2] @ whiten_t[:inner]
    white_after = transposed(white_after_t)
    gain_before, gain_after = whiten_t @ white_before, whiten_t[:inner] @ white_after

    even_diagonal, even_shift = diagonal[::2].copy(), shift[::2].copy()
    even_diagonal[:n_odd] -= transposed(white_before) @ white_before
    even_diagonal[1:] -= white_after_t @ white_after
    even_shift[:n_odd] += times(gain_before.mT, shift[1::2])
    even_shift[1:] += times(gain_after.mT, shift[1::2][:inner])
    even = reduce_chain(even_diagonal, white_after_t @ white_before[:inner], even_shift)

    means, covs, cross = np.empty(shift.shape), np.empty(diagonal.shape), np.empty(coupling.shape)
    means[::2], covs[::2] = even.means, even.covs
    conditional_cov = whiten_t @ whiten
    means[1::2] = times(conditional_cov, shift[1::2]) + times(gain_before, even.means[:n_odd])
    means[1::2][:inner] += times(gain_after, even.means[1:])

    gain_before_t, gain_after_t = transposed(gain_before), transposed(gain_after)
    cross[::2] = gain_before @ even.covs[:n_odd]
    cross[::2][:inner] += gain_after @ even.cross
    cross[1::2] = even.covs[1:] @ gain_after_t + even.cross @ gain_before_t[:inner]
    covs[1::2] = conditional_cov + cross[::2] @ gain_before_t
    covs[1::2][:inner] += (gain_after @ cross[1::2]).mT
    log_dets = np.empty(len(diagonal))
    log_dets[::2], log_dets[1::2] = even.log_dets, log_det_of_square(whiten)
    return ChainMoments(means, covs, cross, log_dets)

"""Kalman smoothing through the joint precision Λ of all steps: the fast form.

Λ is block-tridiagonal. With the whitened noise W (z_t - A z_{t-1} - drift) of each move, a step's
block is its site, plus W'W from the move into it, plus A'W'WA from the move out of it.
"""

import sys

import numpy as np

from ..linalg import diagonals, inverse_cholesky, log_det_of_square, times, transposed
from .chain import GaussianChain, GaussianPosterior, summed
from .cyclic_reduction import reduce_chain
from .invariant_reduction import InvariantPrecision, reduce_invariant

_MAX_INFLATION, _MAX_ERROR_PER_STEP = 1e6, 1e-11
# One time-invariant reduction costs about as much as this many steps of the varying one.
_STEPS_PER_INVARIANT_REDUCTION = 200


def smooth_by_precision(chain: GaussianChain, per_step: bool) -> GaussianPosterior:
    """Raises LinAlgError where rounding could leave fewer than about nine digits."""
    first_mean, first_cov, transition, drift, step_cov, site, site_shift, lengths = chain
    whiten_first, whiten = inverse_cholesky(first_cov), inverse_cholesky(step_cov)
    first, arriving = whiten_first.mT @ whiten_first, (whiten_t := transposed(whiten)) @ whiten
    white_transition = whiten @ transition
    leaving = transposed(white_transition) @ white_transition
    coupling = whiten_t @ white_transition
    shift = chain.vectors(times(arriving, drift), times(first, first_mean))
    shift += site_shift
    shift[:-1] -= chain.vectors(times(coupling.mT, drift), 0.0)[1:]

    is_invariant = first.ndim == coupling.ndim == site.ndim == 2
    invariant_cost = (len(set(lengths.tolist())) - 1) * _STEPS_PER_INVARIANT_REDUCTION
    if is_invariant and not per_step and invariant_cost < len(shift):
        precision = InvariantPrecision(first + site, arriving + site, leaving, 0 * site, coupling)
        means, log_dets, sums, steps = _solve_invariant(chain, precision, shift)
    else:
        diagonal = chain.matrices(arriving, first) + site
        diagonal[:-1] += chain.matrices(leaving, 0.0)[1:]
        means, log_dets, sums, steps = _solve_varying(chain, diagonal, coupling, shift)

    # At the means, log prior - log q is a ratio of determinants, less the energy of the noise.
    starts, noise = chain.starts, times(whiten, means)
    noise -= times(whiten, drift)
    noise[1:] -= times(white_transition[1:] if coupling.ndim == 3 else white_transition, means[:-1])
    terms = log_det_of_square(whiten) - np.einsum("mi,mi->m", noise, noise)
    first_noise = times(whiten_first, means[starts] - first_mean)
    terms[starts] = log_det_of_square(whiten_first) - np.vecdot(first_noise, first_noise)
    log_priors = np.add.reduceat(terms, starts)
    return GaussianPosterior(means, (log_priors + log_dets) / 2, sums, steps if per_step else None)


# The means (M, H), each sequence's log |Λ⁻¹| (N,), and a posterior's `sums` and `steps`.
_Solution = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]


def _solve_varying(
    chain: GaussianChain, diagonal: np.ndarray, coupling: np.ndarray, shift: np.ndarray
) -> _Solution:
    """All sequences are one chain, with no coupling where a sequence starts."""
    means, covs, cross, log_dets = reduce_chain(diagonal, chain.matrices(coupling, 0.0)[1:], shift)
    stiffness = diagonals(diagonal)
    _check_rounding(stiffness * diagonals(covs), np.vdot(stiffness, means**2) / len(means))
    steps = np.zeros((2, *covs.shape))
    steps[0], steps[1, 1:] = covs, cross
    return means, np.add.reduceat(log_dets, chain.starts), summed(chain, *steps), steps


def _solve_invariant(
    chain: GaussianChain, precision: InvariantPrecision, shift: np.ndarray
) -> _Solution:
    """Sequences of one length share their covariances. The means overwrite `shift`."""
    lengths, starts, size = chain.lengths, chain.starts, shift.shape[1]
    log_dets, sums = np.empty(len(lengths)), np.zeros((4, size, size))
    for length in sorted(set(lengths.tolist())):
        alike = lengths == length
        steps = slice(None) if alike.all() else np.repeat(alike, lengths)
        nodes = shift.T[:, steps].reshape(size, -1, length)
        own_sums, log_dets[alike] = reduce_invariant(precision, nodes)
        shift.T[:, steps] = nodes.reshape(size, -1)
        sums += alike.sum() * own_sums

    first, last, total, _ = diagonals(sums)
    at_first, at_later = diagonals(np.add([precision.first, precision.left], precision.right))
    later = (total - first) / max(len(shift) - len(lengths), 1)
    inflation = [at_first * first / len(lengths), at_later * last / len(lengths), at_later * later]
    first_squares, squares = (np.vecdot(rows.T, rows.T) for rows in (shift[starts], shift))
    magnitude = (at_first @ first_squares + at_later @ squares) / len(shift)
    _check_rounding(np.array(inflation), magnitude)
    return shift, log_dets, sums, None


def _check_rounding(inflation: np.ndarray, magnitude: float) -> None:
    """Refuses a result that rounding in the precision Λ may have spoilt.

    Elimination is exact for a Λ whose entries are off by about ε √(Λ_ii Λ_jj). That moves the
    covariances by a relative ε times the inflation Λ_ii Σ_ii. It moves the means too, which costs
    the log-likelihood ε² times the inflation times the magnitude Σ_i Λ_ii mean_i² in each step.
    """
    worst = inflation.max()
    error_per_step = sys.float_info.epsilon**2 * worst * magnitude
    if not (worst < _MAX_INFLATION and error_per_step < _MAX_ERROR_PER_STEP):
        raise np.linalg.LinAlgError("The joint precision is too ill-conditioned")

"""Kalman smoothing through the joint precision: the fast form.

Both smoothers raise LinAlgError where rounding could leave fewer than about nine digits.
"""

import numpy as np

from symlimits.fit.kernels.gaussian_chain.cyclic_reduction import reduce_chain
from symlimits.fit.kernels.gaussian_chain.invariant_reduction import (
    InvariantPrecision,
    reduce_invariant,
)
from symlimits.fit.kernels.gaussian_chain.types import (
    GaussianChain,
    GaussianPosterior,
    posterior_from_steps,
)
from symlimits.fit.kernels.linalg import (
    diagonals,
    inverse_cholesky,
    log_det_of_square,
    log_diagonal_sum,
    times,
    transposed,
)

_EPSILON = float(np.finfo(float).eps)
_MAX_INFLATION = 1e6
_MAX_ERROR_PER_STEP = 1e-11


def smooth_varying(chain: GaussianChain) -> GaussianPosterior:
    """Treat all sequences as one chain, with no coupling where a sequence starts."""
    if chain.step_cov.ndim == 2:
        whiten = chain.at_every_step(
            inverse_cholesky(chain.step_cov), inverse_cholesky(chain.first_cov)
        )
    else:
        whiten = inverse_cholesky(chain.at_every_step(chain.step_cov, chain.first_cov))
    transition = chain.at_every_step(chain.transition, 0.0)[1:]
    offsets = chain.offsets().T
    whiten_t, white_transition = transposed(whiten), whiten[1:] @ transition
    white_offsets = times(whiten, offsets)

    diagonal = whiten_t @ whiten + chain.site_precision
    diagonal[:-1] += transposed(white_transition) @ white_transition
    shift = chain.site_shift + times(whiten_t, white_offsets)
    shift[:-1] -= times(white_transition.mT, white_offsets[1:])
    means, covs, cross, log_dets = reduce_chain(diagonal, whiten_t[1:] @ white_transition, shift)

    stiffness = diagonals(diagonal)
    _check_rounding(stiffness * diagonals(covs), np.vdot(stiffness, means**2) / len(means))
    noise = means - offsets
    noise[1:] -= times(transition, means[:-1])
    noise = times(whiten, noise)
    step_ratios = (log_det_of_square(whiten) + log_dets - _row_squares(noise)) / 2
    cross = np.concatenate([np.zeros_like(covs[:1]), cross])
    return posterior_from_steps(chain, means, covs, cross, log_dets.sum(), step_ratios)


def smooth_invariant(chain: GaussianChain, by_sequence: bool = False) -> GaussianPosterior:
    """For constant matrices and sequences of one length, which share their covariances."""
    count, length, size = len(chain.lengths), int(chain.lengths[0]), len(chain.transition)
    whiten_first, whiten = inverse_cholesky(chain.first_cov), inverse_cholesky(chain.step_cov)
    first_precision, step_precision = whiten_first.T.dot(whiten_first), whiten.T.dot(whiten)
    white_transition = whiten.dot(chain.transition)
    precision = InvariantPrecision(
        first=first_precision + chain.site_precision,
        left=step_precision + chain.site_precision,
        right=white_transition.T.dot(white_transition),
        last=np.zeros((size, size)),
        coupling=whiten.T.dot(white_transition),
    )
    firsts, first_mean = np.s_[:, ::length], chain.first_mean.reshape(-1, size).T
    if chain.drift.ndim == 1:
        drift = chain.drift[:, None]
        arriving, leaving = step_precision.dot(drift), precision.coupling.T.dot(drift)
        offsets = np.zeros((size, 1, length))
        offsets[:, 0, 1:] = arriving
        offsets[:, 0, :-1] -= leaving
    else:
        drifts = chain.drift.T.copy()
        drifts[firsts] = 0
        drift, offsets = drifts[:, 1:], step_precision @ drifts
        offsets[:, :-1] -= precision.coupling.T @ drift
        offsets = offsets.reshape(size, count, length)
    steps = np.add(chain.site_shift.T.reshape(size, count, length), offsets, order="C")
    means = steps.reshape(size, -1)
    means[firsts] += first_precision.dot(first_mean)
    shared = reduce_invariant(precision, steps)

    outgoing = precision.right.diagonal() * (length > 1)
    at_first, at_last = precision.first.diagonal() + outgoing, precision.left.diagonal()
    inflation = [at_first * shared.first.diagonal()]
    if length > 1:
        later_mean_variance = (shared.total - shared.first).diagonal() / (length - 1)
        inflation += [at_last * shared.last.diagonal(), (at_last + outgoing) * later_mean_variance]
    first_squares = _row_squares(means[firsts])
    magnitude = at_first @ first_squares
    magnitude += (at_last + outgoing) @ np.maximum(_row_squares(means) - first_squares, 0)
    _check_rounding(np.array(inflation), magnitude / means.shape[1])

    both = np.concatenate([white_transition, whiten]) @ means  # a thin product costs by the call
    noise = np.subtract(both[:size, :-1], both[size:, 1:], out=both[:size, :-1])
    noise += whiten.dot(drift)
    noise[:, length - 1 :: length] = 0  # no move leads from one sequence to the next
    first_noise = whiten_first.dot(means[firsts] - first_mean)
    log_whiten = log_diagonal_sum(whiten_first) + (length - 1) * log_diagonal_sum(whiten)
    energy = float(_row_squares(noise).sum() + np.vdot(first_noise, first_noise))
    log_height, log_ratios = log_whiten + 0.5 * shared.log_det, None
    if by_sequence:
        energies = np.append(_row_squares(noise.T), 0.0).reshape(count, length).sum(1)
        log_ratios = log_height - (energies + _row_squares(first_noise.T)) / 2
    return GaussianPosterior(
        means=means.T,
        first_cov_sum=count * shared.first,
        last_cov_sum=count * shared.last,
        cov_sum=count * shared.total,
        cross_sum=count * shared.cross,
        log_det=count * shared.log_det,
        log_ratio=count * log_height - 0.5 * energy,
        log_ratios=log_ratios,
    )


def _row_squares(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows)


def _check_rounding(inflation: np.ndarray, magnitude: float) -> None:
    """Refuse a result that rounding in the precision Λ may have spoilt.

    Elimination is exact for a Λ whose entries are off by about ε √(Λ_ii Λ_jj). That moves the
    covariances by a relative ε times the inflation Λ_ii Σ_ii. It moves the means too, which costs
    the log-likelihood ε² times the inflation times the magnitude Σ_i Λ_ii mean_i² in each step.
    """
    worst = inflation.max()
    error_per_step = _EPSILON**2 * worst * magnitude
    if not (worst < _MAX_INFLATION and error_per_step < _MAX_ERROR_PER_STEP):
        raise np.linalg.LinAlgError("The joint precision is too ill-conditioned")

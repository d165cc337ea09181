"""Smoothing a chain whose first covariance is nearly singular, as it is after few sequences.

EM gives such a covariance wherever there are fewer sequences than a step has latents.
The first step is filtered in covariance form. That leaves the later steps a start as wide as
their own noise, which the precision form can take.
"""

from collections.abc import Callable

import numpy as np

from symlimits.fit.kernels.gaussian_chain.types import GaussianChain, GaussianPosterior
from symlimits.fit.kernels.linalg import (
    inverse_cholesky,
    log_det_of_square,
    semidefinite_root,
    times,
)
from symlimits.fit.kernels.time_blocks import first_steps


def smooth_after_first(
    chain: GaussianChain,
    per_step: bool,
    smooth_rest: Callable[[GaussianChain, bool], GaussianPosterior],
) -> GaussianPosterior:
    """Raises LinAlgError where `smooth_rest` does, or if a sequence has only one step."""
    if chain.lengths.min() == 1:
        raise np.linalg.LinAlgError("No step follows the first")
    starts, count, identity = chain.starts, len(chain.starts), np.eye(chain.site_shift.shape[1])
    later = np.ones(len(chain.site_shift), dtype=bool)
    later[starts] = False

    def rows(array: np.ndarray, rank: int, chosen: np.ndarray) -> np.ndarray:
        return array if array.ndim == rank else array[chosen]

    site = rows(chain.site_precision, 2, starts)
    transition, noise = rows(chain.transition, 2, starts + 1), rows(chain.step_cov, 2, starts + 1)
    prior_root = semidefinite_root(chain.first_cov)
    shrink = inverse_cholesky(identity + prior_root.mT @ site @ prior_root).mT
    root = prior_root @ shrink
    surprise = times(root.mT, chain.site_shift[starts] - times(site, chain.first_mean))
    filtered, moved = chain.first_mean + times(root, surprise), transition @ root
    predicted = times(transition, filtered) + rows(chain.drift, 1, starts + 1)
    predicted_cov = moved @ moved.mT + noise

    matrices = chain.first_cov, chain.transition, chain.step_cov, chain.site_precision
    per_step = per_step or any(matrix.ndim == 3 for matrix in matrices)
    seconds = first_steps(chain.lengths - 1)
    shorter = GaussianChain(
        predicted,
        predicted_cov,
        rows(chain.transition, 2, later),
        rows(chain.drift, 1, later),
        rows(chain.step_cov, 2, later),
        rows(chain.site_precision, 2, later),
        chain.site_shift[later],
        chain.lengths - 1,
        seconds,
    )
    rest = smooth_rest(shorter, per_step)

    # Given the second step, the first is N(filtered + gain · surprise, back backᵀ).
    white_moved = inverse_cholesky(noise) @ moved
    tighten = inverse_cholesky(identity + white_moved.mT @ white_moved).mT
    back, whiten = root @ tighten, inverse_cholesky(predicted_cov)
    gain = root @ (whiten @ moved).mT @ whiten
    change = times(gain, rest.means[seconds] - predicted)
    second_cov = rest.first_cov_sum / count if rest.covs is None else rest.covs[seconds]
    first_cross = second_cov @ gain.mT
    first_cov = back @ back.mT + gain @ first_cross

    def total(matrices: np.ndarray) -> np.ndarray:
        return count * matrices if matrices.ndim == 2 else matrices.sum(0)

    def joined(firsts: np.ndarray | float, others: np.ndarray) -> np.ndarray:
        steps = np.empty((len(later), *others.shape[1:]))
        steps[starts], steps[later] = firsts, others
        return steps

    covs = cross = None
    if rest.covs is not None and rest.cross is not None:
        covs, cross = joined(first_cov, rest.covs), joined(0.0, rest.cross)
        cross[starts + 1] = first_cross
    white = times(shrink, surprise)
    gradient = chain.site_shift[starts] - times(site, filtered + change / 2)
    log_ratios = (log_det_of_square(shrink) - np.vecdot(white, white)) / 2 - np.vecdot(
        gradient, change
    )
    return GaussianPosterior(
        means=joined(filtered + change, rest.means),
        first_cov_sum=total(first_cov),
        last_cov_sum=rest.last_cov_sum,
        cov_sum=rest.cov_sum + total(first_cov),
        cross_sum=rest.cross_sum + total(first_cross),
        log_det=rest.log_det + 2 * sum(_log_det(m, count) for m in (prior_root, shrink, tighten)),
        log_ratio=rest.log_ratio + float(log_ratios.sum()),
        covs=covs,
        cross=cross,
        log_ratios=None if rest.log_ratios is None else rest.log_ratios + log_ratios,
    )


def _log_det(matrices: np.ndarray, count: int) -> float:
    """Summed over `count` sequences, which may share one matrix."""
    return count * float(np.mean(np.linalg.slogdet(matrices).logabsdet))

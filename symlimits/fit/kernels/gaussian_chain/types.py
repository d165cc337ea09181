"""What the Kalman smoothers take and give."""

from typing import NamedTuple

import numpy as np


class GaussianChain(NamedTuple):
    """The arguments of `kalman.smooth`, and the step at which each sequence starts."""

    first_mean: np.ndarray
    first_cov: np.ndarray
    transition: np.ndarray
    drift: np.ndarray
    step_cov: np.ndarray
    site_precision: np.ndarray
    site_shift: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray

    def at_every_step(self, value: np.ndarray, at_starts: np.ndarray | float) -> np.ndarray:
        """A new (M, H, H) array of `value`, with other entries where sequences start."""
        n_steps, n_latents = self.site_shift.shape
        stacked = np.broadcast_to(value, (n_steps, n_latents, n_latents)).copy()
        stacked[self.starts] = at_starts
        return stacked

    def offsets(self) -> np.ndarray:
        """The constant part of each step's prior mean, as (H, M)."""
        offsets = np.broadcast_to(self.drift, self.site_shift.shape).T.copy()
        offsets.T[self.starts] = self.first_mean
        return offsets


class GaussianPosterior(NamedTuple):
    """The posterior q of all sequences.

    means: (M, H).
    first_cov_sum, last_cov_sum, cov_sum: Cov(z_t) summed over first, last and all steps.
    cross_sum: Cov(z_t, z_{t-1}) summed over all steps but the first ones.
    log_det: the log-determinant of q's joint covariance; -inf if a prior covariance is singular.
    log_ratio: log prior(means) - log q(means), or its limit if a prior covariance is singular.
    covs, cross: the terms (M, H, H) of the sums, if asked for; cross is 0 at first steps.
    log_ratios: each sequence's share (N,) of `log_ratio`, along with those.
    """

    means: np.ndarray
    first_cov_sum: np.ndarray
    last_cov_sum: np.ndarray
    cov_sum: np.ndarray
    cross_sum: np.ndarray
    log_det: float
    log_ratio: float
    covs: np.ndarray | None = None
    cross: np.ndarray | None = None
    log_ratios: np.ndarray | None = None


def posterior_from_steps(
    chain: GaussianChain,
    means: np.ndarray,
    covs: np.ndarray,
    cross: np.ndarray,
    log_det: float,
    step_ratios: np.ndarray,
) -> GaussianPosterior:
    log_ratios = np.add.reduceat(step_ratios, chain.starts)
    first, last = covs[chain.starts], covs[chain.starts + chain.lengths - 1]
    first_sum, last_sum, cov_sum, cross_sum = (
        np.einsum("mij->ij", blocks) for blocks in (first, last, covs, cross)
    )
    return GaussianPosterior(
        means,
        first_sum,
        last_sum,
        cov_sum,
        cross_sum,
        log_det,
        log_ratios.sum(),
        covs,
        cross,
        log_ratios,
    )

"""The exact posterior of linear-Gaussian chains."""

from typing import Any

import numpy as np

from symlimits.fit.kernels.gaussian_chain.covariance_smoother import smooth_covariance_form
from symlimits.fit.kernels.gaussian_chain.narrow_start import smooth_after_first
from symlimits.fit.kernels.gaussian_chain.precision_smoother import smooth_invariant, smooth_varying
from symlimits.fit.kernels.gaussian_chain.types import GaussianChain, GaussianPosterior
from symlimits.fit.kernels.time_blocks import checked_lengths, first_steps

# One time-invariant reduction costs about as much as this many steps of the varying one.
_STEPS_PER_INVARIANT_REDUCTION = 200


def smooth(
    first_mean: np.ndarray,
    first_cov: np.ndarray,
    transition: np.ndarray,
    drift: np.ndarray,
    step_cov: np.ndarray,
    site_precision: np.ndarray,
    site_shift: np.ndarray,
    lengths: np.ndarray,
    *,
    per_step: bool = False,
) -> GaussianPosterior:
    """Smooth N concatenated sequences of M steps in all, with H latents in each step.

    The prior is z_1 ~ N(first_mean, first_cov), z_t ~ N(transition z_{t-1} + drift, step_cov), and
    each step has a site exp(site_shift·z - z' site_precision z / 2). site_shift is (M, H). The
    first mean and covariance may have a leading axis N, and the others a leading axis M, whose row
    m is the move into step m and is ignored where a sequence starts. Covariances and precisions
    must be positive semidefinite.

    The log-likelihood is log_ratio + Σ log p(y_t | z_t = means[t]), in which nothing cancels.
    """
    lengths = checked_lengths(lengths, len(site_shift))
    chain = GaussianChain(
        first_mean=np.asarray(first_mean, dtype=float),
        first_cov=np.asarray(first_cov, dtype=float),
        transition=np.asarray(transition, dtype=float),
        drift=np.asarray(drift, dtype=float),
        step_cov=np.asarray(step_cov, dtype=float),
        site_precision=np.asarray(site_precision, dtype=float),
        site_shift=np.asarray(site_shift, dtype=float),
        lengths=lengths,
        starts=first_steps(lengths),
    )
    try:
        # Overflow here only ever fails the guard.
        with np.errstate(all="ignore"):
            try:
                posterior = _smooth_by_precision(chain, per_step)
            except np.linalg.LinAlgError:
                posterior = smooth_after_first(chain, per_step, _smooth_by_precision)
    except np.linalg.LinAlgError:
        with np.errstate(under="ignore"):
            posterior = smooth_covariance_form(chain)
    return posterior if per_step else posterior._replace(covs=None, cross=None, log_ratios=None)


def _smooth_by_precision(chain: GaussianChain, per_step: bool) -> GaussianPosterior:
    matrices = chain.first_cov, chain.transition, chain.step_cov, chain.site_precision
    if any(matrix.ndim == 3 for matrix in matrices) or (per_step and len(chain.lengths) == 1):
        return smooth_varying(chain)
    if (chain.lengths == chain.lengths[0]).all():
        return _smooth_one_length(chain, per_step)
    distinct = np.unique(chain.lengths)
    if len(distinct) * _STEPS_PER_INVARIANT_REDUCTION > len(chain.site_shift):
        return smooth_varying(chain)

    groups = [np.flatnonzero(chain.lengths == length) for length in distinct]
    steps = [
        (chain.starts[group, None] + np.arange(length)).ravel()
        for group, length in zip(groups, distinct, strict=True)
    ]
    parts = [
        _smooth_one_length(_select(chain, group, its_steps), per_step)
        for group, its_steps in zip(groups, steps, strict=True)
    ]
    return _merge(parts, np.concatenate(groups), np.concatenate(steps))


def _smooth_one_length(chain: GaussianChain, per_step: bool) -> GaussianPosterior:
    posterior = smooth_invariant(chain, per_step)
    if not per_step:
        return posterior
    one = smooth_varying(_select(chain, np.arange(1), np.arange(chain.lengths[0])))
    assert one.covs is not None and one.cross is not None
    repeats = len(chain.lengths), 1, 1
    return posterior._replace(covs=np.tile(one.covs, repeats), cross=np.tile(one.cross, repeats))


def _select(chain: GaussianChain, sequences: np.ndarray, steps: np.ndarray) -> GaussianChain:
    """Some sequences of a chain whose matrices are constant."""
    return chain._replace(
        first_mean=chain.first_mean[sequences] if chain.first_mean.ndim == 2 else chain.first_mean,
        drift=chain.drift[steps] if chain.drift.ndim == 2 else chain.drift,
        site_shift=chain.site_shift[steps],
        lengths=chain.lengths[sequences],
        starts=first_steps(chain.lengths[sequences]),
    )


def _merge(
    parts: list[GaussianPosterior], sequences: np.ndarray, steps: np.ndarray
) -> GaussianPosterior:
    """Add up the sums, and put the parts' rows back at `sequences` or `steps`."""
    merged: dict[str, Any] = {}
    for name, values in zip(GaussianPosterior._fields, zip(*parts, strict=True), strict=True):
        if name not in ("means", "covs", "cross", "log_ratios"):
            merged[name] = sum(values)
        elif values[0] is not None:
            rows = np.concatenate(values)
            merged[name] = np.empty_like(rows)
            merged[name][sequences if name == "log_ratios" else steps] = rows
    return GaussianPosterior(**merged)

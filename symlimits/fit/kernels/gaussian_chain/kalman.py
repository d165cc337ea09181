"""The exact posterior of linear-Gaussian chains, by the fastest smoother that is accurate."""

from contextlib import suppress

import numpy as np

from ..linalg import inverse_cholesky, semidefinite_root, times
from .chain import GaussianChain, GaussianPosterior
from .covariance_smoother import smooth_by_covariance
from .precision_smoother import smooth_by_precision

_NARROWEST = 1e-100  # a first variance of 0 becomes this, in units of a step's noise


@np.errstate(all="ignore")  # an overflow in the precision form only makes it refuse
def smooth(chain: GaussianChain, per_step: bool = False) -> GaussianPosterior:
    """The posterior has its `steps` if `per_step` asks for them, and else only their sums."""
    with suppress(np.linalg.LinAlgError):
        return smooth_by_precision(chain, per_step)
    with suppress(np.linalg.LinAlgError):
        return _smooth_narrow_start(chain, per_step)
    posterior = smooth_by_covariance(chain)
    return posterior if per_step else posterior._replace(steps=None)


def _smooth_narrow_start(chain: GaussianChain, per_step: bool) -> GaussianPosterior:
    """Smooths a chain whose first covariance is nearly singular, as EM makes it on few sequences.

    Elimination loses no digits to a huge precision that lies along an axis, about a mean of 0. So
    the state is written as z = first_mean + basis · x, where x has a diagonal first covariance
    and white noise.
    """
    first_mean, first_cov, transition, drift, step_cov, site, shift, lengths = chain
    if first_cov.ndim == 3:
        raise np.linalg.LinAlgError("The sequences have no basis in common")
    whiten = inverse_cholesky(step_cov if step_cov.ndim == 2 else step_cov[-1])
    axes, widths, _ = np.linalg.svd(whiten @ semidefinite_root(first_cov))
    inverse = axes.T @ whiten
    basis = np.linalg.inv(inverse)
    origin = first_mean if first_mean.ndim == 1 else np.repeat(first_mean, lengths, axis=0)
    in_basis = GaussianChain(
        first_mean=np.zeros(len(basis)),
        first_cov=np.diag(np.maximum(widths**2, _NARROWEST)),
        transition=inverse @ transition @ basis,
        drift=times(inverse, times(transition, origin) - origin + drift),
        step_cov=inverse @ step_cov @ inverse.T,
        site_precision=basis.T @ site @ basis,
        site_shift=times(basis.T, shift - times(site, origin)),
        lengths=lengths,
    )
    means, log_ratios, sums, steps = smooth_by_precision(in_basis, per_step)
    steps = None if steps is None else basis @ steps @ basis.T
    means = origin + times(basis, means)
    return GaussianPosterior(means, log_ratios, basis @ sums @ basis.T, steps)

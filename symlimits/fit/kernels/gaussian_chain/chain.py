"""What the Kalman smoothers take and give.

N sequences lie end to end, with M steps in all and H latents in each step.
"""

from typing import NamedTuple

import numpy as np

from ..time_blocks import first_steps


class GaussianChain(NamedTuple):
    """z_1 ~ N(first_mean, first_cov) and z_t ~ N(transition z_{t-1} + drift, step_cov).

    The data gives each step a site, exp(site_shift·z - z' site_precision z / 2).

    | field | shape |
    |---|---|
    | first_mean; first_cov | (H,) or (N, H); (H, H) or (N, H, H) |
    | drift | (H,) or (M, H) |
    | transition, step_cov, site_precision | (H, H) or (M, H, H) |
    | site_shift | (M, H) |
    | lengths | (N,) |

    Row m of a move leads into step m. Where a sequence starts it has no effect, but must be valid.
    Covariances and precisions are positive semidefinite.
    """

    first_mean: np.ndarray
    first_cov: np.ndarray
    transition: np.ndarray
    drift: np.ndarray
    step_cov: np.ndarray
    site_precision: np.ndarray
    site_shift: np.ndarray
    lengths: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return first_steps(self.lengths)

    def matrices(self, later: np.ndarray, first: np.ndarray | float) -> np.ndarray:
        """A new (M, H, H) array that is `first` where a sequence starts, and else `later`."""
        stacked = np.empty((*self.site_shift.shape, self.site_shift.shape[1]))
        stacked[:], stacked[self.starts] = later, first
        return stacked

    def vectors(self, later: np.ndarray, first: np.ndarray | float) -> np.ndarray:
        """The same for (M, H). The steps run along memory, which is faster where H is small."""
        stacked = np.empty(self.site_shift.shape, order="F")
        stacked[:], stacked[self.starts] = later, first
        return stacked


class GaussianPosterior(NamedTuple):
    """The posterior q of all sequences.

    | field | shape | meaning |
    |---|---|---|
    | means | (M, H) | E z_t |
    | log_ratios | (N,) | log prior(means) - log q(means), or its limit for a singular prior |
    | sums | (4, H, H) | Σ Cov(z_t) over first, last and all steps; Σ Cov(z_t, z_{t-1}) |
    | steps | (2, M, H, H) or None | each Cov(z_t); each Cov(z_t, z_{t-1}), 0 at first steps |

    A sequence's log-likelihood is its log ratio plus Σ log p(y_t | z_t = means[t]), in which
    nothing cancels.
    """

    means: np.ndarray
    log_ratios: np.ndarray
    sums: np.ndarray
    steps: np.ndarray | None


def summed(chain: GaussianChain, covs: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """The `sums` of a posterior, from its `steps`."""
    parts = covs[chain.starts], covs[chain.starts - 1], covs, cross
    return np.array([np.einsum("mij->ij", part) for part in parts])

"""The exact posterior of discrete Markov chains."""

import numpy as np

from .chain import DiscreteChain, DiscretePosterior
from .log_messages import log_posterior
from .scaled_messages import scaled_posterior


@np.errstate(under="ignore")
def forward_backward(
    log_first: np.ndarray,
    log_step: np.ndarray,
    log_emission: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray | None = None,
) -> DiscretePosterior:
    """Smooths q(z) ∝ first(z_1) ∏ step(z_{t-1}, z_t) ∏ emission_t(z_t), for N sequences.

    | argument | shape, for K states and M steps in all |
    |---|---|
    | log_first | (K,) or (N, K) |
    | log_step | (K, K), or (M, K, K) where row m leads into step m and a first step's is ignored |
    | log_emission | (K, M) |
    | lengths, weights | (N,). The weights count only in pairs that are summed |

    No factor need be normalised, and -inf or about -1e200 means impossible. An impossible sequence
    gets a hugely negative evidence, and probabilities that are finite but meaningless.
    """
    log_first = np.broadcast_to(log_first, (len(lengths), len(log_emission)))
    chain = DiscreteChain(log_first, log_step, log_emission, lengths, weights)
    return scaled_posterior(chain) or log_posterior(chain)

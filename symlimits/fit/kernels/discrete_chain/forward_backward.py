"""The exact posterior of discrete Markov chains."""

import numpy as np

from symlimits.fit.kernels.discrete_chain.log_messages import log_posterior
from symlimits.fit.kernels.discrete_chain.scaled_messages import scaled_posterior
from symlimits.fit.kernels.discrete_chain.types import DiscreteChain, DiscretePosterior
from symlimits.fit.kernels.time_blocks import checked_lengths


def forward_backward(
    log_first: np.ndarray,
    log_step: np.ndarray,
    log_emission: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray | None = None,
) -> DiscretePosterior:
    """Smooth N concatenated sequences of M steps in all, over K states.

    log_first is (K,) or (N, K). log_step is (K, K) [previous, current], or (M, K, K) with row m
    the move into step m, ignored where a sequence starts. log_emission is (K, M). None of them
    need be normalised, and -inf or about -1e200 means impossible. An impossible sequence gets a
    hugely negative evidence, and probabilities that are finite but meaningless. `weights` (N,)
    weigh the sequences in the pairs, where those are summed.
    """
    log_emission = np.asarray(log_emission, dtype=float)
    n_states, n_steps = log_emission.shape
    lengths = checked_lengths(lengths, n_steps)
    log_first = np.broadcast_to(np.asarray(log_first, dtype=float), (len(lengths), n_states))
    chain = DiscreteChain(
        log_first, np.asarray(log_step, dtype=float), log_emission, lengths, weights
    )
    with np.errstate(under="ignore"):
        posterior, trusted = scaled_posterior(chain)
        if trusted.all():
            return posterior
        if not trusted.any():
            return log_posterior(chain)
        redone = log_posterior(chain.select(~trusted))
        steps = np.repeat(~trusted, lengths)
        posterior.log_evidence[~trusted] = redone.log_evidence
        posterior.probs[:, steps] = redone.probs
        if chain.varies:
            posterior.pairs[steps] = redone.pairs
        else:
            posterior.pairs[:] = scaled_posterior(chain.select(trusted))[0].pairs + redone.pairs
        return posterior

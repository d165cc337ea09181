"""What the two forms of forward-backward take and give."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from symlimits.fit.kernels.time_blocks import TimeBlocks

LOG_IMPOSSIBLE = -1e200

_SECONDS_PER_LOCAL_TIME = 3e-5
_TRANSFER_ENTRIES = 2**16


class DiscretePosterior(NamedTuple):
    """log_evidence (N,), probs (K, M) and pairs [previous, current].

    pairs is summed to (K, K) for a constant log_step, else (M, K, K) with zeros at the starts.
    """

    log_evidence: np.ndarray
    probs: np.ndarray
    pairs: np.ndarray


class DiscreteChain(NamedTuple):
    """log_first (N, K), log_step (K, K) or (M, K, K), log_emission (K, M), lengths (N,), and the
    sequences' weights (N,) in the summed pairs.
    """

    log_first: np.ndarray
    log_step: np.ndarray
    log_emission: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray | None = None

    @property
    def varies(self) -> bool:
        return self.log_step.ndim == 3

    def select(self, chosen: np.ndarray) -> "DiscreteChain":
        """The sequences where the mask `chosen` holds."""
        steps = np.repeat(chosen, self.lengths)
        log_step = self.log_step[steps] if self.varies else self.log_step
        log_emission = self.log_emission.compress(steps, axis=1)
        weights = None if self.weights is None else self.weights[chosen]
        return DiscreteChain(
            self.log_first[chosen], log_step, log_emission, self.lengths[chosen], weights
        )

    def blocks(self, seconds_per_transfer: float) -> TimeBlocks:
        """Cut the sequences only if that saves more looping than the transfer matrices cost."""
        n_states, n_steps = self.log_emission.shape
        longest = int(self.lengths.max())
        n_blocks = max(16, min(_TRANSFER_ENTRIES // n_states**2, 4 * isqrt(n_steps)))
        # An odd length keeps the blocks from competing for the same cache sets.
        block_length = (n_steps // n_blocks + 1) | 1
        saved = (longest - 2 * block_length - 8) * _SECONDS_PER_LOCAL_TIME
        worthwhile = saved > n_steps * seconds_per_transfer
        return TimeBlocks(self.lengths, block_length if worthwhile else longest)

    def packed_log_step(self, blocks: TimeBlocks) -> np.ndarray:
        """A copy (K, K, M) if it varies, else (K, K, 1), with finite entries only."""
        if not self.varies:
            return np.maximum(self.log_step, LOG_IMPOSSIBLE)[..., None]
        packed = np.ascontiguousarray(blocks.pack(self.log_step, axis=0).transpose(1, 2, 0))
        packed[..., blocks.opening] = 0.0
        return np.maximum(packed, LOG_IMPOSSIBLE, out=packed)

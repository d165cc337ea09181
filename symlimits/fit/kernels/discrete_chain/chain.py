"""What the two forms of forward-backward take and give.

N sequences lie end to end, with M steps in all and K states.
"""

from math import isqrt
from typing import NamedTuple

import numpy as np

from ..time_blocks import TimeBlocks

LOG_IMPOSSIBLE = -1e200

_SECONDS_PER_LOCAL_TIME = 3e-5
_TRANSFER_ENTRIES = 2**16


class DiscretePosterior(NamedTuple):
    """`log_evidence` (N,), `probs` (K, M), and `pairs` [previous state, state].

    The pairs are summed to (K, K) if all moves are alike. Else they are (M, K, K), and 0 where a
    sequence starts.
    """

    log_evidence: np.ndarray
    probs: np.ndarray
    pairs: np.ndarray


class DiscreteChain(NamedTuple):
    """The arguments of `forward_backward`, with a `log_first` for each sequence."""

    log_first: np.ndarray
    log_step: np.ndarray
    log_emission: np.ndarray
    lengths: np.ndarray
    weights: np.ndarray | None = None

    @property
    def varies(self) -> bool:
        return self.log_step.ndim == 3

    def blocks(self, seconds_per_transfer: float) -> TimeBlocks:
        """Cuts the sequences only if that saves more looping than the transfer matrices cost."""
        n_states, n_steps = self.log_emission.shape
        longest = int(self.lengths.max())
        n_blocks = max(16, min(_TRANSFER_ENTRIES // n_states**2, 4 * isqrt(n_steps)))
        # An odd length keeps the blocks from competing for the same cache sets.
        block_length = (n_steps // n_blocks + 1) | 1
        saved = (longest - 2 * block_length - 8) * _SECONDS_PER_LOCAL_TIME
        worthwhile = saved > n_steps * seconds_per_transfer
        return TimeBlocks(self.lengths, block_length if worthwhile else longest)

    def packed(self, blocks: TimeBlocks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """New arrays of the log factors, with the packed steps on their last axes.

        They are those of the opening blocks' first steps (K, N), of the moves (K, K, M or 1), and
        of the emissions (K, M). The first two are finite.
        """
        first = self.log_first[blocks.sequence[blocks.opening]].T
        step = self.log_step[..., None]
        if self.varies:
            step = blocks.pack(self.log_step, axis=0).transpose(1, 2, 0)
            step[..., blocks.opening] = 0.0
        first, step = (np.maximum(logs, LOG_IMPOSSIBLE, order="C") for logs in (first, step))
        return first, step, blocks.pack(self.log_emission)

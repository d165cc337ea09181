"""The most probable path of discrete Markov chains."""

import numpy as np

from ..time_blocks import TimeBlocks
from .chain import LOG_IMPOSSIBLE


def viterbi(
    log_first: np.ndarray, log_step: np.ndarray, log_emission: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """The state (M,) at each step. The arguments are those of `forward_backward`."""
    n_states, n_steps = log_emission.shape
    blocks = TimeBlocks(lengths)  # all sequences advance together
    emission = np.maximum(blocks.pack(log_emission.T, axis=0), LOG_IMPOSSIBLE)
    arriving = blocks.pack(log_step.mT, axis=0) if log_step.ndim == 3 else log_step.T
    sources = np.empty((n_steps, n_states), dtype=np.min_scalar_type(n_states))

    first = np.broadcast_to(log_first, (len(lengths), n_states))[blocks.sequence]
    best = np.maximum(first, LOG_IMPOSSIBLE) + emission[blocks.slices[0]]
    for now in blocks.slices[1:]:
        running = best[: now.stop - now.start]
        scores = running[:, None] + (arriving[now] if log_step.ndim == 3 else arriving)
        sources[now] = scores.argmax(axis=2)
        np.add(scores.max(axis=2), emission[now], out=running)

    path, state, ranks = np.empty(n_steps, dtype=np.intp), best.argmax(axis=1), np.arange(len(best))
    for now in reversed(blocks.slices):
        count = now.stop - now.start
        path[now] = state[:count]
        state[:count] = sources[now][ranks[:count], state[:count]]
    return blocks.unpack(path)

"""Forward-backward on log-probabilities: the form that is safe for any input.

The backward messages are the forward messages of the reversed chain. Impossible entries are kept
finite, so that no difference is ever inf - inf.
"""

import numpy as np

from ..time_blocks import first_steps
from .chain import LOG_IMPOSSIBLE, DiscreteChain, DiscretePosterior

_LOG_FLOOR = -600.0  # numpy's exp is many times slower where it underflows
_PAIR_ENTRIES = 2**16


def log_posterior(chain: DiscreteChain) -> DiscretePosterior:
    emission = np.maximum(chain.log_emission, LOG_IMPOSSIBLE)
    peaks, step = emission.max(axis=0), np.maximum(chain.log_step, LOG_IMPOSSIBLE)
    emission -= peaks
    predicted, log_scales = _forward(chain._replace(log_emission=emission))
    back = np.roll(step[::-1].mT, 1, axis=0) if chain.varies else step.T
    log_last = np.zeros(chain.log_first.shape)
    reverse = DiscreteChain(log_last, back, emission[:, ::-1], chain.lengths[::-1])
    backward = _forward(reverse)[0][:, ::-1]
    filtered, onward = predicted + emission, emission + backward

    starts, pairs = first_steps(chain.lengths), np.zeros(step.shape)
    of_sequences = np.ones(len(starts)) if chain.weights is None else chain.weights
    weights = np.repeat(of_sequences, chain.lengths)
    later = np.delete(np.arange(len(peaks)), starts)
    for now in np.array_split(later, 1 + len(later) * len(emission) ** 2 // _PAIR_ENTRIES):
        moves = step[now].transpose(1, 2, 0) if chain.varies else step[..., None]
        joint = _softmax(filtered.take(now - 1, 1)[:, None] + moves + onward.take(now, 1), (0, 1))
        if chain.varies:
            pairs[now] = joint.transpose(2, 0, 1)
        else:
            pairs += joint @ weights[now]
    log_evidence = np.add.reduceat(log_scales + peaks, starts)
    return DiscretePosterior(log_evidence, _softmax(filtered + backward, 0), pairs)


def _forward(chain: DiscreteChain) -> tuple[np.ndarray, np.ndarray]:
    """log p(z_t | the emissions before t) (K, M), and each step's share of the log evidence."""
    n_states, sources = len(chain.log_emission), _possible_sources(chain)
    blocks = chain.blocks(3e-9 * n_states * sources.size)
    first, step, emission = chain.packed(blocks)
    step = step[sources, np.arange(n_states)]

    def predict(message: np.ndarray, now: slice) -> np.ndarray:
        moves = message[..., : now.stop - now.start].take(sources, axis=-2)
        predicted = _log_sum_exp(moves + (step[..., now] if chain.varies else step), -3)
        if now.start == 0:
            predicted[..., blocks.opening] = first
        return predicted

    message = np.zeros((n_states, blocks.count))
    if blocks.is_cut:  # each block's product of factors, [state before, last state], links them
        identity = np.where(np.eye(n_states), 0.0, LOG_IMPOSSIBLE)
        transfers = np.repeat(identity[..., None], blocks.count, axis=2)
        for now in blocks.slices:
            product = predict(transfers, now) + emission[:, now]
            transfers[..., : product.shape[2]] = product - product.max(axis=(0, 1))
        for before, after in zip(blocks.rank, blocks.rank[1:], strict=False):
            found = np.logaddexp.reduce(message[:, None, before] + transfers[..., before])
            message[:, after] = found - np.logaddexp.reduce(found)

    predicted, log_scales = np.empty_like(emission), np.empty(emission.shape[1])
    for now in blocks.slices:
        predicted[:, now] = predict(message, now)
        message = predicted[:, now] + emission[:, now]
        log_scales[now] = _log_sum_exp(message, 0)
        message -= log_scales[now]
    return blocks.unpack(predicted), blocks.unpack(log_scales)


def _possible_sources(chain: DiscreteChain) -> np.ndarray:
    """Columns that list every state from which each state can be reached.

    The chains that need logarithms tend to be sparse, and then these lists are short.
    """
    best_step = np.fmax.reduce(chain.log_step) if chain.varies else chain.log_step
    possible = ~(best_step < LOG_IMPOSSIBLE / 1e50)
    return np.argsort(~possible, axis=0, kind="stable")[: max(1, possible.sum(axis=0).max())]


def _log_sum_exp(logits: np.ndarray, axis: int) -> np.ndarray:
    peak = logits.max(axis=axis, keepdims=True)
    return np.log(np.exp(np.maximum(logits - peak, _LOG_FLOOR)).sum(axis)) + peak.squeeze(axis)


def _softmax(logits: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    logits = logits - logits.max(axis=axis, keepdims=True)
    weights = np.exp(np.maximum(logits, _LOG_FLOOR)) * (logits > _LOG_FLOOR)
    return weights / weights.sum(axis=axis, keepdims=True)

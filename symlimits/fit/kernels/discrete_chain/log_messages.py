"""Forward-backward on log-probabilities: the form that is safe for any input.

Impossible entries are kept finite, so that no difference is ever inf - inf.
"""

import numpy as np

from symlimits.fit.kernels.discrete_chain.types import (
    LOG_IMPOSSIBLE,
    DiscreteChain,
    DiscretePosterior,
)
from symlimits.fit.kernels.time_blocks import TimeBlocks, first_steps

# numpy's exp is many times slower where it underflows.
_LOG_FLOOR = -600.0


def log_posterior(chain: DiscreteChain) -> DiscretePosterior:
    sources = _possible_sources(chain)
    blocks = chain.blocks(3e-9 * len(chain.log_emission) * sources.size)
    sweeps = _Sweeps(chain, blocks, sources)
    entering, leaving = sweeps.boundary_messages()
    filtered, log_scale = sweeps.forward(entering)
    probs, pairs = sweeps.backward(entering, leaving, filtered)

    log_evidence = np.add.reduceat(blocks.unpack(log_scale), first_steps(chain.lengths))
    if chain.varies:
        pairs = blocks.unpack(pairs.transpose(2, 0, 1), axis=0)
    return DiscretePosterior(log_evidence, blocks.unpack(probs), pairs)


class _Sweeps:
    """The log-factors in packed order, and the recursions over all blocks at once."""

    def __init__(self, chain: DiscreteChain, blocks: TimeBlocks, sources: np.ndarray) -> None:
        self.blocks, self.varies, self.sources = blocks, chain.varies, sources
        self.weights = None if chain.weights is None else chain.weights[blocks.sequence]
        self.first = np.maximum(chain.log_first[blocks.sequence[blocks.opening]].T, LOG_IMPOSSIBLE)
        self.emission = np.maximum(blocks.pack(chain.log_emission), LOG_IMPOSSIBLE)
        self.emission_peak = self.emission.max(axis=0)
        self.emission -= self.emission_peak
        self.step = chain.packed_log_step(blocks)
        self.step_from_sources = self.step[sources, np.arange(len(self.emission))]

    def boundary_messages(self) -> tuple[np.ndarray, np.ndarray]:
        """The forward message before each block and the backward one at its last step."""
        blocks = self.blocks
        entering, leaving = np.zeros((2, len(self.emission), blocks.count))
        if not blocks.is_cut:
            return entering, leaving
        transfers = self._transfers()
        by_place = np.argsort(blocks.place, kind="stable")
        groups = np.split(by_place, np.bincount(blocks.place).cumsum()[:-1])[1:]
        links = [(blocks.rank[blocks.order[later] - 1], later) for later in groups]
        for earlier, later in links:
            message = _log_sum_exp(entering[:, None, earlier] + transfers[..., earlier], axis=0)
            entering[:, later] = message - _log_sum_exp(message.copy(), axis=0)
        for earlier, later in reversed(links):
            message = _log_sum_exp(transfers[..., later] + leaving[:, later], axis=1)
            leaving[:, earlier] = message - message.max(axis=0)
        return entering, leaving

    def forward(self, entering: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The filtered log-probabilities, and each step's share of the log-evidence."""
        filtered, log_scale = np.empty_like(self.emission), np.empty(self.emission.shape[1])
        message = entering
        for now in self.blocks.slices:
            message = self._advance(message[:, : now.stop - now.start], now)
            log_scale[now] = _log_sum_exp(message.copy(), axis=0)
            message -= log_scale[now]
            filtered[:, now] = message
        return filtered, log_scale + self.emission_peak

    def backward(
        self, entering: np.ndarray, leaving: np.ndarray, filtered: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The smoothed probabilities and pairs."""
        slices, probs = self.blocks.slices, np.empty_like(filtered)
        pairs = np.zeros(self.step.shape if self.varies else self.step.shape[:2])
        for time in reversed(range(len(slices))):
            now = slices[time]
            running = now.stop - now.start
            message = leaving[:, :running]
            probs[:, now] = _softmax(filtered[:, now] + message, axis=0)

            step = self.step[..., now] if self.varies else self.step
            onward = step + (self.emission[:, now] + message)
            before = (filtered[:, slices[time - 1]] if time else entering)[:, None, :running]
            joint = _softmax(before + onward, axis=(0, 1))
            if time == 0:
                joint[..., self.blocks.opening] = 0.0
            if self.varies:
                pairs[..., now] = joint
            else:
                pairs += (
                    joint.sum(axis=2) if self.weights is None else joint @ self.weights[:running]
                )
            earlier = _log_sum_exp(onward, axis=1)
            np.subtract(earlier, earlier.max(axis=0), out=message)
        return probs, pairs

    def _transfers(self) -> np.ndarray:
        """Each block's product of factors up to scale: [state before, last state, block]."""
        identity = np.where(np.eye(len(self.emission)), 0.0, LOG_IMPOSSIBLE)
        transfers = np.repeat(identity[..., None], self.blocks.count, axis=2)
        for now in self.blocks.slices:
            running = transfers[..., : now.stop - now.start]
            product = self._advance(running, now)
            np.subtract(product, product.max(axis=(0, 1)), out=running)
        return transfers

    def _advance(self, message: np.ndarray, now: slice) -> np.ndarray:
        moves = message.take(self.sources, axis=-2)
        moves += self.step_from_sources[..., now] if self.varies else self.step_from_sources
        predicted = _log_sum_exp(moves, axis=-3)
        if now.start == 0:
            predicted[..., self.blocks.opening] = self.first
        predicted += self.emission[:, now]
        return predicted


def _possible_sources(chain: DiscreteChain) -> np.ndarray:
    """Columns that list every state from which each state can be reached.

    The chains that need logarithms tend to be sparse, and then these lists are short.
    """
    best_step = np.fmax.reduce(chain.log_step) if chain.varies else chain.log_step
    possible = ~(best_step < LOG_IMPOSSIBLE / 1e50)
    return np.argsort(~possible, axis=0, kind="stable")[: max(1, possible.sum(axis=0).max())]


def _log_sum_exp(scratch: np.ndarray, axis: int) -> np.ndarray:
    peak = scratch.max(axis=axis, keepdims=True)
    scratch -= peak
    np.exp(np.maximum(scratch, _LOG_FLOOR, out=scratch), out=scratch)
    return np.log(scratch.sum(axis=axis)) + peak.squeeze(axis)


def _softmax(scratch: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    scratch -= scratch.max(axis=axis, keepdims=True)
    in_range = scratch > _LOG_FLOOR
    np.exp(np.maximum(scratch, _LOG_FLOOR, out=scratch), out=scratch)
    scratch *= in_range
    scratch /= scratch.sum(axis=axis, keepdims=True)
    return scratch

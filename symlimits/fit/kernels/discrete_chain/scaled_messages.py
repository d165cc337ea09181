"""Forward-backward on scaled probabilities: the fast form.

Every factor is scaled to peak just below 1 and raised to a floor. In the chain so defined nothing
that matters can underflow, so its posterior is exact. It differs from the true one by at most its
own mass on paths through a raised factor, and the messages bound that mass.
"""

import numpy as np

from symlimits.fit.kernels.discrete_chain.types import (
    LOG_IMPOSSIBLE,
    DiscreteChain,
    DiscretePosterior,
)
from symlimits.fit.kernels.time_blocks import TimeBlocks, first_steps

# Three factors at this floor still multiply to a normal number; subnormal ones are slow.
_LOG_FLOOR = -230.0
_NEGLIGIBLE_MASS = 1e-25
_FORGOTTEN = 1e-14
_STEPS_BETWEEN_CHECKS = 8


def scaled_posterior(chain: DiscreteChain) -> tuple[DiscretePosterior, np.ndarray]:
    """The posterior, and a mask of the sequences for which it is right to rounding."""
    n_states = len(chain.log_emission)
    cubic_cost = 6e-10 if chain.varies else 6e-11
    blocks = chain.blocks(n_states**2 * (1e-9 + cubic_cost * n_states))
    sweeps = _Sweeps(chain, blocks)
    entering, leaving = sweeps.boundary_messages()
    probs, scale = sweeps.forward(entering)
    pairs, raised_mass = sweeps.backward(entering, leaving, probs, scale)

    starts = first_steps(chain.lengths)
    trusted = np.maximum.reduceat(blocks.unpack(raised_mass), starts) < _NEGLIGIBLE_MASS
    # What may stem from the floors alone is dropped, so impossible states get exactly 0.
    np.putmask(probs, probs <= np.minimum(raised_mass, _NEGLIGIBLE_MASS), 0.0)
    log_evidence = np.add.reduceat(blocks.unpack(np.log(scale) + sweeps.log_peak), starts)
    if chain.varies:
        pairs = blocks.unpack(pairs.transpose(2, 0, 1), axis=0)
    probs = blocks.unpack(probs, out=sweeps.emission)
    return DiscretePosterior(log_evidence, probs, pairs), trusted


class _Sweeps:
    """The floored factors in packed order, and the recursions over all blocks at once."""

    def __init__(self, chain: DiscreteChain, blocks: TimeBlocks) -> None:
        self.blocks, self.varies = blocks, chain.varies
        self.weights = None if chain.weights is None else chain.weights[blocks.sequence]
        self.first = chain.log_first[blocks.sequence[blocks.opening]].T.copy()
        self.step = chain.packed_log_step(blocks)
        self.emission = blocks.pack(chain.log_emission)

        self.log_peak = _exponentiate(self.emission)
        move_peak = np.broadcast_to(_exponentiate(self.step), self.log_peak.shape).copy()
        move_peak[blocks.opening] = _exponentiate(self.first)
        self.log_peak += move_peak
        self.unraised_step = self.step * (self.step > np.exp(_LOG_FLOOR) * (1 + 1e-9))
        if not self.varies:
            self.step = self.step[..., 0]
        self._filtered, self._scale = np.empty_like(self.emission), np.empty_like(self.log_peak)
        self._unfiltered = blocks.slices

    def boundary_messages(self) -> tuple[np.ndarray, np.ndarray]:
        """The forward message before each block and the backward one at its last step."""
        blocks, n_states = self.blocks, len(self.emission)
        uniform = np.full((n_states, blocks.count), 1 / n_states)
        if not blocks.is_cut:
            return uniform, uniform.copy()
        # An opening block's transfer has equal rows, so no message crosses between sequences.
        transfers = self._transfers().transpose(2, 0, 1)[blocks.rank]
        entering = _messages_before(transfers)
        leaving = _messages_before(np.ascontiguousarray(transfers[::-1].mT))[::-1]
        return entering[blocks.order].T.copy(), leaving[blocks.order].T.copy()

    def forward(self, entering: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The filtered probabilities, and the factor that normalised each step."""
        self._filter(entering, self._unfiltered)
        return self._filtered, self._scale

    def _filter(self, message: np.ndarray, slices: list[slice]) -> None:
        ones = np.ones(len(message))
        for now in slices:
            message = self._predict(message[:, : now.stop - now.start], now)
            message *= self.emission[:, now]
            inverse = 1 / np.dot(ones, message, out=self._scale[now])
            message = np.multiply(message, inverse, out=self._filtered[:, now])

    def backward(
        self, entering: np.ndarray, leaving: np.ndarray, probs: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Smooth the filtered `probs` in place; return pairs, and bound each step's raised mass."""
        slices, ones = self.blocks.slices, np.ones(len(probs))
        pairs, raised_mass = np.zeros_like(self.step), np.empty_like(scale)
        entering = entering.copy()
        entering[:, self.blocks.opening] = 0.0
        # Dividing by the forward scales then keeps the two messages' product normalised.
        leaving = leaving / (ones @ (leaving * probs.take(self.blocks.last_positions, axis=1)))
        for time in reversed(range(len(slices))):
            now = slices[time]
            running = now.stop - now.start
            message = leaving[:, :running]
            probs[:, now] *= message
            ahead = message * (1 / scale[now])
            np.dot(ones, ahead, out=raised_mass[now])
            ahead *= self.emission[:, now]
            before = (probs[:, slices[time - 1]] if time else entering)[:, :running]
            if self.varies:
                np.multiply(before[:, None], ahead, out=pairs[..., now])
                np.einsum("ijb,jb->ib", self.step[..., now], ahead, out=message)
            else:
                if self.weights is not None:
                    before = before * self.weights[:running]
                pairs += before @ ahead.T
                np.matmul(self.step, ahead, out=message)
        pairs *= self.unraised_step.reshape(pairs.shape)
        # The floors add at most one floor to a state's prediction, and one to its emission.
        raised_mass *= 2 * np.exp(_LOG_FLOOR)
        return pairs, raised_mass

    def _transfers(self) -> np.ndarray:
        """Each block's product of factors up to scale: [state before, last state, block]."""
        blocks, n_states, ones = self.blocks, len(self.emission), np.ones(len(self.emission))
        transfers = np.empty((n_states, n_states, blocks.count))
        product = np.repeat(np.eye(n_states)[..., None], blocks.count, axis=2)
        for time, now in enumerate(blocks.slices):
            running = now.stop - now.start
            if running < product.shape[2]:
                transfers[..., running : product.shape[2]] = product[..., running:]
                product = product[..., :running]
            # Most chains soon forget their start, and from then on any row is the filter itself.
            if time and time % _STEPS_BETWEEN_CHECKS == 0 and _has_rank_one(product):
                row_weights = product.sum(axis=1, keepdims=True)
                self._filter(product[0] / row_weights[0], blocks.slices[time:])
                self._unfiltered = blocks.slices[:time]
                product = row_weights * self._filtered.take(blocks.last_positions[:running], axis=1)
                break
            product, emission = self._predict(product, now), self.emission[:, now]
            # The floor keeps all rows within range of the first, so one scale serves them all.
            product *= emission * (1 / (ones @ (product[0] * emission)))
        transfers[..., : product.shape[2]] = product
        return transfers / transfers.max(axis=(0, 1))

    def _predict(self, message: np.ndarray, now: slice) -> np.ndarray:
        if self.varies:
            predicted = np.einsum("ijb,...ib->...jb", self.step[..., now], message)
        else:
            predicted = self.step.T @ message
        if now.start == 0:
            predicted[..., self.blocks.opening] = self.first
        return predicted


def _exponentiate(logits: np.ndarray) -> np.ndarray:
    """Turn logits into floored factors in place; return the peak of each last-axis entry."""
    peak = np.maximum(logits.max(axis=tuple(range(logits.ndim - 1))), LOG_IMPOSSIBLE)
    peak += 1e-6  # exp takes a slow branch at exactly 0
    logits -= peak
    np.exp(np.maximum(logits, _LOG_FLOOR, out=logits), out=logits)
    return peak


def _has_rank_one(products: np.ndarray) -> bool:
    """Whether every block's rows are proportional, even in their smallest entries."""

    def proportional(rows: np.ndarray) -> bool:
        ratios = rows / rows[0]
        return bool((np.ptp(ratios, axis=1) <= _FORGOTTEN * ratios[:, 0]).all())

    # One pair of rows usually settles it.
    return proportional(products[:2]) and proportional(products)


def _messages_before(transfers: np.ndarray) -> np.ndarray:
    """A uniform message, normalised after 0, 1, ... of the transfers; by pairing them up."""
    count, n_states, _ = transfers.shape
    messages = np.full((count, n_states), 1 / n_states)
    if count == 1:
        return messages
    half = count // 2
    paired = transfers[::2].copy()
    paired[:half] = paired[:half] @ transfers[1::2]
    messages[::2] = _messages_before(paired / paired.max(axis=(1, 2), keepdims=True))
    odd = np.einsum("bi,bij->bj", messages[: 2 * half : 2], transfers[: 2 * half : 2])
    messages[1::2] = odd / odd.sum(axis=1, keepdims=True)
    return messages

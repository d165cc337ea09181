"""Forward-backward on scaled probabilities: the fast form.

Every factor is scaled to peak just below 1 and raised to a floor. In the chain so defined nothing
that matters can underflow, so its posterior is exact. It differs from the true one by at most its
own mass on paths through a floored factor, and the messages bound that mass.

Long sequences are cut into B blocks, which advance together. A block's transfer matrix is the
product of its factors, and those matrices give the messages at the blocks' ends.
"""

import numpy as np

from ..time_blocks import TimeBlocks, first_steps
from .chain import LOG_IMPOSSIBLE, DiscreteChain, DiscretePosterior

# Three factors at this floor still multiply to a normal number; subnormal ones are slow.
_LOG_FLOOR = -230.0
_NEGLIGIBLE_MASS = 1e-25
_FORGOTTEN = 1e-14
_STEPS_BETWEEN_CHECKS = 8


def scaled_posterior(chain: DiscreteChain) -> DiscretePosterior | None:
    """None unless the result is right to rounding."""
    n_states = len(chain.log_emission)
    cubic_cost = 6e-10 if chain.varies else 6e-11
    blocks = chain.blocks(n_states**2 * (1e-9 + cubic_cost * n_states))
    messages = _ScaledMessages(chain, blocks)
    before, after = messages.at_the_ends()
    messages.forward(before, messages.unfiltered)
    pairs, floored_mass = messages.backward(before, after)
    if not floored_mass.max() < _NEGLIGIBLE_MASS:
        return None
    # What may stem from the floors alone is dropped, so impossible states get exactly 0.
    np.putmask(messages.probs, messages.probs <= floored_mass, 0.0)
    log_scales = blocks.unpack(np.log(messages.scales) + messages.log_peak)
    if chain.varies:
        pairs = blocks.unpack(pairs.transpose(2, 0, 1), axis=0)
    probs = blocks.unpack(messages.probs)
    return DiscretePosterior(np.add.reduceat(log_scales, first_steps(chain.lengths)), probs, pairs)


class _ScaledMessages:
    """The floored factors in packed order, and the recursions over all blocks at once.

    `probs` (K, M) first holds the filtered probabilities, and then the smoothed ones. `scales` (M,)
    has the totals that normalised the filter, and `log_peak` (M,) what the factors were divided by.
    """

    def __init__(self, chain: DiscreteChain, blocks: TimeBlocks) -> None:
        self.blocks, self.varies = blocks, chain.varies
        self.weights = None if chain.weights is None else chain.weights[blocks.sequence]
        self.first, step, self.emission = chain.packed(blocks)
        self.log_peak = np.full(self.emission.shape[1], _exponentiate(step))
        self.log_peak[blocks.opening] = _exponentiate(self.first)
        self.log_peak += _exponentiate(self.emission)
        self.step = step if self.varies else step[..., 0]
        self.probs, self.scales = np.empty_like(self.emission), np.empty_like(self.log_peak)
        self.unfiltered = blocks.slices

    def at_the_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The forward message before each block, and the backward one at its last step: (K, B)."""
        blocks, n_states = self.blocks, len(self.emission)
        uniform = np.full((n_states, blocks.count), 1 / n_states)
        if not blocks.is_cut:
            return uniform, uniform.copy()
        # An opening block's transfer has equal rows, so no message crosses between sequences.
        transfers = self._transfers().transpose(2, 0, 1)[blocks.rank]
        before = _messages_before(transfers)
        after = _messages_before(np.ascontiguousarray(transfers[::-1].mT))[::-1]
        return before[blocks.order].T.copy(), after[blocks.order].T.copy()

    def forward(self, alpha: np.ndarray, slices: list[slice]) -> None:
        """Filters these local times: it predicts, conditions on the emission, and normalises."""
        ones = np.ones(len(alpha))
        for now in slices:
            alpha = self._predict(alpha[:, : now.stop - now.start], now)
            alpha *= self.emission[:, now]
            inverse = 1 / np.dot(ones, alpha, out=self.scales[now])
            alpha = np.multiply(alpha, inverse, out=self.probs[:, now])

    def backward(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Smooths `probs`. Gives the pairs, and for each step a bound on the floored mass."""
        slices, probs, ones = self.blocks.slices, self.probs, np.ones(len(before))
        pairs, floored_mass = np.zeros_like(self.step), np.empty_like(self.scales)
        before[:, self.blocks.opening] = 0.0
        # Dividing by the forward scales then keeps the two messages' product normalised.
        betas = after / (ones @ (after * probs.take(self.blocks.last_positions, axis=1)))
        for time, now in reversed(list(enumerate(slices))):
            running = now.stop - now.start
            beta = betas[:, :running]
            probs[:, now] *= beta
            likelihood = beta * (1 / self.scales[now])  # of this step's and all later emissions
            np.dot(ones, likelihood, out=floored_mass[now])
            likelihood *= self.emission[:, now]
            alpha = (probs[:, slices[time - 1]] if time else before)[:, :running]
            if self.varies:
                np.multiply(alpha[:, None], likelihood, out=pairs[..., now])
                np.einsum("ijb,jb->ib", self.step[..., now], likelihood, out=beta)
            else:
                alpha = alpha if self.weights is None else alpha * self.weights[:running]
                pairs += alpha @ likelihood.T
                np.matmul(self.step, likelihood, out=beta)
        pairs *= self.step * (self.step > np.exp(_LOG_FLOOR) * (1 + 1e-9))
        # The floors add at most one floor to a state's prediction, and one to its emission.
        return pairs, 2 * np.exp(_LOG_FLOOR) * floored_mass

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
                self.forward(product[0] / row_weights[0], blocks.slices[time:])
                self.unfiltered = blocks.slices[:time]
                product = row_weights * self.probs.take(blocks.last_positions[:running], axis=1)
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
    """Turns logits into floored factors, in place. Gives the peaks, along the last axis."""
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
    """A uniform message after 0, 1, ... of the transfers (B, K, K), normalised, by pairing them."""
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

"""The exact posterior over z in {0, 1}^H when log p(z) = fields·z + z'Jz/2.

With z cut into a head and a tail, log p = head[s] + between[s, t] + tail[t], and only the outer
terms depend on the point. The sums over all 2^H states then become matrix products, with
2·2^(H/2) exponentials per point.
"""

from typing import NamedTuple

import numpy as np

from symlimits.errors import SymlimitsError

MAX_LATENTS = 22

_BLOCK_ENTRIES = 2**15
_ROW_BLOCK_ENTRIES = 2**16
# Three factors at this floor still multiply to a normal number; subnormal ones are slow.
_LOG_FLOOR = -230.0
_LOG_NEGLIGIBLE = -40.0
_LOG_IMPOSSIBLE = -1e200


class BinaryPosterior(NamedTuple):
    """log_normaliser (n,), means (n, H), and E[zz'] summed over the points (H, H)."""

    log_normaliser: np.ndarray
    means: np.ndarray
    second_moment: np.ndarray


def binary_quadratic(
    fields: np.ndarray, coupling: np.ndarray, weights: np.ndarray | None = None
) -> BinaryPosterior:
    """Sum over all states, for fields (n, H) and a finite symmetric coupling J (H, H).

    `weights` (n,) weigh the points in the second moment.
    """
    fields = np.asarray(fields, dtype=float)
    n_points, n_latents = fields.shape
    if n_latents > MAX_LATENTS:
        raise SymlimitsError(
            f"{n_latents} binary latents have too many states to enumerate; "
            f"use at most {MAX_LATENTS}, or an approximate posterior."
        )
    split = _Split(np.asarray(coupling, dtype=float), weights)
    posterior = BinaryPosterior(
        np.empty(n_points), np.empty((n_points, n_latents)), np.zeros((n_latents, n_latents))
    )
    block_size = max(64, _BLOCK_ENTRIES // len(split.tail_states))
    with np.errstate(under="ignore"):
        for start in range(0, n_points, block_size):
            block = slice(start, start + block_size)
            head, tail, offset = split.half_logits(fields[block])
            points = np.arange(start, start + len(offset))
            underflowed = split.sum_by_products(head, tail, block, posterior)
            if underflowed.any():
                split.sum_by_rows(
                    head[:, underflowed], tail[:, underflowed], points[underflowed], posterior
                )
            posterior.log_normaliser[block] += offset
    return posterior


class _Split:
    """The tables that all points share. Both sums write their points into `posterior`."""

    def __init__(self, coupling: np.ndarray, weights: np.ndarray | None) -> None:
        self.weights = weights
        self.cut = cut = len(coupling) // 2
        self.head_states = head = _all_states(cut)
        self.tail_states = tail = _all_states(len(coupling) - cut)
        between = head @ coupling[:cut, cut:] @ tail.T
        # Moving each row's and column's peak into the halves keeps most products in range.
        row_peaks = between.max(axis=1, keepdims=True)
        between -= row_peaks
        column_peaks = between.max(axis=0, keepdims=True)
        self.between = between = between - column_peaks
        self.head_energy = _energies(head, coupling[:cut, :cut]) + row_peaks
        self.tail_energy = _energies(tail, coupling[cut:, cut:]) + column_peaks.T
        self.between_factor = _floored_exp(between)
        self.temperature = max(1.0, between.min() / (_LOG_FLOOR - _LOG_NEGLIGIBLE))
        self.tempered_factor = np.exp(between / self.temperature)

    def half_logits(self, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The head's and the tail's logits (states, n), each peaking at 0, and what was removed."""
        fields = np.maximum(fields, _LOG_IMPOSSIBLE).T
        head = self.head_states @ fields[: self.cut]
        tail = self.tail_states @ fields[self.cut :]
        head += self.head_energy
        tail += self.tail_energy
        head_peak, tail_peak = head.max(axis=0), tail.max(axis=0)
        head -= head_peak
        tail -= tail_peak
        return head, tail, head_peak + tail_peak

    def sum_by_products(
        self, head: np.ndarray, tail: np.ndarray, block: slice, posterior: BinaryPosterior
    ) -> np.ndarray:
        """Sum by matrix products, and return a mask of the points left out for underflow."""
        head_factor, tail_factor = _floored_exp(head), _floored_exp(tail)
        head_probs = self.between_factor @ tail_factor
        head_probs *= head_factor
        normaliser = head_probs.sum(axis=0)
        # No factor exceeds 1, so the floors add at most one floor's worth to each state.
        underflowed = normaliser < self.between.size * np.exp(_LOG_FLOOR - _LOG_NEGLIGIBLE)
        if underflowed.all():
            return underflowed
        weight = ~underflowed / normaliser
        head_probs *= weight
        head_factor *= weight
        tail_probs = self.between_factor.T @ head_factor
        tail_probs *= tail_factor
        if self.weights is not None:
            head_factor *= self.weights[block]
        joint = self.between_factor * (head_factor @ tail_factor.T)

        posterior.log_normaliser[block] = np.log(normaliser)
        posterior.means[block, : self.cut] = head_probs.T @ self.head_states
        posterior.means[block, self.cut :] = tail_probs.T @ self.tail_states
        self._add_second_moment(self.head_states, joint, posterior)
        return underflowed

    def sum_by_rows(
        self, head: np.ndarray, tail: np.ndarray, points: np.ndarray, posterior: BinaryPosterior
    ) -> None:
        """Sum densely over the tail, for each head state that can matter to a point."""
        relevant = self._relevant_heads(head, tail).T
        rows_so_far = relevant.sum(axis=1).cumsum()
        chunk_of_point = rows_so_far * len(self.tail_states) // _ROW_BLOCK_ENTRIES
        for chunk in np.split(np.arange(len(points)), np.flatnonzero(np.diff(chunk_of_point)) + 1):
            owner, state = np.nonzero(relevant[chunk])
            starts = np.flatnonzero(np.diff(owner, prepend=-1))
            logits = self.between[state] + tail.T[chunk[owner]]
            logits += head[state, chunk[owner], None]
            peak = np.maximum.reduceat(logits.ravel(), starts * logits.shape[1])
            logits -= peak[owner, None]
            probs = _floored_exp(logits)
            row_mass = probs @ np.ones(probs.shape[1])
            normaliser = np.add.reduceat(row_mass, starts)
            probs /= normaliser[owner, None]
            row_mass /= normaliser[owner]

            heads = self.head_states[state]
            row_means = np.hstack([heads * row_mass[:, None], probs @ self.tail_states])
            posterior.log_normaliser[points[chunk]] = peak + np.log(normaliser)
            posterior.means[points[chunk]] = np.add.reduceat(row_means, starts)
            if self.weights is not None:
                probs *= self.weights[points[chunk][owner], None]
            self._add_second_moment(heads, probs, posterior)

    def _relevant_heads(self, head: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """A mask (head states, n) that leaves out only a negligible mass.

        At a temperature T the product cannot underflow, and T log Σ exp(x / T) exceeds max x by
        between 0 and T log(number of terms).
        """
        tempered = self.tempered_factor @ _floored_exp(tail / self.temperature)
        best_logit_bound = head + self.temperature * np.log(tempered)
        slack = self.temperature * np.log(len(tail)) + np.log(self.between.size) - _LOG_NEGLIGIBLE
        return best_logit_bound >= best_logit_bound.max(axis=0) - slack

    def _add_second_moment(
        self, heads: np.ndarray, mass: np.ndarray, posterior: BinaryPosterior
    ) -> None:
        """Add E[zz'] for `mass` (rows of `heads`, tail states)."""
        cut, tails, moment = self.cut, self.tail_states, posterior.second_moment
        mixed = heads.T @ mass @ tails
        moment[:cut, :cut] += (heads.T * mass.sum(axis=1)) @ heads
        moment[cut:, cut:] += (tails.T * mass.sum(axis=0)) @ tails
        moment[:cut, cut:] += mixed
        moment[cut:, :cut] += mixed.T


def _all_states(n_latents: int) -> np.ndarray:
    return (np.arange(2**n_latents)[:, None] >> np.arange(n_latents) & 1).astype(float)


def _energies(states: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    return 0.5 * (states @ coupling * states).sum(axis=1, keepdims=True)


def _floored_exp(logits: np.ndarray) -> np.ndarray:
    floored = np.maximum(logits, _LOG_FLOOR)
    return np.exp(floored, out=floored)

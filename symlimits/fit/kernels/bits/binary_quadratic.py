"""The exact posterior over z in {0, 1}^H when log p(z) = fields·z + z'Jz/2.

With z cut into a head and a tail, log p = head[s] + between[s, t] + tail[t], and only the outer
terms depend on the point. The sums over all 2^H states then become matrix products, with
2·2^(H/2) exponentials per point.
"""

import math

import numpy as np

_BLOCK_ENTRIES, _ROW_BLOCK_ENTRIES = 2**15, 2**16
# Three factors at this floor still multiply to a normal number; subnormal ones are slow.
_LOG_FLOOR, _LOG_NEGLIGIBLE, _LOG_IMPOSSIBLE = -230.0, -40.0, -1e200

# For n points: log normalisers (n,), the probabilities of the head's states (S, n) and of the
# tail's (T, n), and their joint probabilities (S, T) summed over the points under weights.
_Sums = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@np.errstate(under="ignore")
def binary_quadratic(
    fields: np.ndarray, coupling: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums over all states, for fields (N, H) and a finite symmetric coupling J (H, H).

    Gives the log normalisers (N,), the means (N, H), and E[zz'] (H, H) summed over the points under
    `weights` (N,).
    """
    halves, weights = _Halves(coupling), np.ones(len(fields)) if weights is None else weights
    heads, tails, cut = halves.heads, halves.tails, len(coupling) // 2
    log_normalisers, means = np.empty(len(fields)), np.empty(fields.shape)
    joint = np.zeros(halves.between.shape)
    size = max(64, _BLOCK_ENTRIES // len(tails))
    for block in (slice(start, start + size) for start in range(0, len(fields), size)):
        own = np.maximum(fields[block], _LOG_IMPOSSIBLE).T
        head, tail = heads @ own[:cut] + halves.of_heads, tails @ own[cut:] + halves.of_tails
        head -= (head_peak := head.max(axis=0))
        tail -= (tail_peak := tail.max(axis=0))
        logs, head_probs, tail_probs, of_block = halves.sums(head, tail, weights[block])
        log_normalisers[block] = logs + head_peak + tail_peak
        means[block, :cut], means[block, cut:] = head_probs.T @ heads, tail_probs.T @ tails
        joint += of_block
    mixed = heads.T @ joint @ tails
    of_heads, of_tails = heads.T * joint.sum(1) @ heads, tails.T * joint.sum(0) @ tails
    return log_normalisers, means, np.block([[of_heads, mixed], [mixed.T, of_tails]])


class _Halves:
    """The tables that all points share, for the S states of the head and the T of the tail."""

    def __init__(self, coupling: np.ndarray) -> None:
        cut = len(coupling) // 2
        self.heads, self.tails = all_states(cut), all_states(len(coupling) - cut)
        self.between = self.heads @ coupling[:cut, cut:] @ self.tails.T
        # Moving each row's and column's peak into the halves keeps most products in range.
        self.between -= (row_peaks := self.between.max(axis=1, keepdims=True))
        self.between -= (column_peaks := self.between.max(axis=0, keepdims=True))
        self.of_heads = _energies(self.heads, coupling[:cut, :cut]) + row_peaks
        self.of_tails = _energies(self.tails, coupling[cut:, cut:]) + column_peaks.T
        self._factors = _floored_exp(self.between)
        self._temperature = max(1.0, self.between.min() / (_LOG_FLOOR - _LOG_NEGLIGIBLE))
        self._tempered = np.exp(self.between / self._temperature)

    def sums(self, head: np.ndarray, tail: np.ndarray, weights: np.ndarray) -> _Sums:
        """By matrix products, from logits (S, n) and (T, n) that peak at 0."""
        head_factors, tail_factors = _floored_exp(head), _floored_exp(tail)
        head_probs = self._factors @ tail_factors
        totals = np.einsum("sn,sn->n", head_probs, head_factors)
        # No factor exceeds 1, so the floors add at most one floor's worth to each state.
        underflowed = totals < self.between.size * np.exp(_LOG_FLOOR - _LOG_NEGLIGIBLE)
        head_factors *= ~underflowed / totals
        head_probs *= head_factors
        tail_probs = self._factors.T @ head_factors * tail_factors
        logs, joint = np.log(totals), self._factors * (head_factors * weights @ tail_factors.T)
        if len(points := np.flatnonzero(underflowed)):
            relevant = self._relevant_heads(head, tail) & underflowed
            parts = math.ceil(relevant.sum() * len(tail) / _ROW_BLOCK_ENTRIES)
            for at in np.array_split(points, min(parts, len(points))):
                found = self._by_rows(head[:, at], tail[:, at], weights[at], relevant[:, at])
                logs[at], head_probs[:, at], tail_probs[:, at], of_part = found
                joint += of_part
        return logs, head_probs, tail_probs, joint

    def _relevant_heads(self, head: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """A mask (S, n) that leaves out only a negligible mass.

        At a temperature τ the product cannot underflow, and τ log Σ exp(x / τ) exceeds max x by
        between 0 and τ log(number of terms).
        """
        heat = self._temperature
        best_logit_bound = head + heat * np.log(self._tempered @ _floored_exp(tail / heat))
        slack = heat * np.log(len(tail)) + np.log(self.between.size) - _LOG_NEGLIGIBLE
        return best_logit_bound >= best_logit_bound.max(axis=0) - slack

    def _by_rows(
        self, head: np.ndarray, tail: np.ndarray, weights: np.ndarray, relevant: np.ndarray
    ) -> _Sums:
        """The same without underflow: a row has all tails, for one point and one relevant head."""
        from scipy.sparse import csr_array

        point, state = np.nonzero(relevant.T)
        starts = np.flatnonzero(np.diff(point, prepend=-1))
        logits = self.between[state] + tail.T[point] + head[state, point, None]
        peaks = np.maximum.reduceat(logits.ravel(), starts * len(tail))
        probs = _floored_exp(logits - peaks[point, None])
        of_rows, of_tails = probs @ np.ones(len(tail)), np.add.reduceat(probs, starts).T
        of_heads, totals = np.zeros(head.shape), np.add.reduceat(of_rows, starts)
        of_heads[state, point] = of_rows
        shares = (weights / totals)[point], state, np.arange(len(state) + 1)
        joint = csr_array(shares, shape=(len(state), len(head))).T @ probs
        return peaks + np.log(totals), of_heads / totals, of_tails / totals, joint


def all_states(bits: int) -> np.ndarray:
    """(2 ** bits, bits), with the first bit the fastest."""
    return (np.arange(2**bits)[:, None] >> np.arange(bits) & 1).astype(float)


def _energies(states: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    return 0.5 * (states @ coupling * states).sum(axis=1, keepdims=True)


def _floored_exp(logits: np.ndarray) -> np.ndarray:
    floored = np.maximum(logits, _LOG_FLOOR)
    return np.exp(floored, out=floored)

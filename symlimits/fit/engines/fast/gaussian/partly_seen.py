"""Gaussian nodes that each step shows only in part, and their law given that part."""

import math
from collections.abc import Sequence

import numpy as np

from .....expressions import Variable
from .....graph import Node
from .....lowering import Values
from ....kernels.linalg import inverse_cholesky, log_det_of_square, times
from ...base import Setting
from ...stack import Stack
from .linear_nodes import LinearGaussianLaw, LinearGaussianNodes

_LOG_2PI = math.log(2 * math.pi)


class PartlySeen:
    """Gaussian nodes of one step that are integrated out, given what the step shows of them.

    They are the `hidden` latents and the nodes with missing entries, and their children go with
    them. Their means may be linear in `sources`, which are latents that the engine infers itself.
    """

    def __init__(self, setting: Setting, hidden: Sequence[Node], sources: Sequence[Node]) -> None:
        graph, sizes = setting.graph, setting.constants
        own = frozenset([*hidden, *setting.summary.filled])
        self.factors = [f for f in graph.factors if f.node in own or own & f.variables]
        self.uncertain: frozenset[Variable] = own | frozenset(sources)
        self.block = LinearGaussianNodes(self.factors, sources, self.uncertain, sizes)
        self._pairs = Stack(list(self.uncertain), sizes).pairs
        # Missing entries that nothing depends on are no part of Q.
        self._dropped = np.zeros(self.block.stack.size, dtype=bool)
        for node in setting.summary.filled:
            self._dropped[self.block.stack.places[node]] = not graph.using(node)

    def given(self, values: Values, count: int) -> "GivenSeen":
        """`values` has the data of `count` steps, and any states, on two leading axes."""
        data = np.full((count, self.block.stack.size), np.nan)
        for factor in self.factors:
            if factor.node.observed:
                own = values[factor.node.key]
                if factor.seen is not None:
                    own = np.where(values[factor.seen.key], own, np.nan)
                data[:, self.block.stack.places[factor.node]] = own.reshape(count, -1)
        return GivenSeen(self.block.at(values), data, self._dropped)

    def slots(self, given: "GivenSeen", *sources: np.ndarray) -> dict[str, np.ndarray]:
        """The slots of q. With sources, it needs their means and covariances."""
        means = self.block.stack.split(given.mean(*sources[:1]))
        own = {node.key: means[node.key] for node in self.uncertain if node.key in means}
        return own | self.block.joint.blocks(given.joint_cov(*sources[1:]), self._pairs)


class GivenSeen:
    """The block at each state and step. `data` is NaN where it is unseen.

    The unseen entries are marginalised by leaving out their rows, so nothing cancels.
    """

    def __init__(self, prior: LinearGaussianLaw, data: np.ndarray, dropped: np.ndarray) -> None:
        matrix, self._offset, cov, noise = prior
        self._data, self._seen = data, ~np.isnan(data)
        self._rows: np.ndarray | slice = slice(None)
        patterns = self._seen
        if matrix.shape[1] == cov.shape[1] == 1:  # steps that miss the same entries share the work
            packed = np.packbits(patterns, axis=1)
            codes = packed.view(f"V{packed.shape[1]}").ravel()
            _, firsts, rows = np.unique(codes, return_index=True, return_inverse=True)
            patterns, self._rows = patterns[firsts], rows if len(firsts) > 1 else slice(None)
        whiten, log_det = _whitened(cov, patterns)
        white_matrix, white_cov, unseen = whiten @ matrix, whiten @ cov, ~patterns[..., None]
        self._matrix, self._whiten = matrix, self._by_step(whiten)
        self._white_matrix, self._white_cov = white_matrix, white_cov
        self._log_height = self._by_step(-(log_det + patterns.sum(1) * _LOG_2PI) / 2)
        self._gain = (matrix - white_cov.mT @ white_matrix) * unseen
        self._cov = (cov - white_cov.mT @ white_cov) * (unseen & unseen.mT)
        kept = patterns | ~dropped
        spread = _whitened(noise, np.ones_like(kept[:1]))[1] - _whitened(noise, kept)[1]
        self.unseen_entropy = self._by_step((spread + (~kept).sum(1) * (_LOG_2PI + 1)) / 2)

    def _by_step(self, array: np.ndarray) -> np.ndarray:
        return array[:, self._rows]

    def _residual(self, sources: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The block's prior mean, and the seen entries' whitened distance from it."""
        mean = self._offset if sources is None else self._offset + times(self._matrix, sources)
        return mean, times(self._whiten, np.where(self._seen, self._data - mean, 0.0))

    def site(self) -> tuple[np.ndarray, np.ndarray]:
        """The precision and shift of the seen entries' likelihood, as a function of the sources."""
        matrix = self._white_matrix
        shift = times(self._by_step(matrix).mT, self._residual(None)[1])
        return self._by_step(matrix.mT @ matrix), shift

    def log_density(self, sources: np.ndarray | None = None) -> np.ndarray:
        """Of the seen entries."""
        return self._log_height - np.sum(self._residual(sources)[1] ** 2, -1) / 2

    def mean(self, sources: np.ndarray | None = None) -> np.ndarray:
        mean, white = self._residual(sources)
        shift = times(self._by_step(self._white_cov).mT, white)
        return np.where(self._seen, self._data, mean + shift)

    def joint_cov(self, source_cov: np.ndarray | None = None) -> np.ndarray:
        """The covariance of (sources, block), from that of the sources."""
        if source_cov is None:
            return self._by_step(self._cov)
        gain = self._by_step(self._gain)
        cross = gain @ source_cov
        own = self._by_step(self._cov) + cross @ gain.mT
        return np.block([[source_cov, cross.mT], [cross, own]])


def _whitened(cov: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W with WᵀW the inverse covariance of the kept entries, and its log-determinant."""
    both = kept[..., None] & kept[..., None, :]
    whiten = inverse_cholesky(np.where(both, cov, np.eye(kept.shape[-1])))
    return whiten * both, -log_det_of_square(whiten)

"""Sums of q(state | point, symbol) ∝ a[point, state] · b[symbol, state] over a table of counts.

There are N points, V symbols and K states, so a is (N, K) and b is (V, K). With the sparse table
R = counts / (a b'), the sums of q are a * (R b) by point, and b * (R' a) by symbol.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_BYTES = 2**19  # of an array over cells and states
_SHORT_PIECE, _LONG_PIECE = 8, 32  # long pieces take fewer products, and short ones less padding


class TableCells:
    """The nonzero cells of a table of counts (N, V), with each point's cut into equal pieces.

    One small matrix product then serves a whole piece. `symbols` and `counts` are (pieces, length),
    and are padded with counts of 0.
    """

    def __init__(self, table: "csr_array") -> None:
        from scipy.sparse import csr_array

        lengths, mean = np.diff(table.indptr), max(table.nnz / table.shape[0], 1)
        size = self._size = math.ceil(np.clip(mean / 4, min(mean, _SHORT_PIECE), _LONG_PIECE))
        self.table, pieces = table, -(-lengths // size)
        self._ends = np.append(0, np.cumsum(pieces))
        self._owners, total = np.repeat(np.arange(len(lengths)), pieces), self._ends[-1]
        paddings = size * self._ends[:-1] - table.indptr[:-1]  # before each point
        places = np.arange(table.nnz) + np.repeat(paddings, lengths)
        self.symbols, self.counts = np.zeros((total, size), int), np.zeros((total, size))
        self.symbols.ravel()[places], self.counts.ravel()[places] = table.indices, table.data
        members = np.ones(total, np.float32), np.arange(total), self._ends
        self._join = csr_array(members, shape=(len(lengths), total))

    def ratios(self, a: np.ndarray, b: np.ndarray) -> tuple["csr_array", np.ndarray]:
        """R, and each point's sum of count · log(a[point] · b[symbol])."""
        from scipy.sparse import csr_array

        totals, size = np.empty_like(self.counts), self._size
        step = max(1, _BLOCK_BYTES // (size * a[0].nbytes))
        for some in (slice(start, start + step) for start in range(0, len(totals), step)):
            of_symbols = b.take(self.symbols[some], 0, mode="clip")
            of_points = a.take(self._owners[some], 0)[..., None]
            np.matmul(of_symbols, of_points, out=totals[some, :, None])
        cells = (self.counts / totals).ravel(), self.symbols.ravel(), size * self._ends
        logs = self._join @ np.vecdot(self.counts, np.log(totals))
        return csr_array(cells, shape=(len(a), len(b))), logs

    def sums_by_point(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function a ↦ a * (R b), in the precision of b. It looks b up once, for many a."""
        of_symbols = b.take(self.symbols, 0, mode="clip")
        counts = self.counts[..., None].astype(b.dtype)

        def sums(a: np.ndarray) -> np.ndarray:
            ratios = counts / (of_symbols @ a.take(self._owners, 0)[..., None])
            return a * (self._join @ (ratios.mT @ of_symbols)[:, 0])

        return sums


def factor(logits: np.ndarray, dtype: type = float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's exponential over its largest, and the log of that.

    Two factors at the floor still multiply to a normal number, and a count may be divided by it.
    """
    peak, floor = logits.max(1), 0.4 * np.log(np.finfo(dtype).tiny)
    return np.exp(np.maximum(logits - peak[:, None], floor), dtype=dtype), peak

"""Rows whose q(state) is a[point, state] · b[symbol, state], normalised, and its sums."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_BLOCK_BYTES = 2**19  # of an array over rows and states
_LONGEST_PIECE, _COST_OF_PIECE = 128, 16  # the call for a product costs as much as so many rows


class Rows:
    """The symbols of all points, one point after another.

    A point's rows are also cut into pieces of one length, so that one small product serves a whole
    piece. Its last piece runs on into other rows, which are not `used`.
    """

    def __init__(self, symbols: np.ndarray, lengths: np.ndarray) -> None:
        self.symbols, self.ends = np.ascontiguousarray(symbols), np.append(0, np.cumsum(lengths))
        size = _best_size(lengths)
        counts = -(-lengths // size)
        self.piece_ends = np.append(0, np.cumsum(counts))
        self.owners = np.repeat(np.arange(len(lengths)), counts)
        starts = size * np.arange(len(self.owners))
        starts += (self.ends - size * self.piece_ends).take(self.owners)
        self.pieces = sliding_window_view(np.append(symbols, [0] * size), size)[starts]
        self.used = np.tri(size + 1, size, -1, bool).take(
            self.ends.take(self.owners + 1) - starts, 0, mode="clip"
        )

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each point's sum of a number that every row has. It is 0 for a point without rows."""
        return np.add.reduceat(np.append(values, 0), self.ends[:-1]) * (np.diff(self.ends) > 0)

    def ratios(self, a: np.ndarray, b: np.ndarray) -> Any:
        """The sparse table of 1 / (a[point] · b[symbol]), with an entry for each row."""
        from scipy.sparse import csr_array

        totals = np.empty((*self.pieces.shape, 1))
        step = max(1, _BLOCK_BYTES // (totals[0].nbytes * a.shape[1]))
        for some in (slice(start, start + step) for start in range(0, len(totals), step)):
            of_symbols = b.take(self.pieces[some], 0, mode="clip")
            np.matmul(of_symbols, a.take(self.owners[some], 0)[..., None], out=totals[some])
        ratios = 1 / totals.ravel()[self.used.ravel()]
        return csr_array((ratios, self.symbols, self.ends), shape=(len(a), len(b)))


def _best_size(lengths: np.ndarray) -> int:
    """Long pieces take fewer products, and short ones waste fewer rows."""
    mean = lengths.mean()
    fewest = math.ceil(mean / _LONGEST_PIECE)  # of a point of the mean length
    sizes = [math.ceil(mean / (fewest * parts)) for parts in (1, 2, 4)]
    return min(sizes, key=lambda size: np.sum(-(-lengths // size)) * (size + _COST_OF_PIECE))


class SumsByPoint:
    """Each point's sum of q over its rows, for one b and many a. So b is looked up once."""

    def __init__(self, rows: Rows, b: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self._b, self._owners = b.take(rows.pieces, 0, mode="clip"), rows.owners
        self._used, count = rows.used[..., None].astype(b.dtype), len(rows.owners)
        self._join = csr_array((np.ones(count, b.dtype), np.arange(count), rows.piece_ends))

    def __call__(self, a: np.ndarray) -> np.ndarray:
        ratios = self._used / (self._b @ a.take(self._owners, 0)[..., None])
        return a * (self._join @ (ratios.mT @ self._b)[:, 0])


def factor(logits: np.ndarray, dtype: Any = float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's exponential over its largest, and the log of that.

    Two factors at the floor still multiply to a normal number.
    """
    peak, floor = logits.max(1), 0.42 * np.log(np.finfo(dtype).tiny)
    return np.exp(np.maximum(logits - peak[:, None], floor), dtype=dtype), peak

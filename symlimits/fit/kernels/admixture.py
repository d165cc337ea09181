"""Rows whose q(state) is a[point, state] · b[symbol, state], normalised, and its sums."""

from typing import Any, NamedTuple

import numpy as np

_BLOCK_BYTES = 2**18  # of an array over rows and states
_LONGEST_PIECE = 25


class Rows(NamedTuple):
    """Each row's point and symbol. Those of point n lie between ends[n] and ends[n + 1]."""

    points: np.ndarray
    symbols: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, symbols: np.ndarray, lengths: np.ndarray) -> "Rows":
        points = np.repeat(np.arange(len(lengths)), lengths)
        return cls(points, np.ascontiguousarray(symbols), np.append(0, np.cumsum(lengths)))

    def ratios(self, a: np.ndarray, b: np.ndarray) -> Any:
        """The sparse table of 1 / (a[point] · b[symbol]), with an entry for each row."""
        from scipy.sparse import csr_array

        totals, ones = np.empty(len(self.symbols)), np.ones(a.shape[1])
        step = max(1, _BLOCK_BYTES // ones.nbytes)
        for rows in (slice(start, start + step) for start in range(0, len(totals), step)):
            terms = b.take(self.symbols[rows], 0, mode="clip")
            terms *= a.take(self.points[rows], 0, mode="clip")
            terms.dot(ones, out=totals[rows])
        return csr_array((1 / totals, self.symbols, self.ends), shape=(len(a), len(b)))


class SumsByPoint:
    """Each point's sum of q over its rows, for one b and many a.

    b is looked up once. A point's rows are cut into pieces of one length, the last one padded, so
    that a sum takes two stacks of small products.
    """

    def __init__(self, rows: Rows, b: np.ndarray) -> None:
        from scipy.sparse import csr_array

        lengths = np.diff(rows.ends)
        size = min(_LONGEST_PIECE, len(rows.points) // len(lengths))
        pieces = -(-lengths // size)
        ends = np.append(0, np.cumsum(pieces))
        places = np.arange(len(rows.points)) + (ends * size - rows.ends).take(rows.points)
        symbols, used = np.zeros(ends[-1] * size, np.intp), np.zeros(ends[-1] * size, b.dtype)
        symbols[places], used[places] = rows.symbols, 1
        self._b = b.take(symbols.reshape(-1, size), 0, mode="clip")
        self._used, self._owners = used.reshape(-1, size, 1), rows.points[places % size == 0]
        self._join = csr_array((np.ones(ends[-1], b.dtype), np.arange(ends[-1]), ends))

    def __call__(self, a: np.ndarray) -> np.ndarray:
        ratios = self._used / (self._b @ a.take(self._owners, 0)[..., None])
        return a * (self._join @ (ratios.mT @ self._b)[:, 0])


def factor(logits: np.ndarray, dtype: Any = float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's exponential over its largest, and the log of that.

    Two factors at the floor still multiply to a normal number.
    """
    peak, floor = logits.max(1), 0.42 * np.log(np.finfo(dtype).tiny)
    return np.exp(np.maximum(logits - peak[:, None], floor), dtype=dtype), peak

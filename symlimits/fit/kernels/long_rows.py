"""Products of two tables with few rows and a column for each of many points."""

import math

import numpy as np

# With few rows, BLAS spends much of its time on repacking them. With AVX-512 it leaves small tiles
# as they are.
_TILE, _MOST_TILED_ROWS = 192, 32
_TILE_RESULTS, _TILE_FACTORS = 1150, 5000  # the most entries of the matrix that all tiles share


def block_length(count: int, most: int) -> int:
    """For cutting `count` columns into even blocks of about `most` or fewer.

    It is a whole number of tiles, and no power of two: such rows share their lines of the cache.
    """
    length = math.ceil(count / math.ceil(count / most))
    return (math.ceil(length / _TILE) | 1) * _TILE if length > 10 * _TILE else length | 8


def padded(factors: np.ndarray) -> np.ndarray:
    """With rows of zeros, where that is faster: BLAS takes four rows in less time than two."""
    missing = -len(factors) % 4
    if missing in (0, 3):
        return factors
    return np.concatenate([factors, np.zeros((missing, factors.shape[1]))])


class LongRows:
    """Two tables of one length. Their tiles are laid once, and serve whatever they come to hold."""

    def __init__(self, left: np.ndarray, right: np.ndarray) -> None:
        self.left, self.right = left, right
        tiled = len(left) <= _MOST_TILED_ROWS
        whole = left.shape[1] // _TILE * _TILE * tiled
        lefts, rights = (
            a[:, :whole].reshape(len(a), -1, _TILE).swapaxes(0, 1) for a in (left, right)
        )
        self._tiles = [(lefts, rights)] * (whole > 0)
        self._rest = [(left[:, whole:], right[:, whole:])] * (whole < left.shape[1])
        step = math.ceil(len(right) / math.ceil(len(left) * len(right) / _TILE_RESULTS))
        cuts = [slice(start, start + step) for start in range(0, len(right), step)]
        self._pieces = [(lefts, rights[:, cut].mT, cut) for cut in cuts if whole]

    def combine(self, factors: np.ndarray) -> None:
        """left = factors @ right."""
        tiled = factors.size <= _TILE_FACTORS
        for left, right in self._tiles + self._rest if tiled else [(self.left, self.right)]:
            np.matmul(factors, right, out=left)

    def add_products(self, sums: np.ndarray) -> None:
        """sums += left @ right.T."""
        for lefts, rights, cut in self._pieces:
            sums[:, cut] += np.add.reduce(lefts @ rights)
        for left, right in self._rest:
            sums += left.dot(right.T)  # `@` would keep other threads waiting for a small result

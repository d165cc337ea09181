"""Products of two tables with few rows, and a column for each of many points."""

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
    zeros = np.zeros((0 if missing == 3 else missing, factors.shape[1]))
    return np.concatenate([factors, zeros]) if len(zeros) else factors


def combine(factors: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """out (K, n) = factors (K, F) @ right (F, n)."""
    if _has_tiles(out) and factors.size <= _TILE_FACTORS:
        right, out = _tiles(right), _tiles(out)
    np.matmul(factors, right, out=out)


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left (K, n) @ right (F, n).T."""
    if not _has_tiles(left):
        return left.dot(right.T)  # `@` would keep other threads waiting for a small result
    step = math.ceil(len(right) / math.ceil(len(left) * len(right) / _TILE_RESULTS))
    lefts, rights = _tiles(left), _tiles(right).mT
    parts = [np.add.reduce(lefts @ rights[..., n : n + step]) for n in range(0, len(right), step)]
    return np.concatenate(parts, axis=1)


def _has_tiles(table: np.ndarray) -> bool:
    return len(table) <= _MOST_TILED_ROWS and table.shape[1] % _TILE == 0


def _tiles(table: np.ndarray) -> np.ndarray:
    return table.reshape(len(table), -1, _TILE).swapaxes(0, 1)

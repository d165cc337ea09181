"""Concatenated sequences, cut into blocks of time that a recursion can advance together."""

from functools import cached_property

import numpy as np

from symlimits.errors import SymlimitsError


def checked_lengths(lengths: np.ndarray, n_steps: int) -> np.ndarray:
    """The lengths as an index array, once they are known to partition `n_steps` steps."""
    lengths = np.asarray(lengths, dtype=np.intp)
    if lengths.ndim != 1 or not lengths.size or lengths.min() < 1 or lengths.sum() != n_steps:
        raise SymlimitsError(
            f"The sequence lengths must be positive and add up to the {n_steps} steps given."
        )
    return lengths


def first_steps(lengths: np.ndarray) -> np.ndarray:
    """Where each sequence starts."""
    return lengths.cumsum() - lengths


class TimeBlocks:
    """Blocks of at most `block_length` steps, packed by their local time.

    Blocks are ranked longest first, so those still running at any local time are a prefix, and
    `slices[t]` holds their steps in the packed order.
    """

    def __init__(self, lengths: np.ndarray, block_length: int | None = None) -> None:
        block_length = block_length or int(lengths.max())
        blocks_per_sequence = -(-lengths // block_length)
        sequence = np.repeat(np.arange(len(lengths)), blocks_per_sequence)
        place = np.arange(len(sequence)) - first_steps(blocks_per_sequence)[sequence]
        sizes = np.minimum(block_length, lengths[sequence] - place * block_length)

        self.count = len(sequence)
        self.is_cut = self.count > len(lengths)
        self.order = np.argsort(-sizes, kind="stable")
        self.rank = np.argsort(self.order)
        self.sequence = sequence[self.order]
        self.place = place[self.order]
        self.opening = np.flatnonzero(self.place == 0)

        running = self.count - np.bincount(sizes).cumsum()[:-1]
        offsets = first_steps(running)
        self.slices = list(map(slice, offsets.tolist(), (offsets + running).tolist()))
        self.last_positions = offsets[sizes[self.order] - 1] + np.arange(self.count)
        self._starts, self._running = first_steps(sizes)[self.order], running
        self._is_grid = self.is_cut and len(lengths) == 1

    @cached_property
    def steps(self) -> np.ndarray:
        return np.concatenate([self._starts[:n] + t for t, n in enumerate(self._running.tolist())])

    @cached_property
    def positions(self) -> np.ndarray:
        positions = np.empty_like(self.steps)
        positions[self.steps] = np.arange(len(self.steps))
        return positions

    def pack(self, array: np.ndarray, axis: int = -1) -> np.ndarray:
        if not (self._is_grid and axis == -1):
            return array.take(self.steps, axis=axis, mode="clip")
        packed = np.empty(array.shape, array.dtype)
        for target, source in self._matching(packed, array):
            target[...] = source
        return packed

    def unpack(
        self, array: np.ndarray, axis: int = -1, out: np.ndarray | None = None
    ) -> np.ndarray:
        if not (self._is_grid and axis == -1):
            # Any mode but the default writes straight into `out`.
            return array.take(self.positions, axis=axis, mode="clip", out=out)
        out = np.empty(array.shape, array.dtype) if out is None else out
        for source, target in self._matching(array, out):
            target[...] = source
        return out

    def _matching(self, packed: np.ndarray, plain: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Views of the same steps: packing one sequence is a transpose, which beats a gather."""
        lead, length = plain.shape[:-1], len(self.slices)
        full, rest = divmod(plain.shape[-1], length)
        grid = plain[..., : full * length].reshape(*lead, full, length).mT
        head = packed[..., : rest * (full + 1)].reshape(*lead, rest, full + 1)
        tail = packed[..., rest * (full + 1) :].reshape(*lead, length - rest, full)
        return [
            (head[..., :full], grid[..., :rest, :]),
            (head[..., full], plain[..., full * length :]),
            (tail, grid[..., rest:, :]),
        ]

"""Concatenated sequences, cut into blocks of time that a recursion can advance together."""

import numpy as np


def first_steps(lengths: np.ndarray) -> np.ndarray:
    """Where each sequence starts."""
    return lengths.cumsum() - lengths


class TimeBlocks:
    """B blocks of at most `block_length` steps, or whole sequences, packed by their local time.

    Blocks are ranked longest first, so those still running at any local time are a prefix.

    | attribute | meaning |
    |---|---|
    | slices[t] | the packed steps at local time t, one for each running block |
    | order, rank (B,) | for each rank, the block's place in time; and the reverse |
    | sequence, last_positions (B,) | for each rank, its sequence, and its last packed step |
    | opening | the ranks of the blocks that start a sequence |
    """

    def __init__(self, lengths: np.ndarray, block_length: int | None = None) -> None:
        block_length = block_length or int(lengths.max())
        blocks_per_sequence = -(-lengths // block_length)
        sequence = np.repeat(np.arange(len(lengths)), blocks_per_sequence)
        place = np.arange(len(sequence)) - first_steps(blocks_per_sequence)[sequence]
        sizes = np.minimum(block_length, lengths[sequence] - place * block_length)

        self.count, self.is_cut = len(sequence), len(sequence) > len(lengths)
        self.order = np.argsort(-sizes, kind="stable")
        self.rank, self.sequence = np.argsort(self.order), sequence[self.order]
        self.opening = np.flatnonzero(place[self.order] == 0)

        running = self.count - np.bincount(sizes).cumsum()[:-1]
        offsets, starts = first_steps(running), first_steps(sizes)[self.order]
        self.slices = list(map(slice, offsets.tolist(), (offsets + running).tolist()))
        self.last_positions = offsets[sizes[self.order] - 1] + np.arange(self.count)
        self._steps = np.concatenate([starts[:n] + t for t, n in enumerate(running.tolist())])
        self._positions = np.empty_like(self._steps)
        self._positions[self._steps] = np.arange(len(self._steps))

    def pack(self, array: np.ndarray, axis: int = -1) -> np.ndarray:
        return array.take(self._steps, axis=axis, mode="clip")

    def unpack(self, array: np.ndarray, axis: int = -1) -> np.ndarray:
        return array.take(self._positions, axis=axis, mode="clip")

"""Data in the blocks of Dask arrays. Each block is a small dataset on the worker that holds it."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np

from ...errors import SymlimitsError
from ..parallel.threads import numpy_settings
from .dataset import ChunkTask, Dataset, Encode, Merge, part_of, repeats, slices


def checked(array: da.Array, what: str) -> da.Array:
    """A Dask array whose shape is known, and whose blocks are plain numbers."""
    if not isinstance(array, da.Array):
        raise SymlimitsError(f"{what} is no Dask array. Pass its .to_dask_array(lengths=True).")
    if np.isnan(array.shape).any():
        raise SymlimitsError(f"{what} has blocks of unknown size. Call its .compute_chunk_sizes().")
    if array.dtype.kind not in "biuf" or not isinstance(array._meta, np.ndarray):
        kind = f"{type(array._meta).__name__} of type {array.dtype}"
        raise SymlimitsError(f"{what} has blocks that are {kind}. Convert them to plain numbers.")
    # Any block may be masked, whatever Dask was told. This is the least type that can hold NaN.
    dtype = np.promote_types(array.dtype, np.float16)
    array = array.map_blocks(_plain, dtype, what, meta=np.empty((0,) * array.ndim, dtype))
    # Whole points in each block, and no more bytes than before.
    split = np.prod(array.numblocks[1:], dtype=int)
    rows = max(1, array.chunksize[0] // int(split))
    return array.rechunk((rows, *array.shape[1:])) if split > 1 else array


def _plain(block: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    block = np.asanyarray(block)
    if block.dtype.kind not in "biuf":
        raise SymlimitsError(f"{what} has a block of type {block.dtype}. Convert it to numbers.")
    return np.ma.filled(block.astype(np.promote_types(block.dtype, dtype), copy=False), np.nan)


@dataclass(frozen=True)
class ClusterDataset(Dataset):
    """It runs on the current `distributed.Client`, and without one on Dask's own scheduler."""

    is_local = False

    def fold(self, task: ChunkTask, merge: Merge, size: int, states: Any = None) -> tuple:
        variables, encode = tuple(self.arrays), self.encode  # the job must not carry the arrays

        def job(block: tuple, states: Any) -> tuple:
            (start, lengths, weights), *columns = block
            arrays = dict(zip(variables, columns, strict=True))
            dataset = Dataset(arrays, lengths, weights, encode=encode, start=start)
            with numpy_settings():
                return dataset.fold(task, merge, size, states)

        if self._workers is not None:
            return self._workers.fold(job, merge, states)
        # Inside a partial, or Dask would search the states for its own collections.
        pairs = zip(self._blocks, states or itertools.repeat(None), strict=False)
        done = dask.compute(*(dask.delayed(partial(job, states=own))(b) for b, own in pairs))
        return reduce(merge, (result for result, _ in done)), [new for _, new in done]

    def encoded(self, encode: Encode) -> Dataset:
        same = super().encoded(encode)
        vars(same).update(_blocks=self._blocks, _workers=self._workers)
        return same

    @cached_property
    def _workers(self) -> Any:
        client = getattr(dask.base.get_scheduler(), "__self__", None)
        if not hasattr(client, "scatter"):
            return None
        from ..parallel.workers import Workers

        return Workers(client, self._blocks)

    @cached_property
    def _blocks(self) -> list:
        """Delayed tuples ((first point, lengths, weights), *arrays). No sequence is cut."""
        ends = None if self.lengths is None else np.concatenate([[0], np.cumsum(self.lengths)])
        cuts = self._cuts(ends)
        columns = []
        for variable, array in self.arrays.items():
            rows = np.diff(ends[cuts] if ends is not None and repeats(variable) else cuts)
            chunks = (tuple(rows.tolist()), *array.shape[1:])
            if not isinstance(array, da.Array):  # the slice writes out a table of counts
                array = da.from_array(array[:], chunks, name=False)
            columns.append(array.rechunk(chunks).to_delayed().ravel())
        lengths, weights = self.lengths, self.weights
        heads = [(at.start, part_of(lengths, at), part_of(weights, at)) for at in slices(cuts)]
        return list(map(dask.delayed, zip(heads, *columns, strict=True)))

    def _cuts(self, ends: np.ndarray | None) -> np.ndarray:
        """The first point of each block of the largest Dask array, and the count."""
        lazy = [item for item in self.arrays.items() if isinstance(item[1], da.Array)]
        variable, array = max(lazy, key=lambda item: item[1].size)
        cuts = np.cumsum([0, *array.chunks[0]])
        if ends is not None and repeats(variable):
            cuts = np.searchsorted(ends, cuts)
            cuts[ends[cuts] == ends[-1]] = self.count  # points without rows may come last
        return np.unique(cuts)

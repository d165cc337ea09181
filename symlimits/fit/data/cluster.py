"""Data in the blocks of Dask arrays. Each block is a small dataset on the worker that holds it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np

from ...errors import SymlimitsError
from ..parallel.threads import numpy_settings
from .dataset import Dataset, Result, Task, repeats


def checked(array: Any, what: str) -> Any:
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
    rows = {0: max(1, array.chunksize[0] // int(split))} if split > 1 else {}
    return array.rechunk({**rows, **dict.fromkeys(range(1, array.ndim), -1)}) if rows else array


def _plain(block: Any, dtype: np.dtype, what: str) -> np.ndarray:
    block = np.asanyarray(block)
    if block.dtype.kind not in "biuf":
        raise SymlimitsError(f"{what} has a block of type {block.dtype}. Convert it to numbers.")
    return np.ma.filled(block.astype(np.promote_types(block.dtype, dtype), copy=False), np.nan)


@dataclass(frozen=True)
class Job:
    """One fold, as any block runs it."""

    variables: tuple[Any, ...]
    encode: Any
    task: Any
    merge: Any
    size: int

    def __call__(self, block: Any, states: Any) -> tuple[Any, Any]:
        start, lengths, weights, *columns = block
        arrays = dict(zip(self.variables, columns, strict=True))
        own = Dataset(arrays, lengths, encode=self.encode, start=start, weights=weights)
        with numpy_settings():
            return own.fold(self.task, self.merge, self.size, states)


@dataclass(frozen=True)
class ClusterDataset(Dataset):
    """It runs on the current `distributed.Client`, and without one on Dask's own scheduler."""

    is_local = False

    def fold(
        self,
        task: Task[Result],
        merge: Callable[[Result, Result], Result],
        size: int,
        states: Any = None,
    ) -> tuple[Result, Any]:
        job = Job(tuple(self.arrays), self.encode, task, merge, size)
        if self._workers is not None:
            return self._workers.fold(job, merge, states)
        # Wrapped, or Dask would search them for its own collections and rebuild them.
        old = [dask.delayed(_Opaque(own)) for own in states or [None] * len(self._blocks)]
        opaque = dask.delayed(_Opaque(job))
        done = dask.compute(*map(dask.delayed(_run), itertools.repeat(opaque), self._blocks, old))
        return reduce(merge, (result for result, _ in done)), [new for _, new in done]

    def encoded(self, encode: Any) -> Dataset:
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
    def _blocks(self) -> list[Any]:
        """Delayed tuples (first point, lengths, weights, *arrays). No sequence is cut."""
        ends = None if self.lengths is None else np.concatenate([[0], np.cumsum(self.lengths)])
        cuts = self._cuts(ends)
        columns = []
        for variable, array in self.arrays.items():
            rows = np.diff(ends[cuts] if ends is not None and repeats(variable) else cuts)
            chunks = (tuple(rows.tolist()), *array.shape[1:])
            local = not isinstance(array, da.Array)
            array = da.from_array(array, chunks, name=False) if local else array.rechunk(chunks)
            columns.append(array.to_delayed().ravel())
        by_point = (_split(array, cuts) for array in (self.lengths, self.weights))
        return list(map(dask.delayed(_packed), cuts.tolist(), *by_point, *columns))

    def _cuts(self, ends: np.ndarray | None) -> np.ndarray:
        """The first point of each block of the largest Dask array, and the count."""
        lazy = [item for item in self.arrays.items() if isinstance(item[1], da.Array)]
        variable, array = max(lazy, key=lambda item: item[1].size)
        cuts = np.cumsum([0, *array.chunks[0]])
        if ends is not None and repeats(variable):
            cuts = np.searchsorted(ends, cuts)
            cuts[ends[cuts] == ends[-1]] = self.count  # points without rows may come last
        return np.unique(cuts)


def _split(array: np.ndarray | None, cuts: np.ndarray) -> Iterator[np.ndarray | None]:
    for start, stop in itertools.pairwise(cuts):
        yield None if array is None else array[start:stop]


class _Opaque:
    def __init__(self, value: Any) -> None:
        self.value = value


def _packed(*parts: Any) -> tuple[Any, ...]:
    return parts


def _run(job: _Opaque, block: Any, states: _Opaque) -> tuple[Any, Any]:
    return job.value(block, states.value)

"""Folds on the workers of a `distributed.Client`, which keep the blocks and their states.

A state follows from the one before it, so the graph behind it would grow with every fold. Now
and then that graph is cut, and spare copies go to two workers, or one stays here while there
is only one worker. If a worker is lost, the folds since then run again from a spare.
"""

import hashlib
import io
import pickle
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cloudpickle
from numpy.linalg import LinAlgError

from ...errors import SymlimitsError
from ...graph import Graph
from ..diagnostics import Breakdown
from .sent_once import SentOnce

LONGEST_HISTORY = 24
# The fit reports these, or recovers from them, so a worker should not log them as failures.
_EXPECTED = (SymlimitsError, LinAlgError)
_ATTEMPTS, _GATHERED_AT_ONCE = 6, 32


class Parcel(NamedTuple):
    """A pickled job. Its `parts` are the same in every fold, and a worker unpickles them once."""

    job: bytes
    parts: dict[str, bytes]


class States(NamedTuple):
    """For each block: a future of (result, states), and spares from before the `history`."""

    current: list[Any]
    spares: list[list[Any]] | None
    history: tuple[Parcel, ...]


class Workers:
    def __init__(self, client: Any, blocks: list[Any]) -> None:
        self._client, self._blocks = client, client.compute(blocks)
        self._parts: dict[int, tuple[Any, str, bytes]] = {}

    def fold(self, job: Any, merge: Callable[[Any, Any], Any], states: States | None) -> Any:
        parcel = self._parcel(job)
        old = states or States([None] * len(self._blocks), None, ())
        for attempt in range(_ATTEMPTS):
            try:
                if attempt and states:
                    old.current[:] = self._replayed(old)
                current = self._submit(parcel, old.current)
                total, stateful = self._gathered(current, merge)
            except CancelledError:
                continue
            if not stateful:
                return total, None
            new = States(current, old.spares, (*old.history, parcel))
            short = len(new.history) < LONGEST_HISTORY and self._has_all_spares(new)
            return total, new if short else self._cut(new)
        raise Breakdown("The cluster lost blocks of the data, and Dask cannot compute them again.")

    def _submit(self, parcel: Parcel, states: list[Any]) -> list[Any]:
        sent = self._client.submit(pickle.loads, pickle.dumps(parcel), pure=False)
        return self._client.map(_run, [sent] * len(states), self._blocks, states, pure=False)

    def _gathered(self, futures: list[Any], merge: Any) -> tuple[Any, bool]:
        """The results, merged in the order of the blocks, and whether any left a state."""
        total, stateful = None, False
        summaries = self._client.map(_summary, futures, pure=False)
        while summaries:
            batch, summaries = summaries[:_GATHERED_AT_ONCE], summaries[_GATHERED_AT_ONCE:]
            for result, has_state in self._client.gather(batch):
                if isinstance(result, _EXPECTED):
                    raise result
                total = result if total is None else merge(total, result)
                stateful |= has_state
        return total, stateful

    def _replayed(self, states: States) -> list[Any]:
        current: list[Any] = [None] * len(self._blocks)
        if states.spares is not None:
            current = [next(filter(_is_held, copies), None) for copies in states.spares]
            if any(spare is None for spare in current):
                raise Breakdown(
                    "The cluster lost every copy of some posteriors. Go on with init=fit.params."
                )
        for parcel in states.history:
            current = self._submit(parcel, current)
        return current

    @staticmethod
    def _has_all_spares(states: States) -> bool:
        return all(_is_held(copy) for copies in states.spares or () for copy in copies)

    def _cut(self, states: States) -> States:
        """One block's states at a time pass through here. A failure leaves it for the next fold."""
        client, current, spares = self._client, [], []
        with suppress(CancelledError, OSError, LookupError):
            workers, holders = sorted(client.nthreads()), client.who_has(states.current)
            for number, future in enumerate(states.current):
                packed = pickle.dumps((None, future.result()[1]), protocol=5)
                home = next(iter(holders.get(future.key, ())), workers[0])
                others = [worker for worker in workers if worker != home]
                place = partial(client.scatter, packed, hash=False, timeout=5)
                current.append(place(workers=[home]))
                # Spares feed no task, so that Dask has no reason to move them together.
                apart = place(workers=[others[number % len(others)]]) if others else packed
                spares.append([place(workers=[home]), apart])
            return States(current, spares, ())
        return states

    def _parcel(self, job: Any) -> Parcel:
        known, parts = self._parts, {}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, item: Any) -> str | None:
                if not isinstance(item, SentOnce | Graph):
                    return None
                if id(item) not in known:
                    part = cloudpickle.dumps(item)
                    known[id(item)] = item, hashlib.sha256(part).hexdigest(), part
                _, digest, parts[digest] = known[id(item)]
                return digest

        Pickler(buffer := io.BytesIO()).dump(job)
        return Parcel(buffer.getvalue(), parts)


def _is_held(spare: Any) -> bool:
    return isinstance(spare, bytes) or spare.status == "finished"


_part = lru_cache(maxsize=16)(pickle.loads)


def _run(parcel: Parcel, block: Any, before: Any) -> tuple[Any, Any]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, digest: str) -> Any:
            return _part(parcel.parts[digest])

    before = pickle.loads(before) if isinstance(before, bytes) else before
    try:
        return Unpickler(io.BytesIO(parcel.job)).load()(block, before and before[1])
    except _EXPECTED as error:
        return error, None


def _summary(outcome: tuple[Any, Any]) -> tuple[Any, bool]:
    return outcome[0], bool(outcome[1])

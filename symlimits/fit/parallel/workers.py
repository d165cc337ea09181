"""Runs folds on the workers of a `distributed.Client`, which keep the blocks and their states.

A state follows from the one before it, so the graph behind it would grow with every fold. Now
and then that graph is cut, and spare copies go to two workers, or one stays here while there
is only one worker. If a worker is lost, the folds since then run again from a spare.
"""

import io
import pickle
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, Future
from numpy.linalg import LinAlgError

from ...errors import SymlimitsError
from ...graph import Graph
from ..diagnostics import Breakdown
from .sent_once import SentOnce

LONGEST_HISTORY = 24
# The fit reports these, or recovers from them, so a worker should not log them as failures.
_EXPECTED = (SymlimitsError, LinAlgError)
_ATTEMPTS, _GATHERED_AT_ONCE = 6, 32


class RemoteStates(NamedTuple):
    """Each block has a future of its (result, states), and spare copies of an earlier one.

    `history` has the pickled jobs that have run since the spares were made.
    """

    current: list[Future | None]
    spares: list[list[Future | bytes]]
    history: tuple[bytes, ...]


class Workers:
    """Holds the blocks of one dataset on a cluster, from the first fold to the last."""

    def __init__(self, client: Client, blocks: list[object]) -> None:
        self._client, self._blocks = client, client.compute(blocks)
        self._pickle_of = lru_cache(maxsize=16)(cloudpickle.dumps)

    def fold(self, job: Callable, merge: Callable, states: RemoteStates | None) -> tuple:
        """Runs `job(block, its states)` everywhere, and gives the merged result and new states."""
        _JobPickler(buffer := io.BytesIO(), self._pickle_of).dump(job)
        pickled, old = buffer.getvalue(), states or RemoteStates([None] * len(self._blocks), [], ())
        for attempt in range(_ATTEMPTS):
            with suppress(CancelledError):  # a worker was lost
                if attempt and states:
                    old.current[:] = self._replayed(old)
                current = self._submit(pickled, old.current)
                total, stateful = self._gathered(current, merge)
                new = RemoteStates(current, old.spares, (*old.history, pickled))
                return total, self._cut_if_due(new) if stateful else None
        raise Breakdown("The cluster lost blocks of the data, and Dask cannot compute them again.")

    def _submit(self, job: bytes, states: list[Future | None]) -> list[Future]:
        sent = self._client.submit(bytes, job, pure=False)  # once, and not with each block's task
        return self._client.map(_run, [sent] * len(states), self._blocks, states, pure=False)

    def _gathered(self, futures: list[Future], merge: Callable) -> tuple[object, bool]:
        """Merges the results in the order of the blocks, and says whether any left a state."""
        total, stateful = None, False
        summaries = self._client.map(_without_states, futures, pure=False)
        while summaries:
            batch, summaries = summaries[:_GATHERED_AT_ONCE], summaries[_GATHERED_AT_ONCE:]
            for result, has_state in self._client.gather(batch):
                if isinstance(result, _EXPECTED):
                    raise result
                total = result if total is None else merge(total, result)
                stateful |= has_state
        return total, stateful

    def _replayed(self, states: RemoteStates) -> list[Future | None]:
        """Computes the current states again, from the spares or else from the very start."""
        current = [next(filter(_is_held, copies), None) for copies in states.spares]
        if None in current:
            raise Breakdown(
                "The cluster lost every copy of some posteriors. Go on with init=fit.params."
            )
        for job in states.history:
            current = self._submit(job, current or [None] * len(self._blocks))
        return current

    def _cut_if_due(self, states: RemoteStates) -> RemoteStates:
        """Makes new spares if the history is long, or one was lost.

        One block's states at a time pass through here. A failure leaves it for the next fold.
        """
        intact = all(_is_held(copy) for copies in states.spares for copy in copies)
        if intact and len(states.history) < LONGEST_HISTORY:
            return states
        client, current, spares = self._client, [], []
        with suppress(CancelledError, OSError, LookupError):
            workers, holders = sorted(client.nthreads()), client.who_has(states.current)
            for number, future in enumerate(filter(None, states.current)):
                packed = pickle.dumps((None, future.result()[1]), protocol=5)
                home = next(iter(holders.get(future.key, ())), workers[0])
                others = [worker for worker in workers if worker != home]
                place = partial(client.scatter, packed, hash=False, timeout=5)
                current.append(place(workers=[home]))
                # Spares feed no task, so that Dask has no reason to move them together.
                apart = place(workers=[others[number % len(others)]]) if others else packed
                spares.append([place(workers=[home]), apart])
            return RemoteStates(current, spares, ())
        return states


@lru_cache(maxsize=16)
def _unpickled_once(pickled: bytes) -> object:
    return pickle.loads(pickled)


class _JobPickler(cloudpickle.Pickler):
    """Pickles the parts that every job has in common so that a worker unpickles them only once."""

    def __init__(self, file: io.BytesIO, pickle_of: Callable[[object], bytes]) -> None:
        super().__init__(file)
        self._pickle_of = pickle_of

    def reducer_override(self, item: object) -> Any:
        if isinstance(item, SentOnce | Graph):
            return _unpickled_once, (self._pickle_of(item),)
        return super().reducer_override(item)


def _is_held(spare: Future | bytes) -> bool:
    return isinstance(spare, bytes) or spare.status == "finished"


def _run(job: bytes, block: tuple, before: tuple | bytes | None) -> tuple:
    outcome = pickle.loads(before) if isinstance(before, bytes) else before
    try:
        return pickle.loads(job)(block, outcome and outcome[1])
    except _EXPECTED as error:
        return error, None


def _without_states(outcome: tuple) -> tuple[object, bool]:
    return outcome[0], bool(outcome[1])

"""Times symlimits and a peer in turns, in one run."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Row(NamedTuple):
    """One line of the table. `goal` is the least wanted value of peer time / our time."""

    workload: str
    peer: str
    ours_ms: float
    peer_ms: float
    goal: float | None
    check: str = ""

    def markdown(self) -> str:
        ratio = self.peer_ms / self.ours_ms
        goal = "" if self.goal is None else f"{self.goal:.3g}x" + ", missed" * (ratio < self.goal)
        cells = self.workload, f"{self.ours_ms:.4g}", self.peer, f"{self.peer_ms:.4g}"
        return f"| {' | '.join(cells)} | {ratio:.3g}x | {goal} | {self.check} |"


HEADER = (
    "| workload | ours, ms | peer | peer, ms | peer / ours | goal | log-likelihoods differ by |\n"
    "|---|---|---|---|---|---|---|"
)


def race(*runners: Callable[[], object], repeats: int = 9) -> tuple[list[float], list]:
    """The best wall time of each runner in ms, and what each last returned."""
    best, results = [float("inf")] * len(runners), [None] * len(runners)
    for _ in range(repeats):
        for position, runner in enumerate(runners):
            start = time.perf_counter()
            results[position] = runner()
            best[position] = min(best[position], 1000 * (time.perf_counter() - start))
    return best, results


@contextmanager
def one_core() -> Iterator[None]:
    """For this thread and those it starts. XLA has no other way to keep to one. Linux only."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def agreement(ours: float, theirs: float, tolerance: float = 1e-8) -> str:
    """The relative difference of two log-likelihoods. A race between unequal results is void."""
    difference = abs(ours - theirs) / abs(theirs)
    if not difference <= tolerance:
        raise AssertionError(f"The log-likelihoods differ: {ours} and {theirs}.")
    return f"{difference:.0e}"

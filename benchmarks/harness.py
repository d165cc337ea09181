"""Times symlimits and a peer in turns, in one run."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

CLOCK, MOST_TURNS = "perf_counter", 9  # the command line may change them


class Row(NamedTuple):
    """One line of the table. `goal` is the least wanted value of peer time / our time."""

    workload: str
    peer: str
    ours_ms: float
    peer_ms: float
    goal: float | None
    check: str = ""

    def markdown(self, with_goal: bool) -> str:
        ratio = self.peer_ms / self.ours_ms
        goal = "" if self.goal is None else f"{self.goal:.3g}x" + ", missed" * (ratio < self.goal)
        cells = self.workload, f"{self.ours_ms:.4g}", self.peer, f"{self.peer_ms:.4g}"
        return _line(*cells, f"{ratio:.3g}x", self.check, *[goal] * with_goal)


def header(with_goal: bool) -> str:
    names = ["workload", "ours, ms", "peer", "peer, ms", "peer / ours", "log-likelihoods differ by"]
    names += ["goal"] * with_goal
    return f"{_line(*names)}\n{'|---' * len(names)}|"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def race(*runners: Callable[[], object], repeats: int = 9) -> tuple[list[float], list]:
    """The best time of each runner in ms, and what each last returned."""
    best, results = [float("inf")] * len(runners), [None] * len(runners)
    now = getattr(time, CLOCK)
    for _ in range(min(repeats, MOST_TURNS)):
        for position, runner in enumerate(runners):
            start = now()
            results[position] = runner()
            best[position] = min(best[position], 1000 * (now() - start))
    return best, results


def whole_fit(
    workload: str,
    ours: Callable[[], object],
    peer: tuple[str, Callable[[], object]],
    goal: float,
    check: Callable[[Any, Any], str],
    repeats: int = 6,
) -> Iterator[Row]:
    """A row for a network's later fits, and one for its first, which also derives and compiles."""
    (first,), _ = race(ours, repeats=1)
    (later, theirs), results = race(ours, peer[1], repeats=repeats)
    yield Row(f"{workload}, whole fit", peer[0], later, theirs, goal, check(*results))
    yield Row("the same, the network's first fit", peer[0], first, theirs, None)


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

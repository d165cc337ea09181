"""Times symlimits and a peer in turns, in one run."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

CLOCK, MOST_TURNS = "perf_counter", 9  # the command line may change them
_MOST_BYTES = 6 * 2**30  # of address space, for a fit in a process of its own


class Row(NamedTuple):
    """One line of the table. `goal` is the least wanted value of peer time / our time.

    A row whose result is not `sound` misses its goal at any speed.
    """

    workload: str
    peer: str
    ours_ms: float
    peer_ms: float
    goal: float | None
    check: str = ""
    sound: bool = True

    def markdown(self, with_goal: bool) -> str:
        ratio = self.peer_ms / self.ours_ms
        goal = "" if self.goal is None else f"{self.goal:.3g}x"
        if self.goal is not None and (ratio < self.goal or not self.sound):
            goal += ", missed"
        cells = self.workload, f"{self.ours_ms:.4g}", self.peer, f"{self.peer_ms:.4g}"
        return _line(*cells, f"{ratio:.3g}x", self.check, *[goal] * with_goal)


def header(with_goal: bool) -> str:
    names = ["workload", "ours, ms", "peer", "peer, ms", "peer / ours", "check"]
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


class Trial(NamedTuple):
    """A job under a time limit. `failure` is empty if it ended in time, with its `result`."""

    ms: float
    result: Any
    failure: str


def first_fit(prepare: Callable[[], Callable[[], Any]], limit_ms: float) -> Trial:
    """Times the job that `prepare` returns, in a fresh process, so that nothing is cached yet.

    At the limit of CPU time the job gets an interrupt, and a fit then returns its best so far.
    The limits on time and memory need Unix.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_limited, prepare, limit_ms, CLOCK).result()


def _limited(prepare: Callable[[], Callable[[], Any]], limit_ms: float, clock: str) -> Trial:
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    warnings.simplefilter("ignore")
    job, now, result, failure = prepare(), getattr(time, clock), None, ""
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    start, cpu_start = now(), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, limit_ms / 1000, limit_ms / 4000)
    try:
        result = job()
    except (Exception, KeyboardInterrupt) as error:
        failure = type(error).__name__
    signal.setitimer(signal.ITIMER_PROF, 0)
    if 1000 * (time.process_time() - cpu_start) >= 0.98 * limit_ms:  # the timer ticks coarsely
        failure = "stopped at the time limit"
    return Trial(1000 * (now() - start), result, failure)


def program_ms(setup: str, code: str) -> float:
    """The time of some code in a fresh interpreter."""
    script = f"from time import {CLOCK} as now\n{setup}\nt = now()\n{code}\nprint(now() - t)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True, timeout=300
    )
    return 1000 * float(done.stdout)


@cache
def sympy_ms() -> float:
    """The time of `import sympy`, a yardstick that scales with the machine."""
    return min(program_ms("", "import sympy") for _ in range(min(3, MOST_TURNS)))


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

"""The runs of a fit from its several starts, and the choice of the best.

Where a model has several optima, its first start is the winner of a race: short runs from starts
of several kinds, of which the better half goes on after each heat (Biernacki, Celeux & Govaert
2003). Large data is raced on a sample.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...graph import sized
from ..diagnostics import Breakdown, Diagnostic, Kind
from ..engines.base import Setting
from ..initialise.forms import has_several_optima
from ..initialise.parameters import beginning, left_open
from ..options import Options
from ..problem import Estimate, Problem
from ..setup import on_a_sample
from . import outcome
from .edges import collapsed
from .em import Care, em
from .history import Recorder
from .progress import progress_bar
from .run import Run, Stop

# The number of runs in each heat, and the iterations that each makes in it.
_HEATS = ((8, 8), (4, 12), (2, 20))
_ITERATED_HEATS = ((4, 5), (2, 8))  # where q is found by sweeps
_INTEGRATED_HEATS = ((3, 3),)  # where an E-step takes numeric integrals
_ENOUGH_ALIKE, _ALIKE = 3, 1e-5  # so many starts whose F agree so closely end the race
_RACED_ROWS = 5000  # or a tenth as many, where q is found by sweeps
_SEEN = 30  # entries of a sample, at least, for each entry that is learned from it
_MOST_FINISHES = 3  # of racers, while each ends in a collapse
# With more unknowns no sample serves, and a race on all the data would cost several fits.
_MOST_RACED_ENTRIES = 20_000

Arrays = dict[str, np.ndarray]
Heats = tuple[tuple[int, int], ...]


class Restarts:
    """`init` and `held` have the user's values, with NaN for the entries that are not given."""

    def __init__(
        self, setting: Setting, init: Arrays, held: Arrays, options: Options, rng: Any
    ) -> None:
        self._options, self._rng, self._held = options, rng, held
        filled = {n: np.where(np.isnan(own), init.get(n, np.nan), own) for n, own in held.items()}
        self._given = init | filled
        self._problem, graph = self._problem_of(setting), setting.graph
        self.maximise = setting.maximiser(held, options.min_variance)  # each run takes a fresh one
        self._open = left_open(graph, self._given)
        self._care = Care.SADDLES if init or has_several_optima(graph) else Care.EDGES
        self._attempts = options.n_init if self._open else 1
        self._runs: list[Run] = []  # the best so far, and those under way

    def best_run(self) -> tuple[Run, list[Diagnostic], bool]:
        """Also gives what is known of the other runs, and whether an interrupt ended them all."""
        attempts, found = self._attempts, list[Diagnostic]()
        try:
            with progress_bar(self._options.progress) as tick:
                for attempt in range(attempts):
                    try:
                        self._attempt(attempt, partial(tick, f"start {attempt + 1} of {attempts}"))
                    except Breakdown as error:
                        if not self._runs and attempt == attempts - 1:
                            raise self._no_start(error) from None
                    defects = (run for run in self._runs if run.stop is Stop.DEFECT)
                    found = found or [outcome.defect(run) for run in defects][:1]
                    self._runs = self._ranked(self._runs)[:1]
                if attempts > 1 and self._runs[0].stop is Stop.CONVERGED:
                    for _ in em(self._runs[0], self.maximise, self._options, self._care):
                        tick("the best start", self._runs[0])
        except KeyboardInterrupt:
            if not self._runs:
                raise
            best = max(self._runs, key=lambda run: run.estimate.free_energy)
            if best.stop is not Stop.INTERRUPT:
                found.append(Diagnostic(Kind.OTHER, "The restarts were interrupted."))
            return best, found, True
        return self._runs[0], found, False

    def _attempt(self, attempt: int, tick: Callable[[Run], None]) -> None:
        options, graph = self._options, self._problem.plan.graph
        races = not attempt and self._open and options.max_iter and options.tol != 0
        races = races and _unknowns(self._problem.setting) <= _MOST_RACED_ENTRIES
        for run in self._race(tick) if races and has_several_optima(graph) else ():
            hopeless = collapsed(run.estimate, self.maximise)  # and so are those ranked after it
            self._finish(run, tick)
            if hopeless or not collapsed(run.estimate, self.maximise):
                break
        if attempt or not self._runs:
            self._finish(self._begun(self._problem, attempt), tick)

    def _finish(self, run: Run, tick: Callable[[Run], None]) -> None:
        self._runs.append(run)
        run.record_fully()
        care = self._care if self._attempts == 1 else Care.NEWTON  # the best is confirmed later
        for _ in em(run, self.maximise, self._options, care):
            tick(run)

    def _race(self, tick: Callable[[Run], None]) -> Iterator[Run]:
        """The best racers in their order, as runs on all the data."""
        setting = self._problem.setting
        rows = _RACED_ROWS if self._problem.engine.posterior == "exact" else _RACED_ROWS // 10
        rows = max(rows, _SEEN * _unknowns(setting) // setting.summary.dataset.width)
        if (sample := on_a_sample(setting, rows)) is None:
            yield from self._racers(self._problem, self._runs, tick)
            return
        # Only "auto" gets the fast forms for blocks, but on a sample it may choose another q.
        problem, request = self._problem_of(sample), self._problem.engine.request
        if problem.engine.request != request:
            problem = self._problem_of(sample, request)
        for run in self._racers(problem, [], tick):
            with suppress(Breakdown):  # the sample may lack a kind of point
                params, shared = run.estimate.params, run.estimate.shared
                yield self._run(self._problem.e_step(params, None, None, shared))

    def _racers(self, problem: Problem, runs: list[Run], tick: Callable[[Run], None]) -> list[Run]:
        """`runs` holds them while they race, so that an interrupt can keep the best."""
        steps: dict[int, Iterator[None]] = {}

        def advance(run: Run, iterations: int) -> None:
            own = steps.setdefault(id(run), em(run, self.maximise, self._options, Care.TRIAL))
            for _ in itertools.islice(own, iterations):
                tick(run)

        heats: Heats = _HEATS
        for attempt in itertools.count():
            enough = attempt == len(runs) == _ENOUGH_ALIKE
            if attempt >= heats[0][0] or (enough and len(_distinct(self._ranked(runs))) == 1):
                break
            with suppress(Breakdown):
                runs.append(run := self._begun(problem, attempt))
                heats = heats if len(runs) > 1 else _heats(run.estimate)
                advance(run, heats[0][1])
                if run.estimate.error:  # a grid that all points shared may have stopped serving
                    heats = ((_INTEGRATED_HEATS[0][0], heats[0][1]),)
        ranked = _distinct(self._ranked(runs))
        for count, iterations in heats[1:]:
            for run in ranked[:count] if len(ranked) > 1 else ():
                advance(run, iterations)
            ranked = _distinct(self._ranked(ranked[:count])) + ranked[count:]
        runs.clear()
        return ranked[:_MOST_FINISHES]

    def _problem_of(self, setting: Setting, request: Any = None) -> Problem:
        problem, options = Problem(setting, request or self._options.posterior), self._options
        if options.max_iter and options.posterior == "auto":
            problem.engine.economise(max(map(len, setting.summary.dataset.arrays.values())))
        return problem

    def _begun(self, problem: Problem, attempt: int) -> Run:
        maximise, setting = self.maximise, problem.setting
        params, shared = beginning(setting, self._given, maximise.floors, self._rng, attempt)
        params |= {name: maximise.allowed(name, params[name]) for name in maximise.bijectors}
        return self._run(problem.e_step(params, None, None, shared))

    def _run(self, start: Estimate) -> Run:
        return Run(start, Recorder(self._held, start.problem))

    def _ranked(self, runs: list[Run]) -> list[Run]:
        """By F. A collapse onto the variance floor can give any F, so it counts first."""

        def standing(run: Run) -> tuple[int, float]:
            masks = collapsed(run.estimate, self.maximise).values()
            return sum(int(mask.sum()) for mask in masks), -run.estimate.assured

        return sorted(runs, key=standing) if len(runs) > 1 else runs

    def _no_start(self, error: Breakdown) -> Breakdown:
        if not self._open:
            return error
        return Breakdown(
            f"The fit could not start from the values that it chose for {', '.join(self._open)}. "
            f"Give others in init=, or try more starts with n_init=. {error}"
        )


def _unknowns(setting: Setting) -> int:
    """The entries of the learned parameters and of the shared latents."""
    variables = (*setting.plan.learned, *setting.graph.shared)
    return sum(math.prod(sized(v.axes, setting.constants)) for v in variables)


def _heats(start: Estimate) -> Heats:
    """The more an iteration costs, the shorter the race."""
    return _INTEGRATED_HEATS if start.error else _HEATS if start.is_exact else _ITERATED_HEATS


def _distinct(ranked: list[Run]) -> list[Run]:
    """Without the runs that have met a better one."""
    levels = np.array([np.inf, *(run.estimate.free_energy for run in ranked)])
    return [run for run, gap in zip(ranked, np.diff(levels), strict=True) if abs(gap) > _ALIKE]

"""The record of one run from one start."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ..problem import Estimate
from .edges import Ends
from .history import Figures

_TRAIL_ENTRIES = 2**18
_FULLY_RECORDED = (8, 64, 512)  # iterations, even where some figures are costly


class Stop(Enum):
    CONVERGED = auto()
    MAX_ITER = auto()
    INTERRUPT = auto()
    BREAKDOWN = auto()  # the E-step had no answer
    CRAWL = auto()  # textbook EM has all but stopped, short of a maximum
    STUCK = auto()  # the M-step finds nothing better, though it is not at a maximum
    FLOOR = auto()  # a variance floor keeps EM from going on
    ROUNDING = auto()  # F fell, by no more than its rounding error
    DEFECT = auto()  # F fell by more


class Fall(NamedTuple):
    """How much a plain EM step would have lowered F, and the errors that could explain it."""

    iteration: int
    size: float
    rounding: float
    integration: float


@dataclass
class Run:
    """It is whole after every step, so an interrupt loses nothing."""

    estimate: Estimate
    record: Callable[[Estimate, bool], Figures]
    history: list[Figures] = field(default_factory=list)
    assured: list[float] = field(default_factory=list)  # of the estimate after each iteration
    start: Estimate | None = None  # kept until the run is known to count
    moves: dict[str, float] = field(default_factory=dict)  # of the next step, by parameter
    stop: Stop = Stop.INTERRUPT
    fall: Fall | None = None
    breakdown: str = ""
    ends: Ends = field(default_factory=Ends)
    trail: deque[tuple[float, Any]] = field(default_factory=deque)  # earlier F and parameters

    def __post_init__(self) -> None:
        self.start, self.history = self.estimate, [self.record(self.estimate, False)]

    def record_fully(self) -> None:
        """At its start if it is still kept, and else where it stands."""
        self.history[0 if self.start else -1] = self.record(self.start or self.estimate, True)
        self.start = None

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    def accept(self, estimate: Estimate) -> None:
        figures = self.record(estimate, self.start is None and self.n_iter + 1 in _FULLY_RECORDED)
        self.trail.append((self.estimate.free_energy, self.estimate.params))
        if len(self.trail) * sum(map(np.size, estimate.params.values())) > _TRAIL_ENTRIES:
            self.trail.popleft()
        self.estimate = estimate
        self.history.append(figures)
        self.assured.append(estimate.assured)

"""The record of one run from one start."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ..problem import Estimate
from .edges import Ends
from .history import Recorder

_TRAIL_ENTRIES = 2**18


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
    record: Recorder
    history: list[dict[str, float]]
    moves: dict[str, float] = field(default_factory=dict)  # of the next step, by parameter
    stop: Stop = Stop.INTERRUPT
    fall: Fall | None = None
    breakdown: str = ""
    ends: Ends = field(default_factory=Ends)
    trail: deque[tuple[float, Any]] = field(default_factory=deque)  # earlier F and parameters

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    def accept(self, estimate: Estimate) -> None:
        figures = self.record(estimate)
        self.trail.append((self.estimate.free_energy, self.estimate.params))
        if len(self.trail) * sum(map(np.size, estimate.params.values())) > _TRAIL_ENTRIES:
            self.trail.popleft()
        self.estimate = estimate
        self.history.append(figures)

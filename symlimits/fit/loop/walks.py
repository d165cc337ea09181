"""F along straight lines from the end of a run. No gradient is needed, so none can mislead."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..accelerators.base import ROUGH, Step, negligible
from ..accelerators.likelihood_ascent import Takeover
from ..diagnostics import Breakdown
from ..problem import Estimate

GEOMETRIC = 4.0 ** np.arange(-3, 10)  # in natural units. A shorter leap could gain nothing
DECADES = np.array([1.0, *np.arange(3, 36, 4.5)])  # in a logarithm
LAST_BITS = 4 * np.finfo(float).eps  # relative: what rounding leaves uncertain
_WIDEST = 40  # a move of a logarithm, beyond which no formula can be trusted
_CLEAR_FALL, _ABRUPT = 1e-6, 1e-3
_MARGIN, _JITTER = 10, 1e-9


class Walk(NamedTuple):
    """`better` is a clearly better point. Up to the length `reach`, F was no lower than before.

    At the length `end` it had fallen by `loss`, which is 0 unless that was clear and no rounding.
    """

    better: Estimate | None
    reach: float
    end: float
    loss: float


class Surroundings:
    """The points around the end of an EM step, by their displacement in the coordinates.

    `units` has what a unit of each coordinate counts for. A logarithm counts fully, however small
    its parameter. `noise` is the change of F that means nothing.
    """

    def __init__(self, step: Step, takeover: Takeover) -> None:
        self.step, self.takeover, self.floors = step, takeover, step.maximise.floors
        current = step.current
        self.coordinates = step.maximise.coordinates.aligned(current.params, self.floors.usual)
        self.centre = self.coordinates.encode(step.plain.params)
        scales = self.coordinates.scales(current.params, takeover.curvatures(current))
        # The logarithms of a matrix are those of standard deviations.
        self.units = np.where(self.coordinates.logarithmic, 1.0 + self.of_domain("spd"), scales)
        self.probabilities, self.level = self.of_domain("unit", "simplex"), current.free_energy
        self.noise = negligible(self.level) + step.plain.rounding + current.rounding
        rows = max(current.counts.values()) / current.problem.dataset.total_weight
        self.clear_gain = 10 * step.tol * rows + 0.1 * current.error + takeover.left_over
        self.noise += 2 * current.error if current.is_exact else self.clear_gain / 100

    def of_domain(self, *domains: str) -> np.ndarray:
        """Which coordinates belong to parameters of these domains."""
        return self.coordinates.joined(p.domain in domains for p in self.step.maximise.plan.learned)

    def params(self, move: np.ndarray) -> dict[str, np.ndarray]:
        """Those that the move changes."""
        moved, values = self.coordinates.split(move), self.coordinates.decode(self.centre + move)
        allowed = self.step.maximise.allowed
        return {name: allowed(name, values[name]) for name in values if moved[name].any()}

    def floored(self, params: dict[str, np.ndarray]) -> np.ndarray:
        """Which coordinates these values put at a floor. Of a matrix, all are or none."""

        def reached(name: str) -> np.ndarray:
            mask = self.floors.reached(name, params[name])
            return np.expand_dims(mask, (-2, -1)) if self.floors.is_matrix(name) else mask

        names = self.coordinates.bijectors
        return self.coordinates.joined(name in params and reached(name) for name in names)

    def at(self, move: np.ndarray) -> Estimate | None:
        with suppress(np.linalg.LinAlgError):
            return self.step.attempt(self.params(move))
        return None

    def settled_at(self, move: np.ndarray) -> Estimate | None:
        """The same, with more sweeps while a loss of F is mostly that of a q which lags."""
        trial = self.at(move)
        with suppress(Breakdown):
            while trial and trial.unsettled and trial.free_energy < self.level - self.noise:
                loss, trial = self.level - trial.free_energy, trial.moved(trial.params)
                if self.level - trial.free_energy > loss / 2:
                    break
        return trial

    def rounding_at(self, move: np.ndarray, there: Estimate) -> float:
        """The error of F there, measured by moves that change only how it is rounded."""
        # Beyond a floor a longer move changes nothing, so the real parameters are shaken too.
        shake = _JITTER * move + 1e-14 * self.centre * self.of_domain("real")
        again = (self.settled_at(move + k * shake) for k in (-1, 1))
        return _MARGIN * max(abs(e.free_energy - there.free_energy) if e else np.inf for e in again)

    def unit(self, direction: np.ndarray) -> np.ndarray:
        """The move of length 1 in a direction."""
        return direction / np.abs(direction * self.units).max()

    def walk(self, direction: np.ndarray, lengths: Iterable[float]) -> Walk:
        """Ever longer leaps, until F falls clearly, levels off or is lost in rounding."""
        unit, best, highest = self.unit(direction), None, self.level
        reach, length, loss, peaked, last = 0.0, 0.0, 0.0, False, dict[str, np.ndarray]()
        decades = np.abs(unit * self.units)[self.coordinates.logarithmic & ~self.probabilities]
        for length in lengths:
            too_far = length * decades.max(initial=0) >= _WIDEST
            if too_far or (trial := self.settled_at(length * unit)) is None:
                break
            change = trial.free_energy - highest
            noise = self.noise + trial.rounding + 2 * trial.error * trial.is_exact
            if change > 0:  # an approximate q may gain only what its integrals have lost
                noise += max(trial.error - self.step.current.error, 0)
            doubtful = abs(change) > noise and (change > -_CLEAR_FALL or reach >= 3)
            doubtful &= trial.error < ROUGH  # or rounding is nothing beside it
            lost = doubtful and abs(change) < self.rounding_at(length * unit, trial)
            lost |= trial.rounding > _CLEAR_FALL
            floored = last and all(np.array_equal(last[n], trial.params[n]) for n in last)
            if lost or floored or (best is not None and abs(change) <= noise):
                reach = reach if peaked else np.inf
                break
            peaked |= change < -noise
            loss = -change * (change < -_CLEAR_FALL - noise)
            if loss or (peaked and best is not None):
                break
            if change > noise:
                best, highest = trial, trial.free_energy
            reach, last = reach if peaked else length, trial.params
        is_smooth = self.step.current.error < ROUGH
        if loss > _ABRUPT and best is None and reach and is_smooth:  # it may have leapt over a peak
            between = (self.at(own * unit) for own in np.linspace(reach, length, 6)[1:-1])
            best = max(filter(None, between), key=lambda e: e.free_energy, default=None)
            highest = best.free_energy - self.noise if best else highest
        # Without a peak, the maximum is at the end of the line, and F is within tol of it by now.
        gained = highest - self.level > self.clear_gain / (100 if peaked else 1)
        return Walk(best if gained else None, reach, length, loss)

"""What the loop shows an accelerator, and what it asks of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...lowering import Values
from ..diagnostics import Breakdown
from ..engines.base import StepHints
from ..expectations.posterior import SharedQ
from ..m_step.maximiser import Maximiser, MStepResult
from ..problem import Estimate

Params = dict[str, np.ndarray]
Refit = Callable[[Values, Estimate], Params]

_SETTLED = 1e-2  # of a step's length: extrapolation needs a q that is a function of the parameters
ROUGH, _LARGEST_NEGLECTED = 1e-5, 1e-3  # errors of F, in nats per data point
_NEGLECTED_IN_ALL = 0.3  # nats, in all the data


def negligible(free_energy: float) -> float:
    """A change of F that no check heeds: ten digits are right in a well-conditioned problem."""
    return 1e-10 * (1 + abs(free_energy))


def too_small_to_matter(estimate: Estimate) -> float:
    """A gain that is not worth more iterations: it is below the error of F's integrals."""
    most = _LARGEST_NEGLECTED + _NEGLECTED_IN_ALL / estimate.problem.dataset.total_weight
    return negligible(estimate.free_energy) + estimate.rounding + min(estimate.error, most)


@dataclass(frozen=True)
class Step:
    """One iteration: where it starts, and where plain EM would go. Each part is made on demand."""

    number: int
    current: Estimate
    maximise: Maximiser
    tol: float
    accelerate: bool

    @cached_property
    def plain(self) -> MStepResult:
        return self.maximise(self.current.values, self.current, self.accelerate)

    @cached_property
    def curvatures(self) -> Params:
        return self.maximise.curvatures(self.current.values)

    @cached_property
    def distances(self) -> dict[str, float]:
        return self.plain.distances()

    @property
    def length(self) -> float:
        """How far the M-step moves any parameter, in its natural unit."""
        return max(self.distances.values(), default=0.0)

    @property
    def moves_nothing(self) -> bool:
        old, new = self.current.params, self.plain.params
        return all(np.array_equal(old[name], new[name]) for name in new)

    def e_step(self, params: Values) -> Estimate:
        settle = self.accelerate and self.tol
        accuracy = _SETTLED * max(self.tol, self.length) if settle else np.inf
        return self.current.moved(params, StepHints(self.plain.motions, accuracy))

    def attempt(
        self, changes: Values, refit: Refit | None = None, shared: SharedQ | None = None
    ) -> Estimate | None:
        """The E-step after bold changes to the M-step's result, unless it breaks down there.

        It goes on from `shared`, if given. That need be no valid q, since a sweep replaces it.
        """
        maximise, params = self.maximise, {**self.plain.params, **changes}
        try:
            allowed = {name: maximise.allowed(name, params[name]) for name in maximise.bijectors}
            for name in (p.name for p in maximise.plan.learned if p.domain == "spd"):
                np.linalg.cholesky(allowed[name] * (1 + 1e-6 * np.eye(allowed[name].shape[-1])))
            params.update(allowed)
            if shared is not None:
                problem, states = self.current.problem, self.current.states
                hints = StepHints(self.plain.motions)
                if states:  # the points' q follows first
                    held = replace(shared, held=True)
                    states = problem.e_step(params, states, hints, held).states
                return problem.e_step(params, states, StepHints(), shared)
            return self.e_step(refit(params, self.current) if refit else params)
        except (Breakdown, np.linalg.LinAlgError):
            return None


class Accelerator(ABC):
    """Proposes a better point than EM's, for one run. It cannot harm: the loop checks F."""

    leads = False  # while it climbs on its own, the loop makes no M-step to test convergence

    @abstractmethod
    def propose(self, step: Step) -> Estimate | None:
        """The E-step at a point to go to, or None to pass."""

    def judge(self, accepted: bool) -> None:  # noqa: B027
        """Learn what became of the last proposal."""

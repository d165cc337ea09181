"""The accelerators of a run, from its options and its engine."""

from ..m_step.maximiser import Maximiser
from ..options import Options
from ..problem import Estimate
from .anderson import Anderson
from .base import Accelerator
from .degenerate_noise import DegenerateNoise
from .initial_state import InitialState
from .likelihood_ascent import LikelihoodAscent


def accelerators(
    start: Estimate, maximise: Maximiser, options: Options, tol: float
) -> list[Accelerator]:
    """In the order in which the loop asks them. The first accepted proposal is the step."""
    direct: list[Accelerator] = []
    if options.method == "gradient":
        direct.append(LikelihoodAscent(start, maximise))
    if not (options.accelerate and tol and maximise.bijectors):
        return direct
    # These two pass, unless the engine smooths a Gaussian chain.
    initial_state = InitialState(start.problem, maximise)
    leader = direct or [DegenerateNoise(start, maximise, initial_state)]
    return [*leader, Anderson(initial_state.others, initial_state.refit), initial_state]

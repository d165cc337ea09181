"""The engine for a setting: a fast form of its plan where there is one, or else the general one."""

from contextlib import suppress
from typing import Any

from ...derive.posterior.choice import choose_plan
from ...derive.posterior.plan import PosteriorPlan, Request
from ...derive.posterior.requests import read_request
from ...derive.posterior.unknowns import NoPlan, Unknowns
from ...errors import SymlimitsError
from .base import Engine, Setting, Unsuited
from .fast.discrete.admixture import Admixture
from .fast.discrete.binary_quadratic import BinaryQuadratic
from .fast.discrete.enumeration import Enumeration
from .fast.discrete.mean_field import MeanField
from .fast.discrete.shared_mixture import SharedMixture
from .fast.discrete.truncated import Truncated
from .fast.gaussian.common_nodes import CommonNodes
from .fast.gaussian.linear import LinearGaussian
from .fast.gaussian.row_moments import RowMoments
from .fast.hidden_markov import HiddenMarkov
from .fast.kalman.engine import Kalman
from .general.conditioned import Conditioned
from .general.engine import GeneralEngine
from .general.one_gaussian import OneGaussian
from .general.shared import WithShared

# The engine for each kind in `derive.posterior.kinds`. It serves every plan of that kind.
ENGINES: dict[str, type[Engine]] = {
    "binary_quadratic": BinaryQuadratic,
    "enumeration": Enumeration,
    "linear_gaussian": LinearGaussian,
    "kalman": Kalman,
    "hidden_markov": HiddenMarkov,
    "gaussian": OneGaussian,
    "gaussian_markov": OneGaussian,
    "mean_field": MeanField,
    "mean_field_xi0": MeanField,
    "truncated": Truncated,
}
# For plans that the search found. Each raises `Unsuited` unless the blocks have its form.
SHORTCUTS: list[type[Engine]] = [SharedMixture, Admixture, CommonNodes, RowMoments]


def plan_of(setting: Setting, request: Request) -> PosteriorPlan:
    """The plan for this data, with its missing entries and its intervals. Raises `NoPlan`."""
    summary: Any = setting.summary
    unknowns = Unknowns(setting.graph, frozenset(summary.filled), frozenset(summary.censored))
    dims = {**setting.constants, setting.graph.points_name: summary.dataset.count}
    # The fast forms lay out at least one row for each point.
    return choose_plan(unknowns, dims, request, named=not summary.dataset.has_empty_points)


def choose(setting: Setting, posterior: Any) -> Engine:
    """`posterior` is "auto", a sort of q, the name of a kind of plan, or a list of blocks."""
    request = read_request(setting.graph, posterior)
    try:
        plan = plan_of(setting, request)
    except NoPlan as refusal:
        advice = 'Try posterior="auto", which may choose an approximation such as "truncated".'
        if request == "auto":
            advice = (
                "The network can still be derived, sampled, and audited with a posterior of your "
                "own."
            )
        reasons = "".join(f"\n  {reason}" for reason in refusal.args)
        raise SymlimitsError(
            f"No E-step serves this network with posterior={request!r}.{reasons}\n{advice}"
        ) from None
    if plan.name in ENGINES:
        return ENGINES[plan.name](setting, plan)
    if plan.outer is not None:
        return Conditioned(setting, plan)
    for shortcut in SHORTCUTS if request == "auto" else ():
        with suppress(Unsuited):
            return shortcut(setting, plan)
    return (WithShared if setting.graph.shared else GeneralEngine)(setting, plan)

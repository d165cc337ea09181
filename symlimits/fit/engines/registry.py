"""The choice of an engine: a fast form where one serves the network, and else the derived step."""

from contextlib import suppress
from typing import Any

from ...derive.posterior.choice import KINDS, MOST_DIMENSIONS, choose_plan
from ...derive.posterior.requests import read_request, sizes_of
from ...derive.posterior.unknowns import DISCRETE, NoPlan, Sizes, Unknowns
from ...errors import SymlimitsError
from ..kernels.quadrature import first_nodes
from .base import Engine, Setting, Unsuited
from .fast.discrete.admixture import Admixture
from .fast.discrete.binary_quadratic import BinaryQuadratic
from .fast.discrete.enumeration import Enumeration
from .fast.discrete.mean_field import MeanField, MeanFieldAtZero
from .fast.discrete.shared_mixture import SharedMixture
from .fast.discrete.truncated import Truncated
from .fast.gaussian.common_nodes import CommonNodes
from .fast.gaussian.linear import LinearGaussian
from .fast.gaussian.markov import GaussianMarkov
from .fast.gaussian.row_moments import RowMoments
from .fast.gaussian.variational import Gaussian
from .fast.hidden_markov import HiddenMarkov
from .fast.kalman.engine import Kalman
from .general.engine import Derived
from .general.shared import WithShared

# The first that serves a network is used, so special and exact ones come first.
ENGINES: list[type[Engine]] = [
    BinaryQuadratic,
    Enumeration,
    LinearGaussian,
    Kalman,
    HiddenMarkov,
    Gaussian,
    GaussianMarkov,
    MeanField,
    MeanFieldAtZero,
    Truncated,
]
_AFFORDABLE = 2**24  # nodes times entries of the data, in a quadrature of several dimensions
_SKEWED = 64  # times as many nodes are needed in the logarithm or logit of a latent


def choose(setting: Setting, posterior: Any) -> Engine:
    """`posterior` is "auto", a kind of posterior, the name of an engine, or a list of blocks."""
    names = [name for engine in ENGINES for name in (engine.posterior, engine.name)]
    posterior = read_request(setting.graph, posterior, names)
    reasons: list[str] = []
    engine = _fast_form(setting, posterior, reasons)
    if engine is not None and posterior == "auto" and engine.posterior == "gaussian":
        with suppress(NoPlan):
            return _in_one_smooth_dimension(setting)
    if engine is not None:
        return engine
    try:
        if isinstance(posterior, tuple) or posterior in KINDS:
            return _derived(setting, posterior)
    except NoPlan as reason:
        # It decides. Why each fast form fails helps only a user who asked for its kind of q.
        reasons = [f"derived: {reason}", *reasons * (posterior != "auto")]
    advice = "The network can still be derived, sampled, and audited with a posterior of your own."
    if posterior != "auto":
        advice = 'Try posterior="auto", which may choose an approximation such as "truncated".'
    raise SymlimitsError(
        f"No E-step serves this network with posterior={posterior!r}.\n  "
        + "\n  ".join(reasons)
        + f"\n{advice}"
    )


def _fast_form(setting: Setting, posterior: Any, reasons: list[str]) -> Engine | None:
    """`reasons` gains why each does not serve."""
    graph, costly = setting.graph, None
    candidates = [e for e in ENGINES if posterior in ("auto", e.posterior, e.name)]
    beyond = [f"{node.name!r} has intervals for data" for node in setting.summary.censored]
    beyond += [f"{node.name!r} is shared by all data points" for node in graph.shared]
    beyond += [
        f"the support of node {factor.node.name!r} moves with the latent {node.name!r}"
        for factor in graph.factors
        for node in graph.latents
        if node in factor.bounding
    ]
    if beyond and posterior not in KINDS:
        reasons += [f"{candidate.name}: {beyond[0]}" for candidate in candidates]
    for candidate in () if beyond else candidates:
        try:
            engine = candidate(setting)
        except Unsuited as reason:
            reasons.append(f"{candidate.name}: {reason}")
            continue
        if not (engine.costly and posterior == "auto"):
            return engine
        costly = costly or engine
    return costly


def _unknowns(setting: Setting) -> tuple[Unknowns, Sizes]:
    summary: Any = setting.summary
    graph, sizes = setting.graph, setting.constants
    unknowns = Unknowns(graph, frozenset(summary.filled), frozenset(summary.censored))
    return unknowns, sizes_of(graph, sizes)


def _in_one_smooth_dimension(setting: Setting) -> Engine:
    """There quadrature is exact, and costs about what a Gaussian q does."""
    plan = choose_plan(*_unknowns(setting), "one_dimension")
    with suppress(Unsuited):
        return CommonNodes(setting, plan)
    return Derived(setting, plan, "exact")


def _derived(setting: Setting, posterior: Any) -> Engine:
    unknowns, sizes = _unknowns(setting)
    for node in unknowns.missing:
        if setting.graph.factors_of(node)[0].family.rank and node.domain not in (
            "real",
            "categorical",
        ):
            raise NoPlan(
                f"{node.name!r} has missing entries, but its family ties the entries of a draw "
                "together. Drop the points that have gaps"
            )
    if setting.graph.functions and unknowns.nodes:
        raise NoPlan("it cannot follow an unspecified function")
    kind = WithShared if setting.graph.shared else Derived
    if posterior != "auto":
        return kind(setting, choose_plan(unknowns, sizes, posterior), posterior)
    entries = sum(array.size for array in setting.summary.dataset.arrays.values())
    if any(node.domain not in ("real", *DISCRETE) for node in unknowns.nodes):
        entries *= _SKEWED
    dimensions = max(
        d
        for d in range(1, MOST_DIMENSIONS + 1)
        if d == 1 or first_nodes(d) * entries <= _AFFORDABLE
    )
    plan = choose_plan(unknowns, sizes, "auto", dimensions)
    request = "exact" if plan.is_exact else "structured"
    for fast_form in (SharedMixture, Admixture) if kind is WithShared else (RowMoments,):
        with suppress(Unsuited):
            return fast_form(setting, plan, request)
    return kind(setting, plan, request)

"""The kinds of plan that have a name and a fast form, and the networks that each one serves.

These tests read the graph and the sizes, and derive no block. Each raises `NoPlan` with its reason.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...expressions import NotDifferentiable, Scope, Variable, degree, open_array, variables
from ...graph import Factor, Graph, Node
from ...graph.gaussian_form import gaussian_form
from ..expectations.integral_rule import over_gaussians
from ..expectations.rules import NoClosedMean, in_canonical_order
from ..explicit.bounds import has_latent_parents, why_no_bounds
from .derivatives import derivatives
from .search import AUTO_BITS, CHAIN_BITS, EXACT_BITS
from .unknowns import NoPlan, PlanSizes, Unknowns, with_previous

_COUPLED_BITS = 16  # log₂ of the most states by default, where their sum needs few exponentials


class PlanKind(NamedTuple):
    """`posterior` says what q is, and `require` raises `NoPlan` for a network of another kind.

    With more than 2 ** `cheap_bits` joint states, "auto" prefers a later kind that serves too.
    """

    posterior: str
    require: Callable[[Unknowns, PlanSizes], None]
    cheap_bits: float = math.inf


def _binary_quadratic(unknowns: Unknowns, sizes: PlanSizes) -> None:
    _truncated(unknowns, sizes)
    _require_few_states(unknowns, sizes, unknowns.graph.latents, EXACT_BITS)
    require_one_coupling(unknowns.graph)


def _enumeration(unknowns: Unknowns, sizes: PlanSizes) -> None:
    _require_independent_points(unknowns.graph)
    _require_few_states(unknowns, sizes, unknowns.graph.latents, EXACT_BITS)
    _require_all_seen(unknowns)


def _linear_gaussian(unknowns: Unknowns, sizes: PlanSizes) -> None:
    _require_independent_points(unknowns.graph)
    discrete = [node for node in unknowns.graph.latents if node.domain != "real"]
    if not (gaussian := frozenset(unknowns.nodes).difference(discrete)):
        raise NoPlan("no latent is real-valued")
    _require_quadratic(unknowns.graph.factors, gaussian)
    _require_few_states(unknowns, sizes, discrete, EXACT_BITS)


def _kalman(unknowns: Unknowns, sizes: PlanSizes) -> None:
    graph = unknowns.graph
    _require_latents_of_steps(graph)
    for node in graph.latents:
        _require_linear(graph.factors_of(node), frozenset(with_previous(graph.latents)))
    apart = _require_gaussian_steps(unknowns, unknowns.missing, graph.latents)
    observed = [factor for factor in graph.factors if factor.node.observed and factor not in apart]
    _require_quadratic(observed, frozenset(graph.latents))


def _hidden_markov(unknowns: Unknowns, sizes: PlanSizes) -> None:
    graph = unknowns.graph
    if not graph.lengths:
        raise NoPlan("no node repeats along a sequence")
    gaussian = frozenset(filter(is_real_of_one_step, graph.latents))
    discrete = [node for node in graph.latents if node not in gaussian]
    for node in (node for node in discrete if node.domain == "count"):
        own = graph.factors_of(node)
        if len({f.family.ends and f.family.ends(*f.whole.arguments) for f in own}) > 1:
            raise NoPlan(f"chain {node.name!r} has other values at its first step than later")
    _require_few_states(unknowns, sizes, discrete, CHAIN_BITS)
    _require_gaussian_steps(unknowns, gaussian | unknowns.missing, [])


def _gaussian(unknowns: Unknowns, sizes: PlanSizes) -> None:
    _require_independent_points(unknowns.graph)
    _require_closed_gaussian_means(unknowns)


def _gaussian_markov(unknowns: Unknowns, sizes: PlanSizes) -> None:
    _require_latents_of_steps(unknowns.graph)
    _require_closed_gaussian_means(unknowns)


def _belief_net(unknowns: Unknowns, sizes: PlanSizes) -> None:
    if (reason := why_no_bounds(unknowns.graph)) is not None:
        raise NoPlan(reason)
    if not any(map(has_latent_parents, unknowns.graph.factors)):
        raise NoPlan("no node depends on a latent")


def _truncated(unknowns: Unknowns, sizes: PlanSizes) -> None:
    _require_independent_points(unknowns.graph)
    if not unknowns.graph.latents:
        raise NoPlan("the network has no latent")
    if others := [node.name for node in unknowns.graph.latents if node.domain != "binary"]:
        raise NoPlan(f"latent {others[0]!r} is not binary")
    _require_all_seen(unknowns)


# The first that serves a network is chosen, so the special and the exact ones come first.
KINDS = {
    "binary_quadratic": PlanKind("exact", _binary_quadratic, _COUPLED_BITS),
    "enumeration": PlanKind("exact", _enumeration, AUTO_BITS),
    "linear_gaussian": PlanKind("exact", _linear_gaussian, AUTO_BITS),
    "kalman": PlanKind("exact", _kalman),
    "hidden_markov": PlanKind("exact", _hidden_markov),
    "gaussian": PlanKind("gaussian", _gaussian),
    "gaussian_markov": PlanKind("gaussian", _gaussian_markov),
    "mean_field": PlanKind("mean_field", _belief_net),
    "mean_field_xi0": PlanKind("mean_field", _belief_net),
    "truncated": PlanKind("truncated", _truncated),
}


def why_no_named_kind(unknowns: Unknowns) -> str | None:
    """What rules out all of `KINDS` at once, if anything does."""
    graph = unknowns.graph
    reasons = [f"{n.name!r} has intervals for data" for n in in_canonical_order(*unknowns.censored)]
    reasons += [f"{node.name!r} is shared by all data points" for node in graph.shared]
    reasons += [
        f"the support of node {factor.node.name!r} moves with the latent {node.name!r}"
        for factor in graph.factors
        for node in graph.latents
        if node in factor.bounding
    ]
    return next(iter(reasons), None)


def is_real_of_one_step(node: Node) -> bool:
    return node.domain == "real" and node.per_step and node.previous is None


def require_one_coupling(graph: Graph) -> None:
    """The log joint must be quadratic in the latents, with the same Hessian for all points."""
    _require_quadratic(graph.factors, frozenset(graph.latents))
    if varying := varying_in_hessian(graph.factors, graph.latents):
        name = min(variable.label for variable in varying)
        raise NoPlan(f"the coupling of the latents changes with {name!r}")


def varying_in_hessian(factors: Iterable[Factor], nodes: Iterable[Variable]) -> set[Variable]:
    """The data, inputs and latents that the factors' Hessian in these nodes depends on."""
    ordered = tuple(in_canonical_order(*nodes))
    found = (item for f in factors for item in derivatives(f.log_density, ordered).items())
    return {v for key, array in found if len(key) == 2 for v in variables(array) if v.random}


def _require_independent_points(graph: Graph) -> None:
    if stepping := [node.name for node in graph.nodes.values() if node.per_step]:
        raise NoPlan(f"node {stepping[0]!r} repeats along a sequence")


def _require_latents_of_steps(graph: Graph) -> None:
    if not any(node.per_step for node in graph.latents):
        raise NoPlan("no latent repeats along a sequence")
    if static := [node.name for node in graph.latents if not node.per_step]:
        raise NoPlan(f"latent {static[0]!r} is shared by all steps of a sequence")


def _require_all_seen(unknowns: Unknowns) -> None:
    if gappy := in_canonical_order(*unknowns.missing):
        raise NoPlan(f"it cannot infer the missing entries of {gappy[0].name!r}")


def _require_few_states(
    unknowns: Unknowns, sizes: PlanSizes, nodes: Sequence[Node], most_bits: int
) -> None:
    if endless := [node.name for node in nodes if unknowns.levels(node) is None]:
        raise NoPlan(f"latent {endless[0]!r} has infinitely many values")
    if (bits := sizes.bits(unknowns, nodes)) > most_bits + 1e-9:
        names = ", ".join(repr(node.name) for node in nodes)
        count = f"{round(2**bits):,}" if bits <= EXACT_BITS else f"2^{bits:.3g}"
        raise NoPlan(f"{names} has {count} joint states, and the limit is {2**most_bits:,}")


def _require_quadratic(factors: Iterable[Factor], nodes: frozenset[Variable]) -> None:
    for factor in factors:
        gappy = factor.node.observed and factor.node.domain != "real"
        if factor.node in nodes and (gappy or factor.family.ends is not None):
            raise NoPlan(f"node {factor.node.name!r} does not range over the real line")
        if degree(factor.log_density, nodes) > 2:
            held = in_canonical_order(*variables(factor.log_density) & nodes)
            names = ", ".join(repr(node.name) for node in held)
            raise NoPlan(f"the log density of {factor.node.name!r} is not quadratic in {names}")


def _require_linear(factors: Iterable[Factor], nodes: frozenset[Variable]) -> None:
    """Each factor must be Gaussian, with the nodes linear in its mean and not in its variance."""
    for factor in factors:
        name = factor.node.name
        if (form := gaussian_form(factor)) is None:
            raise NoPlan(f"node {name!r} is {factor.family.name}, not Gaussian")
        if degree(open_array(form.mean)[1], nodes) > 1:
            parents = in_canonical_order(*variables(form.mean) & nodes)
            raise NoPlan(f"the mean of {name!r} is not linear in {parents[0].name!r}")
        if inside := in_canonical_order(*variables(form.spread) & nodes):
            raise NoPlan(f"the variance of {name!r} depends on {inside[0].name!r}")


def _require_gaussian_steps(
    unknowns: Unknowns, unseen: frozenset[Node], parents: Sequence[Node]
) -> list[Factor]:
    """The unseen nodes must integrate out within each step. Gives the factors that hold them."""
    factors = [f for f in unknowns.graph.factors if f.node in unseen or unseen & f.variables]
    for factor in factors:
        if factor.scope != Scope.STEP or not (factor.node.observed or factor.node in unseen):
            name = in_canonical_order(*unseen & {factor.node, *factor.variables})[0].name
            raise NoPlan(
                f"it can infer the unseen entries of {name!r} only if that node repeats with "
                "each step, and no chain depends on it"
            )
    _require_linear(factors, unseen.union(parents))
    return factors


def _require_closed_gaussian_means(unknowns: Unknowns) -> None:
    """F, Q and Q̄ must need no draws under one Gaussian over all latents."""
    graph = unknowns.graph
    if bounded := [node.name for node in graph.latents if not unknowns.is_unconstrained(node)]:
        raise NoPlan(f"latent {bounded[0]!r} does not range over the real line")
    if not graph.latents:
        raise NoPlan("there is no latent")
    _require_all_seen(unknowns)
    wanted = [("log density", f, unknowns.log_density(f).bound) for f in graph.factors]
    for what, factor, expr in [*wanted, *(("entropy", f, f.entropy) for f in graph.factors)]:
        subject = f"the {what} of {factor.node.name!r}"
        try:
            over_gaussians(expr, [with_previous(graph.latents)])
        except NoClosedMean as why:
            raise NoPlan(f"{subject} {why}") from None
        except NotDifferentiable:
            raise NoPlan(f"{subject} has an unspecified function") from None

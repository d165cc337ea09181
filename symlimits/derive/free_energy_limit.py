"""F̄ for any q: a limit of Q, plus the entropy of q.

Where Q has no plain entropy limit, a conjugate block still collapses. Its best q is its terms in
the log joint over their integral Z, so their mean and its entropy add up to log Z. That is the
difference of the log-normalisers of the posterior and of the prior.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import sympy as sp

from ..errors import NoEntropyLimit
from ..expressions import (
    Entry,
    Expect,
    InArguments,
    Index,
    RandomSlot,
    Scope,
    Slot,
    Tensor,
    Total,
    Variable,
    fresh_indices,
    holds,
    is_random,
    multiply_out,
    opened,
    put_in,
    variables,
)
from ..families import Family
from ..families.finite import BERNOULLI, CATEGORICAL
from ..families.gaussian import MULTIVARIATE_NORMAL, NORMAL
from ..graph import Graph, Node
from ..graph.factors import copies
from ..printing import AllSteps, density
from .energy import counted, inner_energy
from .limits.stationary import Prover
from .limits.stationary_limit import stationary_limit
from .limits.verdicts import Q_ENTROPY, check, limit
from .posterior.blocks import BeliefNetBlock, LatentBlock
from .posterior.free_form import FreeFormBlock, own
from .posterior.gaussian import GaussianBlock
from .posterior.monomials import apart_from_constant, tidy
from .posterior.plan import PosteriorPlan, Request
from .posterior.requests import approximation_for, plan_for
from .posterior.unknowns import NoPlan, Unknowns, level_of

_LETTERS = {"mean": "m", "var": "v", "cov": "Sigma", "concentration": "a", "rate": "b"}
_LETTERS |= {"df": "nu", "scale": "S"}


class FreeEnergyLimit(NamedTuple):
    """F̄ is `known` plus the `entropies` of some blocks. `exported` is F̄ in a fit's statistics.

    Each argument of q is a slot, with its node as `owner` and the family's word for it as `role`.
    """

    known: sp.Expr
    entropies: dict[LatentBlock, sp.Expr]
    exported: sp.Expr

    @property
    def expr(self) -> sp.Expr:
        written = self.known + sp.Add(*self.entropies.values())
        return written if written == self.exported else InArguments(written, self.exported)


def free_energy_limit(
    graph: Graph,
    request: Request,
    stationary: bool,
    fixed: Collection[str],
    dims: Mapping[str, float],
) -> FreeEnergyLimit:
    """With the log priors."""
    approximation, plan = approximation_for(graph, request, dims), None
    with suppress(NoPlan):
        plan = plan_for(graph, request, dims)
        plan = plan_for(graph, "exact", dims) if plan.needs_one_sweep and plan.blocks else plan
    own_blocks = plan.blocks if plan and not plan.outer else ()
    blocks = [b if b.together == b.nodes else LatentBlock(b.together) for b in own_blocks]
    if graph.latents and not blocks:
        blocks = [LatentBlock(tuple(graph.latents))]
    entropies, priors = {b: _entropy(graph, b) for b in blocks}, inner_energy(graph.priors)
    prover = Prover(graph, [p for n, p in graph.params.items() if n not in fixed], approximation)
    if stationary and plan and not plan.is_exact and prover.prove(graph.factors) is None:
        with suppress(NoEntropyLimit):
            collapsed = _collapsed(plan)
            taken = plan.unknowns.factors_holding(n for block in collapsed for n in block.nodes)
            rest = stationary_limit(graph, fixed, approximation, taken) + priors
            left = {block: own for block, own in entropies.items() if block not in collapsed}
            known = rest + sp.Add(*collapsed.values())
            return FreeEnergyLimit(known, left, rest + inner_energy(taken) + Q_ENTROPY)
    if stationary:
        energy = stationary_limit(graph, fixed, approximation) + priors
    else:
        energy = limit(graph, check(graph), expected=True) + priors
    if plan and plan.is_exact and (entropy := _in_parameters(graph, blocks)) is not None:
        return FreeEnergyLimit(whole := _cancelled(entropy, energy), {}, whole)
    return FreeEnergyLimit(energy, entropies, energy + Q_ENTROPY)


def _mean(graph: Graph, node: Node, entry: sp.Expr, at: Sequence[Index] = ()) -> sp.Expr:
    """The share of a data point in a quantity that each value of the node has."""
    count = sp.Add(*(factor.count for factor in graph.factors_of(node)))
    return count * Total(Expect(entry, level_of(node)), *at)


def _symbol(
    node: Node, family: Family, name: str, place: Sequence[Index], varies: bool = False
) -> sp.Expr:
    """An argument of q(node) at one place, such as a_θ. It `varies` with other latents, or not."""
    at = fresh_indices(node.axes[-1:] * family.ranks.get(name, 0))
    kind, axes = Slot if node.shared and not varies else RandomSlot, [i.size for i in (*place, *at)]
    label, identity = f"{_LETTERS.get(name, name)}_{node.name}", f"{name} {node._signature}"
    slot = kind(label, tuple(axes), family.domains[name], identity=identity)
    slot.owner, slot.role = node, name
    return Tensor(Entry(slot, *place, *at), *at)


def _entropy(graph: Graph, block: LatentBlock) -> sp.Expr:
    """That of each factor with a family. What is left of the block gives -⟨log q⟩."""
    named: dict[Node, tuple[Family, Sequence[Index]]] = {}
    if isinstance(block, FreeFormBlock):
        pairs = zip(block.closed, block.conditionals, strict=True)
        named = {node: (q.form.family, q.place) for node, q in pairs}
    left = [node for node in block.nodes if node not in named]
    for node in left if len(left) == 1 or isinstance(block, BeliefNetBlock) else ():
        if (found := _family_of(block, node)) and not block.is_chain:
            named[node] = found, fresh_indices(copies(node, found))
    terms = []
    for node, (family, place) in named.items():
        arguments = (_symbol(node, family, n, place, len(block.nodes) > 1) for n in family.domains)
        terms.append(_mean(graph, node, family.entropy(*arguments), place))
    shared, rest = ([n for n in left if n not in named and n.shared == s] for s in (True, False))
    if shared:
        terms.append(-_mean(graph, shared[0], sp.log(density("q", shared))))
    if len(set(map(level_of, rest))) > 1 or (rest and block.is_chain):
        terms.append(-Expect(sp.log(density("q", list(map(AllSteps, rest)), shared))))
    elif rest:
        terms.append(-_mean(graph, rest[0], sp.log(density("q", rest, shared))))
    return sp.Add(*terms)


def _family_of(block: LatentBlock, node: Node) -> Family | None:
    """That of a node's q which no conditional names: independent states, or one Gaussian."""
    if isinstance(block, GaussianBlock):
        rank = 0 if block.is_diagonal else len(node.shape)
        return None if block.transformed else {0: NORMAL, 1: MULTIVARIATE_NORMAL}.get(rank)
    rank = len(block.unit) if isinstance(block, FreeFormBlock) else 0
    apart = isinstance(block, BeliefNetBlock) or rank == len(node.shape)
    return {"binary": BERNOULLI, "categorical": CATEGORICAL}.get(node.domain) if apart else None


def _resolved(graph: Graph, block: FreeFormBlock, expr: sp.Expr) -> sp.Expr:
    """With the block's slots written out, as far as ⟨·⟩ can say what they are."""
    expr = put_in(expr, dict(reversed(block.definitions.items())))
    is_hidden = holds(*Unknowns(graph).variables)
    for (scope, _), arrays in block.terms.items():
        if block.level is Scope.SHARED:
            count = graph.n_points * next(f.count for f in graph.factors if f.scope is scope)
            opens = {slot: opened(array) for slot, array in arrays.items()}
            means = {s: Tensor(count * Expect(a, scope), *at) for s, (at, a) in opens.items()}
            expr = put_in(expr, means)
        elif scope is block.level:
            expr = put_in(expr, {s: a for s, a in arrays.items() if not is_hidden(a)})
    return expr


def _in_parameters(graph: Graph, blocks: Sequence[LatentBlock]) -> sp.Expr | None:
    """The entropy of an exact q, if it is the same for all data."""
    terms = []
    for block in blocks:
        if not isinstance(block, FreeFormBlock) or block.states is not None:
            return None
        for node, q in zip(block.closed, block.conditionals, strict=True):
            if is_random(entropy := _resolved(graph, block, q.entropy)) or entropy.has(Expect):
                return None
            terms.append(_mean(graph, node, entropy, block.unit))
    return multiply_out(tidy(sp.Add(*terms)))


def _cancelled(entropy: sp.Expr, energy: sp.Expr) -> sp.Expr:
    """Their sum. A term of the energy is taken apart only where it cancels."""
    kept = []
    for term in sp.Add.make_args(energy):
        joined = entropy + multiply_out(tidy(term))
        if len(sp.Add.make_args(joined)) <= len(sp.Add.make_args(entropy)):
            entropy = joined
        else:
            kept.append(term)
    return sp.Add(entropy, *kept)


def _collapsed(plan: PosteriorPlan) -> dict[LatentBlock, sp.Expr]:
    """log Z for blocks of which no two meet, shared ones first.

    Their terms are Z q. So log Z is what those hold without the nodes, less what log q does.
    """
    unknowns, graph, found = plan.unknowns, plan.unknowns.graph, dict[LatentBlock, sp.Expr]()

    def constant(log_density: sp.Expr, nodes: Collection[Variable]) -> sp.Expr:
        return apart_from_constant(tidy(log_density), nodes)[0]

    for block in sorted(plan.blocks, key=lambda block: block.level is not Scope.SHARED):
        factors, near = unknowns.factors_holding(block.nodes), unknowns.neighbours(block.nodes)
        if not (isinstance(block, FreeFormBlock) and block.is_optimal and block.states is None):
            continue
        if {*factors} & {*unknowns.bounded_factors} or any(near & b.variables for b in found):
            continue
        terms, values = [], list(map(own, block.nodes))
        for f in factors:
            once = constant(unknowns.log_density(f).bound, block.nodes)
            terms.append(counted(f, Expect(once, f.scope)))
        for node, q in zip(block.closed, block.conditionals, strict=True):
            at = fresh_indices(node.axes[len(q.place) :])
            x = Tensor(Entry(q.variable, *q.place, *at), *at)
            arguments = (  # one that holds another node, as a precision β Λ does, is written out
                array if holds(*values)(array) else _symbol(node, q.form.family, name, q.place)
                for name, array in q.arguments.items()
            )
            log_q = q.form.family.log_density(x, *arguments)
            once = _resolved(graph, block, constant(sp.S(log_q), values))
            terms.append(-_mean(graph, node, once, q.place))
        if variables(total := sp.Add(*terms)).isdisjoint(block.slots):
            found[block] = multiply_out(tidy(total))
    return found

"""The entropy limit as a theorem with its proof, and the remarks on it."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import sympy as sp

from ... import expressions as ex
from ... import printing as pr
from ...derive.energy import counted, energy, expected_entropy
from ...derive.free_energy_limit import FreeEnergyLimit, free_energy_limit
from ...derive.limits.gap import Gaps, _notation, factor_gap
from ...derive.limits.score_forms import entries_at
from ...derive.limits.stationary import Proof, StationaryCondition
from ...derive.limits.stationary_limit import stationary_proof
from ...derive.limits.verdicts import Verdicts, limit
from ...derive.posterior.unknowns import Unknowns, level_of
from ...derive.results import Q_BAR, F, Q
from ...errors import SymlimitsError
from ...expressions import Entry, Total, Variable
from ...graph import Graph
from ...listing import Workspace
from ...printing import Block, Equation, InOrder, Notation, Reference, joined, passage, prose
from ..e_step import EStep
from .algorithm import beyond_energy
from .model import symbols
from .references import LIMIT, STATIONARY
from .scales import free_scale

_MOST_NODES_TO_FIT = 3
_Q_STAR = Notation("Q^*")
_VERBS = {"scale": "rescale", "shift": "shift", "power": "temper"}

_NO_LIMIT = (
    f"There is no limit in the parameters alone by Proposition 2 of {LIMIT}: it needs each entropy "
    "to be independent of the parents, which #1 for #2. Minus the sum of their means is"
)
_LIMIT = (
    f"None depends on the parents. So the entropy limit of {LIMIT}, minus their sum, needs no data:"
)
_OTHER_LIMIT = (
    f"At stationary points there is another limit. As in {STATIONARY}, a node may enter by its "
    "pseudo-entropy and the mean logarithm of its base measure, and a prior adds a term. The base "
    "measure is a factor of the density that holds no learned parameter, and the pseudo-entropy is "
    "the entropy plus that factor's expected logarithm under the density. That gives"
)
_IN_PARAMETERS = (
    "Where $F$ is stationary in all the learned parameters, its averages follow from them:"
)
_FREE_SCALE = (
    "The scale of #1 is not identified. For any $c > 0$, the change #2 leaves the likelihood as it "
    r"is, but adds #3 to $\bar{Q}$. So compare fits by $F$, or fix the scale first."
)
_STATIONARY = "$F$ is stationary in #1, as at a fixed point of EM in the interior of the domain"
_MOTIONS = (
    "$F$ is stationary under the changes of $q$ that #1. That holds for the posterior, and for a "
    "converged $q$ in a family that is closed under those changes"
)
_CLAIM = "#1 for any data to which the model gives a positive density, $Q = #2$ as given in #3"
_SHARES = (
    r"By #1 and #2, #3 is a sum of shares $\Delta$: a node's mean log density plus its entropy,"
)
_ALONG = "As $q$ moves each #1 at the rate #2, the derivative of $F$ is zero. It is"
_MULTIPLIER = "The constraint #1 has the Lagrange multiplier #2, so stationarity in #3 means"
_DROPS_OUT = (
    "The coefficients of the gradient in #1 sum to zero over each constraint, so #2 cancels."
)
_AT_THE_TRUTH = (
    "Suppose that the model, at the parameters in question, is the distribution of the data, and "
    r"$q$ the posterior. Then, for infinitely many data points, $Q = \bar{Q}$ as given in #1."
)
_BY_THE_MODEL = (
    "The averages are then expectations under the model's joint distribution. Under it, the mean "
    "log density of a node given its parents is minus its mean entropy. Sum over the nodes."
)
_IN_PARAMETERS_ALONE = "The entropy of the posterior does not depend on the data."
_COLLAPSED = (
    "A conjugate factor of $q$ is its terms in the joint density over their integral. Their mean "
    "logarithm and its entropy add up to the logarithm of that integral."
)
_WHOLE = r" So wherever EM has converged in the interior of the domain, the ELBO is"
_SAME_GAP = r"The same gap lies between $F$ and $\bar{F} = \bar{Q} + #1$, so $F$ #2 reach it."


def section(
    e_step: EStep, verdicts: Verdicts, gaps: Gaps, gaussian_gaps: Callable[[], Gaps]
) -> Iterator[Block]:
    graph = e_step._graph
    space, proof, reached = Workspace(Unknowns(graph)), gaps.total._proof, None
    yield from (pr.Heading("The entropy limit"), *_entropies(space, verdicts))
    if proof is None or not all(verdict.independent for verdict in verdicts.values()):
        reached = stationary_proof(graph, gaps._fixed, gaps._approximation)
    if proof is not None:
        yield prose(f"As in {STATIONARY}, it is reached at stationary points.")
        yield from passage("theorem", _statement(space, proof, Q_BAR, "limit"), "theorem")
        yield from passage("proof", [*_shares(space, gaps), *_from_conditions(space, proof, Q_BAR)])
    elif reached is not None:
        yield prose(_OTHER_LIMIT)
        yield Equation(_Q_STAR, space.explicit(reached.averaged), label="stationary")
        claim = _statement(space, reached.proof, _Q_STAR, "stationary")
        yield from passage("theorem", claim, "theorem")
        start = prose("Subtract #1 from #2.", Reference("stationary"), Reference("energy"))
        yield from passage("proof", [start, *_from_conditions(space, reached.proof, _Q_STAR)])
    else:
        if not graph.shared:
            yield from passage("theorem", [prose(_AT_THE_TRUTH, Reference("limit"))], "theorem")
            yield from passage("proof", [prose(_BY_THE_MODEL)])
        yield from passage("remark", _for_a_sample(space, gaps, gaussian_gaps))
    if reached is not None and _has_latents(reached.averaged) and not _has_latents(reached.value):
        value = Equation(Q, space.explicit(reached.value), label="in-parameters")
        yield from passage("remark", [prose(_IN_PARAMETERS), value])
    with suppress(SymlimitsError):
        whole = free_energy_limit(graph, e_step._resolved, True, gaps._fixed, e_step._dims)
        if sum(len(block.nodes) for block in whole.entropies) < len(graph.latents):
            yield from passage("remark", _whole_elbo(space, whole))
    if (scale := free_scale(graph, gaps._learned)) is not None:
        c, nodes = Variable("c", domain="positive"), symbols(v for v in scale.powers if v.random)
        powers = ((pr.Timeless(variable), n) for variable, n in scale.powers.items())
        moves = joined(Equation(name, name * c**n, "↦") for name, n in powers)
        yield from passage("remark", [prose(_FREE_SCALE, nodes, moves, -scale.entries * sp.log(c))])


def _whole_elbo(space: Workspace, whole: FreeEnergyLimit) -> list[Block]:
    """For an F̄ that says more than Q̄ + H[q]. q's arguments get the letters of the E-step."""
    known, left = whole.known, [node for block in whole.entropies for node in block.nodes]
    meanings = []
    for slot in sorted((v for v in ex.variables(known) if hasattr(v, "role")), key=str):
        array = space.named(slot.role, slot.axes, level_of(slot.owner), [slot.owner], slot.domain)
        known = ex.put_in(known, {slot: array})
        words = f"#1 for the {array.meaning} of $q$ over #2"
        meanings.append(prose(words, array, symbols([slot.owner])))
    terms = [space.explicit(known)]
    if left:
        q = pr.density("q", list(map(pr.Timeless, left)))
        terms.append(pr.phrase(r"\frac{1}{#1}\mathcal{H}[#2]", space.points, q))
    text = _IN_PARAMETERS_ALONE if whole.known == whole.exported else _COLLAPSED
    equation = Equation(F, InOrder(*terms), label="whole-limit")
    legend = [prose("Here we write #1.", joined(meanings))] if meanings else []
    return [prose(text + _WHOLE), equation, *legend]


def _entropies(space: Workspace, verdicts: Verdicts) -> Iterator[Block]:
    graph, failing = space.graph, {}
    yield prose("Given their parents, the nodes have these mean entropies for each data point:")
    for name, node in graph.nodes.items():
        entropy = verdicts[name].entropy
        if not verdicts[name].independent:
            failing[node] = verdicts[name].independent
            entropy = space.explicit(sp.Add(*map(expected_entropy, graph.factors_of(node))))
        yield Equation(pr.About(Notation(r"\mathcal{H}"), node), entropy, label=f"entropy-{name}")
    verdict = "is not established" if None in failing.values() else "fails"
    yield prose(_NO_LIMIT, verdict, symbols(failing)) if failing else prose(_LIMIT)
    total = limit(graph, verdicts, expected=True)
    yield Equation(Q_BAR, space.explicit(total), label="limit")
    sources = (getattr(part, "source", None) for part in total.atoms(sp.Function))
    if any(getattr(source, "guess", None) is not None for source in sources):
        yield prose("A form that is marked as guessed agrees with quadrature, but is not proved.")


def _has_latents(expr: sp.Expr) -> bool:
    held = ex.variables(expr)
    return any(isinstance(v, ex.Previous) or not getattr(v, "observed", True) for v in held)


def _statement(space: Workspace, proof: Proof, value: sp.Expr, label: str) -> Iterator[Block]:
    parameters = dict.fromkeys(c.variable for c in proof if c.motion is None)
    motions = dict.fromkeys((_VERBS[c.motion], c.variable) for c in proof if c.motion)
    changes = joined(prose(f"{verb} #1", symbols([node])) for verb, node in motions)
    assumptions = [prose(_STATIONARY, symbols(parameters))] if parameters else []
    assumptions += [prose(_MOTIONS, changes)] if motions else []
    if assumptions:
        yield from (prose("Suppose that"), pr.items(prose("#1.", own) for own in assumptions))
    start = "Then," if assumptions else "At all parameters and"
    claim = prose(_CLAIM, start, value, Reference(label))
    rest = beyond_energy(space)
    yield prose("#1, and so the ELBO is #2." if rest else "#1.", claim, InOrder(value, *rest))


def _shares(space: Workspace, gaps: Gaps) -> Iterator[Block]:
    yield prose(_SHARES, Reference("energy"), Reference("limit"), InOrder(Q, -Q_BAR))
    for name, node in space.graph.nodes.items():
        share = sp.Add(*map(factor_gap, space.graph.factors_of(node)))
        yield Equation(gaps[name]._name, space.explicit(share), label=f"gap-{name}")


def _along(space: Workspace, condition: StationaryCondition, number: int) -> tuple[Block, Equation]:
    """The derivative of F, as q moves a node. Its entropy grows by the velocity's divergence."""
    node, (at, z) = condition.variable, ex.open_array(condition.variable)
    total = sp.Add(*map(energy, space.unknowns.factors_holding([node])))
    moved = filter(None, (node, node.previous))
    terms = [ex.differential(total, v, entries_at(condition.change_of(v))) for v in moved]
    rate = entries_at(condition.change_of(node))(z)
    # A simplex has one free coordinate fewer than entries.
    spread = rate / z + 1 - z if node.domain == "simplex" else ex.derivative(rate, node, at)
    for factor in space.graph.factors_of(node):
        terms.append(counted(factor, Total(ex.Expect(spread, factor.scope), *at)))
    name = pr.About(Notation(rf"\delta_{{{number}}}"), node)
    words = prose(_ALONG, z, rate)
    return words, Equation(name, space.explicit(sp.Add(*terms)), label=f"motion-{number}")


def _from_conditions(space: Workspace, proof: Proof, value: sp.Expr) -> Iterator[Block]:
    if not proof:
        yield prose("Nothing is left.")
        return
    objectives = {c.variable: F if c.has_prior else Q for c in proof if c.motion is None}
    multipliers, names = {}, {}
    for parameter in (parameter for parameter in objectives if parameter.domain == "simplex"):
        at, entry = ex.open_array(parameter)
        multipliers[parameter] = Variable(f"eta_{parameter.name}", parameter.axes[:-1])
        sides = pr.partial(objectives[parameter], entry), Entry(multipliers[parameter], *at[:-1])
        yield prose(_MULTIPLIER, Equation(Total.close(entry, at[-1:]), 1), sides[1], parameter)
        yield Equation(*sides, label=f"multiplier-{parameter.name}")
    if free := [parameter for parameter in objectives if parameter not in multipliers]:
        yield prose("No constraint binds #1, so the gradient there is zero.", symbols(free))
    for number, condition in enumerate((own for own in proof if own.motion), 1):
        words, slope = _along(space, condition, number)
        names[condition] = slope.left
        yield from (words, slope)
    gradients = " with the gradients of the M-step" if objectives else ""
    yield prose(f"Comparing terms{gradients} shows that")
    terms = (c * (names[own] if own.motion else _notation(own)) for own, c in proof.items())
    yield Equation(InOrder(Q, -value), space.explicit(sp.Add(*terms)), label="combination")
    if any(parameter.shape for parameter in objectives):
        yield prose("A dot multiplies entry by entry, and sums.")
    yield from (prose(_DROPS_OUT, *pair) for pair in multipliers.items())
    yield prose("Every term is therefore zero.")


def _fits_quickly(graph: Graph) -> bool:
    """The search for a counterexample runs fits. A report waits only for a small linear model's."""
    latents = frozenset([*graph.latents, *(chain.previous for chain in graph.chains)])
    return len(graph.nodes) <= _MOST_NODES_TO_FIT and all(
        ex.degree(ex.open_array(argument)[1], latents) <= (name == factor.family.location)
        for factor in graph.factors
        for name, argument in factor.arguments.items()
    )


def _for_a_sample(
    space: Workspace, gaps: Gaps, gaussian_gaps: Callable[[], Gaps]
) -> Iterator[Block]:
    graph = space.graph
    yield prose(rf"For a finite sample we do not claim $Q = \bar{{Q}}$; compare {STATIONARY}.")
    yield from _shares(space, gaps)
    if proved := [node for name, node in graph.nodes.items() if gaps[name]._proof is not None]:
        yield prose("For #1, the share vanishes at interior stationary points.", symbols(proved))
    if graph.latents and all(node.domain == "real" for node in graph.latents):
        gap = gaussian_gaps().total._counterexample.gap if _fits_quickly(graph) else None
        if gap is not None:
            yield prose(f"At a stationary point for simulated data, the sum was {gap:.2g} nats.")
        modal = "need not" if gap is None else "does not in general"
        yield prose(_SAME_GAP, InOrder(*beyond_energy(space)), modal)

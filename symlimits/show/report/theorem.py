"""The entropy limit as a theorem with its proof, and the remarks on it."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import sympy as sp

from ...derive.energy import expected_entropy
from ...derive.limits.gap import Gaps, _notation
from ...derive.limits.stationary import Proof
from ...derive.limits.stationary_limit import StationaryLimit, stationary_proof
from ...derive.limits.verdicts import Verdicts, limit
from ...derive.results import Q_BAR, F, Q
from ...expressions import (
    Entry,
    Expect,
    Param,
    Previous,
    Total,
    Variable,
    degree,
    fresh_indices,
    open_array,
    variables,
)
from ...graph import Graph
from ...printing import (
    About,
    Equation,
    Heading,
    InOrder,
    Items,
    Notation,
    Paragraph,
    Reference,
    partial,
    passage,
    phrase,
    prose,
)
from . import references
from .algorithm import beyond_energy
from .scales import free_scale
from .words import joined, points, symbols

_MOST_NODES_TO_FIT = 3
_ENTROPY = Notation(r"\mathcal{H}")
_Q_STAR = Notation("Q^*")
_GAP = InOrder(Q, -Q_BAR)


def section(
    graph: Graph,
    verdicts: Verdicts,
    gaps: Gaps,
    learned: Collection[Param],
    gaussian_gaps: Callable[[], Gaps],
) -> Iterator[Any]:
    yield Heading("The entropy limit")
    yield from _entropies(graph, verdicts)
    proof, reached = gaps.total._proof, None
    if proof is None or not all(verdict.independent for verdict in verdicts.values()):
        reached = stationary_proof(graph, gaps._fixed, gaps._approximation)
    if proof is not None:
        yield prose(f"As in {references.STATIONARY}, it is reached at stationary points.")
        yield from passage("theorem", _statement(graph, proof, Q_BAR, "limit"), "theorem")
        yield from passage("proof", [*_shares(graph, gaps), *_from_conditions(proof, Q_BAR)])
    elif reached is not None:
        yield from _other_limit(graph, reached)
    elif not graph.shared:
        yield from _at_the_truth(graph)
    if reached is not None and _has_latents(reached.averaged) and not _has_latents(reached.value):
        yield from passage("remark", _in_parameters(reached))
    if proof is None and (reached is None or _has_free_energy_limit(graph)):
        yield from passage("remark", _not_reached(graph, gaps, gaussian_gaps))
    if (scale := free_scale(graph, learned)) is not None:
        c = Variable("c", domain="positive")
        moves = (Equation(v, v * c**power, "↦") for v, power in scale.powers.items())
        text = prose(
            r"The scale of #1 is not identified. For any $c > 0$, the change #2 leaves the "
            r"likelihood as it is, but adds #3 to $\bar{Q}$. So compare fits by $F$, or fix the "
            r"scale before comparing them by $\bar{Q}$.",
            symbols(variable for variable in scale.powers if variable.random),
            joined(moves),
            -scale.entries * sp.log(c),
        )
        yield from passage("remark", [text])


def _entropies(graph: Graph, verdicts: Verdicts) -> Iterator[Any]:
    summed = " and summed over the " + ("steps" if graph.chains else "rows")
    failing = [name for name, verdict in verdicts.items() if not verdict.independent]
    shared = prose("A shared node counts once, so its entropy is divided by #1. ", points(graph))
    text = f"#1Given their parents{summed * bool(graph.lengths)}, the nodes have the entropies"
    yield prose(text, shared if graph.shared else "")
    for name, node in graph.nodes.items():
        left, entropy = About(_ENTROPY, node), verdicts[name].entropy
        if name in failing:
            left = phrase(r"\langle #1\rangle", left)
            entropy = sp.Add(*map(expected_entropy, graph.factors_of(node)))
        yield Equation(left, entropy, label=f"entropy-{name}")
    if failing:
        refuted = all(verdicts[name].independent is False for name in failing)
        yield prose(
            f"There is no limit in the parameters alone by Proposition 2 of {references.LIMIT}: "
            "it needs every entropy to be independent of the parents, which #1 for #2. With such "
            "entropies averaged, minus their sum is",
            "fails" if refuted else "is not established",
            symbols(graph.nodes[name] for name in failing),
        )
    else:
        yield prose(
            "None depends on the values of the parents. So the entropy limit of "
            f"{references.LIMIT}, which is minus their sum, needs no data:"
        )
    total = limit(graph, verdicts, expected=True)
    yield Equation(Q_BAR, total, label="limit")
    sources = (getattr(part, "source", None) for part in total.atoms(sp.Function))
    if any(getattr(source, "guess", None) is not None for source in sources):
        yield "A form that is marked as guessed agrees with quadrature, but is not proved."


def _stationary(proof: Proof) -> list[Variable]:
    return list(dict.fromkeys(c.variable for c in proof if c.motion is None))


def _other_limit(graph: Graph, reached: StationaryLimit) -> Iterator[Any]:
    measures = (
        f" As in {references.STATIONARY}, a node may instead enter by its pseudo-entropy, which "
        "leaves out its base measure, and by the mean logarithm of that measure."
    )
    if graph.priors and not reached.averaged.has(Expect):
        measures = f" The argument of {references.STATIONARY} still applies."
    priors = " A prior adds a term of its own." * bool(graph.priors)
    yield prose(
        rf"Stationary points are not proved to reach $\bar{{Q}}$.{measures}{priors} That gives"
    )
    yield Equation(_Q_STAR, reached.averaged, label="stationary")
    yield from passage(
        "theorem", _statement(graph, reached.proof, _Q_STAR, "stationary"), "theorem"
    )
    start = prose("Subtract #1 from #2.", Reference("stationary"), Reference("energy"))
    first, *rest = _from_conditions(reached.proof, _Q_STAR)
    yield from passage("proof", [Paragraph(start, " ", first), *rest])


def _has_latents(expr: sp.Expr) -> bool:
    return any(isinstance(v, Previous) or not getattr(v, "observed", True) for v in variables(expr))


def _in_parameters(reached: StationaryLimit) -> Iterator[Any]:
    yield prose(
        "Where $F$ is stationary in all the learned parameters, those equations also tie averages "
        "in the limit to the parameters. That leaves"
    )
    yield Equation(Q, reached.value, label="in-parameters")


def _statement(graph: Graph, proof: Proof, value: sp.Expr, label: str) -> Iterator[Any]:
    assumptions = []
    if parameters := _stationary(proof):
        text = (
            "$F$ is stationary in #1, in the interior of the domain, as it is at an interior "
            "fixed point of the algorithm"
        )
        assumptions.append(prose(text, symbols(parameters)))
    if motions := [condition for condition in proof if condition.motion]:
        verbs = {"scale": "rescale", "shift": "shift", "power": "temper"}
        text = (
            "$F$ is stationary under the changes of $q$ that #1. That holds for the posterior, "
            "and for a converged $q$ in a family that is closed under those changes"
        )
        changes = (Paragraph(f"{verbs[str(c.motion)]} ", symbols([c.variable])) for c in motions)
        assumptions.append(prose(text, joined(changes)))
    if len(assumptions) > 1:
        yield prose("Suppose that")
        yield Items([Paragraph(assumptions[0], ";"), Paragraph(assumptions[1], ".")])
    start = "At all parameters and" if not assumptions else "Then,"
    claim = prose(f"{start} for any data, $Q = #1$ as given in #2", value, Reference(label))
    if beyond_energy(graph):
        claim = prose("#1, and so $F = #2$", claim, InOrder(value, *beyond_energy(graph)))
    supposed = prose("Suppose that #1. ", assumptions[0]) if len(assumptions) == 1 else ""
    yield Paragraph(supposed, claim, ".")


def _shares(graph: Graph, gaps: Gaps) -> Iterator[Any]:
    yield prose(
        r"By #1 and #2, #3 is a sum over the nodes. The share $\Delta$ of a node is its mean log "
        "density plus its mean entropy:",
        Reference("energy"),
        Reference("limit"),
        _GAP,
    )
    for name in graph.nodes:
        yield Equation(gaps[name]._name, gaps[name].expr, label=f"gap-{name}")


def _from_conditions(proof: Proof, value: sp.Expr) -> Iterator[Any]:
    if not proof:
        yield "Nothing is left."
        return
    parameters = _stationary(proof)
    constrained = [parameter for parameter in parameters if parameter.domain == "simplex"]
    objective = {condition.variable: F if condition.has_prior else Q for condition in proof}
    multipliers = []
    for parameter in constrained:
        at = fresh_indices(parameter.axes)
        multiplier = Entry(Variable(f"eta_{parameter.name}", parameter.axes[:-1]), *at[:-1])
        multipliers.append(multiplier if not at[:-1] else multiplier.base)
        entry = Entry(parameter, *at)
        yield prose(
            "The constraint #1 has the Lagrange multiplier #2, so stationarity in #3 means",
            Equation(Total.close(entry, at[-1:]), 1),
            multiplier,
            parameter,
        )
        yield Equation(
            partial(objective[parameter], entry), multiplier, label=f"multiplier-{parameter.name}"
        )
    sentences: list[Any] = []
    if free := [parameter for parameter in parameters if parameter not in constrained]:
        text = "No constraint binds #1, so the gradient there is zero. "
        sentences.append(prose(text, symbols(free)))
    if motions := [condition for condition in proof if condition.motion]:
        yield prose(
            r"#1Differentiate $F$ along each assumed change of $q$. With $p$ the joint density, "
            r"and $\mathrm{dim}$ the number of a node's entries, that gives",
            Paragraph(*sentences),
        )
        yield from (
            Equation(_notation(c), 0, label=f"{c.motion}-{c.variable.name}") for c in motions
        )
        sentences = []
    labels = [f"gradient-{parameter.name}" for parameter in parameters]
    gradients = prose(" with #1", joined(map(Reference, labels))) if labels else ""
    yield prose("#1Comparing the difference#2 shows that", Paragraph(*sentences), gradients)
    terms = (coefficient * _notation(condition) for condition, coefficient in proof.items())
    yield Equation(InOrder(Q, -value), sp.Add(*terms), label="combination")
    dotted = bool(motions) or any(parameter.shape for parameter in parameters)
    end = [prose("A dot multiplies entry by entry, and sums. ")] * dotted
    if constrained:
        end.append(
            prose(
                "The coefficients of the gradient in #1 sum to zero over each constraint, so #2 "
                f"drop{'s' * (len(constrained) == 1)} out. ",
                symbols(constrained),
                joined(multipliers),
            )
        )
    yield Paragraph(*end, "Every term is therefore zero.")


def _at_the_truth(graph: Graph) -> Iterator[Any]:
    exact = ", and that $q$ is the posterior" * bool(graph.latents)
    statement = prose(
        f"Suppose that the model, at the parameters in question, is the distribution of the "
        f"data{exact}. Then, for infinitely many data points, $Q = \\bar{{Q}}$ as given in #1.",
        Reference("limit"),
    )
    yield from passage("theorem", [statement], "theorem")
    argument = prose(
        "The averages are then expectations under the model's joint distribution. Under it, the "
        "mean log density of a node given its parents is minus its mean entropy. Sum over the "
        "nodes."
    )
    yield from passage("proof", [argument])


def _has_free_energy_limit(graph: Graph) -> bool:
    return bool(graph.latents) and all(node.domain == "real" for node in graph.latents)


def _fits_quickly(graph: Graph) -> bool:
    """The search for a counterexample runs fits. A report waits only for a small linear model's."""
    latents = frozenset([*graph.latents, *(chain.previous for chain in graph.chains)])
    return len(graph.nodes) <= _MOST_NODES_TO_FIT and all(
        degree(open_array(argument)[1], latents) <= (name == factor.family.location)
        for factor in graph.factors
        for name, argument in factor.arguments.items()
    )


def _not_reached(graph: Graph, gaps: Gaps, gaussian_gaps: Callable[[], Gaps]) -> Iterator[Any]:
    introduction, *shares = _shares(graph, gaps)
    yield prose(
        rf"$Q = \bar{{Q}}$ is not proved at stationary points; compare {references.STATIONARY}. #1",
        introduction,
    )
    yield from shares
    sentences = []
    if proved := [node for name, node in graph.nodes.items() if gaps[name]._proof is not None]:
        text = "For #1, the share vanishes at interior stationary points. "
        sentences.append(prose(text, symbols(proved)))
    offered = _has_free_energy_limit(graph)
    gap = gaussian_gaps().total._counterexample.gap if offered and _fits_quickly(graph) else None
    if gap is None:
        sentences.append(prose("No proof was found that the whole sum vanishes."))
    else:
        sentences.append(prose(f"A converged fit to simulated data left a sum of {gap:.2g} nats."))
    if offered:
        text = r" The same gap lies between $F$ and $\bar{F} = \bar{Q} + #1$, so $F$ #2 reach it."
        modal = "is not proved to" if gap is None else "does not in general"
        sentences.append(prose(text, InOrder(*beyond_energy(graph)), modal))
    yield Paragraph(*sentences)

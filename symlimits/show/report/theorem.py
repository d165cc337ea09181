"""The entropy limit as a theorem with its proof, and the remarks on it."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import sympy as sp

from ...derive.energy import counted, energy, expected_entropy
from ...derive.limits.gap import Gaps, _notation, factor_gap
from ...derive.limits.stationary import Proof, StationaryCondition
from ...derive.limits.stationary_limit import StationaryLimit, stationary_proof
from ...derive.limits.verdicts import Verdicts, limit
from ...derive.posterior.unknowns import Unknowns
from ...derive.results import Q_BAR, F, Q
from ...expressions import (
    Entry,
    Expect,
    Param,
    Previous,
    Total,
    Variable,
    degree,
    differential,
    fresh_indices,
    open_array,
    variables,
)
from ...graph import Graph
from ...listing import Workspace
from ...printing import (
    About,
    Equation,
    Heading,
    InOrder,
    Notation,
    Paragraph,
    Reference,
    Timeless,
    items,
    joined,
    partial,
    passage,
    prose,
)
from . import references
from .algorithm import beyond_energy
from .model import symbols
from .scales import free_scale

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
    space = Workspace(Unknowns(graph))
    yield from _entropies(space, verdicts)
    proof, reached = gaps.total._proof, None
    if proof is None or not all(verdict.independent for verdict in verdicts.values()):
        reached = stationary_proof(graph, gaps._fixed, gaps._approximation)
    if proof is not None:
        yield prose(f"As in {references.STATIONARY}, it is reached at stationary points.")
        yield from passage("theorem", _statement(space, proof, Q_BAR, "limit"), "theorem")
        yield from passage("proof", [*_shares(space, gaps), *_from_conditions(space, proof, Q_BAR)])
    elif reached is not None:
        yield from _other_limit(space, reached)
    elif not graph.shared:
        yield from _at_the_truth(graph)
    if reached is not None and _has_latents(reached.averaged) and not _has_latents(reached.value):
        yield from passage("remark", _in_parameters(space, reached))
    if proof is None and reached is None:
        yield from passage("remark", _not_reached(space, gaps, gaussian_gaps))
    if (scale := free_scale(graph, learned)) is not None:
        c = Variable("c", domain="positive")
        moves = (
            Equation(Timeless(v), Timeless(v) * c**power, "↦") for v, power in scale.powers.items()
        )
        text = prose(
            r"The scale of #1 is not identified. For any $c > 0$, the change #2 leaves the "
            r"likelihood as it is, but adds #3 to $\bar{Q}$. So compare fits by $F$, or fix the "
            r"scale before comparing them by $\bar{Q}$.",
            symbols(variable for variable in scale.powers if variable.random),
            joined(moves),
            -scale.entries * sp.log(c),
        )
        yield from passage("remark", [text])


def _entropies(space: Workspace, verdicts: Verdicts) -> Iterator[Any]:
    graph = space.graph
    failing = [name for name, verdict in verdicts.items() if not verdict.independent]
    yield prose(
        "Given their parents, averaged, and for each data point, the nodes have the entropies"
    )
    for name, node in graph.nodes.items():
        entropy = verdicts[name].entropy
        if name in failing:
            entropy = space.explicit(sp.Add(*map(expected_entropy, graph.factors_of(node))))
        yield Equation(About(_ENTROPY, node), entropy, label=f"entropy-{name}")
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
    yield Equation(Q_BAR, space.explicit(total), label="limit")
    sources = (getattr(part, "source", None) for part in total.atoms(sp.Function))
    if any(getattr(source, "guess", None) is not None for source in sources):
        yield "A form that is marked as guessed agrees with quadrature, but is not proved."


def _stationary(proof: Proof) -> list[Variable]:
    return list(dict.fromkeys(c.variable for c in proof if c.motion is None))


def _other_limit(space: Workspace, reached: StationaryLimit) -> Iterator[Any]:
    graph = space.graph
    measures = (
        f" As in {references.STATIONARY}, a node may instead enter by its pseudo-entropy, which "
        "leaves out its base measure, and by the mean logarithm of that measure."
    )
    if graph.priors and not reached.averaged.has(Expect):
        measures = f" The argument of {references.STATIONARY} still applies."
    priors = " A prior adds a term of its own." * bool(graph.priors)
    yield prose(f"For stationary points we derive another limit.{measures}{priors} That gives")
    yield Equation(_Q_STAR, space.explicit(reached.averaged), label="stationary")
    yield from passage(
        "theorem", _statement(space, reached.proof, _Q_STAR, "stationary"), "theorem"
    )
    start = prose("Subtract #1 from #2.", Reference("stationary"), Reference("energy"))
    first, *rest = _from_conditions(space, reached.proof, _Q_STAR)
    yield from passage("proof", [Paragraph(start, " ", first), *rest])


def _has_latents(expr: sp.Expr) -> bool:
    return any(isinstance(v, Previous) or not getattr(v, "observed", True) for v in variables(expr))


def _in_parameters(space: Workspace, reached: StationaryLimit) -> Iterator[Any]:
    yield prose(
        "Where $F$ is stationary in all the learned parameters, those equations also tie averages "
        "in the limit to the parameters. That leaves"
    )
    yield Equation(Q, space.explicit(reached.value), label="in-parameters")


def _statement(space: Workspace, proof: Proof, value: sp.Expr, label: str) -> Iterator[Any]:
    assumptions = []
    if parameters := _stationary(proof):
        text = (
            "$F$ is stationary in #1, in the interior of the domain, as it is at an interior "
            "fixed point of the algorithm"
        )
        assumptions.append(prose(text, symbols(parameters)))
    if motions := [condition for condition in proof if condition.motion]:
        verbs = {"scale": "rescale", "shift": "shift"}
        text = (
            "$F$ is stationary under the changes of $q$ that #1. That holds for the posterior, "
            "and for a converged $q$ in a family that is closed under those changes"
        )
        changes = (Paragraph(f"{verbs[str(c.motion)]} ", symbols([c.variable])) for c in motions)
        assumptions.append(prose(text, joined(changes)))
    if len(assumptions) > 1:
        yield prose("Suppose that")
        yield items([Paragraph(assumptions[0], ";"), Paragraph(assumptions[1], ".")])
    start = "At all parameters and" if not assumptions else "Then,"
    data = "for any data to which the model gives a positive density"
    claim = prose(f"{start} {data}, $Q = #1$ as given in #2", value, Reference(label))
    if beyond_energy(space):
        claim = prose("#1, and so the ELBO is $#2$", claim, InOrder(value, *beyond_energy(space)))
    supposed = prose("Suppose that #1. ", assumptions[0]) if len(assumptions) == 1 else ""
    yield Paragraph(supposed, claim, ".")


def _shares(space: Workspace, gaps: Gaps) -> Iterator[Any]:
    yield prose(
        r"By #1 and #2, #3 is a sum over the nodes. The share $\Delta$ of a node is its mean log "
        "density plus its mean entropy:",
        Reference("energy"),
        Reference("limit"),
        _GAP,
    )
    for name, node in space.graph.nodes.items():
        share = sp.Add(*map(factor_gap, space.graph.factors_of(node)))
        yield Equation(gaps[name]._name, space.explicit(share), label=f"gap-{name}")


def _along(space: Workspace, condition: StationaryCondition) -> tuple[sp.Expr, sp.Expr]:
    """The name and the value of the derivative of F, as q scales or shifts a node."""
    graph, node, scales = space.graph, condition.variable, condition.motion == "scale"
    total = sp.Add(*map(energy, space.unknowns.factors_holding([node])))
    moved = (variable for variable in (node, node.previous) if variable is not None)
    terms = [differential(total, v, lambda entry: entry if scales else sp.S.One) for v in moved]
    if scales:  # each entry adds log c to the entropy
        terms += [counted(factor, sp.Mul(*node.shape)) for factor in graph.factors_of(node)]
    return About(Notation(rf"\mathrm{{{condition.motion}}}"), node), space.explicit(sp.Add(*terms))


def _from_conditions(space: Workspace, proof: Proof, value: sp.Expr) -> Iterator[Any]:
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
    if along := {condition: _along(space, condition) for condition in proof if condition.motion}:
        text = "#1Along each assumed change of $q$, $F$ has a derivative that is zero too. It is"
        yield prose(text, Paragraph(*sentences))
        yield from (
            Equation(*sides, label=f"{c.motion}-{c.variable.name}") for c, sides in along.items()
        )
        sentences = []
    gradients = " with the gradients of the M-step" if parameters else ""
    yield prose("#1Comparing the difference#2 shows that", Paragraph(*sentences), gradients)
    terms = (c * (along[own][0] if own.motion else _notation(own)) for own, c in proof.items())
    yield Equation(InOrder(Q, -value), space.explicit(sp.Add(*terms)), label="combination")
    dotted = any(parameter.shape for parameter in parameters)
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


def _not_reached(space: Workspace, gaps: Gaps, gaussian_gaps: Callable[[], Gaps]) -> Iterator[Any]:
    graph, (introduction, *shares) = space.graph, _shares(space, gaps)
    yield prose(
        rf"For a finite sample we do not claim $Q = \bar{{Q}}$; compare {references.STATIONARY}. #1",
        introduction,
    )
    yield from shares
    sentences = []
    if proved := [node for name, node in graph.nodes.items() if gaps[name]._proof is not None]:
        text = "For #1, the share vanishes at interior stationary points. "
        sentences.append(prose(text, symbols(proved)))
    offered = _has_free_energy_limit(graph)
    gap = gaussian_gaps().total._counterexample.gap if offered and _fits_quickly(graph) else None
    if gap is not None:
        sentences.append(
            prose(f"At a stationary point for simulated data, the sum was {gap:.2g} nats.")
        )
    if offered:
        text = r" The same gap lies between $F$ and $\bar{F} = \bar{Q} + #1$, so $F$ #2 reach it."
        modal = "need not" if gap is None else "does not in general"
        sentences.append(prose(text, InOrder(*beyond_energy(space)), modal))
    yield from [Paragraph(*sentences)] if sentences else []

"""The model: its distributions, its graph and its symbols."""

from collections.abc import Collection, Iterator
from typing import Any

import sympy as sp

from ...expressions import Binder, Delta, Entry, Index, Param, Scope, Variable
from ...families.base import BUILT_IN, Family
from ...graph import Factor, Graph
from ...printing import (
    AtStep,
    Draw,
    Equation,
    Heading,
    Notation,
    Paragraph,
    Picture,
    Reference,
    Table,
    Vertex,
    law,
    phrase,
    prose,
    word,
)
from .words import joined, points, symbols

_MOST_VERTICES = 80
_DOMAINS = {"unit": "between 0 and 1", "spd": "positive definite", "count": "counts"}
_ARGUMENTS = {
    "loc": "location",
    "df": "degrees of freedom",
    "kappa": "concentration",
    "log_mean": "mean of the logarithm",
    "log_var": "variance of the logarithm",
    "low": "lower end",
    "high": "upper end",
    "n": "number of trials",
    "p": "probability",
    "a": "first shape",
    "b": "second shape",
}
_STEP = Notation("t")


def section(graph: Graph, learned: Collection[Param], functions: list[Paragraph]) -> Iterator[Any]:
    yield Heading("The model")
    factors = [*graph.priors, *graph.factors]
    from_zero = any(_names_a_position(a) for f in factors for a in f.arguments.values())
    yield Paragraph(*_introduction(graph))
    yield from (_distribution(graph, factor, from_zero) for factor in factors)
    several = any(factor.whole.indices or factor.scope == Scope.STEP for factor in factors)
    notes = [prose("Given its parents, a node's draws are independent.")] * several
    notes += [prose(" Indices and states count from 0.")] * from_zero
    notes += _conventions(factors)
    if any(v.states is not None for v in (*graph.nodes.values(), *graph.inputs.values())):
        notes.append(prose(" An equation in square brackets is 1 where it holds, and else 0."))
    if functions:
        notes.append(prose(" Throughout, #1.", joined(functions)))
    yield Paragraph(*notes, " The symbols are:")
    yield Table([["Symbol", "Role", "Shape", "Values"], *_rows(graph, learned)])
    yield _picture(graph) or "The graph is too large to draw."


def outline(graph: Graph) -> list[Paragraph]:
    """The nodes, and how often each is drawn."""
    groups: dict[tuple[str, sp.Expr], list[Variable]] = {}
    for node in graph.nodes.values():
        often = "#2 times in each data point" if node.per_step else "once in each data point"
        often = "once for all the data" if node.shared else often
        count = graph.length_of(node) if node.per_step else sp.S.One
        groups.setdefault((often, count), []).append(node)
    return [
        Paragraph(f"A network of the nodes {', '.join(graph.nodes)}."),
        *(
            prose(f"#1: drawn {often}.", ", ".join(node.name for node in nodes), count)
            for (often, count), nodes in groups.items()
        ),
    ]


def _introduction(graph: Graph) -> Iterator[Paragraph]:
    own = [node for node in graph.latents if not node.shared]
    yield prose("There are #1 data points.", points(graph))
    if graph.observed:
        given = prose(", given #1", symbols(graph.inputs.values())) if graph.inputs else ""
        yield prose(" In each, we observe #1#2.", symbols(graph.observed), given)
    if own:
        yield prose(" Each has its own latent #1.", symbols(own))
    if graph.shared:
        yield prose(" All of them share the latent #1.", symbols(graph.shared))
    if graph.lengths:
        kind = "is a sequence of #1 steps" if graph.chains else "has #1 rows"
        yield prose(f" A data point {kind}.", joined(graph.lengths, " or "))
    if graph.priors:
        yield prose(" A prior is placed on #1.", symbols(prior.node for prior in graph.priors))
    yield prose(" The model is")


def _label(factor: Factor) -> str:
    return f"model-{factor.node.name}" + "-first" * (factor.scope == Scope.FIRST)


def _distribution(graph: Graph, factor: Factor, from_zero: bool) -> Equation:
    indices, _, _, arguments = factor.whole
    sides = [Draw(factor.node, *indices), law(factor.family, *arguments)]
    ends = [(i, 0, i.size - 1) if from_zero else (i, 1, i.size) for i in indices]
    if factor.scope == Scope.FIRST:
        sides = [AtStep(side, sp.S.One) for side in sides]
    elif factor.scope in (Scope.NEXT, Scope.STEP):
        ends.append((_STEP, 1 + (factor.scope == Scope.NEXT), graph.length_of(factor.node)))
    ranges = [phrase(r"#1 = #2, \dots, #3", *end) for end in ends]
    return Equation(sides[0], sides[1], "~", _label(factor), ranges)


def _names_a_position(expr: sp.Basic) -> bool:
    """Whether it holds W[0], or a state as a number. Those count from 0, as in the declaration."""
    seen, waiting = set(), [expr]
    while waiting:
        if (part := waiting.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, Entry | Delta):
            if any(not isinstance(i, Index) for i in part.args[isinstance(part, Entry) :]):
                return True
            waiting += part.args[: isinstance(part, Entry)]
        elif isinstance(part, Index):
            return True
        else:
            waiting += [part.body] if isinstance(part, Binder) else part.args
    return False


def _conventions(all_factors: list[Factor]) -> Iterator[Paragraph]:
    """What the arguments mean, for each family that books write in more than one way."""
    users: dict[Family, list[Factor]] = {}
    for factor in all_factors:
        users.setdefault(factor.family, []).append(factor)
    names = [family.name for family in users]
    for family, factors in users.items():
        if BUILT_IN.get(family.key) is not family:
            equation = Reference("energy" if factors[0].node.random else "prior")
            yield prose(" The log density of #1 can be read off #2.", word(family.name), equation)
        elif family.support not in ("binary", "categorical") and not _is_standard(family):
            words = _ARGUMENTS | ({} if family.ranks else {"concentration": "shape"})
            meanings = joined(words.get(name, name) for name in family.domains)
            where = joined(Reference(_label(factor)) for factor in factors)
            place = prose(" in #1", where) if names.count(family.name) > 1 else ""
            head = law(family, *factors[0].whole.arguments).args[0]
            many = len(family.domains) > 1
            text = " The arguments of #1#2 are" if many else " The argument of #1#2 is"
            yield prose(text + " its #3.", head, place, meanings)


def _is_standard(family: Family) -> bool:
    """Whether its textbook form leaves no doubt: a mean and a variance, or a probability."""
    return family.written is not None and len(family.domains) < 3


def _rows(graph: Graph, learned: Collection[Param]) -> Iterator[list[Any]]:
    for node in graph.nodes.values():
        yield _row(node, "observed" if node.observed else "shared " * node.shared + "latent")
    yield from (_row(variable, "input") for variable in graph.inputs.values())
    yield from (_row(variable, "function") for variable in graph.functions.values())
    for parameter in graph.params.values():
        yield _row(parameter, "parameter" if parameter in learned else "fixed parameter")


def _row(variable: Variable, role: str) -> list[Any]:
    places = r" \times ".join(f"#{n + 1}" for n in range(len(variable.shape)))
    values: Any = _DOMAINS.get(variable.domain, variable.domain)
    if variable.states is not None:
        values = prose("one of #1 states", variable.states)
    elif variable.domain == "simplex":
        values = "probabilities" + ", by row" * (len(variable.shape) > 1)
    return [variable, role, phrase(places, *variable.shape) if places else "scalar", values]


def _picture(graph: Graph) -> Picture | None:
    """Parameters with the same children share one vertex."""
    groups: dict[tuple[Variable, ...], list[Variable]] = {}
    for parameter in graph.params.values():
        factors = [*graph.using(parameter), *graph.priors_on(parameter)]
        groups.setdefault(tuple(dict.fromkeys(f.node for f in factors)), []).append(parameter)
    vertices = [Vertex(tuple(group), "parameters") for group in groups.values()]
    position = {p: n for n, group in enumerate(groups.values()) for p in group}

    def add(variable: Variable, kind: str, like: Any, beside: int | None = None) -> None:
        plates = [] if like in graph.shared else [points(graph)]
        plates += [graph.length_of(like)] if like.per_step else []
        position[variable] = len(vertices)
        vertices.append(Vertex((variable,), kind, tuple(plates), beside))

    for covariate in graph.inputs.values():
        add(covariate, "input", covariate)
    edges = []
    for node in graph.nodes.values():
        earlier = [node.previous] * (node.previous in graph.factors_of(node)[-1].variables)
        for previous in earlier:
            add(previous, "previous", node, len(vertices) + 1)
        add(node, "observed" if node.observed else "latent", node)
        edges += [(position[parent], position[node]) for parent in (*earlier, *node.parents)]
    edges += [(n, position[v]) for n, users in enumerate(groups) for v in users if position[v] != n]
    kinds = {vertex.kind for vertex in vertices}
    caption = Paragraph(
        "The graph of the model. Shaded nodes are observed, and a plate repeats what it holds.",
        " Squares are inputs." * ("input" in kinds),
        " A dashed node is its chain one step earlier." * ("previous" in kinds),
    )
    return Picture(vertices, edges, caption) if len(vertices) <= _MOST_VERTICES else None

"""The model: its distributions, its graph and its symbols."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import sympy as sp

from ... import printing as pr
from ...derive.posterior.unknowns import Unknowns
from ...expressions import Delta, Entry, Index, Scope, Variable
from ...families.base import BUILT_IN, Family
from ...graph import Factor, Graph, Node
from ...listing import Workspace
from ...printing import Block, Equation, Paragraph, Reference, Timeless, joined, law, phrase, prose
from ...printing.names import parts_of
from ..statements import notation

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
_TOO_LARGE = Paragraph("The graph is too large to draw.")
_STEP = pr.Notation("t")


def symbols(variables: Iterable[Variable]) -> Paragraph:
    return joined(map(Timeless, variables))


def section(graph: Graph, learned: Collection[str], body: Sequence[Block]) -> Iterator[Block]:
    """It also defines the notation that the `body` of the report uses."""
    yield pr.Heading("The model")
    factors, space = [*graph.priors, *graph.factors], Workspace(Unknowns(graph))
    yield from (*_introduction(space), *(equations := distributions(space, by_point=True)))
    if any(factor.whole.indices or factor.scope == Scope.STEP for factor in factors):
        yield prose("Given its parents, a node's draws are independent.")
    if _counts_from_zero(graph):
        yield prose("Indices and states count from 0.")
    yield prose("A statement in square brackets is 1 where it holds, and else 0.")
    yield from (*_conventions(factors), *notation([*equations, *body]), prose("The symbols are:"))
    named = (*graph.nodes.values(), *graph.inputs.values(), *graph.functions.values())
    rows = [_row(variable, _role(variable)) for variable in named]
    for name, parameter in graph.params.items():
        rows.append(_row(parameter, "parameter" if name in learned else "fixed parameter"))
    yield pr.Table([["Symbol", "Role", "Shape", "Values"], *rows])
    yield picture(space, by_point=True)


def outline(graph: Graph, with_picture: bool = False) -> list[Block]:
    """A network's own display: the distribution of each node, and which are observed."""
    space, roles = Workspace(Unknowns(graph)), dict[str, list[Variable]]()
    for variable in (*graph.nodes.values(), *graph.inputs.values()):
        roles.setdefault(_role(variable).capitalize(), []).append(variable)
    words = Paragraph(*(prose(f" {role}: #1.", symbols(own)) for role, own in roles.items()))
    return [*distributions(space), words, *([picture(space)] if with_picture else [])]


def _role(variable: Variable) -> str:
    if isinstance(variable, Node):
        return "observed" if variable.observed else "shared latent" if variable.shared else "latent"
    return "input" if variable.random else "function"


def _length(space: Workspace, node: Variable, by_point: bool) -> sp.Expr:
    """The number of a node's rows. It is T_n in a document that counts the data points."""
    own = space.row_sum(sp.S.One, Scope.STEP, Scope.POINT, along=node)
    return own if by_point else own.length


def _introduction(space: Workspace) -> Iterator[Paragraph]:
    graph = space.graph
    yield prose(r"The data points are $n = 1, \dots, #1$.", space.points)
    groups = {
        "In each, we observe #1.": graph.observed,
        "Each comes with the inputs #1.": graph.inputs.values(),
        "Each has its own latent #1.": [node for node in graph.latents if not node.shared],
        "All of them share the latent #1.": graph.shared,
        "A prior is placed on #1.": [prior.node for prior in graph.priors],
    }
    yield from (prose(words, symbols(own)) for words, own in groups.items() if own)
    for length, node in {space.length(n): n for n in graph.nodes.values() if n.per_step}.items():
        kind = "is a sequence of #1 steps" if graph.chains else "has #1 rows"
        mean = "" if length.is_Integer else ", and #2 is the mean of that number"
        last = _length(space, node, True)
        yield prose(f"Point $n$ {kind}, which $t$ counts{mean}.", last, length)
    yield prose("The model is")


def _label(factor: Factor) -> str:
    return f"model-{factor.node.name}" + "-first" * (factor.scope == Scope.FIRST)


def distributions(space: Workspace, by_point: bool = False) -> list[Equation]:
    graph, equations = space.graph, []
    from_zero = _counts_from_zero(graph)
    for factor in (*graph.priors, *graph.factors):
        indices, _, _, arguments = factor.whole
        sides = pr.Draw(factor.node, *indices), law(factor.family, *arguments)
        ends = [(i, 0, i.size - 1) if from_zero else (i, 1, i.size) for i in indices]
        if factor.scope in (Scope.NEXT, Scope.STEP):
            last = _length(space, factor.node, by_point)
            ends.append((_STEP, 1 + (factor.scope == Scope.NEXT), last))
        ranges = [phrase(r"#1 = #2, \dots, #3", *end) for end in ends]
        equations.append(Equation(*sides, "∼", _label(factor), ranges, factor.scope == Scope.FIRST))
    return equations


def _counts_from_zero(graph: Graph) -> bool:
    """Whether it holds W[0], or a state as a number. Those count from 0, as in the declaration."""
    parts = parts_of(a for f in (*graph.priors, *graph.factors) for a in f.arguments.values())
    indexed = (part.args for part in parts if isinstance(part, Entry | Delta))
    computed = (p.args for p in parts if p.is_Add or p.is_Mul or p.is_Pow or p.is_Function)
    return any(i.is_Integer or i.is_Add for args in indexed for i in args) or any(
        isinstance(i, Index) for args in computed for i in args
    )


def _conventions(all_factors: list[Factor]) -> Iterator[Paragraph]:
    """What the arguments mean, for each family that books write in more than one way."""
    users: dict[Family, list[Factor]] = {}
    for factor in all_factors:
        users.setdefault(factor.family, []).append(factor)
    names = [family.name for family in users]
    for family, factors in users.items():
        if BUILT_IN.get(family.key) is not family:
            equation = Reference("energy" if factors[0].node.random else "prior")
            yield prose("The log density of #1 can be read off #2.", pr.word(family.name), equation)
        elif family.support not in ("binary", "categorical") and not _is_standard(family):
            words = _ARGUMENTS | ({} if family.ranks else {"concentration": "shape"})
            meanings = joined(words.get(name, name) for name in family.domains)
            where = joined(Reference(_label(factor)) for factor in factors)
            place = prose(" in #1", where) if names.count(family.name) > 1 else ""
            head = law(family, *factors[0].whole.arguments).args[0]
            many = len(family.domains) > 1
            text = "The arguments of #1#2 are" if many else "The argument of #1#2 is"
            yield prose(text + " its #3.", head, place, meanings)


def _is_standard(family: Family) -> bool:
    """Whether its textbook form leaves no doubt: a mean and a variance, or a probability."""
    return family.written is not None and len(family.domains) < 3


def _row(variable: Variable, role: str) -> list[Any]:
    places = r" \times ".join(f"#{n + 1}" for n in range(len(variable.shape)))
    values: Any = _DOMAINS.get(variable.domain, variable.domain)
    if variable.states is not None:
        values = prose("one of #1 states", variable.states)
    elif variable.domain == "simplex":
        values = "probabilities" + ", by row" * (len(variable.shape) > 1)
    shape = phrase(places, *variable.shape) if places else "scalar"
    return [Timeless(variable), role, shape, values]


def picture(space: Workspace, by_point: bool = False) -> Block:
    """Parameters with the same children share one vertex."""
    graph = space.graph
    groups: dict[tuple[Variable, ...], list[Variable]] = {}
    for parameter in graph.params.values():
        factors = [*graph.using(parameter), *graph.priors_on(parameter)]
        groups.setdefault(tuple(dict.fromkeys(f.node for f in factors)), []).append(parameter)
    vertices = [pr.Vertex(tuple(group), "parameters") for group in groups.values()]
    position = {p: n for n, group in enumerate(groups.values()) for p in group}

    def add(variable: Variable, kind: str, like: Any, beside: int | None = None) -> None:
        plates = [space.points]
        if like in graph.shared:  # its independent draws
            plates = [index.size for index in graph.factors_of(like)[0].whole.indices[:1]]
        plates += [_length(space, like, by_point)] if like.per_step else []
        position[variable] = len(vertices)
        vertices.append(pr.Vertex((variable,), kind, tuple(plates), beside))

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
    return pr.Picture(vertices, edges, caption) if len(vertices) <= _MOST_VERTICES else _TOO_LARGE

"""The whole derivation of a network, as one document."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import sympy as sp

from ..expressions import Scope, Variable
from ..graph import Factor, Graph
from ..printing import (
    AtStep,
    Displayed,
    Equation,
    Heading,
    InOrder,
    Paragraph,
    Picture,
    Table,
    Vertex,
    as_article,
    blocks_of,
    law,
)
from .energy import inner_energy
from .gap import Gaps
from .m_step import MStep
from .results import Q_BAR, Q, listed
from .verdicts import Verdicts, limit

_MOST_VERTICES = 80
_DOMAINS = {"unit": "0 to 1", "spd": "positive definite"}


class Report(Displayed):
    """The model, its verdicts, Q̄, Q, the M-step and the gap."""

    def __init__(self, graph: Graph, verdicts: Verdicts, m_step: MStep, gaps: Gaps) -> None:
        self._graph, self._verdicts, self._m_step, self._gaps = graph, verdicts, m_step, gaps

    def to_markdown(self) -> str:
        """For Jupyter. The picture of the graph is part of the text."""
        return self._repr_markdown_()

    def to_latex(self) -> str:
        """A complete document for pdflatex."""
        return as_article(self._blocks())

    def _repr_latex_(self) -> None:
        return None  # its equations alone would say too little

    def _blocks(self) -> list[Any]:
        return self._document

    @cached_property
    def _document(self) -> list[Any]:
        return blocks_of(
            Heading("Entropy limit and EM updates", 1),
            *_model(self._graph),
            Heading("Entropies"),
            "Does each node's entropy depend on the values of its parents?",
            self._verdicts,
            *self._limit(),
            *self._energy(),
            *self._updates(),
            Heading("The gap"),
            Paragraph(
                "Each node has a share Δ of ",
                InOrder(Q, -Q_BAR),
                ". The verdicts are for the exact posterior, with every parameter learned.",
            ),
            self._gaps,
        )

    def _limit(self) -> Iterator[Any]:
        yield Heading("The entropy limit")
        failing = [name for name, verdict in self._verdicts.items() if not verdict.independent]
        if failing:
            refuted = all(self._verdicts[name].independent is False for name in failing)
            outcome = "fails" if refuted else "is not established"
            yield (
                "There is no limit in the parameters alone: that needs every entropy to be "
                f"independent of the parents, which {outcome} for {listed(failing)}. "
                "With such entropies averaged under q, the expected limit is"
            )
        else:
            yield (
                "No entropy depends on the parents, so Proposition 2 of Lücke & Henniges (2012) "
                "gives the limit as minus their sum:"
            )
        total = limit(self._graph, self._verdicts, expected=True)
        yield Equation(Q_BAR, total)
        sources = (getattr(part, "source", None) for part in total.atoms(sp.Function))
        if any(getattr(source, "guess", None) is not None for source in sources):
            yield "A form that is marked as guessed agrees with quadrature, but is not proved."

    def _energy(self) -> Iterator[Any]:
        yield Heading("The inner energy")
        yield Paragraph(Q, " is the mean log joint density. ⟨·⟩ averages over the data and over q.")
        if self._graph.lengths:
            yield "With a subscript it also averages over those steps of a sequence."
        nodes = self._graph.nodes.values()
        yield Equation(Q, InOrder(*(inner_energy(self._graph.factors_of(n)) for n in nodes)))

    def _updates(self) -> Iterator[Any]:
        yield Heading("The M-step")
        if not self._m_step:
            yield "The network has no parameters."
            return
        yield Paragraph(
            "Each update maximises ",
            Q,
            " with the other parameters held. Apply them one after another: applied all at once "
            "they can diverge.",
        )
        for name, update in self._m_step.items():
            yield Heading(("Update of ", self._graph.params[name]), 3)
            yield update.steps


def _model(graph: Graph) -> Iterator[Any]:
    yield Heading("The model")
    if (picture := _picture(graph)) is None:
        yield "The graph is too large to draw."
    else:
        yield picture
    for factor in graph.factors:
        yield _distribution(factor)
    if any(factor.node.shape and not factor.family.ranks for factor in graph.factors):
        yield "Given its parents, a node has independent entries unless its family is multivariate."
    rows: list[list[Any]] = [["Symbol", "Name", "Role", "Shape", "Domain"]]
    rows += [_row(n, "observed" if n.observed else "latent") for n in graph.nodes.values()]
    roles = {"input": graph.inputs, "function": graph.functions, "parameter": graph.params}
    rows += [_row(v, role) for role, named in roles.items() for v in named.values()]
    yield Table(rows)
    if any(node.states is not None for node in graph.nodes.values()):
        yield Paragraph("An equation in square brackets is 1 where it holds, and else 0.")


def _distribution(factor: Factor) -> Equation:
    left, right = factor.node, law(factor.family, *factor.arguments.values())
    if factor.scope == Scope.FIRST:
        left, right = AtStep(left, sp.S.One), AtStep(right, sp.S.One)
    return Equation(left, right, "~")


def _row(variable: Variable, role: str) -> list[Any]:
    shape = [part for size in variable.shape for part in (" × ", size)][1:] or ["scalar"]
    domain: Any = _DOMAINS.get(variable.domain, variable.domain)
    if variable.states is not None:
        domain = variable.states, " states"
    if (length := getattr(variable, "length", None)) is not None:
        shape += [", for ", length, " steps"]
    return [variable, variable.name, role, shape, domain]


def _picture(graph: Graph) -> Picture | None:
    """Parameters with the same children share one vertex."""
    children: dict[tuple[Variable, ...], list[Variable]] = {}
    for parameter in graph.params.values():
        users = tuple(dict.fromkeys(factor.node for factor in graph.using(parameter)))
        children.setdefault(users, []).append(parameter)
    vertices = [Vertex(tuple(group), "parameters") for group in children.values()]
    position: dict[Variable, int] = {}

    def add(variable: Variable, kind: str) -> None:
        position[variable] = len(vertices)
        vertices.append(Vertex((variable,), kind))

    for covariate in graph.inputs.values():
        add(covariate, "input")
    edges = []
    for node in graph.nodes.values():
        earlier = [] if node.previous is None else [node.previous]
        for previous in earlier:
            add(previous, "latent")
        add(node, "observed" if node.observed else "latent")
        used = graph.factors_of(node)[-1].variables
        parents = [*(previous for previous in earlier if previous in used), *node.parents]
        edges += [(position[parent], position[node]) for parent in parents]
    edges += [(n, position[node]) for n, users in enumerate(children) for node in users]
    return Picture(vertices, edges) if len(vertices) <= _MOST_VERTICES else None

"""The derivation of the q that a fit uses, block by block."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import sympy as sp

from ...derive.posterior.blocks import Block
from ...derive.posterior.plan import AnyBlock, Plan
from ...expressions import Scope
from ...expressions.budget import within_steps
from ...families.finite import LOG_ZERO
from ...graph import Graph, Node
from ...printing import AtStep, Draw, Equation, InOrder, Paragraph, prose
from .averages import Averages
from .bits import BoundUpdate, TruncatedUpdate
from .divergence import Words
from .free_form import FreeFormUpdate
from .gaussian import GaussianUpdate
from .glossary import Glossary, listing, log, q_of, whole_q
from .selection import STEPS, Selection


class Update(Protocol):
    @property
    def steps(self) -> list[Any]: ...

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        """The family of the node's q by name, and its arguments."""


class InWords(NamedTuple):
    """An update of which only the steps are known."""

    steps: list[Any]

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        return None, {}


class Part(NamedTuple):
    """One factor of q. The `opening` has its terms, unless they are just the log joint."""

    nodes: Sequence[Node]
    opening: list[Any]
    update: Update


def parts(graph: Graph, selection: Selection) -> list[Part]:
    words, plan = Words(graph), selection.plan
    if plan is not None:
        return [_of_block(plan, block) for block in plan.blocks]
    if selection.kind == "truncated":
        return [Part(graph.latents, [], TruncatedUpdate(words))]
    if selection.kind == "mean_field":
        return [Part(graph.latents, [], BoundUpdate(graph))]
    steps = [
        Paragraph("The gap is 0 at the posterior, which Bayes' rule gives:"),
        Equation(words.log(words.q), InOrder(words.log(words.joint), -words.log(words.evidence))),
    ]
    return [Part(graph.latents, [], InWords(steps))]


def about_product(plan: Plan | None) -> Iterator[Paragraph]:
    """How to read the updates, where each needs the others."""
    if plan is None or not any(_needs_others(plan, block) for block in plan.blocks):
        return
    yield prose(
        "With the other factors of $q$ held, $F$ is largest where the logarithm of one factor is "
        "the mean of the log joint under the others, up to a constant. Angle brackets below are "
        "such means, for the data point at hand. The factors are updated in turn, until $F$ "
        "settles."
    )


def _needs_others(plan: Plan, block: AnyBlock) -> bool:
    coupled = isinstance(block, Block) and block.is_coupled
    return coupled or plan.unknowns.neighbours(block.nodes) != set(block.nodes)


def _of_block(plan: Plan, block: AnyBlock) -> Part:
    def derived() -> Part:
        averages = Averages(plan, block)
        opening = [*averages.about_bounds(), *_terms(averages, block), *averages.about_sums()]
        if isinstance(block, Block):
            return Part(block.nodes, opening, FreeFormUpdate(averages, block))
        return Part(block.nodes, opening, GaussianUpdate(averages, block))

    too_long = prose("The update of #1 is too long to write out.", whole_q(block.nodes))
    return within_steps(derived, STEPS) or Part(block.nodes, [], InWords([too_long]))


def _terms(averages: Averages, block: AnyBlock) -> Iterator[Any]:
    glossary = Glossary(block.nodes)
    unit = block.unit if isinstance(block, Block) else ()
    terms = averages.own_terms()
    if isinstance(block, Block):
        terms = [(source.scope, expr) for source, expr in block.log_densities.items()]
    q, nodes = q_of(block.nodes, unit), listing(Draw(node, *unit) for node in block.nodes)
    if isinstance(block, Block) and block.is_coupled:
        yield prose("The entries are updated one at a time, each with the others' latest means.")
    stepwise = block.is_chain or len({node.per_step for node in block.nodes}) > 1
    if stepwise and isinstance(block, Block) and not block.conditionals:
        return  # the potentials are these terms
    cases = [Scope.FIRST, Scope.NEXT] if stepwise else averages.cases()
    steps = ", at the first step and at each later one," * (len(cases) > 1)
    yield prose(f"Keeping the terms of the log joint that hold #1 gives{steps}", nodes)
    impossible = False
    for case in cases:
        total = glossary.in_nodes(averages.total(terms, case))
        total = AtStep(total, sp.S.One) if case is Scope.FIRST else total
        impossible |= any(abs(n) >= -LOG_ZERO / 8 for n in total.atoms(sp.Integer))
        if stepwise or not (
            isinstance(block, Block) or (block.is_quadratic and not block.is_diagonal)
        ):
            yield Equation(None, total)
        else:
            left = AtStep(log(q), sp.S.One) if case is Scope.FIRST else log(q)
            yield glossary.up_to_constant(left, total)
    if impossible:
        yield prose("Here #1 stands for the logarithm of 0.", sp.Integer(LOG_ZERO))

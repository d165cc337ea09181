"""The derivation of the q that a fit uses, block by block."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import sympy as sp

from ...derive.posterior.blocks import BeliefNetBlock, LatentBlock, TruncatedBlock
from ...derive.posterior.free_form import FreeFormBlock
from ...derive.posterior.gaussian import GaussianBlock
from ...derive.posterior.plan import is_alone
from ...derive.program import AscendGaussian, EMProgram
from ...expressions import Scope
from ...expressions.budget import within_steps
from ...families.finite import LOG_ZERO
from ...graph import Graph, Node
from ...printing import AtStep, Draw, Equation, InOrder, Paragraph, prose
from .averages import Averages
from .bits import BeliefNetSteps, TruncatedSteps
from .divergence import Words
from .free_form import FreeFormSteps
from .gaussian import GaussianSteps
from .glossary import Glossary, listing, log, q_of, whole_q

STEPS = 400_000  # for one search or derivation: some tens of seconds


class BlockSteps(Protocol):
    @property
    def steps(self) -> list[Any]: ...

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        """The family of the node's q by name, and its arguments."""


class InWords(NamedTuple):
    """An update of which only the steps are known."""

    steps: list[Any]

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        return None, {}


class PrintedBlock(NamedTuple):
    """One factor of q. The `opening` has its terms, and is None if they are the whole log joint."""

    nodes: Sequence[Node]
    opening: list[Any] | None
    update: BlockSteps


def parts(graph: Graph, program: EMProgram | None) -> list[PrintedBlock]:
    """Without a program, or with one that has no blocks, the steps give Bayes' rule."""
    if program is not None and program.blocks:
        return [_of_block(program, block) for block in program.blocks]
    words = Words(graph)
    steps = [
        Paragraph("The gap is 0 at the posterior, which Bayes' rule gives:"),
        Equation(words.log(words.q), InOrder(words.log(words.joint), -words.log(words.evidence))),
    ]
    return [PrintedBlock(graph.latents, None, InWords(steps))]


def about_product(program: EMProgram | None) -> Iterator[Paragraph]:
    """How to read the updates, where each needs the others."""
    if program is None or not any(_needs_others(program, block) for block in program.blocks):
        return
    yield prose(
        "With the other factors of $q$ held, $F$ is largest where the logarithm of one factor is "
        "the mean of the log joint under the others, up to a constant. Angle brackets below are "
        "such means, for the data point at hand. The factors are updated in turn, until $F$ "
        "settles."
    )


def _needs_others(program: EMProgram, block: LatentBlock) -> bool:
    coupled = isinstance(block, FreeFormBlock) and block.is_coupled
    return coupled or not is_alone(program.unknowns, block)


def _of_block(program: EMProgram, block: LatentBlock) -> PrintedBlock:
    graph = program.unknowns.graph

    def derived() -> PrintedBlock:
        if isinstance(block, TruncatedBlock):
            return PrintedBlock(block.nodes, None, TruncatedSteps(Words(graph)))
        if isinstance(block, BeliefNetBlock):
            return PrintedBlock(block.nodes, None, BeliefNetSteps(graph, block.xi))
        averages = Averages(program, block)
        opening = [*averages.about_bounds(), *_terms(averages, block), *averages.about_sums()]
        if isinstance(block, FreeFormBlock):
            return PrintedBlock(block.nodes, opening, FreeFormSteps(averages, block))
        assert isinstance(block, GaussianBlock)
        return PrintedBlock(block.nodes, opening, GaussianSteps(averages, block))

    too_long = prose("The update of #1 is too long to write out.", whole_q(block.nodes))
    return within_steps(derived, STEPS) or PrintedBlock(block.nodes, [], InWords([too_long]))


def _terms(averages: Averages, block: LatentBlock) -> Iterator[Any]:
    glossary = Glossary(block.nodes)
    unit = block.unit if isinstance(block, FreeFormBlock) else ()
    update = averages.update
    terms = [(source.scope, expr) for source, expr in update.log_densities.items()]
    q, nodes = q_of(block.nodes, unit), listing(Draw(node, *unit) for node in block.nodes)
    if update.entry_by_entry:
        yield prose("The entries are updated one at a time, each with the others' latest means.")
    stepwise = block.is_chain or len({node.per_step for node in block.nodes}) > 1
    if stepwise and isinstance(block, FreeFormBlock) and not block.conditionals:
        return  # the potentials are these terms
    cases = [Scope.FIRST, Scope.NEXT] if stepwise else averages.cases()
    steps = ", at the first step and at each later one," * (len(cases) > 1)
    yield prose(f"Keeping the terms of the log joint that hold #1 gives{steps}", nodes)
    impossible = False
    for case in cases:
        total = glossary.in_nodes(averages.total(terms, case))
        total = AtStep(total, sp.S.One) if case is Scope.FIRST else total
        impossible |= any(abs(n) >= -LOG_ZERO / 8 for n in total.atoms(sp.Integer))
        if stepwise or isinstance(update.kernel, AscendGaussian):
            yield Equation(None, total)
        else:
            left = AtStep(log(q), sp.S.One) if case is Scope.FIRST else log(q)
            yield glossary.up_to_constant(left, total)
    if impossible:
        yield prose("Here #1 stands for the logarithm of 0.", sp.Integer(LOG_ZERO))

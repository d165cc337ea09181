"""What a reader needs to implement the method: the ELBO, both steps, and their loop."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import sympy as sp

from ... import printing as pr
from ...derive.energy import inner_energy
from ...derive.m_step.sequence import MStep
from ...derive.posterior.unknowns import Unknowns
from ...derive.results import F, Q
from ...expressions import Variable
from ...graph import Graph
from ...listing import Call, Listing, Statement, Workspace
from ...printing import Block, Equation, Heading, InOrder, Paragraph, Reference, phrase, prose
from ..e_step import EStep
from ..e_step.steps import derivation
from ..statements import blocks_for, equation, legend
from . import references
from .model import symbols

_MOST_LINES = 12  # of either step in the box


Steps = list[tuple[Sequence[Variable], list[Block]]]  # of the M-step: the parameters and the blocks

_E_STEP = prose("The E-step maximises $F$ over $q$ with the parameters held.")
_M_STEP = prose(
    "The M-step raises $F$ in the parameters with $q$ held. The updates are applied in the order "
    "below. An arrow replaces a value, so each uses the new values of those before it."
)
_NARROWS = prose("$Q$ rises as the support narrows, so its end meets the data:")
_ON_BOUND = prose(
    "A lower bound on $F$ touches it at the present parameters. This update maximises that bound, "
    "and so raises $F$:"
)
_JOINTLY = "It is linear in #1 and #2. Set the gradients in both to zero, and eliminate #2:"


def sections(e_step: EStep, m_step: MStep) -> Iterator[Block]:
    space, listing = Workspace(Unknowns(e_step._graph)), e_step._listing
    yield from _elbo(space)
    inference = _labelled(derivation(e_step._plan, listing, e_step._dims), "e-step")
    if space.graph.latents:
        yield from (Heading("The E-step"), _E_STEP, *inference)
    updates = [_update(space, m_step, statements) for statements in listing.m_step(m_step)]
    yield from (Heading("The M-step"), _M_STEP) if updates else ()
    for parameters, blocks in updates:
        yield from (Heading(prose("Update of #1", symbols(parameters)), 3), *blocks)
    yield Heading("The algorithm")
    if not listing.lack:
        *lines, last = listing.free_energy
        terms, total = _labelled(list(blocks_for(listing, lines)), "free-energy"), equation(*last)
        yield prose("In the quantities above, the free energy is")
        yield from (*terms, replace(total, label="free-energy"), *legend(terms, {*listing.held}))
    yield pr.algorithm("EM for this model", list(_box(listing, inference, updates)))


def beyond_energy(space: Workspace) -> list[sp.Expr]:
    """The terms of F - Q."""
    terms = [phrase(r"\mathcal{H}[q]")] if space.graph.latents else []
    terms += [_log_prior(space.graph)] if space.graph.priors else []
    return [phrase(r"\frac{1}{#1}#2", space.points, term) for term in terms]


def _log_prior(graph: Graph) -> sp.Expr:
    return phrase(r"\log #1", pr.density("p", [prior.node for prior in graph.priors]))


def _elbo(space: Workspace) -> Iterator[Block]:
    graph = space.graph
    yield Heading("The evidence lower bound")
    if graph.latents:
        yield prose(r"Let $q$ be a distribution over the latents, with entropy $\mathcal{H}[q]$.")
        yield prose("Angle brackets are means under $q$, and over nothing else.")
    yield prose("Divided by the number of data points, the mean log joint density is")
    energies = (inner_energy(graph.factors_of(node)) for node in graph.nodes.values())
    yield Equation(Q, InOrder(*map(space.explicit, energies)), label="energy")
    for factor in graph.factors:
        if not (factor.family.ends and factor.bounding):
            continue
        low, high = factor.family.ends(*factor.whole.arguments)
        text = r"That holds where $#1 \le #2 \le #3$ throughout. Elsewhere $Q = -\infty$."
        yield prose(text, low, factor.whole.x, high)
    if graph.priors:
        yield prose("The log prior is")
        total = InOrder(*(prior.log_density for prior in graph.priors))
        yield Equation(_log_prior(graph), total, label="prior")
    yield prose(f"The evidence lower bound (ELBO; {references.ELBO}), or free energy, is")
    yield Equation(F, InOrder(Q, *beyond_energy(space)), label="elbo")
    target = "log evidence" if graph.shared else "log-likelihood"
    target += f"{' plus the log prior,' if graph.priors else ''} per data point"
    bound = f"It is at most the {target}, and equals that where $q$ is the posterior."
    yield prose(bound if graph.latents else f"No node is latent, so it is the {target}.")
    yield prose(f"EM ({references.EM}) raises it, one step at a time.")


def _labelled(blocks: Sequence[Block], label: str) -> list[Block]:
    labels = (f"{label}-{number}" for number in itertools.count(1))
    return [replace(b, label=next(labels)) if isinstance(b, Equation) else b for b in blocks]


def _numbers(blocks: Sequence[Block]) -> Paragraph:
    """Of the equations among these blocks."""
    labels = [Reference(block.label) for block in blocks if isinstance(block, Equation)]
    return Paragraph(labels[0], "–", labels[-1]) if labels[2:] else pr.joined(labels)


def _update(
    space: Workspace, m_step: MStep, statements: list[Statement]
) -> tuple[Sequence[Variable], list[Block]]:
    *before, last = statements
    if isinstance(last, Call):
        blocks = list(blocks_for(space, [last]))
        numbered = _labelled(blocks, f"numeric-{last.outputs[0].name}")
        return last.outputs, [*numbered, *legend(blocks, set())]
    parameter, update = last.variable, m_step[last.variable]
    blocks = [_NARROWS if update.gradient is None else _ON_BOUND]
    if update.closed_form and update.gradient is not None:
        sides = pr.partial(update._objective, parameter), space.explicit(update.gradient)
        (offset,) = (offset for own, _, offset in m_step._sequence() if own == parameter)
        blocks = [prose("The gradient is"), Equation(*sides, label=f"gradient-{parameter.name}")]
        blocks.append(prose(_JOINTLY, parameter, offset) if offset else update.steps[1])
    blocks += _labelled(list(blocks_for(space, before)), f"statistic-{parameter.name}")
    return [parameter], [*blocks, replace(equation(*last), label=f"update-{parameter.name}")]


def _box(
    listing: Listing, inference: list[Block], updates: Steps
) -> Iterator[tuple[int, Paragraph]]:
    """The lines of the algorithm, each with its depth."""
    also = ", and a random $q$" if listing.is_iterative else ""
    yield 0, prose(f"Choose starting values{also}. Repeat:")
    titles = {n: block.content for n, block in enumerate(inference) if isinstance(block, Heading)}
    if listing.graph.latents:
        again = ", again and again until $F$ settles" if listing.is_iterative else ""
        yield 1, prose(f"E-step: update $q$ by #1{again}.", _numbers(inference))
    for start, end in (
        itertools.pairwise([*titles, len(inference)]) if len(titles) <= _MOST_LINES else ()
    ):
        yield 2, prose("#1 is #2.", titles[start], _numbers(inference[start:end]))
    if len(updates) > _MOST_LINES:
        updates = [([], [block for _, blocks in updates for block in blocks])]
    for parameters, blocks in updates:
        own = [block for block in blocks if not getattr(block, "label", "").startswith("gradient")]
        names = symbols(parameters) if parameters else "each parameter"
        yield 1, prose("M-step: set #1 by #2.", names, _numbers(own))
    number = Reference("elbo" if listing.lack else "free-energy")
    yield 0, prose("Until $F$ in #1 no longer rises.", number)

"""What a reader needs to implement the method: the ELBO, both steps, and their loop."""

import itertools
from collections.abc import Iterator, Sequence

import sympy as sp

from ...derive.energy import inner_energy
from ...derive.m_step.sequence import MStep
from ...derive.posterior.unknowns import Unknowns
from ...derive.results import F, Q
from ...expressions import Param, Variable
from ...graph import Graph
from ...listing import Call, Define, Listing, Statement, Workspace
from ...printing import (
    Algorithm,
    Block,
    Equation,
    Heading,
    InOrder,
    Paragraph,
    Reference,
    density,
    joined,
    partial,
    phrase,
    prose,
)
from ..e_step import EStep
from ..statements import blocks_for, equation, legend
from . import references
from .model import symbols

_MOST_LINES = 12  # of either step in the box


def sections(graph: Graph, e_step: EStep, m_step: MStep) -> Iterator[Block]:
    space, listing = Workspace(Unknowns(graph)), e_step._listing
    yield from _elbo(space)
    inference = _labelled(e_step._derivation, "e-step") if graph.latents else []
    if inference:
        yield Heading("The E-step")
        yield Paragraph(
            prose("The E-step maximises $F$ over $q$ with the parameters held. "), inference[0]
        )
        yield from inference[1:]
    updates = list(_updates(space, listing, m_step))
    if updates:
        yield Heading("The M-step")
        yield prose(
            "The M-step raises $F$ in the parameters with $q$ held. The updates are applied in the "
            "order below. An arrow replaces a value, so each uses the new values of those before it."
        )
    for parameters, blocks in updates:
        yield from (Heading(("Update of ", symbols(parameters)), 3), *blocks)
    yield Heading("The algorithm")
    if isinstance(listing, Listing):
        terms = _labelled(list(blocks_for(listing, listing.free_energy)), "free-energy")
        yield prose("In the quantities above, the free energy is")
        yield from (*terms[:-1], terms[-1].labelled("free-energy"), *legend(terms, {*listing.held}))
    is_iterative = isinstance(listing, Listing) and not listing.plan.needs_one_sweep
    yield _box(
        inference, is_iterative, updates, "free-energy" if isinstance(listing, Listing) else "elbo"
    )


def beyond_energy(space: Workspace) -> list[sp.Expr]:
    """The terms of F - Q."""
    terms = [phrase(r"\mathcal{H}[q]")] if space.graph.latents else []
    terms += [_log_prior(space.graph)] if space.graph.priors else []
    return [phrase(r"\frac{1}{#1}#2", space.points, term) for term in terms]


def _log_prior(graph: Graph) -> sp.Expr:
    return phrase(r"\log #1", density("p", [prior.node for prior in graph.priors]))


def _elbo(space: Workspace) -> Iterator[Block]:
    graph = space.graph
    yield Heading("The evidence lower bound")
    about = (
        r"Let $q$ be a distribution over the latents, and $\mathcal{H}[q]$ its entropy. Angle "
        "brackets are means under $q$, and over nothing else. "
    )
    yield prose(
        f"{about if graph.latents else ''}For each data point, the mean log joint density is"
    )
    energies = (
        space.explicit(inner_energy(graph.factors_of(node))) for node in graph.nodes.values()
    )
    yield Equation(Q, InOrder(*energies), label="energy")
    for factor in (factor for factor in graph.factors if factor.family.ends and factor.bounding):
        low, high = factor.family.ends(*factor.whole.arguments)
        text = r"That holds where $#1 \le #2 \le #3$ throughout. Elsewhere $Q = -\infty$."
        yield prose(text, low, factor.whole.x, high)
    if graph.priors:
        yield prose("The log prior is")
        yield Equation(
            _log_prior(graph), InOrder(*(p.log_density for p in graph.priors)), label="prior"
        )
    yield prose(f"The evidence lower bound (ELBO; {references.ELBO}), or free energy, is")
    yield Equation(F, InOrder(Q, *beyond_energy(space)), label="elbo")
    target = "log evidence" if graph.shared else "log-likelihood"
    target += f"{' plus the log prior,' if graph.priors else ''} per data point"
    if graph.latents:
        yield prose(
            f"It is at most the {target}, and equals that where $q$ is the posterior. "
            f"EM ({references.EM}) raises it in $q$ and in the parameters by turns."
        )
    else:
        yield prose(
            f"No node is latent, so it is the {target}, and EM ({references.EM}) needs no E-step."
        )


def _labelled(blocks: Sequence[Block], label: str) -> list[Block]:
    numbers = itertools.count(1)
    return [
        b.labelled(f"{label}-{next(numbers)}") if isinstance(b, Equation) else b for b in blocks
    ]


def _numbers(blocks: Sequence[Block]) -> Paragraph:
    """Of the equations among these blocks."""
    labels = [Reference(block.label) for block in blocks if isinstance(block, Equation)]
    return Paragraph(labels[0], "–", labels[-1]) if labels[2:] else joined(labels)


def _updates(
    space: Workspace, listing: Listing | str, m_step: MStep
) -> Iterator[tuple[Sequence[Param], list[Block]]]:
    """The parameters of each step, and its blocks. Without a listing, means stay in brackets."""
    steps: list[list[Statement]] = [
        [Define(p, space.explicit(m_step[p].expr)) if m_step[p].closed_form else Call("", [p], [])]
        for p, _, _ in (m_step._sequence() if isinstance(listing, str) else ())
    ]
    offsets = {parameter: offset for parameter, _, offset in m_step._sequence()}
    known: set[Variable] = set(getattr(listing, "held", ()))
    for *before, last in steps if isinstance(listing, str) else listing.m_step(m_step):
        if isinstance(last, Call):
            blocks = (
                list(blocks_for(listing, [last]))
                if last.kernel
                else [prose("It maximises $Q$, numerically.")]
            )
            yield (
                last.outputs,
                _labelled([*blocks, *legend(blocks, known)], f"numeric-{last.outputs[0].name}"),
            )
            continue
        parameter, update, blocks = last.variable, m_step[last.variable], []
        if update.gradient is None:
            blocks.append(prose("$Q$ rises as the support narrows, so its end meets the data:"))
        else:
            gradient = partial(update._objective, parameter), space.explicit(update.gradient)
            blocks += [
                prose("The gradient is"),
                Equation(*gradient, label=f"gradient-{parameter.name}"),
            ]
            text = "It is linear in #1 and #2. Set the gradients in both to zero, and eliminate #2:"
            blocks.append(
                prose(text, parameter, offsets[parameter])
                if offsets[parameter]
                else update.steps[1]
            )
        blocks += _labelled(list(map(equation, before)), f"statistic-{parameter.name}")
        blocks.append(equation(last).labelled(f"update-{parameter.name}"))
        yield [parameter], [*blocks, *legend(blocks, known)]


def _box(
    inference: list[Block],
    is_iterative: bool,
    updates: list[tuple[Sequence[Param], list[Block]]],
    objective: str,
) -> Algorithm:
    started = [*(["the parameters"] if updates else []), *(["$q$"] if is_iterative else [])]
    lines = (
        [(0, prose(f"Choose starting values of {' and of '.join(started)}."))] if started else []
    )
    lines.append((0, prose("Repeat:")))
    starts = [n for n, block in enumerate(inference) if isinstance(block, Heading)]
    if 1 < len(starts) <= _MOST_LINES:
        lines.append((1, prose(f"E-step{': repeat until $F$ settles' if is_iterative else ''}:")))
        for start, end in itertools.pairwise([*starts, None]):
            lines.append(
                (2, prose("#1, by #2.", inference[start].content, _numbers(inference[start:end])))
            )
    elif inference:
        again = ", and repeat that until $F$ settles" if is_iterative else ""
        lines.append((1, prose(f"E-step: update $q$ by #1{again}.", _numbers(inference))))
    if len(updates) > _MOST_LINES:
        everything = [block for _, blocks in updates for block in blocks]
        updates, lines = (
            [],
            [*lines, (1, prose("M-step: apply #1, in that order.", _numbers(everything)))],
        )
    for parameters, blocks in updates:
        own = [block for block in blocks if not getattr(block, "label", "").startswith("gradient")]
        lines.append((1, prose("M-step: set #1 by #2.", symbols(parameters), _numbers(own))))
    lines.append((0, prose("Until $F$ in #1 no longer rises.", Reference(objective))))
    return Algorithm("EM for this model", lines)

"""What a reader needs to implement the method: the ELBO, both steps, and their loop."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from ...derive.approximation import Approximation
from ...derive.energy import inner_energy
from ...derive.m_step.sequence import MStep, ParameterStep
from ...derive.results import F, Q
from ...expressions import Expect, Param, entry_at, replace_entries, variables
from ...graph import Graph, Node
from ...lowering import in_statistics, statistics_in
from ...printing import (
    Algorithm,
    Equation,
    Heading,
    InOrder,
    Moment,
    Paragraph,
    Reference,
    blocks_of,
    density,
    new,
    phrase,
    prose,
)
from ..e_step import EStep
from . import references
from .words import joined, numbers, points, symbols

_MOST_LINES = 12  # of either step in the box


def sections(
    graph: Graph, e_step: EStep, m_step: MStep, approximation: Approximation
) -> Iterator[Any]:
    yield from _elbo(graph)
    inference = list(_labelled(blocks_of(e_step.steps), "e-step")) if graph.latents else []
    if inference:
        yield Heading("The E-step")
        apart = ", for each data point by itself" * (not graph.shared)
        start = prose(f"The E-step maximises $F$ over $q$ with the parameters held{apart}. ")
        merged = isinstance(inference[0], Paragraph)
        yield from (Paragraph(start, *inference[:merged]), *inference[merged:])
    steps = m_step._sequence()
    updates = [list(_update(m_step, step)) for step in steps]
    if steps:
        yield Heading("The M-step")
        yield Paragraph(*_about_updates(graph, steps, updates, approximation))
        yield from (block for blocks in updates for block in blocks)
    if steps or inference:
        yield Heading("The algorithm")
        yield _box(graph, inference, steps, updates)


def beyond_energy(graph: Graph) -> list[sp.Expr]:
    """The terms of F - Q."""
    entropy = phrase(r"\frac{1}{#1}\mathcal{H}[q]", points(graph))
    prior = phrase(r"\frac{1}{#1}#2", points(graph), _log_prior(graph))
    return [entropy] * bool(graph.latents) + [prior] * bool(graph.priors)


def _log_prior(graph: Graph) -> sp.Expr:
    return phrase(r"\log #1", density("p", [prior.node for prior in graph.priors]))


def _elbo(graph: Graph) -> Iterator[Any]:
    yield Heading("The evidence lower bound")
    count, nodes = points(graph), graph.nodes.values()
    if graph.latents:
        factorises = not graph.shared
        start = prose(
            r"Let $q$ be a distribution over the latents#1, and $\mathcal{H}[q]$ its entropy. "
            r"Angle brackets average over $q$ and over the #2 data points.",
            " that is a product over the data points" * factorises,
            count,
        )
    else:
        start = prose("Angle brackets average over the #1 data points.", count)
    yield Paragraph(start, *_about_steps(graph), " The mean log joint density is")
    energies = (inner_energy(graph.factors_of(node)) for node in nodes)
    yield Equation(Q, InOrder(*energies), label="energy")
    if graph.priors:
        yield prose("The log prior is")
        yield Equation(
            _log_prior(graph), InOrder(*(p.log_density for p in graph.priors)), label="prior"
        )
    yield prose(f"The evidence lower bound (ELBO; {references.ELBO}), or free energy, is")
    yield Equation(F, InOrder(Q, *beyond_energy(graph)), label="elbo")
    target = "log evidence" if graph.shared else "log-likelihood"
    target += " plus the log prior," * bool(graph.priors) + " per data point"
    if graph.latents:
        yield prose(
            f"It is at most the {target}, and equals that where $q$ is the posterior. "
            f"EM ({references.EM}) raises it in $q$ and in the parameters by turns."
        )
    else:
        yield prose(
            f"No node is latent, so it is the {target}, and EM ({references.EM}) needs no E-step."
        )


def _about_steps(graph: Graph) -> Iterator[Paragraph]:
    if graph.chains:
        yield prose(
            r" With a subscript they also average over steps: $\langle\cdot\rangle_t$ over all "
            r"of them, and $\langle\cdot\rangle_{t>1}$ over all but the first of each sequence."
        )
    elif graph.lengths:
        yield prose(r" With a subscript, $\langle\cdot\rangle_t$, they average over all rows.")
    if lengths := [length for length in graph.lengths if not length.is_Number]:
        yield prose(" If lengths differ, #1 stands for their mean.", joined(lengths, " or "))


def _labelled(blocks: Sequence[Any], label: str) -> Iterator[Any]:
    count = 0
    for block in blocks:
        count += isinstance(block, Equation)
        yield block.labelled(f"{label}-{count}") if isinstance(block, Equation) else block


def _labels(blocks: Sequence[Any]) -> list[str]:
    return [block.label for block in blocks if isinstance(block, Equation)]


# The M-step


def _about_updates(
    graph: Graph, steps: list[ParameterStep], updates: list[list[Any]], approximation: Approximation
) -> Iterator[Paragraph]:
    objective, held = "F" if graph.priors else "Q", ", with $q$ held" * bool(graph.latents)
    yield prose(f"Each update maximises ${objective}$ in its parameter{held}.")
    learned = {step.parameter for step in steps}
    others = (graph.using(p) + graph.priors_on(p) for p in learned)
    if any(len(learned & {f.node, *f.variables}) > 1 for factors in others for f in factors):
        yield prose(
            " They are applied in the order below, and each uses the new values of those before "
            "it. Applied all at once, they can diverge."
        )
    if approximation.bounded:
        bounded = dict.fromkeys(f.node for f in graph.factors if f in approximation.bounded)
        text = " Where the E-step bounds the log density of #1, that bound takes its place in $Q$."
        yield prose(text, symbols(bounded))
    closed = (
        blocks[-1] for step, blocks in zip(steps, updates, strict=True) if step.value is not None
    )
    moments = {part for equation in closed for part in equation.right.atoms(Moment)}
    if moments:
        yield prose(
            r" Covariances are over $q$ and the data together: $\operatorname{Cov}(f, g) = \langle "
            r"fg^\top\rangle - \langle f\rangle\langle g\rangle^\top$."
        )
    if any(moment.args[1] != 1 for moment in moments):
        yield prose(
            r" A bar gives a weight: $\langle f \mid w\rangle = \langle wf\rangle/\langle "
            r"w\rangle$, and likewise in a covariance."
        )


def _update(m_step: MStep, step: ParameterStep) -> Iterator[Any]:
    parameter, value, offset = step
    update, label = m_step[parameter], f"update-{parameter.name}"
    yield Heading(("Update of ", parameter), 3)
    if update.gradient is None:
        yield from blocks_of(update.steps)
        return
    gradient, *how = update.steps
    yield prose("The gradient is" if m_step._graph.priors else "$Q$ has the gradient")
    yield gradient.labelled(f"gradient-{parameter.name}")
    if value is None and update.closed_form:
        yield prose("It is ascended together with the parameters that have no closed form.")
    elif value is None:
        yield from how
    elif offset is not None:
        text = "It is linear in #1 and #2. Set the gradients in both to zero, and eliminate #2:"
        yield prose(text, parameter, offset)
        yield Equation(new(parameter), _in_moments(value), label=label)
    else:
        yield from how[:-1]
        if not _hides_moments(value):
            yield how[-1].labelled(label)
            return
        yield how[-1].labelled(f"root-{parameter.name}")
        yield prose("In the moments of $q$ and the data, that is")
        yield Equation(new(parameter), _in_moments(value), label=label)


def _hides_moments(value: sp.Expr) -> bool:
    """Whether a mean holds a parameter beside a latent, so that q's moments do not show."""

    def mixes(mean: sp.Expr) -> bool:
        held = variables(mean)
        hidden = (v for v in held if isinstance(v, Node) and not v.observed and v.states is None)
        return any(hidden) and any(isinstance(v, Param) for v in held)

    if not any(map(mixes, value.atoms(Expect))):
        return False
    return not any(statistic.is_open for statistic in statistics_in(in_statistics(value)))


def _in_moments(value: sp.Expr) -> sp.Expr:
    """As a fit computes it, with each statistic written as the mean or covariance that it is."""
    value = in_statistics(value)
    for statistic in statistics_in(value):

        def written(*at: sp.Expr, statistic: Any = statistic) -> sp.Expr:
            weight, *features = (entry_at(a, at) for a in (statistic.weight, *statistic.features))
            if not features or (weight == 1 and len(features) == 1):
                return Expect(sp.Mul(weight, *features), statistic.scope)
            return Moment(Str(statistic.scope.value), weight, *features)

        value = replace_entries(value, statistic, written)
    return value


# The loop


def _box(
    graph: Graph, inference: list[Any], steps: list[ParameterStep], updates: list[list[Any]]
) -> Algorithm:
    factors = _factors_of_q(inference)
    started = ["the parameters"] * bool(steps) + ["$q$"] * bool(factors or not steps)
    lines = [(0, prose(f"Choose starting values of {' and of '.join(started)}."))]
    lines.append((0, prose("Repeat:")))
    if factors:
        lines.append((1, prose("E-step: repeat until $F$ settles:")))
        lines += [(2, prose("#1, by #2.", title, numbers(own))) for title, own in factors]
    elif graph.latents:
        by = prose(" by #1", numbers(_labels(inference))) if _labels(inference) else ""
        lines.append((1, prose("E-step: update $q$#1.", by)))
    if graph.latents:
        lines += [(1, prose("Take the averages under $q$ that the updates need."))] * bool(steps)
    actions = list(_actions(steps, updates))
    if len(actions) > _MOST_LINES:
        labels = [label for blocks in updates for label in _labels(blocks)]
        actions = [prose("apply the updates #1, in that order.", numbers(labels))]
    lines += [(1, Paragraph("M-step: ", action)) for action in actions]
    objective = Reference("elbo")
    lines.append((0, prose("Until $F$ in #1 no longer rises.", objective)))
    return Algorithm("EM for this model", lines)


def _factors_of_q(inference: list[Any]) -> list[tuple[Paragraph, list[str]]]:
    """If q has a few factors, each has a heading. Gives its title, and its equations' labels."""
    starts = [n for n, block in enumerate(inference) if isinstance(block, Heading)]
    parts = (inference[start:end] for start, end in itertools.pairwise([*starts, None]))
    factors = [(part[0].content, _labels(part)) for part in parts]
    return factors if 1 < len(factors) <= _MOST_LINES and all(own for _, own in factors) else []


def _actions(steps: list[ParameterStep], updates: list[list[Any]]) -> Iterator[Paragraph]:
    """The parameters without a closed form follow one another, and are found together."""
    numeric = [step.parameter for step in steps if step.value is None]
    for step, blocks in zip(steps, updates, strict=True):
        if step.value is not None:
            yield prose("set #1 by #2.", step.parameter, Reference(_labels(blocks)[-1]))
        elif step.parameter == numeric[0]:
            own = (b for s, b in zip(steps, updates, strict=True) if s.value is None)
            labels = [label for blocks in own for label in _labels(blocks)]
            along = prose(", using #1", numbers(labels)) if labels else ""
            yield prose("raise $F$ numerically in #1#2.", symbols(numeric), along)

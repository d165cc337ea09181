"""The E-step as one expression, for the networks that have one, and the ELBO gap that it closes.

Each expression is the update of one block, with the program's sums and definitions written out.
"""

from functools import partial
from typing import Any, NamedTuple

import sympy as sp

from ...derive.posterior.exponential_form import entry_of, put_in
from ...derive.posterior.free_form import derive_block
from ...derive.posterior.gaussian import GaussianBlock
from ...derive.posterior.plan import Request
from ...derive.posterior.unknowns import Unknowns
from ...derive.program import BlockUpdate, SolveGaussian, update_of
from ...expressions import (
    Entry,
    Index,
    Inverse,
    LogDet,
    LogSumExp,
    Scope,
    Tensor,
    Total,
    Variable,
    degree,
    entry_at,
    fresh,
    fresh_indices,
    is_random,
    multiply_out,
    open_array,
    replace_entries,
)
from ...expressions.special import sigmoid
from ...graph import Graph, Node
from ...printing import AtStep, Equation, InOrder, Paragraph, Summed, phrase
from .divergence import ElboGap, Words, elbo_gap
from .free_form import by_state, in_state

_SUMS = {Scope.NEXT: r"\sum_{t>1}", Scope.STEP: r"\sum_t"}


class WholeStep(NamedTuple):
    expr: sp.Expr
    meaning: str
    gap: ElboGap
    equation: Equation
    mean: sp.Expr | None = None
    precision: sp.Expr | None = None


def log_joint(graph: Graph) -> sp.Expr:
    """Of one data point, or of all the data if a node is shared."""
    by_scope: dict[Scope, list[sp.Expr]] = {}
    for factor in graph.factors:
        by_scope.setdefault(factor.scope, []).append(factor.log_density)
    sums = {scope: sp.Add(*terms) for scope, terms in by_scope.items()}
    shared = sums.pop(Scope.SHARED, None)
    if Scope.FIRST in sums:  # term by term, so that they need no bracket
        terms = sp.Add.make_args(sums[Scope.FIRST])
        sums[Scope.FIRST] = InOrder(*(_at_first_step(term) for term in terms))
    parts = [Summed(phrase(_SUMS[s]), part) if s in _SUMS else part for s, part in sums.items()]
    parts = [term for part in parts for term in (part.args if type(part) is InOrder else [part])]
    point = InOrder(*parts) if len(parts) != 1 else parts[0]
    if shared is None:
        return point
    return InOrder(shared, Summed(phrase(r"\sum_{\mathrm{data}}"), point)) if parts else shared


def _at_first_step(term: sp.Expr) -> sp.Expr:
    certain = sp.Mul(*(f for f in sp.Mul.make_args(term) if not is_random(f)))
    return term if term == certain else certain * AtStep(term / certain, sp.S.One)


def log_joint_steps(graph: Graph) -> list[Any]:
    fenced, words = any(factor.family.ends is not None for factor in graph.factors), Words(graph)
    return [
        Paragraph(f"The log joint{', within the supports of the nodes,' * fenced} is"),
        Equation(words.log(words.joint), log_joint(graph)),
    ]


def whole_step(graph: Graph, request: Request) -> WholeStep:
    # A log density holds only between the ends of its support.
    fenced = any(
        any(f.family.ends is not None for f in graph.factors_of(node))
        or any(node in f.bounding for f in graph.using(node))
        for node in graph.latents
    )
    found = None
    if graph.latents and not fenced and all(f.scope is Scope.POINT for f in graph.factors):
        if request == "mean_field":
            found = _fixed_point(graph)
        elif request != "truncated" and not isinstance(request, tuple):
            found = _closed_form(graph)
    equation = log_joint_steps(graph)[-1]
    return found or WholeStep(log_joint(graph), "log joint", elbo_gap(Words(graph)), equation)


def _written_out(update: BlockUpdate, expr: sp.Expr) -> sp.Expr:
    """Without the slots of a block whose terms each occur once in a data point."""
    expr = put_in(expr, dict(reversed(update.lets)))
    for slot in {slot for statement in update.sums for slot in statement.arrays}:
        at = fresh_indices(slot.axes)
        terms = (entry_of(own.arrays[slot], at) for own in update.sums if slot in own.arrays)
        expr = put_in(expr, {slot: Tensor(sp.Add(*terms), *at)})
    return expr


def _log_weight(graph: Graph, rank: int) -> tuple[tuple[Index, ...], sp.Expr] | None:
    """The unit and the log weight of a state, in the block of all latents with that rank."""
    if (block := derive_block(Unknowns(graph), tuple(graph.latents), rank, ())) is None:
        return None
    return block.unit, _written_out(update_of(Unknowns(graph), block), block.log_weight)


def _closed_form(graph: Graph) -> WholeStep | None:
    """For at most one latent that picks a component, and one Gaussian vector."""
    real = [node for node in graph.latents if node.domain == "real"]
    labels = [node for node in graph.latents if node not in real]
    if len(labels) > 1 or len(real) > 1 or any(len(node.shape) > 1 for node in real):
        return None
    if any(n.shape or (n.states is None and n.domain != "binary") for n in labels):
        return None
    within = _gaussian(graph, real[0]) if real else None
    if not labels or (real and within is None):
        return within
    between = _mixture(graph, labels[0])
    if between is None or within is None:
        return between
    return between._replace(mean=within.mean, precision=within.precision)


def _mixture(graph: Graph, label: Node) -> WholeStep | None:
    if (found := _log_weight(graph, 0)) is None:
        return None
    size = sp.Integer(2) if label.states is None else label.states
    k, j = fresh(size), fresh(size)
    logit = partial(by_state, found[1], label)
    q = Variable(graph.unused_name("q"), (size,), "unit")
    log_share, gap = logit(k) - LogSumExp(logit(j), j), elbo_gap(Words(graph))
    if len(graph.latents) == 1:
        q_k = Entry(q, k)
        divergence = Total(q_k * sp.log(q_k), k) - Total(q_k * log_share, k)
        about = Paragraph("With the probabilities ", q, " for the states,")
        gap = elbo_gap(Words(graph), divergence, about)
    # Left unevaluated, or a weight of 0 would stand outside and meet an overflow.
    expr = Tensor(sp.exp(log_share, evaluate=False), k)
    return WholeStep(expr, "responsibilities", gap, Equation(q, Tensor(sp.exp(logit(k)), k), "∝"))


def _gaussian(graph: Graph, node: Node) -> WholeStep | None:
    """The node's mean and precision, given any other latent."""
    update = update_of(Unknowns(graph), GaussianBlock.of(Unknowns(graph), [node]))
    if not isinstance(update.kernel, SolveGaussian):
        return None
    shape, parts = node.shape, update.kernel.parts
    rows, columns, inner = (fresh_indices(shape) for _ in range(3))
    weight = multiply_out(_written_out(update, Entry(parts[node, node], *rows, *columns)))
    precision = Tensor(weight, *rows, *columns)
    linear = _written_out(update, Entry(parts[node,], *inner)) if (node,) in parts else sp.S.Zero
    at = fresh_indices(shape)
    cov = Inverse(weight, *rows, *columns, *at, *inner) if shape else 1 / weight
    mean = Tensor(Total(cov * linear, *inner), *at)
    own_mean = Variable(graph.unused_name("q_mean"), shape, "real", "m_q")
    own_cov = Variable(graph.unused_name("q_cov"), shape * 2, "spd" if shape else "positive", "S_q")
    left, right = (Entry(own_mean, *i) - entry_at(mean, i) for i in (rows, columns))
    spread = Total(weight * Entry(own_cov, *rows, *columns), *rows, *columns)
    distance = Total(sp.Mul(left, weight, right), *rows, *columns)
    log_dets = _log_det(precision) + _log_det(own_cov)
    about = Paragraph("For a Gaussian q with mean ", own_mean, " and covariance ", own_cov, ",")
    gap = elbo_gap(Words(graph), (spread + distance - sp.Mul(*shape) - log_dets) / 2, about)
    return WholeStep(mean, "mean", gap, Equation(Variable("m", shape), mean), mean, precision)


def _fixed_point(graph: Graph) -> WholeStep | None:
    """For one binary node in a quadratic log joint, in its probabilities."""
    node, *others = graph.latents
    if others or node.domain != "binary" or degree(log_joint(graph), frozenset([node])) > 2:
        return None
    if (found := _log_weight(graph, len(node.shape))) is None:
        return None
    (at, log_weight), phi = found, Variable(graph.unused_name("phi"), node.shape)
    on, off = (in_state(log_weight, node, state) for state in (sp.S.One, sp.S.Zero))
    # The logit is linear in the other bits, so its mean has their probabilities in their place.
    expr = Tensor(sigmoid(replace_entries(on - off, node, partial(Entry, phi))), *at)
    return WholeStep(expr, "fixed point", elbo_gap(Words(graph)), Equation(phi, expr))


def _log_det(matrix: sp.Expr) -> sp.Expr:
    indices, entry = open_array(matrix)
    return LogDet(entry, *indices) if indices else sp.log(entry)

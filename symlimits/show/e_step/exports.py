"""The E-step as one expression, for the networks that have one, and the ELBO gap that it closes."""

from typing import Any, NamedTuple

import sympy as sp

from ...derive.posterior.choice import Request
from ...derive.posterior.exponential_form import entry_of
from ...derive.posterior.unknowns import Unknowns
from ...expressions import (
    Delta,
    Entry,
    Inverse,
    LogDet,
    LogSumExp,
    Scope,
    Tensor,
    Total,
    Variable,
    at_state,
    degree,
    derivative,
    entry_at,
    fresh,
    fresh_indices,
    gradient,
    is_random,
    multiply_out,
    open_array,
    replace_entries,
)
from ...expressions.special import sigmoid
from ...graph import Graph, Node
from ...printing import AtStep, Equation, InOrder, Paragraph, Summed, phrase
from .divergence import ElboGap, Words, elbo_gap

_SUMS = {Scope.NEXT: r"\sum_{t>1}", Scope.STEP: r"\sum_t"}


class Exports(NamedTuple):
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


def exports(graph: Graph, request: Request) -> Exports:
    derivation, found = _Derivation(graph), None
    if graph.latents and request == "mean_field":
        found = derivation.fixed_point()
    elif graph.latents and request != "truncated" and not isinstance(request, tuple):
        found = derivation.closed_form()
    equation = log_joint_steps(graph)[-1]
    return found or Exports(derivation.log_joint, "log joint", elbo_gap(derivation.words), equation)


class _Derivation:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.words, self.log_joint = graph, Words(graph), log_joint(graph)
        # A log density holds only between the ends of its support.
        fenced = any(
            any(f.family.ends is not None for f in graph.factors_of(node))
            or any(node in f.bounding for f in graph.using(node))
            for node in graph.latents
        )
        self.is_plain = not fenced and all(f.scope is Scope.POINT for f in graph.factors)

    def _symbol(self, name: str, axes: Any = (), domain: str = "real", tex: Any = None) -> Variable:
        """Its name is its keyword in an export, so it must be none of the user's."""
        graph = self.graph
        while any(name in d for d in (graph.params, graph.dims, graph.nodes, graph.inputs)):
            name += "_"
        return Variable(name, axes, domain, tex)

    def closed_form(self) -> Exports | None:
        """For at most one latent that picks a component, and one Gaussian vector."""
        real = [node for node in self.graph.latents if node.domain == "real"]
        labels = [node for node in self.graph.latents if node not in real]
        if not self.is_plain or len(labels) > 1 or len(real) > 1:
            return None
        if any(n.shape or (n.states is None and n.domain != "binary") for n in labels):
            return None
        if not real:
            # By cases, in which a state's density is taken at that state's own arguments.
            cases = map(Unknowns(self.graph).log_density, self.graph.factors)
            return self._mixture(labels[0], sp.Add(*(case.tangent for case in cases)), True)
        if len(real[0].shape) > 1 or degree(self.log_joint, frozenset(real)) > 2:
            return None
        within, marginal = self._gaussian(real[0])
        if not labels:
            return within
        between = self._mixture(labels[0], marginal, False)
        return between._replace(mean=within.mean, precision=within.precision)

    def _mixture(self, label: Node, log_joint: sp.Expr, is_only_latent: bool) -> Exports:
        size = sp.Integer(2) if label.states is None else label.states
        k, j = fresh(size), fresh(size)

        def in_state(state: sp.Expr) -> sp.Expr:
            if label.states is not None:
                return at_state(log_joint, label, state)
            off, on = (log_joint.xreplace({label: value}) for value in (sp.S.Zero, sp.S.One))
            return off * Delta(state, 0) + on * Delta(state, 1)

        q = self._symbol("q", (size,), "unit")
        log_share = in_state(k) - LogSumExp(in_state(j), j)
        gap = elbo_gap(self.words)
        if is_only_latent:
            q_k = Entry(q, k)
            divergence = Total(q_k * sp.log(q_k), k) - Total(q_k * log_share, k)
            about = Paragraph("With the probabilities ", q, " for the states,")
            gap = elbo_gap(self.words, divergence, about)
        # Left unevaluated, or a weight of 0 would stand outside and meet an overflow.
        expr = Tensor(sp.exp(log_share, evaluate=False), k)
        equation = Equation(q, Tensor(sp.exp(in_state(k)), k), "∝")
        return Exports(expr, "responsibilities", gap, equation)

    def _gaussian(self, node: Node) -> tuple[Exports, sp.Expr]:
        """Complete the square. Also gives the log joint with the node integrated out."""
        shape, at = node.shape, fresh_indices(node.shape)
        first = gradient(self.log_joint, node)
        bound, entry = open_array(-gradient(first, node))
        precision = Tensor(entry := multiply_out(entry), *bound)
        linear = replace_entries(first, node, lambda *at: sp.S.Zero)
        if shape:
            j = fresh(*shape)
            mean = Tensor(Total(Inverse(entry, *bound, *at, j) * entry_at(linear, [j]), j), *at)
        else:
            mean = linear / precision
        size = sp.Mul(*shape)
        at_mean = replace_entries(self.log_joint, node, lambda *where: entry_of(mean, where))
        marginal = at_mean + (size * sp.log(2 * sp.pi) - _log_det(precision)) / 2
        own_mean = self._symbol("q_mean", shape, tex=r"m_q")
        own_cov = self._symbol("q_cov", shape * 2, "spd" if shape else "positive", tex=r"S_q")
        rows, columns = fresh_indices(shape), fresh_indices(shape)
        left, right = (Entry(own_mean, *i) - entry_at(mean, i) for i in (rows, columns))
        weight = entry_at(precision, (*rows, *columns))
        spread = Total(weight * Entry(own_cov, *rows, *columns), *rows, *columns)
        distance = Total(sp.Mul(left, weight, right), *rows, *columns)
        divergence = (spread + distance - size - _log_det(precision) - _log_det(own_cov)) / 2
        about = Paragraph("For a Gaussian q with mean ", own_mean, " and covariance ", own_cov, ",")
        gap, equation = (
            elbo_gap(self.words, divergence, about),
            Equation(Variable("m", shape), mean),
        )
        return Exports(mean, "mean", gap, equation, mean, precision), marginal

    def fixed_point(self) -> Exports | None:
        """For one binary node in a quadratic log joint, in its probabilities."""
        node, *others = self.graph.latents
        simple = node.domain == "binary" and self.is_plain and not others
        if not simple or degree(self.log_joint, frozenset([node])) > 2:
            return None
        # A real stand-in, since the square of a probability is not the probability.
        phi, at = self._symbol("phi", node.shape), fresh_indices(node.shape)
        relaxed = replace_entries(self.log_joint, node, lambda *where: Entry(phi, *where))
        first = derivative(relaxed, phi, at)
        logit = first + derivative(first, phi, at) * (sp.S.Half - Entry(phi, *at))
        expr = Tensor(sigmoid(logit), *at)
        return Exports(expr, "fixed point", elbo_gap(self.words), Equation(phi, expr))


def _log_det(matrix: sp.Expr) -> sp.Expr:
    indices, entry = open_array(matrix)
    return LogDet(entry, *indices) if indices else sp.log(entry)

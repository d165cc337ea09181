"""The E-step as one expression, for the networks that have one, and the ELBO gap that it closes.

Each expression is the update of one block, with the program's sums and definitions written out.
"""

from functools import partial
from typing import Any, NamedTuple

import sympy as sp

from ... import expressions as ex
from ... import printing as pr
from ...derive.posterior.free_form import derive_block
from ...derive.posterior.gaussian import GaussianBlock
from ...derive.posterior.plan import Request
from ...derive.posterior.unknowns import Unknowns
from ...derive.program import EMProgram, SolveGaussian
from ...derive.results import F
from ...errors import SymlimitsError
from ...expressions import Entry, Scope, Tensor, Total, Variable, fresh_indices, multiply_out
from ...graph import Graph, Node
from ...listing import Workspace
from ...lowering import Program
from ...printing import Equation, InOrder, Notation, Paragraph, Steps, density, phrase, prose
from .arguments import Averages, by_state, family_of, responsibilities

_ENTROPY = Notation(r"\mathcal{H}[q]", "H[q]")
_ELBO = "Angle brackets are means under $q$. For one data point, the free energy (ELBO) is"


class Words:
    """The densities of one network, as notation."""

    def __init__(self, graph: Graph) -> None:
        groups = graph.observed, graph.latents, graph.inputs.values()
        whole = pr.Timeless if graph.shared else pr.AllSteps  # all the data, or one point of it
        y, z, x = (list(map(whole, group)) for group in groups)
        self.q, posterior = density("q", z), density("p", z, [*y, *x])
        self.log_joint, self.log_evidence = log(density("p", [*y, *z], x)), log(density("p", y, x))
        self.log_posterior = log(posterior)
        self.divergence = phrase(r"\mathrm{KL}(#1 \,\|\, #2)", self.q, posterior)

    def bayes_rule(self) -> list[Any]:
        posterior = InOrder(self.log_joint, -self.log_evidence)
        return [prose("Bayes' rule gives the posterior:"), Equation(log(self.q), posterior)]


log = partial(phrase, r"\log #1")
_mean = partial(phrase, r"\langle#1\rangle")


class ElboGap(pr.Displayed):
    """log p(y) - F for one data point. `expr` exports where the posterior has a closed form."""

    def __init__(self, graph: Graph, written_out: sp.Expr | None = None, about_q: Any = None):
        """`written_out` is the divergence for the q that the paragraph `about_q` introduces."""
        words = Words(graph)
        left = InOrder(words.log_evidence, -F)
        self._argument = [
            prose(_ELBO),
            Equation(F, InOrder(_mean(words.log_joint), _ENTROPY)),
            prose("The joint is the evidence times the posterior, and $q$ has mass 1, so"),
            Equation(left, InOrder(-_mean(words.log_posterior), -_ENTROPY)),
            Equation(left, words.divergence),
            prose("That is never negative, and is 0 only where $q$ is the posterior."),
        ]
        self.expr = words.divergence if written_out is None else written_out
        self._equation = Equation(left, self.expr)
        self.steps = Steps(self._argument + ([about_q, self._equation] if about_q else []))

    def _formula(self) -> Equation:
        return self._equation

    def _program(self) -> Program:
        if self.expr.has(Notation):
            raise SymlimitsError("This ELBO gap has no closed form to export.")
        return Program.of_array(self.expr, "The KL divergence from q to the posterior.")


class WholeStep(NamedTuple):
    expr: sp.Expr
    meaning: str
    gap: ElboGap
    equation: Equation | None = None
    mean: sp.Expr | None = None
    precision: sp.Expr | None = None


def log_joint(graph: Graph) -> sp.Expr:
    """Of one data point, or of all the data if a node is shared."""
    space, level = Workspace(Unknowns(graph)), Scope.SHARED if graph.shared else Scope.POINT
    sums = [space.summed([(f.scope, f.log_density)], level) for f in graph.factors]
    return InOrder(*sums) if graph.shared or graph.lengths else sp.Add(*sums)


def log_joint_steps(graph: Graph) -> tuple[Paragraph, Equation]:
    fenced, words = any(factor.family.ends is not None for factor in graph.factors), Words(graph)
    start = f"The log joint{', within the supports of the nodes,' if fenced else ''} is"
    return Paragraph(start), Equation(words.log_joint, log_joint(graph))


def whole_step(graph: Graph, request: Request) -> WholeStep:
    # A log density holds only between the ends of its support.
    ends = (f for f in graph.factors if f.family.ends is not None or f.bounding)
    fenced = any(not {f.node, *f.bounding}.isdisjoint(graph.latents) for f in ends)
    found = None
    if graph.latents and not fenced and all(f.scope is Scope.POINT for f in graph.factors):
        if request == "mean_field":
            found = _fixed_point(graph)
        elif request != "truncated" and not isinstance(request, tuple):
            found = _closed_form(graph)
    return found or WholeStep(log_joint(graph), "log joint", ElboGap(graph))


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
    if (block := derive_block(Unknowns(graph), tuple(graph.latents), 0, ())) is None:
        return None
    log_weight = Averages(EMProgram(Unknowns(graph), (block,)), block).resolved(block.log_weight)
    shares, gap = responsibilities(log_weight, label), ElboGap(graph)
    (k,), share = shares.open()
    q = Variable(graph.unused_name("q"), (k.size,), "unit")
    if len(graph.latents) == 1:
        mean_log = Total(Entry(q, k) * share.args[0], k)
        divergence = Total(Entry(q, k) * sp.log(Entry(q, k)), k) - mean_log
        about = Paragraph("With the probabilities ", q, " for the states,")
        gap = ElboGap(graph, divergence, about)
    weights = Tensor(sp.exp(by_state(log_weight, label, k)), k)
    return WholeStep(shares, "responsibilities", gap, Equation(q, weights, "∝"))


def _gaussian(graph: Graph, node: Node) -> WholeStep | None:
    """The node's mean and precision, given any other latent."""
    block = GaussianBlock.of(Unknowns(graph), [node])
    averages = Averages(EMProgram(Unknowns(graph), (block,)), block)
    if not isinstance((update := averages.update).kernel, SolveGaussian):
        return None
    shape, parts = node.shape, update.kernel.parts
    rows, columns, inner = (fresh_indices(shape) for _ in range(3))
    weight = multiply_out(averages.resolved(Entry(parts[node, node], *rows, *columns)))
    precision = Tensor(weight, *rows, *columns)
    linear = averages.resolved(Entry(parts[node,], *inner)) if (node,) in parts else sp.S.Zero
    at = fresh_indices(shape)
    cov = ex.Inverse(weight, *rows, *columns, *at, *inner) if shape else 1 / weight
    mean = Tensor(Total(cov * linear, *inner), *at)
    own_mean = Variable(graph.unused_name("q_mean"), shape, "real", "m_q")
    own_cov = Variable(graph.unused_name("q_cov"), shape * 2, "spd" if shape else "positive", "S_q")
    left, right = (Entry(own_mean, *i) - ex.entry_at(mean, i) for i in (rows, columns))
    spread = Total(weight * Entry(own_cov, *rows, *columns), *rows, *columns)
    distance = Total(sp.Mul(left, weight, right), *rows, *columns)
    log_dets = _log_det(precision) + _log_det(own_cov)
    about = Paragraph("For a Gaussian q with mean ", own_mean, " and covariance ", own_cov, ",")
    gap = ElboGap(graph, (spread + distance - sp.Mul(*shape) - log_dets) / 2, about)
    return WholeStep(mean, "mean", gap, Equation(Variable("m", shape), mean), mean, precision)


def _fixed_point(graph: Graph) -> WholeStep | None:
    """For one binary node in a quadratic log joint, in its probabilities."""
    node, *others = graph.latents
    if others or node.domain != "binary" or ex.degree(log_joint(graph), frozenset([node])) > 2:
        return None
    if (block := derive_block(Unknowns(graph), (node,), len(node.shape), ())) is None:
        return None
    # The logit is linear in the other bits, so its mean has their probabilities in their place.
    phi = Variable(graph.unused_name("phi"), node.shape)
    p = family_of(EMProgram(Unknowns(graph), (block,)), block, node)[1]["p"]
    expr = ex.replace_parts(p, ex.Expect, lambda mean: ex.put_in(mean.body, {node: phi}))
    return WholeStep(expr, "fixed point", ElboGap(graph), Equation(phi, expr))


def _log_det(matrix: sp.Expr) -> sp.Expr:
    indices, entry = ex.open_array(matrix)
    return ex.LogDet(entry, *indices) if indices else sp.log(entry)

"""The update for q: the maximiser of the free energy for one data point, with θ held."""

from dataclasses import dataclass, replace
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import (
    Delta,
    Entry,
    Inverse,
    LogDet,
    LogSumExp,
    NotDifferentiable,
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
    multiply_out,
    open_array,
    replace_entries,
)
from ..expressions.special import sigmoid
from ..graph import Graph, Node
from ..lowering import Program
from ..printing import (
    Applied,
    Displayed,
    Equation,
    InOrder,
    Notation,
    Paragraph,
    Steps,
    partial,
)
from .divergence import ElboGap, Words, elbo_gap
from .gap import is_bounded

_POSTERIORS = ("auto", "exact", "gaussian", "mean_field", "truncated")
_LAGRANGIAN = Notation(r"\mathcal{L}", "L")
_SUMS = {
    Scope.FIRST: Notation(r"\sum_{\text{first step}}", "Σ_{first step}"),
    Scope.NEXT: Notation(r"\sum_{\text{later steps}}", "Σ_{later steps}"),
    Scope.STEP: Notation(r"\sum_{\text{steps}}", "Σ_{steps}"),
}


@dataclass(frozen=True, repr=False)
class EStep(Displayed):
    """The update for the q of one data point. `meaning` says what `expr` is.

    It is the "responsibilities" of a mixture, the "mean" of a Gaussian posterior, the "fixed
    point" of a mean-field q, or else the "log joint". A Gaussian latent has `mean` and `precision`.
    """

    expr: sp.Expr
    meaning: str
    steps: Steps
    gap: ElboGap
    _equation: Equation
    mean: sp.Expr | None = None
    precision: sp.Expr | None = None

    def _formula(self) -> Equation:
        return self._equation

    def _blocks(self) -> list[Any]:
        return [*self.gap._argument, *self.steps]

    def _program(self) -> Program:
        if self.expr.has(Applied):
            raise SymlimitsError("The E-step of a chain runs over its steps, and does not export.")
        return Program.of_array(self.expr, f"The E-step for one data point: the {self.meaning}.")


def e_step(graph: Graph, posterior: str) -> EStep:
    if not isinstance(posterior, str) or posterior not in _POSTERIORS:
        raise SymlimitsError(f"posterior={posterior!r}: choose from {', '.join(_POSTERIORS)}.")
    return _Derivation(graph).of(posterior)


class _Derivation:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.words = graph, Words(graph)
        self.has_steps = any(factor.scope != Scope.POINT for factor in graph.factors)
        by_scope: dict[Scope, sp.Expr] = {}
        for factor in graph.factors:
            by_scope[factor.scope] = by_scope.get(factor.scope, 0) + factor.log_density
        parts = [Applied(_SUMS[s], part) if s in _SUMS else part for s, part in by_scope.items()]
        self.log_joint = InOrder(*parts) if len(parts) > 1 else parts[0]
        # A log density holds only between the ends of its support.
        self.fenced = [
            node
            for node in graph.latents
            if any(f.family.ends is not None for f in graph.factors_of(node))
            or any(node in f.bounding for f in graph.using(node))
        ]
        self.real = [n for n in graph.latents if n.domain == "real" and n not in self.fenced]

    def of(self, posterior: str) -> EStep:
        latents = self.graph.latents
        others = [node.name for node in latents if node not in self.real]
        if posterior == "gaussian" and others:
            raise SymlimitsError(f"A Gaussian q cannot serve {others[0]!r}: it is not real-valued.")
        if posterior == "truncated" and self.real:
            raise SymlimitsError(f"A truncated q cannot serve {self.real[0].name!r}: it is real.")
        if not latents:
            return self._with_log_joint(Paragraph("No node is latent, so F is the log joint."))
        if posterior == "mean_field":
            return self._mean_field()
        if posterior == "truncated":
            return self._truncated()
        if (closed := self._closed_form()) is not None:
            return closed
        if posterior == "exact" or others or (posterior == "auto" and self._is_linear_gaussian()):
            return self._with_log_joint(*self._bayes_rule())
        exact = self._bayes_rule() * (posterior == "auto")
        return self._with_log_joint(*exact, *self._gaussian_conditions())

    def _symbol(self, name: str, axes: Any = (), domain: str = "real", tex: Any = None) -> Variable:
        graph = self.graph
        while any(name in d for d in (graph.params, graph.dims, graph.nodes, graph.inputs)):
            name += "_"
        return Variable(name, axes, domain, tex)

    def _is_linear_gaussian(self) -> bool:
        """Whether the real latents are jointly Gaussian, given all other nodes."""
        unknowns = frozenset([*self.real, *(n.previous for n in self.real if n.previous)])
        return all(degree(factor.log_density, unknowns) <= 2 for factor in self.graph.factors)

    # Exact posteriors

    def _closed_form(self) -> EStep | None:
        """For at most one latent that picks a component, and one Gaussian vector."""
        labels = [node for node in self.graph.latents if node not in self.real]
        if self.has_steps or self.fenced or len(labels) > 1 or len(self.real) > 1:
            return None
        if any(n.shape or (n.states is None and n.domain != "binary") for n in labels):
            return None
        if not self.real:
            return self._mixture(labels[0], self.log_joint)
        if len(self.real[0].shape) > 1 or not self._is_linear_gaussian():
            return None
        within, marginal = self._gaussian(self.real[0])
        if not labels:
            return within
        between = self._mixture(labels[0], marginal, integrated=self.real[0])
        given = Paragraph("First take ", labels[0], " as given.")
        steps = Steps([given, *within.steps, *between.steps])
        return replace(between, steps=steps, mean=within.mean, precision=within.precision)

    def _mixture(self, label: Node, log_joint: sp.Expr, integrated: Node | None = None) -> EStep:
        size = sp.Integer(2) if label.states is None else label.states
        k, j = fresh(size), fresh(size)

        def in_state(state: sp.Expr) -> sp.Expr:
            if label.states is not None:
                return at_state(log_joint, label, state)
            off, on = (log_joint.xreplace({label: value}) for value in (sp.S.Zero, sp.S.One))
            return off * Delta(state, 0) + on * Delta(state, 1)

        q, ell = self._symbol("q", (size,), "unit"), self._symbol("ell", (size,), tex=r"\ell")
        eta = self._symbol("eta")
        free_energy = Total(Entry(q, j) * (Entry(ell, j) - sp.log(Entry(q, j))), j)
        lagrangian = InOrder(free_energy, eta * (1 - Total(Entry(q, j), j)))
        slope = multiply_out(derivative(sp.Add(*lagrangian.args), q, [k]))
        root = sp.exp(slope + sp.log(Entry(q, k)))  # the slope is -log q, plus terms without q
        share = root.xreplace({eta: LogSumExp(Entry(ell, j), j) - 1})
        log_share = in_state(k) - LogSumExp(in_state(j), j)
        without = () if integrated is None else (", with ", integrated, " integrated out,")
        steps = [
            Paragraph("The log joint in each state of ", label, *without, " is"),
            Equation(ell, Tensor(in_state(k), k)),
            Paragraph("Maximise F over q ≥ 0 with sum 1. The Lagrangian and its slope are"),
            Equation(_LAGRANGIAN, lagrangian),
            Equation(partial(_LAGRANGIAN, q), Tensor(slope, k)),
            Paragraph(
                "The slope grows without bound as an entry of q nears 0, so the bound is slack "
                "and its KKT multiplier is 0. Stationarity then gives"
            ),
            Equation(q, Tensor(root, k)),
            Paragraph(
                "The sum to 1 fixes ", eta, ". F is concave in q, so this is its maximum, ",
                "and it is Bayes' rule:",
            ),
            Equation(q, Tensor(share, k)),
        ]  # fmt: skip
        gap = elbo_gap(self.words)
        if integrated is None:
            q_k = Entry(q, k)
            divergence = Total(q_k * sp.log(q_k), k) - Total(q_k * log_share, k)
            about = Paragraph("With the probabilities ", q, " for the states,")
            gap = elbo_gap(self.words, divergence, about)
        # Left unevaluated, or a weight of 0 would stand outside and meet an overflow.
        expr = Tensor(sp.exp(log_share, evaluate=False), k)
        equation = Equation(q, Tensor(sp.exp(in_state(k)), k), "∝")
        return EStep(expr, "responsibilities", Steps(steps), gap, equation)

    def _gaussian(self, node: Node) -> tuple[EStep, sp.Expr]:
        """Complete the square. Also gives the log joint with the node integrated out."""
        shape, at = node.shape, fresh_indices(node.shape)
        slope = gradient(self.log_joint, node)
        precision = _multiplied_out(-gradient(slope, node))
        pull = replace_entries(slope, node, lambda *at: sp.S.Zero)

        def solved(matrix: sp.Expr, vector: sp.Expr) -> sp.Expr:
            if not shape:
                return vector / matrix
            (bound, entry), j = open_array(matrix), fresh(*shape)
            return Tensor(Total(Inverse(entry, *bound, *at, j) * entry_at(vector, [j]), j), *at)

        mean, size = solved(precision, pull), sp.Mul(*shape)
        at_mean = replace_entries(self.log_joint, node, lambda *where: _entry(mean, where))
        marginal = at_mean + (size * sp.log(2 * sp.pi) - _log_det(precision)) / 2
        square = "spd" if shape else "positive"
        P = self._symbol("P", shape * 2, square)
        b, m = self._symbol("b", shape), self._symbol("m", shape)
        steps = [
            Paragraph("The log joint is"),
            Equation(self.words.log("joint"), self.log_joint),
            Paragraph(
                "It is quadratic in ", node, ", so the posterior is Gaussian. Its precision is ",
                "minus the Hessian, and with the gradient at 0 that gives its mean:",
            ),
            Equation(P, precision),
            Equation(b, pull),
            Equation(m, solved(P, b)),
        ]  # fmt: skip
        own_mean = self._symbol("q_mean", shape, tex=r"m_q")
        own_cov = self._symbol("q_cov", shape * 2, square, tex=r"S_q")
        i, j = fresh_indices(shape), fresh_indices(shape)
        left, right = (Entry(own_mean, *where) - entry_at(mean, where) for where in (i, j))
        weight = entry_at(precision, (*i, *j))
        spread = Total(weight * Entry(own_cov, *i, *j), *i, *j)
        distance = Total(sp.Mul(left, weight, right), *i, *j)
        divergence = (spread + distance - size - _log_det(precision) - _log_det(own_cov)) / 2
        about = Paragraph("For a Gaussian q with mean ", own_mean, " and covariance ", own_cov, ",")
        gap = elbo_gap(self.words, divergence, about)
        return EStep(mean, "mean", Steps(steps), gap, Equation(m, mean), mean, precision), marginal

    def _bayes_rule(self) -> list[Any]:
        log = self.words.log
        blocks = [
            Paragraph("The gap is 0 at the posterior, which Bayes' rule gives:"),
            Equation(log("q"), InOrder(log("joint"), -log("evidence"))),
        ]
        if self.real and self._is_linear_gaussian():
            names = ", ".join(node.name for node in self.real)
            given = " given the other latents" * (len(self.real) < len(self.graph.latents))
            note = f"The log joint is quadratic in {names}, so their posterior{given} is Gaussian."
            blocks.append(Paragraph(note))
        return blocks

    def _with_log_joint(self, *blocks: Any) -> EStep:
        fenced = any(factor.family.ends is not None for factor in self.graph.factors)
        start = Paragraph(f"The log joint{', within the supports of the nodes,' * fenced} is")
        equation = Equation(self.words.log("joint"), self.log_joint)
        steps = Steps([start, equation, *blocks])
        return EStep(self.log_joint, "log joint", steps, elbo_gap(self.words), equation)

    # Approximate posteriors

    def _gaussian_conditions(self) -> list[Any]:
        """In first derivatives alone, which also serve a density with a kink."""
        blocks: list[Any] = [
            Paragraph(
                "Among Gaussians, write the latents as x = m + Lε, with ε standard normal. "
                "Then H[q] is log |L| plus a constant, and with g the gradient of the log joint "
                "in x, F is stationary in m and L where"
            ),
            Equation(Notation(r"\mathrm{E}_q[g]", "E_q[g]"), sp.S.Zero),
            Equation(
                Notation(r"\mathrm{E}_q[g\,(x - m)^\top]", "E_q[g (x - m)ᵀ]"), -Notation("I", "I")
            ),
        ]
        if self.has_steps:
            return blocks
        try:
            slopes = {node: gradient(self.log_joint, node) for node in self.real}
        except NotDifferentiable as error:
            return [*blocks, Paragraph(str(error))]
        log_p = Notation(r"\log p", "log p")
        equations = [Equation(partial(log_p, node), slope) for node, slope in slopes.items()]
        return [*blocks, Paragraph("The gradient is"), *equations]

    def _mean_field(self) -> EStep:
        general = self._with_log_joint(
            Paragraph("Let q be a product. With its other factors held, F is largest in one at"),
            Equation(
                Notation(r"\log q_j", "log q_j"),
                InOrder(
                    self.words(r"\mathrm{E}_{-j}[\log %(joint)s]", "E_{-j}[log %(joint)s]"),
                    Notation(r"\mathrm{const}", "const"),
                ),
            ),
        )
        node, *others = self.graph.latents
        simple = node.domain == "binary" and not (others or self.has_steps or self.fenced)
        if not simple or degree(self.log_joint, frozenset([node])) > 2:
            bounded = any(map(is_bounded, self.graph.factors))
            note = Paragraph("That mean has no closed form, so a fit uses the bound of bounds().")
            return replace(general, steps=Steps([*general.steps, *[note] * bounded]))
        # A real stand-in, since the square of a probability is not the probability.
        phi, at = self._symbol("phi", node.shape), fresh_indices(node.shape)
        relaxed = replace_entries(self.log_joint, node, lambda *where: Entry(phi, *where))
        slope = derivative(relaxed, phi, at)
        logit = slope + derivative(slope, phi, at) * (sp.S.Half - Entry(phi, *at))
        equation = Equation(phi, expr := Tensor(sigmoid(logit), *at))
        note = Paragraph(
            "The log joint is at most quadratic in ", node, ". So the probabilities ", phi,
            " are updated, one entry at a time, by",
        )  # fmt: skip
        return EStep(
            expr, "fixed point", Steps([*general.steps, note, equation]), general.gap, equation
        )

    def _truncated(self) -> EStep:
        total = self.words(r"\log\sum_{\mathcal{K}} %(joint)s", "log Σ_K %(joint)s")
        return self._with_log_joint(
            Paragraph("Among all q that are 0 outside a set K of states, the gap is least at"),
            Equation(self.words.log("q"), InOrder(self.words.log("joint"), -total)),
            Paragraph("There F is as follows, so any swap for a more probable state raises it:"),
            Equation(Notation("F", "F"), total),
        )


def _entry(array: sp.Expr, at: Any) -> sp.Expr:
    return array.at(*at) if isinstance(array, Tensor) else Entry(array, *at)


def _multiplied_out(array: sp.Expr) -> sp.Expr:
    indices, entry = open_array(array)
    return Tensor(multiply_out(entry), *indices)


def _log_det(matrix: sp.Expr) -> sp.Expr:
    indices, entry = open_array(matrix)
    return LogDet(entry, *indices) if indices else sp.log(entry)

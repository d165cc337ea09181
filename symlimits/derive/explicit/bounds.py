"""Bounds on the evidence of a network of Bernoulli nodes with affine logits.

The lower one is the mean-field bound of Saul, Jaakkola & Jordan (1996), and the upper one that of
Jaakkola & Jordan (1996). Both are for one data point, and hold at any φ, ξ and ε in [0, 1].
"""

from collections.abc import Iterable
from functools import cached_property, partial
from numbers import Real
from typing import Any

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import (
    Entry,
    RandomSlot,
    Total,
    Variable,
    canonical_order,
    degree,
    derivative,
    fresh_indices,
    put_in,
    replace_parts,
    variables,
)
from ...expressions.special import log_mgf, softplus
from ...expressions.symbols import exact
from ...families.finite import BERNOULLI
from ...graph import Factor, Graph, Node
from ...lowering import Output, Program
from ...printing import Displayed, Equation, Notation, Paragraph
from .discrete import cumulant

_LOWER, _UPPER = Notation(r"\mathcal{L}", "L"), Notation(r"\mathcal{U}", "U")


def variational(letter: str, node: Variable) -> RandomSlot:
    """The "phi", "xi" or "epsilon" of each entry of a node. It is exported as phi_z, and so on."""
    return RandomSlot(f"{letter}_{node.name}", node.axes, "unit")


def latents_in(expr: sp.Expr) -> list[Node]:
    found = (v for v in variables(expr) if isinstance(v, Node) and not v.observed)
    return sorted(found, key=canonical_order)


def has_latent_parents(factor: Factor) -> bool:
    return any(map(latents_in, factor.arguments.values()))


def _is_affine(expr: sp.Expr) -> bool:
    return degree(expr, frozenset(latents_in(expr))) <= 1


def _logits(factor: Factor) -> sp.Expr | None:
    """η, if the log density of an entry x is x η - softplus η in its one argument."""
    x, eta = Variable("x", domain="binary"), Variable("eta")
    family, arguments = factor.family, factor.whole.arguments
    logistic = len(arguments) == 1 and family.log_density(x, eta) == x * eta - softplus(eta)
    return arguments[0] if logistic else None


def why_no_bounds(graph: Graph) -> str | None:
    for factor in graph.factors:
        name = repr(factor.node.name)
        if factor.node.per_step:
            return f"node {name} repeats along a sequence"
        if factor.node.domain != "binary" or factor.family.ranks:
            return f"node {name} is {factor.family.name}, not Bernoulli"
        if not has_latent_parents(factor):
            if not _is_affine(factor.log_density):
                return f"the log density of node {name} is not written as linear in it"
        elif (logits := _logits(factor)) is None or not _is_affine(logits):
            return f"the logits of node {name} are not affine in its latent parents"
    return None if graph.latents else "it has no latent node"


def at_means(expr: sp.Expr) -> sp.Expr:
    """E_q of an expression that is affine in each bit."""
    return put_in(expr, {node: variational("phi", node) for node in latents_in(expr)})


def at_zero(expr: sp.Expr) -> sp.Expr:
    return put_in(expr, dict.fromkeys(latents_in(expr), sp.S.Zero))


def _cumulant(logits: sp.Expr, t: sp.Expr) -> sp.Expr:
    """log E_q exp(t η), less the share of η's offset."""
    bits = latents_in(logits)
    return sp.Add(*(cumulant(t * logits, node, variational("phi", node)) for node in bits))


def _above_softplus(term: sp.Expr, xi: sp.Expr) -> sp.Expr:
    """E softplus η ≤ ξ E η + log(E e^(-ξη) + E e^((1-ξ)η)), by Jensen's inequality."""
    (eta,) = term.args
    offset, low, high = at_zero(eta), _cumulant(eta, -xi), _cumulant(eta, 1 - xi)
    return xi * (eta - offset) + low + softplus(offset + high - low)


def energy_bound(factors: Iterable[Factor], xi: sp.Expr | None) -> sp.Expr:
    """A lower bound on E_q of these log densities. If `xi` is None, each entry has its own.

    With each softplus of latents replaced by its bound, a log density is affine in each bit.
    """
    terms = []
    for factor in factors:
        indices, weight, x, arguments = factor.whole
        own = Entry(variational("xi", factor.node), *indices) if xi is None else xi
        log_p = factor.family.log_density(x, *arguments)
        bound = at_means(replace_parts(log_p, softplus, partial(_above_softplus, xi=own)))
        terms += [Total(weight * term, *indices) for term in sp.Add.make_args(bound)]
    return sp.Add(*terms)


def _entropy(slot: Variable, weight: sp.Expr, at: tuple[Any, ...]) -> sp.Expr:
    return Total(weight * BERNOULLI.entropy(Entry(slot, *at)), *at)


def why_no_upper_bound(graph: Graph) -> str | None:
    deep = [f.node.name for f in graph.factors if not f.node.observed and has_latent_parents(f)]
    if not deep:
        return None
    return f"The upper bound needs one layer of latents, but {deep[0]!r} has latent parents."


def upper_bound(graph: Graph) -> sp.Expr:
    """log σ(sη) ≤ ε s η - H(ε) is affine in the latents, so their sum can be taken bit by bit."""
    affine, terms = sp.S.Zero, []
    for factor in (f for f in graph.factors if f.node.observed):
        if not has_latent_parents(factor):
            terms.append(factor.log_density)
            continue
        indices, weight, x, (logits,) = factor.whole
        epsilon = variational("epsilon", factor.node)
        affine += Total(weight * Entry(epsilon, *indices) * (2 * x - 1) * logits, *indices)
        terms.append(-_entropy(epsilon, weight, indices))
    for factor in (f for f in graph.factors if not f.node.observed):
        at, _, _, arguments = factor.whole
        family, field = factor.family, derivative(affine, factor.node, at)
        if (eta := _logits(factor)) is not None:
            terms.append(Total(softplus(eta + field) - softplus(eta), *at))
        else:
            on = family.log_density(sp.S.One, *arguments)
            p = family.mean(*arguments) if family.mean else sp.exp(on)
            terms.append(Total(log_mgf(p, field), *at))
    return at_zero(affine) + sp.Add(*terms)


class Bounds(Displayed):
    """`lower` ≤ log p(data point) ≤ `upper`, at any values of their variational parameters."""

    def __init__(self, graph: Graph, xi: float | None = None) -> None:
        if xi is not None and not (isinstance(xi, Real) and 0 <= float(xi) <= 1):
            raise SymlimitsError(
                f"xi={xi!r} must be a number from 0 to 1, or None to leave it free."
            )
        if (reason := why_no_bounds(graph)) is not None:
            raise SymlimitsError(
                "The bounds are for networks of latent and observed Bernoulli nodes with affine "
                f"logits, but {reason}."
            )
        self._graph, self._xi = graph, None if xi is None else exact(xi)
        self._no_upper = why_no_upper_bound(graph)

    @cached_property
    def lower(self) -> sp.Expr:
        """In terms of φ = q(bit = 1), and of ξ unless that was given."""
        means = (variational("phi", node) for node in self._graph.latents)
        entropies = (_entropy(phi, sp.S.One, fresh_indices(phi.axes)) for phi in means)
        return energy_bound(self._graph.factors, self._xi) + sp.Add(*entropies)

    @cached_property
    def upper(self) -> sp.Expr:
        """In terms of ε, one for each observed entry."""
        if self._no_upper is not None:
            raise SymlimitsError(self._no_upper)
        return upper_bound(self._graph)

    def _blocks(self) -> list[Any]:
        free = "φ and ξ" if self._xi is None else "φ"
        blocks = [
            Paragraph(f"The log evidence of a data point is at least L, for any {free} in [0, 1]."),
            Equation(_LOWER, self.lower),
        ]
        if self._no_upper is not None:
            return [*blocks, Paragraph(self._no_upper)]
        most = Paragraph("It is at most U, for any ε in [0, 1].")
        return [*blocks, most, Equation(_UPPER, self.upper)]

    def _program(self) -> Program:
        outputs = [Output("lower", self.lower, "The lower bound.")]
        if self._no_upper is None:
            outputs.append(Output("upper", self.upper, "The upper bound."))
        return Program("bounds", "Bounds on the log evidence of one data point.", outputs)

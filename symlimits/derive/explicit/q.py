"""A q that is a product over the latent nodes, with named arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import (
    Call,
    Expect,
    RandomSlot,
    Scope,
    Variable,
    put_in,
    replace_parts,
    variables,
)
from ...expressions.budget import within_steps
from ...families import Family
from ...families.finite import BERNOULLI, CATEGORICAL
from ...families.gaussian import MULTIVARIATE_NORMAL, NORMAL
from ...graph import Factor, Graph, Node
from ...graph.gaussian_form import GaussianForm
from ..expectations.gaussian_integrals import GaussianIntegral
from ..expectations.rules import MayBeUndefined, NoClosedMean
from .batch import Source
from .discrete import over_discrete
from .gaussian import closed_integral, draw, in_arguments

MOST_STEPS = 200_000


class ExplicitQ:
    """A product over the latent nodes. Its arguments are slots, with a value for each point."""

    def __init__(self, graph: Graph, posterior: str) -> None:
        self.entropies: dict[Variable, sp.Expr] = {}  # H[q(node)], at one step
        self._gaussians: dict[Variable, GaussianForm] = {}
        self._draws: dict[Variable, Callable[..., sp.Expr]] = {}
        self._probs: dict[Variable, Variable] = {}
        self.sources = {
            v: Source(v.name, v, "the data" + ", as ints" * (v.states is not None))
            for v in (*graph.observed, *graph.inputs.values())
        }
        for node in graph.latents:
            _check_latent(graph, node, posterior)
            for lag, value in enumerate(filter(None, (node, node.previous))):
                self._add(node, value, lag, posterior == "gaussian")

    def _add(self, node: Node, value: Variable, lag: int, full: bool) -> None:
        def slot(word: str, axes: Any, domain: str, meaning: str) -> Variable:
            made = RandomSlot(f"{value.label}_{word}", axes, domain)
            self.sources[made] = Source(f"{node.name}_{word}", node, meaning, lag, word == "noise")
            return made

        axes, of = node.axes, f"of q({node.name})"
        if node.domain != "real":
            family = BERNOULLI if node.states is None else CATEGORICAL
            self._probs[value] = slot("probs", axes, family.domains["p"], f"the probabilities {of}")
            self.entropies[value] = _entropy(node, family, self._probs[value])
            return
        mean, is_matrix = slot("mean", axes, "real", f"the means {of}"), full and bool(axes)
        word, meaning = ("cov", "covariances") if full else ("var", "variances")
        domain, family = ("spd", MULTIVARIATE_NORMAL) if is_matrix else ("positive", NORMAL)
        spread = slot(word, axes * 2 if full else axes, domain, f"the {meaning} {of}")
        self._gaussians[value] = q = GaussianForm(mean, spread, not is_matrix)
        self._draws[value] = partial(draw, q, slot("noise", axes, "real", "standard normal draws"))
        self.entropies[value] = _entropy(node, family, mean, spread)

    def resolved(self, expr: sp.Expr, what: str) -> sp.Expr:
        """`expr`, with each ⟨·⟩ a mean over the data, and over any draws."""

        def rule(expect: Expect) -> sp.Expr:
            mean = within_steps(partial(self._mean_of, expect.body), MOST_STEPS)
            if mean is None:
                raise NoClosedMean("has a mean that is too long to write out")
            return Expect(mean, expect.scope)

        try:
            return replace_parts(expr, Expect, rule)
        except NoClosedMean as error:
            raise SymlimitsError(
                f"The free energy has no closed form: {what} {error}. fit() serves such a "
                "network, and bounds() gives a sigmoid belief net's as a function of q."
            ) from None

    def _mean_of(self, expr: sp.Expr) -> sp.Expr:
        hidden = any(variables(call) & self._gaussians.keys() for call in expr.atoms(Call))
        try:
            mean = put_in(expr, self._draws) if hidden else in_arguments(expr, self._gaussians)
            expr = replace_parts(mean, GaussianIntegral, closed_integral)
        except MayBeUndefined:
            raise
        except NoClosedMean:
            expr = put_in(expr, self._draws)
        for node, probs in self._probs.items():
            expr = over_discrete(expr, node, probs)
        return expr


def _entropy(node: Node, family: Family, *arguments: Variable) -> sp.Expr:
    named = dict(zip(family.domains, arguments, strict=True))
    return Factor(node, family, named, Scope.POINT, sp.S.One).entropy


def _check_latent(graph: Graph, node: Node, posterior: str) -> None:
    what, other = f"Node {node.name!r}", 'Use posterior="mean_field".'
    if node.domain not in ("real", "binary", "categorical"):
        raise SymlimitsError(
            f"{what} is {node.domain}, and an explicit q serves real, binary and categorical "
            "latents only. Declare a real latent and transform it, as with sl.exp."
        )
    bounded = any(factor.family.ends is not None for factor in graph.factors_of(node))
    if bounded or any(node in factor.bounding for factor in graph.using(node)):
        raise SymlimitsError(
            f"{what} has a bounded support, or moves the edge of a density, so F is not finite "
            "and smooth in q. Give the nodes families without edges."
        )
    if posterior == "gaussian" and node.domain != "real":
        raise SymlimitsError(f"{what} is {node.domain}, so its q cannot be Gaussian. {other}")
    if posterior == "gaussian" and (len(node.shape) > 1 or node.previous is not None):
        kind = "a matrix" if node.previous is None else "a chain"
        raise SymlimitsError(f"{what} is {kind}, and a full covariance is for a vector. {other}")

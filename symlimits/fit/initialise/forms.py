"""What the form of a network says about its optima: whether one start can be trusted."""

from functools import lru_cache

import sympy as sp

from ...expressions import Dim, Param, Total, Variable, degree, open_array, variables
from ...graph import Factor, Graph
from ...graph.gaussian_form import gaussian_form


@lru_cache(maxsize=256)
def has_several_optima(graph: Graph) -> bool:
    """False only for regressions, mixed models, and one Gaussian latent under learned weights."""
    if any(is_curved(graph, factor) for factor in graph.factors):
        return True
    latents = [node for node in graph.latents if graph.using(node)]
    if any(gaussian_form(f) is None for node in latents for f in graph.factors_of(node)):
        return True
    predictors = [predictor for f in graph.using(*latents) for predictor in _predictors(f)]
    weighted = [
        node
        for node in latents
        if any(degree(p, frozenset([node, *graph.params.values()])) > 1 for p in predictors)
    ]
    return len(weighted) > 1 or any(degree(p, frozenset(latents)) > 1 for p in predictors)


@lru_cache(maxsize=1024)
def is_curved(graph: Graph, factor: Factor) -> bool:
    """Whether parameters multiply each other here, or pass through more than a link function."""
    unknowns = frozenset[Variable]([*graph.params.values(), *graph.shared])
    return any(degree(predictor, unknowns) > 1 for predictor in _predictors(factor))


def _predictors(factor: Factor) -> list[sp.Expr]:
    """An entry of each argument, without its link. A function of one variable alone is left out."""
    found = []
    for name, array in factor.arguments.items():
        entry = open_array(array)[1]
        if factor.family.domains[name] != "real":  # an exposure may multiply the link
            links = [part for part in sp.Mul.make_args(entry) if _holds_a_parameter(part)]
            if len(links) == 1 and links[0].is_Function and len(links[0].args) == 1:
                entry = links[0].args[0]
        own = [v for v in variables(entry) if not isinstance(v, Dim)]
        if len(own) > 1 or entry.has(Total):
            found.append(entry)
    return found


def _holds_a_parameter(expr: sp.Expr) -> bool:
    return any(isinstance(variable, Param) for variable in variables(expr))

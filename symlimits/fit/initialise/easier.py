"""A stand-in for the network, whose M-step on a guess at the latents finds the data at once."""

from dataclasses import replace
from functools import lru_cache, partial

import sympy as sp

from ...expressions import Maximum, Param, Scope, Total, as_array, replace_parts
from ...expressions.symbols import DISCRETE_DOMAINS
from ...families.gaussian import NORMAL
from ...graph import Factor, Graph, Node
from ...graph.gaussian_form import gaussian_form

_DOMAINS = {"nonnegative": "positive", "circle": "real"}


@lru_cache(maxsize=64)
def easier(graph: Graph, keep_maxima: bool = False) -> Graph:
    """Noise is Gaussian, maxima are sums, and shared nodes act through parameters."""
    rewrite = partial(_rewritten, graph, keep_maxima)
    if all(rewrite(factor) is factor for factor in graph.factors):
        return graph
    return Graph(list(graph.nodes.values()), graph.masked, rewrite)


def estimates(graph: Graph) -> dict[Node, Param]:
    """For each continuous shared node that has children, the parameter that takes its place."""
    return {
        node: Param(f"value of {node.name}", node.shape, _DOMAINS.get(node.domain, node.domain))
        for node in graph.shared
        if node.domain not in DISCRETE_DOMAINS and graph.using(node)
    }


def _rewritten(graph: Graph, keep_maxima: bool, factor: Factor) -> Factor:
    family, arguments = factor.family, factor.arguments
    if not keep_maxima and any(array.has(Maximum) for array in arguments.values()):
        arguments = {
            name: replace_parts(array, Maximum, lambda top: Total(top.body, *top.bound))
            for name, array in arguments.items()
        }
    # A node that the data informs is estimated from the data alone.
    replaced = {
        node: parameter
        for node, parameter in estimates(graph).items()
        if node in factor.variables
        and (factor.scope is not Scope.SHARED or all(f.node.shared for f in graph.using(node)))
    }
    if replaced:
        arguments = {name: array.xreplace(replaced) for name, array in arguments.items()}
    other = family.support == "real" and not family.ranks and gaussian_form(factor) is None
    if other and (location := family.location) and family.spread:
        name, power = family.spread
        variance = as_array(arguments[name] ** (2 / sp.S(power)))
        family, arguments = NORMAL, {"mean": arguments[location], "var": variance}
    same = family is factor.family and arguments is factor.arguments
    return factor if same else replace(factor, family=family, arguments=arguments)

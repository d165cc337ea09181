"""A network as data, and declared again from that data as a user would declare it."""

from functools import partial
from typing import Any

from ....errors import SymlimitsError
from ....families import BUILT_IN, Distribution, Family, UserFamily
from ....graph import Graph, Node, chain, latent, observed, param
from ....graph.structure import MAX_NODES
from .families import declare_family, describe_family
from .vocabulary import BINDERS, rebuilt, shape, spelled


def describe(graph: Graph) -> dict[str, Any]:
    """A built-in family goes by its public name and arguments, and a user's by its position."""
    own: dict[UserFamily, int] = {}

    def name_of(family: Family) -> str | int:
        return own.setdefault(family, len(own)) if isinstance(family, UserFamily) else family.key

    def stored(family: Family, arguments: dict[str, Any]) -> list[Any]:
        return [name_of(family), *map(spelled, arguments.values())]

    priors = [
        [p.name, list(map(spelled, p.shape)), p.domain, p.latex, stored(*p.prior)]
        for p in (factor.node for factor in graph.priors)
    ]
    nodes = []
    for node in graph.nodes.values():
        is_chain = node.previous is not None
        nodes.append(
            {
                "name": node.name,
                "kind": "chain" if is_chain else "observed" if node.observed else "latent",
                "shape": list(map(spelled, node.shape)),
                "latex": node.latex,
                "length": spelled(node.length) if is_chain else None,
                **({} if node.repeat is None else {"repeat": spelled(node.repeat)}),
                **({"shared": True} if node.shared else {}),
                "distributions": [stored(*conditional) for conditional in node.conditionals],
            }
        )
    return {"nodes": nodes, "priors": priors, "families": list(map(describe_family, own))}


def with_named_sizes(graph: Graph, dims: dict[int, str]) -> Graph:
    """The same network, with a dim of the given name in the place of each of these int sizes."""

    def named(size: Any) -> Any:
        return ["dim", dims[size]] if isinstance(size, int) and size in dims else size

    def renamed(data: Any) -> Any:
        match data:
            case ["input", *traits, categories] if len(traits) > 4:
                return ["input", *traits, named(categories)]
            case [str(word), list(sizes), body, *outer] if word in BINDERS:
                return [word, list(map(named, sizes)), renamed(body), *outer]
        return list(map(renamed, data)) if isinstance(data, list) else data

    stored = describe(graph)
    for node in stored["nodes"]:
        node.update(
            shape=list(map(named, node["shape"])), distributions=renamed(node["distributions"])
        )
    return Graph(declare(stored))


def declare(data: dict[str, Any]) -> list[Node]:
    if max(len(data["nodes"]), len(data["families"]) / 2) > MAX_NODES:
        raise SymlimitsError(f"the network is past the limit of {MAX_NODES} nodes.")
    families: dict[Any, Family] = dict(enumerate(map(declare_family, data["families"])))
    families.update(BUILT_IN)
    nodes: dict[str, Node] = {}

    def distribution(stored: list[Any], previous: Any = None) -> Distribution:
        name, *arguments = stored
        if name not in families:
            raise SymlimitsError(f"the family {name!r} is unknown to this version of symlimits.")
        return Distribution(families[name], *(rebuilt(a, nodes, previous) for a in arguments))

    for name, axes, domain, latex, prior in data.get("priors", ()):
        nodes[name] = param(name, shape(axes), domain, prior=distribution(prior), latex=latex)
    for node in data["nodes"]:
        name, options = node["name"], {"shape": shape(node["shape"]), "latex": node["latex"]}
        if name in nodes:
            raise SymlimitsError(f"two nodes are named {name!r}.")
        if node["kind"] == "chain":
            (first, step), (length,) = node["distributions"], shape([node["length"]])
            nodes[name] = chain(
                name, distribution(first), partial(distribution, step), length, **options
            )
        else:
            if "repeat" in node:
                (options["repeat"],) = shape([node["repeat"]])
            if node["kind"] == "latent":
                options["shared"] = node.get("shared", False)
            (only,), kind = node["distributions"], {"latent": latent, "observed": observed}
            nodes[name] = kind[node["kind"]](name, distribution(only), **options)
    return [node for node in nodes.values() if isinstance(node, Node)]

"""A network as data, and declared again from that data as a user would declare it."""

from functools import partial

from ....errors import SymlimitsError
from ....expressions import Previous
from ....families import BUILT_IN, Distribution, Family, UserFamily
from ....graph import Conditional, Graph, Node, chain, latent, observed, param
from ....graph.structure import MAX_NODES
from .archive import Json
from .families import declare_family, describe_family
from .vocabulary import BINDERS, PREVIOUS, rebuilt, shape, size, spelled


def describe(graph: Graph) -> Json:
    """A built-in family goes by its public name and arguments, and a user's by its position."""
    own: dict[UserFamily, int] = {}

    def stored(conditional: Conditional) -> Json:
        family, arguments = conditional
        name = own.setdefault(family, len(own)) if isinstance(family, UserFamily) else family.key
        return [name, *map(spelled, arguments.values())]

    priors = [
        [p.name, list(map(spelled, p.shape)), p.domain, p.latex, stored(p.prior)]
        for p in (factor.node for factor in graph.priors)
    ]
    nodes = [
        {
            "name": node.name,
            "kind": "chain" if node in graph.chains else "observed" if node.observed else "latent",
            "shape": list(map(spelled, node.shape)),
            "latex": node.latex,
            "length": spelled(node.length) if node in graph.chains else None,
            "repeat": spelled(node.repeat),
            "shared": node.shared,
            "distributions": list(map(stored, node.conditionals)),
        }
        for node in graph.nodes.values()
    ]
    return {"nodes": nodes, "priors": priors, "families": list(map(describe_family, own))}


def declare(data: Json) -> list[Node]:
    """Undoes `describe`, and gives the nodes with parents first."""
    if max(len(data["nodes"]), len(data["families"]) / 2) > MAX_NODES:
        raise SymlimitsError(f"the network is past the limit of {MAX_NODES} nodes.")
    families: dict[object, Family] = dict(enumerate(map(declare_family, data["families"])))
    families.update(BUILT_IN)
    known: dict[str, Node] = {}

    def distribution(stored: Json, previous: Previous | None = None) -> Distribution:
        name, *arguments = stored
        if name not in families:
            raise SymlimitsError(f"the family {name!r} is unknown to this version of symlimits.")
        names = known if previous is None else known | {PREVIOUS: previous}
        return Distribution(families[name], *(rebuilt(array, names) for array in arguments))

    for name, axes, domain, latex, prior in data.get("priors", ()):
        known[name] = param(name, shape(axes), domain, prior=distribution(prior), latex=latex)
    for node in data["nodes"]:
        name, (first, *later) = node["name"], node["distributions"]
        if name in known:
            raise SymlimitsError(f"two nodes are named {name!r}.")
        options = {"shape": shape(node["shape"]), "latex": node["latex"]}
        if node["kind"] == "chain":
            options.update(step=partial(distribution, *later), length=shape([node["length"]])[0])
        options.update({key: size(node[key]) for key in ("repeat", "shared") if node.get(key)})
        make = {"latent": latent, "observed": observed, "chain": chain}[node["kind"]]
        known[name] = make(name, distribution(first), **options)  # type: ignore[operator]
    return [node for node in known.values() if isinstance(node, Node)]


def with_named_sizes(graph: Graph, dims: dict[int, str]) -> Graph:
    """The same network, with a dim of the given name in the place of each of these int sizes."""

    def named(size: Json) -> Json:
        return ["dim", dims[size]] if isinstance(size, int) and size in dims else size

    def renamed(data: Json) -> Json:
        match data:
            case ["input", *traits, categories]:
                return ["input", *traits, named(categories)]
            case [str(word), list(sizes), body, *outer] if word in BINDERS:
                return [word, list(map(named, sizes)), renamed(body), *outer]
        return list(map(renamed, data)) if isinstance(data, list) else data

    stored = describe(graph)
    for node in stored["nodes"]:
        node["shape"] = list(map(named, node["shape"]))
        node["distributions"] = renamed(node["distributions"])
    return Graph(declare(stored))

"""The fields of a fit, under their names in the file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....errors import SymlimitsError
from ....graph import Graph
from ....graph.values import Sizes, read_params, require_params
from .archive import read_archive, write_archive
from .declaration import declare, describe

Reader = Callable[[Any], Any]


def _of_type(*kinds: type) -> Reader:
    def checked(value: Any) -> Any:
        if type(value) not in kinds:
            raise SymlimitsError(f"it has {str(value)[:40]} in the place of a {kinds[0].__name__}.")
        return value

    return checked


def _by_name(reader: Reader) -> Reader:
    return lambda stored: {name: reader(value) for name, value in stored.items()}


def _numbers(value: Any) -> Any:
    return np.asarray(_of_type(np.ndarray, float, int)(value), dtype=float)[()]


def _texts(values: Any) -> list[str]:
    return list(map(_of_type(str), _of_type(list)(values)))


_number = _of_type(float, int)

# The name in the file: the field, and how to read it.
FIELDS: dict[str, tuple[str, Reader]] = {
    "params": ("params", _by_name(_numbers)),
    "dims": ("dims", _by_name(_number)),
    "statistics": ("statistics", _by_name(_numbers)),
    "Q": ("Q", _number),
    "Q_bar": ("Q_bar", _number),
    "free_energy": ("free_energy", _number),
    "log_likelihood": ("log_likelihood", _of_type(float, type(None))),
    "gaps": ("gaps", _by_name(_number)),
    "engine": ("engine", _of_type(str)),
    "posterior": ("_posterior", _of_type(str)),
    "converged": ("converged", _of_type(bool)),
    "n_iter": ("n_iter", _of_type(int)),
    "history": ("history", _by_name(_numbers)),
    "fixed": ("_fixed", _by_name(lambda value: np.asarray(_numbers(value)))),
    "interior": ("_interior", _of_type(bool)),
    "notes": ("_notes", lambda notes: tuple(_texts(notes))),
    "columns": ("_columns", _by_name(_texts)),
}


def write(fit: Any, path: Any) -> None:
    stored = {name: getattr(fit, field) for name, (field, _) in FIELDS.items()}
    write_archive(path, {"network": describe(fit._network._graph), "fit": stored})


def read(path: Any, make_network: Callable[..., Any], make_fit: Callable[..., Any]) -> Any:
    def build(document: dict[str, Any]) -> Any:
        network, stored = make_network(*declare(document["network"])), document["fit"]
        fields = {f: reader(stored[name]) for name, (f, reader) in FIELDS.items() if name in stored}
        _check(network._graph, fields)
        return make_fit(network, **fields)

    return read_archive(path, build)


def _check(graph: Graph, fields: dict[str, Any]) -> None:
    """The numbers must be those of this network."""
    sizes = Sizes(graph, fields["dims"])
    sizes.require(graph)
    require_params(graph, read_params(graph, fields["params"], "params", sizes))
    held = {name: np.ma.masked_invalid(value) for name, value in fields["_fixed"].items()}
    read_params(graph, held, "fixed", sizes, masks=True)
    shapes = {fields["history"][name].shape for name in ("Q", "Q_bar", "free_energy")}
    if shapes != {(fields["n_iter"] + 1,)} or fields["gaps"].keys() != graph.nodes.keys():
        raise SymlimitsError("its history or its gaps are not those of this fit.")

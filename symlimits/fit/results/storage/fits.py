"""The fields of a fit, under their names in the file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....errors import SymlimitsError
from ....graph import Graph
from ....graph.values import Sizes, read_params, require_params
from ...diagnostics import Diagnostic, Kind
from ...expectations.posterior import Marginal
from ..origin import Origin
from .archive import read_archive, write_archive
from .declaration import declare, describe

Reader = Callable[[Any], Any]

# The first release wrote no kinds. In its files, these words are what marks a floor.
_FLOOR_MARK = " reached the variance floor (min_variance)"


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


def _list_of(*kinds: type) -> Reader:
    return lambda values: list(map(_of_type(*kinds), _of_type(list)(values)))


_texts = _list_of(str)
_number = _of_type(float, int)


def _request(value: Any) -> Any:
    """A name, or blocks of names."""
    if value is None or isinstance(value, str):
        return value
    return tuple(tuple(_texts(block)) for block in value)


def _array(value: Any) -> np.ndarray:
    return np.asarray(_numbers(value))


def _marginal(stored: dict[str, Any]) -> Marginal:
    return Marginal(**{name: None if a is None else _numbers(a) for name, a in stored.items()})


def _shared_q(blocks: Any) -> Any:
    return None if blocks is None else list(map(_by_name(_array), blocks))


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
    "request": ("_request", _request),
    "converged": ("converged", _of_type(bool)),
    "n_iter": ("n_iter", _of_type(int)),
    "history": ("history", _by_name(_numbers)),
    "Q_stationary": ("Q_stationary", _of_type(float, type(None))),
    "fixed": ("_fixed", _by_name(_array)),
    "interior": ("_interior", _of_type(bool)),
    "description": ("_description", _of_type(str)),
    "shared": ("shared", _by_name(_marginal)),
    "shared_q": ("_shared_q", _shared_q),
    "columns": ("_columns", _by_name(_texts)),
    "labels": ("labels", _by_name(_list_of(str, int, float, bool))),
}


def write(fit: Any, path: Any) -> None:
    stored = {name: getattr(fit, field) for name, (field, _) in FIELDS.items()}
    stored["shared"] = {name: vars(marginal) for name, marginal in fit.shared.items()}
    stored["notes"] = [diagnostic.message for diagnostic in fit._diagnostics]
    stored["kinds"] = [diagnostic.kind.name for diagnostic in fit._diagnostics]
    write_archive(path, {"network": describe(fit._origin.graph), "fit": stored})


def read(path: Any, make_origin: Callable[..., Origin], make_fit: Callable[..., Any]) -> Any:
    """`make_origin` takes the nodes."""

    def build(document: dict[str, Any]) -> Any:
        origin, stored = make_origin(*declare(document["network"])), document["fit"]
        fields = {f: reader(stored[name]) for name, (f, reader) in FIELDS.items() if name in stored}
        _check(origin.graph, fields)
        return make_fit(origin, **fields, _diagnostics=_diagnostics(stored))

    return read_archive(path, build)


def _diagnostics(stored: dict[str, Any]) -> tuple[Diagnostic, ...]:
    notes = _texts(stored.get("notes", []))
    if "kinds" in stored:
        kinds = [Kind.__members__.get(name, Kind.OTHER) for name in _texts(stored["kinds"])]
    else:
        kinds = [Kind.VARIANCE_FLOOR if _FLOOR_MARK in note else Kind.OTHER for note in notes]
    return tuple(Diagnostic(*pair) for pair in zip(kinds, notes, strict=True))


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
    if graph.shared and not fields["_shared_q"]:
        raise SymlimitsError("it lacks the posterior of its shared nodes.")

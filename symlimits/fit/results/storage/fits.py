"""Writes the fields of a fit, and reads them back by their declared types.

A field goes by its name without a leading underscore, so those names are part of the format.
"""

import dataclasses
from contextlib import suppress
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from ....errors import SymlimitsError
from ....graph.values import Sizes, read_params, require_params
from ...diagnostics import Diagnostic, Kind
from .archive import FilePath, read_archive, write_archive
from .declaration import declare, describe

# Format 1 has no kinds of diagnostics. In its files, these words are what marks a floor.
_FLOOR_MARK = " reached the variance floor (min_variance)"


AnyFit = Any  # a `Fit`, whose module imports this one


def _stored_fields(fit: AnyFit) -> dict[str, dataclasses.Field]:
    fields = {field.name.lstrip("_"): field for field in dataclasses.fields(fit)}
    return {key: field for key, field in fields.items() if key not in ("network", "diagnostics")}


def write(fit: AnyFit, path: FilePath) -> None:
    stored = {key: getattr(fit, field.name) for key, field in _stored_fields(fit).items()}
    stored["shared"] = {name: vars(marginal) for name, marginal in fit.shared.items()}
    stored["notes"] = [diagnostic.message for diagnostic in fit._diagnostics]
    stored["kinds"] = [diagnostic.kind.name for diagnostic in fit._diagnostics]
    write_archive(path, {"network": describe(fit._network._graph), "fit": stored})


def read(path: FilePath, network_type: type, fit_type: type) -> AnyFit:
    """The fit in a file. The classes `Network` and `Fit` come from above."""
    with read_archive(path) as document:
        network, stored = network_type(*declare(document["network"])), document["fit"]
        known = _stored_fields(fit_type).items()
        fields = {f.name: _as_type(stored[key], f.type) for key, f in known if key in stored}
        _check(fit := fit_type(network, **fields, _diagnostics=_diagnostics(stored)))
        return fit


def _as_type(value: Any, annotation: Any) -> Any:
    """Converts a value from JSON to the type that an annotation names, or refuses it."""
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind is UnionType:
        for part in parts:
            with suppress(SymlimitsError):
                return _as_type(value, part)
    elif kind is dict:
        return {name: _as_type(item, parts[1]) for name, item in value.items()}
    elif kind in (list, tuple) and type(value) is list:
        return kind(_as_type(item, parts[0]) for item in value)
    elif dataclasses.is_dataclass(kind):  # a Marginal
        return annotation(**_as_type(value, dict[str, np.ndarray | None]))
    elif type(value) is kind or (kind is float and type(value) is int):
        return value
    elif kind is np.ndarray and type(value) in (float, int):
        return np.float64(value)
    raise SymlimitsError(f"it has {str(value)[:40]} in the place of a {annotation}.")


def _diagnostics(stored: dict[str, object]) -> tuple[Diagnostic, ...]:
    notes = _as_type(stored.get("notes", []), list[str])
    unnamed = ["VARIANCE_FLOOR" if _FLOOR_MARK in note else "OTHER" for note in notes]
    names = _as_type(stored.get("kinds", unnamed), list[str])
    kinds = (Kind.__members__.get(name, Kind.OTHER) for name in names)
    return tuple(Diagnostic(*pair) for pair in zip(kinds, notes, strict=True))


def _check(fit: AnyFit) -> None:
    """Refuses numbers that are not those of the fit's network."""
    sizes = Sizes(graph := fit._network._graph, fit.dims)
    sizes.require(graph)
    require_params(graph, read_params(graph, fit.params, "params", sizes))
    read_params(graph, fit.fixed, "fixed", sizes, masks=True)
    shapes = {fit.history[name].shape for name in ("Q", "Q_bar", "free_energy")}
    if shapes != {(fit.n_iter + 1,)} or fit.gaps.keys() != graph.nodes.keys():
        raise SymlimitsError("its history or its gaps are not those of this fit.")
    if graph.shared and not fit._shared_q:
        raise SymlimitsError("it lacks the posterior of its shared nodes.")

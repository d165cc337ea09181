"""Derive once for factors that differ only in their names, as the layers of a network do."""

from collections.abc import Callable, Hashable
from dataclasses import is_dataclass, replace
from functools import lru_cache, wraps
from typing import Any, TypeVar

import sympy as sp

from ..expressions import Dim, FunctionSymbol, Variable, variables
from ..expressions.rewrite import renamer
from ..graph import Factor

T = TypeVar("T")


def by_analogy(derive: Callable[..., T]) -> Callable[..., T]:
    """Makes a function of factors give an earlier result, in the new names, where there is one.

    It may read only its arguments. Its result may hold names only as factors, and as variables in
    expressions.
    """

    @wraps(derive)
    def derived(*arguments: Any) -> T:
        factors, given = sp.sift(arguments, lambda a: isinstance(a, Factor), binary=True)
        parts = [p for f in factors for p in (f.node, f.seen, f.count, *f.arguments.values())]
        parts += given
        used = frozenset().union(*(variables(p) for p in parts if isinstance(p, sp.Basic)))
        # sympy orders terms by name, so only a renaming that keeps the order keeps normal forms.
        names = sorted(used, key=lambda variable: (variable.name, type(variable).__name__))
        key = tuple((f.family, f.scope) for f in factors), tuple(map(_traits, names))
        positions: dict[Any, Hashable] = {name: (n,) for n, name in enumerate(names)}
        earlier = _memory(derive, key, tuple(_pattern(part, positions) for part in parts))
        if not earlier:
            earlier.append((names + factors, derive(*arguments)))
        old, result = earlier[0]
        changes = {a: b for a, b in zip(old, names + factors, strict=True) if a != b}
        return _translated(result, changes, renamer(changes)) if changes else result

    return derived


@lru_cache(maxsize=8192)
def _memory(*key: Hashable) -> list[Any]:
    return []


def _traits(variable: Variable) -> Any:
    if isinstance(variable, Dim | FunctionSymbol):  # other variables are made from these
        return variable
    roles = (getattr(variable, role, None) for role in ("observed", "per_step", "shared"))
    return type(variable), variable.domain, variable.shape, variable.states, *roles


def _pattern(part: Any, done: dict[Any, Hashable]) -> Hashable:
    """Writes an expression as nested tuples. `done` has what stands for each variable."""
    if not isinstance(part, sp.Basic) or not variables(part):
        return part
    if part not in done:
        done[part] = type(part), *(_pattern(arg, done) for arg in part.args)
    return done[part]


def _translated(result: Any, changes: dict[Any, Any], rename: Callable) -> Any:
    if isinstance(result, Factor):
        return changes.get(result, result)
    if isinstance(result, sp.Basic):
        return rename(result)
    if is_dataclass(result) and not isinstance(result, type):
        return replace(result, **_translated(vars(result), changes, rename))
    if isinstance(result, dict):
        return dict(_translated(item, changes, rename) for item in result.items())
    if isinstance(result, tuple):
        items = [_translated(item, changes, rename) for item in result]
        return result._make(items) if hasattr(result, "_make") else tuple(items)
    return result

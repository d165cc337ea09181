"""Derive once for factors that differ only in their names, as the layers of a network do."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import sympy as sp

from ..expressions import Dim, FunctionSymbol, Variable, variables
from ..expressions.rewrite import renamed
from ..graph import Factor

T = TypeVar("T")


def by_analogy(derive: Callable[..., T], factors: Sequence[Factor], *given: Any) -> T:
    """`derive(factors, *given)`, or an earlier result in the names of these factors.

    `derive` may read nothing else, and its result may hold names only as variables in expressions.
    """
    parts = [p for f in factors for p in (f.node, f.seen, f.count, *f.arguments.values())]
    parts += given
    used = frozenset().union(*(variables(p) for p in parts if isinstance(p, sp.Basic)))
    # sympy orders terms by name, so only a renaming that keeps the order keeps every normal form.
    names = sorted(used, key=lambda variable: (variable.name, type(variable).__name__))
    pattern = _Pattern(names)
    key = tuple((f.family, f.scope) for f in factors), tuple(map(_traits, names))
    earlier = _memory(derive, key, tuple(map(pattern, parts)))
    if not earlier:
        earlier.append((names, derive(factors, *given)))
    old, result = earlier[0]
    changes = {a: b for a, b in zip(old, names, strict=True) if a != b}
    return _translated(result, changes) if changes else result


@lru_cache(maxsize=8192)
def _memory(*key: Hashable) -> list[Any]:
    return []


def _traits(variable: Variable) -> Any:
    if isinstance(variable, Dim | FunctionSymbol):  # other variables are made from these
        return variable
    roles = (getattr(variable, role, None) for role in ("observed", "per_step", "shared"))
    return type(variable), variable.domain, variable.shape, variable.states, *roles


class _Pattern:
    """An expression as nested tuples, with each variable's position in its place."""

    def __init__(self, names: Sequence[Variable]) -> None:
        self._done: dict[Any, Hashable] = {name: (n,) for n, name in enumerate(names)}

    def __call__(self, part: Any) -> Hashable:
        if not isinstance(part, sp.Basic) or not variables(part):
            return part
        if part not in self._done:
            self._done[part] = type(part), *map(self, part.args)
        return self._done[part]


def _translated(result: Any, changes: dict[Variable, Variable]) -> Any:
    if isinstance(result, sp.Basic):
        return renamed(result, changes)
    if isinstance(result, dict):
        return dict(_translated(item, changes) for item in result.items())
    if isinstance(result, tuple):
        items = [_translated(item, changes) for item in result]
        return result._make(items) if hasattr(result, "_make") else tuple(items)
    return result

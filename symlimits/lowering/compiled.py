"""Expressions as fast functions of a dict of arrays, for the package's own use."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Input, Variable, canonical_order, variables
from .backends import FIT, namespace
from .block import Block
from .fit_lowerer import COUNT, WEIGHTS, FitLowerer
from .gathering import gathered, is_categorical_data
from .one_hot import OneHot

Values = Mapping[str, Any]


class Compiled:
    """Evaluates arrays from values by variable key, and gives them as a list.

    A random variable's value has any number of leading axes, which broadcast. ⟨·⟩ sums over
    those axes under `WEIGHTS`, and divides by `COUNT`. With `targets`, each array is assigned to
    its variable, and the later ones see it.
    """

    def __init__(self, arrays: Sequence[sp.Expr], targets: Sequence[Variable] = ()) -> None:
        self._arrays, self._targets = arrays, targets
        needed = set().union(*map(variables, arrays)) - {*targets}
        self._needed = sorted(needed, key=canonical_order)
        # Data with levels gets other code, which depends on what varies from row to row.
        self._categorical = list(filter(is_categorical_data, self._needed))
        self._random = [v for v in self._needed if v.random and v not in self._categorical]
        self._codes: dict[frozenset[Variable] | None, _Code] = {}
        if not any(isinstance(variable, Input) for variable in self._categorical):
            self._code(None)

    def _code(self, common: frozenset[Variable] | None) -> "_Code":
        if common not in self._codes:
            known = {v: f"values[{v.key!r}]" for v in (*self._needed, WEIGHTS, COUNT)}
            block, results = Block(["values"]), []
            lowerer = FitLowerer(block, known)
            for position, array in enumerate(self._arrays):
                results.append(lowerer.array(array if common is None else gathered(array, common)))
                if self._targets:
                    lowerer.assign(self._targets[position], results[-1])
            lines = block.write(f"[{', '.join(results)}]")
            self._codes[common] = _Code("\n    ".join(["def run(values):", *lines]), lowerer.bound)
        return self._codes[common]

    def __call__(self, values: Values) -> list[Any]:
        if any(
            isinstance(v, Input) or isinstance(values[v.key], OneHot) for v in self._categorical
        ):
            rows = {v: np.shape(values[v.key])[: -len(v.axes) or None][-1:] for v in self._random}
            common = frozenset(v for v in rows if v.axes and rows[v] in ((), (1,)))
            return self._code(common).run(values)
        return self._code(None).run(values)


class _Code:
    """A function, which pickles as its source and the values that this refers to."""

    def __init__(self, source: str, bound: dict[str, Any]) -> None:
        self.source, self.bound, names = source, bound, {**namespace(FIT), **bound}
        exec(source, names)  # our own code: a user's name is only ever a quoted key in it
        self.run = names["run"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Code, (self.source, self.bound)


@lru_cache(maxsize=4096)
def compiled(*arrays: sp.Expr) -> Compiled:
    return Compiled(arrays)


def evaluate(array: sp.Expr, values: Values) -> Any:
    return compiled(array)(values)[0]

"""Small random values for the variables of an expression, to test claims about it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Dim, Entry, FunctionSymbol, Input, Variable, canonical_order, variables
from ..families.domains import into_domain, random_point

# An input declares no domain. Its values are tried from these until an expression is defined.
INPUT_DOMAINS = ("real", "positive", "unit", "count")
_MOST_ENTRIES = 50_000_000


def declares_no_domain(variable: Variable) -> bool:
    return isinstance(variable, Input) and variable.states is None


def small_sizes(*arrays: sp.Expr) -> dict[str, int]:
    """A size for each dim: small, mostly distinct, and large enough for every int index."""
    used = set().union(*map(variables, arrays))
    dims = {v for v in used if isinstance(v, Dim)}
    dims.update(size for v in used for size in v.axes if isinstance(size, Dim))
    sizes = {dim.key: 3 + n % 3 for n, dim in enumerate(sorted(dims, key=canonical_order))}
    for _, dim, position in int_indices(*arrays):
        sizes[dim] = max(sizes[dim], abs(position) + 2)
    return sizes


def int_indices(*arrays: sp.Expr) -> Iterator[tuple[Variable, str, int]]:
    """Finds each entry such as W[-1] whose axis is a dim: its array, that dim's name, the int."""
    for entry in set().union(*(array.atoms(Entry) for array in arrays)):
        for size, index in zip(entry.base.axes, entry.indices, strict=True):
            if isinstance(size, Dim) and (index.is_Integer or index.is_Add):
                yield entry.base, size.name, int(index.as_coeff_Add()[0])


def sized(axes: Iterable[sp.Expr], sizes: Mapping) -> tuple[int, ...]:
    """The shape as ints, given the size of each dim by name."""
    return tuple(int(sizes[size.key] if isinstance(size, Dim) else size) for size in axes)


def random_values(
    rng: np.random.Generator,
    wanted: Iterable[Variable],
    sizes: Mapping,
    batch: tuple[int, ...],
    spread: float = 1.0,
    input_domain: str = "real",
) -> dict[str, Any]:
    """The sizes, and a value for each variable. A random one gets a batch of them."""
    values = dict(sizes)
    for variable in sorted(wanted, key=canonical_order):
        if isinstance(variable, Dim):
            continue
        leading, shape = batch if variable.random else (), sized(variable.axes, sizes)
        if math.prod(leading + shape) > _MOST_ENTRIES:
            raise SymlimitsError(
                f"{variable.name!r} has the shape {shape}, which is too large to test a "
                "derivation on. Declare its sizes with sl.dims."
            )
        if isinstance(variable, FunctionSymbol):
            values[variable.key] = _random_function(rng, variable.domain, shape)
        else:
            domain = input_domain if declares_no_domain(variable) else variable.domain
            values[variable.key] = random_point(rng, domain, leading + shape, spread)
    return values


def _random_function(rng: np.random.Generator, domain: str, shape: tuple[int, ...]) -> Callable:
    seed = rng.integers(2**32)

    def function(*stacks: np.ndarray) -> np.ndarray:
        flat = np.hstack([stack.reshape(len(stack), -1) for stack in stacks])
        weights = np.random.default_rng(seed).standard_normal((flat.shape[1], *shape))
        return into_domain(np.sin(np.tensordot(flat, weights, 1) + 1), domain)

    return function

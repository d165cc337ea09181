"""Reading the user's q: for each latent, a distribution with numeric arguments, or samples."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from ....errors import SymlimitsError
from ....expressions import Dim, RandomSlot, Scope, Variable
from ....families import Distribution, Family, Spelled
from ....families.domains import DESCRIPTIONS, inside
from ....graph import Data, Factor, Graph, Node, sized
from ....graph.factors import copies
from ....graph.labels import lowered
from ....graph.support import check_support
from ....graph.values import as_mapping, as_numbers, by_symbol
from ....lowering import Values
from ...data.dataset import Dataset
from ..base import Setting

GivenQ = dict[Node, Factor | RandomSlot]  # for each latent, its `q_factor` or the slot of samples

_POSITIVE = ("positive", "nonnegative", "unit")
_SUPPORTS_WITHIN = {
    "real": ("real", *_POSITIVE),
    "positive": _POSITIVE,
    "nonnegative": _POSITIVE,
    "count": ("count", "binary"),
}


@lru_cache(maxsize=1024)
def q_factor(variable: Variable, family: Family) -> Factor:
    """Makes q(variable) a factor of this family, with a slot for each argument."""
    slots = {}
    for name, domain in family.domains.items():
        axes = copies(variable, family) + variable.axes[-1:] * family.ranks.get(name, 0)
        slots[name] = RandomSlot(f"q {variable.key} {name}", axes, domain)
    return Factor(variable, family, slots, Scope.POINT, sp.S.One)


def _by_node(graph: Graph, posterior: Mapping) -> dict[Node, Data]:
    given = by_symbol({node.name: node for node in graph.latents}, posterior, "posterior", "latent")
    if missing := [node.name for node in graph.latents if node not in given]:
        raise SymlimitsError(f"posterior has nothing for {missing}. It needs every latent.")
    return {node: given[node] for node in graph.latents}


def dims_shown(graph: Graph, posterior: Mapping, dims: Data) -> dict:
    """`dims`, and the sizes that q alone shows, such as the width of a decoder's input."""
    others = [*graph.params.values(), *graph.observed, *graph.inputs.values()]
    known, found = {axis for variable in others for axis in variable.axes}, {}
    for node, q in _by_node(graph, posterior).items():
        is_family = isinstance(q, Distribution)
        first = next(iter(q.arguments.values())) if is_family else q
        shape = np.shape(first[0] if isinstance(first, list | tuple) and first else first)
        axes = node.axes if is_family else node.shape
        for axis, size in zip(axes[::-1], shape[::-1], strict=False):
            if isinstance(axis, Dim) and axis not in known:
                found[axis.name] = size
    return {**found, **as_mapping(dims, "dims")}


def read_factors(setting: Setting, posterior: Mapping, params: Values) -> tuple[Setting, GivenQ]:
    """The setting with the array of each slot beside the data, and the factors of q."""
    if setting.summary.filled:
        name = setting.summary.filled[0].name
        raise SymlimitsError(f"Your posterior does not cover the missing entries of {name!r}.")
    factors, dataset = GivenQ(), setting.summary.dataset
    arrays = dict(dataset.arrays)
    for node, q in _by_node(setting.graph, posterior).items():
        what = f"The posterior of {node.name!r}"
        if any(node in factor.bounding for factor in setting.graph.using(node)):
            raise SymlimitsError(f"{what} cannot be audited: it moves the support of a child.")
        if isinstance(q, Distribution):
            factors[node] = factor = q_factor(node, q.family)
            own = {factor.arguments[n]: a for n, a in _arguments(setting, node, q, what).items()}
        else:
            factors[node] = samples = RandomSlot(f"samples of {node.name}")
            own = {samples: _samples(setting, node, q, params, what)}
        for slot, array in own.items():
            slot.per_step = node.per_step
            arrays[slot] = array
    summary = replace(setting.summary, dataset=replace(dataset, arrays=arrays))
    return replace(setting, summary=summary), factors


def _arguments(setting: Setting, node: Node, q: Distribution, what: str) -> dict[str, np.ndarray]:
    """Checks a distribution against its node, and gives each argument as (rows, ...)."""
    family, arrays = q.family, {}
    if family.support not in _SUPPORTS_WITHIN.get(node.domain, (node.domain,)):
        raise SymlimitsError(f"{what} is {family.name}, but the node is {node.domain}.")
    if any(factor.family.ends for factor in setting.graph.factors_of(node)):
        raise SymlimitsError(f"{what} could leave the node's bounded support. Give samples.")
    if len(node.axes) < family.rank:
        raise SymlimitsError(f"{what} is {family.name}, but the node has shape {node.shape}.")
    axes = sized(node.axes, setting.constants)
    for name, given in q.arguments.items():
        spelling, value, convert = given if isinstance(given, Spelled) else (name, given, None)
        label, domain = f"{spelling} of {lowered(what)}", family.domains[name]
        array = _numbers(value, node, label, 0)
        own = axes[-1:] * family.ranks.get(name, 0)
        shape = axes[: len(axes) - family.rank] + own
        if domain in ("spd", "simplex") and array.shape[-len(own) :] != own:
            raise SymlimitsError(f"{label} has shape {array.shape}, but must end in {own}.")
        if not inside(array, domain).all():
            raise SymlimitsError(f"{label} must be {DESCRIPTIONS[domain]}.")
        array = array if convert is None else convert(array)
        array = array / array.sum(-1, keepdims=True) if domain == "simplex" else array
        arrays[name] = _in_rows(array, node, setting.summary.dataset, shape, label)
        if node.shared and (arrays[name] != arrays[name][0]).any():
            raise SymlimitsError(f"{label} varies from point to point, but the node is shared.")
    return arrays


def _samples(setting: Setting, node: Node, q: Data, params: Values, what: str) -> np.ndarray:
    """Checks the samples of a node, and gives them as (rows, samples, ...)."""
    array, dataset = _numbers(q, node, what, 1), setting.summary.dataset
    shape = sized(node.shape, setting.constants)
    if not (array.size and array.ndim >= len(shape) + 2):
        wanted = ", ".join(map(str, ("S", "N", *"T" * node.per_step, *shape)))
        raise SymlimitsError(
            f"{what} has shape {array.shape}, but samples need ({wanted}). "
            "A distribution is given as in sl.Normal(means, var=variances)."
        )
    each = f"Each sample of {lowered(what)}"
    rows = np.stack([_in_rows(sample, node, dataset, shape, each, True) for sample in array], 1)

    def refuse(bad: np.ndarray, why: str) -> None:
        if bad.any():
            raise SymlimitsError(f"{what} holds the sample {rows[bad][0]:g}: {why}.")

    refuse(~np.isfinite(rows), "it must be finite")
    for factor in setting.graph.factors_of(node):
        check_support(factor, rows, {**setting.constants, **params}, refuse)
    return rows


def _numbers(value: Data, node: Node, what: str, step_axis: int) -> np.ndarray:
    """Sequences of unequal length come as a list, and are laid end to end."""
    if node.per_step and isinstance(value, list | tuple):
        parts = [as_numbers(part, what) for part in value]
        if len({part.shape for part in parts}) > 1:
            try:
                return np.concatenate(parts, step_axis)
            except ValueError as error:
                raise SymlimitsError(f"{what} has unlike sequences: {error}") from None
    return as_numbers(value, what)


def _in_rows(
    array: np.ndarray, node: Node, dataset: Dataset, shape: tuple, what: str, whole: bool = False
) -> np.ndarray:
    """Lays an array out as the data's rows. Unless it must be `whole`, it may broadcast."""
    leading: tuple[int, ...] = (dataset.count,)
    if node.per_step and (lengths := dataset.lengths) is not None:
        even = len(set(lengths.tolist())) == 1 and dataset.layout != "long"
        leading = (dataset.count, int(lengths[0])) if even else (int(lengths.sum()),)
    wanted = (*leading, *shape)
    if array.shape == (*wanted, 1) or (*array.shape, 1) == wanted:  # as for the data
        array = array.reshape(wanted)
    try:
        spread = np.broadcast_to(array, wanted)
    except ValueError:
        spread = None
    if spread is None or (whole and spread.size != array.size):
        raise SymlimitsError(f"{what} has shape {array.shape}, but needs {wanted}.")
    rows = spread.reshape(-1, *shape)
    return rows[dataset.order] if node.per_step and dataset.order is not None else rows

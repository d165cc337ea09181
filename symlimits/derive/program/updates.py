"""From each kind of block to the statements of its update. No reader derives them again."""

from functools import lru_cache, partial

import sympy as sp

from ...expressions import (
    Entry,
    RandomSlot,
    Scope,
    Variable,
    open_array,
    replace_entries,
    variables,
)
from ...graph import Factor
from ..expectations.rules import mean_slot
from ..posterior.blocks import LatentBlock, TermSource
from ..posterior.derivatives import derivatives
from ..posterior.free_form import FreeFormBlock, in_own_values, log_densities_of, own
from ..posterior.gaussian import GaussianBlock
from ..posterior.unknowns import Unknowns, level_of, with_previous
from .statements import AscendGaussian, BlockUpdate, Let, SolveGaussian, SumOver, WeighStates

_ENERGY = RandomSlot("mean log joint")


@lru_cache(maxsize=4096)
def update_of(unknowns: Unknowns, block: LatentBlock) -> BlockUpdate:
    if isinstance(block, FreeFormBlock):
        return _of_free_form(block)
    assert isinstance(block, GaussianBlock), "the other kinds of block are one kernel each"
    return (_of_quadratic if block.is_optimal else _of_ascent)(unknowns, block)


def _of_free_form(block: FreeFormBlock) -> BlockUpdate:
    sums = [SumOver(*source, arrays) for source, arrays in block.terms.items()]
    lets = tuple(Let(*definition) for definition in block.definitions.items())
    kernel = None if block.states is None else WeighStates(block.log_weight)
    # A state of the whole point, in a block of steps, is a chain that never moves.
    static = tuple(node for node in block.finite if level_of(node) is not block.level)
    if block.is_chain or static:
        moves = []
        for position, (scope, is_prior, arrays) in enumerate(sums):
            if scope is Scope.NEXT:
                rest = dict(arrays)
                moves.append(SumOver(scope, is_prior, {block.constant: rest.pop(block.constant)}))
                sums[position] = SumOver(scope, is_prior, rest)
        kernel = WeighStates(block.log_weight, tuple(moves), static)
    kept = tuple(statement for statement in sums if statement.arrays)
    return BlockUpdate(block, block.log_densities, kept, lets, kernel, block.is_coupled)


def _of_quadratic(unknowns: Unknowns, block: GaussianBlock) -> BlockUpdate:
    """The linear term is the gradient at 0, and the precision is the negative Hessian."""
    log_densities = log_densities_of(unknowns, block.nodes, ())
    nodes = {own(variable): variable for variable in (*block.stacked, *block.given)}
    parts: dict[tuple[Variable, ...], Variable] = {}
    sums = []
    for source, log_density in (_across_levels(unknowns, block) or log_densities).items():
        arrays = {}
        for values, array in derivatives(log_density, tuple(nodes)).items():
            for value in nodes.keys() & variables(array):
                array = replace_entries(array, value, lambda *at: sp.S.Zero)
            if open_array(array)[1] != 0 and nodes[values[0]] not in block.given:
                key = tuple(nodes[value] for value in values)
                name, axes = " ".join(v.key for v in key), sum((v.axes for v in key), ())
                arrays[parts.setdefault(key, RandomSlot(f"derivative in {name}", axes))] = array
        sums.append(SumOver(*source, arrays))
    return BlockUpdate(block, log_densities, tuple(sums), kernel=SolveGaussian(parts))


def _across_levels(unknowns: Unknowns, block: GaussianBlock) -> dict[TermSource, sp.Expr]:
    """The terms of one level of a joint Gaussian, with the inner ones at their means given it."""
    terms: dict[TermSource, sp.Expr] = {}
    for factor in _factors_of(unknowns, block) if block.joint else ():
        expr = unknowns.log_density(factor).tangent
        expr = in_own_values(expr, frozenset(with_previous(block.joint)), ())
        for inner in block.inner:
            expr = inner.with_slopes(expr, own)
            for variable in inner.stacked:
                expr = replace_entries(expr, own(variable), partial(Entry, mean_slot(variable)))
        source = TermSource(factor.scope, factor.node in block.nodes)
        terms[source] = terms.get(source, sp.S.Zero) + expr
    return terms


def _factors_of(unknowns: Unknowns, block: GaussianBlock) -> list[Factor]:
    """Those that change with the block's q. The nodes of inner levels move along with it."""
    return unknowns.factors_holding(n for own in (block, *block.inner) for n in own.nodes)


def _of_ascent(unknowns: Unknowns, block: GaussianBlock) -> BlockUpdate:
    """The ascent is on F's own terms, with any local bound in the place of its tangent."""
    terms: dict[TermSource, sp.Expr] = {}
    for factor in _factors_of(unknowns, block):
        source = TermSource(factor.scope, factor.node in block.nodes)
        terms[source] = terms.get(source, sp.S.Zero) + unknowns.log_density(factor).bound
    sums = tuple(SumOver(*source, {_ENERGY: energy}) for source, energy in terms.items())
    log_densities = log_densities_of(unknowns, block.nodes, ())
    return BlockUpdate(
        block, log_densities, sums, kernel=AscendGaussian(block.stacked, block.given)
    )

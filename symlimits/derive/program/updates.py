"""From each kind of block to the statements of its update. No reader derives them again."""

from functools import lru_cache

import sympy as sp

from ...expressions import RandomSlot, Scope, Variable, open_array, put_in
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
    for source, terms in _log_joint(unknowns, block, "tangent").items():
        arrays = {}
        for values, array in derivatives(_at_its_level(block, terms), tuple(nodes)).items():
            array = put_in(array, dict.fromkeys(nodes, sp.S.Zero))
            if open_array(array)[1] != 0 and nodes[values[0]] not in block.given:
                key = tuple(nodes[value] for value in values)
                name, axes = " ".join(v.key for v in key), sum((v.axes for v in key), ())
                arrays[parts.setdefault(key, RandomSlot(f"derivative in {name}", axes))] = array
        sums.append(SumOver(*source, arrays))
    return BlockUpdate(block, log_densities, tuple(sums), kernel=SolveGaussian(parts))


def _log_joint(unknowns: Unknowns, block: GaussianBlock, part: str) -> dict[TermSource, sp.Expr]:
    """Sums the "bound" or "tangent" of the factors that hold the block, or a level inside it."""
    terms: dict[TermSource, sp.Expr] = {}
    for factor in unknowns.factors_holding(n for b in (block, *block.inner) for n in b.nodes):
        source = TermSource(factor.scope, factor.node in block.nodes)
        terms[source] = terms.get(source, 0) + getattr(unknowns.log_density(factor), part)
    return terms


def _at_its_level(block: GaussianBlock, expr: sp.Expr) -> sp.Expr:
    """Writes terms in a block's `own` values, with the inner levels at their means given it."""
    expr = in_own_values(expr, frozenset(with_previous(block.together)), ())
    for inner in block.inner:
        means = {own(variable): mean_slot(variable) for variable in inner.stacked}
        expr = put_in(inner.with_slopes(expr, own), means)
    return expr


def _of_ascent(unknowns: Unknowns, block: GaussianBlock) -> BlockUpdate:
    """The ascent is on F's own terms, with any local bound in the place of its tangent."""
    terms = _log_joint(unknowns, block, "bound")
    sums = tuple(SumOver(*source, {_ENERGY: energy}) for source, energy in terms.items())
    kernel = AscendGaussian(block.stacked, block.given)
    return BlockUpdate(block, log_densities_of(unknowns, block.nodes, ()), sums, kernel=kernel)

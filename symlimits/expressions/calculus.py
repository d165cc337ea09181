"""Derivatives with respect to one entry of an array."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import sympy as sp

from ..errors import SymlimitsError
from .arrays import Tensor, open_array, shape_of
from .budget import NODES_PER_STEP, spend, tree_size, within_steps
from .calls import Call, FunctionSymbol
from .expectation import Expect, Updated
from .indices import Binder, Entry, Index, deltas, fresh_indices
from .matrices import Inverse, LogDet
from .powers import merge_exponentials
from .reductions import LogSumExp, Maximum, Product, Total, Winner
from .symbols import Dim, Variable, variables

_MOST_STEPS = 150_000


class NotDifferentiable(SymlimitsError):
    """The variable passes through an unspecified function, or through too many layers."""


def derivative(expr: sp.Expr, variable: Variable, at: Sequence[sp.Expr] = ()) -> sp.Expr:
    """∂expr / ∂variable[at]. For a symmetric matrix it is the symmetric gradient."""

    def of_entry(entry: sp.Expr) -> sp.Expr:
        indices = entry.args[1:]
        if variable.domain != "spd":
            return deltas(indices, at)
        return (deltas(indices, at) + deltas(indices, (*at[:-2], at[-1], at[-2]))) / 2

    return differential(expr, variable, of_entry)


def differential(
    expr: sp.Expr,
    variable: Variable,
    change: Callable[[sp.Expr], sp.Expr],
    through_calls: bool = False,
) -> sp.Expr:
    """The first-order change of `expr` when each entry of `variable` moves by `change(entry)`.

    With `through_calls`, the Jacobian of an unspecified function is another such function.
    """

    @cache
    def d(expr: sp.Expr) -> sp.Expr:
        if variable not in variables(expr):
            return sp.S.Zero
        found = by_kind(expr)
        spend(tree_size(found) / NODES_PER_STEP)
        return found

    def by_kind(expr: sp.Expr) -> sp.Expr:
        if expr == variable or (isinstance(expr, Entry) and expr.base == variable):
            return change(expr)
        if expr.is_Add:
            return sp.Add(*map(d, expr.args))
        if expr.is_Mul:
            args = expr.args
            moving = [n for n, arg in enumerate(args) if variable in variables(arg)]
            return sp.Add(*(_times(*args[:n], d(args[n]), *args[n + 1 :]) for n in moving))
        if expr.is_Pow:
            base, power = expr.args
            through_power = expr * sp.log(base) * d(power) if variable in variables(power) else 0
            scale = sp.Mul(*(f for f in sp.Mul.make_args(base) if variable in variables(f)))
            if not power.is_Integer and scale != base and scale.is_positive:
                # The other factors may be 0, where |x|ᵃ⁻¹ |x| has no value.
                return sp.Mul(power, expr, d(scale), 1 / scale) + through_power
            return _times(power, base ** (power - 1), d(base)) + through_power
        if isinstance(expr, Expect):
            return Expect(d(expr.body), expr.scope)
        if isinstance(expr, Updated):
            return d(expr.value)
        if isinstance(expr, Binder):
            return _through_binder(expr, d)
        if isinstance(expr, Entry | Call):
            if not isinstance(call := expr.base if isinstance(expr, Entry) else expr, Call):
                raise NotDifferentiable(f"The derivative of {call} is not known.")
            if through_calls:
                return _through_call(call, expr.indices if isinstance(expr, Entry) else (), d)
            raise NotDifferentiable(
                f"{variable.name} passes through the unspecified function {call.function.name}, "
                "so its derivative is not known."
            )
        moving = [n for n, arg in enumerate(expr.args) if variable in variables(arg)]
        return sp.Add(*(_times(_partial(expr, n), d(expr.args[n])) for n in moving))

    if (result := within_steps(lambda: d(expr), _MOST_STEPS)) is None:
        raise NotDifferentiable(
            f"{variable.name} passes through so many layers that its derivative is too long to "
            "write out."
        )
    return result


def _times(*factors: sp.Expr) -> sp.Expr:
    spend(len(factors))
    return merge_exponentials(sp.Mul(*factors))


def _partial(expr: sp.Expr, position: int) -> sp.Expr:
    if isinstance(expr, sp.Abs):
        return sp.sign(expr.args[0])
    if isinstance(expr, sp.sign | sp.Heaviside):
        return sp.S.Zero
    if not hasattr(expr, "fdiff"):
        raise NotDifferentiable(f"The derivative of {expr} is not known.")
    if isinstance(expr, sp.tanh):  # sympy's own rule builds the tanh anew
        return 1 - expr**2
    return expr.fdiff(position + 1)


# The indices are bound again at once, so every derivative can use the same ones. What sympy has
# found out about the parts of a body then serves them all.
_opened = lru_cache(maxsize=4096)(Binder.open)


def _through_binder(expr: Binder, d: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    if isinstance(expr, Winner):
        return sp.S.Zero
    bound, body = _opened(expr)
    if isinstance(expr, Total | Tensor):
        return expr.func(d(body), *bound)
    if isinstance(expr, Product):
        return expr * Total(d(body) / body, *bound)
    if isinstance(expr, Maximum):
        return Total(Winner(expr.body, *expr.bound, *bound) * d(body), *bound)
    if isinstance(expr, LogSumExp):
        return Total(sp.exp(body - expr) * d(body), *bound)
    inner, matrix = expr.open()
    if isinstance(expr, LogDet):
        return Total(Inverse(matrix, *inner, *bound) * d(body), *bound)
    left, right = (Inverse(matrix, *inner, a, b) for a, b in zip(expr.outer, bound, strict=True))
    return -Total(left * d(body) * right, *bound)


def _through_call(call: Call, at: Sequence[sp.Expr], d: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    function, *arguments = call.args
    terms = []
    for position, argument in enumerate(arguments):
        own, entry = open_array(argument)
        name, shape = f"∂{position} {function.name}", (*function.shape, *shape_of(argument))
        jacobian = Call(FunctionSymbol(name, shape), *arguments)
        terms.append(Total(Entry(jacobian, *at, *own) * d(entry), *own))
    return sp.Add(*terms)


def gradient(expr: sp.Expr, variable: Variable) -> sp.Expr:
    """The array of derivatives by each entry of `variable`, on the last axes."""
    own, body = open_array(expr) if shape_of(expr) else ((), expr)
    at = fresh_indices(variable.axes)
    return Tensor(derivative(body, variable, at), *own, *at)


def differentiate_by_symbol(expr: sp.Expr, symbol: sp.Expr) -> sp.Expr | None:
    """What `expr.diff(symbol)` gives for one of our nodes. None leaves it unevaluated."""
    if isinstance(symbol, Entry):
        return differential(expr, symbol.base, lambda entry: entry.selects(symbol))
    if isinstance(symbol, Dim | Index):
        return None
    if isinstance(symbol, Variable):
        return gradient(expr, symbol)
    stand_in = Variable("stand-in", identity=repr(sp.Dummy().dummy_index))
    return gradient(expr.xreplace({symbol: stand_in}), stand_in).xreplace({stand_in: symbol})

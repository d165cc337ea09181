"""Lowering for a fit: means over the rows, in code that is fast and that nobody reads."""

from collections import Counter
from collections.abc import Sequence

import sympy as sp

from ..expressions import (
    Entry,
    Expect,
    Index,
    Inverse,
    Maximum,
    Slot,
    Variable,
    free_indices,
    is_random,
    variables,
)
from .backends import FIT
from .block import Block
from .gathering import is_state_of_data
from .lowerer import Lowerer, Value, is_log_of_maybe_zero, kept_axes
from .stable import stabilise

# In code for a posterior, ⟨·⟩ is a sum under these weights, divided by this count.
WEIGHTS, COUNT = Slot("weights"), Slot("count")

_LEAST_SHARING = 3  # terms with a common factor, from which on it is taken out


class FitLowerer(Lowerer):
    """Random variables have leading axes, for the rows and the states."""

    def __init__(self, block: Block, arguments: dict[Variable, str]) -> None:
        super().__init__(FIT, block, arguments, lambda variable: variable.random)
        self._laid_out: set[str] = set()  # the results of elementwise code

    def _rewritten(self, body: sp.Expr) -> sp.Expr:
        return stabilise(body)

    def _bulk(self, expr: sp.Expr) -> int:
        """Categorical data counts as small, since its products stay sparse."""
        value = self.lower(expr)
        return 0 if is_state_of_data(expr) else len(value.axes) + 2 * value.batched

    def _sum(self) -> str:
        return "np.add.reduce"  # it spares the wrapper's time

    def _may_be_singular(self, node: Inverse) -> bool:
        return False  # a fit's helpers allow that

    def combine(self, template: str, *values: Value) -> Value:
        result = super().combine(template, *map(self._long_last, values))
        self._laid_out.add(result.code)
        return result

    def _long_last(self, value: Value) -> Value:
        if not (value.batched and value.axes) or value.code in self._laid_out:
            return value
        return self.emit(f"long_last({value.code})", value.axes, value)

    def _lower_Add(self, add: sp.Add) -> Value:
        """A factor that several terms have is taken out, as in Horner's scheme."""
        products = {term: sp.Mul.make_args(term) for term in add.args}
        products = {t: fs for t, fs in products.items() if not any(map(is_log_of_maybe_zero, fs))}
        counts = Counter(factor for factors in products.values() for factor in factors)
        terms, grouped = list(add.args), []
        for factor, count in counts.most_common():
            if count < _LEAST_SHARING or not is_random(factor):
                continue
            having = [term for term in terms if factor in products.get(term, ())]
            if len(having) >= _LEAST_SHARING:
                rests = (sp.Mul(*(f for f in products[t] if f != factor)) for t in having)
                grouped.append(factor * sp.Add(*rests))
                terms = [term for term in terms if term not in having]
        return self.lower(sp.Add(*terms, *grouped)) if grouped else super()._lower_Add(add)

    def _lower_Pow(self, power: sp.Pow) -> Value:
        """By repeated squaring. numpy's own power is many times as slow, most of all below 0."""
        base, exponent = power.args
        if not (exponent.is_Integer and 2 < exponent <= 64):
            return super()._lower_Pow(power)
        halves = (self.lower(base**part) for part in (exponent // 2, exponent - exponent // 2))
        return self.combine("{} * {}", *halves)

    def _lower_Maximum(self, maximum: Maximum) -> Value:
        if not (parts := switched(maximum)):
            return super()._lower_Maximum(maximum)
        (index,), (bits, heights) = maximum.bound, map(self.lower, parts)
        axes = kept_axes([heights], [index])
        table = self.spread(heights, [index, *axes])
        return self.emit(f"switched_max({bits.code}, {table})", axes, bits)

    def _factors(self, body: sp.Expr, summed: Sequence[Index] = ()) -> list[Value]:
        """The weight of a logarithm is summed first, so that their product has few entries."""
        factors = sp.Mul.make_args(body)
        for log in filter(is_log_of_maybe_zero, factors):
            if own := [index for index in summed if index not in free_indices(log)]:
                weight = sp.Mul(*(factor for factor in factors if factor is not log))
                return [self._times_log(self._product(weight, own), log)]
        return super()._factors(body)

    def _product(self, body: sp.Expr, summed: Sequence[Index]) -> Value:
        """A mean takes in the sums over the indices that only it has."""
        means, others = sp.sift(sp.Mul.make_args(body), lambda f: isinstance(f, Expect), True)
        if len(means) != 1 or any(map(is_log_of_maybe_zero, others)):
            values = self._factors(body, summed)
            return self.contract(values, kept_axes(values, summed))
        inner, values = means[0].body, list(map(self.lower, others))
        if sum(map(is_state_of_data, sp.Mul.make_args(inner))) > 1:
            # One contraction makes no table over the pairs of their levels.
            return self._mean([*self._factors(inner), *values], summed)
        own = [index for index in summed if all(index not in value.axes for value in values)]
        values.append(self._mean(self._factors(inner, own), own))
        return self.contract(values, kept_axes(values, summed))

    def _lower_Expect(self, expect: Expect) -> Value:
        return self._mean(self._factors(expect.body), ())

    def _mean(self, factors: list[Value], summed: Sequence[Index]) -> Value:
        values, axes = [Value(self._read(WEIGHTS), (), True), *factors], kept_axes(factors, summed)
        return self.emit(f"{self._einsum(values, axes, False)} / {self._read(COUNT)}", axes)


def switched(maximum: Maximum) -> tuple[sp.Expr, sp.Expr] | None:
    """The bit and the height in max_h z_h w_h, if the heights are the same for all points."""
    for bit in sp.Mul.make_args(maximum.body):
        if isinstance(bit, Entry) and bit.base.domain == "binary" and bit.indices == maximum.bound:
            height = sp.Mul(*(f for f in sp.Mul.make_args(maximum.body) if f is not bit))
            return None if any(v.random for v in variables(height)) else (bit, height)
    return None

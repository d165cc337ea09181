"""Expectations as means and central moments, which stay accurate far from the origin."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from itertools import product

import sympy as sp

from ..expressions import (
    Constant,
    Entry,
    Expect,
    FunctionSymbol,
    Index,
    Input,
    Param,
    Scope,
    Seen,
    Slot,
    Tensor,
    Total,
    Variable,
    free_indices,
    is_random,
    map_children,
    separate,
    variable_of,
    variables,
)
from .gathering import is_state_of_data


class Statistic(Slot):
    """A probability ⟨w⟩, or under the weight w a mean or a covariance of features.

    Each of `weight` and `features` is an array over all of the statistic's axes.
    """

    scope: Scope
    weight: sp.Expr
    features: tuple[sp.Expr, ...]
    digest: str

    @cached_property
    def key(self) -> str:
        return f"<{self.name} {self.digest}>"

    @property
    def is_open(self) -> bool:
        """Whether it holds a parameter, and so changes during an M-step."""
        return any(map(_is_open, self.features))


def _is_open(expr: sp.Expr) -> bool:
    return any(isinstance(variable, Param | FunctionSymbol) for variable in variables(expr))


@lru_cache(maxsize=4096)
def statistics_in(*arrays: sp.Expr) -> Sequence[Statistic]:
    found = {v for array in arrays for v in variables(array) if isinstance(v, Statistic)}
    return tuple(sorted(found, key=lambda statistic: statistic.key))


@lru_cache(maxsize=4096)
def in_statistics(expr: sp.Expr, by_scales: bool = True) -> sp.Expr:
    """`expr`, with each expectation written in statistics.

    With `by_scales`, a latent scale u is a weight, so that ⟨u (y - m)²⟩ loses no digits where y
    lies far from 0. Exports take the plainer ⟨u y²⟩, which a reader knows from the textbooks.
    """
    if any(map(is_random_matrix, variables(expr))):
        expr = _with_whole_traces(expr)
    expr = _written(by_scales, expr)
    return in_statistics(expr, by_scales) if expr.has(Expect) else expr  # as in ⟨(x - ⟨x⟩)²⟩


def _written(by_scales: bool, expr: sp.Expr) -> sp.Expr:
    if isinstance(expr, Expect):
        return _centred(by_scales, expr, [])
    if not expr.has(Expect):
        return expr
    if isinstance(expr, Total) and any(isinstance(v, Input) for v in variables(expr)):
        indices, body = expr.open()
        means = [factor for factor in sp.Mul.make_args(body) if isinstance(factor, Expect)]
        if len(means) == 1 and (pooled := _pooled(body, means[0], indices, by_scales)):
            kept = (index for index in indices if all(index != e.indices[-1] for e in pooled))
            at = {entry.indices[-1] for entry in pooled}
            outer = sp.Mul.make_args(body / means[0])
            inner = [factor for factor in outer if not at.isdisjoint(free_indices(factor))]
            if any(free_indices(e) & at and not is_random(e) for e in body.atoms(Entry)):
                whole = Total(sp.Mul(means[0].body, *inner), *at)
                mean = moment(sp.S.One, [whole], means[0].scope)
            else:
                mean = _centred(by_scales, means[0], pooled)
            rest = sp.Mul(*(factor for factor in outer if factor not in inner))
            return Total(_written(by_scales, rest) * mean, *kept)
    return map_children(expr, partial(_written, by_scales))


def _pooled(body: sp.Expr, mean: Expect, summed: Sequence[Index], opens: bool) -> list[Entry]:
    """The indicators of inputs that get no axis of a statistic, where it would have several such.

    It would then have as many entries as there are pairs of levels. An input that picks from a
    parameter is pooled only if it `opens` statistics, and the parameter has no other such axis.
    """
    levels = [factor for factor in sp.Mul.make_args(mean.body) if is_state_of_data(factor)]
    inputs = {e.indices[-1]: e for e in levels if isinstance(e.base, Input)}
    of_levels = {entry.indices[-1] for entry in levels}
    used = [free_indices(entry) & of_levels for entry in body.atoms(Entry) if not is_random(entry)]
    taken = set().union(*(indices for indices in used if len(indices) > 1 or not opens))
    taken.update(*(free_indices(f) for f in sp.Mul.make_args(body / mean) if f.has(Expect)))
    if len(inputs) < 2:
        return []
    return [entry for index, entry in inputs.items() if index in summed and index not in taken]


def is_random_matrix(variable: Variable) -> bool:
    return variable.random and variable.domain == "spd"


def _with_whole_traces(expr: sp.Expr) -> sp.Expr:
    """⟨xᵀΛx⟩ for a random matrix Λ stays one statistic. Its single terms may have no mean."""
    if not isinstance(expr, Total):
        return map_children(expr, _with_whole_traces) if expr.has(Total) else expr
    indices, body = expr.open()
    for mean in sp.Mul.make_args(body):
        if isinstance(mean, Expect) and any(map(is_random_matrix, variables(mean))):
            own = [index for index in indices if index not in free_indices(body / mean)]
            if len(own) > 1:
                whole = moment(sp.S.One, [Total(mean.body, *own)], mean.scope)
                return Total(body / mean * whole, *(i for i in indices if i not in own))
    return expr


def _centred(by_scales: bool, expect: Expect, pooled: Sequence[Entry]) -> sp.Expr:
    """⟨w a b⟩ = ⟨w⟩ (mean a · mean b + cov(a, b)), where a and b are linear in features."""

    def picked(part: sp.Expr) -> sp.Expr:
        """At the levels that a row's inputs have."""
        for entry in pooled:
            part = Total(entry * part, entry.indices[-1])
        return part

    body = expect.body / sp.Mul(*pooled)
    weight, factors = _weight_and_factors(body, by_scales)
    weight = sp.Mul(*map(picked, sp.Mul.make_args(weight)))
    linear = [separate(factor, is_random) for factor in factors]
    if any(_is_open(term.inner) for terms in linear for term in terms):
        return moment(sp.S.One, [picked(body)], expect.scope)

    def mean_of(feature: sp.Expr) -> sp.Expr:
        return sp.S.One if feature == 1 else moment(weight, [picked(feature)], expect.scope)

    means = [sp.Add(*(Total(t.outer * mean_of(t.inner), *t.indices) for t in ts)) for ts in linear]
    covariances = []
    for a, b in product(*linear) if len(linear) == 2 else ():
        if a.inner != 1 and b.inner != 1:
            covariance = moment(weight, [picked(a.inner), picked(b.inner)], expect.scope)
            covariances.append(Total(a.outer * b.outer * covariance, *a.indices, *b.indices))
    return moment(weight, [], expect.scope) * (sp.Mul(*means) + sp.Add(*covariances))


def _weight_and_factors(body: sp.Expr, by_scales: bool) -> tuple[sp.Expr, list[sp.Expr]]:
    """Indicators become the weight, and what is left becomes two factors at most."""
    weights, factors = [], []
    for factor in sp.Mul.make_args(body):
        variable = variable_of(factor)
        if isinstance(variable, Seen) or (variable is not None and variable.states is not None):
            weights.append(factor)
        elif factor.is_Pow and factor.exp == 2:
            factors += [factor.base, factor.base]
        else:
            factors.append(factor)
    if len(factors) > 2:
        switches = [f for f in factors if _has_domain(1 - f if f.is_Add else f, "binary")]
        weights, factors = weights + switches, [f for f in factors if f not in switches]
    if len(factors) > 2 and by_scales:
        rest = [f for f in factors if not _is_scale(f)]
        if len(rest) == 2 and any(getattr(v, "observed", False) for v in variables(sp.Mul(*rest))):
            weights, factors = weights + list(filter(_is_scale, factors)), rest
    return sp.Mul(*weights), factors if len(factors) <= 2 else [sp.Mul(*factors)]


def _is_scale(expr: sp.Expr) -> bool:
    """Whether it is a power of a positive latent."""
    base, power = expr.as_base_exp()
    is_latent = not getattr(variable_of(base), "observed", True)
    return power.is_Number and is_latent and _has_domain(base, "positive")


def _has_domain(expr: sp.Expr, domain: str) -> bool:
    return getattr(variable_of(expr), "domain", None) == domain


def moment(weight: sp.Expr, features: Sequence[sp.Expr], scope: Scope) -> sp.Expr:
    """The entry of a statistic: ⟨w⟩ for no feature, the mean of one, the covariance of two."""
    if weight == 1 and not features:
        return sp.S.One
    features = sorted(features, key=_words)
    switches = sorted(sp.Mul.make_args(weight), key=lambda w: (len(_words(w)[0]), _words(w)))
    own = [indices_in(part) for part in (*switches[::-1], *features)]
    indices = list(dict.fromkeys(index for group in own for index in group))
    arrays = [Tensor(part, *indices) for part in (weight, *features)]
    digest = hashlib.sha256(f"{scope} {' '.join(map(spelling, arrays))}".encode()).hexdigest()[:8]
    name = _name(switches[::-1] if weight != 1 else [], features, scope, digest)
    domain = "real"
    if len(features) == 2 and _words(features[0]) == _words(features[1]) and len(indices) > 1:
        exchanged = [*indices[:-2], indices[-1], indices[-2]]
        if Tensor(features[0], *exchanged) == arrays[2] and Tensor(weight, *exchanged) == arrays[0]:
            domain = "spd"
    # A node's identity keeps apart the statistics of two networks that use one name.
    # It must be the same in every process, which `hash` is not.
    traits = sorted(v.name + v._signature for array in arrays for v in variables(array))
    identity = hashlib.sha256(f"{digest} {traits}".encode()).hexdigest()[:24]
    statistic = Statistic(name, tuple(index.size for index in indices), domain, identity=identity)
    statistic.scope, statistic.digest = scope, digest
    statistic.weight, statistic.features = arrays[0], tuple(arrays[1:])
    return Entry(statistic, *indices)


def _name(switches: list[sp.Expr], features: Sequence[sp.Expr], scope: Scope, digest: str) -> str:
    """P_z, E_y, Var_y or Cov_y_z; then _given_z; then the scope; then a digest if in doubt."""
    parts = [*switches, *features]
    if not features:
        words = ["P", *(word for switch in switches for word in _words(switch))]
    else:
        variance = len(features) == 2 and features[0] == features[1]
        named = features[:1] if variance else features
        kind = "Var" if variance else "E" if len(features) == 1 else "Cov"
        words = [kind, *(word for feature in named for word in _words(feature)[:6])]
        words += ["given"] * bool(switches) + [word for w in switches for word in _words(w)]
        parts = [*switches, *named]
    indices = [index for part in parts for index in indices_in(part)]
    plain = all(map(_is_plain, parts)) and len(set(indices)) == len(indices)
    return "_".join(words + [scope] * (scope != Scope.POINT) + [digest] * (not plain))


def _is_plain(part: sp.Expr) -> bool:
    """A whole node, or one function of it."""
    inner = part.args[0] if isinstance(part, sp.Function) and len(part.args) == 1 else part
    whole = len(free_indices(inner)) == len(inner.args[1:])
    return variable_of(inner) is not None and whole


def indices_in(expr: sp.Expr) -> list[Index]:
    """The free indices, in the order in which they occur."""
    free = free_indices(expr)
    return list(dict.fromkeys(part for part in sp.preorder_traversal(expr) if part in free))


def _words(expr: sp.Expr) -> list[str]:
    """The names of the functions in it, and then those of its nodes."""
    parts = sp.preorder_traversal(expr)
    functions = [type(part).__name__.lower() for part in parts if isinstance(part, sp.Function)]
    nodes = sorted({variable.label for variable in variables(expr) if variable.random})
    return [*dict.fromkeys(functions), *nodes] or ["one"]


def spelling(expr: sp.Basic) -> str:
    """Text that tells expressions apart, and is the same in every process."""
    if isinstance(expr, Variable):
        return expr.label
    if isinstance(expr, Constant):
        return expr.digest
    if not expr.args:
        return str(expr)
    return f"{type(expr).__name__}({','.join(map(spelling, expr.args))})"

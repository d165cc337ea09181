"""What the parts of a listing share: names, sums over the data, and means under q."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

import sympy as sp
from sympy.core.symbol import Str

from ..derive.expectations.gaussian_integrals import GaussianIntegral, U
from ..derive.expectations.products import by_linearity
from ..derive.expectations.rules import ExpectationRule, NoClosedMean, resolved
from ..derive.posterior.blocks import LatentBlock
from ..derive.posterior.exponential_form import put_in
from ..derive.posterior.free_form import DRAWS
from ..derive.posterior.unknowns import Unknowns
from ..derive.program import EMProgram
from ..expressions import (
    Dim,
    Entry,
    Expect,
    LogSumExp,
    Scope,
    Slot,
    Tensor,
    Total,
    Variable,
    derivative,
    fresh,
    map_children,
    replace_entries,
    replace_parts,
    substitute,
    variables,
)
from ..expressions.special import sigmoid, softplus
from ..families.finite import LOG_ZERO
from ..families.templates import where
from ..graph import Factor, Node
from ..lowering.lowerer import opened
from ..printing.sums import LEVELS, RowSum, UnderQ, around, depth, depth_of_scope, is_lagged
from .statements import Call, Define, Named, Statement

Entries = Callable[..., sp.Expr]  # an array, as a function of its indices

# A made-up size has a name that no user can give. Its first letter is that of its index.
N_DRAWS = Dim("r: draws", latex="R")


class Part(ExpectationRule):
    """One block of q in a listing. q holds its `stored` arrays, and `tables` are constants."""

    __eq__, __hash__ = object.__eq__, object.__hash__
    has_states = False
    coupled_axes = 0  # how many leading axes run over entries that depend on each other

    def __init__(self, space: "Workspace", block: LatentBlock) -> None:
        self.space, self.block, self.nodes, self.level = space, block, block.nodes, block.level
        self.stored: list[Named] = []
        self.tables: list[Call] = []

    def update(self) -> list[Statement]:
        raise NotImplementedError

    def entropy(self) -> sp.Expr:
        """For all the data."""
        raise NotImplementedError

    @cached_property
    def statements(self) -> list[Statement]:
        return self.update()


class Workspace(ExpectationRule):
    """It is the rule for means under all of q. Without `program`, they stay in brackets.

    `slots` has the named entries for each slot of the derivation, and `sizes` each made-up size.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns, self.graph = unknowns, unknowns.graph
        name = self.graph.points_name
        self.points = self.graph.n_points or Dim(
            name, latex=None if name == "N" else r"N_\mathrm{data}"
        )
        self.program: EMProgram | None = None
        self.slots: dict[Variable, Entries] = {}
        self.sizes: dict[Dim, sp.Expr] = {N_DRAWS: sp.Integer(256)}
        self.resized = {DRAWS: N_DRAWS}  # the derivation's own sizes, as they are shown
        self.bounds: dict[Factor, sp.Expr] = {}  # where a part has its own term of F for a factor
        size = self.size("j: normal rule", "J", sp.Integer(161))
        nodes = self.named("normal_nodes", r"\epsilon", [size])
        weights = self.named("normal_weights", r"\omega", [size])
        self.normal_rule = Call("normal_rule", (nodes, weights), [size])

    def size(self, name: str, letter: str, value: sp.Expr) -> Dim:
        self.sizes[size := Dim(name, latex=letter)] = value
        return size

    def named(
        self,
        name: str,
        letter: str,
        axes: Sequence[sp.Expr],
        level: Scope = Scope.SHARED,
        owners: Sequence[Variable] = (),
        domain: str = "real",
        meaning: str = "",
        stacks: Sequence[sp.Expr] = (),
        shown: Sequence[Variable] = (),
    ) -> Named:
        """The name in code starts with those of the `owners`. In print, a sole latent is left out."""
        name = "_".join([*dict.fromkeys(owner.label for owner in owners), name])
        is_sole = len(self.graph.latents) == 1 and set(owners) == set(self.graph.latents)
        shown = tuple(dict.fromkeys(shown or (() if is_sole else owners)))
        identity = f"{level} {meaning} {[(owner.name, owner._signature) for owner in shown]}"
        array = Named(name, tuple(axes), domain, letter, identity=identity)
        array.level, array.owners, array.now = level, shown, array
        array.meaning, array.stacks = meaning, tuple(stacks)
        array.random, array.per_step = level is not Scope.SHARED, depth_of_scope(level) == 2
        array.length = next((getattr(owner, "length", None) for owner in owners), None)
        return array

    # Sums

    def length(self, expr: sp.Expr) -> sp.Expr:
        """That of the chain or plate along which the expression runs."""
        held = (self.graph.nodes.get(variable.name, variable) for variable in variables(expr))
        found = {getattr(variable, "length", None) for variable in held}
        return min(self.graph.lengths or [sp.S.One], key=lambda length: length not in found)

    def count(self, scope: Scope, length: sp.Expr) -> sp.Expr:
        """The occurrences in all the data. Outside a `RowSum`, a length is the mean length."""
        return sp.S.One if scope is Scope.SHARED else self.points * scope.occurrences(length)

    def summed(
        self,
        body: sp.Expr,
        scope: Scope,
        level: Scope = Scope.SHARED,
        how: str = "sum",
        length: sp.Expr | None = None,
    ) -> sp.Expr:
        """A `RowSum`, with the factors that are the same in all its terms taken out."""
        if body == 0 or scope is level:
            return body
        length = self.length(body) if length is None else length

        def total(inner: sp.Expr) -> sp.Expr:
            if inner == 1 and level is Scope.SHARED:
                return self.count(scope, length)
            return RowSum(inner, Str(scope.value), Str(level.value), length, Str(how))

        if level is Scope.STEP or how != "sum":
            number, rest = body.as_coeff_Mul() if level is Scope.STEP else (1, body)
            return number * total(rest)
        groups: dict[sp.Expr, sp.Expr] = {}
        for term in sp.Add.make_args(body):
            factors = sp.Mul.make_args(term)
            outside = [f for f in factors if depth(f) <= depth_of_scope(level)]
            inner = sp.Mul(*(f for f in factors if f not in outside))
            key = sp.Mul(*outside)
            groups[key] = groups.get(key, sp.S.Zero) + inner
        return sp.Add(*(outside * total(inner) for outside, inner in groups.items()))

    def over_points(self, total: sp.Expr) -> sp.Expr:
        """Divided by the number of data points, term by term, so that it can cancel."""
        terms = [term / self.points for term in sp.Add.make_args(total)]
        # The derivation splits log 2π in two.
        halves = (term / sp.log(sp.pi) for term in terms if sp.log(sp.pi) in term.args)
        for c in [c for c in halves if c * sp.log(2) in terms]:
            terms += [c * sp.log(2 * sp.pi), -c * sp.log(2), -c * sp.log(sp.pi)]
        return _without_common_counts(sp.Add(*terms))

    def explicit(self, expr: sp.Expr) -> sp.Expr:
        """With a sum over the data, of a mean under q, in the place of each `Expect`."""

        def written(mean: Expect) -> sp.Expr:
            length = self.length(mean.body)
            return self.summed(mean.body, mean.scope) / self.count(mean.scope, length)

        expr = replace_parts(resolved(expr, self), Expect, written)
        return _without_common_counts(replace_parts(expr, Total, _inside_the_sum))

    # Means

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        """For one occurrence. Raises `NoClosedMean` if the named arrays do not give it."""
        if self.program is None:
            return by_linearity(expr, self.unknowns.variables, UnderQ)
        mean = self.renamed(self.program.rule.mean_of(expr))
        mean = replace_parts(mean, GaussianIntegral, self._by_rule).xreplace(self.resized)
        if any(isinstance(v, Slot) and not isinstance(v, Named) for v in variables(mean)):
            raise NoClosedMean("has no mean in the arguments of q")
        return mean

    def renamed(self, expr: sp.Expr) -> sp.Expr:
        for slot in sorted(self.slots.keys() & variables(expr), key=lambda slot: slot.name):
            expr = replace_entries(expr, slot, self.slots[slot])
        return expr

    def _by_rule(self, integral: GaussianIntegral) -> sp.Expr:
        """The mean of |u| is closed. For any other, Hermite weights give the derivatives."""
        profile, order, mean, variance, *extras = integral.args
        if profile.g == abs(U):
            spread, value = sp.sqrt(2 * variance), Slot("mean")
            closed = spread * sp.exp(-(value**2) / 2 / variance) / sp.sqrt(sp.pi)
            closed += value * sp.erf(value / spread)
            return closed.diff(value, order).xreplace({value: mean})
        j = fresh(self.normal_rule.outputs[0].axes[0])
        x, weight = (Entry(array, j) for array in self.normal_rule.outputs)
        values = {U: mean + sp.sqrt(variance) * x, **dict(zip(profile.extras, extras, strict=True))}
        hermite = sp.hermite_prob(order, U).xreplace({U: x}) / variance ** (order / 2)
        return Total(weight * hermite * put_in(profile.g, values), j)

    def energy(self, factor: Factor) -> sp.Expr:
        """What one occurrence of a factor gives to F."""
        return self.bounds.get(factor) or self.mean_of(self.unknowns.log_density(factor).bound)

    # Local bounds

    def name_held_means(self, program: EMProgram) -> None:
        for number, (slot, array) in enumerate(program.held_means.items(), 1):
            mark = number if len(program.held_means) > 1 else ""
            level = Scope.NEXT if any(map(is_lagged, variables(array))) else LEVELS[depth(array)]
            domain = "nonnegative" if opened(array)[1].is_nonnegative else "real"
            letter, meaning = rf"\xi_{{{mark}}}" if mark else r"\xi", "mean that a bound holds"
            xi = self.named(f"xi{mark}", letter, slot.axes, level, (), domain, meaning)
            self.slots[slot] = partial(Entry, xi)

    @cached_property
    def held(self) -> dict[Variable, sp.Expr]:
        """The means that the local bounds hold, by their named arrays."""
        found = {}
        for slot, array in self.program.held_means.items() if self.program else ():
            at, body = opened(array)
            found[self.slots[slot].args[0]] = Tensor(self.mean_of(body), *at)
        return found

    def with_held(self, statements: Iterable[Statement]) -> list[Statement]:
        """The statements, after the definitions of the held means that they use."""
        statements = list(statements)
        inner = (
            line for own in statements if getattr(own, "local", None) for line in own.local.body
        )
        used = {
            v for own in (*statements, *inner) for v in variables(getattr(own, "array", sp.S.One))
        }
        return [*(Define(*pair) for pair in self.held.items() if pair[0] in used), *statements]

    def slope(
        self,
        expr: sp.Expr,
        variable: Variable,
        at: Sequence[sp.Expr],
        through: Mapping[Variable, sp.Expr] | None = None,
    ) -> sp.Expr:
        """The derivative, also through the held means and the arrays that `through` defines."""
        terms = [derivative(expr, variable, at)]
        for inner, array in {**self.held, **(through or {})}.items():
            if inner in variables(expr) and inner != variable:
                own, body = opened(array)
                if (change := self.slope(body, variable, at, through)) != 0:
                    terms.append(Total(derivative(expr, inner, own) * change, *own))
        return sp.Add(*terms)

    def constrained(self, node: Node, x: Entries, at: Sequence[sp.Expr]) -> tuple[sp.Expr, sp.Expr]:
        """An entry of a node and its share of the log Jacobian, from unconstrained coordinates."""
        if node.domain == "simplex":  # the mean of x is spare, and gets a standard normal density
            k = fresh(size := node.axes[-1])
            log = x(*at) - LogSumExp(x(*at[:-1], k), k)
            spare = (Total(x(*at[:-1], k), k) / size) ** 2 + sp.log(2 * sp.pi)
            return sp.exp(log, evaluate=False), log - spare / (2 * size)
        moves = dict(zip(self.graph.factors_of(node)[-1].whole.indices, at, strict=False))
        (low, high), free = (substitute(end, moves) for end in self.unknowns.ends(node)), x(*at)
        if node.domain == "count":
            if high is sp.oo:
                return low + free, sp.S.Zero
            return sp.Min(low + free, high), LOG_ZERO * where(low + free - high, 1, 0)
        if low is -sp.oo:
            return (free, sp.S.Zero) if high is sp.oo else (high - sp.exp(free), free)
        if high is sp.oo:
            return low + sp.exp(free), free
        log_jacobian = sp.log(high - low) - softplus(free) - softplus(-free)
        return low + (high - low) * sigmoid(free), log_jacobian


def softmax(logits: Entries, index: sp.Expr) -> sp.Expr:
    """It is left unevaluated, or a weight of 0 would stand outside and meet an overflow."""
    other = fresh(index.size)
    return sp.exp(logits(index) - LogSumExp(logits(other), other), evaluate=False)


def _inside_the_sum(total: sp.Expr) -> sp.Expr:
    """Σᵢ Σₙ [aₙ = i] fₙᵢ is Σₙ Σᵢ [aₙ = i] fₙᵢ, in which the data picks one i for each n."""
    bound, body = total.open()
    sums = [factor for factor in sp.Mul.make_args(body) if isinstance(factor, RowSum)]
    if len(sums) == 1 and not (rest := body / sums[0]).has(RowSum):
        labels = (
            f for f in sp.Mul.make_args(sums[0].body) if isinstance(f, Entry) and f.base.states
        )
        if rest == 1 or any(label.indices[-1] in bound for label in labels):
            return around(sums[0], Total(rest * sums[0].body, *bound))
    return total


def _without_common_counts(expr: sp.Expr) -> sp.Expr:
    """Takes a factor such as 1/N out of each sum whose terms all have it. In a ratio it cancels."""
    if isinstance(expr, RowSum) or not expr.has(RowSum):
        return expr
    expr = map_children(expr, _without_common_counts)
    factors = [set(sp.Mul.make_args(term)) for term in sp.Add.make_args(expr)]
    sizes = (f for f in set.intersection(*factors) if f.is_Pow and f.exp == -1)
    common = sp.Mul(*(f for f in sizes if all(isinstance(v, Dim) for v in variables(f))))
    return common * sp.Add(*(term / common for term in sp.Add.make_args(expr)))

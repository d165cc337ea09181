"""What the parts of a listing share: names, sums over the data, and means under q."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import sympy as sp
from sympy.core.symbol import Str

from .. import expressions as ex
from ..derive.expectations.gaussian_integrals import GaussianIntegral, U
from ..derive.expectations.products import by_linearity
from ..derive.expectations.rules import ExpectationRule, NoClosedMean, resolved
from ..derive.posterior.blocks import LatentBlock
from ..derive.posterior.free_form import DRAWS
from ..derive.posterior.unknowns import Unknowns
from ..derive.program import EMProgram
from ..expressions import Dim, Entry, Scope, Slot, Tensor, Total, Variable, opened, variables
from ..expressions.special import sigmoid, softplus
from ..families.finite import LOG_ZERO
from ..families.templates import where
from ..graph import Factor, Node
from ..printing.escape import GREEK
from ..printing.sums import LEVELS, RowSum, UnderQ, around, depth, depth_of_scope, is_lagged
from .statements import ROLES, Call, Define, Named, Statement

Entries = Callable[..., sp.Expr]  # an array, as a function of its indices
Term = tuple[Scope, sp.Expr]  # a part of F, for one occurrence of the scope

# A made-up size has a name that no user can give. Its first letter is that of its index.
N_DRAWS = Dim("r: draws", latex="R")
_RULE_SIZE = Dim("j: normal nodes", latex="J")
_BETWEEN_STEPS = "pairs", "log_moves", "cross", "coupling", "cross_curvature"
_ALWAYS_OWNED = "mass", "average", "scatter", "log_p", "entropy"


class Part(ExpectationRule):
    """One block of q in a listing. q holds its `stored` arrays, and `tables` list its states."""

    __eq__, __hash__ = object.__eq__, object.__hash__
    has_states = False
    coupled_axes = 0  # how many leading axes run over entries that depend on each other

    def __init__(self, space: "Workspace", block: LatentBlock) -> None:
        self.space, self.block, self.nodes, self.level = space, block, block.nodes, block.level
        self.stored: list[Named] = []
        self.tables: list[Call] = []

    @cached_property
    def statements(self) -> list[Statement]:
        """Those of its update."""
        raise NotImplementedError

    def entropies(self) -> list[Term]:
        raise NotImplementedError


class Workspace(ExpectationRule):
    """It is the rule for means under all of q. Without a `program`, they stay in brackets.

    `slots` has the named entries for each slot of the derivation, and `sizes` the value of each
    made-up size. `through` defines the arrays that a derivative must look into, among them the
    means that local bounds have `held`. `bounds` has each factor's term of F, if a part sets it.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns, self.graph, name = unknowns, unknowns.graph, unknowns.graph.points_name
        letter = None if name == "N" else r"N_{\mathrm{all}}"
        self.points = self.graph.n_points or Dim(name, latex=letter)
        self.program: EMProgram | None = None
        self.is_iterative = False
        self.slots: dict[Variable, Entries] = {}
        self.sizes: dict[Dim, sp.Expr] = {N_DRAWS: sp.Integer(256), _RULE_SIZE: sp.Integer(161)}
        self.through: dict[Variable, sp.Expr] = {}
        self.held: dict[Variable, sp.Expr] = {}
        self.bounds: dict[Factor, sp.Expr] = {}
        self._keys: dict[str, list[Hashable]] = {}
        rule = [self.named(word, [_RULE_SIZE]) for word in ("epsilon", "omega")]
        self.normal_rule = Call("normal_rule", rule, [_RULE_SIZE])

    def size(self, name: str, letter: str, value: sp.Expr) -> Dim:
        self.sizes[size := Dim(name, latex=letter)] = value
        return size

    def named(
        self,
        word: str,
        axes: Sequence[sp.Expr] = (),
        level: Scope = Scope.SHARED,
        owners: Sequence[Variable] = (),
        domain: str = "",
        key: Hashable = None,
        stacks: Sequence[sp.Expr] = (),
    ) -> Named:
        """Arrays of one word and the same owners are told apart by their `key`, and numbered."""
        role = word.removeprefix("joint_")  # of an array over the entries of several nodes
        own = f"\\{role}" if role in GREEK.values() else role[0]
        letter, usual, meaning = ROLES.get(role, (own, "real", role if role[1:] else ""))
        letter = letter if role == word else rf"\mathbf{{{letter}}}"
        owners = tuple(dict.fromkeys(owners))
        level = Scope.NEXT if role in _BETWEEN_STEPS else level
        name = "_".join([*(owner.label for owner in owners), word])
        keys = self._keys[name] = list(dict.fromkeys([*self._keys.get(name, ()), key]))
        if number := keys.index(key):
            name, letter = f"{name}{number + 1}", f"{letter}^{{({number + 1})}}"
        is_plain = [*owners] == self.graph.latents and not owners[1:] and word not in _ALWAYS_OWNED
        identity = f"{level} {is_plain} {[*stacks]} {[owner._signature for owner in owners]}"
        array = Named(name, tuple(axes), domain or usual, letter, identity=identity)
        array.level, array.owners, array.now = level, () if is_plain else owners, array
        array.meaning, array.stacks = meaning, tuple(stacks)
        array.random, array.per_step = level is not Scope.SHARED, depth_of_scope(level) == 2
        array.length = getattr(owners[0], "length", None) if owners else None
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

    def row_sum(
        self, body: sp.Expr, scope: Scope, level: Scope, how: str = "sum", along: sp.Expr = sp.S.One
    ) -> sp.Expr:
        """It runs along the same chain or plate as the body, or as the expression `along`."""
        length = self.length(sp.Tuple(body, along))
        return RowSum(body, Str(scope.value), Str(level.value), length, Str(how))

    def summed(self, terms: Iterable[Term], level: Scope = Scope.SHARED) -> sp.Expr:
        """For one row of `level`. Factors that are the same throughout a sum stand outside it."""
        total, most = sp.S.Zero, min(depth_of_scope(level), 1)
        for scope, body in terms:
            if scope is level or body == 0:
                total += body
                continue
            groups: dict[sp.Expr, sp.Expr] = {}
            for term in [body] if level is Scope.STEP else sp.Add.make_args(body):
                outside, inner = ex.split_product(term, lambda factor: depth(factor) <= most)
                groups[outside] = groups.get(outside, sp.S.Zero) + inner
            for outside, inner in groups.items():
                if inner == 1 and level is Scope.SHARED:
                    total += outside * self.count(scope, self.length(body))
                else:
                    total += outside * self.row_sum(inner, scope, level, along=body)
        return total

    def per_point(self, terms: Iterable[Term], level: Scope = Scope.SHARED) -> sp.Expr:
        """Their sum over the number of points, with log 2π whole, which the derivation splits."""
        parts = [part / self.points for part in sp.Add.make_args(self.summed(terms, level))]
        halves = (part / sp.log(sp.pi) for part in parts if sp.log(sp.pi) in part.args)
        for c in [c for c in halves if c * sp.log(2) in parts]:
            parts += [c * sp.log(2 * sp.pi), -c * sp.log(2), -c * sp.log(sp.pi)]
        return _without_common_counts(sp.Add(*parts))

    def explicit(self, expr: sp.Expr) -> sp.Expr:
        """With a sum over the data, of a mean under q, in the place of each `Expect`."""

        def written(mean: ex.Expect) -> sp.Expr:
            count = self.count(mean.scope, self.length(mean.body))
            return self.summed([(mean.scope, mean.body)]) / count

        expr = ex.replace_parts(resolved(self.renamed(expr), self), ex.Expect, written)
        return _without_common_counts(ex.replace_parts(expr, Total, _inside_the_sum))

    # Means

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        """For one occurrence. Raises `NoClosedMean` if the named arrays do not give it."""
        if self.program is None:
            return by_linearity(expr, self.unknowns.variables, UnderQ)
        mean = self.renamed(self.program.rule.mean_of(expr))
        mean = ex.replace_parts(mean, GaussianIntegral, self._by_rule).xreplace({DRAWS: N_DRAWS})
        if any(isinstance(v, Slot) and not isinstance(v, Named) for v in variables(mean)):
            raise NoClosedMean("a mean has no formula in the arguments of q.")
        return mean

    def renamed(self, expr: sp.Expr) -> sp.Expr:
        held = sorted(self.slots.keys() & variables(expr), key=lambda slot: slot.name)
        return ex.put_in(expr, {slot: self.slots[slot] for slot in held})

    def _by_rule(self, integral: GaussianIntegral) -> sp.Expr:
        """The mean of |u| is closed. For any other, Hermite weights give the derivatives."""
        (profile, order, mean, variance, *extras), j = integral.args, ex.fresh(_RULE_SIZE)
        if profile.expr == abs(U):
            spread = sp.sqrt(2 * variance)
            bell = sp.exp(-(U**2) / 2 / variance) / sp.sqrt(sp.pi)
            closed = spread * bell + U * sp.erf(U / spread)
            return closed.diff(U, order).xreplace({U: mean})
        x, weight = (Entry(array, j) for array in self.normal_rule.outputs)
        values = dict(zip(profile.symbols, [mean + sp.sqrt(variance) * x, *extras], strict=True))
        hermite = sp.hermite_prob(order, U).xreplace({U: x}) / variance ** (order / 2)
        return Total(weight * hermite * ex.put_in(profile.expr, values), j)

    def energy(self, factor: Factor) -> Term:
        bound = self.unknowns.log_density(factor).bound
        return factor.scope, self.bounds[factor] if self.bounds else self.mean_of(bound)

    # Local bounds

    def hold_means(self, program: EMProgram) -> None:
        for slot, array in program.held_means.items():
            at, body = opened(array)
            level = Scope.NEXT if any(map(is_lagged, variables(array))) else LEVELS[depth(array)]
            domain = "nonnegative" if body.is_nonnegative else "real"
            xi = self.named("xi", slot.axes, level, (), domain, slot)
            self.slots[slot], self.held[xi] = partial(Entry, xi), Tensor(self.mean_of(body), *at)
        self.through |= self.held

    def with_held(self, statements: Iterable[Statement]) -> list[Statement]:
        """The statements, after the definitions of the held means that they use."""
        statements = list(statements)
        lines = (line for own in statements for line in getattr(own, "body", [own]))
        used = {v for line in lines if isinstance(line, Define) for v in variables(line.array)}
        return [*(Define(*pair) for pair in self.held.items() if pair[0] in used), *statements]

    def slope(self, expr: sp.Expr, variable: Variable, at: Sequence[sp.Expr]) -> sp.Expr:
        """The derivative, by the chain rule where the expression holds arrays of `through`."""
        if expr.has(UnderQ):
            return self.mean_of(self.slope(expr.replace(UnderQ, lambda x: x), variable, at))
        terms = [ex.derivative(expr, variable, at)]
        for inner in variables(expr) & self.through.keys() - {variable}:
            own, body = opened(self.through[inner])
            if (change := self.slope(body, variable, at)) != 0:
                terms.append(Total(ex.derivative(expr, inner, own) * change, *own))
        return sp.Add(*terms)

    # Numeric steps

    def maximum(
        self, unknowns: Sequence[Variable], terms: Iterable[Term], smooth: bool = True
    ) -> Call:
        """A search for the maximum of F, of whose terms only those that move are kept."""
        moves = ex.holds(*unknowns, *(xi for xi, a in self.held.items() if ex.holds(*unknowns)(a)))
        terms = [(scope, sp.Add(*filter(moves, sp.Add.make_args(term)))) for scope, term in terms]
        body, slopes = [Define(self.named("objective", key=unknowns[0]), self.per_point(terms))], []
        with suppress(ex.NotDifferentiable):
            for unknown in unknowns if smooth else ():
                at, level = ex.fresh_indices(unknown.axes), getattr(unknown, "level", Scope.SHARED)
                slope = self.per_point([(s, self.slope(e, unknown, at)) for s, e in terms], level)
                array = self.named("gradient", unknown.axes, level, [unknown])
                slopes.append(Define(array, Tensor(slope, *at)))
            body += slopes
        arguments, results = [unknowns, [v.domain for v in unknowns]], [v for v, _ in body]
        return Call("maximise", unknowns, arguments, unknowns, self.with_held(body), results)

    def constrained(self, node: Node, x: Entries, at: Sequence[sp.Expr]) -> tuple[sp.Expr, sp.Expr]:
        """An entry of a node and its share of the log Jacobian, from unconstrained coordinates."""
        if node.domain == "simplex":  # the mean of x is spare, and gets a standard normal density
            share, k = softmax(partial(x, *at[:-1]), at[-1]), ex.fresh(size := node.axes[-1])
            spare = (Total(x(*at[:-1], k), k) / size) ** 2 + sp.log(2 * sp.pi)
            return share, share.args[0] - spare / (2 * size)
        moves = dict(zip(self.graph.factors_of(node)[-1].whole.indices, at, strict=False))
        (low, high), free = (ex.substitute(end, moves) for end in self.unknowns.ends(node)), x(*at)
        if node.domain == "count":
            beyond = 0 if high is sp.oo else where(low + free - high, 1, 0)
            return sp.Min(low + free, high), LOG_ZERO * sp.S(beyond)
        if low is -sp.oo:
            return (free, sp.S.Zero) if high is sp.oo else (high - sp.exp(free), free)
        if high is sp.oo:
            return low + sp.exp(free), free
        log_jacobian = sp.log(high - low) - softplus(free) - softplus(-free)
        return low + (high - low) * sigmoid(free), log_jacobian


def softmax(logits: Entries, index: sp.Expr) -> sp.Expr:
    """It is left unevaluated, or a weight of 0 would stand outside and meet an overflow."""
    other = ex.fresh(index.size)
    return sp.exp(logits(index) - ex.LogSumExp(logits(other), other), evaluate=False)


def _inside_the_sum(total: sp.Expr) -> sp.Expr:
    """Σᵢ Σₙ [aₙ = i] fₙᵢ is Σₙ Σᵢ [aₙ = i] fₙᵢ, in which the data picks one i for each n."""
    bound, body = total.open()
    sums = [factor for factor in sp.Mul.make_args(body) if isinstance(factor, RowSum)]
    if len(sums) == 1 and not (rest := body / sums[0]).has(RowSum):
        entries = (f for f in sp.Mul.make_args(sums[0].body) if isinstance(f, Entry))
        if rest == 1 or any(f.base.states and f.indices[-1] in bound for f in entries):
            return around(sums[0], Total(rest * sums[0].body, *bound))
    return total


def _without_common_counts(expr: sp.Expr) -> sp.Expr:
    """Takes a factor such as 1/N out of each sum whose terms all have it. In a ratio it cancels."""
    if isinstance(expr, RowSum) or not expr.has(RowSum):
        return expr
    terms = sp.Add.make_args(ex.map_children(expr, _without_common_counts))
    shared = set.intersection(*(set(sp.Mul.make_args(term)) for term in terms))
    sizes = (f for f in shared if all(isinstance(v, Dim) for v in variables(f)))
    common = sp.Mul(*(f for f in sizes if f.is_Pow and f.exp == -1))
    return common * sp.Add(*(term / common for term in terms))

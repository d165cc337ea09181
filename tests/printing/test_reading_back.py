"""Random formulas, printed and read back, have the value that plain loops give them."""

import itertools
import math
import random

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits import expressions as ex
from symlimits.expressions.special import sigmoid
from symlimits.printing import text
from tests.printing.reader import SIZE, read

D, H, K = sl.dims("D H K")
SHAPES = {"W": (D, H), "A": (H, H), "C": (D, D), "M": (K, D), "a": (H,), "b": (D,), "w": (K,)}
PARAMS = [sl.param(name, shape) for name, shape in SHAPES.items()]
SPD = [sl.param("V", (H, H), "spd"), sl.param("S", (K, D, D), "spd")]
POSITIVE = [sl.param("s", (), "positive"), sl.param("v", D, "positive")]
NODES = [ex.RandomVariable("y", (D,)), ex.RandomVariable("z", (H,))]
STATE = ex.RandomVariable("c", (), "categorical", states=K)


class Generator(random.Random):
    def entry(self, indices, inside):
        pool = PARAMS + SPD + POSITIVE + [*NODES, *NODES, STATE] * inside
        sizes = {index.size for index in indices}
        usable = [v for v in pool if set(v.axes) <= sizes and (v.axes or self.random() < 0.4)]
        base = self.choice(usable or POSITIVE[:1])
        at = [self.choice([i for i in indices if i.size == size]) for size in base.axes]
        if at and self.random() < 0.08:
            at[self.randrange(len(at))] = 1
        return ex.Entry(base, *at)

    def network(self, indices, depth, inside):
        """A product along a path of indices, which is what matrix notation can show."""
        summed = ex.fresh_indices(self.choices([D, H, K], [3, 3, 1], k=self.randint(1, 3)))
        path = [*indices[:1], *summed, *indices[1:2]]
        spans = [*itertools.pairwise(path), *([i] for i in (path[0], path[-1]) if i in summed)]
        if self.random() < 0.3:
            spans.append(self.sample(path, min(len(path), self.randint(1, 2))))
        factors = [self.spanning(list(span), depth - 1, inside) for span in spans]
        return ex.Total(sp.Mul(*factors), *summed)

    def spanning(self, indices, depth, inside):
        for _ in range(20):
            made = self.scalar(indices, depth if self.random() < 0.3 else 0, inside)
            if ex.free_indices(made) == set(indices):
                break
        return made

    def scalar(self, indices, depth, inside):
        if depth <= 0:
            return self.entry(indices, inside)

        def part(more=()):
            return self.spanning([*indices, *more][-2:], depth - 1, inside)

        def deep(more=()):
            return self.scalar([*indices, *more], depth - 1, inside)

        i, j = ex.fresh_indices([self.choice([D, H])] * 2)
        p, q = ex.fresh_indices([H, H])
        spd = ex.Entry(SPD[0], p, q) + self.choice([0, ex.Delta(p, q) * POSITIVE[0]])
        on_h = [index for index in indices if index.size == H] or [sp.S.One]
        number = sp.Rational(self.choice([-3, -1, 1, 2]), self.choice([1, 1, 2]))
        options = [
            lambda: deep() + number * deep(),
            lambda: part() - part(),
            lambda: number + (D - 1) * deep(),
            lambda: deep() * deep(),
            lambda: deep() / (1 + deep() ** 2),
            lambda: deep() / self.entry(indices, inside) * number,
            lambda: deep() ** 2,
            lambda: sp.sqrt(1 + deep() ** 2),
            lambda: sp.log(ex.Entry(POSITIVE[1], 0)) * deep() + sp.log(2 + sp.tanh(deep())) ** 2,
            lambda: self.choice([sp.tanh, sigmoid, sp.Abs])(deep()),
            lambda: ex.Total(self.choice([sp.Abs, lambda x: x**2])(deep([i])), i),
            lambda: ex.Total(part([i, j]) ** 2, i, j),
            lambda: self.choice([ex.Maximum, ex.Product, ex.LogSumExp])(sp.tanh(deep([i])), i),
            lambda: ex.LogDet(2 * sp.pi * spd, p, q) * deep(),
            lambda: ex.Inverse(spd, p, q, on_h[0], on_h[-1]),
            lambda: ex.Delta(indices[0], indices[-1]) * deep() if _square(indices) else deep(),
            *[lambda: self.network(indices, depth, inside)] * 8,
            *[lambda: ex.Expect(self.scalar(indices, depth - (inside), True))]
            * (0 if inside else 8),
        ]
        return self.choice(options)()


def _square(indices):
    return len(indices) > 1 and indices[0].size == indices[-1].size


def by_loops(expr, env, points):
    def each():
        positions = itertools.product(range(SIZE), repeat=len(expr.bound))
        envs = ({**env, **dict(zip(expr.bound, at, strict=True))} for at in positions)
        values = [by_loops(expr.body, inner, points) for inner in envs]
        return np.reshape(values, (SIZE,) * len(expr.bound))

    if isinstance(expr, ex.Index):
        return env[expr]
    if isinstance(expr, ex.Variable):
        return env[expr.name]
    if isinstance(expr, ex.Expect):
        return np.mean([by_loops(expr.body, {**env, **point}, points) for point in points])
    if isinstance(expr, ex.Inverse):
        return np.linalg.inv(each())[tuple(int(by_loops(i, env, points)) for i in expr.outer)]
    if isinstance(expr, ex.Binder):
        return _REDUCTIONS[type(expr)](each())
    if not expr.args:
        return float(expr)
    args = [by_loops(arg, env, points) for arg in expr.args]
    if isinstance(expr, ex.Entry):
        return float(args[0] == args[1]) if expr.base == STATE else args[0][*map(int, args[1:])]
    return _OPERATIONS[type(expr)](*args)


_REDUCTIONS = {
    ex.Tensor: lambda x: x,
    ex.Total: np.sum,
    ex.Product: np.prod,
    ex.Maximum: np.max,
    ex.LogSumExp: lambda x: np.log(np.exp(x).sum()),
    ex.LogDet: lambda x: np.log(np.linalg.det(x)),
}
_OPERATIONS = {
    sp.Add: lambda *terms: sum(terms),
    sp.Mul: lambda *factors: math.prod(factors),
    sp.Pow: pow,
    sp.Abs: abs,
    sp.log: math.log,
    sp.tanh: math.tanh,
    sigmoid: lambda x: (1 + math.tanh(x / 2)) / 2,
    ex.Delta: lambda a, b: float(a == b),
}


def random_values():
    rng = np.random.default_rng(0)
    values = dict.fromkeys("DHK", SIZE)
    values |= {v.name: rng.normal(size=(SIZE,) * len(v.axes)) for v in PARAMS + SPD}
    values |= {v.name: values[v.name] @ values[v.name].mT + np.eye(SIZE) for v in SPD}
    values |= {"s": 0.7, "v": rng.uniform(0.5, 2, SIZE)}
    points = [{"y": rng.normal(size=SIZE), "z": rng.normal(size=SIZE), "c": c} for c in (0, 1)]
    return values, points


def random_array(seed):
    rng = Generator(seed)
    axes = ex.fresh_indices(rng.choices([D, H], k=rng.choice([0, 0, 1, 2])))
    return ex.Tensor(rng.scalar(list(axes), 2, False), *axes)


def check(seed):
    values, points = random_values()
    array = random_array(seed)
    expected, shown = by_loops(array, values, points), sl.latex(array)
    found = read(shown, values, points)
    if shown != "0":
        assert np.shape(found) == ((SIZE, 1) if np.ndim(expected) == 1 else np.shape(expected)), (
            shown
        )
    assert np.allclose(np.squeeze(found), expected, rtol=1e-8, atol=1e-10), shown
    return array, expected


@pytest.mark.parametrize("start", [0, 50])
def test_latex_reads_back_and_different_values_differ_in_text(start):
    printed = {}
    for seed in range(start, start + 50):
        array, value = check(seed)
        assert np.allclose(printed.setdefault(text(array), value), value), text(array)


@pytest.mark.parametrize("wrong", [r"A^\top a", r"a^\top A", r"\log s\,Aa", "Aa + a"])
def test_the_reader_notices_a_wrong_formula(wrong):
    values, points = random_values()
    right = (values["A"] @ values["a"])[:, None]
    assert np.allclose(read("Aa", values, points), right)
    with np.errstate(invalid="ignore"):
        assert not np.allclose(read(wrong, values, points), right)

"""Exported code in other people's programs: threads, processes, devices and encodings."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symlimits as sl
from symlimits.expressions.special import loggamma
from tests.support import exported

a, s = sl.param("a"), sl.param("s", domain="positive")
K = sl.dims("K")


def entropy_of(distribution):
    return sl.Network(sl.observed("y", distribution)).check()["y"].entropy


def test_mpmath_on_threads():
    gamma, poisson = (sl.to_mpmath(entropy_of(d)) for d in (sl.Gamma(s, rate=1), sl.Poisson(s)))

    def work(k):
        return gamma(s=10.0**k), poisson(s=1.5 + k), loggamma(sp.Integer(50 + k)).evalf(20 + k)

    powers, interval = [0, 30, 1, 60, 2, 15] * 4, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(work, powers))
    finally:
        sys.setswitchinterval(interval)
    assert mpmath.mp.dps == 15 and found == [work(k) for k in powers]
    assert float(found[3][0]) == pytest.approx(np.log(2 * np.pi * np.e * 1e60) / 2, rel=1e-14)


def test_the_global_precision_stays_the_callers():
    seen = []
    function = sl.to_mpmath(sl.function("f")(a))
    with mpmath.workdps(20):
        value = function(a=1, f=lambda x: seen.append(mpmath.mp.dps) or x)
    assert seen == [20] and type(value) is mpmath.mpf


def test_mpmath_keeps_the_digits_of_a_float():
    root = sp.sqrt(2).evalf(60)
    function = sl.to_mpmath(sp.Rational(root) * a)
    with mpmath.workdps(50):
        assert abs(function(a=1) - mpmath.sqrt(2)) < 1e-49


@pytest.mark.parametrize("export", [sl.to_numpy, sl.to_mpmath])
def test_functions_pickle(export):
    entropy = entropy_of(sl.Poisson(s * np.array([1.0, 2.0])))
    function = pickle.loads(pickle.dumps(export(entropy)))
    assert float(function(s=3)) == pytest.approx(stats.poisson([3, 6]).entropy().sum())
    with pytest.raises(sl.SymlimitsError, match="Missing argument: s"):
        function()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_pytorch_keeps_device_and_dtype(device):
    torch = pytest.importorskip("torch")
    w = sl.param("w", K)
    matrix = w[:, None] * w + s * sl.eye(K)
    expr = entropy_of(sl.MultivariateNormal(0, matrix)) + entropy_of(sl.Categorical(logits=w))
    for scalar in (sl.Binomial(9, 0.2), sl.Poisson(s * np.arange(1, 3)), sl.Bernoulli(logits=w)):
        expr += entropy_of(scalar)
    expr += entropy_of(sl.VonMises(0, s)) + sl.maximum(s, 2) + sl.function("f")(w)
    values = {"w": [0.5, 1.0, -2.0], "s": 1.5, "K": 3, "f": lambda x: x.sum(-1)}
    found = exported(expr, "torch")(**values | {"w": torch.tensor(values["w"], device=device)})
    assert (found.dtype, found.device.type) == (torch.float32, device)
    if device == "cpu":
        assert float(found) == pytest.approx(sl.to_numpy(expr)(**values), rel=1e-5)


def test_gradients_in_single_precision():
    jax = pytest.importorskip("jax")
    entropy = entropy_of(sl.VonMises(0, s))
    function, kappa = exported(entropy, "jax"), np.array([0.5, 24, 26, 999, 1e6])
    with jax.enable_x64(False):
        found = jax.jit(jax.vmap(jax.grad(function)))(kappa)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, sl.to_mpmath(entropy.diff(s))(s=kappa).astype(float), 2e-3)


def test_source_is_ascii_and_takes_the_users_names():
    names = ["σ", "sigma", "größe", "λ", "мю", "均值"]
    mean = sum(2**n * sl.param(name) for n, name in enumerate(names))
    net = sl.Network(sl.observed("ÿ", sl.Normal(mean, var=s)))
    for backend in ("numpy", "jax", "torch"):
        for result in (net.m_step(), net.gap(), entropy_of(sl.NegativeBinomial(mean=s, size=s))):
            assert sl.to_source(result, backend).isascii()
    values = {name: 10.0**n for n, name in enumerate(names)}
    function = exported(mean, "numpy")
    assert function(**values) == sum(20.0**n for n in range(6)) == sl.to_numpy(mean)(**values)
    with pytest.raises(TypeError, match="größe"):
        function(**values | {"größe": None})
    step = exported(net.m_step(), "numpy")(**values, s=1, E_ÿ=0, Var_ÿ=1)
    assert set(step) == {*names, "s"}


@pytest.mark.parametrize("export", [sl.to_numpy, sl.to_mpmath, lambda x: exported(x, "torch")])
def test_entropies_of_infinite_logits(export):
    if export not in (sl.to_numpy, sl.to_mpmath):
        pytest.importorskip("torch")
    w = sl.param("w", K)
    categorical = export(entropy_of(sl.Categorical(logits=w)))
    assert float(categorical(w=[0, np.log(3), -np.inf])) == pytest.approx(0.5623351446)
    for bits in (sl.Bernoulli(logits=w), sl.Binomial(1, logits=w)):
        found = export(-entropy_of(bits))(w=[np.inf, np.log(3), -np.inf])
        assert float(found) == pytest.approx(-0.5623351446)


def test_constants_beyond_the_range_of_floats():
    huge = sp.Integer(10) ** 600
    for expr, at, wanted in [
        (huge * a, 1e-300, 1e300),
        (a / huge, 1e300, 1e-300),
        (sp.Rational(huge + 1, 3 * huge) * a, 3, 1),
        (sp.log(huge + 1) + a, 0, 600 * np.log(10)),
        (huge + a, 0, np.inf),
    ]:
        assert sl.to_numpy(expr)(a=at) == pytest.approx(wanted, rel=1e-14, abs=0)
    assert sl.to_mpmath(sp.sqrt(huge**2 + a * huge) - huge)(a=1) == 0.5

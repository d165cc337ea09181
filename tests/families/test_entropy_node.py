"""Entropies without a closed form, as expressions and as code."""

import functools
import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symlimits as sl
from symlimits.families.count_series import MultinomialShare
from symlimits.lowering import evaluate

rate = sl.param("rate", domain="positive")
n, p = sl.param("n", domain="positive"), sl.param("p", domain="unit")
POISSON = sl.Poisson(1).family.entropy(rate)
BINOMIAL = sl.Binomial(1, 0.5).family.entropy(n, p)


def exported(expr, backend):
    names = {}
    exec(sl.to_source(expr, backend), names)
    return names["evaluate"]


def slope(at):
    """dH/dλ = E log(k + 1) - log λ."""
    return stats.poisson(at).expect(lambda k: np.log((k + 1) / at)) if at < 1e3 else 0.5 / at


def test_the_series_has_the_value():
    for node in (POISSON.subs(rate, 3), BINOMIAL.subs({n: 7, p: sp.Rational(1, 3)})):
        written = node.definition().replace(sp.oo, 80).doit()
        assert abs(written.evalf(40) - node.evalf(40)) < 1e-38
    assert sl.latex(2 * BINOMIAL) == r"2\mathcal{H}_{\mathrm{Binomial}}(n,p)"


def test_the_series_is_written_as_in_textbooks():
    assert POISSON.definition().has(sp.factorial)
    assert BINOMIAL.subs(n, 10**9).definition().has(sp.binomial)  # and writes out no factorial


def test_subs_diff_and_pickle():
    assert POISSON.subs(rate, 0) == BINOMIAL.subs(p, 1) == BINOMIAL.subs(n, 0) == 0
    assert POISSON.free_symbols == {rate}
    assert pickle.loads(pickle.dumps(POISSON.diff(rate))) == POISSON.diff(rate) != POISSON
    chained = POISSON.subs(rate, 2 * rate).diff(rate)
    assert float(chained.subs(rate, 2)) == pytest.approx(2 * slope(4.0), rel=1e-12)
    for lower in (sl.to_numpy, sl.to_mpmath):
        assert float(lower(chained)(rate=2)) == pytest.approx(2 * slope(4.0), rel=1e-9)
    assert float(POISSON.diff(rate, 2).subs(rate, 10**9)) == pytest.approx(
        -0.5e-18, rel=1e-8, abs=0
    )


def test_outside_the_domain_there_is_no_value():
    assert np.isnan(sl.to_numpy(POISSON)(rate=-1))
    assert np.isnan(sl.to_numpy(BINOMIAL)(n=[2.5, 2], p=[0.5, 1.5])).all()
    assert not BINOMIAL.subs({n: 2.5, p: 0.5}).evalf().is_Number


def test_series_over_a_grid():
    rates = np.append(0, np.geomspace(1e-9, 1e9, 37))
    expected = sl.to_mpmath(POISSON)(rate=rates).astype(float)
    np.testing.assert_allclose(exported(POISSON, "numpy")(rate=rates), expected, rtol=1e-13)
    grid = {"n": np.array([[1], [20], [143], [145], [4000], [1e9]]), "p": [0, 1e-8, 0.01, 0.5, 0.9]}
    expected = sl.to_mpmath(BINOMIAL)(**grid).astype(float)
    np.testing.assert_allclose(exported(BINOMIAL, "numpy")(**grid), expected, rtol=1e-12)


RATES = np.array([1e-6, 0.3, 4, 35.9, 36.1, 1e9])


def test_jax():
    jax = pytest.importorskip("jax")
    poisson, binomial = exported(POISSON, "jax"), exported(BINOMIAL, "jax")
    jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    with jax.enable_x64():
        values, slopes = jit(jax.vmap(jax.value_and_grad(poisson)))(RATES)
        by_p = float(jit(jax.grad(lambda p: binomial(n=300, p=p)))(0.3))
    np.testing.assert_allclose(values, sl.to_numpy(POISSON)(rate=RATES), rtol=1e-12)
    np.testing.assert_allclose(slopes, [slope(at) for at in RATES], rtol=1e-7)
    assert by_p == pytest.approx(float(BINOMIAL.diff(p).subs({n: 300, p: 0.3})))


def test_torch():
    torch = pytest.importorskip("torch")
    rates = torch.tensor(RATES, requires_grad=True)
    values = exported(POISSON, "torch")(rate=rates)
    values.sum().backward()
    np.testing.assert_allclose(values.detach(), sl.to_numpy(POISSON)(rate=RATES), rtol=1e-12)
    np.testing.assert_allclose(rates.grad, [slope(at) for at in RATES], rtol=1e-7)
    assert float(exported(BINOMIAL, "torch")(n=9, p=0.2)) == pytest.approx(
        stats.binom(9, 0.2).entropy()
    )


@pytest.mark.parametrize("name", ["Poisson", "Binomial", "Multinomial", "NegativeBinomial"])
def test_a_fit_interpolates_the_series(name):
    rng = np.random.default_rng(0)
    values = {
        "rate": np.append([0, -1, np.nan, 1e-30, 1e12], np.exp(rng.uniform(0, 5, 395))),
        "n": rng.choice([0, 1, 2, 2.5, 63, 64, 65, 300, 1e9], 400),
        "p": np.append([0, 1, 0.5, 1e-20, 1 - 2.0**-53], rng.random(395)),
        "size": rng.choice([0.01, 1e8], 400),
    }
    size = sl.param("size", domain="positive")
    entropy = {
        "Poisson": POISSON,
        "Binomial": BINOMIAL,
        "Multinomial": MultinomialShare()(n, p),
        "NegativeBinomial": sl.NegativeBinomial(mean=1, size=1).family.entropy(rate, size),
    }[name]
    for given in (values, values | {"n": 7.0, "size": 0.011}):
        wanted = sl.to_numpy(entropy)(**given)
        np.testing.assert_allclose(evaluate(entropy, given), wanted, rtol=0, atol=1e-11)

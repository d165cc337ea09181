"""Families made from a bare log density."""

import functools
import json
import pickle

import numpy as np
import pytest
import sympy as sp
from scipy import stats
from sympy import Abs, exp, log, pi

import symlimits as sl
from symlimits.families import NumericEntropy
from symlimits.fit.results.storage.families import declare_family, describe_family
from tests.families.densities import OTHERS, STANDARD

DENSITIES = {name: (*entry, "derived") for name, entry in STANDARD.items()} | OTHERS
SCALE = {"s": "positive"}


@functools.cache
def made(name):
    return sl.family(name, *DENSITIES[name][:3])


def params(family):
    return [sl.param(name, domain=domain) for name, domain in family.domains.items()]


def point(family):
    return {
        name: {"real": 0.3 + 0.9 * n, "positive": 2.3 - 0.4 * n, "unit": 0.35}[domain]
        for n, (name, domain) in enumerate(family.domains.items())
    }


def laplace(x, m, s):
    return -Abs(x - m) / s - log(2 * s)


@pytest.mark.parametrize("name", DENSITIES)
def test_against_scipy(name):
    family, (*_, counterpart, status) = made(name), DENSITIES[name]
    assert family.status == status
    values = point(family)
    theirs = counterpart(*values.values())
    entropy = family.entropy(*params(family))
    assert sl.to_numpy(entropy)(**values) == pytest.approx(theirs.entropy(), abs=1e-7)
    draws = family.sample(np.random.default_rng(0), (50,), *values.values())
    log_p = sl.to_numpy(family.log_density(sl.param("x"), *params(family)))(x=draws, **values)
    expected = theirs.logpmf(draws) if hasattr(theirs, "pmf") else theirs.logpdf(draws)
    np.testing.assert_allclose(log_p, expected, atol=1e-9)
    quantiles = theirs.ppf(np.random.default_rng(0).random(50))
    if family.support == "circle":
        draws, quantiles = np.cos(draws), np.cos(quantiles)
    np.testing.assert_allclose(draws, quantiles, rtol=1e-6, atol=1e-7)


def test_a_numeric_entropy_holds_its_shape_parameters_only():
    family = made("skew_normal")
    a, m, s = params(family)
    entropy = family.entropy(a, m, s)
    (node,) = entropy.atoms(NumericEntropy)
    assert (node.args, entropy - node) == ((a,), log(s))
    assert (family.location, family.spread) == ("m", ("s", 1))
    assert float(node.subs(a, 2)) == pytest.approx(stats.skewnorm(2).entropy(), abs=1e-9)
    slope = (stats.skewnorm(2.001).entropy() - stats.skewnorm(1.999).entropy()) / 0.002
    assert sl.to_numpy(entropy.diff(a))(a=2) == pytest.approx(slope, abs=1e-6)
    assert r"skew\_normal" in sl.latex(entropy)


@pytest.mark.parametrize("name", ["rice", "triangular", "poisson"])
def test_a_numeric_entropy_exports(name):
    family, names = made(name), {}
    entropy, values = family.entropy(*params(family)), point(family)
    source = sl.to_source(entropy)
    exec(source, names)
    assert "import symlimits" not in source
    pairs = names["evaluate"](**{key: [value, value / 2] for key, value in values.items()})
    assert pairs[0] == pytest.approx(float(sl.to_mpmath(entropy)(**values)), abs=1e-11)
    with pytest.raises(sl.SymlimitsError, match="numpy and mpmath"):
        sl.to_source(entropy, "jax")


def test_a_guess_is_marked_and_is_never_the_value():
    entropy = made("raised_cosine").entropy(0, 1)
    assert entropy.source.guess == log(4 * pi) - 1
    assert all("guessed" in show(2 * entropy) for show in (str, sp.latex, sl.latex))
    assert entropy - entropy.source.guess != 0
    wrong = type(entropy.source)("wrong", entropy.source.density, sp.Integer(7))()
    assert float(wrong) == sl.to_numpy(wrong)() == pytest.approx(np.log(4 * np.pi) - 1)


@pytest.mark.parametrize("name", ["rice", "poisson", "pareto"])
def test_the_sampler_takes_a_parameter_for_each_draw(name):
    family = made(name)
    values = [np.linspace(0.5, 6, 600).reshape(200, 3), *[np.arange(1.0, 4)] * (name == "pareto")]
    draws = family.sample(np.random.default_rng(0), (200, 3), *values)
    expected = DENSITIES[name][3](*values).ppf(np.random.default_rng(0).random((200, 3)))
    np.testing.assert_allclose(draws, expected, rtol=1e-6)


def test_given_entropy_and_sampler():
    family = sl.family(
        "mine",
        laplace,
        domains=SCALE,
        entropy=lambda s: log(2 * sp.E * s),
        sample=lambda rng, size, m, s: np.full(size, m),
    )
    assert family.status == declare_family(describe_family(family)).status == "given"
    assert family.sample(None, (2,), 5.0, 1.0).tolist() == [5, 5]
    assert family(0, s=2).arguments == {"m": 0, "s": 2}
    with pytest.raises(sl.SymlimitsError, match="mine.*'s'"):
        family(0)


@pytest.mark.parametrize("name", ["pareto", "von_mises", "triangular", "binomial", "beta"])
def test_rebuilds_from_json_and_from_pickle(name):
    family = made(name)
    symbols = params(family)
    stored = json.loads(json.dumps(describe_family(family)))
    for copy in (declare_family(stored), pickle.loads(pickle.dumps(family))):
        assert (copy.key, copy.support) == (family.key, family.support)
        assert copy.entropy(*symbols) == family.entropy(*symbols)
    with pytest.raises(sl.SymlimitsError, match="no expression"):
        declare_family(stored | {"log_density": ["sympify", "x"]})


def test_a_root_of_a_number_rebuilds():
    rate = 2 ** sp.Rational(2469, 20000)
    family = sl.family("root", lambda x: log(rate) - rate * x, "positive")
    assert declare_family(describe_family(family)).entropy() == family.entropy()
    assert float(family.entropy()) == pytest.approx(1 - 0.12345 * np.log(2))


def test_a_name_is_text():
    family = sl.family("50% of {x} & 'y'", *OTHERS["rice"][:3])
    entropy = family.entropy(*params(family))
    assert r"50\% of " in sp.latex(entropy)
    compile(sl.to_source(entropy), "exported", "exec")


def test_huge_constants_stay_unevaluated():
    k = 10**12
    family = sl.family(
        "sharp", lambda x: (k - 1) * log(x) - x - sp.loggamma(k, evaluate=False), "positive"
    )
    assert float(family.entropy().evalf(30)) == pytest.approx(np.log(2 * np.pi * np.e * k) / 2)


@pytest.mark.parametrize(
    ("log_density", "options", "message"),
    [
        (lambda x, s: -Abs(x) / s - log(2), {"domains": SCALE}, "mass is 1.7, not 1, at s = 1.7"),
        (lambda x: -(x**2) / 2 - 0.9189, {}, "mass is 1.00003"),
        (lambda x: -log(pi * x * (1 + log(x) ** 2)), {"support": "positive"}, "could not be"),
        (lambda x: log(3 * (1 - x**2) / 4), {}, "not a real number at x ="),
        (laplace, {}, "not a real number.*s = -"),
        (lambda x: log(sp.Max(0, 1 - Abs(x))), {}, "support"),
        (lambda x: log(sp.Piecewise((1, Abs(x) < 0.5), (0, True))), {}, "support"),
        (lambda x: -np.log(x), {}, "sympy's functions"),
        (lambda x: 0 if x > 0 else 1, {}, "Piecewise"),
        (lambda x: "-x**2", {}, "no scalar sympy expression"),
        ("-x**2", {}, "must be a function"),
        (lambda x, *more: -x, {}, "named parameters"),
        (lambda x: -sp.Symbol("y") * x, {}, "uses y"),
        (lambda x: sp.Function("exp")(x), {}, "cannot use"),
        (lambda x: -sp.floor(x), {}, "cannot use floor"),
        (lambda x: -log(sp.gamma(x)), {}, "to be positive"),
        (lambda x: -exp(x) - x ** (10**9), {}, "too large"),
        (laplace, {"domains": {"t": "positive"}}, "names 't'"),
        (laplace, {"domains": {"s": "big"}}, "Choose from"),
        (laplace, {"support": "reals"}, "Give one of"),
        (lambda x: 0, {"support": (1, 0)}, "empty"),
        (laplace, {"domains": SCALE, "entropy": lambda s: log(2 * s)}, "entropy is wrong"),
        (laplace, {"domains": SCALE, "entropy": lambda: log(2) + 1}, "entropy is wrong"),
    ],
)
def test_refusals(log_density, options, message):
    with pytest.raises(sl.SymlimitsError, match=f"Family 'bad'.*{message}"):
        sl.family("bad", log_density, **options)

"""Every registered family against scipy and mpmath. A new one needs a line in COUNTERPARTS."""

import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symlimits as sl
from symlimits.expressions import Variable
from symlimits.families import BUILT_IN
from symlimits.families.domains import inside, random_point

COUNTERPARTS = {
    "Normal(mean, var)": lambda mean, var: stats.norm(mean, np.sqrt(var)),
    "MultivariateNormal(mean, cov)": stats.multivariate_normal,
    "Laplace(loc, scale)": stats.laplace,
    "Cauchy(loc, scale)": stats.cauchy,
    "StudentT(df, loc, scale)": stats.t,
    "Bernoulli(p)": stats.bernoulli,
    "Bernoulli(logits)": lambda logits: stats.bernoulli(special.expit(logits)),
    "Categorical(p)": lambda p: stats.multinomial(1, p),
    "Categorical(logits)": lambda logits: stats.multinomial(1, special.softmax(logits)),
    "Logistic(loc, scale)": stats.logistic,
    "Gumbel(loc, scale)": stats.gumbel_r,
    "GeneralizedNormal(loc, scale, power)": lambda m, s, power: stats.gennorm(power, m, s),
    "Uniform(low, high)": lambda low, high: stats.uniform(low, high - low),
    "Exponential(rate)": lambda rate: stats.expon(0, 1 / rate),
    "Exponential(scale)": lambda scale: stats.expon(0, scale),
    "Gamma(concentration, rate)": lambda k, rate: stats.gamma(k, 0, 1 / rate),
    "Gamma(concentration, scale)": lambda k, scale: stats.gamma(k, 0, scale),
    "InverseGamma(concentration, scale)": lambda k, scale: stats.invgamma(k, 0, scale),
    "LogNormal(log_mean, log_var)": lambda m, var: stats.lognorm(np.sqrt(var), 0, np.exp(m)),
    "Weibull(concentration, scale)": lambda k, scale: stats.weibull_min(k, 0, scale),
    "Beta(a, b)": stats.beta,
    "Dirichlet(concentration)": stats.dirichlet,
    "VonMises(loc, kappa)": lambda loc, kappa: stats.vonmises(kappa, loc),
    "Poisson(rate)": stats.poisson,
    "Binomial(n, p)": lambda n, p: stats.binom(int(n), p),
    "Geometric(p)": stats.geom,
}
SIZE = sp.Integer(3)
EXTREMES = {
    "positive": (1e-8, 1e3, 1e17),
    "nonnegative": (0.0, 1e-12, 35.9, 36.0, 1e4, 1e9),
    "unit": (1e-17, 1e-6, 1 - 1e-9),
    "count": (0.0, 1.0, 144.0, 1e9),
}

every_family = pytest.mark.parametrize("family", BUILT_IN.values(), ids=BUILT_IN)


def symbols(family):
    ranks = family.ranks
    return [Variable(n, (SIZE,) * ranks.get(n, 0), d) for n, d in family.domains.items()]


def point(family, seed):
    rng = np.random.default_rng(seed)
    while True:
        values = {v.name: random_point(rng, v.domain, (3,) * len(v.shape)) for v in symbols(family)}
        low, high = family.ends(*values.values()) if family.ends else (0, 1)
        if float(low) < float(high):
            return values


def counterpart(family, values):
    return COUNTERPARTS[family.key](*values.values())


def draw(family, values, n):
    draws = family.sample(np.random.default_rng(1), (n,), *values.values())
    return np.eye(3)[draws] if family.support == "categorical" else draws


def log_density(family):
    if family.support == "categorical":
        x = Variable("x", (), "categorical", states=SIZE)
    else:
        x = Variable("x", (SIZE,) * bool(family.ranks), family.support)
    return family.log_density(x, *symbols(family))


@every_family
def test_log_density_and_entropy(family):
    entropy = family.entropy(*symbols(family))
    for lower in (sl.to_numpy, sl.to_mpmath):
        log_p, h = lower(log_density(family)), lower(entropy)
        for seed in range(3):
            values = point(family, seed)
            theirs = counterpart(family, values)
            assert float(h(**values)) == pytest.approx(theirs.entropy(), abs=1e-8)
            for x in draw(family, values, 3):
                expected = theirs.logpmf(x) if hasattr(theirs, "pmf") else theirs.logpdf(x)
                assert float(log_p(x=x, **values)) == pytest.approx(expected, abs=1e-9)


@every_family
def test_sampler(family):
    values = point(family, 0)
    theirs, ours = counterpart(family, values), draw(family, values, 4000)
    assert inside(ours, family.support).all()
    reference = theirs.rvs(4000, random_state=2)
    if family.ranks:
        ours, reference = ours @ [1, -2, 4], reference @ [1, -2, 4]
    assert stats.ks_2samp(ours, reference).pvalue > 1e-3


@every_family
def test_sampler_takes_arrays(family):
    points = [point(family, seed) for seed in (0, 1)]
    stacks = [np.stack([p[name] for p in points]) for name in family.domains]
    draws = family.sample(np.random.default_rng(0), (2000, 2), *stacks)
    for column, values in enumerate(points):
        alone = family.sample(np.random.default_rng(1), (2000,), *values.values())
        assert draws[:, column].shape == alone.shape
        first = (slice(None), *[0] * (alone.ndim - 1))
        assert stats.ks_2samp(draws[:, column][first], alone[first]).pvalue > 1e-3


@every_family
def test_support_location_and_spread(family):
    assert pickle.loads(pickle.dumps(family)) is family
    if family.ranks or family.support == "circle":
        return
    values = point(family, 0)
    theirs = counterpart(family, values)
    widest = {"real": (-np.inf, np.inf), "unit": (0, 1), "binary": (0, 1)}
    ends = family.ends(*values.values()) if family.ends else widest.get(family.support, (0, np.inf))
    assert tuple(map(float, ends)) == pytest.approx(theirs.support())
    moved = dict(values)
    if family.spread:
        moved[family.spread[0]] = values[family.spread[0]] * 3.0 ** family.spread[1]
    if family.location:
        moved[family.location] = 3 * values[family.location]
    if family.spread:
        assert counterpart(family, moved).ppf(0.8) == pytest.approx(3 * theirs.ppf(0.8))


@every_family
def test_entropy_at_extreme_parameters(family):
    entropy = family.entropy(*symbols(family))
    fast, exact = sl.to_numpy(entropy), sl.to_mpmath(entropy)
    usual = point(family, 0)
    positive = [name for name, domain in family.domains.items() if domain == "positive"]
    changes = [{n: v} for n, domain in family.domains.items() for v in EXTREMES.get(domain, ())]
    for change in [*changes, dict.fromkeys(positive, 1e15)]:
        values = usual | {n: np.full_like(usual[n], v) for n, v in change.items()}
        assert fast(**values) == pytest.approx(float(exact(**values)), rel=1e-11, abs=1e-12), change


@every_family
def test_entropy_with_a_number_as_an_argument(family):
    arguments, usual = symbols(family), point(family, 0)
    exact = sl.to_mpmath(family.entropy(*arguments))
    for argument in arguments:
        for number in (2, 10**17) if argument.domain == "positive" and not argument.shape else ():
            entropy = family.entropy(
                *(sp.Integer(number) if a == argument else a for a in arguments)
            )
            expected = float(exact(**usual | {argument.name: number}))
            assert sl.to_numpy(entropy)(**usual) == pytest.approx(expected, rel=1e-11, abs=1e-12)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (sl.Gamma(1e17, scale=1), 20.99091182365),
        (sl.StudentT(1e16), 1.418938533205),
        (sl.VonMises(0, 1e3), -2.034688918525),
        (sl.Poisson(1e9), float(mpmath.log(2 * mpmath.pi * mpmath.e * 1e9) / 2 - 1 / 12e9)),
    ],
    ids=repr,
)
def test_known_extreme_entropies(distribution, expected):
    family, values = distribution.family, distribution.arguments
    entropy = family.entropy(*symbols(family))
    assert sl.to_numpy(entropy)(**values) == pytest.approx(expected, abs=1e-11)
    exact = entropy.subs({v: sp.Integer(int(values[v.name])) for v in symbols(family)})
    assert float(exact.evalf(20)) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize(
    ("call", "spellings"),
    [
        (lambda: sl.Exponential(2), r"Exponential\(rate=2\) or Exponential\(scale=2\)"),
        (lambda: sl.Gamma(1, 2), "rate=2.*scale=2"),
        (lambda: sl.Gamma(1, rate=2, scale=2), "rate=.*scale="),
        (lambda: sl.LogNormal(0, 2), "log_var=2.*log_std=2"),
        (lambda: sl.Normal(0, 2), "var=2.*std=2"),
    ],
)
def test_ambiguous_arguments_need_names(call, spellings):
    with pytest.raises(sl.SymlimitsError, match=spellings):
        call()

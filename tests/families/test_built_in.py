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
from symlimits.lowering import evaluate
from tests.support import exported


def inverse_wishart(df, scale):
    """scipy 1.17's entropy is too large by (D² - 1) log(2) / 2. Take it from the Wishart's.

    The Jacobian of X -> X⁻¹ is |X|^-(D + 1), and Bartlett's factors give E log |X|.
    """
    theirs, size = stats.invwishart(float(df), scale), len(scale)
    logs = [special.digamma((df - j) / 2) + np.log(2) for j in range(size)]
    entropy = stats.wishart(float(df), np.linalg.inv(scale)).entropy()
    theirs.entropy = lambda: entropy - (size + 1) * (sum(logs) - np.linalg.slogdet(scale)[1])
    return theirs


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
    "Binomial(n, logits)": lambda n, logits: stats.binom(int(n), special.expit(logits)),
    "NegativeBinomial(mean, size)": lambda mean, size: stats.nbinom(size, size / (size + mean)),
    "Geometric(p)": stats.geom,
    "Multinomial(n, p)": lambda n, p: stats.multinomial(int(n), p),
    "MultivariateStudentT(df, loc, scale)": lambda df, m, s: stats.multivariate_t(m, s, float(df)),
    "Wishart(df, scale)": lambda df, scale: stats.wishart(float(df), scale),
    "InverseWishart(df, scale)": inverse_wishart,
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
        if family.support == "spd":
            values["df"] += 3
        low, high = family.ends(*values.values()) if family.ends else (0, 1)
        if float(low) < float(high) and values.get("n") != 0:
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
        x = Variable("x", (SIZE,) * family.rank, family.support)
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
def test_entropy_and_its_gradient_in_pytorch(family):
    torch = pytest.importorskip("torch")
    entropy, values = family.entropy(*symbols(family)), point(family, 1)
    leaves = {name: torch.tensor(value, requires_grad=True) for name, value in values.items()}
    found = exported(entropy, "torch")(**leaves)
    assert float(found.detach()) == pytest.approx(sl.to_numpy(entropy)(**values), rel=1e-12)
    found.backward()
    for v in symbols(family):
        if v.domain not in ("count", "simplex", "spd") and v in entropy.free_symbols:
            wanted = sl.to_numpy(entropy.diff(v))(**values)
            np.testing.assert_allclose(leaves[v.name].grad, wanted, rtol=1e-7)


@every_family
def test_sampler(family):
    values = point(family, 0)
    theirs, ours = counterpart(family, values), draw(family, values, 4000)
    assert inside(ours, family.support).all()
    reference = theirs.rvs(4000, random_state=2)
    for _ in range(family.rank):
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
def test_mean_and_variance(family):
    if family.mean is None:
        assert family.name in ("Cauchy", "VonMises") and family.variance is None
        return
    values = point(family, 0)
    for heavy in {"df", "concentration"} & set(values):
        values[heavy] = values[heavy] + 5
    theirs = counterpart(family, values)
    if hasattr(theirs, "var"):
        variance = theirs.var()
    elif family.name == "MultivariateStudentT":
        variance = np.diag(theirs.shape) * stats.t(theirs.df).var()
    else:
        variance = np.diag(theirs.cov() if callable(theirs.cov) else theirs.cov)
    mean = getattr(theirs, "mean", values.get("loc"))
    for fact, expected in ((family.mean, mean), (family.variance, variance)):
        found = evaluate(fact(*symbols(family)), values)
        np.testing.assert_allclose(found, expected() if callable(expected) else expected, rtol=1e-9)


@pytest.mark.parametrize(
    "distribution", [sl.StudentT(2), sl.StudentT(0.5), sl.InverseGamma(1.5, 1)], ids=repr
)
def test_a_variance_that_diverges_is_infinite(distribution):
    variance = distribution.family.variance(*map(sp.nsimplify, distribution.arguments.values()))
    assert evaluate(variance, {}) == np.inf


@pytest.mark.parametrize("key", [key for key, family in BUILT_IN.items() if family.tempering])
def test_tempering_gives_the_gap(key):
    family, step = BUILT_IN[key], 1e-6
    values, arguments = point(family, 0), symbols(family)
    log_p, x = sl.to_numpy(log_density(family)), draw(family, values, 1)[0]
    direction = {n: evaluate(d, values) for n, d in family.tempering(*arguments).items()}
    above, below = (
        log_p(x=x, **values | {name: values[name] + t * d for name, d in direction.items()})
        for t in (step, -step)
    )
    gap = log_p(x=x, **values) + evaluate(family.entropy(*arguments), values)
    assert (above - below) / (2 * step) == pytest.approx(gap, abs=1e-6)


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
    if family.support == "spd":
        changes = [{"df": df} for df in (2 + 1e-8, 1e3, 1e17)]
    if family.name == "NegativeBinomial":  # its exact value is slow
        changes = [c for c in changes if c.get("mean") not in (35.9, 36.0, 1e4)]
    for change in [*changes, dict.fromkeys(positive, 1e15)]:
        values = usual | {n: np.full_like(usual[n], v) for n, v in change.items()}
        assert fast(**values) == pytest.approx(float(exact(**values)), rel=1e-11, abs=1e-12), change


@every_family
def test_entropy_with_a_number_as_an_argument(family):
    arguments, usual = symbols(family), point(family, 0)
    exact = sl.to_mpmath(family.entropy(*arguments))
    for argument in arguments:
        for number in (3, 10**17) if argument.domain == "positive" and not argument.shape else ():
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
        (lambda: sl.Normal(0, 2), "var=2.*std=2.*precision=2"),
        (lambda: sl.MultivariateNormal(0), "cov=.*precision="),
        (lambda: sl.Binomial(3), "p=.*logits="),
        (lambda: sl.NegativeBinomial(2, 3), "mean=.*size="),
    ],
)
def test_ambiguous_arguments_need_names(call, spellings):
    with pytest.raises(sl.SymlimitsError, match=spellings):
        call()

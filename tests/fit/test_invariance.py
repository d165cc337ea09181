"""Where a model is closed under a change of origin or units, a default fit follows that change.

The likelihood then moves by the Jacobian alone. Scalings reach 1e7 either way, shifts of the data
1e7 standard deviations, and shifts of the inputs 1e4.
"""

import os
from functools import cache

import numpy as np
import pytest

import symlimits as sl
from tests.fit.declared import (
    J,
    K,
    M,
    P,
    T,
    crossed_effect,
    fitted,
    noisy,
    observing,
    positive,
    random_slopes,
    with_intercept,
)

SEEDS = range(int(os.environ.get("SYMLIMITS_SEEDS", 1)))


def clusters(rng):
    return 3 * rng.normal(size=(3, 2))[rng.integers(3, size=150)] + rng.normal(size=(150, 2))


def heavy_tailed(rng):
    return rng.normal(size=(150, 2)) / np.sqrt(rng.gamma(2, 1 / 2, (150, 1)))


def regimes(rng):
    states = np.cumsum(rng.random((4, 50)) < 0.1, 1) % 2
    return 3.0 * states[..., None] + rng.normal(size=(4, 50, 2))


def walks(rng):
    return (
        np.cumsum(rng.normal(size=(12, 20)), 1)
        + rng.normal(size=(12, 20))
        + rng.normal(size=(12, 1))
    )


def slopes(rng):
    x = with_intercept(rng.normal(size=(50, 6)))
    return {"x": x, "y": (x * rng.normal(size=(50, 1, 2))).sum(-1) + rng.normal(size=(50, 6))}


def crossed(rng):
    a, b = rng.integers(15, size=200), rng.integers(8, size=200)
    return {
        "a": a,
        "b": b,
        "y": rng.normal(size=15)[a] + rng.normal(size=8)[b] + rng.normal(size=200),
    }


def two_lines(rng):
    x = rng.normal(size=150)
    y = np.where(rng.random(150) < 0.5, 2 * x, 1 - x) + 0.4 * rng.normal(size=150)
    return {"x": with_intercept(x), "y": y}


def student_t():
    u = sl.latent("u", sl.Gamma(positive("nu") / 2, rate=positive("nu") / 2))
    return observing(sl.Normal(P("m", 2), var=positive("s", 2) / u))


def local_level():
    first, q = sl.Normal(P("r"), var=positive("v")), positive("q")
    return noisy(sl.chain("level", first, lambda level: sl.Normal(level, var=q), T))


def mixed_model():
    u = sl.latent("u", sl.Normal(0, var=positive("v")))
    return noisy(P("beta", 2) @ sl.input("x", 2, repeat=M) + u)


def mixture_of_lines():
    z = sl.latent("z", sl.Categorical(P("p", 2, "simplex")))
    return observing(sl.Normal(P("w", (2, 2))[z] @ sl.input("x", 2), var=positive("s", 2)[z]))


def crossed_model():
    return noisy(P("m") + crossed_effect("a", K) + crossed_effect("b", J))


# The network, its data, its sizes, and whether each column of y may have units of its own.
MODELS = {
    "diagonal mixture": (sl.models.gmm, clusters, {"K": 3}, True),
    "full mixture": (lambda: sl.models.gmm(covariance="full"), clusters, {"K": 3}, True),
    "mixture of lines": (mixture_of_lines, two_lines, {}, False),
    "random intercept": (mixed_model, slopes, {}, False),
    "random slopes": (random_slopes, slopes, {}, False),
    "crossed effects": (crossed_model, crossed, {"K": 15, "J": 8}, False),
    "scale mixture": (student_t, heavy_tailed, {}, True),
    "hidden Markov": (sl.models.hmm, regimes, {"K": 2}, True),
    "local level": (local_level, walks, {}, False),
}


@cache
def network(model):
    return MODELS[model][0]()


def log_likelihood(model, data, **options):
    fit, said = fitted(network(model), data, dims=MODELS[model][2], **options)
    assert fit.converged, said
    return fit.log_likelihood


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("model", MODELS)
def test_the_likelihood_moves_by_the_jacobian(model, seed):
    rng, (_, draw, _, by_column) = np.random.default_rng(seed), MODELS[model]
    data = data if isinstance(data := draw(rng), dict) else {"y": data}
    y, wanted = data["y"], log_likelihood(model, data)
    extremes = [(7, 0, 0, 4), (-7, 7, 7, 0), (0, 7, -7, 4)]
    for scale, shift, input_scale, input_shift in [
        *extremes,
        rng.uniform([-7, 0, -7, 0], [7, 7, 7, 4]),
    ]:
        units = 10.0 ** (scale * np.array([1, -1]) if by_column else scale)
        moved = {**data, "y": (y + rng.choice([-1, 1]) * 10.0**shift * y.std()) * units}
        if "x" in data:
            moved["x"] = (data["x"] + [0, 10.0**input_shift]) * [1, 10.0**input_scale]
        jacobian = np.sum(np.log(units) * np.ones(y.shape[1:]))
        assert log_likelihood(model, moved) + jacobian == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_slopes_on_calendar_years(method):
    rng, x = np.random.default_rng(2), np.tile(with_intercept(np.arange(-2, 3)), (60, 1, 1))
    y = (x * rng.normal(size=(60, 1, 2))).sum(-1) + rng.normal(size=(60, 5))
    centred, years = ({"x": x + [0, origin], "y": y} for origin in (0, 2020))
    found = log_likelihood("random slopes", years, method=method)
    assert found == pytest.approx(log_likelihood("random slopes", centred), abs=1e-6)
    errors = [
        fitted(network("random slopes"), d)[0].summary(d).standard_errors for d in (centred, years)
    ]
    assert errors[1]["beta"][1] == pytest.approx(errors[0]["beta"][1], 0.01)

"""The arguments of q that are shown, against the log joint of the random networks' twins."""

import os

import numpy as np
import pytest
from scipy import stats

import symlimits as sl
from symlimits.derive.posterior.free_form import FreeFormBlock
from symlimits.derive.posterior.unknowns import NoPlan
from symlimits.expressions import Entry, Expect, Scope, Tensor, Variable, replace_parts
from symlimits.families.domains import random_point
from symlimits.graph.values import one_hot
from symlimits.lowering.statistics import indices_in
from tests.twins import SIZES, network

# SYMLIMITS_NETWORKS=100 runs that many. These few are quick.
SEEDS = range(int(os.environ.get("SYMLIMITS_NETWORKS", 0))) or (8, 14, 18, 22, 26)
STEP = 1  # at which a node that repeats is changed

LOG_DENSITIES = {
    "Normal": lambda x, mean, var: stats.norm.logpdf(x, mean, np.sqrt(var)),
    "TruncatedNormal": lambda x, mean, var, low, high: -((x - mean) ** 2) / var / 2,
    "MultivariateNormal": stats.multivariate_normal.logpdf,
    "Bernoulli": stats.bernoulli.logpmf,
    "Categorical": lambda x, p: np.log(p[int(x)]),
    "Poisson": lambda x, rate: stats.poisson.logpmf(x, rate),
    "Beta": stats.beta.logpdf,
    "Exponential": lambda x, rate: -rate * x,
    "Gamma": lambda x, concentration, rate: stats.gamma.logpdf(x, concentration, scale=1 / rate),
    "InverseGamma": lambda x, concentration, scale: stats.invgamma.logpdf(
        x, concentration, 0, scale
    ),
    "LogNormal": lambda x, log_mean, log_var: stats.lognorm.logpdf(
        x, log_var**0.5, 0, np.exp(log_mean)
    ),
    "GeneralizedInverseGaussian": lambda x, p, a, b: (p - 1) * np.log(x) - (a * x + b / x) / 2,
}


def drawn(net, sizes, count, seed=0):
    rng = np.random.default_rng(seed)
    dims = {name: sizes[name] for name in net.dims if name in sizes}
    shapes = {name: [int(size.subs(dims)) for size in p.shape] for name, p in net.params.items()}
    params = {
        name: random_point(rng, p.domain, tuple(shapes[name])) for name, p in net.params.items()
    }
    return params, dims, net.sample(count, params, dims=dims, rng=rng)


def at_values(net, expr, constants, samples):
    """`expr` for one data point, under a q of the other latents that is certain of their values."""
    stored = {n: one_hot(net.nodes[n], x, constants) for n, x in samples.items()}
    stored = {n: x if net.nodes[n].shared else x[0] for n, x in stored.items()}

    def row(t):
        values = {n: x[t] if net.nodes[n].per_step else x for n, x in stored.items()}
        chains = {f"{node.name}_prev": stored[node.name][t - 1] for node in net._graph.chains}
        return {**constants, **values, **chains}

    means, steps = {}, np.arange(SIZES["T"])
    rows = {Scope.FIRST: steps[:1], Scope.NEXT: steps[1:], Scope.STEP: steps}

    def named(mean):
        at = indices_in(mean)
        function = sl.to_numpy(Tensor(mean.body, *at))
        symbol = Variable(f"mean{len(means)}", tuple(index.size for index in at))
        means[symbol.name] = np.mean([function(**row(t)) for t in rows.get(mean.scope, [STEP])], 0)
        return Entry(symbol, *at)

    return sl.to_numpy(replace_parts(expr, Expect, named))(**row(STEP), **means)


def check_arguments(pair, step, params, dims, samples):
    """Where a q is given all other latents, its log density changes as the twin's log joint."""
    net, plan, checked = pair.net, step._plan, 0
    others = net.sample(1, params, dims=dims, rng=1)
    for block in () if isinstance(plan, NoPlan) or plan.unknowns.bounded_factors else plan.blocks:
        free = isinstance(block, FreeFormBlock)
        node = [*block.closed, *block.numeric, *block.finite[::-1]][0] if free else block.nodes[0]
        if not (q := step[node]).arguments:
            continue
        constants = {**params, **dims, "N": 1}
        found = {name: at_values(net, a, constants, samples) for name, a in q.arguments.items()}
        row = (0,) * (not node.shared) + (STEP,) * node.per_step
        entry = (0,) * (len(node.shape) - (q.family == "MultivariateNormal"))
        changed = {**samples, node.name: samples[node.name].copy()}
        old, new = (values[node.name][row + entry] for values in (samples, others))
        changed[node.name][row + entry] = new = 1 - old if "p" in found and len(found) == 1 else new
        own = {name: np.asarray(array)[entry] for name, array in found.items()}
        before, after = (LOG_DENSITIES[q.family](x, **own) for x in (old, new))
        truth = pair.log_joint(params, changed) - pair.log_joint(params, samples)
        assert after - before == pytest.approx(truth.item(), 1e-6, 1e-6), node.name
        checked += 1
    return checked


def test_random_networks():
    checked = 0
    for seed in SEEDS:
        print(f"seed {seed}")
        pair = network(seed)
        params, dims, samples = drawn(pair.net, SIZES, 1, seed)
        for posterior in ("auto", "mean_field")[: 1 + seed % 2]:
            step = pair.net.e_step(posterior=posterior, dims=dims)
            assert "too long" not in str(step.steps)
            checked += check_arguments(pair, step, params, dims, samples)
    assert checked >= len(SEEDS) / 3

"""Exact likelihoods of random networks with latents on two levels, some with censored data."""

from collections import Counter

import numpy as np
import pytest
from scipy import special

import symlimits as sl
from tests.test_random_networks import drawn, fitted, line_over
from tests.twins import network_of_two_levels


def ends_about(y, rng):
    """The first row is known to be above some value, and the second between two."""
    low, high, width = y.copy(), y.copy(), rng.uniform(0.1, 0.6) * np.abs(y)
    low[:2] -= width[:2]
    high[:2] += [np.inf, width[1]]
    return low, high


def log_likelihood_on_grids(pair, params, low, high):
    """Each row's latent is summed out on a grid, for each value on a grid of the point's."""
    (outer, outer_widths), (inner, inner_widths) = (
        line_over(pair.net.nodes[name].domain, 701) for name in ("z0", "z1")
    )
    (of_point,), (of_row,), (of_data,) = pair.densities.values()
    env = {**params, "z0": np.repeat(outer, len(inner)), "z1": np.tile(inner, len(outer))}
    total = of_point.log_density(params, outer) + outer_widths
    log_prior = of_row.log_density(env, env["z1"])
    for least, most in zip(low, high, strict=True):
        if least == most:
            seen = of_data.log_density(env, np.full(len(log_prior), least))
        else:
            seen = np.log(of_data.peer(env).sf(least) - of_data.peer(env).sf(most)).ravel()
        logs = np.nan_to_num(log_prior + seen, nan=-np.inf).reshape(len(outer), -1)
        total = total + special.logsumexp(logs + inner_widths, 1)
    return special.logsumexp(np.nan_to_num(total, nan=-np.inf))


def check_two_levels(seed, tally):
    pair, params, dims, samples = drawn(seed, network_of_two_levels)
    y, rng = samples["y0"][0], np.random.default_rng(seed)
    censored = pair.net.nodes["y0"].domain in ("real", "positive") and rng.random() < 0.7
    low, high = ends_about(y, rng) if censored else (y, y)
    data = {"y0": sl.interval(low[None], high[None]) if censored else y[None]}
    found = fitted(pair.net, data, dims=dims, init=params, max_iter=0).log_likelihood
    if found is not None:
        with np.errstate(all="ignore"):
            expected = log_likelihood_on_grids(pair, params, low, high)
        assert found == pytest.approx(expected, abs=1e-3), f"seed {seed}:\n{pair}"
        tally["censored" if censored else "seen"] += 1


@pytest.mark.parametrize("seeds", [range(3, 11), range(11, 40)], ids=["first", "more"])
def test_likelihoods_across_levels(seeds):
    tally = Counter()
    for seed in seeds:
        check_two_levels(seed, tally)
    assert min(tally["censored"], tally["seen"]) >= len(seeds) / 5, tally

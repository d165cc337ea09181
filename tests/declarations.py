"""Models from textbooks and papers that have no entry in the gallery, with data for each."""

import numpy as np

import symlimits as sl
from symlimits.families.domains import random_point
from symlimits.graph import sized

P = sl.param
D, H, J, K, M, T, U, V = sl.dims("D H J K M T U V")
SIZES = {"D": 3, "H": 2, "J": 3, "K": 2, "M": 4, "T": 4, "U": 4, "V": 3}


def positive(name, shape=()):
    return P(name, shape, "positive")


def observing(distribution, **options):
    return sl.Network(sl.observed("y", distribution, **options))


def markov(name, shape=None):
    first, moves = P("first", K, "simplex"), P("moves", (K, K), "simplex")
    return sl.chain(name, sl.Categorical(first), lambda z: sl.Categorical(moves[z]), T, shape=shape)


def mixture_of_experts():
    x = sl.input("x", H)
    c = sl.latent("c", sl.Categorical(logits=P("G", (K, H)) @ x))
    return observing(sl.Normal(P("W", (K, H))[c] @ x, var=positive("s", K)[c]))


def student_t_mixture():
    c, nu = sl.latent("c", sl.Categorical(P("w", K, "simplex"))), positive("nu", K)
    u = sl.latent("u", sl.Gamma(nu[c] / 2, rate=nu[c] / 2))
    return observing(sl.MultivariateNormal(P("mu", (K, D))[c], P("Sigma", (K, D, D), "spd")[c] / u))


def item_response():
    ability = sl.latent("theta", sl.Normal(0, var=1))
    return observing(sl.Bernoulli(logits=P("a", D) * ability + P("b", D)))


def gamma_poisson():
    z = sl.latent("z", sl.Gamma(positive("a"), rate=1), shape=H)
    return observing(sl.Poisson(positive("W", (D, H)) @ z))


def poisson_lds():
    A, v = P("A", (H, H)), positive("v")
    x = sl.chain("x", sl.Normal(0, var=1), lambda x: sl.Normal(A @ x, var=v), T, shape=H)
    return observing(sl.Poisson(sl.exp(P("C", (D, H)) @ x + P("d", D))))


def factorial_hmm():
    mean = sl.sum(P("W", (D, H, K)) * sl.one_hot(markov("z", H)), axis=(1, 2))
    return observing(sl.Normal(mean, var=positive("s")))


def matrix_factorisation():
    users = sl.latent("u", sl.Normal(0, var=1), shape=(U, H), shared=True)
    items = sl.latent("v", sl.Normal(0, var=positive("tau")), shape=(J, H), shared=True)
    user, item = sl.input("user", categories=U), sl.input("item", categories=J)
    return observing(sl.Normal(users[user] @ items[item] + P("b"), var=positive("s")))


def dawid_skene():
    z, rater = (
        sl.latent("z", sl.Categorical(P("p", K, "simplex"))),
        sl.input("a", categories=J, repeat=M),
    )
    return observing(sl.Categorical(P("C", (J, K, V), "simplex")[rater][z]))


def random_intercept():
    b = sl.latent("b", sl.Normal(0, var=positive("v")))
    return observing(sl.Normal(b + P("m"), var=positive("s")), repeat=M)


def shared_slope():
    """Ragged rows under a shared node, whose share of the gap needs a borrowed scale."""
    w = sl.latent("w", sl.Normal(0, var=1), shared=True)
    return observing(sl.Normal(P("a") * w * sl.input("x", repeat=M), var=positive("s")))


def robust_pca():
    u = sl.latent("u", sl.Gamma(2, rate=2))
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ z + P("mu", D), var=positive("s") / u))


def scalar_chain():
    z = sl.chain("z", sl.Normal(0, var=1), lambda z: sl.Normal(P("a") * z, var=positive("v")), T)
    u = sl.latent("u", sl.Normal(z, var=positive("w")), shape=H)
    return observing(sl.Normal(P("C", (D, H)) @ u, var=positive("s")))


def spike_and_slab():
    b = sl.latent("b", sl.Bernoulli(P("p", (), "unit")), shape=H)
    slab = sl.latent("s", sl.Normal(P("m"), var=1), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ (b * slab), var=positive("v")))


def nonnegative_sources():
    z = sl.latent("z", sl.Exponential(rate=1), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ z, var=positive("v")))


def mixture_of_hmms():
    c, moves = sl.latent("c", sl.Categorical(P("w", H, "simplex"))), P("A", (H, K, K), "simplex")
    first = sl.Categorical(P("lam", K, "simplex"))
    z = sl.chain("z", first, lambda z: sl.Categorical(moves[c][z]), T)
    y = sl.observed("y", sl.Normal(P("mu", (K, D))[z], var=positive("s")))
    return sl.Network(y, sl.observed("age", sl.Normal(P("m", H)[c], var=1)))


def random_params(net, dims, rng):
    """Of a moderate size, and with enough degrees of freedom for a Wishart."""
    params = {k: random_point(rng, p.domain, sized(p.shape, dims)) for k, p in net.params.items()}
    return {
        name: value + 4
        if name.startswith("nu")
        else value / 2
        if net.params[name].domain == "real"
        else value
        for name, value in params.items()
    }


def effect(**options):
    return sl.latent("u", sl.Normal(P("m"), var=positive("a")), **options)


def nested_effects():
    z = sl.latent("z", sl.Normal(effect(), var=positive("b")), repeat=M)
    return observing(sl.Normal(z, var=positive("s")))


def three_levels():
    g = sl.latent("g", sl.Normal(0, var=4), shape=H, shared=True)
    u = sl.latent("u", sl.Normal(g, var=positive("a")))
    z = sl.latent("z", sl.Normal(sl.sum(u), var=1), repeat=M)
    return observing(sl.Normal(P("w", D) * z + sl.sum(g), var=positive("s")))


def counts_with_a_shared_slope():
    slope = sl.latent("slope", sl.Normal(0, var=0.2), shared=True)
    return observing(sl.Poisson(sl.exp(effect() + slope * sl.input("x", repeat=M))))


def outliers_in_groups():
    z = sl.latent("z", sl.Bernoulli(P("p", (), "unit")), repeat=M)
    return observing(sl.Normal(effect() + 3 * z, var=positive("s")))


def nested_counts():
    z = sl.latent("z", sl.Normal(effect(), var=positive("b")), repeat=M)
    return observing(sl.Poisson(sl.exp(z)))


def mixture_of_dynamics():
    c, A = sl.latent("c", sl.Categorical(P("w", K, "simplex"))), P("A", K)
    x = sl.chain("x", sl.Normal(0, var=1), lambda x: sl.Normal(A[c] * x, var=0.5), T)
    return observing(sl.Normal(x, var=positive("s")))


def chain_under_an_effect():
    return observing(sl.Normal(P("mu", K)[markov("z")] + effect(), var=positive("s")))


ACROSS_LEVELS = [
    nested_effects,
    three_levels,
    counts_with_a_shared_slope,
    outliers_in_groups,
    nested_counts,
    mixture_of_dynamics,
    chain_under_an_effect,
]


def drawn(net, n, seed=1, params=None, **sizes):
    """Parameters, dims, and n draws of all nodes and inputs."""
    rng, graph = np.random.default_rng(seed), net._graph
    dims = {name: size for name, size in (SIZES | sizes).items() if name in net.dims}
    params, inputs = random_params(net, dims, rng) | (params or {}), {}
    for name, v in graph.inputs.items():
        shape = (n, *sized(graph.lengths[: v.per_step], dims), *sized(v.shape, dims))
        inputs[name] = (
            rng.integers(*sized([v.states], dims), size=shape)
            if v.states
            else rng.normal(size=shape)
        )
    return params, dims, inputs | net.sample(n, params, dims=dims, inputs=inputs, rng=rng)


def data_of(net, samples):
    return {v.name: samples[v.name] for v in (*net._graph.observed, *net._graph.inputs.values())}

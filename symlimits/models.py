"""The models of the sources, as declarations. The latent node is z, and the observed node y.

LDA keeps the names of its own literature.
"""

import symlimits as sl

__all__ = [
    "bayesian_gmm",
    "binary_sparse_coding",
    "factor_analysis",
    "gmm",
    "hmm",
    "lda",
    "lds",
    "mca",
    "ppca",
    "sigmoid_belief_net",
    "sparse_coding",
]


def _choose(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise sl.SymlimitsError(f"{option}={value!r} is unknown. Choose from {', '.join(choices)}.")


def _noisy(mean: object, noise: str, shape: object = ()) -> "sl.Network":
    """The network that observes `mean` with independent noise, whose size has this shape."""
    _choose("noise", noise, ("gaussian", "laplace"))
    if noise == "laplace":
        return sl.Network(sl.observed("y", sl.Laplace(mean, sl.param("b", shape, "positive"))))
    return sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("sigma2", shape, "positive"))))


def ppca(*, noise: str = "gaussian") -> "sl.Network":
    """Probabilistic PCA (Tipping & Bishop 1999)."""
    D, H = sl.dims("D H")
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    return _noisy(sl.param("W", (D, H)) @ z + sl.param("mu", D), noise)


def factor_analysis(*, noise: str = "gaussian") -> "sl.Network":
    """p-PCA with a noise level for each dimension."""
    D, H = sl.dims("D H")
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    return _noisy(sl.param("W", (D, H)) @ z + sl.param("mu", D), noise, D)


def sparse_coding(*, prior: str = "laplace", noise: str = "gaussian") -> "sl.Network":
    """Linear sparse coding with a "laplace", "cauchy" or "student_t" prior."""
    D, H = sl.dims("D H")
    gamma, nu = sl.param("gamma", domain="positive"), sl.param("nu", domain="positive")
    priors = {
        "laplace": sl.Laplace(0, gamma),
        "cauchy": sl.Cauchy(0, gamma),
        "student_t": sl.StudentT(nu),
    }
    _choose("prior", prior, tuple(priors))
    return _noisy(sl.param("W", (D, H)) @ sl.latent("z", priors[prior], shape=H), noise)


def binary_sparse_coding(*, noise: str = "gaussian") -> "sl.Network":
    """Binary causes that add up (Henniges et al. 2010)."""
    D, H = sl.dims("D H")
    z = sl.latent("z", sl.Bernoulli(sl.param("lam", domain="unit")), shape=H)
    return _noisy(sl.param("W", (D, H)) @ z, noise)


def mca(*, noise: str = "gaussian") -> "sl.Network":
    """Maximal causes analysis: the strongest binary cause wins (Lücke & Sahani 2008)."""
    D, H = sl.dims("D H")
    z = sl.latent("z", sl.Bernoulli(sl.param("lam", domain="unit")), shape=H)
    return _noisy(sl.max(sl.param("W", (D, H)) * z, axis=1), noise)


def lds(*, noise: str = "gaussian") -> "sl.Network":
    """The linear dynamical system."""
    T, D, H = sl.dims("T D H")
    A, a, Sigma = sl.param("A", (H, H)), sl.param("a", H), sl.param("Sigma", (H, H), "spd")
    first = sl.MultivariateNormal(sl.param("r", H), sl.param("V", (H, H), "spd"))
    z = sl.chain("z", first, lambda previous: sl.MultivariateNormal(A @ previous + a, Sigma), T)
    mean = sl.param("C", (D, H)) @ z + sl.param("c", D)
    if noise != "gaussian":
        return _noisy(mean, noise)
    Lambda = sl.param("Lambda", (D, D), "spd")
    return sl.Network(sl.observed("y", sl.MultivariateNormal(mean, Lambda)))


def gmm(*, covariance: str = "diag") -> "sl.Network":
    """A Gaussian mixture with "diag", "spherical", "full" or "tied" covariances."""
    _choose("covariance", covariance, ("diag", "spherical", "full", "tied"))
    K, D = sl.dims("K D")
    z = sl.latent("z", sl.Categorical(sl.param("lam", K, "simplex")))
    mean = sl.param("mu", (K, D))[z]
    if covariance == "full":
        density = sl.MultivariateNormal(mean, sl.param("Sigma", (K, D, D), "spd")[z])
    elif covariance == "tied":
        density = sl.MultivariateNormal(mean, sl.param("Sigma", (D, D), "spd"))
    else:
        sigma2 = sl.param("sigma2", (K, D) if covariance == "diag" else K, "positive")
        density = sl.Normal(mean, var=sigma2[z])
    return sl.Network(sl.observed("y", density))


def bayesian_gmm() -> "sl.Network":
    """A Gaussian mixture whose weights, means and precisions are latent (Bishop 2006, §10.2)."""
    K, D = sl.dims("K D")
    alpha0, beta0, nu0 = (sl.param(name, domain="positive") for name in ("alpha0", "beta0", "nu0"))
    m0, W0 = sl.param("m0", D), sl.param("W0", (D, D), "spd")
    lam = sl.latent("lam", sl.Dirichlet(alpha0), shape=K, shared=True)
    Lambda = sl.latent("Lambda", sl.Wishart(nu0, W0), shape=(K, D, D), shared=True)
    mu = sl.latent("mu", sl.MultivariateNormal(m0, precision=beta0 * Lambda), shared=True)
    z = sl.latent("z", sl.Categorical(lam))
    return sl.Network(sl.observed("y", sl.MultivariateNormal(mu[z], precision=Lambda[z])))


def lda() -> "sl.Network":
    """Latent Dirichlet allocation (Blei, Ng & Jordan 2003). A data point has M words."""
    K, V, M = sl.dims("K V M")
    eta, alpha = sl.param("eta", V, "positive"), sl.param("alpha", K, "positive")
    topics = sl.latent("topics", sl.Dirichlet(eta), shape=(K, V), shared=True)
    theta = sl.latent("theta", sl.Dirichlet(alpha))
    z = sl.latent("z", sl.Categorical(theta), repeat=M)
    return sl.Network(sl.observed("w", sl.Categorical(topics[z])))


def hmm() -> "sl.Network":
    """A hidden Markov model with Gaussian emissions. The rows of A sum to 1."""
    T, K, D = sl.dims("T K D")
    lam, A = sl.param("lam", K, "simplex"), sl.param("A", (K, K), "simplex")
    z = sl.chain("z", sl.Categorical(lam), lambda previous: sl.Categorical(A[previous]), T)
    mu, sigma2 = sl.param("mu", (K, D)), sl.param("sigma2", (K, D), "positive")
    return sl.Network(sl.observed("y", sl.Normal(mu[z], var=sigma2[z])))


def sigmoid_belief_net() -> "sl.Network":
    """One hidden layer of binary units (Neal 1992)."""
    D, H = sl.dims("D H")
    z = sl.latent("z", sl.Bernoulli(logits=sl.param("a", H)))
    logits = sl.param("B", (D, H)) @ z + sl.param("c", D)
    return sl.Network(sl.observed("y", sl.Bernoulli(logits=logits)))

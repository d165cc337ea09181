import dataclasses
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy import special, stats

import symlimits as sl
from symlimits.families import BUILT_IN
from symlimits.lowering.statistics import spelling

FORMAT_1 = Path(__file__).with_name("format_1.symlimits")
RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(60, 3)) + 3 * RNG.integers(2, size=(60, 1))
K, D, H, T = sl.dims("K D H T")


def quick(net, data, **options):
    return net.fit(data, rng=0, max_iter=2, tol=0, **options)


def assert_round_trip(fit, data, path):
    fit.save(path)
    loaded = sl.load(path)
    for field in dataclasses.fields(fit)[1:]:
        ours, theirs = getattr(fit, field.name), getattr(loaded, field.name)
        np.testing.assert_equal(theirs, ours)
    assert list(loaded.network.params.items()) == list(fit.network.params.items())
    assert sl.latex(loaded.network.inner_energy()) == sl.latex(fit.network.inner_energy())
    assert loaded.score(data) == pytest.approx(fit.score(data), rel=1e-13)
    return loaded


def odd_network():
    """With every kind of node of an expression, and names that Python or sympy has a use for."""
    x = sl.input("lambda", 2, latex=r"\xi")
    c = sl.latent("class", sl.Categorical(sl.softmax(sl.param("pi", (3, 2)) @ x)))
    bits = sl.latent("e", sl.Bernoulli(np.array([0.2, 0.7])))
    W, s = sl.param("Ω", (D, 2)), sl.param("shape", 3, "positive", latex="s")
    mean = sl.max(W * bits, axis=1) + W[-1, 0] * sp.erf(x[1]) / 3 + sp.zeta(3) * sp.EulerGamma
    mean = mean + sl.prod(sl.tanh(W), axis=1) + sl.maximum(x[0], 0.1) + sl.sum(x[:1]) + c
    y = sl.observed("y", sl.Laplace(mean, sl.sqrt(s[c]) + sl.softplus(W[0, 1]) + 1e-30))
    cov = sl.diag(s[1:]) + sl.eye(2) * sp.pi + np.array([[1, 0.3], [0.3, 2]])
    return sl.Network(y, sl.observed("__import__", sl.MultivariateNormal(x * bits[0], cov)))


def test_every_kind_of_expression(tmp_path):
    data = {"y": DATA, "lambda": DATA[:, :2] / 5, "__import__": DATA[:, 1:]}
    init = {"Ω": np.ones((3, 2)), "shape": 1.0, "pi": np.zeros((3, 2))}
    fit = odd_network().fit(data, init=init, max_iter=0, tol=0)
    fit.save(tmp_path / "odd")
    assert sl.load(tmp_path / "odd").score(data) == pytest.approx(fit.log_likelihood, rel=1e-14)


def test_a_chain_with_inputs_and_unequal_lengths(tmp_path):
    u, A = sl.input("u", per_step=True), sl.param("A", (H, H))
    z = sl.chain(
        "z",
        sl.Normal(0, var=1),
        lambda previous: sl.Normal(A @ previous + sl.param("b", H) * u, std=0.5),
        T,
        shape=H,
    )
    noise = sl.param("R", (D, D), "spd")
    net = sl.Network(sl.observed("y", sl.MultivariateNormal(sl.param("C", (D, H)) @ z, noise)))
    data = {"y": [DATA[:25], DATA[25:59]], "u": [DATA[:25, 0] ** 2, DATA[25:59, 0] ** 2]}
    loaded = assert_round_trip(quick(net, data, dims={"H": 2}), data, tmp_path / "chain.npz")
    assert loaded.dims["T"] == 29.5
    assert [p.name for p in tmp_path.iterdir()] == ["chain.npz"]


def test_a_loaded_fit_prints_plots_and_goes_on(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(DATA, columns=["a", "$array", "c"])
    fixed = {"mu": np.ma.masked_invalid([[0, np.nan, np.nan], [np.nan] * 3]), "lam": [0.5, 0.5]}
    fit = quick(sl.models.gmm(), frame, fixed=fixed)
    loaded = assert_round_trip(fit, frame[["c", "a", "$array"]], str(tmp_path / "fit"))
    assert repr(loaded) == repr(fit)
    assert len(loaded.plot().lines) == 3
    ours, theirs = (f.network.fit(frame, init=f.params, fixed=f.fixed) for f in (fit, loaded))
    assert theirs.params["mu"][0, 0] == 0
    assert theirs.log_likelihood == ours.log_likelihood
    assert theirs.statistics.keys() == ours.statistics.keys()


def test_every_built_in_family_and_model_is_declared_again_as_it_was():
    from symlimits.fit.results.storage.declaration import declare, describe

    nets = [getattr(sl.models, name)() for name in ("mca", "hmm", "lds", "sigmoid_belief_net")]
    for family in BUILT_IN.values():
        arguments = [
            3 if domain == "count" else sl.param(name, (D,) * family.ranks.get(name, 1), kind)
            for name, domain in family.domains.items()
            for kind in [domain.replace("nonnegative", "positive")]
        ]
        nets.append(sl.Network(sl.observed("y", sl.families.Distribution(family, *arguments))))
    nets.append(sl.Network(sl.observed("y", sl.Poisson(sl.function("f", D, "positive")(H, 2)))))
    for net in nets:
        again = sl.Network(*declare(describe(net._graph)))
        assert spelling(again.inner_energy()) == spelling(net.inner_energy())


def test_a_power_that_sympy_must_not_write_out_comes_back(tmp_path):
    """A declaration may hold it, so a file may too."""
    decay = sl.param("s", domain="positive") * sl.exp(10**8 * sp.log(sp.Rational(10**8 - 1, 10**8)))
    fit = sl.Network(sl.observed("y", sl.Normal(0, var=decay))).fit(DATA[:, 0])
    assert_round_trip(fit, DATA[:, 0], tmp_path / "fit")
    assert fit.params["s"] == pytest.approx(np.e * np.mean(DATA[:, 0] ** 2))


def test_the_names_of_families_in_format_1_stay_known():
    names = """Normal(mean, var); MultivariateNormal(mean, cov); Laplace(loc, scale);
        Cauchy(loc, scale); StudentT(df, loc, scale); Bernoulli(p); Bernoulli(logits);
        Categorical(p); Categorical(logits); Logistic(loc, scale); Gumbel(loc, scale);
        Uniform(low, high); Exponential(rate); Exponential(scale); Gamma(concentration, rate);
        Gamma(concentration, scale); InverseGamma(concentration, scale); Beta(a, b);
        LogNormal(log_mean, log_var); Dirichlet(concentration); VonMises(loc, kappa);
        Weibull(concentration, scale); GeneralizedNormal(loc, scale, power); Poisson(rate);
        Binomial(n, p); Geometric(p)"""
    assert {name.strip() for name in names.split(";")} <= BUILT_IN.keys()


def test_a_file_of_format_1_opens():
    """Never rewrite this file. It holds an HMM with a user's Rayleigh family and an input."""
    fit = sl.load(FORMAT_1)
    y, u = np.array([[0.5, 1.0], [2.0, 0.3], [1.5, 2.5]]), np.array([0.0, 1.0, -1.0])
    lam, A, s, w = (fit.params[name] for name in ("lam", "A", "s", "w"))
    scales = s * np.array([1.0, 1.5]) * np.exp(w * u / 3)[:, None, None]
    emitted = stats.rayleigh.logpdf(y[:, None], scale=scales).sum(-1)
    paths = [
        np.log(lam[a] * A[a, b] * A[b, c]) + emitted[[0, 1, 2], [a, b, c]].sum()
        for a, b, c in np.ndindex(2, 2, 2)
    ]
    assert fit.score({"y": y, "u": u}) == pytest.approx(special.logsumexp(paths), rel=1e-12)
    assert fit.fixed["s"].tolist() == [[1.0, None], [None, None]]
    assert (fit.n_iter, fit.dims) == (5, {"K": 2, "T": 20})


@pytest.fixture(scope="module")
def mixture():
    return quick(sl.models.gmm(), DATA, dims={"K": 2})


@pytest.fixture
def saved(mixture, tmp_path):
    mixture.save(tmp_path / "fit")
    return tmp_path / "fit"


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    change(document := json.loads(parts["symlimits.json"]))
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, part in {**parts, "symlimits.json": json.dumps(document)}.items():
            archive.writestr(name, part)


def test_a_failed_write_leaves_the_old_file(mixture, saved, monkeypatch):
    def fail(*arguments):
        raise OSError("no space left")

    saved.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="no space"):
        mixture.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [b"old"]


def test_a_cut_or_flipped_byte_is_refused_or_harmless(mixture, saved):
    whole = saved.read_bytes()
    for position in range(2, len(whole), 41):
        saved.write_bytes(whole[:position])
        with pytest.raises(sl.SymlimitsError, match="damaged"):
            sl.load(saved)
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 9]) + whole[position + 1 :])
        try:
            np.testing.assert_equal(sl.load(saved).params, mixture.params)
        except sl.SymlimitsError as error:
            assert str(saved) in str(error)


def test_foreign_newer_and_missing_files(mixture, saved, tmp_path):
    np.savez(tmp_path / "other.npz", x=DATA)
    (tmp_path / "other.pkl").write_bytes(pickle.dumps({}))
    for name in ("other.npz", "other.pkl"):
        with pytest.raises(sl.SymlimitsError, match="not a file that Fit.save wrote"):
            sl.load(tmp_path / name)
    rewrite(saved, lambda document: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(sl.SymlimitsError, match="compressed"):
        sl.load(saved)
    rewrite(saved, lambda document: document.update(format=3))
    with pytest.raises(sl.SymlimitsError, match="newer version"):
        sl.load(saved)
    with pytest.raises(FileNotFoundError):
        sl.load(tmp_path / "none")
    for path in (tmp_path, tmp_path / "none" / "fit", 3):
        with pytest.raises(sl.SymlimitsError):
            mixture.save(path)


def nested(depth):
    return 1 if not depth else ["sin", nested(depth - 1)]


@pytest.mark.parametrize(
    ("variance", "message"),
    [
        ("1 + 1", "no expression"),
        (["sympify", "1 + 1"], "no expression"),
        (["param", "a b", [], "positive", None], "no identifier"),
        (["param", "v", [10**12], "positive", None], "limit"),
        (["power", 10, 10**30], "limit"),
        (["exp", ["multiply", 10**30, ["log", 2]]], "limit"),
        (["plain_log_gamma", 10**17], "limit"),
        (nested(200), "depth limit"),
        (["index", 0], "damaged"),
        (["node", "y"], "lacks 'y'"),
        (-1, "must be positive"),
        (1, "sigma2"),
    ],
)
def test_a_declaration_is_checked_as_it_loads(saved, variance, message):
    def change(document):
        document["network"]["nodes"][1]["distributions"][0][2] = variance

    rewrite(saved, change)
    with pytest.raises(sl.SymlimitsError, match=message):
        sl.load(saved)


@pytest.mark.parametrize("change", [{"Q": "1"}, {"n_iter": 7}, {"dims": {"K": 3, "D": 3}}])
def test_numbers_that_do_not_belong_are_refused(saved, change):
    rewrite(saved, lambda document: document["fit"].update(change))
    with pytest.raises(sl.SymlimitsError, match="damaged"):
        sl.load(saved)


@pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")
@pytest.mark.parametrize(
    ("variance", "column", "reason"),
    [
        (sl.param("s", 2, "positive"), 1.0, "A variance is at its floor"),
        (sl.param("s", domain="unit"), np.nan, "A parameter is at the edge"),
        (100, np.nan, "This fit is stationary"),
    ],
)
def test_the_reason_survives_with_and_without_kinds(variance, column, reason, tmp_path):
    """The first release wrote no kinds, and took any note with "floor" in it for a floor."""
    net = sl.Network(sl.observed("floor", sl.Normal(sl.param("m", 2), var=variance)))
    net.fit(np.c_[DATA[:, 0], np.full(60, column)]).save(path := tmp_path / "fit")
    assert sl.load(path)._verdict[1].startswith(reason)

    def as_released(document):
        document["format"], document["fit"]["interior"] = 1, False
        for name in ("kinds", "labels", "description", "request", "shared", "shared_q"):
            del document["fit"][name]

    rewrite(path, as_released)
    assert sl.load(path)._verdict[1].startswith(reason)

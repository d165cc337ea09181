import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from symlimits.fit.kernels.discrete_chain import scaled_messages
from symlimits.fit.kernels.discrete_chain.chain import DiscreteChain
from symlimits.fit.kernels.discrete_chain.forward_backward import forward_backward
from symlimits.fit.kernels.discrete_chain.log_messages import log_posterior
from symlimits.fit.kernels.discrete_chain.scaled_messages import scaled_posterior
from symlimits.fit.kernels.discrete_chain.viterbi import viterbi

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def log(probs):
    with np.errstate(divide="ignore"):
        return np.log(probs)


def random_chain(lengths, n_states=3, varies=False, sharpness=1.0, zeros=0.0, seed=0):
    rng = np.random.default_rng(seed)
    lengths = np.array(lengths)
    log_step = rng.normal(size=(lengths.sum(),) * varies + (n_states, n_states))
    log_step[(rng.random(log_step.shape) < zeros) & ~np.eye(n_states, dtype=bool)] = -np.inf
    if varies:
        log_step[lengths.cumsum() - lengths] = np.nan
    log_emission = sharpness * rng.normal(size=(n_states, lengths.sum()))
    chain = DiscreteChain(
        rng.normal(size=(len(lengths), n_states)), log_step, log_emission, lengths
    )
    for array in chain[:4]:
        array.flags.writeable = False
    return chain


def by_sequence(chain, solve_one):
    n_states, n_steps = chain.log_emission.shape
    log_step = np.broadcast_to(chain.log_step, (n_steps, n_states, n_states))
    spans = np.split(np.arange(n_steps), chain.lengths.cumsum()[:-1])
    evidence, probs, pairs = zip(
        *(
            solve_one(first, log_step[span], chain.log_emission.T[span])
            for first, span in zip(chain.log_first, spans, strict=True)
        ),
        strict=True,
    )
    pairs = np.concatenate(pairs)
    return evidence, np.concatenate(probs).T, pairs if chain.varies else pairs.sum(axis=0)


def all_paths(first, step, emission):
    times = np.arange(len(emission))
    paths = np.array(list(itertools.product(range(len(first)), repeat=len(times))))
    scores = first[paths[:, 0]] + emission[times, paths].sum(axis=1)
    scores += step[times[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)
    weights = np.exp(scores - logsumexp(scores))[:, None]
    probs, pairs = np.zeros(emission.shape), np.zeros(step.shape)
    np.add.at(probs, (times, paths), weights)
    np.add.at(pairs, (times[1:], paths[:, :-1], paths[:, 1:]), weights)
    return logsumexp(scores), probs, pairs


def textbook(first, step, emission):
    forward, backward = np.zeros((2, *emission.shape), dtype=np.longdouble)
    forward[0] = first + emission[0]
    for t in range(1, len(emission)):
        forward[t] = np.logaddexp.reduce(forward[t - 1][:, None] + step[t], axis=0) + emission[t]
        backward[-t - 1] = np.logaddexp.reduce(step[-t] + emission[-t] + backward[-t], axis=1)
    evidence = np.logaddexp.reduce(forward[-1])
    pairs = np.zeros(step.shape)
    pairs[1:] = np.exp(
        forward[:-1, :, None] + step[1:] + (emission + backward)[1:, None] - evidence
    )
    return evidence, np.exp(forward + backward - evidence), pairs


def assert_same(actual, expected):
    assert_allclose(actual[0], np.array(expected[0], dtype=float), rtol=1e-11, atol=1e-11)
    for ours, theirs in zip(actual[1:], expected[1:], strict=True):
        assert_allclose(ours, theirs.astype(float), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("lengths", [[1], [5], [1, 4, 1, 2, 4]])
@pytest.mark.parametrize("n_states", [1, 3])
@pytest.mark.parametrize(("sharpness", "zeros"), [(1, 0), (1000, 0.6)])
def test_matches_the_sum_over_paths(lengths, varies, n_states, sharpness, zeros):
    chain = random_chain(lengths, n_states, varies, sharpness, zeros)
    expected = by_sequence(chain, all_paths)
    assert_same(forward_backward(*chain), expected)
    assert_same(log_posterior(chain), expected)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("lengths", [[400], [1, 300, 2, 7, 1, 150, 14]])
@pytest.mark.parametrize(
    ("sharpness", "zeros"), [(1, 0), (1, 1), (10, 0.7), (40, 0.5), (100, 0.5), (1000, 0.7)]
)
def test_blocks_of_time_join_exactly(lengths, varies, sharpness, zeros):
    chain = random_chain(lengths, 4, varies, sharpness, zeros)
    expected = by_sequence(chain, textbook)
    assert_same(forward_backward(*chain), expected)
    assert_same(log_posterior(chain), expected)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("stickiness", [0, 5, 30])
def test_blocks_that_forget_their_start_beside_blocks_that_do_not(varies, stickiness):
    chain = random_chain([1001, 45, 1500], varies=varies, sharpness=8)
    informative = np.arange(2546) % 500 < 300
    chain = chain._replace(
        log_step=3 * chain.log_step + stickiness * np.eye(3),
        log_emission=chain.log_emission * informative,
    )
    assert_same(scaled_posterior(chain), by_sequence(chain, textbook))


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("lengths", [[20_000], [12_000, 1, 7, 8, 9, 16, 17, 24, 8_003]])
def test_the_filter_takes_over_once_all_blocks_have_forgotten(lengths, varies, monkeypatch):
    chain = random_chain(lengths, varies=varies, sharpness=2)
    chain = chain._replace(log_step=chain.log_step / 5)
    verdicts, has_rank_one = [], scaled_messages._has_rank_one

    def noted(products):
        verdicts.append(has_rank_one(products))
        return verdicts[-1]

    monkeypatch.setattr(scaled_messages, "_has_rank_one", noted)
    posterior = scaled_posterior(chain)
    assert verdicts[-1]
    assert_same(posterior, log_posterior(chain))


def test_sharp_emissions_alone_keep_the_fast_form():
    assert scaled_posterior(random_chain([500, 3], sharpness=1e4)) is not None


@pytest.mark.parametrize("impossible", [-np.inf, -1e200])
def test_a_state_that_looks_hopeless_for_long_can_still_win(impossible):
    log_emission = np.zeros((2, 1000))
    log_emission[0, :400] = log_emission[1, 400:] = -5.0
    log_step = np.where(np.eye(2), 0.0, impossible)
    actual = forward_backward(np.zeros(2), log_step, log_emission, np.array([1000]))
    assert_allclose(actual.log_evidence, [-2000])
    assert_allclose(actual.probs[0], 1)
    assert_allclose(actual.pairs, [[999, 0], [0, 0]])


def test_what_is_impossible_gets_exactly_zero():
    log_emission = random_chain([300]).log_emission.copy()
    log_emission[1, 50] = -1e200
    log_step = log([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])
    actual = forward_backward(log([1, 0, 0]), log_step, log_emission, np.array([300]))
    assert actual.probs[1, 0] == actual.probs[2, 1] == actual.probs[1, 50] == 0
    assert not actual.pairs[np.isinf(log_step)].any()


@pytest.mark.parametrize("impossible", [-np.inf, -1e200])
@pytest.mark.parametrize("cause", ["emission", "move"])
def test_an_impossible_sequence_leaves_the_others_alone(impossible, cause):
    chain = random_chain([200, 200, 200], sharpness=30, zeros=1)
    expected = forward_backward(*chain)
    log_emission = chain.log_emission.copy()
    log_emission[0, 290] = log_emission[1:, 290 if cause == "emission" else 330] = impossible
    actual = forward_backward(*chain._replace(log_emission=log_emission))
    assert actual.log_evidence[1] < -1e199
    assert np.isfinite(actual.probs).all() and np.isfinite(actual.pairs).all()
    assert_allclose(actual.log_evidence[::2], expected.log_evidence[::2])
    assert_allclose(actual.probs[:, 400:], expected.probs[:, 400:], atol=1e-12)


@pytest.mark.parametrize("variance", [1.0, 1e-3])
def test_matches_hmmlearn_on_ten_thousand_steps_of_a_sparse_chain(variance):
    hmm = pytest.importorskip("hmmlearn.hmm")
    data = np.random.default_rng(0).normal(1.5, 1.5, size=(10_000, 1))
    peer = hmm.GaussianHMM(4, implementation="log")
    peer.startprob_ = np.eye(4)[0]
    peer.transmat_ = 0.9 * np.eye(4) + 0.1 * np.roll(np.eye(4), 1, axis=1)
    peer.means_, peer.covars_ = np.arange(4.0)[:, None], np.full((4, 1), variance)
    log_likelihood, probs = peer.score_samples(data)
    log_emission = -0.5 * ((data.T - peer.means_) ** 2 / variance + np.log(2 * np.pi * variance))
    actual = forward_backward(
        log(peer.startprob_), log(peer.transmat_), log_emission, np.array([10_000])
    )
    assert_allclose(actual.log_evidence, [log_likelihood], rtol=1e-12)
    assert_allclose(actual.probs.T, probs, atol=1e-7)


@pytest.mark.parametrize("sharpness", [1, 100])
def test_weights_scale_each_sequences_pairs(sharpness):
    chain = random_chain([1, 300, 2, 7, 150], 4, False, sharpness, 0.5)
    weights = np.array([2.0, 0.5, 0.0, 3.0, 7.0])
    emissions = np.split(chain.log_emission.T, chain.lengths.cumsum()[:-1])
    alone = [
        textbook(first, np.tile(chain.log_step, (len(own), 1, 1)), own)[2].sum(0)
        for first, own in zip(chain.log_first, emissions, strict=True)
    ]
    chain = chain._replace(weights=weights)
    for found in (forward_backward(*chain), log_posterior(chain)):
        assert_allclose(found.pairs, np.tensordot(weights, alone, 1), atol=1e-7)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize("zeros", [0, 0.6])
def test_viterbi_gives_the_best_of_all_paths(varies, zeros):
    chain = random_chain([1, 4, 1, 2, 6], 3, varies, 1, zeros)
    # At a temperature near 0 the posterior is the best path alone.
    cold = DiscreteChain(*(1e4 * array for array in chain[:3]), chain.lengths)
    assert viterbi(*chain[:4]).tolist() == by_sequence(cold, all_paths)[1].argmax(0).tolist()

import warnings

import pytest

import symlimits as sl
from symlimits import counterexample
from symlimits.fit.problem import Problem


def during_the_search(monkeypatch, action):
    """The gap of a network without a proof. `action` runs before each E-step."""
    e_step = Problem.e_step
    monkeypatch.setattr(Problem, "e_step", lambda *arguments: action() or e_step(*arguments))
    return sl.models.ppca().gap(fixed=["W", "sigma2"]).total


def test_an_interrupt_ends_the_search(monkeypatch):
    calls = []

    def interrupt_once():
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt

    gap = during_the_search(monkeypatch, interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        _ = gap.vanishes
    assert gap.vanishes is False


def test_the_search_leaves_the_warning_filters_alone(monkeypatch):
    filters, seen = list(warnings.filters), []
    gap = during_the_search(monkeypatch, lambda: seen.append(list(warnings.filters)))
    assert gap.vanishes is False and seen and all(now == filters for now in seen)


def test_a_search_that_would_be_slow_is_undecided(monkeypatch):
    v = sl.latent("z", sl.Normal(0, var=1))
    for _ in range(8):
        v = sl.param("a") * v * (1 - v)
    gap = sl.Network(sl.observed("y", sl.Normal(v, var=1))).gap().total
    assert gap.vanishes is None and "too large for a quick fit" in gap.reason

    def forever():
        while True:
            pass

    monkeypatch.setattr(
        counterexample, "_FOR_OTHERS", counterexample._FOR_OTHERS._replace(budget=1)
    )
    gap = during_the_search(monkeypatch, forever)
    assert gap.vanishes is None and "finished in time" in gap.reason

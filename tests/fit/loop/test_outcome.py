import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.diagnostics import Breakdown
from symlimits.fit.problem import Problem

Y = np.random.default_rng(0).normal(size=(30, 2))


def test_a_node_named_floor_is_no_variance_floor():
    net = sl.Network(sl.observed("floor", sl.Normal(sl.param("m", 2), var=4)))
    with pytest.warns(sl.ConvergenceWarning, match=r"floor\[1\] is always missing"):
        fit = net.fit(Y * [1, np.nan])
    assert fit._interior and fit.limit_holds is False
    assert "This fit is stationary" in fit._verdict[1]


def test_sequences_of_one_step_inform_no_move():
    with pytest.warns(sl.ConvergenceWarning) as caught:
        sl.models.lds().fit(Y[:, None], dims={"H": 1}, rng=0)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "length 1, so no data informs A, Sigma, a" in messages and "noise" not in messages


def test_a_breakdown_at_the_start_blames_the_start(monkeypatch):
    def broken(*_):
        raise Breakdown("No answer.")

    monkeypatch.setattr(Problem, "e_step", broken)
    with pytest.raises(sl.SymlimitsError, match="values that it chose for W, sigma2. Give others"):
        sl.models.ppca().fit(Y, dims={"H": 1}, init={"mu": 0})


def test_a_state_is_empty_only_if_no_variable_of_the_data_is_in_it(recwarn):
    home, away = (sl.input(name, categories=3) for name in ("home", "away"))
    skill = sl.param("skill", 3)
    net = sl.Network(sl.observed("y", sl.Normal(2 * skill[home] - skill[away], var=1)))
    net.fit({"y": Y[:4, 0], "home": [0, 1, 2, 2], "away": [1, 0, 0, 1]})
    assert not recwarn
    net.fit({"y": Y[:4, 0], "home": [0, 1, 1, 0], "away": [1, 0, 0, 1]})
    assert any("State 2 of input" in str(warning.message) for warning in recwarn)

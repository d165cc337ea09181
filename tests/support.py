"""Data and checks that several test modules share."""

import importlib.util
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import symlimits as sl
from symlimits.fit.data.dataset import Chunk
from symlimits.fit.data.sequences import by_scope
from symlimits.fit.diagnostics import Kind
from symlimits.fit.expectations.moments import Moments
from symlimits.fit.expectations.posterior import ScopePosterior
from symlimits.fit.m_step.plan import plan
from symlimits.graph.values import one_hot


def bars(side=5, height=10.0):
    """The fields of the bars test, one bar in each column."""
    rows = np.repeat(np.eye(side), side, axis=0)
    return height * np.hstack([rows, np.tile(np.eye(side), (side, 1))])


def assert_monotone(fit):
    """A run ends before a step that would lower F, so its history alone cannot show one."""
    defects = [d.message for d in fit._diagnostics if d.kind is Kind.DEFECT]
    assert not defects, defects
    free_energy = fit.history["free_energy"]
    assert np.all(np.diff(free_energy) >= -1e-9 * (1 + np.abs(free_energy[1:])))


def statistics_of(net, samples, params, dims):
    """The statistics of a q that puts equal weight on these values of all nodes."""
    graph = net._graph
    stored = {name: one_hot(graph.nodes[name], x, dims) for name, x in samples.items()}
    count = len(next(x for name, x in samples.items() if not graph.nodes[name].shared))
    stored.update({node.name: stored[node.name][None] for node in graph.shared})
    for name, node in graph.nodes.items():
        if node.per_step:
            stored[name] = stored[name].reshape(-1, *stored[name].shape[2:])
    chunk = Chunk(stored, count, np.full(count, dims["T"]) if graph.lengths else None)
    scoped = by_scope(graph, stored, chunk).items()
    q_by_scope = {
        scope: ScopePosterior(np.ones((1, n)), values, n) for scope, (values, n) in scoped
    }
    derived = plan(graph, frozenset(), frozenset())
    moments = Moments([*derived.moments.statistics, *derived.for_exports])
    measured = moments.measure(q_by_scope, {**params, **dims}).values
    return {statistic.name: measured[statistic.key] for statistic in moments.statistics}


def exported(result, backend):
    """The public function of a result's standalone module."""
    if backend == "jax":
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    module = {}
    exec(sl.to_source(result, backend=backend), module)
    return module[module["__all__"][0]]


def standalone(result, backends):
    """The result's function for each of these backends that is installed."""
    return [exported(result, name) for name in backends if importlib.util.find_spec(name)]


MODELS = {
    "ppca": sl.models.ppca,
    "factor_analysis": sl.models.factor_analysis,
    **{p: partial(sl.models.sparse_coding, prior=p) for p in ("laplace", "cauchy", "student_t")},
    "bsc": sl.models.binary_sparse_coding,
    "mca": sl.models.mca,
    "lds": sl.models.lds,
    **{
        f"gmm_{c}": partial(sl.models.gmm, covariance=c)
        for c in ("diag", "spherical", "full", "tied")
    },
    "hmm": sl.models.hmm,
    "sbn": sl.models.sigmoid_belief_net,
}


def reference(name):
    """What an established tool found on a public data set, and that data as a frame."""
    folder = Path(__file__).parent / "data"
    found = json.loads((folder / "values.json").read_text("utf-8"))[name]
    return found, pytest.importorskip("pandas").read_csv(folder / found["data"].split()[0])

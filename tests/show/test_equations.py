"""Every displayed equation of a report, evaluated on ragged data at random parameters and q.

Run in their order, the equations must give the fit's F and its updates. Those with means in
brackets are held to the log joint, and to its derivatives by central differences.
"""

import copy
import itertools
import os
import warnings

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

import symlimits as sl
from symlimits.derive.results import Q_BAR, F, Q
from symlimits.expressions import Dim, Tensor, Variable
from symlimits.graph.values import one_hot
from symlimits.lowering.runtime.for_algorithm import maximise, starting_values
from symlimits.printing import Applied, Equation, InOrder, blocks_of
from symlimits.printing.sums import depth
from symlimits.show.statements import Instruction
from tests import declarations as own
from tests import twins
from tests.derive.limits import test_motions as motions
from tests.show.reader import Reader
from tests.test_random_networks import CLOSED_FORMS

LENGTHS = np.array([4, 1, 3, 2, 4, 3])
LAWS = {
    "𝒩": lambda x, mean, var: stats.multivariate_normal.logpdf(x, mean, var),
    "Gamma": lambda x, a, b: stats.gamma.logpdf(x, a, scale=1 / b),
    "Dirichlet": stats.dirichlet.logpdf,
}


def close(found, wanted, tolerance=1e-6):
    np.testing.assert_allclose(found, wanted, tolerance, tolerance)


class Case:
    """A report, with ragged data, two sets of values of the latents, and the fit's own numbers."""

    def __init__(self, net, posterior="auto", sizes=None, seed=1):
        self.net, graph, count = net, net._graph, len(LENGTHS)
        _, dims, samples = own.drawn(net, count, seed, **(sizes or {}))
        self.params, _, others = own.drawn(net, count, seed + 1, **(sizes or {}))
        steps = [
            dims.pop(length.name, length) for length in graph.lengths if isinstance(length, Dim)
        ]
        is_ragged = any(node.per_step for node in graph.observed) and steps
        self.lengths = (
            np.minimum(LENGTHS, steps[0])
            if is_ragged
            else np.full(count, int(*steps or graph.lengths or [1]))
        )
        self.dims = dims if is_ragged or not steps else dims | {graph.lengths[0].name: steps[0]}
        self.samples, self.others = map(self.in_rows, (samples, others))
        self.data = {
            name: [x[:n] for x, n in zip(array, self.lengths, strict=True)]
            if self.variable(name).per_step
            else array
            for name, array in own.data_of(net, samples).items()
        }
        options = {"posterior": posterior, "dims": self.dims | {graph.points_name: count}}
        self.report, self.posterior = net.report(**options), posterior
        self.listing, self.blocks = self.report._e_step._listing, blocks_of(self.report)
        self.fits = {}

    def variable(self, name):
        return (self.net._graph.nodes | self.net._graph.inputs)[name]

    def in_rows(self, samples):
        found = {}
        for name, array in samples.items():
            if (variable := self.variable(name)).per_step:
                array = np.concatenate([x[:n] for x, n in zip(array, self.lengths, strict=True)])
            found[name] = one_hot(variable, array, self.dims) if variable.states else array * 1.0
        return found

    def reader(self):
        graph = self.net._graph
        sizes = {
            length.name: self.lengths.mean() for length in graph.lengths if isinstance(length, Dim)
        }
        reader = Reader(
            self.lengths,
            self.params | self.samples,
            self.dims | sizes | {graph.points_name: len(self.lengths)},
        )
        for size, value in getattr(self.listing, "sizes", {}).items():
            reader.sizes[size.name] = 1 if value.atoms(sp.Function) else int(reader.size(value))
        return reader

    def fit(self, learns):
        """One step of plain EM, or else the E-step alone until it has converged."""
        if learns not in self.fits:
            options = (
                {"init": self.params, "max_iter": 1, "tol": 0} if learns else {"fixed": self.params}
            )
            with warnings.catch_warnings(action="ignore", category=sl.ConvergenceWarning):
                self.fits[learns] = self.net.fit(
                    self.data,
                    dims=self.dims,
                    posterior=self.posterior,
                    accelerate=False,
                    rng=0,
                    progress=False,
                    **options,
                )
        return self.fits[learns]


def labelled(blocks, *starts):
    return [b for b in blocks if isinstance(b, Equation) and b.label.startswith(starts)]


def check_brackets(case, blocks):
    """Q, its gradients, the terms of each factor of q, the limits and the proof."""
    reader, count = case.reader(), len(case.lengths)
    (energy,) = labelled(blocks, "energy")
    priors = sp.Add(*(prior.right for prior in labelled(blocks, "prior")))
    reader.symbols |= {Q: energy.right, F: energy.right + priors / count}
    for equation in labelled(blocks, "limit", "stationary", "entropy-", "gap-", "motion-"):
        reader.symbols[equation.left] = equation.right
    value = reader.array
    close(value(Q), np.mean(plain_log_joint(case)))
    for equation in labelled(blocks, "gradient-"):
        close(value(equation.right), reader.gradient(*equation.left.args), 1e-5)
    close(sum(value(e.left) for e in labelled(blocks, "entropy-")), -value(Q_BAR))
    if shares := labelled(blocks, "gap-"):
        close(sum(value(share.left) for share in shares), value(Q) - value(Q_BAR))
    for equation in labelled(blocks, "combination"):
        close(value(equation.left), value(equation.right), 1e-4)
    for equation in labelled(blocks, "e-step"):
        if isinstance(equation.right, InOrder) and not graph_is_bounded(case):
            check_terms(case, reader, equation)


def graph_is_bounded(case):
    return case.listing.lack or case.listing.bounded


def plain_log_joint(case):
    """Of each point, one occurrence of a factor at a time."""
    graph, totals = case.net._graph, np.zeros(len(case.lengths))
    for factor in graph.factors:
        function = sl.to_numpy(factor.log_density)
        for n, (end, length) in enumerate(zip(np.cumsum(case.lengths), case.lengths, strict=True)):
            steps = range(end - length, end)
            for t in {"next": steps[1:], "step": steps}.get(factor.scope, steps[:1]):
                row = {
                    name: x if (v := case.variable(name)).shared else x[t if v.per_step else n]
                    for name, x in case.samples.items()
                }
                row |= {
                    f"{node.name}_prev": case.samples[node.name][t - 1] for node in graph.chains
                }
                share = len(totals) if factor.scope == "shared" else 1
                totals[n] += function(**case.params, **case.dims, **row) / share
    return list(totals)


def check_terms(case, reader, equation):
    """As the first unit of a block takes other values, its log q changes as the log joint does."""
    draws = equation.left.args[1].args[1:]
    unit, rank = draws[0].args[1:], 1 if equation.at_first else 2
    rank = rank if depth(draws[0]) else 0
    terms, start, ends = Tensor(equation.right.args[0], *unit), dict(reader.values), []
    for values in (case.samples, case.others):
        for node in (draw.args[0] for draw in draws):
            rows = [(), (0,), (slice(case.lengths[0]) if rank == 1 else 0,)][depth(node)]
            reader.values[node.name] = np.array(start[node.name])
            reader.values[node.name][rows + (0,) * len(unit)] = values[node.name][
                rows + (0,) * len(unit)
            ]
        ends.append(reader.array(terms, rank).flat[0] - len(case.lengths) * reader.array(Q))
    reader.values = start
    close(*ends)


def is_definition(block):
    return isinstance(block, Equation) and isinstance(block.left, Variable)


def run(reader, blocks):
    for block in blocks:
        for call in block.calls if isinstance(block, Instruction) else ():
            if call.kernel == "maximise":
                maximise_as_displayed(reader, call, blocks[blocks.index(block) :])
            elif call.kernel != "ascend":
                reader.call(call)
        if is_definition(block):
            reader.assign(block)


def maximise_as_displayed(reader, call, blocks):
    def objective(*values):
        reader.values.update(zip(call.outputs, values, strict=True))
        run(reader, list(filter(is_definition, blocks)))
        return tuple(reader.values[result] for result in call.results)

    found = maximise(objective, *reader.plain(call.arguments))
    objective(*found if call.outputs[1:] else [found])


def between(blocks, start, end):
    """The blocks from one heading to another."""
    titles = [getattr(getattr(block, "content", None), "parts", [None])[0] for block in blocks]
    stop = min(titles.index(title) for title in end if title in titles)
    return blocks[titles.index(start) : stop] if start in titles else []


def check_algorithm(case, blocks, sweeps=40, tolerance=1e-5):
    """Without a `tolerance`, F is not compared with that of the fit."""
    reader, listing = case.reader(), case.listing
    e_step = between(blocks, "The E-step", ["The M-step", "The algorithm"])
    terms = labelled(blocks, "free-energy")

    def free_energy():
        run(reader, terms)
        return reader.values[terms[-1].left]

    stored = [array for part in listing.parts for array in part.stored]
    layout = {a.name: (a.domain, (*reader.rows(depth(a)), *reader.plain(a.axes))) for a in stored}
    start, is_exact = starting_values(layout, None)[0], not listing.is_iterative
    for part in listing.parts if tolerance and listing.parts[1:] and not is_exact else ():
        if part.has_states:  # which of several optima the fit went to
            start |= starting_values(
                {part.probs.name: layout[part.probs.name]}, case.fit(False).posterior(case.data)
            )[0]
    reader.values |= {array: start[array.name] for array in stored}
    reader.values["step_size"] = 0.5
    for call in (call for part in listing.parts for call in part.tables):
        reader.call(call)
    history, sections = [], zip(listing.parts, sections_of(e_step, len(listing.parts)), strict=True)
    sections = sorted(sections, key=lambda pair: pair[0].has_states)
    for _ in range(1 if is_exact else sweeps):
        for part, section in sections:
            sweep(reader, part, section)
        values = [
            np.sum(reader.values[b.left])
            for b in e_step
            if is_definition(b) and b.left.name.endswith("_objective")
        ]
        history.append((free_energy(), *values))
    if len(listing.parts) == 1 and values:  # the objective is N F before the step, less a constant
        close(np.diff(history, axis=0)[:-1, 0] * len(case.lengths), np.diff(history, axis=0)[1:, 1])
    if tolerance:
        fit = case.fit(learns=is_exact)
        close(free_energy(), fit.history["free_energy"][0 if is_exact else -1], tolerance)
    check_laws(case, reader, e_step)
    check_m_step(case, reader, between(blocks, "The M-step", ["The algorithm"]), free_energy)
    return history[-1][0]


def sections_of(e_step, count):
    starts = [n for n, block in enumerate(e_step) if getattr(block, "level", 0) == 3]
    edges = [0, *starts[1:], None]
    return [e_step[a:b] for a, b in itertools.pairwise(edges)][:count]


def sweep(reader, part, section):
    lead = (slice(None),) * depth(part.stored[0])
    for unit in np.ndindex(*reader.plain(part.stored[0].axes[: part.coupled_axes])):
        old = {array: reader.values[array] for array in part.stored}
        run(reader, section)
        for array in part.stored if unit else ():
            if np.shape(old[array]) == np.shape(new := reader.values[array]):
                reader.values[array] = np.array(old[array])
                reader.values[array][lead + unit] = new[lead + unit]


def check_laws(case, reader, e_step):
    """Where a block is one node, its family has the log density that its terms give."""
    equations = [block for block in e_step if isinstance(block, Equation)]
    for terms, law in itertools.pairwise(equations):
        is_whole = isinstance(law.right, Applied) and terms.left.args[1:] == (law.left,)
        if (
            is_whole
            and len(case.listing.parts) == 1
            and not case.listing.held
            and not law.left.args[1].args[1:]
        ):
            head, *arguments = law.right.args
            name, rank = law.left.args[1].args[0].name, depth(law.left)
            if density := LAWS.get(head.text):
                start, ends = reader.values[name], []
                for values in (start, case.others[name]):
                    reader.values[name] = values
                    first = [
                        a[0] if rank else a
                        for a in (reader.values[name], *(reader.array(a, rank) for a in arguments))
                    ]
                    ends.append(density(*first) - reader.array(terms.right.args[0], rank).flat[0])
                reader.values[name] = start
                close(*ends)


def check_m_step(case, reader, blocks, free_energy):
    """A closed update makes F stationary, and a numeric one has the value and gradient of F."""
    rng, pending = np.random.default_rng(0), []

    def direction(parameter):
        value = reader.values[parameter.name]
        return own.random_point(rng, parameter.domain, np.shape(value)) - value

    for block in filter(lambda b: is_definition(b) or isinstance(b, Instruction), blocks):
        if isinstance(block, Instruction):
            (call,) = block.calls
            body = [b for b in blocks if is_definition(b) and b.label.startswith("numeric")]
            for parameter, result in zip(call.outputs, call.results[1:], strict=False):

                def objective(body=body, value=call.results[0]):
                    run(reader, body)
                    return reader.values[value]

                move = direction(parameter)
                slope = reader.slope(free_energy, parameter.name, move)
                close(reader.slope(objective, parameter.name, move), slope, 1e-5)
                objective()
                close(np.sum(reader.values[result] * move), slope, 1e-5)
            continue
        before = free_energy()
        reader.assign(block)
        if block.label.startswith("update-"):
            # An update that is joint with an offset is stationary once the offset has followed.
            offsets = {p: offset for p, _, offset in case.report._m_step._sequence()}
            pending.append(block.left)
            ready = [p for p in pending if offsets[p] is None]
            ready += [p for p in pending if offsets[p] == block.left and p == pending[-2]]
            for parameter in ready:
                pending.remove(parameter) if offsets[parameter] is None else None
                inside = np.all(np.abs(reader.values[parameter.name]) > 1e-4)
                if not (update := case.report._m_step[parameter]).closed_form:
                    assert update.gradient is None or free_energy() > before
                elif inside and update.gradient is not None:
                    top, move = free_energy(), direction(parameter)
                    close(
                        reader.slope(free_energy, parameter.name, move * 1e-2),
                        0,
                        1e-5 * max(1, abs(top)),
                    )


CASES = {
    **{name: (getattr(sl.models, name),) for name in ("ppca", "gmm", "hmm", "lds", "lda")},
    **{name: (getattr(sl.models, name),) for name in ("sparse_coding", "binary_sparse_coding")},
    "bayesian_gmm": (sl.models.bayesian_gmm,),
    "belief_net": (sl.models.sigmoid_belief_net, "mean_field"),
    "bounded_belief_net": (sl.models.sigmoid_belief_net, "structured"),
    "cauchy_sparse_coding": (lambda: sl.models.sparse_coding(prior="cauchy"),),
    "gamma_poisson": (own.gamma_poisson, "mean_field"),
    "nonnegative_sources": (own.nonnegative_sources, "mean_field"),
    "spike_and_slab": (own.spike_and_slab, "mean_field"),
    **{
        declare.__name__: (declare,)
        for declare in (
            own.mixture_of_experts,
            own.student_t_mixture,
            own.item_response,
            own.poisson_lds,
            own.factorial_hmm,
            own.matrix_factorisation,
            own.dawid_skene,
            own.random_intercept,
            own.shared_slope,
            own.robust_pca,
            own.scalar_chain,
            own.mixture_of_hmms,
            *own.ACROSS_LEVELS,
        )
    },
    "nested_counts": (own.nested_counts, "joint"),
}


def case_of(name):
    declare, *posterior = CASES[name]
    return Case(declare(), *posterior)


@pytest.mark.parametrize("name", CASES)
def test_the_displayed_equations_hold(name):
    case = case_of(name)
    check_brackets(case, case.blocks)
    check_algorithm(case, case.blocks)


@pytest.mark.parametrize(
    "model",
    [motions.scale_mixtures, motions.beta_binomial, motions.polya, motions.log_normal_rates],
)
def test_the_proofs_that_move_a_constrained_latent_hold(model):
    case = Case(model()[0])
    assert labelled(case.blocks, "motion-")
    check_brackets(case, case.blocks)


def test_a_gaussian_in_the_logarithms_reaches_the_best_log_normal_q():
    z = sl.latent("z", sl.Gamma(2, rate=1), shape=own.H)
    y = sl.Normal(sl.param("W", (own.D, own.H)) @ z, var=own.positive("v"))
    case = Case(own.observing(y), "mean_field")
    W, v = case.params["W"], case.params["v"]

    def loss(x, y):
        mean, var = np.exp(x[:2] + np.exp(x[2:]) / 2), np.exp(x[2:])
        squares = np.sum((y - W @ mean) ** 2) + np.sum(W**2 @ (mean**2 * np.expm1(var)))
        entropy = np.sum(x[:2] + np.log(2 * np.pi * np.e * var) / 2)
        return np.sum(mean - x[:2]) + squares / (2 * v) + 1.5 * np.log(2 * np.pi * v) - entropy

    best = -np.mean([optimize.minimize(loss, np.zeros(4), (y,)).fun for y in case.data["y"]])
    assert check_algorithm(case, case.blocks, tolerance=0) == pytest.approx(best, abs=5e-3)


def spoilt(equation):
    """With one coefficient changed: that of the whole right side, or of a law's last argument."""

    def changed(array):
        at, body = (
            array.open()
            if isinstance(array, Tensor)
            else sl.expressions.open_array(array)
            if isinstance(array, Variable)
            else ((), array)
        )
        return Tensor(body * sp.Rational(5, 4) + sp.Rational(1, 10), *at)

    copied, right = copy.copy(equation), equation.right
    if isinstance(right, Applied | InOrder):
        place = len(right.args) - 1 if isinstance(right, Applied) else 0
        copied.right = right.func(
            *(changed(a) if n == place else a for n, a in enumerate(right.args))
        )
    else:
        copied.right = changed(right)
    return copied


@pytest.mark.parametrize("name", ["ppca", "hmm", "shared_slope", "item_response", "poisson_lds"])
def test_any_spoilt_equation_is_found(name):
    case, missed = case_of(name), []
    tolerance = 1e-9 if case.report._e_step._plan.name in CLOSED_FORMS else 1e-4
    definitions = (
        "model-",
        "elbo",
        "multiplier-",
        "in-parameters",
        "whole-limit",
    )  # these claim nothing to evaluate
    for n, block in enumerate(case.blocks):
        if isinstance(block, Equation) and not block.label.startswith(definitions):
            blocks = [*case.blocks[:n], spoilt(block), *case.blocks[n + 1 :]]
            try:
                if not is_definition(block):
                    check_brackets(case, blocks)
                check_algorithm(case, blocks, 20, tolerance)
                missed.append(block.label)
            except (AssertionError, np.linalg.LinAlgError):
                continue
    check_algorithm(case, case.blocks, 20, tolerance)
    # A covariance stays as it is if only one of its two centres moves.
    assert missed == (["statistic-W-1"] if name == "ppca" else [])


# SYMLIMITS_NETWORKS=100 runs that many. These few are quick.
@pytest.mark.parametrize(
    "seed", range(int(os.environ.get("SYMLIMITS_NETWORKS", 0))) or (8, 14, 18, 22)
)
def test_the_equations_of_random_networks(seed):
    case = Case(twins.network(seed).net, sizes=twins.SIZES, seed=seed)
    check_brackets(case, case.blocks)
    # A product of factors has several optima, and a fixed grid cannot follow every posterior.
    check_algorithm(
        case, case.blocks, 2, 1e-6 if case.report._e_step._plan.name in CLOSED_FORMS else 0
    )

"""A Kalman filter and smoother on square roots of covariances: the safe form.

Each state is written as z = predicted mean + predicted root · u, and after its site as
z = filtered mean + filtered root · v, with u and v standard normal. An orthogonal matrix takes v
and the next step's noise to the next u and a remainder that no later site sees, and smoothing
runs back through those matrices. So no covariance is inverted or subtracted, and any may be
singular.
"""

from functools import partial

import numpy as np

from ....errors import SymlimitsError
from ..linalg import diagonals, semidefinite_root, times
from ..time_blocks import TimeBlocks
from .chain import GaussianChain, GaussianPosterior, summed


def smooth_by_covariance(chain: GaussianChain) -> GaussianPosterior:
    """All sequences advance together, so the arrays here have their steps in packed order."""
    blocks, (n_steps, size) = TimeBlocks(chain.lengths), chain.site_shift.shape
    pack, unpack = partial(blocks.pack, axis=0), partial(blocks.unpack, axis=0)
    transition = pack(chain.matrices(chain.transition, 0.0))
    noise_root = pack(chain.matrices(*map(semidefinite_root, (chain.step_cov, chain.first_cov))))
    site_root = pack(np.broadcast_to(_site_root(chain.site_precision), transition.shape))
    offsets, shift = pack(chain.vectors(chain.drift, chain.first_mean)), pack(chain.site_shift)

    # z = means + roots · v, u = shrink · (surprise + v), (v before, noise) = rotation · (u, rest).
    means, surprise = np.empty((2, n_steps, size))
    roots, shrink = np.empty((2, n_steps, size, size))
    rotation = np.empty((n_steps, 2 * size, 2 * size))
    mean, root = np.zeros((blocks.count, size)), np.zeros((blocks.count, size, size))
    identity = np.broadcast_to(np.eye(size), root.shape)
    for now in blocks.slices:
        running, site = now.stop - now.start, site_root[now]
        # Predict.
        mean = times(transition[now], mean[:running]) + offsets[now]
        sources = np.concatenate([transition[now] @ root[:running], noise_root[now]], axis=2)
        rotation[now], triangle = np.linalg.qr(sources.mT, mode="complete")
        root = triangle[:, :size].mT
        # Condition on the site.
        evidence = np.concatenate([site.mT @ root, identity[:running]], axis=1)
        shrink[now] = np.linalg.inv(np.linalg.qr(evidence, mode="r"))
        root = roots[now] = root @ shrink[now]
        surprise[now] = times(root.mT, shift[now] - times(site, times(site.mT, mean)))
        mean = means[now] = mean + times(root, surprise[now])

    # Smooth: v before = gain · (surprise + v) + from_rest · rest.
    from_u, from_rest = np.split(rotation[:, :size], 2, axis=2)
    gain, rest_cov = from_u @ shrink, from_rest @ from_rest.mT
    v_mean, v_cov = np.zeros((n_steps, size)), np.tile(np.eye(size), (n_steps, 1, 1))
    for now, earlier in zip(blocks.slices[:0:-1], blocks.slices[-2::-1], strict=True):
        before = slice(earlier.start, earlier.start + now.stop - now.start)
        v_mean[before] = times(gain[now], surprise[now] + v_mean[now])
        v_cov[before] = rest_cov[now] + gain[now] @ v_cov[now] @ gain[now].mT

    covs, cross = unpack(roots @ v_cov @ roots.mT), unpack(roots @ v_cov @ gain.mT)
    cross[1:] = cross[1:] @ unpack(roots)[:-1].mT
    cross[chain.starts] = 0.0
    noise = times(rotation[:, size:, :size], times(shrink, surprise + v_mean))
    step_ratios = np.log(np.abs(diagonals(shrink))).sum(1) - np.vecdot(noise, noise) / 2
    log_ratios = np.add.reduceat(unpack(step_ratios), chain.starts)
    means, steps = unpack(means + times(roots, v_mean)), np.array([covs, cross])
    return GaussianPosterior(means, log_ratios, summed(chain, covs, cross), steps)


def _site_root(precision: np.ndarray) -> np.ndarray:
    root = semidefinite_root(precision)
    dropped = np.abs(root @ root.mT - precision).max(axis=(-2, -1))
    if (dropped > 1e-8 * np.abs(precision).max(axis=(-2, -1))).any():
        raise SymlimitsError("The Kalman smoother needs positive semidefinite site precisions.")
    return root

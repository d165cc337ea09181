"""A Kalman filter and smoother on square roots of covariances: the safe form.

Each state is written as z = predicted mean + predicted root · u, and after its site as
z = filtered mean + filtered root · v, with u and v standard normal. An orthogonal matrix takes v
and the next step's noise to the next u and a remainder that no later site sees, and smoothing
runs back through those matrices. So no covariance is inverted or subtracted, and any may be
singular.
"""

import numpy as np

from symlimits.errors import SymlimitsError
from symlimits.fit.kernels.gaussian_chain.types import (
    GaussianChain,
    GaussianPosterior,
    posterior_from_steps,
)
from symlimits.fit.kernels.linalg import diagonals, semidefinite_root, times
from symlimits.fit.kernels.time_blocks import TimeBlocks


def smooth_covariance_form(chain: GaussianChain) -> GaussianPosterior:
    blocks = TimeBlocks(chain.lengths, int(chain.lengths.max()))
    if chain.step_cov.ndim == 2:
        noise_root = chain.at_every_step(
            semidefinite_root(chain.step_cov), semidefinite_root(chain.first_cov)
        )
    else:
        noise_root = semidefinite_root(chain.at_every_step(chain.step_cov, chain.first_cov))
    filtered = _Filter(chain, blocks, blocks.pack(noise_root, axis=0))
    v_mean, v_cov, u_mean = _smooth_back(filtered, blocks)

    size, root, rotation = noise_root.shape[-1], filtered.root, filtered.rotation
    means = blocks.unpack(filtered.mean + times(root, v_mean), axis=0)
    covs = blocks.unpack(root @ v_cov @ root.mT, axis=0)
    with_previous_v = root @ v_cov @ filtered.shrink.mT @ rotation[:, :size, :size].mT
    cross = blocks.unpack(with_previous_v, axis=0)
    cross[1:] = cross[1:] @ blocks.unpack(root, axis=0)[:-1].mT
    cross[chain.starts] = 0.0

    white_noise = times(rotation[:, size:, :size], u_mean)
    log_shrink = np.log(np.abs(diagonals(filtered.shrink))).sum(1)
    log_det = 2 * float(np.linalg.slogdet(noise_root).logabsdet.sum() + log_shrink.sum())
    step_ratios = blocks.unpack(log_shrink - np.vecdot(white_noise, white_noise) / 2)
    return posterior_from_steps(chain, means, covs, cross, log_det, step_ratios)


class _Filter:
    """In packed order: z = mean + root·v, u = update + shrink·v, and (v before, noise) =
    rotation·(u, remainder).
    """

    def __init__(self, chain: GaussianChain, blocks: TimeBlocks, noise_root: np.ndarray) -> None:
        n_steps, size = chain.site_shift.shape
        transition = blocks.pack(chain.at_every_step(chain.transition, 0.0), axis=0)
        offsets = blocks.pack(chain.offsets().T, axis=0)[..., None]
        shift = blocks.pack(chain.site_shift, axis=0)[..., None]
        site_root = np.broadcast_to(_site_root(chain.site_precision), noise_root.shape)
        site_root = blocks.pack(site_root, axis=0)

        self.mean, self.update = np.empty((2, n_steps, size))
        self.root, self.shrink = np.empty((2, n_steps, size, size))
        self.rotation = np.empty((n_steps, 2 * size, 2 * size))
        mean, root = np.zeros((blocks.count, size, 1)), np.zeros((blocks.count, size, size))
        identity = np.broadcast_to(np.eye(size), root.shape)
        for now in blocks.slices:
            running = now.stop - now.start
            mean = transition[now] @ mean[:running] + offsets[now]
            sources = np.concatenate([transition[now] @ root[:running], noise_root[now]], axis=2)
            self.rotation[now], triangle = np.linalg.qr(sources.mT, mode="complete")
            root = triangle[:, :size].mT

            site = site_root[now]
            evidence = np.concatenate([site.mT @ root, identity[:running]], axis=1)
            shrink = np.linalg.inv(np.linalg.qr(evidence, mode="r"))
            root = root @ shrink
            surprise = root.mT @ (shift[now] - site @ (site.mT @ mean))
            mean = mean + root @ surprise
            self.mean[now], self.update[now] = mean[..., 0], (shrink @ surprise)[..., 0]
            self.root[now], self.shrink[now] = root, shrink


def _site_root(precision: np.ndarray) -> np.ndarray:
    root = semidefinite_root(precision)
    dropped = np.abs(root @ root.mT - precision).max(axis=(-2, -1))
    if (dropped > 1e-8 * np.abs(precision).max(axis=(-2, -1))).any():
        raise SymlimitsError("The Kalman smoother needs positive semidefinite site precisions.")
    return root


def _smooth_back(
    filtered: _Filter, blocks: TimeBlocks
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The posterior means and covariances of v, and the posterior means of u."""
    n_steps, size = filtered.mean.shape
    from_u, from_remainder = np.split(filtered.rotation[:, :size], 2, axis=2)
    gain, offset = from_u @ filtered.shrink, times(from_u, filtered.update)[..., None]
    remainder_cov = from_remainder @ from_remainder.mT
    v_mean, v_cov = np.zeros((n_steps, size, 1)), np.tile(np.eye(size), (n_steps, 1, 1))
    for now, earlier in zip(blocks.slices[:0:-1], blocks.slices[-2::-1], strict=True):
        before = slice(earlier.start, earlier.start + now.stop - now.start)
        v_mean[before] = offset[now] + gain[now] @ v_mean[now]
        v_cov[before] = remainder_cov[now] + gain[now] @ v_cov[now] @ gain[now].mT
    return v_mean[..., 0], v_cov, filtered.update + times(filtered.shrink, v_mean[..., 0])

"""Independent components within the retained principal ones."""

import warnings

import numpy as np

from bids_brainsim.arrays import Array

# A sound solution converges well within this, and needs this many scans for each source.
MOST_ITERATIONS = 60
SCANS_PER_SOURCE = 4
# A source with more of its variance in one scan is a picture of that person.
MOST_OF_ONE_SCAN = 0.7
# Far more than rounding, in SDs. A sound solution hardly moves when the scores do by this much.
NUDGE = 1e-4


def ica_mixing(scores: Array) -> Array:
    """The (L, L) matrix whose unit rows are the new directions: `scores = sources @ mixing`, for centred scores.

    With too many components for the cohort, FastICA gives each person a source, or wanders so that rounding decides
    the result. So it turns as many leading components as have a sound solution, and the others stay as they are.
    """
    mixing, n = np.eye(scores.shape[1]), min(scores.shape[1], len(scores) // SCANS_PER_SOURCE)
    while n > 1 and (leading := _sound_mixing(scores[:, :n])) is None:
        n = n * 3 // 4
    if n > 1:
        mixing[:n, :n] = leading
    return mixing


def _sound_mixing(scores: Array) -> Array | None:
    """FastICA's unit directions, largest source first."""
    variances, vectors = np.linalg.eigh(scores.T @ scores / len(scores))
    if variances[0] <= 1e-7 * variances[-1]:
        return None
    # Whitening here, by the symmetric root, makes FastICA's input the same in any intensity units.
    sds = np.sqrt(variances)
    white = scores @ (vectors / sds) @ vectors.T
    rotation = _rotation(white)
    if rotation is None or np.square(white @ rotation.T).max() > MOST_OF_ONE_SCAN * len(scores):
        return None
    nudged = _rotation(white + NUDGE * np.random.default_rng(0).standard_normal(white.shape))
    if nudged is None or np.abs(nudged - rotation).max() > 100 * NUDGE:
        return None
    mixing = rotation @ (vectors * sds) @ vectors.T
    sizes = np.linalg.norm(mixing, axis=1)
    return (mixing / sizes[:, None])[np.argsort(-sizes, kind="stable")]


def _rotation(white: Array) -> Array | None:
    """None unless it converges."""
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica = FastICA(whiten=False, w_init=np.eye(white.shape[1]), max_iter=MOST_ITERATIONS, tol=1e-6).fit(white)
    return ica.components_ if ica.n_iter_ < MOST_ITERATIONS else None

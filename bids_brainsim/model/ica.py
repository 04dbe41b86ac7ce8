"""Independent components within the retained principal ones."""

import warnings

import numpy as np

from bids_brainsim.arrays import Array


def ica_mixing(scores: Array) -> Array:
    """The (L, L) matrix whose unit rows are FastICA's directions: `scores = sources @ mixing`, largest source first."""
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    # Whitening here, by the symmetric root, makes FastICA's input the same in any intensity units.
    centred = scores - scores.mean(0)
    variances, vectors = np.linalg.eigh(centred.T @ centred / len(scores))
    sds = np.sqrt(np.maximum(variances, 1e-9 * variances.max()))
    with warnings.catch_warnings():
        # Gaussian scores have no preferred rotation, so any will do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        ica = FastICA(whiten=False, w_init=np.eye(len(sds)), max_iter=100, tol=1e-3)
        rotation = ica.fit(centred @ (vectors / sds) @ vectors.T).components_
    mixing = rotation @ (vectors * sds) @ vectors.T
    sizes = np.linalg.norm(mixing, axis=1)
    return (mixing / sizes[:, None])[np.argsort(-sizes, kind="stable")]

"""The baseline: the paper's mvn model as a competent user would script it with pybids, nibabel and scikit-learn.

python plain_script.py BIDS_DIR OUTPUT_DIR L N_PER_CLASS
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from bids import BIDSLayout


def load(bids_dir):
    """Scans normalized to the mean of their top 3%, as a float32 matrix; their labels; and one image."""
    layout = BIDSLayout(bids_dir, validate=False, config=["bids", "derivatives"])
    files = layout.get(suffix="pet", extension=".nii.gz")
    groups = pd.read_csv(Path(bids_dir, "participants.tsv"), sep="\t", index_col="participant_id")["group"]
    labels = np.array([groups[f"sub-{file.entities['subject']}"] for file in files])
    first = nib.load(files[0].path)
    data = np.empty((len(files), np.prod(first.shape)), np.float32)
    top = int(data.shape[1] * 0.97)
    for row, file in zip(data, files, strict=True):
        row[:] = np.nan_to_num(nib.load(file.path).get_fdata(dtype=np.float32)).ravel()
        row /= np.partition(row, top)[top:].mean()
    return data, labels, first


def save(output_dir, label, number, values, like):
    image = nib.Nifti1Image(values.reshape(like.shape).astype(np.float32), like.affine)
    image.to_filename(Path(output_dir, f"{label}_{number:04d}.nii.gz"))


def main(bids_dir, output_dir, n_components, per_class):
    from sklearn.covariance import LedoitWolf
    from sklearn.decomposition import PCA

    data, labels, like = load(bids_dir)
    pca = PCA(int(n_components), svd_solver="randomized", copy=False, random_state=0)
    scores = pca.fit_transform(data)
    Path(output_dir).mkdir(parents=True)
    rng = np.random.default_rng(0)
    for label in np.unique(labels):
        fit = LedoitWolf().fit(scores[labels == label])
        drawn = rng.multivariate_normal(fit.location_, fit.covariance_, int(per_class)).astype(np.float32)
        for number, values in enumerate(pca.inverse_transform(drawn)):
            save(output_dir, label, number, np.maximum(values, 0), like)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A small cohort whose covariates have known effects."""

import nibabel as nib
import numpy as np
from support import AFFINE, SHAPE, make_dataset, volumes

from bids_brainsim import BrainSimulator

# Per year, in the region FRONT; and at site B, in the region BACK. No other covariate changes the images.
AGE_SLOPE, SITE_STEP = -0.015, 0.25


def blob(centre, shape=SHAPE):
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    return np.exp(-6 * sum((axis - at) ** 2 for axis, at in zip(axes, centre, strict=True)))


FRONT, BACK = (0, 0.5, 0), (0, -0.5, 0)


def people(n, seed=0):
    """Labels, and covariates in which score falls with age, men are taller, and patients score lower."""
    rng = np.random.default_rng(seed)
    labels = np.array(["AD", "NOR"] * (n // 2))
    age, sex = rng.normal(70, 8, n).round(), np.array(["F", "F", "M", "M"] * n)[:n]
    return labels, {
        "age": age,
        "sex": sex,
        "site": rng.permutation(np.array(["A", "B", "C"] * n)[:n]),
        "score": (25 - 3 * (labels == "AD") - 0.25 * (age - 70) + rng.normal(0, 2, n)).round(),
        "height": (165 + 12 * (sex == "M") + rng.normal(0, 6, n)).round(),
    }


def cohort(n, seed=0, shape=SHAPE):
    """Volumes on one scale, labels and covariates."""
    labels, covariates = people(n, seed)
    scans = volumes(list(labels), seed, shape)
    scans /= 2.5 * scans.mean((1, 2, 3), keepdims=True)
    change = np.multiply.outer(AGE_SLOPE * (covariates["age"] - 70), blob(FRONT, shape))
    change += np.multiply.outer(SITE_STEP * (covariates["site"] == "B"), blob(BACK, shape))
    return (scans + change * (scans > 0)).astype("f4"), labels, covariates


def dataset_with_covariates(root, n=24, shape=SHAPE, **changed):
    scans, labels, covariates = cohort(n, shape=shape)
    return make_dataset(root, labels, scans, columns=covariates | changed)


def image_of(volume):
    return nib.Nifti1Image(volume.astype("f4"), AFFINE)


def fitted(model, scans, labels, covariates=None, n_components=5, **options):
    """A simulator of (subjects, voxels) arrays that knows where the voxels lie."""
    simulator = BrainSimulator(model, n_components, mask=image_of(np.ones(scans.shape[1:])), random_state=0, **options)
    return simulator.fit(scans.reshape(len(scans), -1), labels, covariates=covariates)


def write_table(path, *rows):
    path.write_text("".join("\t".join(row.split(",")) + "\n" for row in rows), encoding="utf-8")
    return path

"""Usefulness and measured risk against epsilon and cohort size, on FDG and DaT phantoms at 4 mm."""

import logging

import nibabel as nib
import numpy as np
from sklearn.svm import SVC

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, evaluate
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.numerics.statistics import peak_mean

# The tracer, people in a class, and epsilon; None is the default model.
RUNS = [("fdg", 20, None), ("fdg", 100, None), ("fdg", 20, 3), ("fdg", 20, 8), ("fdg", 50, 3), ("fdg", 50, 8)]
RUNS += [("fdg", 100, 1), ("fdg", 100, 3), ("fdg", 100, 8), ("dat", 100, 3)]
PER_CLASS, N_DRAWN, N_FITS, CUBE = 200, 100, 3, 6


def population(tracer):
    phantoms = draw_cohort(tracer, PER_CLASS, 4, seed=1)
    kept = phantoms.labels != "MCI"
    scans = np.stack([scan / peak_mean(scan.ravel(), scan.size) for scan in phantoms.volumes[kept]])
    return scans, phantoms.labels[kept], phantoms.affine


def figures(scans, labels, affine, per_class, epsilon, seed):
    def cohort(rows):
        return Cohort([nib.Nifti1Image(scan, affine) for scan in scans[rows]], labels[rows])

    rng = np.random.default_rng(seed)
    members = np.concatenate([rng.permutation(np.flatnonzero(labels == one))[:per_class] for one in np.unique(labels)])
    unseen = np.setdiff1d(np.arange(len(labels)), members)
    sample = BrainSimulator(epsilon=epsilon, random_state=seed).fit(cohort(members)).sample(N_DRAWN)
    brain = scans.mean(0) > 0.5
    cubes = np.argwhere(brain) // CUBE @ [10_000, 100, 1]
    regions = np.stack([cubes == cube for cube in np.unique(cubes) if np.sum(cubes == cube) > 80], axis=1)
    real, others = scans[members][:, brain], scans[unseen][:, brain]
    fake = np.stack([image.get_fdata(dtype="f4")[brain] for image in sample.images])

    def difference(rows, classes):
        return rows[classes == "NOR"].mean(0) - rows[classes != "NOR"].mean(0)

    def accuracy(rows, classes):
        return SVC(kernel="linear").fit(rows, classes).score(others, labels[unseen])

    # The deficit is where the unseen patients have lost at least half of their greatest loss.
    loss = difference(others, labels[unseen])
    deficit = loss > np.quantile(loss, 0.998) / 2
    return [
        difference(fake, sample.labels)[deficit].mean() / difference(real, labels[members])[deficit].mean(),
        100 * np.median(np.abs(fake.mean(0) @ regions / (real.mean(0) @ regions) - 1)),
        fake.var(0).sum() / real.var(0).sum(),
        100 * (accuracy(fake, sample.labels) - accuracy(real, labels[members])),
        evaluate(sample, cohort(members), cohort(unseen)).membership_auc,
    ]


logging.disable(logging.WARNING)
populations = {tracer: population(tracer) for tracer in dict.fromkeys(run[0] for run in RUNS)}
print("| Phantoms | People | ε | Deficit kept | Error of regional means | Variance | Accuracy | Membership AUC |")
print("|---" * 8 + "|")
for tracer, per_class, epsilon in RUNS:
    try:
        fits = [figures(*populations[tracer], per_class, epsilon, seed) for seed in range(N_FITS)]
        cells = "{:.2f} | {:.1f}% | {:.2f} | {:+.0f} | {:.2f}".format(*np.median(fits, axis=0))
    except BrainSimError:
        cells = "refused | | | |"
    print(f"| {tracer} | {per_class} + {per_class} | {epsilon or 'none'} | {cells} |", flush=True)

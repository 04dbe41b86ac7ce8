"""Usefulness and risk against epsilon and cohort size, on phantoms at 4 mm. Prints the tables in docs/privacy.md."""

import logging
import re

import nibabel as nib
import numpy as np
from sklearn.svm import SVC

from bids_brainsim import BrainSimError, BrainSimulator, Cohort, evaluate
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.models.private.curator import rho_of
from bids_brainsim.models.private.guarantee import Guarantee
from bids_brainsim.models.private.survey import advice_for
from bids_brainsim.numerics.statistics import peak_mean

# The tracer, people in a class, and epsilon; None is the default model.
RUNS = [("fdg", 20, None), ("fdg", 100, None), ("fdg", 20, 8), ("fdg", 50, 3)]
RUNS += [("fdg", 100, 1), ("fdg", 100, 3), ("dat", 100, 3)]
PER_CLASS, N_DRAWN, N_FITS, CUBE = 200, 100, 3, 6
NAMES = {"fdg": "FDG", "dat": "DaT"}
EPSILONS, DELTA = (1, 3, 8), 1e-5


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


def print_choices():
    """The guarantee's bound, rounded up, and the people that the app asks for when it refuses a cohort."""
    print("| ε | Highest membership AUC | People in all | In each of two classes |\n" + "|---" * 4 + "|")
    for epsilon in EPSILONS:
        rho = rho_of(epsilon, DELTA)
        people, each = re.search(r"about (\d+)\D+(\d+)", advice_for({"a": 3, "b": 3}, 6, rho, epsilon, DELTA)).groups()
        bound = np.ceil(100 * Guarantee(epsilon, DELTA, rho).highest_auc) / 100
        print(f"| {epsilon} | {bound:.2f} | {people} | {each} |")
    print(flush=True)


logging.disable(logging.WARNING)
print_choices()
populations = {tracer: population(tracer) for tracer in dict.fromkeys(run[0] for run in RUNS)}
print("| Phantoms a class | ε | Deficit kept | Regional error | Variance | Accuracy | Membership AUC |")
print("|---" * 7 + "|")
for tracer, per_class, epsilon in RUNS:
    try:
        fits = [figures(*populations[tracer], per_class, epsilon, seed) for seed in range(N_FITS)]
        cells = "{:.2f} | {:.1f}% | {:.2f} | {:+.0f} | {:.2f}".format(*np.median(fits, axis=0))
    except BrainSimError:
        cells = "refused | | | |"
    print(f"| {per_class} {NAMES[tracer]} | {epsilon or 'none'} | {cells} |", flush=True)

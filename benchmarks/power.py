"""Sample sizes from phantom pilots against the population's, which is measured on many others.

Prints the table in docs/power.md.

python benchmarks/power.py [SEED [MODEL]]
"""

import logging
import sys

import nibabel as nib
import numpy as np
from scipy import optimize, stats

from bids_brainsim import BrainSimulator, Cohort, power_curve
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.numerics.statistics import peak_mean

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 7000
MODEL = sys.argv[2] if len(sys.argv) > 2 else "calibrated"
N_PILOTS, PER_CLASS, N_POPULATION, N_STUDIES, VOXEL_MM, PERCENT = 20, 20, 1500, 1000, 8, -5
LARGEST_STUDY = 640
# Centres and radii in millimetres. Alzheimer's disease affects the first two.
BALLS = {
    "Parietal": ((-44, -58, 38), 22),
    "Precuneus": ((0, -54, 34), 10),
    "Motor": ((40, -19, 52), 10),
}
PLANTED = ("Parietal", "Precuneus")
# The fitted effect is measured where it is moderate, and where there is little.
FITTED = {"Parietal": ("NOR", "MCI"), "Motor": ("NOR", "MCI")}


def phantoms(per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    drawn = draw_cohort("fdg", per_class, VOXEL_MM, seed)
    return np.stack([one[brain] / peak_mean(one.ravel(), one.size) for one in drawn.volumes]), drawn.labels


def regional_size(first: np.ndarray, second: np.ndarray) -> float:
    d = abs(second.mean() - first.mean()) / np.sqrt((first.var() + second.var()) / 2)

    def lacking(n: float) -> float:
        return stats.nct.sf(stats.t.isf(0.025, 2 * n - 2), 2 * n - 2, d * np.sqrt(n / 2)) - 0.8

    return np.ceil(optimize.brentq(lacking, 2, 40 / d**2 + 5))


def largest_t(first: np.ndarray, second: np.ndarray, n: int, paired_rows: bool) -> np.ndarray:
    """The largest |t| of each of many studies of real phantoms. With `paired_rows`, nobody is in both groups."""
    orders = [np.argsort(rng.random((N_STUDIES, len(first))), axis=1) for _ in range(2)]
    members = [(orders[0] < n), (orders[0] >= len(first) - n) if paired_rows else (orders[1] < n)]
    means, variances = [], []
    for chosen, scans in zip(members, (first, second), strict=True):
        weights, scans = chosen.astype("f4") / n, scans - first.mean(0)
        means.append(weights @ scans)
        variances.append((weights @ scans**2 - means[-1] ** 2) / (n - 1))
    return np.abs((means[1] - means[0]) / np.sqrt(variances[0] + variances[1])).max(1)


def voxelwise_power(first: np.ndarray, second: np.ndarray, ball: np.ndarray, n: int, paired_rows: bool) -> float:
    if n not in thresholds:
        thresholds[n] = np.quantile(largest_t(controls, controls, n, True), 0.95)
    return np.mean(largest_t(first[:, ball], second[:, ball], n, paired_rows) > thresholds[n])


def voxelwise_size(first: np.ndarray, second: np.ndarray, ball: np.ndarray, paired_rows: bool) -> float:
    sizes = np.geomspace(10, LARGEST_STUDY, 19).round().astype(int)
    powers = np.maximum.accumulate([voxelwise_power(first, second, ball, n, paired_rows) for n in sizes])
    return np.ceil(np.exp(np.interp(0.8, powers, np.log(sizes), right=np.inf)))


def cells(tests: list, truth: float) -> str:
    covered = sum(test.size_interval[0] <= truth <= test.size_interval[1] for test in tests)
    median = np.median([test.size for test in tests])
    return f"{median:,.0f} ({covered})"


def report(title: str, options: dict, first: np.ndarray, second: np.ndarray, ball: np.ndarray) -> None:
    truths = {
        "regional": regional_size(first[:, ball].mean(1), second[:, ball].mean(1)),
        "voxelwise": voxelwise_size(first, second, ball, "effect" in options),
    }
    curves = [
        [power_curve(simulator, cohort=given, **options) for given in (cohort, None)] for simulator, cohort in pilots
    ]
    for name, truth in truths.items():
        columns = (cells([getattr(one, name) for one in column], truth) for column in zip(*curves, strict=True))
        needed = f"{truth:.0f}" if np.isfinite(truth) else f"over {LARGEST_STUDY}"
        print(f"| {title}, {name} | {needed} | {' | '.join(columns)} |", flush=True)


logging.getLogger("bids_brainsim").setLevel(logging.ERROR)
rng, thresholds, template = np.random.default_rng(SEED), {}, draw_cohort("fdg", 5, VOXEL_MM, 0)
brain = template.volumes.mean(0) > 0.25 * template.volumes.mean(0).max()
mask = nib.Nifti1Image(brain.astype("f4"), template.affine)
millimetres = nib.affines.apply_affine(template.affine, np.argwhere(brain))
balls = {name: np.linalg.norm(millimetres - centre, axis=1) < radius for name, (centre, radius) in BALLS.items()}
population, diagnoses = phantoms(N_POPULATION, SEED)
controls = population[diagnoses == "NOR"]
cohorts = [Cohort(*phantoms(PER_CLASS, SEED + 1 + number)) for number in range(N_PILOTS)]
pilots = [(BrainSimulator(MODEL, mask=mask, random_state=n, n_jobs=1).fit(one), one) for n, one in enumerate(cohorts)]

print("| Effect, test | True size | With `cohort` | Model alone |\n" + "|---" * 4 + "|")
for name in PLANTED:
    ball = balls[name]
    changed = controls * (1 + ball * np.float32(PERCENT / 100))
    report(f"{name} {PERCENT}%", {"null_from": "NOR", "effect": (ball, PERCENT)}, controls, changed, ball)
for name, classes in FITTED.items():
    first, second = (population[diagnoses == one] for one in classes)
    report(f"{name} {classes[1]}", {"classes": classes, "region": balls[name]}, first, second, balls[name])

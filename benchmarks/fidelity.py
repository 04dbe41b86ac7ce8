"""How true each model is to FDG phantoms, judged against fresh ones. Prints the README's and docs/fidelity.md's tables.

Only NumPy, SciPy and scikit-learn do the judging, so no figure depends on the app's own audit.
"""

import logging
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from bids_brainsim import BrainSimulator
from bids_brainsim.demo.cohort import draw_cohort

# The patients' class, people in each class, voxel size in mm, and the number of cohorts that are averaged.
CASES = [("AD", 10, 4, 3), ("AD", 20, 4, 3), ("MCI", 20, 4, 3), ("AD", 100, 4, 1), ("AD", 20, 2, 1)]
MODELS = {"calibrated": "Default", "mvn": "`mvn`", "kde": "`kde`"}
COLUMNS = ["Variance", "Deficit kept", "Detection AUC", "Invented accuracy"]
# Scans of each class: drawn from a model; shown to a classifier; and averaged for the fresh phantoms' mean image.
N_DRAWN, N_CLASSIFIED, N_AVERAGED = 100, 50, 20
BLURS_MM = (3, 8)


@dataclass
class Scans:
    """(scans, x, y, z) volumes of each class."""

    controls: np.ndarray
    patients: np.ndarray

    def __getitem__(self, rows: slice) -> "Scans":
        return Scans(self.controls[rows], self.patients[rows])

    def both(self) -> np.ndarray:
        return np.concatenate([self.controls, self.patients])

    def loss(self) -> np.ndarray:
        return self.controls.mean(0) - self.patients.mean(0)

    def shuffled(self, seed: int) -> "Scans":
        return Scans(*np.split(np.random.default_rng(seed).permutation(self.both()), 2))


def phantoms(patients: str, per_class: int, voxel_mm: float, seed: int) -> tuple[Scans, np.ndarray]:
    """Each divided by the mean of its top 3% of voxels, as `--normalization max` does; and their affine."""
    drawn = draw_cohort("fdg", per_class, voxel_mm, seed)
    scans = Scans(drawn.volumes[drawn.labels == "NOR"], drawn.volumes[drawn.labels == patients])
    for volume in (*scans.controls, *scans.patients):
        volume /= volume[volume >= np.quantile(volume, 0.97)].mean()
    return scans, drawn.affine


def synthesized(model: str, cohort: Scans, affine: np.ndarray, per_class: int, seed: int) -> Scans:
    images = [nib.Nifti1Image(volume, affine) for volume in cohort.both()]
    simulator = BrainSimulator(model, random_state=seed, n_jobs=1).fit(images, np.repeat([0, 1], len(cohort.controls)))
    sample = simulator.sample(per_class)
    volumes = np.stack([np.asarray(image.dataobj) for image in sample.images])
    return Scans(volumes[sample.labels == 0], volumes[sample.labels == 1])


class Judge:
    """Compares synthetic scans with fresh phantoms, which no model has seen."""

    def __init__(self, patients: str, voxel_mm: float) -> None:
        fresh, _ = phantoms(patients, N_AVERAGED + N_CLASSIFIED, voxel_mm, seed=0)
        self.voxel_mm = voxel_mm
        self.mean = fresh[:N_AVERAGED].both().mean(0)
        self.brain = self.mean > 0.3
        self.variance = self.variance_of(fresh)
        self.textures = self.textures_of(fresh[N_AVERAGED:])
        # The deficit lies where the fresh patients have at least half of their greatest loss.
        loss = ndimage.gaussian_filter(fresh.loss(), 4 / voxel_mm)
        self.deficit = self.brain & (loss > loss.max() / 2)

    def variance_of(self, scans: Scans) -> float:
        """Within the classes, summed over the brain."""
        return sum(volumes[:, self.brain].var(0, ddof=1).sum() for volumes in (scans.controls, scans.patients))

    def textures_of(self, scans: Scans) -> np.ndarray:
        """The spread, skewness and kurtosis of each scan's fine, middle and coarse departure from the mean image."""
        box = ndimage.find_objects(self.brain.astype(int))[0]
        inside, rows = self.brain[box], []
        for volume in scans.both():
            departure = volume[box] - self.mean[box]
            blurred = [ndimage.gaussian_filter(departure, mm / self.voxel_mm, truncate=2.5)[inside] for mm in BLURS_MM]
            bands = -np.diff([departure[inside], *blurred, np.zeros_like(blurred[0])], axis=0)
            spread = bands.std(1, keepdims=True)
            z = (bands - bands.mean(1, keepdims=True)) / spread
            rows.append([*spread.ravel(), *(z * z * z).mean(1), *np.square(z * z).mean(1)])
        return np.array(rows)

    def detection_auc(self, synthetic: Scans) -> float:
        textures = np.vstack([self.textures, self.textures_of(synthetic[:N_CLASSIFIED])])
        forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=0)
        return cross_val_score(forest, textures, np.repeat([0, 1], len(self.textures)), scoring="roc_auc").mean()

    def accuracy(self, scans: Scans) -> float:
        """Of a linear SVM that tells the two classes apart, in five folds."""
        rows = scans.both()[:, self.brain]
        rows -= rows.mean(0)
        labels = np.repeat([0, 1], len(scans.controls))
        return cross_val_score(SVC(kernel="precomputed"), rows @ rows.T, labels).mean()

    def figures(self, model: str, cohort: Scans, affine: np.ndarray, seed: int) -> list[float]:
        synthetic = synthesized(model, cohort, affine, N_DRAWN, seed)
        return [
            self.variance_of(synthetic) / self.variance,
            synthetic.loss()[self.deficit].mean() / cohort.loss()[self.deficit].mean(),
            self.detection_auc(synthetic),
            self.accuracy(synthesized(model, cohort.shuffled(seed), affine, N_CLASSIFIED, seed)) - 0.5,
        ]


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |")
    print()


def main() -> None:
    logging.disable(logging.WARNING)
    judges, headlines, comparison = {}, [], []
    for patients, per_class, voxel_mm, n_cohorts in CASES:
        if (patients, voxel_mm) not in judges:
            judges[patients, voxel_mm] = Judge(patients, voxel_mm)
        judge, found = judges[patients, voxel_mm], []
        for seed in range(100 * per_class, 100 * per_class + n_cohorts):
            cohort, affine = phantoms(patients, per_class, voxel_mm, seed)
            found.append([judge.figures(model, cohort, affine, seed) for model in MODELS])
        cells = [[f"{a:.2f}", f"{b:.0%}", f"{c:.2f}", f"{d:+.2f}"] for a, b, c, d in np.mean(found, axis=0)]
        title = f"{per_class} {patients}, {voxel_mm} mm"
        headlines.append([title, *cells[0]])
        if per_class >= N_CLASSIFIED:
            print(f"Control, with the cohort in place of synthetic scans: AUC {judge.detection_auc(cohort):.2f}\n")
        comparison.append([title, *("{} ({}, {})".format(*column) for column in zip(*cells, strict=True))])
    ideal = ["Ideal", "1", "100%", "0.5", "0"]
    print("README.md, the default model:\n")
    print_table(["Patients, voxels", *COLUMNS], [ideal, *headlines])
    print("docs/fidelity.md, {} ({}, {}):\n".format(*MODELS.values()))
    print_table(["Patients, voxels", *COLUMNS], [ideal, *comparison])


if __name__ == "__main__":
    main()

"""Does adding synthetic subjects to a training set help a classifier? Prints the table in docs/augmentation.md.

python benchmarks/augmentation.py [BIDS_DIR] [--pair CLASS CLASS ...] [--repeats N] [--svm RBF]

BIDS_DIR adds real maps, of at least 20 people who have a scan in both classes of a pair. The SVMs have C = 100, and
nothing is tuned. The standard error is over training sets, and leaves out the choice of the test phantoms.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import nibabel as nib
import numpy as np
from sklearn.svm import SVC

from bids_brainsim import Augmenter, BrainSimulator, load_cohort
from bids_brainsim.arrays import Array
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.io.nifti.intensity import normalized

SIZES = (10, 25, 100)
MODELS = ("calibrated", "mvn")
PHANTOMS = {"fdg": ("MCI", "NOR"), "dat": ("PD", "NOR")}
NAMES = {"fdg": "FDG", "dat": "DaT"}
VOXEL_MM = 6
N_SYNTHETIC = 200
N_TEST_PHANTOMS = 200
FEWEST_TEST_PEOPLE = 10


@dataclass
class ScanMatrix:
    volumes: Array
    labels: Array
    people: Array

    def __getitem__(self, rows: Array) -> "ScanMatrix":
        return ScanMatrix(self.volumes[rows], self.labels[rows], self.people[rows])


@dataclass
class Split:
    """`overlap` is test over training size where repeats share people, and 0 where they are independent."""

    size: int
    train: ScanMatrix
    test: ScanMatrix
    affine: Array
    overlap: float = 0


def phantom_splits(tracer: str, repeats: int) -> Iterator[Split]:
    """New training phantoms for each repeat, and one test set."""

    def draw(per_class: int, seed: int) -> tuple[ScanMatrix, Array]:
        cohort = draw_cohort(tracer, per_class, VOXEL_MM, seed)
        scans = ScanMatrix(cohort.volumes, cohort.labels, np.arange(len(cohort.labels)))
        scans = scans[np.isin(cohort.labels, PHANTOMS[tracer])]
        for volume in scans.volumes:
            volume[:] = normalized(volume.ravel(), "max", None, "A phantom").reshape(volume.shape)
        return scans, cohort.affine

    test, affine = draw(N_TEST_PHANTOMS, 0)
    for repeat in range(repeats):
        train, _ = draw(max(SIZES), repeat + 1)
        for size in SIZES:
            yield Split(size, train[np.arange(2 * size)], test, affine)  # The classes take turns.


def real_splits(folder: Path, pair: Sequence[str], repeats: int) -> Iterator[Split]:
    """Random splits by person, of the people who have a scan in both classes."""
    cohort = load_cohort(folder, classes=pair)
    scans = ScanMatrix(np.stack([image.get_fdata(dtype="f4") for image in cohort.images]), cohort.labels, cohort.groups)
    people = np.intersect1d(*(cohort.groups[cohort.labels == name] for name in pair))
    if len(people) < min(SIZES) + FEWEST_TEST_PEOPLE:
        raise SystemExit(f"Only {len(people)} people have a scan in both {' and '.join(pair)}.")
    for repeat in range(repeats):
        order = np.random.default_rng(repeat).permutation(people)
        for size in (size for size in SIZES if size + FEWEST_TEST_PEOPLE <= len(people)):
            train, test = (scans[np.isin(cohort.groups, part)] for part in np.split(order, [size]))
            yield Split(size, train, test, cohort.images[0].affine, (len(people) - size) / size)


def accuracies(train: Array, labels: Array, test: Array, truth: Array, n_real: int) -> dict[str, float]:
    """Kernels are scaled by the real scans, which come first, so added subjects change no hyperparameter."""
    centre = train[:n_real].mean(0)
    train, test = train - centre, test - centre
    energy = np.square(train).sum(1)
    scale = energy[:n_real].mean()
    linear = [rows @ train.T / scale for rows in (train, test)]
    radial = [
        np.exp(2 * products - (np.square(rows).sum(1)[:, None] + energy) / scale)
        for rows, products in zip((train, test), linear, strict=True)
    ]
    return {
        name: 100 * SVC(C=100, kernel="precomputed").fit(fitting, labels).score(testing, truth)
        for name, (fitting, testing) in {"Linear": linear, "RBF": radial}.items()
    }


def compare(split: Split, seed: int) -> dict[str, list[float]]:
    """Each classifier's accuracy on the real scans alone, and then with each model's subjects added."""
    inside = (split.train.volumes != 0).mean(0) >= 0.5
    mask = nib.Nifti1Image(inside.astype("u1"), split.affine)
    real, test = (np.ascontiguousarray(scans.volumes[:, inside]) for scans in (split.train, split.test))
    sets = [(real, split.train.labels)]
    for model in MODELS:
        augmenter = Augmenter(BrainSimulator(model, mask=mask, random_state=seed), N_SYNTHETIC)
        sets.append(augmenter.fit_resample(*sets[0], split.train.people))
    scores = [accuracies(*training, test, split.test.labels, len(real)) for training in sets]
    return {name: [score[name] for score in scores] for name in scores[0]}


def rows_for(task: str, splits: Iterable[Split], classifier: str) -> Iterator[list[object]]:
    results = defaultdict(list)
    for seed, split in enumerate(splits):
        results[split.size, split.overlap].append(compare(split, seed)[classifier])
    for (size, overlap), repeats in results.items():
        scores = np.array(repeats)
        gains = scores[:, 1:] - scores[:, :1]
        # Nadeau and Bengio's correction, for repeats that share people.
        errors = gains.std(0, ddof=1) * np.sqrt(1 / len(gains) + overlap)
        cells = (f"{gain:+.1f} ± {error:.1f}" for gain, error in zip(gains.mean(0), errors, strict=True))
        yield [task, size, f"{scores[:, 0].mean():.1f}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bids_dir", nargs="?", type=Path, help="real maps, with each person in both classes of a pair")
    parser.add_argument("--pair", nargs=2, action="append", default=[], metavar="CLASS")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--svm", choices=["Linear", "RBF"], default="Linear")
    options = parser.parse_args()
    if bool(options.bids_dir) != bool(options.pair) or options.repeats < 2:
        parser.error("Give BIDS_DIR and --pair together, and at least 2 repeats.")
    tasks = {" v ".join(pair): real_splits(options.bids_dir, pair, options.repeats) for pair in options.pair}
    for tracer, pair in PHANTOMS.items():
        tasks[f"{NAMES[tracer]}, {pair[0]}"] = phantom_splits(tracer, options.repeats)
    header = ["Task", "People a class", "Accuracy, %", *(f"Gain, `{model}`" for model in MODELS)]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in chain.from_iterable(rows_for(task, splits, options.svm) for task, splits in tasks.items()):
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()

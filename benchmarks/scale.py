"""Ten times the cohort under a memory limit set from outside. Needs about 30 GB of disk."""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measure import APP, measure

from bids_brainsim.io.nifti.reading import open_image
from bids_brainsim.io.nifti.writing import write_volume
from bids_brainsim.parallel import thread_each

COPIES, LIMIT_MB = 10, 4000
MODELS = {"`mvn -L 40`": ["--model", "mvn", "-L", 40], "default": []}


def multiply(cohort, target):
    """Every scan ten times over, each with noise of its own."""
    target.mkdir()
    shutil.copy(cohort / "dataset_description.json", target)
    with (cohort / "participants.tsv").open() as file:
        people = [(row["participant_id"], row["group"]) for row in csv.DictReader(file, delimiter="\t")]

    def copy(number):
        subject = people[number][0]
        (source,) = (cohort / subject).glob("pet/*_pet.nii.gz")
        file, rng = open_image(source), np.random.default_rng(number)
        volume = file.read()
        for own in (f"{subject}x{n}" for n in range(COPIES)):
            (folder := target / own / "pet").mkdir(parents=True)
            noise = rng.random(volume.shape[::-1], np.float32).T
            write_volume(folder / source.name.replace(subject, own), volume * (0.9 + 0.2 * noise), file.grid)

    thread_each(copy, range(len(people)), 2)
    rows = "".join(f"{subject}x{n}\t{group}\n" for subject, group in people for n in range(COPIES))
    (target / "participants.tsv").write_text(f"participant_id\tgroup\n{rows}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a BIDS dataset of PET scans with three classes in a group column")
    cohort = parser.parse_args().cohort
    with tempfile.TemporaryDirectory() as scratch:
        large, output = Path(scratch, "large"), Path(scratch, "out")
        multiply(cohort, large)

        def row(name, source, *options, limit=()):
            timing = measure(
                [*limit, APP, source, output, "group", "--seed", 0, "-q", "--evaluate", "none", *options], output
            )
            print(f"| {name} | {timing.seconds:.1f} | {timing.gigabytes:.2f} |", flush=True)

        print("| Run | Seconds | Peak GB |\n|---|---|---|")
        limit = ["prlimit", f"--as={LIMIT_MB * 2**20}"]
        for name, options in MODELS.items():
            row(f"{name}, the cohort", cohort, *options, "-n", 200)
            row(f"{name}, ten times the cohort", large, *options, "-n", 200, "--mem-mb", LIMIT_MB, limit=limit)


if __name__ == "__main__":
    main()

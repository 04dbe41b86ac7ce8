"""Writes models of the current format version in this folder, and the subjects that they must give.

    PYTHONPATH=tests python tests/data/make_models.py

Once a release has written a format version, its files here must never change. A new version gets new files.
"""

import tempfile
from pathlib import Path

import numpy as np
from orders_support import dataset_with_covariates
from support import images_in, participants, synthesize

from bids_brainsim.demo.cohort import write_cohort
from bids_brainsim.io.model_file.archive import VERSION


def keep(name, source, *options):
    path, output = Path(__file__).with_name(f"v{VERSION}-{name}.npz"), source.with_name(name)
    path.unlink(missing_ok=True)
    synthesize(source, output, *options, "--save-model", path, base=["-n", 2, "--seed", 0])
    table = [list(row.values()) for row in participants(output)]
    np.savez_compressed(path.with_suffix(".subjects.npz"), images=images_in(output), table=table)


with tempfile.TemporaryDirectory() as folder:
    blobs = dataset_with_covariates(Path(folder, "blobs"), 60, (8, 9, 7))
    keep("calibrated", blobs, "-L", 3, "--covariates", "age", "site")
    for model in ("mvn", "kde", "gaussian"):
        keep(model, blobs, "--model", model, "-L", 3, "--evaluate", "none")
    # Phantoms come near zero, and have patchy texture and misregistration: every constant of a draw shows in them.
    write_cohort(Path(folder, "phantoms"), per_class=24, voxel_size=8, seed=3)
    keep("phantom", Path(folder, "phantoms"), "--covariates", "age", "sex", "site", "mmse")

"""Writes the version-1 models in this folder, and the subjects that they must give.

    PYTHONPATH=tests python tests/data/make_models.py

Once a release has written a format version, its files here must never change. A new version gets new files.
"""

import tempfile
from pathlib import Path

import numpy as np
from orders_support import dataset_with_covariates
from support import images_in, participants, synthesize

from bids_brainsim.model.recipe import MODELS

for model in MODELS:
    with tempfile.TemporaryDirectory() as folder:
        source, output = dataset_with_covariates(Path(folder, "in"), 60, (8, 9, 7)), Path(folder, "out")
        path = Path(__file__).with_name(f"v1-{model}.npz")
        path.unlink(missing_ok=True)
        options = ["--covariates", "age", "site"] if model == "calibrated" else ["--evaluate", "none"]
        synthesize(
            source, output, *options, "--save-model", path, base=["--model", model, "-L", 3, "-n", 2, "--seed", 0]
        )
        table = [list(row.values()) for row in participants(output)]
        np.savez_compressed(path.with_suffix(".subjects.npz"), images=images_in(output), table=table)

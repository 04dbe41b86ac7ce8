"""Times every other feature, through the command line and Python, on phantom cohorts that it writes itself."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from measure import APP, measure

FIT = "from bids_brainsim import *; c = load_cohort({!r}); s = BrainSimulator({}).fit(c.images, c.labels); "
BATCHES = "from bids_brainsim import *; b = SyntheticBatches(BrainSimulator.load({!r})); [b[i][1] for i in range(20)]"
N_FRAMES = 12


def make_dynamic(static, dynamic):
    shutil.copytree(static, dynamic)
    for path in dynamic.glob("sub-*/pet/*.nii.gz"):
        image = nib.load(path)
        frames = image.get_fdata(dtype="f4")[..., None] * np.linspace(0.8, 1.2, N_FRAMES, dtype="f4")
        nib.Nifti1Image(frames, image.affine, image.header).to_filename(path)
        sidecar = path.with_name(path.name.replace(".nii.gz", ".json"))
        timing = {"FrameTimesStart": [300 * n for n in range(N_FRAMES)], "FrameDuration": [300] * N_FRAMES}
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | timing))


def commands(folder):
    small, fine, usual, dynamic, model = (folder / name for name in ("small", "fine", "usual", "dynamic", "model.npz"))
    cohorts = {small: ("dat", 10, 4), fine: ("dat", 15, 1), usual: ("fdg", 40, 3), folder / "static": ("fdg", 10, 3)}
    # In processes of their own, as a child's peak memory starts from its parent's.
    for cohort, (tracer, n, mm) in cohorts.items():
        measure([f"{APP}-demo", cohort, "--tracer", tracer, "--per-class", n, "--voxel-size", mm], folder / "out")
    make_dynamic(folder / "static", dynamic)

    def app(cohort, *options, evaluate="none"):
        return [APP, cohort, folder / "out", "group", "--seed", 0, "-q", "--evaluate", evaluate, *options]

    def python(code):
        return [sys.executable, "-c", code]

    return {
        "`--help`": [APP, "--help"],
        "20 scans, 4 mm": app(small),
        "20 scans, 4 mm, `mvn -L 10`": app(small, "--model", "mvn", "-L", 10),
        "20 scans, 4 mm, with the report": app(small, evaluate="quick"),
        "20 scans, 4 mm, in Python": python(FIT.format(str(small), "") + "s.sample()"),
        "30 scans, 1 mm": app(fine),
        "30 scans, 1 mm, `mvn -L 10`": app(fine, "--model", "mvn", "-L", 10),
        f"30 dynamic scans of {N_FRAMES} frames, 3 mm": app(dynamic),
        "120 scans, 3 mm (the demo)": app(usual),
        "The demo, in Python": python(FIT.format(str(usual), "") + "s.sample()"),
        "The demo, four covariates": app(usual, "--covariates", "age", "sex", "site", "mmse"),
        "The demo, ICA and `--standardize`": app(usual, "--decomposition", "ica", "--standardize"),
        "The demo, `kde -L auto`": app(usual, "--model", "kde"),
        "The demo, `--epsilon 8`": app(usual, "--epsilon", 8, "--classes", "NOR", "MCI", "AD"),
        "The demo, `--save-model`": app(usual, "--save-model", model),
        "The demo, `--from-model`": app(usual, "--from-model", model),
        "The demo, 20 batches of 32 in Python": python(BATCHES.format(str(model))),
        "The demo, with the report": app(usual, evaluate="quick"),
        "The demo, `--evaluate full`": app(usual, evaluate="full"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run only the rows whose name holds this text")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        runs = commands(Path(scratch))
        print("| Run | Seconds | Peak GB |\n|---|---|---|")
        for name, command in runs.items():
            if only in name:
                timing = measure(command, Path(scratch, "out"))
                print(f"| {name} | {timing.seconds:.2f} | {timing.gigabytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()

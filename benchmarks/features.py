"""Times every feature, through the command line and Python, on phantom cohorts that it writes itself."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from measure import APP, measure

# The arguments of bids-brainsim-demo. The small cohort has 30 people at 4 mm, and the typical one 45 at 2 mm.
SIZES = {"small": ["--per-class", 10, "--voxel-size", 4], "typical": ["--per-class", 15, "--voxel-size", 2]}
OTHERS = {"fine": ["--tracer", "dat", "--per-class", 15, "--voxel-size", 1], "demo": []}
STUDIES = {"visits": ["--visits", 1], "tracers": ["--tracer", "fdg", "amyloid"]}
FIT = "from bids_brainsim import *; c = load_cohort({!r}); s = BrainSimulator().fit(c); "
BATCHES = "from bids_brainsim import *; b = SyntheticBatches(BrainSimulator.load({!r})); [b[i][1] for i in range(20)]"
N_FRAMES = 6


def scans_in(cohort):
    return sorted(cohort.glob("sub-*/pet/*.nii.gz"))


def make_dynamic(cohort):
    for path in scans_in(cohort):
        image = nib.load(path)
        frames = image.get_fdata(dtype="f4")[..., None] * np.linspace(0.8, 1.2, N_FRAMES, dtype="f4")
        nib.Nifti1Image(frames, image.affine, image.header).to_filename(path)
        sidecar = path.with_name(path.name.replace(".nii.gz", ".json"))
        timing = {"FrameTimesStart": [300 * n for n in range(N_FRAMES)], "FrameDuration": [300] * N_FRAMES}
        sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | timing))


def make_holes(cohort):
    """Every third scan loses the lowest quarter of its slices."""
    for path in scans_in(cohort)[::3]:
        image = nib.load(path)
        volume = image.get_fdata(dtype="f4")
        volume[..., : volume.shape[2] // 4] = 0
        nib.Nifti1Image(volume, image.affine, image.header).to_filename(path)


def make_regions(cohort):
    """An atlas of 24 mm cubes, and one of them as a region."""
    image = nib.load(scans_in(cohort)[0])
    cubes = np.tensordot([400, 20, 1], np.indices(image.shape) * image.header.get_zooms()[0] // 24, 1)
    region = cubes == cubes[tuple(np.array(image.shape) // 3)]
    for name, volume in {"atlas": cubes, "region": region}.items():
        nib.Nifti1Image(volume.astype("i2"), image.affine).to_filename(cohort.with_suffix(f".{name}.nii.gz"))


class Runs:
    """Commands on cohorts in `folder`, each of which is written when it is first needed."""

    def __init__(self, folder):
        self.folder = folder

    def cohort(self, size, kind=""):
        if (path := self.folder / f"{size}{kind}").exists():
            return path
        if change := {"dynamic": make_dynamic, "holes": make_holes}.get(kind):
            change(shutil.copytree(self.cohort(size), path))
        else:
            # In a process of its own, as a child's peak memory starts from its parent's.
            measure([f"{APP}-demo", path, *(SIZES | OTHERS)[size], *STUDIES.get(kind, [])], self.folder / "out")
        if size in SIZES and not kind:
            make_regions(path)
        return path

    def app(self, size, *options, kind="", evaluate="none"):
        places = self.cohort(size, kind), self.folder / "out"
        return [APP, *places, "group", "--seed", 0, "-q", "--evaluate", evaluate, *options]

    def python(self, size, code):
        return [sys.executable, "-c", FIT.format(str(self.cohort(size))) + code]

    def features(self, size):
        """In this order, as some need the model that an earlier one saves."""
        model, atlas, region = (
            str(self.folder / f"{size}.{name}") for name in ("npz", "atlas.nii.gz", "region.nii.gz")
        )
        private = ["--epsilon", 12, "--classes", "NOR", "MCI", "AD"]
        return {
            "No report": lambda: self.app(size),
            "With the report": lambda: self.app(size, evaluate="quick"),
            "With the report and `--atlas`": lambda: self.app(size, "--atlas", atlas, evaluate="quick"),
            "Four covariates": lambda: self.app(size, "--covariates", "age", "sex", "site", "mmse"),
            "A third of the scans lack a part": lambda: self.app(size, kind="holes"),
            f"Scans of {N_FRAMES} frames": lambda: self.app(size, kind="dynamic"),
            "Two visits": lambda: self.app(size, "--sessions", "all", kind="visits"),
            "Two tracers": lambda: self.app(size, "--tracer-label", "FDG", "AV45", kind="tracers"),
            "`--lesion`": lambda: self.app(size, "--lesion", "AD", -30),
            "`--epsilon`": lambda: self.app(size, *private),
            "`--save-model`": lambda: self.app(size, "--save-model", model),
            "`--from-model`": lambda: self.app(size, "--from-model", model),
            "Python: fit and sample": lambda: self.python(size, "s.sample()"),
            "Python: 20 batches of 32": lambda: [sys.executable, "-c", BATCHES.format(model)],
            "Python: a power curve": lambda: self.python(
                size, f"power_curve(s, null_from='NOR', effect=({region!r}, -5), cohort=c)"
            ),
        }

    def others(self):
        return {
            "30 DaT phantoms at 1 mm": lambda: self.app("fine"),
            "The same, `--model mvn -L 10`": lambda: self.app("fine", "--model", "mvn", "-L", 10),
            "The demo (120 at 3 mm), with the report": lambda: self.app("demo", evaluate="quick"),
            "The same, `--evaluate full`": lambda: self.app("demo", evaluate="full"),
        }

    def cell(self, command):
        timing = measure(command(), self.folder / "out")
        return f"{timing.seconds:.1f} s, {timing.gigabytes:.1f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="run only the rows whose name holds one of these texts")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        runs = Runs(Path(scratch))
        tables = {
            "| Run | 30 people, 4 mm | 45 people, 2 mm |\n|---|---|---|": [runs.features(size) for size in SIZES],
            "\n| Run | Cost |\n|---|---|": [runs.others()],
        }
        for header, columns in tables.items():
            print(header)
            for name in (name for name in columns[0] if any(text in name for text in only)):
                print(f"| {name} | {' | '.join(runs.cell(column[name]) for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()

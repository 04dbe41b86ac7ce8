"""Small cohorts, and ways to run the command line on them."""

import contextlib
import csv
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from bids_brainsim.cli.main import main
from bids_brainsim.models.registry import MODELS

SHAPE = (12, 14, 10)
AFFINE = np.array([[-8.0, 0, 0, 44], [0, 8, 0, -60], [0, 0, 8, -30], [0, 0, 0, 1]])
LABELS = ["AD", "NOR"] * 6
NAME = "trc-FDG_space-MNI152NLin6Asym_desc-preproc_pet"
SIDECAR = {"Units": "Bq/mL", "TracerName": "FDG", "TracerRadionuclide": "F18"}
COMMAND = [sys.executable, "-m", "bids_brainsim"]
# The private model needs a large cohort and never fits the same way twice, so it has tests of its own.
REPEATABLE_MODELS = [model for model in MODELS if model != "private"]
# The quickest repeatable run, for tests of everything but the models and the evaluation.
QUICK = ["--model", "mvn", "-L", "3", "--seed", "0", "--evaluate", "none"]


def volumes(labels=LABELS, seed=0, shape=SHAPE):
    """Positive, lopsided blobs on a zero background, each with its own scale. Classes differ in one corner."""
    rng = np.random.default_rng(seed)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    radius = x**2 + y**2 + z**2
    spot = np.exp(-8 * ((x - 0.4) ** 2 + (y + 0.3) ** 2 + z**2))
    names = sorted(set(labels))
    made = []
    for label in labels:
        texture = ndimage.gaussian_filter(rng.standard_normal(shape), 1)
        uptake = (2 - radius + 0.3 * x + 0.2 * y) * np.exp(0.3 * texture + 0.2 * names.index(label) * spot)
        made.append((uptake * (radius < 1) * rng.uniform(500, 2000)).astype("f4"))
    return np.stack(made)


def save(path, volume, affine=AFFINE, sidecar=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(volume, affine).to_filename(path)
    if sidecar is not None:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar))
    return path


def describe(root):
    root.mkdir(parents=True, exist_ok=True)
    description = {"Name": "x", "BIDSVersion": "1.10.0", "DatasetType": "derivative", "GeneratedBy": [{"Name": "x"}]}
    (root / "dataset_description.json").write_text(json.dumps(description))


def subject(number):
    """An id that is easy to search an output for."""
    return f"sub-real{number + 1:03d}"


def scan_path(root, number, name=NAME, datatype="pet"):
    return root / subject(number) / datatype / f"{subject(number)}_{name}.nii.gz"


def make_dataset(root, labels=LABELS, images=None, name=NAME, datatype="pet", sidecar=SIDECAR, columns=None):
    """A derivative dataset with one scan a person. `columns` maps further column names to their values."""
    describe(root)
    for number, volume in enumerate(volumes(labels) if images is None else images):
        save(scan_path(root, number, name, datatype), volume, sidecar=sidecar)
    table = {"participant_id": [subject(n) for n in range(len(labels))], "group": labels, **(columns or {})}
    rows = [table, *zip(*table.values(), strict=True)]
    (root / "participants.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return root


@dataclass
class Result:
    code: int
    out: str
    err: str


def run(*words):
    """Run the command line in this process, which is much quicker than starting one."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(word) for word in words])
    return Result(code, out.getvalue(), err.getvalue())


def synthesize(source, output, *options, base=QUICK):
    """A group run that must succeed."""
    result = run(source, output, "group", *base, *options)
    assert result.code == 0, result.err
    return result


def refusal(source, output, *options, code, base=QUICK):
    """The message of a group run that must fail with `code` and publish nothing."""
    result = run(source, output, "group", *base, *options)
    assert result.code == code, result.err
    assert result.err.count("error: ") == 1
    assert "Traceback" not in result.err
    assert not (output / "dataset_description.json").exists()
    return result.err.partition("error: ")[2]


def participants(output):
    with (output / "participants.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def image_paths(output):
    return sorted(output.glob("sub-*/*/*.nii.gz"))


def images_in(output):
    return np.stack([nib.load(path).get_fdata(dtype="f4") for path in image_paths(output)])


def sidecars_in(output):
    return [json.loads(path.read_bytes()) for path in sorted(output.glob("sub-*/*/*.json"))]


def snapshot(folder):
    """Every file's bytes, by relative path."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def validator_issues(dataset):
    """The (severity, code) of everything that the official BIDS validator finds."""
    command = [Path(sys.executable).with_name("bids-validator-deno"), "--format", "json", dataset]
    report = json.loads(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
    return {(issue["severity"], issue["code"], issue.get("subCode")) for issue in report["issues"]["issues"]}


def use_folds(patch, n_folds):
    """For tests that need the layout of the paper's experiments, and not their precision."""
    for module in ("vaf", "experiments"):
        patch.setattr(f"bids_brainsim.evaluation.paper.{module}.N_FOLDS", n_folds)

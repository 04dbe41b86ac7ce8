"""Recovery of a planted effect, and false positives in null cohorts, for each model on FDG phantoms.

Prints the table in docs/known-truth.md.
"""

import nibabel as nib
import numpy as np

from bids_brainsim import BrainSimulator
from bids_brainsim.demo.cohort import draw_cohort
from bids_brainsim.models.registry import MODELS
from bids_brainsim.numerics.statistics import peak_mean

N_COHORTS, PER_GROUP, N_PERMUTATIONS = 1000, 10, 99


def rejects(images: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether any voxel differs between the halves at FWE p <= 0.05, by permuting the largest |t|."""
    images = images[:, images.std(0) > 0]
    signs = np.repeat(np.float32([1, -1]), len(images) // 2)
    contrasts = np.vstack([signs, rng.permuted(np.tile(signs, (N_PERMUTATIONS, 1)), axis=1)])
    largest = np.abs(contrasts @ ((images - images.mean(0)) / images.std(0))).max(1)
    return np.mean(largest >= largest[0]) <= 0.05


phantoms = draw_cohort("fdg", 40, 8, 0)
shape = phantoms.volumes.shape[1:]
scans = np.stack([volume.ravel() / peak_mean(volume.ravel(), volume.size) for volume in phantoms.volumes])
millimetres = nib.affines.apply_affine(phantoms.affine, np.indices(shape).reshape(3, -1).T)
ball = np.linalg.norm(millimetres - [-40, -56, 36], axis=1) < 20
mask = nib.Nifti1Image(np.ones(shape, "f4"), phantoms.affine)
groups = {"AD": PER_GROUP, "NOR": PER_GROUP, "MCI": 0}

print("| Model | Recovered in the ball | Elsewhere | Null cohorts rejected |\n|---|---|---|---|")
for model in (name for name in MODELS if name != "private"):
    simulator, rng = (
        BrainSimulator(model, mask=mask, random_state=0).fit(scans, phantoms.labels),
        np.random.default_rng(0),
    )
    planted = simulator.sample({"AD": 200, "NOR": 200, "MCI": 0}, null=True, effects=[("AD", ball, -15)]).images
    inside, outside = (100 * (planted[:200, part].mean() / planted[200:, part].mean() - 1) for part in (ball, ~ball))
    nulls = (simulator.sample(groups, null=True, random_state=seed).images for seed in range(N_COHORTS))
    rate = np.mean([rejects(images, rng) for images in nulls])
    print(f"| `{model}` | {inside:+.1f}% | {outside:+.1f}% | {100 * rate:.1f}% |", flush=True)

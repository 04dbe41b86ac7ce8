"""How much of a real regional difference each model keeps. Prints the table of real PET in docs/fidelity.md.

BIDS_DIR holds the [11C]PBR28 SUVR images of Lois et al. (2018, doi:10.5281/zenodo.1174364), with a `group` of
`control` or `HD` for each person. The atlas is a label image in MNI space, such as CerebrA, and the .tsv of the same
name gives each `index` a `name`.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.image import resample_to_img

from bids_brainsim import BrainSimulator, Cohort, load_cohort

MODELS = {"calibrated": "Default model", "mvn": "`mvn`", "kde": "`kde`"}
REGIONS = ("Putamen", "Pallidum")
N_DRAWN = 150


def differences(cohort: Cohort, masks: list[np.ndarray]) -> np.ndarray:
    """Gene carriers less controls, in each region's mean."""
    volumes = (np.asarray(image.dataobj) for image in cohort.images)
    means = np.array([[volume[mask].mean() for mask in masks] for volume in volumes])
    return means[cohort.labels == "HD"].mean(0) - means[cohort.labels == "control"].mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("--atlas", type=Path, required=True)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    cohort = load_cohort(options.bids_dir)
    names = pd.read_csv(options.atlas.with_name(options.atlas.name.partition(".nii")[0] + ".tsv"), sep="\t")
    atlas = resample_to_img(options.atlas, cohort.images[0], "nearest", force_resample=True, copy_header=True)
    indices = [names["index"][names["name"].str.contains(region, case=False)] for region in REGIONS]
    masks = [np.isin(atlas.get_fdata(), index) for index in indices]
    real = differences(cohort, masks)
    kept = [
        differences(BrainSimulator(model, random_state=0, n_jobs=1).fit(cohort).sample(N_DRAWN), masks) / real
        for model in MODELS
    ]
    print(f"| Difference kept | {' | '.join(MODELS.values())} |\n" + "|---" * (1 + len(MODELS)) + "|")
    for region, shares in zip(REGIONS, np.transpose(kept), strict=True):
        print(f"| {region} | {' | '.join(f'{share:.0%}' for share in shares)} |")


if __name__ == "__main__":
    main()

"""Small cohorts with visits, whose truth is built in, and measures of them."""

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage
from support import AFFINE, SHAPE

from bids_brainsim import Cohort

X, Y, Z = np.meshgrid(*(np.linspace(-1, 1, n) for n in SHAPE), indexing="ij")
BRAIN = X**2 + Y**2 + Z**2 < 1
UPTAKE = (2.5 - X**2 - Y**2 - Z**2 + 0.2 * Y) * BRAIN
SPOT = np.exp(-5 * ((np.abs(X) - 0.4) ** 2 + (Y + 0.3) ** 2 + Z**2))
HOT = BRAIN & (SPOT > 0.5)
# Blocks of the brain, as regions.
BLOCKS = np.where(BRAIN, np.tensordot([100, 10, 1], np.indices(SHAPE) // 3, 1), -1)
REGIONS = np.stack([one == BLOCKS for one in np.unique(BLOCKS)[1:] if (one == BLOCKS).sum() > 12])


def field(rng):
    noise = ndimage.gaussian_filter(rng.standard_normal(SHAPE), 1)
    return noise / noise.std()


def followed(n=24, seed=0, fresh=0.015):
    """Patients lose 6% a year in the spot, at their own rates. Visits are uneven, and a third of people drop out."""
    rng, rows, scans = np.random.default_rng(seed), [], []
    for person in range(2 * n):
        own, sick = 0.06 * field(rng), person % 2
        rate, age = sick * rng.normal(0.06, 0.02), round(rng.uniform(60, 80), 1)
        for visit in range((3, 3, 3, 3, 2, 1)[person // 2 % 6]):
            years = round(visit + rng.uniform(-0.2, 0.2), 1) * bool(visit)
            scans.append(UPTAKE * np.exp(own + fresh * field(rng) - (0.15 * sick + rate * years) * SPOT))
            rows.append(
                (f"p{person}", ("NOR", "AD")[sick], f"y{visit}", years, round(age + years, 1), "FM"[person // 2 % 2])
            )
    return np.float32(scans), pd.DataFrame(rows, columns=["person", "group", "session", "years", "age", "sex"])


def cohort_of(scans, table, covariates=(), **more):
    images = [nib.Nifti1Image(scan, AFFINE) for scan in scans]
    given = {name: table[name].to_numpy() for name in covariates} or None
    return Cohort(
        images, table.group.to_numpy(str), table.person.to_numpy(str), given, table.session.to_numpy(str), **more
    )


def volumes_of(cohort, rows=None):
    return np.stack(
        [cohort.images[row].get_fdata(dtype="f4") for row in (range(len(cohort)) if rows is None else rows)]
    )


def paired(cohort, label, before, after, regions=REGIONS):
    """(people, regions) means at two sessions."""
    volumes = volumes_of(cohort)
    values = np.stack([volumes[:, region].mean(1) for region in regions], 1)
    table = pd.DataFrame(values, pd.MultiIndex.from_arrays([cohort.sessions, cohort.groups]))
    table = table[cohort.labels == label] if label else table
    return [one.to_numpy() for one in table.loc[before].align(table.loc[after], "inner")]


def correlation(one, other):
    return np.median([np.corrcoef(a, b)[0, 1] for a, b in zip(one.T, other.T, strict=True)])

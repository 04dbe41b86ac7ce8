"""How true synthetic people are to real ones, by region. Prints docs/people.md's table.

python people.py [BIDS_DIR ...]    adds real datasets that have sessions
"""

import logging
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bids_brainsim import BrainSimulator, load_cohort
from bids_brainsim.demo.cohort import write_cohort

# The tracer, people in a class and voxel size, with two yearly follow-ups.
PHANTOMS = [("fdg", 12, 4), ("fdg", 30, 4), ("dat", 25, 4), ("fdg", 15, 2)]
N_DRAWN, CUBE_MM, CLEAREST = 300, 24, 0.1


def regional(real, synthetic, tracer=None):
    """For each cohort, a table of means in cubes of the brain, indexed by each person's first class, session and id."""
    images = [
        [image for row, image in enumerate(one.images) if not tracer or one.tracers[row] == tracer]
        for one in (real, synthetic)
    ]
    size = np.sqrt(sum(np.square(image.dataobj) for image in images[0]))
    brain = size > 0.45 * np.quantile(size[size > 0], 0.9)
    places = nib.affines.apply_affine(images[0][0].affine, np.argwhere(brain)) // CUBE_MM
    _, cube, sizes = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    for cohort, own in zip((real, synthetic), images, strict=True):
        means = np.array([np.bincount(cube.ravel(), np.asarray(image.dataobj)[brain]) / sizes for image in own])
        keys = pd.DataFrame({"label": cohort.labels, "session": cohort.sessions, "person": cohort.groups})
        keys = keys[cohort.tracers == tracer] if tracer else keys
        keys = keys.assign(label=keys.groupby("person").label.transform("first"))
        yield pd.DataFrame(means[:, sizes > 0.4 * sizes.max()], pd.MultiIndex.from_frame(keys)).sort_index()


def change_figures(real, synthetic):
    """From each cohort's (people, regions) tables at two visits."""
    correlations = [before.corrwith(after).median() for before, after in (real, synthetic)]
    own, drawn = (after - before for before, after in (real, synthetic))
    clearest = (own.mean() / own.std()).abs().nlargest(round(CLEAREST * own.shape[1])).index
    kept = drawn.mean()[clearest] @ np.sign(own.mean()[clearest]) / own.mean()[clearest].abs().sum()
    return correlations[1] - correlations[0], (drawn.std() / own.std()).median(), kept, is_beyond_chance(own.to_numpy())


def is_beyond_chance(changes):
    """At p < 0.05, by flipping people's signs."""
    flips = np.random.default_rng(0).choice([-1, 1], (1000, len(changes)))
    scaled = changes / np.linalg.norm(changes, axis=0)
    return np.mean(np.square(flips @ scaled).sum(1) >= np.square(scaled.sum(0)).sum()) < 0.05


def span(values):
    return f"{values.min():.2f} to {values.max():.2f}" if len(values) else "none"


def visits_row(title, cohort):
    """The range over classes and later visits, each against the first."""
    tables, figures = list(regional(cohort, BrainSimulator(random_state=0).fit(cohort).sample(N_DRAWN))), []
    first, *later = tables[0].index.levels[1]
    for label in tables[0].index.levels[0]:
        for session in later:
            figures.append(
                change_figures(*(one.loc[label, first].align(one.loc[label, session], "inner") for one in tables))
            )
    gap, spread, kept, clear = np.transpose(figures)
    cells = f"{np.abs(gap).max():.2f} | {span(spread)} | {span(kept[clear > 0])} | {span(kept[clear == 0])}"
    print(f"| {title} | {cells} |", flush=True)


def tracer_correlations(cohort):
    """Real, then synthetic: within a class, between the regions where each tracer shows the disease most clearly."""
    synthetic, scores = BrainSimulator(random_state=0).fit(cohort).sample(N_DRAWN), []
    for tracer in np.unique(cohort.tracers):
        tables = list(regional(cohort, synthetic, tracer))
        difference = (tables[0].loc["AD"].mean() - tables[0].loc["NOR"].mean()).abs()
        means = (one[difference.nlargest(round(CLEAREST * len(difference))).index].mean(axis=1) for one in tables)
        scores.append([(one - one.groupby("label").transform("mean")).droplevel("session") for one in means])
    return [one.corr(other) for one, other in zip(*scores, strict=True)]


def main():
    logging.disable(logging.WARNING)
    print("| Cohort | Largest gap in correlation | SD of change | Mean change | Chance change |\n" + "|---" * 5 + "|")
    for dataset in sys.argv[1:]:
        visits_row(Path(dataset).name, load_cohort(dataset, sessions="all"))
    for tracer, per_class, mm in PHANTOMS:
        with tempfile.TemporaryDirectory() as folder:
            write_cohort(Path(folder), tracer, per_class, mm, seed=7, threads=2, visits=2)
            visits_row(f"{tracer} phantoms, {per_class} a class, {mm} mm", load_cohort(folder, sessions="all"))
    with tempfile.TemporaryDirectory() as folder:
        write_cohort(Path(folder), ["fdg", "amyloid"], 30, 4, seed=7, threads=2)
        found = tracer_correlations(load_cohort(folder, tracer_label=["FDG", "AV45"]))
        print("\nFDG and amyloid correlate at {:.2f} in the phantoms, and {:.2f} in synthetic people.".format(*found))


if __name__ == "__main__":
    main()

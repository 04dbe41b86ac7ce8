"""Glucose metabolism in healthy ageing, mild cognitive impairment and Alzheimer's disease."""

from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.anatomy import Anatomy
from bids_brainsim.demo.tracer import Group, Person, Scanner, Tracer

# Uptake relative to the cortex.
WHITE_MATTER = 0.25
SCALP = 0.12

# Regions are unions of (centre, radii) ellipsoids, in MNI millimetres.
POSTERIOR_CINGULATE_AND_PRECUNEUS = ((0, -48, 31), (15, 18, 15)), ((0, -62, 42), (16, 15, 18))
TEMPOROPARIETAL = ((46, -60, 38), (23, 21, 23)), ((57, -54, 14), (18, 17, 20))
LATERAL_TEMPORAL = (((59, -36, -14), (17, 29, 18)),)
MEDIAL_TEMPORAL = (((26, -12, -24), (15, 26, 17)),)
LATERAL_FRONTAL = (((36, 30, 36), (22, 26, 24)),)
MEDIAL_FRONTAL = (((0, 34, 20), (16, 28, 30)),)
VISUAL_CORTEX = (((0, -82, 5), (20, 22, 14)),)
THALAMUS = (((10, -18, 7), (10, 13, 9)),)
BASAL_FOREBRAIN = (((8, 4, -12), (22, 16, 9)),)
CEREBELLUM = ((24, -64, -42), (34, 30, 22)), ((0, -54, -22), (22, 20, 16))
BRAINSTEM = (((0, -28, -36), (17, 17, 34)),)

HEALTHY_CONTRAST = (
    (POSTERIOR_CINGULATE_AND_PRECUNEUS, 0.18),
    (VISUAL_CORTEX, 0.18),
    (LATERAL_FRONTAL, 0.06),
    (THALAMUS, 0.05),
    (MEDIAL_TEMPORAL, -0.32),
    (BASAL_FOREBRAIN, -0.25),
    (CEREBELLUM, -0.25),
    (BRAINSTEM, -0.15),
)
# Log loss of uptake at severity 1, and how it grows with severity: the frontal lobes are affected late.
ALZHEIMER_LOSS = (
    (POSTERIOR_CINGULATE_AND_PRECUNEUS, 0.3, 1.0),
    (TEMPOROPARIETAL, 0.32, 1.0),
    (LATERAL_TEMPORAL, 0.2, 1.0),
    (MEDIAL_TEMPORAL, 0.08, 1.0),
    (LATERAL_FRONTAL, 0.07, 2.0),
)


class Fdg(Tracer):
    title = "FDG PET"
    label = "FDG"
    metadata: ClassVar = {"Modality": "PT", "TracerName": "FDG", "TracerRadionuclide": "F18"}
    groups = (
        Group("NOR", "Normal control", 0.05, 0.25),
        Group("MCI", "Mild cognitive impairment", 0.5, 0.35),
        Group("AD", "Alzheimer's disease", 1.02, 0.42),
    )
    score_name = "mmse"
    score_description = "Mini-Mental State Examination, from 0 to 30; lower is worse"
    scanner = Scanner(resolution_fwhm=5.5, filter_fwhm=5.5, counts_per_ml=3000, becquerels_per_ml=20_000)
    atrophy_per_severity = 0.8

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy)
        region = anatomy.space.region
        self.healthy = np.maximum(0.25 * anatomy.putamen, 0.12 * anatomy.caudate)
        for ellipsoids, contrast in HEALTHY_CONTRAST:
            self.healthy += contrast * region(*ellipsoids)
        self.ageing_loss = 0.025 * region(*MEDIAL_FRONTAL, *LATERAL_FRONTAL)
        self.losses = [(loss * region(*ellipsoids), power) for ellipsoids, loss, power in ALZHEIMER_LOSS]

    def score(self, person: Person, rng: np.random.Generator) -> int:
        return round(np.clip(29.3 - 6.5 * person.severity**1.3 + rng.normal(0, 1.1), 0, 30))

    def uptake(self, person: Person, grey: Array, rng: np.random.Generator) -> Array:
        space = self.anatomy.space
        # Each region has a factor of its own, as the pattern differs between patients.
        disease = sum(loss * (person.severity**power * rng.lognormal(0, 0.25)) for loss, power in self.losses)
        shared = space.random_field(30, rng)
        individual = 0.03 * (shared + shared[::-1]) + 0.035 * space.random_field(12, rng)
        log_rate = self.healthy + individual - person.ageing * self.ageing_loss
        log_rate -= disease * space.lateralization(person.asymmetry)
        return (
            grey * np.exp(log_rate)
            + WHITE_MATTER * rng.lognormal(0, 0.08) * self.anatomy.white
            + SCALP * rng.lognormal(0, 0.2) * self.anatomy.scalp
        )

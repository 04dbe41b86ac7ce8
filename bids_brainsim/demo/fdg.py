"""Glucose metabolism in healthy ageing, mild cognitive impairment and Alzheimer's disease."""

from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo import alzheimer
from bids_brainsim.demo.anatomy import Anatomy
from bids_brainsim.demo.people import Person
from bids_brainsim.demo.tracer import Scanner

# Uptake relative to the cortex.
WHITE_MATTER = 0.25
SCALP = 0.12

HEALTHY_CONTRAST = (
    (alzheimer.POSTERIOR_CINGULATE_AND_PRECUNEUS, 0.18),
    (alzheimer.VISUAL_CORTEX, 0.18),
    (alzheimer.LATERAL_FRONTAL, 0.06),
    (alzheimer.THALAMUS, 0.05),
    (alzheimer.MEDIAL_TEMPORAL, -0.32),
    (alzheimer.BASAL_FOREBRAIN, -0.25),
    (alzheimer.CEREBELLUM, -0.25),
    (alzheimer.BRAINSTEM, -0.15),
)
# Log loss of uptake at severity 1, and how it grows with severity: the frontal lobes are affected late.
ALZHEIMER_LOSS = (
    (alzheimer.POSTERIOR_CINGULATE_AND_PRECUNEUS, 0.3, 1.0),
    (alzheimer.TEMPOROPARIETAL, 0.32, 1.0),
    (alzheimer.LATERAL_TEMPORAL, 0.2, 1.0),
    (alzheimer.MEDIAL_TEMPORAL, 0.08, 1.0),
    (alzheimer.LATERAL_FRONTAL, 0.07, 2.0),
)


class Fdg(alzheimer.AlzheimerTracer):
    title = "FDG PET"
    label = "FDG"
    metadata: ClassVar = {"Modality": "PT", "TracerName": "FDG", "TracerRadionuclide": "F18"}
    scanner = Scanner(resolution_fwhm=5.5, filter_fwhm=5.5, counts_per_ml=3000, becquerels_per_ml=20_000)

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy)
        region = anatomy.space.region
        self.healthy = np.maximum(0.25 * anatomy.putamen, 0.12 * anatomy.caudate)
        for ellipsoids, contrast in HEALTHY_CONTRAST:
            self.healthy += contrast * region(*ellipsoids)
        self.ageing_loss = 0.025 * region(*alzheimer.MEDIAL_FRONTAL, *alzheimer.LATERAL_FRONTAL)
        self.losses = [(loss * region(*ellipsoids), power) for ellipsoids, loss, power in ALZHEIMER_LOSS]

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

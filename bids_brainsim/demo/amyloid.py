"""Florbetapir binding: to white matter in everyone, and to the cortex in people with amyloid."""

from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo import alzheimer
from bids_brainsim.demo.anatomy import Anatomy, Space
from bids_brainsim.demo.people import Person
from bids_brainsim.demo.tracer import Scanner, Streams
from bids_brainsim.io.bids.units import SUVR

# Uptake relative to grey matter without amyloid.
WHITE_MATTER = 2.5
SCALP = 0.6
PLAQUES = 1.1  # added in typical cortex at a load of 1
# The template calls much of the brainstem and thalamus grey matter, but their myelin binds the tracer.
MYELIN = ((alzheimer.BRAINSTEM, 1.1), (alzheimer.THALAMUS, 0.5))

# Log density of plaques, relative to typical cortex.
DENSITY = (
    (alzheimer.POSTERIOR_CINGULATE_AND_PRECUNEUS, 0.35),
    (alzheimer.MEDIAL_FRONTAL + alzheimer.ORBITOFRONTAL, 0.28),
    (alzheimer.LATERAL_FRONTAL, 0.2),
    (alzheimer.LATERAL_TEMPORAL + alzheimer.TEMPOROPARIETAL, 0.15),
    (alzheimer.SENSORIMOTOR, -0.6),
    (alzheimer.VISUAL_CORTEX, -0.6),
    (alzheimer.MEDIAL_TEMPORAL, -1.1),
    (alzheimer.THALAMUS, -1.1),
)
# The tentorium, the roof of the cerebellum, is a tent: its height falls away from the midline, and to back and front.
TENTORIUM_BY_X = (0, 10, 25, 45, 60), (2, -7, -18, -27, -32)
TENTORIUM_BY_Y = (-95, -80, -62, -46, -36, -28, -22), (-26, -15, 2, 2, -24, -36, -90)
# The reference region keeps this far below it, clear of spill-over from the occipital and temporal cortex.
REFERENCE_MARGIN_MM = 8
MEDULLA = (((0, -42, -62), (12, 14, 24)),)


class Amyloid(alzheimer.AlzheimerTracer):
    title = "amyloid PET"
    label = "AV45"
    metadata: ClassVar = {"Modality": "PT", "TracerName": "florbetapir", "TracerRadionuclide": "F18"}
    scanner = Scanner(resolution_fwhm=5.5, filter_fwhm=5.5, counts_per_ml=600, becquerels_per_ml=4_000)
    units = SUVR

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy)
        space = anatomy.space
        depth = _depth_below_tentorium(space)
        brainstem = space.region(*alzheimer.BRAINSTEM, *MEDULLA)
        cerebrum = np.clip(0.5 - depth / space.voxel_size, 0, 1) * (1 - brainstem)
        self.plaques = PLAQUES * cerebrum * np.exp(sum(log * space.region(*where) for where, log in DENSITY))
        self.nonspecific = 1 + sum(extra * space.region(*where) for where, extra in MYELIN)
        self.cerebellum = (depth > REFERENCE_MARGIN_MM) & (brainstem < 0.2) & (anatomy.grey + anatomy.white > 0.7)

    def uptake(self, person: Person, grey: Array, rng: np.random.Generator) -> Array:
        space = self.anatomy.space
        shared = space.random_field(30, rng)
        pattern = np.exp(0.13 * (shared + shared[::-1]) + 0.1 * space.random_field(16, rng))
        # Amyloid is more symmetric than the loss of metabolism.
        plaques = person.amyloid_load * self.plaques * pattern * space.lateralization(person.asymmetry / 4)
        brain = grey * (self.nonspecific + plaques) + WHITE_MATTER * rng.lognormal(0, 0.07) * self.anatomy.white
        scalp = SCALP * rng.lognormal(0, 0.25) * self.anatomy.scalp
        return np.maximum(brain, 0) * np.exp(0.03 * space.random_field(20, rng)) + scalp

    def image(self, person: Person, streams: Streams) -> Array:
        """Relative to the cerebellum, as amyloid scans are analysed."""
        activity = super().image(person, streams)
        return activity / activity[self.cerebellum].mean()


def _depth_below_tentorium(space: Space) -> Array:
    x, y, z = space.coordinates
    return (np.minimum(np.interp(np.abs(x), *TENTORIUM_BY_X), np.interp(y, *TENTORIUM_BY_Y)) - z).astype(np.float32)

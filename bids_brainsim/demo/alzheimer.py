"""What FDG and amyloid phantoms share: the diagnoses, the clinical score and the regions."""

import numpy as np

from bids_brainsim.demo.people import Group, Person
from bids_brainsim.demo.tracer import Tracer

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
ORBITOFRONTAL = (((14, 48, -8), (30, 22, 18)),)
SENSORIMOTOR = ((42, -19, 52), (22, 13, 22)), ((10, -29, 66), (22, 14, 16))


class AlzheimerTracer(Tracer):
    """A tracer for healthy ageing, mild cognitive impairment and Alzheimer's disease."""

    groups = (
        Group("NOR", "Normal control", (0.05, 0.25), (0.01, 0.01), amyloid_share=0.28, amyloid_load=0.6),
        Group(
            "MCI",
            "Mild cognitive impairment",
            (0.5, 0.35),
            (0.09, 0.06),
            amyloid_share=0.55,
            amyloid_load=0.8,
            converts_to="AD",
        ),
        Group("AD", "Alzheimer's disease", (1.02, 0.42), (0.16, 0.07), amyloid_share=0.88, amyloid_load=1.0),
    )
    score_name = "mmse"
    score_description = "Mini-Mental State Examination, from 0 to 30; lower is worse"
    atrophy_per_severity = 0.8

    def score(self, person: Person, own: np.random.Generator, today: np.random.Generator) -> int:
        return round(np.clip(29.3 - 6.5 * person.severity**1.3 + today.normal(0, 1.1), 0, 30))

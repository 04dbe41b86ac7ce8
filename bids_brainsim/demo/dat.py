"""Dopamine transporter binding in healthy ageing and Parkinson's disease."""

from typing import ClassVar

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.demo.anatomy import Anatomy
from bids_brainsim.demo.people import MEAN_AGE, Group, Person
from bids_brainsim.demo.tracer import Scanner, Tracer

# Uptake relative to the nonspecific uptake of grey matter.
STRIATAL_BINDING = 6.0
MIDBRAIN_BINDING = 0.5
WHITE_MATTER = 0.9
SCALP = 0.7
SCATTER = 0.45

MIDBRAIN_AND_THALAMUS = ((0, -20, -10), (13, 12, 12)), ((8, -17, 5), (9, 11, 8))
BINDING_LOSS_PER_YEAR = 0.006
# Log loss of binding at severity 1. It advances through the putamen from back to front: the comma becomes a dot.
PUTAMEN_Y = (-12, 14)
PUTAMEN_LOSS = (1.8, 0.7)
CAUDATE_LOSS = 0.35


class Dat(Tracer):
    title = "DaT SPECT"
    label = "ioflupane"
    metadata: ClassVar = {"Modality": "NM", "TracerName": "ioflupane", "TracerRadionuclide": "I123"}
    groups = (
        Group("NOR", "Normal control", (0.0, 0.1), (0.0, 0.003)),
        Group("PD", "Parkinson's disease", (1.0, 0.42), (0.09, 0.04)),
    )
    score_name = "updrs"
    score_description = "Motor part of the Unified Parkinson's Disease Rating Scale, from 0 to 108; higher is worse"
    scanner = Scanner(resolution_fwhm=9.0, filter_fwhm=8.0, counts_per_ml=130, becquerels_per_ml=4_000)
    atrophy_per_severity = 0.1

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy)
        space = anatomy.space
        self.striatum = np.maximum(anatomy.caudate, anatomy.putamen)
        putamen_share = anatomy.putamen / (anatomy.putamen + anatomy.caudate)
        putamen_loss = np.interp(space.coordinates[1], PUTAMEN_Y, PUTAMEN_LOSS).astype(np.float32)
        self.loss = putamen_share * putamen_loss + (1 - putamen_share) * CAUDATE_LOSS
        self.midbrain = MIDBRAIN_BINDING * space.region(*MIDBRAIN_AND_THALAMUS)
        self.scatter = SCATTER * space.blur(anatomy.grey + anatomy.white + anatomy.scalp, 20)

    def score(self, person: Person, own: np.random.Generator, today: np.random.Generator) -> int:
        return round(np.clip(1 + 21 * person.severity * own.lognormal(0, 0.25) + today.normal(0, 1.5), 0, 108))

    def uptake(self, person: Person, grey: Array, rng: np.random.Generator) -> Array:
        space = self.anatomy.space
        healthy = STRIATAL_BINDING * rng.lognormal(-BINDING_LOSS_PER_YEAR * (person.age - MEAN_AGE), 0.17)
        surviving = np.exp(-person.severity * space.lateralization(person.asymmetry) * self.loss)
        brain = grey + WHITE_MATTER * self.anatomy.white + self.midbrain + healthy * surviving * self.striatum
        scalp = SCALP * rng.lognormal(0, 0.2) * self.anatomy.scalp
        return (brain + scalp) * np.exp(0.05 * space.random_field(20, rng)) + self.scatter

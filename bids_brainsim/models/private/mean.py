"""The mean image: the template's tissues, fitted in a few rounds, and a smooth correction for what they leave."""

from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.models.calibrated.structure import orthonormal
from bids_brainsim.models.private.curator import Record
from bids_brainsim.models.private.maps import LEAST_ERROR, MEAN, SmoothMaps
from bids_brainsim.models.private.survey import CLIPPING_LEAVES, Survey
from bids_brainsim.models.private.template import Template
from bids_brainsim.models.private.tissues import TissueMix

# Each round's part of the budget. A weaker cohort than this cannot afford a third round's radius.
ROUNDS, FEW_ROUNDS, THIRD_ROUND_STRENGTH = (0.012, 0.02, 0.02), (0.04, 0.06), 80
# Rows shrink to about this share of their length from one round to the next.
CONTRACTION = 0.4
# The correction gets the part that makes each pattern's noise this share of the image's length, within the range.
WANTED_NOISE, PART_RANGE = 0.0016, (0.06, 0.24)
# The correction takes no more than this share of the tissues' uptake anywhere.
MOST_TAKEN = 0.8
# Scans that lie further from the fitted tissues than this share of those do not show the template's anatomy.
WORST_FIT = 0.9


class Mean(NamedTuple):
    """The (maps, voxels) `tissues` are the brain's. Scans lie about `length` from the image. `spent` is a part."""

    image: Array
    tissues: Array
    length: float
    spent: float


def rounds_for(strength: float) -> tuple[float, ...]:
    return ROUNDS if strength > THIRD_ROUND_STRENGTH else FEW_ROUNDS


def fit_mean(survey: Survey, template: Template, rounds: tuple[float, ...]) -> Mean:
    """Signed maps show no tissue, and have no `rounds`."""
    mix, radius = TissueMix.blank(template), None
    for part in rounds:
        mix, radius = _round(survey, mix, radius and CONTRACTION * radius, part)
    first, size = mix.image, float(np.linalg.norm(mix.image))
    if rounds and not size:
        raise _misfit()
    maps = SmoothMaps(template, first if rounds else None, mix.tissues[:0], survey.strength, MEAN)

    def lacking(record: Record) -> Array:
        return maps.measure(template.departure(record.scan, first))

    radius = survey.radius(lacking, size / 4 or None)
    if rounds and radius > WORST_FIT * size:
        raise _misfit()
    part = (
        float(np.clip((radius / (WANTED_NOISE * size * survey.strength)) ** 2, *PART_RANGE)) if size else PART_RANGE[1]
    )
    image = first + maps.estimate(survey.mean(lacking, radius, part), LEAST_ERROR) / np.float32(CLIPPING_LEAVES)
    if not rounds:
        return Mean(image, mix.tissues[:0], radius, part)
    image = np.maximum(image, np.maximum(first, 0) * np.float32(1 - MOST_TAKEN))
    return Mean(image, mix.tissues[: template.n_neural], radius, part + sum(rounds))


def _round(survey: Survey, mix: TissueMix, guess: float | None, part: float) -> tuple[TissueMix, float]:
    image, jacobian = mix.image, mix.jacobian()
    basis = orthonormal(jacobian)

    def lacking(record: Record) -> Array:
        return basis @ mix.template.departure(record.scan, image)

    radius = survey.radius(lacking, guess)
    return mix.stepped((basis @ jacobian.T).astype(float), survey.mean(lacking, radius, part)), radius


def _misfit() -> DataError:
    return DataError(
        "The scans do not show the template's anatomy, so nothing was fitted. Check their space and their scale "
        "(--normalization), or pass --template with a public image of this tracer in that space."
    )

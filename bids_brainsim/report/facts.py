"""What the report, the methods text and the README may say of a run. None of it concerns one real person."""

from collections.abc import Mapping
from dataclasses import dataclass

from bids_brainsim.dataset.kind import Kind
from bids_brainsim.evaluation.portrait import Portrait, Summary
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.images.grid import Grid
from bids_brainsim.model.population import Population


@dataclass(frozen=True, eq=False)
class Facts:
    """`notes` are further sentences on how the subjects were drawn. Without a `portrait` there is no report.

    A portrait's (voxels,) map is the volume `population.geometry.volume(values).T` on `grid`.
    """

    name: str
    kind: Kind
    grid: Grid
    population: Population
    counts: Mapping[str, int]
    seed: int
    notes: tuple[str, ...]
    evaluation: Evaluation
    portrait: Portrait | None

    @property
    def was_evaluated(self) -> bool:
        return bool(self.evaluation.figures or self.portrait)


def cohorts_of(portrait: Portrait) -> dict[str, Summary]:
    return ({"real": portrait.real} if portrait.real else {}) | {"synthetic": portrait.synthetic}

"""What the report, the methods text and the README may say of a run."""

from collections.abc import Mapping
from dataclasses import dataclass

from bids_brainsim.evaluation.maps import CohortMaps, ReportMaps
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.bids.image_type import ImageType
from bids_brainsim.io.nifti.grid import Grid
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.report.headcount import Headcounts


@dataclass(frozen=True, eq=False)
class RunInfo:
    """`notes` are further sentences on how the subjects were drawn. Without `report_maps` there is no report.

    Each (voxels,) map of `report_maps` is the volume `cohort_model.geometry.volume(values).T` on `grid`. With
    several tracers, this describes the first, and `further` the others. There are `headcounts` if people have visits
    or several tracers.
    """

    name: str
    kind: ImageType
    grid: Grid
    cohort_model: CohortModel
    counts: Mapping[str, int]
    seed: int
    notes: tuple[str, ...]
    evaluation: Evaluation
    report_maps: ReportMaps | None
    study_gaps: tuple[str, ...] = ()
    tracer: str = ""
    has_visits: bool = False
    headcounts: Headcounts | None = None
    further: "tuple[RunInfo, ...]" = ()

    @property
    def tracers(self) -> "tuple[RunInfo, ...]":
        return self, *self.further

    @property
    def left_out(self) -> list[str]:
        """Sentences on what the fit dropped or shrank."""
        return self.cohort_model.dropped() + list(self.study_gaps) + self.cohort_model.model.shrunk()

    @property
    def was_evaluated(self) -> bool:
        return bool(self.evaluation.figures or self.evaluation.regional or self.report_maps)


def cohorts_of(report_maps: ReportMaps) -> dict[str, CohortMaps]:
    return ({"real": report_maps.real} if report_maps.real else {}) | {"synthetic": report_maps.synthetic}

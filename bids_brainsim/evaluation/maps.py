"""The maps, curves and regional tables that the reports draw. Those of real scans are for the internal one only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.paper.tmaps import TMap
from bids_brainsim.evaluation.regional.findings import RegionalFindings, RegionalValues, compare_regions
from bids_brainsim.evaluation.regional.regions import Regions
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.training import TrainingSet
from bids_brainsim.numerics.batches import Batch, batches
from bids_brainsim.numerics.matrix import mean_weights
from bids_brainsim.parallel import thread_map
from bids_brainsim.sampling.sampler import Sampler

# As many as the page has room for.
N_EXAMPLES = 4
N_EIGENBRAINS = 4
N_EXPLAINED = 40
# Over all classes: enough for a steady SD map, and quick beside the run itself.
N_DRAWN = 192
# A density's kernel width in SDs, wide enough to hide any one score, and the smallest class that gets such a curve.
KERNEL_WIDTH = 0.55
FEWEST_FOR_KERNEL = 20


class Exposure(NamedTuple):
    """A real person's id and class, and their score in the attack on the mean, in SDs above an outsider's."""

    person: str
    label: str
    score: float


@dataclass(frozen=True, eq=False)
class CohortMaps:
    """One cohort, real or synthetic.

    `mean` and `sd` are (voxels,), and `class_means` is (classes, voxels). `explained` is the share of the cohort's
    variance along each leading eigenbrain. `densities` is (classes, eigenbrains, points), over `ReportMaps.scores`.
    """

    mean: Array
    sd: Array
    class_means: Array
    explained: Array
    densities: Array


@dataclass(frozen=True, eq=False)
class ReportMaps:
    """`examples` is (classes, examples, voxels): each class's first subjects. `eigenbrains` are the leading few.

    `scores` is an axis in synthetic SDs. `real` is None when the real cohort is not at hand. After a full evaluation,
    `t_maps` has the real map, if any, and then the synthetic one for each pair of classes. `screened` names the
    scans that were left out, merged or filled, and `exposed` all real people, the most exposed first.
    """

    examples: Array
    eigenbrains: Array
    scores: Array
    synthetic: CohortMaps
    real: CohortMaps | None
    t_maps: Mapping[tuple[str, str], tuple[TMap, ...]] = field(default_factory=dict)
    regional: RegionalFindings | None = None
    screened: Sequence[str] = ()
    exposed: Sequence[Exposure] = ()
    further_tracers: "Mapping[str, ReportMaps]" = field(default_factory=dict)

    def public(self) -> "ReportMaps":
        """Only what the model draws, which is all that OUTPUT_DIR may show."""
        t_maps = {pair: maps[-1:] for pair, maps in self.t_maps.items()}
        return ReportMaps(self.examples, self.eigenbrains, self.scores, self.synthetic, None, t_maps)


def report_maps_of(
    sampler: Sampler, real: TrainingSet | None, threads: int, regions: Regions | None = None
) -> ReportMaps:
    """From the first subjects that the run draws. Given `real` and `regions`, it holds the regional audit."""
    cohort_model = sampler.cohort_model
    n_classes, n_voxels = len(cohort_model.classes), cohort_model.n_voxels
    per_class = max(N_DRAWN // n_classes, N_EXAMPLES)
    axes = cohort_model.eigenbrains(N_EXPLAINED)
    axes = axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-30)
    origin = cohort_model.mean
    examples = np.empty((n_classes, N_EXAMPLES, n_voxels), np.float32)
    sums, squares = np.zeros((2, n_classes, n_voxels), np.float32)
    scores = np.empty((n_classes, per_class, len(axes)))
    regional_means = np.empty((n_classes, per_class, len(regions.names) if regions else 0))

    def moments(batch: Batch) -> tuple[int, Array, Array]:
        """Record each subject of a batch, and give its class with its sum and its sum of squares."""
        label, draws = cohort_model.classes.index(batch.name), np.array(batch.draws) - 1
        images = sampler.draw(batch)
        examples[label, draws[draws < N_EXAMPLES]] = images[draws < N_EXAMPLES]
        if regions:
            regional_means[label, draws] = list(map(regions.means, images))
        images -= origin
        scores[label, draws] = images @ axes.T
        return label, images.sum(0), np.square(images, out=images).sum(0)

    first_subjects = batches(dict.fromkeys(cohort_model.classes, per_class), n_voxels)
    for label, own_sum, own_squares in thread_map(moments, first_subjects, threads):
        sums[label] += own_sum
        squares[label] += own_squares
    # Classes are weighted as in the real cohort, so that the two summaries compare.
    share = cohort_model.shares.astype(np.float32)
    mean = share @ sums / per_class
    variance = np.maximum(share @ squares / per_class - mean**2, 0)
    # `scores` is (classes, draws, eigenbrains); its weighted mean and SD are (eigenbrains,).
    middle = share @ scores.mean(1)
    spread = np.sqrt(share @ ((scores - middle) ** 2).mean(1)) + 1e-30
    axis = np.linspace(-4, 4, 81)

    def densities(by_class: list[Array]) -> Array:
        standard = [((some - middle) / spread)[:, :N_EIGENBRAINS] for some in by_class]
        return np.array([[_smooth_density(column, axis) for column in some.T] for some in standard])

    explained = spread**2 / variance.sum(dtype=np.float64)
    synthetic = CohortMaps(
        origin + mean, np.sqrt(variance), origin + sums / per_class, explained, densities(list(scores))
    )
    summary = findings = None
    if real is not None and regions:
        own = RegionalValues(regions.means_of(real.scans), real.labels, real.people, real.covariates)
        findings = compare_regions(
            regions, real.classes, own, _drawn(sampler, np.concatenate(regional_means), per_class)
        )
    if real is not None:
        scans, projected = real.scans, real.scans.project(axes, origin)
        summary = CohortMaps(
            scans.mean,
            scans.sd,
            scans.mean + scans.combine(mean_weights(real.labels, n_classes)),
            projected.var(0) / np.square(scans.sd, dtype=np.float64).sum(),
            densities([projected[real.labels == label] for label in range(n_classes)]),
        )
    return ReportMaps(examples, axes[:N_EIGENBRAINS].copy(), axis, synthetic, summary, regional=findings)


def _drawn(sampler: Sampler, values: Array, per_class: int) -> RegionalValues:
    """The regional values of each class's first subjects, with their classes and covariates."""
    model = sampler.cohort_model
    subjects = [sampler.subjects(Batch(name, range(1, per_class + 1))) for name in model.classes]
    labels, rows = map(np.concatenate, zip(*subjects, strict=True))
    covariates = CovariateTable(model.columns, rows) if model.columns else None
    return RegionalValues(values, labels, np.arange(len(labels)), covariates)


def _smooth_density(values: Array, axis: Array) -> Array:
    """A curve too smooth to show anyone's score: outliers are drawn in, and a small class gets a plain normal."""
    mean, sd = values.mean(), max(values.std(ddof=1), 0.05)
    width = KERNEL_WIDTH if len(values) >= FEWEST_FOR_KERNEL else 1.0
    # Shrinking the centres by sqrt(1 - width**2) leaves the mixture of kernels with the variance of the values.
    centres = mean + np.clip(values - mean, -2 * sd, 2 * sd) * np.sqrt(1 - width**2)
    return np.exp(-0.5 * ((axis[:, None] - centres) / (width * sd)) ** 2).mean(1) / (width * sd * np.sqrt(2 * np.pi))

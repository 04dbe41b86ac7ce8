"""A methods paragraph that describes one run, with the works that it cites."""

from collections.abc import Iterator
from typing import NamedTuple

from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.report import references as works
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.report.wording import SOFTWARE, by_class, counted, escaped, grid_of, images_of

_NORMALIZATIONS = {
    "max": "Each image was divided by the mean of its top 3% of voxels.",
    "mean": "Each image was divided by its global mean, leaving out the background.",
    "reference": "Each image was divided by its mean in a reference region.",
    "unknown": "The model was fitted in Python, which does not record how intensities were normalized.",
    "none": "Intensities were not normalized.",
}
_DECOMPOSITIONS = {
    "pca": "principal component analysis",
    "ica": "principal component analysis, then FastICA on as many leading components as had a stable solution",
}
_MODELS = {
    "calibrated": "Class differences were kept only where a permutation test supported them, and both they and the "
    "eigenbrains were denoised by empirical Bayes. The scores of each class were modelled by smooth marginal "
    "densities and a Gaussian copula. The remaining variance was added as random misregistration and noise with the "
    "cohort's voxelwise variance, skewness and spatial spectrum.",
    "mvn": "The scores of each class were modelled as a multivariate normal distribution with a shrunk covariance "
    f"({works.SHRINKAGE.citation}).",
    "kde": "The scores of each class were modelled one component at a time, by a Gaussian kernel density with the "
    f"diffusion bandwidth ({works.BANDWIDTH.citation}).",
    "gaussian": "The scores of each class were modelled as an independent normal distribution for each component.",
}
_RULES = {
    "the detail budget": "L was the highest at which the denoised eigenbrains held at most 2% of any typical person's "
    "own variation, and at least 1.",
    "as requested": "L was set by the user.",
    "held-out likelihood": "L was chosen to maximize the likelihood of held-out people.",
    "the paper's accuracy rule": "L was the highest candidate at which a linear support vector machine told the "
    "synthetic classes apart as accurately as the real ones, within one standard deviation, or else the closest.",
}


class Methods(NamedTuple):
    """`paragraph` is plain text."""

    paragraph: str

    @property
    def references(self) -> list[works.Reference]:
        return [work for work in works.REFERENCES if work.citation in self.paragraph]

    def markdown(self) -> str:
        listed = "".join(f"- {work.entry} <{work.link}>\n" for work in self.references)
        return f"# Methods\n\n{escaped(self.paragraph)}\n\n## References\n\n{listed}"


def methods_of(run_info: RunInfo) -> Methods:
    sentences = [
        *_source(run_info),
        *_model(run_info.cohort_model),
        *_drawing(run_info),
        *run_info.notes,
        *_audit(run_info.evaluation),
        *_experiments(run_info.evaluation),
    ]
    return Methods(" ".join(sentences))


def rule_sentence(cohort_model: CohortModel) -> str:
    return _RULES[cohort_model.choice.rule]


def _source(run_info: RunInfo) -> Iterator[str]:
    cohort_model = run_info.cohort_model
    yield (
        f"Synthetic images were made with {SOFTWARE}, a BIDS App ({works.BIDS_APPS.citation}) built on Nipype "
        f"({works.NIPYPE.citation}) that implements and extends eigenbrain synthesis ({works.PAPER.citation})."
    )
    sizes = by_class(cohort_model.sizes.items())
    classes = f"{len(cohort_model.classes)} classes ({sizes})" if len(cohort_model.classes) > 1 else "one class"
    yield (
        f"The source was {sum(cohort_model.class_sizes):,} registered {images_of(run_info)} in {classes}, on a grid of "
        f"{grid_of(run_info)}; {counted(cohort_model.n_voxels, 'voxel')} were modelled."
    )
    yield _NORMALIZATIONS[run_info.kind.normalization]


def _model(cohort_model: CohortModel) -> Iterator[str]:
    config = cohort_model.config
    if config.standardize:
        yield "Voxels were scaled to unit variance for the decomposition."
    yield (
        f"The {config.model} model was fitted, with L = {counted(cohort_model.n_components, 'eigenbrain')} from "
        f"{_DECOMPOSITIONS[config.decomposition]}."
    )
    yield rule_sentence(cohort_model)
    yield _MODELS[config.model]


def _drawing(run_info: RunInfo) -> Iterator[str]:
    classes = f" ({by_class(run_info.counts.items())})" if len(run_info.counts) > 1 else ""
    subjects = counted(sum(run_info.counts.values()), "synthetic subject")
    yield f"The model gave {subjects}{classes}, with seed {run_info.seed}."
    if run_info.cohort_model.nonnegative:
        yield "Values were kept from being negative, as the source had none."


def _audit(evaluation: Evaluation) -> Iterator[str]:
    if not evaluation.figures:
        yield f"Realism, use and privacy were not measured. {evaluation.reason or ''}".strip()
        return
    figures, design = evaluation.figures, evaluation.design
    repeats = f", averaging over {design['splits']} random splits" if design.get("splits", 1) > 1 else ""
    yield (
        f"For evaluation, the model was refitted to {design['members']} people, and {design['synthetic']} of its "
        f"images were compared with those of {design['outsiders'] + design['reference']} held-out people{repeats}."
    )
    yield (
        f"Realism was measured by the ratio of synthetic to real variance ({evaluation.variance_ratio:.2f}), by the "
        f"area under the ROC curve (AUC) of a random forest that told synthetic from real images "
        f"({evaluation.detection_auc:.2f}), by precision and recall ({works.PRECISION.citation}), and by density and "
        f"coverage ({works.COVERAGE.citation})."
    )
    if trained := figures.get("accuracy_trained_on_synthetic"):
        yield (
            f"A linear support vector machine had a balanced accuracy on held-out people of {trained.value:.2f} when "
            f"trained on synthetic images, and {trained.real:.2f} when trained on real ones."
        )
    by_mean = max(figure.value for name, figure in figures.items() if name.endswith("_mean_auc"))
    yield (
        f"Membership of the training set could be inferred with an AUC of {evaluation.membership_auc:.2f} from the "
        f"synthetic images alone, and {by_mean:.2f} from their means given a reference cohort (after "
        f"{works.MEMBERSHIP.citation})."
    )


def _experiments(evaluation: Evaluation) -> Iterator[str]:
    if not evaluation.experiments:
        return
    yield (
        f"Following the original validation ({works.PAPER.citation}), each class's real and synthetic images were "
        f"compared by voxelwise t-tests in Nilearn ({works.NILEARN.citation}), Bonferroni-corrected at p < 0.05."
    )
    if evaluation.experiments["real"]:
        yield (
            "Every pair of classes was compared by such tests and by linear support vector machines, trained and "
            "tested on real and on synthetic images in nested ten-fold cross-validation by person, with a "
            "shuffled-label control."
        )

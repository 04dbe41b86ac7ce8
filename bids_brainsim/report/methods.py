"""A methods paragraph that describes one run, with the works that it cites."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bids_brainsim.evaluation.results import PERSON_METRICS, Evaluation
from bids_brainsim.evaluation.verdicts import BY_MEANS, TWO_SIDED
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.interface import Reference
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.report.wording import (
    FROM_PHANTOMS,
    SOFTWARE,
    by_class,
    counted,
    escaped,
    grid_of,
    scans_by_class,
    source_of,
)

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

PAPER = Reference(
    "Martinez-Murcia et al.",
    2017,
    "Functional brain imaging synthesis based on image decomposition and kernel modeling: "
    "application to neurodegenerative diseases",
    "Frontiers in Neuroinformatics 11, 65",
    "https://doi.org/10.3389/fninf.2017.00065",
)
BIDS_APPS = Reference(
    "Gorgolewski et al.",
    2017,
    "BIDS Apps: improving ease of use, accessibility, and reproducibility of neuroimaging data analysis methods",
    "PLOS Computational Biology 13, e1005209",
    "https://doi.org/10.1371/journal.pcbi.1005209",
)
NIPYPE = Reference(
    "Gorgolewski et al.",
    2011,
    "Nipype: a flexible, lightweight and extensible neuroimaging data processing framework in Python",
    "Frontiers in Neuroinformatics 5, 13",
    "https://doi.org/10.3389/fninf.2011.00013",
)
NILEARN = Reference(
    "Abraham et al.",
    2014,
    "Machine learning for neuroimaging with scikit-learn",
    "Frontiers in Neuroinformatics 8, 14",
    "https://doi.org/10.3389/fninf.2014.00014",
)
PRECISION = Reference(
    "Kynkäänniemi et al.",
    2019,
    "Improved precision and recall metric for assessing generative models",
    "Advances in Neural Information Processing Systems 32",
    "https://arxiv.org/abs/1904.06991",
)
COVERAGE = Reference(
    "Naeem et al.",
    2020,
    "Reliable fidelity and diversity metrics for generative models",
    "International Conference on Machine Learning",
    "https://arxiv.org/abs/2002.09797",
)
MEMBERSHIP = Reference(
    "Homer et al.",
    2008,
    "Resolving individuals contributing trace amounts of DNA to highly complex mixtures using high-density SNP "
    "genotyping microarrays",
    "PLoS Genetics 4, e1000167",
    "https://doi.org/10.1371/journal.pgen.1000167",
)
REFERENCES = (PAPER, BIDS_APPS, NIPYPE, NILEARN, PRECISION, COVERAGE, MEMBERSHIP)


class Methods(NamedTuple):
    """`paragraph` is plain text."""

    paragraph: str
    references: list[Reference]

    def markdown(self) -> str:
        listed = "".join(f"- {work.entry} <{work.link}>\n" for work in self.references)
        return f"# Methods\n\n{escaped(self.paragraph)}\n\n## References\n\n{listed}"


def methods_of(tracers: Sequence[RunInfo]) -> Methods:
    """The methods text of a run. What holds for every tracer is said once."""
    sentences = []
    for run_info in tracers:
        evaluation = run_info.evaluation
        sentences += [*_source(run_info), *_model(run_info.cohort_model), *run_info.left_out, *_drawing(run_info)]
        sentences += run_info.notes
        if not evaluation.guarantee:
            sentences += [*_audit(evaluation), *_regional_audit(evaluation), *_experiments(evaluation)]
    paragraph = " ".join(dict.fromkeys(sentences))
    works = (*REFERENCES, *tracers[0].cohort_model.model.references)
    return Methods(paragraph, sorted(work for work in works if work.citation in paragraph))


def _source(run_info: RunInfo) -> Iterator[str]:
    cohort_model = run_info.cohort_model
    yield (
        f"Synthetic images were made with {SOFTWARE}, a BIDS App ({BIDS_APPS.citation}) built on Nipype "
        f"({NIPYPE.citation}) that implements and extends eigenbrain synthesis ({PAPER.citation})."
    )
    sizes = scans_by_class(run_info.headcounts.real) if run_info.headcounts else by_class(cohort_model.sizes.items())
    classes = f"{len(cohort_model.classes)} classes ({sizes})" if len(cohort_model.classes) > 1 else "one class"
    yield (
        f"The source was {source_of(run_info, 'registered')} in "
        f"{classes}, on a grid of {grid_of(run_info)}; {counted(cohort_model.n_voxels, 'voxel')} were modelled."
    )
    if run_info.kind.phantoms:
        yield FROM_PHANTOMS
    yield _NORMALIZATIONS[run_info.kind.normalization]


def _model(cohort_model: CohortModel) -> Iterator[str]:
    config = cohort_model.config
    if config.standardize:
        yield "Voxels were scaled to unit variance for the decomposition."
    eigenbrains = f"L = {counted(cohort_model.n_components, 'eigenbrain')}"
    if cohort_model.guarantee:
        yield (
            f"The private model was fitted, with {eigenbrains}, under differential privacy for each person "
            f"({cohort_model.guarantee}). The class sizes above include its noise, and count each person once, "
            "however many scans they had."
        )
    else:
        yield f"The {config.model} model was fitted, with {eigenbrains} from {_DECOMPOSITIONS[config.decomposition]}."
    yield cohort_model.rule_sentence
    yield cohort_model.model.methods
    if cohort_model.enlargement:
        yield (
            f"As the scans were smooth, their variation was modelled on a grid of {cohort_model.enlargement.step:.2g} "
            "mm, and interpolated back to theirs."
        )


def _drawing(run_info: RunInfo) -> Iterator[str]:
    classes = f" ({by_class(run_info.counts.items())})" if len(run_info.counts) > 1 else ""
    subjects = counted(sum(run_info.counts.values()), "synthetic subject")
    if run_info.headcounts:
        drawn = run_info.headcounts.synthetic
        subjects += f" with {counted(drawn.n_scans, f'{run_info.tracer} scan'.strip())}"
        classes = f" ({scans_by_class(drawn)})" if len(drawn.scans) > 1 else ""
    yield f"The model gave {subjects}{classes}, with seed {run_info.seed}."
    yield run_info.cohort_model.values_sentence


def _audit(evaluation: Evaluation) -> Iterator[str]:
    if not evaluation.figures:
        topics = "Realism and privacy" if evaluation.regional else "Realism, use and privacy"
        yield f"{topics} were not measured. {evaluation.reason or ''}".strip()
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
        f"({evaluation.detection_auc:.2f}), by precision and recall ({PRECISION.citation}), and by density and "
        f"coverage ({COVERAGE.citation})."
    )
    if trained := figures.get("accuracy_trained_on_synthetic"):
        yield (
            f"A linear support vector machine had a balanced accuracy on held-out people of {trained.value:.2f} when "
            f"trained on synthetic images, and {trained.real:.2f} when trained on real ones."
        )
    alone, by_mean = (max(figures[one].value for one in names if one in figures) for names in (TWO_SIDED, BY_MEANS))
    yield (
        f"Membership of the training set could be inferred with an AUC of {alone:.2f} from the synthetic images alone, "
        f"and {by_mean:.2f} from their means given a reference cohort (after {MEMBERSHIP.citation})."
    )
    if evaluation.outdated:
        yield "That last figure came from an earlier release, and understates the risk."
    if evaluation.members_identified is not None:
        yield f"At 1% false positives, the strongest test identified {evaluation.members_identified:.0%} of members."


def _regional_audit(evaluation: Evaluation) -> Iterator[str]:
    if not evaluation.regional:
        return
    yield (
        f"The published model was compared with its own cohort in {counted(evaluation.n_regions, 'region')}. Its SDs "
        f"were {evaluation.regional['regional_spread'].value:.2f} times the real ones in the class that agreed least."
    )
    if evaluation.effect_kept is not None:
        yield (
            "Where the real class differences were clearest (false discovery rate 0.05), the slope of synthetic on "
            f"real differences was {evaluation.effect_kept:.2f}."
        )
    for name, definition in PERSON_METRICS.items():
        if (metric := evaluation.regional.get(name)) and name != "change_spread":
            yield f"The {definition.title.lower()} was {metric.value:.2f}, against {metric.real:.2f} in the source."


def _experiments(evaluation: Evaluation) -> Iterator[str]:
    if not evaluation.experiments:
        return
    yield (
        f"Following the original validation ({PAPER.citation}), each class's real and synthetic images were "
        f"compared by voxelwise t-tests in Nilearn ({NILEARN.citation}), Bonferroni-corrected at p < 0.05."
    )
    if evaluation.experiments["real"]:
        yield (
            "Every pair of classes was compared by such tests and by linear support vector machines, trained and "
            "tested on real and on synthetic images in nested ten-fold cross-validation by person, with a "
            "shuffled-label control."
        )

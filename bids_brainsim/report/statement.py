"""The dataset's privacy statement: one page in plain words, for a data-protection officer."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, exp, floor

from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.models.covariates.columns import Column, written
from bids_brainsim.models.private.guarantee import Guarantee
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.report.wording import (
    FROM_PHANTOMS,
    NOBODY_TO_PROTECT,
    SOFTWARE,
    escaped,
    images_of,
    subjects_of,
)

# The Markdown paragraphs under each heading.
Sections = dict[str, list[str]]


def statement(run_info: RunInfo) -> str:
    """The text of docs/privacy.md."""
    drawn = f"This dataset holds {subjects_of(run_info)}, drawn by {SOFTWARE} from a statistical model of"
    images = escaped(" and ".join(map(images_of, run_info.tracers)))
    guarantee = run_info.cohort_model.guarantee
    if run_info.kind.phantoms:
        opening, sections = f"{drawn} phantom {images}. {FROM_PHANTOMS}", _of_phantoms(run_info)
    else:
        opening = (
            f"{drawn} real people's {images}. No image is a scan of a person, but the dataset is **not anonymous**."
        )
        sections = _with_guarantee(run_info, guarantee) if guarantee else _without_guarantee(run_info)
    blocks = [f"# Privacy statement: {escaped(run_info.name)}", opening]
    for heading, paragraphs in sections.items():
        blocks += [f"## {heading}", *paragraphs]
    return "\n\n".join(blocks) + "\n"


def _bullets(*items: str) -> str:
    return "\n".join(f"- {item}" for item in items)


def _of_phantoms(run_info: RunInfo) -> Sections:
    card, guarantee = run_info.evaluation.privacy_risk, run_info.cohort_model.guarantee
    return {
        "The privacy verdict": [
            NOBODY_TO_PROTECT,
            f"**Verdict: {card.level}.** {escaped(card.text)} {escaped(card.certainty)}",
            *([_bullets(*_odds(guarantee))] if guarantee else []),
        ],
        "Terms of use": [
            "No consent or data-use agreement applies to phantoms. For a dataset made from people's scans, this page "
            "says what is guaranteed, what is not covered, and on what terms the dataset may be used."
        ],
    }


def _with_guarantee(run_info: RunInfo, guarantee: Guarantee) -> Sections:
    model = run_info.cohort_model
    covariates = "; ".join(map(_declared, model.columns))
    return {
        "What is guaranteed": [
            f"**Differential privacy for each person, with {guarantee}.** Had any one person been left out, with all "
            "their scans and table entries, the dataset could have come out just as it did, and epsilon limits how "
            "much less likely that would have been. This holds for the most unusual person too, and whatever else an "
            "observer knows, now or later.",
            "It covers every file here, and the saved model. Each person's part in every total was limited, and random "
            "noise was added, by the OpenDP library. The published seed does not give that noise away. Any number of "
            "further subjects can be drawn from the saved model, at no further cost.",
        ],
        "What that means for an observer": [_bullets(*_odds(guarantee))],
        "What was treated as public": [
            _bullets(
                "The images' grid, the template, any mask or reference region, and the run's options.",
                f"The names of the classes: {escaped(', '.join(model.classes))}.",
                *([f"The covariates' declared ranges and levels: {escaped(covariates)}."] if covariates else []),
                "Any design table, planted effect, lesion map and description that the owner gave.",
            ),
            "The grid is the one that the scans were registered to, and the class column is named as in their table. "
            "The owner must confirm that nothing else here was derived from the cohort, such as a mask or a number of "
            "subjects. All the rest, the class sizes and the kind of scan included, was measured with noise.",
        ],
        "What is not covered": [
            _bullets(
                "Findings about groups, such as where a disease lowers uptake. Showing those is the dataset's purpose.",
                "Other releases from the same people. Every further fit adds its epsilon to this one.",
                "People who count more than once: one person under two ids, or close relatives.",
                "That the run finished. It shows that the input passed the app's checks: for example, that no file was "
                "damaged, no class was tiny, and no scan was a copy of another.",
                "The internal report, the work folder and the terminal's messages. They are the owner's, and so is any "
                "choice between fits that was made by looking at them.",
            )
        ],
        "Terms of use": [
            "Whether this guarantee is enough, and on what terms the dataset is shared, is for whoever governs the "
            "real data to decide. This page is not legal advice."
        ],
    }


def _declared(column: Column) -> str:
    return f"{column.name} {', '.join(column.levels) or f'{written(column.low)} to {written(column.high)}'}"


def _odds(guarantee: Guarantee) -> Iterator[str]:
    if guarantee.highest_auc >= 1:
        yield "**So high an epsilon guarantees little.** It does not rule out that an observer identifies a member."
        return
    yield (
        "Shown two such datasets, one made with a person and one without, no observer picks the first more than "
        f"{ceil(guarantee.highest_auc * 100)} times in 100. Guessing gives 50."
    )
    yield (
        f"An observer's odds that someone took part grow at most {exp(guarantee.epsilon):,.1f}-fold. One who "
        f"thought it 1% likely can come to {guarantee.highest_belief(0.01):.1%} at most, and one who thought it 50% "
        f"likely to {guarantee.highest_belief(0.5):.1%}. Usually they learn far less."
    )
    yield f"That last limit fails with a chance of at most 1 in {floor(1 / guarantee.chance_beyond):,}."
    yield (
        "To change a person's diagnosis or scan is to leave one person out and add another. So about someone who is "
        "known to have taken part, those odds may grow by that factor twice."
    )


def _without_guarantee(run_info: RunInfo) -> Sections:
    by_tracer = [replace(one.evaluation, further_tracers={}) for one in run_info.tracers]
    return {
        "What is guaranteed": [
            "Nothing. The model was fitted without differential privacy, so there is no limit to what the dataset "
            "may reveal about one person."
        ],
        "The measured risk": list(_measured_risk(max(by_tracer, key=lambda one: one.membership_auc or 1))),
        "What the dataset holds of the real data": [
            _bullets(*_contents(run_info)),
            "No real person's name, id, file path, scan or table row was copied from the source.",
        ],
        "What is not covered": [
            _bullets(
                "Other attacks. A better method, or an observer with more real scans, may learn more.",
                "Unusual people. An AUC describes the average person, and someone with a rare scan or in a small "
                "class is more exposed.",
                "What can be inferred about a person's covariates, or about the groups as a whole.",
                "Other releases from the same people, whose risks add to this one.",
                "A saved model, which reveals at least as much; and the internal report, the work folder and the "
                "terminal's messages, which may name real people.",
            )
        ],
        "Terms of use": [
            "Use this dataset under the source's own terms: the consent, ethics approval and data-use agreement of "
            "the real scans. Give it only to those who may see them.",
            "For wider sharing, the data's owner can fit the model again with `--epsilon`, which limits what any "
            "observer can learn about any one person, for one tracer without visits. This page reports measurements, "
            "and is not legal advice.",
        ],
    }


def _measured_risk(evaluation: Evaluation) -> Iterator[str]:
    yield (
        "The main risk is that someone who already holds a person's scan learns that this person was in the cohort. "
        "That may disclose a diagnosis, or that they took part in a study."
    )
    card, found = evaluation.privacy_risk, evaluation.membership_auc
    if found is None:
        yield f"**This risk was not measured.** {escaped(evaluation.reason or '')} Assume that it is high."
        return
    yield f"**Verdict: {card.level}.** {escaped(card.text)} {escaped(card.certainty)}"
    if evaluation.outdated:
        return
    yield (
        f"An AUC of {found:.2f} means this: given the scans of two people, of whom one was in the cohort, the "
        f"observer picks the right one {found * 100:.0f} times in 100. Guessing gives 50. It was measured by fitting "
        "the model again to half the people, and attacking it with the scans of the other half."
    )


def _contents(run_info: RunInfo) -> Iterator[str]:
    yield "Images that follow each class's average, and the ways in which people vary. Every person adds to these."
    yield f"The names of the classes, and how many real {'people and ' * bool(run_info.headcounts)}scans each had."
    if columns := run_info.cohort_model.columns:
        names = escaped(", ".join(column.name for column in columns))
        yield f"Covariates ({names}): how they are distributed in each class, and their effects on the images."
    if run_info.has_visits:
        yield "Session labels and patterns of visits that at least three people had, and the usual time between visits."
    yield "The images' grid, the outline of what the scans covered, and the kind of scan."
    yield "Single figures on the whole cohort, such as the audit's results and how many scans were left out."

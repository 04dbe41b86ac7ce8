"""Sentences on how the subjects were made to order."""

from collections.abc import Iterator

from bids_brainsim.errors import listing
from bids_brainsim.io.derivatives.dataset import truth_path
from bids_brainsim.io.derivatives.lesions import TABLE
from bids_brainsim.models.study.model import Study
from bids_brainsim.sampling.sampler import Sampler


def notes_on(sampler: Sampler, study: Study | None, from_saved: bool) -> tuple[str, ...]:
    """What the README and the report say of the request."""
    return tuple(_sentences(sampler, study, from_saved))


def _sentences(sampler: Sampler, study: Study | None, from_saved: bool) -> Iterator[str]:
    request, columns = sampler.request, sampler.cohort_model.columns
    if from_saved:
        audited = "" if sampler.cohort_model.guarantee else ", with the audit figures of the run that fitted it"
        yield f"The model was loaded from a file{audited}."
    if study and study.follow_up:
        yield (
            "Subjects have visits, in patterns that at least three real people had. What a person keeps from visit to "
            "visit, and the rate at which they change, were learned by spatial scale and along the model's axes."
        )
    if study and len(study.tracers) > 1:
        names = listing(tracer.name for tracer in study.tracers)
        yield (
            f"Subjects have a scan of each tracer ({names}). As far as the real ones show, a person's scans are linked "
            "by canonical correlation and by their texture, place by place."
        )
    if columns:
        names = listing((column.name for column in columns), len(columns))
        yield f"Images were conditioned on covariates ({names}), whose effects were tested and denoised."
    if conditioning := sampler.cohort_model.conditioning:
        for shape, own in (("differs by class", conditioning.by_class), ("is curved", conditioning.curved)):
            yield from (f"The effect of {name} {shape}." for name in own)
    if request.design:
        yield "The subjects were those of a design table."
    elif columns:
        yield "Each subject's covariates were drawn from a distribution fitted to its class."
    if request.null:
        base = "the whole cohort" if request.null_from is None else f"class {request.null_from}"
        yield f"Every class was drawn from one distribution, that of {base}."
    for number, effect in enumerate(request.effects):
        yield f"Class {effect.name} was changed by {effect.percent:+g}% where the map {truth_path(number)} is 1."
    if (plan := request.lesions) and (lesioner := sampler.lesioner):
        for name, low, high in plan.contrasts:
            percent = f"{low:+g}%" if low == high else f"{low:+g} to {high:+g}%"
            yield f"Each subject of class {name} had a {plan.rate:.0%} chance of a lesion of {percent}."
        yield (
            f"Lesions were drawn {lesioner.diameters[0]:g} to {lesioner.diameters[1]:g} mm across, and blurred by "
            f"{lesioner.tissue.fwhm:.2g} mm FWHM, as estimated from the model. They are listed in {TABLE}."
        )
    if request.design or request.null or request.effects or request.lesions:
        yield "The audit and the report's pictures describe the fitted model, without these changes."

"""Phrases that the documents share, and text made safe for Markdown."""

import re
from collections.abc import Iterable

from bids_brainsim.evaluation.verdicts import Card
from bids_brainsim.io.bids.image_type import DEMO_APP
from bids_brainsim.io.derivatives.dataset import APP
from bids_brainsim.report.headcount import Headcount
from bids_brainsim.report.run_info import RunInfo
from bids_brainsim.version import __version__

SOFTWARE = f"{APP} {__version__}"
_CAUTION = (
    "No image here is a scan of a person, but the dataset is not anonymous: it may reveal who was in the source "
    "cohort. That cohort's data-use agreement may still apply."
)
_PRIVATE_CAUTION = (
    "No image here is a scan of a person. Differential privacy limits what the dataset reveals about any one person, "
    "but it is not anonymous: docs/privacy.md says what is covered."
)
FROM_PHANTOMS = (
    f"The source images were phantoms made by {DEMO_APP}: no person was scanned, and the dataset is no evidence about "
    "any disease. In the evaluation, the phantoms play the real scans and people."
)
NOBODY_TO_PROTECT = "Phantoms have nobody to protect: the privacy verdict only shows how such a cohort would fare."
LEFT_OUT = "What was left out, filled in or weakened"
# Near the start of an internal report, by which a later run knows that it may replace the file.
INTERNAL_MARK = f"{APP} internal report"
_IMAGES = {"pet": "PET images", "spect": "SPECT images", "statmap": "statistical maps", "map": "maps"}
# Neither a < before a space nor an underscore inside a word is markup.
_MARKUP = re.compile(r"[\\`*\[\]>&|$~#]|<(?! )|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    """Markdown that reads as `text`, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def by_class(counts: Iterable[tuple[str, int]]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in counts)


def people_in(number: int) -> str:
    return "1 person" if number == 1 else f"{number:,} people"


def scans_by_class(headcount: Headcount) -> str:
    """Such as "AD: 30 scans of 12 people; NOR: 28 scans of 12 people"."""
    return "; ".join(
        f"{name}: {counted(n_scans, 'scan')} of {people_in(headcount.people[name])}" if n_scans else f"{name}: none"
        for name, n_scans in headcount.scans.items()
    )


def subjects_of(run_info: RunInfo) -> str:
    """Such as "40 synthetic subjects", with their scans if a person has several."""
    subjects = counted(sum(run_info.counts.values()), "synthetic subject")
    n_scans = sum(one.headcounts.synthetic.n_scans for one in run_info.tracers if one.headcounts)
    return f"{subjects} with {counted(n_scans, 'scan')}" if n_scans else subjects


def contents_of(run_info: RunInfo) -> str:
    """What was written, for the terminal."""
    if not run_info.headcounts:
        return f"{sum(run_info.counts.values())} synthetic subjects: " + ", ".join(
            f"{name} {count}" for name, count in run_info.counts.items()
        )
    lines = (
        f"  {one.tracer}{' in ' * bool(one.tracer)}{scans_by_class(one.headcounts.synthetic)}"
        for one in run_info.tracers
        if one.headcounts
    )
    return "\n".join([f"{subjects_of(run_info)}:", *lines])


def source_of(run_info: RunInfo, adjective: str) -> str:
    """Such as "65 real FDG PET images of 26 people"."""
    people = f" of {people_in(run_info.headcounts.real.n_people)}" if run_info.headcounts else ""
    return f"{about(run_info)}{sum(run_info.cohort_model.class_sizes):,} {adjective} {images_of(run_info)}{people}"


def source_word(run_info: RunInfo) -> str:
    """What the modelled scans were."""
    return "phantom" if run_info.kind.phantoms else "real"


def cards_of(run_info: RunInfo) -> dict[str, Card]:
    """The verdicts, without advice on sharing where the source was phantoms."""
    evaluation = run_info.evaluation
    if not run_info.kind.phantoms:
        return evaluation.cards
    return evaluation.cards | {"privacy": evaluation.privacy_risk._replace(advice=NOBODY_TO_PROTECT)}


def caution(run_info: RunInfo) -> str:
    if run_info.kind.phantoms:
        return FROM_PHANTOMS
    return _PRIVATE_CAUTION if run_info.cohort_model.guarantee else _CAUTION


def about(run_info: RunInfo) -> str:
    """What goes before a number of real scans, which the private model knows only with noise."""
    return "about " if run_info.cohort_model.guarantee else ""


def images_of(run_info: RunInfo) -> str:
    """Such as "FDG PET images"."""
    kind = run_info.kind
    tracer = kind.entities.get("trc") or kind.metadata.get("TracerName", "")
    suffix = "spect" if kind.metadata.get("Modality") == "NM" else kind.suffix
    return f"{tracer} {_IMAGES.get(suffix, f'{suffix} images')}".strip()


def grid_of(run_info: RunInfo) -> str:
    sizes = " \N{MULTIPLICATION SIGN} ".join(f"{size:.3g}" for size in run_info.grid.voxel_sizes)
    shape = " \N{MULTIPLICATION SIGN} ".join(map(str, run_info.grid.shape))
    space = run_info.kind.entities.get("space")
    return f"{shape} voxels of {sizes} mm" + (f", in {space} space" if space else "")


def summary_of(run_info: RunInfo) -> dict[str, str]:
    """The run in a few labelled lines."""
    cohort_model = run_info.cohort_model
    return {
        "Images": images_of(run_info),
        "Grid": grid_of(run_info),
        "Units": run_info.kind.units,
        "Model": cohort_model.config.model,
        **({"Guarantee": str(cohort_model.guarantee)} if cohort_model.guarantee else {}),
        "Eigenbrains": f"L = {cohort_model.n_components} ({cohort_model.choice.rule})",
        "Seed": str(run_info.seed),
        "Software": SOFTWARE,
    }


def class_table(run_info: RunInfo) -> list[list[str]]:
    """A header, and each class's synthetic and real numbers. A last row counts each person once."""
    source, real = source_word(run_info).capitalize(), run_info.cohort_model.sizes
    if not run_info.headcounts:
        rows = (
            [name, str(run_info.counts.get(name, 0)), f"{about(run_info)}{real.get(name, 0)}"]
            for name in {**real, **run_info.counts}
        )
        return [["Class", "Synthetic subjects", f"{source} scans modelled"], *rows]
    cohorts = run_info.headcounts
    table = [["Class", "Synthetic people", "Synthetic scans", f"{source} people", f"{source} scans"]]
    table += [[name, *(str(n) for one in cohorts for n in (one.people[name], one.scans[name]))] for name in real]
    if len(real) > 1:
        table.append(["In all", *(str(n) for one in cohorts for n in (one.n_people, one.n_scans))])
    return table

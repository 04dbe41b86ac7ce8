"""Phrases that the documents share, and text made safe for Markdown."""

import re
from collections.abc import Iterable

from bids_brainsim.dataset.derivatives import APP
from bids_brainsim.report.facts import Facts
from bids_brainsim.version import __version__

SOFTWARE = f"{APP} {__version__}"
CAUTION = (
    "No image here is a scan of a person, but the dataset is not anonymous: it may reveal who was in the source "
    "cohort. That cohort's data-use agreement may still apply."
)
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


def images_of(facts: Facts) -> str:
    """Such as "FDG PET images"."""
    kind = facts.kind
    tracer = kind.entities.get("trc") or kind.metadata.get("TracerName", "")
    suffix = "spect" if kind.metadata.get("Modality") == "NM" else kind.suffix
    return f"{tracer} {_IMAGES.get(suffix, f'{suffix} images')}".strip()


def grid_of(facts: Facts) -> str:
    sizes = " \N{MULTIPLICATION SIGN} ".join(f"{size:.3g}" for size in facts.grid.voxel_sizes)
    shape = " \N{MULTIPLICATION SIGN} ".join(map(str, facts.grid.shape))
    space = facts.kind.entities.get("space")
    return f"{shape} voxels of {sizes} mm" + (f", in {space} space" if space else "")


def summary_of(facts: Facts) -> dict[str, str]:
    """The run in a few labelled lines."""
    population = facts.population
    return {
        "Images": images_of(facts),
        "Grid": grid_of(facts),
        "Units": facts.kind.units,
        "Model": population.recipe.model,
        "Eigenbrains": f"L = {population.n_components} ({population.choice.rule})",
        "Seed": str(facts.seed),
        "Software": SOFTWARE,
    }


def class_rows(facts: Facts) -> list[tuple[str, int, int]]:
    """Each class, its synthetic subjects and its real scans."""
    real = facts.population.sizes
    return [(name, facts.counts.get(name, 0), real.get(name, 0)) for name in {**real, **facts.counts}]

"""How many people and scans there are, where a person has several."""

from collections import Counter
from typing import NamedTuple

from bids_brainsim.sampling.people import PeopleSampler


class Headcount(NamedTuple):
    """One tracer's `people` and `scans`, by class. Someone who was scanned in two classes counts in both."""

    n_people: int
    people: dict[str, int]
    scans: dict[str, int]

    @property
    def n_scans(self) -> int:
        return sum(self.scans.values())


class Headcounts(NamedTuple):
    synthetic: Headcount
    real: Headcount


def headcounts(sampler: PeopleSampler) -> list[Headcounts]:
    """For each tracer."""
    counts, people = [], sampler.people()
    for number, tracer in enumerate(sampler.study.tracers):
        model = sampler.samplers[number].cohort_model
        classes = [[str(one.classes[row]) for own, row in sampler.scanned(one) if own == number] for one in people]
        scans = Counter(name for own in classes for name in own)
        persons = Counter(name for own in classes for name in set(own))
        synthetic = Headcount(
            sum(map(bool, classes)), *({name: found[name] for name in model.classes} for found in (persons, scans))
        )
        real = Headcount(tracer.n_people, dict(zip(model.classes, model.class_people, strict=True)), model.sizes)
        counts.append(Headcounts(synthetic, real))
    return counts

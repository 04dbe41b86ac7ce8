"""Comparing synthetic people with real ones, region by region: scan by scan, between visits, and between tracers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import CohortData
from bids_brainsim.evaluation.regional.findings import RegionalFindings, RegionalValues, compare_regions
from bids_brainsim.evaluation.regional.paired import PersonValues, compare_tracers, compare_visits
from bids_brainsim.evaluation.regional.regions import Regions
from bids_brainsim.models.covariates.columns import CovariateTable
from bids_brainsim.models.study.visits import Visits
from bids_brainsim.parallel import thread_map
from bids_brainsim.sampling.people import PeopleSampler, Person
from bids_brainsim.study_fit import visits_of

# Enough for a steady SD of change, and quick beside the run itself.
N_PEOPLE = 90


class _Scans(NamedTuple):
    """One tracer's (scans, regions) `values`, and the `rows` of their `visits`."""

    values: Array
    visits: Visits
    rows: Array

    def by_scan(self, data: CohortData) -> RegionalValues:
        visits, table = self.visits, data.training.covariates
        covariates = table and CovariateTable(table.columns, visits.values[self.rows])
        return RegionalValues(self.values, visits.labels[self.rows], visits.people[self.rows], covariates)

    def by_person(self, conditions: bool) -> PersonValues:
        """Conditions are paired by class, in whatever order they came, and other visits by arm and session."""
        visits = self.visits
        order = np.lexsort([visits.labels[self.rows] if conditions else self.rows, visits.people[self.rows]])
        rows = self.rows[order]
        kinds = (
            visits.labels.astype(str)
            if conditions
            else np.char.add(visits.labels[visits.first].astype(str), np.char.add(" ", visits.sessions))
        )
        return PersonValues(self.values[order], visits.people[rows], kinds[rows])


def people_counts(sizes: dict[str, int]) -> dict[str, int]:
    """How many people of each class the audit draws: in the real proportions."""
    return {name: int(np.ceil(N_PEOPLE * size / sum(sizes.values()))) for name, size in sizes.items()}


def compare_people(
    sampler: PeopleSampler, parts: Sequence[CohortData], regions: Sequence[Regions], threads: int
) -> list[RegionalFindings | None]:
    """The regional audit of each tracer, with figures on change and on the link to an earlier tracer."""
    follow_up = sampler.study.follow_up
    visits, _, rows = visits_of(parts)
    visits = visits.numbered() if follow_up and follow_up.schedule.renamed else visits
    real = [
        _Scans(own.means_of(part.training.scans), visits, some)
        for own, part, some in zip(regions, parts, rows, strict=True)
    ]
    synthetic, conditions = _drawn(sampler, regions, threads), bool(follow_up and follow_up.coding.conditions)
    by_person = [[scans.by_person(conditions) for scans in cohort] for cohort in (real, synthetic)]
    findings = []
    for number, (part, tracer) in enumerate(zip(parts, sampler.study.tracers, strict=True)):
        found = compare_regions(
            regions[number], part.training.classes, real[number].by_scan(part), synthetic[number].by_scan(part)
        )
        figures = compare_visits(by_person[0][number], by_person[1][number])
        if number:
            earlier = tracer.coupling.earlier if tracer.coupling else 0
            figures |= compare_tracers(*([cohort[earlier], cohort[number]] for cohort in by_person))
        findings.append(found and replace(found, figures=found.figures | figures))
    return findings


def _drawn(sampler: PeopleSampler, regions: Sequence[Regions], threads: int) -> list[_Scans]:
    def measured(person: Person) -> list[tuple[int, int, Array]]:
        return [(scan.tracer, scan.visit, regions[scan.tracer].means(scan.values)) for scan in sampler.scans(person)]

    people = sampler.people()
    visits = Visits.joined([person.visits for person in people])
    scans = [
        (tracer, rows[visit], values)
        for rows, own in zip(visits.rows_by_person, thread_map(measured, people, threads), strict=True)
        for tracer, visit, values in own
    ]
    return [
        _Scans(
            np.array([one[2] for one in scans if one[0] == tracer]),
            visits,
            np.array([one[1] for one in scans if one[0] == tracer]),
        )
        for tracer in range(len(regions))
    ]

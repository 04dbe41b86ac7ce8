"""The audit's figures on visits and tracers, for phantoms and for any real dataset with sessions that is named."""

import logging
import sys
import tempfile
from pathlib import Path

from bids_brainsim import BrainSimulator, audit, load_cohort
from bids_brainsim.demo.cohort import write_cohort

# The tracers, people in a class, and yearly follow-ups, at 4 mm.
PHANTOMS = [(["fdg"], 12, 2), (["fdg"], 30, 2), (["dat"], 25, 2), (["fdg", "amyloid"], 30, 1)]
FIGURES = ("within_person_correlation", "paired_effect", "change_spread", "tracer_correlation")


def row(title, cohort):
    evaluation = audit(BrainSimulator(random_state=0).fit(cohort), cohort)
    regional = [evaluation, *evaluation.further_tracers.values()][-1].regional
    cells = (f"{regional[name].value:.2f} / {regional[name].real:.2f}" if name in regional else "" for name in FIGURES)
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


logging.disable(logging.WARNING)
print("| Cohort | Correlation within a person | Paired effect | Spread of change | Between tracers |")
print("|---" * 5 + "|")
for dataset in sys.argv[1:]:
    row(Path(dataset).name, load_cohort(dataset, sessions="all"))
for tracers, per_class, visits in PHANTOMS:
    with tempfile.TemporaryDirectory() as folder:
        write_cohort(Path(folder), tracers, per_class, 4.0, seed=7, threads=2, visits=visits)
        labels = ["FDG", "AV45"] if len(tracers) > 1 else None
        title = f"{' and '.join(tracers)} phantoms, {per_class} a class, {1 + visits} visits"
        row(title, load_cohort(folder, sessions="all", tracer_label=labels))

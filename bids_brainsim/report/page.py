"""The report: one HTML page that needs nothing else."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bids_brainsim.evaluation.portrait import Portrait
from bids_brainsim.report import curves, wording
from bids_brainsim.report.facts import Facts
from bids_brainsim.report.figures import rows_by_topic
from bids_brainsim.report.methods import Methods, rule_sentence
from bids_brainsim.report.panels import MOST_PAIRS, Panels


def page(facts: Facts, portrait: Portrait, methods: Methods) -> str:
    environment = Environment(
        loader=PackageLoader("bids_brainsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"scenario": curves.scenario, "counted": wording.counted}
    population, evaluation = facts.population, facts.evaluation
    return environment.get_template("report.html").render(
        facts=facts,
        population=population,
        evaluation=evaluation,
        experiments=evaluation.experiments,
        portrait=portrait,
        methods=methods,
        wording=wording,
        curves=curves,
        panels=Panels(facts, portrait),
        topics=rows_by_topic(evaluation),
        rule=rule_sentence(population),
        pairs=_pictured_pairs(evaluation.experiments or {}),
    )


def _pictured_pairs(experiments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The pairs of classes that differ in the most real voxels, in the tables' order."""
    rows = experiments.get("t_maps", [])
    leading = sorted(rows, key=lambda row: -row["real_voxels"])[:MOST_PAIRS]
    return [curves.pair_of(row) for row in rows if row in leading]

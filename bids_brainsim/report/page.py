"""The report: one HTML page that needs nothing else."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bids_brainsim.evaluation.maps import ReportMaps
from bids_brainsim.report import curves, wording
from bids_brainsim.report.methods import Methods
from bids_brainsim.report.metrics import rows_by_topic
from bids_brainsim.report.panels import MOST_PAIRS, Panels
from bids_brainsim.report.run_info import RunInfo


def page(run_info: RunInfo, report_maps: ReportMaps, methods: Methods) -> str:
    environment = Environment(
        loader=PackageLoader("bids_brainsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"scenario": curves.scenario, "counted": wording.counted}
    cohort_model, evaluation = run_info.cohort_model, run_info.evaluation
    return environment.get_template("report.html").render(
        run_info=run_info,
        cohort_model=cohort_model,
        evaluation=evaluation,
        experiments=evaluation.experiments,
        report_maps=report_maps,
        methods=methods,
        wording=wording,
        curves=curves,
        panels=Panels(run_info, report_maps),
        topics=rows_by_topic(evaluation),
        rule=cohort_model.rule_sentence,
        pairs=_pictured_pairs(evaluation.experiments or {}),
    )


def _pictured_pairs(experiments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The pairs of classes that differ in the most real voxels, in the tables' order."""
    rows = experiments.get("t_maps", [])
    leading = sorted(rows, key=lambda row: -row["real_voxels"])[:MOST_PAIRS]
    return [curves.pair_of(row) for row in rows if row in leading]

"""The report: one HTML page that needs nothing else."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.evaluation.results import METRICS, PERSON_METRICS, REGIONAL_METRICS, Definition, Evaluation
from bids_brainsim.report import charts, regional, wording
from bids_brainsim.report.charts import Axis
from bids_brainsim.report.methods import methods_of
from bids_brainsim.report.panels import MOST_PAIRS, Panels
from bids_brainsim.report.run_info import RunInfo

MEANINGS = {
    "variance_ratio": "How much synthetic scans vary, relative to unseen real ones.",
    "detection_auc": "How well a classifier tells synthetic from unseen real scans.",
    "precision": "The share of synthetic scans that lie among real ones.",
    "recall": "The share of real scans that lie among synthetic ones.",
    "density": "How tightly synthetic scans crowd among real ones.",
    "coverage": "The share of real scans with a synthetic one nearby.",
    "effect_agreement": "Correlation of the class differences with those of unseen people.",
    "separability": "Balanced accuracy of telling the classes apart within the cohort.",
    "accuracy_trained_on_synthetic": "Balanced accuracy on unseen people, learnt from synthetic scans.",
    "accuracy_trained_on_both": "The same, learnt from real and synthetic scans together.",
    "membership_span_auc": "Telling who was modelled, by how well the images combine into a scan.",
    "membership_nearest_auc": "Telling who was modelled, by the most similar image.",
    "membership_mean_auc": "Telling who was modelled, by the mean image and a reference cohort.",
    "membership_class_mean_auc": "The same, by the mean image of the person's class.",
    "members_identified": "The share of modelled people that the strongest test picks out.",
    "closest_copy": "Least distance to a modelled scan, over an outsider's; 0 is a copy.",
    "effect_kept": "Synthetic over real class differences, where the real ones are clearest.",
    "regional_spread": "Synthetic over real regional SDs, in the class that agrees least.",
    "spread_difference_kept": "The share kept of how much more one class varies than another.",
    "asymmetry_kept": "The share kept of left less right; swapped sides make it negative.",
    "covariate_effect_kept": "The share kept of the slopes of covariates.",
    "regional_mean_error": "The typical gap between synthetic and real regional means, in real SDs.",
    "regional_correlation_error": "The typical gap between their correlations of two regions.",
    "within_person_correlation": "Of a region at the first visit and a later one, in the typical region.",
    "paired_effect": "The mean change over the SD of change, where the real change is clearest.",
    "change_spread": "Synthetic over real SD of regional change.",
    "tracer_correlation": "With the earlier tracer, within a class, in the most closely linked regions.",
}
GAUGE = (5, 115)
MOST_EXPOSED = 10


class Row(NamedTuple):
    """`axis` places the metric's intervals on a small gauge."""

    definition: Definition
    meaning: str
    metric: Metric | None
    axis: Axis


def rows_by_topic(evaluation: Evaluation) -> dict[str, list[Row]]:
    topics: dict[str, list[Row]] = {}
    definitions = {name: one for name, one in PERSON_METRICS.items() if name in evaluation.regional}
    definitions |= (REGIONAL_METRICS if evaluation.regional else {}) | (METRICS if evaluation.figures else {})
    for name, definition in definitions.items():
        if definition.topic == "privacy" and evaluation.guarantee:
            continue
        metric, (low, high) = (evaluation.figures | evaluation.regional).get(name), definition.bounds
        if not isfinite(low):
            low = min(0, metric.low, metric.real_low) if metric else 0
        if not isfinite(high):
            high = max(2, metric.high, metric.real_high) if metric else 2
        row = Row(definition, MEANINGS[name], metric, Axis(low, high, *GAUGE, ticks=()))
        topics.setdefault(definition.topic, []).append(row)
    return topics


def templates() -> Environment:
    """They escape every value, so that users' text stays text."""
    return Environment(
        loader=PackageLoader("bids_brainsim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def page(run_info: RunInfo, internal: bool) -> str:
    """Only an `internal` page is given the real maps. Further tracers follow the first."""
    environment = templates()
    environment.filters |= {"scenario": charts.scenario, "counted": wording.counted}
    sections = environment.get_template("sections.html")
    parts = [
        Markup(sections.render(_context(one, internal), at=f"-{n}" * bool(n))) for n, one in enumerate(run_info.tracers)
    ]
    return environment.get_template("report.html").render(_context(run_info, internal), parts=parts)


def _context(run_info: RunInfo, internal: bool) -> dict[str, Any]:
    assert run_info.report_maps is not None
    report_maps = run_info.report_maps if internal else run_info.report_maps.public()
    run_info, evaluation = replace(run_info, report_maps=report_maps), run_info.evaluation
    return {
        "run_info": run_info,
        "cohort_model": run_info.cohort_model,
        "evaluation": evaluation,
        "experiments": evaluation.experiments,
        "report_maps": report_maps,
        "methods": methods_of([run_info]),
        "internal": internal,
        "regional": report_maps.regional,
        "exposed": report_maps.exposed[:MOST_EXPOSED],
        "regional_plots": regional,
        "wording": wording,
        "curves": charts,
        "panels": Panels(run_info, report_maps),
        "topics": rows_by_topic(evaluation),
        "rule": run_info.cohort_model.rule_sentence,
        "pairs": _pictured_pairs(evaluation.experiments or {}),
    }


def _pictured_pairs(experiments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The pairs of classes that differ in the most real voxels, in the tables' order."""
    rows = experiments.get("t_maps", [])
    leading = sorted(rows, key=lambda row: -row["real_voxels"])[:MOST_PAIRS]
    return [charts.pair_of(row) for row in rows if row in leading]

"""The rows of the report's table of figures."""

from math import isfinite
from typing import NamedTuple

from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.evaluation.results import FIGURES, Definition, Evaluation
from bids_brainsim.report.charts import Axis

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
    "closest_copy": "Least distance to a modelled scan, over an outsider's; 0 is a copy.",
}
GAUGE = (5, 115)


class Row(NamedTuple):
    """`axis` places the figure's intervals on a small gauge."""

    definition: Definition
    meaning: str
    figure: Metric | None
    axis: Axis


def rows_by_topic(evaluation: Evaluation) -> dict[str, list[Row]]:
    topics: dict[str, list[Row]] = {}
    for name, definition in FIGURES.items():
        figure, (low, high) = evaluation.figures.get(name), definition.bounds
        if not isfinite(high):
            high = max(2, figure.high, figure.real_high) if figure else 2
        row = Row(definition, MEANINGS[name], figure, Axis(low, high, *GAUGE, ticks=()))
        topics.setdefault(definition.topic, []).append(row)
    return topics

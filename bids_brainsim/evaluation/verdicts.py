"""Plain words for the figures. docs/evaluation.md gives the same thresholds."""

from collections.abc import Mapping
from math import hypot, log
from typing import NamedTuple

from bids_brainsim.evaluation.estimates import Metric

LEVELS = ("good", "uncertain", "fair", "poor")
NOT_MEASURED = "not measured"


class Verdict(NamedTuple):
    level: str
    text: str


def verdicts_on(figures: Mapping[str, Metric], reason: str | None, n_classes: int) -> dict[str, Verdict]:
    if not figures:
        unknown = Verdict(NOT_MEASURED, reason or "")
        return {"realism": unknown, "use": unknown, "privacy": Verdict(NOT_MEASURED, "Assume that the risk is high.")}
    return {"realism": _realism(figures), "use": _use(figures, 1 / max(n_classes, 1)), "privacy": _privacy(figures)}


def _level(excess: float, margin: float, good: float, poor: float, worst_case: float | None = None) -> str:
    """`excess` is a figure's distance from its ideal, and `margin` how much of it chance could explain or hide.

    "good" also needs the margin to rule out `worst_case`, which by default is where "poor" begins.
    """
    if excess <= good:
        return "good" if excess + margin <= (worst_case or poor) else "uncertain"
    return "uncertain" if excess <= margin else "fair" if excess <= poor else "poor"


def _margin(value: float, low: float, high: float) -> float:
    """Half an interval's width, by the side that the figure's bounds did not cut short."""
    return max(value - low, high - value)


def _auc_level(figure: Metric, good: float, poor: float) -> str:
    return _level(figure.value - 0.5, _margin(figure.value, figure.low, figure.high), good - 0.5, poor - 0.5)


def _gap_margin(figure: Metric) -> float:
    real = _margin(figure.real, figure.real_low, figure.real_high)
    return hypot(_margin(figure.value, figure.low, figure.high), real)


def _worst(*levels: str) -> str:
    return max(levels, key=LEVELS.index)


def _realism(figures: Mapping[str, Metric]) -> Verdict:
    variance, detection = figures["variance_ratio"], figures["detection_auc"]
    ratio = max(variance.value, 1e-6)
    margin = log(max(variance.high / ratio, 1))
    seen = _auc_level(detection, 0.75, 0.9)
    words = {
        "good": "hard to tell",
        "uncertain": "not clearly told",
        "fair": "often told",
        "poor": "easily told",
    }
    return Verdict(
        _worst(seen, _level(abs(log(ratio)), margin, log(1.25), log(1.5))),
        f"Synthetic scans are {words[seen]} from real ones (AUC {detection.value:.2f}; 0.5 is chance), "
        f"and have {variance.value:.0%} of their variance.",
    )


def _use(figures: Mapping[str, Metric], chance: float) -> Verdict:
    if "separability" not in figures:
        return Verdict(NOT_MEASURED, "It takes two classes, each with people to hold out.")
    trained, apart = figures["accuracy_trained_on_synthetic"], figures["separability"]
    level = _worst(
        _level(trained.real - trained.value, _gap_margin(trained), 0.05, 0.1, 0.2),
        _level(abs(apart.value - apart.real), _gap_margin(apart), 0.1, 0.2, 0.3),
    )
    text = (
        f"A classifier trained on synthetic scans is {trained.value:.0%} accurate on unseen people, against "
        f"{trained.real:.0%} when trained on real ones ({chance:.0%} is chance). "
        f"Class separability is {apart.value:.0%}, against {apart.real:.0%} in real scans."
    )
    if trained.real_low <= chance:
        return Verdict(_worst(level, "uncertain"), f"{text} Even real scans do not clearly beat chance.")
    return Verdict(level, text)


def _privacy(figures: Mapping[str, Metric]) -> Verdict:
    def worst(*names: str) -> Metric:
        return max((figures[name] for name in names if name in figures), key=lambda figure: figure.value)

    direct = worst("membership_span_auc", "membership_nearest_auc")
    by_mean, copy = worst("membership_mean_auc", "membership_class_mean_auc"), figures["closest_copy"]
    seen = _auc_level(direct, 0.6, 0.75)
    words = {"good": "tell little about", "uncertain": "may or may not hint at", "fair": "hint at", "poor": "reveal"}
    text = f"On their own, the images {words[seen]} who was in the cohort (AUC {direct.value:.2f}; 0.5 is chance). "
    text += f"With a reference cohort, their mean gives AUC {by_mean.value:.2f}, and the real mean {by_mean.real:.2f}."
    if copy.value < 0.5:
        text += f" Some lie unusually close to a real scan (closest copy {copy.value:.2f})."
    # Any faithful mean leaks, so that alone is never "poor"; but it is never passed over.
    return Verdict(_worst(seen, _auc_level(by_mean, 0.65, 1), _level(1 - copy.value, 0, 0.5, 0.67)), text)

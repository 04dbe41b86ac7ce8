"""The evaluation's results, as evaluation.json holds them, and plain words for them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import hypot, inf, log
from typing import Any, NamedTuple

from bids_brainsim.evaluation.estimates import Metric

LEVELS = ("good", "uncertain", "fair", "poor")
NOT_MEASURED = "not measured"
# Where "good" ends and where "poor" begins. docs/evaluation.md gives the same thresholds.
DETECTION_LIMITS = (0.75, 0.9)
VARIANCE_LIMITS = (1.25, 1.5)
MEMBERSHIP_LIMITS = (0.6, 0.75)
# Any faithful mean leaks, so that alone is never "poor"; but it is never passed over.
MEAN_MEMBERSHIP_LIMITS = (0.65, 1)
COPY_SHORTFALL_LIMITS = (0.5, 0.67)
# These compare two noisy accuracies, so a third, wider limit is the gap that "good" must rule out.
ACCURACY_GAP_LIMITS = (0.05, 0.1, 0.2)
SEPARABILITY_GAP_LIMITS = (0.1, 0.2, 0.3)
TWO_SIDED = ("membership_span_auc", "membership_nearest_auc")
RATIOS = ("variance_ratio", "closest_copy")


class Verdict(NamedTuple):
    level: str
    text: str


def _verdicts(metrics: Mapping[str, Metric], reason: str | None, n_classes: int) -> dict[str, Verdict]:
    if not metrics:
        unknown = Verdict(NOT_MEASURED, reason or "")
        return {"realism": unknown, "use": unknown, "privacy": Verdict(NOT_MEASURED, "Assume that the risk is high.")}
    return {"realism": _realism(metrics), "use": _use(metrics, 1 / max(n_classes, 1)), "privacy": _privacy(metrics)}


def _level(excess: float, margin: float, good: float, poor: float, worst_case: float | None = None) -> str:
    """`excess` is a metric's distance from its ideal, and `margin` how much of it chance could explain or hide.

    "good" also needs the margin to rule out `worst_case`, which by default is where "poor" begins.
    """
    if excess <= good:
        return "good" if excess + margin <= (worst_case or poor) else "uncertain"
    return "uncertain" if excess <= margin else "fair" if excess <= poor else "poor"


def _margin(value: float, low: float, high: float) -> float:
    """Half an interval's width, by the side that the metric's bounds did not cut short."""
    return max(value - low, high - value)


def _auc_level(metric: Metric, good: float, poor: float) -> str:
    return _level(metric.value - 0.5, _margin(metric.value, metric.low, metric.high), good - 0.5, poor - 0.5)


def _gap_margin(metric: Metric) -> float:
    real = _margin(metric.real, metric.real_low, metric.real_high)
    return hypot(_margin(metric.value, metric.low, metric.high), real)


def _worst(*levels: str) -> str:
    return max(levels, key=LEVELS.index)


def _realism(metrics: Mapping[str, Metric]) -> Verdict:
    variance, detection = metrics["variance_ratio"], metrics["detection_auc"]
    ratio = max(variance.value, 1e-6)
    margin = log(max(variance.high / ratio, 1))
    seen = _auc_level(detection, *DETECTION_LIMITS)
    words = {"good": "hard to tell", "uncertain": "not clearly told", "fair": "often told", "poor": "easily told"}
    return Verdict(
        _worst(seen, _level(abs(log(ratio)), margin, *map(log, VARIANCE_LIMITS))),
        f"Synthetic scans are {words[seen]} from real ones (AUC {detection.value:.2f}; 0.5 is chance), "
        f"and have {variance.value:.0%} of their variance.",
    )


def _use(metrics: Mapping[str, Metric], chance: float) -> Verdict:
    if "separability" not in metrics:
        return Verdict(NOT_MEASURED, "It takes two classes, each with people to hold out.")
    trained, apart = metrics["accuracy_trained_on_synthetic"], metrics["separability"]
    level = _worst(
        _level(trained.real - trained.value, _gap_margin(trained), *ACCURACY_GAP_LIMITS),
        _level(abs(apart.value - apart.real), _gap_margin(apart), *SEPARABILITY_GAP_LIMITS),
    )
    text = (
        f"A classifier trained on synthetic scans is {trained.value:.0%} accurate on unseen people, against "
        f"{trained.real:.0%} when trained on real ones ({chance:.0%} is chance). "
        f"Class separability is {apart.value:.0%}, against {apart.real:.0%} in real scans."
    )
    if trained.real_low <= chance:
        return Verdict(_worst(level, "uncertain"), f"{text} Even real scans do not clearly beat chance.")
    return Verdict(level, text)


def _privacy(metrics: Mapping[str, Metric]) -> Verdict:
    def worst(*names: str) -> Metric:
        return max((metrics[name] for name in names if name in metrics), key=lambda metric: metric.value)

    direct = worst("membership_span_auc", "membership_nearest_auc")
    by_mean, copy = worst("membership_mean_auc", "membership_class_mean_auc"), metrics["closest_copy"]
    seen = _auc_level(direct, *MEMBERSHIP_LIMITS)
    words = {"good": "tell little about", "uncertain": "may or may not hint at", "fair": "hint at", "poor": "reveal"}
    text = f"On their own, the images {words[seen]} who was in the cohort (AUC {direct.value:.2f}; 0.5 is chance). "
    text += f"With a reference cohort, their mean gives AUC {by_mean.value:.2f}, and the real mean {by_mean.real:.2f}."
    if copy.value < 0.5:
        text += f" Some lie unusually close to a real scan (closest copy {copy.value:.2f})."
    copied = _level(1 - copy.value, 0, *COPY_SHORTFALL_LIMITS)
    return Verdict(_worst(seen, _auc_level(by_mean, *MEAN_MEMBERSHIP_LIMITS), copied), text)


class Definition(NamedTuple):
    topic: str
    title: str
    ideal: str
    bounds: tuple[float, float] = (0, 1)


METRICS = {
    "variance_ratio": Definition("realism", "Variance ratio", "1", (0, inf)),
    "detection_auc": Definition("realism", "Detection AUC", "0.5"),
    "precision": Definition("realism", "Precision", "as real"),
    "recall": Definition("realism", "Recall", "as real"),
    "density": Definition("realism", "Density", "as real", (0, inf)),
    "coverage": Definition("realism", "Coverage", "as real"),
    "effect_agreement": Definition("realism", "Agreement of effect-size maps", "as real, or higher", (-1, 1)),
    "separability": Definition("use", "Class separability", "as real"),
    "accuracy_trained_on_synthetic": Definition("use", "Accuracy, trained on synthetic", "as real, or higher"),
    "accuracy_trained_on_both": Definition("use", "Accuracy, trained on both", "as real, or higher"),
    "membership_span_auc": Definition("privacy", "Membership AUC, span", "0.5"),
    "membership_nearest_auc": Definition("privacy", "Membership AUC, nearest", "0.5"),
    "membership_mean_auc": Definition("privacy", "Membership AUC, overall mean", "0.5"),
    "membership_class_mean_auc": Definition("privacy", "Membership AUC, class means", "0.5"),
    "closest_copy": Definition("privacy", "Closest copy", "1", (0, inf)),
}


@dataclass(frozen=True)
class Evaluation:
    """How realistic, useful and revealing synthetic scans are. Printing it gives a verdict on each.

    Attributes
    ----------
    figures : dict of str to Metric
        Each metric that could be measured, by its name in docs/evaluation.md.
    reason : str or None
        Why nothing could be measured, if `figures` is empty.
    design : dict of str to int
        The size of each group that was compared, such as ``members``, ``outsiders`` and ``synthetic``.
    experiments : dict or None
        The tables of the paper's experiments, after a full evaluation.
    """

    figures: dict[str, Metric] = field(default_factory=dict)
    reason: str | None = None
    design: dict[str, int] = field(default_factory=dict)
    experiments: dict[str, Any] | None = None

    @property
    def variance_ratio(self) -> float | None:
        """The synthetic scans' summed voxel variance over that of unseen real scans. The ideal is 1."""
        return self._highest("variance_ratio")

    @property
    def detection_auc(self) -> float | None:
        """How well a classifier tells synthetic from unseen real scans. The ideal is 0.5."""
        return self._highest("detection_auc")

    @property
    def membership_auc(self) -> float | None:
        """How well the images tell who was modelled: the worse of the span and nearest tests. The ideal is 0.5."""
        return self._highest(*TWO_SIDED)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """A ``(level, text)`` pair for each of ``realism``, ``use`` and ``privacy``."""
        return _verdicts(self.figures, self.reason, self.design.get("classes", 2))

    def to_json(self) -> dict[str, Any]:
        """Give the content of evaluation.json.

        Returns
        -------
        dict
            The attributes, the three headline metrics and the verdicts, as plain JSON types.
        """
        return {
            "variance_ratio": self.variance_ratio,
            "detection_auc": self.detection_auc,
            "membership_auc": self.membership_auc,
            "verdicts": {topic: verdict._asdict() for topic, verdict in self.verdicts.items()},
            **asdict(self),
        }

    def __str__(self) -> str:
        return "\n".join(f"{topic.capitalize()}: {level}. {text}" for topic, (level, text) in self.verdicts.items())

    def _highest(self, *names: str) -> float | None:
        return max((self.figures[name].value for name in names if name in self.figures), default=None)

"""The evaluation's results, as evaluation.json holds them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from math import inf
from typing import Any, NamedTuple

from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.evaluation.verdicts import Verdict, verdicts_on


class Definition(NamedTuple):
    topic: str
    title: str
    ideal: str
    bounds: tuple[float, float] = (0, 1)


FIGURES = {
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
TWO_SIDED = ("membership_span_auc", "membership_nearest_auc")
RATIOS = ("variance_ratio", "closest_copy")


@dataclass(frozen=True)
class Evaluation:
    """`figures` is empty, with a `reason`, where nothing could be measured. `design` gives the groups' sizes."""

    figures: dict[str, Metric] = field(default_factory=dict)
    reason: str | None = None
    design: dict[str, int] = field(default_factory=dict)
    experiments: dict[str, Any] | None = None

    @property
    def variance_ratio(self) -> float | None:
        return self._highest("variance_ratio")

    @property
    def detection_auc(self) -> float | None:
        return self._highest("detection_auc")

    @property
    def membership_auc(self) -> float | None:
        """The worse of the span and nearest tests."""
        return self._highest(*TWO_SIDED)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return verdicts_on(self.figures, self.reason, self.design.get("classes", 2))

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Evaluation":
        figures = {name: Metric(**numbers) for name, numbers in content["figures"].items()}
        return cls(figures, content["reason"], content["design"], content["experiments"])

    def to_json(self) -> dict[str, Any]:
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

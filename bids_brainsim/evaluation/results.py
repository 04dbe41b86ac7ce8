"""The evaluation's results, as evaluation.json holds them."""

from dataclasses import asdict, dataclass, field
from math import inf
from typing import Any, NamedTuple

from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.evaluation.verdicts import BY_MEANS, OWN_TERMS, TWO_SIDED, Card, privacy_card, realism_card, use_card
from bids_brainsim.models.private.guarantee import Guarantee

NOT_PUBLISHED = "A private dataset holds no figure from real scans. Their owner can see these with --internal-report."
RATIOS = ("variance_ratio", "closest_copy")


class Verdict(NamedTuple):
    level: str
    text: str


class Definition(NamedTuple):
    topic: str
    title: str
    ideal: str
    bounds: tuple[float, float] = (0, 1)
    if_absent: str = "not measured"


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
    "members_identified": Definition(
        "privacy", "Members identified at 1% false positives", "0.01", if_absent="it takes 100 held-out people"
    ),
    "closest_copy": Definition("privacy", "Closest copy", "1", (0, inf)),
}
_KEPT = ("as real, up to 1", (-inf, inf), "none is clear in the real scans")
REGIONAL_METRICS = {
    "effect_kept": Definition("by region", "Class differences kept", *_KEPT),
    "regional_spread": Definition("by region", "Regional spread", "1", (0, inf)),
    "spread_difference_kept": Definition("by region", "Differences in spread kept", *_KEPT),
    "asymmetry_kept": Definition("by region", "Asymmetry kept", *_KEPT),
    "covariate_effect_kept": Definition("by region", "Covariate effects kept", *_KEPT),
    "regional_mean_error": Definition("by region", "Error of the means", "as real, or lower", (0, inf)),
    "regional_correlation_error": Definition("by region", "Error of the correlations", "as real, or lower", (0, inf)),
}
# Only a study of people has these. Their real values are the cohort's own.
PERSON_METRICS = {
    "within_person_correlation": Definition("by person", "Correlation within a person", "as real", (-1, 1)),
    "paired_effect": Definition("by person", "Paired effect", "as real", (-inf, inf)),
    "change_spread": Definition("by person", "Spread of change", "1", (0, inf)),
    "tracer_correlation": Definition("by person", "Correlation between tracers", "as real", (-1, 1)),
}


@dataclass(frozen=True)
class Evaluation:
    """How realistic, useful and revealing synthetic scans are. Printing it gives a verdict on each.

    Attributes
    ----------
    figures : dict of str to Metric
        Each metric that could be measured with people held out, by its name in docs/evaluation.md.
    reason : str or None
        Why `figures` is empty, if it is.
    design : dict of str to int
        The size of each group that was compared, such as ``members``, ``outsiders`` and ``synthetic``.
    experiments : dict or None
        The tables of the paper's experiments, after a full evaluation.
    regional : dict of str to Metric
        Each metric of the regional audit, which compares the synthetic scans with the cohort that was modelled.
    n_regions : int
        The number of regions that it compared.
    outdated : bool
        Whether the figures come from a saved model of format version 1, whose weaker attack understates the risk.
    guarantee : Guarantee or None
        The private model's ``epsilon`` and ``delta``, and the ``rho`` that they follow from.
    further_tracers : dict of str to Evaluation
        With several tracers, the other attributes describe the first, and this has the rest.
    tracer : str
        With several tracers, the name of this one.
    """

    figures: dict[str, Metric] = field(default_factory=dict)
    reason: str | None = None
    design: dict[str, int] = field(default_factory=dict)
    experiments: dict[str, Any] | None = None
    regional: dict[str, Metric] = field(default_factory=dict)
    n_regions: int = 0
    outdated: bool = False
    guarantee: Guarantee | None = None
    further_tracers: "dict[str, Evaluation]" = field(default_factory=dict)
    tracer: str = ""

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
        """How well the images tell who was modelled: the worst of all the tests, or a guarantee's bound on any test."""
        if self.guarantee:
            return self.guarantee.highest_auc
        found = [self._highest(*TWO_SIDED, *BY_MEANS), *(one.membership_auc for one in self.further_tracers.values())]
        return None if None in found else max(filter(None, found), default=0.0)

    @property
    def members_identified(self) -> float | None:
        """The share of members that the strongest test picks out at 1% false positives; None in a small cohort."""
        return self._highest("members_identified")

    @property
    def effect_kept(self) -> float | None:
        """The slope of synthetic on real class differences, in the regions where those are clearest; or None."""
        return self.regional["effect_kept"].value if "effect_kept" in self.regional else None

    @property
    def cards(self) -> dict[str, Card]:
        """Each verdict as ``(level, text, certainty, advice)``: with how sure it is, and what to do."""
        reason, private, privacy = self.reason or "", self.guarantee is not None, self.privacy_risk
        if not private and privacy.level != "good":
            privacy = privacy._replace(text=f"{privacy.text} {OWN_TERMS}")
        return {
            "realism": realism_card(self.figures, reason, private),
            "use": use_card(self.figures, self.regional, self.design.get("classes", 2), reason, private),
            "privacy": privacy,
        }

    @property
    def privacy_risk(self) -> Card:
        """The privacy card, without the terms of use that follow from it."""
        return privacy_card(self.figures, self.outdated, self.guarantee)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """A ``(level, text)`` pair for each of ``realism``, ``use`` and ``privacy``."""
        return {topic: Verdict(card.level, card.text) for topic, card in self.cards.items()}

    def to_json(self) -> dict[str, Any]:
        """Give the content of evaluation.json.

        Returns
        -------
        dict
            The attributes, the headline metrics and the verdicts, as plain JSON types.
        """
        return {
            "variance_ratio": self.variance_ratio,
            "detection_auc": self.detection_auc,
            "membership_auc": self.membership_auc,
            "members_identified": self.members_identified,
            "effect_kept": self.effect_kept,
            "verdicts": {topic: card._asdict() for topic, card in self.cards.items()},
            **asdict(self),
            "further_tracers": {name: one.to_json() for name, one in self.further_tracers.items()},
        }

    def __str__(self) -> str:
        own = self.lines("privacy") if self.reason == NOT_PUBLISHED else self.lines(*self.verdicts)
        heading = [f"For {self.tracer}:"] if self.tracer else []
        return "\n".join([*heading, own, *map(str, self.further_tracers.values())])

    def lines(self, *topics: str) -> str:
        """The verdicts on these topics, a line each."""
        return "\n".join("{}: {}. {}".format(topic.capitalize(), *self.verdicts[topic]) for topic in topics)

    def _highest(self, *names: str) -> float | None:
        return max((self.figures[name].value for name in names if name in self.figures), default=None)

"""From figures to a level and plain words: what was found, how sure that is, and what to do."""

from collections.abc import Iterator, Mapping
from math import ceil, hypot, log
from typing import NamedTuple

from bids_brainsim.evaluation.estimates import Metric
from bids_brainsim.models.private.guarantee import Guarantee

LEVELS = ("good", "uncertain", "fair", "poor")
FAULTS = ("fair", "poor")
NOT_MEASURED = "not measured"
# The membership tests that need only the images, where an AUC under 0.5 tells as much; and those that need a reference.
TWO_SIDED = ("membership_span_auc", "membership_nearest_auc")
BY_MEANS = ("membership_mean_auc", "membership_class_mean_auc")
# Where "good" ends and where "poor" begins. A third limit is what the interval of a "good" figure must rule out, if
# not the second. docs/evaluation.md gives the same thresholds.
DETECTION_LIMITS = (0.75, 0.9, 0.85)
VARIANCE_LIMITS = (1.25, 1.5)
MEMBERSHIP_LIMITS = (0.6, 0.75)
# The membership tests have six tails between them, so chance reaches this many 95% margins in one run of 20.
MEMBERSHIP_DOUBT = 1.22
# A guarantee bounds every test on the most exposed person, so it may be higher: these are epsilon 4 and 8.
GUARANTEE_LIMITS = (0.75, 0.955)
COPY_SHORTFALL_LIMITS = (0.5, 0.67)
ACCURACY_GAP_LIMITS = (0.05, 0.1, 0.2)
SEPARABILITY_GAP_LIMITS = (0.1, 0.2, 0.3)
SPREAD_LIMITS = (1.25, 1.5, 2)
CORRELATION_GAP_LIMITS = (0.1, 0.2, 0.35)
# The share of a finding that is lost, or added.
EFFECT_LIMITS = (0.25, 0.5, 0.6)
OTHER_FINDING_LIMITS = (0.4, 0.7)
# A few people's SD swings widely, so a gap in spread is a fault only beyond the 99% interval: this many 95% margins.
SPREAD_DOUBT = 1.31
# A detection AUC with a wider margin comes from a classifier with too few scans to learn from: under some 20 a side.
WIDEST_DETECTION_MARGIN = 0.27
# Accuracies say something of use only if real scans surely get this share of the way from chance to perfect.
LEAST_SKILL = 0.1

OWN_TERMS = (
    "Use this output only under the source's own terms. For wider sharing, fit with --epsilon (one tracer, no visits)."
)
_TRY_DEFAULTS = "If you set --model or -L, try the defaults."
_MORE_DETAIL = "More people, or a higher --epsilon, give more detail."
_UNKNOWN, _ASSUME_HIGH = "Nothing is known either way.", "Assume that the risk is high."
_RESTRICT = "Share the images only with those who may see the real scans."
_SEE_REGIONS = "--internal-report shows which regions."
_CORRELATIONS = {"within_person_correlation": "A person's visits", "tracer_correlation": "The tracers' closest regions"}
_OTHER_FINDINGS = {
    "spread_difference_kept": "differences in how much classes vary",
    "asymmetry_kept": "left-right differences",
    "covariate_effect_kept": "covariate effects",
}


class Card(NamedTuple):
    """A verdict in full. `text` says what was found."""

    level: str
    text: str
    certainty: str
    advice: str


class Check(NamedTuple):
    """One part of a verdict, with what to do if it fails."""

    level: str
    text: str
    certainty: str = ""
    advice: str = ""


def realism_card(figures: Mapping[str, Metric], reason: str, private: bool) -> Card:
    """`reason` says why there are no `figures`, if there are none."""
    if figures:
        return _realism(figures, _remedy(private))
    advice = "Compare some synthetic scans with real ones by eye before you rely on them."
    return Card(NOT_MEASURED, reason, _UNKNOWN, advice)


def privacy_card(figures: Mapping[str, Metric], outdated: bool, guarantee: Guarantee | None) -> Card:
    """Without the terms of use, which do not apply to every source."""
    if guarantee:
        return _guaranteed(guarantee)
    return _privacy(figures, outdated) if figures else Card(NOT_MEASURED, _ASSUME_HIGH, _UNKNOWN, _RESTRICT)


def _remedy(private: bool) -> str:
    """What may mend a fault in the images."""
    return _MORE_DETAIL if private else _TRY_DEFAULTS


def _level(excess: float, margin: float, good: float, poor: float, worst_case: float | None = None) -> str:
    """`excess` is a metric's distance from its ideal, and `margin` how much of it chance could explain or hide.

    "good" also needs the margin to rule out `worst_case`, which by default is where "poor" begins.
    """
    if excess <= good:
        return "good" if excess + margin <= (worst_case or poor) else "uncertain"
    return "uncertain" if excess <= margin else "fair" if excess <= poor else "poor"


def _margin(metric: Metric) -> float:
    """Half the interval's width, by the side that the metric's bounds did not cut short."""
    return max(metric.value - metric.low, metric.high - metric.value)


def _gap_margin(metric: Metric) -> float:
    return hypot(_margin(metric), max(metric.real - metric.real_low, metric.real_high - metric.real))


def _auc_level(metric: Metric, *limits: float) -> str:
    return _level(metric.value - 0.5, _margin(metric), *(limit - 0.5 for limit in limits))


def _kept_level(kept: Metric, *limits: float) -> str:
    """A finding is lost as far as it falls short of what new real scans would keep, and inflated beyond 1."""
    expected = min(max(kept.real, 0.1), 1)
    excess = max(1 - kept.value / expected, kept.value - 1, 0)
    # That the real finding may be luck excuses a loss, but is no reason to doubt that it was kept.
    margin = _margin(kept) if excess <= limits[0] else _gap_margin(kept) / expected
    return _level(excess, margin, *limits)


def _worst(*levels: str) -> str:
    return max(levels, key=LEVELS.index)


def _range(metric: Metric, form: str = ".0%") -> str:
    return f"{metric.low:{form}} to {metric.high:{form}}"


def _card(checks: list[Check], if_good: str, if_uncertain: str) -> Card:
    """The worst checks give the level, the certainty and the advice."""
    level = _worst(*(check.level for check in checks))
    deciding = [check for check in checks if check.level == level]
    opening = {"good": "Fairly sure.", "uncertain": "Not sure."}.get(level, "This is unlikely to be chance.")
    certainty = " ".join([opening, *[check.certainty for check in deciding if check.certainty][:2]])
    advice = {"good": if_good, "uncertain": if_uncertain}.get(level, deciding[0].advice)
    return Card(level, " ".join(check.text for check in checks if check.text), certainty, advice)


def _realism(figures: Mapping[str, Metric], remedy: str) -> Card:
    variance, detection = figures["variance_ratio"], figures["detection_auc"]
    ratio = max(variance.value, 1e-6)
    seen = _auc_level(detection, *DETECTION_LIMITS)
    if seen == "good" and _margin(detection) > WIDEST_DETECTION_MARGIN:
        seen = "uncertain"
    words = {"good": "hard to tell", "uncertain": "not clearly told", "fair": "often told", "poor": "easily told"}
    checks = [
        Check(
            seen,
            f"Synthetic scans are {words[seen]} from real ones (AUC {detection.value:.2f}; 0.5 is guessing).",
            f"With this many people, the AUC could be {_range(detection, '.2f')}.",
            f"Do not use them to test methods that depend on noise or fine detail. {remedy}",
        ),
        Check(
            _level(abs(log(ratio)), log(max(variance.high / ratio, 1)), *map(log, VARIANCE_LIMITS)),
            f"They have {variance.value:.0%} of the variance of real scans.",
            f"The variance could be {_range(variance)}.",
            f"Do not take voxelwise power or error rates from these images. {remedy}",
        ),
    ]
    return _card(
        checks,
        "Use them to try out pipelines and to teach. A trained eye may still tell them apart.",
        "Compare some with real scans by eye. A firm answer takes about 100 people.",
    )


def use_card(
    figures: Mapping[str, Metric], regional: Mapping[str, Metric], n_classes: int, reason: str, private: bool
) -> Card:
    checks = [*_person_checks(regional), *_regional_checks(regional, _remedy(private))]
    if "separability" in figures:
        checks += _classifier_checks(figures, 1 / max(n_classes, 1), _remedy(private))
    elif not checks:
        text = "It takes two classes, each with people to hold out." if figures else reason
        return Card(NOT_MEASURED, text, _UNKNOWN, "Check any result on the real scans.")
    elif not figures:
        checks.append(Check("uncertain", "", "Too few people could be held out to test the model on new ones."))
    if regional and "effect_kept" not in regional and n_classes > 1:
        checks.append(Check("good", "No region has a clear real class difference to check against."))
    # Where there are faults, the card keeps to them, and to its first figure.
    if faults := [check for check in checks if check.level in FAULTS]:
        checks = faults + [check for check in checks[:1] if check not in faults]
    return _card(
        checks,
        "Use them to develop an analysis, then confirm its result on real scans.",
        "Use them to try out a pipeline, but take effect sizes and sample sizes from the real scans.",
    )


def _person_checks(regional: Mapping[str, Metric]) -> Iterator[Check]:
    advice = "Do not take paired or longitudinal results, or their power, from these images."
    for name, words in _CORRELATIONS.items():
        if metric := regional.get(name):
            gap = abs(metric.value - metric.real)
            yield Check(
                _level(gap, _gap_margin(metric), *CORRELATION_GAP_LIMITS),
                f"{words} correlate at {metric.value:.2f}, against {metric.real:.2f} in real people.",
                f"The real correlation could be {metric.real_low:.2f} to {metric.real_high:.2f}.",
                advice,
            )
    if spread := regional.get("change_spread"):
        margin = _gap_margin(spread) / max(min(spread.value, 1), 1e-4)
        yield Check(
            _level(abs(log(max(spread.value, 1e-4))), margin, *map(log, SPREAD_LIMITS)),
            f"The SD of regional change is {spread.value:.0%} of the real one.",
            f"The SD of change could be {_range(spread)}.",
            advice,
        )
    if (paired := regional.get("paired_effect")) and paired.real_low > 0:
        yield Check(
            _level(abs(paired.value / paired.real - 1), _gap_margin(paired) / paired.real, *EFFECT_LIMITS),
            f"The clearest paired effect is d = {paired.value:.2f}, against {paired.real:.2f}.",
            f"The real paired effect could be {paired.real_low:.2f} to {paired.real_high:.2f}.",
            advice,
        )


def _regional_checks(regional: Mapping[str, Metric], remedy: str) -> Iterator[Check]:
    if kept := regional.get("effect_kept"):
        yield Check(
            _kept_level(kept, *EFFECT_LIMITS),
            f"The clearest regional class differences are kept at {kept.value:.0%} of their real size.",
            f"The share kept could be {_range(kept)}; "
            + (
                f"new real scans would keep about {kept.real:.0%}."
                if kept.real_low > 0
                else "the real ones may be luck."
            ),
            f"Do not take effect sizes or power from these images. {_SEE_REGIONS} --effect plants one of known size.",
        )
    if spread := regional.get("regional_spread"):
        ratio, limits = max(spread.value, 1e-4), [log(limit) for limit in SPREAD_LIMITS]
        excess, margin = abs(log(ratio)), hypot(log(spread.real_high), log(max(spread.high / ratio, 1)))
        yield Check(
            _level(excess, margin * (SPREAD_DOUBT if excess > limits[0] else 1), *limits),
            f"Regional SDs are {spread.value:.0%} of the real ones, in the class that fits worst.",
            f"Chance alone could put the SDs at {spread.real_low:.0%} to {spread.real_high:.0%}.",
            f"Do not take normal ranges, p-values or power from these images. {_SEE_REGIONS} {remedy}",
        )
    # With so many checks, one would nearly always be uncertain. So these count only if they fail, or most is lost.
    for name, words in _OTHER_FINDINGS.items():
        if not (kept := regional.get(name)):
            continue
        level = _kept_level(kept, *OTHER_FINDING_LIMITS)
        if level in FAULTS or kept.value < (1 - OTHER_FINDING_LIMITS[1]) * kept.real:
            found = "reversed" if kept.high < 0 else f"kept at {max(kept.value, 0):.0%} of their real size"
            yield Check(
                level,
                f"The clearest {words} are {found}.",
                f"The share kept could be {_range(kept)}{'' if level in FAULTS else '; the real ones may be luck'}.",
                f"Do not study {words} in these images. {_SEE_REGIONS}",
            )


def _classifier_checks(figures: Mapping[str, Metric], chance: float, remedy: str) -> Iterator[Check]:
    trained, apart = figures["accuracy_trained_on_synthetic"], figures["separability"]
    yield Check(
        _level(trained.real - trained.value, _gap_margin(trained), *ACCURACY_GAP_LIMITS),
        f"A classifier trained on synthetic scans is right for {trained.value:.0%} of new people, against "
        f"{trained.real:.0%} with real ones ({chance:.0%} is chance).",
        f"The classifier's accuracy could be {_range(trained)}.",
        f"Do not train a classifier on these images alone. {remedy}",
    )
    level = _level(abs(apart.value - apart.real), _gap_margin(apart), *SEPARABILITY_GAP_LIMITS)
    told = f"Synthetic classes are told apart {apart.value:.0%} of the time, and real ones {apart.real:.0%}."
    yield Check(
        level,
        told if level in FAULTS else "",
        f"Synthetic classes are told apart {_range(apart)} of the time, and real ones {apart.real:.0%}.",
        f"Do not expect an accuracy found within these images to hold for real scans. {remedy}",
    )
    if trained.real_low <= chance + LEAST_SKILL * (1 - chance):
        yield Check("uncertain", "Even real scans do not clearly beat chance.", "Accuracies near chance show little.")


def _membership_level(metric: Metric) -> str:
    excess, (good, poor) = metric.value - 0.5, (limit - 0.5 for limit in MEMBERSHIP_LIMITS)
    return _level(excess, _margin(metric) * (MEMBERSHIP_DOUBT if excess > good else 1), good, poor)


def _guaranteed(guarantee: Guarantee) -> Card:
    auc = guarantee.highest_auc
    level = "good" if auc <= GUARANTEE_LIMITS[0] else "fair" if auc <= GUARANTEE_LIMITS[1] else "poor"
    text = f"The dataset is differentially private ({guarantee}). "
    if level == "poor":
        text += "So high an epsilon guarantees little."
    else:
        text += "No observer can tell whether a person was in the cohort with an AUC above "
        text += f"{ceil(100 * auc) / 100:.2f} (0.5 is guessing)."
    advice = (
        "Show docs/privacy.md to whoever governs the data." if level == "good" else "For wide sharing, lower --epsilon."
    )
    return Card(level, text, "This is a proven bound, not a measurement.", advice)


def _privacy(figures: Mapping[str, Metric], outdated: bool) -> Card:
    direct, by_means = ([figures[name] for name in names if name in figures] for names in (TWO_SIDED, BY_MEANS))
    alone, worst = (max(tests, key=lambda metric: metric.value) for tests in (direct, direct + by_means))
    seen, copy = _worst(*map(_membership_level, direct + by_means)), figures["closest_copy"]
    copied = _level(1 - copy.value, 0, *COPY_SHORTFALL_LIMITS)
    words = {"good": "tell little about", "uncertain": "may or may not hint at", "fair": "hint at", "poor": "reveal"}
    text = (
        f"To someone who holds a person's scan and other real scans, the images {words[seen]} whether that person was "
        f"in the cohort (AUC {worst.value:.2f}, or {alone.value:.2f} without other scans; 0.5 is guessing)."
    )
    if identified := figures.get("members_identified"):
        text += f" They would identify {identified.value:.0%} of its members, while wrongly picking 1% of others."
    if outdated:
        text = f"An earlier release found a membership AUC of {worst.value:.2f}, by a weak attack that understates it."
        if "poor" not in (seen, copied):
            return Card(NOT_MEASURED, f"{text} {_ASSUME_HIGH}", "Fit the model again to measure it.", _RESTRICT)
    checks = [
        Check(seen, text, f"With this many people, the AUC could be {_range(worst, '.2f')}.", _RESTRICT),
        Check(
            copied,
            "" if copied == "good" else f"Some lie unusually close to a real scan (closest copy {copy.value:.2f}).",
            advice=f"{_RESTRICT} {_TRY_DEFAULTS}",
        ),
    ]
    return _card(checks, "Check your data-use agreement before sharing: a better attack may exist.", _RESTRICT)

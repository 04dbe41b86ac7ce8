"""The same regional analysis of real and of synthetic scans, and single figures for how well the two agree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.estimates import Z_95, Metric
from bids_brainsim.evaluation.paper.vaf import pairs_of
from bids_brainsim.evaluation.regional.regions import Regions
from bids_brainsim.evaluation.regional.statistics import Estimates, RegionalSample, Statistic
from bids_brainsim.models.covariates.columns import Column, CovariateTable
from bids_brainsim.models.training import FEWEST_PEOPLE

# A real finding is clear at this false discovery rate. Unless one also passes the second, all may be chance.
CLEAR, BEYOND_DOUBT = 0.05, 0.01
# The clearest are at most this share of all findings, or this many if that is more.
CLEAREST_SHARE, CLEAREST_COUNT = 0.1, 5
# A region whose SD is under this share of its mean varies by rounding only, as a reference region does.
CONSTANT = 1e-5
# A class's SD counts as at least this share of the whole cohort's.
LEAST_SD = 1e-3
# Correlations are taken among at most this many regions, as their number grows with the square.
MOST_CORRELATED = 60
# In margins from a value: itself, and the low and high ends of its interval.
_ENDS = np.array([0, -1, 1])


class RegionalValues(NamedTuple):
    """A cohort's (scans, regions) means, with the class, person and covariates of each scan."""

    values: Array
    labels: Array
    people: Array
    covariates: CovariateTable | None = None


@dataclass(frozen=True, eq=False)
class Finding:
    """One kind of statistic in both cohorts, for each of `rows` (such as classes) and `columns` (such as regions)."""

    rows: Sequence[str]
    columns: Sequence[str]
    real: Estimates
    synthetic: Estimates

    @property
    def discovery_rates(self) -> Array:
        """The real p-values, adjusted over all rows and columns by Benjamini and Hochberg's method."""
        from scipy.stats import false_discovery_control

        return false_discovery_control(self.real.p, axis=None).reshape(self.real.value.shape)

    @property
    def clearest(self) -> Array:
        """(rows, columns): where the real findings are clearest, if any is clear."""
        p = self.real.p
        most = max(int(CLEAREST_SHARE * p.size), CLEAREST_COUNT)
        rank = np.lexsort([-np.abs(self.real.t).ravel(), p.ravel()]).argsort().reshape(p.shape)
        return (self.discovery_rates <= CLEAR) & (rank < most)

    def kept(self) -> Metric | None:
        """The slope, through zero, of the synthetic on the real values where those are clearest.

        The clearest findings of a small cohort are partly luck, so even new real scans would not repeat them in full.
        The `real` value estimates what they would keep. It treats the cohort as the truth, adds sampling error,
        selects as many findings again, and takes the slope of the truth on those.
        """
        chosen, real = self.clearest, self.real
        if not chosen.any():
            return None
        weights = real.value[chosen] / np.square(real.value[chosen]).sum()
        truth, repeats = real.value.ravel(), (real.value + real.noise).reshape(len(real.noise), -1)
        clarity = np.abs(repeats) / np.where(real.error > 0, real.error, np.inf).ravel()
        winners = np.argpartition(-clarity, chosen.sum() - 1, axis=1)[:, : chosen.sum()]
        found = np.take_along_axis(repeats, winners, 1)
        slopes = (truth[winners] * found).sum(1) / np.square(found).sum(1)
        # How far the truth may be from the chosen values, by Benjamini and Yekutieli's interval for selected findings.
        quantile = stdtrit(real.df[chosen].min(), 1 - 0.025 * chosen.mean())
        margin, usual = quantile * (real.noise[:, chosen] @ weights).std(), slopes.mean()
        lowest = min(usual - margin, 0 if self.discovery_rates.min() > BEYOND_DOUBT else 1)
        value, expected = self.synthetic.value[chosen] @ weights, np.array([usual, lowest, 2 * usual - lowest])
        return _metric(_interval(value, self.synthetic.noise[:, chosen] @ weights), expected)


@dataclass(frozen=True, eq=False)
class RegionalFindings:
    """The regional tables. They hold real values, so only `figures` may be published.

    `findings` has ``means`` and ``log_sds`` by class and, where there are any, ``differences`` and
    ``spread_differences`` by pair of classes, ``asymmetries`` by class and ``covariates`` by regressor.
    `correlations` are the real and the synthetic matrix of some regions.
    """

    findings: dict[str, Finding]
    correlations: tuple[Array, Array]
    figures: dict[str, Metric]

    @property
    def n_regions(self) -> int:
        return len(self.findings["means"].columns)


def compare_regions(
    regions: Regions, classes: Sequence[str], real: RegionalValues, synthetic: RegionalValues
) -> RegionalFindings | None:
    """Over the regions that vary, and the classes with a few people in both cohorts. None if there are no such."""
    cohorts = real, synthetic
    shared = [
        label
        for label in range(len(classes))
        if all(len(np.unique(one.people[one.labels == label])) >= FEWEST_PEOPLE for one in cohorts)
    ]
    rounding = CONSTANT * np.abs(real.values).mean(0)
    varies = np.flatnonzero(real.values.std(0) > rounding)
    if not (shared and len(varies)):
        return None
    left, right = regions.pairs.T
    lopsided = (real.values[:, left] - real.values[:, right]).std(0) > rounding[left]
    left, right = left[lopsided], right[lopsided]
    # The measures are the regions, and then left less right for each pair.
    measures = [np.hstack([one.values[:, varies], one.values[:, left] - one.values[:, right]]) for one in cohorts]
    names = [regions.names[region] for region in varies]
    names += [minus(regions.names[one], regions.names[other]) for one, other in zip(left, right, strict=True)]
    samples = [
        _sample(one._replace(values=values), shared, LEAST_SD * measures[0].std(0), seed)
        for seed, (one, values) in enumerate(zip(cohorts, measures, strict=True))
    ]
    findings = _findings(samples, [classes[label] for label in shared], names, len(varies))
    figures = {
        "effect_kept": findings.get("differences"),
        "spread_difference_kept": findings.get("spread_differences"),
        "asymmetry_kept": findings.get("asymmetries"),
        "covariate_effect_kept": findings.get("covariates"),
    }
    measured = {name: metric for name, finding in figures.items() if finding and (metric := finding.kept())}
    measured["regional_spread"] = _spread(samples, len(varies))
    means, sds = findings["means"], np.exp(findings["log_sds"].real.value)
    gap = means.synthetic.value - means.real.value
    measured["regional_mean_error"] = _error(gap / sds, means.real.noise / sds, means.synthetic.noise / sds)
    some = np.linspace(0, len(varies) - 1, min(len(varies), MOST_CORRELATED)).astype(int)
    correlations = samples[0].correlations(some), samples[1].correlations(some)
    if len(some) > 1:
        upper = np.triu_indices(len(some), 1)
        noise = [
            np.array([(sample.correlations(some, weights) - own)[upper] for weights in sample.resampled_weights()])
            for sample, own in zip(samples, correlations, strict=True)
        ]
        measured["regional_correlation_error"] = _error((correlations[1] - correlations[0])[upper], *noise)
    return RegionalFindings(findings, correlations, measured)


def _sample(cohort: RegionalValues, classes: list[int], least_sd: Array, seed: int) -> RegionalSample:
    rows = np.flatnonzero(np.isin(cohort.labels, classes))
    labels, people = np.searchsorted(classes, cohort.labels[rows]), np.unique(cohort.people[rows], return_inverse=True)
    covariates = cohort.covariates and cohort.covariates.subset(rows)
    return RegionalSample(cohort.values[rows], labels, people[1], covariates, least_sd, seed)


def _findings(
    samples: list[RegionalSample], classes: list[str], names: list[str], n_regions: int
) -> dict[str, Finding]:
    regional, sided, pairs = slice(n_regions), slice(n_regions, None), pairs_of(tuple(classes))
    contrasts = [minus(classes[one], classes[other]) for one, other in pairs]
    ratios = [f"{classes[one]} / {classes[other]}" for one, other in pairs]
    slopes = {sample: sample.slopes() for sample in samples}
    estimable = [number for number in slopes[samples[0]] if number in slopes[samples[1]]]
    regressors = _regressor_names(samples[0].covariates.columns if samples[0].covariates else ())

    def finding(
        rows: list[str], columns: slice, analyse: Callable[[RegionalSample], Iterable[Statistic]]
    ) -> Finding | None:
        if not (rows and names[columns]):
            return None
        real, synthetic = (sample.estimates(one.columns(columns) for one in analyse(sample)) for sample in samples)
        return Finding(rows, names[columns], real, synthetic)

    def differences(by_class: list[Statistic]) -> Iterable[Statistic]:
        return (by_class[one].minus(by_class[other]) for one, other in pairs)

    findings = {
        "means": finding(classes, regional, lambda sample: sample.means),
        "log_sds": finding(classes, regional, lambda sample: sample.log_sds),
        "asymmetries": finding(classes, sided, lambda sample: sample.means),
        "differences": finding(contrasts, regional, lambda sample: differences(sample.means)),
        # With left less right, as a disease that takes either side shows most in the spread of that.
        "spread_differences": finding(ratios, slice(None), lambda sample: differences(sample.log_sds)),
        "covariates": finding(
            [regressors[number] for number in estimable],
            regional,
            lambda sample: [slopes[sample][number] for number in estimable],
        ),
    }
    return {name: one for name, one in findings.items() if one}


def _regressor_names(columns: Sequence[Column]) -> list[str]:
    names = []
    for column in columns:
        levels = [f"{column.name}: {minus(level, column.levels[0])}" for level in column.levels[1:]]
        names += levels or [f"{column.name}, per {(column.high - column.low) / column.coded_range:.3g}"]
    return names


def _spread(samples: list[RegionalSample], n_regions: int) -> Metric:
    """Synthetic over real SD, as a geometric mean over the regions, in the class where it is furthest from 1."""
    real, synthetic = (
        sample.estimates(one.columns(slice(n_regions)).averaged() for one in sample.log_sds) for sample in samples
    )
    ratios = (synthetic.value - real.value)[:, 0]
    worst = np.abs(ratios).argmax()
    # Picking the worst of several classes takes a wider interval (Bonferroni's).
    own, usual = (stdtrit(one.df[worst, 0], 1 - 0.025 / len(ratios)) * one.error[worst, 0] for one in (synthetic, real))
    return _metric(np.exp(ratios[worst] + own * _ENDS), np.exp(min(usual, -np.log(LEAST_SD)) * _ENDS))


def _error(gap: Array, real_noise: Array, synthetic_noise: Array) -> Metric:
    """The root mean square of `gap`, beside what sampling alone would give. Noise is (resamples, *gap.shape)."""

    def sizes(gaps: Array) -> Array:
        return np.sqrt(np.square(gaps).reshape(len(gaps), -1).mean(1))

    by_chance = sizes(real_noise + synthetic_noise)
    own, usual = _interval(sizes(gap[None])[0], sizes(gap + synthetic_noise)), _interval(by_chance.mean(), by_chance)
    return _metric(own.clip(0), usual.clip(0))


def _interval(value: float, resampled: Array) -> Array:
    """The value, and the low and high ends."""
    return value + Z_95 * resampled.std() * _ENDS


def _metric(synthetic: Array, real: Array) -> Metric:
    return Metric(*np.concatenate([synthetic, real]).round(4).tolist())


def minus(one: str, other: str) -> str:
    return f"{one} \N{MINUS SIGN} {other}"

"""The two-sample t-test in closed form, and confidence limits of its effect size."""

import numpy as np
from scipy import optimize, stats

from bids_brainsim.arrays import Array
from bids_brainsim.evaluation.power.groups import Comparison, Group

# Integrals over a sample's SD use this many of its quantiles.
N_QUANTILES = 2000
_LEVELS = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES


def t_test_power(effect_size: float, size: int, alpha: float) -> float:
    """The power of a two-sided test of `size` people a group, by the noncentral t distribution."""
    df, noncentrality = 2 * size - 2, effect_size * np.sqrt(size / 2)
    critical = stats.t.isf(alpha / 2, df)
    # Far out in a tail, some versions of SciPy give NaN for 0 or 1.
    near = np.nan_to_num(stats.nct.sf(critical, df, noncentrality), nan=float(noncentrality > critical))
    return min(float(near + np.nan_to_num(stats.nct.sf(critical, df, -noncentrality))), 1.0)


def confidence_limits(value: float, error: float, df: float, confidence: float) -> Array:
    """The least and the greatest size of a mean over an SD, such as Cohen's d. The least is 0 if its sign is in doubt.

    The mean has the standard `error`, in SDs, and the SD has `df` degrees of freedom. This inverts the noncentral t
    distribution: the true ratio is distributed as `value` times sqrt(chi2 / df), plus normal noise of SD `error`.
    """
    centres = value * np.sqrt(stats.chi2.ppf(_LEVELS, df) / df)

    def excess(limit: float, level: float) -> float:
        return float(stats.norm.cdf(limit, centres, error).mean()) - level

    ends, tail = (centres[0] - 10 * error, centres[-1] + 10 * error), (1 - confidence) / 2
    return np.maximum([optimize.brentq(excess, *ends, args=(level,)) for level in (tail, 1 - tail)], 0)


def planted_doubt(base: Group, n_people: int, confidence: float) -> Array:
    """The factors by which a planted effect's size may be off. A percentage of the mean is as sure as mean over SD."""
    ratio = abs(base.regional.mean()) / base.regional.std(ddof=1)
    return confidence_limits(ratio, n_people**-0.5, n_people - 1, confidence) / ratio


def fitted_limits(effect_size: float, groups: Comparison, n_people: tuple[int, ...], confidence: float) -> Array:
    """Confidence limits of a difference between two classes, in SDs. Their variances may differ, as in Welch's test."""
    counts = np.array(n_people)
    shares = np.array([group.regional.var(ddof=1) for group in (groups.first, groups.second)]) / (2 * groups.sd**2)
    error, df = np.sqrt(np.sum(2 * shares / counts)), 1 / np.sum(shares**2 / (counts - 1))
    return confidence_limits(effect_size, error, df, confidence)

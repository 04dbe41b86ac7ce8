"""How people differ from their class: along a few axes, and in texture. The calibrated model then draws both."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.texture import LEVEL_BANDS, Levels, Texture
from bids_brainsim.models.calibrated.texture_fit import QUIET_SD, SIGMA_RANGE, band_limited, gradient
from bids_brainsim.models.covariates.marginals import correlation_root
from bids_brainsim.models.private.curator import Noisy, Record, Statistic
from bids_brainsim.models.private.survey import Survey
from bids_brainsim.models.private.template import Template
from bids_brainsim.numerics.dct import DCT
from bids_brainsim.numerics.statistics import beyond_noise

# Rows of a few scores vary much in length. They are clipped at this many medians, which leaves normal scores with a
# mean size of about this many SDs.
WIDE, MEAN_SIZE = 1.5, 0.74
# The sizes get this share of the axes' budget, and the signs the rest. No mean of signs is taken beyond the second.
CENTRES_PART, SIZES_PART, MOST_AGREEMENT = 0.35, 0.25, 0.75
# Classes are expected to differ in an axis's SD by about this share of it.
CLASS_SD_SPREAD = 0.3
# Energies are measured as logs of shares, from this guess, and no share is taken to be under the second.
USUAL_LOG_SHARE, LEAST_SHARE = -2.2, 1e-3
# About how long a row of those logs is.
USUAL_LOGS = 8.0
# The total energy matters most, so it has this weight among them.
TOTAL_WEIGHT = 5.0
# The part of a residual that everyone shares is the mean's error, and no variation. Its share is expected to differ by
# this SD from one band or zone to another, and is never taken to be above the second figure.
SHARED_SPREAD, MOST_SHARED = 0.2, 0.9
# Zones lie between these shares of the usual uptake, and are measured in about this many voxels.
ZONE_EDGES, ZONE_VOXELS = (0.15, 0.65), 20_000
# What is assumed, as the budget does not reach: the SD where there is no uptake, as a share of that in tissue, at
# first; the distance over which misregistration is alike; and the most of a voxel's variance that it explains.
FLOOR, DISPLACEMENT_MM, MOST_WARP = 0.15, 16.0, 0.8
# Beyond the bands, the spectrum falls as under a blur of this SD, in millimetres.
ROLL_OFF_MM = 2.2
# At first, a slope of the mean over this distance is taken to vary as much as uptake does.
SLOPE_MM = 15.0
# The guess at each source of variance is right to within this share of it, and a zone's variance to within the second.
GUESS_DOUBT, ZONE_DOUBT = 1.5, 0.25


def fit_scores(survey: Survey, scores: Statistic, guess: float, part: float) -> tuple[Array, Array, Array]:
    """The (classes, axes) means and SDs of a scan's `scores`, and a root of their correlations."""
    radius = WIDE * survey.radius(scores, guess)
    centres = beyond_noise(*survey.by_class(scores, radius, part * CENTRES_PART))

    def departures(record: Record) -> Array:
        return scores(record) - centres[record.label]

    means, noise = survey.by_class(lambda record: np.abs(departures(record)), radius, part * SIZES_PART)
    overall = np.maximum(survey.shares @ means, noise.min())
    sds = np.maximum(survey.pooled(means, noise, CLASS_SD_SPREAD * overall), overall / 4) / MEAN_SIZE
    first, second = np.triu_indices(len(overall), 1)

    def signs(record: Record) -> Array:
        """Whether each score is beyond its supposed quartile, and whether each pair agrees. Signs need no clipping."""
        z = departures(record) / sds[record.label]
        return np.sign(np.r_[np.abs(z) - ndtri(0.75), z[first] * z[second]])

    noisy = survey.mean(signs, (len(overall) + len(first)) ** 0.5, part * (1 - CENTRES_PART - SIZES_PART))
    beyond, agreeing = np.split(beyond_noise(*noisy).clip(-MOST_AGREEMENT, MOST_AGREEMENT), [len(overall)])
    correlations = np.zeros((len(overall), len(overall)))
    correlations[first, second] = correlations[second, first] = np.sin(np.pi / 2 * agreeing)  # Sheppard's formula.
    return centres, sds * ndtri(0.75) / ndtri(0.75 - beyond / 4), correlation_root(correlations)


class TextureSurvey:
    """Measures a residual's energy in bands of frequency, and in zones of like uptake and slope."""

    def __init__(self, template: Template, mean: Array | None) -> None:
        """`mean` is the uptake, if the images show one."""
        self._template, geometry = template, template.human_geometry
        self._dct = DCT(geometry, LEVEL_BANDS.shortest_mm)
        self._bands = np.rint(LEVEL_BANDS.position(LEVEL_BANDS.shells_of(self._dct))).astype(np.intp).ravel()
        uptake = template.core.astype(np.float32) if mean is None else mean / template.usual(mean)
        self._slopes = gradient(uptake, geometry.cropped) * np.float32(0 if mean is None else SLOPE_MM)
        steepness = np.square(self._slopes).sum(0)
        # (sources, voxels): variance that is everywhere, in proportion to uptake, and due to misregistration.
        self._sources = np.stack([np.square(FLOOR * template.fade), np.square(uptake), steepness])
        self._voxels = np.arange(0, len(uptake), max(len(uptake) // ZONE_VOXELS, 1))
        zones = 2 * np.digitize(uptake, ZONE_EDGES)
        for zone in np.unique(zones):
            zones[zones == zone] += steepness[zones == zone] > np.median(steepness[zones == zone])
        self._zones = np.unique(zones[self._voxels], return_inverse=True)[1]

    def texture(self, survey: Survey, residual: Callable[[Record], Array], guess: float, part: float) -> Texture:
        """`guess` is that of a residual's length."""
        n_bands, parts = LEVEL_BANDS.n_levels, np.r_[self._bands, LEVEL_BANDS.n_levels + self._zones]
        length = survey.radius(lambda record: np.atleast_1d(np.linalg.norm(residual(record))), guess)

        def directions(row: Array) -> Array:
            """The residual at unit length: by frequency, and again by place."""
            sample = row[self._voxels]
            return np.r_[self._dct.of_row(row / np.linalg.norm(row)).ravel(), sample / np.linalg.norm(sample)]

        def log_energies(record: Record) -> Array:
            shares = np.bincount(parts, np.square(directions(row := residual(record))))
            shares[n_bands - 1] += 1 - shares[:n_bands].sum()  # The last band has all that is finer.
            total = TOTAL_WEIGHT * 2 * np.log(np.linalg.norm(row) / length)
            return np.r_[np.log(np.maximum(shares, LEAST_SHARE)) - USUAL_LOG_SHARE, total]

        logs = survey.mean(log_energies, WIDE * survey.radius(log_energies, USUAL_LOGS), part / 2).values
        norms = survey.curator.norms(lambda one: directions(residual(one)), parts, 2**0.5, survey.share(part / 2))
        shares = [one / one.sum() for one in np.split(np.exp(logs[:-1]), [n_bands])]
        by_band, by_zone = _own_shares(shares, Noisy(norms.values / survey.n, norms.sd / survey.n))
        energy = length**2 * np.exp(logs[-1] / TOTAL_WEIGHT) * by_band.sum()
        return self._texture(energy, by_band / by_band.sum(), by_zone / by_zone.sum())

    def _texture(self, energy: float, by_band: Array, by_zone: Array) -> Texture:
        template, weights = self._template, self._source_weights(by_zone)
        variance = weights @ self._sources
        sd = np.sqrt(variance / variance.mean())
        floored = np.hypot(sd, np.float32(QUIET_SD))
        slopes = self._slopes * np.sqrt(
            weights[2] / np.maximum(variance, weights[2] * self._sources[2] / MOST_WARP + 1e-20)
        )
        amplitudes = self._amplitudes(by_band * len(sd))
        levels = Levels(template.human_geometry, LEVEL_BANDS).of(amplitudes, amplitudes)
        unit, skew = float(np.sqrt(energy / len(sd))), np.full_like(sd, SIGMA_RANGE[0])
        texture = Texture(
            template.geometry,
            template.scale,
            unit,
            floored,
            taper=sd / floored,
            skew=skew,
            slopes=slopes.astype(np.float32),
            length=DISPLACEMENT_MM,
            amplitudes=amplitudes,
            shortest=0.0,
            centre=np.r_[levels, 0, 0],
            response=np.ones(2),
        )
        return band_limited(texture)

    def _source_weights(self, by_zone: Array) -> Array:
        """Least squares on each zone's relative error, and on the weights' distance from the first guess."""
        expected = np.stack([np.bincount(self._zones, source[self._voxels]) for source in self._sources], axis=1)
        expected = expected / expected.sum()
        doubt = ZONE_DOUBT * (by_zone + expected.sum(1)) / 2
        design = np.vstack([expected / doubt[:, None], np.eye(3) / GUESS_DOUBT])
        return np.maximum(nnls(design, np.r_[by_zone / doubt, np.ones(3) / GUESS_DOUBT])[0], 0.02).astype(np.float32)

    def _amplitudes(self, by_band: Array) -> Array:
        """On every cosine: a smooth spectrum with these energies, which falls off beyond the last band's start."""
        dct = DCT(self._template.human_geometry)
        position = np.full(dct.shape, LEVEL_BANDS.n_levels - 1.0)
        self._dct.within(position)[:] = LEVEL_BANDS.position(LEVEL_BANDS.shells_of(self._dct))
        bands, power = np.rint(position).astype(np.intp).ravel(), dct.gaussian(ROLL_OFF_MM) ** 2
        for _ in range(LEVEL_BANDS.n_iterations):
            sums = np.bincount(bands, power.ravel(), len(by_band))
            used = np.flatnonzero(sums)
            power = power * np.exp(np.interp(position, used, np.log(by_band[used] / sums[used])))
        return np.sqrt(power * (by_band.sum() / power.sum())).astype(np.float32)


def _own_shares(shares: list[Array], norms: Noisy) -> list[Array]:
    """The `shares` of energy by band and by zone, less what the `norms` of the mean residual show everyone to share."""
    together = np.concatenate(shares)
    shared = np.square(norms.values) - norms.sd**2
    overall = np.clip(shared.sum() / len(shares), 0, MOST_SHARED)
    # The square of a normal value with mean m has the variance 4 m**2 sd**2 + 2 sd**4.
    variance = (4 * overall * together * norms.sd**2 + 2 * norms.sd**4) / together**2
    ratios = overall + (shared / together - overall) * SHARED_SPREAD**2 / (SHARED_SPREAD**2 + variance)
    own = np.split(together * (1 - np.clip(ratios, 0, MOST_SHARED)), [len(shares[0])])
    return [one * (1 - overall) / one.sum() for one in own]

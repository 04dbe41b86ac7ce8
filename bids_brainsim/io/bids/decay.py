"""Correcting frames for radioactive decay, where the scanner did not, or did so to another moment."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError
from bids_brainsim.io.bids.finding import EMISSION_SUFFIXES, Scan
from bids_brainsim.io.bids.frames import SLACK_SECONDS, frame_times, injection_start, seconds_in
from bids_brainsim.io.bids.image_type import UNKNOWN_SUFFIX, ImageType
from bids_brainsim.io.bids.tracers import nuclide_half_life, tracer_half_life
from bids_brainsim.io.bids.units import ARBITRARY, SUVR, is_activity, units_of
from bids_brainsim.io.tables.reading import is_missing

# After this many half-lives no signal is left to correct, so a time or the nuclide must be wrong.
MOST_HALF_LIVES = 20


class Decay:
    """The factors that bring a cohort's frames to the activity at injection."""

    def __init__(self, sidecars: Mapping[Scan, Mapping[str, Any]], kind: ImageType) -> None:
        self._sidecars, self._kind = sidecars, kind
        # One factor for a whole scan matters only in units of activity, and only if no normalization divides it out.
        self._scale_matters = kind.normalization == "none" and is_activity(kind.units)
        moments = [0.0 if _is_uncorrected(sidecar) else _corrected_to(sidecar) for sidecar in sidecars.values()]
        stated = [moment for moment in moments if moment is not None]
        self._moments_differ = bool(stated) and max(stated) - min(stated) > SLACK_SECONDS

    def factors(self, scan: Scan, n_frames: int) -> Array | None:
        """One for each frame, or None if the scan needs none."""
        sidecar = self._sidecars[scan]
        if _is_uncorrected(sidecar):
            # Decay cancels in a ratio to a reference region, and a parameter map is not activity.
            decays = self._kind.suffix in (*EMISSION_SUFFIXES, UNKNOWN_SUFFIX) and units_of(scan, sidecar) != SUVR
            if decays and n_frames == 1 and self._kind.normalization == "none" and self._kind.units == ARBITRARY:
                raise DataError(
                    f"{scan.path} is not corrected for decay (ImageDecayCorrected), and states no Units. "
                    "Give them, such as Bq/mL or SUVR, or pass --normalization max, mean or reference."
                )
            return self._of_frames(scan, n_frames) if decays and (n_frames > 1 or self._scale_matters) else None
        if self._scale_matters and self._moments_differ and (moment := _corrected_to(sidecar)):
            fault = f"is corrected for decay to {moment:g} s after injection (ImageDecayCorrectionTime), unlike others"
            return np.full(n_frames, np.exp(self._decay_constant(scan, fault, moment) * moment))
        return None

    def _of_frames(self, scan: Scan, n_frames: int) -> Array:
        sidecar, fault = self._sidecars[scan], "is not corrected for decay (ImageDecayCorrected)"
        if self._half_life(scan) is None and (stated := _stated_factors(sidecar, n_frames)) is not None:
            return stated
        try:
            starts, ends = frame_times(str(scan.path), n_frames, sidecar)
        except DataError:
            raise DataError(
                f"{scan.path} {fault}, and has no frame times of its own to correct it by. "
                "Give FrameTimesStart and FrameDuration, or pass --normalization max, mean or reference."
            ) from None
        rate = self._decay_constant(scan, fault, ends[-1])
        # The inverse of the mean of exp(-rate * t) over each frame.
        spans = rate * (ends - starts)
        return np.exp(rate * starts) * spans / -np.expm1(-spans)

    def _decay_constant(self, scan: Scan, fault: str, latest: float) -> float:
        """Per second. `latest` is the time that it will be used for."""
        half_life = self._half_life(scan)
        if half_life is None:
            raise DataError(
                f"{scan.path} {fault}, and its half-life is not known. "
                "Give TracerRadionuclide, such as C11, or RadionuclideHalfLife in seconds."
            )
        if abs(latest) > MOST_HALF_LIVES * half_life:
            raise DataError(
                f"{scan.path} {fault}, but {latest:g} s from the injection is over {MOST_HALF_LIVES} half-lives. "
                "Correct its times or its TracerRadionuclide."
            )
        return float(np.log(2) / half_life)

    def _half_life(self, scan: Scan) -> float | None:
        sidecar = self._sidecars[scan]
        nuclide = str(sidecar.get("TracerRadionuclide") or "")
        known = nuclide_half_life(nuclide) or max(seconds_in(sidecar, "RadionuclideHalfLife") or 0, 0)
        if known or not is_missing(nuclide):
            return known or None
        names = (sidecar.get("TracerName"), scan.entities.get("tracer"), self._kind.entities.get("trc"))
        return next(filter(None, map(tracer_half_life, names)), None)


def _is_uncorrected(sidecar: Mapping[str, Any]) -> bool:
    return str(sidecar.get("ImageDecayCorrected")).casefold() in ("false", "no", "0")


def _corrected_to(sidecar: Mapping[str, Any]) -> float | None:
    """In seconds after injection."""
    moment = seconds_in(sidecar, "ImageDecayCorrectionTime")
    return None if moment is None else moment - (injection_start(sidecar) or 0)


def _stated_factors(sidecar: Mapping[str, Any], n_frames: int) -> Array | None:
    """Factors of 1 only record that none was applied."""
    with suppress(TypeError, ValueError):
        factors = np.array(sidecar.get("DecayCorrectionFactor"), float, ndmin=1)
        if factors.shape == (n_frames,) and np.isfinite(factors).all() and factors.min() > 0 and (factors != 1).any():
            return factors
    return None

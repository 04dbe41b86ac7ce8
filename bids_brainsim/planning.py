"""Planning a study of two groups from a pilot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import Cohort, cohort_parts
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.evaluation.power.curves import Power
from bids_brainsim.evaluation.power.groups import Comparison, Group
from bids_brainsim.evaluation.power.regional import fitted_limits, planted_doubt, t_test_power
from bids_brainsim.evaluation.power.voxelwise import LEAST_ALPHA, N_SCANS, VoxelwiseTest
from bids_brainsim.io.nifti.sources import read_mask
from bids_brainsim.models.training import FEWEST_PEOPLE
from bids_brainsim.private_fit import owners_data
from bids_brainsim.report.power import PowerCurve
from bids_brainsim.scan_format import ScanFormat
from bids_brainsim.settings import Order
from bids_brainsim.simulator import BrainSimulator, seed_from

FEWEST_DRAWS = 100
# Draws for the means and SDs, and for the noise of each of two groups.
N_STREAMS = 3


@fill_doc
def power_curve(
    simulator: BrainSimulator,
    *,
    null_from: Any = None,
    effect: tuple[Any, float] | None = None,
    classes: Sequence[Any] | None = None,
    region: Any = None,
    cohort: Cohort | None = None,
    voxelwise: bool = True,
    mask: Any = None,
    alpha: float = 0.05,
    target: float = 0.8,
    confidence: float = 0.95,
    tracer: str | None = None,
    n_draws: int = 1000,
    random_state: Any = None,
) -> PowerCurve:
    """The power of a study of two groups against their size, for a planted effect or for the fitted one.

    Both tests are two-sided two-sample t-tests, of one scan a person: of the region's mean, and of every voxel with
    family-wise correction. The intervals reflect how few real people the simulator has seen.

    Parameters
    ----------
    null_from : class, optional
        With `effect`, the class that both groups are like. It may be left out if there is only one.
    effect : (map, percent), optional
        Change one group by `percent` where the map is 1. A map is a path, an image, or a number for each column.
    classes : (class, class), optional
        In place of `effect`, compare these two as they were fitted: the second against the first.
    region : path, image or array, optional
        A mask of the voxels to average, and in which the voxelwise test must find one. `classes` needs it. For
        `effect` it is by default where the map is at least half its peak.
    cohort : Cohort, optional
        The real scans that the simulator was fitted to. Give them if you have them: the regional effect and the SDs
        are then theirs, and not the model's.
    voxelwise : bool, default True
        Also simulate the voxelwise test, which takes most of the time.
    mask : path, image or array, optional
        The voxels that the voxelwise test searches. By default all that are modelled.
    alpha : float, default 0.05
        The significance level; family-wise for the voxelwise test.
    target : float, default 0.8
        The power to reach.
    confidence : float, default 0.95
        The level of the intervals.
    tracer : str, optional
        Which to plan for, if the simulator has several.
    n_draws : int, default 1000
        Synthetic subjects of each class from which means and SDs are taken. More do not narrow the intervals.
    random_state : int or NumPy generator, optional
        By default the simulator's `seed_`.

    Returns
    -------
    PowerCurve
        Print it, show it in a notebook, or `save` its plot.
    """
    check_is_fitted(simulator)
    _check_numbers(alpha, target, confidence, n_draws, voxelwise)
    number = _tracer_number(simulator, tracer)
    seed = simulator.seed_ if random_state is None else seed_from(random_state)
    own = simulator.tracers_[number]
    names, planted = _classes(simulator, null_from, effect, classes), None
    if effect is not None:
        planted = simulator.sampler(Order(effect=((names[0], *effect),)), number).request.effects[0]
    if region is not None:
        inside = np.flatnonzero(_marked(region, own.format, "region"))
    elif planted:
        inside = np.flatnonzero(planted.weights / planted.weights[np.abs(planted.weights).argmax()] >= 0.5)
    else:
        raise UsageError("Give the region in which to compare the classes. Choose it without looking at the pilot.")
    searched = True if mask is None else _marked(mask, own.format, "mask")

    def summarized(scans: Sequence[Iterator[Array]]) -> Comparison:
        factors = planted.factors if planted else None
        groups = Comparison(*(group for one in scans for group in Group.of(one, inside, factors)))
        if not (groups.first.variance[inside].any() and groups.sd > 0) or (planted and not groups.first.regional.any()):
            raise DataError("The region's mean is the same in every scan, so it cannot be tested. Choose another.")
        return groups

    private = own.saved.cohort_model.guarantee is not None
    real_scans, n_people = None, _pilot_sizes(simulator, number, names)
    if cohort is not None:
        real_scans, n_people = _real_scans(simulator, cohort, number, names)
    # A private model's class sizes and SDs are both noisy, so no interval could be trusted.
    doubted = cohort is not None or not private
    if doubted and min(n_people) < FEWEST_PEOPLE:
        raise DataError(f"Fewer than {FEWEST_PEOPLE} real people began in class {names[np.argmin(n_people)]!r}.")
    real = summarized(real_scans) if real_scans else None

    draws = partial(_draws, simulator, number, seed)
    model = summarized([draws(name, n_draws) for name in names]) if voxelwise or real is None else real
    groups = real or model

    def limits(effect_size: float) -> Array:
        if planted:
            return effect_size * planted_doubt(groups.first, n_people[0], confidence)
        return fitted_limits(effect_size, groups, n_people, confidence)

    size = groups.effect_size
    regional = Power(size, _pair(limits(size)) if doubted else None, target, partial(t_test_power, alpha=alpha))
    by_voxel = test = None
    if voxelwise:
        tested = np.flatnonzero(searched & (model.first.variance + model.second.variance > 0))
        if not len(found_in := np.intersect1d(inside, tested)):
            raise DataError("The region lies outside the mask, so the voxelwise test could not find it. Check both.")
        count = N_SCANS // len(names)
        noise = [
            group.standardized(draws(name, count, stream=1 + position), count, tested)
            for position, (name, group) in enumerate(zip(names, (model.first, model.second), strict=False))
        ]
        rng = np.random.default_rng(seed)
        maps = model.matched(real, found_in, planted is not None) if real else model
        test = VoxelwiseTest.simulate(maps, noise, tested, found_in, alpha, rng, simulator.threads)
        peak = test.effect_size
        ends = limits(peak) if doubted else None
        if ends is not None and not planted and regional.effect_interval:
            # The best voxel was picked from many, partly by luck. So it is no surer than the region, which was not.
            ends[0] = min(ends[0], peak * regional.effect_interval[0] / size if size else 0)
        by_voxel = Power(peak, None if ends is None else _pair(ends), target, test.power)
    return PowerCurve(
        regional=regional,
        voxelwise=by_voxel,
        classes=names,
        percent=planted.percent if planted else None,
        mean=float(groups.first.regional.mean()),
        difference=groups.difference,
        sd=groups.sd,
        n_voxels=len(inside),
        n_people=n_people if doubted else None,
        from_scans=real is not None,
        private=private,
        alpha=alpha,
        confidence=confidence,
        threshold=test.threshold if test else None,
    )


def _pair(ends: Array) -> tuple[float, float]:
    return float(ends[0]), float(ends[1])


def _check_numbers(alpha: float, target: float, confidence: float, n_draws: int, voxelwise: bool) -> None:
    for name, value in {"alpha": alpha, "target": target, "confidence": confidence}.items():
        if not (isinstance(value, Real) and 0 < value < 1):
            raise UsageError(f"{name} is a probability between 0 and 1, not {value!r}.")
    if target <= alpha:
        raise UsageError(f"A power of {target:g} is reached by chance at alpha {alpha:g}. Raise the target.")
    if voxelwise and alpha < LEAST_ALPHA:
        raise UsageError(f"The voxelwise test takes an alpha from {LEAST_ALPHA}. Raise it, or pass voxelwise=False.")
    if not (isinstance(n_draws, Integral) and n_draws >= FEWEST_DRAWS):
        raise UsageError(f"n_draws is a whole number from {FEWEST_DRAWS}, not {n_draws!r}.")


def _tracer_number(simulator: BrainSimulator, tracer: str | None) -> int:
    names = [one.name for one in simulator.tracers_]
    if names == [""] and tracer is not None:
        raise UsageError("The simulator has one kind of scan. Leave out tracer.")
    if tracer not in names and (tracer is not None or len(names) > 1):
        raise UsageError(f"Say which tracer to plan for: {listing(map(repr, names))}.")
    return names.index(tracer) if tracer else 0


def _classes(simulator: BrainSimulator, null_from: Any, effect: Any, classes: Any) -> tuple[str, ...]:
    """The model's names for the class that an effect is planted in, or for the two that are compared."""
    study, known = simulator.study_, simulator.cohort_model_.classes
    if study and study.follow_up and study.follow_up.coding.conditions:
        raise UsageError(
            "These classes are conditions within a person, and power_curve plans independent groups. "
            'For such a study, fit one scan a person and class, as sessions="first" does.'
        )
    if (effect is None) == (classes is None) or (classes is not None and null_from is not None):
        raise UsageError(
            "Give effect=(map, percent) with null_from=class for a planted effect, "
            "or else classes=(first, second) for the fitted one."
        )
    if effect is None:
        if np.ndim(classes) != 1 or len(classes) != 2:
            raise UsageError(f"classes takes two of {listing(map(repr, known))}, not {classes!r}.")
        given = list(classes)
    elif not (isinstance(effect, tuple | list) and len(effect) == 2):
        raise UsageError("effect takes one (map, percent). Its class is null_from.")
    elif null_from is None and len(known) > 1:
        raise UsageError(f"Say with null_from which class the groups are like: {listing(map(repr, known))}.")
    else:
        given = [known[0] if null_from is None else null_from]
    names = tuple(str(simulator.sampler(Order(null_from=label)).request.null_from) for label in given)
    if len(set(names)) < len(names):
        raise UsageError(f"classes names {names[0]!r} twice. Give two different ones.")
    return names


def _marked(source: Any, scan_format: ScanFormat, name: str) -> Array:
    """Which modelled voxels a mask marks."""
    if scan_format.grid:
        marked = read_mask(source, scan_format.grid)
    elif np.shape(source) == scan_format.modelled.shape:
        marked = np.nan_to_num(np.asarray(source, float)) >= 0.5
    else:
        raise DataError(f"The model was fitted to an array, so the {name} must be {len(scan_format.modelled)} numbers.")
    if not marked[scan_format.modelled].any():
        raise DataError(f"The {name} misses every modelled voxel. Check its space.")
    return marked[scan_format.modelled]


def _pilot_sizes(simulator: BrainSimulator, number: int, names: Sequence[str]) -> tuple[int, ...]:
    """The people who had this tracer. With visits, each counts under the class of their first."""
    model = simulator.tracers_[number].saved.cohort_model
    people = dict(zip(model.classes, model.class_people, strict=True))
    return tuple(min(simulator.sizes[name], people[name]) for name in names)


def _real_scans(
    simulator: BrainSimulator, cohort: Cohort, number: int, names: Sequence[str]
) -> tuple[list[Iterator[Array]], tuple[int, ...]]:
    """The first scan of each person in each of these classes, and how many they are."""
    own, threads = simulator.tracers_[number], simulator.threads
    model = own.saved.cohort_model
    if not isinstance(cohort, Cohort):
        raise UsageError(f"cohort is a {type(cohort).__name__}. Give Cohort(scans, labels), or that of load_cohort.")
    if model.guarantee:
        parts = [owners_data(replace(cohort, covariates=None), model.geometry, threads)]
    else:
        parts = cohort_parts(replace(cohort, covariates=None), simulator.mask, threads, warn=False)
    data = next((part for part in parts if part.tracer == own.name), parts[0])
    real = data.training
    own.require_own_scans(real, "Give those, or leave out cohort.")
    in_order = np.arange(len(real)) if data.order is None else np.argsort(data.order, kind="stable")
    if simulator.study_:
        # A person counts under the class of their first visit.
        in_order = _first_of_each(in_order, real.people)
    rows = [_first_of_each(in_order[real.labels[in_order] == real.classes.index(name)], real.people) for name in names]
    return [real.scans.subset(one).map_rows(np.asarray) for one in rows], tuple(map(len, rows))


def _first_of_each(rows: Array, people: Array) -> Array:
    return rows[np.unique(people[rows], return_index=True)[1]]


def _draws(
    simulator: BrainSimulator, number: int, seed: int, name: str, count: int, stream: int = 0
) -> Iterator[Array]:
    """Within a `stream`, every class is drawn from the same random numbers, which then cancel in a difference."""
    sampler = simulator.sampler(Order(null_from=name, seed=N_STREAMS * seed + stream), number)
    return sampler.images({sampler.cohort_model.classes[0]: count}, simulator.threads)

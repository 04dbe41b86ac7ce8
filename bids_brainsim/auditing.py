"""Measuring realism, use and privacy: of a fitted simulator, or of any generator's images."""

from dataclasses import replace
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.cohort import Cohort, CohortData, as_collection, cohort_data, cohort_parts
from bids_brainsim.docstrings import fill_doc
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.evaluation.audit import holdout
from bids_brainsim.evaluation.audit.holdout import FEWEST_UNSEEN, TOO_ALIKE, design_of, halves, measure, summarize
from bids_brainsim.evaluation.audit.mean_attack import MeanAttack
from bids_brainsim.evaluation.comparison import Comparison, GramPool, Refitter, WholeScans
from bids_brainsim.evaluation.maps import Exposure, report_maps_of
from bids_brainsim.evaluation.regional.findings import RegionalFindings, RegionalValues, compare_regions
from bids_brainsim.evaluation.regional.regions import Atlas, Regions, regions_of
from bids_brainsim.evaluation.results import Evaluation
from bids_brainsim.io.atlas import read_atlas, whole_labels
from bids_brainsim.io.nifti.sources import Volume, read_mask
from bids_brainsim.io.tables.data_frames import covariate_cells
from bids_brainsim.models.covariates.columns import CovariateTable, split_type
from bids_brainsim.models.covariates.inference import covariate_table
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.training import FEWEST_PEOPLE, TrainingSet
from bids_brainsim.models.working_grid import Enlargement
from bids_brainsim.numerics.matrix import ScanMatrix
from bids_brainsim.numerics.statistics import count_people
from bids_brainsim.private_fit import owners_data
from bids_brainsim.resources import available_cpus
from bids_brainsim.settings import Order
from bids_brainsim.simulator import OTHER_SCANS, BrainSimulator
from bids_brainsim.study_audit import compare_people, people_counts

_USE_EVALUATE = "For others, use `evaluate`."


@fill_doc
def audit(simulator: BrainSimulator, cohort: Cohort, *, atlas: Any = None, experiments: bool = False) -> Evaluation:
    """Measure a simulator's realism, use and privacy, by region and by refitting it with people held out.

    The result is also kept as ``simulator.evaluation_``, from where it reaches the report and the saved model.
    That of a private model is for the data's owner, and reaches only the internal report.

    Parameters
    ----------
    cohort : Cohort
        The real scans that the simulator was fitted to.
    atlas : path, image or array, optional
        A label image of the regions to compare; for an array of scans, a label for each column will do. By default
        regions are cut from the mask.
    experiments : bool, default False
        Also run the paper's experiments, as ``--evaluate full`` does.

    Returns
    -------
    Evaluation
        The figures and the verdicts. Printing it gives the verdicts.
    """
    if simulator.cohort_model_.guarantee:
        return _audit_private(simulator, cohort, atlas, experiments)
    parts, names = (
        cohort_parts(cohort, simulator.mask, simulator.threads, warn=False),
        [one.name for one in simulator.tracers_],
    )
    if [part.tracer for part in parts] != names:
        raise DataError(f"{OTHER_SCANS} {_USE_EVALUATE}")
    for part, tracer in zip(parts, simulator.tracers_, strict=True):
        tracer.require_own_scans(part.training, _USE_EVALUATE)
        _require_covariates(part.training, tracer.saved.cohort_model)
    regions, by_person = [_regions(part, simulator.mask, atlas) for part in parts], None
    if study := simulator.study_:
        if study.follow_up and parts[0].sessions is None:
            raise DataError("The cohort must have the sessions that the simulator was fitted with.")
        people = simulator.people_sampler(Order(people_counts(simulator.sizes)))
        by_person = compare_people(people, parts, regions, simulator.threads)
    evaluations, all_maps, rng = [], [], np.random.default_rng(simulator.seed_)
    for number, data in enumerate(parts):
        sampler, real = simulator.sampler(tracer=number), data.training
        model = sampler.cohort_model
        refitter = Refitter(model.config)
        evaluation, exposed = _held_out(data, refitter.for_audit(model), model.enlargement, rng)
        maps = report_maps_of(sampler, real, simulator.threads, None if by_person else regions[number])
        maps = replace(
            maps, screened=data.screened, exposed=exposed, regional=by_person[number] if by_person else maps.regional
        )
        evaluation = _with_regional(evaluation, maps.regional)
        if experiments:
            from bids_brainsim.evaluation.paper.experiments import Experiments

            paper = Experiments(real, refitter, model.n_components, rng)
            evaluation, maps = replace(evaluation, experiments=paper.run()), replace(maps, t_maps=paper.t_maps)
        evaluations.append(evaluation)
        all_maps.append(maps)
    simulator.evaluation_ = replace(evaluations[0], further_tracers=dict(zip(names[1:], evaluations[1:], strict=True)))
    simulator.report_maps_ = replace(all_maps[0], further_tracers=dict(zip(names[1:], all_maps[1:], strict=True)))
    return simulator.evaluation_


def _audit_private(simulator: BrainSimulator, cohort: Cohort, atlas: Any, experiments: bool) -> Evaluation:
    """Nothing is refitted. The model hardly depends on any one person, so its own people serve as unseen ones."""
    if experiments:
        raise UsageError("The paper's experiments fit again and again, which epsilon does not cover. Leave them out.")
    sampler, model, threads = simulator.sampler(), simulator.cohort_model_, simulator.threads
    data = owners_data(cohort, model.geometry, threads)
    real, regions = data.training, _regions(data, None, atlas)
    simulator.tracers_[0].require_own_scans(real, _USE_EVALUATE)
    _require_covariates(real, model)
    evaluation = holdout.without_refit(real, model, np.random.default_rng(simulator.seed_))
    simulator.report_maps_ = maps = report_maps_of(sampler, real, threads, regions)
    simulator.evaluation_ = _with_regional(replace(evaluation, guarantee=model.guarantee), maps.regional)
    return simulator.evaluation_


def _require_covariates(real: TrainingSet, model: CohortModel) -> None:
    given = real.covariates.columns if real.covariates else ()
    if [(one.name, one.levels) for one in given] != [(one.name, one.levels) for one in model.columns]:
        raise DataError("The cohort must have the covariates that the simulator was fitted with, and no others.")


def _held_out(
    data: CohortData, refitter: Refitter, enlargement: Enlargement | None, rng: np.random.Generator
) -> tuple[Evaluation, list[Exposure]]:
    """The figures from refits, and the people whom the attack on the mean picks out most clearly."""
    real = data.training
    if real.n_people < FEWEST_UNSEEN:
        return holdout.audit(real, refitter, rng), []
    # The working grid holds all but a trace of the scans. Only the detector, which such a trace helps, sees them whole.
    attack = MeanAttack(enlargement.reduced(real) if enlargement else real)
    whole = WholeScans(real, enlargement) if enlargement else None
    evaluation, scores = holdout.audit(attack.real, refitter, rng, attack, whole), attack.exposure(rng)
    real.scans.derived.clear()
    people: dict[int, Exposure] = {}
    for row in np.argsort(-scores):
        found = Exposure(str(data.persons[row]), real.classes[real.labels[row]], float(scores[row]))
        people.setdefault(real.people[row], found)
    return evaluation, list(people.values())


def evaluate(
    synthetic: Cohort,
    training: Cohort,
    held_out: Cohort,
    reference: Cohort | None = None,
    *,
    mask: Any = None,
    atlas: Any = None,
    random_state: int = 0,
) -> Evaluation:
    """Measure the realism, use and privacy of any generator's images.

    All cohorts must be normalized alike, and all be images or all arrays.

    Parameters
    ----------
    synthetic : Cohort
        What the generator made.
    training : Cohort
        The real scans that it learned from. The effects of covariates are compared if `synthetic` has them too.
    held_out : Cohort
        Real people that it never saw.
    reference : Cohort, optional
        Further unseen people, as an observer might have. By default half of `held_out` serves. The attack on the means
        also learns from the people of `held_out` other than the one whom it scores.
    mask : path or image, optional
        For images, the voxels to compare. For arrays, where their columns lie.
    atlas : path, image or array, optional
        A label image of the regions in which `synthetic` is compared with `training`; for arrays, a label for each
        column will do. By default regions are cut from the mask.
    random_state : int, default 0
        The seed of the splits.

    Returns
    -------
    Evaluation
        The figures and the verdicts. Printing it gives the verdicts.
    """
    parts = [training, held_out] + ([] if reference is None else [reference])
    threads, rng = available_cpus(), np.random.default_rng(random_state)
    drawn, *collections = (_scans_of(part) for part in (synthetic, *parts))
    arrays = [one for one in collections if isinstance(one, np.ndarray)]
    if arrays and (len(arrays) < len(parts) or len({one.shape[1] for one in arrays}) > 1):
        raise DataError("The real cohorts must all be images, or all be arrays with the same columns.")
    images = np.vstack(arrays) if arrays else [image for one in collections for image in one]
    labels = np.concatenate([np.asarray(part.labels).astype(str) for part in parts])
    data = cohort_data(Cohort(images, labels, np.array(_people(parts))), mask, threads)
    real = data.training
    part = np.repeat(np.arange(len(parts)), [len(one) for one in collections])[data.rows]
    members, *unseen = (np.flatnonzero(part == number) for number in range(len(parts)))
    # Someone whom the generator saw under another id is not unseen.
    unseen = [rows[~np.isin(real.people[rows], real.people[members])] for rows in unseen]
    names = np.asarray(synthetic.labels).astype(str)
    if unknown := set(names.tolist()) - set(labels[data.rows][members].tolist()):
        raise DataError(f"The synthetic class {listing(sorted(unknown))} is not among the training classes.")
    if len(names) < FEWEST_UNSEEN or count_people(real.people[members]) < FEWEST_PEOPLE:
        raise DataError(f"Give at least {FEWEST_UNSEEN} synthetic scans, and {FEWEST_PEOPLE} people for training.")
    scans, classes = ScanMatrix(data.format.rows(drawn, threads), threads), np.searchsorted(real.classes, names)
    regions = _regions(data, mask, atlas)
    own = RegionalValues(regions.means_of(real.scans.subset(members)), real.labels[members], real.people[members])
    made = RegionalValues(regions.means_of(scans), classes, real.people.max() + 1 + np.arange(len(classes)))
    if table := _shared_covariates(training, synthetic, data.rows[members], np.r_[own.people, made.people]):
        first, second = map(table.subset, np.split(np.arange(len(table.values)), [len(members)]))
        own, made = own._replace(covariates=first), made._replace(covariates=second)
    findings = compare_regions(regions, real.classes, own, made)
    return _with_regional(_against_unseen(real, scans, classes, members, unseen, rng), findings)


def _shared_covariates(training: Cohort, synthetic: Cohort, rows: Array, people: Array) -> CovariateTable | None:
    """The columns that both cohorts have, coded alike: for the `rows` of `training`, and then all of `synthetic`."""
    if training.covariates is None or synthetic.covariates is None:
        return None
    (real, real_places, sources), (drawn, places, _) = (
        covariate_cells(one.covariates) for one in (training, synthetic)
    )
    if (len(real_places), len(places)) != (len(training), len(synthetic)):
        raise DataError("Give one row of covariates for each scan.")
    drawn = {split_type(name)[0]: column for name, column in drawn.items()}
    cells = {
        name: [real[name][row] for row in rows] + drawn[bare] for name in real if (bare := split_type(name)[0]) in drawn
    }
    labels = [*map(str, np.asarray(training.labels)[rows]), *map(str, synthetic.labels)]
    names = [f"person {person}" for person in people]
    return covariate_table(cells, labels, names, sources) if cells else None


def _against_unseen(
    real: TrainingSet, scans: ScanMatrix, classes: Array, members: Array, unseen: list[Array], rng: np.random.Generator
) -> Evaluation:
    """`unseen` holds the rows of the outsiders and of the reference, or one group to halve."""
    too_few = Evaluation(reason=f"It takes two groups of {FEWEST_UNSEEN // 2} people that the generator never saw.")
    if not all(map(len, unseen)):
        return too_few
    outsiders, known = halves(real, unseen[0], rng) if len(unseen) == 1 else map(rng.permutation, unseen)
    if min(count_people(real.people[rows]) for rows in (outsiders, known)) < FEWEST_UNSEEN // 2:
        return too_few
    attack = MeanAttack(real)
    scans, real = real.where_measured(scans), replace(real, scans=real.where_measured(real.scans))
    pool = GramPool.from_voxels(real, scans, classes)
    comparison = Comparison(real, scans, pool, members, outsiders, known, reference_given=len(unseen) > 1)
    try:
        return Evaluation(summarize([measure(comparison, attack, rng)]), design=design_of(comparison))
    except DataError:
        return Evaluation(reason=TOO_ALIKE)


def _with_regional(evaluation: Evaluation, findings: RegionalFindings | None) -> Evaluation:
    return replace(evaluation, regional=findings.figures, n_regions=findings.n_regions) if findings else evaluation


def _regions(data: CohortData, mask: Any, atlas: Any) -> Regions:
    """An array's columns lie where `mask` says, with the last axis fastest. Images have the first axis fastest."""
    of_images, modelled = data.format.grid is not None, data.format.modelled
    grid = data.format.grid or (None if mask is None else Volume(mask, "The mask").grid)
    if not of_images and isinstance(atlas, list | tuple | np.ndarray) and np.shape(atlas) == modelled.shape:
        atlas = Atlas(whole_labels(np.asarray(atlas, float), "The atlas"), {}, "The atlas")
    elif atlas is not None and not isinstance(atlas, Atlas):
        if grid is None:
            raise DataError(f"For an array without a mask, the atlas must be {len(modelled)} labels: one a column.")
        atlas = read_atlas(atlas, grid)
        if not of_images:
            labels, inside = (flat.reshape(grid.shape, order="F") for flat in (atlas.labels, read_mask(mask, grid)))
            atlas = replace(atlas, labels=labels[inside])
    affine = None if grid is None else data.format.affine if of_images else grid.affine
    return regions_of(data.training.scans, data.training.geometry, affine, atlas and atlas.within(modelled))


def _scans_of(cohort: Cohort) -> Array | list[Any]:
    scans = as_collection(cohort.images, fewest=1)
    per_scan = [cohort.labels] if cohort.groups is None else [cohort.labels, cohort.groups]
    if any(np.shape(values) != (len(scans),) for values in per_scan):
        raise DataError(f"A cohort has {len(scans)} scans. Give one label for each, and one group if any.")
    return scans


def _people(parts: list[Cohort]) -> list[str]:
    seen: set[str] = set()
    people: list[str] = []
    for number, part in enumerate(parts):
        own = [f"{number}:{row}" for row in range(len(part))] if part.groups is None else list(map(str, part.groups))
        if shared := seen.intersection(own):
            raise DataError(f"These people are in two of the real cohorts: {listing(sorted(shared))}. Split by person.")
        seen.update(own)
        people += own
    return people

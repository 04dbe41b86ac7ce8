"""Drawing one person's images: what is their own once, and what belongs to a visit each time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel, Latent
from bids_brainsim.models.covariates.conditioning import Conditioning
from bids_brainsim.models.study.conditions import subgroup_scores
from bids_brainsim.models.study.coupling import carried
from bids_brainsim.models.study.model import Study
from bids_brainsim.models.study.repeats import Repeats
from bids_brainsim.models.study.textures import TextureBands
from bids_brainsim.models.study.visits import Visits


class _Own(NamedTuple):
    """What is a person's own, for one tracer.

    They have a `rank` among their class's clusters, and `normals` for the cluster's variables, which are then `moved`
    to suit an earlier tracer. A later one sees their place as the `chosen` among the (candidates, axes) `scores`.
    """

    rank: Array
    normals: Array
    moved: Array
    rough: Array
    scores: Array
    chosen: int


class PersonDrawer:
    """Each tracer of the study has one of the `models`, and one of the `conditionings`."""

    def __init__(
        self, study: Study, models: Sequence[CalibratedModel], conditionings: Sequence[Conditioning | None]
    ) -> None:
        self._study, self._models, self._conditionings = study, models, conditionings
        self._bands = [TextureBands(model) for model in models]
        self._class_offsets = [model.weights.astype(np.float32) @ model.offsets for model in models]
        self._cluster_scores = [model.offsets @ model.axes.T for model in models]
        self._subgroup_scores = [subgroup_scores(model) for model in models]
        self._orders = [_cluster_order(model, own) for model, own in zip(models, self._class_offsets, strict=True)]

    def draw(self, visits: Visits, rows: list[list[int]], rng: np.random.Generator) -> list[Array]:
        """For each tracer, the (scans, voxels) images at those `rows` of one person's visits."""
        owns: list[_Own] = []
        for tracer in range(len(self._models)):
            owns.append(self._own(tracer, int(visits.labels[0]), owns, rng))
        return [self._images(tracer, own, visits, rows[tracer], rng) for tracer, own in enumerate(owns)]

    def _own(self, tracer: int, label: int, earlier: list[_Own], rng: np.random.Generator) -> _Own:
        model, coupling = self._models[tracer], self._study.tracers[tracer].coupling
        n = self._study.n_candidates if len(self._models) > 1 else 1
        ranks, normals = rng.random(n), rng.standard_normal((n, model.centres.shape[1]))
        theirs = earlier[coupling.earlier] if coupling else None
        if coupling and theirs:
            # Textures that correlate have energies that do, by the square.
            n_traits, alike = model.texture.n_traits, np.mean(coupling.local**2)
            given, own = (
                theirs.normals[theirs.scores.shape[1] :][:n_traits],
                normals[:, len(model.axes) :][:, :n_traits],
            )
            own[:] = alike * given + np.sqrt(1 - alike**2) * own
        clusters, variables = self._clusters(tracer, label, ranks), np.empty_like(normals)
        for cluster in np.unique(clusters):
            variables[clusters == cluster] = model.variables(cluster, normals[clusters == cluster])
        scores = variables[:, : len(model.axes)] + self._cluster_scores[tracer][clusters]
        chosen, lacking = 0, np.zeros(len(model.axes))
        if coupling and theirs:
            chosen, lacking = coupling.choose(theirs.scores, theirs.chosen, scores, rng)
            scores[chosen] += lacking
        rough = model.rough(variables[chosen], rng)
        if coupling and theirs and coupling.local.any():
            bands, other = (
                self._bands[tracer],
                carried(theirs.rough, [self._models[coupling.earlier], model], coupling.sources),
            )
            rough = bands.blend(rough, other, coupling.local, np.sqrt(bands.energies(other) / bands.energies(rough)))
        return _Own(
            ranks[chosen], normals[chosen], np.pad(lacking, (0, normals.shape[1] - len(lacking))), rough, scores, chosen
        )

    def _clusters(self, tracer: int, label: int, ranks: Array) -> Array:
        weights = self._models[tracer].weights[label]
        order = self._orders[tracer][weights[self._orders[tracer]] > 0]
        return order[np.searchsorted(weights[order].cumsum()[:-1], ranks)]

    def _images(self, tracer: int, own: _Own, visits: Visits, rows: list[int], rng: np.random.Generator) -> Array:
        model, repeats, follow_up = self._models[tracer], self._study.tracers[tracer].repeats, self._study.follow_up
        conditions = bool(follow_up and follow_up.coding.conditions)
        # Someone who converts stays who they were. Their class shows in their shifts.
        labels = visits.labels if conditions else np.full(len(visits), visits.labels[0])
        clusters = [int(self._clusters(tracer, label, own.rank)) for label in labels[rows]]
        latents = [Latent(one, model.variables(one, own.normals[None])[0] + own.moved, own.rough) for one in clusters]
        if repeats and follow_up and rows:
            mixing = repeats.mixing(follow_up.coding.kinds(visits)[rows])
            departures = self._departures(tracer, own, visits, rows, mixing, rng)
            variables = [
                _at_visit(model, repeats, cluster, own.normals, departure, rng)
                for cluster, departure in zip(clusters, departures, strict=True)
            ]
            fresh = mixing.astype(np.float32) @ np.stack([model.rough(one, rng) for one in variables])
            roughs = (self._bands[tracer].blend(own.rough, one, np.sqrt(repeats.fresh)) for one in fresh)
            latents = list(map(Latent, clusters, variables, roughs))
        images = [
            model.render(one, self._shift(tracer, visits, row, labels[row]))
            for one, row in zip(latents, rows, strict=True)
        ]
        return np.vstack([np.empty((0, len(model.mean)), np.float32), *images])

    def _departures(
        self, tracer: int, own: _Own, visits: Visits, rows: list[int], mixing: Array, rng: np.random.Generator
    ) -> Array:
        """The (visits, axes) scores at those `rows`, less their clusters' centres."""
        model, repeats, home = self._models[tracer], self._study.tracers[tracer].repeats, int(visits.labels[0])
        cluster = int(self._clusters(tracer, home, own.rank))
        drawn = model.variables(cluster, own.normals[None])[0] + own.moved - model.variables(cluster, None)[0]
        scores = drawn[: len(model.axes)]
        if repeats and repeats.conditions:
            # One condition may have subgroups that another lacks, so people are placed in their whole class.
            apart, labels = self._subgroup_scores[tracer], visits.labels[rows]
            departures = repeats.conditions.draw(scores + apart[cluster], home, labels, rng)
            return departures - apart[[self._clusters(tracer, label, own.rank) for label in labels]]
        assert repeats and repeats.course
        course = repeats.course
        return scores @ course.keeping[cluster] + course.wander.draw(home, visits.elapsed[rows], rng, mixing)

    def _shift(self, tracer: int, visits: Visits, row: int, label: int) -> Array:
        """(voxels,): what covariates, time and any change of class add to the mean of the class `label`."""
        model, conditioning, follow_up = self._models[tracer], self._conditionings[tracer], self._study.follow_up
        shares = np.eye(len(model.weights))[label]
        # A person who converts lies between their classes throughout, unless a subgroup says where they lie.
        if follow_up and not follow_up.coding.conditions and np.count_nonzero(model.weights[label]) == 1:
            shares = np.eye(len(shares))[visits.labels].mean(0)
        shift = (shares.astype(np.float32) @ self._class_offsets[tracer] - self._class_offsets[tracer][label])[None]
        if conditioning:
            for one in np.flatnonzero(shares):
                shift += np.float32(shares[one]) * conditioning.shifts(np.array([one]), visits.values[:1])
        if follow_up and (repeats := self._study.tracers[tracer].repeats):
            changes = repeats.changes
            weights = follow_up.coding.regressors(visits)[row] @ changes.loadings - shares @ changes.centres
            shift += weights.astype(np.float32) @ changes.maps
        return shift[0]


def _at_visit(
    model: CalibratedModel, repeats: Repeats, cluster: int, normals: Array, departure: Array, rng: np.random.Generator
) -> Array:
    """A visit's variables: scores with this `departure` from the cluster's centre, and traits that are partly new."""
    n_axes, fresh = len(model.axes), repeats.fresh_traits
    scores = model.variables(cluster, None)[0, :n_axes] + departure
    today = np.sqrt(1 - fresh) * normals + np.sqrt(fresh) * rng.standard_normal(len(normals))
    return np.r_[scores, model.variables(cluster, today[None])[0, n_axes:]]


def _cluster_order(model: CalibratedModel, class_offsets: Array) -> Array:
    """Along the direction in which subgroups differ most, so that a person has the like one in every condition."""
    departures = (model.offsets - class_offsets[model.weights.argmax(0)]).astype(np.float64)
    direction = np.linalg.eigh(departures @ departures.T)[1][:, -1]
    return np.argsort(direction * np.sign(direction[np.abs(direction) > 1e-6][0]), kind="stable")

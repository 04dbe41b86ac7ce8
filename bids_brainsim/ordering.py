"""From what a user orders to a checked request: counts, a design table, and planted effects."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.errors import DataError, UsageError, listing
from bids_brainsim.io.bids.covariates import design_cells
from bids_brainsim.io.bids.records import SESSION, SUBJECT, TIME
from bids_brainsim.io.tables import ids
from bids_brainsim.io.tables.data_frames import text_columns
from bids_brainsim.io.tables.reading import clean
from bids_brainsim.io.tables.visits import rows_by, years_of
from bids_brainsim.models.covariates.columns import Column, split_type
from bids_brainsim.models.study.model import FollowUp
from bids_brainsim.models.study.visits import DATES, Visits
from bids_brainsim.sampling.lesions import Contrast, LesionPlan
from bids_brainsim.sampling.request import Design, PlantedEffect, Request, require_classes
from bids_brainsim.scan_format import ScanFormat
from bids_brainsim.settings import Order


def request_for(
    order: Order,
    sizes: Mapping[str, int],
    columns: Sequence[Column],
    class_column: str | None,
    effect_weights: Callable[[Any], Array],
    follow_up: FollowUp | None = None,
) -> Request:
    """Check an order against the classes' sizes and the covariates. `effect_weights` reads an effect's map."""
    class_named = partial(_class_named, classes=sizes)
    class_column = class_column or ("class_" if "class" in (column.name for column in columns) else "class")
    wanted = order.n_subjects
    if isinstance(wanted, Mapping):
        wanted = {class_named(label): count for label, count in wanted.items()}
    design = None if order.design is None else _design(order.design, class_column, list(sizes), columns, follow_up)
    effects = [
        PlantedEffect(class_named(name), effect_weights(where), percent) for name, where, percent in order.effect
    ]
    base = None if order.null_from is None else class_named(order.null_from)
    if follow_up and not follow_up.coding.conditions and base is not None and sizes.get(base) == 0:
        raise UsageError(f"No real person starts in class {base!r}, so it has no course. Give --null-from another.")
    return Request.of(sizes, wanted, design, order.null, effects, base)


def lesions_for(order: Order, classes: Collection[str], scan_format: ScanFormat) -> LesionPlan | None:
    """The order's lesions, on one tracer's voxels."""
    if not order.lesion:
        return None
    contrasts = tuple(Contrast(_class_named(name, classes), *_percents(percent)) for name, percent in order.lesion)
    require_classes([one.name for one in contrasts], classes)
    try:
        diameters = None if order.lesion_mm is None else (float(order.lesion_mm[0]), float(*order.lesion_mm[1:]))
        rate = 1.0 if order.lesion_rate is None else float(order.lesion_rate)
    except (TypeError, ValueError):
        raise UsageError("lesion_mm takes two numbers, and lesion_rate one.") from None
    weights = None if order.lesion_map is None else scan_format.lesion_weights(order.lesion_map)
    return LesionPlan(contrasts, diameters, rate, scan_format.affine, weights)


def _percents(percent: Any) -> tuple[float, float]:
    """From a number, two numbers, or text such as -40:-10."""
    try:
        ends = [float(end) for end in (percent.split(":") if isinstance(percent, str) else np.ravel(percent))]
    except (TypeError, ValueError):
        ends = []
    if len(ends) not in (1, 2) or np.isnan(ends).any():
        raise UsageError(f"A lesion takes a percentage such as -30, or a range such as -40:-10, not {percent!r}.")
    return min(ends), max(ends)


def _class_named(label: Any, classes: Collection[str]) -> str:
    return str(label) if str(label) in classes else clean(str(label))


def _design(
    table: Any, class_column: str, classes: list[str], columns: Sequence[Column], follow_up: FollowUp | None
) -> Design:
    """Ids only say which visits are one person's: synthetic subjects get their own."""
    if isinstance(table, Path):
        cells, places = design_cells(table, class_column, classes, columns)
    else:
        cells, places = text_columns(table, "design")
        cells = {split_type(name)[0]: column for name, column in cells.items()}
    persons = cells.pop(SUBJECT, None)
    if follow_up and SESSION not in cells and persons and len(set(filter(None, persons))) < sum(map(bool, persons)):
        raise DataError(f"The design ({places[0]}) has several rows for one person, so give each row a {SESSION}.")
    if not (follow_up and SESSION in cells):
        return Design.of(cells, places, class_column, classes, columns)
    if persons is None or not all(persons):
        raise DataError(f"The design ({places[0]}) lists sessions, so give each row a {SUBJECT}, to say whose it is.")
    sessions, dates = np.array([ids.bare(cell, "ses") for cell in cells.pop(SESSION)]), cells.pop(TIME, None)
    by_visit = Design.of(cells, places, class_column, classes, columns)
    labels, people = np.array([classes.index(name) for name in by_visit.names]), []
    for rows in rows_by(persons).values():
        visits = Visits(
            np.zeros(len(rows), int), labels[rows], sessions[rows], np.zeros(len(rows)), by_visit.values[rows]
        )
        people.append(_timed(visits, dates and [dates[row] for row in rows], follow_up, places[rows[0]]))
    arms = [classes[follow_up.coding.arms(visits)[0]] for visits in people]
    return Design(np.array(arms), np.array([visits.values[0] for visits in people]), tuple(people))


def _timed(visits: Visits, dates: list[str] | None, follow_up: FollowUp, place: str) -> Visits:
    """One person's listed visits, in order of time."""
    schedule, sessions = follow_up.schedule, visits.sessions.tolist()
    if len(set(sessions)) < len(sessions) or not all(one.isascii() and one.isalnum() for one in sessions):
        raise DataError(
            f"{place}: this person's sessions are {listing(sessions)}. Give each its own letters and digits."
        )
    if schedule.clock >= 0:
        times = visits.values[:, schedule.clock]
    elif schedule.clock == DATES and dates and all(dates):
        try:
            times = years_of(np.array(dates, "datetime64[s]"))
        except ValueError:
            raise DataError(f"{place}: this person's {TIME} is not a date. Write it as YYYY-MM-DD.") from None
    else:
        times = np.array([schedule.usual_time(session) for session in sessions], float)
    if np.isnan(times).any():
        dated = f", or give every row an {TIME}" if schedule.clock == DATES else ""
        raise DataError(
            f"{place}: the model does not know when this person's visits are. Use {listing(schedule.sessions)}{dated}."
        )
    order = np.argsort(times, kind="stable")
    if times[order[-1]] - times[order[0]] > schedule.longest:
        raise DataError(f"{place}: this person's visits span more time than any course of the real cohort. Shorten it.")
    ordered = {name: getattr(visits, name)[order] for name in ("labels", "sessions", "values")}
    return replace(visits, elapsed=times[order] - times[order[0]], **ordered)

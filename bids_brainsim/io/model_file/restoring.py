"""Building a model from its state, as its `stored` fields declare. A ValueError names the key that is wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from math import isfinite
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from bids_brainsim.arrays import Array
from bids_brainsim.models.calibrated.model import CalibratedModel
from bids_brainsim.models.fitted import CohortModel
from bids_brainsim.models.study.model import Study
from bids_brainsim.numerics.state import State, key_within, state_of

Part = TypeVar("Part")


def restore(kind: type[Part], state: State) -> Part:
    """The model or study whose state this is. It shares the state's arrays."""
    part = _build(kind, "", {}, state)
    _check_shapes(part, "", [], {})
    for key in sorted(state.keys() - state_of(part).keys()):
        raise ValueError(f"{key} is not a key of this model")
    return part


def require_suited(study: Study | None, models: Sequence[CohortModel]) -> None:
    """Each of a study's tracers has the sizes of its own model."""
    if len(models) != (len(study.tracers) if study else 1):
        raise ValueError("its tracers and its models differ in number")
    for number, (tracer, model) in enumerate(zip(study.tracers if study else (), models, strict=False)):
        if not isinstance(model.model, CalibratedModel) or model.classes != models[0].classes:
            raise ValueError(f"study.tracers.{number} does not suit its model")
        sizes = {"voxels": len(model.model.mean), "classes": len(model.classes), "clusters": len(model.model.offsets)}
        _check_shapes(tracer, f"study.tracers.{number}", [], sizes | {"axes": len(model.model.axes)})


def _build(hint: Any, key: str, declared: Mapping[str, Any], state: State) -> Any:
    """The value at `key`, of the annotated type `hint`."""
    if NoneType in get_args(hint):
        return None if key in state and state[key] is None else _build(get_args(hint)[0], key, declared, state)
    if is_dataclass(hint) and isinstance(hint, type):
        hints, values = get_type_hints(hint), {}
        for one in fields(hint):
            own = one.metadata["cls"](state) if one.metadata["cls"] else hints[one.name]
            values[one.name] = _build(own, key_within(key, one.metadata["key"]), one.metadata, state)
        return hint(**values)
    if key not in state:
        raise ValueError(f"{key} is missing")
    if get_origin(hint) is not tuple:
        return _checked(state[key], hint, key, declared)
    item, declared = get_args(hint)[0], {**declared, "shape": declared["shape"][1:]}
    if isinstance(state[key], list):
        return tuple(_checked(value, item, key, declared) for value in state[key])
    return tuple(_build(item, f"{key}.{n}", declared, state) for n in range(_checked(state[key], int, key, declared)))


def _checked(value: Any, hint: Any, key: str, declared: Mapping[str, Any]) -> Any:
    if hint == Array:
        right = isinstance(value, np.ndarray) and value.dtype.kind == declared["dtype"]
        right = right and value.ndim == len(declared["shape"])
        # The extremes show any NaN or infinity, and take no memory to find.
        numbers = [value.min(initial=0), value.max(initial=0)] if right else []
    else:
        right = isinstance(value, {float: int | float, bool: int | None}.get(hint, hint))
        numbers = [value] if isinstance(value, float) else []
    if not right:
        raise ValueError(f"{key} has the wrong type or shape")
    if not all(map(isfinite, numbers)):
        raise ValueError(f"{key} is not finite")
    return value


def _check_shapes(value: Any, key: str, shape: Sequence[str], sizes: dict[str, Any]) -> None:
    """`sizes` gains each name that is met for the first time. A list in it has a size for each item of a tuple."""
    if is_dataclass(value):
        sizes = sizes | getattr(value, "dimensions", dict)()
        for one in fields(value):
            _check_shapes(getattr(value, one.name), key_within(key, one.metadata["key"]), one.metadata["shape"], sizes)
        return
    found = (len(value),) if isinstance(value, tuple) else getattr(value, "shape", ())
    wanted = tuple(
        int(name) if name.isdigit() else sizes.setdefault(name, n) for name, n in zip(shape, found, strict=False)
    )
    if found != wanted:
        raise ValueError(f"{key} has the shape {found}, where the rest of the model needs {wanted}")
    for number, item in enumerate(value if isinstance(value, tuple) else ()):
        own = {name: size[number] if name in shape and isinstance(size, list) else size for name, size in sizes.items()}
        _check_shapes(item, f"{key}.{number}", shape[1:], own)

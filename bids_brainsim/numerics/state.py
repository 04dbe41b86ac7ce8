"""The state of a fitted model: every value that a draw depends on, under keys that outlive the code's names.

A part of a model is a dataclass whose fields are all declared with `stored`. Saving, loading, the checks on loading
and the digest follow from those declarations. So a constant that a draw uses is a stored field with a default.
This module imports no NumPy, as `--help` needs `ModelConfig`.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from typing import Any

# Arrays and JSON values, by dotted key.
State = dict[str, Any]


def stored(
    key: str, shape: str = "", default: Any = MISSING, dtype: str = "f", cls: Callable[[State], type] | None = None
) -> Any:
    """Declare a dataclass field as part of the state.

    The field's annotation says what it holds: an array, a JSON scalar, another part, a tuple of any of these, or a
    part that may be None.

    Parameters
    ----------
    key : str
        Its name in the file, below that of its part. After a leading "/", it is a key that another part has too.
    shape : str
        A size for each axis, such as "classes voxels". A tuple's length comes first. A size is a number, or a name
        from the `dimensions()` of this part or of one that holds it. Any other name need only agree within the part.
    default : optional
        The value in new fits. A loaded model never uses it.
    dtype : str
        An array's kind, as NumPy's letter.
    cls : callable, optional
        Gives a part's class from the whole state, where the annotation is abstract.
    """
    return field(default=default, metadata={"key": key, "shape": shape.split(), "dtype": dtype, "cls": cls})


def key_within(parent: str, key: str) -> str:
    """The whole key of a field, given that of its part."""
    return key[1:] if key.startswith("/") else f"{parent}.{key}".lstrip(".")


def state_of(value: Any, key: str = "") -> State:
    """The state of a part. Its arrays are not copied.

    A tuple of parts or of arrays is stored as its length, with its items under `key.0`, `key.1` and so on.
    """
    if is_dataclass(value):
        state, items = {}, {one.metadata["key"]: getattr(value, one.name) for one in fields(value)}
    elif not isinstance(value, tuple):
        return {key: _plain(value)}
    elif any(is_dataclass(item) or _is_array(item) for item in value):
        state, items = {key: len(value)}, {str(number): item for number, item in enumerate(value)}
    else:
        return {key: [_plain(item) for item in value]}
    for name, item in items.items():
        state |= state_of(item, key_within(key, name))
    return state


def split_arrays(state: State) -> tuple[State, State]:
    """The JSON values, and the arrays."""
    arrays = {key: value for key, value in state.items() if _is_array(value)}
    return {key: value for key, value in state.items() if key not in arrays}, arrays


def digest_of(values: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
    """SHA-256 of JSON values with sorted keys, then of each array's name, type, shape and bytes, by name."""
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.ravel().view("u1").data)
    return digest.hexdigest()


def _is_array(value: object) -> bool:
    return getattr(value, "ndim", 0) > 0


def _plain(value: Any) -> Any:
    """NumPy's scalars become Python's."""
    return value.item() if getattr(value, "ndim", None) == 0 else value

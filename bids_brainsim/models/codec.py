"""A fitted model as JSON and named arrays, and back. Only the listed classes can be built, and no code is run."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from bids_brainsim.arrays import Array

# Version 1 of the file names classes and fields as they were then called.
STORED_AS = {"CohortModel": "Population", "ModelConfig": "Recipe", "ComponentChoice": "Choice", "config": "recipe"}
STORED_AS |= dict.fromkeys(("MultivariateNormalModel", "KernelDensityModel", "IndependentNormalModel"), "PaperModel")


def encode(value: object) -> tuple[Any, dict[str, Array]]:
    """A JSON tree, and the arrays that it names by their place in it."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}

    def node(value: object, place: str) -> Any:
        if isinstance(value, np.ndarray):
            name = names.setdefault(id(value), place)
            arrays[name] = value
            return {"array": name}
        if is_dataclass(value):
            parts = {
                STORED_AS.get(one.name, one.name): node(getattr(value, one.name), f"{place}.{one.name}")
                for one in fields(value)
            }
            return {"type": STORED_AS.get(type(value).__name__, type(value).__name__), **parts}
        if isinstance(value, tuple):
            return [node(item, f"{place}.{number}") for number, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    return node(value, "population"), arrays


def decode(tree: Any, arrays: Mapping[str, Array], types: Mapping[str, type]) -> Any:
    if isinstance(tree, list):
        return tuple(decode(item, arrays, types) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[tree["array"]]
    return types[tree["type"]](
        **{
            name.replace("recipe", "config").replace("eigenbrains", "components"): decode(part, arrays, types)
            for name, part in tree.items()
            if name != "type"
        }
    )


def digest_of(tree: Any, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(tree, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        digest.update(np.ascontiguousarray(arrays[name]).ravel().view(np.uint8).data)
    return digest.hexdigest()

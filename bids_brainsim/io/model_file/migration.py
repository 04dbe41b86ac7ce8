"""Opening files of earlier format versions. What is here describes those files, so it never follows the code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bids_brainsim.numerics.state import State, key_within

# Version 1 was a tree of classes and fields. These fields have other keys in version 2.
_KEYS = {
    "recipe": "options",
    "conditioning": "covariates",
    "geometry": "/geometry",
    "length": "displacement_mm",
    "shortest": "shortest_mm",
}
# What drawing from version 1 took from the code, by the class that now holds it.
_CONSTANTS: dict[str, State] = {
    "Copula": {"z_limit": 4.5},
    "KernelDensity": {"z_limit": 4.5},
    "Column": {
        "coded_range": 4,
        "step": 1,
        "origin": 0,
        "skipped": 10,
        "scale": [],
        "absent": [],
        "n_missing": 0,
        "source.levels": [],
        "source.descriptions": [],
        "source.units": "",
        "source.dtype": "",
        "source.scalar": "",
        "source.ordered": False,
        "source.in_frame": False,
    },
    "Conditioning": {"departures": None, "within_people": []},
    "CovariateDistribution": {"class_weight": 10.0, "exclusions": [], "orderings": [], "attempts": 1},
    "Texture": {
        "patch_mm": 12.0,
        "field_cutoff": 1.3,
        "scale": 1.0,
        "max_bend": 0.15,
        "max_exponent": 2,
        "max_patchiness": 1.5,
        "uniform_noise": False,
        "tiny": 1e-20,
        "bands.n_shells": 48,
        "bands.n_levels": 7,
        "bands.longest_mm": 100,
        "bands.shortest_mm": 8,
        "bands.edges": [0.08, 0.92],
        "bands.n_iterations": 8,
        "bands.change_limits": [-12, 6],
        "bands.energy_floor": 1e-14,
    },
}


def from_version_1(header: Mapping[str, Any], arrays: State) -> tuple[State, State]:
    """The header and the state that version 2 has for the same model."""
    state: State = {}

    def add(node: Any, key: str) -> None:
        if isinstance(node, list) and any(isinstance(item, dict) for item in node):
            state[key] = len(node)
            for number, item in enumerate(node):
                add(item, f"{key}.{number}")
        elif isinstance(node, dict) and "type" in node:
            if node["type"] == "Column":
                # Numbers were drawn with one decimal more than the real ones, and that decimal was never 0.
                node = node | {"decimals": node["decimals"] + 1}
            for name, part in (node | _CONSTANTS.get(node["type"], {})).items():
                if name != "type":
                    add(part, key_within(key, _KEYS.get(name, name)))
        else:
            state[key] = arrays[node["array"]] if isinstance(node, dict) else node

    add(header["population"], "")
    state["class_people"] = state["class_sizes"]
    state |= {"screening.strays": 0, "screening.merged": 0, "screening.filled": 0, "screening.later": 0}
    state |= {"enlargement": None, "lowest": 0.0, "options.epsilon": None, "options.delta": None}
    if state["options.model"] == "calibrated":
        state |= _calibrated(state)
    # Its attack on the means was a weak one.
    evaluation = header["evaluation"] | {
        "regional": {},
        "n_regions": 0,
        "outdated": bool(header["evaluation"]["figures"]),
    }
    image_type = header["kind"] and header["kind"] | {"phantoms": False}
    return {**header, "image_type": image_type, "evaluation": evaluation, "further_tracers": []}, state


def _calibrated(state: State) -> State:
    """Each class was one cluster, variation did not follow uptake, and there was no last blur. This pops the limits."""
    limits = {name: state.pop(f"model.limits.{name}") for name in ("nonnegative", "probabilities", "peak", "gain")}
    n_classes, n_variables = len(state["classes"]), len(state["model.copulas.0.root"])
    added = {
        "weights": np.eye(n_classes),
        "centres": np.zeros((n_classes, n_variables)),
        "texture.taper": np.minimum(state["model.texture.sd"] / np.float32(0.02), 1),
        "resolution": None,
        "bounds.nonnegative": limits["nonnegative"],
        "bounds.probabilities": limits["probabilities"],
        "bounds.proportional": False,
        "bounds.lowest": 0.0,
        "bounds.highest": 1.0 if limits["probabilities"] else None,
        "bounds.background": 0.0,
        "bounds.floor": None,
        "bounds.gain": limits["gain"],
        "bounds.knee": 0.7,
        "bounds.uptake_knee": 0.0,
        "scaling.method": "max" if limits["peak"] else "none",
        "scaling.level": limits["peak"],
        "scaling.reference": None,
        "scaling.correction": None,
        "scaling.peak_share": 0.03,
        "scaling.global_cutoff": 0.0,
        "class_evidence": None,
        "class_share": None,
        "n_outlying": 0,
    }
    return {f"model.{key}": value for key, value in added.items()}

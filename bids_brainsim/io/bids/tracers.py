"""Tracers' names, and the half-lives of their radionuclides."""

import re

# In seconds.
HALF_LIVES = {"c11": 1221.8, "n13": 597.9, "o15": 122.24, "f18": 6586.2, "cu64": 45724.0, "ga68": 4063.0}
HALF_LIVES |= {"rb82": 75.5, "zr89": 282280.0, "tc99m": 21624.0, "i123": 47604.0, "i124": 360806.0}
_ELEMENTS = {"carbon": "c", "nitrogen": "n", "oxygen": "o", "fluorine": "f", "copper": "cu", "gallium": "ga"}
_ELEMENTS |= {"rubidium": "rb", "zirconium": "zr", "technetium": "tc", "iodine": "i"}
# Each nuclide is written both ways round: f18 and 18f.
_SPELLINGS = {one: name for name in HALF_LIVES for one in (name, re.sub(r"([a-z]+)(.+)", r"\2\1", name))}
_NUCLIDE = re.compile("^(?:{0})|(?:{0})$".format("|".join(_SPELLINGS)))
# Common tracers that are made with only one nuclide. Each has its usual name, then its others.
_TRACERS = {
    "f18": (
        ("fdg", "18fdg", "fludeoxyglucose"),
        ("av45", "florbetapir", "fbp", "amyvid"),
        ("fbb", "florbetaben", "neuraceq"),
        ("flutemetamol", "fmm", "vizamyl"),
        ("av1451", "flortaucipir", "ftp", "t807", "tauvid"),
        ("fdopa", "fluorodopa"),
        ("nav4694", "azd4694"),
        ("mk6240",),
        ("pi2620",),
        ("fallypride",),
    ),
    "c11": (("pib", "pittsburghcompoundb"), ("raclopride", "rac"), ("dasb",), ("pbr28",), ("pk11195",)),
    "o15": (("h2o", "water", "h215o"),),
}
# Tracers of amyloid and tau. In a positive scan, the brightest voxels are the pathology itself.
_OF_AMYLOID_OR_TAU = {"av45", "fbb", "flutemetamol", "nav4694", "pib", "amyloid"}
_OF_AMYLOID_OR_TAU |= {"av1451", "mk6240", "pi2620", "ro948", "gtp1", "thk5351", "pbb3", "florzolotau", "tau"}
_USUAL_NAMES = {name: names[0] for tracers in _TRACERS.values() for names in tracers for name in names}
_MADE_WITH = {names[0]: nuclide for nuclide, tracers in _TRACERS.items() for names in tracers}


def _letters(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).casefold())


def tracer_key(name: object) -> str:
    """One spelling of a tracer: `[18F]FDG`, `18FFDG` and `fluorodeoxyglucose` all give `fdg`."""
    letters = _letters(name)
    key = letters if letters in _USUAL_NAMES else _NUCLIDE.sub("", letters) or letters
    return "fdg" if "deoxyglucose" in key else _USUAL_NAMES.get(key, key)


def binds_amyloid_or_tau(name: object) -> bool:
    return tracer_key(name) in _OF_AMYLOID_OR_TAU


def nuclide_half_life(nuclide: object) -> float | None:
    """Of a nuclide written as `C11`, `11C`, `Carbon-11` or, as in DICOM, `^11^Carbon`."""
    letters = re.sub("|".join(_ELEMENTS), lambda found: _ELEMENTS[found[0]], _letters(nuclide))
    return HALF_LIVES.get(_SPELLINGS.get(letters, ""))


def tracer_half_life(tracer: object) -> float | None:
    """Of a tracer whose name holds its nuclide, as `[11C]UCB-J` does, or leaves no doubt of it."""
    named = _NUCLIDE.search(_letters(tracer))
    return nuclide_half_life(named[0] if named else _MADE_WITH.get(tracer_key(tracer)))

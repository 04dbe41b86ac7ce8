"""The units of a scan's values."""

import re
from collections.abc import Mapping
from typing import Any

from bids_brainsim.io.bids.finding import Scan
from bids_brainsim.io.tables.reading import is_missing

# A scan may leave its units unstated. Those of a cohort in which all do are arbitrary.
SUVR, UNSTATED, ARBITRARY = "SUVR", "n/a", "arbitrary"
# Entities whose value may say so, as `desc-suvr` and `desc-pvcSUVR` do, but not `desc-noSUVR`.
_DESCRIBING = ("desc", "meas", "stat", "param")
_SAYS_SUVR = re.compile(r"(?i)(?<!no)(?<!non)(?<!pre)suvr")
_SPELLINGS = {r"becquerels?": "bq", r"[µμ]": "u", r"cc|cm\^?3|cm³": "ml", r"\bper\b|\^?-1|[\s/.*·]": ""}


def units_of(scan: Scan, sidecar: Mapping[str, Any]) -> str:
    units = str(sidecar.get("Units") or "").strip()
    texts = (units, *(scan.entities.get(name, "") for name in _DESCRIBING))
    if "suvr" in scan.entities or any(map(_SAYS_SUVR.search, texts)):
        return SUVR
    return UNSTATED if is_missing(units) or units.casefold() == "unknown" else units


def units_key(units: str) -> str:
    """Equal for spellings of one unit, such as `Bq/mL`, `Bq/cc` and `BQML`. Letter case tells only mBq from MBq."""
    key = re.sub(r"M(?=(?i:bq))", "mega", units).casefold()
    for pattern, usual in _SPELLINGS.items():
        key = re.sub(pattern, usual, key)
    return key


def is_activity(units: str) -> bool:
    """Whether values in these units fall as the tracer decays."""
    return bool(re.match(r"(mega|[kmun])?(bq|ci)|counts|cnts|cps", units_key(units)))

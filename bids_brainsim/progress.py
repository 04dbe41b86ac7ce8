"""Messages and progress for whoever watches a run."""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

log = logging.getLogger("bids_brainsim")

SECONDS_BETWEEN_LINES = 5


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Pass `items` through, showing a bar on a terminal and an occasional plain line elsewhere."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from tqdm import tqdm

        # A container's terminal may report a size of 0, at which tqdm would draw nothing.
        columns, lines = os.get_terminal_size(sys.stderr.fileno())
        yield from tqdm(items, description, total, unit="", ncols=(columns or 80) - 1, nrows=lines or 24)
        return
    if total:
        log.info("%s: 0/%d", description, total)
    shown = time.monotonic()
    for done, item in enumerate(items, 1):
        if done == total or time.monotonic() - shown > SECONDS_BETWEEN_LINES:
            log.info("%s: %d/%d", description, done, total)
            shown = time.monotonic()
        yield item

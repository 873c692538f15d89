"""Collects young garbage on demand, without keeping the old from ever being collected."""

import gc
import sys

_LOOK_EVERY = 20
_GROWTH = 1.25
"""CPython's own rule for a full collection, which keeps their cost in step with the heap."""
_blocks_left = 0
"""How many blocks of memory were in use after the last full collection here."""


def collect_young() -> None:
    """Each call restarts the count by which Python begins a collection of its own.

    Called often enough, it would leave every finished run in memory, since only those collections
    go on to the oldest objects. So this does that too, when the heap has grown.
    """
    global _blocks_left
    gc.collect(1)
    if gc.get_count()[2] % _LOOK_EVERY == 0 and sys.getallocatedblocks() >= _blocks_left * _GROWTH:
        gc.collect()
        _blocks_left = sys.getallocatedblocks()

"""The product's thresholds, made small enough for a run of a few dozen events to cross them all."""

import functools
import importlib
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

SMALL = {
    "events.domain.index.ROWS_PER_PAGE": 8,
    "events.log.catalog.CHECKPOINT_RECORDS": 12,
    "events.log.catalog._FIRST_REACH": 4,
    "events.log.directory.PAGES": 4,
    "events.log.ranges.RANGE_EVENTS": 6,
    "events.log.ranges._NEAR": 4,
    "events.log.segments.SEGMENT_BYTES": 600,
    "events.writer.slot.RECENT_BYTES": 900,
    "events.writer.placement.BYTES_BETWEEN_HEADS": 5 * 4096,
    "events.writer.placement.OPEN_SEGMENT_BYTES": 400,
    "events.writer.moves.SEGMENTS_TO_MERGE": 3,
    "events.writer.slots.CACHE_BYTES": 30_000,
    "events.writer.upkeep._PAGES_AT_ONCE": 2,
    "events.writer.upkeep.SWEEP_SECONDS": 20.0,
    "events.writer.shard._TRIM_SECONDS": 1.5,
    "projector.projections.changes.TOMBSTONES_AT_ONCE": 5,
    "projector.projections.follower._CACHE_BYTES": 8000,
    "projector.projections.replay._WRITE_BYTES": 3000,
}


@functools.cache
def _holders(path):
    """The module that defines a constant, and those that have imported it by name."""
    module, _, name = f"turnlog.{path}".rpartition(".")
    usual = getattr(importlib.import_module(module), name)
    ours = [each for key, each in sys.modules.items() if key.startswith("turnlog.")]
    return [(each, name) for each in ours if vars(each).get(name) is usual]


@contextmanager
def small_thresholds():
    with ExitStack() as stack:
        for path, value in SMALL.items():
            for module, name in _holders(path):
                stack.enter_context(mock.patch.object(module, name, value))
        yield

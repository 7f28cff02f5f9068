"""The flows that belong to a shard rather than to a conversation: its directory, and topics that nobody owns."""

from collections.abc import Callable
from itertools import chain, repeat

from turnlog.events.log import catalog, directory
from turnlog.events.log.catalog import CatalogShard
from turnlog.events.log.directory import PAGES, ROOT_KEY, Root
from turnlog.events.log.inspection import Orphan
from turnlog.events.writer.placement import Placement
from turnlog.events.writer.requests import FindOrphans, Flow, Pause, ReadPages

SWEEP_SECONDS = 600.0
_FIRST_SWEEPS = (5.0, 40.0)
_PAGES_AT_ONCE = 16
_LOOK_SECONDS = 0.5


def keep_directory(placement: Placement, shard: CatalogShard) -> Flow[None]:
    while True:
        if shard.offset - shard.root.through >= catalog.CHECKPOINT_RECORDS:
            yield from _checkpoint(placement, shard)
        yield from Pause(_LOOK_SECONDS)


def _checkpoint(placement: Placement, shard: CatalogShard) -> Flow[None]:
    """Each step names its pages in a new root at once, since compaction may remove those that they replace."""
    before, through, offsets = shard.root.through, shard.offset, list(shard.root.pages)
    for first in range(0, PAGES, _PAGES_AT_ONCE):
        changed = yield from ReadPages(range(first, min(PAGES, first + _PAGES_AT_ONCE)))
        for page, rows in changed.items():
            offsets[page] = placement.batch.add_to_archive(directory.page_key(page), rows)
            placement.batch.directory_pages.append((page, offsets[page], rows))
        is_last = first + _PAGES_AT_ONCE >= PAGES
        if changed or is_last:
            placement.batch.add_to_catalog(ROOT_KEY, Root(through if is_last else before, tuple(offsets)).encode())


def sweep_orphans(remove: Callable[[Orphan], Flow[None]]) -> Flow[None]:
    """A writer of the first release could leave one, and so can a broker that makes topics on demand."""
    # Soon again at first: the last writer's request for a topic, which nothing fences, may still be on its way.
    for pause in chain(_FIRST_SWEEPS, repeat(SWEEP_SECONDS)):
        for orphan in (yield from FindOrphans()):
            yield from remove(orphan)
        yield from Pause(pause)

"""The projector role: follows the shards that the group gives it, into whichever generation is live."""

import asyncio
import time

import structlog
from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import Unavailable, UnreadableLog
from turnlog.events.kafka.membership import serve_shards
from turnlog.events.kafka.partitions import LONG_POLL
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, together
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections import mappings
from turnlog.projector.projections.follower import Follower
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.indexer import Indexer, read_progress
from turnlog.projector.projections.rebuild import rebuild, rebuild_under_way, remove_abandoned

_TIDY_SECONDS = 300.0

log = structlog.get_logger("turnlog.projector")


async def run_projector(store: Store, opensearch: AsyncOpenSearch, session_timeout: float, stop: asyncio.Event) -> None:
    """Until `stop` is set. Stopping at any point is safe, as progress is marked only after its documents."""

    async def own(shard: int) -> None:
        missing = asyncio.Event()
        keeping = [_keep_indices(store, opensearch, missing)] if shard == 0 else []
        await together(_project(store, opensearch, shard, missing), *keeping, stop.wait())

    group, topic = store.topics.group("projector"), store.topics.events
    await serve_shards(store.cluster.config, group, topic, session_timeout, own, stop)


async def _project(store: Store, opensearch: AsyncOpenSearch, shard: int, missing: asyncio.Event) -> None:
    generations, outage = Generations(opensearch, store.topics.prefix), Outage("indexing", shard=shard)
    pause = 0.05
    while True:
        try:
            if (generation := await generations.live()) is None:
                missing.set()
                await asyncio.sleep(pause := min(pause * 1.2, 1))
                continue
            pause = 0.05
            if generation.version > mappings.VERSION:
                raise Unavailable("a newer turnlog built the indices; upgrade this projector")
            fields = await generations.fields(generation) if generation.version < mappings.VERSION else None
            _, (progress,) = await read_progress(opensearch, generation.index(mappings.PROGRESS), [shard])
            follower = Follower(store, Indexer(opensearch, generation, fields), shard, progress.get("offset", 0))
            # A write to a replaced generation fails. With nothing to write, we have to look.
            while await follower.step(LONG_POLL) or await generations.live() == generation:
                outage.over()
        except IndexMissing:
            await asyncio.sleep(0.01)
        except Unavailable as error:
            await outage.wait(error)


async def _keep_indices(store: Store, opensearch: AsyncOpenSearch, missing: asyncio.Event) -> None:
    """The owner of shard 0 rebuilds indices that are missing or have an older mapping."""
    prefix, outage = store.topics.prefix, Outage("keeping the indices")
    generations = Generations(opensearch, prefix)
    while True:
        missing.clear()
        began = time.monotonic()
        try:
            await remove_abandoned(opensearch, prefix)
            live = await generations.live()
            if live is None or live.version < mappings.VERSION:
                if await rebuild_under_way(opensearch, prefix):
                    await asyncio.sleep(0.5)
                    continue
                await _rebuild(store, opensearch, replacing=live is not None)
            outage.over()
        except Unavailable as error:
            await outage.wait(error)
            continue
        await together(missing.wait(), asyncio.sleep(_TIDY_SECONDS - (time.monotonic() - began)))


async def _rebuild(store: Store, opensearch: AsyncOpenSearch, *, replacing: bool) -> None:
    log.info("building the indices", because="their mapping is older" if replacing else "there are none")
    try:
        done = await rebuild(store, opensearch, skip_unreadable=not replacing)
    except UnreadableLog as error:
        log.error("the indices keep their older mapping", error=str(error))
        return
    for problem in done.unreadable:
        log.error("a conversation cannot be indexed", error=problem)
    log.info("built the indices", generation=done.generation, conversations=done.conversations)

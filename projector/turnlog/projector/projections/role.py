"""The projector role: for each projection, follow the shards that the group gives us into the live generation."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing

import structlog

from turnlog.events.domain.errors import TurnlogError, Unavailable, UnreadableLog
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, all_of, together
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.audit import Audit
from turnlog.projector.projections.generations import Generation, Generations, relatives_of
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.indices import Indices
from turnlog.projector.projections.projection import Projection
from turnlog.projector.projections.rebuild import rebuild, rebuild_under_way, remove_abandoned
from turnlog.projector.projections.replay import resume

_TIDY_SECONDS = 300.0
_UNKEPT_SECONDS = 120.0
_UPGRADE_SECONDS = 1.0

log = structlog.get_logger("turnlog.projector")


async def run_projector(
    store: Store, projections: Sequence[Generations], session_timeout: float, stop: asyncio.Event
) -> None:
    """Until `stop` is set. Each projection goes at its own pace, so a slow one delays no read of another."""

    async def serve(generations: Generations) -> None:
        async def own(shard: int) -> None:
            await together(run_shard(store, generations, shard), stop.wait())

        await store.serve_shards(generations.projection.name, session_timeout, own, stop)

    await all_of(map(serve, projections))


async def remove_unkept(store: Store, indices: Indices, prefix: str, projection: type[Projection]) -> None:
    """Until cancelled. Indices that no projector keeps follow no deletions, so they must not stay.

    It waits first, so that a change of settings can reach the projectors one at a time.
    """
    while True:
        await asyncio.sleep(_UNKEPT_SECONDS)
        alive = await store.presence.alive()
        if not store.presence.is_readable or any(projection.name in each.projections for each in alive):
            continue
        try:
            if found := await relatives_of(indices, prefix, projection):
                await indices.remove(found)
                log.info("removed the indices of a projection that is turned off", projection=projection.name)
        except TurnlogError as error:
            log.warning("cannot remove the indices of a projection that is turned off", error=str(error))


async def run_shard(store: Store, generations: Generations, shard: int) -> None:
    """Until it is cancelled, which is safe at any point. The owner of shard 0 also builds and audits the indices."""
    missing = asyncio.Event()
    chores = [_keep_indices(store, generations, missing), Audit(store, generations).run()] if shard == 0 else []
    await together(_follow_live(store, generations, shard, missing), *chores)


async def _follow_live(store: Store, generations: Generations, shard: int, missing: asyncio.Event) -> None:
    outage, pause = Outage("indexing", projection=generations.projection.name, shard=shard), 0.05
    while True:
        try:
            if (generation := await generations.live()) is None:
                missing.set()
                await asyncio.sleep(pause := min(pause * 1.2, 1))
                continue
            pause = 0.05
            await _follow(store, generations, generation, shard, outage)
        except IndexMissing:
            await asyncio.sleep(0.01)
        except Unavailable as error:
            await outage.wait(error)


async def _follow(store: Store, generations: Generations, generation: Generation, shard: int, outage: Outage) -> None:
    """Until the generation is replaced, or the shard's progress must be looked at afresh."""
    if generation.version > generations.projection.version:
        raise Unavailable("a newer turnlog built the indices; upgrade this projector")
    indexer = Indexer(generations, generation)
    await indexer.adapt_to_older_mapping()
    follower = await resume(store, indexer, shard)
    if follower.progress.marked_by != generations.projection.version:
        await indexer.mark(shard, follower.progress)
    async with aclosing(follower.pages()) as pages:
        async for has_moved in pages:
            # A write to a replaced generation fails. With nothing to write, we have to look.
            if not has_moved:
                stored, ours = await indexer.progress(shard), follower.progress
                if stored.epoch != ours.epoch or stored.position < ours.position:
                    return
                if await generations.live() != generation:
                    return
            outage.over()


async def _keep_indices(store: Store, generations: Generations, missing: asyncio.Event) -> None:
    """Build indices that are missing or have an older mapping."""
    outage = Outage("keeping the indices", projection=generations.projection.name)
    while True:
        missing.clear()
        began = time.monotonic()
        try:
            await remove_abandoned(generations)
            live = await generations.live()
            if live is None or live.version < generations.projection.version:
                if live and not await _all_are_upgraded(store, Indexer(generations, live)):
                    await asyncio.sleep(_UPGRADE_SECONDS)
                    continue
                if await rebuild_under_way(generations):
                    await asyncio.sleep(0.5)
                    continue
                await _rebuild(store, generations, replacing=live is not None)
            outage.over()
        except Unavailable as error:
            await outage.wait(error)
            continue
        await together(missing.wait(), asyncio.sleep(_TIDY_SECONDS - (time.monotonic() - began)))


async def _all_are_upgraded(store: Store, live: Indexer) -> bool:
    """An older projector will not write to a newer mapping, so its shards would stand still until it is replaced."""
    return all([(await live.progress(shard)).marked_by >= live.projection.version for shard in range(store.shards)])


async def _rebuild(store: Store, generations: Generations, *, replacing: bool) -> None:
    about = log.bind(projection=generations.projection.name)
    about.info("building the indices", because="their mapping is older" if replacing else "there are none")
    try:
        done = await rebuild(store, generations, skip_unreadable=not replacing)
    except UnreadableLog as error:
        about.error("the indices keep their older mapping", error=str(error))
        return
    about.info("built the indices", generation=done.generation, conversations=done.conversations)

"""The writer role: owns whichever shards the group gives it, and starts a term again after any fault."""

import asyncio

import structlog

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.membership import serve_shards
from turnlog.events.kafka.types import Fenced
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.shard import ShardWriter

# Longer than a heartbeat, so that a writer that lost its shard hears of it before it fences the new owner.
_AFTER_FENCING = 1.5

log = structlog.get_logger("turnlog.writer")


async def run_writer(store: Store, options: WriterOptions, stop: asyncio.Event) -> None:
    """Until `stop` is set; then the open transactions are finished first."""

    async def own(shard: int) -> None:
        outage = Outage("writing", shard=shard)
        while not stop.is_set():
            try:
                await ShardWriter(store, shard, options, stop).run(outage)
            except Fenced:
                log.info("fenced; the shard has moved, or will be taken up again", shard=shard)
                await asyncio.sleep(_AFTER_FENCING)
            except Unavailable as error:
                await outage.wait(error)

    await Outage("setting up topics").outlast(store.apply_topic_settings)
    if options.registry:
        await Outage("registering schemas").outlast(options.registry.register)
    group, topic = store.topics.group("writer"), store.topics.inbox
    await serve_shards(store.cluster.config, group, topic, options.session_timeout, own, stop)

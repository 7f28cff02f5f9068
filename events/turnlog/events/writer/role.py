"""The writer role: owns whichever shards the group gives it, and starts a term again after any fault."""

import asyncio
import math
import time

import structlog

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.membership import serve_shards
from turnlog.events.kafka.types import Fenced
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, together
from turnlog.events.writer.commit import Unwritable
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.shard import ShardWriter

# Longer than a heartbeat, so that a writer that lost its shard hears of it before it fences the new owner.
_FAULT_REPORTED_SECONDS = 5
_AFTER_FENCING = 1.5
# Kafka keeps members with no protocol in common out of one group. So a writer of the first release, which would not
# erase heads or finish moves, never gets a shard back from one of these.
_GROUP_PROTOCOL = "turnlog-writer-2"

log = structlog.get_logger("turnlog.writer")


async def run_writer(store: Store, options: WriterOptions, stop: asyncio.Event) -> None:
    """Until `stop` is set; then the open transactions are finished first."""
    outages: dict[int, Outage] = {}
    last_fault, failed_at = "", -math.inf

    async def own(shard: int) -> None:
        nonlocal last_fault, failed_at
        writer = ShardWriter(store, shard, options, stop)
        outage = outages[shard] = Outage("writing", shard=shard)
        try:
            while not stop.is_set():
                try:
                    await writer.run(outage)
                except Fenced:
                    log.info("fenced; the shard has moved, or will be taken up again", shard=shard)
                    await asyncio.sleep(_AFTER_FENCING)
                except Unwritable as error:
                    log.warning("a conversation's topic cannot be written; going on without it", error=str(error))
                except Unavailable as error:
                    last_fault, failed_at = str(error), time.monotonic()
                    await outage.wait(error)
        finally:
            outage.problem = ""

    def problem() -> str:
        # A takeover can succeed each time and the commit after it fail, so a fault is reported for a while.
        recent = last_fault if time.monotonic() - failed_at < _FAULT_REPORTED_SECONDS else ""
        return next((outage.problem for outage in outages.values() if outage.problem), recent)

    await Outage("setting up topics").outlast(store.apply_topic_settings)
    if options.registry:
        await Outage("registering schemas").outlast(options.registry.register)
    config, group, session = store.cluster.config, store.topics.group("writer"), options.session_timeout
    await together(
        serve_shards(config, group, store.topics.inbox, session, own, stop, protocol=_GROUP_PROTOCOL),
        store.presence.announce("writer", problem=problem),
    )

"""The topics of an install, and the settings that each must have."""

from dataclasses import dataclass
from datetime import timedelta

from turnlog.events.kafka.types import TopicSpec
from turnlog.events.log.topics import Topics

DEFAULT_SHARDS = 2
MAX_RECORD_BYTES = 8_000_000

# With any of these changed, the broker would drop history.
KEEP_FOREVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_LARGE_RECORDS = {"max.message.bytes": str(MAX_RECORD_BYTES)}
_SMALL_SEGMENTS = {"segment.bytes": str(8 << 20)}
_MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class Layout:
    prefix: str = "turnlog"
    shards: int | None = None
    """Fixed at install. None takes the installed count."""
    replicas: int = -1
    erasure_window: timedelta = timedelta(days=8)
    """How long after a deletion the last copy has left the brokers' disks."""

    @property
    def segment_age(self) -> timedelta:
        """Kafka drops or compacts whole closed segments, so none may stay open for longer than this."""
        return self.erasure_window / 16

    def conversation_topic(self) -> TopicSpec:
        # Every segment costs the broker two memory maps and two preallocated index files.
        frugal = {"segment.ms": _ms(timedelta(days=3650)), "segment.index.bytes": "65536"}
        return TopicSpec(1, self.replicas, KEEP_FOREVER | frugal)

    def config_topic(self) -> TopicSpec:
        return TopicSpec(1, self.replicas, {"cleanup.policy": "compact"} | _LARGE_RECORDS | _SMALL_SEGMENTS)

    def fixed_topics(self, shards: int) -> dict[str, TopicSpec]:
        topics, window = Topics(self.prefix), self.erasure_window
        # Of the window, 14/16 is retention, 1/16 the open segment, and 1/16 slack for the broker's checks.
        shared = window * 7 / 8
        erasing = {"segment.ms": _ms(self.segment_age), "file.delete.delay.ms": _ms(min(_MINUTE, window / 64))}
        erasing |= _LARGE_RECORDS
        compacted = {"cleanup.policy": "compact", "delete.retention.ms": _ms(60 * _MINUTE)}
        scrubbed = erasing | compacted | {"max.compaction.lag.ms": _ms(window / 4)}
        eager = _SMALL_SEGMENTS | {"min.cleanable.dirty.ratio": "0.1"}

        def expiring(after: timedelta) -> dict[str, str]:
            age = min(self.segment_age, after / 2)
            return erasing | {"cleanup.policy": "delete", "retention.ms": _ms(after), "segment.ms": _ms(age)}

        configs = {
            # Segments roll by record time, so foreign clocks must have no say.
            topics.inbox: erasing | KEEP_FOREVER | {"message.timestamp.type": "LogAppendTime"},
            topics.events: expiring(shared),
            topics.answers: expiring(shared),
            topics.rejected: expiring(shared),
            topics.receipts: expiring(min(shared, 60 * _MINUTE)),
            topics.tokens: expiring(min(shared, 15 * _MINUTE)),
            topics.questions: scrubbed | eager | {"delete.retention.ms": _ms(10 * _MINUTE)},
            topics.archive: scrubbed,
            topics.catalog: compacted | eager | _LARGE_RECORDS,
            topics.positions: compacted | eager | _LARGE_RECORDS | {"delete.retention.ms": _ms(10 * _MINUTE)},
        }
        return {name: TopicSpec(shards, self.replicas, settings) for name, settings in configs.items()}


def _ms(span: timedelta) -> str:
    return str(max(1, span // timedelta(milliseconds=1)))

"""The topics of an install, and the settings that each must have."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from turnlog.events.domain.errors import Misconfigured
from turnlog.events.kafka.types import TopicSpec
from turnlog.events.log.topics import Topics

DEFAULT_SHARDS = 2
MAX_RECORD_BYTES = 8_000_000

# With any of these changed, the broker would drop history.
KEEP_FOREVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_LARGE_RECORDS = {"max.message.bytes": str(MAX_RECORD_BYTES)}
_SMALL_SEGMENTS = {"segment.bytes": str(8 << 20)}
_MINUTE = timedelta(minutes=1)
_ACCESSES_KEPT = timedelta(days=400)
# Longer than a budget's longest period.
_SPENDING_KEPT = timedelta(days=40)

# In `Layout.overrides`: two names for groups of topics, and the value that leaves a setting to the brokers.
ALL, CONVERSATIONS, BROKER_DEFAULT = "all", "conversations", "default"


def essential(configs: Mapping[str, str]) -> dict[str, str]:
    """Those of a topic's settings without which the broker would drop history. The others are tunings."""
    if configs.get("retention.ms") == KEEP_FOREVER["retention.ms"] and configs.get("retention.bytes") == "-1":
        return dict(KEEP_FOREVER)
    return {"cleanup.policy": configs["cleanup.policy"]}


@dataclass(frozen=True)
class Layout:
    """Says which topics an install has, and with which settings each is made."""

    prefix: str = "turnlog"
    shards: int | None = None
    """Fixed at install. None takes the installed count."""
    replicas: int = -1
    erasure_window: timedelta = timedelta(days=8)
    """How long after a deletion the last copy has left the brokers' disks."""
    overrides: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The operator's own topic settings, under `all`, `conversations` or a fixed topic's name without the prefix."""

    def __post_init__(self) -> None:
        # Building every spec now refuses a harmful override before anything is made.
        self.conversation_topic()
        names = [ALL, CONVERSATIONS, *map(_short_name, self.shared_topics(1) | self.optional_topics())]
        if unknown := sorted(self.overrides.keys() - names):
            raise Misconfigured(f"topic_settings has no part '{unknown[0]}'; its parts are {', '.join(names)}")

    @property
    def segment_age(self) -> timedelta:
        """Kafka drops or compacts whole closed segments, so none may stay open for longer than this."""
        return self.erasure_window / 16

    def conversation_topic(self) -> TopicSpec:
        # Every segment costs the broker two memory maps and two preallocated index files.
        frugal = {"segment.ms": _ms(timedelta(days=3650)), "segment.index.bytes": "65536"}
        return self._spec(CONVERSATIONS, 1, KEEP_FOREVER | frugal)

    def config_topic(self) -> TopicSpec:
        return self._spec("config", 1, {"cleanup.policy": "compact"} | _LARGE_RECORDS | _SMALL_SEGMENTS)

    def presence_topic(self) -> TopicSpec:
        """A store that an earlier version installed lacks it until a writer starts, so nothing may need it."""
        brief = {"cleanup.policy": "delete", "retention.ms": _ms(10 * _MINUTE), "segment.ms": _ms(10 * _MINUTE)}
        # The brokers' time, so that a process whose clock is wrong can still say so.
        return self._spec("presence", 1, brief | {"message.timestamp.type": "LogAppendTime"})

    def optional_topics(self) -> dict[str, TopicSpec]:
        """Each is made when its feature is first used. They hold ids and numbers, never text."""
        topics = Topics(self.prefix)
        configs = {
            topics.accesses: {"cleanup.policy": "delete", "retention.ms": _ms(_ACCESSES_KEPT)},
            topics.spending: {"cleanup.policy": "compact,delete", "retention.ms": _ms(_SPENDING_KEPT)}
            | _SMALL_SEGMENTS,
        }
        return {name: self._spec(_short_name(name), 1, settings) for name, settings in configs.items()}

    def shared_topics(self, shards: int) -> dict[str, TopicSpec]:
        """The topics that every install has, but for the conversations' own."""
        topics = Topics(self.prefix)
        single = {topics.config: self.config_topic(), topics.presence: self.presence_topic()}
        return self.fixed_topics(shards) | single

    def fixed_topics(self, shards: int) -> dict[str, TopicSpec]:
        """The topics that have a partition for each shard."""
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
        return {name: self._spec(_short_name(name), shards, settings) for name, settings in configs.items()}

    def overrides_for(self, topic: str) -> dict[str, str]:
        is_conversation = topic.startswith(f"{self.prefix}.c.")
        return self._overrides(CONVERSATIONS if is_conversation else _short_name(topic))

    def _overrides(self, part: str) -> dict[str, str]:
        return {**self.overrides.get(ALL, {}), **self.overrides.get(part, {})}

    def _spec(self, part: str, partitions: int, configs: dict[str, str]) -> TopicSpec:
        chosen = configs | self._overrides(part)
        for key, needed in essential(configs).items():
            if chosen[key] != needed:
                raise Misconfigured(f"topic_settings cannot change {key} for '{part}': Kafka would drop history")
        kept = {key: value for key, value in chosen.items() if value != BROKER_DEFAULT}
        return TopicSpec(partitions, self.replicas, kept)


def _short_name(topic: str) -> str:
    return topic.partition(".")[2]


def _ms(span: timedelta) -> str:
    return str(max(1, span // timedelta(milliseconds=1)))

"""What a provider's refusal of a topic means, and what turnlog loses by a topic's settings. Pure.

Kafka has one code for every violated policy, so only the provider's words tell a full cluster from a refused setting.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

from turnlog.events.kafka.codes import Code
from turnlog.events.log.layout import Layout
from turnlog.events.log.topics import Topics

REFUSALS = (Code.INVALID_CONFIG, Code.POLICY_VIOLATION)

_COUNTED = re.compile(r"\b(partitions?|topics)\b", re.IGNORECASE)
_EXCEEDED = re.compile(r"\b(limit|maximum|max|exceed\w*|more than|too many|quota)\b", re.IGNORECASE)
_STATED_BOUND = re.compile(r"\b(?:minimum|maximum|limit|at least|at most)\b[a-z ]*?(\d+)(?!\w|[.,]\d)", re.IGNORECASE)
_DAY_MS = 86_400_000
_CENTURY_MS = 36_500 * _DAY_MS

# What `weaknesses` looks at.
JUDGED_SETTINGS = (
    "cleanup.policy",
    "retention.ms",
    "segment.ms",
    "max.compaction.lag.ms",
    "delete.retention.ms",
    "max.message.bytes",
    "message.timestamp.type",
)


class Objection(NamedTuple):
    """A setting that a provider refused, with the nearest value that it says it would take."""

    key: str
    bound: str | None


class Weakness(NamedTuple):
    """A promise that holds less well on this cluster, because of one topic's settings."""

    topic: str
    detail: str


def objection_in(words: str, configs: Mapping[str, str]) -> Objection | None:
    """The first of these settings that a refusal names. Some providers go on to list those that they allow."""
    mentions = (re.search(rf"(?<![\w.]){re.escape(key)}(?!\w|\.\w)", words) for key in configs)
    first = min(filter(None, mentions), key=lambda mention: mention.start(), default=None)
    if first is None:
        return None
    bound = _STATED_BOUND.search(words, first.end())
    return Objection(first[0], bound[1] if bound else None)


def means_no_room(code: int, words: str, configs: Mapping[str, str]) -> bool:
    """Whether a refusal says that the cluster holds as many topics or partitions as it will."""
    if code == Code.INVALID_PARTITIONS:
        return True
    if code != Code.POLICY_VIOLATION or objection_in(words, configs) or "replication" in words.lower():
        return False
    return bool(_COUNTED.search(words) and _EXCEEDED.search(words))


def weaknesses(layout: Layout, in_force: Mapping[str, Mapping[str, str]]) -> Iterator[Weakness]:
    """Judges the values that the brokers report, so it also sees overrides and settings that were silently ignored."""
    topics, window = Topics(layout.prefix), layout.erasure_window // timedelta(milliseconds=1)
    intended = Layout(layout.prefix, erasure_window=layout.erasure_window).fixed_topics(1)
    without_text = (topics.catalog, topics.positions)
    for topic, spec in intended.items():
        if (actual := in_force.get(topic)) is None:
            continue
        if topic not in without_text and (stay := _longest_stay(actual, trimmed=topic == topics.inbox)) > window:
            span = f"for {stay / _DAY_MS:.3g} days" if stay < _CENTURY_MS else "with no known limit"
            yield Weakness(topic, f"deleted text may stay on the brokers' disks {span}, past erasure_days")
        if _is_lower("delete.retention.ms", actual, spec.configs):
            yield Weakness(topic, "delete.retention.ms is so short that a slow reader may miss a removal")
        if _is_lower("max.message.bytes", actual, spec.configs):
            yield Weakness(topic, f"the brokers refuse records above {int(actual['max.message.bytes']):,} bytes")
        if topic == topics.inbox and actual.get("message.timestamp.type", "LogAppendTime") != "LogAppendTime":
            yield Weakness(topic, "a producer with a wrong clock can delay erasure, since its times are kept")


def _longest_stay(configs: Mapping[str, str], *, trimmed: bool) -> int:
    """The milliseconds for which a record can outlive its deletion. Kafka never cleans the open segment."""

    def span(key: str) -> int:
        value = int(configs.get(key) or -1)
        return value if value >= 0 else _CENTURY_MS

    if trimmed:
        return span("segment.ms")
    if configs.get("cleanup.policy") == "compact":
        lag = span("max.compaction.lag.ms")
        return lag + min(lag, span("segment.ms"))
    return span("retention.ms") + span("segment.ms")


def _is_lower(key: str, actual: Mapping[str, str], intended: Mapping[str, str]) -> bool:
    return bool(actual.get(key)) and key in intended and int(actual[key]) < int(intended[key])

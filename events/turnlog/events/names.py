"""How ids become topic names, shards and interaction ids. All of it is published, so none of it may change."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

from aiokafka.partitioner import murmur2

from turnlog.events.errors import Misconfigured

_PLAIN_ID = re.compile(r"[a-z0-9-]{1,64}")
_INTERACTION_ID = re.compile(r"([a-z0-9-]{1,64}|h_[0-9a-f]{40})\.([1-9][0-9]{0,17})")
_PREFIX = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")


def id_bytes(conversation_id: str) -> bytes:
    # An id that is not valid Unicode still needs a key, to travel to its refusal.
    return conversation_id.encode(errors="surrogatepass")


def slug(conversation_id: str) -> str:
    """The id itself where it is safe in a topic name, and otherwise a hash of it."""
    if _PLAIN_ID.fullmatch(conversation_id):
        return conversation_id
    return "h_" + hashlib.sha256(id_bytes(conversation_id)).hexdigest()[:40]


def interaction_id(conversation_id: str, number: int) -> str:
    return f"{slug(conversation_id)}.{number}"


def split_interaction_id(text: str) -> tuple[str, int] | None:
    """The conversation's slug and the number, or None if this is no interaction id."""
    found = _INTERACTION_ID.fullmatch(text)
    return (found[1], int(found[2])) if found else None


@lru_cache(maxsize=16384)
def shard_of(conversation_id: str, shards: int) -> int:
    """The partition that Kafka's Java client would choose for this key."""
    return int(murmur2(id_bytes(conversation_id)) & 0x7FFFFFFF) % shards


@dataclass(frozen=True)
class Topics:
    """The topics and groups of one install."""

    prefix: str

    def __post_init__(self) -> None:
        if not _PREFIX.fullmatch(self.prefix):
            raise Misconfigured(
                "the prefix must be 1 to 64 lower-case letters, digits and hyphens, not led by a hyphen"
            )

    def conversation(self, conversation_id: str, generation: int = 1) -> str:
        name = f"{self.prefix}.c.{slug(conversation_id)}"
        return name if generation == 1 else f"{name}.{generation}"

    def group(self, role: str) -> str:
        return f"{self.prefix}.{role}"

    def agent_group(self, agent: str) -> str:
        return f"{self.prefix}.agent.{agent}"

    def transactional_id(self, shard: int) -> str:
        return f"{self.prefix}.writer.{shard}"

    @property
    def inbox(self) -> str:
        return f"{self.prefix}.inbox"

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def questions(self) -> str:
        return f"{self.prefix}.questions"

    @property
    def answers(self) -> str:
        return f"{self.prefix}.answers"

    @property
    def receipts(self) -> str:
        return f"{self.prefix}.receipts"

    @property
    def rejected(self) -> str:
        return f"{self.prefix}.rejected"

    @property
    def tokens(self) -> str:
        return f"{self.prefix}.tokens"

    @property
    def catalog(self) -> str:
        return f"{self.prefix}.catalog"

    @property
    def positions(self) -> str:
        return f"{self.prefix}.positions"

    @property
    def archive(self) -> str:
        return f"{self.prefix}.archive"

    @property
    def config(self) -> str:
        return f"{self.prefix}.config"

"""The names of an install's topics and groups, and a conversation's shard. All of it is published."""

import re
from dataclasses import dataclass
from functools import lru_cache

from turnlog.events.domain.errors import Misconfigured
from turnlog.events.domain.names import id_bytes, slug
from turnlog.events.kafka.partitioner import partition_of

_CONVERSATION = re.compile(r"([a-z0-9-]+)\.c\.([a-z0-9-]{1,64}|h_[0-9a-f]{40})(?:\.([2-9]|[1-9][0-9]{1,8}))?")
_PREFIX = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")


@lru_cache(maxsize=16384)
def shard_of(conversation_id: str, shards: int) -> int:
    return partition_of(id_bytes(conversation_id), shards)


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

    def split_conversation(self, topic: str) -> tuple[str, int] | None:
        """The slug and the generation, or None if this is no conversation's topic."""
        found = _CONVERSATION.fullmatch(topic)
        return (found[2], int(found[3] or 1)) if found and found[1] == self.prefix else None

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

    @property
    def presence(self) -> str:
        return f"{self.prefix}.presence"

    @property
    def accesses(self) -> str:
        return f"{self.prefix}.accesses"

    @property
    def spending(self) -> str:
        return f"{self.prefix}.spending"

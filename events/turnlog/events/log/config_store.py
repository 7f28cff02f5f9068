"""Small JSON values kept in Kafka, so that wiping OpenSearch loses none: templates, pipelines, hashed keys."""

import json
import uuid

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.limits import MAX_EVENT_BYTES
from turnlog.events.domain.model import Json
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.partitions import Table
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import Outgoing, Partition, Record

# Compaction keeps a key's last value, and `add` needs the first. So each `add` writes under a key of its own.
_CLAIM = "\0"


class ConfigStore:
    """Every read shows all that was written before it, by any process."""

    def __init__(self, cluster: Cluster, sender: Sender, topic: str) -> None:
        self._sender = sender
        self._where = Partition(topic)
        self._table = Table(cluster, self._where, self._apply, lambda: self._values.clear())
        # By key, then by claim in the order written. The claim of a `put` is empty, and beats the others.
        self._values: dict[str, dict[str, bytes]] = {}

    async def get(self, key: str) -> Json:
        return (await self.get_many(key))[0]

    async def get_many(self, *keys: str) -> list[Json]:
        await self._table.refresh()
        return [self._value(key) if key in self._values else None for key in keys]

    async def items(self, key_prefix: str = "") -> dict[str, Json]:
        await self._table.refresh()
        return {key: self._value(key) for key in sorted(self._values) if key.startswith(key_prefix)}

    async def put(self, key: str, value: Json) -> None:
        await self._write(key, "", json.dumps(value).encode())

    async def add(self, key: str, value: Json) -> bool:
        """Set a key that has no value. Of several processes that try at once, one gets True."""
        await self._table.refresh()
        if key in self._values:
            return False
        claim = uuid.uuid4().hex
        await self._write(key, claim, json.dumps(value).encode())
        await self._table.refresh()
        claims = self._values.get(key, {})
        if next(iter(claims), None) == claim:
            return True
        await self._write(key, claim, None)
        return False

    async def delete(self, key: str) -> None:
        await self._table.refresh()
        for claim in reversed(list(self._values.get(key, ()))):
            await self._write(key, claim, None)

    def _value(self, key: str) -> Json:
        claims = self._values[key]
        return json.loads(claims.get("") or next(iter(claims.values())))

    async def _write(self, key: str, claim: str, value: bytes | None) -> None:
        if not key.isprintable() or len(key) > 1024:
            raise Refused("invalid_field", "a name must be printable text of at most 1,024 characters")
        if len(value or b"") > MAX_EVENT_BYTES:
            raise Refused("too_large", f"the value is larger than {MAX_EVENT_BYTES:,} bytes")
        await self._sender.send(self._where, Outgoing((key + _CLAIM + claim if claim else key).encode(), value))

    def _apply(self, record: Record) -> None:
        key, _, claim = (record.key or b"").decode().partition(_CLAIM)
        claims = self._values.setdefault(key, {})
        if record.value is None:
            claims.pop(claim, None)
        else:
            claims[claim] = record.value
        if not claims:
            del self._values[key]

"""Which conversations exist, where their history is, and which were deleted."""

import hashlib
import json
from collections.abc import Iterator
from datetime import datetime

from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.partitions import Table
from turnlog.events.kafka.types import Outgoing, Partition, Record
from turnlog.events.log.entry import Entry

_CONVERSATION, _OWNER = "c:", "o:"


def _owner_key(owner: str) -> str:
    return _OWNER + hashlib.sha256(owner.encode()).hexdigest()


class CatalogShard:
    """One partition of the catalog, in memory. Entries stay encoded, which halves what each one costs."""

    def __init__(self, cluster: Cluster, where: Partition) -> None:
        self._encoded: dict[str, bytes] = {}
        self._erasures: dict[str, datetime] = {}
        self.refresh = Table(cluster, where, self._apply).refresh

    def get(self, conversation_id: str) -> Entry | None:
        if (encoded := self._encoded.get(conversation_id)) is None:
            return None
        fields = {name: value for name, value in json.loads(encoded).items() if name in Entry._fields}
        fields["chunks"] = tuple(fields.get("chunks", ()))
        return Entry(conversation_id, **fields)

    def ids(self) -> list[str]:
        return list(self._encoded)

    def entries(self) -> Iterator[Entry]:
        """Safe to interleave with changes."""
        return (entry for conversation_id in self.ids() if (entry := self.get(conversation_id)))

    def erased_at(self, owner: str) -> datetime | None:
        return self._erasures.get(_owner_key(owner))

    def put(self, entry: Entry) -> Outgoing:
        """For the shard's writer: change the entry here, and return the record that makes it last."""
        defaults = Entry._field_defaults
        fields = {name: value for name, value in entry._asdict().items() if value != defaults.get(name)}
        del fields["conversation_id"]
        encoded = self._encoded[entry.conversation_id] = json.dumps(fields, separators=(",", ":")).encode()
        return Outgoing((_CONVERSATION + entry.conversation_id).encode(), encoded)

    def put_erasure(self, owner: str, at: datetime) -> Outgoing:
        self._erasures[_owner_key(owner)] = at
        return Outgoing(_owner_key(owner).encode(), json.dumps({"erased_at": at.isoformat()}).encode())

    def _apply(self, record: Record) -> None:
        key = (record.key or b"").decode()
        if record.value and key.startswith(_CONVERSATION):
            self._encoded[key.removeprefix(_CONVERSATION)] = record.value
        elif record.value and key.startswith(_OWNER):
            self._erasures[key] = datetime.fromisoformat(json.loads(record.value)["erased_at"])

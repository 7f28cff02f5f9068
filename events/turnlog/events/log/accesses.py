"""The record of what staff did in other owners' conversations. It holds ids only, and outlives a deletion."""

from collections.abc import Callable, Iterable
from datetime import datetime

from turnlog.events.domain.model import Frozen
from turnlog.events.kafka.types import Outgoing
from turnlog.events.log.optional_topic import OptionalTopic

_RECORDS_AT_ONCE = 2000
_RECORDS_PER_PAGE = 100_000


class StaffAccess(Frozen, extra="ignore"):
    time: datetime
    staff: str
    action: str
    owner: str
    conversation_id: str


class Accesses:
    def __init__(self, topic: OptionalTopic) -> None:
        self._topic = topic

    async def record(self, accesses: Iterable[StaffAccess]) -> None:
        await self._topic.append([Outgoing(None, access.model_dump_json().encode()) for access in accesses])

    async def newest(
        self, wanted: Callable[[StaffAccess], bool], limit: int, before: int | None = None
    ) -> tuple[list[StaffAccess], int | None]:
        """Newest first, with the `before` for the next page. The search is bounded, so a page may be short."""
        stored = await self._topic.offsets()
        top = stored.stop if before is None else min(before, stored.stop)
        floor = max(stored.start, top - _RECORDS_PER_PAGE)
        found: list[StaffAccess] = []
        for end in range(top, floor, -_RECORDS_AT_ONCE):
            for record in reversed(await self._topic.read(range(max(floor, end - _RECORDS_AT_ONCE), end))):
                if wanted(access := StaffAccess.model_validate_json(record.value or b"")):
                    if len(found) == limit:
                        return found, record.offset + 1
                    found.append(access)
        return found, floor if floor > stored.start else None

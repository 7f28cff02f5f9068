"""What the writer says of each submission."""

from datetime import datetime

from turnlog.events.domain.errors import refusal_error
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.names import interaction_id

# A sender that wants to find its receipt puts any text in this header, and the receipt carries it back.
REQUEST_HEADER = "request_id"


class Receipt(Frozen, extra="ignore"):
    status: str
    """accepted, duplicate or refused."""
    conversation_id: str = ""
    event_id: str = ""
    number: int = 0
    version: int = 0
    """The conversation's, afterwards."""
    owner: str = ""
    agent: str = ""
    ahead: int = 0
    """For a question: how many open questions it waits behind."""
    occurred_at: datetime | None = None
    code: str = ""
    reason: str = ""
    erased_by: datetime | None = None
    """For a deletion: when the last copy will have left the brokers' disks."""
    topics: tuple[str, ...] = ()
    """For a deletion: the topics that are being removed."""
    deleted: int = 0
    """For an owner's erasure: how many conversations this shard deleted."""

    @property
    def interaction_id(self) -> str:
        """Of the interaction that a question or a recorded pair began."""
        return interaction_id(self.conversation_id, self.number)

    def raise_if_refused(self) -> "Receipt":
        if self.status == "refused":
            raise refusal_error(self.code, self.reason)
        return self

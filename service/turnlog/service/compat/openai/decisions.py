"""The approval responses in a request's input, as one decision. Pure."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from turnlog.events.domain.items import Item
from turnlog.service.app.errors import FieldRefused
from turnlog.service.compat.openai.inputs import invalid
from turnlog.service.compat.openai.items import APPROVAL_REQUEST, APPROVAL_RESPONSE, place_of


def in_input(given: Sequence[Item]) -> list[Item]:
    """Those after the last thing that the assistant said. Earlier ones are history that the client has sent again."""

    def is_new(item: Item) -> bool:
        return item.get("role") != "assistant" and item.get("type") not in (APPROVAL_REQUEST, "function_call")

    new = list(takewhile(is_new, reversed(given)))[::-1]
    decided = [item for item in new if item.get("type") == APPROVAL_RESPONSE]
    if decided and len(decided) < len(new):
        raise invalid("input", f"must hold an {APPROVAL_RESPONSE} without other new items: send those afterwards")
    return decided


def interaction_of(decided: Sequence[Item]) -> str:
    """The one that asked for the approval."""
    if (place := place_of(decided[0]["approval_request_id"])) is None:
        raise _unknown()
    return place.interaction_id


def decision_of(decided: Sequence[Item], requests: Sequence[Item]) -> tuple[Literal["approve", "reject"], str]:
    """With its reason. One decision covers all the calls of a pause, so one rejection rejects them all."""
    answered, asked = {item["approval_request_id"] for item in decided}, {item["id"] for item in requests}
    if answered - asked:
        raise _unknown()
    reason = "\n".join(dict.fromkeys(str(item["reason"]) for item in decided if item.get("reason")))
    if not all(item["approve"] for item in decided):
        return "reject", reason
    if missing := asked - answered:
        raise invalid("input", f"must also answer {min(missing)}: one decision covers all of a response's requests")
    return "approve", reason


def _unknown() -> FieldRefused:
    return invalid("input", "has an approval_request_id that names no approval request of that response")

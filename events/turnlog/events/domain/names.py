"""How ids become slugs and interaction ids. All of it is published, so none of it may change."""

import hashlib
import re

_PLAIN_ID = re.compile(r"[a-z0-9-]{1,64}")
_INTERACTION_ID = re.compile(r"([a-z0-9-]{1,64}|h_[0-9a-f]{40})\.([1-9][0-9]{0,17})")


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

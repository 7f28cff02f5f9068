"""Pages, and the opaque tokens that lead from one to the next."""

import base64
import json
from typing import Any, Generic, TypeVar

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Frozen

T = TypeVar("T")

MAX_PAGE = 1000


class Page(Frozen, Generic[T]):
    items: list[T]
    next_token: str | None = None
    """Give it back for the next page. None: this is the last."""


def check_page_size(max_results: int) -> None:
    if not 1 <= max_results <= MAX_PAGE:
        raise Refused("invalid_field", f"max_results must be between 1 and {MAX_PAGE}")


def make_token(purpose: str, *values: int | float | str) -> str:
    return base64.urlsafe_b64encode(json.dumps([purpose, *values]).encode()).decode().rstrip("=")


def token_to_start_at(number: int, *, newest_first: bool) -> str:
    """For a page of a conversation's interactions that begins at this number."""
    return make_token("desc", number + 1) if newest_first else make_token("asc", number - 1)


def read_token(token: str, purpose: str, *kinds: type) -> list[Any]:
    try:
        found, *values = json.loads(base64.urlsafe_b64decode(token + "=="))
        if found == purpose and tuple(map(type, values)) == kinds and all(map(_in_range, values)):
            return list(values)
    except (ValueError, TypeError, RecursionError):
        pass
    raise Refused("invalid_field", "next_token is not one that this list gave")


def _in_range(value: int | float | str) -> bool:
    return len(value.encode()) <= 1024 if isinstance(value, str) else abs(value) < 1 << 62

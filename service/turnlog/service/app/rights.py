"""The roles that a caller may have. Pure."""

from collections.abc import Collection
from typing import Literal

Role = Literal["user", "customer", "staff", "backend"]
EVERYONE = "*"


def is_served(serves: Collection[str], groups: Collection[str]) -> bool:
    """Whether staff who serve these groups reach a conversation whose owner is in those."""
    return EVERYONE in serves or any(group in serves for group in groups)

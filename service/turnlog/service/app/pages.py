"""Every item of a paged read."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeVar

T = TypeVar("T")
_PAGE = 500


class _Paged(Protocol[T]):
    @property
    def items(self) -> list[T]: ...

    @property
    def next_token(self) -> str | None: ...


async def every(read: Callable[..., Awaitable[_Paged[T]]], limit: int | None = None) -> AsyncIterator[T]:
    token = None
    while limit != 0:
        page = await read(max_results=min(limit or _PAGE, _PAGE), next_token=token)
        for item in page.items:
            yield item
        if (token := page.next_token) is None:
            return
        limit = limit and limit - len(page.items)

"""A `Session` for the OpenAI Agents SDK. It only has the shape of one, so turnlog does not depend on the SDK."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from turnlog.events.domain import items as whole
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.transcript import Interaction
from turnlog.service.client.asynchronous import AsyncClient, account_of

__all__ = ["TurnlogSession"]

_RACES = 20


class TurnlogSession:
    """The session is the conversation of the same id, with one interaction for each turn.

    Popping and clearing hide items. `AsyncClient.delete` erases them.
    """

    session_settings: Any = None

    def __init__(self, session_id: str, client: AsyncClient) -> None:
        self.session_id = session_id
        self._client = client
        self._account = account_of(client)
        # Adding may read first, and a later call must not overtake it.
        self._adding = asyncio.Lock()

    async def get_items(self, limit: int | None = None) -> list[Any]:
        """The latest `limit`, or as many as `session_settings` says, or all."""
        if limit is None:
            limit = getattr(self.session_settings, "limit", None)
        newest_first: list[Any] = []
        with _unless_new():
            if limit is None:
                turns = await self._account.whole(await self._account.interactions(self.session_id))
                return [item for turn in turns for item in whole.of(turn)]
            async for turn in self._account.newest_first(self.session_id):
                newest_first += reversed(await self._items_of(turn))
                if len(newest_first) >= limit:
                    del newest_first[max(limit, 0) :]
                    break
        return newest_first[::-1]

    async def add_items(self, items: list[Any]) -> None:
        """All of them, or none."""
        if items:
            async with self._adding:
                await self._account.add_items(self.session_id, items)

    async def pop_item(self) -> Any:
        for races_left in reversed(range(_RACES)):
            # The version comes first, so that an item added while we look makes the change conflict.
            version = await self._version()
            if (newest := await self._newest()) is None:
                break
            *rest, last = await self._items_of(newest)
            try:
                await self._account.replace_items(newest.interaction_id, rest, expected_version=version)
            except Conflict:
                if not races_left:
                    raise
            else:
                return last
        return None

    async def clear_session(self) -> None:
        if await self._version():
            await self._client.clear(self.session_id)

    async def _items_of(self, turn: Interaction) -> tuple[whole.Item, ...]:
        return whole.of((await self._account.whole([turn]))[0])

    async def _version(self) -> int:
        with _unless_new():
            return (await self._account.logged_conversation(self.session_id)).version
        return 0

    async def _newest(self) -> Interaction | None:
        with _unless_new():
            async for each in self._account.newest_first(self.session_id):
                if whole.of(each):
                    return each
        return None


@contextmanager
def _unless_new() -> Iterator[None]:
    """A session in which nothing was stored yet has no conversation, and reads as empty."""
    try:
        yield
    except NotFound as error:
        if error.code != "not_found":
            raise

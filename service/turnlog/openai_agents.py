"""A `Session` for the OpenAI Agents SDK. It only has the shape of one, so turnlog does not depend on the SDK."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.model import InteractionRecorded
from turnlog.events.domain.transcript import Interaction
from turnlog.service.app.errors import after_commit
from turnlog.service.client.asynchronous import AsyncClient, account_of
from turnlog.service.transfer.messages import KEPT, messages_of, said_in

__all__ = ["TurnlogSession"]

_RACES = 20


class TurnlogSession:
    """The session is the conversation of the same id, with one interaction for each of the SDK's items.

    Popping and clearing hide items. `AsyncClient.delete` erases them.
    """

    session_settings: Any = None

    def __init__(self, session_id: str, client: AsyncClient) -> None:
        self.session_id = session_id
        self._client = client
        self._account = account_of(client)

    async def get_items(self, limit: int | None = None) -> list[Any]:
        newest_first: list[Any] = []
        with _unless_new():
            if limit is None:
                return [
                    item for each in await self._account.interactions(self.session_id) for item in messages_of(each)
                ]
            async for each in self._account.newest_first(self.session_id):
                newest_first += reversed(messages_of(each))
                if len(newest_first) >= limit:
                    del newest_first[max(limit, 0) :]
                    break
        return newest_first[::-1]

    async def add_items(self, items: list[Any]) -> None:
        """In order, but each on its own: if one is refused, the others are still stored."""
        events = [
            InteractionRecorded(
                conversation_id=self.session_id, details={KEPT: [item]}, **dict[str, Any](said_in([item]))
            )
            for item in items
        ]
        await asyncio.gather(*map(self._client.submit, events))

    async def pop_item(self) -> Any:
        for races_left in reversed(range(_RACES)):
            # The version comes first, so that an item added while we look makes the retraction conflict.
            version = await self._version()
            if (newest := await self._newest()) is None:
                break
            try:
                receipt = await self._client.retract(newest.interaction_id, expected_version=version)
            except Conflict:
                if not races_left:
                    raise
            else:
                *rest, last = messages_of(newest)
                with after_commit(receipt):
                    await self.add_items(rest)
                return last
        return None

    async def clear_session(self) -> None:
        if await self._version():
            await self._client.clear(self.session_id)

    async def _version(self) -> int:
        with _unless_new():
            return (await self._account.logged_conversation(self.session_id)).version
        return 0

    async def _newest(self) -> Interaction | None:
        with _unless_new():
            async for each in self._account.newest_first(self.session_id):
                if messages_of(each):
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

"""A `Session` for the OpenAI Agents SDK. It only has the shape of one, so turnlog does not depend on the SDK."""

import asyncio
from typing import Any

from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.model import InteractionRecorded
from turnlog.events.domain.transcript import Transcript, transcribe
from turnlog.service.client.asynchronous import AsyncClient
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

    async def get_items(self, limit: int | None = None) -> list[Any]:
        items = [message for each in (await self._transcript()).interactions() for message in messages_of(each)]
        return items if limit is None else items[max(0, len(items) - limit) :]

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
            transcript = await self._transcript()
            if not (shown := [each for each in transcript.interactions() if messages_of(each)]):
                break
            try:
                await self._client.retract(shown[-1].interaction_id, expected_version=transcript.version)
            except Conflict:
                if not races_left:
                    raise
            else:
                *rest, last = messages_of(shown[-1])
                await self.add_items(rest)
                return last
        return None

    async def clear_session(self) -> None:
        if (await self._transcript()).version:
            await self._client.clear(self.session_id)

    async def _transcript(self) -> Transcript:
        try:
            return transcribe(await self._client.events(self.session_id))
        except NotFound as error:
            if error.code != "not_found":
                raise
            return Transcript()

"""Earlier turns, as the runtime would hand them to an agent."""

from datetime import UTC, datetime

from turnlog.events.domain.transcript import Interaction

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def turn(asked, response="", **more):
    ids = {"interaction_id": "c.1", "conversation_id": "c", "event_id": "e", "number": 1, "version": 1}
    return Interaction(
        **ids, owner="bob", input=asked, response=response, status="answered", time=NOW, update_time=NOW, **more
    )


LINCOLN = [turn("Who was Abraham Lincoln?", "The 16th president.")]

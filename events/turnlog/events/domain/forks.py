"""Which events a fork copies, and how they are renumbered."""

from collections.abc import Sequence
from typing import Any

from turnlog.events.domain import model as m
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.transcript import Conversation, transcribe


def copy_history(events: Sequence[m.Event], fork: m.ConversationForked) -> tuple[Conversation, list[m.Event]]:
    """The source's metadata, and the events of its visible interactions up to the fork's point, numbered from 2."""
    source = transcribe(events)
    assert source.conversation is not None
    limit = source.version if fork.through_number is None else fork.through_number
    kept = {item.number: item.interaction_id for item in source.interactions() if item.number <= limit}
    parents = set(kept.values())
    kept |= {number: item.interaction_id for number, item in source.visible.items() if item.parent_id in parents}

    numbers: dict[int, int] = {}
    new_ids: dict[str, str] = {}
    questions: set[str] = set()
    copies: list[m.Event] = []
    for event in events:
        number = len(copies) + 2
        update: dict[str, Any] = {"conversation_id": fork.conversation_id, "number": number, "copied": True}
        match event:
            case m.QuestionAsked() | m.InteractionRecorded() if event.number in kept:
                numbers[event.number] = number
                new_ids[kept[event.number]] = interaction_id(fork.conversation_id, number)
                if isinstance(event, m.QuestionAsked):
                    questions.add(event.event_id)
                elif event.parent_id in new_ids:
                    update["parent_id"] = new_ids[event.parent_id]
            case m.AgentEvent() if event.question_number in numbers:
                update["question_number"] = numbers[event.question_number]
            case m.InteractionAmended() if event.interaction_number in numbers:
                update["interaction_number"] = numbers[event.interaction_number]
            case m.CancelRequested() if event.question_id in questions:
                pass
            case _:
                continue
        copies.append(event.model_copy(update=update | {"expected_version": None}))
    return source.conversation, copies

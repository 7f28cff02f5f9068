"""What a question is given from memory."""

from dataclasses import dataclass

from turnlog.events.domain.memory import Note
from turnlog.events.domain.model import Json, Source, SummaryWritten
from turnlog.events.domain.transcript import Interaction


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Only what the question's owner may read. It is empty, and false, unless the agent has `memory`."""

    text: str = ""
    """All of it, marked as data, to put in a model's prompt."""
    summary: SummaryWritten | None = None
    turns: tuple[Interaction, ...] = ()
    """From before the window and from other conversations, oldest first."""
    notes: tuple[Note, ...] = ()
    flags: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.text)

    @property
    def sources(self) -> list[Source]:
        """The documents that it may quote."""
        return [source for _, sources in self.derived_texts for source in sources]

    @property
    def derived_texts(self) -> list[tuple[str, tuple[Source, ...]]]:
        """Each part that may quote documents, with those."""
        written: list[SummaryWritten | Note] = [*([self.summary] if self.summary else []), *self.notes]
        return [(each.text, each.sources) for each in written] + [(turn.response, turn.sources) for turn in self.turns]

    @property
    def record(self) -> Json:
        """What an answer keeps of it: ids, and none of the text, which must be erased with its own conversation."""
        summary = self.summary
        return {
            "summary": summary
            and {"number": summary.number, "first": summary.first_number, "through": summary.through_number},
            "turns": [turn.interaction_id for turn in self.turns],
            "notes": [note.note_id for note in self.notes],
        }

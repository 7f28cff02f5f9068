"""Answering from memory with no model, by quoting the user's own words or a note. Pure."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from turnlog.agents.contract import Answer
from turnlog.agents.generation.lineage import with_inherited
from turnlog.agents.memory.contents import Memory
from turnlog.agents.memory.messages import day_of
from turnlog.agents.retrieval.words import sentences, stems
from turnlog.events.domain.model import Source
from turnlog.events.domain.transcript import Interaction

FROM_MEMORY = "from_memory"
_LEAST_SHARE = 0.6
_LONGEST_QUOTE = 1000
_LONGEST_READ = 20_000
_QUESTION_MARKS = ("?", "？", "؟")


class _Statement(NamedTuple):
    text: str
    time: datetime
    introduction: str
    sources: tuple[Source, ...] = ()


def quoted_from_memory(question: str, memory: Memory, history: Sequence[Interaction]) -> Answer | None:
    """The statement that holds most of the question's words and adds some of its own. Among equals, the latest."""
    if not (asked := stems(question[:_LONGEST_READ])):
        return None
    statements = [_Statement(note.text, note.time, "A note of {} says", note.sources) for note in memory.notes]
    statements += [
        _Statement(sentence, turn.time, "On {} you said")
        for turn in (*memory.turns, *history)
        for sentence in sentences(turn.input[:_LONGEST_READ])
        if len(sentence) <= _LONGEST_QUOTE and not sentence.endswith(_QUESTION_MARKS)
    ]
    scored = [(len(words & asked) / len(asked), each) for each in statements if (words := stems(each.text)) - asked]
    share, best = max(scored, key=lambda pair: (pair[0], pair[1].time), default=(0, None))
    if best is None or share < _LEAST_SHARE:
        return None
    text = f"{best.introduction.format(day_of(best.time))}: {best.text}"
    return Answer(text=text, sources=with_inherited((), best.sources), flags=(FROM_MEMORY,))

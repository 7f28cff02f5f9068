"""Choosing what fits: the notes that matter, the part of a long turn that matters, and a bounded lineage. Pure."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from turnlog.agents.retrieval.words import sentences, stems
from turnlog.events.domain.memory import Note
from turnlog.events.domain.model import Source
from turnlog.events.domain.transcript import Interaction

_GAP = " … "
_FIRST_OF_A_CONVERSATION = 2
_CONVERSATIONS_WITH_A_REPLY = 2
_AROUND_A_NOTE = 60
_LONGEST_READ = 50_000


class Lineage:
    """The documents behind what has been chosen so far.

    Whatever a model makes of it inherits them all, so their number is bounded, as in `generation.lineage`.
    """

    def __init__(self, limit: int, sources: Iterable[Source] = ()) -> None:
        self._limit = limit
        self._seen = _keys(sources)

    def admits(self, sources: Iterable[Source]) -> bool:
        """Whether there is room for these too. If so, they now count."""
        together = self._seen | _keys(sources)
        if is_within := len(together) <= max(self._limit, len(self._seen)):
            self._seen = together
        return is_within

    def narrowed(self, limit: int) -> "Lineage":
        """What has been chosen so far, under a lower limit."""
        narrower = Lineage(limit)
        narrower._seen = self._seen
        return narrower

    def shown(self, turn: Interaction) -> Interaction:
        """The turn, or only the user's side of it."""
        return turn if self.admits(turn.sources) else turn.model_copy(update={"response": "", "sources": ()})


def _keys(sources: Iterable[Source]) -> set[tuple[str, str]]:
    return {(source.index, source.document_id) for source in sources}


def spread(ranked: Sequence[Interaction]) -> list[Interaction]:
    """Each conversation's best two, and then the rest. Otherwise one long one could take every place."""
    taken: Counter[str] = Counter()
    first, rest = list[Interaction](), list[Interaction]()
    for turn in ranked:
        taken[turn.conversation_id] += 1
        (first if taken[turn.conversation_id] <= _FIRST_OF_A_CONVERSATION else rest).append(turn)
    return first + rest


def with_replies(ranked: Sequence[Interaction], following: Mapping[str, Interaction]) -> list[Interaction]:
    """What was asked for is often in the turn after the one that names it, so the best conversations get that too."""
    turns: dict[str, Interaction] = {}
    conversations: set[str] = set()
    for turn in ranked:
        turns.setdefault(turn.interaction_id, turn)
        if turn.conversation_id not in conversations and len(conversations) < _CONVERSATIONS_WITH_A_REPLY:
            conversations.add(turn.conversation_id)
            if reply := following.get(turn.interaction_id):
                turns.setdefault(reply.interaction_id, reply)
    return list(turns.values())


def relevant_notes(notes: Sequence[Note], question: str, characters: int) -> list[Note]:
    """All if they fit. Otherwise the newest, those that share the rarest words with the question, and the next newest.

    `notes` are newest first.
    """
    if sum(map(_size, notes)) <= characters:
        return list(notes)
    asked = stems(question[:_LONGEST_READ])
    shared = {note.note_id: asked.intersection(_note_stems(note.text)) for note in notes}
    frequency = Counter(word for words in shared.values() for word in words)
    ranked = sorted(notes[1:], key=lambda note: -math.fsum(1 / frequency[word] for word in shared[note.note_id]))
    chosen: list[Note] = []
    for note in (notes[0], *ranked):
        if _size(note) <= characters or not chosen:
            chosen.append(note)
            characters -= _size(note)
    return chosen


@lru_cache(maxsize=8192)
def _note_stems(text: str) -> tuple[str, ...]:
    """Each question looks through the same notes."""
    return tuple(stems(text))


def _size(note: Note) -> int:
    return len(note.text) + _AROUND_A_NOTE


def excerpt(text: str, wanted: set[str], characters: int) -> str:
    """On one line. Of a text that is too long, the sentences that hold the most of the `wanted` stems."""
    text = " ".join(text[:_LONGEST_READ].split())
    if len(text) <= characters:
        return text
    parts = [part for sentence in sentences(text) for part in _pieces(sentence, max(1, characters // 2))]
    chosen = []
    for place in sorted(range(len(parts)), key=lambda place: -len(stems(parts[place]) & wanted)):
        if (size := len(parts[place]) + len(_GAP)) <= characters:
            chosen.append(place)
            characters -= size
    chosen.sort()
    joined = "".join((" " if place - 1 in chosen or not place else _GAP) + parts[place] for place in chosen)
    return (joined + (_GAP if len(parts) - 1 not in chosen else "")).strip()


def _pieces(sentence: str, length: int) -> Iterable[str]:
    """Cut between words where there are any."""
    start = 0
    while len(sentence) - start > length:
        space = sentence.rfind(" ", start + 1, start + length + 1)
        end = space if space > start else start + length
        yield sentence[start:end].strip()
        start = end
    yield sentence[start:].strip()

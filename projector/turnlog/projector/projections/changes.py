"""Changes that the events at hand do not give, in parts of bounded size: read from a log, or made for a deletion."""

from collections.abc import AsyncGenerator, Iterator, Sequence

from turnlog.events.domain.head import Head
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.entry import Entry
from turnlog.events.log.reader import Reader
from turnlog.projector.projections.projection import Change

TOMBSTONES_AT_ONCE = 2000
_PART_BYTES = 1 << 20
_FIRST_PART = 4
_LARGEST_PART = 64


def weight(interaction: Interaction) -> int:
    """Roughly its bytes in memory."""
    texts = len(interaction.input) + len(interaction.prompt) + len(interaction.response)
    rest = (interaction.attributes, interaction.details, interaction.sources, interaction.items)
    return 1500 + texts + sum(len(str(part)) for part in rest if part)


async def read_changes(reader: Reader, head: Head, numbers: Sequence[int], since: int = 0) -> AsyncGenerator[Change]:
    """These interactions as they stood at this head. `numbers` are in order. Raises `NotFound` once it is deleted."""
    cleared = [number for number in numbers if head.deleted or number <= head.cleared_at]
    for part in _hidden(head.conversation_id, cleared):
        yield part
    first, size = len(cleared), _FIRST_PART
    while some := numbers[first : first + size]:
        found = {item.number: item for item in await reader.interactions(head, some)}
        yield Change(head.conversation_id, {number: found.get(number) for number in some}, None, since, head.forked_at)
        # Sizes are known only once they are read, so each part goes by the one before.
        fitting = len(some) * _PART_BYTES // (1 + sum(map(weight, found.values())))
        first, size = first + size, max(1, min(fitting, 4 * size, _LARGEST_PART))


def erasure(entry: Entry, *, was_indexed: bool = True) -> Iterator[Change]:
    """Hides a deleted conversation, and every interaction that a log of its length could have had."""
    name = entry.conversation_id
    if was_indexed:
        yield from _hidden(name, range(2, entry.version))
    yield Change(name, {}, Head(name, entry.owner, entry.version, deleted=True))


def _hidden(conversation_id: str, numbers: Sequence[int]) -> Iterator[Change]:
    for first in range(0, len(numbers), TOMBSTONES_AT_ONCE):
        yield Change(conversation_id, dict.fromkeys(numbers[first : first + TOMBSTONES_AT_ONCE]))

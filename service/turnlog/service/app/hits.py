"""What search and recall share: whose turns they cover, and how those are ranked and shown."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from turnlog.events.domain.transcript import Interaction
from turnlog.events.tasks import all_of
from turnlog.projector.queries.candidates import Near
from turnlog.projector.queries.conversations import Served
from turnlog.projector.queries.ranking import Candidate, Candidates, Weights, rank
from turnlog.projector.queries.recall import RecalledHit, RecallQueries
from turnlog.projector.queries.search import Filters, Hit
from turnlog.projector.queries.sizes import PAGE_BYTES
from turnlog.service.app.backend import Backend
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.log_reads import LogReads
from turnlog.service.app.query_words import query_words
from turnlog.service.app.rights import EVERYONE
from turnlog.service.app.semantic_search import is_understood

H = TypeVar("H", bound=Hit)
FindNear = Callable[[Backend, str, Filters], Awaitable[list[Near]]]

_FIRST_STEP = 20
_LATER_STEP = 50


class Ranking(NamedTuple):
    """The turns that one query found, best first, and what it takes to read them."""

    recall: RecallQueries
    words: list[str]
    scored: list[tuple[Candidate, float]]
    before: int | None


class Hits(LogReads):
    """The steps from a query to the hits that its caller may see."""

    @property
    def _serves_some(self) -> bool:
        return self._serves_others and EVERYONE not in self._serves

    def _listed_owner(self, asked_for: str | None) -> str | None:
        """Whose conversations a listing covers. None is all that the caller serves."""
        if self._serves:
            return asked_for
        if asked_for not in (None, self.owner):
            raise FieldRefused("forbidden", "only staff list another owner's conversations", "owner")
        return self.owner

    async def _among_served(self, filters: Filters) -> Filters:
        if not self._serves_some:
            return filters
        queries = await self.backend.queries()
        return replace(filters, among=await queries.served_owners(Served(self.actor, self._serves)))

    async def _unserved(self, items: Iterable[Interaction | Candidate]) -> set[str]:
        """The index narrows a search to owners, but it is each conversation's own groups that count."""
        if not self._serves_some:
            return set()
        others = {item.conversation_id for item in items if item.owner != self.actor}
        return {name for name in others if not await self._served_owner(name)}

    async def _delivered(self, action: str, hits: list[H]) -> list[H]:
        """The hits with their conversations' names, once it is recorded that staff are shown them."""
        owners = {hit.interaction.conversation_id: hit.interaction.owner for hit in hits}
        if self._serves_others:
            await self.record_access(action, owners)
        names = await (await self.backend.queries()).names(owners)
        return [
            hit.model_copy(update={"conversation_name": names.get(hit.interaction.conversation_id, "")}) for hit in hits
        ]

    async def readable_candidates(
        self, recall: RecallQueries, words: list[str], near: list[Near], filters: Filters
    ) -> Candidates:
        """The nominated turns that the caller may read whole, so that no other adds to a score."""
        found = await recall.candidates(words, near, filters)
        closed = await self._unserved(found.items)
        items = [item for item in found.items if item.conversation_id not in closed]
        if self.owner is not None and (unsure := [item.interaction_id for item in items if item.may_have_sources]):
            sources = await recall.sources(unsure)
            reasons = await self.backend.access.reasons(list(sources.values()), self.reader)
            withheld = {name for name, reason in zip(sources, reasons, strict=True) if reason}
            items = [item for item in items if item.interaction_id not in withheld]
        return replace(found, items=items)

    async def _ranking(self, text: str, filters: Filters, find_near: FindNear) -> Ranking:
        words, recall = query_words(text), await (await self.backend.queries()).recall()
        near: list[Near] = []

        async def by_meaning() -> None:
            near.extend(await find_near(self.backend, text, filters))

        # Each waits for a projection of its own and for a refresh, which is most of the time.
        await all_of([by_meaning(), recall.until_current()])
        scored = rank(await self.readable_candidates(recall, words, near, filters), Weights())
        return Ranking(recall, words, scored, filters.before)

    async def _page_of_hits(self, ranking: Ranking, start: int, size: int) -> tuple[list[RecalledHit], int]:
        """The hits from this place in the ranking on, and the place after them. Large ones make a shorter page."""
        hits: list[RecalledHit] = []
        weight = 0
        while len(hits) < size and weight <= PAGE_BYTES and start < len(ranking.scored):
            # Sizes are known only once they are read, so the first step is small.
            step = min(size - len(hits), _LATER_STEP if 0 < weight < PAGE_BYTES // 8 else _FIRST_STEP)
            some = await self._readable_hits(ranking, ranking.scored[start : start + step])
            hits += some
            start += step
            weight += sum(len(hit.model_dump_json()) for hit in some)
        return hits, start

    async def _readable_hits(self, ranking: Ranking, scored: list[tuple[Candidate, float]]) -> list[RecalledHit]:
        """A withheld turn is neither a hit nor a neighbour."""
        hits = await ranking.recall.hits(scored, ranking.words, ranking.before)
        turns = [item for hit in hits for item in (hit.interaction, hit.previous, hit.next) if item]
        shown = {item.interaction_id: item for item in await self.screened(turns) if not item.withheld}
        by_words = {item.interaction_id for item, _ in scored if item.matches}
        kept = []
        for hit in hits:
            name = hit.interaction.interaction_id
            if name in shown and (name in by_words or await is_understood(self.backend, hit)):
                parts = {"interaction": hit.interaction, "previous": hit.previous, "next": hit.next}
                screened = {part: item and shown.get(item.interaction_id) for part, item in parts.items()}
                kept.append(hit.model_copy(update=screened))
        return kept

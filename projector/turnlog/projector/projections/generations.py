"""A generation is one build of the indices. The public aliases name the live one."""

import re
import secrets
from dataclasses import dataclass, field
from typing import Any

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import Misconfigured, Refused
from turnlog.events.tasks import all_of
from turnlog.projector.opensearch import IndexMissing, translated
from turnlog.projector.projections import mappings
from turnlog.projector.projections.mappings import KINDS, PROGRESS

_NAME = rf"-(?P<kind>{'|'.join(KINDS)})-v(?P<version>\d+)-(?P<number>\d{{6}})-(?P<tag>[0-9a-f]{{6}})"


@dataclass(frozen=True, order=True)
class Generation:
    """Later ones compare greater. The tag keeps a name from coming back after a wipe."""

    prefix: str
    number: int
    tag: str
    version: int = field(compare=False)

    @property
    def name(self) -> str:
        return f"v{self.version}-{self.number:06}-{self.tag}"

    def index(self, kind: str) -> str:
        return f"{self.prefix}-{kind}-{self.name}"

    def write_alias(self, kind: str) -> str:
        """Writes demand an alias, so that one to a dropped index fails instead of making a new index."""
        return f"{self.prefix}-write-{kind}-{self.name}"


def public_alias(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}"


def generation_of(prefix: str, index: str) -> Generation | None:
    found = re.fullmatch(re.escape(prefix) + _NAME, index)
    return Generation(prefix, int(found["number"]), found["tag"], int(found["version"])) if found else None


class Generations:
    def __init__(self, opensearch: AsyncOpenSearch, prefix: str) -> None:
        self._opensearch = opensearch
        self._prefix = prefix

    async def _indices(self) -> dict[str, tuple[Generation, bool]]:
        """Each index of ours, with its generation and whether a public alias names it."""
        public = {public_alias(self._prefix, kind) for kind in KINDS}
        with translated("listing the indices"):
            reply = await self._opensearch.indices.get_alias(index=",".join(f"{alias}-v*" for alias in public))
        return {
            index: (generation, not public.isdisjoint(about["aliases"]))
            for index, about in reply.items()
            if (generation := generation_of(self._prefix, index))
        }

    async def all(self) -> list[Generation]:
        return sorted({generation for generation, _ in (await self._indices()).values()})

    async def live(self) -> Generation | None:
        """None unless every one of its indices is there."""
        named = [generation for generation, is_public in (await self._indices()).values() if is_public]
        return named[0] if len(named) == len(KINDS) and len(set(named)) == 1 else None

    async def fields(self, generation: Generation) -> dict[str, set[str]]:
        with translated("reading the mappings"):
            reply = await self._opensearch.indices.get_mapping(index=",".join(map(generation.index, KINDS)))
        return {kind: set(reply[generation.index(kind)]["mappings"]["properties"]) for kind in KINDS}

    async def next(self) -> Generation:
        number = max((generation.number for generation in await self.all()), default=0) + 1
        return Generation(self._prefix, number, secrets.token_hex(3), mappings.VERSION)

    async def create(self, generation: Generation) -> None:
        async def make(kind: str) -> None:
            body: dict[str, Any] = mappings.index_body(kind) | {"aliases": {generation.write_alias(kind): {}}}
            with translated("making an index"):
                await self._opensearch.indices.create(index=generation.index(kind), body=body, request_timeout=60)

        await all_of(map(make, KINDS))

    async def refresh(self, generation: Generation, *kinds: str) -> None:
        with translated("a refresh"):
            await self._opensearch.indices.refresh(index=",".join(map(generation.index, kinds)), request_timeout=60)

    async def make_live(self, generation: Generation) -> None:
        """Move every alias and remove every older generation, in one step."""
        for tries_left in (2, 1, 0):
            actions = self._swap(generation, await self._indices())
            try:
                with translated("swapping the aliases"):
                    await self._opensearch.indices.update_aliases(body={"actions": actions}, request_timeout=60)
                return
            except IndexMissing:  # Ours, or one that another rebuild has just removed.
                if not tries_left:
                    raise
            except Refused as error:
                names = " or ".join(public_alias(self._prefix, kind) for kind in KINDS)
                raise Misconfigured(f"{error}. If an index is named {names}, remove it") from error

    def _swap(self, generation: Generation, indices: dict[str, tuple[Generation, bool]]) -> list[dict[str, Any]]:
        actions: list[dict[str, Any]] = [
            {"remove_index": {"index": index}}
            for index, (other, is_public) in indices.items()
            if other < generation or (is_public and other != generation)
        ]
        for kind in KINDS:
            alias = {"index": generation.index(kind), "alias": public_alias(self._prefix, kind)}
            actions.append({"add": alias if kind == PROGRESS else alias | {"filter": mappings.VISIBLE}})
        return actions

    async def remove(self, generation: Generation) -> None:
        with translated("removing an index"):
            names = ",".join(map(generation.index, KINDS))
            await self._opensearch.indices.delete(index=names, params={"ignore_unavailable": "true"})

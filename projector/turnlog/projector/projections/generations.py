"""A generation is one build of a projection's indices. The public aliases name the live one."""

import re
import secrets
from dataclasses import dataclass, field

from turnlog.events.tasks import all_of
from turnlog.projector.opensearch import REPLICAS, IndexMissing
from turnlog.projector.projections.indices import Indices
from turnlog.projector.projections.progress import PROGRESS_BODY, PROGRESS_TUNINGS
from turnlog.projector.projections.projection import Projection

_SUFFIX = r"-v(?P<version>\d+)-(?P<number>\d{6})-(?P<tag>[0-9a-f]{6})"


@dataclass(frozen=True, order=True)
class Generation:
    """Names the indices of one build. Later ones compare greater. The tag keeps a name from returning after a wipe."""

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


async def relatives_of(indices: Indices, prefix: str, projection: Projection | type[Projection]) -> list[str]:
    """All the indices that a projection of this kind has made, with any model."""
    if projection.relatives is None:
        return []
    wildcard, pattern = projection.relatives
    exact = re.compile(f"{re.escape(prefix)}-{pattern}")
    return list(filter(exact.fullmatch, await indices.aliases([f"{prefix}-{wildcard}"])))


class Generations:
    """The indices of one projection in one store: which builds there are, and which is live."""

    def __init__(self, indices: Indices, prefix: str, projection: Projection) -> None:
        self.indices = indices
        self.prefix = prefix
        self.projection = projection
        self.kinds = (*projection.kinds, projection.progress_kind)
        self._name = re.compile(f"{re.escape(prefix)}-(?:{'|'.join(self.kinds)}){_SUFFIX}")

    def of_index(self, index: str) -> Generation | None:
        found = self._name.fullmatch(index)
        return Generation(self.prefix, int(found["number"]), found["tag"], int(found["version"])) if found else None

    async def all(self) -> list[Generation]:
        return sorted({generation for generation, _ in (await self._listed()).values()})

    async def live(self) -> Generation | None:
        """None unless every one of its indices is there."""
        named = [generation for generation, is_public in (await self._listed()).values() if is_public]
        return named[0] if len(named) == len(self.kinds) and len(set(named)) == 1 else None

    async def next(self) -> Generation:
        number = max((generation.number for generation in await self.all()), default=0) + 1
        return Generation(self.prefix, number, secrets.token_hex(3), self.projection.version)

    async def create(self, generation: Generation) -> None:
        # Every body first: one may need a model, and its failure should leave nothing behind.
        shapes = {kind: (await self.projection.index_body(kind), REPLICAS) for kind in self.projection.kinds}
        shapes[self.projection.progress_kind] = PROGRESS_BODY, REPLICAS | PROGRESS_TUNINGS
        await all_of(
            self.indices.create(generation.index(kind), body | {"aliases": {generation.write_alias(kind): {}}}, tunings)
            for kind, (body, tunings) in shapes.items()
        )

    async def refresh(self, generation: Generation, *kinds: str) -> None:
        await self.indices.refresh([generation.index(kind) for kind in kinds])

    async def make_live(self, generation: Generation) -> None:
        """Move every alias and remove all that it replaces, in one step."""
        aliases = {public_alias(self.prefix, kind): generation.index(kind) for kind in self.kinds}
        for tries_left in (2, 1, 0):
            replaced = [
                index
                for index, (other, is_public) in (await self._listed()).items()
                if other < generation or (is_public and other != generation)
            ]
            try:
                await self.indices.swap([*replaced, *await self.relatives()], aliases)
                return
            except IndexMissing:  # Ours, or one that another rebuild has just removed.
                if not tries_left:
                    raise

    async def remove(self, generation: Generation) -> None:
        await self.indices.remove([generation.index(kind) for kind in self.kinds])

    async def relatives(self) -> list[str]:
        """Indices that the projection replaces, though they are no generation of it. They follow no deletions."""
        found = await relatives_of(self.indices, self.prefix, self.projection)
        return [index for index in found if not self.of_index(index)]

    async def _listed(self) -> dict[str, tuple[Generation, bool]]:
        """Each index of ours, with its generation and whether a public alias names it."""
        public = [public_alias(self.prefix, kind) for kind in self.kinds]
        found = await self.indices.aliases([f"{alias}-v*" for alias in public])
        return {
            index: (generation, not aliases.isdisjoint(public))
            for index, aliases in found.items()
            if (generation := self.of_index(index))
        }

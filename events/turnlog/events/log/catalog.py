"""Which conversations exist, where their events are, and which were deleted. No process holds all of it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.names import slug
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition, Record
from turnlog.events.log import directory
from turnlog.events.log.archive import Archive
from turnlog.events.log.directory import NO_PAGE, PAGES, ROOT_KEY, Root, Standing
from turnlog.events.log.entry import CONVERSATION_PREFIX, RESERVED, Entry, decode_entry
from turnlog.events.log.topics import shard_of
from turnlog.events.tasks import Batcher, Recent

T = TypeVar("T")

CHECKPOINT_RECORDS = 16_384
"""The writer brings the directory up to date once the catalog has grown by this many offsets."""
_FIRST_REACH = 1024
_PAGE_CACHE_BYTES = 32 << 20
_RECORD_CACHE_BYTES = 8 << 20
_BYTES_PER_RECORD = 300
_ONE_BATCH = 8 << 10
_SCAN_BYTES = 128 << 10
_TRIES = 20
_SEEN = 1 << 62


class Stored(NamedTuple):
    offset: int
    key: bytes
    value: bytes


class NotInMemory(LookupError):
    """The answer needs a fetch."""


class _Outdated(Exception):
    """Compaction has removed what the directory that we hold points to."""


class CatalogShard:
    """One partition of the catalog: the records since the directory was written, and caches of what lies before."""

    def __init__(self, cluster: Cluster, where: Partition, archive: Archive, shards: int) -> None:
        self._cluster = cluster
        self._where = where
        self._archive = archive
        self._refreshes: Batcher[None, None] = Batcher(self._refresh)
        self._pages: Recent[int, tuple[int, bytes]] = Recent(_PAGE_CACHE_BYTES // shards)
        self._older: Recent[bytes, Stored] = Recent(_RECORD_CACHE_BYTES // shards)
        self._newer: list[dict[bytes, Stored]] = [{} for _ in range(PAGES)]
        """By page and digest: the last record of each key that the directory does not reach."""
        self._root_offset = -1
        self._is_loaded = False
        self._is_ours = False
        self.root = Root()
        self.offset = 0
        """Every record before this offset is known."""

    async def refresh(self) -> None:
        """Learn of every change that was acknowledged before this call. Concurrent calls share one read."""
        if not self._is_ours:
            await self._refreshes.call(None)

    async def take_over(self) -> None:
        """For the shard's writer, as a term begins. From then on `absorb` alone brings it up to date.

        A read beside that could skip what a commit has just added, or replace it with an older state.
        """
        self._is_ours = False
        await self.refresh()
        self._is_ours = True

    def peek(self, digest: bytes) -> Stored | None:
        """Without a fetch. Raises `NotInMemory`."""
        page = directory.page_of(digest)
        if found := self._newer[page].get(digest) or self._older.get(digest):
            return found
        if directory.find(self._cached_page(page), digest):
            raise NotInMemory
        return None

    async def get(self, digest: bytes) -> Stored | None:
        """As of the last refresh, or later."""
        try:
            return self.peek(digest)
        except NotInMemory:
            pass
        page = directory.page_of(digest)

        async def fetch() -> Stored | None:
            row = directory.find(await self._page(page), digest)
            return await self._record_at(row.offset) if row and digest not in self._newer[page] else None

        found = await self._under_one_root(fetch)
        if newer := self._newer[page].get(digest):
            return newer
        if found:
            self._remember(digest, found)
        return found

    async def entry(self, conversation_id: str) -> Entry | None:
        """As of the last refresh. It may be a reservation."""
        return as_entry(await self.get(directory.digest_of_slug(slug(conversation_id))))

    async def current_page(self, page: int) -> bytearray:
        """A page of the directory, with the newer records in it."""
        rows = bytearray(await self._under_one_root(lambda: self._page(page)))
        directory.put(rows, (directory.row_for(digest, *each) for digest, each in self._newer[page].items()))
        return rows

    async def current_pages(self) -> AsyncGenerator[bytearray]:
        for page in range(PAGES):
            yield (rows := await self.current_page(page))
            if rows:
                await asyncio.sleep(0)

    def has_changed(self, page: int) -> bool:
        return bool(self._newer[page])

    async def scan(self, holding: bytes = b"") -> AsyncGenerator[Entry]:
        """Each conversation that existed when it began, once. `holding` is text that the stored entry must hold."""
        await self.refresh()
        unseen = [rows async for rows in self.current_pages()]
        offset = await self._cluster.start(self._where)
        # Compaction may remove a record before we reach it, but only for a later one. So the last pass is one fetch.
        while True:
            fetches = 0
            async for fetched in read_to_end(self._cluster, self._where, offset, size=_SCAN_BYTES):
                offset, fetches = fetched.next_offset, fetches + 1
                await self.refresh()
                for record in fetched.records:
                    if holding in (record.value or b"") and (entry := self._if_unseen(record, unseen)):
                        yield entry
            if fetches <= 1:
                return

    def absorb(self, records: Iterable[Stored], offset: int) -> None:
        """For the shard's writer, which knows what it has committed without reading it back."""
        for stored in records:
            if stored.offset >= self.offset:
                self._apply(stored)
        self.offset = max(self.offset, offset)

    def keep_page(self, page: int, offset: int, rows: bytes) -> None:
        self._pages.put(page, (offset, rows), len(rows))

    def _if_unseen(self, record: Record, unseen: list[bytearray]) -> Entry | None:
        if not (record.value and record.key and record.key.startswith(CONVERSATION_PREFIX)):
            return None
        digest = directory.digest_of_key(record.key)
        page = directory.page_of(digest)
        if (row := directory.find(unseen[page], digest)) is None or record.offset < row.offset:
            return None
        directory.put(unseen[page], [row._replace(offset=_SEEN)])
        return as_entry(self._newer[page].get(digest) or Stored(record.offset, record.key, record.value))

    def _cached_page(self, page: int) -> bytes:
        if (offset := self.root.pages[page]) == NO_PAGE:
            return b""
        if (cached := self._pages.get(page)) is None or cached[0] != offset:
            raise NotInMemory
        return cached[1]

    async def _page(self, page: int) -> bytes:
        try:
            return self._cached_page(page)
        except NotInMemory:
            offset = self.root.pages[page]
        if (rows := await self._archive.value(self._where.number, offset, directory.page_key(page))) is None:
            raise _Outdated
        self.keep_page(page, offset, rows)
        return rows

    async def _record_at(self, offset: int) -> Stored:
        async for fetched in read_to_end(self._cluster, self._where, offset, size=_ONE_BATCH):
            for record in fetched.records[:1]:
                if record.offset == offset and record.key and record.value:
                    return Stored(offset, record.key, record.value)
            break
        raise _Outdated

    async def _under_one_root(self, fetch: Callable[[], Awaitable[T]]) -> T:
        """Repeat a fetch if the directory was replaced meanwhile, or compaction has removed what it points to."""
        for _ in range(_TRIES):
            root_offset = self._root_offset
            try:
                found = await fetch()
            except _Outdated:
                await self.refresh()
            else:
                if self._root_offset == root_offset:
                    return found
        raise Unavailable(f"{self._where.topic} names a record that is gone from it, or from the archive")

    def _remember(self, digest: bytes, stored: Stored) -> None:
        self._older.put(digest, stored, len(stored.value) + _BYTES_PER_RECORD)

    def _apply(self, stored: Stored) -> None:
        """In any order: the later of two records wins."""
        if stored.key == ROOT_KEY:
            if stored.offset > self._root_offset:
                self._take_root(stored)
            return
        digest = directory.digest_of_key(stored.key)
        newer = self._newer[directory.page_of(digest)]
        if digest not in newer or newer[digest].offset < stored.offset:
            newer[digest] = stored
            self._older.drop(digest)

    def _take_root(self, stored: Stored) -> None:
        root = Root.decode(stored.value)
        if root.through > self.root.through:
            for newer in self._newer:
                for digest in [digest for digest, each in newer.items() if each.offset < root.through]:
                    self._remember(digest, newer.pop(digest))
        self.root, self._root_offset = root, stored.offset

    def _apply_records(self, records: Iterable[Record], floor: int = 0) -> None:
        for offset, _, key, value, _ in records:
            if key and value and offset >= floor:
                self._apply(Stored(offset, key, value))

    async def _refresh(self, waiters: list[None]) -> list[None]:
        try:
            while not (self._is_loaded and await self._read_on()):
                await self._load()
        except OffsetExpired:
            self._is_loaded = False
            raise
        return waiters

    async def _read_on(self) -> bool:
        """False if so much is new that starting from the latest directory is quicker."""
        async for fetched in read_to_end(self._cluster, self._where, self.offset):
            if self.root.through and fetched.end - fetched.next_offset > 4 * CHECKPOINT_RECORDS:
                return False
            self._apply_records(fetched.records, self.offset)
            self.offset = max(self.offset, fetched.next_offset)
        return True

    async def _load(self) -> None:
        """Read back from the end until a root is found, and then as far as its directory reaches."""
        start, (end,) = await self._cluster.start(self._where), await self._cluster.ends([self._where])
        fresh = CatalogShard(self._cluster, self._where, self._archive, 1)
        upper, reach = end, _FIRST_REACH
        while upper > (floor := max(start, fresh.root.through)):
            lower = floor if fresh.root.through else max(floor, upper - reach)
            async for fetched in read_to_end(self._cluster, self._where, lower):
                fresh._apply_records(record for record in fetched.records if record.offset < upper)
                if fetched.next_offset >= upper:
                    break
            upper, reach = lower, reach * 4
        # All at once, so that a lookup meanwhile sees the old state or the new.
        self._newer, self.root, self._root_offset = fresh._newer, fresh.root, fresh._root_offset
        self._older.clear()
        self.offset, self._is_loaded = end, True


def as_entry(stored: Stored | None) -> Entry | None:
    return stored and decode_entry(stored.key, stored.value)


def _unless_reserved(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.state != RESERVED else None


class Catalog:
    """The readers' view of the catalog. Each call shows every change that was acknowledged before it."""

    def __init__(self, cluster: Cluster, topic: str, archive: Archive, shards: int) -> None:
        self._shards = [CatalogShard(cluster, Partition(topic, shard), archive, shards) for shard in range(shards)]

    async def find(self, conversation_id: str) -> Entry | None:
        shard = self._shards[shard_of(conversation_id, len(self._shards))]
        await shard.refresh()
        return _unless_reserved(await shard.entry(conversation_id))

    async def find_many(self, shard: int, conversation_ids: Iterable[str]) -> dict[str, Entry]:
        """Those of one shard that exist, deleted ones included."""
        await self._shards[shard].refresh()
        entries = [_unless_reserved(await self._shards[shard].entry(name)) for name in conversation_ids]
        return {entry.conversation_id: entry for entry in entries if entry}

    async def find_slug(self, name: str) -> Entry | None:
        return _unless_reserved((await self.find_slugs([name])).get(name))

    async def find_slugs(self, names: Sequence[str]) -> dict[str, Entry]:
        """By slug, reservations included."""
        found = {}
        for number, shard in enumerate(self._shards):
            # A hashed slug does not tell its shard, so each is asked.
            if candidates := [n for n in names if slug(n) != n or shard_of(n, len(self._shards)) == number]:
                await shard.refresh()
            for name in candidates:
                if entry := as_entry(await shard.get(directory.digest_of_slug(name))):
                    found[name] = entry
        return found

    def scan(self, shard: int) -> AsyncGenerator[Entry]:
        """Every conversation of a shard, deleted ones included, a few at a time."""
        return self._shards[shard].scan()

    async def count(self, shard: int) -> int:
        """Of a shard's conversations, deleted ones included."""
        await self._shards[shard].refresh()
        total = 0
        async for rows in self._shards[shard].current_pages():
            standings = directory.standings(rows)
            total += len(standings) - standings.count(Standing.NO_CONVERSATION)
        return total

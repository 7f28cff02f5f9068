"""Makes an index match a file or a folder: adds what is new, updates what changed and removes what is gone."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from opensearchpy import AsyncOpenSearch

from turnlog.agents.documents.fields import MOST_FIELDS
from turnlog.agents.documents.files import FileReader, find_files
from turnlog.agents.documents.limits import MIB
from turnlog.agents.documents.model import BadRecord, Document, Layout, Notice, Unreadable
from turnlog.agents.documents.passages import Passage, digest, file_id, passages_of, printable
from turnlog.agents.documents.report import Problem, Report, language_advice
from turnlog.agents.documents.target import Stored, Target
from turnlog.agents.retrieval.bulk import Write, compact
from turnlog.agents.retrieval.embedders import Embedder, Embedders, Vector
from turnlog.agents.retrieval.indices import BOOKKEEPING, VECTOR
from turnlog.agents.retrieval.languages import language_of
from turnlog.events.domain.errors import Misconfigured, Unavailable

_BATCH, _BATCH_BYTES = 256, 4 * MIB
_MOST_BAD_RECORDS = 10_000
_LANGUAGE_SAMPLE = 400


Progress = Callable[[Report, float], None]


async def ingest(
    opensearch: AsyncOpenSearch,
    prefix: str,
    path: Path | str,
    index: str,
    *,
    embedders: Embedders | None = None,
    embedder: str = "",
    language: str = "",
    readers: Sequence[str] | None = None,
    layout: Layout | None = None,
    progress: Progress = lambda report, share: None,
) -> Report:
    """Searchable when it returns, and safe to interrupt and repeat.

    Without `embedders` it makes no vectors. `embedder` names one of them; by default, the one that the index
    already has. `readers` is for documents that list none of their own. `language` is fixed when the index is made.
    """
    root = Path(path).expanduser()
    root = root.resolve() if root.is_dir() else root.parent.resolve() / root.name
    found = find_files(root)
    target = Target(opensearch, prefix, index)
    if embedders:
        embedders.get(embedder)  # A mistyped name leaves no index behind.
    await target.prepare(language.lower())
    run = _Run(target, root, await target.stored(), None if readers is None else tuple(readers))
    run.report.skipped = [printable(each) for each in found.skipped]
    for folder, reason in found.unlisted:
        run.failed(printable(folder), reason)
    if embedders:
        await run.use_embedder(embedders, embedder)
    sizes = [1 + (file.stat().st_size if file.exists() else 0) for file in found.files]
    done, total = 0, sum(sizes)
    for file, size in zip(found.files, sizes, strict=True):
        async for share in run.take_file(file, FileReader(file, layout or Layout())):
            progress(run.report, (done + share * size) / total)
        done += size
    await run.finish()
    progress(run.report, 1.0)
    return run.report


class _Run:
    """One run of `ingest`: what it has seen so far, beside what the index held before."""

    def __init__(self, target: Target, root: Path, stored: dict[str, Stored], readers: tuple[str, ...] | None) -> None:
        self.report = Report(target.name)
        self._target, self._root, self._stored, self._readers = target, root, stored, readers
        self._embedder: Embedder | None = None
        self._by_document: defaultdict[str, list[str]] = defaultdict(list)
        for passage_id, passage in stored.items():
            self._by_document[passage.document].append(passage_id)
        self._with_vector = {passage.embedded: passage_id for passage_id, passage in stored.items() if passage.embedded}
        self._holders = {passage.document: passage.file for passage in stored.values()}
        self._file_ids = {passage.file: passage.document for passage in stored.values() if passage.whole_file}
        self._taken: dict[str, tuple[str, int | None]] = {}
        self._kept_documents: set[str] = set()
        self._kept_paths: set[Path] = set()
        self._pending: list[Passage] = []
        self._pending_bytes = 0
        self._languages: Counter[str] = Counter()
        self._outdated: list[str] = []
        self._unindexed: set[str] = set()
        self._out_of_range: dict[str, Problem] = {}
        self._replaced: Counter[str] = Counter()

    async def use_embedder(self, embedders: Embedders, name: str) -> None:
        mark = self._target.mark
        if embedders.get(name) is None:
            return
        name = name or mark.get("embedder") or embedders.default
        embedder = embedders.get(name)
        assert embedder is not None
        if mark.get("model", embedder.config.model) != embedder.config.model:
            raise Misconfigured(
                f"the vectors of {self._target.name} were made by {mark['model']}; "
                f"to use {embedder.config.model}, ingest into a new index"
            )
        try:
            await self._target.add_vectors(name, embedder.config.model, len((await embedder.passages(["size"]))[0]))
            self._embedder = embedder
        except (Misconfigured, Unavailable) as error:
            self.report.notices.append(f"No vectors are made, so these passages are found by keywords only: {error}")

    def failed(self, file: str, reason: str, line: int | None = None, document_id: str = "") -> None:
        """What could not be read is not known to be gone, so its earlier version stays."""
        self.report.problems.append(Problem(file, reason, line))
        if document_id:
            self._kept_documents.add(document_id)
        else:
            self._kept_paths.add(Path(file))

    async def take_file(self, path: Path, reader: FileReader) -> AsyncIterator[float]:
        """Yields the share of the file that is done, now and then."""
        file = printable(path)
        own_id = self._file_ids.get(file) or file_id(path, self._root, self._holders)
        repeats: Counter[str] = Counter()
        self.report.files += 1
        problems_before = len(self.report.problems)
        try:
            for count, item in enumerate(reader):
                if isinstance(item, Notice):
                    self.report.notices.append(f"{file}: {item.text}")
                elif isinstance(item, BadRecord):
                    self.failed(file, item.reason, item.line, item.id)
                elif item.line is None and not any(section.text.strip() for section in item.sections):
                    self.report.notices.append(f"{file}: it is empty")
                else:
                    self._take(item, item.id or _derived_id(item, own_id, repeats), file)
                if len(self.report.problems) - problems_before >= _MOST_BAD_RECORDS:
                    raise Unreadable(
                        f"it has reached the limit of {_MOST_BAD_RECORDS:,} bad records, and was read no further"
                    )
                if len(self._pending) >= _BATCH or self._pending_bytes >= _BATCH_BYTES:
                    await self._flush()
                    yield reader.share_read
                elif count % _BATCH == 0:
                    await asyncio.sleep(0)
                    yield reader.share_read
        except Unreadable as error:
            self.failed(file, str(error))

    def _take(self, document: Document, document_id: str, file: str) -> None:
        if document.readers is None:
            document = replace(document, readers=self._readers)
        try:
            passages = passages_of(document, document_id, file)
            for other_file, line in (self._taken[each.id] for each in passages if each.id in self._taken):
                raise Unreadable(
                    f"its id {document_id!r} is already that of {other_file}{f', line {line}' if line else ''}"
                )
            for each in passages:
                if (old := self._stored.get(each.id)) and old.document != document_id:
                    raise Unreadable(f"the id {each.id!r} is already that of a passage of {old.document!r}")
        except Unreadable as error:
            self.failed(file, str(error), document.line, document_id)
            return
        self.report.documents += 1
        self._kept_documents.add(document_id)
        if (holder := self._holders.get(document_id, file)) != file and not Path(holder).is_relative_to(self._root):
            self._replaced[holder] += 1
        self._holders[document_id] = file
        for passage in passages:
            self._taken[passage.id] = file, document.line
            self._languages[language_of(passage.to_embed[:_LANGUAGE_SAMPLE])] += 1
            old = self._stored.get(passage.id)
            if (
                old
                and old.digest == passage.bookkeeping["digest"]
                and (old.embedded or not self._wants_vector(passage))
            ):
                self.report.unchanged += 1
            else:
                self._pending.append(passage)
                self._pending_bytes += passage.size
        self._outdated += [each for each in self._by_document.get(document_id, ()) if each not in self._taken]

    def _wants_vector(self, passage: Passage) -> bool:
        return self._embedder is not None and bool(passage.to_embed)

    async def _vectors(self, passages: list[Passage]) -> dict[str, Vector]:
        """By the digest of the embedded text. Text that the index has seen, under any id, is not embedded again."""
        texts = {digest(passage.to_embed): passage.to_embed for passage in passages if passage.to_embed}
        vectors = await self._target.vectors(self._with_vector[key] for key in texts if key in self._with_vector)
        missing = {key: text for key, text in texts.items() if key not in vectors}
        if self._embedder and missing:
            try:
                made = await self._embedder.passages(list(missing.values()))
            except (Misconfigured, Unavailable) as error:
                self._embedder = None
                self.report.notices.append(f"Embedding stopped; ingest again to make the missing vectors: {error}")
            else:
                vectors.update(zip(missing, map(compact, made), strict=True))
                self.report.embedded += len(made)
        return vectors

    async def _flush(self) -> None:
        passages, self._pending, self._pending_bytes = self._pending, [], 0
        for start in range(0, len(passages), _BATCH):
            await self._store(passages[start : start + _BATCH])
        outdated, self._outdated = self._outdated, []
        await self._remove(outdated)

    async def _store(self, passages: list[Passage]) -> None:
        vectors = await self._vectors(passages)
        await self._target.add_fields(passage.fields for passage in passages)
        writes = [self._write(each, vectors, *self._target.fields.divide(each.fields)) for each in passages]
        refused = await self._target.write(writes)
        # A value that OpenSearch will not index costs the passage its filters, not its place.
        refused = await self._target.write([self._write(p, vectors, {}, p.fields) for p in passages if p.id in refused])
        for passage in passages:
            file, line = self._taken[passage.id]
            for name, value in self._target.fields.out_of_range(passage.fields):
                if name not in self._out_of_range:
                    self._out_of_range[name] = Problem(file, f"{name} is {str(value)[:40]!r}", line)
            if passage.id in refused:
                self.report.problems.append(Problem(file, f"OpenSearch refused it: {refused[passage.id]}", line))
            elif passage.id in self._stored:
                self.report.updated += 1
            else:
                self.report.added += 1

    def _write(
        self, passage: Passage, vectors: dict[str, Vector], indexed: dict[str, object], unindexed: dict[str, object]
    ) -> Write:
        self._unindexed.update(islice(unindexed, max(0, MOST_FIELDS - len(self._unindexed))))
        key = digest(passage.to_embed)
        noted = passage.bookkeeping | {"embedded": key if key in vectors else ""}
        noted |= {"unindexed": unindexed} if unindexed else {}
        vector = {VECTOR: vectors[key]} if key in vectors else {}
        return Write(passage.id, {**passage.own, **indexed, BOOKKEEPING: noted, **vector})

    async def _remove(self, ids: list[str]) -> None:
        refused = await self._target.write([Write(each) for each in ids])
        self.report.removed += len(ids) - len(refused)
        for each, reason in refused.items():
            self.report.problems.append(
                Problem(self._stored[each].file, f"OpenSearch would not remove {each!r}: {reason}")
            )

    async def finish(self) -> None:
        await self._flush()
        gone: dict[str, bool] = {}
        spared = 0
        for document, ids in self._by_document.items():
            if document in self._kept_documents or not (path := Path(self._holders[document])).is_relative_to(
                printable(self._root)
            ):
                continue
            if self._kept_paths.isdisjoint((path, *path.parents)):
                gone[document] = any(self._stored[each].restricted for each in ids)
            else:
                spared += 1
        await self._target.note_removals(gone)
        await self._remove([each for document in gone for each in self._by_document[document]])
        await self._target.refresh()
        self._advise(spared)

    def _advise(self, spared: int) -> None:
        notices = self.report.notices
        notices += language_advice(
            self._languages,
            self._target.name,
            embedder=self._embedder.config if self._embedder else None,
            reads_any_language=self._target.reads_any_language,
        )
        if spared:
            notices.append(f"{spared} earlier document(s) stay until the files with problems can be read in full.")
        notices += [
            f"{count} document(s) replaced those with the same ids from {file}"
            for file, count in self._replaced.items()
            if Path(file).exists()
        ]
        notices += [
            f"{first}. Such values are kept, but a range filter needs them written as 1299.5 or 2024-03-15."
            for first in self._out_of_range.values()
        ]
        if self._unindexed:
            names = ", ".join(map(repr, sorted(self._unindexed)[:10]))
            notices.append(
                f"Some values of {names} are kept but cannot be filtered on: "
                f"the name is reserved, the shape differs from earlier records', or the index has {MOST_FIELDS} fields."
            )


def _derived_id(document: Document, own_id: str, repeats: Counter[str]) -> str:
    """A record without an id is known by its text: its line moves whenever the file is edited."""
    if document.line is None:
        return own_id
    key = digest([document.title, document.sections[0].text])[:16]
    repeats[key] += 1
    return f"{own_id}:{key}" + (f"-{repeats[key]}" if repeats[key] > 1 else "")

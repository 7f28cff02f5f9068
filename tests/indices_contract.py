"""What the projector's runner relies on in `Indices`. OpenSearch and its stand-in both have to pass."""

import json

import pytest

from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.indices import StoredDocument, Tally
from turnlog.projector.projections.projection import Document, tombstone

FIELDS = {"hidden": {"type": "boolean"}, "conversation_id": {"type": "keyword"}, "number": {"type": "long"}}


def document(name, number, version=1, **more):
    source = {"conversation_id": name, "number": number, **more}
    return Document("kind", f"{name}.{number}", version, json.dumps(source).encode())


async def create(indices, name):
    body = {"mappings": {"dynamic": "strict", "properties": FIELDS}, "aliases": {f"{name}-write": {}}}
    await indices.create(name, body, {})
    return {"kind": f"{name}-write"}


class IndicesContract:
    """A subclass gives the fixtures `indices` and `name`."""

    async def test_the_highest_version_is_kept_and_only_a_bad_document_is_refused(self, indices, name):
        aliases, bad = await create(indices, name), document("a", 3, unmapped=1)
        await indices.write(aliases, [document("a", 2, 5), tombstone("kind", "a.4"), document("a", 5)])
        late = [document("a", 2, 4, hidden=False), bad, document("a", 4, 9), Document("kind", "a.5", 1, b"")]
        assert await indices.write(aliases, late) == [(bad, "strict_dynamic_mapping_exception")]
        assert await indices.write(aliases, [Document("kind", "never", 1, b"")]) == []
        index, found = await indices.get(f"{name}-write", ["a.2", "a.3", "a.4", "a.5"], without=["number"])
        assert index == name
        assert found == [
            StoredDocument(5, {"conversation_id": "a"}),
            None,
            StoredDocument(1 << 62, {"hidden": True}),
            None,
        ]
        await indices.write(aliases, [document("a", 2, 5, hidden=False)])
        assert "hidden" in (await indices.get(name, ["a.2"]))[1][0].source

    async def test_conversations_are_tallied_and_purged(self, indices, name):
        aliases = await create(indices, name)
        await indices.write(aliases, [document("a", 2), document("a", 7), document("b", 3), tombstone("kind", "c.2")])
        await indices.refresh([name])
        first, second = await indices.tally(name)
        assert (first, second) == (Tally("a", 2, 7), Tally("b", 1, 3))
        assert await indices.tally(name, first) == await indices.tally(name, among=["b", "c"]) == [second]
        assert await indices.tally(name, second) == []
        await indices.purge(name, "a")
        await indices.refresh([name])
        assert set(await indices.some(name, 10)) == {"b.3", "c.2"}

    async def test_a_swap_is_whole_and_a_write_never_brings_an_index_back(self, indices, name):
        old, new = f"{name}-old", f"{name}-new"
        aliases, _ = await create(indices, old), await create(indices, new)
        with pytest.raises(IndexMissing):
            await indices.swap([old], {name: f"{name}-absent"})
        assert await indices.fields(old) == set(FIELDS)
        await indices.swap([old], {name: new})
        with pytest.raises(IndexMissing):
            await indices.write(aliases, [document("a", 2)])
        assert await indices.aliases([f"{name}-*"]) == {new: {name, f"{new}-write"}}
        await indices.remove([old, new])
        with pytest.raises(IndexMissing):
            await indices.get(name, ["a.2"])

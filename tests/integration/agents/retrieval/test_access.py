"""Which answers are withheld, as their sources change in a real OpenSearch."""

import pytest
from opensearchpy import AsyncOpenSearch

from tests.integration.agents.retrieval.kit import write_records
from turnlog.agents.caller import Caller
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.access import NO_LONGER_READABLE, REMOVED, Access
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Source
from turnlog.service.local import free_port

ANN, BOB = Caller(owner="ann"), Caller(owner="bob", groups=("hr",))


async def sources(cluster, prefix, query):
    results = await Retriever(cluster, prefix, embedder="none").search(f"{prefix}-docs", query, caller=ANN)
    assert results.sources
    return results.sources


async def test_the_verdict_follows_the_readers_through_edits_and_removal(cluster, prefix, tmp_path):
    async def verdicts(text):
        (tmp_path / "pay.md").write_text(text)
        await ingest(cluster, prefix, tmp_path, f"{prefix}-docs")
        return [await access.reason(cited, caller) for caller in (ANN, BOB)]

    access, cited = Access(cluster, prefix), ()
    await verdicts("# Pay\nIntro\n## Bonus\nThe bonus is 500.")
    cited = await sources(cluster, prefix, "bonus")
    assert await verdicts("Shorter, and the cited passage is gone.") == [None, None]
    assert await verdicts("---\nreaders: [hr]\n---\nShorter") == [NO_LONGER_READABLE, None]
    assert await verdicts("") == [REMOVED, REMOVED]
    assert await verdicts("---\nreaders: [ann]\n---\nBack") == [None, NO_LONGER_READABLE]
    assert await verdicts("Public again") == [None, None]
    assert await verdicts("") == [None, None]


async def test_a_revocation_holds_before_any_refresh_and_after_the_index_is_dropped(cluster, prefix, tmp_path):
    index, access = f"{prefix}-docs", Access(cluster, prefix)
    await ingest(cluster, prefix, write_records(tmp_path / "a.jsonl", {"id": 1, "text": "Pay"}), index, readers=["ann"])
    cited = await sources(cluster, prefix, "pay")
    await cluster.indices.put_settings(index=index, body={"refresh_interval": -1})
    await cluster.update(index=index, id="1", body={"doc": {"readers": ["bob"]}})
    assert await access.reason(cited, ANN) == NO_LONGER_READABLE
    assert not (await Retriever(cluster, prefix, embedder="none").search(index, "pay", caller=ANN)).hits
    await cluster.indices.delete(index=index)
    assert await access.reason(cited, ANN) == REMOVED


async def test_when_opensearch_cannot_say_nothing_is_shown():
    async with AsyncOpenSearch(f"http://127.0.0.1:{free_port()}", max_retries=0) as down:
        access = Access(down, "turnlog")
        assert await access.reason((), ANN) is None
        with pytest.raises(Unavailable):
            await access.reason([Source(index="docs", document_id="1")], ANN)

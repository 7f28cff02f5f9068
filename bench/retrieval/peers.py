"""What turnlog's search is set against: plain BM25, a plain fusion, and its own first release."""

import asyncio
import gzip
import json
import os
import sys
from collections import Counter

import numpy as np
import pytest
from opensearchpy.helpers import async_bulk

from bench.retrieval import player
from tests.e2e.release import versions
from turnlog.agents.retrieval.embedders import passage_text

DEPTH = 100
RANK_CONSTANT = 60
EARLIER_WEIGHT, DECAY = 0.35, 0.6


async def plain_peers(opensearch, embedder, index, domain):
    """The outcomes of BM25 on the last turn, and of a fusion by reciprocal rank that weighs the earlier turns too.

    BM25 has OpenSearch's `english` analyzer. The vectors are the same model's as turnlog's, searched exactly.
    """
    with gzip.open(domain.corpus, "rt") as lines:
        passages = [json.loads(line) for line in lines]
    if not await opensearch.indices.exists(index=index):
        mappings = {"properties": {"text": {"type": "text", "analyzer": "english"}}}
        await opensearch.indices.create(index=index, body={"mappings": mappings})
    if (await opensearch.count(index=index))["count"] != len(passages):
        actions = ({"_index": index, "_id": p["_id"], "text": f"{p.get('title', '')} {p['text']}"} for p in passages)
        await async_bulk(opensearch, actions)
        await opensearch.indices.refresh(index=index)
    texts = [passage_text(passage.get("title", ""), passage["text"]) for passage in passages]
    vectors = np.array(await embedder.passages(texts), dtype=np.float32)

    async def by_words(weighted):
        clauses = [{"match": {"text": {"query": text, "boost": weight}}} for text, weight in weighted]
        body = {"query": {"bool": {"should": clauses}}, "size": DEPTH, "_source": False}
        return [hit["_id"] for hit in (await opensearch.search(index=index, body=body))["hits"]["hits"]]

    async def by_meaning(weighted):
        texts, weights = zip(*weighted, strict=True)
        query = np.array(weights) @ np.array(await embedder.queries(texts))
        return [passages[at]["_id"] for at in np.argsort(-(vectors @ query.astype(np.float32)))[:DEPTH]]

    bm25, fusion = {}, {}
    for name, text, earlier in domain.turns():
        weighted = [(text, 1.0), *((each, EARLIER_WEIGHT * DECAY**age) for age, each in enumerate(reversed(earlier)))]
        fused = Counter()
        for ranking in (await by_words(weighted), await by_meaning(weighted)):
            fused.update({document: 1 / (RANK_CONSTANT + rank) for rank, document in enumerate(ranking, 1)})
        bm25[name] = {"found": await by_words(weighted[:1])}
        fusion[name] = {"found": [document for document, _ in fused.most_common(10)]}
    return bm25, fusion


def unpack_release(folder):
    """The released code's source roots, or None in a copy that has no git history."""
    try:
        versions.unpack_release(folder)
    except pytest.skip.Exception:
        return None
    return [folder / root for root in versions.SOURCE_ROOTS]


async def first_release(roots, address, prefix, folder, domain, cache):
    """The outcomes of the released code, on an index that it made."""
    arguments = [player.__file__, address, prefix, str(folder), domain.name, str(cache)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, roots))}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", *arguments, env=environment, stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await process.communicate()
    if process.returncode:
        sys.exit("The released code could not play the conversations.")
    return json.loads(printed.splitlines()[-1])

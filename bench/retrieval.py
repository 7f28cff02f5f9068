"""Recall@10 of the search agent's query path with no language model, beside plain BM25 on the last turn.

The data is the pooled subset of IBM's mt-rag-benchmark, whose annotators wrote the questions and judged the
passages. Each conversation is played from its start, with the agent's own answers as its history.
Embedding the passages takes most of the time: some ten minutes on two cores.
"""

import asyncio
import csv
import gzip
import json
from collections import Counter, defaultdict
from statistics import mean

from opensearchpy import AsyncOpenSearch
from opensearchpy.helpers import async_bulk

from bench import common
from bench.common import say
from tests.servers import new_prefix, remove_prefix
from turnlog.agents.config import SearchAssistant
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.extractive import NO_SUPPORT
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.agent import SearchAgent
from turnlog.testing import Dialogue

DOMAINS = ("clapnq", "cloud")


class Watched(Retriever):
    """Keeps the last results, since an agent that abstains names no sources."""

    async def search(self, *arguments, **options):
        self.last = await super().search(*arguments, **options)
        return self.last


async def plain_bm25(opensearch, index, corpus):
    properties = {"text": {"type": "text", "analyzer": "english"}}
    await opensearch.indices.delete(index=index, ignore_unavailable=True)
    await opensearch.indices.create(index=index, body={"mappings": {"properties": properties}})
    with gzip.open(corpus, "rt") as lines:
        passages = map(json.loads, lines)
        actions = ({"_index": index, "_id": p["_id"], "text": f"{p.get('title', '')} {p['text']}"} for p in passages)
        await async_bulk(opensearch, actions)
    await opensearch.indices.refresh(index=index)

    async def top_ten(text):
        reply = await opensearch.search(index=index, body={"query": {"match": {"text": text}}, "_source": False})
        return {hit["_id"] for hit in reply["hits"]["hits"]}

    return top_ten


async def score(opensearch, prefix, folder, domain, abstained):
    corpus, index = folder / domain / "corpus_pooled.jsonl.gz", f"{prefix}-{domain}"
    retriever, relevant = Watched(opensearch, prefix), defaultdict(set)
    report = await ingest(opensearch, prefix, corpus, index, embedders=retriever.embedders)
    say(f"{domain}: {report.documents:,} documents as {report.passages:,} passages. {' '.join(report.notices)}")
    baseline = await plain_bm25(opensearch, f"{index}-plain", corpus)
    for row in csv.DictReader((folder / domain / "qrels.tsv").read_text().splitlines(), delimiter="\t"):
        relevant[row["query-id"]].add(row["corpus-id"])
    agent = SearchAgent(SearchAssistant(index=index, num_results=10), retriever, Models.from_configs({}), Templates())
    ours, theirs = [], []
    for conversation in map(json.loads, (folder / "conversations.jsonl").read_text().splitlines()):
        dialogue = Dialogue(agent)
        for message in conversation["messages"] if conversation["domain"] == domain else ():
            if message["speaker"] != "user":
                continue
            answered = await dialogue.ask(message["text"])
            abstained[message["enrichments"]["Answerability"][0], NO_SUPPORT in answered.flags] += 1
            if wanted := relevant.get(message["task_id"]):
                found = {hit.provenance.get("document") or hit.id for hit in retriever.last.hits}
                ours.append(len(wanted & found) / len(wanted))
                theirs.append(len(wanted & await baseline(message["text"])) / len(wanted))
    say(f"{domain}: Recall@10 {mean(ours):.3f}; BM25 on the last turn {mean(theirs):.3f}; {len(ours)} questions")
    return mean(ours), mean(theirs)


async def measure(address, prefix, folder):
    abstained = Counter()
    async with AsyncOpenSearch(address, timeout=120) as opensearch:
        scores = {domain: await score(opensearch, prefix, folder, domain, abstained) for domain in DOMAINS}
    ratios = {"recall_vs_bm25": mean(s[0] for s in scores.values()) / mean(s[1] for s in scores.values())}
    ratios |= {f"recall_vs_bm25_{domain}": ours / theirs for domain, (ours, theirs) in scores.items()}
    for kind in sorted({kind for kind, _ in abstained}):
        total = abstained[kind, True] + abstained[kind, False]
        say(f"Abstained on {abstained[kind, True]} of {total} questions labelled {kind.lower()}")
        ratios[f"abstains_on_{kind.lower()}"] = abstained[kind, True] / total
    return ratios


def main():
    parser = common.parser(__doc__)
    parser.add_argument(
        "--keep", metavar="PREFIX", help="with the tests' variables set: keep the indices for next time"
    )
    options = parser.parse_args()
    folder, prefix = common.data_set(options, "mtrag"), options.keep or new_prefix()
    with common.servers() as servers:
        try:
            ratios = asyncio.run(measure(servers.opensearch, prefix, folder))
        finally:
            if not options.keep:
                remove_prefix(servers, prefix)
    common.finish(options, ratios)


if __name__ == "__main__":
    main()

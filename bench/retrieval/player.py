"""Plays one domain's conversations through the `search` agent.

It uses only what the first release has too, so that it can be run on that code as a script:
    player.py OPENSEARCH PREFIX FOLDER DOMAIN CACHE
"""

import array
import asyncio
import hashlib
import json
import sqlite3
import sys
import time
from pathlib import Path

from opensearchpy import AsyncOpenSearch

from turnlog.agents.config import SearchAssistant
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.agent import SearchAgent
from turnlog.testing import Dialogue


class Watched(Retriever):
    """Keeps the last results, since an agent that abstains names no sources."""

    async def search(self, *arguments, **options):
        self.last = await super().search(*arguments, **options)
        return self.last


def conversations(folder, domain):
    """Each as a list of the user's messages, with the annotators' answer to each as its "reference"."""
    for conversation in map(json.loads, (folder / "conversations.jsonl").read_text().splitlines()):
        if conversation["domain"] == domain:
            messages = conversation["messages"]
            yield [
                asked | {"reference": said["text"]} for asked, said in zip(messages[::2], messages[1::2], strict=True)
            ]


def cache_vectors(retriever, path):
    """Has the retriever's embedder keep its vectors in a file, by their model and their text."""
    embedder, database = retriever.embedders.get(), sqlite3.connect(path, timeout=60)
    database.execute("create table if not exists vectors (key text primary key, vector blob)")

    def cached(embed, prefix):
        async def vectors(texts):
            keys = [hashlib.sha256(f"{embedder.config.model}\n{prefix}{text}".encode()).hexdigest() for text in texts]
            rows = [database.execute("select key, vector from vectors where key = ?", [key]).fetchone() for key in keys]
            known = dict(filter(None, rows))
            if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
                made = [array.array("f", vector).tobytes() for vector in await embed(list(missing.values()))]
                known.update(zip(missing, made, strict=True))
                with database:
                    database.executemany("replace into vectors values (?, ?)", zip(missing, made, strict=True))
            return [array.array("f", known[key]).tolist() for key in keys]

        return vectors

    embedder.passages = cached(embedder.passages, embedder.config.passage_prefix)
    embedder.queries = cached(embedder.queries, embedder.config.query_prefix)
    return retriever


async def load(opensearch, retriever, prefix, folder, domain):
    corpus = folder / domain / "corpus_pooled.jsonl.gz"
    report = await ingest(opensearch, prefix, corpus, f"{prefix}-{domain}", embedders=retriever.embedders)
    for notice in report.notices:
        print(f"{domain}: {notice}", file=sys.stderr)


def documents_of(results):
    return [hit.provenance.get("document") or hit.id for hit in results.hits]


async def play(retriever, index, played):
    """What came of each question, by its id. Each conversation has the agent's own answers as its history."""
    agent = SearchAgent(SearchAssistant(index=index, num_results=10), retriever, Models.from_configs({}), Templates())
    outcomes = {}
    for conversation in played:
        dialogue = Dialogue(agent)
        for message in conversation:
            began, cpu_began = time.perf_counter(), time.process_time()
            answered = await dialogue.ask(message["text"])
            if answered.status != "answered":
                sys.exit(f"A question to {index} failed: {answered.error}")
            if "not_reranked" in answered.flags:
                sys.exit("The cross-encoder failed, so the figures would mean nothing.")
            outcomes[message["task_id"]] = {
                "found": documents_of(retriever.last),
                "text": answered.response,
                "abstained": "no_support" in answered.flags,
                "relevance": getattr(retriever.last, "relevance", None),
                "had_vectors": "keywords_only" not in answered.flags,
                "seconds": time.perf_counter() - began,
                "cpu_seconds": time.process_time() - cpu_began,
            }
    if not any(outcome["had_vectors"] for outcome in outcomes.values()):
        sys.exit(f"{index} was searched without vectors, so the figures would mean nothing.")
    return outcomes


async def main(address, prefix, folder, domain, cache):
    async with AsyncOpenSearch(address, timeout=120) as opensearch:
        retriever = cache_vectors(Watched(opensearch, prefix), cache)
        await load(opensearch, retriever, prefix, Path(folder), domain)
        print(json.dumps(await play(retriever, f"{prefix}-{domain}", conversations(Path(folder), domain))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""Recall across conversations: GET /v1/recall on LoCoMo beside BM25 over whole sessions, and its cost as history grows.

A language model wrote LoCoMo's dialogues, and its authors' annotators edited them and wrote the questions.
The route is scored with its default weights, without vectors and with them. Then each pair of speakers is scored with
weights chosen on the others. It takes some ten minutes, much of it to embed the turns.
"""

import asyncio
import sys
import time
from dataclasses import asdict
from statistics import median

from bench import common
from bench.common import say
from bench.recall.choice import HITS, Chooser, nominate
from bench.recall.data import Pair, mean_score, read_pairs, score
from tests.servers import new_prefix, remove_prefix
from tests.stack import Stack
from turnlog.agents.retrieval.config import DEFAULT_EMBEDDER
from turnlog.events.tasks import all_of
from turnlog.projector.projections.barrier import Barrier

PARTS = ("quality", "choice", "cost")
GROWTH = 10
LOADING_SECONDS = 3600


def grown(pair):
    """Its conversations ten times over, so that each word of a question is in ten times as many turns."""
    copies = {f"{name}-copy{copy}": turns for name, turns in pair.conversations.items() for copy in range(GROWTH)}
    return Pair(f"{pair.owner}-grown", copies, pair.questions)


async def load(stack, pairs):
    async def record(owner, name, turns):
        for said, replied in turns:
            await stack.client.as_user(owner).record(name, said, replied)

    for pair in pairs:
        kept = await stack.client.conversations(owner=pair.owner, max_results=1000)
        if (count := sum(each.num_interactions for each in kept.items)) == pair.turns:
            continue
        if count:
            sys.exit(f"The store {stack.prefix} was only partly loaded. Give --keep another prefix.")
        await all_of(record(pair.owner, *each) for each in pair.conversations.items())
    for projection in await stack.connection.projections():
        barrier = Barrier(stack.store, projection, LOADING_SECONDS)
        await barrier.read(lambda _: asyncio.sleep(0), searching=projection.projection.kinds)
        barrier.close()


async def routes(stack, pairs):
    """By name, a function from a pair and a text to the conversations of the hits."""
    keys = {pair: await stack.key(pair.owner) for pair in pairs}
    plain, semantic = [await stack.http(await stack.serve(semantic_history=each)) for each in (False, True)]

    def route(http, path, **more):
        async def find(pair, text):
            headers = {"Authorization": f"Bearer {keys[pair]}"}
            reply = await http.get(path, params={"q": text, "max_results": HITS, **more}, headers=headers)
            return [hit["interaction"]["conversation_id"] for hit in reply.raise_for_status().json()["hits"]]

        return find

    return {
        "words": route(plain, "/v1/recall"),
        "vectors": route(semantic, "/v1/recall"),
        "search": route(plain, "/v1/search"),
        "semantic_search": route(semantic, "/v1/search", semantic=True),
    }


async def whole_sessions(stack, pairs):
    """BM25 with OpenSearch's English analyzer. Each owner has an index, and so statistics, of their own."""
    mapping = {"properties": {"text": {"type": "text", "analyzer": "english"}}}
    for pair in pairs:
        index, lines = f"{stack.prefix}-sessions-{pair.owner}", []
        await stack.opensearch.indices.delete(index=index, params={"ignore_unavailable": "true"})
        await stack.opensearch.indices.create(index=index, body={"mappings": mapping})
        for name, turns in pair.conversations.items():
            lines += [{"index": {"_id": name}}, {"text": "\n".join(text for turn in turns for text in turn)}]
        assert not (await stack.opensearch.bulk(index=index, body=lines, params={"refresh": "true"}))["errors"]

    async def find(pair, text):
        body = {"size": 5, "_source": False, "query": {"match": {"text": text}}}
        reply = await stack.opensearch.search(index=f"{stack.prefix}-sessions-{pair.owner}", body=body)
        return [hit["_id"] for hit in reply["hits"]["hits"]]

    return find


def report(name, scores):
    mean = mean_score(scores)
    say(f"  {name:18} R@5 {mean.r_at_5:.3f}, Hit@1 {mean.hit_at_1:.3f}")
    return {f"{measure}_{name}": value for measure, value in mean._asdict().items()}


async def scored(finders, pairs):
    figures = {}
    for name, find in finders.items():
        scores = [score(asked, await find(pair, asked.text)) for pair in pairs for asked in pair.questions]
        figures |= report(name, scores)
    return figures


async def quality(stack, finders, pairs):
    say(f"{sum(len(pair.questions) for pair in pairs)} questions on {sum(pair.turns for pair in pairs)} turns:")
    bm25 = await whole_sessions(stack, pairs)
    figures = await scored({"words": finders["words"], "vectors": finders["vectors"], "bm25": bm25}, pairs)
    for name in ("words", "vectors"):
        for measure in ("r_at_5", "hit_at_1"):
            figures[f"{measure}_{name}_vs_bm25"] = figures[f"{measure}_{name}"] / figures[f"{measure}_bm25"]
    return figures


async def held_out(stack, pairs):
    nominated = {pair: [await nominate(stack.connection, pair, each) for each in pair.questions] for pair in pairs}
    chooser = Chooser(nominated)
    # In a thread, so that the roles go on answering the broker.
    chosen = {pair: await asyncio.to_thread(chooser.choose, [p for p in pairs if p is not pair]) for pair in pairs}
    say("Each pair with the weights chosen on the others:")
    for pair, weights in chosen.items():
        say(f"  {pair.owner}: {asdict(weights)}")
    figures = {}
    for name, with_vectors in (("words_held_out", False), ("vectors_held_out", True)):
        figures |= report(name, [each for pair in pairs for each in chooser.scores(pair, chosen[pair], with_vectors)])
    say(f"Chosen on all, for the defaults: {asdict(await asyncio.to_thread(chooser.choose, pairs))}")
    return figures


async def cost(finders, small, large):
    """The two owners take turns, so that both meet the same noise."""
    say(f"Milliseconds for a question, at {small.turns} turns and at {large.turns}, on {common.machine()}:")
    figures = {}
    for name in ("words", "vectors"):
        times = {small: [], large: []}
        for question in small.questions[::4]:
            for pair, taken in times.items():
                began = time.perf_counter()
                await finders[name](pair, question.text)
                taken.append(1000 * (time.perf_counter() - began))
        say(f"  {name:18} {common.spread(times[small])} and {common.spread(times[large])}")
        figures[f"cost_{name}_at_ten_times"] = median(times[large]) / median(times[small])
    return figures


async def measure(servers, prefix, pairs, parts):
    large, figures = grown(pairs[0]), {}
    async with Stack(servers, prefix, embedder=DEFAULT_EMBEDDER, semantic_history=True) as stack:
        await stack.start("writer", "projector")
        await load(stack, pairs)
        finders = await routes(stack, [*pairs, large])
        if "quality" in parts:
            figures |= await quality(stack, finders, pairs)
        if "choice" in parts:
            figures |= await held_out(stack, pairs)
        if "search" in parts:
            say("History search:")
            figures |= await scored({name: finders[name] for name in ("search", "semantic_search")}, pairs)
        if "cost" in parts:
            await load(stack, [large])
            figures |= await cost(finders, pairs[0], large)
    return figures


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--only", action="append", choices=(*PARTS, "search"), help="search is run only if named")
    parser.add_argument("--keep", metavar="PREFIX", help="with the tests' variables set: keep the store for next time")
    options = parser.parse_args()
    pairs, prefix = read_pairs(common.data_set(options, "locomo")), options.keep or new_prefix()
    with common.servers() as servers:
        try:
            figures = asyncio.run(measure(servers, prefix, pairs, options.only or PARTS))
        finally:
            if not options.keep:
                remove_prefix(servers, prefix)
    common.finish(options, figures)


if __name__ == "__main__":
    main()

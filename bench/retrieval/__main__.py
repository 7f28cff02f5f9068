"""The `search` agent with no language model: its recall, its quotes, its abstentions and its time for a question.

The data is the pooled subset of IBM's mt-rag-benchmark, whose annotators wrote the questions and the answers and
judged the passages. Each domain is reported with the settings chosen on the other.
Embedding the passages takes most of the time: some twenty minutes of one core.
"""

import asyncio
import tempfile
from dataclasses import asdict
from pathlib import Path
from statistics import mean, median

from opensearchpy import AsyncOpenSearch

from bench import common
from bench.common import percentile, say
from bench.retrieval.choice import Chooser, Remembering, remember_logits
from bench.retrieval.peers import first_release, plain_peers, unpack_release
from bench.retrieval.player import Watched, cache_vectors, load, play
from bench.retrieval.scores import Domain
from tests.servers import new_prefix, remove_prefix

DOMAINS = ("clapnq", "cloud")
TIMED_CONVERSATIONS = 8


def report(domain, ours, unreranked, bm25, fusion, release):
    """Says one domain's figures, and returns them."""
    peers = {"turnlog": ours, "unreranked": unreranked, "release": release, "fusion": fusion, "bm25": bm25}
    figures = {}
    for name, outcomes in peers.items():
        if outcomes is None:
            continue
        own = figures[name] = {f"recall_at_{depth}": domain.recall(outcomes, depth) for depth in (5, 10)}
        line = f"  {name:10} Recall@5 {own['recall_at_5']:.3f}, @10 {own['recall_at_10']:.3f}"
        if name not in ("fusion", "bm25"):
            own |= {"quotes": domain.quote_precision(outcomes), "overlap": domain.overlap(outcomes)}
            line += f"; relevant quotes {own['quotes']:.3f}, overlap {own['overlap']:.3f}; abstains on"
            for kind in ("UNANSWERABLE", "ANSWERABLE"):
                line += " {} of {} {}".format(*domain.abstentions(outcomes, kind), kind.lower())
        say(line)
    say(f"  turnlog    finds an unanswerable question the less relevant in {domain.separation(ours):.0%} of pairs")
    if release:
        both = [n for n in domain.labelled("ANSWERABLE") if not (ours[n]["abstained"] or release[n]["abstained"])]
        for name in ("turnlog", "release"):
            quotes, overlap = domain.quote_precision(peers[name], both), domain.overlap(peers[name], both)
            figures[name] |= {"answered_quotes": quotes, "answered_overlap": overlap}
            say(f"  {name:10} on the {len(both)} that both answer: relevant quotes {quotes:.3f}, overlap {overlap:.3f}")
    return figures


def ratios_of(figures, domains, outcomes):
    compared = {
        "recall_vs_bm25": ("recall_at_10", "bm25"),
        "recall_vs_fusion": ("recall_at_10", "fusion"),
        "recall_at_5_vs_fusion": ("recall_at_5", "fusion"),
        **{f"{score}_vs_release": (score, "release") for score in ("quotes", "overlap")},
        **{f"{score}_vs_release": (score, "release") for score in ("answered_quotes", "answered_overlap")},
    }
    ratios = {}
    for key, (score, peer) in compared.items():
        pairs = {name: (each["turnlog"][score], each[peer][score]) for name, each in figures.items() if peer in each}
        if pairs:
            ratios[key] = mean(ours for ours, _ in pairs.values()) / mean(theirs for _, theirs in pairs.values())
            ratios |= {f"{key}_{name}": ours / theirs for name, (ours, theirs) in pairs.items()}
    for kind in ("ANSWERABLE", "CONVERSATIONAL", "PARTIAL", "UNANSWERABLE"):
        abstained, asked = zip(*(domain.abstentions(outcomes[domain], kind) for domain in domains), strict=True)
        ratios[f"abstains_on_{kind.lower()}"] = sum(abstained) / sum(asked)
    return ratios


async def quality(opensearch, address, prefix, folder, domains, cache, release):
    remembering = Remembering(opensearch)
    retriever = remember_logits(cache_vectors(Watched(remembering, prefix), cache))
    without_cross_encoder = cache_vectors(Watched(remembering, prefix, cross_encoder=False), cache)
    chooser, figures, outcomes = Chooser(retriever, prefix), {}, {}
    for domain, other in (domains, domains[::-1]):
        tuning = await chooser.choose([other])
        say(f"{domain.name}, with the settings chosen on {other.name}: {asdict(tuning)}")
        retriever.tuning = without_cross_encoder.tuning = tuning
        index = f"{prefix}-{domain.name}"
        outcomes[domain] = await play(retriever, index, domain.conversations)
        unreranked = await play(without_cross_encoder, index, domain.conversations)
        bm25, fusion = await plain_peers(opensearch, retriever.embedders.get(), f"{index}-plain", domain)
        released = release and await first_release(release, address, f"{prefix}old", folder, domain, cache)
        figures[domain.name] = report(domain, outcomes[domain], unreranked, bm25, fusion, released)
    say(f"Chosen on both, for the defaults, and so not reported on: {asdict(await chooser.choose(domains))}")
    return ratios_of(figures, domains, outcomes)


async def timing(opensearch, prefix, domains):
    """With the default settings and nothing remembered, after one conversation has loaded the models."""
    retriever, timed = Watched(opensearch, prefix), []
    for domain in domains:
        index = f"{prefix}-{domain.name}"
        await play(retriever, index, domain.conversations[-1:])
        timed += (await play(retriever, index, domain.conversations[:TIMED_CONVERSATIONS])).values()
    seconds, cpu = [each["seconds"] for each in timed], mean(each["cpu_seconds"] for each in timed)
    say(f"{len(timed)} questions on {common.machine()}:")
    say(f"  the median took {median(seconds):.3f} s, and the slowest {max(seconds):.3f} s")
    say(f"  {cpu:.3f} s of the agent's CPU each, not counting OpenSearch's")
    return {"seconds_median": median(seconds), "seconds_p95": percentile(seconds, 0.95), "cpu_seconds": cpu}


async def measure(address, prefix, folder, options, scratch):
    domains, cache, ratios = [Domain(folder, name) for name in DOMAINS], options.vectors or scratch / "vectors", {}
    async with AsyncOpenSearch(address, timeout=120) as opensearch:
        for domain in domains:
            if options.only != "time" or not await opensearch.indices.exists(index=f"{prefix}-{domain.name}"):
                await load(opensearch, cache_vectors(Watched(opensearch, prefix), cache), prefix, folder, domain.name)
        if options.only != "time":
            if not (release := unpack_release(scratch / "release")):
                say("This copy has no git history, so the first release is left out.")
            ratios |= await quality(opensearch, address, prefix, folder, domains, cache, release)
        if options.only != "quality":
            ratios |= await timing(opensearch, prefix, domains)
    return ratios


def main():
    parser = common.parser(__doc__)
    parser.add_argument(
        "--keep", metavar="PREFIX", help="with the tests' variables set: keep the indices for next time"
    )
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="keep the vectors here for next time")
    parser.add_argument("--only", choices=("quality", "time"))
    options = parser.parse_args()
    folder, prefix = common.data_set(options, "mtrag"), options.keep or new_prefix()
    with common.servers() as servers, tempfile.TemporaryDirectory(prefix="turnlog-bench-") as scratch:
        try:
            ratios = asyncio.run(measure(servers.opensearch, prefix, folder, options, Path(scratch)))
        finally:
            for each in () if options.keep else (prefix, f"{prefix}old"):
                remove_prefix(servers, each)
    common.finish(options, ratios)


if __name__ == "__main__":
    main()

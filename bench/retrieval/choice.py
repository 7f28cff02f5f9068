"""Chooses the weights and thresholds on some domains, in three steps: ranking, quoting and abstaining."""

import itertools
import json
from dataclasses import replace
from statistics import mean

from bench.common import percentile
from bench.retrieval.player import documents_of
from turnlog.agents.caller import Caller
from turnlog.agents.retrieval import extractive
from turnlog.agents.retrieval.tuning import Tuning
from turnlog.agents.retrieval.weighted_query import EarlierTurn

RANKING = {"earlier_weight": (0.25, 0.35), "vector_share": (0.5, 0.6, 0.7), "feedback_weight": (0.0, 0.4)}
QUOTING = {"meaning_weight": (0.0, 1.0, 2.0, 4.0), "rank_penalty": (0.2, 0.4, 0.6)}
# The target is 10%, and another domain's questions will differ.
ANSWERABLE_GIVEN_UP = 0.07


class Remembering:
    """An OpenSearch client that asks for nothing twice, since most requests are the same under many settings."""

    def __init__(self, opensearch):
        self._opensearch = opensearch
        self._replies = {}
        self._documents = {}
        self.indices = opensearch.indices

    async def search(self, **request):
        key = hash(json.dumps(request))
        if key not in self._replies:
            self._replies[key] = json.dumps(await self._opensearch.search(**request))
        return json.loads(self._replies[key])

    async def mget(self, body, **options):
        wanted = [(doc["_index"], doc["_id"]) for doc in body["docs"]]
        if missing := [doc for doc, key in zip(body["docs"], wanted, strict=True) if key not in self._documents]:
            reply = await self._opensearch.mget(body={"docs": missing}, **options)
            self._documents |= {(doc["_index"], doc["_id"]): doc for doc in reply["docs"]}
        return {"docs": [self._documents[key] for key in wanted]}


def variations(tuning, grid):
    return [replace(tuning, **dict(zip(grid, values, strict=True))) for values in itertools.product(*grid.values())]


class Chooser:
    def __init__(self, retriever, prefix):
        self._retriever = retriever
        self._prefix = prefix
        self._recalls = {}

    async def choose(self, domains):
        """Looks at these domains and at no other."""
        ranked = {t: mean([await self._recall(domain, t) for domain in domains]) for t in variations(Tuning(), RANKING)}
        tuning = max(ranked, key=ranked.get)
        found = {domain: await self._material(domain, tuning) for domain in domains}
        tuning = max(variations(tuning, QUOTING), key=lambda t: mean(quality(d, found[d], t) for d in domains))
        supports = [
            extractive.support(domain.questions[name]["text"], results, closeness)
            for domain in domains
            for name, (results, _, closeness) in found[domain].items()
        ]
        known = [each for each in supports if each is not None]
        return replace(tuning, least_support=round(percentile(known, ANSWERABLE_GIVEN_UP), 2))

    async def _search(self, domain, tuning, names):
        self._retriever.tuning = tuning
        index, caller = f"{self._prefix}-{domain.name}", Caller(owner="bench")
        return {
            name: await self._retriever.search(
                index, text, caller=caller, earlier=[EarlierTurn(each) for each in earlier], size=10
            )
            for name, text, earlier in domain.turns()
            if name in names
        }

    async def _recall(self, domain, tuning):
        if (domain, tuning) not in self._recalls:
            found = await self._search(domain, tuning, {name for name in domain.questions if domain.relevant[name]})
            outcomes = {name: {"found": documents_of(results)} for name, results in found.items()}
            self._recalls[domain, tuning] = domain.recall(outcomes, 5) + domain.recall(outcomes, 10)
        return self._recalls[domain, tuning]

    async def _material(self, domain, tuning):
        """For each answerable question, all that quoting starts from."""
        material = {}
        for name, results in (await self._search(domain, tuning, set(domain.labelled("ANSWERABLE")))).items():
            sentences = extractive.candidates(domain.questions[name]["text"], results)
            closeness = await self._retriever.closeness(results, extractive.worth_embedding(sentences))
            material[name] = results, sentences, closeness
        return material


def quality(domain, material, tuning):
    outcomes = {}
    for name, (results, sentences, closeness) in material.items():
        text = extractive.cited(extractive.best_sentences(sentences, results, closeness, tuning))
        outcomes[name] = {"found": documents_of(results), "text": text, "abstained": False}
    return domain.quote_precision(outcomes) + domain.overlap(outcomes)

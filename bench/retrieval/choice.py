"""Chooses the weights and thresholds on some domains, in four steps: ranking, reranking, quoting and abstaining."""

import itertools
import json
from dataclasses import replace
from statistics import mean

from bench.common import percentile
from bench.retrieval.player import documents_of
from turnlog.agents.caller import Caller
from turnlog.agents.retrieval import extractive
from turnlog.agents.retrieval.relevance import GREATEST_LOGIT
from turnlog.agents.retrieval.tuning import Tuning
from turnlog.agents.retrieval.weighted_query import EarlierTurn

RANKING = {"earlier_weight": (0.25, 0.35), "vector_share": (0.5, 0.6, 0.7)}
# Not 0: without it, a long run of follow-ups loses its subject.
SUBJECT = {"subject_weight": (0.15, 0.3)}
# No higher: on a manual asked in other words than its own, a greater share ranked worse than none.
RERANKING = {"cross_encoder_share": (0.4, 0.5, 0.6)}
QUOTING = {"meaning_weight": (0.0, 1.0, 2.0, 4.0), "rank_penalty": (0.2, 0.4, 0.6)}
# The target is 10%, and another domain's questions will differ.
ANSWERABLE_GIVEN_UP = 0.08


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


def remember_logits(retriever):
    """Has the retriever's cross-encoder read nothing twice."""
    read, known = retriever.cross_encoder.logits, {}

    async def logits(query, texts):
        if missing := [text for text in texts if (query, text) not in known]:
            known.update(zip([(query, text) for text in missing], await read(query, missing), strict=True))
        return [known[query, text] for text in texts]

    retriever.cross_encoder.logits = logits
    return retriever


def variations(tuning, grid):
    return [replace(tuning, **dict(zip(grid, values, strict=True))) for values in itertools.product(*grid.values())]


class Chooser:
    def __init__(self, retriever, prefix):
        self._retriever = retriever
        self._prefix = prefix
        self._recalls = {}

    async def choose(self, domains):
        """Looks at these domains and at no other."""
        start = Tuning(subject_weight=max(SUBJECT["subject_weight"]))
        tuning = await self._best_ranking(domains, variations(start, RANKING), reranked=False)
        tuning = await self._best_ranking(domains, variations(tuning, SUBJECT), reranked=False)
        tuning = await self._best_ranking(domains, variations(tuning, RERANKING), reranked=True)
        found = {domain: await self._material(domain, tuning, reranked=True) for domain in domains}
        tuning = max(variations(tuning, QUOTING), key=lambda t: mean(overlap(d, found[d], t) for d in domains))
        supports = [
            extractive.support(domain.questions[name]["text"], results, closeness)
            for domain in domains
            for name, (results, _, closeness) in (await self._material(domain, tuning, reranked=False)).items()
        ]
        known = [each for each in supports if each is not None]
        tuning = replace(tuning, least_support=round(percentile(known, ANSWERABLE_GIVEN_UP), 2))
        return replace(tuning, least_relevance=least_relevance(found, tuning))

    async def _best_ranking(self, domains, tunings, reranked):
        recalls = {t: mean([await self._recall(domain, t, reranked) for domain in domains]) for t in tunings}
        return max(recalls, key=recalls.get)

    async def _search(self, domain, tuning, names, reranked):
        self._retriever.tuning = tuning
        index, options = f"{self._prefix}-{domain.name}", {"caller": Caller(owner="bench"), "for_quoting": reranked}
        return {
            name: await self._retriever.search(index, text, earlier=list(map(EarlierTurn, earlier)), size=10, **options)
            for name, text, earlier in domain.turns()
            if name in names
        }

    async def _recall(self, domain, tuning, reranked):
        if (key := (domain, tuning, reranked)) not in self._recalls:
            judged = {name for name in domain.questions if domain.relevant[name]}
            found = await self._search(domain, tuning, judged, reranked)
            outcomes = {name: {"found": documents_of(results)} for name, results in found.items()}
            self._recalls[key] = domain.recall(outcomes, 5) + domain.recall(outcomes, 10)
        return self._recalls[key]

    async def _material(self, domain, tuning, reranked):
        """For each answerable question, all that quoting starts from."""
        material = {}
        for name, results in (await self._search(domain, tuning, set(domain.labelled("ANSWERABLE")), reranked)).items():
            sentences = extractive.candidates(domain.questions[name]["text"], results)
            closeness = await self._retriever.closeness(results, extractive.worth_embedding(sentences))
            material[name] = results, sentences, closeness
        return material


def least_relevance(found, tuning):
    """The bar that gives up the agreed share of the answerable, counting those that are given up at any bar."""
    no_bar = replace(tuning, least_relevance=-GREATEST_LOGIT)
    relevances = [
        results.relevance
        if extractive.is_supported(domain.questions[name]["text"], results, closeness, no_bar)
        else -GREATEST_LOGIT
        for domain, material in found.items()
        for name, (results, _, closeness) in material.items()
        if results.relevance is not None
    ]
    return round(percentile(relevances, ANSWERABLE_GIVEN_UP), 2)


def overlap(domain, material, tuning):
    """Not the share of relevant quotes too: that rises by quoting less, which leaves out more answers."""
    outcomes = {}
    for name, (results, sentences, closeness) in material.items():
        text = extractive.cited(extractive.best_sentences(sentences, results, closeness, tuning))
        outcomes[name] = {"text": text, "abstained": False}
    return domain.overlap(outcomes)

"""Chooses the ranking's weights on some pairs of speakers, to score them on another."""

import itertools
from dataclasses import replace
from functools import cache

from bench.recall.data import mean_score, score
from turnlog.projector.queries.ranking import Weights, rank
from turnlog.projector.queries.search import Filters
from turnlog.service.app.account import Account
from turnlog.service.app.query_words import query_words
from turnlog.service.app.semantic_search import near_turns

HITS = 20
_FOR_WORDS = {"context": (0.0, 0.15, 0.3, 0.6), "reach": (4, 16, 64), "phrase": (0.0, 0.15, 0.3)}
_MEANING = (0.15, 0.25, 0.35, 0.5)


async def nominate(backend, pair, question):
    """What the route would rank: by words alone, and with vectors."""
    account, filters = Account(backend, pair.owner), Filters(pair.owner)
    recall, words = await (await backend.queries()).recall(), query_words(question.text)
    near = await near_turns(backend, question.text, filters)
    return [await account.readable_candidates(recall, words, each, filters) for each in ([], near)]


class Chooser:
    """`nominated` has, for each pair, what `nominate` gave for each of its questions."""

    def __init__(self, nominated):
        self._nominated = nominated
        self.scores = cache(self._scores)

    def _scores(self, pair, weights, with_vectors):
        return [
            score(question, [item.conversation_id for item, _ in rank(candidates[with_vectors], weights)[:HITS]])
            for question, candidates in zip(pair.questions, self._nominated[pair], strict=True)
        ]

    def choose(self, pairs):
        """Looks at these pairs and at no other. The words' weights come first, and then the vectors' share."""

        def best(choices, with_vectors):
            def quality(weights):
                return sum(mean_score([each for pair in pairs for each in self.scores(pair, weights, with_vectors)]))

            return max(choices, key=quality)

        grid = [dict(zip(_FOR_WORDS, values, strict=True)) for values in itertools.product(*_FOR_WORDS.values())]
        for_words = best([Weights(**each) for each in grid], False)
        return best([replace(for_words, meaning=share) for share in _MEANING], True)

"""What the built-in cross-encoder is shown, and what is made of its logits. Pure."""

from collections.abc import Sequence

from turnlog.agents.retrieval.embedders import passage_text
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.words import stems

# The model's logits lie within this of 0.
GREATEST_LOGIT = 12.0

_WORDS_A_BLOCK, _BLOCKS_SHOWN = 25, 4
_MOST_CHARACTERS = 20_000
# In 15 passages of 10,000, or in 7 of 1,000.
_RARE = 0.7
# A follow-up's logit keeps this part as it was asked, because the words that complete it may be the wrong ones.
_AS_ASKED = 0.25
# A passage that has nothing to do with a subject has about this logit for it. This part of the excess is taken off.
_UNRELATED, _SUBJECTS_PART = -8.0, 0.25


def excerpt(hit: ScoredPassage, results: Results) -> str:
    """The title, and the hundred words that hold most of the question. The model's time grows with what it reads."""
    words = passage_text("", hit.full_text[:_MOST_CHARACTERS]).split()
    blocks = [" ".join(words[at : at + _WORDS_A_BLOCK]) for at in range(0, len(words), _WORDS_A_BLOCK)]
    asked = [stems(block, results.language) & results.rarity.keys() for block in blocks]

    def worth(start: int) -> float:
        held = set[str]().union(*asked[start : start + _BLOCKS_SHOWN])
        return sum(rarity for word, rarity in results.rarity.items() if word in held)

    start = max(range(len(blocks) - _BLOCKS_SHOWN + 1), key=worth, default=0)
    return passage_text(hit.title, " ".join(blocks[start : start + _BLOCKS_SHOWN]))


def blended(hits: Sequence[ScoredPassage], logits: Sequence[float], share: float) -> list[float]:
    """Each hit's new score. Those past the last logit stay behind the rest.

    The fused score keeps a part, because it knows of the earlier turns and the logits do not.
    """
    scaled = [min(max(0.5 + logit / (2 * GREATEST_LOGIT), 0.0), 1.0) for logit in logits]
    scaled += [0.0] * (len(hits) - len(scaled))
    return [(1 - share) * hit.score + share * own for hit, own in zip(hits, scaled, strict=True)]


def names_its_subject(best: str, results: Results) -> bool:
    """Whether the question has a rare word that this excerpt holds, and so needs no earlier turn to be understood."""
    held = stems(best, results.language)
    return any(rarity >= _RARE and word in held for word, rarity in results.rarity.items())


def both_ways(as_asked: float, completed: float) -> float:
    """A passage's logit for a follow-up, from those for its two forms."""
    return _AS_ASKED * as_asked + (1 - _AS_ASKED) * completed


def beyond_its_subject(logit: float, for_the_subject: float) -> float:
    """Any passage on Ebola does well for "Is Ebola over?", so what it earns for "Ebola" alone counts against it."""
    return max(logit - _SUBJECTS_PART * max(for_the_subject - _UNRELATED, 0.0), -GREATEST_LOGIT)

"""LoCoMo as owners, conversations and questions, and the scores of a ranking."""

import gzip
import json
import re
from dataclasses import dataclass
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple


class Question(NamedTuple):
    text: str
    evidence: frozenset[str]
    """The conversations that hold the answer."""


@dataclass(frozen=True, eq=False)
class Pair:
    """Two speakers, stored as one owner."""

    owner: str
    conversations: dict[str, list[tuple[str, str]]]
    questions: list[Question]

    @property
    def turns(self):
        return sum(map(len, self.conversations.values()))


class Score(NamedTuple):
    r_at_5: float
    hit_at_1: float


def read_pairs(folder):
    samples = json.loads(gzip.decompress((folder / "half.json.gz").read_bytes()))
    return [_pair(f"pair{number}", sample) for number, sample in enumerate(samples)]


def _pair(owner, sample):
    """A question whose evidence names no session that exists cannot be scored, and is left out."""
    conversations = {}
    for key, speeches in sample["conversation"].items():
        if session := re.fullmatch(r"session_(\d+)", key):
            said = [f"{speech['speaker']}: {speech['text']}" for speech in speeches]
            conversations[f"{owner}-{session[1]}"] = list(zip_longest(said[::2], said[1::2], fillvalue=""))
    questions = []
    for asked in sample["qa"]:
        named = {f"{owner}-{number}" for number in re.findall(r"D:?(\d+):", " ".join(asked["evidence"]))}
        if evidence := frozenset(named & conversations.keys()):
            questions.append(Question(asked["question"], evidence))
    return Pair(owner, conversations, questions)


def score(question, found):
    """`found` is the conversation of each hit, best first."""
    first = list(dict.fromkeys(found))[:5]
    share = len(question.evidence.intersection(first)) / len(question.evidence)
    return Score(share, float(bool(first) and first[0] in question.evidence))


def mean_score(scores):
    return Score(*map(fmean, zip(*scores, strict=True)))

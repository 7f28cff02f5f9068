"""A domain's questions with their judgements, and the scores of what came of them."""

import csv
import re
from collections import Counter, defaultdict
from statistics import mean

from bench.retrieval.player import conversations

CITATION = re.compile(r"\[(\d+)\]")


class Domain:
    def __init__(self, folder, name):
        self.name = name
        self.corpus = folder / name / "corpus_pooled.jsonl.gz"
        self.conversations = list(conversations(folder, name))
        self.questions = {message["task_id"]: message for each in self.conversations for message in each}
        self.relevant = defaultdict(set)
        for row in csv.DictReader((folder / name / "qrels.tsv").read_text().splitlines(), delimiter="\t"):
            self.relevant[row["query-id"]].add(row["corpus-id"])

    def turns(self):
        """Each question's id and text, and the texts of those before it."""
        for conversation in self.conversations:
            texts = [message["text"] for message in conversation]
            for position, message in enumerate(conversation):
                yield message["task_id"], message["text"], texts[:position]

    def labelled(self, kind):
        return [name for name, asked in self.questions.items() if asked["enrichments"]["Answerability"][0] == kind]

    def recall(self, outcomes, depth):
        judged = [(self.relevant[name], outcomes[name]["found"]) for name in self.questions if self.relevant[name]]
        return mean(len(wanted.intersection(found[:depth])) / len(wanted) for wanted, found in judged)

    def quote_precision(self, outcomes, among=None):
        """The share of an answer's quotes that come from a relevant passage. An abstention scores 0."""

        def precision(name):
            quoted = [outcomes[name]["found"][int(n) - 1] for n in CITATION.findall(outcomes[name]["text"])]
            return mean(document in self.relevant[name] for document in quoted) if quoted else 0

        return mean(map(precision, among or self.labelled("ANSWERABLE")))

    def overlap(self, outcomes, among=None):
        """The F1 of an answer's words against the annotators' answer. An abstention scores 0."""

        def f1(name):
            ours, theirs = words(outcomes[name]["text"]), words(self.questions[name]["reference"])
            return 0 if outcomes[name]["abstained"] else 2 * (ours & theirs).total() / (ours.total() + theirs.total())

        return mean(map(f1, among or self.labelled("ANSWERABLE")))

    def abstentions(self, outcomes, kind):
        """How many, and of how many."""
        return sum(outcomes[name]["abstained"] for name in self.labelled(kind)), len(self.labelled(kind))

    def separation(self, outcomes):
        """How often an unanswerable question has a lower relevance than an answerable one. No bar enters into it."""
        unanswerable, answerable = (
            [outcomes[name]["relevance"] for name in self.labelled(kind) if outcomes[name]["relevance"] is not None]
            for kind in ("UNANSWERABLE", "ANSWERABLE")
        )
        return mean(low < high for low in unanswerable for high in answerable)


def words(text):
    return Counter(re.findall(r"\w+", CITATION.sub("", text).lower()))

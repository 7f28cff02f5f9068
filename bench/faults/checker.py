"""Reads the raw topics and indices of a stopped store, and holds them against what was acknowledged."""

import copy
import json
import urllib.request
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from confluent_kafka.admin import AdminClient

from tests.outsider import consume, from_avro

KINDS = ("lost", "duplicated", "misordered", "miscounted", "undeleted")


@dataclass
class Observed:
    logs: dict  # by conversation: (record name, fields)
    answers: dict  # by conversation: question ids, as the answers topic has them
    conversations: dict  # documents, by conversation
    interactions: dict  # by conversation: documents
    topics: set  # the conversations that have one


def observe(kafka, opensearch, prefix):
    listed = AdminClient({"bootstrap.servers": kafka}).list_topics(timeout=60).topics
    ours = [name for name in listed if name.startswith(f"{prefix}.c.")]
    wanted = [*ours, *(f"{prefix}.{name}" for name in ("catalog", "archive", "answers"))]
    records = defaultdict(list)
    for message in consume(kafka, [(name, number) for name in wanted for number in listed[name].partitions]):
        records[message.topic().removeprefix(f"{prefix}.")].append(message)
    catalog, chunks = (
        {each.key().decode(): each.value() for each in records[name] if each.key()} for name in ("catalog", "archive")
    )
    logs, answers, interactions = {}, defaultdict(list), defaultdict(list)
    for key, value in catalog.items():
        name, entry = key.removeprefix("c:"), json.loads(value)
        if entry["state"] == "live":
            topic = f"c.{name}" + (f".{entry['generation']}" if entry["generation"] > 1 else "")
            values = [message.value() for message in records[topic]]
        else:
            values = [value for n in range(1000) for value in _unpacked(chunks.get(f"{name}/{n}") or b"")]
        logs[name] = list(map(from_avro, values))
    for message in records["answers"]:
        answers[message.key().decode()].append(from_avro(message.value())[1]["question_id"])
    for source in _documents(opensearch, f"{prefix}-interactions", "interaction_id"):
        interactions[source["conversation_id"]].append(source)
    conversations = {
        each["conversation_id"]: each for each in _documents(opensearch, f"{prefix}-conversations", "conversation_id")
    }
    return Observed(logs, answers, conversations, interactions, {name.split(".")[2] for name in ours})


def _unpacked(chunk):
    while chunk:
        size = int.from_bytes(chunk[:4])
        yield chunk[4 : 4 + size]
        chunk = chunk[4 + size :]


def _documents(opensearch, index, key):
    def post(path, body=None):
        request = urllib.request.Request(
            f"{opensearch}/{index}/{path}", body and json.dumps(body).encode(), method="POST"
        )
        request.add_header("Content-Type", "application/json")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)

    post("_refresh")
    body = {"size": 2000, "sort": [key]}
    while hits := post("_search", body)["hits"]["hits"]:
        yield from (hit["_source"] for hit in hits)
        body["search_after"] = hits[-1]["sort"]


def count_faults(acknowledged, deleted, seen):
    """`acknowledged` has each conversation's (question id, number), in the order sent."""
    found = Counter(dict.fromkeys(KINDS, 0))
    for name in deleted:
        left = (seen.logs.get(name), name in seen.topics, name in seen.conversations, seen.interactions.get(name))
        found["undeleted"] += any(left)
    for name in acknowledged.keys() - deleted:
        found.update(_faults_of(acknowledged[name], name, seen))
    return found


def _faults_of(sent, name, seen):
    log, order = seen.logs.get(name, []), [question for question, _ in sent]
    asked = [event for kind, event in log if kind == "QuestionAsked"]
    outcomes = [event for _, event in log if "question_id" in event]
    documents = sorted(seen.interactions.get(name, []), key=lambda document: document["number"])
    found = Counter()
    for ids in (
        [event["event_id"] for event in asked],
        [event["question_id"] for event in outcomes],
        seen.answers.get(name, []),
        [document["event_id"] for document in documents],
    ):
        found["lost"] += len(set(order) - set(ids))
        found["duplicated"] += len(ids) - len(set(ids) & set(order))
        found["misordered"] += [each for each in dict.fromkeys(ids) if each in order] != [
            each for each in order if each in ids
        ]
    found["misordered"] += [event["number"] for _, event in log] != list(range(1, len(log) + 1))
    found["misordered"] += sum(dict(sent).get(event["event_id"]) != event["number"] for event in asked)
    found["misordered"] += sum(not event.get("text", "").endswith(f" after {n}") for n, event in enumerate(outcomes))
    responses = {event["question_id"]: event.get("text") for event in outcomes}
    found["miscounted"] += sum(document["response"] != responses.get(document["event_id"]) for document in documents)
    counts = seen.conversations.get(name, {})
    last = counts.get("last_interaction_time")
    found["miscounted"] += counts.get("num_interactions") != len(asked)
    found["miscounted"] += (last and datetime.fromisoformat(last)) != max(
        (e["occurred_at"] for e in asked), default=None
    )
    return found


def catches_planted_faults(acknowledged, deleted, seen):
    """For each kind, whether one fault of it, planted in a copy of what was read, is counted."""
    name, before = min(acknowledged.keys() - deleted), count_faults(acknowledged, deleted, seen)
    plants = {
        "lost": lambda copied: copied.logs[name].pop(),
        "duplicated": lambda copied: copied.answers[name].append(copied.answers[name][0]),
        "misordered": lambda copied: copied.answers[name].reverse(),
        "miscounted": lambda copied: copied.conversations[name].update(num_interactions=0),
        "undeleted": lambda copied: copied.topics.add(min(deleted)),
    }
    caught = {}
    for kind, plant in plants.items():
        plant(copied := copy.deepcopy(seen))
        caught[kind] = count_faults(acknowledged, deleted, copied)[kind] > before[kind]
    return caught

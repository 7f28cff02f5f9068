"""Reads the raw topics and indices of a stopped store, and holds them against what was acknowledged.

It imports nothing of turnlog, so that a fault in turnlog's readers cannot hide one in its writer.
"""

import copy
import json
import re
import urllib.request
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from bench.faults.ledger import SECRET, Ledger
from tests.outsider import consume, from_avro

KINDS = ("lost", "duplicated", "misordered", "miscounted", "undeleted")
_SECRET = re.compile(SECRET.encode() + rb" ([a-z0-9-]+);")


class Anomaly(NamedTuple):
    kind: str
    subject: str
    detail: str

    def __str__(self):
        return ": ".join(self)


@dataclass
class Observed:
    logs: dict  # by conversation: (record name, fields)
    answers: dict  # by conversation: question ids, as the answers topic has them
    conversations: dict  # documents, by conversation
    interactions: dict  # by conversation: documents
    orphans: set  # topics that are no live conversation's
    archived: dict  # by conversation: the keys of the archive that still have a value
    secrets: dict  # by conversation: where its marked text is


def topic_of(prefix, name, entry):
    return f"{prefix}.c.{name}" + (f".{entry['generation']}" if entry["generation"] > 1 else "")


def _list_topics(kafka):
    return AdminClient({"bootstrap.servers": kafka, "log_level": 0}).list_topics(timeout=60).topics


def _read(kafka, listed, names):
    return consume(kafka, [(name, number) for name in names for number in listed[name].partitions])


def _compacted(records):
    """What the broker's cleaner will leave: the last record of each key, unless it is a tombstone."""
    last = {record.key().decode(): record for record in records if record.key()}
    return {key: record for key, record in last.items() if record.value() is not None}


def _entries(catalog):
    return {
        key.removeprefix("c:"): json.loads(record.value()) | {"shard": record.partition()}
        for key, record in catalog.items()
        if key.startswith("c:")
    }


def _orphans(prefix, listed, entries):
    owned = {topic_of(prefix, name, entry) for name, entry in entries.items() if entry["state"] == "live"}
    return {topic for topic in listed if topic.startswith(f"{prefix}.c.")} - owned


def orphan_topics(kafka, prefix):
    listed = _list_topics(kafka)
    return _orphans(prefix, listed, _entries(_compacted(_read(kafka, listed, [f"{prefix}.catalog"]))))


def observe(kafka, opensearch, prefix):
    listed, topics = _list_topics(kafka), defaultdict(list)
    catalog, archive = (_compacted(_read(kafka, listed, [f"{prefix}.{name}"])) for name in ("catalog", "archive"))
    for record in _read(kafka, listed, [name for name in listed if name.startswith(f"{prefix}.c.")]):
        topics[record.topic()].append(record)
    entries, chunks = _entries(catalog), {(each.partition(), each.offset()): each.value() for each in archive.values()}
    seen = Observed({}, defaultdict(list), {}, defaultdict(list), _orphans(prefix, listed, entries), {}, {})

    for name, entry in entries.items():
        if entry["state"] == "live":
            records = topics.get(topic_of(prefix, name, entry), ())
            values = [record.value() for record in records if record.offset() >= entry.get("start", 0)]
        else:
            parts = (chunks.get((entry["shard"], offset), b"") for offset in entry.get("chunks", ()))
            values = [value for chunk in parts for value in _unpacked(chunk)]
        seen.logs[name] = list(map(from_avro, values))
    for key in archive:
        seen.archived.setdefault(key.partition("/")[0], []).append(key)
    for record in (*catalog.values(), *archive.values(), *(each for log in topics.values() for each in log)):
        for name in _SECRET.findall(record.value() or b""):
            seen.secrets[name.decode()] = f"{record.topic()}, partition {record.partition()}, offset {record.offset()}"
    for record in _read(kafka, listed, [f"{prefix}.answers"]):
        seen.answers[record.key().decode()].append(from_avro(record.value())[1]["question_id"])
    for source in _documents(opensearch, f"{prefix}-interactions", "interaction_id"):
        seen.interactions[source["conversation_id"]].append(source)
    for source in _documents(opensearch, f"{prefix}-conversations", "conversation_id"):
        seen.conversations[source["conversation_id"]] = source
    return seen


def _unpacked(chunk):
    start = 0
    while start < len(chunk):
        end = start + 4 + int.from_bytes(chunk[start : start + 4])
        yield chunk[start + 4 : end]
        start = end


def _documents(opensearch, index, key):
    """All that have the key. A deleted one leaves a tombstone without it."""

    def post(path, body=None):
        request = urllib.request.Request(
            f"{opensearch}/{index}/{path}", body and json.dumps(body).encode(), method="POST"
        )
        request.add_header("Content-Type", "application/json")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)

    post("_refresh")
    body = {"size": 2000, "sort": [key], "query": {"exists": {"field": key}}}
    while hits := post("_search", body)["hits"]["hits"]:
        yield from (hit["_source"] for hit in hits)
        body["search_after"] = hits[-1]["sort"]


def anomalies(ledger, seen):
    for topic in sorted(seen.orphans):
        yield Anomaly("undeleted", topic, "the topic is no live conversation's")
    for name in sorted(ledger.deleted):
        remains = {
            "a log": len(seen.logs.get(name, ())),
            "keys of the archive": seen.archived.get(name),
            "its text": seen.secrets.get(name),
            "its document": name in seen.conversations,
            "interactions' documents": len(seen.interactions.get(name, ())),
        }
        yield from (Anomaly("undeleted", name, f"{what}: {found}") for what, found in remains.items() if found)
    for name in sorted(ledger.kept):
        for kind, detail in _faults_of(ledger.questions[name], name, seen):
            yield Anomaly(kind, name, detail)


def _compared(where, found, expected):
    counts, wanted = Counter(found), set(expected)
    for each in expected:
        if each not in counts:
            yield "lost", f"{each} is not among {where}"
    for each, count in counts.items():
        if count > (each in wanted):
            yield "duplicated", f"{each} is {count} times among {where}, and should be {int(each in wanted)}"
    if [each for each in counts if each in wanted] != [each for each in expected if each in counts]:
        yield "misordered", where


def _faults_of(sent, name, seen):
    log, order, numbers = seen.logs.get(name, []), [each.event_id for each in sent], dict(sent)
    asked = [event for kind, event in log if kind == "QuestionAsked"]
    outcomes = [event for _, event in log if "question_id" in event]
    documents = sorted(seen.interactions.get(name, []), key=lambda document: document["number"])
    yield from _compared("the log's questions", [event["event_id"] for event in asked], order)
    yield from _compared("the log's outcomes", [event["question_id"] for event in outcomes], order)
    yield from _compared("the documents", [document["event_id"] for document in documents], order)
    yield from _compared("the answers topic's", seen.answers.get(name, []), [each for each in order if numbers[each]])

    if [event["number"] for _, event in log] != list(range(1, len(log) + 1)):
        yield "misordered", "the log's numbers"
    for event in asked:
        if numbers.get(event["event_id"]) not in (None, event["number"]):
            yield "misordered", f"{event['event_id']} is not the number that its receipt gave"
    texts = {event["event_id"]: event["text"] for event in asked}
    for earlier, event in enumerate(outcomes):
        if event.get("text") != f"{texts.get(event['question_id'])} after {earlier}":
            failure = f" (it failed: {event['code']})" if "code" in event else ""
            yield "misordered", f"event {event['number']} is no answer that saw {earlier} earlier ones{failure}"

    responses = {event["question_id"]: event.get("text") for event in outcomes}
    for document in documents:
        if document["response"] != responses.get(document["event_id"]):
            yield "miscounted", f"the document of {document['event_id']} has another response than the log"
    counts = seen.conversations.get(name, {})
    if counts.get("num_interactions") != len(asked):
        yield "miscounted", f"num_interactions is {counts.get('num_interactions')}, and should be {len(asked)}"
    last = counts.get("last_interaction_time")
    if (last and datetime.fromisoformat(last)) != max((event["occurred_at"] for event in asked), default=None):
        yield "miscounted", "last_interaction_time"


def catches_planted_faults(ledger, seen):
    """Whether each of several faults, planted in a copy of what was read of two conversations, is counted."""
    kept = min(name for name in ledger.kept if len(seen.answers.get(name, ())) > 1)
    deleted = min(ledger.deleted)
    small = Ledger({kept: ledger.questions[kept]}, {deleted})
    tables = (seen.logs, seen.answers, seen.conversations, seen.interactions)
    sample = Observed(*({kept: table[kept]} if kept in table else {} for table in tables), set(), {}, {})
    plants = {
        "a lost event": ("lost", lambda copied: copied.logs[kept].pop()),
        "a repeated answer": ("duplicated", lambda copied: copied.answers[kept].append(copied.answers[kept][0])),
        "swapped answers": ("misordered", lambda copied: copied.answers[kept].reverse()),
        "a wrong count": ("miscounted", lambda copied: copied.conversations[kept].update(num_interactions=0)),
        "an orphan topic": ("undeleted", lambda copied: copied.orphans.add(deleted)),
        "a deleted chunk": ("undeleted", lambda copied: copied.archived.update({deleted: [f"{deleted}/0"]})),
        "deleted text": ("undeleted", lambda copied: copied.secrets.update({deleted: "the archive"})),
    }

    def count(kind, observed):
        return sum(anomaly.kind == kind for anomaly in anomalies(small, observed))

    caught = {}
    for fault, (kind, plant) in plants.items():
        plant(copied := copy.deepcopy(sample))
        caught[fault] = count(kind, copied) > count(kind, sample)
    return caught

"""The inbox as another service sees it. The producers and consumers here use nothing of turnlog but its schemas."""

import asyncio
import gzip
import json
from collections import defaultdict

import pytest
from confluent_kafka import Producer

from tests.outsider import avro, consume, from_avro
from tests.stack import new_id, until


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start()
    return module_stack


QUESTION = avro("QuestionAsked", conversation_id="c", text="some words")
BAD = {
    "garbage": (b"\xff\xfe\x00nonsense", "malformed", "neither"),
    "null": (None, "malformed", "neither"),
    "truncated": (QUESTION[:-12], "truncated", "truncated"),
    "unknown schema": (b"\xc3\x01" + bytes(8) + QUESTION[10:], "unknown_schema", "unknown schema"),
    "missing field": (b'{"type": "question", "conversation_id": "c"}', "missing_field", "text"),
    "unknown type": (b'{"type": "quest"}', "invalid_field", "type"),
    "surrogate": (b'{"type": "question", "conversation_id": "c", "text": "\\ud800"}', "invalid_text", "text"),
    "not utf-8": (b'{"type": "question", "conversation_id": "c", "text": "\xe9"}', "invalid_text", "UTF-8"),
    "deep": (b'{"type": "question", "attributes": ' + b"[" * 100_000, "malformed", "JSON"),
    "too large": (avro("QuestionAsked", conversation_id="c", text="x" * 950_000), "too_large", "size limit"),
}


@pytest.mark.parametrize("case", BAD)
async def test_bad_input_is_rejected_with_its_cause_and_holds_nothing_up(store, case):
    (value, code, cause), key = BAD[case], new_id().encode()
    await store.produce(value, key, headers=[("mine", b"1")])

    async def rejected():
        return [record for record in await store.records("rejected") if record.key == key]

    (record,) = await until(rejected)
    report = json.loads(record.value)
    assert (report["code"], record.header("mine")) == (code, "1")
    assert cause in report["reason"]
    assert (await store.client.ask("c", "Still there?", agent="echo")).status == "answered"


async def test_a_submission_in_the_wrong_shard_is_forwarded_in_order(store):
    name = new_id()
    async with await store.client.subscribe(name) as deliveries:
        for n in range(5):
            submission = {"type": "interaction", "conversation_id": name, "input": str(n)}
            await store.produce(submission, shard=1 - store.store.shard_of(name))
        events = [(await anext(deliveries)).event for _ in range(6)]
    assert [event.input for event in events[1:]] == list("01234")


async def test_two_events_under_a_frozen_clock_keep_their_order(store):
    name, fields = new_id(), {"type": "interaction", "occurred_at": "2020-01-01T00:00:00Z"}
    for text in "ba":
        await store.produce(fields | {"conversation_id": name, "input": text}, shard=store.store.shard_of(name))
    await store.client.update(name, name="after both")
    assert [item.input for item in await store.history(name)] == ["b", "a"]


async def test_answers_can_be_written_as_json(stack):
    await stack.start("writer", "agents", agents={"echo": None}, answers_format="json")
    answered = await stack.client.ask("c1", "Hello", agent="echo")
    (record,) = await stack.records("answers")
    assert json.loads(record.value).items() >= {"text": "Hello", "status": "answered", "interaction_id": "c1.2"}.items()
    assert (record.header("question_id"), answered.response) == (answered.event_id, "Hello")


def judged_passages(domain, file):
    """Only those that answer some question: indexing the whole corpus would take most of the test's time."""
    judged = {row.split("\t")[1] for row in (domain / "qrels.tsv").read_text().splitlines()}
    with gzip.open(domain / "corpus_pooled.jsonl.gz", "rt") as lines:
        file.write_text("".join(line for line in lines if json.loads(line)["_id"] in judged))
    return file


async def test_real_conversations_fired_at_once_by_a_stock_client_are_answered_in_order(
    stack, servers, shared_data, tmp_path
):
    await stack.start(index=f"{stack.prefix}-clapnq")
    passages = judged_passages(shared_data / "mtrag" / "clapnq", tmp_path / "passages.jsonl")
    await stack.cli("ingest", str(passages), "--index", f"{stack.prefix}-clapnq")
    lines = map(json.loads, (shared_data / "mtrag" / "conversations.jsonl").read_text().splitlines())
    asked = {
        each["conversation_id"]: [message["text"] for message in each["messages"] if message["speaker"] == "user"]
        for each in lines
        if each["domain"] == "clapnq"
    }
    assert len(asked) == 29

    producer, sent = Producer({"bootstrap.servers": servers.kafka, "enable.idempotence": True}), 0
    for name, questions in asked.items():
        for n, text in enumerate(questions):
            fields = {"conversation_id": name, "event_id": f"q{n}", "text": text}
            value = avro("QuestionAsked", **fields) if sent % 2 else json.dumps({"type": "question", **fields})
            producer.produce(f"{stack.prefix}.inbox", key=name, value=value)
            sent += 1
    assert await asyncio.to_thread(producer.flush, 60) == 0

    async def all_answered():
        return len(await stack.records("answers")) >= sent

    await until(all_answered, 180)
    outcomes = defaultdict(list)
    for message in await asyncio.to_thread(consume, servers.kafka, [(f"{stack.prefix}.answers", n) for n in (0, 1)]):
        kind, answer = from_avro(message.value())
        outcomes[message.key().decode()].append((kind, answer["question_id"]))
    assert outcomes == {name: [("QuestionAnswered", f"q{n}") for n in range(len(asked[name]))] for name in asked}

    logs = defaultdict(list)
    for message in await asyncio.to_thread(consume, servers.kafka, [(topic, 0) for topic in await stack.topics()]):
        logs[message.topic()].append(from_avro(message.value()))
    assert len(logs) == 29
    for log in logs.values():
        questions = asked[log[0][1]["conversation_id"]]
        assert [event["number"] for _, event in log] == list(range(1, 2 * len(questions) + 2))
        assert [event["text"] for kind, event in log if kind == "QuestionAsked"] == questions
    assert sum(bool(event.get("sources")) for log in logs.values() for _, event in log) > sent / 2
    assert await stack.differences() == []


async def test_a_backlog_of_many_transactions_is_taken_once_by_writers_that_stop_halfway(stack):
    async with stack.running("writer"):
        pass
    names = [f"c{n}" for n in range(300)]
    lines = [{"type": "interaction", "conversation_id": name, "input": text} for text in "ab" for name in names]
    shard_of = stack.store.shard_of
    await asyncio.gather(
        *(stack.produce(each | {"copied": True}, shard=shard_of(each["conversation_id"])) for each in lines)
    )

    async def receipts(at_least):
        found = await stack.records("receipts")
        return len(found) >= at_least and [json.loads(record.value)["status"] for record in found]

    async with stack.running("writer"):
        await until(lambda: receipts(1))
    await stack.start("writer")
    assert await until(lambda: receipts(600)) == ["accepted"] * 600
    logs = await asyncio.gather(*map(stack.client.events, names))
    assert {tuple(event.input for event in log[1:]) for log in logs} == {("a", "b")}

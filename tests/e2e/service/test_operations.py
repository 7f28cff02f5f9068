import asyncio
import json

from aiohttp import web
from aiohttp.test_utils import TestServer
from confluent_kafka.schema_registry import SchemaRegistryClient, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.outsider import SCHEMAS
from tests.stack import Stack, until
from turnlog import Answer
from turnlog.projector.projections.rebuild import rebuild
from turnlog.service.local import Addresses, free_port
from turnlog.service.local.opensearch import OpenSearchNode


async def serve(stack, *routes):
    (app := web.Application()).add_routes(routes)
    return str((await stack.exit.enter_async_context(TestServer(app))).make_url("")).rstrip("/")


async def test_confluents_serializers_ask_and_read_through_a_registry(stack):
    """The serializers are the real ones. The registry is a fake of the two calls that they and turnlog make."""
    schemas, subjects = [], set()

    async def register(request):
        subjects.add(request.match_info["subject"])
        schemas.append(json.loads(await request.text())["schema"])
        return web.json_response({"id": len(schemas)})

    async def by_id(request):
        number = int(request.match_info["id"])
        return (
            web.json_response({"schema": schemas[number - 1]}) if number <= len(schemas) else web.Response(status=404)
        )

    url = await serve(stack, web.post("/subjects/{subject}/versions", register), web.get("/schemas/ids/{id}", by_id))
    await stack.start(agents={"echo": None}, default_agent="echo", schema_registry=url)
    await stack.client.ask("c1", "Ours")
    assert subjects == {f"turnlog.{name}" for name in SCHEMAS}
    registry, where = SchemaRegistryClient({"url": url}), SerializationContext("topic", MessageField.VALUE)
    by_record = {"subject.name.strategy": record_subject_name_strategy}
    serializer = AvroSerializer(registry, json.dumps(SCHEMAS["QuestionAsked"]), conf=by_record)
    value = await asyncio.to_thread(serializer, {"conversation_id": "c1", "text": "Theirs"}, where)
    for each in (b"\0\0\0\1\0" + value[5:], value):
        await stack.produce(each, b"c1", stack.store.shard_of("c1"))
    await stack.client.ask("c1", "Ours again")
    deserializer, texts = AvroDeserializer(registry, conf=by_record), ["Ours", "Theirs", "Ours again"]
    assert [
        (await asyncio.to_thread(deserializer, each.value, where))["text"] for each in await stack.records("answers")
    ] == texts
    assert [item.response for item in await stack.history("c1")] == texts
    values = (await stack.store.ranges.read(await stack.store.catalog.find("c1"), 0, 100)).values
    assert all(value.startswith(b"\xc3\x01") for value in values)
    assert "registry id 256" in json.loads((await stack.records("rejected"))[0].value)["reason"]


async def test_a_trace_follows_the_producers_through_writer_and_agent_and_metrics_count(stack):
    spans, trace_id, port = [], "ab" * 16, free_port()

    async def collect(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    async def agent(question, history):
        return Answer(text="xylophone", usage={"prompt_tokens": 7})

    settings = {"otlp_url": await serve(stack, web.post("/v1/traces", collect)), "metrics_port": port}
    async with stack.running(agents={"mine": agent}, **settings):
        await stack.produce(b"garbage", shard=stack.store.shard_of("c1"))
        await stack.client.ask("c1", "xylophone", agent="mine", traceparent=f"00-{trace_id}-{'cd' * 8}-01")
        await stack.client.send("c2", "Anyone?", agent="absent")
        http = await stack.http(f"http://127.0.0.1:{port}")
        wanted = [
            'turnlog_tokens_total{agent="mine",kind="prompt"} 7.0',
            'turnlog_answer_seconds_count{agent="mine",status="answered"} 1.0',
            'turnlog_rejections_total{code="malformed"} 1.0',
            'turnlog_open_questions{agent="absent"} 1.0',
            'turnlog_lag{role="writer"} 0.0',
            "turnlog_live_topics 2.0",
            'turnlog_role_up{role="writer"} 1.0',
            'turnlog_processes{role="api"} 0.0',
            'turnlog_agent_up{agent="mine"} 1.0',
            'turnlog_agent_up{agent="absent"} 0.0',
        ]

        async def has_all():
            return set(wanted) <= set((await http.get("/metrics")).text.splitlines())

        await until(has_all)
    ours = {span.name: span for span in spans if span.trace_id.hex() == trace_id}
    assert ours["write question"].parent_span_id.hex() == ours["agent mine"].parent_span_id.hex() == "cd" * 8
    assert ours["write answer"].parent_span_id == ours["agent mine"].span_id
    assert "xylophone" not in str(spans)
    assert trace_id in (await stack.records("answers"))[0].header("traceparent")


async def test_a_changed_shard_count_is_explained_by_every_command_and_by_doctor(stack):
    async with stack.running("writer"):
        await stack.client.record("c1", "Still here")
        await stack.store.admin.grow(stack.store.topics.inbox, 3)

    async def has_grown():
        return await stack.store.admin.partition_counts([stack.store.topics.inbox]) == {stack.store.topics.inbox: 3}

    await until(has_grown)
    assert "installed with 2 shards" in (await stack.cli("run", "writer", code=1)).stderr
    assert "Still here" in (await stack.cli("export")).stdout
    findings = await stack.cli_json("doctor", code=1)
    assert [each["check"] for each in findings if each["level"] == "problem"] == ["store"]
    assert {each["check"] for each in findings if each["level"] == "ok"} >= {"permissions", "opensearch permissions"}


async def test_the_indices_work_on_opensearch_2_19(servers, prefix, tmp_path):
    with OpenSearchNode(tmp_path, version="2.19.1", knn=False, heap="512m") as old:
        async with Stack(Addresses(servers.kafka, old.address), prefix) as stack:
            await stack.start(default_agent="echo")
            for name in ("c1", "c2"):
                await stack.client.ask(name, "A walrus", attributes={"a": [1]})
            await stack.client.delete("c2")
            await rebuild(stack.store, stack.connection.history)
            assert await stack.history("c1") == await stack.store.reader.latest("c1", 10)
            assert (
                len((await stack.client.search("walrus")).items) == len((await stack.client.conversations()).items) == 1
            )
            assert await stack.differences() == []

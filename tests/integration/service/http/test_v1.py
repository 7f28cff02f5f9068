import asyncio
import gzip
import json
import socket
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from tests.integration.service.http.sse import messages, next_of
from tests.stack import new_id, until
from turnlog import NotFound
from turnlog.events.log.blobs import Blobs
from turnlog.service.app.authorisation import Authorisation
from turnlog.service.local import free_port


async def test_a_conversation_is_made_read_renamed_listed_and_deleted(http):
    made = await http.post("/v1/conversations", json={"name": "Trip"})
    assert (made.status_code, made.json()["num_interactions"]) == (201, 0)
    at, given = made.headers["location"], {"input": "a", "prompt": "p", "response": "b", "agent": "mine"}
    given["attributes"] = {"chunks": [{"a": 1}]}
    recorded = (await http.post(f"{at}/interactions", json=given)).json()
    page = (await http.get(f"{at}/interactions")).json()
    assert page["interactions"][0].items() >= (given | {"interaction_id": recorded["interaction_id"]}).items()
    assert (page["metadata"]["num_interactions"], page["next_token"]) == (1, None)
    renamed = (await http.patch(at, json={"name": "Voyage"})).json()
    assert (await http.get("/v1/conversations")).json()["conversations"] == [renamed] == [(await http.get(at)).json()]
    assert (await http.delete(at)).json()["conversations"] == 1
    assert (await http.get(at)).status_code == 404
    assert (await http.post(f"{at}/interactions", json=given)).json()["code"] == "deleted"


@pytest.mark.parametrize("odd", ["a/b", "100%2F", "?x#y é", "../interactions"])
async def test_any_id_works_in_a_path(http, odd):
    name = odd + new_id()
    at = f"/v1/conversations/{quote(name, safe='')}"
    recorded = (await http.post(f"{at}/interactions", json={"input": "a"})).json()
    assert (await http.get(at)).json()["conversation_id"] == name
    amended = await http.patch(f"/v1/interactions/{recorded['interaction_id']}", json={"response": "b"})
    assert amended.json()["response"] == "b"


@pytest.mark.parametrize(("order", "expected"), [("oldest", "012345"), ("newest", "43210")])
async def test_pages_of_two_have_no_gap_or_repeat_while_a_sixth_arrives(http, order, expected):
    at, seen, params = f"/v1/conversations/{new_id()}/interactions", "", {"order": order, "max_results": 2}
    for text in "01234":
        await http.post(at, json={"input": text})
    while params.get("next_token", True):
        page = (await http.get(at, params=params)).json()
        if not seen:
            await http.post(at, json={"input": "5"})
        seen += "".join(item["input"] for item in page["interactions"])
        params["next_token"] = page["next_token"]
    assert seen == expected


async def test_a_question_returns_at_once_waits_or_streams(api, http):
    name = new_id()
    at = f"/v1/conversations/{name}/questions"
    assert (await http.post(at, json={"text": "one"})).status_code == 202
    assert (await http.post(at, json={"text": "two", "wait": True})).json()["response"] == "two"
    assert (await http.post(at, json={"text": "hold", "wait": True, "timeout": 0.05})).status_code == 202
    async with http.stream("POST", at, json={"text": "four", "stream": True}) as response:
        api.gate.release(name)
        seen = [(each["type"], each.get("text")) async for each in messages(response)]
    assert seen == [("ready", None), ("question", "four"), ("fragment", "four"), ("answer", "four")]


async def test_reconnecting_after_each_of_100_fragments_to_another_process_gives_the_answer(api):
    key, name = await api.key(new_id()), new_id()
    both = [await api.http(url, key) for url in (api.url, await api.serve())]
    await both[0].post(f"/v1/conversations/{name}/questions", json={"text": "Count", "agent": "counting"})
    text, last = "", {"id": "0", "type": ""}
    while last["type"] != "answer":
        both.reverse()
        async with both[0].stream(
            "GET", f"/v1/conversations/{name}/stream", headers={"Last-Event-ID": last["id"]}
        ) as response:
            last = await next_of(messages(response), "fragment", "answer")
        text += last["text"] if last["type"] == "fragment" else ""
    assert text == last["text"] == "".join(f"{number} " for number in range(100))


async def test_a_stream_opened_mid_answer_has_its_start_and_a_cancel_keeps_both_words(api, http):
    at = f"/v1/conversations/{(name := new_id())}"
    held = (await http.post(f"{at}/questions", json={"text": "hold"})).json()
    await http.post(f"{at}/questions", json={"text": "next"})
    await api.gate.reached(name)
    async with http.stream("GET", f"{at}/stream") as response:
        stream = messages(response)
        assert [(await next_of(stream, "fragment"))["text"] for _ in range(2)] == ["two ", "words"]
        assert (await http.post(f"/v1/interactions/{held['interaction_id']}/cancel")).status_code == 202
        assert (await next_of(stream, "cancellation", "discard"))["text"] == "two words"
        assert (await next_of(stream, "answer"))["text"] == "next"
        await http.delete(at)
        assert [each["type"] async for each in stream] == ["delete"]


async def test_an_idempotency_key_stores_once_and_if_match_guards_the_version(http):
    once = {"Idempotency-Key": "k1"}
    first, second = [await http.post("/v1/conversations", json={"name": "A"}, headers=once) for _ in range(2)]
    assert first.json() == second.json()
    at, once = f"{first.headers['location']}/interactions", {"Idempotency-Key": "k2"}
    stored = [(await http.post(at, json={"input": "a"}, headers=once)).json() for _ in range(2)]
    assert stored[0] == stored[1]
    assert (await http.post(at, json={"input": "b"}, headers=once)).status_code == 409
    assert (await http.post(at, json={"input": "b"}, headers={"If-Match": first.headers["etag"]})).status_code == 412
    for header in ({"Idempotency-Key": "k" * 129}, {"Idempotency-Key": ""}, {"If-Match": "soon"}):
        assert (await http.post(at, json={"input": "b"}, headers=header)).status_code == 422
    current = (await http.get(at)).headers["etag"]
    assert (await http.post(at, json={"input": "b"}, headers={"If-Match": current})).status_code == 201


async def test_fork_raw_events_search_and_deleting_everything(api, http):
    at, other = f"/v1/conversations/{new_id()}", new_id()
    await api.client.record(other, "walrus")
    for text in ("walrus <b>", "seal"):
        await http.post(f"{at}/interactions", json={"input": text})
    fork = (await http.post(f"{at}/fork", json={"through": 2})).json()
    assert fork["num_interactions"] == 1
    events = (await http.get(f"{at}/events", params={"max_results": 2})).json()
    assert ([event["type"] for event in events["events"]], events["next_token"]) == (["create", "interaction"], "2")
    hits = (await http.get("/v1/search", params={"q": "walrus owner:*", "status": "recorded"})).json()["hits"]
    assert [hit["highlights"][0]["parts"] for hit in hits] == [["", "walrus", " <b>"]] * 2
    assert (await http.delete("/v1/conversations/")).status_code == 422
    for text in ("made since", "and since the retry"):
        reply = await http.delete("/v1/conversations?all=true", headers={"Idempotency-Key": "k"})
        assert reply.json()["conversations"] == 2
        await http.post(f"/v1/conversations/{new_id()}/interactions", json={"input": text})
    assert len((await http.get("/v1/search")).json()["hits"]) == 2
    assert (await api.client.conversation(other)).num_interactions == 1


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b'{"text": 7}', 422, "text"),
        (b'{"text": ""}', 422, "text"),
        (b'{"text": "a", "owner": "root"}', 422, "owner"),
        (b'{"text": "a", "agent": "no such"}', 422, "agent"),
        (b'{"text": "\\ud800"}', 422, "text"),
        (b'{"text": "a", "attributes": ' + b"[" * 70 + b"]" * 70 + b"}", 422, "attributes"),
        (b'{"text": "a", "attachments": [{"media_type": "a", "data": "data:,AA"}]}', 422, "attachments.0.data"),
        (b"[" * 100_000, 422, None),
        (b'{"text": "a", "attributes": NaN}', 400, None),
        (b"\xff", 400, None),
        (json.dumps({"text": "x" * 1_000_000}).encode(), 413, None),
        (b" " * 5_000_000, 413, None),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_bad_input_gets_a_problem_that_names_its_field(http, body, status, field):
    response = await http.post(f"/v1/conversations/{new_id()}/questions", content=body)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json().get("field") == field


async def test_a_compressed_body_is_read_and_held_to_the_same_limit(http):
    for text, status in (("a", 201), ("a" * 50_000_000, 413)):
        body = gzip.compress(json.dumps({"name": text}).encode(), 1)
        assert (
            await http.post("/v1/conversations", content=body, headers={"Content-Encoding": "gzip"})
        ).status_code == status


async def test_too_many_waiting_questions_are_refused(http):
    at = f"/v1/conversations/{new_id()}/questions"
    replies = await asyncio.gather(*(http.post(at, json={"text": "hold"}) for _ in range(22)))
    assert sorted(reply.status_code for reply in replies) == [202] * 20 + [429] * 2


async def test_health_says_down_before_any_work_waits_and_a_conversation_is_read_without_a_projector(stack):
    http = await stack.http(await stack.serve())

    async def health():
        status = (await http.get("/v1/status")).json()
        codes = [(await http.get(path)).status_code for path in ("/healthz", "/readyz")]
        return codes, [role for role in ("writer", "projector") if status[role]["down"]]

    async def becomes(*expected):
        async def check():
            return await health() == expected

        await until(check)

    assert await health() == ([503, 503], ["writer", "projector"])
    async with stack.running("writer"):
        await becomes([200, 503], ["projector"])
        await stack.client.record("c1", "a")
        paths = ("conversations/c1", "conversations/c1/interactions", "interactions/c1.2")
        from_the_log = [(await http.get(f"/v1/{path}")).raise_for_status().json() for path in paths]
        await stack.start("projector")
        await becomes([200, 200], [])
        indexed = (await stack.client.history("c1")).model_dump(mode="json")
        assert from_the_log[::2] == [indexed["conversation"], *indexed["items"]]
        assert from_the_log[1]["interactions"] == indexed["items"]
    await becomes([503, 503], ["writer"])
    assert "the writer is down" in (await http.get("/healthz")).json()["detail"]
    assert (await http.get("/v1/status")).json()["processes"] == {"api": 1, "projector": 1}


async def test_a_question_says_at_once_that_its_agent_is_unknown_and_the_next_what_it_waits_behind(api, http):
    at = f"/v1/conversations/{(name := new_id())}/questions"
    assert "notice" not in (await http.post(f"/v1/conversations/{new_id()}/questions", json={"text": "hi"})).json()
    lost = await http.post(at, json={"text": "hi", "agent": "gaet"})
    assert lost.status_code == 202
    assert "serve the agent 'gaet' (those that are served: counting, gate)" in lost.json()["notice"]
    behind = f"waits behind {name}.2 (to the agent 'gaet')"
    assert behind in (await http.post(at, json={"text": "hi"})).json()["notice"]
    assert behind in (await http.post(at, json={"text": "hi", "wait": True, "timeout": 0.01})).json()["notice"]
    async with http.stream("POST", at, json={"text": "hi", "stream": True}) as response:
        assert behind in (await anext(messages(response)))["notice"]


async def test_a_question_with_wait_reads_no_log(http, monkeypatch):
    at = f"/v1/conversations/{new_id()}/questions"
    monkeypatch.delattr(Authorisation, "head")
    for text in ("one", "two"):
        assert (await http.post(at, json={"text": text, "wait": True})).json()["response"] == text


async def test_a_stored_write_whose_reply_cannot_be_read_is_not_called_refused(http, monkeypatch):
    at = f"/v1/conversations/{new_id()}"
    recorded = (await http.post(f"{at}/interactions", json={"input": "a"})).json()

    async def gone(*_):
        raise NotFound("deleted", "the conversation was deleted")

    writes = [
        ("POST", "/v1/conversations", {"name": "B"}),
        ("PATCH", at, {"name": "B"}),
        ("POST", f"{at}/fork", {}),
        ("PATCH", f"/v1/interactions/{recorded['interaction_id']}", {"response": "b"}),
    ]
    for method, path, body in writes:
        with monkeypatch.context() as fault:
            fault.setattr(Authorisation, "head", gone)
            problem = (await http.request(method, path, json=body)).json()
        assert (problem["status"], problem["code"]) == (503, "outcome_unknown")
        assert "it is stored" in problem["detail"]
        assert (
            await http.request(method, path, json=body, headers={"Idempotency-Key": problem["event_id"]})
        ).is_success
    assert (await http.get(at)).json()["version"] == 4
    assert len((await http.get("/v1/conversations")).json()["conversations"]) == 3


async def test_ten_bodies_of_a_million_zeros_each_get_413(http):
    body = json.dumps({"text": "a", "attributes": [0] * 1_300_000}).encode()
    posts = (http.post(f"/v1/conversations/{new_id()}/questions", content=body) for _ in range(10))
    assert [reply.status_code for reply in await asyncio.gather(*posts)] == [413] * 10


async def test_pages_of_large_interactions_are_cut_by_bytes_and_lose_nothing(http):
    at = f"/v1/conversations/{(name := new_id())}"
    for digit in "0123456":
        await http.post(f"{at}/interactions", json={"input": digit + " " * 850_000})
    lists = [
        (f"{at}/events", {}, "events"),
        (f"{at}/interactions", {"as_of": 8}, "interactions"),
        (f"/_plugins/_ml/memory/{name}/messages", {}, "messages"),
    ]
    for path, params, key in lists:
        seen, params = "", params | {"max_results": 1000}
        while params.get("next_token", True):
            page = await http.get(path, params=params)
            assert len(page.content) < 5 << 20, path
            seen += "".join(item.get("input", "")[:1] for item in page.json()[key])
            params["next_token"] = page.json().get("next_token")
        assert seen == "0123456", path


async def test_unread_streams_past_an_owners_bytes_are_refused_until_they_are_closed(api):
    url, key, name = await api.serve(max_bytes_in_flight=8 << 20), await api.key(new_id()), new_id()
    http, at = await api.http(url, key), f"/v1/conversations/{name}"
    for _ in range(8):
        await http.post(f"{at}/interactions", json={"input": " " * 850_000})
    request = f"GET {at}/stream?after=0 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n\r\n".encode()

    def answers(status):
        async def check():
            return (await http.get(f"{at}/events")).status_code == status

        return until(check)

    with ExitStack() as unread:
        for _ in range(3):
            reader = unread.enter_context(socket.socket())
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", http.base_url.port))
            reader.sendall(request)
        await answers(429)
    await answers(200)


async def test_a_waiting_question_past_the_limit_of_streams_is_refused_before_it_is_stored(api):
    http, name = await api.http(await api.serve(max_streams=1), await api.key(new_id())), new_id()
    at = f"/v1/conversations/{name}"
    async with http.stream("POST", f"{at}/questions", json={"text": "hold", "stream": True}):
        for how in ("wait", "stream"):
            refused = await http.post(f"{at}/questions", json={"text": "hi", how: True})
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert (await http.get(at)).json()["num_interactions"] == 1


async def test_a_waiting_caller_gets_its_interaction_id_when_the_api_stops(api):
    port, name = free_port(), new_id()
    http = await api.http(f"http://127.0.0.1:{port}", await api.key("ann"))
    async with api.running("api", port=port, drain_seconds=45):
        asking = asyncio.create_task(
            http.post(f"/v1/conversations/{name}/questions", json={"text": "hold", "wait": True})
        )
        await api.gate.reached(name)
    assert (await asking).json()["interaction_id"] == f"{name}.2"


async def test_a_download_counts_against_its_owner_before_it_is_read(api, monkeypatch):
    http = await api.http(await api.serve(max_bytes_in_flight=10_000_000), await api.key(new_id()))
    at = f"/v1/conversations/{new_id()}/attachments"
    path = f"{at}/{(await http.post(at, content=bytes(4_000_000))).json()['attachment_id']}"
    reading, go_on, get = [], asyncio.Event(), Blobs.get

    async def held(*arguments):
        reading.append(arguments)
        await go_on.wait()
        return await get(*arguments)

    monkeypatch.setattr(Blobs, "get", held)
    admitted = [asyncio.create_task(http.get(path)) for _ in range(2)]
    await until(lambda: len(reading) == 2)
    assert ((await http.get(path)).status_code, len(reading)) == (429, 2)
    go_on.set()
    assert [len(each.content) for each in await asyncio.gather(*admitted)] == [4_000_000] * 2

"""The guard in front of stand-in routes, driven as a server would drive it."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import structlog
from starlette.responses import Response, StreamingResponse

from turnlog.events.domain import codec
from turnlog.service import logs
from turnlog.service.http import exchange, problems, quotas
from turnlog.service.http.guard import Guard
from turnlog.service.http.identity import Identity
from turnlog.service.settings import Settings

MIB = 1 << 20


class Api:
    """Its routes are /hold, which waits to be let go, /bytes/N, /stream and /fail."""

    def __init__(self, **settings):
        self.now = 0.0
        self.held = []
        self.quotas = quotas.Quotas(Settings(**settings), lambda: self.now)
        self._guard = Guard(self._route, self, self.quotas)
        self.tasks = []

    async def identify(self, authorization):
        return Identity(owner=authorization)

    async def _route(self, scope, receive, send):
        _, name, *size = scope["path"].split("/")
        response = Response(b"x" * int(size[0]) if size else b"")
        if name == "hold":
            self.held.append((scope["identity"].owner, go := asyncio.Event()))
            await go.wait()
        elif name == "stream":
            scope["exchange"].count_as_stream()
            response = StreamingResponse(self._endless())
        elif name == "fail":
            raise OSError(28, "No space left on device")
        await response(scope, receive, send)

    async def _endless(self):
        yield "first"
        yield "second"
        await asyncio.Event().wait()

    def serving(self, owner):
        return sum(name == owner and not go.is_set() for name, go in self.held)

    async def call(self, owner, path="/ok", body=b"", method="GET", reads=True):
        """Returns once all that can happen has. A caller that does not read takes one piece of the reply."""
        reply = SimpleNamespace(status=None, headers={}, body=b"")
        unread = [{"type": "http.request", "body": body}]

        async def receive():
            return unread.pop() if unread else await asyncio.Event().wait()

        async def send(message):
            if reply.body and not reads:
                await asyncio.Event().wait()
            reply.status = message.get("status", reply.status)
            reply.headers |= dict(message.get("headers", ()))
            reply.body += message.get("body", b"")

        scope = {"type": "http", "method": method, "path": path, "raw_path": path.encode()}
        scope |= {"headers": [(b"authorization", owner.encode())], "asgi": {"spec_version": "2.4"}}
        reply.task = asyncio.create_task(self._guard(scope, receive, send))
        self.tasks.append(reply.task)
        await settle()
        return reply


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


@pytest.fixture
async def api(monkeypatch):
    monkeypatch.setattr(quotas, "_PERMIT_SECONDS", 60)
    made = []
    yield lambda **settings: made.append(Api(**settings)) or made[-1]
    tasks = [task for each in made for task in each.tasks]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def refused_for(reply, setting):
    return (reply.status, reply.headers.get(b"retry-after")) == (429, b"1") and setting.encode() in reply.body


async def test_an_owner_past_the_rate_is_refused_alone_and_only_for_a_while(api):
    api = api(max_requests_per_second=3)
    assert [(await api.call("ann")).status for _ in range(3)] == [200] * 3
    assert refused_for(await api.call("ann"), "max_requests_per_second")
    assert (await api.call("bob")).status == 200
    api.now += 0.4
    assert [(await api.call("ann")).status for _ in range(2)] == [200, 429]


async def test_streams_are_limited_and_one_that_ends_frees_its_place(api):
    api = api(max_streams=2)
    first, second, third = [await api.call("ann", "/stream") for _ in range(3)]
    assert first.body == second.body == b"firstsecond"
    assert refused_for(third, "max_streams")
    first.task.cancel()
    await settle()
    assert (await api.call("ann", "/stream")).status == 200


async def test_unread_replies_count_as_bytes_in_flight_but_a_writes_reply_is_never_refused(api):
    api = api(max_bytes_in_flight=8 * MIB)
    for _ in range(2):
        assert len((await api.call("ann", f"/bytes/{3 * MIB}", reads=False)).body) <= 64 << 10
    assert refused_for(await api.call("ann", f"/bytes/{3 * MIB}"), "max_bytes_in_flight")
    assert refused_for(await api.call("ann", body=b" " * 3 * MIB, method="POST"), "max_bytes_in_flight")
    assert len((await api.call("ann", f"/bytes/{3 * MIB}", method="POST")).body) == 3 * MIB
    assert len((await api.call("bob", f"/bytes/{3 * MIB}")).body) == 3 * MIB


async def test_streams_that_nobody_reads_are_bounded_by_bytes_and_those_that_are_read_are_not(api):
    api = api(max_bytes_in_flight=8 * MIB)
    assert {(await api.call("ann", "/stream")).body for _ in range(20)} == {b"firstsecond"}
    assert [(await api.call("ann", "/stream", reads=False)).status for _ in range(3)] == [200, 200, 429]


async def test_a_reply_that_stays_unread_is_given_up(api, monkeypatch):
    monkeypatch.setattr(exchange, "_UNREAD_SECONDS", 0.01)
    api = api()
    await (await api.call("ann", f"/bytes/{MIB}", reads=False)).task
    assert api.quotas.of("ann").bytes_in_flight == 0


async def test_a_busy_owner_has_the_process_alone_and_a_small_share_beside_a_quiet_one(api):
    api = api()
    replies = [await api.call("busy", "/hold") for _ in range(200)]
    assert api.serving("busy") == 128
    assert (await api.call("quiet")).status == 200
    for _, go in list(api.held):
        go.set()
    await settle()
    assert api.serving("busy") == 12
    api.now += 6
    for _ in range(20):
        replies.append(await api.call("busy", "/hold"))
    while api.serving("busy"):
        served = api.serving("busy")
        for _, go in list(api.held):
            go.set()
        await settle()
    assert served == 80
    assert {reply.status for reply in replies} == {200}


async def test_large_requests_go_one_at_a_time_beside_a_quiet_owner_and_one_that_gives_up_blocks_none(api):
    api = api()
    await api.call("quiet")
    body = json.dumps("x" * 500_000).encode()
    _, leaving, _ = [await api.call("busy", "/hold", body) for _ in range(3)]
    assert len(api.held) == 1
    leaving.task.cancel()
    api.held[0][1].set()
    await settle()
    assert (len(api.held), api.serving("busy")) == (2, 1)


async def test_after_large_replies_an_owners_reads_count_as_large_and_their_small_writes_do_not(api):
    api = api()
    await api.call("quiet")
    for owner, method, served in (("reader", "GET", 1), ("writer", "POST", 5)):
        await api.call(owner, f"/bytes/{MIB}")
        for _ in range(5):
            await api.call(owner, "/hold", method=method)
        assert api.serving(owner) == served


async def test_a_body_of_too_many_values_is_refused_without_being_parsed(api, monkeypatch):
    body = json.dumps({"attributes": [0] * 1_300_000}).encode()
    monkeypatch.delattr(codec, "load_json")
    reply = await api().call("ann", body=body, method="POST")
    assert (reply.status, json.loads(reply.body)["code"]) == (413, "too_large")


async def test_a_failure_is_a_problem_even_when_the_log_cannot_be_written(api, monkeypatch):
    class FullDisk:
        def write(self, text):
            raise OSError(28, "No space left on device")

    structlog.wrap_logger(logs._Printer(FullDisk())).error("this line is lost, and raises nothing")
    monkeypatch.setattr(problems, "log", structlog.wrap_logger(structlog.PrintLogger(FullDisk())))
    reply = await api().call("ann", "/fail")
    assert (reply.status, reply.headers[b"content-type"]) == (500, b"application/problem+json")


async def test_a_request_that_is_cut_off_by_a_stop_gets_a_problem(api):
    reply = await api().call("ann", "/hold")
    reply.task.cancel()
    await settle()
    assert (reply.status, json.loads(reply.body)["code"]) == (503, "unavailable")

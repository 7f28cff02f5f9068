"""A real OpenAI-compatible HTTP server on loopback, whose model is a script.

    async with ScriptedModel(["Hello.", Say(status=429, retry_after=1), Say(calls=[("add", {"a": 1})])]) as server:
        model = server.models().get()

The script is a list, one entry for each request, or a function (plain or async) of the `Seen` request.
"""

import asyncio
import inspect
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from aiohttp import web

from turnlog.agents.config import ModelConfig
from turnlog.agents.models import Models


@dataclass
class Say:
    text: str | Sequence[str] = ""  # a list gives the exact fragments
    calls: Sequence[tuple[str, dict | str]] = ()  # tool calls: name and arguments
    deltas: Sequence[dict] = ()  # raw deltas, sent after the text
    finish_reason: str | None = None
    usage: bool = True
    status: int = 200
    error: str | dict = "scripted failure"
    retry_after: float | str | None = None
    ending: str = "done"  # or "silent" (no finish reason, no [DONE]), "dropped" (connection cut), "error", "hang"
    pause: asyncio.Event | None = None  # waited for once `pause_after` fragments are sent
    pause_after: int = 0
    whole: tuple[str, str] | None = None  # a content type and a body, in place of the stream


@dataclass
class Seen:
    body: dict
    headers: dict
    query: str = ""
    time: float = field(default_factory=time.monotonic)
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def system(self):
        return "\n".join(text_of(message) for message in self.messages if message["role"] == "system")

    @property
    def last(self):
        return text_of(self.messages[-1])

    @property
    def text(self):
        return "\n".join(map(text_of, self.messages))


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def tokens(text):
    """A token is four characters, in the delays and in the usage."""
    return re.findall(r".{1,4}", text, re.DOTALL)


class ScriptedModel:
    def __init__(self, script=(), *, first_token_delay=0.0, token_delay=0.0, prompt_token_delay=0.0):
        self.script = script
        self.first_token_delay = first_token_delay
        self.token_delay = token_delay
        self.prompt_token_delay = prompt_token_delay
        self.requests: list[Seen] = []
        self.active = 0
        self.most_active = 0
        self._changed = asyncio.Event()

    @property
    def script(self):
        return self._script

    @script.setter
    def script(self, script):
        if callable(script):
            self._script = script
        else:
            entries = iter(script)
            self._script = lambda _: next(entries, Say(status=400, error="the script has run out"))

    async def __aenter__(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/v1/models", self._list)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self._clients = []
        return self

    async def __aexit__(self, *_):
        for models in self._clients:
            await models.aclose()
        await self._runner.cleanup()

    def config(self, **settings):
        return ModelConfig(**{"url": self.url, "model": "scripted"} | settings)

    def models(self, **settings):
        """The product's own client, with this server as its default model. Closed with the server."""
        self._clients.append(Models.from_configs({"default": self.config(**settings)}))
        return self._clients[-1]

    async def until(self, condition, timeout=20):
        """Wait for a condition on `requests` or `active`."""
        async with asyncio.timeout(timeout):
            while not condition():
                self._changed.clear()
                await self._changed.wait()

    async def _list(self, _):
        return web.json_response({"object": "list", "data": [{"id": "scripted", "object": "model"}]})

    async def _chat(self, request):
        seen = Seen(await request.json(), {name.lower(): value for name, value in request.headers.items()})
        seen.query = request.query_string
        seen.prompt_tokens = len(json.dumps([seen.messages, seen.body.get("tools", [])])) // 4
        self.requests.append(seen)
        number = len(self.requests)
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        self._changed.set()
        try:
            say = self.script(seen)
            say = await say if inspect.isawaitable(say) else say
            say = say if isinstance(say, Say) else Say(say)
            if say.whole:
                return web.Response(content_type=say.whole[0], text=say.whole[1])
            if say.status == 200:
                return await self._stream(request, seen, say, number)
            error = say.error if isinstance(say.error, dict) else {"message": say.error}
            headers = {} if say.retry_after is None else {"Retry-After": str(say.retry_after)}
            return web.json_response({"error": error}, status=say.status, headers=headers)
        finally:
            self.active -= 1
            self._changed.set()

    async def _stream(self, request, seen, say, number):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(**chunk):
            head = {"id": f"chat-{number}", "object": "chat.completion.chunk", "model": seen.body["model"]}
            await response.write(f"data: {json.dumps(head | chunk)}\n\n".encode())

        deltas = list(_deltas(say, number))
        # Each token has its own due time, so that the sleeps' overshoot does not add up.
        due = time.monotonic() + self.first_token_delay + self.prompt_token_delay * seen.prompt_tokens
        for position, delta in enumerate([*deltas, None]):
            if say.pause and position == say.pause_after:
                await say.pause.wait()
            if delta is not None:
                due += self.token_delay
                await asyncio.sleep(max(0, due - time.monotonic()))
                await send(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
                seen.completion_tokens += 1
        if say.ending == "hang":
            await asyncio.Event().wait()
        elif say.ending == "dropped":
            request.transport.close()
        elif say.ending == "error":
            await send(error={"message": say.error})
        elif say.ending == "done":
            reason = say.finish_reason or ("tool_calls" if say.calls else "stop")
            await send(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])
            if say.usage:
                usage = {"prompt_tokens": seen.prompt_tokens, "completion_tokens": seen.completion_tokens}
                await send(choices=[], usage=usage)
            await response.write(b"data: [DONE]\n\n")
        return response


def _deltas(say, number):
    for fragment in tokens(say.text) if isinstance(say.text, str) else say.text:
        yield {"content": fragment}
    for index, (name, arguments) in enumerate(say.calls):
        call = {"index": index, "id": f"call_{number}_{index}", "type": "function"}
        yield {"tool_calls": [call | {"function": {"name": name, "arguments": ""}}]}
        for fragment in tokens(arguments if isinstance(arguments, str) else json.dumps(arguments)):
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}
    yield from say.deltas

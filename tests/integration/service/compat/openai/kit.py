"""The real SDK pointed at a test's server, the specification's schemas, and some agents."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx2
from jsonschema import Draft202012Validator
from openai import AsyncOpenAI

from turnlog import Answer, CannotAnswer, Source

PIXEL = "data:image/png;base64,iVBORw0KGgo="
WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def client_of(url, key, **options):
    http = httpx2.AsyncClient(trust_env=False, verify=False, timeout=90)
    return AsyncOpenAI(base_url=f"{url}/openai/v1", api_key=key, http_client=http, **options)


async def sdk(door, owner, **rights):
    """With its `owner`, and turnlog's `own` client for that owner."""
    client = client_of(door.url, await door.key(owner, **rights))
    client.owner, client.own = owner, door.client.as_user(owner)
    return client


def at(client, url):
    return client.with_options(base_url=f"{url}/openai/v1")


def said(role, text):
    return {"role": role, "content": text}


def shown(model):
    """What the model was last shown, after its system message."""
    return [(message["role"], message["content"]) for message in model.requests[-1].messages[1:]]


async def stored(client):
    """The owner's conversations, each as its questions and answers."""
    names = [each.conversation_id for each in (await client.own.conversations()).items]
    return {name: [(turn.input, turn.response) for turn in (await client.own.history(name)).items] for name in names}


class Specification:
    """Open Responses. Each check gives back what it was given."""

    def __init__(self, path):
        components = json.loads(path.read_text())["components"]
        self._validator = lambda name: Draft202012Validator(
            {"$ref": f"#/components/schemas/{name}", "components": components}
        )
        events = {name: each for name, each in components["schemas"].items() if name.endswith("StreamingEvent")}
        self._events = {each["properties"]["type"]["enum"][0]: name for name, each in events.items()}

    def check(self, value, name="ResponseResource"):
        self._validator(name).validate(value if isinstance(value, dict) else value.to_dict(warnings=False))
        return value

    async def events(self, stream, first=0):
        """All of a stream, as JSON."""
        events = [event.to_dict(warnings=False) async for event in stream]
        for event in events:
            self.check(event, self._events[event["type"]])
        assert [event["sequence_number"] for event in events] == list(range(first, first + len(events)))
        return events


def text_in(events):
    return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


@asynccontextmanager
async def losing_first_reply(url, then_url):
    """A proxy that passes its first request to `url` and hangs up on the reply. Later ones go to `then_url`."""
    targets, relays = [url], []

    async def pipe(reader, writer, is_lost=False):
        while (data := await reader.read(1 << 16)) and not is_lost:
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        is_first = bool(targets)
        back, forth = await asyncio.open_connection("127.0.0.1", urlsplit(targets.pop() if targets else then_url).port)
        await asyncio.gather(pipe(reader, forth), pipe(back, writer, is_first), return_exceptions=True)

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert len(relays) > 1, "nothing was retried"
    finally:
        server.close()
        for task in relays:
            task.cancel()


class Flaky:
    """The question is "FIRST|SECOND". One attempt says the words of FIRST and breaks, and the next says SECOND."""

    def __init__(self):
        self.attempts = Counter()

    async def __call__(self, question, history):
        self.attempts[question.conversation_id] += 1
        if question.text == "refuse":
            raise CannotAnswer("it cannot be done")
        is_first = self.attempts[question.conversation_id] == 1
        for word in question.text.split("|")[0 if is_first else 1].split():
            yield f"{word} "
        if is_first:
            raise ValueError("broken")


async def cited(question, history):
    noted = {"restricted": question.text == "Restricted"}
    sources = [Source(index="faq", document_id=name, attributes=noted) for name in ("a b.md", "https://x.example/b")]
    yield question.text
    yield Answer(sources=sources, usage={"input_tokens": 7, "output_tokens": 2})


async def counted(question, history):
    return f"{[(turn.input, turn.response) for turn in history]} {question.text} {len(question.attachments)}"


async def refunds(question, history):
    decision = await question.approval("refund", {"order": 7}, decider=question.text)
    return "Refunded." if decision else f"Refused: {decision.reason}"

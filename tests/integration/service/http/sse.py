import json


async def messages(response):
    """Each server-sent event, as its data with its `id`."""
    assert response.headers["content-type"].startswith("text/event-stream"), await response.aread()
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields:
            yield json.loads(fields["data"]) | {"id": fields.get("id")}
            fields = {}


async def next_of(stream, *types):
    async for message in stream:
        if message["type"] in types:
            return message
    raise AssertionError(f"the stream ended before any of {types}")

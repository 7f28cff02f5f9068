"""A program of the release's day, which prints all that the client shows of the conversations that it is given."""

import asyncio
import json
import sys

from turnlog import AsyncClient, NotFound, TurnlogError


def plain(models):
    return [model.model_dump(mode="json") for model in models]


async def log_of(client, name):
    return plain(await client.events(name))


async def history_of(client, name):
    page = await client.history(name, max_results=1000)
    return plain([page.conversation, *page.items])


async def or_why_not(reading):
    try:
        return await reading
    except NotFound as error:
        return error.code
    except TurnlogError as error:
        return f"stopped: {error}"


async def main(names):
    async with AsyncClient() as client:
        logs = {name: await or_why_not(log_of(client, name)) for name in names}
        histories = {name: await or_why_not(history_of(client, name)) for name in names}
        async with await client.replay() as events:
            replayed = sorted([(event.conversation_id, event.number) async for event in events])
    print(json.dumps({"logs": logs, "histories": histories, "replayed": replayed}))


asyncio.run(main(sys.argv[1:]))

"""A program of the release's day: `talk.py WORD NAME...` has WORD recorded and echoed in each conversation, at once."""

import asyncio
import json
import sys

from turnlog import AsyncClient


async def talk(client, name, word):
    await client.record(name, f"{word} recorded")
    return (await client.ask(name, f"{word} asked", agent="echo")).response


async def main(word, *names):
    async with AsyncClient() as client:
        print(json.dumps(await asyncio.gather(*(talk(client, name, word) for name in names))))


asyncio.run(main(*sys.argv[1:]))

"""A program of the release's day, which gives a store with `live_topics = 6` one conversation of each kind."""

import asyncio
import json
import os

from turnlog import AsyncClient, Source

LONG = 300
HANDBOOK = os.environ["TURNLOG_PREFIX"] + "-handbook"
# Written after the conversations that are to be parked.
FILLERS = [f"filler-{number}" for number in range(10)]


async def record_many(client, name):
    padding = "word " * 400  # The archive then needs several chunks.
    await asyncio.gather(*(client.record(name, f"q{n}", padding, event_id=f"e{n}") for n in range(LONG)))


async def main():
    async with AsyncClient(owner="ann") as client:
        await client.create("parked", name="A late parcel", attributes={"order": [7, None]})
        await client.record("parked", "Where is it?", "In Oslo.", event_id="e0", prompt="Be brief.")
        await client.ask("parked", "Ünï 你好", agent="echo", attachments=[{"media_type": "image/png", "data": b"\xfb"}])
        await client.record("parked", "Oops", sources=[Source(index=HANDBOOK, document_id="d")])
        await client.amend("parked.2", response="In Bergen.")
        await client.retract("parked.5")
        await client.fork("parked", "Fork é", through=2)
        await record_many(client, "long-parked")
        await client.record("deleted", "A secret")
        await client.delete("deleted")
        await client.as_user("bob").record("erased", "Another secret")
        await client.as_user("bob").delete_owner("bob")
        for name in FILLERS:
            await client.record(name, "Hello")
        await client.clear(FILLERS[0])
        await client.send("open", "Anyone there?", agent="later", event_id="e0")
        await client.send("open", "Still waiting", agent="later")
        await record_many(client, "long-live")
        await client.ask("live", "How much holiday do I get?", agent="search", index=HANDBOOK, event_id="e0")
    print(json.dumps("filled"))


asyncio.run(main())

"""One owner who keeps the benchmark's own API as busy as they may: `loud_owner URL CONNECTIONS HABIT...`.

It reads its key from stdin, prints a line once it has begun, and stops at the end of stdin or after ten minutes.
It waits as long as a 429 asks. Its last line counts the statuses of the replies.
"""

import asyncio
import itertools
import json
import random
import sys
import uuid
from collections import Counter

import aiohttp

LONGEST_SECONDS = 600
LARGE_EVENTS = 12


class LoudOwner:
    """Each public method is one habit: a request, or a few, which many connections repeat."""

    def __init__(self, http):
        self._http, self.statuses = http, Counter()
        self._run, self._numbers = uuid.uuid4().hex[:8], itertools.count()
        words = random.Random(0).choices([f"word{number}" for number in range(1000, 9999)], k=94_000)
        self._large = json.dumps({"input": " ".join(words)}).encode()
        self._too_large = b'{"input": "a", "attributes": [' + b", ".join([b"0"] * 1_300_000) + b"]}"
        self._heavy = f"/v1/conversations/heavy-{self._run}"

    async def prepare(self):
        for _ in range(LARGE_EVENTS):
            await self._send("POST", f"{self._heavy}/interactions", self._large)

    async def small_writes(self):
        await self._send("POST", f"{self._new()}/interactions", b'{"input": "Hello", "response": "Hi"}')

    async def questions(self):
        """To the agent that the quiet owner uses too."""
        await self._send("POST", f"{self._new(500)}/questions", b'{"text": "Hello", "agent": "echo"}')

    async def open_questions(self):
        await self._send("POST", f"{self._new()}/questions", b'{"text": "Hello", "agent": "nobody"}')

    async def searches(self):
        await self._send("GET", "/v1/search?q=hello+word1234&max_results=100")

    async def large_writes(self):
        await self._send("POST", f"{self._new(8)}/interactions", self._large)

    async def oversized_writes(self):
        await self._send("POST", f"{self._heavy}/interactions", self._too_large)

    async def forks(self):
        await self._send("POST", f"{self._heavy}/fork", b"{}")

    async def unread_replies(self):
        for path in ("events", "stream?after=0"):
            await self._send("GET", f"{self._heavy}/{path}", unread_seconds=2)

    def _new(self, among=10**9):
        return f"/v1/conversations/loud-{self._run}-{among}-{next(self._numbers) % among}"

    async def _send(self, method, path, body=None, unread_seconds=0):
        try:
            async with self._http.request(method, path, data=body) as reply:
                self.statuses[reply.status] += 1
                if reply.status == 429:
                    await asyncio.sleep(float(reply.headers.get("Retry-After", 1)))
                elif unread_seconds:
                    await asyncio.sleep(unread_seconds)
                else:
                    await reply.read()
        except aiohttp.ClientError:
            self.statuses["no reply"] += 1
            await asyncio.sleep(0.1)


# Each habit's share of the connections. Those with large bodies stay within the limit on bytes in flight.
HABITS = {
    "small_writes": 1,
    "questions": 1,
    "open_questions": 1,
    "searches": 1 / 4,
    "large_writes": 1 / 8,
    "oversized_writes": 1 / 25,
    "forks": 1 / 64,
    "unread_replies": 1 / 4,
}


async def main(url, connections, *habits):
    headers = {"Authorization": f"Bearer {sys.stdin.readline().strip()}", "Content-Type": "application/json"}
    async with aiohttp.ClientSession(url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        owner = LoudOwner(http)
        await owner.prepare()

        async def repeat(habit):
            while True:
                await getattr(owner, habit)()

        counts = {habit: max(1, round(int(connections) * HABITS[habit])) for habit in habits}
        tasks = [asyncio.create_task(repeat(habit)) for habit, count in counts.items() for _ in range(count)]
        print("begun", flush=True)
        told_to_stop = asyncio.ensure_future(asyncio.to_thread(sys.stdin.read))
        await asyncio.wait([told_to_stop, *tasks], timeout=LONGEST_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            if not task.cancel():
                task.result()
    print(json.dumps(owner.statuses), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""The HTTP API as its users call it, each with a key of their own."""

import asyncio
import zlib

import aiohttp

USERS = 64
OWNERS = [f"user-{number}" for number in range(USERS)]


def owner_of(name):
    return OWNERS[zlib.crc32(name.encode()) % USERS]


class Api:
    """Any reply but the expected one raises."""

    def __init__(self, url, keys):
        self.url, self._keys = url, keys
        connector, timeout = aiohttp.TCPConnector(limit=0, keepalive_timeout=2), aiohttp.ClientTimeout(sock_read=180)
        self._http = aiohttp.ClientSession(url, connector=connector, timeout=timeout, raise_for_status=True)

    async def close(self):
        await self._http.close()

    def request(self, method, name, path, **options):
        headers = {"Authorization": f"Bearer {self._keys[owner_of(name)]}"}
        return self._http.request(method, f"/v1/conversations/{name}{path}", headers=headers, **options)

    def openai(self, name, path, body):
        """With the headers by which OpenAI's SDKs count their retries, since those cost the server some work."""
        headers = {"Authorization": f"Bearer {self._keys[owner_of(name)]}"}
        headers |= {"x-stainless-retry-count": "0", "x-stainless-read-timeout": "600"}
        return self._http.post(f"/openai/v1{path}", headers=headers, json=body)

    async def call(self, method, name, path, **options):
        async with self.request(method, name, path, **options) as reply:
            return await reply.json()

    async def wait_until_up(self):
        async with asyncio.timeout(120):
            while True:
                try:
                    async with self._http.get("/healthz"):
                        return
                except aiohttp.ClientError:
                    await asyncio.sleep(0.1)

    async def append(self, name, asked, answered):
        await self.call("POST", name, "/interactions", json={"input": asked, "response": answered})

    async def turn(self, name, asked, _=""):
        outcome = await self.call("POST", name, "/questions", json={"text": asked, "agent": "echo", "wait": True})
        assert outcome["response"] == asked

    async def streamed_turn(self, name, asked, _=""):
        body = {"text": asked, "agent": "echo", "stream": True}
        async with self.request("POST", name, "/questions", json=body) as reply:
            assert b"event: answer" in await reply.read()

    async def events(self, name, count, token=None):
        paging = {"max_results": count} | ({"next_token": token} if token else {})
        return await self.call("GET", name, "/events", params=paging)

    async def history(self, name, *_):
        return await self.call("GET", name, "/interactions", params={"max_results": 10, "order": "newest"})

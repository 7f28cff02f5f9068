"""Tools from an MCP server, over stdio or streamable HTTP."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import httpx2
import mcp_types
import structlog
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import SessionNotFoundError

from turnlog.agents.caller import Caller
from turnlog.agents.contract import CannotAnswer
from turnlog.agents.tools.config import McpServer
from turnlog.agents.tools.contract import ApprovalRule, RemoteFailure, Schema, Tool, ToolError, ToolResult
from turnlog.agents.tools.schemas import is_closed
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Json
from turnlog.events.tasks import stop_all

log = structlog.get_logger(__name__)
T = TypeVar("T")
_CONNECT_SECONDS = 30
_CLOSE_SECONDS = 10
_RELIST_SECONDS = 300
_LISTEN_SECONDS = 5
_MAX_PAGES = 100
_REFUSED_UNRUN = (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND)


class McpTools:
    """The tools of one MCP server. It is connected on first use, and again after the connection is lost."""

    def __init__(self, name: str, server: McpServer, rules: Mapping[str, ApprovalRule] | None = None) -> None:
        """`rules` are those of the tools that the server's `approval` names."""
        self.name = name
        self._rules = rules or {}
        self._unknown_rules: list[str] = []
        self._server = server
        self._session: _Session | None = None
        self._lock = asyncio.Lock()
        self._tools: list[Tool] = []
        self._listed_at: float | None = None
        self._may_have_changed = False

    async def tools(self) -> list[Tool]:
        if self._listed_at is None or self._may_have_changed or time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._may_have_changed = False
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    self._tools = await self._request(self._list)
            except Exception as error:
                if self._session:
                    await self._session.retire()
                if self._listed_at is None:
                    raise Unavailable(f"MCP server '{self.name}' did not list its tools ({_kind(error)})") from error
                log.warning("mcp_tools_not_refreshed", server=self.name, error=_kind(error))
            self._listed_at = time.monotonic()
        if self._unknown_rules:
            # The tool that was meant may be there under another name, and would run unapproved.
            names = ", ".join(self._unknown_rules)
            raise CannotAnswer(f"MCP server '{self.name}' has no tool {names}, which its `approval` setting names")
        return self._tools

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _connected(self) -> "_Session":
        async with self._lock:
            if self._session is None or self._session.ended:
                # A server that has restarted may have other tools.
                self._may_have_changed |= self._session is not None
                self._session = _Session(self._server, self._note_change)
            return self._session

    def _note_change(self) -> None:
        self._may_have_changed = True

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """A server that has restarted refuses the old session without running anything, so that is sent again."""
        with suppress(SessionNotFoundError):
            return await (await self._connected()).request(send)
        return await (await self._connected()).request(send)

    async def _list(self, client: Client) -> list[Tool]:
        listed: list[mcp_types.Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if not (cursor := page.next_cursor):
                break
        self._unknown_rules = sorted(self._rules.keys() - {remote.name for remote in listed})
        return [self._adopted(remote) for remote in listed if remote.name in (self._server.only or [remote.name])]

    def _adopted(self, remote: mcp_types.Tool) -> Tool:
        server = self._server
        hinted = bool(server.trust_hints and remote.annotations and remote.annotations.read_only_hint)
        takes_owner = server.owner_argument in remote.input_schema.get("properties", {})
        rule = self._rules.get(remote.name, False)
        read_only = (hinted and not rule) or remote.name in server.read_only
        return Tool(
            name=server.prefix + remote.name,
            description=remote.description or "",
            input_schema=_without(remote.input_schema, server.owner_argument) if takes_owner else remote.input_schema,
            output_schema=remote.output_schema or {},
            run=partial(self._call, remote.name, takes_owner),
            read_only=read_only,
            timeout=server.timeout,
            approval=rule or (server.approval is True and not read_only),
            approval_expires=server.approval_expires,
        )

    async def _call(self, name: str, takes_owner: bool, arguments: dict[str, Json], caller: Caller) -> ToolResult[Json]:
        if takes_owner:
            arguments = arguments | {self._server.owner_argument: caller.owner}
        meta: Json = {
            "turnlog/owner": caller.owner,
            "turnlog/groups": list(caller.groups),
            "turnlog/idempotency-key": caller.idempotency_key,
        }
        try:
            result = await self._request(lambda client: client.call_tool(name, arguments, meta=meta))
        except (SessionNotFoundError, _NotConnected) as error:
            raise ToolError(f"MCP server '{self.name}' could not be reached, so the call did not run") from error
        except MCPError as error:
            if error.code in _REFUSED_UNRUN:
                raise RemoteFailure(error.message) from error
            raise
        return ToolResult(value_of(result))


def value_of(result: mcp_types.CallToolResult) -> Json:
    texts = [_text(block) for block in result.content]
    if result.is_error:
        raise RemoteFailure("\n".join(texts) or json.dumps(result.structured_content or "the tool failed"))
    if result.structured_content is not None:
        return result.structured_content
    values = [_decoded(text) for text in texts]
    return values[0] if len(values) == 1 else values or None


class _NotConnected(ConnectionError):
    """No session could be opened, so nothing was sent."""


class _Session:
    """One session with a server. The client must be entered and left by one task, so each has its own."""

    def __init__(self, server: McpServer, tools_changed: Callable[[], None]) -> None:
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._tools_changed = tools_changed
        self._retired = False
        self._requests = 0
        self._task = asyncio.create_task(self._hold(server))

    @property
    def ended(self) -> bool:
        return self._retired or self._closing.is_set() or self._task.done()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        self._requests += 1
        try:
            return await send(await self._client())
        except MCPError as error:
            self._retired |= error.code == mcp_types.CONNECTION_CLOSED or isinstance(error, SessionNotFoundError)
            raise
        finally:
            self._requests -= 1
            if self._retired:
                await self.retire()

    async def retire(self) -> None:
        """Takes no more requests, and closes after the last: each must hear its own reply to know whether it ran."""
        self._retired = True
        if not self._requests:
            await self.close()

    async def _client(self) -> Client:
        either: list[asyncio.Future[Json]] = [self._ready, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            raise _NotConnected("the MCP server could not be reached") from self._task.result()
        return self._ready.result()

    async def close(self) -> None:
        self._closing.set()
        if self._ready.done():
            await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task], timeout=_CLOSE_SECONDS)

    async def _hold(self, server: McpServer) -> Exception | None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS) as connecting, AsyncExitStack() as stack:
                if server.url:
                    headers = {name: value.get_secret_value() for name, value in server.headers.items()}
                    # Reads have no limit here, because each call has its own.
                    http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None))
                    await stack.enter_async_context(http)
                    transport: Any = streamable_http_client(server.url, http_client=http)
                else:
                    env = {name: value.get_secret_value() for name, value in server.env.items()}
                    program, *arguments = server.command
                    transport = StdioServerParameters(command=program, args=arguments, env=env)
                client = await stack.enter_async_context(Client(transport, cache=None, message_handler=self._hear))
                subscribed = asyncio.Event()
                stack.push_async_callback(stop_all, [asyncio.create_task(self._listen(client, subscribed))])
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LISTEN_SECONDS):
                        await subscribed.wait()
                self._ready.set_result(client)
                connecting.reschedule(None)
                await self._closing.wait()
        except Exception as error:
            return error
        return None

    async def _hear(self, message: object) -> None:
        """Before the protocol of 2026-07-28, a server announces changes unasked."""
        if isinstance(message, mcp_types.ToolListChangedNotification):
            self._tools_changed()

    async def _listen(self, client: Client, subscribed: asyncio.Event) -> None:
        """Since then, it does so only to subscribers. Without either, the periodic listing finds a change."""
        offered = client.server_capabilities.tools
        with suppress(ListenNotSupportedError, SubscriptionLost, MCPError, TimeoutError):
            if offered and offered.list_changed:
                async with client.listen(tools_list_changed=True) as changes:
                    if self._ready.done():
                        # It took longer than we waited, and a change may have come between.
                        self._tools_changed()
                    subscribed.set()
                    async for _ in changes:
                        self._tools_changed()
        subscribed.set()


def _without(schema: Schema, name: str) -> Schema:
    return schema | {
        "additionalProperties": schema.get("additionalProperties", not is_closed(schema)),
        "properties": {other: field for other, field in schema["properties"].items() if other != name},
        "required": [other for other in schema.get("required", ()) if other != name],
    }


def _text(block: mcp_types.ContentBlock) -> str:
    if isinstance(block, mcp_types.TextContent):
        return block.text
    if isinstance(block, mcp_types.EmbeddedResource) and isinstance(block.resource, mcp_types.TextResourceContents):
        return block.resource.text
    return str(block.uri) if isinstance(block, mcp_types.ResourceLink) else f"[{block.type} content, not shown]"


def _decoded(text: str) -> Json:
    """Servers without output schemas send their JSON as text."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


def _kind(error: BaseException) -> str:
    while inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = inner
    return type(error).__name__

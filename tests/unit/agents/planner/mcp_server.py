"""A real MCP server: over stdio, or over HTTP on an inherited listening socket."""

import os
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import CallToolResult, TextContent, ToolAnnotations

server = MCPServer("stock", log_level="CRITICAL")
READS = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READS)
def stock(item: int) -> CallToolResult:
    """Only structured content."""
    return CallToolResult(content=[], structured_content={"item": item, "left": item * 2})


@server.tool(annotations=READS, structured_output=False)
def as_text() -> str:
    return '{"items": ["3"]}'


@server.tool()
def broken() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="the warehouse is shut")], is_error=True)


@server.tool()
def whoami(user: str, context: Context) -> dict[str, object]:
    request = context.request_context
    key = request.request.headers.get("x-key") if request.request else os.environ.get("KEY")
    return {"user": user, "meta": dict(request.meta), "key": key}


@server.tool()
async def learn(name: str, context: Context) -> None:
    server.add_tool(lambda: "learnt", name=name)
    await context.notify_tools_changed()


@server.tool()
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="critical")
    else:
        server.run()

"""Tools: what the `planner` and `react` agents can call."""

from turnlog.agents.caller import Caller
from turnlog.agents.tools.contract import Tool, ToolError, ToolResult
from turnlog.agents.tools.functions import tool

__all__ = ["Caller", "Tool", "ToolError", "ToolResult", "tool"]

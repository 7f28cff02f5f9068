"""Tools: what the `planner` and `react` agents can call."""

from turnlog.agents.tools.contract import Caller, Tool, ToolError, ToolResult
from turnlog.agents.tools.functions import tool

__all__ = ["Caller", "Tool", "ToolError", "ToolResult", "tool"]

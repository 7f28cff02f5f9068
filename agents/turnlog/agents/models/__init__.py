"""Language models behind one small interface. Importing this needs no extra."""

from turnlog.agents.models.budget import estimate_tokens
from turnlog.agents.models.interface import (
    Cut,
    Message,
    Model,
    ModelFailed,
    Piece,
    Reply,
    Request,
    Restart,
    ToolCall,
    ToolSpec,
    complete,
    total_usage,
)
from turnlog.agents.models.registry import Models
from turnlog.agents.models.reply_json import parse_json

__all__ = [
    "Cut",
    "Message",
    "Model",
    "ModelFailed",
    "Models",
    "Piece",
    "Reply",
    "Request",
    "Restart",
    "ToolCall",
    "ToolSpec",
    "complete",
    "estimate_tokens",
    "parse_json",
    "total_usage",
]

"""OpenAI's API, under /openai/v1."""

from turnlog.service.compat.openai import completions, conversations, models, responses
from turnlog.service.compat.openai.door import State

ROUTERS = (models.router, conversations.router, responses.router, completions.router)

__all__ = ["ROUTERS", "State"]

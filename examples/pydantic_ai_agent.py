"""A Pydantic AI agent as a turnlog agent. It needs `pydantic-ai-slim[openai]`, TURNLOG_MODEL_URL and TURNLOG_MODEL.

turnlog run agents --agent examples/pydantic_ai_agent.py:pydantic
"""

import os

from pydantic_ai import Agent, ModelRequest, ModelResponse, TextPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

provider = OpenAIProvider(base_url=os.environ["TURNLOG_MODEL_URL"], api_key=os.environ.get("TURNLOG_MODEL_KEY", "none"))
agent = Agent(OpenAIChatModel(os.environ["TURNLOG_MODEL"], provider=provider), instructions="Be brief.")


async def pydantic(question, history):
    earlier = []
    for turn in history:
        if turn.input:
            earlier.append(ModelRequest.user_text_prompt(turn.input))
        if turn.response:
            earlier.append(ModelResponse([TextPart(turn.response)]))
    async with agent.run_stream(question.text, message_history=earlier) as run:
        async for fragment in run.stream_text(delta=True):
            yield fragment

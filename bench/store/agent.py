import asyncio

SECONDS = 5


async def sleeper(question, history):
    await asyncio.sleep(3600 if question.conversation_id == "stuck" else SECONDS)
    return question.text

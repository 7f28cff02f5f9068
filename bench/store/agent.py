import asyncio

SECONDS = 5


async def sleeper(question, history):
    await asyncio.sleep(3600 if question.conversation_id == "stuck" else SECONDS)
    return question.text


async def teller(question, history):
    """Its first word comes well before its answer, so that the word is what is timed."""
    yield "First "
    await asyncio.sleep(0.1)
    yield question.text

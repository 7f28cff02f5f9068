import asyncio
import random


async def witness(question, history):
    """Says how many outcomes it saw, so that the checker can tell whether any was missing."""
    await asyncio.sleep(random.Random(question.text).expovariate(20))
    return f"{question.text} after {sum(item.status == 'answered' for item in history)}"

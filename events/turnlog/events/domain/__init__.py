"""Events, their limits, the rules and the folds. Nothing here knows Kafka or asyncio."""

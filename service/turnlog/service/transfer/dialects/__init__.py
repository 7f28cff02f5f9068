"""Other products' conversations, translated into OpenAI's chat messages. Pure."""

"""The agent runtime, the model client and the built-in agents."""

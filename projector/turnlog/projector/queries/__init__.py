"""Reads from the indices: conversations, history and search."""

"""Runs agent functions against the store."""

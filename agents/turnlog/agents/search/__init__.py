"""Conversational search: grounded answers that follow the conversation."""
